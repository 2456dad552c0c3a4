"""Run a stage and the model after it.

Blocks are cut or grouped into the model's batches. The pool runs the stage on the next few batches,
straight into the model's input memory, while the caller's own thread runs the model on this one.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from arrowshape.columns.batch import Batch, fixed, joined, repeated
from arrowshape.columns.results import is_dense
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.plain import leaves
from arrowshape.engine.blocks import Block
from arrowshape.engine.ops import BatchedOp, Out
from arrowshape.engine.runs import Run
from arrowshape.engine.stages import Stage
from arrowshape.errors import renumbered
from arrowshape.support import batching, cpus, threads, torch_state
from arrowshape.support.arrays import Array
from arrowshape.types.value_types import NUMPY_TYPES


class _Preparation(NamedTuple):
    """One batch, on its way through the stage."""

    memory: Array | None
    """Where its pieces are being written, if their size is known."""
    pieces: list[Future[list[Block]]]


def scored_blocks(
    blocks: Iterable[Block], stage: Stage, model: BatchedOp, run: Run
) -> Generator[Block, None, None]:
    """Give a block of the model's results for each batch."""
    limit, capacity = cpus.thread_limit(), model.window_rows
    overlaps = limit > 1 or model.lanes > 1
    # Small batches have few rows to share out, so more of them are prepared at once.
    batches_ahead = max(model.lanes + 1, math.ceil(2 * limit / capacity)) if overlaps else 0
    preparing: deque[_Preparation] = deque()

    def calls() -> Iterator[Callable[[], Block]]:
        for pieces in _in_batches(blocks, stage, model, capacity):
            first = pieces[0]
            is_whole_task = len(pieces) == 1 and (first.start, first.stop) == (0, first.task.count)
            uses_pool = overlaps and bool(stage.ops) and not is_whole_task
            preparing.append(_prepare(pieces, stage, model, limit if uses_pool else 0))
            if len(preparing) > batches_ahead:
                yield next_call()
        while preparing:
            yield next_call()

    def next_call() -> Callable[[], Block]:
        memory, pieces = preparing[0]
        ready = [block for piece in pieces for block in threads.awaited(piece, run.check)]
        preparing.popleft()  # Only now, so that after an error its other pieces are waited for.
        call = partial(_score, ready, memory, model, run)
        return torch_state.carried(call) if model.lanes > 1 else call

    try:
        calls_at_once = model.lanes if model.lanes > 1 else 0
        yield from threads.read_ahead(calls(), calls_at_once, None, partial(run.wait_for, model))
    finally:
        threads.abandon([piece for batch in preparing for piece in batch.pieces])


def _in_batches(
    blocks: Iterable[Block], stage: Stage, model: BatchedOp, capacity: int
) -> Iterator[list[Block]]:
    """Give the pieces of each batch. One holds `capacity` rows that are not null, of one job."""
    # Rows of variable sizes are held as they are, so their own bytes also fill a batch.
    is_variable = any(leaf.is_variable for leaf in leaves(stage.output))
    goes_by_bytes = is_variable and not model.has_set_rows
    pieces: list[Block] = []
    rows = nbytes = 0
    for block in blocks:
        if stage.fills_null_rows:
            block = block._replace(batch=block.whole(stage.source), rows=None)
        elif block.batch is not None and block.batch.has_null_rows:
            block, _ = block.live()
        if not block.size:
            pieces.append(block)  # Its null rows must still reach the result.
        widths, start = stage.first_widths(block), 0
        while start < block.size:
            count = min(block.size - start, capacity - rows)
            if goes_by_bytes and widths is not None:
                coming = widths[start : start + count]
                (_, fitting), *_ = batching.cuts(count, coming, model.block_bytes - nbytes)
                nbytes = model.block_bytes if fitting < count else nbytes + int(coming.sum())
                count = fitting
            piece = block.slice(start, start + count)
            if stage.ops:
                own_widths = None if widths is None else widths[start : start + count]
                pieces += stage.cut(piece, own_widths, min(capacity, block.task.count))
            else:
                pieces.append(piece)
            start += count
            rows += count
            if rows == capacity or nbytes >= model.block_bytes:
                yield pieces
                pieces, rows, nbytes = [], 0, 0
        if pieces and block.stop == block.task.count:
            yield pieces
            pieces, rows, nbytes = [], 0, 0


def _prepare(pieces: Sequence[Block], stage: Stage, model: BatchedOp, limit: int) -> _Preparation:
    """Start the stage on a batch's pieces. With a `limit` of 0, this thread runs it at once."""
    starts = [0, *accumulate(piece.size * stage.output.count for piece in pieces)]
    memory = None
    if is_dense(stage.output) and stage.ops:
        memory = model.allocate(starts[-1], NUMPY_TYPES[stage.output.value_type])
    outs = (None if memory is None else memory[start:stop] for start, stop in pairwise(starts))
    works = (partial(_prepared, stage, model, *pair) for pair in zip(pieces, outs, strict=True))
    return _Preparation(memory, [threads.submit(work, limit) for work in works])


def _prepared(stage: Stage, model: BatchedOp, piece: Block, out: Out) -> list[Block]:
    """Run the stage on a piece. Its rows end in `out`, unless the stage makes some of them null."""
    has_no_gaps = piece.size == piece.stop - piece.start
    blocks = []
    for result in stage.through(piece, out if has_no_gaps else None):
        block, _ = result.live()
        if block.batch is not None:
            batch = repeated(block.batch, block.size)
            with renumbered(block.number_in_errors):
                model.check(batch.parts)
            block = block._replace(batch=batch)
        blocks.append(block)
    first = blocks[0]
    if out is None or first.batch is None or len(blocks) > 1 or first.size != piece.size:
        return blocks
    if not np.may_share_memory(values := fixed(first.batch).numbers(), out):
        out[:] = values
    return [first._replace(batch=Rows(out, stage.output.count))]


def _score(blocks: Sequence[Block], memory: Array | None, model: BatchedOp, run: Run) -> Block:
    task, start, stop = blocks[0].task, blocks[0].start, blocks[-1].stop
    batches = [block.batch for block in blocks if block.batch is not None]
    if not batches:
        return Block(task, start, stop, None)
    count = sum(map(len, batches))
    if memory is not None and _fill(batches, memory):
        batches = [Rows(memory, len(memory) // count)]  # So they need no copy to be joined.
    rows = None
    if count < stop - start:
        rows = np.concatenate([block.numbers() for block in blocks if block.size])
    return Block(task, start, stop, run.scored(model, joined(batches)), rows)


def _fill(batches: Sequence[Batch], memory: Array) -> bool:
    """Tell whether the batches are just the parts of this memory."""
    parts = [fixed(batch).numbers() for batch in batches]
    is_within = all(np.may_share_memory(part, memory) for part in parts)
    return is_within and sum(map(len, parts)) == len(memory)

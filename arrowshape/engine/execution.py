"""The one executor. Blocks flow through stages on all threads, and through each model in batches.

A model runs on its caller's thread, while the pool makes its next batches.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from arrowshape.columns.batch import Batch, fixed, joined, repeated
from arrowshape.columns.results import is_dense
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.plain import leaves
from arrowshape.engine.blocks import Block, DenseResults, Job, Results
from arrowshape.engine.ops import BatchedOp, Out
from arrowshape.engine.runs import Run
from arrowshape.engine.stages import Stage
from arrowshape.errors import renumbered
from arrowshape.support import batching, cpus, threads, torch_state
from arrowshape.support.arrays import Array
from arrowshape.types.value_types import NUMPY_TYPES

_MOST_WAITING = 256
"""Blocks that are cut and not yet begun. Those of small chunks are copies."""


def executed(
    stages: Sequence[Stage], models: Sequence[BatchedOp], jobs: Iterable[Job], run: Run
) -> Generator[list[Batch], None, None]:
    """Give each job's result, in order. A model stands between each two stages."""
    ops = [*models, *(op for stage in stages for op in stage.ops)]

    def started() -> Iterator[Block]:
        for job in jobs:
            for op in ops:
                op.expect(job.count)
            yield from job.blocks(stages[0].row_bytes) if job.count else [Block(job, 0, 0, None)]

    with ExitStack() as stack:
        blocks = started()
        for stage, model in zip(stages, models, strict=False):
            blocks = stack.enter_context(closing(_scored(blocks, stage, model, run)))
        yield from _finished(blocks, stages[-1], run, is_streamed=bool(models))


def _finished(
    blocks: Iterable[Block], stage: Stage, run: Run, *, is_streamed: bool
) -> Iterator[list[Batch]]:
    """Collect each job's rows. A model's batches are finished as they come, so none pile up."""
    waiting: list[Block] = []
    results: Results | None = None
    for block in blocks:
        job = block.job
        waiting += stage.cut(
            block, stage.first_widths(block), block.size if is_streamed else job.count
        )
        is_last = block.stop == job.count
        if results is None and is_last and len(waiting) == 1 and stage.is_quick:
            (result,) = stage.through(waiting.pop())
            yield job.cut_like_its_chunks(result.whole(stage.output))
            continue
        if results is None:
            results = (DenseResults if is_dense(stage.output) else Results)(stage.output, job.count)
        if is_last or is_streamed or len(waiting) >= _MOST_WAITING:
            _finish(waiting, stage, results, run)
            waiting = []
        if is_last:
            yield job.cut_like_its_chunks(results.finished())
            results = None


def _finish(blocks: Sequence[Block], stage: Stage, results: Results, run: Run) -> None:
    def work(first: int, last: int) -> bool:
        for block in blocks[first:last]:
            for each in stage.through(block, results.space(block)):
                results.add(each)
        return False

    limit = cpus.thread_limit() if len(blocks) > 1 else 1
    threads.split(work, len(blocks), limit, len(blocks), run.check)


def _scored(
    blocks: Iterable[Block], stage: Stage, model: BatchedOp, run: Run
) -> Generator[Block, None, None]:
    limit, capacity = cpus.thread_limit(), model.window_rows
    overlaps = limit > 1 or model.lanes > 1
    ahead = max(model.lanes + 1, math.ceil(2 * limit / capacity)) if overlaps else 0
    pending: deque[tuple[Array | None, list[Future[list[Block]]]]] = deque()

    def made() -> Iterator[Callable[[], Block]]:
        for pieces in _batches(blocks, stage, model, capacity):
            is_alone = (
                pieces[0].start == 0
                and pieces[-1].stop == pieces[-1].job.count
                and len(pieces) == 1
            )
            pending.append(
                _started(
                    pieces, stage, model, limit if overlaps and stage.ops and not is_alone else 0
                )
            )
            if len(pending) > ahead:
                yield scoring()
        while pending:
            yield scoring()

    def scoring() -> Callable[[], Block]:
        space, futures = pending[0]
        ready = [each for future in futures for each in threads.awaited(future, run.check)]
        pending.popleft()
        work = partial(_score, ready, space, model, run)
        return torch_state.carried(work) if model.lanes > 1 else work

    try:
        lanes = model.lanes if model.lanes > 1 else 0
        yield from threads.read_ahead(made(), lanes, None, partial(run.wait_for, model))
    finally:
        threads.abandon([future for _, futures in pending for future in futures])


def _batches(
    blocks: Iterable[Block], stage: Stage, model: BatchedOp, capacity: int
) -> Iterator[list[Block]]:
    """Group blocks into what will be one batch each."""
    # Rows of variable sizes are held as they are, so their own bytes fill a batch.
    goes_by_bytes = not model.has_set_rows and any(
        leaf.is_variable for leaf in leaves(stage.output)
    )
    pieces: list[Block] = []
    rows = nbytes = 0
    for block in blocks:
        if stage.fills_null_rows:
            block = block._replace(batch=block.whole(stage.source), rows=None)
        elif block.batch is not None and block.batch.has_null_rows:
            block, _ = block.live()
        widths, start = stage.first_widths(block), 0
        pieces += [] if block.size else [block]
        while start < block.size:
            count = min(block.size - start, capacity - rows)
            if goes_by_bytes and widths is not None:
                (_, fitting), *_ = batching.cuts(
                    count, widths[start : start + count], model.block_bytes - nbytes
                )
                nbytes = (
                    model.block_bytes
                    if fitting < count
                    else nbytes + int(widths[start : start + count].sum())
                )
                count = fitting
            own = None if widths is None else widths[start : start + count]
            piece = block.slice(start, start + count)
            pieces += (
                stage.cut(piece, own, min(capacity, block.job.count)) if stage.ops else [piece]
            )
            start, rows = start + count, rows + count
            if rows == capacity or nbytes >= model.block_bytes:
                yield pieces
                pieces, rows, nbytes = [], 0, 0
        if pieces and block.stop == block.job.count:
            yield pieces
            pieces, rows, nbytes = [], 0, 0


def _started(
    pieces: Sequence[Block], stage: Stage, model: BatchedOp, limit: int
) -> tuple[Array | None, list[Future[list[Block]]]]:
    """Have the pool make a batch, straight into the model's memory where the types allow."""
    size, space = stage.output.count, None
    starts = [0, *accumulate(each.size * size for each in pieces)]
    if is_dense(stage.output) and stage.ops:
        space = model.allocate(starts[-1], NUMPY_TYPES[stage.output.value_type])

    def make(piece: Block, out: Out) -> list[Block]:
        is_whole = piece.size == piece.stop - piece.start
        blocks = [each.live()[0] for each in stage.through(piece, out if is_whole else None)]
        blocks = [
            each._replace(batch=each.batch and repeated(each.batch, each.size)) for each in blocks
        ]
        for block in blocks:
            if block.batch is not None:
                with renumbered(block.number_in_errors):
                    model.check(block.batch.parts)
        if out is None or blocks[0].batch is None or [each.size for each in blocks] != [piece.size]:
            return blocks
        if not np.may_share_memory(values := fixed(blocks[0].batch).numbers(), out):
            out[:] = values
        return [blocks[0]._replace(batch=Rows(out, size))]

    outs = (None if space is None else space[start:stop] for start, stop in pairwise(starts))
    return space, [
        threads.submit(partial(make, *each), limit) for each in zip(pieces, outs, strict=True)
    ]


def _score(blocks: Sequence[Block], space: Array | None, model: BatchedOp, run: Run) -> Block:
    whole = Block(blocks[0].job, blocks[0].start, blocks[-1].stop, None)
    if not (batches := [each.batch for each in blocks if each.batch is not None]):
        return whole
    count = sum(map(len, batches))
    is_in_place = space is not None and count * fixed(batches[0]).size == len(space)
    if (
        space is not None
        and is_in_place
        and all(np.may_share_memory(fixed(each).numbers(), space) for each in batches)
    ):
        batches = [Rows(space, len(space) // count)]
    rows = (
        None
        if count == whole.stop - whole.start
        else np.concatenate([each.numbers() for each in blocks if each.size])
    )
    return whole._replace(batch=run.scored(model, joined(batches)), rows=rows)

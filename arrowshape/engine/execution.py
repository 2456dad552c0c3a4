"""The executor. `Plan.run` and `Plan.stream` lead here, and nothing else does.

A plan is a row of stages, with a model between each two. Most plans have no model, and so one
stage. A column is cut into blocks of rows, which pass through a chain of generators:

    blocks -> scored_blocks(stage 0, model 0) -> ... -> _results(last stage) -> columns

`scored_blocks`, in `model_batches.py`, runs a stage and then its model. `_results` runs the last
stage on all threads, and writes each block into its place in the result. Blocks stay in order all
the way, and only a few wait at any point, so memory does not grow with the column.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing

from arrowshape.columns.batch import Batch
from arrowshape.columns.results import is_dense
from arrowshape.engine.blocks import Block, ColumnTask, DenseResults, Results
from arrowshape.engine.model_batches import scored_blocks
from arrowshape.engine.ops import BatchedOp
from arrowshape.engine.runs import Run
from arrowshape.engine.stages import Stage
from arrowshape.support import cpus, threads

_MOST_WAITING = 256
"""Blocks that are cut and not yet begun. Those of small chunks are copies."""


def executed(
    stages: Sequence[Stage], models: Sequence[BatchedOp], tasks: Iterable[ColumnTask], run: Run
) -> Generator[list[Batch], None, None]:
    """Give each job's result, in order, as a batch for each of its chunks."""
    ops = [*models, *(op for stage in stages for op in stage.ops)]

    def first_blocks() -> Iterator[Block]:
        for task in tasks:
            for op in ops:
                op.expect(task.count)
            # A job without rows still needs a block, so that it gets a result.
            yield from task.blocks(stages[0].row_bytes) if task.count else [Block(task, 0, 0, None)]

    with ExitStack() as stack:
        blocks = first_blocks()
        for stage, model in zip(stages, models, strict=False):
            blocks = stack.enter_context(closing(scored_blocks(blocks, stage, model, run)))
        yield from _results(blocks, stages[-1], run, follows_model=bool(models))


def _results(
    blocks: Iterable[Block], stage: Stage, run: Run, *, follows_model: bool
) -> Iterator[list[Batch]]:
    """Run the last stage, and collect each job's rows.

    Blocks wait until there are many, so that all threads have work. But those from a model are
    finished as they come, since its outputs may be far wider than the results.
    """
    waiting: list[Block] = []
    results: Results | None = None
    for block in blocks:
        task = block.task
        rows_at_hand = block.size if follows_model else task.count
        waiting += stage.cut(block, stage.first_widths(block), rows_at_hand)
        is_last = block.stop == task.count
        if results is None and is_last and len(waiting) == 1 and stage.is_quick:
            (whole,) = stage.through(waiting.pop())  # One block needs no collecting.
            yield task.cut_like_its_chunks(whole.whole(stage.output))
            continue
        if results is None:
            collector = DenseResults if is_dense(stage.output) else Results
            results = collector(stage.output, task.count)
        if is_last or follows_model or len(waiting) >= _MOST_WAITING:
            _run_on_all_threads(waiting, stage, results, run)
            waiting = []
        if is_last:
            yield task.cut_like_its_chunks(results.finished())
            results = None


def _run_on_all_threads(blocks: Sequence[Block], stage: Stage, results: Results, run: Run) -> None:
    def work(first: int, last: int) -> bool:
        for block in blocks[first:last]:
            for finished in stage.through(block, results.space(block)):
                results.add(finished)
        return False

    limit = cpus.thread_limit() if len(blocks) > 1 else 1
    threads.split(work, len(blocks), limit, len(blocks), run.check)

"""The work on rows before, between and after models: on all threads, in bounded blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.plain import leaves
from arrowshape.engine.blocks import Block, Pieces, Span
from arrowshape.engine.ops import Op, Out
from arrowshape.errors import RowError
from arrowshape.support import batching, cpus, threads
from arrowshape.support.arrays import Array


class RowStage:
    def __init__(self, ops: Sequence[Op], held: Sequence[ColumnType], *, is_last: bool) -> None:
        """`held` is the type before the first op, and then the type after each."""
        self.ops, self.output, self._is_last = ops, held[-1], is_last
        self.row_bytes = max([*map(row_bytes_of, held), *(op.row_bytes for op in ops)])
        """The size of a row at its widest, as far as types tell."""
        self._budget = max((op.block_bytes for op in ops), default=batching.HEAVY_BYTES)
        if len(ops) == 1 and ops[0].reads_once:
            self._budget = batching.SCAN_BYTES
        self._multiple = math.lcm(*(op.row_multiple for op in ops))
        is_sized = not any(leaf.is_variable for each in held for leaf in leaves(each))
        is_quick = is_sized and not any(op.is_slow for op in ops)
        self.few_rows = (
            batching.rows_within(batching.CACHE_BYTES, self.row_bytes) if is_quick else 1
        )
        """Up to this many are one block, which the caller does alone."""

    def widths(self, span: Span) -> int | Array:
        """Give the bytes of each row at its widest, or one number for all."""
        # The plan's own results are held whatever the size of the blocks.
        is_result = self._is_last and len(self.ops) == 1
        found = span.widths(self.ops[0], with_results=not is_result) if self.ops else None
        return self.row_bytes if found is None else np.maximum(found, self.row_bytes)

    def cuts(self, start: int, stop: int, widths: int | Array) -> list[tuple[int, int]]:
        """Divide a range into blocks that fit the budget, and that give every thread a few."""
        widths = widths if isinstance(widths, int) else widths[start:stop]
        total = widths * (stop - start) if isinstance(widths, int) else int(widths.sum())
        if total <= 2 * batching.SHARED_BYTES and isinstance(widths, int):
            # Asking Polars for its limit would start its threads.
            return [(start, stop)] if total else []
        limit = cpus.thread_limit() if total > batching.SHARED_BYTES else 1
        # Each block holds the GIL for as long whatever its size, so more threads need larger ones.
        budget = max(self._budget, min(batching.HEAVY_BYTES, limit * batching.CACHE_BYTES // 4))
        budget = min(budget, max(total // (2 * limit), batching.SHARED_BYTES))
        found = batching.cuts(stop - start, widths, budget, self._multiple)
        return [(start + first, start + last) for first, last in found]

    def through(self, block: Block, out: Out = None, first: int = 0) -> list[Block]:
        """Run the ops from `first` on. Rows that become null are left out."""
        for at, op in enumerate(self.ops[first:], first):
            parts = [*block.batch.parts, *block.sides[: op.sides]]
            # An earlier op may have made rows of variable sizes, which are cut by what they became.
            widths = op.widths(parts) if at > first and len(block.rows) > 1 else None
            if widths is not None and widths.sum() > 2 * max(self._budget, batching.HEAVY_BYTES):
                cuts = batching.cuts(len(widths), widths, self._budget)
                return [each for cut in cuts for each in self.through(block.slice(*cut), None, at)]
            try:
                batch = op.run(parts, out if at == len(self.ops) - 1 else None)
            except RowError as error:
                error.row = int(block.rows[error.row])
                raise
            block = Block(block.rows, batch, block.sides[op.sides :])
            if batch.has_null_rows:
                block, out = block.kept(batch.valid()), None
                if not len(block.rows):
                    return []
        return [block]

    def finish(self, span: Span, start: int, stop: int, results: Pieces) -> None:
        block = span.take(start, stop)
        for each in self.through(block, results.space(block.rows)):
            results.add(each)

    def finish_now(self, span: Span, results: Pieces, check: Callable[[], None]) -> None:
        """Share the blocks of a whole column between the caller and the pool."""
        cuts = self.cuts(0, len(span.rows), self.widths(span))

        def work(first: int, last: int) -> bool:
            for cut in cuts[first:last]:
                self.finish(span, *cut, results)
            return False

        if len(cuts) > 1:
            threads.split(work, len(cuts), cpus.thread_limit(), len(cuts), check)
        else:
            work(0, len(cuts))

    def finish_behind(self, spans: Iterable[Span], results: Pieces) -> None:
        """Leave each of a model's batches to the pool, while the caller gets the next."""
        earlier: list[Future[None]] = []
        latest: list[Future[None]] = []
        limit = cpus.thread_limit()
        try:
            for span in spans:
                for cut in self.cuts(0, len(span.rows), self.widths(span)):
                    work = partial(self.finish, span, *cut, results)
                    latest.append(threads.submit(work, limit if limit > 1 and self.ops else 0))
                for future in earlier:
                    future.result()
                earlier, latest = latest, []
            for future in earlier:
                future.result()
        finally:
            threads.abandon([*earlier, *latest])


def row_bytes_of(column: ColumnType) -> int:
    return sum(leaf.row_bytes for leaf in leaves(column))

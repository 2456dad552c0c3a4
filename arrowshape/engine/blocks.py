"""Ranges of a column on their way through a plan, and the results that they end in.

A block always covers a range of the column's rows, so results keep their order. But its batch may
hold fewer: most ops never see a null row, so those are left out, and `rows` then gives the numbers
of the rest. The results put the null rows back.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from arrowshape.columns import flat, groups
from arrowshape.columns.batch import Batch, Chunks, Parts, Tensors, fixed, joined, repeated
from arrowshape.columns.groups import Indices
from arrowshape.columns.results import null_rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.ops import Out
from arrowshape.support import batching
from arrowshape.support.arrays import Array
from arrowshape.types.value_types import NUMPY_TYPES

_SMALL_CHUNK_BYTES = 1 << 17
"""Smaller chunks are joined, since a block for each would cost more than the copy."""


class ColumnTask:
    """One column's way through a plan. A column of one row, beside longer ones, is repeated."""

    def __init__(
        self, chunks: Sequence[Batch], operands: Sequence[Sequence[Batch]] = (), first_row: int = 0
    ) -> None:
        """Errors count its rows from `first_row`."""
        self.first_row = first_row
        self._column, self._operands = Chunks(chunks), [*map(Chunks, operands)]
        lengths = (len(column) for column in (self._column, *self._operands))
        self.count = next((length for length in lengths if length != 1), 1)

    def blocks(self, row_bytes: int) -> Iterator[Block]:
        """Give the whole column, cut where a chunk of any input ends."""
        inputs = [column for column in (self._column, *self._operands) if len(column) == self.count]
        least, start = batching.rows_within(_SMALL_CHUNK_BYTES, row_bytes), 0
        ends = sorted({end for column in inputs for end in column.starts[1:]} - {0})
        for previous, end, following in zip_longest([0, *ends][:-1], ends, ends[1:]):
            is_by_a_large_chunk = following is None or max(end - previous, following - end) >= least
            if is_by_a_large_chunk or end - start >= 8 * least:
                yield Block(self, start, end, _range_of(self._column, start, end))
                start = end

    def operand(self, index: int, block: Block) -> Tensors:
        return _range_of(self._operands[index], block.start, block.stop).parts[0]

    def cut_like_its_chunks(self, whole: Batch) -> list[Batch]:
        starts = self._column.starts
        if len(starts) == 2 or len(self._column) != self.count:
            return [whole]
        return [whole.slice(start, stop - start) for start, stop in pairwise(starts)]


def _range_of(column: Chunks, start: int, stop: int) -> Batch:
    return column.take(0, 1) if len(column) == 1 else column.take(start, stop)


class Block(NamedTuple):
    """A range of a job's rows. One thread works on it."""

    task: ColumnTask
    start: int
    stop: int
    batch: Batch | None
    """`None` if every row is null. A batch of one row stands for them all."""
    rows: Indices | None = None
    """The numbers of the batch's rows, once null rows have been left out."""

    @property
    def size(self) -> int:
        if self.batch is None:
            return 0
        return self.stop - self.start if self.rows is None else len(self.rows)

    def numbers(self) -> Indices:
        return np.arange(self.start, self.start + self.size) if self.rows is None else self.rows

    def number_in_errors(self, place: int) -> int:
        return self.task.first_row + int(self.numbers()[place])

    def slice(self, first: int, last: int) -> Block:
        """Cut by places in the batch. Null rows go with the row before them."""
        if self.batch is None or last - first == self.size:
            return self
        batch = self.batch if len(self.batch) == 1 else self.batch.slice(first, last - first)
        if self.rows is None:
            return Block(self.task, self.start + first, self.start + last, batch)
        start = int(self.rows[first]) if first else self.start
        stop = int(self.rows[last]) if last < self.size else self.stop
        return Block(self.task, start, stop, batch, self.rows[first:last])

    def live(self, operands: Parts = ()) -> tuple[Block, Parts]:
        """Leave out the rows that are null here, or in the same range of an operand column."""
        batch = self.batch
        if batch is None:
            return self, ()
        has_nulls = batch.has_null_rows or any(operand.has_null_rows for operand in operands)
        if not has_nulls and (self.rows is None or not operands):
            return self, operands
        places, is_live = self.numbers() - self.start, np.zeros(self.stop - self.start, bool)
        is_live[places] = batch.valid()
        for operand in operands:
            is_live &= operand.valid()
        if not is_live.any():
            return self._replace(batch=None), ()
        batch = batch if len(batch) == 1 else batch.kept(is_live[places])
        operands = [operand if len(operand) == 1 else operand.kept(is_live) for operand in operands]
        return self._replace(batch=batch, rows=self.start + np.flatnonzero(is_live)), operands

    def whole(self, column: ColumnType) -> Batch:
        """Give a row for each of the range, with the null ones in their places."""
        block = self if self.rows is None else self.live()[0]
        if block.batch is None:
            return null_rows(column, self.stop - self.start)
        batch = repeated(block.batch, block.size)
        if block.rows is None:
            return batch
        valid = np.zeros(self.stop - self.start, bool)
        valid[block.rows - self.start] = True
        return batch.spread(valid)


class Results:
    """Collects a job's blocks from any thread, where their size is not known beforehand."""

    def __init__(self, output: ColumnType, count: int) -> None:
        self._output, self._valid = output, np.zeros(count, bool)
        self._batches: dict[int, Batch] = {}

    def space(self, block: Block) -> Out:
        return None

    def add(self, block: Block) -> None:
        block, _ = block.live()
        if block.batch is not None:
            self._valid[block.numbers()] = True
            self._batches[block.start] = repeated(block.batch, block.size)

    def finished(self) -> Batch:
        batches = [self._batches[start] for start in sorted(self._batches)]
        return joined(batches or [null_rows(self._output, 0)]).spread(self._valid)


class DenseResults(Results):
    """Numbers of one shape, written straight into the whole result."""

    def __init__(self, output: ColumnType, count: int) -> None:
        super().__init__(output, count)
        size, dtype = output.count, NUMPY_TYPES[output.value_type]
        self._values = flat.allocate(count * size, dtype).reshape(count, size)
        self._masks: list[tuple[Indices, Array]] = []

    def space(self, block: Block) -> Out:
        return self._values[block.start : block.stop].reshape(-1)

    def add(self, block: Block) -> None:
        if block.batch is None:
            return
        batch = fixed(repeated(block.batch, block.size))
        rows = slice(block.start, block.stop) if block.rows is None else block.rows
        self._valid[rows] = batch.valid() if batch.has_null_rows else True
        if not np.may_share_memory(values := batch.numbers(), self._values):
            self._values[rows] = values.reshape(block.size, -1)
        if batch.has_null_elements():
            self._masks.append((block.numbers(), flat.valid(batch.values)))

    def finished(self) -> Batch:
        values = self._values
        return groups.with_null_elements(
            values.reshape(-1), values.shape[1], self._masks, self._valid
        )

"""Rows on their way through a plan. Their numbers travel with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from arrowshape.columns import flat
from arrowshape.columns.batch import Batch, Chunks, Parts, fixed, joined, side_by_side
from arrowshape.columns.groups import Indices
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.ops import Op, Out
from arrowshape.support.arrays import Array
from arrowshape.types.shapes import fixed_count
from arrowshape.types.value_types import NUMPY_TYPES


class Block(NamedTuple):
    """Rows of which none is null."""

    rows: Indices
    """Their numbers in the whole column."""
    batch: Batch
    sides: Parts = ()
    """The same rows of the second columns that no op has taken yet."""

    def slice(self, start: int, stop: int) -> Block:
        sides = [side.slice(start, stop - start) for side in self.sides]
        return Block(self.rows[start:stop], self.batch.slice(start, stop - start), sides)

    def kept(self, marks: NDArray[np.bool_]) -> Block:
        sides = [side.kept(marks) for side in self.sides]
        return Block(self.rows[marks], self.batch.kept(marks), sides)


class Span:
    """Columns in chunks, from which any range of the rows that are not null can be taken."""

    def __init__(self, columns: Sequence[Sequence[Batch]], numbers: Indices | None = None) -> None:
        """The first is the column itself. `numbers` are its rows', unless they count from zero."""
        self._columns = columns
        self._chunked = [Chunks(each) for each in columns]
        self._valid = np.logical_and.reduce([each.valid() for each in self._chunked])
        self._live = np.flatnonzero(self._valid)
        self.rows = self._live if numbers is None else numbers

    @classmethod
    def of(cls, block: Block) -> Span:
        return cls([[block.batch], *([side] for side in block.sides)], block.rows)

    def take(self, start: int, stop: int) -> Block:
        """This copies only where the range crosses a null row or the end of a chunk."""
        ends = int(self._live[start]), int(self._live[stop - 1]) + 1
        batch, *sides = (
            joined([piece.kept(self._valid[rows]) for rows, piece in column.pieces(*ends)])
            for column in self._chunked
        )
        return Block(self.rows[start:stop], batch, [side.parts[0] for side in sides])

    def widths(self, op: Op, *, with_results: bool) -> Array | None:
        pieces = side_by_side(self._columns[: 1 + op.sides]) if op.sides else self._columns[0]
        found = []
        for piece in filter(len, pieces):
            if (widths := op.widths(piece.parts, with_results=with_results)) is None:
                return None
            found.append(widths)
        return np.concatenate(found)[self._live] if found else None


def is_dense(column: ColumnType) -> bool:
    """Tell whether a column is numbers of one shape, whose memory can be set aside beforehand."""
    has_shape = column.stored is not None or not column.storage.hides_shape
    return column.value_type in NUMPY_TYPES and not column.is_variable and has_shape


class Pieces:
    """Collects results whose size is not known beforehand, from any thread."""

    def __init__(self, output: ColumnType, count: int) -> None:
        self._output = output
        self._valid = np.zeros(count, bool)
        self._pieces: dict[int, Batch] = {}

    def space(self, rows: Indices) -> Out:
        return None

    def add(self, block: Block) -> None:
        self._valid[block.rows] = True
        self._pieces[int(block.rows[0])] = block.batch

    def finished(self) -> Batch:
        pieces = [self._pieces[first] for first in sorted(self._pieces)]
        pieces = pieces or [self._empty()]
        return joined(pieces).spread(self._valid)

    def _empty(self) -> Batch:
        output = self._output
        if output.is_variable:
            return Ragged(
                pa.nulls(0, output.value_type), np.zeros((0, len(output.shape)), np.int64)
            )
        return output.read(pa.nulls(0, output.arrow))


class Dense(Pieces):
    """Numbers of one shape, written straight into the whole result."""

    def __init__(self, output: ColumnType, count: int) -> None:
        super().__init__(output, count)
        size, dtype = fixed_count(output.shape), NUMPY_TYPES[output.value_type]
        self._values = flat.allocate(count * size, dtype).reshape(count, size)
        self._nulls: list[tuple[Indices, NDArray[np.bool_]]] = []

    def space(self, rows: Indices) -> Out:
        together = rows[-1] - rows[0] + 1 == len(rows)
        return self._values[rows[0] : rows[-1] + 1].reshape(-1) if together else None

    def add(self, block: Block) -> None:
        rows, batch = block.rows, fixed(block.batch)
        values, space = batch.numbers(), self.space(rows)
        self._valid[rows if space is None else slice(rows[0], rows[-1] + 1)] = True
        if space is None:
            self._values[rows] = values.reshape(len(rows), -1)
        elif not np.may_share_memory(values, space):
            space[:] = values
        if batch.has_null_values:
            self._nulls.append((rows, flat.valid(batch.values).reshape(len(rows), -1)))

    def finished(self) -> Rows:
        validity = None if self._valid.all() else flat.pack(self._valid)
        if validity is not None:
            self._values[~self._valid] = 0
        values: Array | pa.Array = self._values.reshape(-1)
        if self._nulls:
            slots = np.ones(self._values.shape, bool)
            for rows, valid in self._nulls:
                slots[rows] = valid
            values = flat.from_numbers(values, flat.pack(slots.ravel()))
        return Rows(values, self._values.shape[1], validity)


def collector(output: ColumnType, count: int) -> Pieces:
    return (Dense if is_dense(output) else Pieces)(output, count)

"""Rows that each have a shape of their own."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from arrowshape.columns import flat
from arrowshape.columns.rows import Rows
from arrowshape.columns.values import Values
from arrowshape.support.arrays import Array


class Ragged(Values):
    """Rows end to end. A null row has sizes of zero, and so no values."""

    __slots__ = ("_valid", "offsets", "shapes")

    def __init__(
        self,
        values: Array | pa.Array,
        shapes: NDArray[np.int64],
        valid: NDArray[np.bool_] | None = None,
    ) -> None:
        self._values = values
        self.shapes = shapes
        self.offsets = flat.offsets_of(shapes.prod(axis=1))
        self._valid = None if valid is None or valid.all() else valid

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def has_null_rows(self) -> bool:
        return self._valid is not None

    @property
    def validity(self) -> pa.Buffer | None:
        return None if self._valid is None else flat.pack(self._valid)

    def valid(self) -> NDArray[np.bool_]:
        return np.ones(len(self), bool) if self._valid is None else self._valid

    def row_of(self, position: int) -> int:
        return int(np.searchsorted(self.offsets, position, "right")) - 1

    def slice(self, start: int, count: int) -> Ragged:
        rows = slice(start, start + count)
        values = self._values[self.offsets[start] : self.offsets[min(start + count, len(self))]]
        return Ragged(values, self.shapes[rows], None if self._valid is None else self._valid[rows])

    def kept(self, rows: NDArray[np.bool_]) -> Ragged:
        """Keep the marked rows, none of which is null."""
        if np.array_equal(rows, self.valid()):
            return Ragged(self._values, self.shapes[rows])
        lists = flat.large_lists(self.values, self.offsets, flat.pack(rows))
        return Ragged(lists.flatten(), self.shapes[rows])

    def spread(self, valid: NDArray[np.bool_]) -> Ragged:
        """Put these rows where `valid` is true, with null rows between them."""
        shapes = np.zeros((len(valid), self.shapes.shape[1]), np.int64)
        shapes[valid] = self.shapes
        return Ragged(self._values, shapes, valid)

    def as_rows(self, size: int) -> Rows:
        """Give rows that are known to have `size` values each."""
        return Rows(self._values, size).spread(self.valid())

"""Rows that all hold the same number of values."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from arrowshape.columns import flat
from arrowshape.columns.values import Values
from arrowshape.errors import TensorError, quoted
from arrowshape.support.arrays import Array
from arrowshape.types.value_types import NUMPY_TYPES


class Rows(Values):
    """Rows of `size` values each, end to end. Null rows keep their slots.

    A plain column, of any Arrow type, is rows of one value.
    """

    __slots__ = ("size", "validity")

    def __init__(
        self, values: Array | pa.Array, size: int, validity: pa.Buffer | None = None
    ) -> None:
        self._values = values
        self.size = size
        self.validity = validity
        """A bit for each row, from bit 0; `None` when no row is null."""

    @classmethod
    def of_plain(cls, values: pa.Array) -> Rows:
        return cls(values, 1, flat.validity_buffer(values))

    @classmethod
    def of(cls, lists: pa.FixedSizeListArray) -> Rows:
        # `values` ignores the slice, and `flatten` drops the slots of null rows.
        size = lists.type.list_size
        values = lists.values.slice(lists.offset * size, len(lists) * size)
        if len(values) != len(lists) * size:
            raise TensorError(
                "The column has fewer values than its rows need; its data is damaged."
            )
        return cls(values, size, flat.validity_buffer(lists))

    def __len__(self) -> int:
        return len(self._values) // self.size

    @property
    def has_null_rows(self) -> bool:
        return self.validity is not None

    def valid(self) -> NDArray[np.bool_]:
        """Mark the rows that are not null."""
        if self.validity is None:
            return np.ones(len(self), bool)
        return flat.numbers(pa.Array.from_buffers(pa.bool_(), len(self), [None, self.validity]))

    def row_of(self, position: int) -> int:
        return position // self.size

    def valid_slots(self) -> NDArray[np.bool_]:
        """Mark the values that are neither null nor in a null row."""
        valid = np.repeat(self.valid(), self.size)
        if self.values.null_count:
            valid &= flat.numbers(flat.validity(self.values))
        return valid

    def has_null_elements(self) -> bool:
        """Tell whether a row that is not null holds a null."""
        if not self.has_null_values:
            return False
        return not flat.nulls_only_under(np.flatnonzero(~self.valid()), self.values, self.size)

    def slice(self, start: int, count: int) -> Rows:
        if self.validity is None:
            return Rows(self._values[start * self.size : (start + count) * self.size], self.size)
        return Rows.of(self.to_lists().slice(start, count))

    def to_lists(self, storage: pa.DataType | None = None) -> pa.FixedSizeListArray:
        storage = storage or pa.list_(self.values.type, self.size)
        return pa.Array.from_buffers(storage, len(self), [self.validity], children=[self.values])

    def values_with_row_nulls(self) -> pa.Array:
        """Give the values, with those of null rows made null."""
        if self.validity is None:
            return self.values
        if self.values.type in NUMPY_TYPES:
            return flat.from_numbers(flat.numbers(self.values), flat.pack(self.valid_slots()))
        slots = np.arange(len(self.values))
        return self.values.take(flat.from_numbers(slots, flat.pack(self.valid_slots())))

    def kept(self, rows: NDArray[np.bool_]) -> Rows:
        """Keep the marked rows, none of which is null."""
        if rows.all():
            return Rows(self._values, self.size)
        return Rows(Rows(self._values, self.size, flat.pack(rows)).to_lists().flatten(), self.size)

    def spread(self, valid: NDArray[np.bool_]) -> Rows:
        """Put these rows where `valid` is true, with null rows between them."""
        if valid.all():
            return self
        if self.holds_numbers and not self.has_null_values:
            dense = self.numbers().reshape(-1, self.size)
            spaced = np.zeros((len(valid), self.size), dense.dtype)
            spaced[valid] = dense
            return Rows(flat.from_numbers(spaced.ravel()), self.size, flat.pack(valid))
        positions = flat.from_numbers(np.cumsum(valid) - 1, flat.pack(valid))
        return Rows.of(self.to_lists().take(positions))

    def to_numpy(self, fill_null: object = None) -> Array:
        """Give the flat values: a read-only view if they are numbers without nulls."""
        values = self.values
        if self.validity is not None or values.null_count:
            if fill_null is None:
                found = "null rows" if self.validity is not None else "null elements"
                raise TensorError(
                    f"NumPy has no nulls, but the column has {found}. "
                    "Drop them, or pass fill_null=... to arrowshape.to_numpy."
                )
            filler = exact_scalar(fill_null, values.type, "fill_null")
            if values.type in NUMPY_TYPES:
                return np.where(self.valid_slots(), flat.numbers(values), filler)
            values = self.values_with_row_nulls().fill_null(filler)
        if values.type not in NUMPY_TYPES:
            return np.asarray(values.to_numpy(zero_copy_only=False))
        view = flat.numbers(values)
        view.flags.writeable = False
        return view


def exact_scalar(value: Any, value_type: pa.DataType, what: str) -> Any:
    """Convert a filler to the column's own type, refusing one that would change."""
    try:
        if value_type not in NUMPY_TYPES:
            return pa.scalar(value, value_type)
        dtype = NUMPY_TYPES[value_type]
        with np.errstate(over="raise", invalid="raise"):
            scalar = dtype.type(value)
        if (
            np.ndim(value) == 0
            and not isinstance(value, str)
            and (dtype.kind == "f" or scalar.item() == value)
        ):
            return scalar
    except (ValueError, TypeError, ArithmeticError, pa.ArrowException):
        pass
    raise TensorError(
        f"{what}={quoted(value)} is not a {value_type} value. Choose one that is, or cast first."
    )

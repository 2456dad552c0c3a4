"""Fill null elements, and null rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrowshape.columns import flat
from arrowshape.columns.batch import Parts, Tensors
from arrowshape.columns.groups import Stack
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.rows import Rows, exact_scalar
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Action
from arrowshape.engine.ops import Op, Out
from arrowshape.engine.steps import Lowered, Step, Work, argument, dtype_of, numbers_of, with_values
from arrowshape.errors import TensorError
from arrowshape.support.arrays import Array
from arrowshape.types.shapes import fits, shape_text
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.base import Extensible, Result
from arrowshape.verbs.math.values import filler
from arrowshape.verbs.operands import Operand


class NullVerbs(Extensible[Result]):
    __slots__ = ()

    def fill_null(self, value: float) -> Result:
        """Fill null elements. Null rows stay null.

        It returns the same type. It refuses a value that the type cannot hold.

        Parameters
        ----------
        value
            A value of the column's type.

        Examples
        --------
        >>> pl.Series([[1, None], None]).tensor.retype(2).tensor.fill_null(0).to_list()
        [[1, 0], None]
        """
        return self._extended(FillNull.of(value=value))

    def fill_null_rows(self, value: float | Sequence[Any] | Array) -> Result:
        """Put a tensor in the place of each null row. Null elements stay null.

        It returns the same type. It refuses a value that the type cannot hold, or an array of
        another shape.

        Parameters
        ----------
        value
            A number of the column's type, or an array of a row's shape. A column with variable
            sizes needs an array.

        Examples
        --------
        >>> pl.Series([[1, 2], None]).tensor.retype(2).tensor.fill_null_rows(0).to_list()
        [[1, 2], [0, 0]]
        """
        return self._extended(FillNullRows.of(value=value))


@dataclass(frozen=True)
class FillNull(Step):
    verb = "fill_null"
    takes_variable_sizes = True
    value: float = argument(filler)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        dtype_of(spec)
        return spec, [FillNulls(exact_scalar(self.value, spec.value_type, "value"))]


@dataclass(frozen=True)
class FillNulls(Action):
    value: np.generic

    def run(self, rows: Stack) -> Stack:
        values, valid = rows
        return rows if valid is None else Stack(np.where(valid, values, self.value))


@dataclass(frozen=True)
class FillNullRows(Step):
    verb = "fill_null_rows"
    value: Operand = argument(Operand.of)

    @property
    def argument_bytes(self) -> int:
        return len(self.value.data)

    def lower(self, column: ColumnType) -> Work:
        dtype, given = numbers_of(column), self.value.values
        if self.value.labels or not (
            fits(given.shape, column.shape) if given.ndim else not column.is_variable
        ):
            wanted = "an array" if column.is_variable else "a number, or an array"
            raise TensorError(f"value must be {wanted} of the shape {shape_text(column.shape)}.")
        with np.errstate(all="ignore"):
            row = given.astype(dtype)
        if (np.isinf(row) != np.isinf(given) if dtype.kind == "f" else row != given).any():
            raise TensorError(f"value does not fit {dtype}. Choose one that does, or cast first.")
        return with_values(column, dtype), RowFiller(row)


class RowFiller(Op):
    takes_null_rows = True

    def __init__(self, row: Array) -> None:
        self._row = row

    def __str__(self) -> str:
        return "fill null rows"

    def run(self, parts: Parts, out: Out = None) -> Tensors:
        (batch,), valid = parts, parts[0].valid()
        if isinstance(batch, Ragged):
            shapes = np.where(valid[:, None], batch.shapes, self._row.shape)
            is_kept, filler = (
                valid.repeat(shapes.prod(1)),
                np.tile(self._row.ravel(), (~valid).sum()),
            )
            values, marks = np.empty(len(is_kept), self._row.dtype), np.ones(len(is_kept), bool)
            values[is_kept], values[~is_kept], marks[is_kept] = (
                batch.numbers(),
                filler,
                flat.valid(batch.values),
            )
            return Ragged(
                flat.from_numbers(values, None if marks.all() else flat.pack(marks)), shapes
            )
        if not batch.has_null_rows:
            return batch
        values = np.where(
            valid[:, None], batch.numbers().reshape(-1, batch.size), self._row.ravel()
        ).ravel()
        if not batch.has_null_elements():
            return Rows(values, batch.size)
        marks = flat.valid(batch.values) | ~valid.repeat(batch.size)
        return Rows(flat.from_numbers(values, flat.pack(marks)), batch.size)

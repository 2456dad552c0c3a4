"""`dot`, with a vector, a matrix or a second column."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from arrowshape.columns.groups import Stack
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import Action, refuse_wrapped
from arrowshape.engine.steps import Step, Work, argument, dtype_of, with_sizes, without_axes
from arrowshape.errors import RowError, TensorError, shown
from arrowshape.kernels import blas
from arrowshape.support import parsing
from arrowshape.support.arrays import Array, DType
from arrowshape.types.shapes import could_match
from arrowshape.types.value_types import NUMPY_TYPES
from arrowshape.verbs.alignment import Alignment, check_same_axis
from arrowshape.verbs.base import Axis, Extensible, Result
from arrowshape.verbs.math.reductions import check_lengths, inner_products, summing
from arrowshape.verbs.operands import Operand

_DOUBLE = np.dtype(np.float64)
_LONG_VECTOR = 1 << 13
"""A float32 product of longer ones would drift, so it is added up in pieces."""
_MATRIX_ROWS = 192
"""The tiles of all BLAS's kernels divide this many rows."""
_MATRIX_WORK = 1 << 25
"""Multiplications for one call of BLAS: enough to repay it, and little to waste on a lone row."""


class ProductVerbs(Extensible[Result]):
    __slots__ = ()

    def dot(self, other: Any, *, axis: Axis = -1) -> Result:
        """Multiply along one axis, and add.

        It returns a tensor without that axis, or with a matrix's second axis in its place. Integers
        are added in 64 bits, and float16 as float32. It refuses an operand of another length or
        with values that are not finite, and an integer result that does not fit.

        Parameters
        ----------
        other
            A vector, which removes the axis, or a matrix, whose second axis replaces it.
        axis
            Its name or number.

        Examples
        --------
        >>> ash.Pipeline().dot([0.299, 0.587, 0.114], axis="C")(images).dtype
        tensor[f64, 4x6, HW]
        """
        return self._extended(Dot.of(other=other, axis=axis))


def _vector_or_matrix(value: object, what: str) -> Operand:
    if type(value).__module__.startswith(("pandas", "xarray")):
        Operand.of(value, what)
    with suppress(TensorError):
        operand = Operand.of(value, what)
        if (
            len(operand.shape) in (1, 2)
            and not operand.labels
            and np.isfinite(operand.values).all()
        ):
            return operand
    raise TensorError(
        f"{what} must be a vector or a matrix of finite numbers, or a second column, not "
        f"{shown(value)}."
    )


@dataclass(frozen=True)
class Dot(Step):
    verb = "dot"
    takes_variable_sizes = True
    other: Operand = argument(_vector_or_matrix)
    axis: int | str = argument(parsing.axis, -1, keyword=True)

    def lower(self, column: ColumnType) -> Work:
        spec = self.spec_of(column)
        dtype = dtype_of(spec)
        is_weak = self.other.is_weak and dtype.kind == "f"
        dtype = summing(dtype if is_weak else np.result_type(dtype, self.other.dtype))
        axis, other = spec.axis_index(self.axis), self.other.values.astype(dtype)
        if spec.shape[axis] not in (None, len(other)):
            turned = " Transpose the matrix." if other.shape[1:] == (spec.shape[axis],) else ""
            raise TensorError(
                f"Axis {shown(self.axis)} has {spec.shape[axis]} values, so the operand's first "
                f"axis must too, but its shape is {other.shape}.{turned}"
            )
        if other.ndim == 1:
            return without_axes(column, [axis], other.dtype), [Product(axis, other)]
        # The new values are not the channels that the labels named.
        unlabelled = replace(spec, channels=None) if axis == spec.channel_axis else spec
        result = replace(with_sizes(unlabelled, {axis: other.shape[1]}), value_type=other.dtype)
        return stored_like(column, result), [MatrixProduct(axis, other)]

    @property
    def argument_bytes(self) -> int:
        return len(self.other.data)


@dataclass(frozen=True)
class ColumnDot(Step):
    is_saved = False
    takes_variable_sizes = True
    second_columns = 1
    verb = "dot"
    axis: int | str = argument(parsing.axis, -1, keyword=True)

    def lower_beside(self, column: ColumnType, others: Sequence[ColumnType]) -> Work:
        (other,) = others
        spec, second = self.spec_of(column), other.spec
        axis = spec.axis_index(self.axis)
        whole = could_match(spec.shape, second.shape)
        if not whole and not could_match(spec.shape[axis:][:1], second.shape):
            raise TensorError(
                f"The other column must have the same shape, or be vectors as long as that axis, "
                f"but it is {second}."
            )
        if len(second.shape) == 1:
            check_same_axis(spec, axis, second)
        elif not Alignment.between(spec, second).is_identity:
            raise TensorError(
                f"The other column is {second}, with other names or labels, or another order. "
                "Make it match with permute or reorder_channels."
            )
        dtype = summing(np.result_type(dtype_of(spec), dtype_of(second)))
        return without_axes(column, [axis], dtype), [PairedProduct(axis, dtype)]


@dataclass(frozen=True)
class Product(Action):
    """With a vector, which removes the axis."""

    axis: int
    other: Array = field(compare=False)
    """In the type of the result."""

    def run(self, rows: Stack) -> Stack:
        values, valid = rows
        check_lengths(values.shape[self.axis + 1], len(self.other), "dot's operand")
        result = self._product(moved_last(values, self.axis, self.other.dtype), self.other)
        valid = None if valid is None else self.carry(valid)
        if result.dtype.kind != "f":
            estimate = self._product(
                moved_last(values, self.axis, _DOUBLE), self.other.astype(_DOUBLE)
            )
            refuse_wrapped(result, estimate, valid, "dot")
        return Stack(result, valid)

    def carry(self, valid: Array) -> Array:
        return np.asarray(valid.all(self.axis + 1))

    def reads_once(self, *sources: ColumnType) -> bool:
        widens = self.other.shape[1:] > self.other.shape[:1]
        return _lies_ready(sources[0], self.axis, self.other.dtype) and not widens

    def _product(self, vectors: Array, other: Array) -> Array:
        return inner_products(vectors, other)


@dataclass(frozen=True)
class MatrixProduct(Product):
    grows = True

    @property
    def row_multiple(self) -> int:
        """BLAS picks its kernels by size, so one matrix always gets the same number of rows."""
        return _MATRIX_ROWS * min(8, max(1, _MATRIX_WORK // (_MATRIX_ROWS * self.other.size)))

    def carry(self, valid: Array) -> Array:
        return valid.all(self.axis + 1, keepdims=True).repeat(self.other.shape[1], self.axis + 1)

    def run_into(self, out: Array, rows: Stack, *others: Stack) -> Stack:
        values, (length, width) = rows.values, self.other.shape
        is_whole = values.shape[1:] == (length,) and len(values) % self.row_multiple == 0
        if rows.valid is not None or not is_whole or out.dtype.kind != "f" or length > _LONG_VECTOR:
            return self.run(rows)
        vectors = np.ascontiguousarray(values, out.dtype).reshape(-1, self.row_multiple, length)
        with blas.on_one_thread():
            np.matmul(vectors, self.other, out=out.reshape(-1, self.row_multiple, width))
        return Stack(out.reshape(-1, width))

    def _product(self, vectors: Array, other: Array) -> Array:
        rows, (length, width) = vectors.reshape(-1, len(other)), other.shape
        if length <= _LONG_VECTOR or other.dtype != np.float32:
            result = self._multiplied(rows, other)
        else:
            pieces = (slice(at, at + _LONG_VECTOR) for at in range(0, length, _LONG_VECTOR))
            sums = (self._multiplied(rows[:, each], other[each]).astype(_DOUBLE) for each in pieces)
            result = np.asarray(sum(sums), np.float32)
        return np.moveaxis(result.reshape(*vectors.shape[:-1], width), -1, self.axis + 1)

    def _multiplied(self, rows: Array, other: Array) -> Array:
        count = len(rows)
        if short := -count % self.row_multiple:
            rows = np.concatenate([rows, np.zeros((short, rows.shape[1]), rows.dtype)])
        with blas.on_one_thread():
            result: Array = rows.reshape(-1, self.row_multiple, rows.shape[1]) @ other
        return result.reshape(-1, other.shape[1])[:count]


@dataclass(frozen=True)
class PairedProduct(Action):
    """With a second column: of vectors, or of the same shape."""

    sides = 1
    axis: int
    dtype: DType

    def run(self, rows: Stack, *others: Stack) -> Stack:
        ((other, other_valid),), (values, valid) = others, rows
        if other.ndim > 2 and other.shape != values.shape:
            raise RowError(f"has the shapes {values.shape[1:]} and {other.shape[1:]} in dot.")
        length = values.shape[self.axis + 1]
        check_lengths(length, length if other.ndim > 2 else other.shape[1], "the other column")

        def aligned(array: Array, dtype: DType) -> Array:
            if array.ndim == values.ndim:
                return moved_last(array, self.axis, dtype)
            return moved_last(array, 0, dtype).reshape(len(array), *[1] * (values.ndim - 2), length)

        result = inner_products(aligned(values, self.dtype), aligned(other, self.dtype))
        marks = [
            aligned(each, each.dtype).all(-1) for each in (valid, other_valid) if each is not None
        ]
        whole = np.broadcast_to(marks[0] & marks[-1], result.shape) if marks else None
        if self.dtype.kind != "f":
            estimate = np.vecdot(aligned(values, _DOUBLE), aligned(other, _DOUBLE))
            refuse_wrapped(result, estimate, whole, "dot")
        return Stack(result, whole)

    def reads_once(self, *sources: ColumnType) -> bool:
        return all(_lies_ready(each, self.axis, self.dtype) for each in sources)


def _lies_ready(column: ColumnType, axis: int, dtype: DType) -> bool:
    """Tell whether `moved_last` would copy nothing."""
    return axis == len(column.shape) - 1 and NUMPY_TYPES[column.value_type] == dtype


def moved_last(values: Array, axis: int, dtype: DType) -> Array:
    return np.ascontiguousarray(np.moveaxis(values, axis + 1, -1), dtype)

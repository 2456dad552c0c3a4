"""Measure vectors: alone, against a vector or an operand column, or times a matrix.

A row's result must not depend on which rows share its block. BLAS picks its order of adding by the
sizes that it is given, so a matrix product always gets the same number of rows, with zeros to fill
the last call. Narrow types go to our own kernels, which widen the values as they read them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, TypeAlias

import numpy as np

from arrowshape.columns.groups import Stack
from arrowshape.columns.results import numbers_of, without_axes
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Action, refuse_wrapped
from arrowshape.engine.flow import Flow
from arrowshape.engine.steps import ColumnOperand
from arrowshape.errors import RowError, TensorError, quoted
from arrowshape.kernels import blas
from arrowshape.kernels.vectors import DOUBLE, Measure, Vectors, adding_type, measured
from arrowshape.support.arrays import Array, DType
from arrowshape.types.axes import axis_name, with_sizes
from arrowshape.types.shapes import could_match
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.alignment import Alignment, check_same_axis
from arrowshape.verbs.arguments import Axis
from arrowshape.verbs.declaring import verb
from arrowshape.verbs.math.nulls import converted_exactly
from arrowshape.verbs.math.reductions import check_lengths, inner_products, summing
from arrowshape.verbs.operands import (
    Constant,
    Given,
    as_constant,
    both_valid,
    dtype_of,
    vector_operand,
)

_LONG_VECTOR = 1 << 13
"""A float32 product of longer ones would drift, so it is added up in pieces."""
_MATRIX_ROWS = 192
"""The tiles of all BLAS's kernels divide this many rows."""
_MATRIX_WORK = 1 << 25
"""Multiplications for one call of BLAS: enough to repay it, and little to waste on a lone row."""


def _finite(ranks: Sequence[int], wanted: str, value: object, what: str) -> object:
    given = vector_operand(value, what)
    if isinstance(given, Constant) and (
        len(given.shape) not in ranks or given.labels or not np.isfinite(given.values).all()
    ):
        raise TensorError(
            f"{what} must be {wanted} of finite numbers, or an operand column, not {quoted(value)}."
        )
    return given


Vector: TypeAlias = Annotated[Given, partial(_finite, [1], "a vector")]


@verb
def dot(
    flow: Flow,
    /,
    other: Annotated[Given, partial(_finite, [1, 2], "a vector or a matrix")],
    *,
    axis: Axis = -1,
) -> Flow:
    """Multiply along one axis, and add. Integers are added in 64 bits, and float16 as float32.

    Parameters
    ----------
    other
        A vector, which removes the axis; a matrix, whose second axis replaces it; or another
        column, row by row. A Series of plain numbers is a vector.
    axis
        Its name or number.

    Examples
    --------
    >>> vectors = pl.Series(np.array([[1.0, 2.0], [3.0, 4.0]]))
    >>> vectors.tensor.dot([1, 10]).to_list(), vectors.tensor.dot(vectors).to_list()
    ([21.0, 43.0], [5.0, 25.0])
    """
    is_weak = isinstance(other, Constant) and other.is_weak and flow.dtype.kind == "f"
    dtype = summing(flow.dtype if is_weak else np.result_type(flow.dtype, dtype_of(other)))
    if not isinstance(other, Constant) or len(other.shape) == 1:
        return _measuring(flow, "dot", other, axis, dtype)
    spec, index = flow.spec, flow.spec.axis_index(axis)
    _check_length(spec, index, other.shape)
    # The new values are not the channels that the labels named.
    unlabelled = replace(spec, channels=None) if index == spec.channel_axis else spec
    result = replace(with_sizes(unlabelled, {index: other.shape[1]}), value_type=dtype)
    return flow.then(result, MatrixProduct(index, other.values.astype(dtype)))


@verb
def cosine(flow: Flow, /, other: Vector, *, axis: Axis = -1) -> Flow:
    """Give the cosine of the angle to another vector, in one pass. A zero vector's is 0.

    The result is float32 for float32, float16 and 8-bit values, and otherwise float64.

    Parameters
    ----------
    other
        A vector, or an operand column.
    axis
        The axis along which the vectors lie.

    Examples
    --------
    >>> pl.Series(np.array([[3.0, 4.0], [0, 0]])).tensor.cosine([1, 0]).to_list()
    [0.6, 0.0]
    """
    return _measuring(flow, "cosine", other, axis, _measured_type(flow, other))


@verb
def distance(flow: Flow, /, other: Vector, *, axis: Axis = -1) -> Flow:
    """Give the Euclidean distance to another vector, in the type that `cosine` gives.

    Parameters
    ----------
    other
        A vector, or an operand column.
    axis
        The axis along which the vectors lie.

    Examples
    --------
    >>> pl.Series(np.array([[4.0, 4.0]])).tensor.distance([1, 0]).to_list()
    [5.0]
    """
    return _measuring(flow, "differences", other, axis, _measured_type(flow, other))


@verb
def norm(flow: Flow, /, axis: Axis = -1) -> Flow:
    """Give the Euclidean length along `axis`, in the type that `cosine` gives.

    Examples
    --------
    >>> pl.Series(np.array([[3.0, 4.0]])).tensor.norm().to_list()
    [5.0]
    """
    index, dtype = flow.spec.axis_index(axis), adding_type(flow.dtype)
    return flow.then(without_axes(flow.column, [index], dtype), Measuring("squares", index, dtype))


def _measured_type(flow: Flow, other: object) -> DType:
    is_weak = isinstance(other, Constant) and other.is_weak
    return adding_type(flow.dtype) if is_weak else adding_type(flow.dtype, dtype_of(other))


def _measuring(flow: Flow, measure: Measure, other: object, axis: Axis, dtype: DType) -> Flow:
    spec, index = flow.spec, flow.spec.axis_index(axis)
    output = without_axes(flow.column, [index], dtype)
    if isinstance(other, ColumnOperand):
        _check_operand_column(spec, index, other.column.spec)
        return flow.then(output, Measuring(measure, index, dtype, None, (other.index,)))
    constant = as_constant(other)
    _check_length(spec, index, constant.shape)
    vector, misfits = converted_exactly(constant.values, dtype)
    if misfits.any():
        raise TensorError(f"The vector is too large for {dtype}. Cast to a wider type first.")
    is_for_bytes = flow.dtype.itemsize == 1 and not (measure == "dot" and dtype.kind == "f")
    if is_for_bytes and not converted_exactly(vector, flow.dtype)[1].any():
        vector = vector.astype(flow.dtype)  # Bytes are multiplied fastest by bytes.
    return flow.then(output, Measuring(measure, index, dtype, vector))


def _check_length(spec: TensorSpec, axis: int, shape: Sequence[int]) -> None:
    if spec.shape[axis] not in (None, shape[0]):
        turned = " Transpose the matrix." if shape[1:] == (spec.shape[axis],) else ""
        raise TensorError(
            f"Axis {axis_name(spec, axis)} has {spec.shape[axis]} values, so the operand's first "
            f"axis must too, but its shape is {shape}.{turned}"
        )


def _check_operand_column(spec: TensorSpec, axis: int, second: TensorSpec) -> None:
    if not could_match(spec.shape, second.shape) and not could_match(
        spec.shape[axis:][:1], second.shape
    ):
        raise TensorError(
            f"The other column must have the same shape, or be vectors as long as that axis, but "
            f"it is {second}."
        )
    if len(second.shape) == 1:
        check_same_axis(spec, axis, second)
    elif not Alignment.between(spec, second).is_identity:
        raise TensorError(
            f"The other column is {second}, with other names or labels, or another order. Make it "
            "match with permute or reorder_channels."
        )


@dataclass(frozen=True, eq=False)
class Measuring(Action):
    """Turn each vector along an axis into one number."""

    measure: Measure
    axis: int
    dtype: DType
    vector: Array | None = None
    columns: tuple[int, ...] = ()

    @property
    def operands(self) -> tuple[int, ...]:
        return self.columns

    def run(self, rows: Stack, *others: Stack) -> Stack:
        other = others[0] if others else rows if self.vector is None else Stack(self.vector[None])
        shape, found = rows.values.shape[1:], other.values.shape[1:]
        if len(found) > 1 and found != shape:
            raise RowError(f"has the shape {shape}, but the other column has {found}.")
        check_lengths(shape[self.axis], found[self.axis if len(found) > 1 else 0], "the other side")

        def vectors(array: Array) -> Array:
            if array.ndim == rows.values.ndim:
                return np.moveaxis(array, self.axis + 1, -1)
            return array.reshape(len(array), *[1] * (len(shape) - 1), found[0])

        ours, theirs = vectors(rows.values), vectors(other.values)
        masks = (
            None if mask is None else vectors(mask).all(-1) for mask in (rows.valid, other.valid)
        )
        valid = both_valid(*masks)
        valid = None if valid is None else np.broadcast_to(valid, ours.shape[:-1])
        if self.measure != "dot" or self._is_narrow(ours, theirs):
            return Stack(self._by_kernel(ours, theirs), valid)
        result = inner_products(
            *(np.ascontiguousarray(array, self.dtype) for array in (ours, theirs))
        )
        if self.dtype.kind != "f":
            refuse_wrapped(result, np.vecdot(ours, theirs, dtype=DOUBLE), valid, "dot")
        return Stack(result, valid)

    def _is_narrow(self, ours: Array, theirs: Array) -> bool:
        """Tell whether BLAS would need a wider copy, where the kernel can add in the right type."""
        if self.dtype.kind != "f":
            return ours.itemsize == theirs.itemsize == 1
        has_narrow_side = min(ours.itemsize, theirs.itemsize) < 4
        return has_narrow_side and adding_type(ours.dtype, theirs.dtype) == self.dtype

    def _by_kernel(self, ours: Array, theirs: Array) -> Array:
        *outer, length = ours.shape
        count = math.prod(outer)
        first = Vectors(np.ascontiguousarray(ours).reshape(count, length))
        if not theirs.strides[0] and theirs.size:  # One row was repeated.
            theirs = theirs[:1]
        lines = math.prod(theirs.shape[:-1])
        second = (
            first
            if self.measure == "squares"
            else Vectors(np.ascontiguousarray(theirs).reshape(lines, length))
        )
        if lines not in (1, count):
            indices = np.broadcast_to(np.arange(lines).reshape(theirs.shape[:-1]), outer)
            second = Vectors(second.matrix, indices.ravel())
        return measured(self.measure, first, second).astype(self.dtype).reshape(outer)

    def reads_once(self, *sources: ColumnType) -> bool:
        types = [numbers_of(source) for source in sources]
        is_copied = self.measure == "dot" and any(
            kind.itemsize > 1 and kind not in (self.dtype, np.float16) for kind in types
        )
        return self.axis == len(sources[0].shape) - 1 and not is_copied


@dataclass(frozen=True)
class MatrixProduct(Action):
    grows = True
    axis: int
    other: Array = field(compare=False)
    """In the type of the result."""

    @property
    def row_multiple(self) -> int:
        """BLAS picks its kernels by size, so one matrix always gets the same number of rows."""
        return _MATRIX_ROWS * min(8, max(1, _MATRIX_WORK // (_MATRIX_ROWS * self.other.size)))

    def run(self, rows: Stack) -> Stack:
        values, valid = rows
        length, width = self.other.shape
        axis = self.axis + 1
        check_lengths(values.shape[axis], length, "the matrix")
        result = self._product(moved_last(values, self.axis, self.other.dtype), self.other)
        valid = None if valid is None else valid.all(axis, keepdims=True).repeat(width, axis)
        if result.dtype.kind != "f":
            estimate = self._product(
                moved_last(values, self.axis, DOUBLE), self.other.astype(DOUBLE)
            )
            refuse_wrapped(result, estimate, valid, "dot")
        return Stack(result, valid)

    def run_into(self, out: Array, rows: Stack, *others: Stack) -> Stack:
        values, (length, width) = rows.values, self.other.shape
        is_whole = values.shape[1:] == (length,) and len(values) % self.row_multiple == 0
        if rows.valid is not None or not is_whole or out.dtype.kind != "f" or length > _LONG_VECTOR:
            return self.run(rows)
        vectors = np.ascontiguousarray(values, out.dtype).reshape(-1, self.row_multiple, length)
        with blas.on_one_thread():
            np.matmul(vectors, self.other, out=out.reshape(-1, self.row_multiple, width))
        return Stack(out.reshape(-1, width))

    def reads_once(self, *sources: ColumnType) -> bool:
        lies_ready = (
            self.axis == len(sources[0].shape) - 1 and numbers_of(sources[0]) == self.other.dtype
        )
        return lies_ready and self.other.shape[1] <= self.other.shape[0]

    def _product(self, vectors: Array, other: Array) -> Array:
        rows, (length, width) = vectors.reshape(-1, len(other)), other.shape
        if length <= _LONG_VECTOR or other.dtype != np.float32:
            result = self._multiplied(rows, other)
        else:
            pieces = (
                slice(index, index + _LONG_VECTOR) for index in range(0, length, _LONG_VECTOR)
            )
            sums = (
                self._multiplied(rows[:, piece], other[piece]).astype(DOUBLE) for piece in pieces
            )
            result = np.asarray(sum(sums), np.float32)
        return np.moveaxis(result.reshape(*vectors.shape[:-1], width), -1, self.axis + 1)

    def _multiplied(self, rows: Array, other: Array) -> Array:
        count = len(rows)
        if short := -count % self.row_multiple:
            rows = np.concatenate([rows, np.zeros((short, rows.shape[1]), rows.dtype)])
        with blas.on_one_thread():
            result: Array = rows.reshape(-1, self.row_multiple, rows.shape[1]) @ other
        return result.reshape(-1, other.shape[1])[:count]


def moved_last(values: Array, axis: int, dtype: DType) -> Array:
    return np.ascontiguousarray(np.moveaxis(values, axis + 1, -1), dtype)

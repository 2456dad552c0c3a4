"""Reduce whole axes. A row's values are added in an order that no other row affects."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from arrowshape.columns.groups import Stack
from arrowshape.columns.results import numbers_of, without_axes
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import Action, refuse_wrapped
from arrowshape.engine.flow import Flow
from arrowshape.errors import RowError, TensorError
from arrowshape.support.arrays import Array, DType
from arrowshape.types.axes import with_axes
from arrowshape.types.shapes import could_match, fixed_count, shape_text
from arrowshape.verbs.alignment import check_same_axis
from arrowshape.verbs.arguments import Axes, Axis, NotNegative, axis_indices
from arrowshape.verbs.declaring import verb
from arrowshape.verbs.operands import Operand, WholeRows, spec_of_operand

_SHORT_SUM = 1 << 7
"""Across rows of memory NumPy adds one by one, and float32 would lose digits past this many."""
_LONG_SUM = 1 << 12
"""The same for BLAS, which adds along a row in many lanes."""


@verb
def sum(flow: Flow, /, axis: Axes | None = None) -> Flow:
    """Add the values. Integers are added in 64 bits, and must fit; float16 is added as float32.

    Parameters
    ----------
    axis
        A name, a number or a list of them. By default all, which leaves a plain column.

    Examples
    --------
    >>> images.tensor.sum().to_list()
    [2556, 7740]
    """
    return _reduced(flow, "sum", axis, summing(flow.dtype))


@verb
def mean(flow: Flow, /, axis: Axes | None = None, *, mask: WholeRows | None = None) -> Flow:
    """Give the mean, which is float64 for integers.

    Parameters
    ----------
    axis
        As for `sum`.
    mask
        An operand column, or an array, over those axes. Only places where it is not zero count.

    Examples
    --------
    >>> states = pl.Series(np.array([[[1.0, 2.0], [3.0, 4.0], [99.0, 99.0]]]))
    >>> states.tensor.mean(0, mask=pl.Series([[1, 1, 0]])).to_list()
    [[2.0, 3.0]]
    """
    if mask is None:
        return _reduced(flow, "mean", axis, floating(flow.dtype))
    spec, axes, given = flow.spec, axis_indices(flow.spec, axis), spec_of_operand(mask)
    covered = with_axes(spec, axes)
    is_by_name = given and given.dims and spec.dims and len(given.shape) <= len(axes)
    if given and len(given.shape) == len(axes) == 1:
        check_same_axis(spec, axes[0], given)
    if not is_by_name and not (given and could_match(given.shape, covered.shape)):
        raise TensorError(
            f"The mask must cover the axes of the mean, which are {shape_text(covered.shape)}, but "
            f"it is {given or 'one number a row'}. Name those axes, as in mean(0, mask=...)."
        )
    average = MaskedAverage(tuple(axes), Operand.beside(stored_like(None, covered), mask))
    return flow.then(without_axes(flow.column, axes, floating(flow.dtype)), average)


@verb
def std(flow: Flow, /, axis: Axes | None = None, *, ddof: NotNegative = 0) -> Flow:
    """Give the standard deviation, in the shape and type that `mean` does.

    Parameters
    ----------
    axis
        As for `sum`.
    ddof
        What is taken from the count before dividing: 0 for a population, and 1 for a sample.
    """
    sizes = [flow.spec.shape[number] for number in axis_indices(flow.spec, axis)]
    if None not in sizes and ddof >= fixed_count(tuple(sizes)):
        raise TensorError(
            f"ddof={ddof} leaves none of the {shape_text(sizes)} values. Give a smaller one."
        )
    return _reduced(flow, "std", axis, floating(flow.dtype), ddof)


@verb
def min(flow: Flow, /, axis: Axes | None = None) -> Flow:
    """Give the least value over `axis`, as for `sum`: NaN if there is one, and null of none."""
    return _reduced(flow, "min", axis, flow.dtype)


@verb
def max(flow: Flow, /, axis: Axes | None = None) -> Flow:
    """Give the greatest value over `axis`, as for `sum`: NaN if there is one, and null of none."""
    return _reduced(flow, "max", axis, flow.dtype)


@verb
def argmin(flow: Flow, /, axis: Axis | None = None) -> Flow:
    """Give the position of the first smallest value on `axis`, or in the flattened row."""
    return _reduced(flow, "argmin", axis, np.dtype(np.int64))


@verb
def argmax(flow: Flow, /, axis: Axis | None = None) -> Flow:
    """Give the position of the first largest value on `axis`, or in the flattened row.

    Examples
    --------
    >>> pl.Series(np.array([[1, 9, 9]])).tensor.argmax().to_list()
    [1]
    """
    return _reduced(flow, "argmax", axis, np.dtype(np.int64))


def _reduced(flow: Flow, function: str, axis: Axes | None, dtype: DType, ddof: int = 0) -> Flow:
    axes = axis_indices(flow.spec, axis)
    numbers_of(flow.column)
    return flow.then(
        without_axes(flow.column, axes, dtype), Reduce(function, tuple(axes), dtype, ddof)
    )


def floating(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else np.dtype(np.float64)


def summing(dtype: DType) -> DType:
    """Give the type of a sum: integers in 64 bits, and floats in at least 32."""
    return (
        np.result_type(dtype, np.float32) if dtype.kind == "f" else np.zeros(0, dtype).sum().dtype
    )


def as_working_floats(values: Array) -> Array:
    """Give contiguous floats of at least 32 bits."""
    return np.ascontiguousarray(values, np.result_type(floating(values.dtype), np.float32))


def inner_products(first: Array, second: Array) -> Array:
    """Multiply along the last axis, and add. Long float32 vectors would drift, so go in pieces."""
    if first.shape[-1] <= _LONG_SUM or first.dtype != np.float32:
        return np.asarray(np.vecdot(first, second))
    pieces = (slice(index, index + _LONG_SUM) for index in range(0, first.shape[-1], _LONG_SUM))
    sums = (np.vecdot(first[..., piece], second[..., piece]).astype(np.float64) for piece in pieces)
    return np.asarray(reduce(np.add, sums), np.float32)


def _seemingly_writable(values: Array) -> Array:
    """NumPy's `argmax` writes nothing, yet copies an array that is read-only."""
    described = values.__array_interface__
    alias = SimpleNamespace(
        __array_interface__=described | {"data": (described["data"][0], False)}, owner=values
    )
    return np.asarray(alias)


def _is_working(column: ColumnType) -> bool:
    """Tell whether the values can be added in their own type, with no wider copy."""
    return column.value_type in (pa.float32(), pa.float64())


@dataclass(frozen=True)
class Reduce(Action):
    function: str
    """The name of a NumPy reduction."""
    axes: tuple[int, ...]
    dtype: DType
    ddof: int = 0

    def run(self, rows: Stack) -> Stack:
        values, valid = np.ascontiguousarray(rows.values), rows.valid
        axes = tuple(axis + 1 for axis in self.axes)
        count = math.prod(values.shape[axis] for axis in axes)
        if count <= self.ddof and self.function != "sum":
            empty = np.zeros(values.sum(axes).shape, self.dtype)
            # NumPy's mean of nothing is NaN. It has no least or greatest, so those are null.
            has_value = self.function in ("mean", "std")
            return Stack(empty + np.nan) if has_value else Stack(empty, empty.astype(bool))
        result = self._reduced(values, axes, count).astype(self.dtype, copy=False)
        valid = None if valid is None else np.asarray(valid.all(axes))
        if self.function == "sum" and values.dtype.kind in "iu" and values.itemsize == 8:
            refuse_wrapped(result, values.sum(axes, np.float64), valid, "sum")
        return Stack(result, valid)

    def reads_once(self, *sources: ColumnType) -> bool:
        is_trailing = self.axes[0] == len(sources[0].shape) - len(self.axes)
        adds = self.function in ("sum", "mean") and _is_working(sources[0])
        return is_trailing and (adds or self.function in ("min", "max", "argmin", "argmax"))

    def _reduced(self, values: Array, axes: tuple[int, ...], count: int) -> Any:
        function = (
            partial(np.std, ddof=self.ddof)
            if self.function == "std"
            else getattr(np, self.function)
        )
        if self.function in ("argmin", "argmax"):
            values, whole = _seemingly_writable(values), len(axes) == values.ndim - 1
            return (
                function(values.reshape(len(values), -1), 1) if whole else function(values, axes[0])
            )
        if self.function in ("min", "max") or self.dtype.kind != "f":
            return function(values, axes)
        is_trailing = axes[0] == values.ndim - len(axes)
        if count > _SHORT_SUM and not is_trailing:
            return function(values, axes, np.float64)
        if self.function != "mean" or values.dtype.kind == "f":
            values = as_working_floats(values)
            if self.function != "std" and is_trailing and count <= _LONG_SUM:
                # BLAS adds in vectors, at twice the speed of NumPy's own sum.
                lines = values.reshape(*values.shape[: axes[0]], count)
                sums = np.vecdot(lines, np.ones(count, values.dtype))
                return sums / count if self.function == "mean" else sums
        return function(values, axes)


@dataclass(frozen=True)
class MaskedAverage(Action):
    axes: tuple[int, ...]
    mask: Operand

    @property
    def operands(self) -> tuple[int, ...]:
        return self.mask.operands

    def run(self, rows: Stack, *others: Stack) -> Stack:
        """Take the mean as a matrix product, with the mask as weights of 0 and 1."""
        values, valid = rows
        rank = len(self.axes)
        to_front = partial(
            np.moveaxis, source=[axis + 1 for axis in self.axes], destination=range(1, rank + 1)
        )
        moved = as_working_floats(to_front(values))
        covered, shape = moved.shape[: rank + 1], (len(moved), *moved.shape[rank + 1 :])
        mask, mask_valid = self.mask.along(np.broadcast_to(False, covered), others)
        length = math.prod(covered[1:])
        if others and len(mask.shape) == 2:
            check_lengths(length, mask.shape[1], "the mask")
        moved = moved.astype(np.float64) if length > _LONG_SUM // 8 else moved
        lines = moved.reshape(len(moved), length, math.prod(shape[1:]))
        kept = np.broadcast_to(mask != 0, covered).reshape(len(moved), length)
        weights = kept[:, None, :].astype(lines.dtype)
        sums = (weights @ lines)[:, 0]
        # Zero times what the mask hides is NaN, if that is not finite.
        if (spoiled := ~np.isfinite(sums).all(1)).any():
            hidden = np.where(kept[spoiled, :, None], lines[spoiled], 0)
            sums[spoiled] = (weights[spoiled] @ hidden)[:, 0]
        means = (sums / weights.sum(2)).reshape(shape).astype(floating(values.dtype), copy=False)
        if valid is None and mask_valid is None:
            return Stack(means)
        whole = np.ones(sums.shape, bool)
        if valid is not None:
            whole &= (to_front(valid).reshape(lines.shape) | ~kept[:, :, None]).all(1)
        if mask_valid is not None:
            whole &= mask_valid.reshape(kept.shape).all(1, keepdims=True)
        return Stack(means, whole.reshape(shape))

    def reads_once(self, *sources: ColumnType) -> bool:
        is_short = (sources[0].shape[0] or _LONG_SUM) <= _LONG_SUM // 8
        return self.axes == (0,) and _is_working(sources[0]) and is_short


def check_lengths(own: int, other: int, what: str) -> None:
    if own != other:
        raise RowError(f"has {own} values on that axis, but {what} has {other}. Make them agree.")

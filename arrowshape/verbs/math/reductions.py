"""Reduce whole axes. A row's values are added in an order that no other row affects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from arrowshape.columns.groups import Stack
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Action, refuse_wrapped
from arrowshape.engine.steps import Step, Work, argument, dtype_of, without_axes
from arrowshape.errors import RowError, TensorError, shown
from arrowshape.support import parsing
from arrowshape.support.arrays import Array, DType
from arrowshape.support.limits import MAX_RANK
from arrowshape.types.shapes import could_match
from arrowshape.verbs.alignment import check_same_axis
from arrowshape.verbs.base import Axes, Axis, Extensible, Index, Result

_SHORT_SUM = 1 << 7
"""Across rows of memory NumPy adds one by one, and float32 would lose digits past this many."""
_LONG_SUM = 1 << 12
"""The same for BLAS, which adds along a row in many lanes."""


class ReductionVerbs(Extensible[Result]):
    __slots__ = ()

    def sum(self, axis: Axes = None) -> Result:
        """Add the values.

        It returns a tensor without those axes, or a plain column if none is left. Integers are
        added in 64 bits, and float16 as float32. It refuses an unknown or repeated axis, and an
        integer sum that does not fit.

        Parameters
        ----------
        axis
            A name, a number or a list of them. By default, all.

        Examples
        --------
        >>> images.tensor.sum().to_list()
        [2556, 7740]
        """
        return self._extended(Sum.of(axis=axis))

    def mean(self, axis: Axes = None) -> Result:
        """Give the mean.

        It returns the shape that `sum` does, and float64 for integers. It refuses an unknown or
        repeated axis.

        Parameters
        ----------
        axis
            A name, a number or a list of them. By default, all.

        Examples
        --------
        >>> images.tensor.mean(["H", "W"]).dtype
        tensor[f64, 3, C, RGB]
        """
        return self._extended(Mean.of(axis=axis))

    def std(self, axis: Axes = None) -> Result:
        """Give the population's standard deviation.

        It returns the shape and type that `mean` does. It refuses an unknown or repeated axis.

        Parameters
        ----------
        axis
            A name, a number or a list of them. By default, all.
        """
        return self._extended(Std.of(axis=axis))

    def min(self, axis: Axes = None) -> Result:
        """Give the least value: NaN if there is one, and null if there are no values.

        It returns the shape that `sum` does, in the column's own type. It refuses an unknown or
        repeated axis.

        Parameters
        ----------
        axis
            A name, a number or a list of them. By default, all.
        """
        return self._extended(Min.of(axis=axis))

    def max(self, axis: Axes = None) -> Result:
        """Give the greatest value: NaN if there is one, and null if there are no values.

        It returns the shape that `sum` does, in the column's own type. It refuses an unknown or
        repeated axis.

        Parameters
        ----------
        axis
            A name, a number or a list of them. By default, all.
        """
        return self._extended(Max.of(axis=axis))

    def argmax(self, axis: Axis | None = None) -> Result:
        """Give the position of the first largest value.

        It returns int64 without that axis, as a plain column if no axis is left. It refuses an
        unknown axis, and values that are not numbers.

        Parameters
        ----------
        axis
            Its name or number. By default, the position is in the flattened row.

        Examples
        --------
        >>> pl.Series(np.array([[1, 9, 9]])).tensor.argmax().to_list()
        [1]
        """
        return self._extended(Argmax.of(axis=axis))


def _axes(value: object, what: str) -> Index:
    if not parsing.is_list(value):
        return parsing.axis(value, what)
    listed = parsing.items(value, what, MAX_RANK)
    return tuple(parsing.axis(each, f"each item of {what}") for each in listed)


@dataclass(frozen=True)
class _Reduction(Step):
    takes_variable_sizes = True
    axis: Index | None = argument(_axes, None)

    def lower(self, column: ColumnType) -> Work:
        spec = self.spec_of(column)
        axis = tuple(range(len(spec.shape))) if self.axis is None else self.axis
        axes = sorted(map(spec.axis_index, axis if isinstance(axis, tuple) else [axis]))
        if len(set(axes)) < len(axes):
            raise TensorError("An axis is given twice. Give each once.")
        dtype = getattr(np.ones(1, dtype_of(spec)), self.verb)().dtype
        dtype = summing(dtype) if self.verb == "sum" else dtype
        return without_axes(column, axes, dtype), [Reduce(self.verb, tuple(axes), dtype)]


class Sum(_Reduction):
    verb = "sum"


class Mean(_Reduction):
    verb = "mean"


class Std(_Reduction):
    verb = "std"


class Min(_Reduction):
    verb = "min"


class Max(_Reduction):
    verb = "max"


@dataclass(frozen=True)
class Argmax(_Reduction):
    verb = "argmax"
    axis: Axis | None = argument(parsing.axis, None)


@dataclass(frozen=True)
class MaskedMean(Step):
    is_saved = False
    takes_variable_sizes = True
    second_columns = 1
    verb = "mean"
    axis: Index | None = argument(_axes, None)

    def lower_beside(self, column: ColumnType, others: Sequence[ColumnType]) -> Work:
        (other,) = others
        spec = self.spec_of(column)
        given = self.axis if isinstance(self.axis, tuple) else (self.axis,)
        if len(given) > 1 or (self.axis is None and len(spec.shape) > 1):
            raise TensorError("A mask covers one axis. Name that axis, as in mean(0, mask=...).")
        axis = spec.axis_index(given[0] or 0)
        dtype_of(other.spec)
        if not could_match(other.shape, (spec.shape[axis],)):
            raise TensorError(
                f"The mask must have one axis, as long as axis {shown(self.axis)}, but it is "
                f"{other.spec}."
            )
        check_same_axis(spec, axis, other.spec)
        return without_axes(column, [axis], floating(dtype_of(spec))), [MaskedAverage(axis)]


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
    pieces = (slice(at, at + _LONG_SUM) for at in range(0, first.shape[-1], _LONG_SUM))
    sums = (np.vecdot(first[..., each], second[..., each]).astype(np.float64) for each in pieces)
    return np.asarray(sum(sums), np.float32)


def _seemingly_writable(values: Array) -> Array:
    """NumPy's `argmax` writes nothing, yet copies an array that is read-only."""
    described = values.__array_interface__
    alias = SimpleNamespace(
        __array_interface__=described | {"data": (described["data"][0], False)}, owner=values
    )
    return np.asarray(alias)


def _is_working(column: ColumnType) -> bool:
    return column.value_type in (pa.float32(), pa.float64())


@dataclass(frozen=True)
class Reduce(Action):
    function: str
    """The name of a NumPy reduction."""
    axes: tuple[int, ...]
    dtype: DType

    def run(self, rows: Stack) -> Stack:
        values, valid = np.ascontiguousarray(rows.values), rows.valid
        axes = tuple(axis + 1 for axis in self.axes)
        count = math.prod(values.shape[axis] for axis in axes)
        if count == 0 and self.function != "sum":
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
        return is_trailing and (adds or self.function in ("min", "max", "argmax"))

    def _reduced(self, values: Array, axes: tuple[int, ...], count: int) -> Any:
        if self.function == "argmax":
            values, whole = _seemingly_writable(values), len(axes) == values.ndim - 1
            return values.reshape(len(values), -1).argmax(1) if whole else values.argmax(axes[0])
        if self.function in ("min", "max") or self.dtype.kind != "f":
            return getattr(values, self.function)(axes)
        is_trailing = axes[0] == values.ndim - len(axes)
        if count > _SHORT_SUM and not is_trailing:
            return getattr(values, self.function)(axes, np.float64)
        if self.function != "mean" or values.dtype.kind == "f":
            values = as_working_floats(values)
            if self.function != "std" and is_trailing and count <= _LONG_SUM:
                # BLAS adds in vectors, at twice the speed of NumPy's own sum.
                lines = values.reshape(*values.shape[: axes[0]], count)
                sums = np.vecdot(lines, np.ones(count, values.dtype))
                return sums / count if self.function == "mean" else sums
        return getattr(values, self.function)(axes)


@dataclass(frozen=True)
class MaskedAverage(Action):
    sides = 1
    axis: int

    def run(self, rows: Stack, *others: Stack) -> Stack:
        ((mask, mask_valid),), (values, valid) = others, rows
        length = values.shape[self.axis + 1]
        check_lengths(length, mask.shape[1], "the mask")
        moved = as_working_floats(np.moveaxis(values, self.axis + 1, 1))
        moved = moved.astype(np.float64) if length > _LONG_SUM // 8 else moved
        shape = (len(moved), *moved.shape[2:])
        lines, kept = moved.reshape(len(moved), length, math.prod(shape[1:])), mask != 0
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
            marks = np.moveaxis(valid, self.axis + 1, 1).reshape(lines.shape)
            whole &= (marks | ~kept[:, :, None]).all(1)
        if mask_valid is not None:
            whole &= mask_valid.all(1, keepdims=True)
        return Stack(means, whole.reshape(shape))

    def reads_once(self, *sources: ColumnType) -> bool:
        return self.axis == 0 and _is_working(sources[0]) and sources[0].shape[0] <= _LONG_SUM // 8


def check_lengths(own: int, other: int, what: str) -> None:
    if own != other:
        raise RowError(f"has {own} values on that axis, but {what} has {other}. Make them agree.")

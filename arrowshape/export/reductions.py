"""Actions and ops along whole axes. They work in the result's own type, or float32 for float16.

Two things need care. A long float32 sum drifts, so it is made in blocks. And ONNX does not say what
`ReduceMax`, `ArgMax` or `TopK` make of NaN, so NaN is found apart, and put back.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrowshape.export.arithmetic import laid_along, ordered
from arrowshape.export.translation import EXACT_IN_FLOATS, as_rows, of_size, require_fit, translated
from arrowshape.export.values import (
    DOUBLE,
    INT64,
    SINGLE,
    Bounds,
    Value,
    joined,
    nan_where,
    working_type,
)
from arrowshape.support.arrays import Array, DType
from arrowshape.support.limits import MAX_ELEMENTS
from arrowshape.verbs.math.products import MatrixProduct, Measuring
from arrowshape.verbs.math.ranking import Ranking
from arrowshape.verbs.math.reductions import MaskedAverage, Reduce, floating
from arrowshape.verbs.math.scaling import UnitLength, UnitSum

_MOST_TERMS = 256
"""A float32 sum of more values than this, added one by one, may drift by more than 1e-5."""
_EXACT_IN_SINGLE = 2**24


def _total(value: Any, axes: Sequence[int], *, keepdims: bool = False) -> Any:
    """Add up one axis after another, and a long one in blocks, so that float32 does not drift."""
    if value.dtype != SINGLE:
        return value.sum(axes, keepdims=keepdims)
    for axis in sorted(axes, reverse=True):
        shape = value.shape
        if isinstance(size := shape[axis], Value) or size > _MOST_TERMS:
            block = np.minimum(size + 1, _MOST_TERMS + _quotient(size, 2048))  # Near its root.
            blocks = _quotient(size, block) + 1
            before, after = shape[:axis], shape[axis + 1 :]
            zeros = value.beside(0, SINGLE).broadcast_to([*before, blocks * block - size, *after])
            padded = joined([value, zeros], axis)
            value = padded.reshape(*before, blocks, block, *after).sum([axis + 1])
        value = value.sum([axis], keepdims=keepdims)
    return value


def _quotient(size: Any, divisor: Any) -> Any:
    """Shape inference can follow a plain `Div`, and not the `Mod` that `//` adds."""
    return size.made("Div", divisor) if isinstance(size, Value) else size // divisor


def _count_like(value: Value, count: Any) -> Any:
    """NumPy's rules would make float64 of a float32 that meets an int64."""
    return count.astype(value.dtype) if isinstance(count, Value) else value.dtype.type(count)


def _in_floats(value: Value, result: DType) -> Any:
    return value.astype(working_type(result))


def _adding_type(result: DType, bounds: Bounds) -> DType:
    """Choose the type in which to make a sum that lies within these bounds."""
    if result.kind == "f":
        return working_type(result)
    require_fit(bounds, result, EXACT_IN_FLOATS)
    return SINGLE if bounds.magnitude <= _EXACT_IN_SINGLE else INT64


def _as_result(total: Value, bounds: Bounds, dtype: DType) -> Value:
    return total.astype(dtype).within(None if dtype.kind == "f" else bounds)


@translated.register
def _reduce(action: Reduce, value: Value) -> Value:
    axes, function, dtype = [axis + 1 for axis in action.axes], action.function, action.dtype
    count = math.prod(value.shape[axis] for axis in axes)
    most = min(math.prod(value.sizes[axis] or MAX_ELEMENTS for axis in axes), MAX_ELEMENTS)
    if function == "sum":
        bounds = Bounds.around(0, *(end * most for end in value.bounds))
        total = _total(value.astype(_adding_type(dtype, bounds)), axes)
        return as_rows(_as_result(total, bounds, dtype))
    if function in ("mean", "std"):
        floats = _in_floats(value, dtype)
        count = _count_like(floats, count)
        if function == "mean":
            return as_rows((_total(floats, axes) / count).astype(dtype))
        deviations = floats - _total(floats, axes, keepdims=True) / count
        # The mean's own rounding error would otherwise count as spread.
        deviations = deviations - _total(deviations, axes, keepdims=True) / count
        freedom = count - action.ddof
        freedom = np.where(freedom > 0, freedom, floats.dtype.type("nan"))
        return as_rows((_length(deviations, axes) / np.sqrt(freedom)).astype(dtype))
    value = ordered(value).unless(count == 0, f"No values have a {function}")
    if function in ("min", "max"):
        return as_rows(_extreme(function, value, axes).astype(dtype).within(value.bounds))
    if len(axes) > 1:
        value, axes = value.reshape(value.shape[0], count), [1]
    return as_rows(_position(function, value, axes[0]).within(Bounds(0, most - 1)))


def _extreme(function: str, value: Value, axes: Sequence[int]) -> Any:
    found = getattr(value.astype(working_type(value.dtype)), function)(axes)
    return nan_where(np.isnan(value).any(tuple(axes)), found) if value.may_hold_nan else found


def _position(function: str, value: Value, axis: int) -> Any:
    def first(operator: str, among: Value) -> Value:
        among = among.astype(working_type(among.dtype))
        sizes = among.sizes[:axis] + among.sizes[axis + 1 :]
        return among.made(operator, dtype=INT64, sizes=sizes, axis=axis, keepdims=0)

    found = first("ArgMax" if function == "argmax" else "ArgMin", value)
    if not value.may_hold_nan:
        return found
    is_nan: Any = np.isnan(value)
    return np.where(is_nan.any([axis]), first("ArgMax", is_nan), found)


@translated.register
def _masked_average(action: MaskedAverage, value: Value) -> Value:
    axes, dtype = [axis + 1 for axis in action.axes], floating(value.dtype)
    moved = value.transpose(0, *axes, *(axis for axis in range(1, value.ndim) if axis not in axes))
    moved, mask = laid_along(action.mask, moved)
    kept = (mask != 0).reshape(*mask.shape, *[1] * (value.ndim - mask.ndim))
    front, floats = range(1, mask.ndim), _in_floats(moved, dtype)
    count = _total(moved.beside(kept, floats.dtype).broadcast_to([1, *moved.shape[1:]]), front)
    return as_rows((_total(np.where(kept, floats, 0), front) / count).astype(dtype))


@translated.register
def _unit_sum(action: UnitSum, value: Value) -> Any:
    dtype, axis = floating(value.dtype), action.axis + 1
    floats = _in_floats(value, dtype)
    result = floats.made("Softmax", axis=axis)
    if value.may_hold_nan:
        # With a NaN, or an infinite largest value, some runtimes would give plausible numbers.
        shifted = floats - floats.max([axis], keepdims=True)
        result = nan_where(np.isnan(shifted.sum([axis], keepdims=True)), result)
    return result.astype(dtype).within(Bounds(0, 1))


@translated.register
def _unit_length(action: UnitLength, value: Value) -> Any:
    dtype = floating(value.dtype)
    return _unit(_in_floats(value, dtype), action.axis + 1).astype(dtype).within(Bounds(-1, 1))


def _unit(floats: Value, axis: int) -> Any:
    scaled = floats / _scale(floats, [axis])
    length = np.sqrt(_total(scaled * scaled, [axis], keepdims=True))
    return scaled / np.where(length == 0, 1, length)


def _length(floats: Value, axes: Sequence[int]) -> Any:
    scale = _scale(floats, axes)
    scaled = floats / scale
    return np.sqrt(_total(scaled * scaled, axes)) * scale.sum(axes)


def _scale(floats: Value, axes: Sequence[int]) -> Any:
    """Give what to divide by, so that the squares neither overflow nor vanish."""
    largest = abs(floats).max(axes, keepdims=True)
    return np.where((largest > 0) & (largest < math.inf), largest, 1)


@translated.register
def _measuring(action: Measuring, value: Value) -> Value:
    axis, dtype = action.axis + 1, action.dtype
    if action.vector is None:
        return as_rows(_length(_in_floats(value, dtype), [axis]).astype(dtype))
    value = of_size(value, action.axis, len(action.vector), "the vector")
    bounds = _product_bounds(value, action.vector.reshape(-1, 1))
    work = _adding_type(dtype, bounds)
    vector = action.vector.reshape(1, *[1] * action.axis, -1, *[1] * (value.ndim - axis - 1))
    ours, theirs = value.astype(work), value.beside(vector.astype(work))
    if action.measure == "differences":
        return as_rows(_length(ours - theirs, [axis]).astype(dtype))
    if action.measure == "cosine":
        cosines = _total(_unit(ours, axis) * _unit(theirs, axis), [axis])
        clipped = np.minimum(np.maximum(cosines, -1), 1)
        return as_rows(nan_where(np.isnan(cosines), clipped).astype(dtype))
    return as_rows(_as_result(_total(ours * theirs, [axis]), bounds, dtype))


@translated.register
def _matrix_product(action: MatrixProduct, value: Value) -> Value:
    (length, width), dtype = action.other.shape, action.other.dtype
    vectors = of_size(value, action.axis, length, "the matrix").with_axis_moved(action.axis + 1, -1)
    bounds = _product_bounds(value, action.other)
    work = _adding_type(dtype, bounds)
    product = vectors.astype(work).made(
        "MatMul", action.other.astype(work), sizes=(*vectors.sizes[:-1], width)
    )
    return _as_result(product, bounds, dtype).with_axis_moved(-1, action.axis + 1)


def _product_bounds(value: Value, matrix: Array) -> Bounds:
    if "f" in (value.dtype.kind, matrix.dtype.kind):
        return Bounds.of(DOUBLE)
    largest = value.bounds.magnitude * int(np.abs(matrix.astype(DOUBLE)).sum(0).max())
    return Bounds(-largest if value.bounds.low < 0 or matrix.min() < 0 else 0, largest)


@translated.register
def _ranking(op: Ranking, value: Value) -> dict[str, Value]:
    size, labels = value.shape[1], op.entries.labels
    if labels is not None:
        value = value.unless(size > len(labels), "There are more values than labels")
    keys = ordered(value)
    keys = keys.astype(SINGLE if np.can_cast(keys.dtype, SINGLE) else working_type(keys.dtype))
    count = np.minimum(size, op.k)
    index = _largest_with_nan_first(keys, count) if value.may_hold_nan else _largest(keys, count)
    found = {"index": index, "score": _picked(value, index)}
    if labels is not None:
        found["label"] = value.beside(labels.to_numpy(zero_copy_only=False)).take(index)
    return found


def _largest(keys: Any, count: Any) -> Value:
    """Give the positions of each row's largest keys. Of equal ones, the earlier comes first."""
    _, name = keys.graph.outputs_of("TopK", [keys.name, keys.vector([count]).name], 2)
    return Value(keys.graph, name, INT64, (None, None if isinstance(count, Value) else int(count)))


def _largest_with_nan_first(keys: Value, count: Any) -> Any:
    """No float lies above infinity, so NaN and the rest are ranked apart, and then joined."""
    is_nan: Any = np.isnan(keys)
    flags = is_nan.astype(SINGLE)
    of_nan, of_rest = _largest(flags, count), _largest(np.where(is_nan, math.inf, keys), count)
    is_wanted = joined([_picked(flags, of_nan), 1 - _picked(flags, of_rest)], 1)
    priorities = is_wanted * (2 * count - np.arange(2 * count, like=keys)).astype(SINGLE)
    return _picked(joined([of_nan, of_rest], 1), _largest(priorities, count))


def _picked(value: Value, index: Value) -> Any:
    return value.moved("GatherElements", index, sizes=index.sizes, axis=1)

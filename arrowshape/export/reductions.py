"""Actions and ops along whole axes. Sums are made in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrowshape.export.arithmetic import laid_along, ordered
from arrowshape.export.translation import EXACT_IN_FLOATS, as_rows, of_size, require_fit, translated
from arrowshape.export.values import DOUBLE, INT64, Bounds, Value, working_type
from arrowshape.support.arrays import Array, DType
from arrowshape.support.limits import MAX_ELEMENTS
from arrowshape.verbs.math.products import MatrixProduct, Measuring
from arrowshape.verbs.math.ranking import Ranking
from arrowshape.verbs.math.reductions import MaskedAverage, Reduce, floating
from arrowshape.verbs.math.scaling import UnitLength, UnitSum

_LARGEST = np.finfo(DOUBLE).max


@translated.register
def _reduce(action: Reduce, value: Value) -> Value:
    axes, function = [axis + 1 for axis in action.axes], action.function
    count = math.prod(value.shape[axis] for axis in axes)
    most = math.prod(value.sizes[axis] or MAX_ELEMENTS for axis in axes)
    exact: Any = value.astype(DOUBLE)
    if function == "sum":
        bounds = Bounds.around(0, *(each * min(most, MAX_ELEMENTS) for each in value.bounds))
        return as_rows(_as_total(exact.sum(axes), bounds, action.dtype))
    if function == "mean":
        return as_rows((exact.sum(axes) / count).astype(action.dtype))
    if function == "std":
        spread = exact - exact.sum(axes, keepdims=True) / count
        variance = (spread * spread).sum(axes) / np.maximum(count - action.ddof, 0)
        is_too_few = np.where(count <= action.ddof, math.nan, 1.0)
        return as_rows((np.sqrt(variance) * is_too_few).astype(action.dtype))
    value = ordered(value).unless(count == 0, f"No values have a {function}")
    if function in ("min", "max"):
        return as_rows(_extreme(function, value, axes).astype(action.dtype).within(value.bounds))
    if len(axes) > 1:
        value, axes = value.reshape(value.shape[0], count), [1]
    return as_rows(
        _position(function, value, axes[0]).within(Bounds(0, min(most, MAX_ELEMENTS) - 1))
    )


def _as_total(total: Value, bounds: Bounds, dtype: DType) -> Value:
    if dtype.kind == "f":
        return total.astype(dtype)
    require_fit(bounds, dtype, EXACT_IN_FLOATS)
    return total.astype(dtype).within(bounds)


def _extreme(function: str, value: Value, axes: Sequence[int]) -> Any:
    found = getattr(value.astype(working_type(value.dtype)), function)(axes)
    if value.dtype.kind != "f":
        return found
    # A product keeps the sign of a zero, which onnxruntime's Where does not.
    has_nan = np.isnan(value).any(tuple(axes))
    return found * np.where(has_nan, found.dtype.type("nan"), 1)


def _position(function: str, value: Value, axis: int) -> Any:
    def first(operator: str, among: Value) -> Value:
        among = among.astype(working_type(among.dtype))
        sizes = among.sizes[:axis] + among.sizes[axis + 1 :]
        return among.made(operator, dtype=INT64, sizes=sizes, axis=axis, keepdims=0)

    found = first("ArgMax" if function == "argmax" else "ArgMin", value)
    if value.dtype.kind != "f":
        return found
    is_nan: Any = np.isnan(value)
    return np.where(is_nan.any([axis]), first("ArgMax", is_nan), found)


@translated.register
def _masked_average(action: MaskedAverage, value: Value) -> Value:
    axes = [axis + 1 for axis in action.axes]
    moved = value.transpose(0, *axes, *(axis for axis in range(1, value.ndim) if axis not in axes))
    moved, mask = laid_along(action.mask, moved)
    kept = (mask != 0).reshape(*mask.shape, *[1] * (value.ndim - mask.ndim))
    front, hidden = range(1, mask.ndim), np.where(kept, moved.astype(DOUBLE), 0)
    count = moved.beside(kept, DOUBLE).broadcast_to([1, *moved.shape[1:]]).sum(front)
    return as_rows((hidden.sum(front) / count).astype(floating(value.dtype)))


@translated.register
def _unit_sum(action: UnitSum, value: Value) -> Any:
    exact, axes = value.astype(DOUBLE), [action.axis + 1]
    powers: Any = np.exp(exact - exact.max(axes, keepdims=True))
    result = powers / powers.sum(axes, keepdims=True)
    return result.astype(floating(value.dtype)).within(Bounds(0, 1))


@translated.register
def _unit_length(action: UnitLength, value: Value) -> Any:
    result = _unit(value, action.axis + 1).astype(floating(value.dtype))
    return result.within(Bounds(-1, 1))


def _unit(value: Value, axis: int, source: DType | None = None) -> Any:
    scaled, length, _ = _scaled_length(value.astype(DOUBLE), axis, source or value.dtype)
    return scaled / np.where(length == 0, 1, length)


def _scaled_length(exact: Any, axis: int, source: DType) -> tuple[Any, Any, Any]:
    """Give vectors whose squares neither overflow nor vanish, their lengths, and their scale."""
    scale: Any = 1
    if source == DOUBLE:
        largest = abs(exact).max([axis], keepdims=True)
        scale = np.where((largest > 0) & (largest < math.inf), largest, 1)
        exact = exact / scale
    return exact, np.sqrt((exact * exact).sum([axis], keepdims=True)), scale


@translated.register
def _measuring(action: Measuring, value: Value) -> Value:
    axis, vector = action.axis + 1, action.vector
    if vector is not None:
        value = of_size(value, action.axis, len(vector), "the vector")
        vector = vector.reshape(1, *[1] * action.axis, -1, *[1] * (value.ndim - axis - 1))
    exact: Any = value.astype(DOUBLE)
    if vector is None or action.measure == "differences":
        away = exact if vector is None else exact - vector.astype(DOUBLE)
        _, length, scale = _scaled_length(away, axis, action.dtype)
        return as_rows((length * scale).sum([axis]).astype(action.dtype))
    if action.measure == "cosine":
        cosines = (_unit(value, axis) * _unit(value.beside(vector), axis)).sum([axis])
        return as_rows(np.minimum(np.maximum(cosines, -1), 1).astype(action.dtype))
    total = (exact * vector.astype(DOUBLE)).sum([axis])
    return as_rows(_as_total(total, _product_bounds(value, vector.reshape(-1, 1)), action.dtype))


@translated.register
def _matrix_product(action: MatrixProduct, value: Value) -> Value:
    (length, width), dtype = action.other.shape, action.other.dtype
    vectors = of_size(value, action.axis, length, "the matrix").with_axis_moved(action.axis + 1, -1)
    work = dtype if dtype.kind == "f" and dtype.itemsize > 2 else DOUBLE
    product = vectors.astype(work).made(
        "MatMul", action.other.astype(work), sizes=(*vectors.sizes[:-1], width)
    )
    result = _as_total(product, _product_bounds(value, action.other), dtype)
    return result.with_axis_moved(-1, action.axis + 1)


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
    keys: Any = ordered(value).astype(DOUBLE if value.dtype.kind == "f" else INT64)
    if value.dtype.kind == "f":  # NaN comes first.
        keys = np.where(np.isnan(keys), math.inf, np.minimum(keys, _LARGEST))
    count = np.minimum(size, op.k)
    _, name = value.graph.outputs_of("TopK", [keys.name, value.vector([count]).name], 2)
    index = Value(value.graph, name, INT64, (None, None if value.sizes[1] is None else op.k))
    found = {
        "index": index,
        "score": value.moved("GatherElements", index, sizes=index.sizes, axis=1),
    }
    if labels is not None:
        found["label"] = value.beside(labels.to_numpy(zero_copy_only=False)).take(index)
    return found

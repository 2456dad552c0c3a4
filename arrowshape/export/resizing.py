"""`resize` with our own weights. ONNX's `Resize` is up to 17 levels from Pillow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from arrowshape.export.moves import at_least
from arrowshape.export.translation import translated, with_size
from arrowshape.export.values import DOUBLE, INT32, SINGLE, Value, either, joined, whole
from arrowshape.kernels.copy.nest import fitting_range
from arrowshape.kernels.resample import weights
from arrowshape.support.arrays import DType
from arrowshape.support.limits import MAX_PIXELS, MAX_RESIZED_SIDE
from arrowshape.verbs.image.resize import Resampling, is_vertical_first

_BAND = 8
"""Outputs that share one gather of their inputs, and one small matrix product."""


class _Axis(NamedTuple):
    at: int
    """Among the array's, where the rows are 0."""
    size: Any
    target: Any
    start: Any
    stop: Any
    """The outputs that the crops keep."""
    length: int | None


@translated.register
def _resampling(action: Resampling, value: Value) -> Value:
    for axis in action.axes:
        value = at_least(value, value.shape[axis + 1], axis, 1)
    sizes = [value.shape[axis + 1] for axis in action.axes]
    targets = [*map(whole, action.rule(*sizes))]
    is_wrong = math.prod(targets) > MAX_PIXELS
    for target in targets:
        is_wrong = is_wrong | (target < 1) | (target > MAX_RESIZED_SIDE)
    value, axes = value.unless(is_wrong, "The resized row would be empty or too large"), []
    for axis, size, target in zip(action.axes, sizes, targets, strict=True):
        start, stop, length = 0, target, None
        for crop in (each for each in action.crops if each.axis == axis):
            value = at_least(value, stop - start, axis, crop.needed)
            first, last = crop.ends(stop - start)
            start, stop, length = start + first, start + last, crop.length
        axes.append(_Axis(axis + 1, size, target, start, stop, length))
    result = _resampled(action, value, axes)
    for each in axes:
        result = with_size(result, each.at - 1, each.length or each.stop - each.start)
    return result.within(value.bounds if action.filter == "nearest" else None)


def _resampled(action: Resampling, value: Value, axes: Sequence[_Axis]) -> Value:
    if action.filter == "nearest":
        return reduce(_nearest, axes, value)
    if value.dtype == np.uint8 and action.alpha is None:
        return _each_channel(action, axes, value)

    def blended() -> Any:
        resample = partial(_each_channel, action, axes)
        if action.alpha:
            return _weighed_by_alpha(resample, value, action.alpha[0] + 1, action.alpha[1])
        return _in_type(resample(value.astype(np.result_type(value.dtype, SINGLE))), value.dtype)

    def cropped() -> Value:
        return reduce(lambda rows, axis: rows.sliced(axis.at, axis.start, axis.stop), axes, value)

    is_same = reduce(np.bitwise_and, [axis.size == axis.target for axis in axes])
    return either(is_same, cropped, blended)


def _nearest(value: Value, axis: _Axis) -> Value:
    like = axis.target if isinstance(axis.target, Value) else None
    indices = weights.nearest_indices(axis.size, axis.target, like)
    return value.take(value.beside(indices).sliced(0, axis.start, axis.stop), axis.at)


def _each_channel(action: Resampling, axes: Sequence[_Axis], value: Value) -> Value:
    passes = []
    for axis in axes:
        if not isinstance(is_same := axis.size == axis.target, Value) and is_same:
            value = value.sliced(axis.at, axis.start, axis.stop)
            continue
        starts, counts, values = _taps(action, axis, value)
        first = starts.min()
        value = value.sliced(axis.at, first, (starts + counts).max())
        apply = _on_bytes if value.dtype == np.uint8 else _on_floats
        passes.append(_along(axis.at, apply(starts - first, counts, values)))
    if len(passes) < 2:
        return passes[0](value) if passes else value
    vertical, horizontal = passes
    return either(
        is_vertical_first([axis.size - axis.target for axis in axes]),
        lambda: horizontal(vertical(value)),
        lambda: vertical(horizontal(value)),
    )


def _taps(action: Resampling, axis: _Axis, value: Value) -> list[Value]:
    """Runtimes work these out once if the sizes are fixed, and otherwise in each run."""
    outputs = np.arange(axis.start, axis.stop, like=value)
    size = value.beside(axis.size)
    return [*weights.taps_of(size, axis.target, outputs, action.filter, action.antialias)]


def _along(axis: int, apply: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Give a pass the axis first, and all others as one long line."""

    def one_pass(value: Value) -> Value:
        moved = value.with_axis_moved(axis, 0)
        size, *rest = moved.shape
        lines = apply(moved.reshape(size, math.prod(rest)))
        return lines.reshape(lines.shape[0], *rest).with_axis_moved(0, axis)

    return one_pass


def _on_bytes(starts: Any, counts: Any, values: Any) -> Callable[[Value], Value]:
    """22-bit weights times bytes are exact in float64, in whatever order they are added."""
    (count, width), bits = values.shape, weights.PRECISION_BITS
    bands = (count + _BAND - 1) // _BAND
    outputs = np.minimum(np.arange(bands * _BAND, like=starts), count - 1).reshape(bands, _BAND)
    firsts = starts.take(outputs[:, :1])
    offsets = starts.take(outputs) - firsts
    span = np.arange((offsets + counts.take(outputs)).max(), like=starts)
    taps = span - offsets[:, :, None]
    # A tap that an output does not have reads the zero that comes before all weights.
    places = np.where((taps >= 0) & (taps < width), 1 + taps + (outputs * width)[:, :, None], 0)
    exact = weights.in_fixed_point(values).astype(DOUBLE).reshape(None) / (1 << bits)
    matrices = joined([exact.beside([0.0]), exact], 0).take(places)

    def apply(lines: Value) -> Value:
        size, length = lines.shape
        inputs = lines.take(np.minimum(firsts + span, size - 1)).astype(DOUBLE)
        sums = matrices.made("MatMul", inputs, sizes=(*outputs.sizes, lines.sizes[1])) + 0.5
        levels: Value = sums.made("Clip", 0.0, 255.0).astype(np.uint8)
        return levels.reshape(bands * _BAND, length).sliced(0, 0, count)

    return apply


def _on_floats(starts: Any, counts: Any, values: Any) -> Callable[[Value], Value]:
    taps = np.arange(values.shape[1], like=starts)
    # Zero times NaN is NaN, so a tap that an output does not have reads a line of zeros.
    places = np.where(taps < counts[:, None], 1 + starts[:, None] + taps, 0)

    def apply(lines: Value) -> Value:
        count, length = values.shape[0], lines.shape[1]
        zeros = lines.beside(0, lines.dtype).broadcast_to([1, length])
        inputs, rows = joined([zeros, lines], 0).take(places), values.astype(lines.dtype)[:, None]
        return rows.made("MatMul", inputs, sizes=(None,) * 3).reshape(count, length)  # type: ignore[no-any-return]

    return apply


def _in_type(result: Any, dtype: DType) -> Any:
    if dtype.kind != "f":
        low, high = fitting_range(result.dtype, dtype)
        result = np.minimum(np.maximum(np.rint(result), low), high)
    return result.astype(dtype)


def _weighed_by_alpha(resample: Callable[[Any], Any], value: Value, axis: int, index: int) -> Any:
    """As `kernels.resample.alpha` does."""

    def alpha_of(rows: Any) -> Any:
        return rows.sliced(axis, index, index + 1)

    def with_alpha(rows: Any, alpha: Any) -> Any:
        before, after = rows.sliced(axis, 0, index), rows.sliced(axis, index + 1)
        return joined([before, alpha, after], axis)

    if value.dtype == np.uint8:
        product = value.astype(INT32) * alpha_of(value) + 128
        weighed = ((product + product // 256) // 256).astype(np.uint8)
        alpha = alpha_of(weighed := resample(with_alpha(weighed, alpha_of(value))))
        restored = weighed.astype(INT32) * 255 // np.where(alpha == 0, 255, alpha)
        return with_alpha(np.minimum(restored, 255).astype(np.uint8), alpha)
    floats = value.astype(np.result_type(value.dtype, SINGLE))
    alpha = alpha_of(weighed := resample(with_alpha(floats * alpha_of(floats), alpha_of(floats))))
    return _in_type(with_alpha(np.where(alpha <= 0, 0, weighed / alpha), alpha), value.dtype)

"""`resize` with our own weights, since ONNX's `Resize` is up to 17 levels from Pillow.

The functions here take sizes as plain numbers or as values of the graph. With plain numbers NumPy
works out all geometry now, and the graph holds only constants, gathers and matrix products.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from arrowshape.export.moves import at_least
from arrowshape.export.translation import translated, with_size
from arrowshape.export.values import INT32, SINGLE, Value, either, joined, whole
from arrowshape.kernels.copy.nest import fitting_range
from arrowshape.kernels.resample import weights
from arrowshape.support.arrays import DType
from arrowshape.support.limits import MAX_PIXELS, MAX_RESIZED_SIDE
from arrowshape.verbs.image.resize import Resampling, is_vertical_first

_BAND = 8
"""Outputs that share one gather of their inputs, and one small matrix product."""
_LOW_BITS = 7
_MOST_TERMS = 512
"""So many bytes times weights of `_LOW_BITS` add up to less than 2**24, which float32 holds."""
_LONG_LINE = 64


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
        for crop in (crop for crop in action.crops if crop.axis == axis):
            value = at_least(value, stop - start, axis, crop.needed)
            first, last = crop.ends(stop - start)
            start, stop, length = start + first, start + last, crop.length
        axes.append(_Axis(axis + 1, size, target, start, stop, length))
    result = _resampled(action, value, axes)
    for resized in axes:
        result = with_size(result, resized.at - 1, resized.length or resized.stop - resized.start)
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
        return value.cropped({axis.at: (axis.start, axis.stop) for axis in axes})

    is_same = sum(abs(axis.size - axis.target) for axis in axes) == 0
    return either(is_same, cropped, blended)


def _nearest(value: Value, axis: _Axis) -> Value:
    like = _traced(axis)
    indices = weights.nearest_indices(axis.size, axis.target, like)
    return value.take(indices.take(np.arange(axis.start, axis.stop, like=like)), axis.at)


def _traced(axis: _Axis) -> Value | None:
    """Give any of its numbers that only a run shows, for NumPy's argument `like`."""
    return next((size for size in axis if isinstance(size, Value)), None)


def _each_channel(action: Resampling, axes: Sequence[_Axis], value: Value) -> Value:
    passes, needed = [], {}
    for axis in axes:
        if _traced(axis) is None and axis.size == axis.target:
            needed[axis.at] = axis.start, axis.stop
            continue
        outputs = np.arange(axis.start, axis.stop, like=_traced(axis))
        starts, counts, values = weights.taps_of(
            axis.size, axis.target, outputs, action.filter, action.antialias
        )
        needed[axis.at] = first, _ = starts.min(), (starts + counts).max()
        one_pass = _on_bytes if value.dtype == np.uint8 else _on_floats
        passes.append(partial(_along, axis.at, one_pass(starts - first, counts, values)))
    value = value.cropped(needed)
    if len(passes) < 2:
        return passes[0](value) if passes else value
    vertical, horizontal = passes
    return either(
        is_vertical_first([axis.size - axis.target for axis in axes]),
        lambda: horizontal(vertical(value)),
        lambda: vertical(horizontal(value)),
    )


def _along(axis: int, one_pass: Callable[[Value], Value], value: Value) -> Value:
    """Give a pass the values as `(outer, axis, line)`, with lines that are long."""
    shape = value.shape
    rows, size, line = shape[0], shape[axis], math.prod(shape[axis + 1 :])
    if axis == 1 or isinstance(line, Value) or line >= _LONG_LINE:
        result = one_pass(value.reshape(math.prod(shape[:axis]), size, line))
        return result.reshape(*shape[:axis], result.shape[1], *shape[axis + 1 :])
    # Runtimes are far quicker to transpose a matrix than to swap two axes of an image.
    outer = math.prod(shape[1:axis])
    turned = value.reshape(rows, outer, size * line).transpose(0, 2, 1)
    result = one_pass(turned.reshape(rows, size, line * outer))
    count = result.shape[1]
    turned_back = result.reshape(rows, count * line, outer).transpose(0, 2, 1)
    return turned_back.reshape(*shape[:axis], count, *shape[axis + 1 :])


def _on_bytes(starts: Any, counts: Any, values: Any) -> Callable[[Value], Value]:
    """Give Pillow's `(bytes @ weights + 2**21) >> 22` exactly, in float32.

    Each 22-bit weight is split into its 15 high bits and its 7 low ones. The sums of both products
    then stay below 2**24, so they are exact in whatever order a runtime adds them. For the low
    bits that needs at most `_MOST_TERMS` terms, so a longer span of inputs is cut into parts.
    """
    count, width = values.shape
    bands = _ceiling(count, _BAND)
    outputs = np.minimum(np.arange(bands * _BAND, like=starts), count - 1).reshape(bands, 1, _BAND)
    # onnxruntime's quantiser fails to infer the shapes after a gather from a list of sizes.
    starts, counts = (numbers[:, None].take(outputs, 0) for numbers in (starts, counts))
    firsts = starts.take(0, 2)
    offsets = starts - starts[:, :, :1]
    span = (offsets + counts).max()
    parts = _ceiling(span, _MOST_TERMS)
    terms = _ceiling(span, parts)
    steps = (np.arange(parts, like=starts)[:, None] * terms + np.arange(terms, like=starts))[None]
    taps = steps[:, :, None] - offsets
    places = np.minimum(np.maximum(taps, 0), width - 1) + (outputs * width)[:, :, :, None]
    scaled = weights.in_fixed_point(values).astype(SINGLE).reshape(count * width) / (1 << _LOW_BITS)
    matrices = scaled.take(places) * ((taps >= 0) & (taps < width)).astype(SINGLE)
    high = np.where(matrices < 0, np.ceil(matrices), np.floor(matrices))
    unit = 1 << (weights.PRECISION_BITS - _LOW_BITS)

    def one_pass(lines: Value) -> Value:
        outer, size, length = lines.shape
        inputs = lines.take(np.minimum(firsts + steps, size - 1), 1).astype(SINGLE)
        low_sums = _product(matrices - high, inputs)
        total = _product(high, inputs) + np.floor(low_sums)
        if isinstance(parts, Value) or parts > 1:
            remainders = low_sums - np.floor(low_sums)
            total = total.sum([2]) + np.floor(remainders.sum([2]))
        levels: Value = np.floor((total + unit // 2) * (1 / unit))
        levels = levels.made("Clip", np.float32(0), np.float32(255)).astype(np.uint8)
        return levels.reshape(outer, bands * _BAND, length).cropped({1: (0, count)})

    return one_pass


def _on_floats(starts: Any, counts: Any, values: Any) -> Callable[[Value], Value]:
    count, width = values.shape
    taps = np.arange(width, like=starts)
    # Zero times NaN is NaN, so a tap that an output does not have reads a line of zeros.
    places = np.where(taps < counts[:, None], 1 + starts[:, None] + taps, 0)

    def one_pass(lines: Value) -> Value:
        outer, _, length = lines.shape
        zeros = lines.beside(0, lines.dtype).broadcast_to([outer, 1, length])
        inputs = joined([zeros, lines], 1).take(places, 1)
        sums: Value = _product(values.astype(lines.dtype)[:, None], inputs)
        return sums.reshape(outer, count, length)

    return one_pass


def _product(matrices: Any, inputs: Value) -> Any:
    """Multiply `(..., outputs, taps)` by `(outer, ..., taps, line)`."""
    matrices = inputs.beside(matrices)
    # Older releases of onnxruntime fail to broadcast a product over a batch of no rows.
    matrices = matrices.broadcast_to([inputs.shape[0], *matrices.shape])
    sizes = *inputs.sizes[:-2], matrices.sizes[-2], inputs.sizes[-1]
    return matrices.made("MatMul", inputs, sizes=sizes)


def _ceiling(count: Any, divisor: Any) -> Any:
    return (count + divisor - 1) // divisor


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

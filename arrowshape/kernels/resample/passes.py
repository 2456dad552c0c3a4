"""Resample one axis: bytes in fixed point, compiled where that repays, and floats in NumPy.

A resize is one pass for each axis. The kernel sees any array as `(outer, axis, inner)`. If `inner`
is long, it weighs whole lines. If it is short, as an image's channels are, it first transposes 16
lines into scratch space. `reference` is the same arithmetic in NumPy, and gives the same bytes.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from arrowshape.kernels.compiling import Kernel, compiled, wants_kernel
from arrowshape.kernels.copy.schedule import LINE_BYTES
from arrowshape.kernels.resample.compiled import emit
from arrowshape.kernels.resample.weights import PRECISION_BITS, Weights, mirrored
from arrowshape.support.arrays import Array

LANES = 16
_WIDE = 64
_COMPILE_AFTER_BYTES = 1 << 23

_KEPT_BYTES = 1 << 24
_bytes_seen = 0
_buffers = threading.local()


class _Recipe(NamedTuple):
    is_across: bool
    lanes: int

    def scratch_bytes(self, size: int, weights: Weights) -> int:
        return (size + len(weights.starts)) * self.lanes if self.is_across else 0

    def kernel(self) -> Kernel:
        return compiled(emit, *self)


class _MemoryOrder(NamedTuple):
    """How to view an array in the order of its memory, as `(outer, axis, inner)`."""

    flips: tuple[slice, ...]
    order: tuple[int, ...]
    inverse: tuple[int, ...]
    sizes: tuple[int, int, int]
    result_shape: tuple[int, ...]


def resampled(values: Array, axis: int, weights: Weights) -> Array:
    """Resample `axis`, which holds just the inputs from `weights.first` to `weights.last`."""
    if values.shape[axis] != weights.last - weights.first:
        raise ValueError("compiled kernels check no bounds, so the axis must fit the weights")
    if values.dtype != np.uint8 or not values.size or not _wants_kernel(values.size):
        return reference(values, axis, weights)
    # A turned or mirrored photo is resampled as it lies, and only the small result is turned.
    layout = _layout(values.shape, values.strides, axis, len(weights.starts))
    _, size, inner = layout.sizes
    recipe = _recipe(layout.sizes, weights)
    if recipe is None:
        return reference(values, axis, weights)
    source = values[layout.flips].transpose(layout.order).reshape(layout.sizes)
    is_spread = recipe.is_across and size > 1 and source.strides[1] != inner
    if is_spread or (inner > 1 and source.strides[2] != 1):
        source = np.ascontiguousarray(source)
    oriented = mirrored(weights) if layout.flips[axis].step else weights
    result = np.empty(layout.result_shape, np.uint8)
    scratch = _scratch(recipe.scratch_bytes(size, weights))
    geometry = 0, *source.strides[:2], *layout.sizes
    recipe.kernel()(source, result, scratch, *geometry, *oriented.arguments)
    return result.transpose(layout.inverse)[layout.flips]


class ImageResampler:
    """The passes over contiguous HWC bytes of one shape, with all but the addresses worked out.

    Each image then costs a call for each pass, and holds the GIL for little else.
    """

    def __init__(
        self, shape: Sequence[int], region: Sequence[slice], passes: Sequence[tuple[int, Weights]]
    ) -> None:
        down, across = (range(size)[part] for size, part in zip(shape[:2], region, strict=True))
        height, width, channels = len(down), len(across), shape[2]
        stride = shape[1] * channels
        self._shape, start = tuple(shape), down.start * stride + across.start * channels
        self._calls: list[tuple[_Recipe, tuple[int, ...]]] = []
        self._between = self._turned = 0
        for axis, weights in passes:
            sizes = (height, width, channels) if axis else (1, height, width * channels)
            recipe = _recipe(sizes, weights)
            if (
                recipe is None
                or (recipe.is_across and not axis)
                or sizes[1] != weights.last - weights.first
            ):
                break
            strides = (stride, channels) if axis else (0, stride)
            self._calls.append((recipe, (start, *strides, *sizes, *weights.arguments)))
            self._turned = max(self._turned, recipe.scratch_bytes(sizes[1], weights))
            height, width = (height, len(weights.starts)) if axis else (len(weights.starts), width)
            start, stride = 0, width * channels
            self._between = self._between or height * stride
        self.result_shape = height, width, channels
        self.is_whole = len(self._calls) == len(passes)
        """Whether there is a kernel for every pass."""

    def __call__(self, image: Array, out: Array) -> bool:
        """Fill `out`, or tell that no kernel can."""
        fits = image.shape == self._shape and out.shape == self.result_shape
        is_plain = image.dtype == out.dtype == np.uint8 and image.flags.c_contiguous
        if not (fits and is_plain and self.is_whole and _wants_kernel(image.size)):
            return False
        scratch, source = _scratch(self._turned + self._between), image
        for number, (recipe, arguments) in enumerate(self._calls, start=1):
            target = out if number == len(self._calls) else scratch[self._turned :]
            recipe.kernel()(source, target, scratch[: self._turned], *arguments)
            source = target
        return True


def _wants_kernel(nbytes: int) -> bool:
    global _bytes_seen
    _bytes_seen += nbytes
    return wants_kernel(_bytes_seen >= _COMPILE_AFTER_BYTES)


def _recipe(sizes: tuple[int, int, int], weights: Weights) -> _Recipe | None:
    """Choose the kernel for `(outer, axis, inner)`, unless a line is shorter than its vectors."""
    _, size, inner = sizes
    if inner >= LANES:
        return _Recipe(False, _WIDE if inner >= _WIDE else LANES)
    is_wide_enough = min(size, len(weights.starts)) * inner >= 2 * LANES
    return _Recipe(True, inner * LANES) if is_wide_enough else None


def _scratch(nbytes: int) -> Array:
    """Give this thread's working memory, which starts on a cache line."""
    scratch: Array | None = getattr(_buffers, "scratch", None)
    if scratch is None or len(scratch) < nbytes:
        unaligned = np.empty(nbytes + LINE_BYTES, np.uint8)
        scratch = unaligned[-unaligned.ctypes.data % LINE_BYTES :]
        if nbytes <= _KEPT_BYTES:
            _buffers.scratch = scratch
    return scratch[:nbytes]


def reference(values: Array, axis: int, weights: Weights) -> Array:
    """One tap at a time. Bytes are rounded as Pillow rounds them, and floats keep their type."""
    is_bytes = values.dtype == np.uint8
    table: Array = weights.fixed_point if is_bytes else weights.values
    along = [-1 if number == axis else 1 for number in range(values.ndim)]
    shape = (*values.shape[:axis], len(table), *values.shape[axis + 1 :])
    total = np.full(shape, 1 << (PRECISION_BITS - 1) if is_bytes else 0, table.dtype)
    if table.shape[1] > len(table):  # Few outputs of many taps each.
        lines, sums = np.moveaxis(values, axis, -1), np.moveaxis(total, axis, -1)
        for index, (start, count) in enumerate(zip(weights.starts, weights.counts, strict=True)):
            terms = np.ascontiguousarray(lines[..., start : start + count]) * table[index, :count]
            sums[..., index] += terms.sum(-1, dtype=table.dtype)
    else:
        for tap, column in enumerate(table.T):
            inputs = values.take(weights.starts + tap, axis, mode="clip")
            # Past its count a tap must not count, even as zero times an infinity.
            live: Any = True if is_bytes else (tap < weights.counts).reshape(along)
            np.add(total, inputs * column.reshape(along), out=total, where=live)
    if is_bytes:
        total = (total >> PRECISION_BITS).clip(0, 255)
    return total.astype(values.dtype)


@lru_cache(maxsize=1024)
def _layout(
    shape: tuple[int, ...], strides: tuple[int, ...], axis: int, outputs: int
) -> _MemoryOrder:
    flips = tuple(slice(None, None, -1 if stride < 0 else None) for stride in strides)
    axes = range(len(shape))
    order = sorted(axes, key=lambda index: (shape[index] > 1, -abs(strides[index])))
    sizes, index = [shape[number] for number in order], order.index(axis)
    return _MemoryOrder(
        flips,
        tuple(order),
        tuple(order.index(axis) for axis in axes),
        (math.prod(sizes[:index]), sizes[index], math.prod(sizes[index + 1 :])),
        (*sizes[:index], outputs, *sizes[index + 1 :]),
    )

"""Which values each output of a resize draws on, and how much. The arithmetic is Pillow's."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from arrowshape.support.arrays import Array

PRECISION_BITS = 22
LOW_BITS = 11
"""Weights are split here, since 16-bit multiplications are up to twice as fast."""
_CACHED_SIZE = 1 << 13

Floats = NDArray[np.float64]


def _box(x: Floats) -> Floats:
    return ((x > -0.5) & (x <= 0.5)).astype(np.float64)


def _triangle(x: Floats) -> Floats:
    return np.asarray(np.maximum(1 - np.abs(x), 0))


def _cubic(x: Floats) -> Floats:
    x, a = np.abs(x), -0.5
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return np.where(x < 1, near, far * (x < 2))


def _lanczos(x: Floats) -> Floats:
    return np.where((x >= -3) & (x < 3), np.sinc(x) * np.sinc(x / 3), 0)


_FILTERS: dict[str, tuple[Callable[[Floats], Floats], float]] = {
    "box": (_box, 0.5),
    "bilinear": (_triangle, 1),
    "bicubic": (_cubic, 2),
    "lanczos": (_lanczos, 3),
}
"""Each filter, and how far from its centre it reaches."""
FILTERS = ("nearest", *_FILTERS)


class Weights:
    """Output `i` is `values[i, :counts[i]]` times the inputs from `first + starts[i]` on."""

    def __init__(self, starts: Array, counts: Array, values: Floats) -> None:
        self.first, self.last = int(starts.min()), int((starts + counts).max())
        self.starts = (starts - self.first).astype(np.int32)
        self.counts = counts.astype(np.int32)
        self.values = values
        self.fixed_point = (values * (1 << PRECISION_BITS) + np.copysign(0.5, values)).astype(
            np.int32
        )
        outputs, taps = values.shape
        pairs = np.zeros((outputs, taps + taps % 2), np.int32)
        pairs[:, :taps] = self.fixed_point
        pairs = pairs.reshape(outputs, -1, 2)
        # For each two taps, the high bits of both weights, and then the low bits of both.
        both = np.concatenate([pairs >> LOW_BITS, pairs % (1 << LOW_BITS)], axis=2)
        self._paired = both.astype(np.int16)
        addresses = (each.ctypes.data for each in (self.starts, self.counts, self._paired))
        self.arguments = *addresses, 2 * both.shape[1], outputs
        """What a compiled kernel takes. Whoever passes these on must hold this object meanwhile."""


def mirrored(weights: Weights) -> Weights:
    """Give the same weights, for an axis that runs backwards in both the input and the output."""
    counts, width = weights.counts[::-1], weights.values.shape[1]
    taps = (counts[:, None] - 1 - np.arange(width)) % width
    starts = weights.last - weights.first - weights.starts[::-1] - counts
    return Weights(starts, counts, np.take_along_axis(weights.values[::-1], taps, 1))


def weights_for(size: int, target: int, kept: slice, filter: str, antialias: bool) -> Weights:
    """Weigh only the outputs in `kept`, of an axis that goes from `size` to `target`."""
    compute = _cached if max(size, target) <= _CACHED_SIZE else _weights
    return compute(size, target, kept.start, kept.stop, filter, antialias)


def nearest_indices(size: int, target: int) -> NDArray[np.intp]:
    """Pillow adds the step over and over, and its rounding errors decide ties."""
    steps = np.full(target, size / target)
    steps[0] /= 2
    return np.minimum(np.cumsum(steps).astype(np.intp), size - 1)


def _weights(size: int, target: int, start: int, stop: int, name: str, antialias: bool) -> Weights:
    function, reach = _FILTERS[name]
    scale = size / target
    stretch = max(scale, 1.0) if antialias else 1.0
    support = reach * stretch
    centres = (np.arange(start, stop) + 0.5) * scale
    starts = np.maximum((centres - support + 0.5).astype(np.int64), 0)
    counts = np.minimum((centres + support + 0.5).astype(np.int64), size) - starts
    taps = np.arange(min(2 * math.ceil(support) + 1, counts.max()))
    values = function((taps + starts[:, None] - centres[:, None] + 0.5) * (1.0 / stretch))
    values *= taps < counts[:, None]
    totals = np.cumsum(values, axis=1)[:, -1:]  # Added in order, as Pillow does.
    return Weights(starts, counts, np.divide(values, totals, out=values, where=totals != 0))


_cached = lru_cache(maxsize=1024)(_weights)

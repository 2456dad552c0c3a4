"""Which values each output of a resize draws on, and how much. The arithmetic is Pillow's.

An ONNX graph traces the functions that take `Any`, so they never branch on a value.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrowshape.kernels.compiling import Address
from arrowshape.support.arrays import Array

PRECISION_BITS = 22
LOW_BITS = 11
"""Weights are split here, since 16-bit multiplications are up to twice as fast."""
_CACHED_SIZE = 1 << 13

Floats = NDArray[np.float64]


def _box(x: Floats) -> Floats:
    return ((x > -0.5) & (x <= 0.5)).astype(np.float64)


def _triangle(x: Floats) -> Floats:
    return np.maximum(1 - np.abs(x), 0)  # type: ignore[no-any-return]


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


class Weights:
    """Output `i` is `values[i, :counts[i]]` times the inputs from `first + starts[i]` on."""

    def __init__(self, starts: Array, counts: Array, values: Floats) -> None:
        self.first, self.last = int(starts.min()), int((starts + counts).max())
        self.starts = (starts - self.first).astype(np.int32)
        self.counts = counts.astype(np.int32)
        self.values = values
        self.fixed_point = in_fixed_point(values)
        outputs, taps = values.shape
        pairs = np.zeros((outputs, taps + taps % 2), np.int32)
        pairs[:, :taps] = self.fixed_point
        pairs = pairs.reshape(outputs, -1, 2)
        # For each two taps, the high bits of both weights, and then the low bits of both.
        both = np.concatenate([pairs >> LOW_BITS, pairs % (1 << LOW_BITS)], axis=2)
        paired = both.astype(np.int16)
        tables = Address(self.starts), Address(self.counts), Address(paired)
        self.arguments = *tables, paired[0].nbytes, outputs
        """What a compiled kernel takes."""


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


def in_fixed_point(values: Any) -> Any:
    return (values * (1 << PRECISION_BITS) + np.where(values < 0, -0.5, 0.5)).astype(np.int32)


def nearest_indices(size: Any, target: Any, like: Any = None) -> Any:
    """Pillow adds the step over and over, and its rounding errors decide ties."""
    steps = np.where(np.arange(target, like=like) == 0, 0.5, 1.0) * (size / target)
    return np.minimum(np.cumsum(steps).astype(np.int64), size - 1)


def taps_of(size: Any, target: Any, outputs: Any, name: str, antialias: bool) -> tuple[Any, ...]:
    """Give each output's first input, its number of inputs, and their weights."""
    function, reach = _FILTERS[name]
    scale = size / target
    stretch = np.maximum(scale, 1.0) if antialias else 1.0
    support = np.where(size == target, 0.5, reach * stretch)  # Then each keeps its one input.
    centres = (outputs + 0.5) * scale
    starts = np.maximum((centres - support + 0.5).astype(np.int64), 0)
    counts = np.minimum((centres + support + 0.5).astype(np.int64), size) - starts
    taps = np.arange(counts.max(), like=counts)
    values = function((taps + starts[:, None] - centres[:, None] + 0.5) * (1.0 / stretch))
    values = values * (taps < counts[:, None])
    totals = np.cumsum(values, axis=1)[:, -1:]  # Added in order, as Pillow does.
    return starts, counts, values / np.where(totals == 0, 1, totals)


def _weights(size: int, target: int, start: int, stop: int, name: str, antialias: bool) -> Weights:
    return Weights(*taps_of(size, target, np.arange(start, stop), name, antialias))


_cached = lru_cache(maxsize=1024)(_weights)

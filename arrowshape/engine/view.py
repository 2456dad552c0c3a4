"""Moves as arithmetic: where each value of a tensor lies in the flat row that it came from.

Each axis is a few nested loops, and each loop has a stride in the source, or a table of offsets if
it is uneven. A transpose reorders the axes, a crop shortens a loop, and a reshape groups the loops
anew. So any chain of moves stays one read of the source, and no value is touched here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from arrowshape.kernels.copy.nest import Loop, Walk, merged, row_major_strides

_Loops = tuple[Loop, ...]
"""The loops that count through one axis, outermost first. An axis of size 1 has none."""


@dataclass(frozen=True)
class View:
    """A move that one loop nest cannot express returns `None`."""

    axes: tuple[_Loops, ...]
    source_start: int = 0
    constant_start: int = 0

    @classmethod
    def contiguous(cls, shape: Sequence[int]) -> View:
        pairs = zip(shape, row_major_strides(shape), strict=True)
        return cls(tuple(merged([Loop(size, stride)]) for size, stride in pairs))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(_size(axis) for axis in self.axes)

    @property
    def loops(self) -> tuple[Loop, ...]:
        return merged(loop for axis in self.axes for loop in axis)

    def keeps_order(self, source_size: int) -> bool:
        """Tell whether the view reads the whole row, in order."""
        reads = merged(Loop(loop.size, loop.source) for loop in self.loops)
        return self.source_start == 0 and reads == merged([Loop(source_size, 1)])

    def transposed(self, order: Sequence[int]) -> View:
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def regrouped(self, shape: Sequence[int]) -> View | None:
        if tuple(shape) == self.shape:
            return self
        waiting = list(reversed(self.loops))
        axes = []
        for size in shape:
            axis: list[Loop] = []
            while (missing := size // _size(axis)) > 1:
                loop = waiting.pop()
                if missing % loop.size:
                    halves = _split(loop, missing)
                    if halves is None:
                        return None
                    loop, inner = halves
                    waiting.append(inner)
                axis.append(loop)
            axes.append(tuple(axis))
        return replace(self, axes=tuple(axes))

    def reversed(self, axis: int) -> View:
        parts = [_take(loop, range(loop.size - 1, -1, -1)) for loop in self.axes[axis]]
        return self._with_axis(axis, parts)

    def sliced(self, axis: int, start: int, stop: int) -> View | None:
        if not self.axes[axis]:
            return self
        outer, *inner = self.axes[axis]
        step = _size(inner)
        if start % step or stop % step:
            return None
        whole = [(loop, 0, 0) for loop in inner]
        return self._with_axis(axis, [_take(outer, range(start // step, stop // step)), *whole])

    def picked(self, axis: int, indices: Sequence[int]) -> View:
        loops = self.axes[axis] or (Loop(1, 0),)
        iterations = np.unravel_index(indices, [loop.size for loop in loops])
        source = sum(
            _offsets_at(loop.source, iteration)
            for loop, iteration in zip(loops, iterations, strict=True)
        )
        constant = sum(
            _offsets_at(loop.constant, iteration)
            for loop, iteration in zip(loops, iterations, strict=True)
        )
        return self._with_axis(axis, [_from_offsets(np.asarray(source), np.asarray(constant))])

    def with_constants_along(self, axis: int) -> View:
        """Make the constants' index count through `axis`, and follow it through later moves."""
        loops = self.axes[axis]
        strides = row_major_strides([loop.size for loop in loops])
        marked = [(replace(loop, constant=s), 0, 0) for loop, s in zip(loops, strides, strict=True)]
        return self._with_axis(axis, marked)

    def _with_axis(self, axis: int, parts: Sequence[tuple[Loop, int, int]]) -> View:
        """Replace an axis by loops, each with the two offsets at which it starts."""
        loops = merged(loop for loop, _, _ in parts)
        return View(
            (*self.axes[:axis], loops, *self.axes[axis + 1 :]),
            self.source_start + sum(source for _, source, _ in parts),
            self.constant_start + sum(constant for _, _, constant in parts),
        )


def _size(loops: Sequence[Loop]) -> int:
    return math.prod(loop.size for loop in loops)


def _offsets_at(walk: Walk, iterations: NDArray[np.intp]) -> NDArray[np.int64]:
    return iterations * walk if isinstance(walk, int) else np.array(walk)[iterations]


def _walk(offsets: NDArray[np.int64]) -> Walk:
    """Describe offsets relative to the first: as a stride, where they are evenly spaced."""
    steps = set(np.diff(offsets).tolist())
    return tuple((offsets - offsets[0]).tolist()) if len(steps) > 1 else max(steps, default=0)


def _from_offsets(source: NDArray[np.int64], constant: NDArray[np.int64]) -> tuple[Loop, int, int]:
    return Loop(len(source), _walk(source), _walk(constant)), int(source[0]), int(constant[0])


def _take(loop: Loop, iterations: range) -> tuple[Loop, int, int]:
    source, constant = loop.source, loop.constant
    if isinstance(source, int) and isinstance(constant, int):
        taken = Loop(len(iterations), source * iterations.step, constant * iterations.step)
        return taken, source * iterations.start, constant * iterations.start
    return _from_offsets(
        _offsets_at(source, np.array(iterations)), _offsets_at(constant, np.array(iterations))
    )


def _split(loop: Loop, outer_size: int) -> tuple[Loop, Loop] | None:
    """Make two nested loops of one, if every iteration of the outer repeats the same inner walk."""
    if loop.size % outer_size:
        return None
    step = loop.size // outer_size
    for walk in (loop.source, loop.constant):
        if not isinstance(walk, int):
            table = np.reshape(walk, (outer_size, step))
            if (table - table[:, :1] != table[0]).any():
                return None
    return _take(loop, range(0, loop.size, step))[0], _take(loop, range(step))[0]

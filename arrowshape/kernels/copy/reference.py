"""A nest in NumPy: the reference for compiled kernels, and the path for small work."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from arrowshape.kernels.copy.nest import Loop, Nest, can_overflow, fitting_range
from arrowshape.support.arrays import Array

_BLOCK_BYTES = 1 << 20
_SHORT_LOOP = 4


class Reference:
    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        ufuncs = [getattr(np, operation.operator) for operation in nest.operations]
        self._operations = list(zip(ufuncs, nest.constants(nest.loops), strict=True))
        self._checked = can_overflow(nest.source_type, nest.target_type)
        self._start = nest.source_start
        self._only_converts = nest.loops == (Loop(nest.source_size, 1),) and not self._checked
        self._shape: list[int] = []
        self._strides = [nest.source_size]
        self._picks: list[tuple[int, NDArray[np.int64]]] = []
        for axis, loop in enumerate(nest.loops, start=1):
            size, stride = loop.size, loop.source
            if not isinstance(stride, int):
                # View every position that the table might name, and pick from those.
                table, stride = np.array(stride), math.gcd(*stride) or 1
                self._start += int(table.min())
                self._picks.append((axis, (table - table.min()) // stride))
                size = int(np.ptp(table)) // stride + 1
            self._shape.append(size)
            self._strides.append(stride)

    def moved(self, source: Array) -> Array:
        """Arrange flat rows of any type as `(rows, *loops)`, without converting them."""
        view: Array = np.ndarray(
            (len(source) // self._nest.source_size, *self._shape),
            source.dtype,
            source,
            self._start * source.itemsize,
            [stride * source.itemsize for stride in self._strides],
        )
        for axis, indices in self._picks:
            view = view[(slice(None),) * axis + (indices,)]
        return view

    def misfits(self, values: Array) -> NDArray[np.bool_]:
        """Mark the values that the cast cannot keep."""
        if not self._checked:
            return np.zeros(values.shape, bool)
        low, high = fitting_range(self._nest.source_type, self._nest.target_type)
        return ~((values >= low) & (values <= high))

    def run(self, source: Array, target: Array) -> bool:
        """Fill `target`, and tell whether any value was out of range. Those become zero."""
        if target.nbytes <= _BLOCK_BYTES:
            return self._run_block(source, target)
        reads, writes = self._nest.source_size, self._nest.target_size
        step = max(1, _BLOCK_BYTES // (writes * target.itemsize))
        overflowed = False
        for row in range(0, len(source) // reads, step):
            overflowed |= self._run_block(
                source[row * reads : (row + step) * reads],
                target[row * writes : (row + step) * writes],
            )
        return overflowed

    @np.errstate(all="ignore")
    def _run_block(self, source: Array, target: Array) -> bool:
        if self._only_converts:
            target[:] = source
            for ufunc, constants in self._operations:
                ufunc(target, constants, target)
            return False
        values, overflowed = self.moved(source), False
        if self._checked and (misfits := self.misfits(values)).any():
            values, overflowed = np.where(misfits, 0, values), True
        target = target.reshape(values.shape)
        if values.shape[-1] <= _SHORT_LOOP:
            # NumPy would enter its innermost loop once for every few values.
            for last in range(values.shape[-1]):
                target[..., last] = values[..., last]
        else:
            target[...] = values
        for ufunc, constants in self._operations:
            ufunc(target, constants, target)
        return overflowed

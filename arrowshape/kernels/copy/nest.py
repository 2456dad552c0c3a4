"""What a kernel is asked to do: one strided read of each row, and a conversion.

A nest is nested loops that fill one row of the output in order. Each loop says how far its step
moves in the source. For HWC to CHW, the loops are the channels with a stride of 1, and then the
pixels with a stride of 3.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from arrowshape.support.arrays import Array, DType

Walk = int | tuple[int, ...]
"""How a loop moves through an array: by a stride, or by a table of offsets."""

Operator = Literal["add", "subtract", "multiply", "divide"]


@dataclass(frozen=True)
class Loop:
    """One level of a loop nest that fills a row of the output in order."""

    size: int
    source: Walk
    constant: Walk = 0
    """The walk through per-channel constants; 0 where they do not vary."""


@dataclass(frozen=True)
class Operation:
    """Arithmetic with one constant, or with one for each channel."""

    operator: Operator
    constants: tuple[float, ...]


@dataclass(frozen=True)
class Nest:
    """Read each row through `loops`, cast, then apply `operations` in the new type."""

    source_type: DType
    target_type: DType
    source_size: int
    loops: tuple[Loop, ...]
    source_start: int = 0
    constant_start: int = 0
    operations: tuple[Operation, ...] = ()
    target_size: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "target_size", math.prod(loop.size for loop in self.loops))
        # Compiled kernels do not check bounds, so every nest proves its own.
        ends = [_ends(loop.source, loop.size) for loop in self.loops]
        lowest = self.source_start + sum(low for low, _ in ends)
        highest = self.source_start + sum(high for _, high in ends)
        if lowest < 0 or highest >= self.source_size:
            raise IndexError(f"a nest reads {lowest}..{highest} of {self.source_size} values")

    @property
    def converts(self) -> bool:
        return self.source_type != self.target_type or bool(self.operations)

    def loops_over(self, rows: int) -> tuple[Loop, ...]:
        """Give the nest for a batch, in which the rows are one more loop."""
        # Merged as for two rows, so that the nest is as deep for one.
        outermost, *inner = merged([Loop(2, self.source_size), *self.loops])
        return replace(outermost, size=outermost.size // 2 * rows), *inner

    def constants(self, loops: Sequence[Loop]) -> list[Array]:
        """Give each operation's constants, shaped to broadcast against `loops`."""
        channel = self.constant_start + grid(
            offsets(loop.constant, loop.size if loop.constant else 1) for loop in loops
        )
        tables = [np.array(operation.constants, self.target_type) for operation in self.operations]
        return [table[channel] if len(table) > 1 else table.reshape(()) for table in tables]


def offsets(walk: Walk, count: int) -> NDArray[np.int64]:
    """Give the first `count` offsets of a walk."""
    if isinstance(walk, int):
        return np.arange(count, dtype=np.int64) * walk
    return np.array(walk[:count], np.int64)


def grid(axes: Iterable[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Add up every combination of one offset from each axis."""
    total = np.zeros((), np.int64)
    for axis in axes:
        total = total[..., None] + axis
    return total


def row_major_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def merged(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """Drop loops of one iteration, and join neighbours that continue each other."""
    result: list[Loop] = []
    for loop in loops:
        if loop.size == 1:
            continue
        if result and _continues(result[-1], loop):
            result[-1] = Loop(result[-1].size * loop.size, loop.source, loop.constant)
        else:
            result.append(loop)
    return tuple(result)


def can_overflow(source: DType, target: DType) -> bool:
    """Tell whether some value of `source` has no place in an integer `target`."""
    return target.kind in "iu" and not np.can_cast(source, target, "safe")


def fitting_range(source: DType, target: DType) -> tuple[float, float]:
    """Give the least and the greatest value of `source` that an integer `target` takes."""
    low, high = np.iinfo(target).min, np.iinfo(target).max
    if source.kind != "f":
        return max(low, np.iinfo(source).min), min(high, np.iinfo(source).max)

    def last_before(limit: int) -> float:
        # Floats truncate, so all that lies short of the next integer still fits.
        with np.errstate(over="ignore"):
            nearest = source.type(limit)
        if abs(float(nearest)) >= abs(limit):
            nearest = np.nextafter(nearest, source.type(0))
        return float(nearest)

    return last_before(low - 1), last_before(high + 1)


def _continues(outer: Loop, inner: Loop) -> bool:
    pairs = (outer.source, inner.source), (outer.constant, inner.constant)
    return all(isinstance(step, int) and jump == step * inner.size for jump, step in pairs)


def _ends(walk: Walk, size: int) -> tuple[int, int]:
    reached = (0, walk * (size - 1)) if isinstance(walk, int) else walk
    return min(reached), max(reached)

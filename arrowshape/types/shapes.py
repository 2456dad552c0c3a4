"""Shapes: the sizes of a row's axes, of which some may be variable."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from arrowshape.errors import TensorError
from arrowshape.support import parsing
from arrowshape.support.limits import MAX_ELEMENTS

Size: TypeAlias = int | None
"""`None` when it varies."""
Shape: TypeAlias = tuple[Size, ...]


def checked_shape(shape: object) -> Shape:
    sizes = parsing.sizes(shape, "shape", may_vary=True)
    if any(size is not None and size < 1 for size in sizes):
        raise TensorError(f"Every size in a shape must be at least 1, but this one is {sizes}.")
    if fixed_count(sizes) > MAX_ELEMENTS:
        raise TensorError(
            f"A row of shape {sizes} passes Arrow's limit of {MAX_ELEMENTS:,} values. "
            "Split it over several rows."
        )
    return sizes


def fixed_count(shape: Shape) -> int:
    """Multiply the fixed sizes."""
    return math.prod(size for size in shape if size is not None)


def fixed_sizes(shape: Shape) -> tuple[int, ...]:
    """Give a shape that is known to have no variable size."""
    return tuple(size for size in shape if size is not None)


def fits(shape: Sequence[Size], pattern: Sequence[Size]) -> bool:
    """Tell whether a shape matches a pattern in which `None` is any size."""
    return len(shape) == len(pattern) and all(
        want in (None, size) for size, want in zip(shape, pattern, strict=True)
    )


def could_match(first: Shape, second: Shape) -> bool:
    """Tell whether some row could have both shapes."""
    return len(first) == len(second) and all(
        None in pair or pair[0] == pair[1] for pair in zip(first, second, strict=True)
    )


def long_axes(shape: Shape) -> list[int]:
    """Give the axes whose size is not 1. The others can move without moving a value."""
    return [axis for axis, size in enumerate(shape) if size != 1]


def long_sizes(shape: Shape) -> list[Size]:
    return [size for size in shape if size != 1]


def shape_text(shape: Sequence[object]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape)

"""Steps whose sizes follow a processor's own arithmetic, in which each rounding matters."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from arrowshape.engine.actions import Action
from arrowshape.engine.steps import Lowered, Step, argument, dtype_of, one_of, with_sizes
from arrowshape.errors import RowError, TensorError, shown
from arrowshape.kernels.resample.weights import FILTERS
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.image.resize import (
    DetrResize,
    Extents,
    Resize,
    height_and_width,
    resamplings,
    too_large,
)
from arrowshape.verbs.layout.padding import Padding

Sides = tuple[float, ...]
_YOLOS_PATCH = 16


def _within(height: int, width: int, most_height: int, most_width: int) -> Sides:
    scale = min(most_height / height, most_width / width)
    return int(height * scale), int(width * scale)


def _dpt(height: int, width: int, down: int, across: int) -> Sides:
    scale = min(down / height, across / width, key=lambda each: abs(1 - each))
    return scale * height, scale * width


def _janus(height: int, width: int, side: int, least: int) -> Sides:
    return tuple(max(round(each * (side / max(height, width))), least) for each in (height, width))


def _pixtral(height: int, width: int, down: int, across: int, tall: int, wide: int) -> Sides:
    ratio = max(height / down, width / across, 1)
    return tuple(
        -(-math.floor(size / ratio) // patch) * patch
        for size, patch in ((height, tall), (width, wide))
    )


def _vilt(height: int, width: int, shortest: int) -> Sides:
    scale, longest = shortest / min(height, width), int(1333 / 800 * shortest)
    sides = (shortest, scale * width) if height < width else (scale * height, shortest)
    cap = min(longest / max(sides), 1)
    return tuple(int(cap * each + 0.5) for each in sides)


def _yolos(height: int, width: int, shortest: int, longest: int) -> Sides:
    step = DetrResize(shortest=shortest, longest=longest)
    sides = step.scaled((height, width)) if width < height else step.in_proportion((height, width))
    return tuple(each - each % _YOLOS_PATCH for each in sides)


_RESIZES: dict[str, tuple[Callable[..., Sides], Callable[[float], int]]] = {
    "shortest": (lambda h, w, side: Resize(shortest=side).in_proportion((h, w)), math.ceil),
    "bounded": (
        lambda h, w, short, long: DetrResize(shortest=short, longest=long).in_proportion((h, w)),
        math.ceil,
    ),
    "within": (_within, math.ceil),
    "own": (lambda h, w: (h, w), math.floor),
    "dpt": (_dpt, round),
    "dpt_squashed": (lambda h, w, down, across: (down / h * h, across / w * w), round),
    "janus": (_janus, round),
    "pixtral": (_pixtral, round),
    "sam": (
        lambda h, w, side: tuple(int(each * (side / max(h, w)) + 0.5) for each in (h, w)),
        round,
    ),
    "vilt": (_vilt, math.floor),
    "yolos": (_yolos, round),
}
"""From a picture's height and width and the rule's numbers; and how that comes to a multiple."""

_PADS: dict[str, Callable[..., Extents]] = {
    "least": lambda h, w, height, width: (max(h, height), max(w, width)),
    "square": lambda h, w: (max(h, w),) * 2,
    "multiple": lambda h, w, step: (-(-h // step) * step, -(-w // step) * step),
}


def _numbers(value: object, what: str) -> tuple[int, ...]:
    numbers = tuple(parsing.positive(each, what) for each in parsing.items(value, what, 4))
    if problem := too_large((max(numbers, default=1),)):
        raise TensorError(f"In {what}, {problem}")
    return numbers


def _check_count(rule: Callable[..., object], numbers: tuple[int, ...]) -> None:
    if (count := len(inspect.signature(rule).parameters) - 2) != len(numbers):
        raise TensorError(f"This rule takes {count} numbers, not {shown(numbers)}.")


def _sized(spec: TensorSpec, target: Callable[[Extents], Extents]) -> tuple[Extents, TensorSpec]:
    axes = tuple(height_and_width(spec))
    own = tuple(spec.shape[axis] for axis in axes)
    if None in own:
        return axes, with_sizes(spec, dict.fromkeys(axes))
    if problem := too_large(sizes := target(own)):
        raise TensorError(f"With this rule, {problem}")
    return axes, with_sizes(spec, dict(zip(axes, sizes, strict=True)))


@dataclass(frozen=True)
class ResizeByRule(Step):
    verb = "transformers_resize"
    takes_variable_sizes = True
    rule: str = argument(one_of(*_RESIZES))
    numbers: tuple[int, ...] = argument(_numbers, ())
    multiple: int = argument(lambda value, what: _numbers([value], what)[0], 1, keyword=True)
    filter: str = argument(one_of(*FILTERS), "bilinear", keyword=True)

    def __post_init__(self) -> None:
        _check_count(_RESIZES[self.rule][0], self.numbers)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        Resize(shortest=1, filter=self.filter).lower_spec(spec)  # For its checks.
        axes, result = _sized(spec, self._target)
        return result, [*resamplings(spec, axes, self._target, self.filter, True)]

    def _target(self, own: Extents) -> Extents:
        rule, rounded = _RESIZES[self.rule]
        sizes = tuple(
            rounded(each / self.multiple) * self.multiple for each in rule(*own, *self.numbers)
        )
        if 0 in sizes:
            raise RowError(
                f"is {own[0]}x{own[1]}, which this processor shrinks to nothing. Pad it first."
            )
        return sizes


@dataclass(frozen=True)
class PadByRule(Step):
    verb = "transformers_pad"
    takes_variable_sizes = True
    rule: str = argument(one_of(*_PADS))
    numbers: tuple[int, ...] = argument(_numbers, ())
    colour: tuple[int, ...] | None = argument(parsing.colour, None, keyword=True)

    def __post_init__(self) -> None:
        _check_count(_PADS[self.rule], self.numbers)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        def target(own: Extents) -> Extents:
            return _PADS[self.rule](*own, *self.numbers)

        filler = np.zeros((), dtype_of(spec))
        if self.colour:
            axis = spec.channel_axis
            if axis is None or spec.shape[axis] != len(self.colour):
                raise TensorError("A colour needs an axis of three channels. Give it RGB pictures.")
            filler = np.reshape(self.colour, (-1, *[1] * (len(spec.shape) - axis - 1)))
        axes, result = _sized(spec, target)
        # A crop puts the odd pixel before, and the others after.
        return result, [
            Margins(axes, target, "past center" if self.rule == "least" else "center", filler)
        ]


@dataclass(frozen=True, eq=False)
class Margins(Action):
    grows = True
    axes: Extents
    target: Callable[[Extents], Extents]
    align: str
    filler: Array

    def apply(self, values: Array) -> Array:
        return self._padding(values).apply(values)

    def carry(self, valid: Array) -> Array:
        return self._padding(valid).carry(valid)

    def _padding(self, values: Array) -> Padding:
        sizes = self.target(tuple(values.shape[axis + 1] for axis in self.axes))
        return Padding(tuple(zip(self.axes, sizes, strict=True)), self.align, False, self.filler)

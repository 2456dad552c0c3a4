"""Steps whose sizes follow a processor's own arithmetic, in which each rounding matters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, TypeAlias

import numpy as np

from arrowshape.engine.flow import Flow
from arrowshape.errors import RowError, TensorError, quoted
from arrowshape.support import parsing
from arrowshape.types.axes import with_sizes
from arrowshape.verbs.arguments import Positive
from arrowshape.verbs.declaring import Arguments, verb, verb_with
from arrowshape.verbs.image.resize import (
    Filter,
    height_and_width,
    in_proportion,
    resized,
    sizes_if_fixed,
    too_large,
)
from arrowshape.verbs.layout.padding import Margins

Side: TypeAlias = Any
"""A number, or the value in a graph that stands for it."""
Sides: TypeAlias = Sequence[Side]
_YOLOS_PATCH = 16


def _detr_scaled(height: Side, width: Side, shortest: int, longest: int) -> Sides:
    """Where both sides have a bound, transformers rounds the short one, in floats."""
    short, long = np.minimum(height, width), np.maximum(height, width)
    exact = np.where(long / short * shortest > longest, longest * short / long, shortest)
    scaled = np.maximum(np.rint(exact), 1), np.maximum(np.floor(exact * long / short), 1)
    return np.where(height <= width, *scaled), np.where(height <= width, *scaled[::-1])


def _bounded(height: Side, width: Side, shortest: int, longest: int) -> Sides:
    scaled = _detr_scaled(height, width, shortest, longest)
    is_already = np.where(height > width, scaled[1] - width, scaled[0] - height) == 0
    return np.where(is_already, height, scaled[0]), np.where(is_already, width, scaled[1])


def _within(height: Side, width: Side, most_height: int, most_width: int) -> Sides:
    scale = np.minimum(most_height / height, most_width / width)
    return np.floor(height * scale), np.floor(width * scale)


def _dpt(height: Side, width: Side, down: int, across: int) -> Sides:
    scales = down / height, across / width
    scale = np.where(abs(1 - scales[0]) <= abs(1 - scales[1]), *scales)
    return scale * height, scale * width


def _janus(height: Side, width: Side, side: int, least: int) -> Sides:
    scale = side / np.maximum(height, width)
    return [np.maximum(np.rint(length * scale), least) for length in (height, width)]


def _pixtral(height: Side, width: Side, down: int, across: int, tall: int, wide: int) -> Sides:
    ratio = np.maximum(np.maximum(height / down, width / across), 1)
    pairs = (height, tall), (width, wide)
    return [np.ceil(np.floor(size / ratio) / patch) * patch for size, patch in pairs]


def _sam(height: Side, width: Side, side: int) -> Sides:
    return [
        np.floor(length * (side / np.maximum(height, width)) + 0.5) for length in (height, width)
    ]


def _vilt(height: Side, width: Side, shortest: int) -> Sides:
    scale, longest = shortest / np.minimum(height, width), int(1333 / 800 * shortest)
    sides = (
        np.where(height < width, shortest, scale * height),
        np.where(height < width, scale * width, shortest),
    )
    cap = np.minimum(longest / np.maximum(*sides), 1)
    return [np.floor(cap * side + 0.5) for side in sides]


def _yolos(height: Side, width: Side, shortest: int, longest: int) -> Sides:
    tall, wide = (rule(height, width, shortest, longest) for rule in (_detr_scaled, _bounded))
    sides = (np.where(width < height, *pair) for pair in zip(tall, wide, strict=True))
    return [np.floor(side / _YOLOS_PATCH) * _YOLOS_PATCH for side in sides]


_RESIZES: dict[str, tuple[Callable[..., Sides], np.ufunc]] = {
    "shortest": (lambda h, w, side: in_proportion(h, w, shortest=side), np.ceil),
    "bounded": (_bounded, np.ceil),
    "within": (_within, np.ceil),
    "own": (lambda h, w: (h, w), np.floor),
    "dpt": (_dpt, np.rint),
    "dpt_squashed": (lambda h, w, down, across: (down / h * h, across / w * w), np.rint),
    "janus": (_janus, np.rint),
    "pixtral": (_pixtral, np.rint),
    "sam": (_sam, np.rint),
    "vilt": (_vilt, np.floor),
    "yolos": (_yolos, np.rint),
}
"""From an image's height and width and the rule's numbers; and how that comes to a multiple."""

_PADS: dict[str, Callable[..., Sides]] = {
    "least": lambda h, w, height, width: (np.maximum(h, height), np.maximum(w, width)),
    "square": lambda h, w: (np.maximum(h, w),) * 2,
    "multiple": lambda h, w, step: [(length + step - 1) // step * step for length in (h, w)],
}


def _side(value: object, what: str) -> int:
    if problem := too_large((side := parsing.positive(value, what),)):
        raise TensorError(f"In {what}, {problem}")
    return side


def _sides(value: object, what: str) -> tuple[int, ...]:
    return () if value == () else tuple(_side(item, what) for item in parsing.items(value, what, 4))


Numbers: TypeAlias = Annotated[Sequence[int], _sides]


def _takes_its_numbers(arguments: Arguments) -> None:
    name, numbers = arguments["rule"], arguments["numbers"]
    rule = _PADS[name] if name in _PADS else _RESIZES[name][0]
    if (count := len(inspect.signature(rule).parameters) - 2) != len(numbers):
        raise TensorError(f"This rule takes {count} numbers, not {quoted(numbers)}.")


@verb
def detr_resize(
    flow: Flow,
    /,
    *,
    shortest: Annotated[int, _side],
    longest: Positive,
    filter: Filter = "bilinear",
    antialias: bool = True,
) -> Flow:
    rule = partial(_bounded, shortest=shortest, longest=longest)
    return resized(flow, height_and_width(flow.spec), rule, filter, antialias)


@verb_with(check=_takes_its_numbers)
def transformers_resize(
    flow: Flow,
    /,
    rule: Annotated[str, parsing.one_of(*_RESIZES)],
    numbers: Numbers = (),
    *,
    multiple: Annotated[int, _side] = 1,
    filter: Filter = "bilinear",
) -> Flow:
    def target(*own: Side) -> Sides:
        sides, rounded = _RESIZES[rule]
        return [rounded(length / multiple) * multiple for length in sides(*own, *numbers)]

    axes = height_and_width(flow.spec)
    if 0 in sizes_if_fixed(flow.spec, axes, target):
        raise RowError("is one that this processor shrinks to nothing. Pad it first.")
    return resized(flow, axes, target, filter)


@verb_with(check=_takes_its_numbers)
def transformers_pad(
    flow: Flow,
    /,
    rule: Annotated[str, parsing.one_of(*_PADS)],
    numbers: Numbers = (),
    *,
    colour: Annotated[Sequence[int], parsing.colour] | None = None,
) -> Flow:
    def target(*own: Side) -> Sides:
        return _PADS[rule](*own, *numbers)

    spec, filler = flow.spec, np.zeros((), flow.dtype)
    if colour:
        axis = spec.channel_axis
        if axis is None or spec.shape[axis] != len(colour):
            raise TensorError("A colour needs an axis of three channels. Give it RGB images.")
        filler = np.reshape(colour, (-1, *[1] * (len(spec.shape) - axis - 1)))
    axes = tuple(height_and_width(spec))
    result = with_sizes(spec, dict(zip(axes, sizes_if_fixed(spec, axes, target), strict=True)))
    # A crop puts the odd pixel before, and the others after.
    return flow.then(
        result, Margins(axes, target, "past center" if rule == "least" else "center", filler)
    )

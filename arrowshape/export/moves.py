"""Actions and ops that only move values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from arrowshape.engine.actions import Move, Regroup
from arrowshape.export.translation import of_size, translated, with_size
from arrowshape.export.values import INT64, Bounds, Value, joined, whole
from arrowshape.support.limits import MAX_ELEMENTS
from arrowshape.types.shapes import fixed_count
from arrowshape.verbs.layout.crops import Window
from arrowshape.verbs.layout.exports import Splitting
from arrowshape.verbs.layout.moves import Pick
from arrowshape.verbs.layout.padding import Margins, Measure, Ones, Padding, room_before
from arrowshape.verbs.layout.shapes import Declare, NullMisfits
from arrowshape.verbs.math.nulls import FillNulls, RowFiller


@translated.register
def _move(move: Move, value: Any) -> Any:
    return move.apply(value)


@translated.register
def _about_nulls(work: FillNulls | RowFiller | NullMisfits, value: Value) -> Value:
    """A graph has no nulls. A row that would become one stops the run."""
    return value


@translated.register
def _regroup(move: Regroup, value: Value) -> Value:
    sizes = (value.shape[axis + 1] for axis in move.variable_axes)
    return value.reshape(value.shape[0], *(size or next(sizes) for size in move.shape))


@translated.register
def declared(action: Declare, value: Value) -> Value:
    if action.same_axes:
        for axis, size in enumerate(action.shape):
            value = value if size is None else of_size(value, axis, size, "the shape")
        return value
    (rows, length), count = value.shape, fixed_count(action.shape)
    is_wrong = length % count != 0 if None in action.shape else length != count
    value = value.unless(is_wrong, "The row does not fit the shape")
    return value.reshape(rows, *(size or length // count for size in action.shape))


@translated.register
def _pick(move: Pick, value: Value) -> Value:
    axis, needed = move.axis + 1, max(max(move.indices) + 1, -min(move.indices))
    value = at_least(value, value.shape[axis], move.axis, needed)
    if value.sizes[axis] and move.indices == tuple(range(value.sizes[axis] or 0)):
        return value
    return value.take(move.indices, axis)


@translated.register
def _window(move: Window, value: Value) -> Value:
    size = value.shape[move.axis + 1]
    kept = at_least(value, size, move.axis, move.needed).sliced(move.axis + 1, *move.ends(size))
    return with_size(kept, move.axis, move.length)


def at_least(value: Value, size: Any, axis: int, needed: int) -> Value:
    return value.unless(needed and size < needed, f"Axis {axis} has fewer than {needed} values")


@translated.register
def _padding(action: Padding, value: Value) -> Value:
    return _padded(value, action.sizes, action.align, action.truncates, action.value)


@translated.register
def _margins(action: Margins, value: Value) -> Value:
    sizes = map(whole, action.rule(*(value.shape[axis + 1] for axis in action.axes)))
    return _padded(value, zip(action.axes, sizes, strict=True), action.align, False, action.filler)


def _padded(
    value: Value, sizes: Iterable[tuple[int, Any]], align: str, truncates: bool, filler: Any
) -> Value:
    """`Pad` takes neither every type nor a colour."""
    fill = value.beside(filler, value.dtype)
    bounds = Bounds.around(*value.bounds, np.asarray(filler, value.dtype))
    for axis, size in sizes:
        own = value.shape[axis + 1]
        if truncates:
            start = room_before(np.maximum(own - size, 0), align)
            value = value.sliced(axis + 1, start, start + size)
        else:
            value = value.unless(own > size, f"Axis {axis} is longer than the size to pad to")
        spare, shape = np.maximum(size - own, 0), value.shape
        before = room_before(spare, align)
        first, last = (
            [fill.broadcast_to([*shape[: axis + 1], room, *shape[axis + 2 :]])]
            if isinstance(room, Value) or room
            else []
            for room in (before, spare - before)
        )
        value = with_size(joined([*first, value, *last], axis + 1), axis, size)
    return value.within(bounds)


@translated.register
def _ones(action: Ones, value: Value) -> Value:
    shape = value.shape
    return value.beside(True).broadcast_to([shape[0], *(shape[axis + 1] for axis in action.axes)])


@translated.register
def _measure(action: Measure, value: Value) -> Value:
    size = value.beside(value.shape[action.axis + 1], INT64)
    return size.broadcast_to([value.shape[0], 1]).within(Bounds(0, MAX_ELEMENTS))


@translated.register
def _splitting(op: Splitting, value: Value) -> dict[str, Value]:
    return {name: value.take([index], 1) for index, name in enumerate(op.fields.names)}

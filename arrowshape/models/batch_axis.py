"""Find which axis of a port counts the rows."""

from __future__ import annotations

from typing import NamedTuple

from arrowshape.models.ports import Model, Port
from arrowshape.types.shapes import Shape


class Reading(NamedTuple):
    axis: int | None
    """`None` if the port takes one row whole."""
    pattern: Shape
    """The sizes that are left for a row."""
    is_assumed: bool = False
    """Whether nothing says so, and a trial must show that rows do not mix."""


def readings(model: Model, port: Port, rank: int) -> list[Reading]:
    """List the ways to read an input, likeliest first. `rank` is a row's, if the port has none."""
    shape = port.shape
    if shape is None:
        return [Reading(0, (None,) * rank, not model.always_batched)]

    def batched(axis: int, is_assumed: bool) -> Reading:
        return Reading(axis, shape[:axis] + shape[axis + 1 :], is_assumed or model.hides_layout)

    whole, axis = Reading(None, shape), marked_axis(model, port)
    if not shape:
        return [whole]
    if axis is not None:
        return [batched(axis, False)] + ([] if port.roles_are_certain else [whole])
    if model.always_batched:
        return [batched(0, False)]
    if port.roles_are_certain:
        return [whole]
    first = batched(0, True)
    if (axis := _shared_axis(model, port)) is not None:
        return [batched(axis, True), whole, first]
    if port.roles and port.roles[0]:
        return [whole, first]
    # A fixed first size is a batch if the outputs have it too.
    shared = all(each.shape and each.shape[0] == shape[0] for each in model.outputs)
    is_likely = shape[0] is None or (len(shape) > 1 and (shape[0] == 1 or shared))
    return [first, whole] if is_likely else [whole, first]


def marked_axis(model: Model, port: Port) -> int | None:
    """Give the axis that is marked as the batch, here or by its symbol on another port."""
    if port.batch_axis is not None:
        return port.batch_axis
    known = {each.symbol(each.batch_axis) for each in (*model.inputs, *model.outputs)} - {None}
    return next((axis for axis, symbol in enumerate(port.symbols) if symbol in known), None)


def _shared_axis(model: Model, port: Port) -> int | None:
    """Find a later axis whose symbol, alone of this input's, leads every output."""
    leading = {each.symbol(0) for each in model.outputs}
    if len(leading) > 1 or None in leading or (port.shape and port.shape[0] == 1):
        return None
    axes = [axis for axis, symbol in enumerate(port.symbols) if symbol in leading]
    return axes[0] if len(axes) == 1 and axes[0] and not port.roles[axes[0]] else None

"""`take`: pick along one axis."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, cast

import numpy as np
import polars as pl

from arrowshape.columns.groups import Stack
from arrowshape.columns.results import without_axes
from arrowshape.engine.actions import Action, Move, first_true
from arrowshape.engine.flow import Flow
from arrowshape.engine.view import View
from arrowshape.errors import RowError, TensorError
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.types.axes import axis_name, with_positions
from arrowshape.verbs.arguments import Axis, Listed, axis_order
from arrowshape.verbs.declaring import verb
from arrowshape.verbs.layout.moves import Pick, reorder_channels
from arrowshape.verbs.layout.shapes import regrouped
from arrowshape.verbs.operands import GivenColumn, check_plain_integers


@dataclass(frozen=True)
class Stride:
    """A slice, which Python 3.11 cannot hash."""

    start: int | None = None
    stop: int | None = None
    step: int | None = None

    def saved(self) -> object:
        return vars(self)

    def __repr__(self) -> str:
        return repr(self.slice)

    @property
    def slice(self) -> builtins.slice:
        return slice(self.start, self.stop, self.step)


def _index(value: object, what: str) -> object:
    if isinstance(value, pl.Expr):
        return GivenColumn(value)
    if isinstance(value, Mapping) and value.keys() <= {"start", "stop", "step"}:
        value = slice(value.get("start"), value.get("stop"), value.get("step"))
    if not isinstance(value, slice):
        return axis_order(value, what) if parsing.is_list(value) else parsing.axis(value, what)
    parts = value.start, value.stop, value.step
    stride = Stride(
        *(None if part is None else parsing.integer(part, "each part of a slice") for part in parts)
    )
    if stride.step == 0:
        raise TensorError("A slice's step cannot be 0.")
    return stride


@verb
def take(
    flow: Flow,
    /,
    index: Annotated[int | str | slice | Sequence[int] | Sequence[str] | Listed | pl.Expr, _index],
    *,
    axis: Axis = 0,
) -> Flow:
    """Copy what is picked along one axis. If no axis is left, the result is a plain column.

    Parameters
    ----------
    index
        An index or a channel label, which drops the axis; or a list of them or a slice, which
        keeps it. An expression of integers gives each row its own index, and drops the axis.
    axis
        Its name or number. Labels mean the channel axis.

    Examples
    --------
    >>> images.tensor.take("G").dtype
    tensor[u8, 4x6, HW]
    >>> images.tensor.take(slice(None, None, 2), axis="W").dtype
    tensor[u8, 4x3x3, HWC, RGB]
    """
    spec, position = flow.spec, flow.spec.axis_index(axis)
    size, given = spec.shape[position], cast(Any, index)
    if columns := check_plain_integers([given], "index"):
        return flow.then(
            without_axes(flow.column, [position], spec.value_type),
            PickByRow(position, columns[0].index),
        )
    if isinstance(given, Stride):
        if size is None:
            return flow.then(spec, Striding(position, given))
        if not (kept := range(size)[given.slice]):
            raise TensorError(
                f"That keeps none of the {size} values of axis {axis_name(spec, position)}."
            )
        return flow.then(with_positions(spec, position, kept), Striding(position, given))
    wanted = given if isinstance(given, tuple) else (given,)
    if any(isinstance(item, str) for item in wanted):
        picked, position = reorder_channels(flow, wanted, axis=axis or None), spec.axis_index("C")
    else:
        for item in wanted:
            if size is not None and not -size <= item < size:
                raise TensorError(
                    f"Axis {axis_name(spec, position)} has {size} values, so there is no index "
                    f"{item}. Use 0 to {size - 1}."
                )
        indices = tuple(item % size for item in wanted) if size else wanted
        picked = flow.then(with_positions(spec, position, indices), Pick(position, indices))
    if isinstance(given, tuple):
        return picked
    return regrouped(picked, without_axes(flow.column, [position], spec.value_type))


@dataclass(frozen=True)
class Striding(Move):
    axis: int
    stride: Stride

    def on_view(self, view: View) -> View | None:
        kept = range(view.shape[self.axis])[self.stride.slice]
        return (
            view.sliced(self.axis, kept.start, kept.stop)
            if kept.step == 1
            else view.picked(self.axis, kept)
        )

    def drops(self, shape: tuple[int, ...]) -> bool:
        return len(range(shape[self.axis])[self.stride.slice]) < shape[self.axis]

    def apply(self, values: Array) -> Array:
        return values[(slice(None),) * (self.axis + 1) + (self.stride.slice,)]


@dataclass(frozen=True)
class PickByRow(Action):
    axis: int
    column: int

    @property
    def operands(self) -> tuple[int, ...]:
        return (self.column,)

    def run(self, rows: Stack, *others: Stack) -> Stack:
        indices, size = others[0].values[:, 0], rows.values.shape[self.axis + 1]
        if place := first_true((indices < -size) | (indices >= size)):
            problem = (
                f"has {size} values on axis {self.axis}, so there is no index {indices[place]}."
            )
            raise RowError(f"{problem} Clip the index, or make it null.", place[0])

        def picked(array: Array) -> Array:
            return np.asarray(np.moveaxis(array, self.axis + 1, 1)[np.arange(len(array)), indices])

        return Stack(picked(rows.values), None if rows.valid is None else picked(rows.valid))

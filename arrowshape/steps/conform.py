"""`conform`: work out the steps from a column's spec to a wanted one, or refuse to guess."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from arrowshape.columns.recognize import spec_of
from arrowshape.errors import TensorError, choices, shown
from arrowshape.ops.fusion import Action, Regroup
from arrowshape.steps.base import Lowered, Step, argument, lower_all
from arrowshape.steps.moves import Permute, ReorderChannels
from arrowshape.steps.shapes import long_axes, long_sizes
from arrowshape.steps.values import Cast
from arrowshape.types.spec import TensorSpec, name_key, shape_text

_SPEC_KEYS = [each.name for each in fields(TensorSpec)]


def _spec(value: Any, what: str) -> TensorSpec:
    if not isinstance(value, Mapping):
        return spec_of(value)
    for key in value:
        if key not in _SPEC_KEYS:
            raise TensorError(f"{what} has no key {shown(key)}. {choices(key, _SPEC_KEYS)}")
    given: dict[str, Any] = {"value_type": None, "shape": None, **value}
    return TensorSpec(**given)


@dataclass(frozen=True)
class Conform(Step):
    verb = "conform"
    spec: TensorSpec = argument(_spec)

    def lower(self, spec: TensorSpec) -> Lowered:
        target = self.spec
        actions: list[Action] = []
        if spec.channels and target.channels:
            spec, actions = ReorderChannels(target.channels).lower(spec)
        if spec.size != target.size:
            raise TensorError(
                f"{shape_text(target.shape)} needs {target.size} values, but a row has {spec.size} "
                f"({shape_text(spec.shape)}). conform never resizes: crop first, or pick channels "
                "with reorder_channels."
            )
        order = _by_names(spec, target) if spec.dims and target.dims else _by_sizes(spec, target)
        rest = [axis for axis in range(len(spec.shape)) if axis not in order]
        steps: list[Step] = [Permute((*order, *rest))]
        if spec.value_type != target.value_type:
            steps.append(Cast.of(value_type=target.value_type))
        return target, [*actions, *lower_all(spec, *steps)[1], Regroup(target.shape)]


def _long_names(spec: TensorSpec) -> dict[str, int]:
    return {name_key(spec.dims[axis]): axis for axis in long_axes(spec)} if spec.dims else {}


def _by_names(spec: TensorSpec, target: TensorSpec) -> list[int]:
    """Order the column's axes that are longer than 1 as the target names them."""
    have, want = _long_names(spec), _long_names(target)
    if have.keys() == want.keys():
        order = [have[name] for name in want]
        if [spec.shape[axis] for axis in order] != long_sizes(target.shape):
            raise TensorError(
                "The names match, but their sizes do not. conform never resizes: "
                "check the names in retype(dims=...), or crop first."
            )
        return order
    names = [{name_key(name) for name in each.dims or ()} for each in (spec, target)]
    if len(have) != len(want) and 1 in (len(have), len(want)) and names[0].isdisjoint(names[1]):
        return _by_sizes(spec, target)
    raise TensorError(
        f"The axis names {shown(spec.dims)} do not match {shown(target.dims)}. "
        "Rename the column's with retype(dims=...)."
    )


def _by_sizes(spec: TensorSpec, target: TensorSpec) -> list[int]:
    """Order the column's axes that are longer than 1, if sizes leave a single reading."""
    axes, wanted = long_axes(spec), long_sizes(target.shape)
    if len(wanted) <= 1 or (len(axes) == 1 and len(wanted) == 2):
        return axes
    readings = [axes]
    if (channel := spec.channel_axis) is not None and channel in axes:
        others = [axis for axis in axes if axis != channel]
        moved = [[channel, *others], [*others, channel]]
        readings += [order for order in moved if order != axes]
    fitting = [order for order in readings if [spec.shape[axis] for axis in order] == wanted]
    if len(fitting) == 1:
        return fitting[0]

    if spec.dims is None:
        fix = "Declare how the column is stored, with retype(shape, dims=...)"
        fix += "." if target.dims else ", and the target's axes with dims=... if they differ."
    else:
        fix = (
            "Name the target's axes, with dims=... in TensorSpec or model_input; or permute the "
            "column yourself, and drop its names with to_array()."
        )
    count = "more than one way" if fitting else "no certain way"
    raise TensorError(
        f"There is {count} to read {shape_text(spec.shape)} as {shape_text(target.shape)}. {fix}"
    )

"""`conform`: work out the steps from a column's spec to a wanted one, or refuse to guess.

Channels are picked first, then axes are ordered, then values are cast, and last the axes are
regrouped. A reading is one order in which the column's axes could be the target's. Names settle it
where both sides have them, and otherwise sizes must leave exactly one.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from arrowshape.columns.recognize import spec_of
from arrowshape.engine.flow import Flow
from arrowshape.errors import TensorError, quoted
from arrowshape.types.names import name_key
from arrowshape.types.shapes import fits, long_axes, long_sizes, shape_text
from arrowshape.types.spec import TensorSpec, from_mapping
from arrowshape.verbs.declaring import verb
from arrowshape.verbs.layout.moves import permute, reorder_channels
from arrowshape.verbs.layout.shapes import Declare, regrouped
from arrowshape.verbs.math.values import cast_exactly


def _spec(value: object, what: str) -> TensorSpec:
    return from_mapping(value, what) if isinstance(value, Mapping) else spec_of(value)


@verb
def conform(flow: Flow, /, spec: Annotated[TensorSpec, _spec]) -> Flow:
    """Make the moves and the cast that turn the column into `spec`.

    It goes by names and labels where both sides have them, and never scales or resizes. A column
    that could be read in more than one way is refused.

    Parameters
    ----------
    spec
        What each row is to become.

    Examples
    --------
    >>> images.tensor.conform(ash.TensorSpec("float32", (3, 4, 6), "CHW", "BGR")).dtype
    tensor[f32, 3x4x6, CHW, BGR]
    """
    if flow.spec.channels and spec.channels:
        flow = reorder_channels(flow, spec.channels)
    own = flow.spec
    is_fixed = None not in (own.size, spec.size)
    if is_fixed and own.size != spec.size:
        raise TensorError(
            f"{shape_text(spec.shape)} needs {spec.size} values, but a row has {own.size} "
            f"({shape_text(own.shape)}). conform never resizes: crop first, or pick channels "
            "with reorder_channels."
        )
    if not is_fixed:
        order = _with_variable_sizes(own, spec)
    elif own.dims and spec.dims:
        order = _by_names(own, spec)
    else:
        order = _by_sizes(own, spec)
    flow = permute(flow, [*order, *(axis for axis in range(len(own.shape)) if axis not in order)])
    if own.value_type != spec.value_type:
        flow = cast_exactly(flow, spec.value_type)
    if is_fixed:
        return regrouped(flow, spec)
    sizes, same_rank = iter(flow.spec.shape), len(order) == len(spec.shape)
    shape = tuple(next(sizes) if same_rank or size != 1 else 1 for size in spec.shape)
    flow = regrouped(flow, replace(spec, shape=shape))
    return flow if shape == spec.shape else flow.then(spec, Declare(spec.shape, True))


def _with_variable_sizes(spec: TensorSpec, target: TensorSpec) -> list[int]:
    """Order all of the column's axes or, failing that, those that are not of size 1."""
    everything = list(range(len(spec.shape))), list(range(len(target.shape)))
    for have, want in (everything, (long_axes(spec.shape), long_axes(target.shape))):
        if spec.dims and target.dims:
            found = {name_key(spec.dims[axis]): axis for axis in have}
            keys = [name_key(target.dims[axis]) for axis in want]
            readings = [[found[key] for key in keys]] if found.keys() == set(keys) else []
        else:
            readings = _readings(spec, have)
        wanted = [target.shape[axis] for axis in want]
        fitting = [
            reading for reading in readings if fits([spec.shape[axis] for axis in reading], wanted)
        ]
        if len(fitting) == 1 or (fitting and not any(wanted)):
            return fitting[0]
    raise TensorError(
        f"{spec} does not fit {target} in just one way. conform never resizes: resize, crop or pad "
        "the rows first, or name their axes with retype(dims=...)."
    )


def _readings(spec: TensorSpec, axes: list[int]) -> list[list[int]]:
    """Give the axes as they are, and with a named channel axis at either end."""
    if (channel := spec.channel_axis) is None or channel not in axes:
        return [axes]
    others = [axis for axis in axes if axis != channel]
    return [axes, *(order for order in ([channel, *others], [*others, channel]) if order != axes)]


def _long_names(spec: TensorSpec) -> dict[str, int]:
    return {name_key(spec.dims[axis]): axis for axis in long_axes(spec.shape)} if spec.dims else {}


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
    names = [{name_key(name) for name in named.dims or ()} for named in (spec, target)]
    if len(have) != len(want) and 1 in (len(have), len(want)) and names[0].isdisjoint(names[1]):
        return _by_sizes(spec, target)
    raise TensorError(
        f"The axis names {quoted(spec.dims)} do not match {quoted(target.dims)}. "
        "Rename the column's with retype(dims=...)."
    )


def _by_sizes(spec: TensorSpec, target: TensorSpec) -> list[int]:
    """Order the column's axes that are longer than 1, if sizes leave a single reading."""
    axes, wanted = long_axes(spec.shape), long_sizes(target.shape)
    if len(wanted) <= 1 or (len(axes) == 1 and len(wanted) == 2):
        return axes
    readings = _readings(spec, axes)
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

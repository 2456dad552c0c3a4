"""Read a model's input as the spec of one row, and settle what it leaves variable from a column.

A port's shape includes any batch axis, but few formats say which axis that is. A `Reading` is one
guess: which axis is the batch, and what is left for a row. `readings` lists them, likeliest first,
from the port's marks, its symbols and the outputs. The first that a column fits is used, and one
that was only assumed must then pass a trial in `planning/mixing.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from arrowshape.errors import TensorError, quoted
from arrowshape.models.loading import ModelSource
from arrowshape.models.runtimes.ports import Model, Port, choose
from arrowshape.types.names import name_key
from arrowshape.types.shapes import Shape, checked_shape, fits, long_sizes, shape_text
from arrowshape.types.spec import TensorSpec

_FEATURE_NAMES = "DHW"
_NAMES_BY_ROLE = {"channel": "C", "time": "T", "height": "H", "width": "W"}


def model_input(
    model: Any,
    *,
    input: str | None = None,
    shape: int | Sequence[int | None] | None = None,
    dims: str | Sequence[str] | None = None,
    channels: str | Sequence[str] | None = None,
) -> TensorSpec:
    """Read what a model takes for one row: its input, less the batch axis.

    Parameters
    ----------
    model
        An ONNX, TFLite, Keras or SavedModel path, or one of those loaded.
    input
        The input's name, if there are several.
    shape
        The row's shape. It settles sizes that the model leaves variable, and whether a first
        axis of fixed size is a batch.
    dims
        Axis names, where the model does not declare them.
    channels
        Channel labels, where the model does not declare them.
    """
    loaded = ModelSource.of(model).load()
    if not loaded.is_declared:
        raise TensorError("A function or a PyTorch module declares no input. Write a TensorSpec.")
    port = choose(loaded.inputs, input, "input")
    fitting = (
        _fixed(loaded, port) if shape is None else _of_shape(loaded, port, checked_shape(shape))
    )
    declared = fitting.spec
    spec = TensorSpec(declared.value_type, declared.shape, dims or declared.dims, channels)
    if declared.channel_axis not in (None, spec.channel_axis):
        raise TensorError(
            f"dims={quoted(dims)} contradicts the model, which declares {declared}. Leave dims out."
        )
    labels = _labels(port, spec)
    if spec.channels and port.pixel_format and labels != spec.channels:
        raise TensorError(
            f"channels={quoted(channels)} contradicts the model, which declares "
            f"{quoted(port.pixel_format)}. Leave channels out."
        )
    return spec if spec.channels else replace(spec, channels=labels)


@dataclass(frozen=True)
class ModelInput:
    """How rows go into a port."""

    port: Port
    reading: Reading
    row_shape: Shape
    """As the model takes it; a scalar has no axes."""

    @property
    def fixed_rows(self) -> int | None:
        """How many rows every call must have, if the model is particular."""
        if self.reading.axis is None:
            return 1
        return self.port.shape[self.reading.axis] if self.port.shape else None

    @property
    def spec(self) -> TensorSpec:
        dims = _dims(self.port, self.reading) if self.row_shape else None
        value_type = pa.large_string() if self.port.dtype.kind == "O" else self.port.dtype
        spec = TensorSpec(value_type, self.row_shape or (1,), dims)
        return replace(spec, channels=_labels(self.port, spec))


def row_roles(port: Port, reading: Reading) -> list[str]:
    roles = [role for axis, role in enumerate(port.roles) if axis != reading.axis]
    is_image = len(roles) == 3 and {*roles} == {"height", "width", ""}
    if is_image and reading.pattern[roles.index("")] is None:
        roles[roles.index("")] = "channel"
    return roles


def fit_column(port: Port, reading: Reading, column: TensorSpec) -> ModelInput | None:
    """Say how a column goes into a port by one reading, if it can be read that way."""
    if None in reading.pattern:
        shape = _variable_sizes(port, reading, column)
        return None if shape is None else ModelInput(port, reading, shape)
    model_input = ModelInput(port, reading, reading.pattern)
    return model_input if model_input.spec.size == column.size else None


def target_for(model_input: ModelInput, column: TensorSpec) -> TensorSpec:
    """Give the spec to conform a column to."""
    spec = model_input.spec
    return replace(spec, dims=tuple(_renamed(spec.dims, column))) if spec.dims else spec


def _of_shape(model: Model, port: Port, shape: Shape) -> ModelInput:
    for reading in readings(model, port, len(shape)):
        if fits(shape, reading.pattern or (1,)):
            return ModelInput(port, reading, shape if reading.pattern else ())
    raise TensorError(
        f"The shape {shape_text(shape)} does not fit the model's input {port}. Give one that does, "
        f"without the batch."
    )


def _fixed(model: Model, port: Port) -> ModelInput:
    reading = readings(model, port, 1)[0]
    if None in reading.pattern and not port.row_spec:
        raise TensorError(
            f"The model's input {port} has sizes that may vary. Give a row's with shape=..."
        )
    return ModelInput(port, reading, reading.pattern)


def _variable_sizes(port: Port, reading: Reading, column: TensorSpec) -> Shape | None:
    """Try the column's own sizes: as they are, and with its channel axis moved."""
    shape, channel, pattern = column.shape, column.channel_axis, reading.pattern
    if dims := _dims(port, reading):
        keys = [name_key(name) for name in _renamed(dims, column)]
        sizes = dict(zip(map(name_key, column.dims or ()), shape, strict=False))
        if sizes.keys() == set(keys):
            return tuple(size or sizes[key] for size, key in zip(pattern, keys, strict=True))
    candidates = [shape]
    if channel is not None:
        others = shape[:channel] + shape[channel + 1 :]
        candidates += [(shape[channel], *others), (*others, shape[channel])]
    fixed = [size for size in pattern if size is not None]
    if len(pattern) == 1 and column.size is not None:
        candidates.append((column.size,))
    elif set(fixed) == {1} and len(pattern) - len(fixed) == len(long_sizes(shape)):
        remaining = iter(long_sizes(shape))
        candidates.append(tuple(size or next(remaining) for size in pattern))
    fitting = list(dict.fromkeys(candidate for candidate in candidates if fits(candidate, pattern)))
    # With no size fixed, the model says nothing of its layout, and the column's stands.
    return fitting[0] if len(fitting) == 1 or (fitting and not fixed) else None


def _dims(port: Port, reading: Reading) -> list[str] | None:
    """Name the axes of an input that marks its channel axis, as ONNX lays images out."""
    roles, row = row_roles(port, reading), reading.pattern
    if declared := port.names_for(row):
        return list(declared.dims or ()) or None
    if "channel" not in roles and port.pixel_format and len(roles) == 3:
        ends = [axis for axis in (0, 2) if row[axis] == len(port.pixel_format)]
        roles = ["channel" if [axis] == ends else role for axis, role in enumerate(roles)]
    if roles.count("channel") != 1:
        return None
    named = {role: name for role, name in _NAMES_BY_ROLE.items() if roles.count(role) == 1}
    count = sum(role not in named for role in roles)
    spare = [name for name in _FEATURE_NAMES if name not in named.values()]
    features = iter(
        spare[len(spare) - count :] if count <= len(spare) else [f"F{n}" for n in range(count)]
    )
    return [named.get(role) or next(features) for role in roles]


def _labels(port: Port, spec: TensorSpec) -> tuple[str, ...] | None:
    format, axis = port.pixel_format, spec.channel_axis
    if (declared := port.names_for(spec.shape)) and declared.channel_axis == axis:
        return declared.channels
    is_known = format is not None and format.isupper() and format != "L"
    return (
        tuple(format or ())
        if is_known and axis is not None and spec.shape[axis] == len(format or ())
        else None
    )


def _renamed(dims: Sequence[str], column: TensorSpec) -> Sequence[str]:
    """A model marks axes but does not name them, so a column's own names stand, in their order."""
    theirs = [name for name in column.dims or () if name_key(name) != "c"]
    ours = [name for name in dims if name != "C"]
    if len(theirs) != len(ours) or {*map(name_key, theirs)} == {*map(name_key, ours)}:
        return dims
    return [name if name == "C" else theirs[ours.index(name)] for name in dims]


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
    shared = all(output.shape and output.shape[0] == shape[0] for output in model.outputs)
    is_likely = shape[0] is None or (len(shape) > 1 and (shape[0] == 1 or shared))
    return [first, whole] if is_likely else [whole, first]


def marked_axis(model: Model, port: Port) -> int | None:
    """Give the axis that is marked as the batch, here or by its symbol on another port."""
    if port.batch_axis is not None:
        return port.batch_axis
    known = {other.symbol(other.batch_axis) for other in (*model.inputs, *model.outputs)} - {None}
    return next((axis for axis, symbol in enumerate(port.symbols) if symbol in known), None)


def _shared_axis(model: Model, port: Port) -> int | None:
    """Find a later axis whose symbol, alone of this input's, leads every output."""
    leading = {output.symbol(0) for output in model.outputs}
    if len(leading) > 1 or None in leading or (port.shape and port.shape[0] == 1):
        return None
    axes = [axis for axis, symbol in enumerate(port.symbols) if symbol in leading]
    return axes[0] if len(axes) == 1 and axes[0] and not port.roles[axes[0]] else None

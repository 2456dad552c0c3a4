"""Read a model's input as the spec of one row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from arrowshape.errors import TensorError, shown
from arrowshape.models.loading import ModelSource
from arrowshape.models.ports import Model, Port, choose
from arrowshape.steps.shapes import long_sizes
from arrowshape.types.encoding import fits
from arrowshape.types.spec import TensorSpec, checked_shape, name_key, shape_text

Pattern = tuple[int | None, ...]
_FEATURE_NAMES = "DHW"


def model_input(
    model: Any,
    *,
    input: str | None = None,
    shape: int | Sequence[int] | None = None,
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
        The row's shape. It settles sizes that the model leaves open, and whether a first
        axis of fixed size is a batch.
    dims, channels
        Names and labels, where the model does not declare them.
    """
    loaded = ModelSource.of(model).load()
    port = choose(loaded.inputs, input, "input")
    declared = (
        fit_shape(loaded, port, checked_shape(shape)) if shape is not None else _fixed(loaded, port)
    ).spec
    spec = TensorSpec(declared.value_type, declared.shape, dims or declared.dims, channels)
    if declared.channel_axis not in (None, spec.channel_axis):
        raise TensorError(
            f"dims={shown(dims)} contradicts the model, which declares {declared}. Leave dims out."
        )
    if spec.channels and declared.channels not in (None, spec.channels):
        raise TensorError(
            f"channels={shown(channels)} contradicts the model, which declares {declared}. Leave "
            f"channels out."
        )
    return (
        spec if spec.channels else replace(spec, channels=declared.channels or _labels(port, spec))
    )


@dataclass(frozen=True)
class Feed:
    """How rows go into a port."""

    port: Port
    batched: bool
    row_shape: tuple[int, ...]
    """As the model takes it; a scalar has no axes."""

    @property
    def fixed_rows(self) -> int | None:
        """How many rows every call must have, if the model is particular."""
        if not self.batched:
            return 1
        return self.port.shape[0] if self.port.shape else None

    @property
    def spec(self) -> TensorSpec:
        dims = _dims(self.port, self.batched) if self.row_shape else None
        spec = TensorSpec(self.port.dtype, self.row_shape or (1,), dims)
        return replace(spec, channels=_labels(self.port, spec))


def fit_shape(model: Model, port: Port, shape: tuple[int, ...]) -> Feed:
    for batched, pattern in _readings(model, port, len(shape)):
        if fits(shape, pattern or (1,)):
            return Feed(port, batched, shape if pattern else ())
    raise TensorError(
        f"The shape {shape_text(shape)} does not fit the model's input {port}. Give one that does, "
        f"without the batch."
    )


def fit_column(model: Model, port: Port, column: TensorSpec) -> tuple[Feed, TensorSpec]:
    """Settle what the model leaves open from a column, and give the spec to conform it to."""
    feed = _feed_for(model, port, column)
    spec = feed.spec
    return feed, replace(spec, dims=tuple(_renamed(spec.dims, column))) if spec.dims else spec


def _feed_for(model: Model, port: Port, column: TensorSpec) -> Feed:
    readings = _readings(model, port, len(column.shape))
    for batched, pattern in readings:
        if None not in pattern:
            feed = Feed(port, batched, tuple(size or 1 for size in pattern))
            if feed.spec.size == column.size:
                return feed
        elif shape := _open_sizes(port, batched, pattern, column):
            return Feed(port, batched, shape)
    batched, pattern = readings[0]
    if None in pattern:
        raise TensorError(
            f"{column} does not settle the open sizes of the model's input {port} in just one "
            "way. Put it in the model's order with retype or permute, then end with to_array()."
        )
    # Channels may yet be dropped by label; if not, conform says what is wrong.
    return _fixed(model, port)


def _readings(model: Model, port: Port, rank: int) -> list[tuple[bool, Pattern]]:
    """List whether the first axis may be a batch, and the row's sizes if so; likeliest first."""
    if port.shape is None:
        return [(True, (None,) * rank)]
    batched, whole = (True, port.shape[1:]), (False, port.shape)
    if not port.shape or (port.roles and port.roles[0] not in ("", "batch")):
        return [whole]
    if model.always_batched or "batch" in port.roles[:1]:
        return [batched]
    first = port.shape[0]
    # A fixed first size is a batch if the outputs have it too.
    shared = all(each.shape and each.shape[0] == first for each in model.outputs)
    return (
        [batched, whole]
        if first is None or (len(port.shape) > 1 and (first == 1 or shared))
        else [whole, batched]
    )


def _fixed(model: Model, port: Port) -> Feed:
    batched, pattern = _readings(model, port, 1)[0]
    if None in pattern:
        raise TensorError(
            f"The model's input {port} has sizes that may vary. Give a row's with shape=..."
        )
    return Feed(port, batched, tuple(size or 1 for size in pattern))


def _open_sizes(
    port: Port, batched: bool, pattern: Pattern, column: TensorSpec
) -> tuple[int, ...] | None:
    """Try the column's own sizes: as they are, and with its channel axis moved."""
    shape, channel = column.shape, column.channel_axis
    if dims := _dims(port, batched):
        keys = [name_key(name) for name in _renamed(dims, column)]
        sizes = dict(zip(map(name_key, column.dims or ()), shape, strict=False))
        if sizes.keys() == set(keys):
            return tuple(size or sizes[key] for size, key in zip(pattern, keys, strict=True))
    candidates = [shape]
    if channel is not None:
        others = shape[:channel] + shape[channel + 1 :]
        candidates += [(shape[channel], *others), (*others, shape[channel])]
    fixed = [size for size in pattern if size is not None]
    if len(pattern) == 1:
        candidates.append((math.prod(shape),))
    elif set(fixed) == {1} and len(pattern) - len(fixed) == len(long_sizes(shape)):
        remaining = iter(long_sizes(shape))
        candidates.append(tuple(size or next(remaining) for size in pattern))
    fitting = list(dict.fromkeys(each for each in candidates if fits(each, pattern)))
    # With no size fixed, the model says nothing of its layout, and the column's stands.
    return fitting[0] if len(fitting) == 1 or (fitting and not fixed) else None


def _dims(port: Port, batched: bool) -> list[str] | None:
    """Name the axes of an input that marks its channel axis, as ONNX lays images out."""
    roles = list(port.roles[batched:])
    if not roles and port.channels and port.shape and len(row := port.shape[batched:]) == 3:
        ends = [axis for axis in (0, 2) if row[axis] == len(port.channels)]
        roles = ["channel" if [axis] == ends else "" for axis in range(3)]
    if roles.count("channel") != 1:
        return None
    named = {"channel": "C"} | ({"time": "T"} if roles.count("time") == 1 else {})
    count = sum(role not in named for role in roles)
    features = iter(
        _FEATURE_NAMES[len(_FEATURE_NAMES) - count :]
        if count <= 3
        else [f"F{n}" for n in range(count)]
    )
    return [named.get(role) or next(features) for role in roles]


def _labels(port: Port, spec: TensorSpec) -> tuple[str, ...] | None:
    if (
        port.channels
        and spec.channel_axis is not None
        and spec.shape[spec.channel_axis] == len(port.channels)
    ):
        return tuple(port.channels)
    return None


def _renamed(dims: Sequence[str], column: TensorSpec) -> Sequence[str]:
    """A model marks axes but does not name them, so a column's own names stand, in their order."""
    theirs = [name for name in column.dims or () if name_key(name) != "c"]
    ours = [name for name in dims if name != "C"]
    if len(theirs) != len(ours) or {*map(name_key, theirs)} == {*map(name_key, ours)}:
        return dims
    return [name if name == "C" else theirs[ours.index(name)] for name in dims]

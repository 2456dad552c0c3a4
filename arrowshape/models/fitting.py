"""The steps that fit a column to one input of a model, or the reason why none can be trusted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.plain import Scalars
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import Revised
from arrowshape.engine.steps import Lowered, Step, Work, dtype_of, lower_all
from arrowshape.errors import TensorError, prefixed, shown, warn
from arrowshape.models.batch_axis import Reading, readings
from arrowshape.models.casting import AS_NEEDED, PIXEL_TYPES, Casting, refuse_unscaled
from arrowshape.models.inputs import Feed, fit_column, row_roles, target_for
from arrowshape.models.ports import Model, Port
from arrowshape.types.names import axis_meaning
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import NUMPY_TYPES
from arrowshape.verbs.layout.conform import Conform
from arrowshape.verbs.layout.moves import Permute, ReorderChannels
from arrowshape.verbs.math.values import ExactCast, Normalize, Quantize


@dataclass(frozen=True)
class _AsTensor(Step):
    """A plain value is a tensor of one."""

    verb = "predict"
    is_saved = False

    def lower(self, column: ColumnType) -> Work:
        return stored_like(None, TensorSpec(column.value_type, 1)), []


@dataclass(frozen=True)
class _ToRange(Step):
    """Bring pixels to the range that a model declares."""

    verb = "predict"
    is_saved = False
    takes_variable_sizes = True
    ends: tuple[float, float]

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        (low, high), white = self.ends, np.iinfo(dtype_of(spec)).max
        if (low, high) == (0, white):
            return spec, []
        spec, actions = Normalize.of(scale=(high - low) / white, mean=-low).lower_spec(spec)
        return spec, [*actions, Revised("a declared range is followed")]


def fitted(
    model: Model, port: Port, column: ColumnType, quantize: bool, cast: Casting
) -> tuple[Feed, list[Step]]:
    is_plain = isinstance(column.storage, Scalars)
    spec = TensorSpec(column.value_type, 1) if is_plain else column.stored_spec
    steps: list[Step] = [_AsTensor()] if is_plain else []
    with prefixed(f"The model's input {port}"):
        steps += _in_pixel_format(port, spec)
        spec, _ = lower_all(spec, *steps[is_plain:])
        converting = _converting(port, spec, quantize, cast)

    candidates = readings(model, port, 0 if is_plain else len(spec.shape))
    for reading in candidates:
        order = Permute(_by_roles(row_roles(port, reading), spec))
        ordered, _ = order.lower_spec(spec)
        if feed := fit_column(port, reading, ordered):
            break
    else:
        # Channels may yet be dropped by label; if not, conform says what is wrong.
        order, ordered = Permute(tuple(range(len(spec.shape)))), spec
        feed = _unsettled(port, candidates[0], spec)
    if (
        model.hides_layout
        and spec.dims
        and len(spec.shape) > 1
        and feed.spec.dims is None
        and not any(feed.reading.pattern)
    ):
        raise TensorError(
            f"The model's graph cannot be read, so the layout that {port} may declare cannot be "
            "checked. Pass the .onnx file's path; or put the column in the model's order, and end "
            "with to_array()."
        )
    wanted = target_for(feed, ordered)
    conform = Conform(replace(wanted, value_type=spec.value_type))
    with prefixed(f"The model's input {port} wants {wanted}"):
        conform.lower_spec(ordered)
    is_scaled = (quantize and port.quantization) or any(
        isinstance(each, _ToRange) for each in converting
    )
    if port.dtype.kind == "f" and not is_scaled:
        refuse_unscaled(NUMPY_TYPES[spec.value_type], cast, f"The model's input {port}")
    return feed, [*steps, order, conform, *converting]


def check_quantization(ports: Sequence[Port]) -> None:
    """See that `quantize=True` can be carried out for the ports that are used."""
    unread = [port for port in ports if port.is_quantized and not port.quantization]
    if not any(port.quantization for port in ports):
        unread += [port for port in ports if port.type_name in ("int8", "uint8", "int16", "uint16")]
        if not unread:
            warn(
                "quantize=True has no effect, since no input or output is quantised. Leave it out."
            )
    if unread:
        raise TensorError(
            f"quantize=True needs one constant scale and zero point, but the model shows none for "
            f"{unread[0]}. Leave quantize out, and convert the values yourself, as with the verbs "
            "quantize, sub and mul."
        )


def _unsettled(port: Port, reading: Reading, spec: TensorSpec) -> Feed:
    if None in reading.pattern:
        fix = (
            "Resize, crop or pad it to the sizes that are fixed, or put"
            if spec.size is None
            else "Put"
        )
        raise TensorError(
            f"{spec} does not settle the variable sizes of the model's input {port} in just one "
            f"way. {fix} it in the model's order with retype or permute, then end with to_array()."
        )
    return Feed(port, reading, reading.pattern)


def _in_pixel_format(port: Port, spec: TensorSpec) -> list[Step]:
    """Honour a declared format even where the model does not show its channel axis."""
    format = port.pixel_format
    if format is None or spec.channels is None or (format == "L" and len(spec.channels) == 1):
        return []
    if not format.isupper() or format == "L":
        raise TensorError(
            f"It declares the pixel format {shown('grey' if format == 'L' else format)}, which "
            f"cannot be made of the channels of {spec}. Convert them yourself, and end with "
            "to_array()."
        )
    return [ReorderChannels(tuple(format))]


def _by_roles(roles: list[str], spec: TensorSpec) -> tuple[int, ...]:
    """Order a column's time, height and width as the model does."""
    meanings = [axis_meaning(name) for name in spec.dims or ()]
    shared = [role for role in roles if role in ("time", "height", "width")]
    axes = [
        meanings.index(role) for role in shared if meanings.count(role) == shared.count(role) == 1
    ]
    order = list(range(len(spec.shape)))
    if (
        len(axes) == len(shared)
        and len(roles) == len(order)
        and (spec.channel_axis is None or shared == ["time"])
    ):
        matched, rest = iter(axes), (axis for axis in order if axis not in axes)
        return tuple(next(matched if role in shared else rest) for role in roles)
    for place, axis in zip(sorted(axes), axes, strict=True):
        order[place] = axis
    return tuple(order)


def _converting(port: Port, spec: TensorSpec, quantize: bool, cast: Casting) -> list[Step]:
    dtype, is_text = port.dtype, spec.value_type in (pa.string(), pa.large_string())
    if is_text != (dtype.kind == "O"):
        raise TensorError(
            f"It takes {port.type_name}, but the column holds {spec.value_type}. Cast it first."
        )
    if is_text:
        return []
    if quantize and port.quantization:
        return [Quantize(*port.quantization, dtype.name)]
    if port.quantization:
        fix = (
            f"The model's input {port} is quantised: pass quantize=True to feed it real values, or "
            "feed it raw levels."
        )
        return [ExactCast(dtype.name, fix)]
    is_scaled = dtype.kind == "f" and dtype_of(spec) in PIXEL_TYPES and cast in (None, AS_NEEDED)
    scaling = [_ToRange(port.pixel_range)] if is_scaled and port.pixel_range else []
    return [*scaling, ExactCast(dtype.name)]

"""Fit a column to one input of a model, or say why no way to do so can be trusted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from arrowshape.columns.storage.plain import Scalars
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.flow import Flow
from arrowshape.errors import TensorError, prefixed, quoted, warn
from arrowshape.models.inputs import (
    ModelInput,
    Reading,
    fit_column,
    readings,
    row_roles,
    target_for,
)
from arrowshape.models.runtimes.casting import AS_NEEDED, PIXEL_TYPES, Casting, refuse_unscaled
from arrowshape.models.runtimes.ports import Model, Port
from arrowshape.types.names import axis_meaning
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.conform import conform
from arrowshape.verbs.layout.moves import permute, reorder_channels
from arrowshape.verbs.math.values import cast_exactly, normalize, quantize


def fitted(
    model: Model, port: Port, flow: Flow, quantizes: bool, cast: Casting
) -> tuple[ModelInput, Flow]:
    """Give how rows go into the port, and the flow that brings the column to that form."""
    is_plain = isinstance(flow.column.storage, Scalars)
    if is_plain:  # A plain value is a tensor of one.
        flow = flow.then(stored_like(None, TensorSpec(flow.column.value_type, 1)))
    spec = flow.spec  # A column with no shape is refused here, and not as the port's fault.
    with prefixed(f"The model's input {port}"):
        flow = _in_pixel_format(port, flow)
        spec = flow.spec
        if (spec.value_type in (pa.string(), pa.large_string())) != (port.dtype.kind == "O"):
            raise TensorError(
                f"It takes {port.type_name}, but the column holds {spec.value_type}. Cast it first."
            )
    candidates = readings(model, port, 0 if is_plain else len(spec.shape))
    for reading in candidates:
        ordered = permute(flow, _by_roles(row_roles(port, reading), spec))
        if model_input := fit_column(port, reading, ordered.spec):
            break
    else:
        # Channels may yet be dropped by label; if not, conform says what is wrong.
        ordered, model_input = flow, _unsettled(port, candidates[0], spec)
    if (
        model.hides_layout
        and spec.dims
        and len(spec.shape) > 1
        and model_input.spec.dims is None
        and not any(model_input.reading.pattern)
    ):
        raise TensorError(
            f"The model's graph cannot be read, so the layout that {port} may declare cannot be "
            "checked. Pass the .onnx file's path; or put the column in the model's order, and end "
            "with to_array()."
        )
    wanted = target_for(model_input, ordered.spec)
    with prefixed(f"The model's input {port} wants {wanted}"):
        flow = conform(ordered, replace(wanted, value_type=spec.value_type))
    return model_input, flow if port.dtype.kind == "O" else _converted(port, flow, quantizes, cast)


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


def _unsettled(port: Port, reading: Reading, spec: TensorSpec) -> ModelInput:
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
    return ModelInput(port, reading, reading.pattern)


def _in_pixel_format(port: Port, flow: Flow) -> Flow:
    """Honour a declared format even where the model does not show its channel axis."""
    format, spec = port.pixel_format, flow.spec
    if format is None or spec.channels is None or (format == "L" and len(spec.channels) == 1):
        return flow
    if not format.isupper() or format == "L":
        raise TensorError(
            f"It declares the pixel format {quoted('grey' if format == 'L' else format)}, which "
            f"cannot be made of the channels of {spec}. Convert them yourself, and end with "
            "to_array()."
        )
    return reorder_channels(flow, tuple(format))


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


def _converted(port: Port, flow: Flow, quantizes: bool, cast: Casting) -> Flow:
    """Bring the values to the port's type. They are scaled only where the model says how."""
    if quantizes and port.quantization:
        scale, zero_point = port.quantization
        return quantize(flow, scale, zero_point=zero_point, value_type=port.dtype)
    if port.quantization:
        fix = (
            f"The model's input {port} is quantised: pass quantize=True to feed it real values, or "
            "feed it raw levels."
        )
        return cast_exactly(flow, port.dtype, fix)
    is_scaled = port.dtype.kind == "f" and flow.dtype in PIXEL_TYPES and cast in (None, AS_NEEDED)
    if is_scaled and port.pixel_range:
        (low, high), white = port.pixel_range, np.iinfo(flow.dtype).max
        if (low, high) != (0, white):
            flow = normalize(flow, scale=(high - low) / white, mean=-low)
            flow = flow.revised("a declared range is followed")
    elif port.dtype.kind == "f":
        refuse_unscaled(flow.dtype, cast, f"The model's input {port}")
    return cast_exactly(flow, port.dtype)

"""ONNX models: onnx reads what they declare, and onnxruntime runs them."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from arrowshape.errors import TensorError, import_extra, prefixed, quoted
from arrowshape.models.runtimes.devices import gpu_number
from arrowshape.models.runtimes.onnx_graph import GraphFacts
from arrowshape.models.runtimes.ports import Feeds, Model, Port, roles_by_name
from arrowshape.support import cpus
from arrowshape.support.threads import Lasting
from arrowshape.types.shapes import Shape, could_match
from arrowshape.types.spec import TensorSpec

_TYPE_NAMES = {"float": "float32", "double": "float64"}
PIXEL_FORMATS = {"gray8": "L", "rgb8": "RGB", "bgr8": "BGR", "rgba8": "RGBA", "bgra8": "BGRA"}
SPEC_PREFIX = "arrowshape.spec."
"""With a port's name, the key under which `to_onnx` keeps the spec of its rows."""
_PIXEL_RANGES = {
    "nominalrange_0_255": (0, 255),
    "nominalrange_16_235": (16, 235),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (-1, 1),
}
_ROLES = {"DATA_BATCH": "batch", "DATA_CHANNEL": "channel", "DATA_TIME": "time"}
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_ON_THE_CPU = {_CPU, "AzureExecutionProvider", "DnnlExecutionProvider", "XnnpackExecutionProvider"}
_TENSOR = re.compile(r"(optional\()?tensor\((\w+)\)\)?")


class OnnxModel(Model):
    def __init__(self, model: Any, device: str | None = None) -> None:
        """Take a path, a serialised `ModelProto` or an `InferenceSession`."""
        runtime, onnx = (import_extra(name, "onnx") for name in ("onnxruntime", "onnx"))
        if isinstance(model, runtime.InferenceSession):
            self._session = model
            # Only these private attributes lead to the graph. Without them, `hides_layout` is set.
            origin = getattr(model, "_model_bytes", None) or getattr(model, "_model_path", None)
        else:
            origin = str(model) if isinstance(model, Path) else model
            options = runtime.SessionOptions()
            options.intra_op_num_threads = cpus.thread_limit()
            self._session = runtime.InferenceSession(origin, options, _providers(runtime, device))
        providers = self._session.get_providers()
        self.is_accelerated = not _ON_THE_CPU.issuperset(providers)
        if self.is_accelerated:
            self._session.disable_fallback()  # Or a failure there would be run again on the CPU.
            self.device_threads = Lasting()
        if "DmlExecutionProvider" in providers:
            self.is_thread_safe, self.most_calls = False, 1
        if device and not _is_on(self._session, device):
            raise TensorError(
                f"device={device!r} was asked for, but the session runs on {quoted(providers)}. "
                "For a path, check that CUDA and cuDNN load; for a session, leave device out."
            )
        self.origin = origin
        """Its path or its bytes, where those are known."""
        self._graph = graph = _graph(onnx, origin, self._session)
        self.hides_layout = graph is None
        self.opset = graph.opset if graph else 0
        self.has_external_weights = bool(graph and graph.external_files)
        if graph is not None:
            if graph.is_training:
                raise TensorError(
                    "The ONNX model was exported in training mode, where dropout is random and "
                    "batch normalisation mixes rows. Export it again after module.eval()."
                )
            self.mixes_rows = graph.quantizes_dynamically
            if isinstance(model, Path):
                folders = {model.parent, model.resolve().parent}
                found = (
                    folder / name for name in graph.external_files for folder in sorted(folders)
                )
                self.files = [path for path in found if path.exists()]
        self.inputs = self._with_pixel_format(
            [self._port(argument) for argument in self._session.get_inputs()]
        )
        for argument in self._session.get_overridable_initializers():
            self.inputs.append(replace(self._port(argument), is_optional=True))
        self.outputs = [self._port(argument) for argument in self._session.get_outputs()]

    def run(self, feeds: Feeds, outputs: Sequence[Port]) -> Sequence[Any]:
        results: list[Any] = self._session.run([port.name for port in outputs], feeds)
        for index, port in enumerate(outputs):
            if port.labels is not None and self._graph is not None:
                classes = self._graph.classes[port.name]
                results[index] = np.array(
                    [[row[label] for label in classes] for row in results[index]], "f4"
                )
        return results

    def inputs_behind(self, output: Port) -> Collection[str]:
        if self._graph is None:
            return super().inputs_behind(output)
        return [port.name for port in self.inputs if port.name in self._graph.behind(output.name)]

    def sizes_follow_values(self, output: Port) -> bool:
        return self._graph is not None and self._graph.sizes_follow_values(output.name)

    def _port(self, argument: Any) -> Port:
        """Describe a port from all that is known: the session, the graph's marks and axis names."""
        name, graph = argument.name, self._graph
        if graph and name in graph.classes:
            labels = tuple(map(str, graph.classes[name]))
            return Port(name, "float32", (None, len(labels)), ("batch", ""), True, labels=labels)
        tensor = _TENSOR.fullmatch(argument.type)
        declared = graph.declared.get(name) if graph else None
        if declared is not None and declared.HasField("optional_type"):
            declared = declared.optional_type.elem_type
        axes = declared.tensor_type.shape.dim if declared else ()
        sizes = argument.shape or [axis.dim_value or axis.dim_param for axis in axes]
        shape = tuple(size if isinstance(size, int) and size > 0 else None for size in sizes)
        symbols = tuple(size if size and isinstance(size, str) else None for size in sizes)

        roles = [_ROLES.get(axis.denotation, "") for axis in axes]
        if len(roles) != len(shape):
            roles = [""] * len(shape)
        recurrent = graph.recurrent_axes.get(name) if graph else None
        if recurrent and "batch" not in roles and max(recurrent) < len(shape):
            time_axis, batch_axis = recurrent
            roles[time_axis], roles[batch_axis] = "time", "batch"
        certain = "batch" in roles or any(axis.denotation for axis in axes[:1])
        for axis, role in enumerate(roles_by_name(symbols)):
            if role not in roles and not roles[axis]:
                roles[axis] = role
        # onnxruntime reports a scalar and an unknown rank alike.
        known = bool(shape) or bool(declared and declared.tensor_type.HasField("shape"))
        return Port(
            name,
            _TYPE_NAMES.get(tensor[2], tensor[2]) if tensor else argument.type,
            shape if known else None,
            tuple(roles),
            certain,
            symbols,
            quantization=graph.quantization.get(name) if graph else None,
            is_quantized=bool(graph and name in graph.quantization),
            is_optional=argument.type.startswith("optional("),
            row_spec=self._row_spec(name, shape),
        )

    def _row_spec(self, name: str, shape: Shape) -> TensorSpec | None:
        """Read the spec that `to_onnx` noted, unless another tool has changed the port since."""
        if text := self._session.get_modelmeta().custom_metadata_map.get(SPEC_PREFIX + name):
            with prefixed(f"The model's {SPEC_PREFIX + name}"):
                spec = TensorSpec.from_json(text)
            return spec if could_match(spec.shape, shape[1:]) else None
        return None

    def _with_pixel_format(self, ports: list[Port]) -> list[Port]:
        """The format and range are the model's, so they go to any inputs marked as images."""
        properties = self._session.get_modelmeta().custom_metadata_map
        lowered = {key.strip().lower(): value.strip() for key, value in properties.items()}
        word = lowered.get("image.bitmappixelformat", "").lower()
        ends = _PIXEL_RANGES.get(lowered.get("image.nominalpixelrange", "").lower())
        declared = self._graph.declared if self._graph else {}
        images = [name for name, kind in declared.items() if kind.denotation == "IMAGE"]
        takers = [port for port in ports if port.name in images] or [
            port for port in ports if len(ports) == 1 or port.shape is None or len(port.shape) > 2
        ]
        format = PIXEL_FORMATS.get(word, word) or None
        return [
            replace(port, pixel_format=format, pixel_range=ends) if port in takers else port
            for port in ports
        ]


def _graph(onnx: Any, origin: Any, session: Any) -> GraphFacts | None:
    """Give `None` for the .ort format, and where the file is gone or is now another model."""
    try:
        data = origin if isinstance(origin, bytes) else Path(origin).read_bytes()
        model = onnx.load_model_from_string(data)
    except Exception:  # Protobuf's errors are its own.
        return None
    ranks = {port.name: len(port.type.tensor_type.shape.dim) for port in model.graph.input}
    outputs = [[port.name for port in side] for side in (model.graph.output, session.get_outputs())]
    same = (
        model.graph.name == session.get_modelmeta().graph_name
        and outputs[0] == outputs[1]
        and all(
            ranks.get(argument.name) in (0, len(argument.shape))
            for argument in session.get_inputs()
        )
    )
    return GraphFacts(onnx, model) if same else None


def _providers(runtime: Any, device: str | None) -> list[object]:
    if device in (None, "cpu"):
        return [_CPU]
    if _CUDA not in runtime.get_available_providers():
        raise TensorError(
            f"device={device!r} needs onnxruntime's CUDA provider, which is not installed. Install "
            "onnxruntime-gpu in the place of onnxruntime."
        )
    runtime.preload_dlls()  # Without this it finds no CUDA library that pip installed.
    return [(_CUDA, {"device_id": gpu_number(device or "") or 0}), _CPU]


def _is_on(session: Any, device: str) -> bool:
    """onnxruntime falls back to the CPU, with only a warning, where a provider does not load."""
    if device == "cpu":
        return _ON_THE_CPU.issuperset(session.get_providers())
    options = session.get_provider_options().get(_CUDA)
    return options is not None and gpu_number(device) in (None, int(options.get("device_id", 0)))

"""ONNX models: onnx reads what they declare, and onnxruntime runs them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from arrowshape import cpus
from arrowshape.errors import import_extra
from arrowshape.models.ports import Feeds, Model, Port

_TYPE_NAMES = {"float": "float32", "double": "float64"}
_PIXEL_FORMATS = {"rgb8": "RGB", "bgr8": "BGR", "rgba8": "RGBA", "bgra8": "BGRA"}
_ROLES = {f"DATA_{role.upper()}": role for role in ("batch", "channel", "time", "feature")}


class OnnxModel(Model):
    def __init__(self, model: Any) -> None:
        """Take a path, a `ModelProto` or an `InferenceSession`."""
        runtime, onnx = (import_extra(name, "onnx") for name in ("onnxruntime", "onnx"))
        if isinstance(model, runtime.InferenceSession):
            self._session = model
            # Denotations are only in the graph, and a session shows only where that came from.
            origin = getattr(model, "_model_bytes", None) or getattr(model, "_model_path", None)
        else:
            origin = str(model) if isinstance(model, Path) else model.SerializeToString()
            options = runtime.SessionOptions()
            options.intra_op_num_threads = cpus.thread_limit()
            self._session = runtime.InferenceSession(origin, options, ["CPUExecutionProvider"])

        graph = _graph(onnx, origin)
        declared = {each.name: each.type for each in graph.input}
        properties = self._session.get_modelmeta().custom_metadata_map
        lowered = {key.lower(): value.lower() for key, value in properties.items()}
        channels = _PIXEL_FORMATS.get(lowered.get("image.bitmappixelformat", ""))
        # The pixel format is the model's, so it goes to the inputs marked as images, if any are.
        images = [name for name, each in declared.items() if each.denotation == "IMAGE"] or declared
        self.inputs = [
            _port(each, declared.get(each.name), channels if each.name in images else None)
            for each in self._session.get_inputs()
        ]
        self.outputs = [_port(each) for each in self._session.get_outputs()]
        self._sources = {name: set(_reads(node)) for node in graph.node for name in node.output}

    def run(self, feeds: Feeds, output: Port) -> NDArray[Any]:
        result: NDArray[Any] = self._session.run([output.name], dict(feeds))[0]
        return result

    def inputs_behind(self, output: Port) -> Collection[str]:
        if not self._sources:
            return super().inputs_behind(output)
        reached, waiting = {output.name}, [output.name]
        while waiting:
            found = self._sources.get(waiting.pop(), set()) - reached
            reached |= found
            waiting += found
        return [port.name for port in self.inputs if port.name in reached]


def _graph(onnx: Any, origin: bytes | str | None) -> Any:
    if isinstance(origin, bytes) and origin[4:8] != b"ORTM":
        return onnx.load_model_from_string(origin).graph
    if isinstance(origin, str) and not origin.endswith(".ort") and Path(origin).is_file():
        return onnx.load(origin, format="protobuf", load_external_data=False).graph
    return onnx.GraphProto()


def _reads(node: Any) -> Iterator[str]:
    """Name all that a node reads, also from within its branches and loop bodies."""
    yield from node.input
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (each.name for each in graph.output)
            for inner in graph.node:
                yield from _reads(inner)


def _port(argument: Any, declared: Any = None, channels: str | None = None) -> Port:
    type_name = argument.type
    if type_name.startswith("tensor("):
        type_name = type_name.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in argument.shape)
    axes = declared.tensor_type.shape.dim if declared else ()
    roles = tuple(_ROLES.get(axis.denotation, "") for axis in axes)
    # onnxruntime reports a scalar and an unknown rank alike.
    known = bool(shape) or bool(declared and declared.tensor_type.HasField("shape"))
    return Port(
        argument.name,
        _TYPE_NAMES.get(type_name, type_name),
        shape if known else None,
        roles if any(roles) else (),
        channels,
    )

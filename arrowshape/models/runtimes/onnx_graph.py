"""What an ONNX graph shows that a session does not.

These facts decide whether rows may share a batch, and on which axis: recurrent layers that take
time first, training mode, quantisation by batch, and sizes that depend on values. They are read
once, when the model is loaded.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

from arrowshape.models.runtimes.onnx_quantization import quantized_ports

_RECURRENT = {"LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"}
_KEEP_LEADING_AXES = {
    *("Identity", "Cast", "Dropout", "Relu", "Tanh", "Sigmoid", "LayerNormalization"),
    *("MatMul", "Add", "Sub", "Mul", "Div", "Neg", "Clip", "DequantizeLinear", "QuantizeLinear"),
}
_SIZED_BY_VALUES = {"NonZero", "NonMaxSuppression", "Compress", "Unique"}


class GraphFacts:
    """Keeps no weights, so that a loaded model is not held twice."""

    def __init__(self, onnx: Any, model: Any) -> None:
        graph = model.graph
        self.declared = {
            port.name: onnx.TypeProto.FromString(port.type.SerializeToString())
            for port in (*graph.output, *graph.input)
        }
        standard = [opset for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
        self.opset: int = max((opset.version for opset in standard), default=0)
        bodies = [graph, *model.functions]
        nodes = [node for body in bodies for node in all_nodes(body)]
        self.quantizes_dynamically = any(
            node.op_type.startswith("DynamicQuantize") for node in nodes
        )
        self.is_training = any(_trains(onnx, node, graph, nodes) for node in nodes)
        self.external_files = sorted({
            entry.value
            for tensor in _all_tensors(graph, nodes)
            for entry in tensor.external_data
            if entry.key == "location"
        })  # fmt: skip
        self._sources = {
            name: set(names_read(node)) - {""}
            for node in graph.node
            for name in node.output
            if name
        }
        self._sized_by_values = {
            name
            for node in graph.node
            if any(inner.op_type in _SIZED_BY_VALUES for inner in _within(node))
            for name in node.output
        }
        self.behind = cache(self._behind)

        producers = {name: node for node in graph.node for name in node.output if name}
        self.recurrent_axes = dict(
            found for node in graph.node if (found := _recurrent_input(node, producers))
        )
        """The time axis and the batch axis of each value that feeds a recurrent layer."""
        self.classes: dict[str, list[Any]] = {}
        self.quantization = quantized_ports(onnx, graph, producers)
        for output in graph.output:
            node = producers.get(output.name)
            while node is not None and node.op_type == "Identity":
                node = producers.get(node.input[0])
            if node is not None and node.op_type == "ZipMap":
                labels = [
                    label
                    for attribute in node.attribute
                    for label in (*attribute.ints, *attribute.strings)
                ]
                self.classes[output.name] = [
                    label.decode() if isinstance(label, bytes) else label for label in labels
                ]

    def sizes_follow_values(self, output: str) -> bool:
        return not self._sized_by_values.isdisjoint(self.behind(output))

    def _behind(self, output: str) -> set[str]:
        """Name every value that an output is computed from."""
        reached, waiting = {output}, [output]
        while waiting:
            found = self._sources.get(waiting.pop(), set()) - reached
            reached |= found
            waiting += found
        return reached


def _trains(onnx: Any, node: Any, graph: Any, nodes: list[Any]) -> bool:
    if node.op_type == "BatchNormalization":
        is_set = any(
            attribute.name == "training_mode" and attribute.i for attribute in node.attribute
        )
        return is_set or len([*filter(None, node.output)]) > 1  # Before opset 14, outputs say so.
    if node.op_type != "Dropout" or len(node.input) < 3:
        return False
    constants = {weight.name: weight for weight in graph.initializer}
    constants |= {
        node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"
    }
    rate, mode = (
        onnx.numpy_helper.to_array(constants[name]).any() if name in constants else None
        for name in node.input[1:3]
    )
    return bool(mode and (rate is None or rate))


def _recurrent_input(node: Any, producers: dict[str, Any]) -> tuple[str, tuple[int, int]] | None:
    """Follow a recurrent layer's sequences back, as far as their axes can be told."""
    if node.op_type not in _RECURRENT:
        return None
    batch_first = any(attribute.name == "layout" and attribute.i for attribute in node.attribute)
    name, (time, batch) = node.input[0], (1, 0) if batch_first else (0, 1)
    while (source := producers.get(name)) is not None:
        attributes = {attribute.name: attribute for attribute in source.attribute}
        if source.op_type == "Transpose" and "perm" in attributes:
            name, time, batch = (
                source.input[0],
                *(attributes["perm"].ints[index] for index in (time, batch)),
            )
        elif source.op_type == "Gather" and source.input[0] not in producers:
            name = source.input[1]  # An embedding.
        elif source.op_type in _KEEP_LEADING_AXES:
            computed = [port for port in source.input[:2] if port in producers]
            name = (
                computed[0]
                if len(computed) == 1 and producers[computed[0]].op_type != "Constant"
                else source.input[0]
            )
        else:
            return None
    return name, (time, batch)


def _within(node: Any) -> Iterator[Any]:
    """Give a node, and all in its branches and loop bodies."""
    yield node
    for body in bodies_of(node):
        yield from all_nodes(body)


def bodies_of(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield from _within(node)


def _all_tensors(graph: Any, nodes: list[Any]) -> Iterator[Any]:
    for holder in (graph, *(body for node in nodes for body in bodies_of(node))):
        yield from holder.initializer
    for node in nodes:
        yield from (attribute.t for attribute in node.attribute)


def names_read(node: Any) -> Iterator[str]:
    for inner in _within(node):
        yield from inner.input
        yield from (output.name for body in bodies_of(inner) for output in body.output)

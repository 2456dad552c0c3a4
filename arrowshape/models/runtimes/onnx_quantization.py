"""The scale and zero point of an ONNX graph's quantised inputs and outputs.

A port does not declare these. They are found by following the graph from the port to the node that
converts its integer levels, through nodes that only move values. If a node on the way computes with
the levels, no one scale describes the port.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Quantization = tuple[float, int]

_KEEP_LEVELS = {
    *("Identity", "Flatten", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Split"),
    *("Gather", "Expand", "Tile", "MaxPool", "DepthToSpace", "SpaceToDepth", "Resize", "Pad"),
}
"""These move the levels of their first input, and leave their meaning."""
_MIX_LEVELS = {"Concat", "Where", "Max", "Min", "Clip", "Relu", "Add", "Sub", "Mul"}
_SECOND_OPERAND = {"QLinearMatMul", "QLinearAdd", "QLinearMul", "QGemm"}
_SCALE_OF_RESULT = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QLinearAdd": 6}


def quantized_ports(
    onnx: Any, graph: Any, producers: Mapping[str, Any]
) -> dict[str, Quantization | None]:
    """Give `None` for a port that is quantised, but not by one constant scale and zero point."""
    constants = {weight.name: weight for weight in graph.initializer}
    consumers = defaultdict(list)
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        for index, name in enumerate(node.input):
            consumers[name].append((node, index))

    def read(names: Sequence[str]) -> Quantization | None:
        tensors = [constants.get(name) for name in names if name]
        if not tensors or any(
            tensor is None or tensor.external_data or set(tensor.dims) - {1} for tensor in tensors
        ):
            return None
        scale, zero_point, *_ = (
            *(onnx.numpy_helper.to_array(tensor).item() for tensor in tensors),
            0,
        )
        return float(scale), int(zero_point)

    found = {
        port.name: _dequantizers(port.name, consumers)
        for port in graph.input
        if _is_integer(onnx, port)
    }
    found |= {
        port.name: _quantizers(port.name, producers)
        for port in graph.output
        if _is_integer(onnx, port)
    }
    scales = {name: set(map(read, readers)) for name, readers in found.items()}
    return {
        name: scale.pop() if len(scale) == 1 else None for name, scale in scales.items() if scale
    }


def _is_integer(onnx: Any, value: Any) -> bool:
    return "INT" in onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type)


def _dequantizers(name: str, consumers: Mapping[str, Any]) -> Iterator[Sequence[str]]:
    """Name the scale and zero point of each node that reads these levels, where it is plain."""
    waiting = [(name, True)]
    seen = set(waiting)
    while waiting:
        name, is_plain = waiting.pop()
        for node, index in consumers[name]:
            kind = node.op_type
            if kind.startswith(("DequantizeLinear", "QLinear", "QGemm")):
                if index == 0 or (index == 3 and kind in _SECOND_OPERAND):
                    yield node.input[index + 1 : index + 3] if is_plain else ()
            elif kind in ("MatMulInteger", "ConvInteger") and index < 2:
                yield ()
            elif kind in _MIX_LEVELS or (kind in _KEEP_LEVELS and index == 0):
                more = {(port, is_plain and kind in _KEEP_LEVELS) for port in node.output} - seen
                seen |= more
                waiting += more


def _quantizers(name: str, producers: Mapping[str, Any]) -> Iterator[Sequence[str]]:
    node, is_plain = producers.get(name), True
    while node is not None and node.op_type in _KEEP_LEVELS | _MIX_LEVELS:
        is_plain &= node.op_type in _KEEP_LEVELS
        node = producers.get(node.input[0])
    if node is not None and (index := _SCALE_OF_RESULT.get(node.op_type)) and is_plain:
        yield node.input[index : index + 2]
    elif node is not None and node.op_type.startswith(
        ("QuantizeLinear", "QLinear", "DynamicQuantizeLinear")
    ):
        yield ()

"""The scale and zero point of an ONNX graph's quantised inputs and outputs."""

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
    constants = {each.name: each for each in graph.initializer}
    consumers = defaultdict(list)
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        for at, name in enumerate(node.input):
            consumers[name].append((node, at))

    def read(names: Sequence[str]) -> Quantization | None:
        tensors = [constants.get(name) for name in names if name]
        if not tensors or any(
            each is None or each.external_data or set(each.dims) - {1} for each in tensors
        ):
            return None
        scale, zero_point, *_ = (*(onnx.numpy_helper.to_array(each).item() for each in tensors), 0)
        return float(scale), int(zero_point)

    found = {
        each.name: _dequantizers(each.name, consumers)
        for each in graph.input
        if _is_integer(onnx, each)
    }
    found |= {
        each.name: _quantizers(each.name, producers)
        for each in graph.output
        if _is_integer(onnx, each)
    }
    scales = {name: set(map(read, each)) for name, each in found.items()}
    return {name: each.pop() if len(each) == 1 else None for name, each in scales.items() if each}


def _is_integer(onnx: Any, value: Any) -> bool:
    return "INT" in onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type)


def _dequantizers(name: str, consumers: Mapping[str, Any]) -> Iterator[Sequence[str]]:
    """Name the scale and zero point of each node that reads these levels, where it is plain."""
    waiting = [(name, True)]
    seen = set(waiting)
    while waiting:
        name, is_plain = waiting.pop()
        for node, at in consumers[name]:
            kind = node.op_type
            if kind.startswith(("DequantizeLinear", "QLinear", "QGemm")):
                if at == 0 or (at == 3 and kind in _SECOND_OPERAND):
                    yield node.input[at + 1 : at + 3] if is_plain else ()
            elif kind in ("MatMulInteger", "ConvInteger") and at < 2:
                yield ()
            elif kind in _MIX_LEVELS or (kind in _KEEP_LEVELS and at == 0):
                more = {(each, is_plain and kind in _KEEP_LEVELS) for each in node.output} - seen
                seen |= more
                waiting += more


def _quantizers(name: str, producers: Mapping[str, Any]) -> Iterator[Sequence[str]]:
    node, is_plain = producers.get(name), True
    while node is not None and node.op_type in _KEEP_LEVELS | _MIX_LEVELS:
        is_plain &= node.op_type in _KEEP_LEVELS
        node = producers.get(node.input[0])
    if node is not None and (at := _SCALE_OF_RESULT.get(node.op_type)) and is_plain:
        yield node.input[at : at + 2]
    elif node is not None and node.op_type.startswith(
        ("QuantizeLinear", "QLinear", "DynamicQuantizeLinear")
    ):
        yield ()

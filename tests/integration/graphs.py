"""Small ONNX models."""

import onnx
from onnx import TensorProto, helper


def value(name, shape, roles=None):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape, shape_denotation=roles)


def save(path, nodes, inputs, outputs, **properties):
    graph = helper.make_graph(nodes, "test", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, properties)
    onnx.save(model, path)
    return path


def parsed(text, **properties):
    model = onnx.parser.parse_model('<ir_version:9, opset_import:["":18, "ai.onnx.ml":3]>' + text)
    helper.set_model_props(model, properties)
    return model


def negation(path, shape, roles=None, **properties):
    """Its output shows exactly what it was fed."""
    nodes = [helper.make_node("Neg", ["x"], ["y"])]
    return save(path, nodes, [value("x", shape, roles)], [value("y", shape)], **properties)


NCHW = ["DATA_BATCH", "DATA_CHANNEL", "DATA_FEATURE", "DATA_FEATURE"]
BGR = {"Image.BitmapPixelFormat": "Bgr8"}

"""Small ONNX models."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

import arrowshape as ash

ANY_PICTURE = ash.TensorSpec("uint8", (None, None, 3), "HWC", "RGB")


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


def served(model, values):
    """Check a graph in full, and run it. Several outputs come as a dict."""
    return _results(model, _session(model), values)


def _session(model):
    onnx.checker.check_model(model, full_check=True)
    assert {opset.domain for opset in model.opset_import} <= {"", "ai.onnx.ml"}
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _results(model, session, values):
    results = session.run(None, values if isinstance(values, dict) else {"input": values})
    names = [port.name for port in model.graph.output]
    for port, result in zip(model.graph.output, results, strict=True):
        declared = [axis.dim_value for axis in port.type.tensor_type.shape.dim]
        assert all(size in (0, found) for size, found in zip(declared, result.shape, strict=True))
    return results[0] if names == ["output"] else dict(zip(names, results, strict=True))


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found, expected)
    if expected.dtype.kind == "f":
        assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


def assert_exports(pipeline, pixels, channels="RGB"):
    """Export for images of any size, and compare the bits on each."""
    spec = ash.TensorSpec(pixels[0].dtype, (None, None, len(channels)), "HWC", channels)
    session = _session(model := pipeline.to_onnx(spec))
    for pixel in pixels:
        (expected,) = ash.iter_numpy(pipeline(ash.from_numpy([pixel], spec=spec)))
        assert_same_bits(_results(model, session, pixel[None])[0], expected)

"""Build an ONNX ResNet-18 from the weights of timm/resnet18.a1_in1k on Hugging Face."""

from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

NAME = "timm/resnet18.a1_in1k"


def save_resnet18(path: Path) -> Path:
    weights = load_file(hf_hub_download(NAME, "model.safetensors"))
    nodes = []

    def node(operator: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        padding = weights[f"{conv}.weight"].shape[-1] // 2
        x = node("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[padding] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return node("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = node("Relu", convolve("image", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in (1, 2, 3, 4) for index in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = node("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        if shrinks:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = node("Relu", node("Add", x, y))
    x = node("Flatten", node("GlobalAveragePool", x))
    nodes.append(helper.make_node("Gemm", [x, "fc.weight", "fc.bias"], ["logits"], transB=1))

    # The denotations and the pixel format are what let a column be fitted by name.
    roles = ["DATA_BATCH", "DATA_CHANNEL", "DATA_FEATURE", "DATA_FEATURE"]
    image = helper.make_tensor_value_info(
        "image", TensorProto.FLOAT, ["N", 3, 224, 224], shape_denotation=roles
    )
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["N", 1000])
    constants = [
        numpy_helper.from_array(weight, name) for name, weight in weights.items() if weight.ndim
    ]
    graph = helper.make_graph(nodes, "resnet18", [image], [logits], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"Image.BitmapPixelFormat": "Rgb8"})
    onnx.save(model, path)
    return path

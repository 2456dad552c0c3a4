"""Other frameworks' preprocessing as pipelines, for porting a model."""

from arrowshape.dialects.hugging_face import huggingface
from arrowshape.dialects.reshapes import (
    mlnet_extract_pixels,
    ncnn_reshape,
    onnx_reshape,
    tflite_reshape,
)

__all__ = ["huggingface", "mlnet_extract_pixels", "ncnn_reshape", "onnx_reshape", "tflite_reshape"]

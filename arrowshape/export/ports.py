"""The graph's inputs and outputs, marked with what their axes and channels are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from arrowshape.columns.storage.base import ColumnType
from arrowshape.export.values import Value
from arrowshape.models.runtimes.onnx import PIXEL_FORMATS, SPEC_PREFIX
from arrowshape.types.names import axis_meaning, name_key
from arrowshape.types.spec import TensorSpec

_FORMAT_WORDS = {tuple(labels): word.capitalize() for word, labels in PIXEL_FORMATS.items()}


def pixel_format_of(inputs: Mapping[str, ColumnType]) -> str:
    """ONNX has one pixel format for a whole model, so there is none if the inputs differ."""
    formats = {_pixel_format(column.stored) for column in inputs.values()} - {""}
    return formats.pop() if len(formats) == 1 else ""


def port_for(name: str, value: Value, spec: TensorSpec | None, pixel_format: str) -> Any:
    dims = (spec and spec.dims) or range(value.ndim - 1)
    sizes = [
        "rows",
        *(size or f"{name}_{dim}" for size, dim in zip(value.sizes[1:], dims, strict=True)),
    ]
    port = value.graph.port(name, value.dtype, sizes, "", ["DATA_BATCH", *map(_role, dims)])
    if pixel_format and _pixel_format(spec) == pixel_format:
        port.type.denotation = "IMAGE"
    return port


def properties(
    inputs: Mapping[str, ColumnType], outputs: Mapping[str, ColumnType]
) -> dict[str, str]:
    """Denotations hold no names, and no labels but a few of colours, so each spec goes too."""
    found = {
        SPEC_PREFIX + name: column.spec.to_json()
        for name, column in (*inputs.items(), *outputs.items())
        if column.stored and column.stored.dims
    }
    pixel_format = pixel_format_of(inputs)
    return found | ({"Image.BitmapPixelFormat": pixel_format} if pixel_format else {})


def _role(dim: str | int) -> str:
    if isinstance(dim, int):
        return ""
    if name_key(dim) == "c":
        return "DATA_CHANNEL"
    return "DATA_TIME" if axis_meaning(dim) == "time" else "DATA_FEATURE"


def _pixel_format(spec: TensorSpec | None) -> str:
    return _FORMAT_WORDS.get(spec.channels or (), "") if spec and len(spec.shape) == 3 else ""

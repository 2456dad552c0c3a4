"""Other frameworks' reshapes as pipelines, for porting a model's preprocessing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from arrowshape.dialects.reshape_steps import NcnnReshape, OnnxReshape, TfliteReshape
from arrowshape.errors import TensorError, prefixed, shown
from arrowshape.pipeline import Pipeline, pipeline_of
from arrowshape.support import parsing


def ncnn_reshape(
    w: int,
    h: int | None = None,
    c: int | None = None,
    *,
    d: int | None = None,
    permute: bool = False,
) -> Pipeline:
    """Reshape to ``(c, d, h, w)``, less what is absent, as ncnn's Reshape layer does.

    0 keeps the input's size of that name, or is 1 if it has none; -1 is inferred.

    Parameters
    ----------
    w
        The innermost size.
    h
        The next size, if any. ncnn's -233 also means absent.
    c
        The outermost size, if any.
    d
        The size between `c` and `h`, if any.
    permute
        Make it the channel-last reshape.

    Examples
    --------
    >>> ash.dialects.ncnn_reshape(0, -1).output_spec(ash.TensorSpec("f32", (2, 3, 4))).shape
    (6, 4)
    """
    return pipeline_of(NcnnReshape.of(w=w, h=h, c=c, d=d, permute=permute))


def tflite_reshape(new_shape: Sequence[int], *, layout: Literal["HWC", "CHW"] = "HWC") -> Pipeline:
    """Reshape as TFLite's RESHAPE does. `new_shape` starts with the batch, which is 1 for a row.

    With ``layout="CHW"``, the input and the output are in Core ML's storage, as TFLite's
    Core ML delegate lowers the op.

    Parameters
    ----------
    new_shape
        The target, batch first.
    layout
        How the input and the output are stored.

    Examples
    --------
    >>> reshape = ash.dialects.tflite_reshape([1, -1, 6], layout="CHW")
    >>> reshape.output_spec(ash.TensorSpec("f32", (2, 3, 4))).shape
    (6, 1, 4)
    """
    return pipeline_of(TfliteReshape.of(new_shape=new_shape, layout=layout))


def onnx_reshape(shape: Sequence[int]) -> Pipeline:
    """Reshape one row as ONNX's Reshape does: 0 copies the size at its position; -1 is inferred.

    Parameters
    ----------
    shape
        The target, for one row.

    Examples
    --------
    >>> ash.dialects.onnx_reshape([0, -1]).output_spec(ash.TensorSpec("f32", (2, 3, 4))).shape
    (2, 12)
    """
    return pipeline_of(OnnxReshape.of(shape=shape))


def mlnet_extract_pixels(
    *,
    colors: str = "RGB",
    order: str = "ARGB",
    interleave: bool = False,
    offset: float = 0,
    scale: float = 1,
    as_float: bool = True,
) -> Pipeline:
    """Lay out a labelled image, with axes H, W and C, as ML.NET's ExtractPixels does.

    The channels in `colors` come in the sequence of `order`, as CHW or, if interleaved, as
    HWC. Each value is ``(pixel - offset) * scale`` as float32, or a uint8 without `as_float`.

    Parameters
    ----------
    colors
        The channels to keep.
    order
        The sequence in which they come.
    interleave
        Give HWC, and not CHW.
    offset
        What is taken from each pixel.
    scale
        What the difference is multiplied by.
    as_float
        Give float32, and not uint8.

    Examples
    --------
    >>> ash.dialects.mlnet_extract_pixels(order="ABGR", offset=117)(images).dtype
    tensor[f32, 3x4x6, CHW, BGR]
    """
    with prefixed("mlnet_extract_pixels"):
        wanted, sequence = _colors(colors, "colors"), _colors(order, "order")
        if not set(wanted) <= set(sequence):
            raise TensorError(f"order={order!r} must place each of colors={colors!r}.")
        offset, scale = parsing.number(offset, "offset"), parsing.number(scale, "scale")
        layout = "HWC" if parsing.flag(interleave, "interleave") else "CHW"
        pipeline = (
            Pipeline()
            .reorder_channels([each for each in sequence if each in wanted])
            .permute(layout)
        )
        if not parsing.flag(as_float, "as_float"):
            if (offset, scale) != (0, 1):
                raise TensorError(
                    "An offset or a scale needs as_float=True. Leave them out to keep bytes."
                )
            return pipeline.cast("uint8")
        # normalize scales before it subtracts, so ML.NET's order takes two. They fuse.
        pipeline = pipeline.normalize(mean=offset)
        return pipeline if scale == 1 else pipeline.normalize(scale=scale)


def _colors(value: str, what: str) -> str:
    letters = parsing.name(value, what).upper()
    if not set(letters) <= set("ARGB") or len(set(letters)) < len(letters):
        raise TensorError(
            f"{what} takes the letters A, R, G and B, each at most once, not {shown(value)}."
        )
    return letters

"""Other frameworks' reshapes as pipelines, for porting a model's preprocessing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

from arrowshape.engine.flow import Flow
from arrowshape.errors import TensorError, prefixed, quoted
from arrowshape.pipeline import Pipeline, as_dialect
from arrowshape.support import parsing
from arrowshape.types.shapes import fixed_sizes
from arrowshape.verbs.arguments import Integer
from arrowshape.verbs.declaring import Arguments, verb, verb_with
from arrowshape.verbs.layout.moves import reshape
from arrowshape.verbs.layout.shapes import declared, flatten, inferred, target_shape

_shape_with_zeros = partial(target_shape, least=0)
_NCNN_ABSENT = -233


def _reshaped(flow: Flow, sizes: Sequence[int], *, channel_last: bool = False) -> Flow:
    shape = inferred(sizes, flow.fixed_spec)
    if channel_last:
        return reshape(flow, shape, mode="channel_last")
    # A ported reshape means what it says, even where it looks like a mistaken permute.
    return declared(flow if shape == flow.spec.shape else flatten(flow), shape)


def _is_an_ncnn_shape(arguments: Arguments) -> None:
    arguments |= {name: None for name in "hcd" if arguments[name] == _NCNN_ABSENT}
    given = "".join(name for name in "cdhw" if arguments[name] is not None)
    if given not in ("w", "hw", "chw", "cdhw"):
        raise TensorError(
            "ncnn's shapes are (w), (h, w), (c, h, w) and (c, d, h, w). Give c only with h, and d "
            "only with c."
        )
    _shape_with_zeros([arguments[name] for name in given], "the target")


def _starts_with_the_batch(arguments: Arguments) -> None:
    new_shape, layout = arguments.values()
    if new_shape[0] not in (1, -1):
        raise TensorError(
            f"new_shape starts with the batch, which is 1 for a row, not {new_shape[0]}. Start it "
            "with 1 or -1."
        )
    if layout == "CHW" and len(new_shape) not in (3, 4):
        raise TensorError(
            f"The Core ML delegate takes a new_shape of 3 or 4 entries, not {len(new_shape)}. Add "
            "sizes of 1, or use layout='HWC'."
        )


@as_dialect
@verb_with(check=_is_an_ncnn_shape)
def ncnn_reshape(
    flow: Flow,
    /,
    w: Integer,
    h: Integer | None = None,
    c: Integer | None = None,
    *,
    d: Integer | None = None,
    permute: bool = False,
) -> Flow:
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
    shape = fixed_sizes(flow.fixed_spec.shape)
    if (rank := len(shape)) > 4:
        raise TensorError(
            f"An ncnn tensor has at most 4 axes, but this has {rank}. Flatten it first."
        )
    have = dict(zip("cdhw" if rank == 4 else "chw"[-rank:], shape, strict=True))
    given = {"c": c, "d": d, "h": h, "w": w}
    sizes = [size or have.get(name, 1) for name, size in given.items() if size is not None]
    return _reshaped(flow, sizes, channel_last=permute)


@as_dialect
@verb_with(check=_starts_with_the_batch)
def tflite_reshape(
    flow: Flow,
    /,
    new_shape: Annotated[Sequence[int], target_shape],
    *,
    layout: Literal["HWC", "CHW"] = "HWC",
) -> Flow:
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
    batch, *sizes = inferred(new_shape, flow.fixed_spec)
    if batch != 1:
        raise TensorError(
            f"The batch must come out as 1 for a row, but comes out as {batch}. Give sizes after "
            f"it whose product is {flow.spec.size}."
        )
    if layout == "HWC":
        return _reshaped(flow, sizes or [1])
    height, width, channels = [1, *sizes][-3:]
    # Where the channel count stays the same, the moves cancel and nothing is copied.
    return _reshaped(flow, [channels, height, width], channel_last=True)


@as_dialect
@verb
def onnx_reshape(flow: Flow, /, shape: Annotated[Sequence[int], _shape_with_zeros]) -> Flow:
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
    own = fixed_sizes(flow.fixed_spec.shape)
    if 0 in shape[len(own) :]:
        raise TensorError(
            f"A 0 copies the size at its position, but a row has only {len(own)} axes. Give "
            "that size."
        )
    return _reshaped(flow, [size or own[axis] for axis, size in enumerate(shape)])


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
            .reorder_channels([axis for axis in sequence if axis in wanted])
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
            f"{what} takes the letters A, R, G and B, each at most once, not {quoted(value)}."
        )
    return letters

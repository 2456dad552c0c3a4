"""Pixels to the bytes of image files."""

from __future__ import annotations

from typing import Annotated, Literal

import numpy as np
import pyarrow as pa

from arrowshape.columns import groups
from arrowshape.columns.batch import Parts
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import FILES
from arrowshape.engine.flow import Flow
from arrowshape.engine.ops import Op, Out
from arrowshape.engine.steps import Step
from arrowshape.errors import RowError, TensorError, choices, quoted
from arrowshape.images import formats
from arrowshape.images.encoding import encoded
from arrowshape.support import parsing
from arrowshape.types.shapes import long_axes
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.arguments import Positive
from arrowshape.verbs.declaring import Arguments, verb_with
from arrowshape.verbs.image.resize import upright
from arrowshape.verbs.layout.moves import permute, reorder_channels
from arrowshape.verbs.layout.shapes import squeeze

_COLOURS = {
    name[:length]: name[0].upper()
    for name in ("red", "green", "blue", "alpha")
    for length in (1, None)
}


def _format(value: object, what: str) -> str:
    name = parsing.name(value, what).lower().removeprefix(".")
    if name not in formats.WRITTEN:
        raise TensorError(f"{what} cannot be {quoted(value)}. {choices(name, formats.WRITTEN)}")
    return formats.WRITTEN[name].lower()


def _takes_the_quality(arguments: Arguments) -> None:
    format, quality = arguments.values()
    if quality is not None and (format == "png" or quality > 100):
        raise TensorError("quality is from 1 to 100, and only for JPEG and WebP.")


@verb_with(check=_takes_the_quality)
def encode(
    flow: Flow,
    /,
    format: Annotated[Literal["png", "jpeg", "webp"], _format] = "png",
    *,
    quality: Positive | None = None,
) -> Flow:
    """Write each row as an image file's bytes, following its names and labels.

    It takes uint8, or uint16 for a grey PNG, and no null elements.

    Parameters
    ----------
    format
        Of these, only PNG keeps every value.
    quality
        From 1 to 100, for JPEG and WebP. By default, Pillow's.

    Examples
    --------
    >>> images.tensor.encode()[0][1:4]
    b'PNG'
    """
    for step in as_image(flow.spec):
        flow = step.verb.lower(flow, dict(step.arguments))
    spec, count = flow.spec, (*flow.spec.shape, 1)[2]
    is_deep_grey = (spec.value_type, count, format) == (pa.uint16(), 1, "png")
    if spec.value_type != pa.uint8() and not is_deep_grey:
        raise TensorError(
            "Files hold uint8, and grey PNGs also uint16. Bring the values to 0..255, then use "
            'cast("uint8"), or quantize to round them.'
        )
    if format == "jpeg" and count in (2, 4):
        raise TensorError("JPEG has no alpha. Drop it with reorder_channels, or write PNG.")
    return flow.then(FILES, Encoder(flow.column, formats.WRITTEN[format], quality))


def as_image(spec: TensorSpec) -> list[Step]:
    """Give the steps to HW grey, or to HWC that is grey, grey and alpha, RGB or RGBA."""
    channel = spec.channel_axis
    others = [axis for axis in range(len(spec.shape)) if axis != channel]
    plane = (
        others
        if len(others) == 2
        else [index for index in long_axes(spec.shape) if index != channel]
    )
    if len(plane) != 2:
        raise TensorError(
            f"An image has two axes, and perhaps one named C, but the column is {spec}. "
            "Declare it, as in retype((28, 28)) or retype(dims='HWC'), or crop the other axes to 1."
        )
    spare = [axis for axis in others if axis not in plane]
    order = (*spare, *upright(spec, plane), *([] if channel is None else [channel]))
    picks = [] if channel is None else [reorder_channels.step(_colour_order(spec, channel))]
    return [*picks, permute.step(order), *[squeeze.step(0)] * len(spare)]


def _colour_order(spec: TensorSpec, axis: int) -> tuple[int, ...]:
    count = spec.shape[axis]
    colours = [_COLOURS.get(label.casefold(), label) for label in spec.channels or ()]
    if set("RGB") <= set(colours):
        return tuple(colours.index(colour) for colour in "RGBA" if colour in colours)
    if count in (1, 3) or (count == 4 and not colours) or (count == 2 and colours[1:] == ["A"]):
        return tuple(range(count or 0))
    raise TensorError(
        f"{count or 'A variable number of'} channels labelled {quoted(spec.channels)} are neither "
        "grey nor RGB. Pick one or three with reorder_channels."
    )


class Encoder(Op):
    is_slow = True

    def __init__(self, source: ColumnType, format: str, quality: int | None) -> None:
        self._shape, self._format, self._quality = source.shape, format, quality

    def run(self, parts: Parts, out: Out = None) -> Rows:
        (batch,) = parts
        files = [b""] * len(batch)
        for rows, ((images, valid),) in groups.by_shape([batch], [self._shape]):
            for index, row in enumerate(rows.tolist()):
                if valid is not None and not valid[index].all():
                    raise RowError("has null elements. Use fill_null(value) first.", row)
                try:
                    files[row] = encoded(np.atleast_3d(images[index]), self._format, self._quality)
                except RowError as error:
                    error.row = row
                    raise
        return Rows(pa.array(files, pa.large_binary()), 1)

"""A contact sheet of a column, drawn as its names and labels declare it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrowshape import parsing
from arrowshape.buffers import flat
from arrowshape.columns.chunks import Column, chunks_of
from arrowshape.columns.recognize import encoding_of
from arrowshape.errors import TensorError, import_extra, shown
from arrowshape.steps.shapes import long_axes
from arrowshape.storage.lists import read
from arrowshape.transforms.pipeline import Pipeline
from arrowshape.types.spec import TensorSpec, name_key

DEFAULT_ROWS = 16

_SIDE = 224
_GAP = 4
_BACKGROUND, _NULL = (255, 255, 255), (208, 208, 208)
_COLOURS = {
    "r": "R",
    "red": "R",
    "g": "G",
    "green": "G",
    "b": "B",
    "blue": "B",
    "a": "A",
    "alpha": "A",
}


def contact_sheet(column: Column, rows: int = DEFAULT_ROWS) -> Any:
    """Draw the first rows in a grid, as a Pillow image."""
    images = import_extra("PIL.Image", "preview")
    spec = encoding_of(column).spec()
    to_pixels = _as_height_width_colour(spec)
    shown_rows = to_pixels(column[: parsing.positive(rows, "rows")])
    if len(shown_rows) == 0:
        raise TensorError("The column has no rows to show.")
    encoding = encoding_of(shown_rows)
    shape = encoding.spec().shape
    parts = [read(chunk, encoding) for chunk in chunks_of(shown_rows)]
    valid = np.concatenate([part.valid() for part in parts])
    values = np.concatenate([part.to_numpy(np.nan) for part in parts]).reshape(-1, *shape)
    pixels = _as_bytes(values, stretch=flat.NUMPY_TYPES[spec.value_type] != np.uint8)

    zoom = _SIDE / max(shape[:2])
    zoom = math.floor(zoom) if zoom >= 1 else zoom
    height, width = (max(1, round(size * zoom)) for size in shape[:2])
    across = math.ceil(math.sqrt(len(pixels)))
    down = math.ceil(len(pixels) / across)
    sheet = images.new(
        "RGB", (across * (width + _GAP) + _GAP, down * (height + _GAP) + _GAP), _BACKGROUND
    )
    resampling = images.Resampling.NEAREST if zoom >= 1 else images.Resampling.BOX
    for index, row in enumerate(pixels):
        picture = (
            images.fromarray(row[..., 0] if shape[2] == 1 else row)
            if valid[index]
            else images.new("RGB", (1, 1), _NULL)
        )
        picture = picture.convert("RGBA").resize((width, height), resampling)
        line, place = divmod(index, across)
        sheet.paste(
            picture, (_GAP + place * (width + _GAP), _GAP + line * (height + _GAP)), picture
        )
    return sheet


def _as_height_width_colour(spec: TensorSpec) -> Pipeline:
    """Give the pipeline to float pixels that are grey, grey and alpha, RGB or RGBA."""
    channel = spec.channel_axis
    others = [axis for axis in range(len(spec.shape)) if axis != channel]
    plane = others if len(others) == 2 else [axis for axis in long_axes(spec) if axis != channel]
    if len(plane) != 2:
        raise TensorError(
            f"A picture has two axes, and perhaps one named C, but the column is {spec}. "
            "Declare it, as in retype((28, 28)) or retype(dims='HWC'), or crop the other axes to 1."
        )
    keys = [name_key(spec.dims[axis]) if spec.dims else "" for axis in plane]
    if keys[0] in ("w", "width", "x") or keys[1] in ("h", "height", "y"):
        plane.reverse()
    order = [*plane, *(axis for axis in range(len(spec.shape)) if axis not in plane)]
    pipeline = (
        Pipeline() if channel is None else Pipeline().reorder_channels(_colour_order(spec, channel))
    )
    return (
        pipeline.permute(order)
        .flatten()
        .retype([*(spec.shape[axis] for axis in plane), -1])
        .cast("float64")
    )


def _colour_order(spec: TensorSpec, axis: int) -> list[int]:
    count = spec.shape[axis]
    colours = [_COLOURS.get(label.casefold(), label) for label in spec.channels or ()]
    if set("RGB") <= set(colours):
        return [colours.index(colour) for colour in "RGBA" if colour in colours]
    if count in (1, 3) or (count == 4 and not colours) or (count == 2 and colours[1:] == ["A"]):
        return list(range(count))
    raise TensorError(
        f"{count} channels labelled {shown(spec.channels)} are neither grey nor RGB. "
        "Pick one or three with reorder_channels."
    )


def _as_bytes(values: NDArray[Any], *, stretch: bool) -> NDArray[np.uint8]:
    """Stretch the rows' common range to 0..255, unless it seems to be 0..1 or 0..255."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if stretch and len(finite) else (0, 255)
    if low >= 0 and (high <= 1 or 32 <= high <= 255):
        low, high = 0, 1 if high <= 1 else 255
    scaled = (values / 2 - low / 2) / ((high / 2 - low / 2) or 1) * 255  # Halves cannot overflow.
    return np.asarray(np.nan_to_num(scaled).clip(0, 255).round(), np.uint8)

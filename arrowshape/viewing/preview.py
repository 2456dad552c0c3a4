"""A contact sheet of a column, drawn as its names and labels declare it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrowshape.columns.chunks import Column
from arrowshape.columns.ndarray import iter_numpy
from arrowshape.columns.recognize import column_type
from arrowshape.columns.storage.binary import Bytes
from arrowshape.columns.storage.plain import Struct
from arrowshape.errors import TensorError, printable, quoted
from arrowshape.pipeline import Pipeline, pipeline_of
from arrowshape.support import parsing
from arrowshape.support.arrays import Array, DType
from arrowshape.types.value_types import NUMPY_TYPES
from arrowshape.verbs.image.encode import as_image

DEFAULT_ROWS = 16

_SIDE = 224
_GAP = 4
_CAPTION = 16
_BACKGROUND, _NULL, _TEXT = (255, 255, 255), (208, 208, 208), (0, 0, 0)
_NORMALISED_REACH = 2.7
"""Black and white lie within this of zero, by the usual means and deviations."""
_MOST_CLASSES = 32

Pixels = Array | None
"""One row as HWC floats, or `None` if it is null or empty."""


def contact_sheet(
    column: Column,
    rows: int = DEFAULT_ROWS,
    captions: Any = None,
    value_range: Sequence[float] | None = None,
) -> Any:
    """Draw the first rows in a grid, as a Pillow image."""
    from PIL import Image, ImageDraw

    first = column[: parsing.positive(rows, "rows")]
    images, dtype = _images(first)
    if not images:
        raise TensorError("The column has no rows to show.")
    texts = None if captions is None else _captions(captions, len(images))
    low, high = _guessed_range(images, dtype) if value_range is None else _range(value_range)
    drawn = [None if image is None else _drawn(image, low, high) for image in images]

    sizes = [image.size for image in drawn if image] or [(_SIDE, _SIDE)]
    width, height = map(max, zip(*sizes, strict=True))
    pitch = width + _GAP, height + _GAP + _CAPTION * bool(texts)
    across = math.ceil(math.sqrt(len(drawn)))
    down = math.ceil(len(drawn) / across)
    sheet = Image.new("RGB", (across * pitch[0] + _GAP, down * pitch[1] + _GAP), _BACKGROUND)
    for index, drawing in enumerate(drawn):
        left, top = _GAP + index % across * pitch[0], _GAP + index // across * pitch[1]
        drawing = drawing or Image.new("RGBA", (width, height), _NULL)
        sheet.paste(drawing, (left, top), drawing)
        if texts:
            strip = Image.new("RGB", (width, _CAPTION), _BACKGROUND)
            ImageDraw.Draw(strip).text((0, 2), texts[index], _TEXT)
            sheet.paste(strip, (left, top + height))
    return sheet


def _images(column: Column) -> tuple[list[Pixels], DType]:
    """Give each row as HWC floats of at most a cell's size, and the type that they had."""
    source = column_type(column)
    holds_files = isinstance(source.storage, Struct) and source.storage.holds_image_files
    pipeline = Pipeline()
    if holds_files or (isinstance(source.storage, Bytes) and source.stored is None):
        pipeline = pipeline.decode(channels="RGBA")
    spec = pipeline.output_spec(column)
    pipeline = pipeline.then(pipeline_of(*as_image(spec)))
    if spec.value_type not in NUMPY_TYPES:
        raise TensorError(f"An image holds numbers, but the column is {spec}.")
    pipeline = pipeline.cast("float64").fill_null(math.nan)
    images: list[Pixels] = []
    for row in range(len(column)):  # One at a time, since photos may be large.
        (image,) = iter_numpy(pipeline(column[row : row + 1]))
        images.append(_shrunk(np.atleast_3d(image)) if image is not None and image.size else None)
    return images, NUMPY_TYPES[spec.value_type]


def _shrunk(image: Array) -> Array:
    if max(image.shape[:2]) <= _SIDE:
        return image
    shrink = Pipeline().retype(dims="HWC").resize(longest=_SIDE, filter="box")
    return np.asarray(shrink(image[None])[0])


def _drawn(values: Array, low: float, high: float) -> Any:
    from PIL import Image

    scaled = (values / 2 - low / 2) / (high / 2 - low / 2) * 255  # Halves cannot overflow.
    pixels = np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGBA")
    zoom = _SIDE // max(image.size)
    return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)


def _guessed_range(images: Sequence[Pixels], dtype: DType) -> tuple[float, float]:
    """Guess which values are black and white: bytes, a class mask, 0 to 1, or normalised."""
    present = [image for image in images if image is not None]
    finite = np.concatenate([np.zeros(0), *(row[np.isfinite(row)] for row in present)])
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0, 1)
    is_grey = all(row.shape[2] == 1 for row in present)
    if dtype.kind != "f" and low >= 0 and high <= 255:
        is_mask = is_grey and high < _MOST_CLASSES
        return 0, max(high, 1) if is_mask or dtype.kind == "b" else 255
    if low >= 0 and (high <= 1 or _MOST_CLASSES <= high <= 255):
        return 0, 1 if high <= 1 else 255
    # A dark photo is all below zero once normalised, and stretching it would make it bright.
    if dtype.kind == "f" and not is_grey and max(-low, high) <= _NORMALISED_REACH:
        reach = 1 if max(-low, high) <= 1 else 2.2
        return min(low, -reach), max(high, reach)
    return (low, high) if low < high else (low, low + max(1, abs(low)))


def _range(given: object) -> tuple[float, float]:
    ends = [
        parsing.number(end, "each end of value_range")
        for end in parsing.items(given, "value_range")
    ]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise TensorError(f"value_range must be (low, high), with low < high, not {quoted(given)}.")
    return ends[0], ends[1]


def _captions(given: Any, count: int) -> list[str]:
    listed = parsing.items(given[:count] if parsing.is_list(given) else given, "captions")
    if len(listed) < count:
        raise TensorError(f"There are {len(listed)} captions for {count} rows. Give one for each.")
    return ["" if caption is None else printable(str(caption)[:100]) for caption in listed]

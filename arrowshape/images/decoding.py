"""A file's bytes to pixels, as Pillow gives them.

Ordinary JPEGs and PNGs take a quick path, which may only ever agree with Pillow. Any other file
goes to Pillow, or for some TIFFs to tifffile. Where Pillow would fill in lost data or clip deep
values, the file is converted with care or is refused as a `BadImage`.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import numpy as np

from arrowshape.images import formats, jpeg, png
from arrowshape.images.channels import held_in, in_channels, of_deep_colours
from arrowshape.images.tiff import Tiff, orientation_of
from arrowshape.images.wanted import BadImage, Wanted, explained
from arrowshape.support.arrays import Array

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_ORIENTATION = 0x0112
_AV1_SETTINGS = re.compile(rb"av1C..(.)", re.DOTALL)
_UNDO = {6: 8, 8: 6}
"""The orientation that undoes each. The rest undo themselves."""


def decoded(data: memoryview, wanted: Wanted) -> Array:
    """Give HWC or THWC pixels. Unless they are few, this thread's next call may overwrite them."""
    if not data:
        raise BadImage("holds no bytes, and a path is never opened")
    pixels, may_be_turned = None, False
    if wanted.quick_channels and data[0] == 0x89:
        pixels = png.decoded_quickly(data, wanted)
    elif wanted.quick_channels and wanted.channels:
        pixels, may_be_turned = jpeg.decoded_quickly(data, wanted.channels)
    if pixels is not None and not (wanted.orient and may_be_turned):
        return wanted.widened(pixels)
    format = formats.format_of(bytes(data[:16]))
    try:
        if pixels is not None:
            with _opened(data) as image:
                return _turned(wanted.widened(pixels), _orientation(image))
        frames = _of_tiff(data, wanted) if format == "TIFF" else _by_pillow(data, wanted)
        return np.stack(list(frames)) if wanted.frames == "all" else next(frames)
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins raise all manner of things on damaged files.
        raise explained(error, format or "image") from error


def declared_shape(data: memoryview, wanted: Wanted) -> tuple[int, ...]:
    """Read from a file's header the shape that it will have. A bad file has no pixels."""
    size = jpeg.size_in_header(data) or png.size_in_header(data)
    try:
        if size and wanted.quick_channels:
            shape = (1, *size, 0)
        elif formats.format_of(bytes(data[:16])) == "TIFF":
            shape = Tiff(data, wanted).shape
        else:
            with _opened(data) as image:
                shape = (
                    _frame_count(image, wanted),
                    image.height,
                    image.width,
                    len(image.getbands()),
                )
    except Exception:  # Decoding it will say what is wrong.
        shape = 0, 0, 0, 0
    return (*shape[wanted.frames != "all" : 3], len(wanted.channels or "") or shape[3])


class _Whole(io.BytesIO):
    """Fails at the end of the data, where Pillow may have been told to make up the rest."""

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if size and size > 0 and not data:
            raise BadImage("is cut short")
        return data


def _opened(data: memoryview) -> ImageFile:
    from PIL import Image, UnidentifiedImageError
    from PIL.ImageFile import LOAD_TRUNCATED_IMAGES as is_lenient

    if png.size_in_header(data):
        data = png.without_packed_notes(data)
    try:
        image = Image.open((_Whole if is_lenient else io.BytesIO)(data), formats=formats.READ)
    except UnidentifiedImageError:
        if (format := formats.format_of(bytes(data[:16]))) in Image.OPEN:
            Image.OPEN[format][0](io.BytesIO(data), "")  # It raises what `open` swallowed.
        raise BadImage(f"is none of {', '.join(formats.READ)}") from None
    except Image.DecompressionBombError as error:
        raise BadImage(f"declares too many pixels ({error})") from None
    Wanted().check_size(1, image.height, image.width, 1)
    if is_lenient and image.format == "PNG":
        Image.open(io.BytesIO(data), formats=["PNG"]).verify()
    return image


def _of_tiff(data: memoryview, wanted: Wanted) -> Iterator[Array]:
    file = Tiff(data, wanted)
    with ExitStack() as stack:
        image = None
        for page in file.pages:
            orientation = orientation_of(page)
            if not file.is_for_pillow(page):
                for frame in file.frames_of(page):
                    yield _turned(frame, orientation if wanted.orient else 1)
                continue
            image = image or stack.enter_context(_opened(data))
            image.seek(page.index)
            image.load()
            # Pillow turns a TIFF as it loads it, whether asked or not.
            undo = 1 if wanted.orient else _UNDO.get(orientation, orientation)
            yield _turned(_converted(image, data, wanted), undo)


def _frame_count(image: ImageFile, wanted: Wanted) -> int:
    # An MPO's other images are previews and depth maps.
    is_animated = wanted.frames == "all" and image.format != "MPO"
    return getattr(image, "n_frames", 1) if is_animated else 1


def _by_pillow(data: memoryview, wanted: Wanted) -> Iterator[Array]:
    with _opened(data) as image:
        count = _frame_count(image, wanted)
        wanted.check_size(count, image.height, image.width, len(image.getbands()))
        if image.format == "PNG":
            png.load_whole(image, data)
        for frame in range(count):
            image.seek(frame)
            image.load()
            if image.format in ("JPEG", "MPO"):
                jpeg.check_whole(data)
            pixels = _converted(image, data, wanted)
            yield _turned(pixels, _orientation(image)) if wanted.orient else pixels


def _converted(image: ImageFile, data: memoryview, wanted: Wanted) -> Array:
    bits = png.bit_depth(data) or 8
    if wanted.channels == "P":
        if image.mode not in ("P", "PA", "L", "LA", "1") and not image.mode.startswith("I"):
            raise BadImage(
                f"holds {image.mode} values, not a palette's indices or grey class numbers"
            )
        return held_in(wanted.dtype, np.atleast_3d(np.asarray(image))[..., :1], "class number")
    if wanted.channels and bits < 16:
        return wanted.widened(in_channels(image, wanted.channels, wanted.background))
    samples = _deep_png(image, data) if bits == 16 else np.atleast_3d(np.asarray(image))
    if wanted.channels:
        if (clear := image.info.get("transparency")) is not None:
            is_seen = (samples != clear).any(2)
            samples = np.dstack([samples, is_seen * np.uint16(0xFFFF)])
        return of_deep_colours(samples, wanted)
    if image.format == "AVIF" and (found := _AV1_SETTINGS.search(data)) and found[1][0] & 0x40:
        raise BadImage("has more than 8 bits, of which only the colours can be read")
    if image.mode == "L" and bits < 8:
        samples = samples >> (8 - bits)  # Pillow scales these.
    return held_in(wanted.dtype, samples)


def _deep_png(image: ImageFile, data: memoryview) -> Array:
    """Pillow keeps only the high bytes of 16-bit colour, so it is asked again for the low ones."""
    high = np.atleast_3d(np.asarray(image)).astype(np.uint16)
    if high.shape[2] == 1:
        return high
    with _opened(data) as again:
        (tile,) = again.tile
        is_grey = tile.args == "LA;16B"
        again.tile = [tile._replace(args="RGBA" if is_grey else f"{again.mode};16L")]
        low = np.asarray(again)
    return np.asarray(low.view(">u2").astype(np.uint16) if is_grey else high << 8 | low)


def _orientation(image: ImageFile) -> int:
    with suppress(Exception):  # A bad tag means upright.
        return range(9).index(image.getexif().get(_ORIENTATION, 1)) or 1
    return 1


def _turned(pixels: Array, orientation: int) -> Array:
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::down, ::across]

"""TIFF: tifffile finds the pages, and reads those that Pillow cannot, or would misread."""

from __future__ import annotations

import io
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from arrowshape.images.channels import held_in, in_channels, of_deep_colours
from arrowshape.images.errors import BadImage
from arrowshape.images.wanted import Wanted
from arrowshape.support.arrays import Array

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_COLOURS = {
    _WHITE_IS_ZERO: 1,
    _BLACK_IS_ZERO: 1,
    _PALETTE: 1,
    _RGB: 3,
    _YCBCR: 3,
    _LAB: 3,
    _CMYK: 4,
}
_UNSIGNED = _UNCOMPRESSED = _INTERLEAVED = 1
_PREMULTIPLIED, _ALPHA = 1, 2
_JPEG, _ORIENTATION = 7, 274
_MOST_PAGES = 1 << 16


class Tiff:
    """The pages that are wanted, from the file's headers alone."""

    def __init__(self, data: memoryview, wanted: Wanted) -> None:
        import tifffile

        self._wanted, self._data = wanted, data
        self._file = tifffile.TiffFile(io.BytesIO(data))
        self._first = first = self._file.pages[0]
        pages = islice(self._file.pages, 1, 1 if wanted.frames == "first" else _MOST_PAGES + 1)
        self._pages = [first, *(each for each in pages if not _is_preview(each, first))]
        if len(self._pages) > _MOST_PAGES:
            raise BadImage(f"has more pages than the limit of {_MOST_PAGES:,}")
        count = sum(each.imagedepth for each in self._pages)
        # ImageJ and tifffile may write one header for a whole stack.
        is_described = (
            count == 1 and (first.is_imagej or first.is_shaped) and wanted.frames != "first"
        )
        self._has_one_header = is_described and self._file.series[0].size > first.size
        if self._has_one_header:
            count = self._file.series[0].size // first.size
        if count > 1 and wanted.frames is None:
            raise BadImage(f'is a stack of {count:,} pages; frames="all" or "first" reads it')
        self.shape = count, first.imagelength, first.imagewidth, first.samplesperpixel
        wanted.check_size(*self.shape)
        wanted.check_size(1, first.tilelength * first.tiledepth, first.tilewidth, self.shape[3])
        if any(_form(each) != _form(first) for each in self._pages):
            raise BadImage('has pages of different sizes or types; frames="first" reads one')

    @property
    def pages_for_pillow(self) -> list[int]:
        """Give the pages' numbers if they are ordinary pictures, whose conversion is Pillow's."""
        page = self._first
        extra = page.samplesperpixel - _COLOURS.get(page.photometric, -1)
        is_ordinary = (
            page.sampleformat == _UNSIGNED
            and np.max(page.bitspersample) <= 8
            and (page.planarconfig == _INTERLEAVED or page.samplesperpixel == 1)
            and (extra == 0 or (extra == 1 and (self._has_alpha or page.photometric == _RGB)))
            and not (page.photometric == _YCBCR and page.compression == _UNCOMPRESSED)
            and page.compression.name in _PILLOWS_CODECS
            and page.imagedepth == 1
        )
        is_pillows = is_ordinary and self._wanted.channels and not self._has_one_header
        return [each.index for each in self._pages] if is_pillows else []

    @property
    def orientation(self) -> int:
        found = self._first.tags.valueof(_ORIENTATION, 1)
        return int(found) if found in range(1, 9) else 1

    def frames(self) -> Iterator[Array]:
        """Read the pages with tifffile, as they are stored."""
        for page in self._pages:
            pieces = zip(page.dataoffsets, page.databytecounts, strict=True)
            if any(start + count > len(self._data) for start, count in pieces):
                raise BadImage("is cut short")
            stored = (self._file.series[0] if self._has_one_header else page).asarray(maxworkers=1)
            planes, _, height, width, interleaved = page.shaped
            stack = np.moveaxis(stored.reshape(-1, *page.shaped), 1, -1)
            stack = stack.reshape(-1, height, width, planes * interleaved)
            yield from map(self._converted, stack[:1] if self._wanted.frames == "first" else stack)

    @property
    def _has_alpha(self) -> bool:
        return self._first.extrasamples[:1] in ((_PREMULTIPLIED,), (_ALPHA,))

    def _converted(self, samples: Array) -> Array:
        from PIL import Image

        page, wanted, bands = self._first, self._wanted, samples.shape[2]
        if wanted.channels is None:
            return held_in(wanted.dtype, samples)
        kind = _RGB if (page.photometric, page.compression) == (_YCBCR, _JPEG) else page.photometric
        count = _COLOURS.get(kind, 0) + self._has_alpha
        if kind != _RGB and bands != count:
            raise BadImage(f"has {bands} bands that are not colours; channels=None reads them")
        if wanted.channels == "P":
            if _COLOURS[kind] != 1:
                raise BadImage("holds colours, not a palette's indices or grey class numbers")
            return held_in(wanted.dtype, samples[..., :1], "class number")
        if samples.dtype.kind not in "ub" or samples.itemsize > 2:
            raise BadImage(
                "has signed, 32-bit or float samples, which have no one 8-bit value; "
                "channels=None reads them"
            )
        samples = _at_full_range(samples[..., :count], page.bitspersample)
        if kind == _PALETTE and count == 1:
            indices = samples[..., 0] >> (8 * samples.itemsize - page.bitspersample)
            samples, kind = page.colormap.T[indices], _RGB
        if kind == _CMYK and count == 4 and (samples.itemsize == 1 or wanted.dtype == np.uint8):
            inks = (samples >> 8 * (samples.itemsize - 1)).astype(np.uint8)
            image = Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes())
            return wanted.widened(in_channels(image, wanted.channels))
        if kind not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            raise BadImage(f"holds {page.photometric.name} samples, which only channels=None reads")
        if kind == _WHITE_IS_ZERO:
            samples = np.dstack([~samples[..., :1], samples[..., 1:]])
        if page.extrasamples[:1] == (_PREMULTIPLIED,):
            samples = _straight(samples)
        if samples.itemsize == 2:
            return of_deep_colours(samples, wanted)
        image = Image.fromarray(samples[..., 0] if count == 1 else samples)
        return wanted.widened(in_channels(image, wanted.channels, wanted.background))


_PILLOWS_CODECS = frozenset(
    {"NONE", "CCITTRLE", "CCITTFAX3", "CCITTFAX4", "CCITT_T4", "CCITT_T6", "LZW", "OJPEG", "JPEG"}
    | {"ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "THUNDERSCAN"}
)


def _form(page: Any) -> object:
    return page.shaped, page.dtype, page.photometric


def _is_preview(page: Any, first: Any) -> bool:
    """Not every writer marks a thumbnail or a pyramid's level, but its proportions show it."""
    if page.subfiletype & 0b101:  # It is marked as reduced, or as a mask.
        return True
    scale = page.imagewidth / first.imagewidth
    return bool(scale <= 0.6 and abs(page.imagelength - scale * first.imagelength) <= 2)


def _at_full_range(samples: Array, bits: int) -> Array:
    """Repeat a value's bits until they fill its type, as 12 bits do not fill 16."""
    samples = samples.view(np.uint8) if samples.dtype == bool else samples
    spare = 8 * samples.itemsize - bits
    full = samples << spare
    for shift in range(bits, spare + bits, bits):
        full |= (samples << spare) >> shift
    return full


def _straight(samples: Array) -> Array:
    white, alpha = np.iinfo(samples.dtype).max, samples[..., -1:]
    colours = samples[..., :-1] * np.uint32(white) // np.maximum(alpha, 1)
    return np.dstack([np.minimum(colours, white).astype(samples.dtype), alpha])

"""TIFF files. tifffile finds the pages, and reads those that Pillow cannot or would misread.

Each page is an image of its own, with its own palette, compression and orientation.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from arrowshape.images.channels import held_in, in_channels, of_deep_colours
from arrowshape.images.wanted import BadImage, Wanted
from arrowshape.support.arrays import Array
from arrowshape.support.limits import MAX_TIFF_PAGES

_COLOUR_BANDS = {
    "MINISWHITE": 1,
    "MINISBLACK": 1,
    "PALETTE": 1,
    "RGB": 3,
    "YCBCR": 3,
    "CIELAB": 3,
    "SEPARATED": 4,
}
"""By tifffile's name for a page's photometric interpretation."""
_PILLOWS_CODECS = frozenset(
    {"NONE", "CCITTRLE", "CCITTFAX3", "CCITTFAX4", "CCITT_T4", "CCITT_T6", "LZW", "OJPEG", "JPEG"}
    | {"ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "THUNDERSCAN"}
)
_UNSIGNED = _INTERLEAVED = 1
_PREMULTIPLIED, _ALPHA = 1, 2


class Tiff:
    """The pages that are wanted, from the file's headers alone."""

    def __init__(self, data: memoryview, wanted: Wanted) -> None:
        import tifffile

        self._wanted, self._data = wanted, data
        self._file = tifffile.TiffFile(io.BytesIO(data))
        self.pages = self._wanted_pages()
        first = self.pages[0]
        count = sum(page.imagedepth for page in self.pages)
        # ImageJ and tifffile may write one header for a whole stack.
        self._stack = None
        if wanted.frames != "first" and (first.is_imagej or first.is_shaped):
            if count == 1 and self._file.series[0].size > first.size:
                self._stack = self._file.series[0]
                count = self._stack.size // first.size
            if (self._file.imagej_metadata or {}).get("images", 1) > count * first.samplesperpixel:
                raise BadImage("is cut short")
        if count > 1 and wanted.frames is None:
            raise BadImage(f'is a stack of {count:,} pages; frames="all" or "first" reads it')
        self.shape = count, first.imagelength, first.imagewidth, first.samplesperpixel
        wanted.check_size(*self.shape)
        for page in self.pages:
            wanted.check_size(1, page.tilelength * page.tiledepth, page.tilewidth, self.shape[3])
            if self._form(page) != self._form(first):
                raise BadImage('has pages of different sizes or types; frames="first" reads one')

    def _wanted_pages(self) -> list[Any]:
        listed = islice(self._file.pages, MAX_TIFF_PAGES + 1)
        full_size = (page for page in listed if not (page.is_reduced or page.is_mask))
        pages = list(islice(full_size, 1 if self._wanted.frames == "first" else None))
        if self._wanted.frames != "first":
            if len(self._file.pages) > MAX_TIFF_PAGES:
                raise BadImage(f"has more pages than the limit of {MAX_TIFF_PAGES:,}")
            # tifffile ends the list quietly where a page points past the end of the file.
            layout, last_pointer = self._file.tiff, self._file.pages.next_page_offset
            if struct.unpack_from(layout.offsetformat, self._data, last_pointer) != (0,):
                raise BadImage('is cut short before a later page; frames="first" reads one')
        return pages or [self._file.pages.first]

    def _form(self, page: Any) -> object:
        is_turned = self._wanted.orient and orientation_of(page) > 4
        size = page.imagelength, page.imagewidth
        return size[::-1] if is_turned else size, page.samplesperpixel, page.dtype, page.photometric

    def is_for_pillow(self, page: Any) -> bool:
        """Tell whether it is an ordinary image, whose pixels are to be exactly Pillow's."""
        colours = _name(page.photometric)
        extra_bands = page.samplesperpixel - _COLOUR_BANDS.get(colours, -1)
        has_ordinary_samples = (
            page.sampleformat == _UNSIGNED
            and np.max(page.bitspersample) <= 8
            and (extra_bands == 0 or (extra_bands == 1 and (_has_alpha(page) or colours == "RGB")))
            and not (colours == "PALETTE" and _has_8_bit_palette(page))
        )
        has_ordinary_layout = (
            (page.planarconfig == _INTERLEAVED or page.samplesperpixel == 1)
            and page.imagedepth == 1
            and self._stack is None
            and all(page.databytecounts)  # A sparse file leaves out its empty tiles.
            and not (self._file.is_bigtiff and self._file.byteorder == ">")
        )
        codec = _name(page.compression)
        has_ordinary_codec = codec in _PILLOWS_CODECS and (colours, codec) != ("YCBCR", "NONE")
        is_ordinary = has_ordinary_samples and has_ordinary_layout and has_ordinary_codec
        return bool(is_ordinary and self._wanted.channels)

    def frames_of(self, page: Any) -> Iterator[Array]:
        """Read a page with tifffile, as it is stored. One page may hold a volume or a stack."""
        segments = zip(page.dataoffsets, page.databytecounts, strict=True)
        if any(start + count > len(self._data) for start, count in segments):
            raise BadImage("is cut short")
        stored = (page if self._stack is None else self._stack).asarray(maxworkers=1)
        planes, _, height, width, interleaved = page.shaped
        frames = np.moveaxis(stored.reshape(-1, *page.shaped), 1, -1)
        frames = frames.reshape(-1, height, width, planes * interleaved)
        for samples in frames[:1] if self._wanted.frames == "first" else frames:
            yield _converted(samples, page, self._wanted)


def orientation_of(page: Any) -> int:
    found = page.tags.valueof("Orientation", 1)
    return int(found) if found in range(1, 9) else 1


def _name(constant: Any) -> str:
    """tifffile gives a plain number where it knows no name."""
    return str(getattr(constant, "name", constant))


def _has_alpha(page: Any) -> bool:
    return page.extrasamples[:1] in ((_PREMULTIPLIED,), (_ALPHA,))


def _has_8_bit_palette(page: Any) -> bool:
    """Its values should have 16 bits, but some writers give 8. libtiff tells them apart thus."""
    return bool(page.colormap.max() < 256)


def _converted(samples: Array, page: Any, wanted: Wanted) -> Array:
    from PIL import Image

    if wanted.channels is None:
        return held_in(wanted.dtype, samples)
    colours, bands = _name(page.photometric), samples.shape[2]
    if (colours, _name(page.compression), bands) == ("YCBCR", "JPEG", 3):
        if page.planarconfig != _INTERLEAVED:  # Otherwise the JPEG decoder has converted them.
            samples = np.asarray(_image_in("YCbCr", samples).convert("RGB"))
        colours = "RGB"
    count = _COLOUR_BANDS.get(colours, 0) + _has_alpha(page)
    if colours != "RGB" and bands != count:
        raise BadImage(f"has {bands} bands that are not colours; channels=None reads them")
    if wanted.channels == "P":
        if _COLOUR_BANDS[colours] != 1:
            raise BadImage("holds colours, not a palette's indices or grey class numbers")
        return held_in(wanted.dtype, samples[..., :1], "class number")
    if samples.dtype.kind not in "ub" or samples.itemsize > 2:
        raise BadImage(
            "has signed, 32-bit or float samples, which have no one 8-bit value; "
            "channels=None reads them"
        )
    if (colours, count) == ("PALETTE", 1):
        samples, colours = _palette_of(page, wanted).take(samples[..., 0], axis=0), "RGB"
    else:
        samples = _at_full_range(samples[..., :count], page.bitspersample)
    if (colours, count) == ("SEPARATED", 4) and (samples.itemsize == 1 or wanted.dtype == np.uint8):
        inks = (samples >> 8 * (samples.itemsize - 1)).astype(np.uint8)
        return wanted.widened(in_channels(_image_in("CMYK", inks), wanted.channels))
    if colours not in ("MINISWHITE", "MINISBLACK", "RGB"):
        raise BadImage(f"holds {colours} samples, which only channels=None reads")
    if colours == "MINISWHITE":
        samples = np.dstack([~samples[..., :1], samples[..., 1:]])
    if page.extrasamples[:1] == (_PREMULTIPLIED,):
        samples = _straight(samples)
    if samples.itemsize == 2:
        return of_deep_colours(samples, wanted)
    image = Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    return wanted.widened(in_channels(image, wanted.channels, wanted.background))


def _image_in(mode: str, samples: Array) -> Any:
    from PIL import Image

    return Image.frombytes(mode, samples.shape[1::-1], samples.tobytes())


def _palette_of(page: Any, wanted: Wanted) -> Array:
    palette: Array = page.colormap.T
    if _has_8_bit_palette(page):
        return palette.astype(np.uint8)
    return (palette >> 8).astype(np.uint8) if wanted.dtype == np.uint8 else palette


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

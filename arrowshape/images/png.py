"""PNG files: a quick path for ordinary ones, and a check that no pixels were lost.

A PNG is a list of chunks, each a length, a kind, a body and a checksum. If the chunks show an
ordinary file, libspng decodes it without the GIL. On any doubt the quick path gives `None`, and
Pillow decodes. Pillow skips the pixels' checksums and accepts a file with too few lines, so
`load_whole` checks both.
"""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from arrowshape.images.channels import laid_on
from arrowshape.images.wanted import BadImage, Wanted
from arrowshape.kernels import spng
from arrowshape.support.arrays import Array
from arrowshape.support.checksums import crc32
from arrowshape.support.limits import MAX_PIXELS

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_HEADER = struct.Struct(">16sIIBB")
_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_CHUNK = struct.Struct(">I4s")
_CHECKSUM = struct.Struct(">I")
_FIRST_CHUNK = 33
_GREY, _RGB, _RGBA = 0, 2, 6
_BANDS = {_GREY: 1, _RGB: 3, _RGBA: 4}
_CHUNK_OVERHEAD_BYTES = 12
_TEXTS = frozenset({b"tEXt", b"zTXt", b"iTXt"})
_WITHOUT_EFFECT = frozenset(
    {b"pHYs", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"tIME", b"bKGD", b"sBIT"}
)
ORIENTING_TEXTS = (b"Raw ", b"XML:", b"exif", b"xmp\0")
"""How the keywords start under which Pillow looks for an orientation."""
_SIGNATURE_BYTES = 8
_HEADER_WITH_INTERLACING = struct.Struct(">16xIIBB2x?")
_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_PASSES = (
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
)
"""Adam7's first column and line, and its steps across and down."""
_MARK = 173
"""Any rare value. Where an image has it too, the file is unpacked again and its bytes counted."""
_PIECE_BYTES = 1 << 14


def size_in_header(data: memoryview) -> tuple[int, int] | None:
    if len(data) < _FIRST_CHUNK:
        return None
    start, width, height, _, _ = _HEADER.unpack_from(data)
    return (height, width) if start == _START else None


def bit_depth(data: memoryview) -> int | None:
    return _HEADER.unpack_from(data)[3] if size_in_header(data) else None


def decoded_quickly(data: memoryview, wanted: Wanted) -> Array | None:
    """Give the pixels if they are sure to be Pillow's, and to be upright."""
    if not (decode := _decoder()) or not (found := plain_header(data, wanted.quick_channels or "")):
        return None
    try:
        return _as_wanted(decode(data).reshape(*found[0], -1), wanted)
    except (RuntimeError, ValueError):
        return None


def plain_header(data: memoryview, channels: str) -> tuple[tuple[int, int], int] | None:
    """Give the size, and where the pixels' chunks start, if no other chunk bears on them."""
    kinds = {"L": (_GREY,), "RGBA": (_RGBA,)}.get(channels, _BANDS)
    try:
        start, width, height, depth, colour = _HEADER.unpack_from(data)
        if start != _START or depth != 8 or colour not in kinds or width * height > MAX_PIXELS:
            return None
        position, pixels_at = _FIRST_CHUNK, 0
        while True:
            length, kind = _CHUNK.unpack_from(data, position)
            # libspng stops at the last pixel, before their checksum.
            checksum = crc32()(data[position + 4 : position + 8 + length], 0)
            if checksum != _CHECKSUM.unpack_from(data, position + 8 + length)[0]:
                return None
            if kind == b"IDAT":
                pixels_at = pixels_at or position
            elif kind not in _WITHOUT_EFFECT and (
                kind not in _TEXTS or data[position + 8 : position + 12] in ORIENTING_TEXTS
            ):
                return ((height, width), pixels_at) if kind == b"IEND" and pixels_at else None
            position += length + _CHUNK_OVERHEAD_BYTES
    except struct.error:
        return None


def decoded_stack(
    data: Array, starts: Array, lengths: Array, wanted: Wanted
) -> tuple[Array, Array] | None:
    """Decode files that share a plain header, and mark those whose pixels can be trusted."""
    first = data[starts[0] : starts[0] + lengths[0]].data
    if not (found := plain_header(first, wanted.quick_channels or "")):
        return None
    size, pixels_at = found
    pixels = np.empty((len(starts), *size, _BANDS[_HEADER.unpack_from(first)[-1]]), np.uint8)
    if (is_sound := spng.decode_all(data, starts, lengths, pixels)) is None:
        return None
    # Only one chunk of pixels, and the empty one that ends the file, may follow the header.
    chunks = data.take((starts + pixels_at)[:, None] + np.arange(8), mode="clip").view(">u4")
    ends = data[(starts + lengths - 8)[:, None] + np.arange(4)].view("S4")[:, 0]
    is_sound &= chunks[:, 0] == lengths - pixels_at - 2 * _CHUNK_OVERHEAD_BYTES
    is_sound &= (chunks[:, 1] == int.from_bytes(b"IDAT")) & (ends == b"IEND")
    return _as_wanted(pixels, wanted), is_sound


def _as_wanted(pixels: Array, wanted: Wanted) -> Array:
    pixels, channels = laid_on(wanted.background, pixels), wanted.quick_channels or ""
    if pixels.shape[-1] == 1:
        return pixels.repeat(len(channels), -1)
    return pixels[..., 2::-1] if channels == "BGR" else pixels[..., : len(channels)]


@cache
def _decoder() -> Any:
    try:
        from imagecodecs import SPNG, spng_decode
    except ImportError:  # It has no wheel for every platform.
        return None
    return spng_decode if SPNG.available else None


def without_packed_notes(data: memoryview) -> memoryview:
    """Pillow refuses a profile or a text that unpacks past 1 MB, though neither bears on pixels."""
    kept, end = [], 0
    for kind, start, stop in _chunks(data):
        if (
            kind in (b"iCCP", b"zTXt", b"iTXt")
            and data[start : start + 4] not in ORIENTING_TEXTS
            and _has_valid_checksum(data, start, stop)
        ):
            kept.append(data[end : start - 8])
            end = stop + 4
    return memoryview(b"".join([*kept, data[end:]])) if kept else data


def load_whole(image: ImageFile, data: memoryview) -> None:
    """Pillow leaves the lines that a file lacks unwritten, so the last to be read is marked."""
    from PIL import Image

    _check_checksums(data)
    width, height, depth, colour, is_interlaced = _HEADER_WITH_INTERLACING.unpack_from(data)
    place = 0, max(height - 1 - (is_interlaced and height % 2), 0)
    image.im = canvas = Image.new(image.mode, image.size, None).im
    canvas.putpixel(place, _MARK)
    mark = canvas.getpixel(place)
    image.load()
    if image.im.getpixel(place) != mark and not (is_interlaced and height == 1):
        return
    needed = sum(
        len(range(top, height, down)) * (math.ceil(count * depth * _SAMPLES[colour] / 8) + 1)
        for left, top, across, down in (_PASSES if is_interlaced else [(0, 0, 1, 1)])
        if (count := len(range(left, width, across)))
    )
    if not _unpacks_to(data, needed):
        raise BadImage(f"has fewer than the {height} lines that it declares")


def _check_checksums(data: memoryview) -> None:
    """Pillow skips the checksums of the pixels. Some writers get only the outer one wrong."""
    pieces = [(start, stop) for kind, start, stop in _chunks(data) if kind == b"IDAT"]
    if all(_has_valid_checksum(data, *piece) for piece in pieces):
        return
    stream = zlib.decompressobj()
    with suppress(zlib.error):
        for start, stop in pieces:
            for position in range(start, stop, _PIECE_BYTES):
                stream.decompress(data[position : min(position + _PIECE_BYTES, stop)])
    if not stream.eof:
        raise BadImage("is cut short or damaged (its pixels fail their checksum)")


def _has_valid_checksum(data: memoryview, start: int, stop: int) -> bool:
    return zlib.crc32(data[start - 4 : stop]).to_bytes(4) == data[stop : stop + 4]


def _unpacks_to(data: memoryview, needed: int) -> bool:
    stream = zlib.decompressobj()
    for kind, start, stop in _chunks(data):
        for position in range(start, stop, _PIECE_BYTES) if kind == b"IDAT" else ():
            needed -= len(
                stream.decompress(data[position : min(position + _PIECE_BYTES, stop)], needed)
            )
            if not needed:
                return True
    return False


def _chunks(data: memoryview) -> Iterator[tuple[bytes, int, int]]:
    """Give each one's kind, and where its content starts and stops."""
    position = _SIGNATURE_BYTES
    while position + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        yield kind, position + 8, position + 8 + length
        position += length + 12

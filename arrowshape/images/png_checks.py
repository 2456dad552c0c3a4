"""What Pillow overlooks in a PNG, and what it refuses for no good reason."""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from arrowshape.images.errors import BadImage
from arrowshape.images.png import ORIENTING_TEXTS

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_SIGNATURE_BYTES = 8
_HEADER = struct.Struct(">16xIIBB2x?")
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
"""Any rare value. Where a picture has it too, the file is unpacked again and its bytes counted."""
_PIECE_BYTES = 1 << 14


def without_packed_notes(data: memoryview) -> memoryview:
    """Pillow refuses a profile or a text that unpacks past 1 MB, though neither bears on pixels."""
    kept, end = [], 0
    for kind, start, stop in _chunks(data):
        if (
            kind in (b"iCCP", b"zTXt", b"iTXt")
            and data[start : start + 4] not in ORIENTING_TEXTS
            and _has_its_sum(data, start, stop)
        ):
            kept.append(data[end : start - 8])
            end = stop + 4
    return memoryview(b"".join([*kept, data[end:]])) if kept else data


def load_whole(image: ImageFile, data: memoryview) -> None:
    """Pillow leaves the lines that a file lacks unwritten, so the last to be read is marked."""
    from PIL import Image

    _check_sums(data)
    width, height, depth, colour, is_interlaced = _HEADER.unpack_from(data)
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


def _check_sums(data: memoryview) -> None:
    """Pillow skips the checksums of the pixels. Some writers get only the outer one wrong."""
    pieces = [(start, stop) for kind, start, stop in _chunks(data) if kind == b"IDAT"]
    if all(_has_its_sum(data, *each) for each in pieces):
        return
    stream = zlib.decompressobj()
    with suppress(zlib.error):
        for start, stop in pieces:
            for at in range(start, stop, _PIECE_BYTES):
                stream.decompress(data[at : min(at + _PIECE_BYTES, stop)])
    if not stream.eof:
        raise BadImage("is cut short or damaged (its pixels fail their checksum)")


def _has_its_sum(data: memoryview, start: int, stop: int) -> bool:
    return zlib.crc32(data[start - 4 : stop]).to_bytes(4) == data[stop : stop + 4]


def _unpacks_to(data: memoryview, needed: int) -> bool:
    stream = zlib.decompressobj()
    for kind, start, stop in _chunks(data):
        for at in range(start, stop, _PIECE_BYTES) if kind == b"IDAT" else ():
            needed -= len(stream.decompress(data[at : min(at + _PIECE_BYTES, stop)], needed))
            if not needed:
                return True
    return False


def _chunks(data: memoryview) -> Iterator[tuple[bytes, int, int]]:
    """Give each one's kind, and where its content starts and stops."""
    at = _SIGNATURE_BYTES
    while at + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        yield kind, at + 8, at + 8 + length
        at += length + 12

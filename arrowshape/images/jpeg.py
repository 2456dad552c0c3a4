"""JPEG files: a quick path for ordinary ones, and a check that no pixels were lost.

A JPEG is a list of segments, each a marker, a length and a body, and then its coded scans. If the
segments show an ordinary file, simplejpeg decodes it without the GIL, into a reused buffer. That
gives exactly Pillow's pixels. On any doubt the quick path gives `None`, and Pillow decodes.

libjpeg fills in what a damaged file has lost, and only warns, which Pillow does not pass on. So
`check_whole` decodes such a file again to hear the warning.
"""

from __future__ import annotations

import io
import re
import struct
import threading
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from arrowshape.images.channels import in_channels
from arrowshape.images.wanted import BadImage, Wanted
from arrowshape.support.arrays import Array
from arrowshape.support.batching import SMALL_IMAGE
from arrowshape.support.limits import MAX_PIXELS
from arrowshape.support.threads import wait_at_fork

_KEPT_BYTES = 1 << 27
_START, _SCAN, _APP1 = b"\xff\xd8", 0xDA, 0xE1
_PROGRESSIVE, _END = 0xC2, 0xD9
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_FRAMES = (0xC0, 0xC1, _PROGRESSIVE)
"""Baseline, extended and progressive, all with Huffman codes."""
_METADATA = frozenset({0xFE, *range(0xE0, 0xF0)})
"""The markers of comments, and of segments for applications, such as EXIF."""
_TABLES_AND_METADATA = _METADATA | {0xC4, 0xDB, 0xDD}

_ORIENTATION, _SHORT = 0x0112, 3
_TURNED_IN_XMP = re.compile(rb'tiff:Orientation(="|>)[02-9]')
_COLOURS = {"L": "GRAY"}
_COMPONENTS = {"L": (1,), "CMYK": (4,)}
_TINY_FILE_BYTES = 1 << 11
_tiny_files = threading.Lock()
wait_at_fork(_tiny_files)
_buffers = threading.local()

_END_MARKER = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_LOST_DATA = re.compile(
    r"premature end of data|bad (Huffman|arithmetic)|instead of RST|Inconsistent prog"
)
_FILLER = bytes(range(0x35, 0xF5))
"""Bytes that libjpeg takes for coded data, since none of them is 0xFF."""


class _Header(NamedTuple):
    height: int
    width: int
    components: int
    may_be_turned: bool
    length: int
    is_progressive: bool

    def suits(self, channels: str) -> bool:
        # libjpeg's grey is the stored luminance, and Pillow's is computed from RGB.
        has_colours = self.components in _COMPONENTS.get(channels, (1, 3))
        return has_colours and 0 < self.height * self.width <= MAX_PIXELS and decoder() is not None


def decoded_quickly(data: memoryview, channels: str) -> tuple[Array | None, bool]:
    """Give the pixels if they are sure to be Pillow's, and whether an orientation may be stored."""
    if (header := _header(data)) is None:
        return None, True
    if channels == "P":
        colours = channels = "L"
    elif header.components == 4:
        colours = "CMYK"
    else:
        colours = "RGB" if (channels, header.components) == ("L", 3) else channels
    if not header.suits(colours) or (header.is_progressive and lacks_scans(data)):
        return None, True
    nbytes = header.height * header.width * len(colours)
    buffer = None if nbytes <= SMALL_IMAGE else _buffer(nbytes)
    try:
        pixels = decoder()(data, _COLOURS.get(colours, colours), buffer=buffer)
    except ValueError:  # Also for any warning, such as of a cut file.
        return None, True
    if colours != channels:
        pixels = _converted(pixels, colours, channels)
    return pixels, header.may_be_turned


def _converted(pixels: Array, colours: str, channels: str) -> Array:
    from PIL import Image

    # Pillow takes every JPEG's inks to be inverted, as Adobe writes them.
    layout = "CMYK;I" if colours == "CMYK" else colours
    image = Image.frombytes(colours, pixels.shape[1::-1], pixels.data, "raw", layout)
    return in_channels(image, channels)


def plain_header(data: memoryview, channels: str) -> tuple[tuple[int, int], int] | None:
    """Give the size, and where the first scan starts, if the file is ordinary and upright."""
    header = _header(data)
    if header is None or header.may_be_turned or not header.suits(channels):
        return None
    return (header.height, header.width), header.length


def decoded_stack(
    data: Array, starts: Array, lengths: Array, wanted: Wanted
) -> tuple[Array, Array] | None:
    """Decode files that share a plain header, and mark those whose pixels can be trusted."""
    channels = wanted.quick_channels or ""
    memory, colours, decode = data.data, _COLOURS.get(channels, channels), decoder()
    files = [
        memory[start:stop]
        for start, stop in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
    ]
    if not (header := _header(files[0])):
        return None
    pixels = np.empty((len(files), header.height, header.width, len(channels)), np.uint8)
    is_sound = np.ones(len(files), bool)
    if header.is_progressive:
        is_sound[:] = [not lacks_scans(file) for file in files]
    # Handing the GIL over takes longer than decoding one, so more threads would only be slower.
    with _tiny_files if lengths.mean() < _TINY_FILE_BYTES else nullcontext():
        for position, file in enumerate(files):
            try:
                decode(file, colours, buffer=pixels[position])
            except ValueError:
                is_sound[position] = False
    return pixels, is_sound


def lacks_scans(data: memoryview) -> bool:
    """libjpeg gives a blurred image, and no warning, if scans of a progressive file are lost."""
    position = 2
    unfinished: dict[int, set[int]] = {}
    """The coefficients whose last bit is yet to come, by component."""
    while (found := _SEGMENT.search(data, position)) and (marker := found[0][1]) != _END:
        position = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        body = bytes(data[found.end() + 2 : position]) if marker in (_PROGRESSIVE, _SCAN) else b""
        # A scan's header lists its components, and ends with its first and last coefficient and
        # the lowest bit that it gives of them.
        if marker == _PROGRESSIVE:
            unfinished = {component: set(range(64)) for component in body[6::3]}
        elif marker == _SCAN and len(body) > 3 and not body[-1] & 0x0F:
            for component in body[1:-3:2]:
                unfinished.get(component, set()).difference_update(range(body[-3], body[-2] + 1))
    return any(unfinished.values())


def size_in_header(data: memoryview) -> tuple[int, int] | None:
    header = _header(data)
    return header and (header.height, header.width)


def _buffer(nbytes: int) -> Array:
    """Fresh pages would double the time of a large photo, so each thread keeps its buffer."""
    buffer: Array | None = getattr(_buffers, "last", None)
    if buffer is None or len(buffer) < nbytes:
        buffer = np.empty(nbytes, np.uint8)
        if nbytes <= _KEPT_BYTES:
            _buffers.last = buffer
    return buffer


@cache
def decoder() -> Any:
    try:
        import simplejpeg
    except ImportError:  # It has no wheel for every platform.
        return None
    return simplejpeg.decode_jpeg


def _header(data: memoryview) -> _Header | None:
    """Walk the segments up to the first scan. Give `None` for a file that is in any way unusual."""
    if bytes(data[:2]) != _START:
        return None
    position = len(_START)
    frame: tuple[int, int, int] | None = None
    may_be_turned = is_progressive = False
    while position + 10 <= len(data) and data[position] == 0xFF:
        marker = data[position + 1]
        if marker == _SCAN:
            return frame and _Header(*frame, may_be_turned, position, is_progressive)
        if marker in _FRAMES and frame is None and data[position + 4] == 8:
            # After the length come the bits a sample, the height, the width and the components.
            frame = struct.unpack_from(">HHB", data, position + 5)
            is_progressive = marker == _PROGRESSIVE
        elif marker not in _TABLES_AND_METADATA:
            break
        end = position + 2 + (data[position + 2] << 8 | data[position + 3])
        if marker == _APP1 and not may_be_turned:
            may_be_turned = not _says_upright(data[position + 4 : end])
        position = end
    return None


def _says_upright(segment: memoryview) -> bool:
    """Tell whether an EXIF or XMP segment surely leaves the photo as it is stored.

    Most do, and Pillow would take a tenth of the time of decoding to find that out.
    """
    if bytes(segment[:6]) != b"Exif\0\0":
        return not _TURNED_IN_XMP.search(segment)
    order = {b"II": "<", b"MM": ">"}.get(bytes(segment[6:8]), "")
    try:
        (start,) = struct.unpack_from(f"{order}I", segment, 10)
        (count,) = struct.unpack_from(f"{order}H", segment, 6 + start)
        fields = struct.unpack_from(f"{order}{6 * count}H", segment, 8 + start)
    except struct.error:
        return False
    # An entry is six 16-bit fields: its tag, its type, two of count and two of value.
    tags = fields[::6]
    if not order or tags.count(_ORIENTATION) != 1:
        return bool(order) and _ORIENTATION not in tags
    entry = fields[6 * tags.index(_ORIENTATION) :]
    return bool(entry[1] == _SHORT and sorted(entry[2:4]) == [0, 1] and entry[4] == 1)


def check_whole(data: memoryview) -> None:
    """Refuse a file that Pillow has decoded, if libjpeg had to make up some of its pixels."""
    if lacks_scans(data):
        raise BadImage("has lost some of its pixels (it lacks whole scans)")
    tables, scans = _bare(bytes(data))
    if decode := decoder():
        try:
            decode(tables + scans, "GRAY", min_height=1, min_width=1)
            return
        except ValueError as error:
            if _LOST_DATA.search(str(error)):
                raise BadImage(f"has lost some of its pixels ({error})") from error
    # Any other complaint hides a loss: a harmless warning, or a sampling that simplejpeg refuses.
    if _wants_more(tables, scans):
        raise BadImage("has lost some of its pixels (its data ends too soon)")


def _bare(data: bytes) -> tuple[bytes, bytes]:
    """Split a file at its first scan, and drop its metadata and any stray bytes.

    simplejpeg reports only libjpeg's first warning, so one about those would hide a loss.
    """
    kept, position = [_START], 2
    while (found := _MARKER.search(data, position)) and found[0][1] != _SCAN:
        position = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        if found[0][1] not in _METADATA:
            kept.append(data[found.start() : position])
    return (b"".join(kept), data[found.start() :]) if found else (data, b"")


def _wants_more(tables: bytes, scans: bytes) -> bool:
    """Tell whether a scan ends early, without libjpeg's warnings.

    Bytes that are added to a whole Huffman-coded scan change no pixel.
    """
    from PIL.JpegImagePlugin import JpegImageFile

    def pixels(added: bytes) -> bytes:
        coded = scans.partition(_END_MARKER)[0].rstrip(b"\xff")  # Any marker may be padded so.
        image = JpegImageFile(io.BytesIO(tables + coded + added + _END_MARKER))
        if "progressive" not in image.info:
            image.draft("L", (1, 1))
        return image.tobytes()

    is_huffman = size_in_header(memoryview(tables + scans[:16])) is not None
    return is_huffman and pixels(b"") != pixels(_FILLER)

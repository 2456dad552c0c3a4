"""Pillow fills what a JPEG has lost with grey, and keeps libjpeg's warnings to itself."""

from __future__ import annotations

import io
import re

from arrowshape.images.errors import BadImage
from arrowshape.images.jpeg import NOTES, SCAN, START, decoder, lacks_scans, size_in_header

_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_LOST_DATA = re.compile(
    r"premature end of data|bad (Huffman|arithmetic)|instead of RST|Inconsistent prog"
)
_FILLER = bytes(range(0x35, 0xF5))


def check_whole(data: memoryview) -> None:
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
    """Split at the first scan. Notes and stray bytes are dropped, as only one warning is heard."""
    kept, at = [START], 2
    while (found := _MARKER.search(data, at)) and found[0][1] != SCAN:
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        if found[0][1] not in NOTES:
            kept.append(data[found.start() : at])
    return (b"".join(kept), data[found.start() :]) if found else (data, b"")


def _wants_more(tables: bytes, scans: bytes) -> bool:
    """Where libjpeg cannot be heard: bytes added to a whole Huffman-coded scan change nothing."""
    from PIL.JpegImagePlugin import JpegImageFile

    def pixels(added: bytes) -> bytes:
        coded = scans.partition(_END)[0].rstrip(b"\xff")  # Any marker may be padded so.
        image = JpegImageFile(io.BytesIO(tables + coded + added + _END))
        if "progressive" not in image.info:
            image.draft("L", (1, 1))
        return image.tobytes()

    is_huffman = size_in_header(memoryview(tables + scans[:16])) is not None
    return is_huffman and pixels(b"") != pixels(_FILLER)

"""The image formats that are read and written."""

from __future__ import annotations

import re

READ = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
SUFFIXES = frozenset(
    f".{each}"
    for each in ("jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "avif")
)
WRITTEN = {"png": "PNG", "jpeg": "JPEG", "jpg": "JPEG", "webp": "WEBP"}

_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|RIFF....WEBP|GIF8[79]a|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|....ftypavi[fs]",
    re.DOTALL,
)


def looks_encoded(start: bytes) -> bool:
    """Tell from its first 16 bytes whether a value is an image file, for hints and `inspect`."""
    return _SIGNATURE.match(start) is not None

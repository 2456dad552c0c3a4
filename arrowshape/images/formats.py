"""The image formats that are read and written."""

from __future__ import annotations

import posixpath
import re

READ = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in ("jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "avif")
)
WRITTEN = {"png": "PNG", "jpeg": "JPEG", "jpg": "JPEG", "webp": "WEBP"}

_ALL_IMAGE_SUFFIXES = SUFFIXES | {
    f".{suffix}"
    for suffix in re.findall(
        r"\S+",
        "mpo apng pjpeg pjpg jif dib avifs btf svs heic heif hif jxl jp2 j2k jpx jpf jxr pbm pgm "
        "pnm ppm pam pfm tga pcx ico psd exr dds qoi dcm dng cr2 cr3 nef nrw arw orf raf rw2 pef",
    )
}
"""Those that are not read are rows all the same, so that they are bad rows and not missing ones."""

_SIGNATURE = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n)|(?P<WEBP>RIFF....WEBP)|(?P<GIF>GIF8[79]a)|"
    rb"(?P<BMP>BM....\0\0\0\0)|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<AVIF>....ftypavi[fs])",
    re.DOTALL,
)


def format_of(start: bytes) -> str | None:
    """Name the format of a file from its first 16 bytes."""
    found = _SIGNATURE.match(start)
    return found.lastgroup if found else None


def is_image_name(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in _ALL_IMAGE_SUFFIXES


def looks_encoded(start: bytes) -> bool:
    return format_of(start) is not None

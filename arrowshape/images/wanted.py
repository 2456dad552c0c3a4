"""What a decoder is asked for."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from arrowshape.errors import TensorError, printable
from arrowshape.support.arrays import Array, DType
from arrowshape.support.limits import MAX_PIXELS


class Wanted(NamedTuple):
    channels: str | None = "RGB"
    """`None` for the file's own samples."""
    dtype: DType = np.dtype(np.uint8)
    orient: bool = True
    background: tuple[int, ...] | None = None
    frames: str | None = None

    @property
    def quick_channels(self) -> str | None:
        """What to ask of the quick decoders, which take no palette, if they can serve."""
        return None if self.frames == "all" else "L" if self.channels == "P" else self.channels

    def widened(self, pixels: Array) -> Array:
        if self.dtype == pixels.dtype:
            return pixels
        return pixels * np.uint16(1 if self.channels == "P" else 257)

    def check_size(self, frames: int, height: int, width: int, bands: int) -> None:
        """An image's colours count as one pixel, and any other band as a pixel of its own."""
        bands = bands if self.channels is None or bands > 4 else 1
        if frames * height * width * bands > MAX_PIXELS:
            planes = f" in {frames * bands:,} planes" if frames * bands > 1 else ""
            raise BadImage(
                f"declares {width}x{height} pixels{planes}, past the limit of {MAX_PIXELS:,}"
            )


_UNSUPPORTED = re.compile(
    r"unknown (pixel|data|raw)|cannot handle|samples per pixel|unsupported|"
    r"not (supported|available)|too large",
    re.IGNORECASE,
)


class BadImage(TensorError):
    """A file does not decode. The message completes "it ..."."""


def explained(error: Exception, format: str) -> BadImage:
    """Tell a sound file that Pillow cannot read from one that is at fault."""
    reason = printable(str(error)[:200])
    if _UNSUPPORTED.search(reason):
        return BadImage(f"is a kind of {format} file that cannot be read ({reason})")
    if format == "TIFF":  # libtiff has one error for bad data and for a codec that it lacks.
        return BadImage(f"is cut short, or a kind of TIFF file that cannot be read ({reason})")
    return BadImage(f"is cut short or damaged ({reason})")

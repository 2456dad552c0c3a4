"""Pixels to a file's bytes."""

from __future__ import annotations

import io

from arrowshape.errors import RowError
from arrowshape.support.arrays import Array


def encoded(pixels: Array, format: str, quality: int | None) -> bytes:
    """Take HWC pixels that are grey, grey and alpha, RGB or RGBA."""
    from PIL import Image

    file, options = io.BytesIO(), {} if quality is None else {"quality": quality}
    try:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.save(file, format, **options)
    except (OSError, ValueError, SystemError) as error:
        raise RowError(
            f"is {pixels.shape[0]}x{pixels.shape[1]}, which cannot be written as {format} "
            f"({error}). Resize it, or choose another format."
        ) from error
    return file.getvalue()

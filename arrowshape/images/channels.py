"""A file's samples to HWC pixels of the channels and the type that were asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from arrowshape.images.wanted import BadImage, Wanted
from arrowshape.support.arrays import Array, DType

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

_LARGEST_OF_12_BITS = 4095
_LUMA = np.array([19595, 38470, 7471], np.uint64)
"""Pillow's weights for grey, of 65,536."""


def in_channels(
    image: PillowImage, channels: str, background: tuple[int, ...] | None = None
) -> Array:
    from PIL import Image

    if background and image.has_transparency_data:
        ground = Image.new("RGBA", image.size, background)
        image = Image.alpha_composite(ground, image.convert("RGBA"))
    mode = "RGB" if channels == "BGR" else channels
    if mode != "RGBA":
        image.info.pop("transparency", None)  # Or Pillow warns that it is dropped.
    pixels = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    return pixels[..., ::-1] if channels == "BGR" else pixels


def laid_on(background: tuple[int, ...] | None, pixels: Array) -> Array:
    """Lay an image of bytes, or a stack of them, on a colour, if it is RGBA and not opaque."""
    if not background or pixels.shape[-1] != 4 or pixels[..., 3].min() == 255:
        return pixels
    from PIL import Image

    lines = Image.fromarray(pixels.reshape(-1, *pixels.shape[-2:]))
    return in_channels(lines, "RGBA", background).reshape(pixels.shape)


def of_deep_colours(samples: Array, wanted: Wanted) -> Array:
    """Convert 16-bit L, LA, RGB or RGBA, which Pillow's `convert` would clip to white."""
    from PIL import Image

    channels, count = wanted.channels or "", samples.shape[2]
    colours, alpha = samples[..., : 1 if count < 3 else 3], samples[..., -1:]
    if wanted.dtype == np.uint8:
        if 0 < (largest := colours.max()) <= _LARGEST_OF_12_BITS:
            raise BadImage(
                f"has 16-bit values of at most {largest}, which would be near black as uint8; "
                'value_type="uint16" keeps them'
            )
        high = (samples >> 8).astype(np.uint8)
        image = Image.fromarray(high[..., 0] if count == 1 else high)
        return in_channels(image, channels, wanted.background)
    has_alpha = count % 2 == 0
    if has_alpha and wanted.background:
        share = alpha / 0xFFFF
        mixed = colours * share + np.multiply(wanted.background, 257) * (1 - share)
        colours, has_alpha = np.rint(mixed).astype(np.uint16), False
    if channels == "L":
        grey = colours if colours.shape[2] == 1 else (colours @ _LUMA + 0x8000)[..., None] >> 16
        return grey.astype(np.uint16)
    colours = np.broadcast_to(colours, (*colours.shape[:2], 3))
    if channels == "RGBA":
        return np.dstack([colours, alpha if has_alpha else np.full_like(alpha, 0xFFFF)])
    return colours[..., ::-1] if channels == "BGR" else colours


def held_in(dtype: DType, samples: Array, what: str = "value") -> Array:
    """Convert samples unscaled. Only a float may be rounded, and only to another float."""
    with np.errstate(all="ignore"):
        held = samples.astype(dtype, copy=False)
        if samples.dtype == dtype:
            return held
        if samples.dtype.kind == dtype.kind == "f":
            is_lost = np.isinf(held) & np.isfinite(samples)
        else:
            is_lost = (held != samples) | (held.astype(samples.dtype) != samples)
    if is_lost.any():
        raise BadImage(
            f"has the {what} {samples[is_lost].max()}, which {dtype} cannot hold; "
            f'value_type="{samples.dtype.name}" keeps it'
        )
    return held

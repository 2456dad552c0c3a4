"""Resample colours in proportion to their alpha, so that hidden ones do not show."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from arrowshape.kernels.copy.nest import fitting_range
from arrowshape.support.arrays import Array


def weighed_by_alpha(
    resample: Callable[[Array], Array], values: Array, axis: int, index: int
) -> Array:
    """Alpha is the channel `index` of `axis`. On bytes, the rounding is Pillow's."""
    place = (*[slice(None)] * axis, slice(index, index + 1))
    alpha, dtype = values[place], values.dtype
    if dtype == np.uint8:
        return (
            resample(values)
            if alpha.min(initial=255) == 255
            else _on_bytes(resample, values, place)
        )
    weighed = np.multiply(values, alpha, dtype=np.result_type(dtype, np.float32))
    weighed[place] = alpha
    weighed = resample(weighed)
    alpha = weighed[place]
    result = np.divide(weighed, alpha, out=np.zeros_like(weighed), where=~(alpha <= 0))
    result[place] = alpha
    if dtype.kind != "f":
        result = np.rint(result).clip(*fitting_range(result.dtype, dtype))
    return result.astype(dtype, copy=False)


def _on_bytes(resample: Callable[[Array], Array], values: Array, place: tuple[slice, ...]) -> Array:
    product = np.multiply(values, values[place], dtype=np.uint16)
    product += 128
    product += product >> 8
    weighed = (product >> 8).astype(np.uint8)
    weighed[place] = values[place]
    weighed = resample(weighed)
    alpha = weighed[place]
    restored = weighed * np.uint16(255) // np.where(alpha == 0, np.uint8(255), alpha)
    result: Array = np.minimum(restored, 255).astype(np.uint8)
    result[place] = alpha
    return result

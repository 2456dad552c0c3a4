"""`cast`: whether integers are converted for a model that takes floats."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from arrowshape.errors import TensorError
from arrowshape.support import parsing
from arrowshape.support.arrays import DType

Casting: TypeAlias = bool | str | None

AS_NEEDED = "as needed"
"""What a pickle without `cast` means: bytes are converted if the model takes only floats."""

PIXEL_TYPES = (np.dtype(np.uint8), np.dtype(np.uint16))
SCALE_OR_CAST = (
    "Scale the values as it was trained, as with normalize(scale=1 / 255), or pass cast=True to "
    "convert them unscaled."
)


def parse_cast(value: object, what: str) -> Casting:
    return AS_NEEDED if isinstance(value, str) and value == AS_NEEDED else parsing.flag(value, what)


def refuse_unscaled(dtype: DType, cast: Casting, taker: str) -> None:
    """Refuse integers for what takes only floats, unless they may be converted."""
    if (cast is None and dtype in PIXEL_TYPES) or (cast is False and dtype.kind in "iu"):
        raise TensorError(f"{taker} takes floats, but the column holds {dtype}. {SCALE_OR_CAST}")

"""The flat values under a batch, held by Arrow or by NumPy, whichever made them."""

from __future__ import annotations

from typing import Self

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.support.arrays import Array
from arrowshape.types.value_types import NUMPY_TYPES


class Values:
    """Going from one library to the other costs microseconds, which one served row notices."""

    __slots__ = ("_values",)

    _values: Array | pa.Array
    """An Arrow array, or a flat and contiguous NumPy array of numbers."""

    @property
    def parts(self) -> tuple[Self]:
        return (self,)

    @property
    def values(self) -> pa.Array:
        held = self._values
        return flat.from_numbers(held) if isinstance(held, np.ndarray) else held

    def numbers(self) -> Array:
        """Give every slot, null or not."""
        held = self._values
        return held if isinstance(held, np.ndarray) else flat.numbers(held)

    @property
    def holds_numbers(self) -> bool:
        return isinstance(self._values, np.ndarray) or self._values.type in NUMPY_TYPES

    @property
    def has_null_values(self) -> bool:
        return not isinstance(self._values, np.ndarray) and self._values.null_count > 0

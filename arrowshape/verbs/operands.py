"""A verb's constants, as a value that compares, hashes and saves."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrowshape.columns.chunks import Column
from arrowshape.columns.ndarray import to_numpy
from arrowshape.columns.recognize import column_type
from arrowshape.errors import TensorError, shown
from arrowshape.support import parsing
from arrowshape.support.arrays import Array, DType
from arrowshape.types import value_types
from arrowshape.types.shapes import shape_text
from arrowshape.types.value_types import ARROW_TYPES, NUMPY_TYPES

_SHOWN_VALUES = 8


@dataclass(frozen=True, repr=False)
class Operand:
    data: bytes
    shape: tuple[int, ...]
    dtype: DType
    is_weak: bool
    """Python's own numbers, alone or in lists, take the column's precision, as in NumPy."""
    labels: tuple[str, ...] = ()
    """The channel of each value, if they were given as a dict."""

    @classmethod
    def of(cls, value: object, what: str) -> Operand:
        labels: tuple[str, ...] = ()
        value, dtype = _without_labels(value, what), None
        if isinstance(value, Mapping) and value.keys() == {"value_type", "values"}:
            dtype = NUMPY_TYPES.get(value_types.parse(value["value_type"]), np.dtype(object))
            value = value["values"]
        if isinstance(value, Mapping):
            labels = tuple(sorted(parsing.name(key, f"each label in {what}") for key in value))
            value = [value[label] for label in labels]
        if isinstance(value, Column):
            value = to_numpy(value) if column_type(value).stored else _from_column(value, what)
        first = value[0] if isinstance(value, list | tuple) and value else value
        is_weak = dtype is None and not isinstance(first, np.ndarray | np.generic)
        try:
            with np.errstate(over="ignore"):
                array = np.array(value, dtype)
        except (ValueError, TypeError, OverflowError):
            array = np.array(None)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        is_numbers = array.dtype in ARROW_TYPES and array.size and not np.ma.is_masked(value)
        if not is_numbers or (labels and array.ndim != 1):
            raise TensorError(
                f"{what} must be a number, a list or an array of numbers, a dict of numbers by "
                f"channel label, or a second column, not {shown(value)}."
            )
        return cls(array.tobytes(), array.shape, array.dtype, is_weak, labels)

    @property
    def values(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)

    def saved(self) -> object:
        values = self.values.tolist()
        values = dict(zip(self.labels, values, strict=True)) if self.labels else values
        return values if self.is_weak else {"value_type": self.dtype.name, "values": values}

    def __repr__(self) -> str:
        if math.prod(self.shape) > _SHOWN_VALUES:
            return f"<{shape_text(self.shape)} of {self.dtype}>"
        return repr(self.saved() if self.is_weak else self.values.tolist())


def _without_labels(value: Any, what: str) -> object:
    """NumPy would drop the labels of pandas and xarray, and meet their values by position."""
    if type(value).__module__.partition(".")[0] not in ("pandas", "xarray"):
        return value
    if type(value).__name__ == "Series" and value.index.is_unique:
        if all(isinstance(label, str) for label in value.index):
            return {"value_type": value.to_numpy().dtype, "values": value.to_dict()}
        if list(value.index) == list(range(len(value))):
            return value.to_numpy()
    if getattr(value, "ndim", None) == 0:
        return value.to_numpy()
    raise TensorError(
        f"{what} is a {type(value).__name__}, whose labels would be lost. Put its axes in the "
        "column's order and pass .to_numpy(), or give a dict by channel label."
    )


def _from_column(column: Column, what: str) -> Array:
    listed = list(parsing.items(column, what))
    return np.array(
        listed, None if None in listed else NUMPY_TYPES.get(column_type(column).value_type)
    )

"""The types that a tensor's values may have, as Arrow, Polars and NumPy spell them."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from arrowshape.errors import TensorError, choices, quoted
from arrowshape.support.arrays import DType

ValueTypeLike: TypeAlias = pa.DataType | pl.DataType | np.dtype[Any] | type | str

NUMPY_TYPES: dict[pa.DataType, DType] = {
    pa.from_numpy_dtype(np.dtype(code)): np.dtype(code)
    for code in ("?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8")
}
"""The value types that kernels handle."""
ARROW_TYPES = {dtype: value_type for value_type, dtype in NUMPY_TYPES.items()}
_LONG_NAMES = {value_type: dtype.name for value_type, dtype in NUMPY_TYPES.items()}
# Polars counts bits where NumPy counts bytes: "u8" is uint8 here.
_SHORT_NAMES = {
    value_type: "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
    for value_type, dtype in NUMPY_TYPES.items()
} | {pa.large_string(): "str", pa.date32(): "date"}
_BY_NAME = {name: kind for names in (_LONG_NAMES, _SHORT_NAMES) for kind, name in names.items()}
# Arrow and NumPy give these names different widths.
_AMBIGUOUS_NAMES = frozenset({"float", "i1", "i2", "i4", "u1", "u2", "u4", "f2", "f4", "f8"})
WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
"""The type that holds the same values as each view type, end to end."""


def parse(value: Any, what: str = "value_type") -> pa.DataType:
    """Read a value type, however it is given. View types are held as their large twins."""
    value_type = _arrow_type(value, what)
    if (
        pa.types.is_nested(value_type)
        or pa.types.is_dictionary(value_type)
        or pa.types.is_null(value_type)
        or pa.types.is_interval(value_type)
        or isinstance(value_type, pa.BaseExtensionType)
    ):
        raise TensorError(
            f"A tensor holds numbers, bools or other flat values, not {value_type}. "
            "Cast the values to such a type."
        )
    return WITHOUT_VIEWS.get(value_type, value_type)


def long_name(value_type: pa.DataType) -> str:
    return _LONG_NAMES.get(value_type) or str(value_type)


def short_name(value_type: pa.DataType) -> str:
    return _SHORT_NAMES.get(value_type) or str(value_type)


def item_bytes(value_type: pa.DataType) -> int:
    """Estimate the size of a value, for sizing batches."""
    return NUMPY_TYPES[value_type].itemsize if value_type in NUMPY_TYPES else 16


def is_binary(arrow_type: pa.DataType) -> bool:
    variable = pa.binary(), pa.large_binary(), pa.binary_view()
    return arrow_type in variable or bool(pa.types.is_fixed_size_binary(arrow_type))


def is_list(arrow_type: pa.DataType) -> bool:
    kinds = pa.ListType, pa.LargeListType, pa.FixedSizeListType
    views = pa.ListViewType, pa.LargeListViewType
    return isinstance(arrow_type, kinds + views) and not pa.types.is_map(arrow_type)


def list_levels(arrow_type: pa.DataType) -> tuple[tuple[int | None, ...], pa.DataType]:
    """Give the size of each level of lists, or `None` where it may vary, and what they hold."""
    levels = []
    while is_list(arrow_type):
        levels.append(getattr(arrow_type, "list_size", None))
        arrow_type = arrow_type.value_type
    return tuple(levels), arrow_type


def struct_fields(arrow_type: pa.DataType) -> dict[str, pa.DataType]:
    """Give a struct's fields by name; none if it is no struct, or repeats a name."""
    found = (
        {field.name: field.type for field in arrow_type} if pa.types.is_struct(arrow_type) else {}
    )
    return found if len(found) == arrow_type.num_fields else {}


def lists_integers(arrow_type: pa.DataType) -> bool:
    return is_list(arrow_type) and bool(pa.types.is_integer(arrow_type.value_type))


def polars_to_arrow(dtype: pl.DataType) -> pa.DataType:
    """Give the Arrow type of a Polars dtype, from the schema alone."""
    # Exporting Python objects aborts the process, and pyarrow has no 128-bit integers.
    if not _holds_objects(dtype):
        with suppress(pa.ArrowException, TypeError, pl.exceptions.PolarsError):
            return pl.Schema({"": dtype}).to_arrow(compat_level=pl.CompatLevel.oldest())[0].type
    raise TensorError(
        f"Arrow has no type for {dtype}, so it cannot hold tensors. "
        "Cast the values to a number type of at most 64 bits."
    )


@lru_cache(maxsize=128)
def arrow_to_polars(value_type: pa.DataType) -> pl.DataType:
    if pa.types.is_decimal256(list_levels(value_type)[1]):
        raise TensorError(f"Polars has no type for {value_type}. Cast the values to another.")
    return pl.Series(pa.nulls(0, value_type)).dtype


def _arrow_type(value: Any, what: str) -> pa.DataType:
    if isinstance(value, pa.DataType):
        return value
    if isinstance(value, pl.DataType) or (
        isinstance(value, type) and issubclass(value, pl.DataType)
    ):
        return polars_to_arrow(value)  # type: ignore[arg-type]
    with suppress(ValueError, TypeError, pa.ArrowException):
        if isinstance(value, np.dtype | type):
            return pa.from_numpy_dtype(np.dtype(value).newbyteorder("="))
        if isinstance(value, str) and value.lower() not in _AMBIGUOUS_NAMES:
            return _BY_NAME.get(value.lower()) or pa.type_for_alias(value)
    raise TensorError(
        f"{what} must be a type, not {quoted(value)}. {choices(value, _LONG_NAMES.values())}"
    )


def _holds_objects(dtype: Any) -> bool:
    if isinstance(dtype, pl.List | pl.Array):
        return _holds_objects(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return any(_holds_objects(field.dtype) for field in dtype.fields)
    return bool(dtype in (pl.Object, pl.Unknown))

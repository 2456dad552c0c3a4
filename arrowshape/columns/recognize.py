"""Find the encoding of any dtype, field or column."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from arrowshape.columns import foreign
from arrowshape.errors import TensorError, shown
from arrowshape.types import value_types
from arrowshape.types.encoding import (
    Encoding,
    is_list,
    of_lists,
    read_canonical_type,
    read_tensor_type,
    reading_type,
)
from arrowshape.types.metadata import CANONICAL_NAME, TENSOR_NAME
from arrowshape.types.spec import TensorSpec

EXTENSION_KEYS = (b"ARROW:extension:name", b"ARROW:extension:metadata")
"""Where a field keeps an extension type that is not registered."""


def spec_of(x: Any) -> TensorSpec:
    """Read the spec of a pyarrow or Polars type, field or column.

    Examples
    --------
    >>> ash.spec_of(pl.Array(pl.Float32, (28, 28)))
    TensorSpec('float32', (28, 28))
    """
    return encoding_of(x).spec()


def encoding_of(x: Any) -> Encoding:
    if isinstance(x, pa.Array | pa.ChunkedArray):
        return _of_arrow(x.type)
    if isinstance(x, pl.Series | pl.Field):
        return _of_polars(x.dtype)
    if isinstance(x, pl.DataType) or (isinstance(x, type) and issubclass(x, pl.DataType)):
        return _of_polars(x)
    if isinstance(x, pa.DataType):
        return _of_arrow(x)
    if isinstance(x, pa.Field):
        name, metadata = ((x.metadata or {}).get(key, b"") for key in EXTENSION_KEYS)
        if name and not isinstance(x.type, pa.BaseExtensionType):
            return _of_extension(name.decode(errors="replace"), x.type, metadata)
        return _of_arrow(x.type)
    if isinstance(x, TensorSpec):
        return Encoding.of_spec(x)
    if isinstance(x, np.ndarray):
        if x.ndim < 2:
            raise TensorError(
                f"A NumPy column has the rows first, then at least one axis, but this is "
                f"{x.shape}. Use array[None] for one row, or array[:, None] for rows of one value."
            )
        return _of_numpy(x.dtype, x.shape[1:])
    raise TensorError(
        "Wanted a column, a field or a type, from pyarrow, Polars or NumPy, "
        f"but found a {type(x).__name__}."
    )


def is_tensor_extension(name: str | None) -> bool:
    return name in (TENSOR_NAME, CANONICAL_NAME, *foreign.READERS)


def extension_name(field: pa.Field) -> str | None:
    name = (field.metadata or {}).get(EXTENSION_KEYS[0], b"").decode(errors="replace")
    return getattr(field.type, "extension_name", None) or name or None


@lru_cache(maxsize=256)
def _of_numpy(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Encoding:
    return Encoding.of_spec(TensorSpec(dtype, shape))


@lru_cache(maxsize=256)
def _of_polars(dtype: Any) -> Encoding:
    if not isinstance(dtype, pl.BaseExtension):
        return _of_storage(value_types.polars_to_arrow(dtype))
    storage = value_types.polars_to_arrow(dtype.ext_storage())  # type: ignore[arg-type]
    return _of_extension(
        dtype.ext_name(), storage, (dtype.ext_metadata() or "").encode(errors="replace")
    )


def _of_arrow(arrow_type: pa.DataType) -> Encoding:
    if not isinstance(arrow_type, pa.BaseExtensionType):
        return _of_storage(arrow_type)
    return _of_extension(
        arrow_type.extension_name, arrow_type.storage_type, _serialized(arrow_type)
    )


def _serialized(arrow_type: pa.BaseExtensionType) -> bytes:
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        keys = "shape", "permutation", "dim_names"
        return json.dumps({key: getattr(arrow_type, key) for key in keys}).encode()
    if arrow_type.extension_name.startswith("ray.data.arrow_tensor") and hasattr(
        arrow_type, "shape"
    ):
        return json.dumps([int(size) for size in arrow_type.shape]).encode()  # Ray may pickle it.
    if isinstance(arrow_type, pa.ExtensionType):
        return bytes(arrow_type.__arrow_ext_serialize__())
    if arrow_type.extension_name not in foreign.READERS:
        return b""
    # pyarrow hides the metadata of types built in C++, but exports it.
    exported: Any = pl.Schema(pa.schema([("", arrow_type)]))[""]
    return str(exported.ext_metadata() or "").encode()


@lru_cache(maxsize=256)
def _of_extension(name: str, storage: pa.DataType, metadata: bytes) -> Encoding:
    if name == TENSOR_NAME:
        return read_tensor_type(storage, metadata)
    if name == CANONICAL_NAME:
        return read_canonical_type(storage, metadata)
    with reading_type(name[:100]):
        if name not in foreign.READERS:
            raise TensorError("It is not a tensor type that arrowshape knows.")
        return foreign.READERS[name](name, storage, metadata)


def _of_storage(arrow_type: pa.DataType) -> Encoding:
    if is_list(arrow_type):
        encoding = of_lists("list", arrow_type)
        if None in encoding.levels:
            return encoding
        spec = TensorSpec(encoding.value_type, [level or 0 for level in encoding.levels])
        return Encoding("fixed_size_list", "lists", spec.value_type, encoding.levels, spec)
    if pa.types.is_fixed_size_binary(arrow_type):
        spec = TensorSpec("uint8", arrow_type.byte_width)
        return Encoding("fixed_size_binary", "binary", spec.value_type, spec.shape, spec)
    if arrow_type in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return Encoding("binary", "binary", pa.uint8())
    if recognised := foreign.of_struct(arrow_type):
        return recognised
    raise TensorError(
        f"Wanted a column of tensors, arrays, lists or bytes, but its type is "
        f"{shown(str(arrow_type))}. To make tensors of several columns, join them with "
        f"pl.concat_arr(...)."
    )

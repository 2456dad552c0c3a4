"""Find the `ColumnType` of any dtype, field or column."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from arrowshape.columns import foreign
from arrowshape.columns.storage import plain
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import FILES, Bytes, Packed
from arrowshape.columns.storage.fixed import Flat
from arrowshape.columns.storage.lists import Lists
from arrowshape.columns.storage.others import BFloat16
from arrowshape.columns.storage.variable import Variable, list_of_tensors, stored_like
from arrowshape.errors import TensorError, prefixed, quoted
from arrowshape.support.arrays import DType
from arrowshape.types import metadata, value_types
from arrowshape.types.extensions import polars_parts
from arrowshape.types.spec import TensorSpec, stored_spec


def spec_of(x: Any) -> TensorSpec:
    """Read the spec of a column.

    Parameters
    ----------
    x
        A pyarrow or Polars type, field or column, or a rows-first NumPy array.

    Examples
    --------
    >>> ash.spec_of(pl.Array(pl.Float32, (28, 28)))
    TensorSpec('float32', (28, 28))
    """
    return column_type(x).spec


def column_type(x: object) -> ColumnType:
    if isinstance(x, np.ndarray):
        objects = x if x.dtype == object and x.ndim == 1 else ()
        if isinstance(next((item for item in objects if item is not None), None), bytes):
            return FILES
        return _of_numpy(x.dtype, x.shape[1:] if x.ndim else None)
    if isinstance(x, pa.Array | pa.ChunkedArray):
        return _of_arrow(x.type)
    if isinstance(x, pl.Series | pl.Field):
        return _of_polars(x.dtype)
    if isinstance(x, pl.DataType) or (isinstance(x, type) and issubclass(x, pl.DataType)):
        return _of_polars(x)
    if isinstance(x, pa.DataType):
        return _of_arrow(x)
    if isinstance(x, pa.Field):
        name = extension_name(x)
        if name and not isinstance(x.type, pa.BaseExtensionType):
            return _of_extension(name, x.type, x.metadata.get(metadata.EXTENSION_KEYS[1], b""))
        return _of_arrow(x.type)
    if isinstance(x, TensorSpec):
        return stored_like(None, x)
    raise TensorError(
        "Wanted a column, a field or a type, from pyarrow, Polars or NumPy, "
        f"but found a {type(x).__name__}."
    )


def is_tensor_extension(name: str | None) -> bool:
    return name in (*metadata.OUR_NAMES, *foreign.READERS)


def extension_name(field: pa.Field) -> str | None:
    name = (field.metadata or {}).get(metadata.EXTENSION_KEYS[0], b"").decode(errors="replace")
    return getattr(field.type, "extension_name", None) or name or None


@lru_cache(maxsize=256)
def _of_numpy(dtype: DType, shape: tuple[int, ...] | None) -> ColumnType:
    if shape is None:
        raise TensorError("A NumPy column has the rows first, but this array has no axes.")
    if shape:
        return ColumnType.of(TensorSpec(dtype, shape), Flat())
    value_type = pa.large_string() if dtype.kind in "OUT" else value_types.parse(dtype)
    return replace(plain.scalars(value_type), origin="numpy")


@lru_cache(maxsize=256)
def _of_polars(dtype: Any) -> ColumnType:
    if isinstance(dtype, pl.BaseExtension):
        return _of_extension(*polars_parts(dtype))
    return _of_storage(value_types.polars_to_arrow(dtype))


def _of_arrow(arrow_type: pa.DataType) -> ColumnType:
    if not isinstance(arrow_type, pa.BaseExtensionType):
        return _of_storage(arrow_type)
    return _of_extension(
        arrow_type.extension_name, arrow_type.storage_type, _serialized(arrow_type)
    )


def _serialized(arrow_type: pa.BaseExtensionType) -> bytes:
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        keys = "shape", "permutation", "dim_names"
        return json.dumps({key: getattr(arrow_type, key) for key in keys}).encode()
    name = arrow_type.extension_name
    if name.startswith("ray.data.arrow_tensor") and hasattr(arrow_type, "shape"):
        return json.dumps([int(size) for size in arrow_type.shape]).encode()  # Ray may pickle it.
    if isinstance(arrow_type, pa.ExtensionType):
        return bytes(arrow_type.__arrow_ext_serialize__())
    if name not in foreign.READERS:
        return b""
    # pyarrow hides the metadata of types built in C++, but exports it.
    exported: Any = pl.Schema(pa.schema([("", arrow_type)]))[""]
    return str(exported.ext_metadata() or "").encode()


@lru_cache(maxsize=256)
def _of_extension(name: str, storage: pa.DataType, text: bytes) -> ColumnType:
    if name == metadata.PACKED_NAME:
        return ColumnType.of(stored_spec(name, storage, text), Packed())
    if name == metadata.VARIABLE_NAME:
        return ColumnType.of(stored_spec(name, storage, text), Variable())
    if name == metadata.TENSOR_NAME:
        spec = stored_spec(name, storage, text)
        column = ColumnType.of(spec, Flat() if pa.types.is_fixed_size_list(storage) else Lists())
    else:
        with metadata.reading_type(name):
            if name not in foreign.READERS:
                raise TensorError("It is not a tensor type that arrowshape knows.")
            column = foreign.READERS[name](storage, text)
    return column if column.name == name else replace(column, origin=name)


def _of_storage(arrow_type: pa.DataType) -> ColumnType:
    if value_types.is_list(arrow_type):
        return _of_list(arrow_type)
    if pa.types.is_fixed_size_binary(arrow_type):
        spec = TensorSpec("uint8", arrow_type.byte_width)
        return ColumnType(Bytes(spec.size), spec.value_type, spec, origin="fixed_size_binary")
    if value_types.is_binary(arrow_type):
        return ColumnType(Bytes(), pa.uint8())
    if recognised := foreign.of_struct(arrow_type):
        return recognised
    if value_types.struct_fields(arrow_type):
        return plain.struct({field.name: _of_field(field) for field in arrow_type})
    values = arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type
    return plain.scalars(value_types.WITHOUT_VIEWS.get(values, values))


def _of_field(field: pa.Field) -> ColumnType:
    with prefixed(f"Its field {quoted(field.name)}"):
        return column_type(field)


def _of_list(lists: pa.DataType) -> ColumnType:
    inner, size = extension_name(lists.value_field), getattr(lists, "list_size", None)
    if inner == BFloat16.name and size is not None:
        return ColumnType.of(TensorSpec("float32", size), BFloat16())
    if is_tensor_extension(inner):
        return _of_tensor_list(column_type(lists.value_field), size)
    column = foreign.of_lists(lists)
    levels, _ = value_types.list_levels(lists)
    # A list of arrays is a list of tensors. Other lists say too little to have a shape.
    says_enough = None not in levels or (len(levels) > 1 and None not in levels[1:])
    return column.with_shape(levels) if says_enough else column


def _of_tensor_list(item: ColumnType, size: int | None) -> ColumnType:
    spec = item.stored_spec
    if spec.size is None:
        raise TensorError(
            f"A list of {spec} has no one shape for each row. Resize, crop or pad the tensors "
            "before they are listed."
        )
    return list_of_tensors(item, size)

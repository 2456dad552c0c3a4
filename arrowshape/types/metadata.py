"""The stored form of our types. Polars compares metadata as text, so its spelling never changes."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from arrowshape.errors import TensorError, printable, quoted
from arrowshape.support import parsing
from arrowshape.support.limits import MAX_ELEMENTS, MAX_METADATA_BYTES
from arrowshape.types import value_types
from arrowshape.types.shapes import Shape, fixed_count, shape_text
from arrowshape.types.value_types import NUMPY_TYPES

TENSOR_NAME = "arrowshape.tensor"
PACKED_NAME = "arrowshape.packed_tensor"
VARIABLE_NAME = "arrowshape.variable_tensor"
OUR_NAMES = (TENSOR_NAME, PACKED_NAME, VARIABLE_NAME)
CANONICAL_NAME = "arrow.fixed_shape_tensor"
EXTENSION_KEYS = (b"ARROW:extension:name", b"ARROW:extension:metadata")
"""Where a field keeps an extension type that is not registered."""

_KEYS = ("shape", "dim_names", "channels")


def dump(
    shape: Shape,
    dims: Sequence[str] | None,
    channels: Sequence[str] | None = None,
    *,
    value_type: str | None = None,
) -> bytes:
    """Write metadata. With only the first two, this is how pyarrow spells its canonical type."""
    pairs = zip(("value_type", *_KEYS), (value_type, shape, dims, channels), strict=True)
    present = {key: value for key, value in pairs if value}
    return json.dumps(present, separators=(",", ":"), ensure_ascii=False).encode()


def load(name: str, storage: pa.DataType, text: bytes) -> tuple[Any, ...]:
    """Give the value type, shape, names and labels of one of our types, yet to be checked."""
    document = load_object(text)
    if name == PACKED_NAME:
        value_type = document.pop("value_type", None)
    else:
        data = value_types.struct_fields(storage).get("data", storage)
        value_type = value_types.list_levels(data)[1]
    # A later format may add a key that changes what the values mean.
    if unknown := sorted(document.keys() - _KEYS):
        raise TensorError(
            f"Its metadata has the unknown key {quoted(unknown[0])}; a newer arrowshape may read "
            "it."
        )
    return value_type, *(listed(document, key) for key in _KEYS)


def check_storage(name: str, storage: pa.DataType, value_type: pa.DataType, shape: Shape) -> None:
    """Stores change one kind of list or binary for another, so any kind will do."""
    if name == VARIABLE_NAME:
        if not is_shaped_struct(storage):
            raise TensorError(f"Its storage should be a struct of data and shape, not {storage}.")
        return
    if None in shape:
        raise TensorError(f"Its shape {shape_text(shape)} has a variable size.")
    if name == PACKED_NAME:
        width = packed_width(value_type, shape)
        fixed = pa.types.is_fixed_size_binary(storage)
        if not value_types.is_binary(storage) or (fixed and storage.byte_width != width):
            raise TensorError(f"Its storage should be {width} bytes a row, but is {storage}.")
    elif value_types.list_levels(storage)[0] not in ((None,), (fixed_count(shape),)):
        raise TensorError(
            f"The shape {shape_text(shape)} needs one list of {fixed_count(shape)} values, but "
            f"its storage is {storage}."
        )


def packed_width(value_type: pa.DataType, shape: Shape) -> int:
    """Count the bytes of a packed row, if it can be packed."""
    if not is_packable(value_type):
        raise TensorError(
            f"Only integers and floats can be bytes, not {value_type}. Cast the values first."
        )
    width = fixed_count(shape) * NUMPY_TYPES[value_type].itemsize
    if width > MAX_ELEMENTS:
        raise TensorError(
            f"A row of {width:,} bytes passes Arrow's limit of {MAX_ELEMENTS:,} for one binary "
            "value. Keep it as a tensor."
        )
    return width


def is_packable(value_type: pa.DataType) -> bool:
    return value_type in NUMPY_TYPES and value_type != pa.bool_()


def variable_storage(value_type: pa.DataType, rank: int) -> pa.DataType:
    return pa.struct({"data": pa.large_list(value_type), "shape": pa.list_(pa.int32(), rank)})


def is_shaped_struct(storage: pa.DataType) -> bool:
    found = value_types.struct_fields(storage)
    return (
        found.keys() == {"data", "shape"}
        and value_types.lists_integers(found["shape"])
        and len(value_types.list_levels(found["data"])[0]) == 1
    )


@contextmanager
def reading_type(name: str) -> Iterator[None]:
    try:
        yield
    except TensorError as error:
        raise TensorError(
            f"The column's {printable(name[:100])} type cannot be read. {error} To use its values "
            "anyway, take its storage (.ext.storage() in Polars, .storage in pyarrow) and retype "
            "that."
        ) from None


def load_value(text: bytes) -> Any:
    return parsing.load_json(text, "Its metadata", MAX_METADATA_BYTES)


def load_object(text: bytes) -> dict[str, Any]:
    document = load_value(text)
    if not isinstance(document, dict):
        raise TensorError(f"Its metadata should be a JSON object, but is {quoted(document)}.")
    return document


def listed(document: dict[str, Any], key: str) -> Any:
    """Read an optional list. Unlike an argument, it may not be a string or a lone number."""
    return None if document.get(key) in (None, []) else parsing.items(document[key], key)

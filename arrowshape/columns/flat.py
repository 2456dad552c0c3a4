"""Flat Arrow arrays of numbers and bits, to and from NumPy."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from arrowshape.support.arrays import Array, DType, use_huge_pages
from arrowshape.types.value_types import ARROW_TYPES, NUMPY_TYPES, WITHOUT_VIEWS

_SMALL_COUNT = 1 << 12


def numbers(array: pa.Array) -> Array:
    """Give every slot of a numeric array, null or not: a view, unless it holds bits."""
    dtype, data = NUMPY_TYPES[array.type], array.buffers()[1]
    if len(array) == 0:
        return np.empty(0, dtype)
    if dtype.kind != "b":
        return np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(data, np.uint8, offset=first)
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def from_numbers(values: Array, valid: pa.Buffer | None = None) -> pa.Array:
    """Wrap a flat, contiguous NumPy array, without a copy unless it holds bools."""
    data = pack(values) if values.dtype.kind == "b" else pa.py_buffer(values)
    return pa.Array.from_buffers(ARROW_TYPES[values.dtype], len(values), [valid, data])


def from_bfloat16(halves: Array, valid: pa.Buffer | None) -> pa.Array:
    """Widen bfloat16 bits, given as uint16, to the float32 of which each is the upper half."""
    return from_numbers((halves.astype(np.uint32) << 16).view(np.float32), valid)


def allocate(count: int, dtype: DType) -> Array:
    """Take memory from Arrow's pool, which reuses pages that `np.empty` would fault in."""
    if count < _SMALL_COUNT:
        return np.empty(count, dtype)
    buffer = pa.allocate_buffer(count * dtype.itemsize)
    use_huge_pages(buffer.address, buffer.size)
    return np.frombuffer(buffer, dtype)


def pack(bits: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))


def validity(array: pa.Array) -> pa.BooleanArray:
    """View the validity bitmap of an array that has nulls."""
    return pa.Array.from_buffers(
        pa.bool_(), len(array), [None, array.buffers()[0]], offset=array.offset
    )


def validity_buffer(array: pa.Array) -> pa.Buffer | None:
    """Give a validity bitmap that starts at bit 0, or `None` if nothing is null."""
    if array.null_count == 0:
        return None
    if array.offset % 8 == 0:
        return array.buffers()[0].slice(array.offset // 8)
    return array.is_valid().buffers()[1]


def valid(array: pa.Array) -> NDArray[np.bool_]:
    return numbers(array.is_valid())


def first(mask: NDArray[np.bool_]) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def integers(array: pa.Array, null: int = -1) -> NDArray[np.int64]:
    values = numbers(array).astype(np.int64)
    return np.where(valid(array), values, null) if array.null_count else values


def lengths(lists: pa.Array) -> NDArray[np.int64]:
    """Give the length of each list, or 0 for a null."""
    return integers(pc.list_value_length(lists), null=0)


def offsets_of(lengths: Array) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64, copy=False)


def large_lists(
    values: pa.Array, offsets: NDArray[np.int64], validity: pa.Buffer | None
) -> pa.Array:
    # A plain list's offsets would wrap past 2**31 values.
    buffers = [validity, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(
        pa.large_list(values.type), len(offsets) - 1, buffers, children=[values]
    )


def without_offset(array: pa.Array) -> pa.Array:
    """Move a slice's offset into its buffers: pyarrow's tensor methods ignore a child's."""
    if array.offset == 0 or array.type not in NUMPY_TYPES:
        return array
    return from_numbers(numbers(array), validity_buffer(array))


def nulls_only_under(null_rows: NDArray[np.intp], child: pa.Array, size: int) -> bool:
    """Tell whether all of `child`'s nulls lie in `null_rows`, each `size` slots long.

    Parquet and Polars give null rows null children. This reads the bits of those rows only.
    """
    if child.null_count > len(null_rows) * size:
        return False
    bitmap = np.frombuffer(child.buffers()[0], np.uint8)
    first_bytes, phases = np.divmod(child.offset + null_rows * size, 8)
    covered = 0
    for phase in np.unique(phases):  # Rows that start at the same bit of a byte share a mask.
        mask = np.packbits(np.arange(phase + size) >= phase, bitorder="little")
        windows = sliding_window_view(bitmap, len(mask))[first_bytes[phases == phase]]
        covered += int(np.bitwise_count(~windows & mask).sum())
    return bool(covered == child.null_count)


def with_nulls_at(array: pa.Array, rows: NDArray[np.intp]) -> pa.Array:
    is_kept = np.ones(len(array), bool)
    is_kept[rows] = False
    array = array.cast(WITHOUT_VIEWS[array.type]) if array.type in WITHOUT_VIEWS else array
    return array.take(from_numbers(np.arange(len(array)), pack(is_kept)))


def text_lengths(columns: Iterable[pa.Array | pa.ChunkedArray]) -> Array | None:
    """Count each row's bytes in the columns that hold a text a row, or give `None` if none does."""
    lengths = [
        np.asarray(pc.binary_length(column.cast(pa.large_string())).fill_null(0), np.int64)
        for column in columns
        if column.type in (pa.string(), pa.large_string(), pa.string_view())
    ]
    return np.sum(lengths, axis=0) if lengths else None

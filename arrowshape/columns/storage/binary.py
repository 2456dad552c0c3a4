"""A row as one binary value: little-endian and row-major.

Polars holds binary values as Arrow's views. A view is 16 bytes, or four int32: the length, the
first four bytes, the index of a buffer and an offset in it. A short value lies in the view itself.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from arrowshape.columns import flat
from arrowshape.columns.batch import Batch, Tensors, fixed
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import DECODE_FIRST, ColumnType, Storage
from arrowshape.columns.storage.lists import check_one_variable_size, read_flat_lists
from arrowshape.errors import Misfits, RowError, TensorError
from arrowshape.images.formats import looks_encoded
from arrowshape.support.arrays import Array
from arrowshape.types import metadata, value_types
from arrowshape.types.shapes import fixed_count, shape_text
from arrowshape.types.spec import TensorDtype, TensorSpec, TensorType
from arrowshape.types.value_types import NUMPY_TYPES

INLINE_BYTES = 12
"""A value this short lies in its view, and not in a buffer."""


@dataclass(frozen=True)
class Bytes(Storage):
    name = "binary"
    label = "bytes"
    hides_shape = True
    width: int | None = None
    """The length of every row, where the type fixes it."""

    def check(self, spec: TensorSpec, column: ColumnType) -> None:
        check_one_variable_size(spec.shape)
        needed = metadata.packed_width(spec.value_type, spec.shape)
        if self.width is not None and (self.width != needed if spec.size else self.width % needed):
            raise TensorError(f"{spec} needs {needed} bytes, but a row has {self.width}.")

    def missing_shape(self, column: ColumnType) -> str:
        return (
            f"The column holds bytes, which have no shape. {DECODE_FIRST} If they are raw values, "
            "or .npy files, start with retype(spec), or for uint8 with retype(shape), without -1."
        )

    def describe(self, column: ColumnType) -> str:
        return "bytes" if column.stored is None else super().describe(column)

    def read(self, array: pa.Array, column: ColumnType) -> Tensors:
        if column.stored is None:
            return Rows.of_plain(
                array if value_types.is_binary(array.type) else array.cast(pa.binary())
            )
        dtype, count = NUMPY_TYPES[column.value_type], fixed_count(column.shape)
        data, offsets = end_to_end(array)
        lengths, valid = np.diff(offsets), flat.valid(array)
        width = count * dtype.itemsize
        misfits = lengths % width != 0 if column.is_variable else lengths != width
        if len(rows := np.flatnonzero(valid & misfits)):
            head = data[offsets[rows[0]] :][:16].tobytes()
            hint = " It is an image file: start with decode()." if looks_encoded(head) else ""
            multiple = "a multiple of " if column.is_variable else ""
            raise Misfits(
                f"has {lengths[rows[0]]} bytes, but the shape {shape_text(column.shape)} needs a "
                f"length of {multiple}{width} bytes.{hint}",
                rows,
            )
        if (lengths[~valid] % dtype.itemsize).any():
            # Bytes under null rows would misalign the later values, so they are dropped.
            return self.read(flat.with_nulls_at(array, np.flatnonzero(~valid)), column)
        values = flat.from_numbers(np.require(data.view(dtype), requirements="A"))
        lists = flat.large_lists(values, offsets // dtype.itemsize, flat.validity_buffer(array))
        return read_flat_lists(lists, column.shape)

    def write(self, batch: Batch, column: ColumnType) -> pa.Array:
        batch = fixed(batch)
        if column.stored is None:
            return batch.values_with_row_nulls().cast(pa.large_binary())
        width = metadata.packed_width(column.value_type, column.shape)
        offsets = pa.py_buffer(np.arange(len(batch) + 1, dtype=np.int64) * width)
        buffers = [batch.validity, offsets, _packed(batch)]
        return pa.Array.from_buffers(pa.large_binary(), len(batch), buffers)

    def arrow(self, column: ColumnType) -> pa.DataType:
        return pa.large_binary()


@dataclass(frozen=True)
class Packed(Bytes):
    name = metadata.PACKED_NAME
    label = "packed tensor"
    hides_shape = False

    def kept_for(self, spec: TensorSpec) -> Storage | None:
        return self if spec.size and metadata.is_packable(spec.value_type) else None

    def write(self, batch: Batch, column: ColumnType) -> pa.Array:
        batch = fixed(batch)
        buffers = [batch.validity, _packed(batch)]
        return pa.Array.from_buffers(column.arrow.storage_type, len(batch), buffers)

    def arrow(self, column: ColumnType) -> pa.DataType:
        storage = pa.binary(metadata.packed_width(column.value_type, column.shape))
        return TensorType._restore(self.name, storage, _metadata(column.spec))

    def polars(self, column: ColumnType) -> pl.DataType:
        metadata.packed_width(column.value_type, column.shape)
        text = _metadata(column.spec).decode()
        return TensorDtype.ext_from_params(self.name, pl.Binary(), text)  # type: ignore[no-any-return]


def _metadata(spec: TensorSpec) -> bytes:
    name = value_types.long_name(spec.value_type)
    return metadata.dump(spec.shape, spec.dims, spec.channels, value_type=name)


def _packed(rows: Rows) -> pa.Buffer:
    if rows.has_null_elements():
        whole = rows.valid_slots().reshape(len(rows), -1).all(1)
        raise RowError(
            "has a null element, which bytes cannot hold. Use fill_null(value) first.",
            (rows.valid() & ~whole).argmax(),
        )
    return pa.py_buffer(rows.numbers())


def end_to_end(array: pa.Array) -> tuple[Array, Array]:
    """Give the bytes of all rows, and each row's offset in them. Only views may be copied."""
    if len(array) == 0:
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    if pa.types.is_fixed_size_binary(array.type):
        width = array.type.byte_width
        offsets = np.arange(array.offset, array.offset + len(array) + 1, dtype=np.int64) * width
        buffer = array.buffers()[1]
    elif pa.types.is_binary_view(array.type) and (found := _adjoining_views(array)):
        buffer, offsets = found
    else:
        large = array.cast(pa.large_binary())
        _, positions, buffer = large.buffers()
        offsets = np.frombuffer(positions, np.int64, len(large) + 1, 8 * large.offset)
    return np.frombuffer(buffer or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def _adjoining_views(array: pa.Array) -> tuple[pa.Buffer, Array] | None:
    """Polars keeps the rows that it was given in one piece, and they can be read in place."""
    _, views, *buffers = array.buffers()
    table = np.frombuffer(views, np.int32, 4 * len(array), 16 * array.offset).reshape(-1, 4)
    lengths, _, buffer_indices, starts = table.T
    offsets = flat.offsets_of(lengths.astype(np.int64)) + int(starts[0])
    inline = lengths.min() <= INLINE_BYTES
    if array.null_count or inline or np.ptp(buffer_indices) or (starts != offsets[:-1]).any():
        return None
    return buffers[buffer_indices[0]], offsets


FILES = ColumnType(Bytes(), pa.uint8())


def value_lengths(array: pa.Array) -> Array:
    """Give the bytes in each value of a binary array of any kind, without a copy of them."""
    if pa.types.is_binary_view(array.type):
        lengths = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)
        return np.where(flat.valid(array), lengths[::4], 0).astype(np.int64)
    return flat.integers(pc.binary_length(array), null=0)


def view_addresses(views: pa.Array) -> tuple[Array, Array]:
    """Give where each value of a binary view array lies, and its length. Nulls give nonsense."""
    if len(views) == 0:
        return np.empty(0, np.int64), np.empty(0, np.int32)
    _, own, *buffers = views.buffers()
    lengths, _, buffer_indices, starts = (
        np.frombuffer(own, np.int32, 4 * len(views), 16 * views.offset).reshape(-1, 4).T
    )
    bases = np.array([buffer.address if buffer else 0 for buffer in buffers] or [0])
    addresses = bases.take(buffer_indices, mode="clip") + starts
    if len(inline := np.flatnonzero(lengths <= INLINE_BYTES)):
        addresses[inline] = own.address + 16 * (views.offset + inline) + 4
    return addresses, lengths

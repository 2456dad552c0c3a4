"""A digest of each row's values, whatever chunks, offsets or kinds of list hold them.

Tables store these, so the rules never change. `docs/formats.md` states them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.chunks import chunks_of
from arrowshape.columns.storage.binary import end_to_end
from arrowshape.columns.storage.fixed import without_views
from arrowshape.kernels.murmur import absorb
from arrowshape.support.arrays import Array
from arrowshape.types import value_types
from arrowshape.types.value_types import NUMPY_TYPES

Digests: TypeAlias = Array
"""Two 64-bit words for each row."""


def seed_of(value: object) -> Digests:
    """Start from the `repr` of some plain values."""
    return np.frombuffer(hashlib.sha256(repr(value).encode()).digest(), "<u8", 2)[None]


def digests(columns: Iterable[pa.Array | pa.ChunkedArray], start: Digests, count: int) -> Digests:
    states = np.array(np.broadcast_to(start, (count, 2)), order="C")
    for column in columns:
        done = 0
        for chunk in chunks_of(column):
            if len(chunk):
                _absorb(states[done : done + len(chunk)], chunk)
                done += len(chunk)
    return states


def have_same_bits(first: pa.ChunkedArray, second: pa.ChunkedArray) -> bool:
    """Compare two columns by their digests. To `equals`, -0.0 is 0.0 and NaN is not NaN."""
    seed = seed_of("value")
    return np.array_equal(digests([first], seed, len(first)), digests([second], seed, len(second)))


def as_column(words: Array) -> pa.Array:
    """Give each row's words as one binary value."""
    kind = pa.binary(8 * words.shape[1])
    buffers = [None, pa.py_buffer(np.ascontiguousarray(words))]
    return pa.Array.from_buffers(kind, len(words), buffers)


def from_column(column: pa.Array | pa.ChunkedArray) -> Array:
    """Undo `as_column`. A null is zeros, which no row's digest is. The result may be read-only."""
    width = column.type.byte_width
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    filled = whole.fill_null(bytes(width)) if whole.null_count else whole
    return np.require(end_to_end(filled)[0], requirements="A").view("<u8").reshape(-1, width // 8)


def _absorb(states: Digests, array: pa.Array) -> None:
    """Mix each row of `array` into its state, in place."""
    array = getattr(array, "storage", array)
    if pa.types.is_dictionary(array.type):
        array = without_views(array.dictionary).take(array.indices)
    if array.null_count:
        valid = flat.valid(array)
        # A null inverts its state first, so that it differs from an empty value.
        states[~valid] = _with_bytes(
            ~states[~valid], np.empty(0, np.uint8), np.zeros(1, np.int64), 0
        )
        if valid.any():
            rest = states[valid]
            _absorb(rest, without_views(array).drop_null())
            states[valid] = rest
    elif pa.types.is_struct(array.type):
        for field in array.flatten():
            _absorb(states, field)
    elif pa.types.is_map(array.type):
        _absorb(
            states, array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
        )
    elif value_types.is_list(array.type):
        _absorb_lists(states, array.flatten(), flat.offsets_of(flat.lengths(array)))
    elif (width := _width(array.type)) is not None:
        absorb(states, _bytes_of(array, width), np.arange(len(array)) * width, np.array(width))
    else:
        data, offsets = end_to_end(array)
        absorb(states, data, offsets[:-1], np.diff(offsets))


def _absorb_lists(states: Digests, items: pa.Array, offsets: Array) -> None:
    if items.type not in NUMPY_TYPES:
        _with_bytes(states, digests([items], np.zeros((1, 2), np.uint64), len(items)), offsets, 16)
        return
    values = flat.numbers(items)
    if not items.null_count:
        _with_bytes(states, values, offsets, values.itemsize)
        return
    valid = flat.valid(items)
    # What lies under a null is arbitrary, so it counts as zero, and the validity is mixed in too.
    _with_bytes(states, np.where(valid, values, values.dtype.type(0)), offsets, values.itemsize)
    has_nulls = np.diff(flat.offsets_of(~valid)[offsets]) > 0
    rest = states[has_nulls]
    absorb(
        rest,
        valid.view(np.uint8),
        offsets[:-1][has_nulls],
        np.diff(offsets)[has_nulls],
    )
    states[has_nulls] = rest


def _with_bytes(states: Digests, values: Array, offsets: Array, width: int) -> Digests:
    starts, lengths = (offsets[:-1], np.diff(offsets)) if width else (offsets, offsets)
    absorb(states, values.reshape(-1).view(np.uint8), starts * width, lengths * width)
    return states


def _width(kind: pa.DataType) -> int | None:
    is_variable = value_types.is_binary(kind) or kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
    )
    return None if is_variable else max(1, kind.bit_width // 8)


def _bytes_of(array: pa.Array, width: int) -> Array:
    if array.type == pa.bool_():
        return flat.numbers(array).view(np.uint8)
    return np.frombuffer(array.buffers()[1], np.uint8, width * len(array), width * array.offset)

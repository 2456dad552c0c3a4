"""Read one Arrow chunk as `Rows`, checking whatever its type does not promise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from arrowshape.buffers import flat
from arrowshape.buffers.rows import Rows
from arrowshape.errors import TensorError, shown
from arrowshape.types.encoding import Encoding
from arrowshape.types.spec import shape_text
from arrowshape.types.value_types import WITHOUT_VIEWS

_SPARSE, _DENSE = 0, 1


def read(chunk: pa.Array, encoding: Encoding) -> Rows:
    """Give the rows in their stored order, sharing the values wherever they lie end to end."""
    shape = encoding.stored_spec().shape
    storage = chunk.storage if isinstance(chunk, pa.ExtensionArray) else chunk
    if len(storage) == 0:
        return Rows(pa.nulls(0, encoding.value_type), math.prod(shape))
    if encoding.storage == "binary":
        return _lists(_as_byte_lists(storage), [math.prod(shape)], shape)
    if encoding.storage == "lists":
        if None not in encoding.levels:
            return _fixed_lists(storage)
        return _lists(storage, shape if len(encoding.levels) > 1 else [math.prod(shape)], shape)
    reader = _shaped_structs if encoding.storage == "shaped struct" else _spark_vectors
    return reader(storage, shape)


def _fixed_lists(lists: pa.FixedSizeListArray) -> Rows:
    outer = Rows.of(lists)
    if not pa.types.is_fixed_size_list(outer.values.type):
        return _without_views(outer)
    inner = _fixed_lists(outer.values)
    # A null list inside a valid row stands for that many null elements.
    values = inner.values_with_row_nulls() if outer.has_null_elements() else inner.values
    return Rows(values, outer.size * inner.size, outer.validity)


def _lists(lists: pa.Array, sizes: Sequence[int], shape: tuple[int, ...], depth: int = 0) -> Rows:
    """Read lists whose levels must have the lengths in `sizes`."""
    valid, lengths = _valid(lists), _lengths(lists)
    wrong = np.flatnonzero(valid & (lengths != sizes[0]))
    if len(wrong):
        place = f"a list on axis {depth}" if depth else f"row {wrong[0]} of this batch"
        raise TensorError(
            f"The shape {shape_text(shape)} needs a length of {sizes[0]}, but {place} has "
            f"{lengths[wrong[0]]}. Filter out such rows, or give the shape that they all have."
        )
    if len(sizes) == 1 and (slots := _slots_end_to_end(lists, sizes[0])) is not None:
        return _without_views(Rows(slots, sizes[0], flat.validity_buffer(lists)))
    values = lists.flatten()
    if len(sizes) > 1:
        values = _lists(values, sizes[1:], shape, depth + 1).values_with_row_nulls()
    return _without_views(Rows(values, math.prod(sizes))).spread(valid)


def _slots_end_to_end(lists: pa.Array, size: int) -> pa.Array | None:
    """Give the values in place, if even null rows take up `size` slots."""
    if not isinstance(lists, pa.ListArray | pa.LargeListArray) or len(lists) == 0:
        return None
    offsets = flat.numbers(lists.offsets)
    if (np.diff(offsets) != size).any():
        return None
    return lists.values.slice(int(offsets[0]), len(lists) * size)


def _as_byte_lists(binary: pa.Array) -> pa.LargeListArray:
    large = binary.cast(pa.large_binary())
    validity, offsets, data = large.buffers()
    values = flat.from_numbers(np.frombuffer(data or b"", np.uint8))
    return pa.Array.from_buffers(
        pa.large_list(pa.uint8()),
        len(large),
        [validity, offsets],
        offset=large.offset,
        children=[values],
    )


def _shaped_structs(structs: pa.StructArray, shape: tuple[int, ...]) -> Rows:
    fields = _fields(structs)
    data, shapes = fields["data"], fields["shape"]
    valid = _valid(data)
    matches = _lengths(shapes) == len(shape)
    found = _integers(shapes.filter(flat.from_numbers(matches)).flatten()).reshape(-1, len(shape))
    matches[matches.copy()] = (found == shape).all(axis=1)
    wrong = np.flatnonzero(valid & ~matches)
    if len(wrong):
        row_shape = shapes[wrong[0]].as_py()
        raise TensorError(
            f"Every row must have the shape {shape_text(shape)}, but row {wrong[0]} of this batch "
            f"has the shape {shown(row_shape and tuple(row_shape))}. Filter out or resize such "
            f"rows."
        )
    return _lists(data, [math.prod(shape)], shape)


def _spark_vectors(structs: pa.StructArray, shape: tuple[int, ...]) -> Rows:
    fields, size = _fields(structs), math.prod(shape)
    valid, kinds, lengths = _valid(structs), _integers(fields["type"]), _lengths(fields["values"])
    sparse = valid & (kinds == _SPARSE)
    if (valid & ~sparse & (kinds != _DENSE)).any():
        raise TensorError("A Spark ML vector has the type 0 or 1, but one here has neither.")
    sizes = np.where(sparse, _integers(fields["size"]), lengths)
    wrong = np.flatnonzero(valid & (sizes != size))
    if len(wrong):
        raise TensorError(
            f"The shape {shape_text(shape)} needs {size} values, but row {wrong[0]} of this batch "
            f"is a vector of {sizes[wrong[0]]}. Filter out such rows."
        )
    if not sparse.any():
        return _lists(fields["values"], [size], shape)

    values = fields["values"].flatten()
    rows = np.repeat(np.arange(len(structs)), lengths)
    positions = np.arange(len(values)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    indices = fields["indices"].filter(flat.from_numbers(sparse))
    paired = np.array_equal(_lengths(indices), lengths[sparse])
    if paired:
        positions[sparse[rows]] = _integers(indices.flatten())
    slots = rows * size + positions
    in_range = ((positions >= 0) & (positions < size)).all()
    numeric = values.type in flat.NUMPY_TYPES and values.null_count == 0
    if not (paired and in_range and numeric and (np.diff(slots) > 0).all()):
        raise TensorError(
            f"A sparse Spark ML vector needs a number for each index, and indices that rise from 0 "
            f"to below {size}, but one here does not. Rebuild it with Vectors.sparse."
        )
    dense = np.zeros(len(structs) * size, flat.NUMPY_TYPES[values.type])
    dense[slots] = flat.numbers(values)
    return Rows(flat.from_numbers(dense), size, flat.validity_buffer(structs))


def _without_views(rows: Rows) -> Rows:
    """Polars exports strings and bytes as views, on which few of pyarrow's functions work."""
    plain = WITHOUT_VIEWS.get(rows.values.type)
    return rows if plain is None else replace(rows, values=rows.values.cast(plain))


def _fields(structs: pa.StructArray) -> dict[str, pa.Array]:
    """Give each field, null wherever the struct is."""
    return {field.name: child for field, child in zip(structs.type, structs.flatten(), strict=True)}


def _valid(array: pa.Array) -> NDArray[np.bool_]:
    return flat.numbers(array.is_valid())


def _lengths(lists: pa.Array) -> NDArray[np.int64]:
    return _integers(pc.list_value_length(lists), null=0)


def _integers(array: pa.Array, null: int = -1) -> NDArray[Any]:
    return np.where(_valid(array), flat.numbers(array).astype(np.int64), null)

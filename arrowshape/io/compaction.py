"""A slice keeps all of its parent's strings and dictionary, and a writer would repeat them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowshape.types.value_types import WITHOUT_VIEWS

_LARGE_DICTIONARY_BYTES = 1 << 14


def own_bytes(table: pa.Table | pa.RecordBatch) -> int:
    """Measure a batch or a table, without the dictionaries that it shares with others."""
    total = 0
    for column in table.columns:
        for chunk in getattr(column, "chunks", [column]):
            total += (chunk.indices if isinstance(chunk, pa.DictionaryArray) else chunk).nbytes
    return total


def detached(batch: pa.RecordBatch, *, copy: bool) -> pa.RecordBatch:
    """Give a slice that holds only its own strings and, with `copy`, only its own values."""
    columns = []
    for column in batch.columns:
        storage = getattr(column, "storage", column)
        plain = retyped(storage.type, _without_views)
        if plain != storage.type or copy:
            storage = pa.concat_arrays([storage])  # This also trims the children of lists.
        columns.append(recast(recast(storage, plain), column.type))
    return pa.record_batch(columns, schema=batch.schema)


def with_used_dictionaries(table: pa.Table) -> pa.Table:
    """Drop the unused values of large dictionaries, and keep the order of the rest."""
    columns = [
        pa.chunked_array([_trimmed(chunk) for chunk in column.chunks], column.type)
        if _holds_dictionary(column.type)
        else column
        for column in table.columns
    ]
    return pa.Table.from_arrays(columns, schema=table.schema)


def retyped(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Change the leaves of a type, at any depth."""
    fields = [kind.field(index) for index in range(kind.num_fields)]
    inner = [field.with_type(retyped(field.type, change)) for field in fields]
    if not fields:
        return change(kind)
    if inner == fields:
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(inner)
    if pa.types.is_map(kind):
        return pa.map_(*inner[0].type, keys_sorted=kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(inner[0])
    is_list = pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind)
    return pa.list_(inner[0], getattr(kind, "list_size", -1)) if is_list else kind


def recast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast to a type that differs in its leaves, one leaf at a time.

    pyarrow's cast of the whole gives fields of the null type a wrong length, and in pyarrow 26
    reads stray memory for an extension type that is stored as views.
    """
    if array.type == kind:
        return array
    if isinstance(array, pa.ExtensionArray):
        return recast(array.storage, kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, recast(array, kind.storage_type))
    return _with_children(array, kind, recast) if kind.num_fields else array.cast(kind)


def without_view_types(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_view_types(kind.value_type), kind.ordered)
    if isinstance(kind, pa.ExtensionType) and kind.storage_type in WITHOUT_VIEWS:
        storage = WITHOUT_VIEWS[kind.storage_type]
        return kind.__arrow_ext_deserialize__(storage, kind.__arrow_ext_serialize__())
    return WITHOUT_VIEWS.get(kind, kind)


def _without_views(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        plain = retyped(kind.storage_type, _without_views)
        return kind if plain == kind.storage_type else plain
    return WITHOUT_VIEWS.get(kind, kind)


def _holds_dictionary(kind: pa.DataType) -> bool:
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_holds_dictionary, inner))


def _trimmed(array: pa.Array) -> pa.Array:
    kind = array.type
    if isinstance(array, pa.DictionaryArray):
        if array.dictionary.nbytes < _LARGE_DICTIONARY_BYTES:
            return array
        used = pa.array(np.unique(array.indices.drop_null()), kind.index_type)
        indices = pc.index_in(array.indices, used).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(
            indices, array.dictionary.take(used), ordered=kind.ordered
        )
    if not _holds_dictionary(kind):
        return array
    return _with_children(array, kind, lambda child, _: _trimmed(child))


def _with_children(
    array: pa.Array, kind: pa.DataType, change: Callable[[pa.Array, pa.DataType], pa.Array]
) -> pa.Array:
    """Rebuild a struct or a list as `kind`. `change` gets each child, and its type in `kind`."""
    if not pa.types.is_struct(kind) and not hasattr(array, "values"):
        return array
    array = pa.concat_arrays([array])  # It now starts at 0, and its children hold only its rows.
    children = [
        change(
            array.field(index) if pa.types.is_struct(kind) else array.values, kind.field(index).type
        )
        for index in range(kind.num_fields)
    ]
    own = array.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(array), own, children=children)

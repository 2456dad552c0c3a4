"""The form in which each store keeps a column, and the way back.

A column whose stored type differs from its own carries its own field, as a tag. A tag follows its
column through the store's own renames and rewrites.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.batch import Tensors, ragged
from arrowshape.columns.chunks import chunks_of, each_chunk
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.recognize import column_type, extension_name, is_tensor_extension
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import end_to_end
from arrowshape.columns.storage.fixed import without_views
from arrowshape.columns.storage.lists import read_flat_lists
from arrowshape.columns.storage.variable import Variable, children, stored_like
from arrowshape.engine.plans import plan
from arrowshape.engine.steps import Chain
from arrowshape.errors import RowError, TensorError, prefixed, quoted
from arrowshape.io.compaction import retyped, without_view_types
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.support.limits import MAX_METADATA_BYTES
from arrowshape.types import metadata, value_types
from arrowshape.types.metadata import EXTENSION_KEYS
from arrowshape.types.value_types import NUMPY_TYPES, WITHOUT_VIEWS

TAG = b"arrowshape.field"
Flavour: TypeAlias = Literal["parquet", "lance", "delta", "iceberg"]

_WRAPPED = "items"
"""pyiceberg turns a null list of structs into an empty one, so a struct holds such a list."""
_LARGE = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary(), **WITHOUT_VIEWS}
_FOR_SQL = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}


def own_field(field: pa.Field) -> pa.Field:
    """Give a column's field as we read it: by its tag, or with each type in its usual spelling."""
    if text := (field.metadata or {}).get(TAG):
        try:
            encoded = parsing.load_json(text, "Its tag", 8 * MAX_METADATA_BYTES)["arrow"]
            return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))[0].with_name(
                field.name
            )
        except (ValueError, LookupError, TypeError, OSError) as error:
            raise TensorError(
                f"The column {quoted(field.name)} has a damaged {TAG.decode()} ({error}). Remove "
                "that from its metadata, and retype it."
            ) from error
    metadata, kind = dict(field.metadata or {}), field.type
    if is_tensor_extension(extension_name(field)):
        with prefixed(f"Column {quoted(field.name)}"):
            column = column_type(field)
            kind = stored_like(column, column.spec).arrow
        metadata = {key: value for key, value in metadata.items() if key not in EXTENSION_KEYS}
    else:
        kind = _rebuilt(kind, own_field) or _LARGE.get(kind, kind)
    # The stores' own numbers for their fields mean nothing elsewhere.
    kept = {
        key: value
        for key, value in metadata.items()
        if not key.startswith((b"PARQUET:", b"delta.", b"lance"))
    }
    return pa.field(field.name, kind, metadata=kept or None)


def own_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(map(own_field, schema))


def stored_schema(schema: pa.Schema, flavour: Flavour) -> pa.Schema:
    def tagged(field: pa.Field) -> pa.Field:
        stored = _stored_field(field, flavour)
        if stored.type == field.type and (flavour == "parquet" or not field.metadata):
            return field
        encoded = base64.b64encode(pa.schema([field]).serialize()).decode()
        return stored.with_metadata(
            {TAG: json.dumps({"type": str(field.type)[:200], "arrow": encoded})}
        )

    return pa.schema(map(tagged, schema))


def as_schema(rows: pa.Table | pa.RecordBatch, fields: pa.Schema, wanted: pa.Schema) -> pa.Table:
    """Convert columns, which `fields` describes. Those that are missing are null."""
    columns = []
    for field in wanted:
        with prefixed(f"Column {quoted(field.name)}"):
            if field.name in rows.schema.names:
                convert = partial(converted, field=fields.field(field.name), kind=field.type)
                chunks = [*each_chunk(convert, chunks_of(rows[field.name]))]
            else:
                chunks = [pa.nulls(len(rows), field.type)]
        columns.append(pa.chunked_array(chunks, field.type))
    return pa.Table.from_arrays(columns, schema=wanted)


def converted(array: pa.Array, field: pa.Field, kind: pa.DataType) -> pa.Array:
    if array.type == kind and type(array.type) is type(kind):
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    is_tensor = [
        is_tensor_extension(extension_name(candidate)) for candidate in (field, pa.field("", kind))
    ]
    if any(is_tensor):
        if is_tensor[0]:
            planned = plan(Chain(), column_type(field))
            column, (batch,) = planned.output, planned.run([planned.source.read(array)])
        else:
            batch = _from_stored(array, column := column_type(kind))
        return (
            column_type(kind).write(batch)
            if is_tensor[1]
            else _to_stored(batch.parts[0], column, kind)
        )
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, converted(array, field, kind.storage_type))
    array = getattr(array, "storage", array)
    if _is_wrapper(kind) and value_types.is_list(array.type):
        array = pa.StructArray.from_arrays([array], [_WRAPPED], mask=array.is_null())
        field = pa.field("", pa.struct([field.with_name(_WRAPPED)]))
    elif _is_wrapper(array.type) and value_types.is_list(kind):
        field, array = _field_of(field, _WRAPPED, array), children(array)[_WRAPPED]
    if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
        found, nulls = children(array), array.is_null() if array.null_count else None
        parts = [
            converted(found[child.name], _field_of(field, child.name, array), child.type)
            if child.name in found
            else pa.nulls(len(array), child.type)
            for child in kind
        ]
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=nulls)
    if value_types.is_list(kind) and value_types.is_list(array.type):
        values = converted(array.flatten(), _field_of(field, 0, array), kind.value_type)
        return _listed(values, flat.lengths(array), flat.valid(array), kind)
    return _cast(array, kind)


def _is_wrapper(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and kind.names == [_WRAPPED])


def _field_of(outer: pa.Field, key: str | int, array: pa.Array) -> pa.Field:
    """A store's schema may know a nested type that one of its files has lost."""
    with suppress(KeyError, IndexError):
        return outer.type.field(key)
    return array.type.field(key)


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    problem = "one of them would change"
    try:
        if pa.types.is_dictionary(array.type):
            array = without_views(array.dictionary).take(array.indices)
        if pa.types.is_dictionary(kind):
            return _cast(without_views(array), kind.value_type).dictionary_encode().cast(kind)
        result = array.cast(kind)
        if _keeps_values(array, result):
            return result
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        problem = str(error)
    raise TensorError(
        f"Its {array.type} values cannot be held as {kind} ({problem}). Convert or round "
        "them first."
    )


def _keeps_values(array: pa.Array, result: pa.Array) -> bool:
    """Arrow's safe cast still rounds floats, and wraps dates that are out of range."""
    kinds = array.type, result.type
    is_checked = all(map(pa.types.is_integer, kinds)) or _LARGE.get(kinds[0], kinds[0]) in (
        pa.large_string(),
        pa.large_binary(),
    )
    if is_checked or array.type == result.type or pa.types.is_fixed_size_binary(array.type):
        return True
    back = result.cast(array.type, safe=False)
    if not pa.types.is_floating(array.type):
        return bool(back.equals(array))
    before, after = flat.numbers(array.drop_null()), flat.numbers(back.drop_null())
    return np.array_equal(before, after, equal_nan=True)


def _listed(values: pa.Array, lengths: Array, valid: Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_fixed_size_list(kind):
        if (row := flat.first(valid & (lengths != kind.list_size))) is not None:
            raise RowError(f"has {lengths[row]} values, and not {kind.list_size}. Mend it.", row)
        return Rows(values, kind.list_size).spread(valid).to_lists(kind)
    lists = flat.large_lists(
        values, flat.offsets_of(lengths), None if valid.all() else flat.pack(valid)
    )
    return lists.cast(kind)


def _rebuilt(
    kind: pa.DataType, change: Callable[[pa.Field], pa.Field], *, keeps_sizes: bool = True
) -> pa.DataType | None:
    """Change the fields within a struct or a list."""
    if pa.types.is_struct(kind):
        return pa.struct(map(change, kind))
    if not value_types.is_list(kind):
        return None
    item = change(kind.value_field).with_name("item")
    return (
        pa.list_(item, kind.list_size)
        if keeps_sizes and pa.types.is_fixed_size_list(kind)
        else pa.large_list(item)
    )


def loses_nulls_in_iceberg(kind: pa.DataType) -> bool:
    return value_types.is_list(kind) and pa.types.is_struct(kind.value_type)


def _stored_field(field: pa.Field, flavour: Flavour) -> pa.Field:
    return pa.field(field.name, _stored_type(field.type, flavour))


def _stored_type(kind: pa.DataType, flavour: Flavour) -> pa.DataType:
    if is_tensor_extension(getattr(kind, "extension_name", None)):
        return _stored_tensor(column_type(kind), flavour)
    if flavour == "parquet":
        return retyped(kind, without_view_types)
    if isinstance(kind, pa.BaseExtensionType):
        return _stored_type(kind.storage_type, flavour)
    if pa.types.is_dictionary(kind):
        return _stored_type(kind.value_type, flavour)
    # Lance's fixed-size lists hold only plain numbers.
    keeps_sizes = flavour == "lance" and getattr(kind, "value_type", None) in NUMPY_TYPES
    if nested := _rebuilt(kind, partial(_stored_field, flavour=flavour), keeps_sizes=keeps_sizes):
        needs_wrapping = flavour == "iceberg" and loses_nulls_in_iceberg(nested)
        return pa.struct({_WRAPPED: nested}) if needs_wrapping else nested
    kind = _LARGE.get(kind, pa.large_string() if kind == pa.null() else kind)
    if flavour == "lance":
        return kind
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return pa.int64() if kind.bit_width == 64 else pa.int32()
    kind = pa.large_binary() if pa.types.is_fixed_size_binary(kind) else _FOR_SQL.get(kind, kind)
    return pa.int32() if flavour == "iceberg" and kind in (pa.int8(), pa.int16()) else kind


def _stored_tensor(column: ColumnType, flavour: Flavour) -> pa.DataType:
    values, is_vector = column.value_type, len(column.shape) == 1
    if flavour == "parquet":
        return (
            column.spec.to_arrow() if is_vector and pa.types.is_floating(values) else column.arrow
        )
    if flavour == "lance" and values in NUMPY_TYPES and not column.is_variable:
        return pa.list_(values, column.count)
    is_for_sql = is_vector and not pa.types.is_unsigned_integer(values)
    data = (
        pa.large_list(_stored_type(values, flavour))
        if is_for_sql or not metadata.is_packable(values)
        else pa.large_binary()
    )
    is_bare = not column.is_variable or (is_vector and pa.types.is_large_list(data))
    return data if is_bare else pa.struct({"data": data, "shape": pa.large_list(pa.int32())})


def _to_stored(rows: Tensors, column: ColumnType, kind: pa.DataType) -> pa.Array:
    valid = rows.valid()
    if pa.types.is_struct(kind):
        sizes = flat.from_numbers(ragged(rows).shapes[valid].astype(np.int32).ravel())
        shapes = _listed(sizes, valid * len(column.shape), valid, kind.field("shape").type)
        parts = [_to_stored(rows, column, kind.field("data").type), shapes]
        return pa.StructArray.from_arrays(
            parts, fields=list(kind), mask=flat.from_numbers(~valid) if rows.has_null_rows else None
        )
    counts = np.diff(rows.offsets) if isinstance(rows, Ragged) else valid * rows.size
    values = rows.kept(valid).values
    if value_types.is_list(kind):
        return _listed(_cast(values, kind.value_type), counts, valid, kind)
    numbers = flat.numbers(values)
    data, lengths = numbers.view(np.uint8), counts * numbers.itemsize
    if values.null_count:  # Such a row is followed by a byte for each value: 1 if it is there.
        mask, offsets = flat.valid(values), flat.offsets_of(counts)
        has_nulls = np.diff(flat.offsets_of(~mask)[offsets]) > 0
        places = np.repeat(offsets[1:][has_nulls] * numbers.itemsize, counts[has_nulls])
        data, lengths = (
            np.insert(data, places, mask[has_nulls.repeat(counts)]),
            lengths + has_nulls * counts,
        )
    buffers = [rows.validity, pa.py_buffer(flat.offsets_of(lengths)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(rows), buffers).cast(kind)


def _from_stored(array: pa.Array, column: ColumnType) -> Tensors:
    data, valid, shapes = array, flat.valid(array), None
    if pa.types.is_struct(array.type):
        data = (found := children(array))["data"]
        shapes = Variable().shapes(found, valid := flat.valid(data), column.shape)
    if value_types.is_binary(data.type):
        data = _unpacked(data, valid * column.count if shapes is None else shapes.prod(1), column)
    data = converted(data, pa.field("", data.type), pa.large_list(column.value_type))
    if shapes is None:
        return read_flat_lists(data, column.shape)
    return Variable().read(
        pa.StructArray.from_arrays([data, found["shape"]], ["data", "shape"]), column
    )


def _unpacked(binary: pa.Array, counts: Array, column: ColumnType) -> pa.Array:
    dtype, valid = NUMPY_TYPES[column.value_type], flat.valid(binary)
    data, offsets = end_to_end(binary)
    widths, lengths, mask = counts * dtype.itemsize, np.diff(offsets), None
    if (lengths != widths).any():
        has_nulls = valid & (lengths == widths + counts)
        if (row := flat.first(valid & ~has_nulls & (lengths != widths))) is not None:
            raise RowError(
                f"has {lengths[row]} bytes, but {column.spec} needs {widths[row]}. Mend it.", row
            )
        spans = np.column_stack([widths, lengths - widths]).ravel()
        mask = np.ones(counts.sum(), bool)
        mask[has_nulls.repeat(counts)] = data[
            np.column_stack([0 * valid, has_nulls]).ravel().astype(bool).repeat(spans)
        ]
        data = data[np.tile([True, False], len(valid)).repeat(spans)]
    values = flat.from_numbers(
        np.require(data.view(dtype), requirements="A"), None if mask is None else flat.pack(mask)
    )
    return flat.large_lists(values, flat.offsets_of(counts), flat.validity_buffer(binary))

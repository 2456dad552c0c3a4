"""Spark trusts the schema that it keeps in a Parquet footer over the real one, so it is mended."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from arrowshape.types import value_types

_KEY = b"org.apache.spark.sql.parquet.row.metadata"
_NAMES = {
    **{"bool": "boolean", "int8": "byte", "int16": "short", "int32": "integer", "int64": "long"},
    **{"uint8": "short", "uint16": "integer", "uint32": "long", "uint64": "decimal(20,0)"},
    **{"float": "float", "double": "double", "string": "string", "large_string": "string"},
}
"""What Spark reads each Arrow type as."""

Places = Collection[tuple[int, ...]]


def mended(schema: pa.Schema, written: Places) -> pa.Schema:
    metadata = schema.metadata or {}
    return (
        schema.with_metadata(mended_notes(metadata, schema, written))
        if _KEY in metadata
        else schema
    )


def mended_notes(
    notes: Mapping[bytes, bytes], schema: pa.Schema, written: Places
) -> dict[bytes, bytes]:
    """Give the new types of the `written` columns, and keep the rest, such as ML vectors."""
    others = {key: value for key, value in notes.items() if key != _KEY}
    try:
        described = json.loads(notes[_KEY])
        described["fields"] = [
            entry for entry in described["fields"] if entry["name"] in schema.names
        ]
        for place in written:
            struct, fields = described, schema
            for index in place[:-1]:
                (struct,) = (
                    entry["type"]
                    for entry in struct["fields"]
                    if entry["name"] == fields[index].name
                )
                fields = fields[index].type
            new = _field(fields[place[-1]])
            old = [entry for entry in struct["fields"] if entry["name"] == new["name"]]
            if old:
                old[0].update(type=new["type"])
            else:
                struct["fields"].append(new)
    except (LookupError, TypeError, ValueError):
        return others  # Without the key, Spark reads the real schema.
    return others | {_KEY: json.dumps(described, separators=(",", ":")).encode()}


def _field(field: pa.Field) -> dict[str, Any]:
    return {"name": field.name, "type": _type(field.type), "nullable": True, "metadata": {}}


def _type(kind: pa.DataType) -> Any:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        return {"type": "struct", "fields": [_field(field) for field in kind]}
    if value_types.is_list(kind):
        return {"type": "array", "elementType": _type(kind.value_type), "containsNull": True}
    return "binary" if value_types.is_binary(kind) else _NAMES[str(kind)]

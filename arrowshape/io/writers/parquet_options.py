"""Choose a Parquet writer's options, so that columns that pass through read the same after.

pyarrow forgets how a column was stored once it has read it, and would write an INT96 timestamp or
an integer decimal back in another form. So the options are taken from the source's footer, an empty
file is written with them, and a job is refused if a carried column's meaning differs there.

A leaf is one of Parquet's own columns. Its place is the path of field indices that leads to it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from arrowshape.errors import TensorError, quoted
from arrowshape.io.readers.base import Source
from arrowshape.io.readers.parquet import Parquet
from arrowshape.io.writers.column_work import ColumnWork

Place = tuple[int, ...]

# pyarrow knows Hadoop's LZ4, which Spark writes, by no name. It writes the one that replaced it.
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "UNKNOWN": "LZ4", "LZO": "SNAPPY"}
_LOST_IN_ARROW = ("INTERVAL", "BSON")
_GROUP_TYPE = re.compile(r"group field_id=\S+ (.*) \((Variant)\b")


def chosen(schema: pa.Schema, source: Source, work: ColumnWork) -> dict[str, Any]:
    is_parquet, written = isinstance(source, Parquet), work.written
    stored = _stored_leaves(source, work)
    before = dict(pair for pair in stored if pair[0])
    places = list(_leaves(schema))
    kept = {
        place: before[place]
        for place in places
        if place in before and not _is_within(place, written)
    }
    options: dict[str, Any] = {
        "use_deprecated_int96_timestamps": any(
            leaf.physical_type == "INT96" for leaf in kept.values()
        ),
        "store_decimal_as_integer": any(
            leaf.logical_type.type == "DECIMAL" and leaf.physical_type.startswith("INT")
            for leaf in kept.values()
        ),
        "write_time_adjusted_to_utc": any(
            _meaning(leaf)[:1] == ("Time",) and ("isAdjustedToUTC", True) in _meaning(leaf)
            for leaf in kept.values()
        ),
    }
    trial = _written_schema(schema, options)
    after = {place: trial.column(index) for index, place in enumerate(places)}
    for place, leaf in kept.items():
        if _meaning(leaf) != _meaning(after[place]):
            raise _would_change(
                schema[place[0]].name, f"{leaf.physical_type} ({leaf.logical_type})"
            )

    chunks: dict[Place, pq.ColumnChunkMetaData] = {}
    if isinstance(source, Parquet):
        _check_group_types(source, trial, before.values(), schema)
        order = [place for place, _ in stored]
        if source.metadata.num_row_groups:
            first = source.metadata.row_group(0)
            chunks = {place: first.column(index) for index, place in enumerate(order) if place}
        options["sorting_columns"] = list(_sorting(source.sorting, order, places, kept)) or None
    codecs, dictionaries, statistics, filters = {}, [], [], {}
    for place, leaf in after.items():
        chunk = chunks.get(place) if place in kept else _chunk_to_imitate(place, chunks)
        codecs[leaf.path] = _CODECS.get(chunk.compression, chunk.compression) if chunk else "SNAPPY"
        if place in kept and chunk:
            is_coded = chunk.has_dictionary_page or pa.types.is_dictionary(schema[place[0]].type)
            if is_coded:
                dictionaries.append(leaf.path)
            if chunk.is_stats_set:
                statistics.append(leaf.path)
            if chunk.bloom_filter_offset is not None:
                filters[leaf.path] = {"ndv": min(source.rows(), 1 << 14) or 1}
        elif not _is_bulk(leaf, _is_within(place, written)):
            dictionaries.append(leaf.path)
            statistics.append(leaf.path)
        elif "bitWidth=8" in str(leaf.logical_type):
            dictionaries.append(leaf.path)  # Without one, each byte would take four.
    return options | {
        "compression": codecs,
        "use_dictionary": dictionaries,
        "write_statistics": statistics,
        "bloom_filter_options": filters or None,
        "write_page_index": is_parquet and any(chunk.has_offset_index for chunk in chunks.values()),
    }


def for_new(schema: pa.Schema) -> dict[str, Any]:
    """Choose the options for columns that come from no Parquet file."""
    trial = _written_schema(schema, {})
    leaves = [trial.column(index) for index in range(len(trial))]
    small = [leaf.path for leaf in leaves if not _is_bulk(leaf, is_written=True)]
    of_bytes = [leaf.path for leaf in leaves if "bitWidth=8" in str(leaf.logical_type)]
    return {"use_dictionary": sorted({*small, *of_bytes}), "write_statistics": small}


def check_for_ipc(source: Source, work: ColumnWork) -> None:
    """Refuse a Parquet column that reaches Arrow as bare bytes."""
    for place, leaf in _stored_leaves(source, work):
        if (
            place
            and leaf.logical_type.type in _LOST_IN_ARROW
            and not _is_within(place, work.written)
        ):
            raise _would_change(work.schema[place[0]].name, str(leaf.logical_type))


def _check_group_types(
    source: Parquet, trial: pq.ParquetSchema, leaves: Iterable[pq.ColumnSchema], schema: pa.Schema
) -> None:
    """Refuse a group that would lose its logical type, which only a schema's text shows."""
    names = {name for leaf in leaves for name in leaf.path.split(".")}
    before = set(_GROUP_TYPE.findall(str(source.metadata.schema)))
    after = set(_GROUP_TYPE.findall(str(trial)))
    for name, kind in before - after:
        if name in names or name in schema.names:
            raise _would_change(name, kind)


def _chunk_to_imitate(
    place: Place, chunks: dict[Place, pq.ColumnChunkMetaData]
) -> pq.ColumnChunkMetaData | None:
    """A transformed column keeps the codec that it had, and a new one takes the last column's."""
    for stored_place, chunk in chunks.items():
        if stored_place[0] == place[0]:
            return chunk
    return next(reversed(chunks.values()), None)


def _stored_leaves(source: Source, work: ColumnWork) -> list[tuple[Place, pq.ColumnSchema]]:
    """Give each of the source's Parquet columns with its place in the output, if it has one."""
    if not isinstance(source, Parquet):
        return []
    return [
        ((work.places[top], *within) if top in work.places else (), leaf)
        for (top, *within), leaf in zip(_leaves(source.schema), source.leaves, strict=True)
    ]


def _is_bulk(leaf: pq.ColumnSchema, is_written: bool) -> bool:
    """Tensors and files gain nothing by statistics or a dictionary, and pay much for them."""
    is_bytes = "BYTE_ARRAY" in leaf.physical_type and leaf.logical_type.type == "NONE"
    return is_bytes or (
        is_written and leaf.max_repetition_level > 0 and leaf.logical_type.type != "STRING"
    )


def _leaves(fields: Iterable[pa.Field], above: Place = ()) -> Iterator[Place]:
    """Give the place of each Parquet column, in the file's order."""
    for index, field in enumerate(fields):
        kind = getattr(field.type, "storage_type", field.type)
        if kind.num_fields:
            yield from _leaves(map(kind.field, range(kind.num_fields)), (*above, index))
        else:
            yield (*above, index)


def _is_within(place: Place, columns: Collection[Place]) -> bool:
    return any(place[: len(column)] == column for column in columns)


def _written_schema(schema: pa.Schema, options: dict[str, Any]) -> pq.ParquetSchema:
    def attempt(tried: pa.Schema) -> pq.ParquetSchema:
        file = pa.BufferOutputStream()
        pq.ParquetWriter(file, tried, **options).close()
        return pq.read_metadata(pa.BufferReader(file.getvalue())).schema

    try:
        return attempt(schema)
    except (pa.ArrowException, OSError):
        for field in schema:
            try:
                attempt(pa.schema([field]))
            except (pa.ArrowException, OSError) as error:
                raise TensorError(
                    f"The column {quoted(field.name)} cannot be written as Parquet ({error}). "
                    "Choose another format; .arrows holds any column."
                ) from error
        raise


def _meaning(leaf: pq.ColumnSchema) -> tuple[object, ...]:
    """Give what a reader makes of a column, whichever of the equal ways it is stored in."""
    described = json.loads(leaf.logical_type.to_json())
    kind = described.pop("Type")
    if kind == "None" or (kind == "Int" and described["isSigned"] and described["bitWidth"] >= 32):
        return leaf.physical_type, leaf.length if "FIXED" in leaf.physical_type else 0
    history = ("is_from_converted_type", "force_set_converted_type")
    return kind, *sorted(item for item in described.items() if item[0] not in history)


def _sorting(
    claims: Sequence[pq.SortingColumn],
    before: list[Place],
    after: list[Place],
    kept: Collection[Place],
) -> Iterator[pq.SortingColumn]:
    """An order holds up to the first column that was transformed."""
    for claim in claims:
        if claim.column_index >= len(before) or before[claim.column_index] not in kept:
            return
        yield pq.SortingColumn(
            after.index(before[claim.column_index]), claim.descending, claim.nulls_first
        )


def _would_change(name: str, kind: str) -> TensorError:
    return TensorError(
        f"The column {quoted(name)} is Parquet's {kind}, which pyarrow cannot write back beside "
        "the other columns, so it would change. Leave it out with columns=[...], or convert it."
    )

"""Iceberg tables, through pyiceberg. A column's tag is the end of its `doc`."""

from __future__ import annotations

import copy
import itertools
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import pyarrow as pa

from arrowshape.errors import TensorError, import_extra, printable, quoted
from arrowshape.io.filesystem.access import Access
from arrowshape.io.filesystem.locations import local_location
from arrowshape.io.readers.base import Budget
from arrowshape.io.streams import joined_tables, write_in_background
from arrowshape.io.tables.agreement import meaning_of
from arrowshape.io.tables.base import ColumnBounds, DataFile, Store
from arrowshape.io.tables.forms import TAG, loses_nulls_in_iceberg, own_field
from arrowshape.io.tables.patches import Patch
from arrowshape.types import value_types

_TAG_PREFIX = TAG + b"="
_COMMENT = b"comment"
_FILE_BYTES = 1 << 26
"""pyiceberg writes, and reads, a whole file at a time."""
_TRANSFORMS_OF_TIME = ("year", "month", "day", "hour")


class IcebergStore(Store):
    flavour = "iceberg"

    def __init__(self, table: Any, *, is_target: bool) -> None:
        self._arrow = import_extra("pyiceberg.io.pyarrow", "iceberg")
        self.name, self._given = printable(".".join(table.name())), table
        with self._blamed("read"):
            self._table = copy.copy(table.refresh() if is_target else table)
        self.location = local_location(table.location())
        self.stored = pa.schema(map(_with_doc_parsed, self._table.schema().as_arrow()))
        self.version = _version_of(self._table.metadata)

    def count(self) -> int:
        return int(self._table.scan().count())

    def partition_bounds(self, file: DataFile) -> Mapping[str, ColumnBounds]:
        from_bytes = import_extra("pyiceberg.conversions", "iceberg").from_bytes
        data_file, bounds = file.handle.file, {}
        columns = {field.field_id: field for field in self._table.schema().fields}
        for position, partition in enumerate(self._table.specs()[data_file.spec_id].fields):
            if (column := columns.get(partition.source_id)) is None:
                continue
            ends = [
                (known or {}).get(column.field_id)
                for known in (data_file.lower_bounds, data_file.upper_bounds)
            ]
            if str(partition.transform) == "identity":
                value = data_file.partition[position]
                bounds[column.name] = ColumnBounds(value, value, is_constant=True)
            elif str(partition.transform) in _TRANSFORMS_OF_TIME and None not in ends:
                low, high = (from_bytes(column.field_type, end) for end in ends)
                bounds[column.name] = ColumnBounds(low, high, is_constant=False)
        return bounds

    def is_same_table(self, other: Store) -> bool:
        return isinstance(other, IcebergStore) and (
            other._table.metadata.table_uuid == self._table.metadata.table_uuid
        )

    def read_sidecar(self, name: str, most_bytes: int | None = None) -> bytes:
        with self._table.io.new_input(f"{self._table.location()}/{name}").open() as file:
            return bytes(file.read(most_bytes) if most_bytes else file.read())

    def write_sidecar(self, name: str, data: memoryview) -> None:
        output = self._table.io.new_output(f"{self._table.location()}/{name}")
        with output.create(overwrite=True) as file:
            file.write(data)

    def _reopened(self) -> Self:
        return type(self)(self._given, is_target=True)

    # Reading

    def _field_ids(self, columns: Sequence[str]) -> object:
        fields = {field.name: field for field in self._table.schema().fields}
        return [(fields[name].field_id, str(fields[name].field_type)) for name in columns]

    def _files(self, columns: Sequence[str]) -> Iterable[tuple[Any, object, object]]:
        for task in sorted(self._table.scan().plan_files(), key=lambda task: task.file.file_path):
            yield task, task.file.file_path, sorted(file.file_path for file in task.delete_files)

    def _batches(self, handle: Any, columns: list[str], budget: Budget) -> Iterable[pa.RecordBatch]:
        everything = import_extra("pyiceberg.expressions", "iceberg").AlwaysTrue()
        schema = self._table.schema()
        wanted = type(schema)(*(field for field in schema.fields if field.name in columns))
        scan = self._arrow.ArrowScan(self._table.metadata, self._table.io, wanted, everything)
        for batch in scan.to_record_batches([handle]):
            step = budget.rows(batch.nbytes, len(batch))
            yield from (batch.slice(start, step) for start in range(0, len(batch), step))

    # Writing

    def _writable(self) -> pa.Schema:
        return pa.schema(
            own_field(field.remove_metadata())
            .with_nullable(field.nullable)
            .with_metadata(field.metadata or {})
            for field in self._existing()
        )

    def _append(self, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
        self._commit(schema, schema.names, [], {}, tables, is_alone=False)

    def _overwrite(self, schema: pa.Schema, tables: Iterator[pa.Table], *, is_alone: bool) -> None:
        # Columns that agree are kept, since partitions and sort orders may name them.
        present = {field.name: meaning_of(field) for field in self.schema}
        kept = [
            field.name
            for field in schema
            if present.get(field.name) == meaning_of(own_field(field))
        ]
        self._commit(schema, kept, self.files([]), {}, tables, is_alone=is_alone)

    def _apply(
        self,
        patch: Patch,
        files: Sequence[DataFile],
        schema: pa.Schema,
        access: Access,
        metadata: dict[str, str],
    ) -> object:
        kept = patch.kept_columns
        # A replaced column is a new field, for which no old file holds values.
        moves_values = not set(patch.origins) <= set(kept)
        rewritten = [file for file in files if moves_values or file.signature in patch.touched]
        commit = partial(self._commit, schema, kept, rewritten, metadata, is_alone=True)
        return write_in_background(commit, self._patched_rows(patch, rewritten, schema))

    def _commit(
        self,
        schema: pa.Schema,
        kept_columns: Collection[str],
        removed: Sequence[DataFile],
        properties: dict[str, str],
        tables: Iterator[pa.Table],
        *,
        is_alone: bool,
    ) -> object:
        transaction = copy.copy(self._table).transaction()
        self._change_schema(transaction, schema, kept_columns)
        metadata, names, counter = transaction.table_metadata, uuid.uuid4(), itertools.count()
        written = []
        for table in joined_tables(tables, Budget(2 * _FILE_BYTES)):
            for name in table.column_names:
                for chunk in table[name].chunks:
                    _check_lists(chunk, name)
            # Its public writers would each make a snapshot, and one of them a moment with no rows.
            bare = table.cast(pa.schema(field.remove_metadata() for field in table.schema))
            written += self._arrow._dataframe_to_data_files(
                metadata, bare, self._table.io, names, counter
            )
        snapshots = transaction.update_snapshot(properties)
        with snapshots.overwrite() if removed else snapshots.fast_append() as snapshot:
            for file in removed:
                snapshot.delete_data_file(file.handle.file)
            for data_file in written:
                snapshot.append_data_file(data_file)
        if is_alone:  # Or it would be tried again on top of another job's rows.
            transaction._snapshot_producers = []
        intended = _version_of(transaction.table_metadata)
        transaction.commit_transaction()
        self._given.refresh()
        return intended

    def _change_schema(self, transaction: Any, schema: pa.Schema, kept: Collection[str]) -> None:
        present = self._existing().names
        if present == schema.names and set(kept) == set(present):
            return
        if gone := [name for name in present if name not in kept]:
            self._check_not_partitioned_by(gone)
            with transaction.update_schema() as update:
                for name in gone:
                    update.delete_column((name,))
        their_fields = self._arrow._pyarrow_to_schema_without_ids(schema).fields
        with transaction.update_schema() as update:
            for field, theirs in zip(schema, their_fields, strict=True):
                if field.name not in kept:
                    update.add_column((field.name,), theirs.field_type, _doc_of(field))
        with transaction.update_schema() as update:
            for name in reversed(schema.names):
                update.move_first((name,))

    def _check_not_partitioned_by(self, names: Collection[str]) -> None:
        for partition in self._table.spec().fields:
            if (name := self._table.schema().find_column_name(partition.source_id)) in names:
                raise TensorError(
                    f"{self.name} is partitioned by {quoted(name)}, so that column must stay, as "
                    f"{self.schema.field(name).type}. Give it in that type."
                )


def _version_of(metadata: Any) -> object:
    """A schema changes without a snapshot, and stays when a snapshot is rolled back."""
    return metadata.current_snapshot_id, metadata.schema().model_dump_json(include={"fields"})


def _check_lists(array: pa.Array, column: str) -> None:
    if loses_nulls_in_iceberg(array.type) and array.null_count:
        raise TensorError(
            f"pyiceberg would write the null lists in {quoted(column)} as empty ones. Fill them, "
            "or let write_table make the table's columns with mode='overwrite'."
        )
    if pa.types.is_struct(array.type):
        for field in array.drop_null().flatten():
            _check_lists(field, column)
    elif pa.types.is_map(array.type):
        _check_lists(array.items, column)
    elif value_types.is_list(array.type) and pa.types.is_nested(array.type.value_type):
        _check_lists(array.flatten(), column)


def _with_doc_parsed(field: pa.Field) -> pa.Field:
    comment, _, tag = (field.metadata or {}).get(b"doc", b"").partition(_TAG_PREFIX)
    parts = {_COMMENT: comment.strip(), TAG: tag}
    return field.with_metadata({key: value for key, value in parts.items() if value})


def _doc_of(field: pa.Field) -> str | None:
    metadata = field.metadata or {}
    tag = _TAG_PREFIX + metadata[TAG] if TAG in metadata else b""
    return b" ".join(filter(None, (metadata.get(_COMMENT), tag))).decode() or None

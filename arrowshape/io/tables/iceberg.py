"""Iceberg tables, through pyiceberg. A column's tag is its `doc`."""

from __future__ import annotations

import copy
import itertools
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from arrowshape.errors import TensorError, import_extra, printable, shown
from arrowshape.io.access import Access
from arrowshape.io.locations import local_location
from arrowshape.io.readers.base import Budget
from arrowshape.io.streams import joined_tables
from arrowshape.io.tables.base import NOTE, Part, Store
from arrowshape.io.tables.forms import TAG, loses_nulls_in_iceberg, own_field

_DOC_PREFIX = TAG + b"="
_FILE_BYTES = 1 << 26
"""pyiceberg writes, and reads, a whole file at a time."""


class IcebergStore(Store):
    flavour = "iceberg"

    def __init__(self, table: Any, *, is_target: bool) -> None:
        self._arrow = import_extra("pyiceberg.io.pyarrow", "iceberg")
        self.name, self._given = printable(".".join(table.name())), table
        with self._blamed("read"):
            self._table = copy.copy(table.refresh() if is_target else table)
        self.location = local_location(table.location())
        self.stored = pa.schema(map(_tagged, table.schema().as_arrow()))
        snapshot = table.current_snapshot()
        self.version = str(table.metadata.table_uuid), snapshot and snapshot.snapshot_id

    def note(self) -> str | None:
        snapshot = self._table.current_snapshot()
        return snapshot and snapshot.summary and snapshot.summary.get(NOTE)  # type: ignore[no-any-return]

    def count(self) -> int:
        return int(self._table.scan().count())

    def parts(self) -> list[Part]:
        with self._blamed("read"):
            tasks = sorted(self._table.scan().plan_files(), key=lambda each: each.file.file_path)
        return [
            Part(each, (each.file.file_path, sorted(file.file_path for file in each.delete_files)))
            for each in tasks
        ]

    def _batches(self, part: Part, columns: list[str], budget: Budget) -> Iterable[pa.RecordBatch]:
        table, everything = (
            self._table,
            import_extra("pyiceberg.expressions", "iceberg").AlwaysTrue(),
        )
        schema = table.schema()
        wanted = type(schema)(*(each for each in schema.fields if each.name in columns))
        scan = self._arrow.ArrowScan(table.metadata, table.io, wanted, everything)
        for batch in scan.to_record_batches([part.handle]):
            step = budget.rows(batch.nbytes, len(batch))
            yield from (batch.slice(start, step) for start in range(0, len(batch), step))

    def _commit(
        self,
        schema: pa.Schema,
        tables: Iterator[pa.Table],
        *,
        dropped: Sequence[Part] | None,
        note: str | None,
        access: Access,
    ) -> None:
        transaction = self._table.transaction()
        if dropped is None:
            dropped = self.parts()
            self._replace_schema(transaction, schema)
        metadata, names = transaction.table_metadata, uuid.uuid4()
        counter, written = itertools.count(), []
        for table in joined_tables(tables, Budget(2 * _FILE_BYTES)):
            _check_lists(table)
            # Its public writers would each make a snapshot, and one of them a moment with no rows.
            bare = table.cast(pa.schema(each.remove_metadata() for each in table.schema))
            written += self._arrow._dataframe_to_data_files(
                metadata, bare, self._table.io, names, counter
            )
        snapshots = transaction.update_snapshot({NOTE: note} if note else {})
        with snapshots.overwrite() if dropped else snapshots.fast_append() as snapshot:
            for part in dropped:
                snapshot.delete_data_file(part.handle.file)
            for file in written:
                snapshot.append_data_file(file)
        if note:  # Or it would be tried again on top of another job's rows.
            transaction._snapshot_producers = []
        transaction.commit_transaction()
        self._given.refresh()

    def _replace_schema(self, transaction: Any, schema: pa.Schema) -> None:
        """Keep the columns that agree, since partitions and sort orders may name them."""
        assert self.stored is not None
        present = {each.name: own_field(each) for each in self.stored}
        kept = {
            each.name
            for each in schema
            if each.name in present
            and present[each.name].equals(own_field(each), check_metadata=True)
        }
        if list(present) == schema.names and len(kept) == len(present):
            return
        if gone := [name for name in present if name not in kept]:
            with transaction.update_schema() as update:
                for name in gone:
                    update.delete_column((name,))
        with transaction.update_schema() as update:
            for field, theirs in zip(
                schema, self._arrow._pyarrow_to_schema_without_ids(schema).fields, strict=True
            ):
                tag = (field.metadata or {}).get(TAG)
                if field.name not in kept:
                    update.add_column(
                        (field.name,), theirs.field_type, tag and (_DOC_PREFIX + tag).decode()
                    )
        with transaction.update_schema() as update:
            for name in reversed(schema.names):
                update.move_first((name,))

    def _writable(self) -> pa.Schema:
        assert self.stored is not None
        return pa.schema(
            own_field(each.remove_metadata()).with_nullable(each.nullable) for each in self.stored
        )


def _check_lists(table: pa.Table) -> None:
    for field in table.schema:
        if loses_nulls_in_iceberg(field.type) and table[field.name].null_count:
            raise TensorError(
                f"pyiceberg would write the nulls of {shown(field.name)} as empty lists. Fill "
                "them, or let write_table make the table's columns with mode='overwrite'."
            )


def _tagged(field: pa.Field) -> pa.Field:
    doc = (field.metadata or {}).get(b"doc", b"")
    return field.with_metadata(
        {TAG: doc.removeprefix(_DOC_PREFIX)} if doc.startswith(_DOC_PREFIX) else {}
    )

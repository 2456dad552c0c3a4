"""Delta tables, through deltalake.

An ordinary table is patched by replacing the files that hold changed rows, which takes bounded
memory. One that has a change feed, constraints or another feature that a writer must honour is
patched by deltalake's `merge`, which holds the changed rows in memory.
"""

from __future__ import annotations

import json
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from arrowshape.errors import TensorError, import_extra, printable
from arrowshape.io.filesystem.access import Access
from arrowshape.io.filesystem.atomic import new_folder
from arrowshape.io.filesystem.locations import Location, local_location, located
from arrowshape.io.readers.base import Budget
from arrowshape.io.readers.parquet import Parquet
from arrowshape.io.spool import filtered
from arrowshape.io.streams import write_in_background
from arrowshape.io.tables.base import (
    BOOKKEEPING,
    ColumnBounds,
    CommitMetadata,
    DataFile,
    Store,
    batch_reader,
    library_address,
    usual_row_bytes,
)
from arrowshape.io.tables.forms import as_schema, own_schema
from arrowshape.io.tables.patches import Patch, key_digests
from arrowshape.support import batching

_FILE_BYTES = 1 << 27
_MOST_MERGED_BYTES = 1 << 27
"""Past this, a patch that touches every file anyway overwrites the table, to bound its memory."""
_IS_REMOVED = f"{BOOKKEEPING}is_removed"
_PASSIVE_FEATURES = {"timestampNtz", "v2Checkpoint", "variantType", "appendOnly", "invariants"}
"""They ask nothing more of whoever reads a file, or commits one."""
_UNUSABLE_IN_A_PATH = re.compile(r"[\[\]^|]|%[0-9A-Fa-f]{2}")


class DeltaStore(Store):
    flavour = "delta"

    def __init__(self, table: Any, *, is_target: bool) -> None:
        self._deltalake = deltalake = import_extra("deltalake", "delta")
        self._given = table
        if isinstance(table, Location):
            self.location, self.name = table.absolute(), str(table)
            self._uri, self._options = library_address(self.location)
            _check_path(self.location)
        else:
            self._uri, self._options = table.table_uri, table._storage_options
            self.location, self.name = local_location(self._uri), printable(self._uri)
        with self._blamed("read"):
            if isinstance(table, Location) and not (
                table.exists() and deltalake.DeltaTable.is_deltatable(self._uri, self._options)
            ):
                return
            # The user's object may move on, so this has its own.
            is_latest = is_target or isinstance(table, Location)
            self._table = self._opened(None if is_latest else table.version())
            self.stored = pa.schema(self._table.schema().to_arrow())
            self.version = self._table.version()

    def count(self) -> int:
        files, first = self.files([]), self.schema.names[:1]
        counts = [file.handle and file.handle["num_records"] for file in files]
        if None not in counts:
            return sum(counts)
        return sum(len(rows) for file in files for rows in self.read(file, first, Budget()))

    def partition_bounds(self, file: DataFile) -> Mapping[str, ColumnBounds]:
        values = (file.handle or {}).get("partition") or {}
        return {
            name: ColumnBounds(value, value, is_constant=True) for name, value in values.items()
        }

    def is_same_table(self, other: Store) -> bool:
        return isinstance(other, DeltaStore) and (
            self.stored is not None and self._table.table_uri == other._table.table_uri
        )

    def _opened(self, version: object) -> Any:
        return self._deltalake.DeltaTable(self._uri, version, self._options)

    def _folder(self) -> Location:
        if self.location:
            return self.location
        handler = import_extra("deltalake.fs", "delta").DeltaStorageHandler
        return Location("", fs.PyFileSystem(handler(self._uri, self._options)))

    def _sidecar(self, name: str) -> Location:
        return self._folder() / name

    def _reopened(self) -> Self:
        if not isinstance(self._given, Location):
            self._given.update_incremental()
        return type(self)(self._given, is_target=True)

    # Reading

    def _field_ids(self, columns: Sequence[str]) -> object:
        return self._table.metadata().id  # With column mapping, `_files` goes by the version.

    def _files(self, columns: Sequence[str]) -> Iterable[tuple[Any, object, object]]:
        """A table whose files do not hold just its rows, by name, is read whole by deltalake."""
        actions = pa.table(self._table.get_add_actions(flatten=False))
        wanted = "path", "size_bytes", "modification_time", "num_records", "partition"
        files = actions.select([name for name in wanted if name in actions.column_names])
        marks_rows = "deletion_vector" in actions.column_names and (
            actions["deletion_vector"].null_count < len(actions)
        )
        mapping = self._table.metadata().configuration.get("delta.columnMapping.mode", "none")
        features = set(self._table.protocol().reader_features or ())
        unknown = features - _PASSIVE_FEATURES - {"deletionVectors", "columnMapping"}
        if marks_rows or mapping != "none" or unknown:
            return [(None, (self.version, files["path"].to_pylist()), None)]
        ordered = files.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        return [(file, file, None) for file in ordered.to_pylist()]

    def _batches(self, handle: Any, columns: list[str], budget: Budget) -> Iterable[pa.RecordBatch]:
        if handle is None:
            yield from pa.RecordBatchReader.from_stream(self._table.scan(columns))
            return
        constants = {
            name: pa.scalar(value, self._existing().field(name).type)
            for name, value in (handle.get("partition") or {}).items()
            if name in columns
        }
        path = unquote(handle["path"])
        location = located(path, "A file of the table") if "://" in path else self._folder() / path
        # Our reader sizes its batches in bytes, and takes each file's own kinds of list.
        with location.open() as file:
            source = Parquet(file, "us")  # The unit of every Delta timestamp.
            names = [name for name in source.schema.names if name in {*columns} - {*constants}]
            for batch in source.batches(budget, names or source.schema.names[:1]):
                found = {name: batch[name] for name in names}
                found |= {name: pa.repeat(value, len(batch)) for name, value in constants.items()}
                yield pa.record_batch(found) if found else batch

    # Writing

    def _append(self, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
        self._write(self._opened(self.version), schema, tables, mode="append")

    def _overwrite(self, schema: pa.Schema, tables: Iterator[pa.Table], *, is_alone: bool) -> None:
        self._replace_all(schema, tables, self._on_this_version({}) if is_alone else None)

    def _create(
        self,
        schema: pa.Schema,
        tables: Iterator[pa.Table],
        *,
        access: Access,
        metadata: CommitMetadata,
    ) -> object:
        with new_folder(self._folder(), access) as folder:
            added = self._new_files(folder, schema, tables, [])
            self._deltalake.transaction.create_table_with_add_actions(
                folder.path if folder.is_local else self._uri,
                self._deltalake.Schema.from_arrow(schema),
                added,
                storage_options=self._options,
                commit_properties=self._on_this_version(metadata()),
            )
        return 0

    def _apply(
        self,
        patch: Patch,
        files: Sequence[DataFile],
        schema: pa.Schema,
        access: Access,
        metadata: dict[str, str],
    ) -> object:
        touched = [file for file in files if file.signature in patch.touched]
        properties = self._on_this_version(metadata)

        def write(tables: Iterator[pa.Table]) -> None:
            if is_whole:
                self._replace_all(schema, tables, properties)
            elif not touched:
                table = self._opened(self.version)
                self._write(table, schema, tables, mode="append", commit_properties=properties)
            else:
                self._replace_files(touched, schema, tables, properties)

        needs_merge = bool(touched) and not self._takes_plain_files()
        is_large = patch.nbytes > _MOST_MERGED_BYTES and len(touched) == len(files)
        is_nested = any(pa.types.is_nested(schema.field(name).type) for name in patch.key)
        can_merge = patch.has_sound_keys and not is_nested and not is_large
        # deltalake cannot drop or retype a column in any other way.
        is_whole = patch.changes_schema or (needs_merge and not can_merge)
        if needs_merge and not is_whole:
            self._merge(patch, touched, schema, properties)
        else:
            rewritten = files if is_whole else touched
            write_in_background(write, self._patched_rows(patch, rewritten, schema))
        return self._table.version() + 1

    def _takes_plain_files(self) -> bool:
        protocol = self._table.protocol()
        if protocol.writer_features is None:
            return bool(protocol.min_writer_version <= 2)
        return set(protocol.writer_features) <= _PASSIVE_FEATURES

    def _on_this_version(self, metadata: dict[str, str]) -> Any:
        """Without retries, a commit fails if its version's number is taken."""
        return self._deltalake.CommitProperties(metadata, max_commit_retries=0)

    def _replace_all(self, schema: pa.Schema, tables: Iterator[pa.Table], properties: Any) -> None:
        options = {"mode": "overwrite", "schema_mode": "overwrite", "commit_properties": properties}
        self._write(self._opened(self.version), schema, tables, **options)

    def _replace_files(
        self,
        files: Sequence[DataFile],
        schema: pa.Schema,
        tables: Iterator[pa.Table],
        properties: Any,
    ) -> None:
        partitions = self._table.metadata().partition_columns
        added = self._new_files(self._folder(), schema, tables, partitions)
        now = time.time_ns() // 1_000_000
        removed = [
            self._deltalake.transaction.RemoveAction(unquote(file.handle["path"]), True, now)
            for file in files
        ]
        self._opened(self.version).create_write_transaction(
            [*added, *removed],
            "append",
            self._table.schema(),
            partitions,
            commit_properties=properties,
        )

    def _new_files(
        self, folder: Location, schema: pa.Schema, tables: Iterator[pa.Table], partitions: list[str]
    ) -> list[Any]:
        """Write data files, and give the actions that would add them.

        deltalake's writer always commits, so it writes a table of its own in a subfolder, whose
        log then tells each file's partition and statistics.
        """
        name = f"files-{uuid.uuid4().hex}"
        subfolder, actions = folder / name, []
        try:
            uri = subfolder.path if folder.is_local else f"{self._uri.rstrip('/')}/{name}"
            self._write(uri, schema, tables, partition_by=partitions or None)
            log = (subfolder / f"_delta_log/{0:020}.json").read()
        except BaseException:
            subfolder.remove_folder()
            raise
        for added in filter(None, (json.loads(line).get("add") for line in log.splitlines())):
            path = unquote(added["path"])
            if folder.is_local:  # A rename is free, and gives the layout that people expect.
                Path(folder.path, path).parent.mkdir(parents=True, exist_ok=True)
                Path(subfolder.path, path).rename(Path(folder.path, path))
            actions.append(
                self._deltalake.transaction.AddAction(
                    path if folder.is_local else f"{name}/{path}",
                    added["size"],
                    added["partitionValues"],
                    added["modificationTime"],
                    True,
                    added["stats"],
                )
            )
        (subfolder if folder.is_local else subfolder / "_delta_log").remove_folder()
        return actions

    def _merge(
        self, patch: Patch, files: Sequence[DataFile], schema: pa.Schema, properties: Any
    ) -> None:
        nullable = pa.schema(field.with_nullable(True) for field in schema)

        def changed_rows() -> Iterator[tuple[pa.Table, bool]]:
            columns, budget = patch.columns_to_read(schema.names), Budget(batching.HEAVY_BYTES)
            for rows in (rows for file in files for rows in self.read(file, columns, budget)):
                keys = key_digests(rows, patch.key)
                updated = filtered(rows, patch.is_updated(keys, schema.names))
                yield patch.updated(updated, schema.names), False
                yield filtered(rows.select(patch.key), patch.is_removed(keys)), True
            yield from ((rows, False) for rows in patch.added)

        def merge(tables: Iterator[pa.Table]) -> None:
            pairs = {f"t.{_quoted(name)}": f"s.{_quoted(name)}" for name in schema.names}
            merger = self._opened(self.version).merge(
                batch_reader(nullable.append(pa.field(_IS_REMOVED, pa.bool_())), tables),
                " AND ".join(f"t.{_quoted(name)} = s.{_quoted(name)}" for name in patch.key),
                source_alias="s",
                target_alias="t",
                writer_properties=self._writer_properties(schema),
                commit_properties=properties,
            )
            merger = merger.when_matched_delete(f"s.{_IS_REMOVED}").when_matched_update(pairs)
            merger.when_not_matched_insert(pairs, f"NOT s.{_IS_REMOVED}").execute()

        flagged = (
            as_schema(rows, rows.schema, nullable).append_column(
                _IS_REMOVED, pa.repeat(is_removed, len(rows))
            )
            for rows, is_removed in changed_rows()
            if len(rows)
        )
        write_in_background(merge, flagged)

    def _write(
        self, target: Any, schema: pa.Schema, tables: Iterator[pa.Table], **options: Any
    ) -> None:
        self._deltalake.write_deltalake(
            target,
            batch_reader(schema, tables),
            storage_options=self._options,
            target_file_size=_FILE_BYTES,
            writer_properties=self._writer_properties(schema),
            **options,
        )

    def _writer_properties(self, schema: pa.Schema) -> Any:
        """A dictionary and statistics are wasted on tensors and digests, and double the time."""
        deltalake = self._deltalake
        rows = batching.rows_within(4 * batching.FILE_BYTES, usual_row_bytes(own_schema(schema)))
        scalars = [
            field.name
            for field in schema
            if not pa.types.is_nested(field.type)
            and field.type not in (pa.binary(), pa.large_binary())
            and not field.name.startswith(BOOKKEEPING)
        ]
        return deltalake.WriterProperties(
            max_row_group_size=rows,
            write_batch_size=min(rows, 1024),
            compression="SNAPPY",
            default_column_properties=deltalake.ColumnProperties(False, "NONE"),
            column_properties=dict.fromkeys(scalars, deltalake.ColumnProperties(True, "PAGE")),
        )


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _check_path(location: Location) -> None:
    """deltalake would write a table there, and then panic or look elsewhere when it is opened."""
    path = str(Path(location.path).resolve()) if location.is_local else ""
    if found := _UNUSABLE_IN_A_PATH.search(path):
        raise TensorError(
            f"deltalake cannot open a table whose path holds {found[0]!r}, as {location} does. "
            "Use another name."
        )

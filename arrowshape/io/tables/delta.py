"""Delta tables, through deltalake."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, cast
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowshape.errors import import_extra, printable
from arrowshape.io.access import Access
from arrowshape.io.locations import Location, local_location, located
from arrowshape.io.readers.base import Budget
from arrowshape.io.readers.parquet import Parquet
from arrowshape.io.tables.base import (
    BOOKKEEPING,
    NOTE,
    Part,
    Store,
    batch_reader,
    is_noise,
    new_folder,
    storage_options,
    usual_row_bytes,
)
from arrowshape.io.tables.forms import own_schema
from arrowshape.support import batching

_SERIAL = f"{BOOKKEEPING}serial"
"""deltalake drops rows by a predicate, and not by file, so a job numbers its rows."""
_FILE_BYTES = 1 << 27


class DeltaStore(Store):
    flavour = "delta"

    def __init__(self, table: Any, *, is_target: bool) -> None:
        """Take a `DeltaTable`, or a location."""
        self._deltalake = deltalake = import_extra("deltalake", "delta")
        self._table: Any = None
        self._given = None if isinstance(table, Location) else table
        if isinstance(table, Location):
            self.location, self._uri = table, table.scheme + table.absolute().path
            self.name, self._options = str(table), storage_options(table)
        else:
            self._uri, self._options = table.table_uri, table._storage_options
            self.location, self.name = local_location(self._uri), printable(self._uri)
        with self._blamed("read"):
            if self._given is not None:  # The user's object may move on, so this has its own.
                self._table = deltalake.DeltaTable(
                    self._uri, None if is_target else table.version(), self._options
                )
            elif table.exists() and deltalake.DeltaTable.is_deltatable(self._uri, self._options):
                self._table = deltalake.DeltaTable(self._uri, None, self._options)
            if self._table is not None:
                self.stored = pa.schema(self._table.schema().to_arrow())
                self.version = self._table.metadata().id, self._table.version()

    def note(self) -> str | None:
        latest: dict[str, Any] = next(iter(self._table.history(1)), {})
        return latest.get(NOTE) if latest.get("version") == self._table.version() else None

    def count(self) -> int:
        if self._is_plain() and None not in (
            counts := [each.get("num_records") for each in self._files()]
        ):
            return sum(cast(list[int], counts))
        first = self.schema.names[:1]
        return sum(len(rows) for part in self.parts() for rows in self.read(part, first, Budget()))

    def parts(self) -> list[Part]:
        if self.stored is None:
            return []
        if not self._is_plain():
            return [Part(None, self.version)]
        return [
            Part([each], (each["path"], each["size_bytes"], each["modification_time"]))
            for each in self._files()
        ]

    def droppable_parts(self) -> list[Part]:
        """Files whose rows' numbers overlap, as a compaction may leave them, go together."""
        parts, self._last = self.parts(), -1
        spans = [(self._span(part), part) for part in parts]
        if any(span is None for span, _ in spans):
            return [
                Part(
                    [file for part in parts for file in part.handle] if self._is_plain() else None,
                    None,
                )
            ]
        joined: list[Part] = []
        for (low, high), part in sorted(cast(list[Any], spans), key=lambda each: each[0]):
            if joined and low <= self._last:
                files, (low, _) = cast(Any, joined.pop())
                part = Part([*files, *part.handle], None)
            self._last = max(self._last, high)
            joined.append(Part(part.handle, (low, self._last)))
        return joined

    def _span(self, part: Part) -> tuple[int, int] | None:
        if part.handle is None or _SERIAL not in self.schema.names:
            return None
        numbers = pa.chunked_array(
            [each[0].combine_chunks() for each in self.read(part, [_SERIAL], Budget())], pa.int64()
        )
        return (
            None
            if numbers.null_count or not len(numbers)
            else (pc.min(numbers).as_py(), pc.max(numbers).as_py())
        )

    def _is_plain(self) -> bool:
        """Tell whether its files hold just its rows, under their columns' own names."""
        protocol = self._table.protocol()
        features = set(protocol.reader_features or ())
        return protocol.min_reader_version != 2 and features <= {
            "timestampNtz",
            "v2Checkpoint",
            "variantType",
        }

    def _files(self) -> list[dict[str, Any]]:
        files = pa.table(self._table.get_add_actions(flatten=False))
        kept = [
            name
            for name in ("path", "size_bytes", "modification_time", "num_records", "partition")
            if name in files.column_names
        ]
        return sorted(
            files.select(kept).to_pylist(),
            key=lambda each: (each["modification_time"], each["path"]),
        )

    def _batches(self, part: Part, columns: list[str], budget: Budget) -> Iterable[pa.RecordBatch]:
        if part.handle is None:
            yield from pa.RecordBatchReader.from_stream(self._table.scan(columns))
            return
        assert self.stored is not None
        # Our reader sizes its batches in bytes, and takes each file's own kinds of list.
        for each in part.handle:
            constants = {
                name: value
                for name, value in (each.get("partition") or {}).items()
                if name in columns
            }
            with self._opened(unquote(each["path"])) as file:
                source = Parquet(file)
                names = [
                    name
                    for name in source.schema.names
                    if name in columns and name not in constants
                ]
                for batch in source.batches(budget, names or source.schema.names[:1]):
                    found = {name: batch[name] for name in names} | {
                        name: pa.repeat(pa.scalar(value, self.stored.field(name).type), len(batch))
                        for name, value in constants.items()
                    }
                    yield pa.record_batch(found) if found else batch

    def _opened(self, path: str) -> pa.NativeFile:
        if "://" in path:
            return located(path, "A file of the table").open()
        if self.location:
            return (self.location / path).open()
        handler = import_extra("deltalake.fs", "delta").DeltaStorageHandler(
            self._uri, self._options
        )
        return handler.open_input_file(path)

    def _commit(
        self,
        schema: pa.Schema,
        tables: Iterator[pa.Table],
        *,
        dropped: Sequence[Part] | None,
        note: str | None,
        access: Access,
    ) -> None:
        deltalake = self._deltalake
        options: dict[str, Any] = {"mode": "overwrite"}
        spans: list[Any] = [part.stamp for part in dropped or ()]
        first = 0 if dropped is None or None in spans or not note else self._last + 1
        if self._table is None:
            options["mode"] = "error"
        elif dropped is None:
            options["schema_mode"] = "overwrite"
        elif not dropped:
            options["mode"] = "append"
        elif None not in spans:
            ranges = [
                f"({_SERIAL} >= {low} AND {_SERIAL} <= {high})" for low, high in _joined(spans)
            ]
            options["predicate"] = " OR ".join([*ranges, f"{_SERIAL} >= {first}"])
        if note:
            schema = pa.schema(
                [*(each for each in schema if each.name != _SERIAL), (_SERIAL, pa.int64())]
            )
            tables = _numbered(tables, schema, first)
        rows = batching.rows_within(4 * batching.FILE_BYTES, usual_row_bytes(own_schema(schema)))
        bulk = deltalake.ColumnProperties(dictionary_enabled=False, statistics_enabled="NONE")
        options["writer_properties"] = deltalake.WriterProperties(
            max_row_group_size=rows,
            write_batch_size=min(rows, 1024),
            compression="SNAPPY",
            column_properties={
                each.name: bulk
                for each in schema
                if each.type == pa.large_binary() or (is_noise(each.name) and each.name != _SERIAL)
            },
        )
        options["commit_properties"] = deltalake.CommitProperties({NOTE: note}, 0) if note else None
        is_new_on_a_disk = self._table is None and self.location and self.location.is_local
        with (
            new_folder(self.location, access)
            if self.location and is_new_on_a_disk
            else nullcontext(self._table or self._uri) as target
        ):
            deltalake.write_deltalake(
                target,
                batch_reader(schema, tables),
                storage_options=self._options,
                target_file_size=_FILE_BYTES,
                **options,
            )
        if self._given is not None:
            self._given.update_incremental()


def _joined(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for low, high in sorted(spans):
        joined.append((joined.pop()[0] if joined and joined[-1][1] + 1 == low else low, high))
    return joined


def _numbered(tables: Iterable[pa.Table], schema: pa.Schema, first: int) -> Iterator[pa.Table]:
    for table in tables:
        numbers = np.arange(first, first := first + len(table))
        yield pa.table([*table.select(schema.names[:-1]).columns, numbers], schema=schema)

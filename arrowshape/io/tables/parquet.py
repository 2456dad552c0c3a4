"""One Parquet file as a table. Each commit writes it anew."""

from __future__ import annotations

import itertools
import os
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from arrowshape.errors import prefixed
from arrowshape.io.filesystem import user_cache
from arrowshape.io.filesystem.access import Access
from arrowshape.io.filesystem.atomic import atomically, paced, remove_leftovers
from arrowshape.io.filesystem.locations import Location, settled_signature
from arrowshape.io.readers.base import Budget, reading
from arrowshape.io.readers.parquet import Parquet
from arrowshape.io.streams import joined_tables, write_in_background
from arrowshape.io.tables.base import BOOKKEEPING, CommitMetadata, DataFile, Store
from arrowshape.io.tables.forms import as_schema
from arrowshape.io.tables.patches import Patch
from arrowshape.io.writers import parquet_options
from arrowshape.support import batching

_COMMIT_ID = "arrowshape.commit"
"""In the footer. It shows whether the file that is there now is the one that we just wrote."""


class ParquetStore(Store):
    flavour = "parquet"
    location: Location

    def __init__(self, table: Location, *, is_target: bool) -> None:
        self.location, self.name = table.absolute(), str(table)
        if not table.exists():
            return
        with prefixed(self.name), reading():
            # In this order, a file that is replaced meanwhile has a signature that no other has.
            self._signature = settled_signature(table)
            self._file = table.open()  # On a disk it stays this version, if it is replaced.
            self._check_unchanged()
            footer = Parquet(self._file)
            footer.prepare(None)
        self.stored, self._count = footer.schema, footer.rows()
        self._timestamp_unit = footer.timestamp_unit
        self.version = footer.notes().get(_COMMIT_ID.encode(), b"").decode()
        if sys.platform == "win32":  # Nobody could replace it while it is open.
            self._file.close()

    def count(self) -> int:
        return self._count

    def is_same_table(self, other: Store) -> bool:
        return False  # One file under two names is refused as any overlap of files is.

    def _field_ids(self, columns: Sequence[str]) -> object:
        return None

    def _files(self, columns: Sequence[str]) -> Iterable[tuple[Any, object, object]]:
        # With no more than a size and a time, only reading it can tell.
        yield None, self._signature if len(self._signature) > 2 else uuid.uuid4().hex, None

    def _batches(self, handle: Any, columns: list[str], budget: Budget) -> Iterable[pa.RecordBatch]:
        if self._file.closed:
            with self.location.open() as file:
                self._check_unchanged()
                yield from Parquet(file, self._timestamp_unit).batches(budget, columns)
            return
        yield from Parquet(self._file, self._timestamp_unit).batches(budget, columns)
        if not self.location.is_local:
            self._check_unchanged()

    def _append(self, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
        batches = self._batches(None, schema.names, Budget())
        present = (as_schema(batch, schema, schema) for batch in batches)
        self._write(schema, itertools.chain(present, tables), Access(), dict, is_alone=True)

    def _overwrite(self, schema: pa.Schema, tables: Iterator[pa.Table], *, is_alone: bool) -> None:
        self._write(schema, tables, Access(), dict, is_alone=is_alone)

    def _create(
        self,
        schema: pa.Schema,
        tables: Iterator[pa.Table],
        *,
        access: Access,
        metadata: CommitMetadata,
    ) -> object:
        return self._write(schema, tables, access, metadata, is_alone=False)

    def _apply(
        self,
        patch: Patch,
        files: Sequence[DataFile],
        schema: pa.Schema,
        access: Access,
        metadata: dict[str, str],
    ) -> object:
        def write(tables: Iterator[pa.Table]) -> str:
            return self._write(schema, tables, access, lambda: metadata, is_alone=True)

        return write_in_background(write, self._patched_rows(patch, files, schema))

    def _write(
        self,
        schema: pa.Schema,
        tables: Iterator[pa.Table],
        access: Access,
        metadata: CommitMetadata,
        *,
        is_alone: bool,
    ) -> str:
        remove_leftovers([self.location])
        options = {
            option: [name for name in names if not name.startswith(BOOKKEEPING)]
            for option, names in parquet_options.for_new(schema).items()
        }
        commit_id, groups = uuid.uuid4().hex, joined_tables(tables, Budget(4 * batching.FILE_BYTES))
        with (
            ExitStack() as until_renamed,
            atomically(self.location, overwrite=self.stored is not None, access=access) as file,
        ):
            with pq.ParquetWriter(file, schema.remove_metadata(), **options) as writer:
                for group in paced(groups, file, self.location):
                    writer.write_table(group)
                writer.add_key_value_metadata(metadata() | {_COMMIT_ID: commit_id})
            until_renamed.enter_context(_locked(self.location.parent))
            if is_alone:
                self._check_unchanged()
        return commit_id

    def _reopened(self) -> Self:
        return type(self)(self.location, is_target=True)

    def _sidecar(self, name: str) -> Location:
        # Polars refuses to scan a folder of Parquet files that holds any other, even a hidden one.
        local = self.location.on_disk()
        place = Path(local.path).resolve() if local else self.location.scheme + self.location.path
        return user_cache.entry_for(name, str(place))

    def write_sidecar(self, name: str, data: memoryview) -> None:
        user_cache.make_room()
        super().write_sidecar(name, data)

    def _check_unchanged(self) -> None:
        if not self.location.is_file() or self.location.signature() != self._signature:
            raise self._conflict()


@contextmanager
def _locked(folder: Location) -> Iterator[None]:
    """Keep another job from replacing a file between our check and our own rename."""
    with ExitStack() as stack:
        if folder.is_local and sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # Not every mount has locks.
                stack.callback(os.close, descriptor := os.open(folder.path, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield

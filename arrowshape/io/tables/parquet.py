"""One Parquet file as a table. Each commit writes it anew."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from arrowshape.errors import TensorError, prefixed
from arrowshape.io import parquet_options
from arrowshape.io.access import Access
from arrowshape.io.atomic import atomically, paced, remove_leftovers
from arrowshape.io.locations import Location, settled_stamp
from arrowshape.io.readers.base import Budget, reading
from arrowshape.io.readers.parquet import Parquet
from arrowshape.io.streams import joined_tables
from arrowshape.io.tables.base import NOTE, Part, Store, is_noise
from arrowshape.io.tables.forms import as_schema
from arrowshape.support import batching


class ParquetStore(Store):
    flavour = "parquet"
    location: Location

    def __init__(self, location: Location) -> None:
        self.location, self.name = location, str(location)
        if location.exists():
            with prefixed(self.name), reading():
                self._file = location.open()  # On a disk it stays this version, if it is replaced.
                footer = Parquet(self._file)
                self._notes, self._count = footer.notes(), footer.rows()
            self.stored, self.version = footer.schema, settled_stamp(location)
            if sys.platform == "win32":  # Nobody could replace it while it is open.
                self._file.close()

    def note(self) -> str | None:
        return self._notes.get(NOTE.encode(), b"").decode() or None

    def parts(self) -> list[Part]:
        return [] if self.stored is None else [Part(None, self.version)]

    def count(self) -> int:
        return self._count

    def _batches(self, part: Part, columns: list[str], budget: Budget) -> Iterable[pa.RecordBatch]:
        if self._file.closed:
            with self.location.open() as file:
                self._check_unchanged()
                yield from Parquet(file).batches(budget, columns)
            return
        yield from Parquet(self._file).batches(budget, columns)
        if not self.location.is_local:
            self._check_unchanged()

    def _commit(
        self,
        schema: pa.Schema,
        tables: Iterator[pa.Table],
        *,
        dropped: Sequence[Part] | None,
        note: str | None,
        access: Access,
    ) -> None:
        if dropped is not None and not dropped:
            kept = self._batches(self.parts()[0], schema.names, Budget())
            tables = itertools.chain((as_schema(each, schema, schema) for each in kept), tables)
        remove_leftovers([self.location])
        options = {
            option: [name for name in names if not is_noise(name)]
            for option, names in parquet_options.for_new(schema).items()
        }
        with (
            ExitStack() as turn,
            atomically(self.location, overwrite=self.stored is not None, access=access) as file,
        ):
            with pq.ParquetWriter(file, schema, **options) as writer:
                for group in paced(
                    joined_tables(tables, Budget(4 * batching.FILE_BYTES)), file, self.location
                ):
                    writer.write_table(group)
                writer.add_key_value_metadata({NOTE: note} if note else {})
            turn.enter_context(_alone_in(self.location.parent))
            if self.stored is not None and (note or dropped is not None):
                self._check_unchanged()

    def _check_unchanged(self) -> None:
        if not self.location.is_file() or self.location.stamp() != self.version:
            raise TensorError(f"Another job wrote {self.name} meanwhile. Run this one again.")


@contextmanager
def _alone_in(folder: Location) -> Iterator[None]:
    """Keep another job from replacing a file between our check and our own rename."""
    with ExitStack() as stack:
        if folder.is_local and sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # Not every mount has locks.
                stack.callback(os.close, descriptor := os.open(folder.path, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield

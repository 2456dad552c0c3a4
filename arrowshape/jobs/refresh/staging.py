"""Values that need no computing: the target's own, and those of a run that was killed."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.digests import DigestIndex, Digests, as_column, from_column, seed_of
from arrowshape.errors import TensorError
from arrowshape.io.access import Access
from arrowshape.io.locations import Location
from arrowshape.io.tables.base import Store
from arrowshape.support.arrays import Array
from arrowshape.support.checksums import crc32

_FLUSH_SECONDS = 4
_FLUSH_BYTES = 1 << 25
_DISK_BYTES_A_SECOND = 1 << 28
"""What is computed faster than this is not worth keeping."""
_NAME = re.compile(r"([0-9a-f]{32})-[0-9a-f]{32}-([0-9a-f]{8})\.arrow")


def spool(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> list[int]:
    """Write tables to a file of this machine's, and give the rows in each batch."""
    counts = []
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for batch in (batch for table in tables for batch in table.to_batches()):
            writer.write_batch(batch)
            counts.append(len(batch))
    return counts


def unspooled(path: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(path)) as file:
        yield from map(pa.table, pa.ipc.open_stream(file))


class Known:
    """One feature's values, by their digests. A lot is copied to a disk when first needed."""

    def __init__(
        self,
        name: str,
        lots: Sequence[tuple[Digests, Callable[[], Iterable[pa.Table]]]],
        scratch: Path,
    ) -> None:
        self._name, self._scratch, self._loaders = name, scratch, [load for _, load in lots]
        self._starts = flat.offsets_of(np.array([len(each) for each, _ in lots], np.int64))
        self._index = DigestIndex(
            np.concatenate([np.empty((0, 2), np.uint64), *(each for each, _ in lots)])
        )
        self._copies: dict[int, Path] = {}

    def find(self, wanted: Digests) -> Array:
        return self._index.find(wanted)

    def take(self, places: Array) -> pa.Array:
        order = np.argsort(places)
        ordered, found = places[order], []
        for lot in np.unique(np.searchsorted(self._starts, ordered, "right") - 1).tolist():
            # It is mapped only for a moment, so that the pages that are touched do not add up.
            with pa.memory_map(str(self._copy(lot))) as file:
                start = self._starts[lot]
                for batch in pa.ipc.open_stream(file):
                    first, last = np.searchsorted(ordered, [start, start + len(batch)])
                    found += (
                        [batch[self._name].take(ordered[first:last] - start)]
                        if first < last
                        else []
                    )
                    start += len(batch)
        return pa.concat_arrays(found).take(np.argsort(order))

    def _copy(self, lot: int) -> Path:
        if lot not in self._copies:
            tables, path = iter(self._loaders[lot]()), self._scratch / uuid.uuid4().hex
            first = next(tables)
            spool(path, first.schema, itertools.chain([first], tables))
            self._copies[lot] = path
        return self._copies[lot]


class Staged:
    """Computed values, in a hidden folder beside the target until they are committed."""

    def __init__(self, target: Store, access: Access) -> None:
        self.folder, self._access = _folder_for(target), access
        self._waiting: dict[str, list[pa.Table]] = defaultdict(list)
        self._since, self._seconds = time.monotonic(), 0.0
        self._names = (
            [each for each in self.folder.walk() if _NAME.fullmatch(each)]
            if self.folder.is_dir()
            else []
        )

    def lots(
        self, recipe: str, name: str
    ) -> Iterator[tuple[Digests, Callable[[], Iterable[pa.Table]]]]:
        """A file that was cut short fails the checksum in its name, and is passed over."""
        for each in self._names:
            if each.startswith(recipe) and (table := self._read(each)):
                yield from_column(table["digest"]), partial(self._values, each, name)

    def add(self, recipe: str, digests: Digests, values: pa.ChunkedArray, seconds: float) -> None:
        self._waiting[recipe].append(pa.table({"digest": as_column(digests), "value": values}))
        self._seconds += seconds
        nbytes = sum(each.nbytes for tables in self._waiting.values() for each in tables)
        if nbytes > max(_FLUSH_BYTES, self._seconds * _DISK_BYTES_A_SECOND):
            self._waiting.clear()
            self._seconds = 0
        elif nbytes > _FLUSH_BYTES or time.monotonic() - self._since > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        while self._waiting:
            recipe, tables = self._waiting.popitem()
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), tables[0].schema) as writer:
                writer.write_table(pa.concat_tables(tables))
            data = memoryview(sink.getvalue()).cast("B")
            name = f"{recipe}-{uuid.uuid4().hex}-{crc32()(data, 0):08x}.arrow"
            if self.folder.is_local and not self.folder.exists():
                Path(self.folder.path).mkdir(
                    0o700 | self._access.mode & 0o777, parents=True, exist_ok=True
                )
                self._access.restrict(Path(self.folder.path))
            (self.folder / name).write(data)
        self._since, self._seconds = time.monotonic(), 0

    def clear(self) -> None:
        with suppress(OSError, TensorError):  # Another run may be clearing it too.
            if self.folder.is_local:
                shutil.rmtree(self.folder.path)
            elif self.folder.is_dir():
                self.folder.filesystem.delete_dir(self.folder.path)

    def _read(self, name: str) -> pa.Table | None:
        with suppress(FileNotFoundError):
            data = (self.folder / name).read()
            if name.endswith(f"-{crc32()(memoryview(data), 0):08x}.arrow"):
                return pa.ipc.open_stream(data).read_all()
        return None

    def _values(self, file: str, name: str) -> list[pa.Table]:
        if (table := self._read(file)) is None:
            raise TensorError("Another job has used the staged rows meanwhile. Run this one again.")
        return [pa.table({name: table["value"]})]


@contextmanager
def scratch_folder(target: Store) -> Iterator[str]:
    """Give a folder for this run alone, and remove those of the target's runs that were killed."""
    prefix = f"arrowshape-{seed_of(_folder_for(target).path)[0, 0]:x}-"
    for each in Path(tempfile.gettempdir()).glob(f"{prefix}*") if os.name == "posix" else ():
        try:
            os.kill(int(each.name.split("-")[2]), 0)
        except ProcessLookupError:
            shutil.rmtree(each, ignore_errors=True)
        except (PermissionError, ValueError):
            continue
    with tempfile.TemporaryDirectory(
        prefix=f"{prefix}{os.getpid()}-", ignore_cleanup_errors=True
    ) as folder:
        yield folder


def _folder_for(target: Store) -> Location:
    if (location := target.location) and not location.is_a_bucket:
        location = location.absolute()
        return location.parent / f".{location.name}.arrowshape-staged"
    # Only its own library can reach the table, or nothing lies beside it.
    return Location(
        str(Path.home() / ".cache/arrowshape" / f"staged-{seed_of(target.name)[0, 0]:x}")
    )

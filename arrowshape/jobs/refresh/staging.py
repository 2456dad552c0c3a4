"""Computed values that wait beside the target, so that a run that is killed can go on.

They are found by their recipe and the digest of their input, as the target's own values are, so
they are right whatever has changed since. A run that succeeds removes them.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from arrowshape.columns.digests import Digests, as_column, from_column
from arrowshape.errors import TensorError
from arrowshape.io.filesystem import user_cache
from arrowshape.io.filesystem.access import Access, access_for
from arrowshape.io.filesystem.locations import Location
from arrowshape.io.tables.base import Store, signature_of
from arrowshape.jobs.refresh.features import Computed, Feature
from arrowshape.jobs.refresh.job import Job
from arrowshape.support.checksums import crc32

_FLUSH_SECONDS = 4
_FLUSH_BYTES = 1 << 25
_DISK_BYTES_A_SECOND = 1 << 28
"""What is computed faster than this is not worth keeping."""
_IN_PLACE = "in-place-"
_NAME = re.compile(r".*[0-9a-f]{16}-[0-9a-f]{32}-(?P<checksum>[0-9a-f]{8})\.arrow")


class Staging:
    def __init__(self, job: Job) -> None:
        self._job, self._folder = job, _folder_for(job.target)
        self._waiting: dict[str, list[pa.Table]] = defaultdict(list)
        self._waiting_bytes, self._waiting_seconds = 0, 0.0
        self._flushed_at = time.monotonic()

    def files_of(self, feature: Feature) -> list[str]:
        return [name for name in self._listed() if name.startswith(self._prefix(feature))]

    def read(self, name: str, feature: Feature) -> Iterator[tuple[Digests, pa.Table]]:
        """Give nothing for a file that is gone, or that was cut short and fails its checksum."""
        with suppress(FileNotFoundError):
            data = (self._folder / name).read()
            if name.endswith(f"-{crc32()(memoryview(data), 0):08x}.arrow"):
                staged = pa.ipc.open_stream(data).read_all()
                values = pa.table([staged["value"]], schema=pa.schema([feature.field]))
                yield from_column(staged["digest"]).copy(), values

    def add(self, feature: Feature, inputs: Digests, computed: Computed) -> None:
        table = pa.table({"digest": as_column(inputs), "value": computed.values[0]})
        self._waiting[self._prefix(feature)].append(table)
        self._waiting_bytes += table.nbytes
        self._waiting_seconds += computed.seconds
        if self._waiting_bytes > max(_FLUSH_BYTES, self._waiting_seconds * _DISK_BYTES_A_SECOND):
            self._waiting.clear()
        is_due = time.monotonic() - self._flushed_at > _FLUSH_SECONDS
        if is_due or self._waiting_bytes > _FLUSH_BYTES:
            self._flush()

    @contextmanager
    def kept_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self._flush()
            raise

    def clear(self) -> None:
        """Remove the job's files. Other jobs that run in place may have some here too."""
        job = self._job
        owners = tuple(self._owner(name) for name in (*job.definitions, *job.drop))
        with suppress(OSError, TensorError):  # Another run may be clearing it too.
            listed = self._listed()
            own = [
                name
                for name in listed
                if (name.startswith(owners) if job.is_in_place else not name.startswith(_IN_PLACE))
            ]
            if len(own) == len(listed) and self._folder.is_dir():
                self._folder.remove_folder()
                return
            for name in own:
                (self._folder / name).remove()

    def _listed(self) -> list[str]:
        names = self._folder.walk() if self._folder.is_dir() else []
        return [name for name in names if _NAME.fullmatch(name)]

    def _owner(self, feature: str) -> str:
        return f"{_IN_PLACE}{signature_of(feature).hex()}-" if self._job.is_in_place else ""

    def _prefix(self, feature: Feature) -> str:
        return f"{self._owner(feature.name)}{feature.recipe:016x}-"

    def _flush(self) -> None:
        while self._waiting:
            prefix, tables = self._waiting.popitem()
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), tables[0].schema) as writer:
                writer.write_table(pa.concat_tables(tables))
            data = memoryview(sink.getvalue()).cast("B")
            if self._folder.is_local:
                self._make_folder()
            (self._folder / f"{prefix}{uuid.uuid4().hex}-{crc32()(data, 0):08x}.arrow").write(data)
        self._waiting_bytes, self._waiting_seconds = 0, 0.0
        self._flushed_at = time.monotonic()

    def _make_folder(self) -> None:
        if not _has_room_beside(self._job.target):
            user_cache.make_room()
        folder = Path(self._folder.path)
        folder.mkdir(0o700 | self._access.mode & 0o777, parents=True, exist_ok=True)
        self._access.restrict(folder)

    @cached_property
    def _access(self) -> Access:
        """They are no more open than the source, or than the table that they are for."""
        table = self._job.target.location
        tables: Iterable[Location] = [table] if table and table.exists() else []
        return access_for([*self._job.source.locations, *tables], self._folder)


@contextmanager
def scratch_folder(target: Store) -> Iterator[Path]:
    """Give a folder for this run alone, and remove those of the target's runs that were killed."""
    prefix = f"arrowshape-{signature_of(_folder_for(target).path).hex()[:16]}-"
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*") if os.name == "posix" else ():
        try:
            os.kill(int(folder.name.split("-")[2]), 0)  # This only asks whether it is alive.
        except ProcessLookupError:
            shutil.rmtree(folder, ignore_errors=True)
        except (PermissionError, ValueError):
            continue
    own_prefix = f"{prefix}{os.getpid()}-"
    with tempfile.TemporaryDirectory(prefix=own_prefix, ignore_cleanup_errors=True) as scratch:
        yield Path(scratch)


def _has_room_beside(target: Store) -> bool:
    """There is none if only the store's own library can reach the table, or beside a bucket."""
    return target.location is not None and not target.location.is_a_bucket


def _folder_for(target: Store) -> Location:
    if target.location and _has_room_beside(target):
        return target.location.parent / f".{target.location.name}.arrowshape-staged"
    return user_cache.entry_for("staged", target.name)

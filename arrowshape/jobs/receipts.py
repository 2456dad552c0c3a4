"""A receipt says what an output was made from, so that a folder job can resume."""

from __future__ import annotations

import hashlib
import os
import threading
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal, NamedTuple

from arrowshape.engine.steps import Step
from arrowshape.errors import TensorError
from arrowshape.io.file_rows import FileRows
from arrowshape.io.locations import Location
from arrowshape.io.readers import open_source
from arrowshape.io.readers.base import reading
from arrowshape.io.tables.base import ROW
from arrowshape.io.writers import RECEIPT_KEYS
from arrowshape.pipeline import Pipeline, steps_of
from arrowshape.support import cpus, threads
from arrowshape.support.change_time import changed_at, wait_past
from arrowshape.support.checksums import crc32
from arrowshape.verbs import saved
from arrowshape.verbs.math.nearest import InMemory

KEY, STAMP_KEY = RECEIPT_KEYS
"""The second vouches for the receipt while the source has the same stamp, which spares a read."""

_STAMP_ATTRIBUTE = "user.arrowshape.receipt.stamp"
REVISIONS_KNOWN = 1
"""Raise this with each new revision, so that older stamps vouch only for plans that have none."""
_PIECE_BYTES = 1 << 20
_TAIL_BYTES = 1 << 12

Notes = Mapping[bytes, bytes]
Revisions = Sequence[str]
"""The names of a plan's results that earlier releases gave otherwise."""


class Finding(NamedTuple):
    state: Literal["missing", "foreign", "stale", "current"]
    """A foreign file has no receipt."""
    new_stamp: bytes | None = None
    """What would have spared reading the source, if it had to be read."""


class Receipts:
    """The receipts of one job. They name no path, so both folders may move."""

    def __init__(
        self,
        pipelines: Mapping[str, Pipeline],
        into: Mapping[str, str],
        columns: Collection[str] | None,
    ) -> None:
        work = sorted(
            (column, into.get(column), described(each)) for column, each in pipelines.items()
        )
        self._job = hashed(work if columns is None else (work, sorted(columns)))

    @contextmanager
    def coming(self, source: Location, revisions: Revisions) -> Iterator[Callable[[], Notes]]:
        """Checksum the source in another thread, while the job waits on its own disk."""
        # Pictures are stamped before they are read. Some stores give two readers one position.
        if cpus.thread_limit() < 2 or not source.is_local or isinstance(source, FileRows):
            notes = self._notes(source, revisions)
            yield lambda: notes
            return
        abandoned = threading.Event()
        future = threads.submit(partial(self._notes, source, revisions, abandoned), None)
        try:
            yield future.result
        finally:
            abandoned.set()
            threads.abandon([future])

    def finding(
        self, source: Location, target: Location, revised: Callable[[], Revisions]
    ) -> Finding:
        """Tell whether the target was made from this very source by this very job."""
        if not target.is_file():
            return Finding("missing")
        if (found := (notes := notes_of(target)).get(KEY)) is None:
            return Finding("foreign")
        stamp, vouchers = _stamp(source), (notes.get(STAMP_KEY), remembered(target))
        if stamp and self._vouching(stamp, found) in vouchers:
            return Finding("current")
        revisions = revised()
        if not revisions and stamp and hashed((stamp, self._job, found)) in vouchers:
            return Finding("current", self._vouching(stamp, found))
        fresh = self._notes(source, revisions)
        if fresh[KEY] != found:
            return Finding("stale")
        return Finding("current", fresh[STAMP_KEY] if stamp else None)

    def receipt_for(self, source: Location, revisions: Revisions) -> bytes:
        return self._notes(source, revisions)[KEY]

    def _notes(
        self, source: Location, revisions: Revisions, abandoned: threading.Event | None = None
    ) -> Notes:
        if (local := source.on_disk()) and local.is_file():
            wait_past(changed_at(local.path))
        stamp = _stamp(source)
        receipt = hashed((_contents(source, abandoned), self._job, *revisions))
        return {KEY: receipt, STAMP_KEY: self._vouching(stamp, receipt) if stamp else b"0" * 64}

    def _vouching(self, stamp: object, receipt: bytes) -> bytes:
        return hashed((stamp, self._job, receipt, REVISIONS_KNOWN))


def notes_of(output: Location) -> Notes:
    """Give a file's footer notes, or none if the file is a table that `refresh` wrote."""
    with suppress(TensorError), open_source(output, mapped=True) as opened, reading():
        notes = opened.notes()
        # One release's tables have a note under the receipt's key, but never a stamp. A job's
        # output that was made from such a table has its columns too, and does have a stamp.
        return {} if ROW in opened.schema.names and STAMP_KEY not in notes else notes
    return {}


def remember(target: Location, stamp: bytes) -> None:
    """Keep the new stamp of a source that was moved or touched, without rewriting its output."""
    if target.is_local and hasattr(os, "setxattr"):
        with suppress(OSError):  # Then the source is read again on the next run.
            os.setxattr(target.path, _STAMP_ATTRIBUTE, stamp)


def remembered(target: Location) -> bytes | None:
    if target.is_local and hasattr(os, "getxattr"):
        with suppress(OSError):
            return os.getxattr(target.path, _STAMP_ATTRIBUTE)
    return None


def _stamp(source: Location) -> object:
    """Give `None` where nothing but its contents can show that a file is unchanged."""
    if isinstance(source, FileRows) or len(stamp := source.stamp()) < 3:
        return None
    if not source.on_disk():
        return stamp
    # Some mounts show no time of change. A file's end, where a footer is, then tells a little.
    with source.open() as file:
        file.seek(file.size() - min(_TAIL_BYTES, file.size() // 100))
        return stamp, zlib.crc32(file.read())


def described(pipeline: Pipeline, *, in_full: bool = False) -> list[object]:
    """Give all that a pipeline's results depend on. Receipts hash its `repr`, so that stays."""
    return [_step_described(step, in_full) for step in steps_of(pipeline)]


def _step_described(step: Step, in_full: bool) -> object:
    if not step.resources:
        return saved.line(step.replacing(InMemory, InMemory.digest))
    usual = (
        step["model"].digest(step["version"]),
        *(step[name] for name in ("input", "output", "batch_size", "quantize")),
    )
    # Released receipts hash these five alone.
    later = (step["version"], step["cast"]) if in_full or step["version"] else None
    return (*usual, *filter(None, (step["returns"], later)))


def _contents(source: Location, abandoned: threading.Event | None) -> object:
    """Checksum a whole file, or take an object store's word for it."""
    if isinstance(source, FileRows):
        stamps = [(source.name_of(each), each.stamp()) for each in source.everything_read()]
        return [*stamps, *source.beside]
    with source.open() as file:
        if tag := file.metadata().get("ETag"):
            return file.size(), tag
        checksum, piece = 0, bytearray(_PIECE_BYTES)
        while (count := file.readinto(piece)) and not (abandoned and abandoned.is_set()):
            checksum = crc32()(memoryview(piece)[:count], checksum)
        return file.size(), checksum


def hashed(value: object) -> bytes:
    return hashlib.sha256(repr(value).encode()).hexdigest().encode()

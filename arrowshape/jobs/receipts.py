"""A receipt says what an output was made from, so that a folder job can resume.

It is a hash of the job and of the source file's contents, kept in the output's own metadata.
Reading every source in each run would be slow, so a second hash ties the receipt to the source's
file signature. Both are a stored format, which `docs/formats.md` states.
"""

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
from arrowshape.io.filesystem.locations import Location
from arrowshape.io.readers import open_source
from arrowshape.io.readers.base import reading
from arrowshape.io.readers.file_rows import FileRows
from arrowshape.io.tables.base import ROW
from arrowshape.io.writers.files import RECEIPT_KEYS
from arrowshape.pipeline import Pipeline, steps_of
from arrowshape.support import cpus, threads
from arrowshape.support.change_time import changed_at, wait_past
from arrowshape.support.checksums import crc32
from arrowshape.verbs import saved
from arrowshape.verbs.math.nearest import InMemory

KEY, SIGNATURE_KEY = RECEIPT_KEYS
"""The second ties the receipt to the source's file signature: its size, times and inode, or its
ETag. While that stays the same, the source need not be read to validate the receipt."""

_SIGNATURE_ATTRIBUTE = "user.arrowshape.receipt.stamp"
REVISIONS_KNOWN = 1
"""Raise this with each new revision, so that older signatures validate only plans with none."""
_PIECE_BYTES = 1 << 20
_TAIL_BYTES = 1 << 12

Notes = Mapping[bytes, bytes]
Revisions = Sequence[str]
"""The names of a plan's results that earlier releases gave otherwise."""


class Finding(NamedTuple):
    state: Literal["missing", "foreign", "stale", "current"]
    """A foreign file has no receipt."""
    new_signature: bytes | None = None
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
            (column, into.get(column), described(pipeline))
            for column, pipeline in pipelines.items()
        )
        self._job = hashed(work if columns is None else (work, sorted(columns)))

    @contextmanager
    def coming(self, source: Location, revisions: Revisions) -> Iterator[Callable[[], Notes]]:
        """Checksum the source in another thread, while the job waits on its own disk."""
        # Images get their signatures before any read. Some stores give two readers one position.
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
        notes = notes_of(target)
        if (found := notes.get(KEY)) is None:
            return Finding("foreign")
        signature = _signature(source)
        validations = notes.get(SIGNATURE_KEY), remembered(target)
        if signature and self._validation(signature, found) in validations:
            return Finding("current")
        revisions = revised()
        # Earlier releases left `REVISIONS_KNOWN` out of the hash.
        if not revisions and signature and hashed((signature, self._job, found)) in validations:
            return Finding("current", self._validation(signature, found))
        fresh = self._notes(source, revisions)
        if fresh[KEY] != found:
            return Finding("stale")
        return Finding("current", fresh[SIGNATURE_KEY] if signature else None)

    def receipt_for(self, source: Location, revisions: Revisions) -> bytes:
        return self._notes(source, revisions)[KEY]

    def _notes(
        self, source: Location, revisions: Revisions, abandoned: threading.Event | None = None
    ) -> Notes:
        if (local := source.on_disk()) and local.is_file():
            wait_past(changed_at(local.path))
        signature = _signature(source)
        receipt = hashed((_contents(source, abandoned), self._job, *revisions))
        return {
            KEY: receipt,
            SIGNATURE_KEY: self._validation(signature, receipt) if signature else b"0" * 64,
        }

    def _validation(self, signature: object, receipt: bytes) -> bytes:
        return hashed((signature, self._job, receipt, REVISIONS_KNOWN))


def notes_of(output: Location) -> Notes:
    """Give a file's footer notes, or none if the file is a table that `refresh` wrote."""
    with suppress(TensorError), open_source(output, mapped=True) as opened, reading():
        notes = opened.notes()
        # One release's tables have a note under the receipt's key, but no signature. A job's
        # output that was made from such a table has its columns too, and does have one.
        return {} if ROW in opened.schema.names and SIGNATURE_KEY not in notes else notes
    return {}


def remember(target: Location, signature: bytes) -> None:
    """Keep the new signature of a moved or touched source, without rewriting its output."""
    if target.is_local and hasattr(os, "setxattr"):
        with suppress(OSError):  # Then the source is read again on the next run.
            os.setxattr(target.path, _SIGNATURE_ATTRIBUTE, signature)


def remembered(target: Location) -> bytes | None:
    if target.is_local and hasattr(os, "getxattr"):
        with suppress(OSError):
            return os.getxattr(target.path, _SIGNATURE_ATTRIBUTE)
    return None


def _signature(source: Location) -> object:
    """Give `None` where nothing but its contents can show that a file is unchanged."""
    if isinstance(source, FileRows) or len(signature := source.signature()) < 3:
        return None
    if not source.on_disk():
        return signature
    # Some mounts show no time of change. A file's end, where a footer is, then tells a little.
    with source.open() as file:
        file.seek(file.size() - min(_TAIL_BYTES, file.size() // 100))
        return signature, zlib.crc32(file.read())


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
    """Checksum a whole file, unless an object store gives its ETag."""
    if isinstance(source, FileRows):
        signatures = [(source.name_of(file), file.signature()) for file in source.everything_read()]
        return [*signatures, *source.beside]
    with source.open() as file:
        if tag := file.metadata().get("ETag"):
            return file.size(), tag
        checksum, piece = 0, bytearray(_PIECE_BYTES)
        while (count := file.readinto(piece)) and not (abandoned and abandoned.is_set()):
            checksum = crc32()(memoryview(piece)[:count], checksum)
        return file.size(), checksum


def hashed(value: object) -> bytes:
    return hashlib.sha256(repr(value).encode()).hexdigest().encode()

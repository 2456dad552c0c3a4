"""`refresh`: what every run checks and counts, whatever its target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrowshape.columns.digests import DigestIndex, Digests, repeated_digest
from arrowshape.errors import TensorError, shown
from arrowshape.io.access import Access, access_for
from arrowshape.io.readers.base import Budget
from arrowshape.io.tables.base import Store
from arrowshape.jobs import receipts
from arrowshape.jobs.refresh.bookkeeping import key_digests
from arrowshape.jobs.refresh.features import (
    Definition,
    Engine,
    Feature,
    Filling,
    here,
    kept_rows,
    keys_of,
    type_text,
)
from arrowshape.jobs.refresh.sources import Units
from arrowshape.jobs.refresh.staging import Known, Staged
from arrowshape.pipeline import with_devices
from arrowshape.support import batching
from arrowshape.support.arrays import Array
from arrowshape.version import __version__


@dataclass
class RefreshReport:
    added: int = 0
    changed: int = 0
    removed: int = 0
    kept: int = 0
    computed: int = 0
    """The rows on which some pipeline ran."""
    nulled: list[Any] = field(default_factory=list)
    """The keys of the written rows that a pipeline made null."""


class Job:
    def __init__(
        self,
        units: Units,
        target: Store,
        definitions: Mapping[str, Definition],
        key: Sequence[str],
        columns: Sequence[str],
        engine: Engine,
        scratch: Path,
    ) -> None:
        self.units, self.target, self.key, self.columns = units, target, key, columns
        self.definitions, self.engine, self.scratch = definitions, engine, scratch
        self.report = RefreshReport()
        self._described = {
            name: receipts.described(pipeline, in_full=True)
            for name, (_, pipeline) in definitions.items()
        }

    def receipt(self, stamps: Sequence[object]) -> str:
        """Name the whole job and source, without planning it or reading a row."""
        inputs = [column for column, _ in self.definitions.values()]
        types = [(each.name, type_text(each.type)) for each in self.units.schema]
        job = (
            self._described,
            inputs,
            self.key,
            self.columns,
            types,
            __version__,
            receipts.REVISIONS_KNOWN,
        )
        return receipts.hashed((job, stamps)).decode()

    def features(self) -> list[Feature]:
        found = []
        for name, (column, pipeline) in self.definitions.items():
            # A cluster's driver may have no GPU.
            planned = pipeline if self.engine is here else with_devices(pipeline, lambda _: None)
            found.append(Feature(name, (column, planned), self._described[name], self.units.schema))
        return found

    def access(self) -> Access:
        return (
            access_for(self.units.files, self.target.location) if self.target.location else Access()
        )

    def filling(self, known: Mapping[str, Known], staged: Staged) -> Filling:
        return Filling(self.definitions, known, staged, self.engine, self.key)

    def budget(self) -> Budget:
        return Budget(2 * batching.HEAVY_BYTES)


class Settled(NamedTuple):
    """The source's keys that are known from the target, since their files have not changed."""

    held: DigestIndex
    marks: Array

    def holds(self, keys: Digests) -> Array:
        places = self.held.find(keys)
        is_held: Array = places >= 0
        is_held[is_held] = self.marks[places[is_held]]
        return is_held


class KeyCheck:
    """Collects digests of keys, and refuses a null or repeated one."""

    def __init__(self, key: Sequence[str], settled: Settled | None = None) -> None:
        self._key, self._settled = key, settled
        self._found = [np.empty((0, 2), np.uint64)]

    def add(self, table: pa.Table) -> Digests:
        if name := next((name for name in self._key if table[name].null_count), None):
            raise TensorError(
                f"The key {shown(name)} is null in some of the source's rows. Drop or fill them."
            )
        self._found.append(found := key_digests(table, self._key))
        if self._settled and (is_taken := self._settled.holds(found)).any():
            raise _repeated(keys_of(kept_rows(table.select(self._key), is_taken))[0])
        return found

    def finish(self, again: Callable[[], Iterable[pa.Table]]) -> None:
        every, self._found = np.concatenate(self._found), []
        if not len(every) and not (self._settled and self._settled.marks.any()):
            raise TensorError(
                "The source has no rows, and all of the target's would go. Check the source."
            )
        if (twice := repeated_digest(every)) is not None:
            rows = (
                kept_rows(each, np.asarray((key_digests(each, self._key) == twice).all(1)))
                for each in again()
            )
            raise _repeated(next((key for each in rows for key in keys_of(each)), None))


def _repeated(key: object) -> TensorError:
    return TensorError(
        f"The key {key!r} is repeated in the source. Drop such rows, or add a column to key."
    )


@contextmanager
def staging(staged: Staged) -> Iterator[None]:
    """Keep what was computed if the run fails, and else drop it."""
    try:
        yield
    except BaseException:
        with suppress(OSError):
            staged.flush()
        raise
    staged.clear()

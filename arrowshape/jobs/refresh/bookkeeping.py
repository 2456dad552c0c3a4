"""The columns by which a table knows its rows, and what a run reads back from them.

They are a stored format, which `docs/formats.md` states.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, cast

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.digests import (
    DIGEST_TYPE,
    Digests,
    digests,
    from_column,
    repeated_digest,
    seed_of,
)
from arrowshape.errors import TensorError, shown
from arrowshape.io.readers.base import Budget
from arrowshape.io.tables.base import BOOKKEEPING, Store
from arrowshape.io.tables.parquet import ParquetStore
from arrowshape.jobs import receipts
from arrowshape.jobs.refresh.features import Feature
from arrowshape.support import batching
from arrowshape.support.arrays import Array
from arrowshape.types import metadata

ROW, CHECK, SOURCE, SOURCE_ROWS = (
    f"{BOOKKEEPING}{name}" for name in ("row", "check", "source", "source_rows")
)
FORMAT_VERSION = 1
_JOB = b"arrowshape.job"
_QUIET = f"{BOOKKEEPING}quiet"


def words(states: Digests) -> Array:
    """Shorten digests that are only ever compared with one other."""
    return np.ascontiguousarray(states[:, 0]).view(np.int64)


def job_metadata(**described: object) -> dict[bytes, str]:
    return {_JOB: json.dumps({"version": FORMAT_VERSION, **described})}


def job_of(field: pa.Field) -> dict[str, Any]:
    job = metadata.load_object((field.metadata or {}).get(_JOB, b"{}"))
    if job.get("version", 0) not in (0, FORMAT_VERSION):
        raise TensorError("The target was written by a newer arrowshape. Upgrade this one.")
    return job


def schema_for(
    source: pa.Schema, key: Sequence[str], columns: Sequence[str], features: Sequence[Feature]
) -> pa.Schema:
    job = job_metadata(
        key=list(key), columns=list(columns), features=[each.name for each in features]
    )
    return pa.schema([
        *(source.field(name) for name in (*key, *columns)),
        *(each.field for each in features),
        *((each.digest_name, DIGEST_TYPE) for each in features),
        pa.field(ROW, pa.int64(), metadata=job),
        *((name, pa.int64()) for name in (CHECK, SOURCE, SOURCE_ROWS)),
    ])  # fmt: skip


def check_of(table: pa.Table) -> Array:
    """Digest all that users see of each row, by which an edit of theirs shows."""
    seen = (table[name] for name in sorted(table.column_names) if not name.startswith(BOOKKEEPING))
    return words(digests(seen, seed_of("check"), len(table)))


def key_digests(table: pa.Table, key: Sequence[str]) -> Digests:
    return digests((table[name] for name in key), seed_of("key"), len(table))


def check_is_this_jobs(target: Store, key: Sequence[str], features: Collection[str]) -> None:
    schema = target.schema
    job = job_of(schema.field(ROW)) if ROW in schema.names else {}
    if job.get("key") != list(key) or not {*key, CHECK, SOURCE, SOURCE_ROWS} <= set(schema.names):
        reason = f"its key is {shown(job['key'])}" if job.get("key") else "no refresh wrote them"
        raise TensorError(
            f"{target.name} holds rows and is not this job's: {reason}. Give a new target."
        )
    ours = {*key, *job["columns"], *features}
    if others := [
        name for name in schema.names if name not in ours and not name.startswith(BOOKKEEPING)
    ]:
        raise TensorError(
            f"{target.name} holds the column {shown(others[0])}, which features lacks, and which "
            "would be lost or left stale. Add it to features, drop it from the table, or give a "
            "new target."
        )


class Held:
    """What the target holds, in the order of its parts."""

    def __init__(
        self,
        target: Store | None,
        schema: pa.Schema,
        key: Sequence[str],
        features: Sequence[Feature],
    ) -> None:
        self.parts = target.droppable_parts() if target else []
        present = target.schema if target else pa.schema([])
        self.is_alike = all(
            each.name in present.names
            and each.equals(present.field(each.name), check_metadata=True)
            for each in schema
        )
        self.is_alike &= all(
            name in schema.names or name.startswith(BOOKKEEPING) for name in present.names
        )
        inputs = [
            each.digest_name
            for each in features
            if each.digest_name in present.names and each.field in present
        ]
        # After anyone else's commit, each row must show that it is as it was written.
        self._is_trusted = is_trusted = target is None or target.note() is not None
        names = [*key, *inputs, ROW, SOURCE, SOURCE_ROWS] if is_trusted else present.names
        found: dict[str, list[Array]] = defaultdict(list)
        counts = np.zeros(len(self.parts), np.int64)
        for at, part in enumerate(self.parts):
            for table in cast(Store, target).read(part, names, Budget(batching.HEAVY_BYTES)):
                is_sound = (
                    np.ones(len(table), bool)
                    if is_trusted
                    else _integers(table[CHECK]) == check_of(table)
                )
                found["key"].append(key_digests(table, key))
                for name in inputs:
                    found[name].append(from_column(table[name]) * is_sound[:, None])
                for name in (ROW, SOURCE, SOURCE_ROWS):
                    found[name].append(_integers(table[name]) * (is_sound & self.is_alike))
                counts[at] += len(table)
        self.starts = flat.offsets_of(counts)
        self.keys = np.concatenate([np.empty((0, 2), np.uint64), *found.pop("key", ())])
        self.rows, self.sources, self._source_rows = (
            np.concatenate([np.empty(0, np.int64), *found.pop(name, ())])
            for name in (ROW, SOURCE, SOURCE_ROWS)
        )
        self._inputs = {name: np.concatenate(found.pop(name)) for name in inputs if name in found}

    def lots(
        self, target: Store, feature: Feature
    ) -> Iterator[tuple[Digests, Callable[[], Iterable[pa.Table]]]]:
        inputs = self._inputs.pop(feature.digest_name, None)
        for part, (start, stop) in zip(self.parts, pairwise(self.starts), strict=True):
            if inputs is not None:
                yield (
                    inputs[start:stop],
                    partial(target.read, part, [feature.name], Budget(batching.HEAVY_BYTES)),
                )

    def whole_units(self, stamps: Array) -> Array:
        """Give each row's unit, if the target holds all of that unit as it is now; or else -1."""
        order = np.argsort(stamps).astype(np.int32)
        units = order[np.searchsorted(stamps[order], self.sources).clip(max=len(stamps) - 1)]
        units[stamps[units] != self.sources] = -1
        counts = np.bincount(units + 1, minlength=len(stamps) + 1)[1:]
        units[counts[units] != self._source_rows] = -1
        del self._source_rows
        # A row that someone copied may stand where one that they deleted was.
        is_sound = self._is_trusted or repeated_digest(self.keys) is None
        return np.asarray(units if is_sound else np.full_like(units, -1))


def _integers(column: pa.ChunkedArray) -> Array:
    return np.asarray(column.fill_null(0).to_numpy())


def is_quiet(target: Store, receipt: str) -> bool:
    """Tell whether this version of the target is known to follow this very source and job."""
    if target.stored is None:
        return False
    if target.note() == receipt:
        return True
    with suppress(OSError):
        if isinstance(target, ParquetStore):
            return receipts.remembered(target.location) == _vouching(target, receipt)
        return bool(
            target.location and (target.location / _QUIET).read() == _vouching(target, receipt)
        )
    return False


def remember_quiet(target: Store, receipt: str) -> None:
    """Spare the next run from reading a source that was only touched, without a commit."""
    with suppress(OSError):
        if isinstance(target, ParquetStore):
            receipts.remember(target.location, _vouching(target, receipt))
        elif target.location:
            (target.location / _QUIET).write(_vouching(target, receipt))


def _vouching(target: Store, receipt: str) -> bytes:
    # Setting a file's attribute moves its time of change.
    version = cast(Any, target.version)[:2] if isinstance(target, ParquetStore) else target.version
    return receipts.hashed((receipt, version, target.note()))

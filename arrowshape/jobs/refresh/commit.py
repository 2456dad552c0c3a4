"""Turn the rows that differ into one commit.

A new table is written as its rows are computed. For a table that exists, the new and changed values
first wait on the disk, and the store then gets them as one `Patch`. So a run that fails while it
computes has written nothing to the table.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa

from arrowshape.columns.digest_index import DigestIndex, concatenated
from arrowshape.columns.digests import Digests, as_column, from_column
from arrowshape.io.filesystem.access import Access, access_for
from arrowshape.io.spool import Spool, filtered
from arrowshape.io.streams import read_ahead
from arrowshape.io.tables.base import ROW, Store
from arrowshape.io.tables.patches import Patch, Update
from arrowshape.jobs.files.tasks import Progress
from arrowshape.jobs.refresh.bookkeeping import Layout, digest_name, digest_words
from arrowshape.jobs.refresh.comparison import IS_CARRIED_STALE, KEY_DIGEST, Comparison
from arrowshape.jobs.refresh.computing import Computing, Window
from arrowshape.jobs.refresh.engines import LocalEngine, RayEngine
from arrowshape.jobs.refresh.features import Feature
from arrowshape.jobs.refresh.job import Job, keys_of
from arrowshape.jobs.refresh.moves import MovedRows
from arrowshape.jobs.refresh.staging import Staging
from arrowshape.jobs.refresh.target_rows import TargetRows
from arrowshape.support.arrays import Array

_COMMIT_KEY = "arrowshape.refresh"


@dataclass(frozen=True)
class _Added:
    spooled: Spool
    moved: MovedRows
    whole_rows: Callable[[Window], pa.Table]

    @property
    def nbytes(self) -> int:
        return self.spooled.nbytes + self.moved.nbytes

    def __len__(self) -> int:
        return len(self.spooled) + len(self.moved)

    def __iter__(self) -> Iterator[pa.Table]:
        yield from map(self.whole_rows, self.moved.windows())
        yield from self.spooled


class Commit:
    def __init__(
        self,
        job: Job,
        layout: Layout,
        features: Mapping[str, Feature],
        target: TargetRows,
        comparison: Comparison,
        staging: Staging,
    ) -> None:
        self._job, self._layout, self._features, self._target = job, layout, features, target
        self._comparison, self._staging = comparison, staging
        self._schema = layout.schema_after(comparison.copied, features)
        self._report = comparison.report
        self._moved = MovedRows(job, features, target, comparison.is_removed())

    def count(self, advance: Progress) -> None:
        """Fill in the report, and compute and write nothing."""
        computing = Computing(self._job, self._features, self._target, self._staging, None)
        for window in computing.windows(self._comparison.changed_rows(advance)):
            self._report.computed += int(window.is_computed.sum())
            advance(len(window.rows))

    def make(self, advance: Progress) -> Store | None:
        """Give the version of the target that is now right, unless there is doubt of that."""
        job, store = self._job, self._job.target
        access = access_for(job.source.locations, store.location) if store.location else Access()
        with self._staging.kept_on_failure(), closing(self._windows(advance)) as windows:
            if store.stored is None:
                rows = (self._whole_rows(window) for window in windows)
                return store.create(self._schema, rows, access, self._metadata)
            patch = self._patch(windows)
            committed: Store | None = store
            if not patch.is_empty():
                committed = store.apply(patch, self._target.files, access, self._metadata())
        # A correction by key cannot tell apart the rows that repeat one.
        repeats_stay = job.keeps_missing and self._comparison.is_absent[self._target.repeats].any()
        return None if repeats_stay else committed

    def _windows(self, advance: Progress) -> Generator[Window, None, None]:
        job = self._job
        with (
            closing(RayEngine(job, self._features) if job.is_on_ray else LocalEngine()) as engine,
            closing(self._comparison.changed_rows(advance)) as changed,
            closing(read_ahead(changed, lambda _: None)) as ahead,
        ):
            computing = Computing(job, self._features, self._target, self._staging, engine)
            for window in computing.windows(self._unmoved(ahead, advance)):
                self._report.computed += int(window.is_computed.sum())
                self._report.nulled += self._nulled(window)
                advance(len(window.rows))
                yield window

    def _unmoved(self, changed: Iterable[pa.Table], advance: Progress) -> Iterator[pa.Table]:
        for rows in changed:
            others = self._moved.set_aside(rows)
            advance(len(rows) - len(others))
            if len(others):
                yield others

    def _nulled(self, window: Window) -> list[object]:
        is_nulled = np.zeros(len(window.rows), bool)
        for name, feature in self._features.items():
            if window.values[name][0].null_count:
                is_written = window.is_written[name]
                inputs = feature.inputs(window.inputs_of(feature, is_written))
                is_given = np.logical_and.reduce(
                    [column.is_valid().to_numpy() for column in inputs]
                )
                is_null = window.values_of(name, is_written)[0].is_null().to_numpy()
                is_nulled[is_written] |= is_given & is_null
        return keys_of(filtered(window.rows.select(self._job.key), is_nulled), self._job.key)

    def _feature_columns(self, window: Window, name: str, mask: Array) -> dict[str, pa.Array]:
        values = window.values_of(name, mask)[0]
        words = digest_words(window.input_digests(name, mask), self._features[name].recipe, values)
        return {name: values, digest_name(name): as_column(words)}

    def _whole_rows(self, window: Window) -> pa.Table:
        copied = [*self._comparison.copied.names, ROW]
        columns = dict(
            zip(copied, filtered(window.rows.select(copied), window.is_new).columns, strict=True)
        )
        for name in self._features:
            columns |= self._feature_columns(window, name, window.is_new)
        count = int(window.is_new.sum())
        for field in self._schema:  # Another job's features are null in a new row.
            if field.name not in columns:
                columns[field.name] = pa.nulls(count, field.type)
        return pa.table(columns, schema=self._schema)

    def _updates_in(self, window: Window) -> Iterator[tuple[Array, pa.Table]]:
        """Give new values for the carried columns and for each feature, after a mask of rows."""
        if (mask := window.mask(IS_CARRIED_STALE) & ~window.is_new).any():
            yield mask, filtered(window.rows.select([*self._job.carried, ROW]), mask)
        for name in self._features:
            if (mask := window.is_written[name] & ~window.is_new).any():
                yield mask, pa.table(self._feature_columns(window, name, mask))

    def _patch(self, windows: Iterable[Window]) -> Patch:
        job, target, comparison = self._job, self._target, self._comparison
        added = Spool(job.scratch)
        updates: dict[tuple[str, ...], tuple[list[Digests], Spool]] = {}
        for window in windows:
            if window.is_new.any():
                added.append(self._whole_rows(window))
            for mask, values in self._updates_in(window):
                keys, spool = updates.setdefault(
                    tuple(values.column_names), ([], Spool(job.scratch))
                )
                keys.append(from_column(window.rows[KEY_DIGEST])[mask])
                spool.append(values)
        is_removed = comparison.is_removed()
        touched = target.files_with(is_removed | comparison.is_updated | target.is_corrected)
        signatures = {file.signature for file in touched}
        return Patch(
            before=self._layout.schema,
            after=self._schema,
            origins=self._layout.origins(self._schema, target.origins),
            key=job.key,
            removed=DigestIndex(target.keys[is_removed]),
            updates=[
                *target.corrections(),
                *(
                    Update(columns, DigestIndex(concatenated(keys)), spool)
                    for columns, (keys, spool) in updates.items()
                ),
            ],
            added=_Added(added, self._moved, self._whole_rows),
            touched=signatures,
            emptied=signatures - {file.signature for file in target.files_with(~is_removed)},
            has_sound_keys=target.has_sound_keys,
            keeps_rows_in_place=job.is_in_place,
        )

    def _metadata(self) -> dict[str, str]:
        counts = asdict(self._report) | {"nulled": len(self._report.nulled)}
        features = {name: feature.as_json() for name, feature in self._features.items()}
        return {_COMMIT_KEY: json.dumps(counts | {"features": features})}

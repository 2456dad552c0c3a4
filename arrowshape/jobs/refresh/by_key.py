"""Make a table hold exactly a source's rows. They meet by their keys."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.digests import DigestIndex, as_column, digests, seed_of
from arrowshape.io.streams import read_ahead
from arrowshape.io.tables.parquet import ParquetStore
from arrowshape.jobs.file_tasks import Progress
from arrowshape.jobs.progress import progress_bar
from arrowshape.jobs.refresh import bookkeeping
from arrowshape.jobs.refresh.bookkeeping import CHECK, ROW, SOURCE, SOURCE_ROWS, Held, words
from arrowshape.jobs.refresh.features import kept_rows, type_text
from arrowshape.jobs.refresh.job import Job, KeyCheck, Settled, staging
from arrowshape.jobs.refresh.staging import Known, Staged, spool, unspooled
from arrowshape.support.arrays import Array


def refresh_by_key(job: Job, *, dry_run: bool, progress: bool) -> None:
    receipt = job.receipt(job.units.stamps)
    if bookkeeping.is_quiet(job.target, receipt):
        job.report.kept = job.target.count()
        return
    run = _Run(job)
    with progress_bar(int(run.counts.sum()), progress) as bar:
        if dry_run:
            for table in run.changed_rows(bar.update):
                run.filling.count(table, run.features)
        else:
            with staging(run.staged):
                run.write(receipt, bar.update)
    job.report.computed, job.report.nulled = run.filling.computed, run.filling.nulled


class _Run:
    """Making one makes every check, and writes nothing."""

    def __init__(self, job: Job) -> None:
        self._job, self._target, units, key = job, job.target, job.units, job.key
        self.features = job.features()
        self._schema = bookkeeping.schema_for(units.schema, key, job.columns, self.features)
        holds_rows = self._target.stored is not None and self._target.count() > 0
        if holds_rows:
            bookkeeping.check_is_this_jobs(self._target, key, job.definitions)
        self._held = held = Held(
            self._target if holds_rows else None, self._schema, key, self.features
        )
        self._seed = seed_of(
            (
                [(each.name, type_text(each.type)) for each in self._schema],
                [each.recipe for each in self.features],
            )
        )
        inputs = [column for column, _ in job.definitions.values()]
        texts = pa.array([repr((each, inputs)) for each in units.stamps], pa.large_string())
        self._stamps = words(digests([texts], self._seed, len(texts)))
        self._units = held.whole_units(self._stamps) if len(texts) else np.full(len(held.keys), -1)
        """The unit of each of the target's rows that is to stay, and -1 for the others."""
        is_read = np.bincount(self._units + 1, minlength=len(texts) + 1)[1:] == 0
        self._unread = np.flatnonzero(is_read).tolist()
        self._index = DigestIndex(held.keys)
        self._settled = Settled(self._index, self._units >= 0)
        self.counts = self._checked_counts()
        self._has_changes = np.zeros(len(texts), bool)
        self._access = job.access()
        self.staged = Staged(self._target, self._access)
        known = {
            each.name: Known(
                each.name,
                [*held.lots(self._target, each), *self.staged.lots(each.recipe, each.name)],
                job.scratch,
            )
            for each in self.features
        }
        self.filling = job.filling(known, self.staged)

    def _keys(self) -> Iterator[tuple[pa.Table, Array]]:
        return self._job.units.read(self._unread, self._job.key, self._job.budget())

    def _checked_counts(self) -> Array:
        """Count the rows of the units that must be read."""
        check, counts = (
            KeyCheck(self._job.key, self._settled),
            np.zeros(len(self._stamps), np.int64),
        )
        for table, units in self._keys():
            check.add(table)
            found, numbers = np.unique(units, return_counts=True)
            counts[found] += numbers
        check.finish(lambda: (table for table, _ in self._keys()))
        return counts

    def changed_rows(self, advance: Progress) -> Generator[pa.Table, None, None]:
        """Give the source's rows that the target lacks, with their bookkeeping."""
        job, held, report = self._job, self._held, self._job.report
        index, check = self._index, KeyCheck(job.key, self._settled)
        names = list(
            dict.fromkeys(
                [*job.key, *job.columns, *(name for each in self.features for name in each.columns)]
            )
        )
        for table, units in job.units.read(self._unread, names, job.budget()):
            places, inputs = (
                index.find(check.add(table)),
                [as_column(each.digests(table)) for each in self.features],
            )
            rows = words(
                digests([*(table[name] for name in job.columns), *inputs], self._seed, len(table))
            )
            is_same = places >= 0
            is_same[is_same] = held.rows[places[is_same]] == rows[is_same]
            self._units[places[is_same]], self._has_changes[units[~is_same]] = units[is_same], True
            report.added += int((places < 0).sum())
            report.changed += int(((places >= 0) & ~is_same).sum())
            advance(int(is_same.sum()))
            added = {
                each.digest_name: column for each, column in zip(self.features, inputs, strict=True)
            }
            for name, column in (
                added | {ROW: rows, SOURCE: self._stamps[units], SOURCE_ROWS: self.counts[units]}
            ).items():
                table = table.append_column(
                    name, column if isinstance(column, pa.Array) else flat.from_numbers(column)
                )
            if not is_same.all():
                yield kept_rows(table, ~is_same)
        check.finish(lambda: (table for table, _ in self._keys()))  # The source may have changed.
        report.kept = int((self._units >= 0).sum())
        report.removed = len(self._units) - report.kept - report.changed

    def write(self, receipt: str, advance: Progress) -> None:
        target, held, schema = self._target, self._held, self._schema
        with closing(self._new_rows(advance)) as made:
            first = list(islice(made, 1))
            if not first and not self._job.report.removed:
                bookkeeping.remember_quiet(target, receipt)
                return
            new: Iterable[pa.Table] = itertools.chain(first, made)
            if target.stored is not None and not isinstance(target, ParquetStore):
                # What to drop is known only at the end, and a bad row then leaves no files behind.
                spool(path := self._job.scratch / "new.arrow", schema, new)
                new = unspooled(path)
            is_whole = isinstance(target, ParquetStore) or not held.parts or not held.is_alike
            rewritten = range(len(held.parts)) if is_whole else self._stale_parts()
            dropped = None if is_whole else [held.parts[at] for at in rewritten]
            target.commit(
                schema,
                itertools.chain(new, self._kept_rows(rewritten)),
                dropped,
                receipt,
                self._access,
            )

    def _new_rows(self, advance: Progress) -> Generator[pa.Table, None, None]:
        with (
            closing(self.changed_rows(advance)) as changed,
            closing(read_ahead(changed, lambda _: None)) as ahead,
            closing(self.filling.filled(ahead, self.features)) as filled,
        ):
            for table, values in filled:
                found = {
                    name: values.get(name, table[name] if name in table.column_names else None)
                    for name in self._schema.names
                    if name != CHECK
                }
                found[CHECK] = bookkeeping.check_of(pa.table(found))
                advance(len(table))
                yield pa.table(found).select(self._schema.names).cast(self._schema)

    def _stale_parts(self) -> list[int]:
        """A unit that was only touched gets its new stamp, so that it need not be read again."""
        units = self._units
        is_stale = (units < 0) | (
            ~self._has_changes[units] & (self._held.sources != self._stamps[units])
        )
        return [
            at
            for at, span in enumerate(pairwise(self._held.starts))
            if is_stale[slice(*span)].any()
        ]

    def _kept_rows(self, parts: Iterable[int]) -> Iterator[pa.Table]:
        for at in parts:
            units = self._units[self._held.starts[at] : self._held.starts[at + 1]]
            tables = self._target.read(self._held.parts[at], self._schema.names, self._job.budget())
            for table in tables if (units >= 0).any() else ():
                own, units = units[: len(table)], units[len(table) :]
                table, own = kept_rows(table, own >= 0), own[own >= 0]
                counts = np.where(self.counts[own], self.counts[own], table[SOURCE_ROWS].to_numpy())
                for name, column in ((SOURCE, self._stamps[own]), (SOURCE_ROWS, counts)):
                    table = table.set_column(
                        self._schema.get_field_index(name), name, flat.from_numbers(column)
                    )
                yield table

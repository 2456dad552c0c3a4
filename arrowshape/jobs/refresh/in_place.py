"""A Lance table as its own target: it gains the features, and no other column is rewritten.

Beside each feature is a seal: the digest of its input, its recipe and its own value. So an update
of either shows, wherever Lance has moved the row.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.digests import DIGEST_TYPE, Digests, as_column, digests, from_column
from arrowshape.errors import TensorError, shown
from arrowshape.io.access import Access
from arrowshape.io.tables.base import Part
from arrowshape.io.tables.lance import LanceStore, files_of
from arrowshape.jobs.file_tasks import Progress
from arrowshape.jobs.progress import progress_bar
from arrowshape.jobs.refresh import bookkeeping
from arrowshape.jobs.refresh.bookkeeping import ROW
from arrowshape.jobs.refresh.features import Feature, digest_name, kept_rows
from arrowshape.jobs.refresh.job import Job, KeyCheck, staging
from arrowshape.jobs.refresh.staging import Known, Staged
from arrowshape.support.arrays import Array

_VERSIONS_SEARCHED = 50


def refresh_in_place(job: Job, table: LanceStore, *, dry_run: bool, progress: bool) -> None:
    parts, report, present = table.parts(), job.report, table.schema
    for name in present.names:
        feature = name.removeprefix(digest_name(""))
        if name in job.definitions and digest_name(name) not in present.names:
            raise TensorError(
                f"{table.name} has a column {shown(name)} that no refresh wrote. Give the "
                "feature another name."
            )
        if feature != name and feature in present.names and feature not in job.definitions:
            raise TensorError(
                f"{table.name} holds the feature {shown(feature)}, which features lacks, and "
                "which would be left stale. Add it, or drop it from the table."
            )

    def noted(fragments: Iterable[object]) -> str:
        return " ".join(job.receipt([each])[:32] for each in fragments)

    stamps = noted(files_of(each.handle.metadata) for each in parts)
    current = set((table.latest_note(_VERSIONS_SEARCHED) or "").split())
    unread = [
        part for part, stamp in zip(parts, stamps.split(), strict=True) if stamp not in current
    ]
    report.kept = table.count()
    has_features = all(
        name in present.names and digest_name(name) in present.names for name in job.definitions
    )
    if report.kept and has_features and (not unread or bookkeeping.is_quiet(table, stamps)):
        return
    run = _Run(job, table)
    stale = {
        part.handle.fragment_id: run.stale_features(part)
        for part in (parts if run.replaced else unread)
    }
    work = [(part, features) for part in parts if (features := stale.get(part.handle.fragment_id))]
    report.kept -= report.added + report.changed
    if dry_run:
        return
    if not work:
        bookkeeping.remember_quiet(table, stamps)
        return
    with (
        progress_bar(sum(part.handle.count_rows() for part, _ in work), progress) as bar,
        staging(run.staged),
    ):
        changes = (
            (
                part,
                [name for each in features for name in (each.name, each.digest_name)],
                run.columns(part, features, bar.update),
            )
            for part, features in work
        )
        table.write_columns(run.schema, changes, run.replaced, noted)


class _Run:
    def __init__(self, job: Job, table: LanceStore) -> None:
        self._job, self._table, self._features = job, table, job.features()
        present = table.schema
        seal = partial(pa.field, type=DIGEST_TYPE, metadata=bookkeeping.job_metadata())
        self.schema = pa.schema(
            [
                each
                for feature in self._features
                for each in (feature.field, seal(feature.digest_name))
            ]
        )
        self._held = [
            each
            for each in self._features
            if each.field in present and each.digest_name in present.names
        ]
        for each in self._held:
            bookkeeping.job_of(present.field(each.digest_name))
        self.replaced = [
            name
            for each in self._features
            if each not in self._held
            for name in (each.name, each.digest_name)
        ]
        if made := next(
            (name for each in self._features for name in each.columns if name in job.definitions),
            None,
        ):
            raise TensorError(
                f"The feature {shown(made)} cannot also be an input. Join the two pipelines "
                "with then."
            )
        check = KeyCheck(job.key)
        for keys in self._keys():
            check.add(keys)
        check.finish(self._keys)
        self.staged = Staged(table, Access())
        self._known = {
            each.name: Known(each.name, [*self.staged.lots(each.recipe, each.name)], job.scratch)
            for each in self._features
        }

    def _keys(self) -> Iterator[pa.Table]:
        for part in self._table.parts():
            yield from self._table.read(part, self._job.key, self._job.budget())

    def _rows(
        self, part: Part, features: Sequence[Feature]
    ) -> Iterator[tuple[pa.Table, dict[str, Digests], dict[str, Array]]]:
        """Also give each feature's digests, and mark the rows where it is stale."""
        held = [
            name
            for each in features
            if each in self._held
            for name in (each.name, each.digest_name)
        ]
        names = dict.fromkeys(
            [*self._job.key, *(name for each in features for name in each.columns), *held]
        )
        for rows in self._table.read(part, list(names), self._job.budget()):
            inputs, is_stale = {each.name: each.digests(rows) for each in features}, {}
            for each in features:
                is_stale[each.name] = np.ones(len(rows), bool)
                if each in self._held:
                    seals = digests([rows[each.name]], inputs[each.name], len(rows))
                    is_stale[each.name] = np.asarray(
                        (seals != from_column(rows[each.digest_name])).any(1)
                    )
            yield rows, inputs, is_stale

    def stale_features(self, part: Part) -> list[Feature]:
        """Also count its rows."""
        report, found = self._job.report, set[str]()
        for rows, inputs, is_stale in self._rows(part, self._features):
            found.update(name for name, marks in is_stale.items() if marks.any())
            is_new = np.ones(len(rows), bool)
            for each in self._held:
                is_new &= rows[each.digest_name].is_null().to_numpy()
            has_features = any(name in self._table.schema.names for name in self._job.definitions)
            added = int(is_new.sum()) if self._held or not has_features else 0
            report.added += added
            report.changed += int(np.logical_or.reduce([*is_stale.values()]).sum()) - added
            unknown = [
                marks & (self._known[name].find(inputs[name]) < 0)
                for name, marks in is_stale.items()
            ]
            report.computed += int(np.logical_or.reduce(unknown).sum())
        return [each for each in self._features if each.name in found]

    def columns(
        self, part: Part, features: Sequence[Feature], advance: Progress
    ) -> Iterator[pa.Table]:
        filling = self._job.filling(self._known, self.staged)
        for rows, inputs, is_stale in self._rows(part, features):
            found = {}
            for each in features:
                marks = is_stale[each.name]
                stale = rows.select(list(dict.fromkeys([*self._job.key, *each.columns])))
                stale = stale.append_column(
                    each.digest_name, as_column(inputs[each.name])
                ).append_column(ROW, flat.from_numbers(np.arange(len(rows))))
                made = [
                    (piece[ROW].to_numpy(), values[each.name])
                    for piece, values in filling.filled([kept_rows(stale, marks)], [each])
                ]
                if not marks.all():
                    made.append(
                        (np.flatnonzero(~marks), kept_rows(rows.select([each.name]), ~marks)[0])
                    )
                values = pa.concat_arrays([chunk for _, column in made for chunk in column.chunks])
                found[each.name] = values = values.take(
                    np.argsort(np.concatenate([places for places, _ in made]))
                )
                found[each.digest_name] = as_column(digests([values], inputs[each.name], len(rows)))
            advance(len(rows))
            yield pa.table(found)
        self._job.report.nulled += dict.fromkeys(filling.nulled)

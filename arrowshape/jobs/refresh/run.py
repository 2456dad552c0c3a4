"""One run of `refresh`.

1. `cache.py` may show, from signatures alone, that there is nothing to do.
2. `target_rows.py` reads the target's keys and digests.
3. `comparison.py` reads the source's files that may differ, and finds the rows that do, by key.
4. `computing.py` gives those rows their values.
5. `commit.py` makes a `Patch` of them. The store applies it in one commit, or refuses if anyone
   else has committed since it was read.
6. The cache is saved, if the new version is known to be just the old one with that patch.

Nothing is written to an existing table before step 5, so a run that fails leaves it as it was.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from arrowshape.io.tables.agreement import meaning_of
from arrowshape.io.tables.base import Store, signature_of
from arrowshape.jobs import receipts
from arrowshape.jobs.progress import progress_bar
from arrowshape.jobs.refresh.bookkeeping import Layout
from arrowshape.jobs.refresh.cache import Cache, FileFacts
from arrowshape.jobs.refresh.commit import Commit
from arrowshape.jobs.refresh.comparison import Comparison
from arrowshape.jobs.refresh.definitions import Definition, source_columns
from arrowshape.jobs.refresh.features import planned
from arrowshape.jobs.refresh.job import Job, RefreshReport
from arrowshape.jobs.refresh.staging import Staging
from arrowshape.jobs.refresh.target_rows import TargetRows
from arrowshape.pipeline import with_devices
from arrowshape.version import __version__


def run(job: Job, *, dry_run: bool, progress: bool) -> RefreshReport:
    layout, staging = _layout_of(job, job.target), Staging(job)
    definitions = {
        # A cluster's driver may have no GPU.
        name: Definition(
            input, with_devices(pipeline, lambda _: None) if job.is_on_ray else pipeline
        )
        for name, (input, pipeline) in job.definitions.items()
    }
    columns = [*job.key, *job.carried, *source_columns(definitions, job.source.schema)]
    source_files = job.source.files(list(dict.fromkeys(columns)))
    target_files = job.target.files(layout.own_columns) if layout.has_rows else []

    def cache_for(descriptions: Iterable[object]) -> Cache:
        return Cache(job, _signature(job, columns, list(descriptions)), source_files)

    # Planning may run a model on made-up rows, so a run that finds nothing new does without.
    described = (receipts.described(pipeline, in_full=True) for _, pipeline in definitions.values())
    if layout.has_rows and cache_for(described).finds_nothing_new(target_files):
        report = RefreshReport(kept=job.target.count())
    else:
        features = planned(definitions, job.source.schema)
        cache = cache_for(feature.description for feature in features.values())

        def compared_and_committed() -> tuple[RefreshReport, Store | None, list[FileFacts]]:
            """The arrays for the target's rows are freed on return, before the cache is saved."""
            target = TargetRows(job, layout, features, target_files, cache.valid_target_files())
            comparison = Comparison(job, layout, features, target, source_files, cache)
            commit = Commit(job, layout, features, target, comparison, staging)
            with progress_bar(comparison.rows_to_read, progress) as bar:
                if dry_run:
                    commit.count(bar.update)
                committed = None if dry_run else commit.make(bar.update)
            return comparison.report, committed, comparison.facts

        report, committed, facts = compared_and_committed()
        if committed:
            cache.save(committed, committed.files(_layout_of(job, committed).own_columns), facts)
    if not dry_run:
        staging.clear()
    return report


def _layout_of(job: Job, table: Store) -> Layout:
    if table.stored is None:
        return Layout(job, None, has_rows=False)
    return Layout(job, table.schema, has_rows=table.count() > 0)


def _signature(job: Job, source_columns: Sequence[str], descriptions: Sequence[object]) -> bytes:
    """Cover all that decides the target's rows, but the source's values."""
    return signature_of(
        [(name, definition.input) for name, definition in job.definitions.items()],
        descriptions,
        [(name, meaning_of(job.source.schema.field(name))) for name in source_columns],
        (job.key, job.carried, sorted(job.drop), job.keeps_missing, job.is_in_place),
        (__version__, receipts.REVISIONS_KNOWN),
    )

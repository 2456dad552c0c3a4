"""`transform_file`: check a whole job, then write the files that it lacks.

There is one `FileTask` for each output. The job first finds each output's state from its receipt:
missing, current, stale, or foreign if no job wrote it. It then plans every task that is not
current, so that a mistake in the last file shows before the first is written. Outputs whose source
is gone are removed last, once all else has been written.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from arrowshape.errors import TensorError, choices, quoted, warn
from arrowshape.io.filesystem.atomic import HoldingFolder, check_writable, remove_leftovers
from arrowshape.io.filesystem.locations import Location, PathLike, all_located, located
from arrowshape.io.readers import open_source
from arrowshape.io.readers.base import reading
from arrowshape.io.readers.file_rows import FileRows
from arrowshape.jobs import overlap, removals
from arrowshape.jobs.files import orphans
from arrowshape.jobs.files.null_columns import NullColumns
from arrowshape.jobs.files.orphans import Others
from arrowshape.jobs.files.pairing import paired
from arrowshape.jobs.files.running import run_tasks_here
from arrowshape.jobs.files.tasks import FileTask, Survey
from arrowshape.jobs.progress import progress_bar
from arrowshape.jobs.receipts import KEY, Finding, Receipts, notes_of, remember
from arrowshape.pipeline import Pipeline, steps_of
from arrowshape.support import cpus, parsing, threads

Engine = Callable[[Sequence[FileTask], Callable[[FileTask, int], object]], None]
"""Runs tasks elsewhere, and reports each as it finishes, with the rows that it made null."""

_REQUESTS_AT_ONCE = 16
_MOST_NAMED = 10


def transform_file(
    source: PathLike | Sequence[PathLike],
    target: PathLike,
    pipelines: Mapping[str, Pipeline],
    *,
    overwrite: bool = False,
    into: Mapping[str, str] | None = None,
    filesystem: Any = None,
    progress: bool = False,
    sync: bool = False,
    columns: Sequence[str] | None = None,
    beside: Sequence[str] = (),
    rows: Literal["files", "first_axis"] | None = None,
    max_removed: float = removals.DEFAULT_SHARE,
) -> Report:
    """Rewrite a file, or a folder of files, with a pipeline applied to each named column.

    Memory stays bounded whatever the size. Other columns, row order and metadata pass through.
    Each output file appears whole or not at all, and a folder job that was interrupted does only
    what is missing when it is run again. A warning names any files that were left behind.

    It returns a report: the lists of paths ``written``, ``kept`` and ``removed``, the number of
    ``rows`` written, and how many of those a pipeline ``nulled``. It refuses a target that overlaps
    the source, and the folder of a Delta, Iceberg, Lance or Hudi table.

    Parameters
    ----------
    source
        The path or URI of a Parquet, Arrow IPC, ``.npy`` or ``.npz`` file, or of a folder of
        those. The array in a ``.npy`` file is the one column that `pipelines` names. Or whatever
        `scan_images` reads, as one table of ``path`` and ``image``.
    target
        A file whose suffix gives its format, or a folder that will mirror `source`.
    pipelines
        A `Pipeline` for each column to transform. A name such as ``"image.data"`` that is no
        column's reaches into a struct.
    overwrite
        Replace files that exist.
    into
        For a source column, the name of a new column for its result. The source column is kept.
    filesystem
        The `pyarrow.fs.FileSystem` that both paths are on.
    progress
        Show a bar, with the rate and the time left.
    sync
        Make the target follow the source: write what is missing or stale, and then remove outputs
        whose source is gone. A file that no job wrote is never replaced or removed.
    columns
        The other columns to carry along. The rest are not read. With `into`, the source column is
        one of them only if it is named. By default all are.
    beside
        As for `scan_images`.
    rows
        Whether a folder of ``.npy`` files has a row for each file, or rows along their first axes.
    max_removed
        With `sync`, a job that would remove more than this share of the target's outputs, and more
        than ten, is refused. A file that was only renamed does not count. Where images or arrays
        become one file, it is the share of that file's rows.
    """
    progress = parsing.flag(progress, "progress")
    job = Backfill(
        source,
        target,
        pipelines,
        overwrite=overwrite,
        into=into,
        filesystem=filesystem,
        sync=sync,
        columns=columns,
        beside=beside,
        rows=rows,
        max_removed=max_removed,
    )
    for warning in job.warnings:
        warn(warning)
    return job.run(progress=progress)


class Backfill:
    """One job. The constructor makes every check and writes nothing, as a dry run needs."""

    def __init__(
        self,
        source: PathLike | Sequence[PathLike],
        target: PathLike,
        pipelines: Mapping[str, Pipeline],
        *,
        overwrite: bool = False,
        into: Mapping[str, str] | None = None,
        filesystem: Any = None,
        sync: bool = False,
        columns: Sequence[str] | None = None,
        beside: Sequence[str] = (),
        rows: Literal["files", "first_axis"] | None = None,
        max_removed: float = removals.DEFAULT_SHARE,
    ) -> None:
        pipelines, into = _checked(pipelines, into)
        carried = None if columns is None else _column_names(columns)
        self._sync = parsing.flag(sync, "sync")
        self._overwrite = parsing.flag(overwrite, "overwrite")
        max_removed = removals.parse_share(max_removed)
        if rows is not None:
            parsing.one_of("files", "first_axis")(rows, "rows")
        for pipeline in pipelines.values():
            steps_of(pipeline).forget()
        self._target = located(target, "target", filesystem).absolute()
        sources = all_located(source, "source", filesystem)
        self._pairing = pairing = paired(sources, self._target, pipelines, beside, rows)
        has_a_row_per_file = isinstance(pairing.pairs[0][0], FileRows)
        self._targets = [output for _, output in pairing.pairs]
        receipts = Receipts(pipelines, into, carried) if sync or not has_a_row_per_file else None
        # A folder of images keeps its path as it was given, for the path column.
        self._all_tasks = [
            FileTask(
                source_file if has_a_row_per_file else source_file.absolute(),
                target_file,
                pipelines,
                into,
                carried,
                overwrite,
                receipts,
            )
            for source_file, target_file in pairing.pairs
        ]
        self._findings = self._find_states()
        self._others = (
            orphans.others_in(self._target, self._targets) if pairing.is_folder_job else Others()
        )
        self.removals = list(self._others.orphans)
        orphans.check_sources_are_gone(self.removals, self._target, sources[0])
        if self.removals and not sync:
            raise TensorError(
                f"The target holds outputs whose source is gone, or is another job's: "
                f"{_listed(self.removals)}. If their rows moved to other files, they would be "
                "doubled. Give each source a target folder of its own. Pass sync only if they are "
                "this source's, since it removes them."
            )
        overlap.check_removals(self.removals, [task.source for task in self._all_tasks])
        self._in_the_way = set(orphans.in_the_way(self.removals, self._targets))
        self._null_columns = NullColumns(self._all_tasks)
        surveyed = [self._surveyed(*pair) for pair in self._unfinished()]
        self.tasks = [task for task, _ in surveyed]
        """What is yet to be written."""
        self.surveys = {task.source: survey for task, survey in surveyed}
        if sync and has_a_row_per_file:
            self._check_removed_rows(max_removed)
        elif sync:
            self._check_removed_files(max_removed)

    @property
    def warnings(self) -> Iterator[str]:
        within = (name for survey in self.surveys.values() for name in survey.left_behind)
        if left := [*self._pairing.left_behind, *within]:
            yield f"Left behind, and not in the target: {_listed(left)}."
        if self._others.foreign and self._sync:
            yield (
                f"The target holds data that is not the job's to remove, and so has rows that the "
                f"source lacks: {_listed(self._others.foreign)}. Move it away."
            )

    def report(self, nulled: int = 0) -> Report:
        written = {task.target for task in self.tasks}

        def paths(files: Iterable[Location]) -> list[str]:
            return [file.scheme + file.path for file in files]

        return Report(
            written=paths(target for target in self._targets if target in written),
            kept=paths(target for target in self._targets if target not in written),
            removed=paths(self.removals),
            rows=sum(survey.rows for survey in self.surveys.values()),
            nulled=nulled,
        )

    def run(self, *, progress: bool = False, engine: Engine | None = None) -> Report:
        staging = HoldingFolder.beside(self._target) if self._pairing.is_folder_job else None
        self._sweep(staging)
        orphans.remove([*self._in_the_way], self._target)
        tasks = self.tasks
        if staging and tasks and staging.is_usable():
            tasks = [replace(task, staging=staging) for task in tasks]
        nulled = self._write(tasks, progress, engine) if tasks else 0
        if engine:
            self._sweep(staging)  # Workers may have died.
        orphans.remove(
            [removal for removal in self.removals if removal not in self._in_the_way], self._target
        )
        for task, finding in zip(self._all_tasks, self._findings, strict=True):
            if finding.state == "current" and task.target.is_local:
                with suppress(PermissionError):  # Its source may have been made private since.
                    task.access().restrict(Path(task.target.path))
            if finding.new_signature:
                remember(task.target, finding.new_signature)
        return self.report(nulled)

    def _check_removed_files(self, max_removed: float) -> None:
        kept = sum(finding.state != "missing" for finding in self._findings)
        removed, total = len(self.removals), len(self.removals) + kept
        if removals.is_allowed(removed, total, max_removed):
            return
        # A receipt names no path, so a source that was only renamed would get the same one.
        coming = Counter(task.receipt() for task in self.tasks if not task.target.is_file())
        going = Counter(notes_of(output).get(KEY) for output in self.removals)
        removals.check((going - coming).total(), total, max_removed, f"files in {self._target}")

    def _check_removed_rows(self, max_removed: float) -> None:
        """Files that are a row each make one output, which is replaced and never removed."""
        if self._findings[0].state == "stale":
            with open_source(self._target) as output, reading():
                before = output.rows()
            after = self.surveys[self._all_tasks[0].source].rows
            removals.check(before - after, before, max_removed, f"rows of {self._target}")

    def _find_states(self) -> list[Finding]:
        if not (self._sync or self._pairing.is_folder_job):
            return [Finding("foreign" if self._target.is_file() else "missing")]
        first = self._all_tasks[0]
        is_local = first.source.is_local and first.target.is_local
        at_once = cpus.thread_limit() if is_local else _REQUESTS_AT_ONCE
        return list(threads.read_ahead((task.finding for task in self._all_tasks), at_once))

    def _unfinished(self) -> list[tuple[FileTask, Finding]]:
        """An interrupted job is resumed. A finished one is done again only with overwrite."""
        found = list(zip(self._all_tasks, self._findings, strict=True))
        missing = [pair for pair in found if pair[1].state != "current"]
        return missing if missing or not self._overwrite else found

    def _surveyed(self, task: FileTask, finding: Finding) -> tuple[FileTask, Survey]:
        """Plan a task, and check that it may write its target."""
        task, survey = self._null_columns.surveyed(task)
        target = task.target
        if self._sync and finding.state == "foreign":
            raise TensorError(
                f"{target} exists and has no receipt, and sync never replaces such a file. Move it "
                "away, or run once with overwrite and without sync."
            )
        if self._sync and finding.state != "missing":
            task = replace(task, overwrite=True)
        if not self._in_the_way.isdisjoint(target.above):
            return task, survey
        if target.is_dir():
            held = {target / name for name in target.walk()}
            if not (self._sync and self._pairing.is_folder_job and held <= self._in_the_way):
                raise TensorError(f"{target} is a folder. Name a file in it.")
            task = replace(task, overwrite=True)
        elif not task.overwrite and target.exists():
            origin = ", and was not made by this job" if self._pairing.is_folder_job else ""
            fix = (
                " from the source as it is now. Pass sync or"
                if finding.state == "stale"
                else ". Pass"
            )
            raise TensorError(f"{target} exists{origin}{fix} overwrite to replace it.")
        check_writable(target)
        return task, survey

    def _sweep(self, staging: HoldingFolder | None) -> None:
        """Remove what killed runs left. Without sync, another job may share the folder."""
        if staging:
            staging.sweep(None if self._sync else self._targets)
        if self._sync and staging:
            orphans.remove(self._others.leftovers, self._target)
            for task in self.tasks:
                orphans.remove_if_empty(task.target)
        if not staging or self._others.leftovers:
            remove_leftovers(self._targets)

    def _write(self, tasks: Sequence[FileTask], progress: bool, engine: Engine | None) -> int:
        """Give the number of rows that were made null."""

        surveys = [self.surveys[task.source] for task in tasks]
        with progress_bar(sum(survey.rows for survey in surveys), progress) as bar:
            if engine is None:
                return run_tasks_here(tasks, surveys, bar.update)
            counts = []

            def finished(task: FileTask, nulled: int) -> None:
                counts.append(nulled)
                bar.update(self.surveys[task.source].rows)

            engine(tasks, finished)
            return sum(counts)


def _listed(things: Sequence[object]) -> str:
    more = f", and {len(things) - _MOST_NAMED:,} more" if len(things) > _MOST_NAMED else ""
    return ", ".join(map(str, things[:_MOST_NAMED])) + more


def _column_names(columns: object) -> frozenset[str]:
    if isinstance(columns, str) or not isinstance(columns, Collection):
        raise TensorError(f"columns must be a list of names, but is {quoted(columns)}.")
    return frozenset(parsing.name(column, "each name in columns") for column in columns)


def _checked(pipelines: object, into: object) -> tuple[dict[str, Pipeline], dict[str, str]]:
    if not isinstance(pipelines, Mapping) or not pipelines:
        raise TensorError(
            f"pipelines must map one or more column names to pipelines, but is {quoted(pipelines)}."
        )
    if not isinstance(into, Mapping | None):
        raise TensorError(
            f"into must map a source column to a new column's name, but is {quoted(into)}."
        )
    columns = {
        parsing.name(key, "each key of pipelines"): pipeline for key, pipeline in pipelines.items()
    }
    for key in into or ():
        if key not in columns:
            raise TensorError(
                f"into names {quoted(key)}, which has no pipeline. {choices(key, columns)}"
            )
    return columns, {
        key: parsing.name(name, "each name in into") for key, name in (into or {}).items()
    }


@dataclass(frozen=True)
class Report:
    """Paths are absolute, or URIs without their credentials."""

    written: list[str]
    kept: list[str]
    """Outputs that were already current."""
    removed: list[str]
    """Outputs whose source was gone."""
    rows: int
    """How many were written."""
    nulled: int
    """How many of those a pipeline made null, as `decode(on_error="null")` does."""

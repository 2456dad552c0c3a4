"""Rewrite one file: read, transform and write, in bounded batches.

Reading, transforming and writing overlap, each on a thread of its own and one batch ahead of the
next. A task holds only plain values, so it can be pickled and sent to a Ray worker.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from arrowshape.columns.results import row_bytes_of
from arrowshape.engine.runs import Run
from arrowshape.errors import RowError, TensorError, renumbered
from arrowshape.io.compaction import detached, own_bytes
from arrowshape.io.filesystem.access import Access, access_for
from arrowshape.io.filesystem.atomic import HoldingFolder, atomically, paced
from arrowshape.io.filesystem.locations import Location
from arrowshape.io.readers import open_source
from arrowshape.io.readers.base import SUFFIXES, Budget, Format, Source, reading
from arrowshape.io.readers.file_rows import FileRows
from arrowshape.io.readers.image_files import path_text
from arrowshape.io.readers.ipc import Ipc
from arrowshape.io.streams import joined_tables, read_ahead
from arrowshape.io.writers.column_work import ColumnWork
from arrowshape.io.writers.files import Sink
from arrowshape.jobs.receipts import Finding, Receipts
from arrowshape.pipeline import Pipeline, steps_of
from arrowshape.support import batching, cpus

Progress = Callable[[int], object]


class Survey(NamedTuple):
    """What planning a task found, before any row is read."""

    rows: int
    left_behind: list[str]
    explanation: str
    row_bytes: int
    has_model: bool


@dataclass(frozen=True)
class FileTask:
    source: Location
    target: Location
    pipelines: Mapping[str, Pipeline]
    into: Mapping[str, str]
    carried: frozenset[str] | None
    """The columns to copy to the output, or `None` for all."""
    overwrite: bool
    receipts: Receipts | None
    """`None` for a folder of images, unless it is to be kept in sync."""
    stand_ins: tuple[pa.Field, ...] = ()
    """Other files' types for the columns in which this file has only nulls."""
    staging: HoldingFolder | None = None

    def check(self) -> Survey:
        """Plan, so that a mistake in any file shows before the first is written."""
        with self._planned() as (source, work, _), reading():
            plans = [job.plan for job in work.jobs]
            left = [
                f"{name} of {self.source}" for name in source.left_behind if self.carried is None
            ]
            explanation = "\n".join(plan.explain() for plan in plans)
            row_bytes = source.row_bytes() + sum(row_bytes_of(plan.output) for plan in plans)
            has_model = any(steps_of(pipeline).resources for pipeline in self.pipelines.values())
            return Survey(source.rows(), left, explanation, row_bytes, has_model)

    def finding(self) -> Finding:
        if self.receipts is None or not self.source.exists():
            return Finding("missing")
        found = self.receipts.finding(self.source, self.target, self._revisions)
        return Finding("stale") if found.state == "current" and self._has_other_paths() else found

    def receipt(self) -> bytes | None:
        """Give the one that its output would have. This reads the whole source."""
        return self.receipts.receipt_for(self.source, self._revisions()) if self.receipts else None

    def access(self) -> Access:
        source = self.source
        return access_for(
            source.everything_read() if isinstance(source, FileRows) else [source], self.target
        )

    def _revisions(self) -> list[str]:
        """Name the verbs in its plans whose results have changed since an earlier release."""
        with suppress(TensorError), open_source(self.source, list(self.pipelines)) as source:
            jobs = ColumnWork(source.schema, self.pipelines, self.into, None, ()).jobs
            return sorted({name for job in jobs for name in job.plan.revisions})
        return []  # A later check says what is wrong.

    def _has_other_paths(self) -> bool:
        """Tell whether the output's `path` column names another folder, which no receipt shows."""
        if not isinstance(self.source, FileRows):
            return False
        with open_source(self.target) as output, reading():
            if "path" not in output.schema.names or not output.rows():
                return False
            path = next(output.batches(Budget(), ["path"]))["path"][0].as_py()
        return not any(f"{path}/".startswith(f"{path_text(file)}/") for file in self.source.files)

    def run(self, progress: Progress | None = None, check: Callable[[], None] | None = None) -> int:
        """Give the number of rows that were made null."""
        signature = self.source.signature() if self.source.is_file() else None
        making_receipt = (
            self.receipts.coming(self.source, self._revisions()) if self.receipts else nullcontext()
        )
        nulled: list[int] = []
        with making_receipt as receipt, self._planned() as (source, work, sink):
            try:
                with (
                    atomically(
                        self.target,
                        overwrite=self.overwrite,
                        access=self.access(),
                        staging=self.staging,
                    ) as file,
                    _row_groups(source, work, nulled.append, progress, check) as groups,
                ):
                    try:
                        sink.write(file, paced(groups, file, self.target), receipt)
                    finally:  # A change is also the likelier cause of any failure.
                        if signature:
                            self.source.check_unchanged(signature)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise TensorError(
                    f"It cannot be written as {self._format(source)} ({error}). Choose another "
                    "format; .arrows holds any column."
                ) from error
        return sum(nulled)

    @contextmanager
    def _planned(self) -> Iterator[tuple[Source, ColumnWork, Sink]]:
        with open_source(self.source, list(self.pipelines)) as source:
            carried = self.carried
            if carried is not None:  # A partition's key is in the path, which the target mirrors.
                keys = {
                    folder.name.partition("=")[0]
                    for folder in self.source.above
                    if "=" in folder.name
                }
                carried -= keys - set(source.schema.names)
            with reading():
                source.prepare(None if carried is None else [*carried, *self.pipelines])
            work = ColumnWork(source.schema, self.pipelines, self.into, carried, self.stand_ins)
            format = self._format(source)
            with reading():
                sink = Sink(format, source, work)
            yield source, work, sink

    def _format(self, source: Source) -> Format:
        suffix = self.target.suffix
        # Hugging Face names its streams .arrow, so the same suffix keeps the same format.
        format = (
            source.format
            if suffix == self.source.suffix and not isinstance(self.source, FileRows)
            else SUFFIXES.get(suffix)
        )
        if format not in ("parquet", "ipc file", "ipc stream"):
            raise TensorError(
                f"{self.target} names no format that can be written. End it in .parquet, .arrow or "
                f".arrows."
            )
        return format


@contextmanager
def _row_groups(
    source: Source,
    work: ColumnWork,
    count_nulled: Callable[[int], None],
    progress: Progress | None,
    check: Callable[[], None] | None,
) -> Iterator[Iterator[pa.Table]]:
    """Start reading and transforming. Leaving the context stops both."""
    plans = [job.plan for job in work.jobs]
    run, batch_rows = Run(check), max(plan.batch_rows for plan in plans)
    # A decoder or a model wants a few of its own blocks at a time.
    is_heavy = any(plan.is_heavy for plan in plans)
    nbytes = (
        max(2, cpus.thread_limit() // 2) * batching.HEAVY_BYTES if is_heavy else batching.FILE_BYTES
    )
    budget = Budget(nbytes, sum(row_bytes_of(plan.output) for plan in plans), batch_rows)
    done = 0
    input_bytes: deque[int] = deque()  # Of each table that is being transformed.

    def cut(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Split tables whose results would pass the budget, as decoded images can."""
        read = 0
        for table in tables:
            with renumbered(read.__add__):
                widths = work.jobs[0].result_widths(table)
            for start, stop in batching.cuts(len(table), 0 if widths is None else widths, nbytes):
                part = table.slice(start, stop - start)
                input_bytes.append(own_bytes(part))
                yield part
            read += len(table)

    def transformed(tables: Iterable[pa.Table]) -> Generator[pa.Table, None, None]:
        nonlocal done
        first_row = done
        try:
            with run.call(), closing(work.transformed(cut(tables), run)) as results:
                for result, nulled in results:
                    count_nulled(int(nulled.sum()))
                    done += len(result)
                    # The columns of an IPC batch share one buffer, which the smallest would keep.
                    if input_bytes.popleft() > 2 * own_bytes(result) and isinstance(source, Ipc):
                        batches = [detached(part, copy=True) for part in result.to_batches()]
                        result = pa.Table.from_batches(batches, result.schema)
                    yield result
        except RowError as error:
            error.row += first_row
            error.label = source.label(error.row) or error.label
            raise

    def groups() -> Generator[pa.Table, None, None]:
        with reading():
            for batches in source.runs(budget, work.names_read):
                tables = joined_tables(map(work.as_planned, batches), budget)
                if is_heavy:
                    tables = read_ahead(tables, run.stop)
                with closing(tables), closing(transformed(tables)) as results:
                    for group in joined_tables(results, Budget()):
                        if progress:
                            progress(len(group))
                        yield group

    with closing(groups()) as made, closing(read_ahead(made, run.stop)) as ahead:
        yield ahead

"""Which of a file's columns are read, what is done to them, and which are written.

A column has three numbers: its index in the stored file, its index among the columns that are read,
after which come the new ones, and its place in the output.
"""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing

import numpy as np
import pyarrow as pa

from arrowshape.engine.runs import Run
from arrowshape.engine.tables import TableJob, column_at, field_path
from arrowshape.errors import TensorError, choices, quoted
from arrowshape.io.compaction import recast
from arrowshape.pipeline import Pipeline, steps_of
from arrowshape.support.arrays import Array


class ColumnWork:
    def __init__(
        self,
        stored: pa.Schema,
        pipelines: Mapping[str, Pipeline],
        into: Mapping[str, str],
        carried: Collection[str] | None,
        stand_ins: Sequence[pa.Field],
    ) -> None:
        """`stand_ins` give a type to the columns that hold only nulls."""
        if unknown := sorted(set(carried or ()) - {*stored.names, *into.values()}):
            raise TensorError(
                f"columns names {quoted(unknown[0])}, which it lacks. "
                f"{choices(unknown[0], stored.names)}"
            )
        new_names = set(into.values()) - set(stored.names)
        pipeline_columns = {
            key: field_path(list(stored), key)[0] for key in pipelines if key not in new_names
        }
        kept = {
            index for index, name in enumerate(stored.names) if carried is None or name in carried
        }
        kept |= {index for key, index in pipeline_columns.items() if key not in into}
        read = sorted({*kept, *pipeline_columns.values()})
        self.names_read = (
            None if len(read) == len(stored) else [stored[index].name for index in read]
        )
        typed = {stand_in.name: stand_in for stand_in in stand_ins}
        fields = [typed.get(stored[index].name, stored[index]) for index in read]
        self._read = schema = pa.schema(fields, stored.metadata)
        self._has_stand_ins = bool(stand_ins)
        self.jobs: list[TableJob] = []
        for column, pipeline in pipelines.items():
            if (name := into.get(column)) in schema.names:
                raise TensorError(
                    f"There is a column {quoted(name)} already. Give into another name."
                )
            self.jobs.append(TableJob(schema, column, name, steps_of(pipeline)))
            schema = self.jobs[-1].schema
        self._output_indices = [
            index for index in range(len(schema)) if index >= len(read) or read[index] in kept
        ]
        self.schema = pa.schema([schema[index] for index in self._output_indices], schema.metadata)
        self.places = {
            read[index]: place
            for place, index in enumerate(self._output_indices)
            if index < len(read)
        }
        """The place in the output of each stored column that is written."""
        self.written = [
            (self._output_indices.index(job.target[0]), *job.target[1:]) for job in self.jobs
        ]
        """The places in the output of the results."""

    def as_planned(self, batch: pa.RecordBatch) -> pa.Table:
        """Give a batch that was read the schema that the pipelines were planned for."""
        if self.names_read and batch.schema.names != self.names_read:
            batch = batch.select(self.names_read)
        if self._has_stand_ins:
            batch = pa.record_batch(list(map(_typed, batch.columns, self._read.types)), self._read)
        return pa.Table.from_batches([batch])

    def transformed(
        self, tables: Iterable[pa.Table], run: Run
    ) -> Generator[tuple[pa.Table, Array], None, None]:
        """Give each table's result, and mark the rows that a pipeline made null."""
        nulled_by_table: dict[int, Array] = {}

        def through(job: TableJob, given: Iterable[pa.Table]) -> Generator[pa.Table, None, None]:
            with closing(job.stream(given, run)) as results:
                for index, (before, after) in enumerate(results):
                    source, result = column_at(before, job.sources[0]), column_at(after, job.target)
                    nulled = nulled_by_table.setdefault(index, np.zeros(len(after), bool))
                    if result.null_count > source.null_count:
                        nulled |= result.is_null().to_numpy() & source.is_valid().to_numpy()
                    yield after

        with ExitStack() as stack:
            for job in self.jobs:
                tables = stack.enter_context(closing(through(job, tables)))
            for index, table in enumerate(tables):
                yield (
                    table
                    if len(self._output_indices) == table.num_columns
                    else table.select(self._output_indices),
                    nulled_by_table.pop(index),
                )


def _typed(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    return recast(pa.array(column.to_pylist(), getattr(kind, "storage_type", kind)), kind)

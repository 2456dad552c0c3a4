"""Apply a function of `Rows` to a column or a table, chunk by chunk, keeping its kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import polars as pl
import pyarrow as pa

from arrowshape import parsing
from arrowshape.buffers.rows import Rows
from arrowshape.columns.recognize import EXTENSION_KEYS, encoding_of
from arrowshape.columns.write import OutputType
from arrowshape.errors import TensorError, choices, prefixed, shown
from arrowshape.storage.lists import read
from arrowshape.types.encoding import Encoding

Column: TypeAlias = pl.Series | pa.Array | pa.ChunkedArray
Table: TypeAlias = pa.Table | pa.RecordBatch | pa.RecordBatchReader


class Job(Protocol):
    """Work that has been planned for one type of column."""

    @property
    def source(self) -> Encoding: ...

    @property
    def output(self) -> OutputType: ...

    @property
    def moves_nothing(self) -> bool: ...

    def run(self, rows: Rows) -> Rows: ...


Planner = Callable[[Encoding], Job]


def chunks_of(column: Column) -> list[pa.Array]:
    """List a column's chunks. Nothing is joined: that would copy."""
    if isinstance(column, pl.Series):
        column = pa.chunked_array(column.ext.storage())
    return list(column.chunks) if isinstance(column, pa.ChunkedArray) else [column]


def only_relabels(job: Job) -> bool:
    """Tell whether Polars can do the job alone, by changing the dtype."""
    return job.moves_nothing and job.source.is_flat and job.output.is_flat


def with_dtype(storage: Any, dtype: pl.DataType) -> Any:
    """Attach `dtype` to a Series or an expression of its storage type."""
    return storage.ext.to(dtype) if isinstance(dtype, pl.BaseExtension) else storage


def map_column(column: Column, job: Job) -> Any:
    if not isinstance(column, pl.Series):
        chunks = [job.output.wrap(job.run(read(chunk, job.source))) for chunk in chunks_of(column)]
        return (
            chunks[0]
            if isinstance(column, pa.Array)
            else pa.chunked_array(chunks, job.output.arrow)
        )
    if only_relabels(job):
        return with_dtype(column.ext.storage(), job.output.polars)
    parts = [
        pl.Series(column.name, job.output.storage(job.run(read(chunk, job.source))))
        for chunk in chunks_of(column)
    ]
    if not parts:
        return pl.Series(column.name, dtype=job.output.polars)
    for part in parts[1:]:
        parts[0].append(part)
    return with_dtype(parts[0], job.output.polars)


def field_index(schema: pa.Schema, column: str) -> int:
    matches = schema.get_all_field_indices(parsing.name(column, "column"))
    if not matches:
        raise TensorError(f"There is no column {shown(column)}. {choices(column, schema.names)}")
    if len(matches) > 1:
        raise TensorError(f"{len(matches)} columns are named {shown(column)}. Rename all but one.")
    return int(matches[0])


class TableJob:
    """A job on one column of a schema. It is planned at once, before any data is read."""

    def __init__(
        self, schema: pa.Schema, column: str, output: str | None, planner: Planner
    ) -> None:
        self._index = field_index(schema, column)
        self._context = f"Column {shown(column)}"
        source = schema.field(self._index)
        with prefixed(self._context):
            self.job = planner(encoding_of(source))

        name = column if output is None else parsing.name(output, "output")
        kept = {
            key: value
            for key, value in (source.metadata or {}).items()
            if key not in EXTENSION_KEYS
        }
        field = pa.field(
            name, self.job.output.arrow, source.nullable, kept if name == column else None
        )
        self._position = field_index(schema, name) if name in schema.names else len(schema)
        self.schema = (
            schema.set(self._position, field) if name in schema.names else schema.append(field)
        )

    def __call__(self, table: Table) -> Any:
        if isinstance(table, pa.RecordBatchReader):
            return pa.RecordBatchReader.from_batches(self.schema, map(self, table))
        columns = table.columns
        with prefixed(self._context):
            columns[self._position : self._position + 1] = [
                map_column(columns[self._index], self.job)
            ]
        return type(table).from_arrays(columns, schema=self.schema)


def map_table(table: Table, column: str, output: str | None, planner: Planner) -> Any:
    if not isinstance(table, Table):
        raise TensorError(
            f"Wanted a pyarrow Table, RecordBatch or RecordBatchReader, but found a "
            f"{type(table).__name__}. For a Polars frame, use "
            f"with_columns(pl.col(name).pipe(pipeline))."
        )
    return TableJob(table.schema, column, output, planner)(table)

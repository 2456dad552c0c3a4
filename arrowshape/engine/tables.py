"""Run steps on one column of a pyarrow table, and keep all else."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TypeAlias

import pyarrow as pa

from arrowshape.columns.chunks import Column, each_chunk, read_chunks, written_like
from arrowshape.columns.recognize import column_type
from arrowshape.engine.blocks import ColumnTask
from arrowshape.engine.columns import map_column
from arrowshape.engine.plans import plan
from arrowshape.engine.runs import Run
from arrowshape.engine.steps import Chain
from arrowshape.errors import TensorError, choices, prefixed, quoted, renumbered
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.types.metadata import EXTENSION_KEYS
from arrowshape.types.value_types import is_binary

Table: TypeAlias = pa.Table | pa.RecordBatch | pa.RecordBatchReader


def field_path(fields: Sequence[pa.Field], key: str) -> tuple[int, ...]:
    """Find a column or, by a dotted name that is no column's, a field within a struct."""
    names = [field.name for field in fields]
    if names.count(parsing.name(key, "column")) > 1:
        raise TensorError(
            f"{names.count(key)} columns are named {quoted(key)}. Rename all but one."
        )
    if key in names:
        return (names.index(key),)
    for field in fields:
        if pa.types.is_struct(field.type) and key.startswith(f"{field.name}."):
            with prefixed(f"In {quoted(field.name)}"):
                within = field_path(list(field.type), key[len(field.name) + 1 :])
            return *field_path(fields, field.name), *within
    raise TensorError(f"There is no column {quoted(key)}. {choices(key, names)}")


def field_at(fields: Sequence[pa.Field], path: Sequence[int]) -> pa.Field:
    return fields[path[0]] if len(path) == 1 else field_at(fields[path[0]].type, path[1:])


def column_at(table: Table, path: Sequence[int]) -> pa.Array | pa.ChunkedArray:
    """Give a column or a struct's field, which is null wherever the struct is."""
    column = table.column(path[0])
    for index in path[1:]:
        column = column.flatten()[index]
    return column


class TableJob:
    """Steps on a column of a schema. They are planned at once, before any data is read."""

    def __init__(
        self, schema: pa.Schema, column: str | Sequence[str], output: str | None, steps: Chain
    ) -> None:
        """Several columns go in as one struct, and then need `output`."""
        self._keys = [column] if isinstance(column, str) else list(parsing.items(column, "column"))
        self._steps = steps  # They keep the models alive.
        self._is_struct = not isinstance(column, str)
        self.sources = [field_path(list(schema), key) for key in self._keys]
        fields = [field_at(schema, path) for path in self.sources]
        self._context = f"Column {quoted(column)}"
        if self._is_struct:
            pairs = zip(fields, self._keys, strict=True)
            source = pa.field("", pa.struct([field.with_name(key) for field, key in pairs]))
        else:
            source = fields[0]
        with prefixed(self._context):
            self.plan = plan(steps, column_type(source))
            result = self.plan.output.arrow

        # Hugging Face knows an Image by the very type of its struct.
        is_in_place = output in (None, column) and len(self.sources[0]) > 1
        self._narrows = is_in_place and source.type == pa.binary() and is_binary(result)
        result = source.type if self._narrows else result
        # Decoding and reductions can make a null row of one that was not.
        nullable = source.nullable or not self.plan.only_copies
        if output in (None, column):
            self.target = self.sources[0]
            given = (source.metadata or {}).items()
            kept = {key: value for key, value in given if key not in EXTENSION_KEYS}
            field = pa.field(source.name, result, nullable, kept)
        else:
            name = parsing.name(output, "output")
            self.target = field_path(list(schema), name) if name in schema.names else (len(schema),)
            field = pa.field(name, result, nullable or len(self.sources[0]) > 1)
        self.schema = pa.schema(_with_field(list(schema), self.target, field), schema.metadata)

    def __call__(self, table: Table, run: Run | None = None) -> Table:
        if isinstance(table, pa.RecordBatchReader):
            return pa.RecordBatchReader.from_batches(self.schema, each_chunk(self, table))
        with prefixed(self._context):
            return self._with(table, map_column(self._source(table), self.plan, (), run))

    def stream(
        self, tables: Iterable[pa.Table], run: Run
    ) -> Generator[tuple[pa.Table, pa.Table], None, None]:
        """Give each table with its result. A model's next batch is made meanwhile, from the next.

        An error counts its row from the start of the first table.
        """
        waiting: deque[pa.Table] = deque()

        def tasks() -> Iterator[ColumnTask]:
            read = 0
            for table in tables:
                waiting.append(table)
                with renumbered(read.__add__):
                    task = ColumnTask(
                        read_chunks(self._source(table), self.plan.source), first_row=read
                    )
                yield task
                read += len(table)

        with closing(self.plan.stream(tasks(), run)) as results, self._named_once():
            done = 0
            for batches in results:
                table = waiting.popleft()
                with renumbered(done.__add__):
                    result = written_like(self._source(table), batches, self.plan.output)
                done += len(table)
                yield table, self._with(table, result)

    @contextmanager
    def _named_once(self) -> Iterator[None]:
        """Another column's error may pass through, on its way from the tables' source."""
        try:
            yield
        except TensorError as error:
            if str(error).startswith("Column "):
                raise
            with prefixed(self._context):
                raise

    def _with(self, table: Table, result: Column) -> Table:
        columns, (index, *within) = table.columns, self.target
        if self._narrows:
            result = _as_small_binary(result)
        if within:
            result = _replaced(columns[index], within, result, self.schema[index].type)
        columns[index : index + 1] = [result]
        return type(table).from_arrays(columns, schema=self.schema)

    def result_widths(self, table: Table) -> Array | None:
        """Estimate the bytes of each row's result, where only the rows can tell."""
        if not self.plan.output.is_variable:
            return None
        with prefixed(self._context):
            return self.plan.result_widths(read_chunks(self._source(table), self.plan.source))

    def _source(self, table: Table) -> Column:
        sources = [column_at(table, path) for path in self.sources]
        return _zipped(sources, self._keys) if self._is_struct else sources[0]


def _as_small_binary(column: Column) -> Column:
    try:
        return column.cast(pa.binary())
    except pa.ArrowInvalid as error:
        raise TensorError(
            "One chunk's results pass the 2 GB that the field's type holds. Give smaller batches, "
            "as from table.to_reader(1000)."
        ) from error


def _zipped(columns: Sequence[Column], names: Sequence[str]) -> Column:
    if isinstance(columns[0], pa.Array):
        return pa.StructArray.from_arrays(columns, names)
    return pa.table(columns, names=names).to_struct_array()


def _with_field(fields: list[pa.Field], path: Sequence[int], field: pa.Field) -> list[pa.Field]:
    index = path[0]
    if len(path) > 1:
        field = fields[index].with_type(
            pa.struct(_with_field(list(fields[index].type), path[1:], field))
        )
    return [*fields[:index], field, *fields[index + 1 :]]


def _replaced(
    structs: pa.Array, path: Sequence[int], child: pa.Array, kind: pa.StructType
) -> pa.Array:
    if isinstance(structs, pa.ChunkedArray):
        pairs = zip(structs.chunks, child.chunks, strict=True)
        return pa.chunked_array([_replaced(one, path, new, kind) for one, new in pairs], kind)
    children, position = [structs.field(index) for index in range(kind.num_fields)], path[0]
    children[position] = (
        _replaced(children[position], path[1:], child, kind[position].type) if path[1:] else child
    )
    nulls = structs.is_null() if structs.null_count else None
    return pa.StructArray.from_arrays(children, fields=list(kind), mask=nulls)

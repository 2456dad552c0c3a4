"""Frames and Arrow streams, as tables of bounded size in their own types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from arrowshape.errors import TensorError, quoted
from arrowshape.io.compaction import own_bytes
from arrowshape.io.readers.base import Budget
from arrowshape.io.tables.base import usual_row_bytes
from arrowshape.io.tables.forms import as_schema, own_schema


class Frame:
    """A `LazyFrame` is run, and a stream is read, only as its tables are asked for."""

    def __init__(self, data: Any, what: str) -> None:
        self.can_repeat = isinstance(data, pl.DataFrame | pl.LazyFrame | pa.Table)
        if isinstance(data, pl.DataFrame | pl.LazyFrame):
            self._data: Any = data.lazy()
            self._given = _arrow_schema(data.collect_schema())
        elif hasattr(data, "__arrow_c_stream__"):
            self._data = data if self.can_repeat else pa.RecordBatchReader.from_stream(data)
            self._given = self._data.schema
        else:
            raise TensorError(
                f"{what} must be a Polars frame or an Arrow stream, not a {type(data).__name__}."
            )
        if len(set(self._given.names)) < len(self._given):
            raise TensorError(f"Two columns of {what} share a name. Rename one.")
        self.schema = own_schema(self._given)

    def tables(self, columns: Sequence[str], budget: Budget) -> Iterator[pa.Table]:
        wanted = pa.schema(self.schema.field(name) for name in columns)
        if isinstance(self._data, pl.LazyFrame):
            rows = budget.rows(usual_row_bytes(wanted), 1)
            frames = self._data.select(pl.selectors.by_name(columns)).collect_batches(
                chunk_size=rows
            )
            given = (frame.to_arrow() for frame in frames)
        else:
            given = (
                frame.select(columns) for frame in ([self._data] if self.can_repeat else self._data)
            )
        for table in given:
            step = budget.rows(own_bytes(table), len(table))
            for start in range(0, len(table), step):
                yield as_schema(table.slice(start, step), self._given, wanted)


def _arrow_schema(schema: pl.Schema) -> pa.Schema:
    fields = []
    for name, dtype in schema.items():
        try:
            fields.append(
                pl.DataFrame(schema={"column": dtype}).to_arrow().field(0).with_name(name)
            )
        except pa.ArrowInvalid:
            raise TensorError(
                f"The column {quoted(name)} is {dtype}, which Arrow lacks. Cast it, or leave it "
                "out."
            ) from None
    return pa.schema(fields)

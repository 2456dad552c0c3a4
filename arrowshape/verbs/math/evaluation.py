"""`eval`: Polars does the work, on the values beneath the type."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from arrowshape.columns.recognize import column_type
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.expression import extended
from arrowshape.engine.steps import Step, Work
from arrowshape.errors import TensorError, prefixed
from arrowshape.types.value_types import arrow_to_polars
from arrowshape.verbs.layout.exports import ToArray
from arrowshape.verbs.layout.shapes import Flatten, Retype


def evaluated(each_value: pl.Expr, column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    with prefixed("eval"):
        source = column_type(dtype)
        spec = source.spec
        arrays = pl.LazyFrame(schema={"": pl.Array(arrow_to_polars(spec.value_type), 2)})
        try:
            arrays.select(pl.first().arr.eval(each_value)).collect_schema()
        except pl.exceptions.PolarsError as error:
            raise TensorError(
                f"Polars refuses the expression ({str(error).splitlines()[0]}). "
                "Give one of pl.element() that keeps the length."
            ) from error
    steps: list[Step] = [Retype(spec.shape, spec.dims, spec.channels)]
    if spec.size is None:
        shaped = extended(column, [Retype()]).ext.storage()
        return extended(shaped.struct.with_fields(pl.field("data").list.eval(each_value)), steps)
    values = extended(column, [Flatten(), ToArray()]).arr.eval(each_value)
    return extended(values, [*steps, _StoredLike(source)])


@dataclass(frozen=True)
class _StoredLike(Step):
    verb = "eval"
    is_saved = False
    source: ColumnType

    def call(self, quote: Callable[[object], str] = repr) -> str:
        return "eval(...)"

    def lower(self, column: ColumnType) -> Work:
        return stored_like(self.source, column.spec), []

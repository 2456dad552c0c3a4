"""Verbs whose work Polars does, on the values beneath the type."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import polars as pl

from arrowshape.columns import flat
from arrowshape.columns.batch import Parts, fixed
from arrowshape.columns.recognize import column_type
from arrowshape.columns.results import numbers_of
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import Packed
from arrowshape.columns.storage.fixed import Canonical, KeptArrays
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.expression import extended
from arrowshape.engine.flow import Flow
from arrowshape.engine.ops import Op, Out
from arrowshape.engine.polars_workarounds import is_aggregate
from arrowshape.errors import TensorError, prefixed, quoted
from arrowshape.support.limits import MAX_VALUES_ALONG_ROWS
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import arrow_to_polars
from arrowshape.verbs.declaring import verb_with
from arrowshape.verbs.layout.exports import to_array, to_canonical, to_packed
from arrowshape.verbs.layout.shapes import flatten, retype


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
    if spec.size is None:
        shaped = extended(column, [retype.step()]).ext.storage()
        return _shaped_like(
            shaped.struct.with_fields(pl.field("data").list.eval(each_value)), source
        )
    return _shaped_like(_flat(column).arr.eval(each_value), source)


def along_rows(
    function: Callable[[pl.Expr], pl.Expr], column: pl.Expr, dtype: pl.DataType
) -> pl.Expr:
    with prefixed("along_rows"):
        source = column_type(dtype)
        if (count := Flow.of(source).fixed_spec.size or 0) > MAX_VALUES_ALONG_ROWS:
            raise TensorError(
                f"A row has {count:,} values, past the limit of {MAX_VALUES_ALONG_ROWS:,}, since "
                "each is an expression. Reduce the rows first, or use mean_rows and its like."
            )
        if not isinstance(example := function(pl.col("value")), pl.Expr):
            raise TensorError(f"The function must give an expression, not {quoted(example)}.")
    arrays, name = _flat(column), column.meta.output_name(raise_if_undetermined=False)

    def on_each_place(rows: pl.Expr) -> pl.Expr:
        return pl.concat_arr([function(rows.arr.get(index)) for index in range(count)])

    if column.meta.is_column() and source.storage.is_flat:
        values = on_each_place(arrays)
    elif is_aggregate(example):  # Each mention of the rows would compute them anew.
        values = arrays.implode().list.agg(on_each_place(pl.element())).first()
    else:
        both = pl.struct(rows=arrays).struct.with_fields(made=on_each_place(pl.field("rows")))
        values = both.struct.field("made")
    # A row of nothing but nulls is a null row, as those were that the function left null.
    result = extended(
        _shaped_like(values, source, is_aggregate(example)), [_without_empty_rows.step()]
    )
    return result if name is None else result.alias(name)


def stacked(columns: Sequence[pl.Expr], _: pl.Expr, together: pl.DataType) -> pl.Expr:
    fields = cast(pl.Struct, together).to_schema()
    with prefixed("stack"):
        for name, dtype in fields.items():
            if not (dtype.is_integer() or dtype.is_float() or dtype == pl.Boolean):
                raise TensorError(
                    f"The column {quoted(name)} holds {dtype}, and this takes plain numbers. Cast "
                    "it, or join tensors with concat."
                )
        common = np.result_type(*(numbers_of(column_type(field)) for field in fields.values()))
        spec = TensorSpec(common, len(fields), "C", list(fields))
    values = pl.concat_arr([column.cast(arrow_to_polars(spec.value_type)) for column in columns])
    return values.ext.to(spec.to_polars())


def _flat(column: pl.Expr) -> pl.Expr:
    return extended(column, [flatten.step(), to_array.step()])


def _shaped_like(values: pl.Expr, source: ColumnType, is_one_row: bool = False) -> pl.Expr:
    spec, storage = source.spec, type(stored_like(source, source.spec).storage)
    steps = [retype.step(spec.shape, dims=spec.dims, channels=spec.channels)]
    kept = {Canonical: to_canonical, KeptArrays: to_array} | (
        {} if is_one_row else {Packed: to_packed}
    )
    return extended(values, [*steps, kept[storage].step()] if storage in kept else steps)


@verb_with(unsaved="along_rows works across rows, and cannot be saved.")
def _without_empty_rows(flow: Flow, /) -> Flow:
    return flow.then(flow.column, _Emptying())


class _Emptying(Op):
    null_rows = "kept"

    def run(self, parts: Parts, out: Out = None) -> Rows:
        rows = fixed(parts[0])
        if not rows.has_null_values:
            return rows
        valid = np.asarray(rows.valid_slots().reshape(len(rows), -1).any(1))
        return Rows(rows.values, rows.size, None if valid.all() else flat.pack(valid))

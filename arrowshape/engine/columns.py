"""Run a plan on a Series or a pyarrow column."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from arrowshape.columns import origins
from arrowshape.columns.batch import Batch
from arrowshape.columns.chunks import Column, read_chunks, with_dtype, written_like
from arrowshape.columns.recognize import column_type
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.lists import Lists
from arrowshape.engine.plans import Plan
from arrowshape.engine.runs import Run
from arrowshape.errors import RowError, TensorError, prefixed


def map_column(
    column: Column, plan: Plan, operands: Sequence[Column] = (), run: Run | None = None
) -> Column:
    if plan.only_relabels and isinstance(column, pl.Series):
        return with_dtype(column.ext.storage(), plan.output.polars)
    return written_like(column, batches_for(column, plan, operands, run), plan.output)


def batches_for(
    column: Column, plan: Plan, operands: Sequence[Column], run: Run | None
) -> list[Batch]:
    # Polars hands over a literal or an aggregate as one row, also as the first column.
    count = (
        next((len(values) for values in (column, *operands) if len(values) != 1), 1)
        if run
        else len(column)
    )
    others = []
    for operand, read_as in zip(operands, plan.operands, strict=True):
        if len(operand) not in (1, count):
            hint = " For dot, make a matrix of its vectors: series.tensor.to_numpy().T."
            raise TensorError(
                f"The operand column has {len(operand)} rows, but the first has {count}. Give "
                f"one for each.{hint if len(read_as.shape) == 1 and read_as.stored else ''}"
            )
        with prefixed("The operand column"):
            others.append(read_chunks(operand, read_as))
    try:
        return plan.run(read_chunks(column, plan.source), others, run)
    except RowError as error:
        if path := origins.path_of(column, error.row):
            error.label = repr(path)
        raise


def operand_type(operand: object) -> ColumnType:
    """Give the type of an operand column, of which plain lists are vectors."""
    with prefixed("The operand column"):
        column = column_type(operand)
        if column.stored is None and isinstance(column.storage, Lists):
            column = column.with_shape(column.storage.levels)
        if column.permutation is not None:
            raise TensorError("It is stored with a permutation. Use retype() on it first.")
    return column

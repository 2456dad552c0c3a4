"""Run steps on a column of any kind, and give one of the same kind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from arrowshape.columns.batch import Fields, side_by_side
from arrowshape.columns.chunks import Column, Made, read_chunks, written_like
from arrowshape.columns.ndarray import ONE_ROW_HINT, read_array, written_as_numpy
from arrowshape.columns.recognize import column_type
from arrowshape.columns.storage.binary import Bytes
from arrowshape.columns.storage.plain import leaves, struct
from arrowshape.engine import expression
from arrowshape.engine.columns import map_column, operand_type
from arrowshape.engine.plans import Plan, plan
from arrowshape.engine.steps import Chain
from arrowshape.errors import OutputChanged, TensorError
from arrowshape.support import parsing
from arrowshape.support.arrays import Array


def apply_steps(steps: Chain, column: Any, operands: Sequence[Any] = ()) -> Any:
    """`operands` are the steps' operand columns, of the same kind as `column`."""
    front = _on_array if isinstance(column, np.ndarray) else _on_column
    return replanning(steps, partial(front, steps, column, operands))


def replanning(steps: Chain, work: Callable[[], Made]) -> Made:
    """Do the work again, with a new plan, if a function's outputs have changed since the last."""
    try:
        return work()
    except OutputChanged:
        if not steps.forget():
            raise
    return work()


def _on_column(steps: Chain, column: Any, operands: Sequence[Any]) -> Any:
    if isinstance(column, dict):
        return _on_fields(steps, column)
    if isinstance(column, pl.Expr):
        return expression.extended(column, steps, operands)
    if isinstance(column, Column):
        types = tuple(operand_type(operand) for operand in operands)
        return map_column(column, plan(steps, column_type(column), types), operands)
    raise TensorError(
        "Wanted one column: an expression, a Series, a pyarrow array or a NumPy array, not a "
        f"{type(column).__name__}. Select the column, or for a pyarrow table use "
        "pipeline.transform(table, column)."
    )


def _on_fields(steps: Chain, columns: dict[str, Any]) -> Any:
    """Run steps on several columns, as the fields of one struct."""
    names, given = [parsing.name(name, "each key") for name in columns], list(columns.values())
    if given and all(isinstance(column, pl.Expr) for column in given):
        return apply_steps(steps, pl.struct(**columns))
    if not given or not all(isinstance(column, Column | np.ndarray) for column in given):
        raise TensorError("A dict of columns holds expressions, or else Series and arrays.")
    if len(lengths := {len(column) for column in given}) > 1:
        raise TensorError(f"The columns must be of one length, but have {sorted(lengths)} rows.")
    planned = plan(steps, struct(dict(zip(names, map(column_type, given), strict=True))))
    fields = leaves(planned.source)
    if all(isinstance(column, np.ndarray) for column in given):
        (batch,) = planned.run([Fields([read.parts[0] for read in map(read_array, given, fields)])])
        return written_as_numpy(batch, planned.output)
    parts = [
        [read_array(column, field)]
        if isinstance(column, np.ndarray)
        else read_chunks(column, field)
        for column, field in zip(given, fields, strict=True)
    ]
    like = next(column for column in given if not isinstance(column, np.ndarray))
    batches = planned.run(side_by_side(parts))
    is_whole = not isinstance(like, pa.Array) or len(batches) == 1
    return written_like(like if is_whole else pa.chunked_array([like]), batches, planned.output)


def _array_plan(steps: Chain, array: Array) -> Plan:
    """Plan for a NumPy array. If that fails only because it is one bare row, say so."""
    try:
        return plan(steps, column_type(array))
    except TensorError as error:
        refusal = error
    try:
        plan(steps, column_type(array[None]))
    except TensorError:
        raise refusal from refusal.__cause__
    raise TensorError(f"{refusal} {ONE_ROW_HINT}") from refusal.__cause__


def _on_array(steps: Chain, array: Array, operands: Sequence[Any]) -> Any:
    planned = _array_plan(steps, array)
    output = planned.output
    if planned.moves_nothing and type(output.storage) is not Bytes and not output.is_variable:
        return array.reshape(len(array), *(output.stored.shape if output.stored else ()))
    (batch,) = planned.run([read_array(array, planned.source)])
    result = written_as_numpy(batch, output)
    # Arrow has no strings of a fixed width.
    moved_strings = array.dtype.kind in "US" and planned.only_copies and result.dtype == object
    return result.astype(array.dtype) if moved_strings else result

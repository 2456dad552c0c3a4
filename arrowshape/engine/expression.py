"""Steps as a Polars expression: checked while the query is planned, run in one callback."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from typing import cast

import polars as pl

from arrowshape.columns.chunks import with_dtype
from arrowshape.columns.recognize import column_type
from arrowshape.engine.eager import map_column, side_type
from arrowshape.engine.plans import Chain, forget_functions, plan
from arrowshape.engine.runs import Run
from arrowshape.engine.steps import Step
from arrowshape.errors import RowError, TensorError, prefixed, shown
from arrowshape.support.limits import MAX_STEPS

_CHAIN = "_arrowshape_chain"
_ONE_VALUE = pl.Series([0])


def extended(expr: pl.Expr, steps: Sequence[Step], sides: Sequence[pl.Expr] = ()) -> pl.Expr:
    """An expression remembers its inputs and the verbs since. Any other method starts afresh."""
    inputs, earlier = vars(expr).get(_CHAIN, ([expr], ()))
    inputs, steps = [*inputs, *sides], chained(earlier, steps)
    result = pl.pipe_with_dtype(inputs, partial(_resolve, steps))
    setattr(result, _CHAIN, (inputs, steps))
    return result


def chained(first: Sequence[Step], second: Sequence[Step]) -> Chain:
    if (count := len(first) + len(second)) > MAX_STEPS:
        raise TensorError(
            f"A chain of {count:,} steps passes the limit of {MAX_STEPS:,}. Split it."
        )
    if not first and isinstance(second, Chain):
        return second
    amend = second.amend if isinstance(second, Chain) else None
    joined = Chain([*(map(amend, first) if amend else first), *second])
    joined.amend = amend or getattr(first, "amend", None)
    return joined


def _resolve(steps: Chain, inputs: Sequence[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
    exprs, dtypes = zip(*inputs, strict=True)
    name = exprs[0].meta.output_name(raise_if_undetermined=False)
    context = f"Column {shown(name)}" if name else "Tensor expression"
    with prefixed(context):
        forget_functions(steps)  # Once Polars has the output's type, it is too late to change it.
        callback = _Callback(steps, dtypes, context)
        output = callback.plan.output.polars
    if callback.plan.only_relabels:
        return with_dtype(cast(pl.Expr, exprs[0]).ext.storage(), output)
    return pl.map_batches(exprs, callback, output, is_elementwise=True)


class _Callback:
    """Each query has its own, and calls it from many threads. It pickles as how to plan."""

    def __init__(self, steps: Chain, dtypes: Sequence[pl.DataType], context: str) -> None:
        self._steps, self._dtypes, self._context = steps, dtypes, context
        source, *sides = dtypes
        self.plan = plan(steps, column_type(source), tuple(map(side_type, sides)))
        self._run = Run([self.plan], _raise_if_interrupted, is_query=True)

    def __call__(self, columns: Sequence[pl.Series], **_: object) -> pl.Series:
        column, *sides = columns
        if len(column) == 1:
            column = (
                column.new_from_index(0, next((len(each) for each in sides if len(each) != 1), 1))
                if sides
                else column
            )
        with self._run.call(), prefixed(self._context):
            try:
                return map_column(column, self.plan, sides, self._run)
            except RowError as error:
                error.scope = " of this batch"
                # Polars makes the error anew from its class and its text.
                raise TensorError(str(error)) from error.__cause__

    def __reduce__(self) -> tuple[object, ...]:
        return _Callback, (self._steps, self._dtypes, self._context)


def _raise_if_interrupted() -> None:
    """Python raises on the main thread alone, but Polars checks for Ctrl-C in every operation."""
    if threading.current_thread() is not threading.main_thread():
        _ONE_VALUE.sum()

"""Turn a job into a Polars expression: checked while the query is planned, run in one callback."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from arrowshape.columns.chunks import Planner, map_column, only_relabels, with_dtype
from arrowshape.columns.recognize import encoding_of
from arrowshape.errors import TensorError, prefixed, shown
from arrowshape.limits import MAX_STEPS
from arrowshape.steps.base import Step
from arrowshape.transforms.plan import plan

_CHAIN = "_arrowshape_chain"


def chain_of(expr: pl.Expr) -> tuple[pl.Expr, tuple[Step, ...]]:
    """Give an expression's source and the verbs since. Any other method starts afresh."""
    return vars(expr).get(_CHAIN, (expr, ()))  # type: ignore[no-any-return]


def extended(expr: pl.Expr, steps: tuple[Step, ...]) -> pl.Expr:
    source, earlier = chain_of(expr)
    steps = checked_length(earlier + steps)
    result = planned(source, partial(plan, steps))
    setattr(result, _CHAIN, (source, steps))
    return result


def checked_length(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    if len(steps) > MAX_STEPS:
        raise TensorError(
            f"A chain of {len(steps):,} steps passes the limit of {MAX_STEPS:,}. Split it."
        )
    return steps


def planned(source: pl.Expr, planner: Planner) -> pl.Expr:
    return source.pipe_with_dtype(partial(_resolve, planner))


def _resolve(planner: Planner, expr: pl.Expr, dtype: pl.DataType) -> Any:
    name = expr.meta.output_name(raise_if_undetermined=False)
    context = f"Column {shown(name)}" if name else "Tensor expression"
    with prefixed(context):
        job = planner(encoding_of(dtype))
        output = job.output.polars
    if only_relabels(job):
        return with_dtype(expr.ext.storage(), output)
    return expr.map_batches(_Callback(planner, dtype, context), output, is_elementwise=True)


@dataclass(frozen=True)
class _Callback:
    """Holds how to plan rather than the plan, so that it pickles. Plans are cached."""

    planner: Planner
    dtype: pl.DataType
    context: str

    def __call__(self, series: pl.Series, **_: Any) -> Any:
        with prefixed(self.context):
            return map_column(series, self.planner(encoding_of(self.dtype)))

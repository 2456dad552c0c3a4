"""Steps as a Polars expression: checked while the query is planned, and run in one callback."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Self

import polars as pl

from arrowshape.columns.chunks import with_dtype, written_like
from arrowshape.columns.recognize import column_type
from arrowshape.engine.columns import batches_for, map_column, side_type
from arrowshape.engine.plans import plan
from arrowshape.engine.queries import Query
from arrowshape.engine.steps import Chain, Overloaded, Step
from arrowshape.errors import RowError, TensorError, prefixed, shown

_CHAIN = "_arrowshape_chain"
_MAY_FAIL = pl.lit([0]).list.get(0)
"""Polars merges neighbouring filters, and so runs one on rows that the other drops, unless it
could fail. It takes no callback to be such a one, so each gets this unused input."""
_AGGREGATE = re.compile(r"\.(implode|first|last|item|sum|mean|median|min|max|std|var)\(\)$")


class Chained(pl.Expr):
    """It may remember its inputs and the verbs since. Any other method starts afresh."""

    @classmethod
    def of(cls, expr: pl.Expr) -> Self:
        result = cls.__new__(cls)
        vars(result).update(vars(expr))
        return result

    def over(self, *args: Any, **options: Any) -> pl.Expr:
        """Verbs go row by row, so only their inputs need the window, and no row need be moved."""
        inputs, steps = chain_of(self)
        is_by_row = [each.meta.is_column() or each.meta.is_literal() for each in inputs]
        has_rows = any(each.meta.is_column() for each in inputs) and not all(is_by_row)
        if not has_rows or options.get("mapping_strategy", "group_to_rows") != "group_to_rows":
            return super().over(*args, **options)
        pairs = zip(inputs, is_by_row, strict=True)
        first, *sides = (each if stays else each.over(*args, **options) for each, stays in pairs)
        return self.of(_piped([first, *sides], steps))


def extended(expr: pl.Expr, steps: Sequence[Step], sides: Sequence[pl.Expr] = ()) -> pl.Expr:
    inputs, earlier = chain_of(expr)
    return _piped([*inputs, *sides], earlier.then(steps))


def _piped(inputs: list[pl.Expr], steps: Chain) -> pl.Expr:
    result = Chained.of(pl.pipe_with_dtype(inputs, partial(resolved, steps)))
    setattr(result, _CHAIN, (inputs, steps))
    return result


def chain_of(expr: pl.Expr) -> tuple[list[pl.Expr], Chain]:
    return vars(expr).get(_CHAIN) or ([expr], Chain())


def resolved(steps: Chain, inputs: Sequence[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
    exprs, dtypes = [each for each, _ in inputs], [each for _, each in inputs]
    name = exprs[0].meta.output_name(raise_if_undetermined=False)
    context = f"Column {shown(name)}" if name else "Tensor expression"
    zipped = _zipped(exprs, dtypes)
    with prefixed(context):
        if (divided := _divided(steps, exprs, dtypes)) is not None:
            return divided
        steps.forget()  # Once Polars has the output's type, it is too late to change it.
        callback = _Callback(
            steps,
            dtypes,
            context,
            zipped,
            Query.being_planned(),
            [*map(str, exprs)] if steps.resources else (),
        )
        output = callback.plan.output.polars
    if callback.plan.only_relabels:
        return with_dtype(exprs[0].ext.storage(), output)
    if zipped:
        fields = [exprs[at].alias(str(at)) for at in zipped]
        exprs = [pl.struct(fields), *(each for at, each in enumerate(exprs) if at not in zipped)]
    # Within groups, Polars cannot collect a callback's results of an extension type over binary.
    storage = output.ext_storage() if isinstance(output, pl.BaseExtension) else output
    result = with_dtype(fallible_map(exprs, callback, storage), output)
    return result.alias(name) if zipped and name is not None else result


def fallible_map(
    inputs: Sequence[pl.Expr], function: Callable[[Sequence[pl.Series]], pl.Series], dtype: Any
) -> pl.Expr:
    """Call a function that goes row by row, and may raise."""
    callback = partial(_without_last_column, function)
    return pl.map_batches([*inputs, _MAY_FAIL], callback, dtype, is_elementwise=True)


def _without_last_column(
    function: Callable[[Sequence[pl.Series]], pl.Series], columns: Sequence[pl.Series], **_: object
) -> pl.Series:
    return function(columns[:-1])


def _divided(
    steps: Chain, exprs: Sequence[pl.Expr], dtypes: Sequence[pl.DataType]
) -> pl.Expr | None:
    """Cut the chain at the first step that is left to Polars, if there is one."""
    own, first = dtypes[0], 1
    for at, step in enumerate(steps):
        last = first + step.second_columns
        if isinstance(step.verb, Overloaded):
            if at and not (
                isinstance(steps[at - 1].verb, Overloaded) and isinstance(own, pl.BaseExtension)
            ):
                sides = tuple(map(side_type, dtypes[1:first]))
                own = plan(Chain(steps[:at]), column_type(dtypes[0]), sides).output.polars
            if instead := step.verb.instead(step, own, dtypes[first:last]):
                head = extended(exprs[0], steps[:at], exprs[1:first]) if at else exprs[0]
                result = instead(head, *exprs[first:last])
                return (
                    extended(result, steps[at + 1 :], exprs[last:]) if steps[at + 1 :] else result
                )
        first = last
    return None


def _zipped(exprs: Sequence[pl.Expr], dtypes: Sequence[pl.DataType]) -> list[int]:
    """Choose the inputs to pass as one struct, without which Polars calls back for each group."""
    columns = [at for at, each in enumerate(exprs) if not each.meta.is_literal(allow_aliasing=True)]
    if len(columns) < 2 or not any(is_aggregate(exprs[at]) for at in columns):
        return []
    # A struct would copy one picture for each box that is cut from it.
    is_cut_by_row = is_aggregate(exprs[0]) and all(each.is_integer() for each in dtypes[1:])
    return [] if is_cut_by_row else columns


def is_aggregate(expr: pl.Expr) -> bool:
    try:
        return bool(expr.meta.is_scalar())
    except pl.exceptions.PolarsError:  # It holds a callback, for which Polars wants a schema.
        return bool(_AGGREGATE.search(str(expr.meta.undo_aliases()))) or all(
            map(is_aggregate, expr.meta.pop())
        )


class _Callback:
    """Each query has its own, and calls it from many threads. It pickles as how to plan."""

    def __init__(
        self,
        steps: Chain,
        dtypes: Sequence[pl.DataType],
        context: str,
        zipped: Sequence[int],
        query: Query | None = None,
        texts: Sequence[str] = (),
    ) -> None:
        """`texts` spell the inputs, by which callbacks that share a prediction are found."""
        self._steps, self._dtypes, self._context, self._zipped = steps, dtypes, context, zipped
        self._query = query = query or Query()
        self._source, self._sides = column_type(dtypes[0]), tuple(map(side_type, dtypes[1:]))
        self.plan = plan(steps, self._source, self._sides)
        query.batch_rows = max(query.batch_rows, self.plan.batch_rows)
        self._heads: list[tuple[int, int, Hashable]] = []
        """For each model: the steps up to it, the inputs that those take, and a key for both."""
        for end, step in enumerate(steps if texts else (), start=1):
            if step.resources:
                count = 1 + sum(each.second_columns for each in steps[:end])
                key = steps[:end], tuple(texts[:count]), tuple(dtypes[:count])
                query.predictions.register(key, self)
                self._heads.append((end, count, key))

    def __call__(self, given: Sequence[pl.Series]) -> pl.Series:
        columns = list(given)
        if self._zipped:
            fields = columns.pop(0).struct.unnest()
            for at, each in zip(self._zipped, fields, strict=True):
                columns.insert(at, each)
        return self._query.called(partial(self._mapped, columns)).ext.storage()

    def _mapped(self, columns: Sequence[pl.Series]) -> pl.Series:
        with prefixed(self._context):
            try:
                shared = [
                    each for each in self._heads if self._query.predictions.is_shared(each[2])
                ]
                if shared:
                    return self._after_shared(columns, *shared[-1])
                return map_column(columns[0], self.plan, columns[1:], self._query)
            except RowError as error:
                error.scope = " of this batch"
                # Polars makes the error anew from its class and its text.
                raise TensorError(str(error)) from error.__cause__

    def _after_shared(
        self, columns: Sequence[pl.Series], end: int, count: int, key: Hashable
    ) -> pl.Series:
        head, query = (
            plan(Chain(self._steps[:end]), self._source, self._sides[: count - 1]),
            self._query,
        )

        def may_wait() -> bool:
            query.check()
            return not any(model.is_in_polars() for model in head.models)

        make = partial(batches_for, columns[0], head, columns[1:count], query)
        batches = query.predictions.get(key, self, columns[:count], make, may_wait)
        scores = written_like(columns[0], batches, head.output)
        if end == len(self._steps):
            return scores
        tail = plan(Chain(self._steps[end:]), head.output, self._sides[count - 1 :])
        return map_column(scores, tail, columns[count:], query)

    def __reduce__(self) -> tuple[object, ...]:
        return _Callback, (self._steps, self._dtypes, self._context, self._zipped)

"""Verbs as a Polars expression.

An expression does not know its column's type, so a verb only adds a step to a chain that the
expression remembers. When Polars plans the query it calls `resolved` with the inputs' types. That
plans the whole chain, which is where mistakes are found, and gives Polars either a change of dtype
or one callback that runs all of the steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import polars as pl

from arrowshape.columns.chunks import with_dtype
from arrowshape.columns.recognize import column_type
from arrowshape.engine.callback import Callback
from arrowshape.engine.columns import operand_type
from arrowshape.engine.plans import plan
from arrowshape.engine.polars_workarounds import inputs_to_pack, map_rows
from arrowshape.engine.queries import Query
from arrowshape.engine.steps import Chain, Overloaded, Step
from arrowshape.errors import prefixed, quoted

_CHAIN = "_arrowshape_chain"
"""The attribute that holds an expression's inputs and steps. Polars' own methods drop it."""


class Chained(pl.Expr):
    """An expression that may remember its inputs, and the verbs since."""

    @classmethod
    def of(cls, expr: pl.Expr) -> Self:
        result = cls.__new__(cls)
        vars(result).update(vars(expr))
        return result

    def over(self, *args: Any, **options: Any) -> pl.Expr:
        """Verbs go row by row, so only their inputs need the window, and no row need be moved."""
        inputs, steps = chain_of(self)
        has_rows = any(expr.meta.is_column() for expr in inputs)
        maps_to_rows = options.get("mapping_strategy", "group_to_rows") == "group_to_rows"
        if not (has_rows and maps_to_rows and any(map(_needs_window, inputs))):
            return super().over(*args, **options)
        windowed = [expr.over(*args, **options) if _needs_window(expr) else expr for expr in inputs]
        return self.of(_chained(windowed, steps))


def _needs_window(expr: pl.Expr) -> bool:
    return not (expr.meta.is_column() or expr.meta.is_literal())


def extended(expr: pl.Expr, steps: Sequence[Step], operands: Sequence[pl.Expr] = ()) -> pl.Expr:
    """Add steps to an expression. `operands` are the columns that they take as arguments."""
    inputs, earlier = chain_of(expr)
    return _chained([*inputs, *operands], earlier.then(steps))


def chain_of(expr: pl.Expr) -> tuple[list[pl.Expr], Chain]:
    """Give an expression's inputs, with its own column first, and the steps that follow them."""
    return vars(expr).get(_CHAIN) or ([expr], Chain())


def _chained(inputs: list[pl.Expr], steps: Chain) -> pl.Expr:
    result = Chained.of(pl.pipe_with_dtype(inputs, partial(resolved, steps)))
    setattr(result, _CHAIN, (inputs, steps))
    return result


def resolved(steps: Chain, typed_inputs: Sequence[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
    """Give the expression that runs the steps, now that the inputs' types are known."""
    inputs = [expr for expr, _ in typed_inputs]
    dtypes = [dtype for _, dtype in typed_inputs]
    name = inputs[0].meta.output_name(raise_if_undetermined=False)
    context = f"Column {quoted(name)}" if name else "Tensor expression"
    packed = inputs_to_pack(inputs, dtypes)
    with prefixed(context):
        if (split := _split_at_polars_operator(steps, inputs, dtypes)) is not None:
            return split
        # A function may have been refitted. Once Polars has the output's type, it cannot change.
        steps.forget()
        input_texts = [str(expr) for expr in inputs] if steps.resources else []
        callback = Callback(steps, dtypes, context, packed, Query.being_planned(), input_texts)
        output = callback.plan.output.polars
    if callback.plan.only_relabels:
        return with_dtype(inputs[0].ext.storage(), output)
    if not packed:
        return map_rows(inputs, callback, output)
    fields = [inputs[position].alias(str(position)) for position in packed]
    others = [expr for position, expr in enumerate(inputs) if position not in packed]
    result = map_rows([pl.struct(fields), *others], callback, output)
    return result if name is None else result.alias(name)


def _split_at_polars_operator(
    steps: Chain, inputs: Sequence[pl.Expr], dtypes: Sequence[pl.DataType]
) -> pl.Expr | None:
    """Find the first operator that meets no tensor, and so is Polars' own, if there is one.

    The steps before it and after it become expressions of their own, which are resolved in turn.
    """
    # The type that the next step gets, and how many inputs the steps before it take.
    dtype, used = dtypes[0], 1
    for position, step in enumerate(steps):
        own_inputs = slice(used, used + step.operand_count)
        if isinstance(step.verb, Overloaded):
            before, after = steps[:position], steps[position + 1 :]
            # An operator on a tensor gives a tensor, so a run of them needs no plan for each.
            is_still_a_tensor = isinstance(dtype, pl.BaseExtension) and (
                not before or isinstance(before[-1].verb, Overloaded)
            )
            if before and not is_still_a_tensor:
                operands = tuple(map(operand_type, dtypes[1:used]))
                dtype = plan(Chain(before), column_type(dtypes[0]), operands).output.polars
            if by_polars := step.verb.instead(step, dtype, dtypes[own_inputs]):
                head = extended(inputs[0], before, inputs[1:used]) if before else inputs[0]
                result = by_polars(head, *inputs[own_inputs])
                return extended(result, after, inputs[own_inputs.stop :]) if after else result
        used = own_inputs.stop
    return None

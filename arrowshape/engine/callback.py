"""The function that Polars calls to run a chain of verbs on some rows."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from arrowshape.columns.chunks import written_like
from arrowshape.columns.recognize import column_type
from arrowshape.engine.columns import batches_for, map_column, operand_type
from arrowshape.engine.plans import plan
from arrowshape.engine.queries import Query
from arrowshape.engine.steps import Chain
from arrowshape.errors import RowError, TensorError, prefixed


class _Prediction(NamedTuple):
    """The start of a chain, up to a model, which another of the query's callbacks may also run."""

    step_count: int
    input_count: int
    key: Hashable


class Callback:
    """Each query has its own, and calls it from many threads."""

    def __init__(
        self,
        steps: Chain,
        dtypes: Sequence[pl.DataType],
        context: str,
        packed: Sequence[int],
        query: Query | None = None,
        input_texts: Sequence[str] = (),
    ) -> None:
        """`context` starts each error's message.

        `packed` are the positions of the inputs that come first, as the fields of one struct.
        `input_texts` tell which callbacks have the same inputs, and so may share a prediction.
        """
        self._steps, self._dtypes, self._context, self._packed = steps, dtypes, context, packed
        self._query = query or Query()
        self._source, self._operands = column_type(dtypes[0]), tuple(map(operand_type, dtypes[1:]))
        self.plan = plan(steps, self._source, self._operands)
        self._query.batch_rows = max(self._query.batch_rows, self.plan.batch_rows)
        self._predictions: list[_Prediction] = []
        input_count = 1
        for step_count, step in enumerate(steps if input_texts else (), start=1):
            input_count += step.operand_count
            if step.resources:
                inputs = tuple(input_texts[:input_count]), tuple(dtypes[:input_count])
                key = steps[:step_count], *inputs
                self._query.predictions.register(key, self)
                self._predictions.append(_Prediction(step_count, input_count, key))

    def __call__(self, given: Sequence[pl.Series]) -> pl.Series:
        columns = list(given)
        if self._packed:
            fields = columns.pop(0).struct.unnest()
            for position, field in zip(self._packed, fields, strict=True):
                columns.insert(position, field)
        return self._query.called(partial(self._run, columns)).ext.storage()

    def _run(self, columns: Sequence[pl.Series]) -> pl.Series:
        is_shared = self._query.predictions.is_shared
        shared = [prediction for prediction in self._predictions if is_shared(prediction.key)]
        with prefixed(self._context):
            try:
                if shared:
                    return self._run_after(shared[-1], columns)
                return map_column(columns[0], self.plan, columns[1:], self._query)
            except RowError as error:
                error.scope = " of this batch"
                # Polars makes the error anew from its class and its text.
                raise TensorError(str(error)) from error.__cause__

    def _run_after(self, prediction: _Prediction, columns: Sequence[pl.Series]) -> pl.Series:
        """Make a shared prediction or wait for it, and then run the rest of the steps."""
        query, (step_count, input_count, key) = self._query, prediction
        head = plan(
            Chain(self._steps[:step_count]), self._source, self._operands[: input_count - 1]
        )

        def may_wait() -> bool:
            query.check()
            return not any(model.is_in_polars() for model in head.models)

        make = partial(batches_for, columns[0], head, columns[1:input_count], query)
        batches = query.predictions.get(key, self, columns[:input_count], make, may_wait)
        scores = written_like(columns[0], batches, head.output)
        if step_count == len(self._steps):
            return scores
        tail = plan(Chain(self._steps[step_count:]), head.output, self._operands[input_count - 1 :])
        return map_column(scores, tail, columns[input_count:], query)

    def __reduce__(self) -> tuple[object, ...]:
        """A plan does not pickle, so another process makes its own."""
        return Callback, (self._steps, self._dtypes, self._context, self._packed)

"""Score a column: conform it, feed it in bounded batches, and type the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from arrowshape import parsing
from arrowshape.buffers import flat
from arrowshape.buffers.rows import Rows
from arrowshape.columns.chunks import Column, map_column
from arrowshape.columns.ndarray import map_ndarray
from arrowshape.columns.recognize import encoding_of
from arrowshape.columns.write import OutputType
from arrowshape.errors import TensorError, prefixed, shown
from arrowshape.models.inputs import Feed, fit_column
from arrowshape.models.loading import ModelSource
from arrowshape.models.ports import Model, Port, choose
from arrowshape.steps.base import Step
from arrowshape.steps.conform import Conform
from arrowshape.transforms import expression
from arrowshape.transforms.plan import Plan, plan
from arrowshape.types.encoding import Encoding
from arrowshape.types.spec import TensorSpec, row_bytes

Kind = TypeVar("Kind")

_BATCH_BYTES = 1 << 23
_MOST_BATCH_ROWS = 1024


def predict(
    column: Kind,
    model: Any,
    *,
    input: str | None = None,
    output: str | None = None,
    batch_size: int | None = None,
) -> Kind:
    """Score each row with a model, and give a tensor column of the same kind.

    The column is conformed to the model's input, but never scaled. Null rows stay null.

    Parameters
    ----------
    column
        An expression, a Series, a pyarrow array or a rows-first NumPy array.
    model
        An ONNX, TFLite, Keras or SavedModel path, or one of those loaded.
    input, output
        Their names, where the model has several.
    batch_size
        The most rows for one call of the model. By default, about 8 MB of them. A model
        whose batch is fixed gets that many.
    """
    result: Any
    if isinstance(column, pl.Expr):
        # Verbs just before are run batch by batch too, so their output is never held whole.
        source, steps = expression.chain_of(column)
        result = expression.planned(source, Request.of(model, input, output, batch_size, steps))
    elif isinstance(column, Column | np.ndarray):
        scorer = Request.of(model, input, output, batch_size)(encoding_of(column))
        result = (
            map_ndarray(column, scorer)
            if isinstance(column, np.ndarray)
            else map_column(column, scorer)
        )
    else:
        raise TensorError(
            f"predict scores one column, not a {type(column).__name__}. Select the column."
        )
    return result  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Request:
    """The arguments of `predict`. Called with a column's encoding, it plans the scoring."""

    model: ModelSource
    input: str | None
    output: str | None
    batch_size: int | None
    steps: tuple[Step, ...]

    @classmethod
    def of(
        cls,
        model: Any,
        input: str | None,
        output: str | None,
        batch_size: int | None,
        steps: tuple[Step, ...] = (),
    ) -> Request:
        return cls(
            ModelSource.of(model),
            None if input is None else parsing.name(input, "input"),
            None if output is None else parsing.name(output, "output"),
            None if batch_size is None else parsing.positive(batch_size, "batch_size"),
            steps,
        )

    def __call__(self, source: Encoding) -> Scorer:
        return _scorer(self, self.model.load(), source)


@dataclass(frozen=True)
class _Call:
    """One input and one output of a model, with rows first on both sides."""

    model: Model
    feed: Feed
    output: Port
    idle: Sequence[Port]
    """Inputs that the runtime insists on, though the output does not depend on them."""

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        feed, count = self.feed, len(rows)
        if count < (feed.fixed_rows or 0):
            rows = np.pad(rows, [(0, (feed.fixed_rows or 0) - count), (0, 0)])
        shape = (len(rows), *feed.row_shape) if feed.batched else feed.row_shape
        feeds = {port.name: _zeros(port, len(rows)) for port in self.idle}
        try:
            result = np.asarray(
                self.model.run({**feeds, feed.port.name: rows.reshape(shape)}, self.output)
            )
        except Exception as error:  # Each runtime has exceptions of its own.
            raise TensorError(f"The model failed on an input of shape {shape}: {error}") from error
        if result.shape[:1] == (len(rows),) and feed.batched:
            return result[:count].reshape(count, *(result.shape[1:] or (1,)))
        if feed.fixed_rows == 1:
            return result.reshape(1, *(result.shape or (1,)))
        raise TensorError(
            f"The output {shown(self.output.name)} has the shape {result.shape} for {len(rows)} "
            "rows, so it cannot be split among them. Choose an output whose first axis is the "
            "batch."
        )

    def row_shape(self) -> tuple[int, ...]:
        """Read the shape of one row's result; where the model leaves it open, try zeros."""
        declared, feed = self.output.shape, self.feed
        if (
            feed.batched
            and declared
            and declared[0] == feed.fixed_rows
            and None not in declared[1:]
        ):
            return tuple(size or 1 for size in declared[1:]) or (1,)
        return self(np.zeros((feed.fixed_rows or 2, feed.spec.size), feed.port.dtype)).shape[1:]


@dataclass(frozen=True)
class Scorer:
    preparation: Plan
    call: _Call
    output: OutputType
    batch_rows: int
    moves_nothing = False

    @property
    def source(self) -> Encoding:
        return self.preparation.source

    def run(self, rows: Rows) -> Rows:
        spec, valid = self.output.spec, rows.valid()
        results = np.zeros((len(rows), *spec.shape), self.call.output.dtype)
        live = np.flatnonzero(valid)
        for first in range(0, len(live), self.batch_rows):
            chosen = live[first : first + self.batch_rows]
            batch = rows.slice(int(chosen[0]), int(chosen[-1] - chosen[0]) + 1).without_null_rows()
            prepared = self.preparation.run(batch)
            if prepared.values.null_count:
                raise TensorError(
                    "A model cannot take nulls, but a row has null elements. Fill them, or make "
                    "the row null."
                )
            scores = self.call(flat.numbers(prepared.values).reshape(len(chosen), -1))
            if scores.shape[1:] != spec.shape:
                raise TensorError(
                    f"The model gave a row of shape {scores.shape[1:]}, where {spec.shape} was "
                    f"planned. Choose an output whose shape does not depend on the values."
                )
            results[chosen] = scores
        return Rows(flat.from_numbers(results.ravel()), spec.size, rows.validity)


@lru_cache(maxsize=16)
def _scorer(request: Request, model: Model, source: Encoding) -> Scorer:
    port, output = (
        choose(model.inputs, request.input, "input"),
        choose(model.outputs, request.output, "output"),
    )
    if unfed := [name for name in model.inputs_behind(output) if name != port.name]:
        raise TensorError(
            f"The output {shown(output.name)} also needs the inputs {shown(unfed)}, but predict "
            f"feeds one column. Conform each column to its model_input(model, input=...), and call "
            f"the runtime."
        )
    feed, wanted = fit_column(model, port, plan(request.steps, source).output.spec)
    with prefixed(f"The model's input {port} wants {wanted}"):
        preparation = plan((*request.steps, Conform(wanted)), source)

    call = _Call(model, feed, output, [each for each in model.inputs if each is not port])
    by_bytes = _BATCH_BYTES // row_bytes(wanted)
    batch_rows = feed.fixed_rows or request.batch_size or min(max(1, by_bytes), _MOST_BATCH_ROWS)
    result = OutputType(TensorSpec(output.dtype, call.row_shape()), preparation.output.container)
    return Scorer(preparation, call, result, batch_rows)


def _zeros(port: Port, rows: int) -> NDArray[Any]:
    return np.zeros(
        [size or (1 if axis else rows) for axis, size in enumerate(port.shape or ())], port.dtype
    )

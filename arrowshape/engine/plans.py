"""Steps and an input type become a plan, the one thing that runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import cast

import numpy as np

from arrowshape.columns.batch import Batch, Chunks
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.plain import leaves
from arrowshape.engine.blocks import Span, collector, is_dense
from arrowshape.engine.copy import Copy
from arrowshape.engine.lowering import lower
from arrowshape.engine.routes import Route, Shared, cut_like
from arrowshape.engine.stages import row_bytes_of
from arrowshape.engine.steps import Step, Unchanged
from arrowshape.errors import renumbered
from arrowshape.models.ports import Model
from arrowshape.support import batching
from arrowshape.support.arrays import Array
from arrowshape.support.caches import Recent

_BETWEEN_ROUTES_BYTES = 1 << 27
_LARGE_ARGUMENT_BYTES = 1 << 14
"""A plan whose steps hold more than this lives only as long as they do."""


class Chain(tuple[Step, ...]):
    """Steps, with their latest plans and whatever else each call would work out again."""

    def __init__(self, steps: Sequence[Step] = ()) -> None:
        self.models = [step.model_source for step in self if step.model_source is not None]
        self.plans: tuple[Sequence[Model], Recent[Plan]] = (), Recent(8)
        self.amend: Callable[[Step], Step] | None = None
        """What these steps make of any that are put before them."""

    def __reduce__(self) -> tuple[object, ...]:
        return Chain, (tuple(self),)


class Plan:
    def __init__(
        self, steps: Sequence[Step], source: ColumnType, sides: Sequence[ColumnType]
    ) -> None:
        lowering = lower(steps or (Unchanged(),), source, sides)
        self.source, self.sides, self.output = lowering.source, sides, lowering.output
        self._lines = lowering.lines if steps else lowering.lines[:-1]
        self._ops = ops = lowering.ops
        self.revisions = lowering.revisions
        self.only_copies = len(ops) == 0 or (len(ops) == 1 and isinstance(ops[0], Copy))
        """Whether it is at most one strided copy, which takes whole chunks with their nulls."""
        held = [self.source, *lowering.types]
        # An op that takes null rows is a route of its own, since the others leave them out.
        alone = {end for at, op in enumerate(ops) if op.takes_null_rows for end in (at, at + 1)}
        ends = pairwise(sorted({0, *alone, len(ops)}))
        self.routes = [Route(ops[start:stop], held[start : stop + 1]) for start, stop in ends]
        self.row_bytes = max([row_bytes_of(self.source), *(each.row_bytes for each in self.routes)])
        """The size of a row at the widest point of the chain, as far as types tell."""
        is_unsized = any(
            leaf.is_variable or (leaf.storage.hides_shape and leaf.stored is None)
            for each in held
            for leaf in leaves(each)
        )
        self.usual_row_bytes = max(self.row_bytes, batching.UNSIZED_ROW_BYTES if is_unsized else 0)
        """The same, with a guess for rows whose types do not tell."""
        self.is_heavy = any(op.block_bytes > batching.CACHE_BYTES for op in ops)
        models = [model for route in self.routes for model in route.models]
        self.set_batch_rows = max((each.rows for each in models if each.has_set_rows), default=0)
        self.model_threads = max((model.own_threads for model in models), default=0)
        is_plain = all(is_dense(each) and not each.storage.hides_shape for each in held)
        serves = is_plain and ops and all(op.serves_arrays for op in ops)
        self.served_rows = (
            self.routes[0].few_rows if serves and self.row_bytes <= batching.CACHE_BYTES else 0
        )
        """The most rows that `serve` takes."""
        self._served_shape = () if self.output.stored is None else self.output.shape

    @property
    def moves_nothing(self) -> bool:
        return not self._ops

    @property
    def only_relabels(self) -> bool:
        """Whether Polars can do it alone, by changing the dtype."""
        return not self._ops and self.source.storage.is_flat and self.output.storage.is_flat

    def run(
        self,
        chunks: Sequence[Batch],
        sides: Sequence[Sequence[Batch]] = (),
        shared: Shared | None = None,
    ) -> list[Batch]:
        """Give a batch for each chunk, of as many rows."""
        count = sum(map(len, chunks)) if len(self.routes) > 1 else 0
        step = max(
            batching.rows_within(_BETWEEN_ROUTES_BYTES, self.usual_row_bytes), self.set_batch_rows
        )
        if count <= step:
            return self._along_routes(chunks, sides, shared)
        # What passes from one route to the next is held whole, so a long column goes in parts.
        columns, results = (
            [Chunks(each) for each in (chunks, *sides)],
            collector(self.output, count),
        )
        for start in range(0, count, step):
            stop = min(count, start + step)
            part, *others = ([piece for _, piece in each.pieces(start, stop)] for each in columns)
            with renumbered(start.__add__):
                span = Span([self._along_routes(part, others, shared)])
            if len(span.rows):
                block = span.take(0, len(span.rows))
                results.add(block._replace(rows=block.rows + start))
        return cut_like(chunks, results.finished())

    def _along_routes(
        self, chunks: Sequence[Batch], sides: Sequence[Sequence[Batch]], shared: Shared | None
    ) -> list[Batch]:
        for route in self.routes:
            chunks, sides = route.run(chunks, sides[: route.sides], shared), sides[route.sides :]
        return list(chunks)

    def serve(self, array: Array) -> Array:
        """Run on a few rows of a plain NumPy array, as a server does, by the shortest way."""
        values, count = array.ravel(), len(array)
        for op in self._ops:
            values = op.serve(values, count)
        return values.reshape(count, *self._served_shape)

    def result_widths(self, chunks: Sequence[Batch]) -> Array | None:
        """Estimate each row's bytes after the first op, where only the rows can tell."""
        found = Span([chunks]).widths(self._ops[0], with_results=True) if self._ops else None
        if found is None:
            return None
        widths = np.zeros(sum(map(len, chunks)))
        widths[Chunks(chunks).valid()] = found
        return widths

    def explain(self) -> str:
        lines = [("input", str(self.source.stored or self.source), "")]
        lines += [(call, str(output), cost) for call, output, cost in self._lines]
        calls, types = (max(len(line[column]) for line in lines) for column in (0, 1))
        table = [
            f"{call:{calls}}  {output:{types}}  {cost}".rstrip() for call, output, cost in lines
        ]
        # Between ops, a block waits in the cache.
        passes = max((op.passes for op in self._ops), default=0)
        summary = f"{passes} pass{'' if passes == 1 else 'es'} over the data"
        if self.only_copies:
            return "\n".join([*table, summary if passes else f"{summary}: nothing is copied"])
        stages = [text for route in self.routes for text in route.described()]
        listed = [f"stage {number}, {text}" for number, text in enumerate(stages, start=1)]
        return "\n".join([*table, f"{summary}, in one callback", *listed])


_light_plans = Recent[Plan](256)


def plan(steps: Chain, source: ColumnType, sides: tuple[ColumnType, ...] = ()) -> Plan:
    """A plan holds a model only weakly, so whoever runs it must also hold `steps`."""
    models = tuple([each.load() for each in steps.models])
    planned_with, plans = steps.plans
    if models != planned_with:
        steps.plans = _, plans = models, Recent(8)
    key = source, sides
    return plans.find(key) or plans.get(key, partial(_shared_plan, steps, source, sides, models))


def forget_functions(steps: Chain) -> bool:
    """Have any function tried anew, since nothing shows a refit. Tell whether there is one."""
    return any([source.forget() for source in steps.models])  # noqa: C419  Every one must forget.


def _shared_plan(
    steps: Chain, source: ColumnType, sides: tuple[ColumnType, ...], models: Sequence[Model]
) -> Plan:
    """Find the plan that equal steps made earlier, such as the same verb on another Series."""
    loaded = iter(models)
    bound = tuple(step if step.model_source is None else step.using(next(loaded)) for step in steps)
    make = partial(Plan, bound, source, sides)
    if len(models) > 1 or sum(step.argument_bytes for step in steps) > _LARGE_ARGUMENT_BYTES:
        return make()
    return cast(
        Plan, (models[0].plans if models else _light_plans).get((bound, source, sides), make)
    )

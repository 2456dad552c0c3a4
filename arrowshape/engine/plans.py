"""Steps and an input type become a plan, the one thing that runs.

Making a plan lowers the steps, fuses their actions into ops, and groups the ops into stages around
the models. It reads no data. A plan never changes once it is made, so threads share it, and it is
cached by its steps, its input types and its loaded models.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

from arrowshape.columns.batch import Batch
from arrowshape.columns.results import is_dense
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.fixed import KeptArrays
from arrowshape.columns.storage.plain import leaves
from arrowshape.engine.blocks import ColumnTask
from arrowshape.engine.copy import Copy
from arrowshape.engine.execution import executed
from arrowshape.engine.flow import lowered
from arrowshape.engine.fusion import fused
from arrowshape.engine.ops import BatchedOp
from arrowshape.engine.runs import Run
from arrowshape.engine.stages import Stage
from arrowshape.engine.steps import Chain, Resource, Step
from arrowshape.support import batching
from arrowshape.support.arrays import Array
from arrowshape.support.caches import Recent

_LARGE_ARGUMENT_BYTES = 1 << 14
"""A plan whose steps hold more than this lives only as long as they do."""


class Plan:
    def __init__(
        self, steps: Sequence[Step], source: ColumnType, operands: Sequence[ColumnType]
    ) -> None:
        self._calls, self._flows = (
            [step.formatted() for step in steps],
            lowered(steps, source, operands),
        )
        flow = self._flows[-1]
        if not steps:
            flow = flow.then(flow.spec)  # Even so, another tool's type is written as ours.
        self.source, self.operands, self.output = flow.source, operands, flow.column
        self.flow = flow
        if any(isinstance(leaf.storage, KeptArrays) for leaf in leaves(flow.column)):
            flow = flow.revised("an array stays an array")
        self.revisions = flow.revisions
        made = fused(flow.pieces, operands)
        self._ops = ops = [op for op, _ in made]
        held = [self.source, *(after for _, after in made)]
        self.only_copies = len(ops) == 0 or (len(ops) == 1 and isinstance(ops[0], Copy))
        self.models = [op for op in ops if isinstance(op, BatchedOp)]
        breaks = [index for index, op in enumerate(ops) if isinstance(op, BatchedOp)]
        self._stages = [
            Stage(ops[before + 1 : stop], held[before + 1 : stop + 1], is_last=stop == len(ops))
            for before, stop in pairwise([-1, *breaks, len(ops)])
        ]
        self.row_bytes = max(stage.row_bytes for stage in self._stages)
        """The size of a row at the widest point of the chain, as far as types tell."""
        is_unsized = any(
            leaf.is_variable or (leaf.storage.hides_shape and leaf.stored is None)
            for kind in held
            for leaf in leaves(kind)
        )
        self.usual_row_bytes = max(self.row_bytes, batching.UNSIZED_ROW_BYTES if is_unsized else 0)
        """The same, with a guess for rows whose types do not tell."""
        self.is_heavy = any(op.block_bytes > batching.CACHE_BYTES for op in ops)
        self.batch_rows = max((model.batch_rows for model in self.models), default=0)
        fitting = batching.CACHE_BYTES // self.row_bytes
        is_plain = (
            not operands
            and all(map(is_dense, held))
            and all(stage.is_quick for stage in self._stages)
        )
        self._few_rows = min([fitting, *(model.rows for model in self.models)]) if is_plain else 0
        """The most rows that fit one block, and one call of each model."""
        self._output_size = self.output.count

    @property
    def moves_nothing(self) -> bool:
        return not self._ops

    @property
    def only_relabels(self) -> bool:
        """Whether Polars can do it alone, by changing the dtype."""
        ends = self.source, self.output
        return not self._ops and all(end.storage.is_flat for end in ends)

    def run(
        self,
        chunks: Sequence[Batch],
        operands: Sequence[Sequence[Batch]] = (),
        run: Run | None = None,
    ) -> list[Batch]:
        """Run on one column, and give a batch for each of its chunks. Every front comes here.

        A server's few rows of numbers need no blocks and no threads, and go straight through the
        ops. All else goes to the executor.
        """
        if not self._ops:
            return list(chunks)
        # Within a query, even a few rows share a model's batches with other threads.
        if len(chunks) == 1 and not (run and self.models):
            batch, count = chunks[0], len(chunks[0])
            if 0 < count <= self._few_rows and not (batch.has_null_rows or batch.has_null_values):
                values = batch.parts[0].numbers()
                for op in self._ops:
                    values = op.run_on_numbers(values, count)
                return [Rows(values, self._output_size)]
        (result,) = self.stream([ColumnTask(chunks, operands)], run or Run())
        return result

    def stream(self, tasks: Iterable[ColumnTask], run: Run) -> Generator[list[Batch], None, None]:
        """Run on one column after another. A model's next batch may come from the next column."""
        return executed(self._stages, self.models, tasks, run)

    def result_widths(self, chunks: Sequence[Batch]) -> Array | None:
        """Estimate each row's bytes after the first op, where only the rows can tell."""
        stage = self._stages[0]
        found = [
            stage.widths(block, with_results=True)
            for block in ColumnTask(chunks).blocks(stage.row_bytes)
        ]
        known = [widths for widths in found if widths is not None]
        return np.concatenate(known) if stage.ops and known else None

    def explain(self) -> str:
        lines = [("input", str(self.source.stored or self.source), "")]
        for call, (before, after) in zip(self._calls, pairwise(self._flows), strict=True):
            ops = [op for op, _ in fused(after.pieces[len(before.pieces) :], self.operands)]
            cost = "copies" if all(isinstance(op, Copy) for op in ops) else "computes"
            lines.append((call, str(after.column), cost if ops else "schema only"))
        calls, types = (max(len(line[column]) for line in lines) for column in (0, 1))
        table = [
            f"{call:{calls}}  {output:{types}}  {cost}".rstrip() for call, output, cost in lines
        ]
        # Between ops, a block waits in the cache.
        passes = max((op.passes for op in self._ops), default=0)
        summary = f"{passes} pass{'' if passes == 1 else 'es'} over the data"
        if self.only_copies:
            return "\n".join([*table, summary if passes else f"{summary}: nothing is copied"])
        stages = []
        for stage, model in zip_longest(self._stages, self.models):
            stages += [f"on all threads: {'; '.join(map(str, stage.ops))}"] if stage.ops else []
            stages += [str(model)] if model else []
        listed = [f"stage {number}, {text}" for number, text in enumerate(stages, start=1)]
        return "\n".join([*table, f"{summary}, in one callback", *listed])


_light_plans = Recent[Plan](256)


def plan(steps: Chain, source: ColumnType, operands: tuple[ColumnType, ...] = ()) -> Plan:
    """A plan holds a model only weakly, so whoever runs it must also hold `steps`."""
    loaded = tuple([resource.load() for resource in steps.resources])
    planned_with, plans = steps.plans
    if loaded != planned_with:
        steps.plans = _, plans = loaded, Recent(8)
    key = source, operands
    found: Plan = plans.find(key) or plans.get(
        key, partial(_shared_plan, steps, source, operands, loaded)
    )
    return found


def with_loaded(steps: Sequence[Step], loaded: Iterable[object]) -> tuple[Step, ...]:
    waiting = iter(loaded)
    return tuple(
        step.replacing(Resource, lambda _: next(waiting)) if step.resources else step
        for step in steps
    )


def _shared_plan(
    steps: Chain, source: ColumnType, operands: tuple[ColumnType, ...], loaded: Sequence[Any]
) -> Plan:
    """Find the plan that equal steps made earlier, such as the same verb on another Series."""
    bound = with_loaded(steps, loaded)
    make = partial(Plan, bound, source, operands)
    if len(loaded) > 1 or sum(step.nbytes for step in steps) > _LARGE_ARGUMENT_BYTES:
        return make()
    return (loaded[0].plans if loaded else _light_plans).get((bound, source, operands), make)

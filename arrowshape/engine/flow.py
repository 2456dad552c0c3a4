"""`Flow`, which a verb takes and gives: the type of a column, and the work that led to it.

A flow holds no data, and is never changed. A verb reads `flow.spec`, refuses what does not fit, and
calls `then` with the new spec and the work. `lowered` passes one flow through every step, and
`fusion.py` then turns its pieces into ops.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from arrowshape.columns.recognize import column_type
from arrowshape.columns.results import numbers_of
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.fixed import check_count
from arrowshape.columns.storage.lists import Lists
from arrowshape.columns.storage.plain import struct
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import Action, Regroup, Transpose
from arrowshape.engine.ops import Op, Reread
from arrowshape.engine.steps import ColumnOperand, Step
from arrowshape.errors import TensorError, prefixed
from arrowshape.support.arrays import DType
from arrowshape.types.axes import with_axes
from arrowshape.types.spec import TensorSpec

NEEDS_FIXED_SIZES = "This needs every size to be fixed. Resize, crop or pad the rows first."


class Piece(NamedTuple):
    """Actions, which may fuse with their neighbours; an op; or a flow for each field."""

    before: ColumnType
    work: tuple[Action, ...] | Op | dict[str, Flow]
    after: ColumnType


@dataclass(frozen=True)
class Flow:
    column: ColumnType
    source: ColumnType
    """How the input is read."""
    pieces: tuple[Piece, ...] = ()
    revisions: frozenset[str] = frozenset()
    """Results that an earlier release gave otherwise, so that its outputs are stale."""
    written: ColumnType | None = None
    """What an earlier step wrote, if that was lists or bytes, which hide it."""

    @classmethod
    def of(cls, source: ColumnType) -> Flow:
        """Start from a column. One that Arrow stores with a permutation is put in logical order."""
        flow = cls(replace(source, permutation=None), source)
        if order := source.permutation:
            return flow.then(with_axes(flow.spec, order), Transpose(order))
        return flow

    @property
    def spec(self) -> TensorSpec:
        return self.column.stored_spec

    @property
    def fixed_spec(self) -> TensorSpec:
        if self.column.is_variable:
            raise TensorError(NEEDS_FIXED_SIZES)
        return self.spec

    @property
    def dtype(self) -> DType:
        return numbers_of(self.column)

    @property
    def is_unread(self) -> bool:
        """Whether the next verb may still say how the input is read."""
        return self.written is not None or (not self.pieces and self.column == self.source)

    def read_as(self, declared: ColumnType) -> Flow:
        """Give a shape, or another meaning, to what is unread."""
        written = self.written
        if written is None:
            return replace(self, column=declared, source=declared)
        flow = replace(self, column=written, written=None)
        sizes = [column.stored and column.stored.size for column in (written, declared)]
        if None in sizes or declared.value_type != written.value_type or declared.nulls_misfits:
            is_same = written.stored is declared.stored is None
            return (
                flow.then(declared) if is_same else flow.then(declared, Reread(written, declared))
            )
        check_count(declared.stored_spec, written.count)
        return flow.then(declared, Regroup(declared.shape))

    def then(self, result: TensorSpec | ColumnType, *work: Action | Op) -> Flow:
        """Add actions, or one op. A spec is stored as the column was, where it can be."""
        after = stored_like(self.column, result) if isinstance(result, TensorSpec) else result
        done: Any = work[0] if work and isinstance(work[0], Op) else work
        pieces = (*self.pieces, Piece(self.column, done, after)) if work else self.pieces
        return Flow(after, self.source, pieces, self.revisions)

    def on_fields(self, flows: dict[str, Flow]) -> Flow:
        """Add what each field of a struct goes through."""
        after = struct({name: flow.column for name, flow in flows.items()})
        revisions = self.revisions.union(*(flow.revisions for flow in flows.values()))
        return Flow(after, self.source, (*self.pieces, Piece(self.column, flows, after)), revisions)

    def revised(self, name: str) -> Flow:
        """Receipts hash `name`, so it never changes."""
        return replace(self, revisions=self.revisions | {name})

    def as_met(self) -> Flow:
        """Hide the shape of lists or bytes that an earlier step made, as a new column would.

        So a chain of verbs gives the same result, and the same errors, as one verb at a time.
        """
        made = self.column
        if pa.types.is_struct(made.value_type):
            return self.then(fields := column_type(made.arrow), Reread(made, fields))
        if not made.storage.hides_shape:
            return self
        bare = ColumnType(
            made.storage, made.value_type if isinstance(made.storage, Lists) else pa.uint8()
        )
        return replace(self, column=bare, written=made)


def lowered(
    steps: Sequence[Step], source: ColumnType, operands: Sequence[ColumnType] = ()
) -> list[Flow]:
    """Give the flow at the start, and after each step. `operands` are their column arguments."""
    flows, waiting = [Flow.of(source)], enumerate(operands)
    for step in steps:
        typed = step.replacing(
            ColumnOperand, lambda given: ColumnOperand(*next(waiting), given.name)
        )
        flow = flows[-1]
        with prefixed(f"{step.formatted()} on {flow.column}"):
            met = flow.as_met() if len(flows) > 1 else flow
            flows.append(step.verb.lower(met, dict(typed.arguments)))
    return flows

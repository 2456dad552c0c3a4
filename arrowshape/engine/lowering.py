"""Lower a chain of steps to ops. Neighbouring actions share one op wherever they can."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import Bytes
from arrowshape.columns.storage.fixed import check_count
from arrowshape.columns.storage.lists import Lists
from arrowshape.engine.actions import Action, Regroup, Revised
from arrowshape.engine.compute import working_type
from arrowshape.engine.copy import Copy
from arrowshape.engine.formula import computing
from arrowshape.engine.fusion import fuse
from arrowshape.engine.ops import Op, Opening, Reread
from arrowshape.engine.steps import Step, StoredPermutation, Work
from arrowshape.errors import prefixed, shown
from arrowshape.kernels.copy.program import program_for
from arrowshape.types.value_types import NUMPY_TYPES

_COSTS = ("schema only", "copies", "computes")


class Line(NamedTuple):
    """What `explain` says of a step."""

    call: str
    output: ColumnType
    cost: str


@dataclass
class _Merged:
    """Actions that will be one op."""

    sources: list[ColumnType]
    actions: list[Action]
    held: list[ColumnType]
    """The type after each step."""

    @property
    def output(self) -> ColumnType:
        return self.held[-1]

    @property
    def is_copy(self) -> bool:
        return not self.sources[0].is_variable and all(action.fuses for action in self.actions)

    def absorbs(self, other: _Merged) -> bool:
        if isinstance(other.actions[0], Opening):
            return False
        if self.is_copy or other.is_copy:
            # A conversion after elementwise work is done in place, while that is in the cache.
            in_place = self._ends_elementwise and all(each.is_elementwise for each in other.actions)
            joins = (self.is_copy and other.is_copy) or in_place or self._folds(other.actions)
        else:
            joins = self.output.stored is not None and not (
                other.sources[1:] and isinstance(self.actions[0], Opening)
            )
        # Values that are not numbers are moved by position, which only a whole op can undo.
        joins = joins and (self.sources[0].value_type in NUMPY_TYPES or self.is_copy)
        if joins:
            for action in other.actions:
                folded = self.actions[-1].absorbing(action)
                self.actions[-1:] = [folded] if folded else [self.actions[-1], action]
            self.sources += other.sources[1:]
            self.held += other.held
        return joins

    @property
    def _ends_elementwise(self) -> bool:
        is_numpys = not self.is_copy and not isinstance(self.actions[0], Opening)
        return is_numpys and self.actions[-1].is_elementwise

    def _folds(self, actions: Sequence[Action]) -> bool:
        return all(self.actions[-1].absorbing(action) for action in actions)

    def op(self) -> Op | None:
        source, first = self.sources[0], self.actions[0]
        if isinstance(first, Opening):
            return first.op(self.actions[1:], self.output)
        if not self.is_copy:
            return computing(self.sources, self.actions, self.held)
        nests = fuse(source.shape, working_type(source), self.actions)
        return Copy(program_for(tuple(nests))) if nests else None


@dataclass
class Lowering:
    source: ColumnType
    """The column as its first step has it read."""
    lines: list[Line] = field(default_factory=list)
    types: list[ColumnType] = field(default_factory=list)
    """Each type that is held whole between ops."""
    ops: list[Op] = field(default_factory=list)
    revisions: set[str] = field(default_factory=set)

    @property
    def output(self) -> ColumnType:
        return self.lines[-1].output if self.lines else self.source


def lower(steps: Sequence[Step], source: ColumnType, sides: Sequence[ColumnType] = ()) -> Lowering:
    """`sides` are the steps' second columns, in their order."""
    if steps:
        with prefixed(f"{steps[0].call(shown)} on {source}"):
            source = steps[0].admit(source)
    if source.permutation is not None:
        steps = (StoredPermutation(source.permutation), *steps)
    result, current = Lowering(source), replace(source, permutation=None)
    work: list[_Merged | tuple[Op, ColumnType]] = []
    waiting = iter(sides)

    def add(sources: list[ColumnType], lowered: Work) -> str:
        output, done = lowered
        if isinstance(done, Op):
            work.append((done, output))
            return "computes"
        result.revisions.update(each.name for each in done if isinstance(each, Revised))
        if not (done := [each for each in done if not isinstance(each, Revised)]):
            return "schema only"
        merged = _Merged(sources, list(done), [output])
        cost = "computes" if not merged.is_copy else "copies" if merged.op() else "schema only"
        if not (work and isinstance(work[-1], _Merged) and work[-1].absorbs(merged)):
            work.append(merged)
        return cost

    for step in steps:
        costs, call = ["schema only"], step.call(shown)
        with prefixed(f"{call} on {current}"):
            if result.lines:
                current, rereading = _readmitted(step, current)
                costs.append(add([result.output], (current, rereading)))
            for part in step.expand(current):
                others = list(islice(waiting, part.second_columns))
                sources = [current, *others]
                lowered = part.lower_beside(current, others) if others else part.lower(current)
                costs.append(add(sources, lowered))
                current = lowered[0]
        result.lines.append(Line(call, current, max(costs, key=_COSTS.index)))

    for each in work:
        op, output = (each.op(), each.output) if isinstance(each, _Merged) else each
        if op is not None:
            result.ops.append(op)
            result.types.append(output)
    return result


def _readmitted(step: Step, written: ColumnType) -> tuple[ColumnType, Sequence[Action] | Op]:
    """Let a step meet lists or bytes that an earlier step made, as it would meet a new column."""
    if not written.storage.hides_shape:
        return written, []
    is_list = isinstance(written.storage, Lists)
    bare = ColumnType(written.storage, written.value_type if is_list else pa.uint8())
    declared = step.admit(bare)
    sizes = [each.stored and each.stored.size for each in (written, declared)]
    if None in sizes or declared.value_type != written.value_type:
        same = type(written.storage) is Bytes and written.stored is declared.stored is None
        return declared, [] if same else Reread(written, declared)
    if is_list:
        check_count(declared.stored_spec, written.stored_spec.size)
    return declared, [Regroup(declared.shape)]

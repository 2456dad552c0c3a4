"""Make ops of a flow's pieces. Neighbouring actions share one op wherever they can.

A run of moves and conversions on fixed sizes becomes one `Copy`. A run of float arithmetic becomes
one `Formula`, and any other run of actions a `Compute`. An `Opening`, such as decoding, starts an
op of its own and takes in what follows it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Action, Term
from arrowshape.engine.compute import Compute, working_type
from arrowshape.engine.copy import Copy
from arrowshape.engine.flow import Piece
from arrowshape.engine.formula import Formula
from arrowshape.engine.nests import nests_for
from arrowshape.engine.ops import OnField, Op, Opening
from arrowshape.kernels.copy.program import program_for
from arrowshape.types.shapes import fixed_sizes
from arrowshape.types.value_types import NUMPY_TYPES

_LONGEST_SPREAD_ROW = 1 << 16
"""A formula keeps a whole row for constants that differ along it."""


def fused(pieces: Sequence[Piece], operands: Sequence[ColumnType]) -> list[tuple[Op, ColumnType]]:
    """Give each op, with the type that it makes."""
    work: list[_Group | tuple[Op, ColumnType]] = []
    for before, done, after in pieces:
        if isinstance(done, Op):
            work.append((done, after))
        elif isinstance(done, dict):
            for index, (name, flow) in enumerate(done.items()):
                work += [(OnField(index, name, op), after) for op, _ in fused(flow.pieces, ())]
        else:
            group = _Group(before, list(done), [after])
            if not (work and isinstance(work[-1], _Group) and work[-1].absorbs(group)):
                work.append(group)
    made = [
        (item.op(operands), item.held[-1]) if isinstance(item, _Group) else item for item in work
    ]
    return [(op, after) for op, after in made if op is not None]


@dataclass
class _Group:
    """Actions that will be one op."""

    source: ColumnType
    actions: list[Action]
    held: list[ColumnType]
    """The type after each piece."""

    @property
    def is_copy(self) -> bool:
        return not self.source.is_variable and all(action.fuses for action in self.actions)

    def absorbs(self, other: _Group) -> bool:
        if not self._can_join(other):
            return False
        for action in other.actions:
            folded = self.actions[-1].absorbing(action)
            self.actions[-1:] = [folded] if folded else [self.actions[-1], action]
        self.held += other.held
        return True

    def _can_join(self, other: _Group) -> bool:
        is_opened, last = isinstance(self.actions[0], Opening), self.actions[-1]
        if self.is_copy or isinstance(other.actions[0], Opening):
            return self.is_copy and other.is_copy
        # Values that are not numbers are moved by position, which only a whole op can undo.
        if self.source.value_type not in NUMPY_TYPES:
            return False
        if other.is_copy:
            # A conversion after elementwise work is done in place, while that is in the cache.
            is_in_place = not is_opened and all(
                action.is_elementwise for action in (last, *other.actions)
            )
            return is_in_place or all(map(last.absorbing, other.actions))
        has_operands = any(action.operands for action in other.actions)
        return self.held[-1].stored is not None and not (is_opened and has_operands)

    def op(self, operands: Sequence[ColumnType]) -> Op | None:
        first, *rest = self.actions
        if isinstance(first, Opening):
            return first.op(self.source, rest, self.held)
        if self.is_copy:
            nests = nests_for(
                fixed_sizes(self.source.shape), working_type(self.source), self.actions
            )
            return Copy(program_for(tuple(nests))) if nests else None
        sources = [
            self.source,
            *(operands[index] for action in self.actions for index in action.operands),
        ]
        if terms := self._formula(sources, operands):
            return Formula(sources, self.actions, self.held, terms)
        return Compute(sources, self.actions, self.held)

    def _formula(self, sources: Sequence[ColumnType], operands: Sequence[ColumnType]) -> list[Term]:
        """Give the actions as one formula, if they are all arithmetic on floats of one type."""
        first, dtype = self.source, working_type(self.source)
        is_alike = all(
            kind.value_type == first.value_type and not kind.is_variable
            for kind in (*sources, *self.held)
        )
        if not is_alike or dtype not in (np.float32, np.float64) or len(self.actions) < 2:
            return []
        terms: list[Term] = []
        for action in self.actions:
            found = action.terms(first, *(operands[index] for index in action.operands))
            if not found or vars(action)["dtype"] != dtype:
                return []
            terms += found
        spreads = any(term.constants is not None and term.constants.size > 1 for term in terms)
        return [] if spreads and first.count > _LONGEST_SPREAD_ROW else terms

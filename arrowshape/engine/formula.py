"""Several steps of arithmetic on floats in one compiled pass, where NumPy makes one for each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from arrowshape.columns.batch import Parts, Tensors, fixed
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Action, Term
from arrowshape.engine.compute import Compute
from arrowshape.engine.ops import Out
from arrowshape.kernels.formula import evaluate
from arrowshape.support.arrays import Array
from arrowshape.types.shapes import fixed_sizes


class Formula(Compute):
    """The actions still run where there are null elements, and until the kernel is ready."""

    def __init__(
        self,
        sources: Sequence[ColumnType],
        actions: Sequence[Action],
        held: Sequence[ColumnType],
        terms: Sequence[Term],
    ) -> None:
        super().__init__(sources, actions, held)
        self.reads_once = True
        self._terms = [
            (operator, None if constants is None else self._as_row(constants))
            for operator, constants in terms
        ]

    def __str__(self) -> str:
        return "compute"

    def run(self, parts: Parts, out: Out = None) -> Tensors:
        batches = [fixed(part) for part in parts]
        if any(batch.has_null_values or len(batch) > len(parts[0]) for batch in batches):
            return super().run(parts, out)
        values, *others = (batch.numbers().reshape(-1, batch.size) for batch in batches)
        terms = [(operator, others.pop(0) if row is None else row) for operator, row in self._terms]
        result = np.empty(values.size, values.dtype) if out is None else out
        if evaluate(values, terms, result.reshape(values.shape)):
            return Rows(result, batches[0].size)
        return super().run(parts, result)

    def _as_row(self, constants: Array) -> Array:
        if constants.size > 1:
            constants = np.broadcast_to(constants, fixed_sizes(self._shapes[0]))
        return np.ascontiguousarray(constants, self._dtype).reshape(1, -1)

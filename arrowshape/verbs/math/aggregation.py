"""`mean_rows` and `sum_rows`, over the tensors in each list, where a list is a group."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from arrowshape.columns import flat, groups
from arrowshape.columns.batch import Parts, ragged
from arrowshape.columns.groups import Stack
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.recognize import spec_of
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.variable import TensorLists, stored_like
from arrowshape.engine.actions import refuse_wrapped
from arrowshape.engine.expression import extended
from arrowshape.engine.ops import Op, Out
from arrowshape.engine.steps import NEEDS_FIXED_SIZES, Step, Work, dtype_of
from arrowshape.errors import TensorError, prefixed, renumbered
from arrowshape.support import batching
from arrowshape.support.arrays import Array, DType
from arrowshape.verbs.layout.shapes import Retype
from arrowshape.verbs.math.reductions import floating, summing


def aggregated(step: Step, column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    with prefixed(step.verb):
        if spec_of(dtype).size is None:
            raise TensorError(NEEDS_FIXED_SIZES)
    # Each group becomes one list, so that one callback sees all the groups.
    return extended(extended(column, [Retype()]).implode(), [step])


@dataclass(frozen=True)
class MeanRows(Step):
    """Takes each group's rows as one list."""

    verb = "mean_rows"
    is_saved = False
    takes_variable_sizes = True

    def admit(self, column: ColumnType) -> ColumnType:
        assert isinstance(column.storage, TensorLists)
        return replace(column, storage=TensorLists(column.storage.item, skips_nulls=True))

    def lower(self, column: ColumnType) -> Work:
        assert isinstance(column.storage, TensorLists)
        item, averages = column.storage.item, self.verb == MeanRows.verb
        dtype = (floating if averages else summing)(dtype_of(item.spec))
        output = stored_like(item, replace(item.spec, value_type=dtype))
        return output, GroupTotals(item.spec.size, dtype, averages)


class SumRows(MeanRows):
    verb = "sum_rows"


class GroupTotals(Op):
    block_bytes = batching.HEAVY_BYTES

    def __init__(self, size: int, dtype: DType, averages: bool) -> None:
        self._size, self._dtype, self._averages = size, dtype, averages

    def run(self, parts: Parts, out: Out = None) -> Rows:
        batch = ragged(parts[0])
        counts = batch.shapes[:, 0]
        flat_groups = Ragged(
            batch.values, np.column_stack([counts, np.full_like(counts, self._size)])
        )
        totals = np.zeros((len(batch), self._size), self._dtype)
        whole = np.ones(totals.shape, bool) if batch.has_null_values else None
        with np.errstate(all="ignore"):
            for rows, ((values, valid),) in groups.by_shape([flat_groups], [(None, self._size)]):
                marks = None if valid is None else np.asarray(valid.all(1))
                with renumbered(rows.__getitem__):
                    totals[rows] = self._totals(values, marks)
                if whole is not None and marks is not None:
                    whole[rows] = marks
        result = groups.unstacked(Stack(totals, whole), self._size)
        return Rows(result.values, self._size, None if counts.all() else flat.pack(counts > 0))

    def _totals(self, values: Array, valid: Array | None) -> Array:
        if self._dtype.kind == "f":  # In float32, a long sum would stop growing.
            sums: Array = values.sum(1, np.float64)
            sums /= max(1, values.shape[1]) if self._averages else 1
            return sums
        exact: Array = values.sum(1, self._dtype)
        if values.itemsize == 8:
            refuse_wrapped(exact, values.sum(1, np.float64), valid, "sum_rows")
        return exact

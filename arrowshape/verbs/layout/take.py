"""`take`: pick along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from arrowshape.columns.groups import Stack
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import Action, Regroup, first_marked
from arrowshape.engine.steps import (
    COLUMN,
    SecondColumn,
    Step,
    Work,
    argument,
    check_plain_integers,
    or_column,
    without_axes,
)
from arrowshape.errors import RowError, TensorError
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.verbs.base import Axis, Extensible, Index, Listed, Result
from arrowshape.verbs.layout.moves import (
    Pick,
    ReorderChannels,
    axis_name,
    axis_order,
    with_axis_resized,
)


class TakeVerbs(Extensible[Result]):
    __slots__ = ()

    def take(
        self, index: int | str | Sequence[int] | Sequence[str] | Listed | pl.Expr, *, axis: Axis = 0
    ) -> Result:
        """Pick along one axis.

        It returns a copy of what is picked, as a plain column if no axis is left. It refuses an
        index out of range, and an unknown label.

        Parameters
        ----------
        index
            An index or a channel label, which drops the axis; or a list of them, which keeps it.
            An expression of integers gives each row its own index, and drops the axis.
        axis
            Its name or number. Labels mean the channel axis.

        Examples
        --------
        >>> images.tensor.take("G").dtype
        tensor[u8, 4x6, HW]
        """
        if isinstance(index, pl.Expr):
            return self._beside(Take.of(index=COLUMN, axis=axis), [index])
        return self._extended(Take.of(index=index, axis=axis))


def _index(value: object, what: str) -> Index:
    return axis_order(value, what) if parsing.is_list(value) else parsing.axis(value, what)


@dataclass(frozen=True)
class Take(Step):
    verb = "take"
    takes_variable_sizes = True
    index: Index | SecondColumn = argument(or_column(_index))
    axis: int | str = argument(parsing.axis, 0, keyword=True)

    @property
    def second_columns(self) -> int:
        return int(isinstance(self.index, SecondColumn))

    def lower_beside(self, column: ColumnType, others: Sequence[ColumnType]) -> Work:
        check_plain_integers(others, "index")
        axis = self.spec_of(column).axis_index(self.axis)
        return without_axes(column, [axis], column.value_type), [PickByRow(axis)]

    def lower(self, column: ColumnType) -> Work:
        spec, keeps_axis = self.spec_of(column), isinstance(self.index, tuple)
        wanted = self.index if isinstance(self.index, tuple) else (cast(Axis, self.index),)
        axis = spec.axis_index(self.axis)
        if any(isinstance(each, str) for each in wanted):
            # A label says which axis it means.
            by_label = ReorderChannels(wanted, None, self.axis or None)
            result, actions = by_label.lower_spec(spec)
            axis = spec.axis_index("C")
        else:
            size = spec.shape[axis]
            indices = tuple(map(int, wanted))
            for index in indices:
                if size is not None and not -size <= index < size:
                    raise TensorError(
                        f"Axis {axis_name(spec, axis)} has {size} values, so there is no index "
                        f"{index}. Use 0 to {size - 1}."
                    )
            indices = tuple(index % size for index in indices) if size else indices
            result = with_axis_resized(
                spec, axis, len(wanted), lambda labels: [labels[at] for at in indices]
            )
            actions = [Pick(axis, indices)]
        if keeps_axis:
            return stored_like(column, result), actions
        output = without_axes(column, [axis], spec.value_type)
        variable_axes = tuple(at for at, size in enumerate(result.shape) if size is None)
        return output, [*actions, Regroup(output.shape, variable_axes)]


@dataclass(frozen=True)
class PickByRow(Action):
    sides = 1
    axis: int

    def run(self, rows: Stack, *others: Stack) -> Stack:
        indices, size = others[0].values[:, 0], rows.values.shape[self.axis + 1]
        if place := first_marked((indices < -size) | (indices >= size)):
            problem = (
                f"has {size} values on axis {self.axis}, so there is no index {indices[place]}."
            )
            raise RowError(f"{problem} Clip the index, or make it null.", place[0])

        def picked(array: Array) -> Array:
            return np.asarray(np.moveaxis(array, self.axis + 1, 1)[np.arange(len(array)), indices])

        return Stack(picked(rows.values), None if rows.valid is None else picked(rows.valid))

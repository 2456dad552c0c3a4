"""Join columns along an axis, and take an axis apart into a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from arrowshape.columns.groups import Stack
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.variable import list_of_tensors, stored_like
from arrowshape.engine.actions import Action, Transpose
from arrowshape.engine.steps import COLUMN, Step, Work, argument, numbers_of, with_axes
from arrowshape.errors import RowError, TensorError
from arrowshape.support import parsing
from arrowshape.support.arrays import DType
from arrowshape.types.shapes import could_match, shape_text
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.alignment import Alignment
from arrowshape.verbs.base import Axis, Extensible, Result
from arrowshape.verbs.layout.exports import ToList
from arrowshape.verbs.layout.moves import axis_name
from arrowshape.verbs.layout.shapes import Declare


class StackingVerbs(Extensible[Result]):
    __slots__ = ()

    def unstack(self, axis: Axis = 0) -> Result:
        """Split along one axis, so that `explode` makes a row of each part.

        It returns a list of tensors, or of numbers if there was one axis. It refuses an unknown
        axis.

        Parameters
        ----------
        axis
            Its name or number.

        Examples
        --------
        >>> images.tensor.unstack("C").explode().dtype
        tensor[u8, 4x6, HW]
        """
        return self._extended(Unstack.of(axis=axis))


@dataclass(frozen=True)
class Unstack(Step):
    verb = "unstack"
    takes_variable_sizes = True
    axis: Axis = argument(parsing.axis, 0)

    def lower(self, column: ColumnType) -> Work:
        spec = self.spec_of(column)
        axis = spec.axis_index(self.axis)
        rest = [each for each in range(len(spec.shape)) if each != axis]
        if not rest:
            return ToList().lower(column)
        output = list_of_tensors(stored_like(column, with_axes(spec, rest)), None)
        return output, [Transpose((axis, *rest)), Declare(output.shape, True)]


@dataclass(frozen=True)
class Concat(Step):
    verb = "concat"
    is_saved = False
    others: int = argument(parsing.integer, keyword=True)
    axis: Axis = argument(parsing.axis, 0, keyword=True)

    def __post_init__(self) -> None:
        if not self.others:
            raise TensorError("Give one or more columns to join to this one.")

    @property
    def second_columns(self) -> int:
        return self.others

    def call(self, quote: Callable[[object], str] = repr) -> str:
        return f"concat({f'{COLUMN!r}, ' * self.others}axis={quote(self.axis)})"

    def lower_beside(self, column: ColumnType, others: Sequence[ColumnType]) -> Work:
        dtype = np.result_type(*map(numbers_of, (column, *others)))
        first, *rest = (each.stored or TensorSpec(dtype, 1) for each in (column, *others))
        axis, shape, labels = first.axis_index(self.axis), list(first.shape), first.channels
        alignments = []
        for spec in rest:
            alignment = Alignment.between(first, spec, axis)
            sizes = [spec.shape[each] for each in alignment.axes if each is not None]
            others_agree = could_match(
                (*sizes[:axis], *sizes[axis + 1 :]), (*shape[:axis], *shape[axis + 1 :])
            )
            if len(sizes) != len(shape) or not others_agree:
                raise TensorError(
                    f"The columns must have the same axes, and differ only on axis "
                    f"{axis_name(first, axis)}, but this is {first}, and another {spec}. Use "
                    "unsqueeze, crop or pad first."
                )
            shape[axis] = None if None in (shape[axis], sizes[axis]) else shape[axis] + sizes[axis]
            if axis == first.channel_axis:
                labels = labels and spec.channels and (*labels, *spec.channels)
            alignments.append(alignment)
        result = TensorSpec(dtype, shape, first.dims, labels)
        return stored_like(column, result), [Joining(axis, tuple(alignments), dtype)]


@dataclass(frozen=True)
class Joining(Action):
    grows = True
    axis: int
    alignments: tuple[Alignment, ...]
    dtype: DType

    @property
    def sides(self) -> int:
        return len(self.alignments)

    def run(self, rows: Stack, *others: Stack) -> Stack:
        stacks, axis = [rows], self.axis + 1
        for alignment, (values, valid) in zip(self.alignments, others, strict=True):
            stacks.append(
                Stack(
                    alignment.arranged(values), None if valid is None else alignment.arranged(valid)
                )
            )
        if len({each.values.shape[:axis] + each.values.shape[axis + 1 :] for each in stacks}) > 1:
            shapes = ", ".join(shape_text(each.values.shape[1:]) for each in stacks)
            raise RowError(
                f"joins {shapes}, which must differ only on axis {self.axis}. Crop or pad them."
            )
        values = np.concatenate([each.values for each in stacks], axis, dtype=self.dtype)
        if all(each.valid is None for each in stacks):
            return Stack(values)
        marks = [
            np.ones(each.values.shape, bool) if each.valid is None else each.valid
            for each in stacks
        ]
        return Stack(values, np.concatenate(marks, axis))

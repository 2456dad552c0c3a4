"""Join columns along an axis, and take an axis apart into a list."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, cast

import numpy as np
import polars as pl

from arrowshape.columns.groups import Stack
from arrowshape.columns.storage.variable import list_of_tensors, stored_like
from arrowshape.engine.actions import Action, Transpose
from arrowshape.engine.flow import Flow
from arrowshape.engine.steps import ColumnOperand
from arrowshape.errors import RowError, TensorError
from arrowshape.support.arrays import DType
from arrowshape.types.axes import axis_name, with_axes
from arrowshape.types.shapes import could_match, shape_text
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.alignment import Alignment
from arrowshape.verbs.arguments import Axis
from arrowshape.verbs.declaring import Arguments, verb, verb_with
from arrowshape.verbs.layout.exports import to_list
from arrowshape.verbs.layout.shapes import Declare
from arrowshape.verbs.operands import GivenColumn, dtype_of


@verb
def unstack(flow: Flow, /, axis: Axis = 0) -> Flow:
    """Split along one axis into a list, so that `explode` makes a row of each part.

    Parameters
    ----------
    axis
        Its name or number. If it is the only one, the list holds numbers.

    Examples
    --------
    >>> images.tensor.unstack("C").explode().dtype
    tensor[u8, 4x6, HW]
    """
    spec, index = flow.spec, flow.spec.axis_index(axis)
    if not (rest := [number for number in range(len(spec.shape)) if number != index]):
        return to_list(flow)
    output = list_of_tensors(stored_like(flow.column, with_axes(spec, rest)), None)
    return flow.then(output, Transpose((index, *rest)), Declare(output.shape, True))


def _named_column(value: Any, what: str) -> GivenColumn:
    if isinstance(value, pl.Expr):
        return GivenColumn(value, name=value.meta.output_name(raise_if_undetermined=False))
    return GivenColumn(
        value, name=value if isinstance(value, str) else getattr(value, "name", None)
    )


def _has_others(arguments: Arguments) -> None:
    if not arguments["others"]:
        raise TensorError("Give one or more columns to join to this one.")


@verb_with(check=_has_others, unsaved="concat takes operand columns, which cannot be saved.")
def concat(
    flow: Flow, /, *others: Annotated[pl.Expr | pl.Series | str, _named_column], axis: Axis = 0
) -> Flow:
    """Join other columns to this one along an axis, in NumPy's common type.

    The other axes are matched by name and label. Labels on `axis` are joined.

    Parameters
    ----------
    *others
        Other columns. One of plain numbers adds one value to a vector, with its name as its label.
    axis
        Its name or number in this column.

    Examples
    --------
    >>> pl.Series(np.array([[1, 2]])).tensor.concat(pl.Series([3])).to_list()
    [[1, 2, 3]]
    """
    columns = cast(Sequence[ColumnOperand], others)
    dtype = np.result_type(flow.dtype, *map(dtype_of, columns))
    first = flow.column.stored or TensorSpec(dtype, 1)
    index = first.axis_index(axis)
    shape, labels = list(first.shape), first.channels
    alignments = []
    for column in columns:
        spec = column.column.stored or TensorSpec(dtype, 1)
        alignment = Alignment.between(first, spec, index)
        sizes = [spec.shape[theirs] for theirs in alignment.axes if theirs is not None]
        others_agree = could_match(
            (*sizes[:index], *sizes[index + 1 :]), (*shape[:index], *shape[index + 1 :])
        )
        if len(sizes) != len(shape) or not others_agree:
            raise TensorError(
                f"The columns must have the same axes, and differ only on axis "
                f"{axis_name(first, index)}, but this is {first}, and another {spec}. Use "
                "unsqueeze, crop or pad first."
            )
        so_far, added = shape[index], sizes[index]
        shape[index] = so_far and added and so_far + added
        if labels and index == first.channel_axis:
            more = spec.channels if column.column.stored else _as_label(column.name)
            labels = more and (*labels, *more)
        alignments.append(alignment)
    joining = Joining(index, tuple(alignments), dtype, tuple(column.index for column in columns))
    return flow.then(TensorSpec(dtype, shape, first.dims, labels), joining)


def _as_label(name: str | None) -> tuple[str, ...] | None:
    with suppress(TensorError):
        return TensorSpec("bool", 1, "C", name or None).channels
    return None


@dataclass(frozen=True)
class Joining(Action):
    grows = True
    axis: int
    alignments: tuple[Alignment, ...]
    dtype: DType
    columns: tuple[int, ...]

    @property
    def operands(self) -> tuple[int, ...]:
        return self.columns

    def run(self, rows: Stack, *others: Stack) -> Stack:
        stacks, axis = [rows], self.axis + 1
        for alignment, (values, valid) in zip(self.alignments, others, strict=True):
            valid = None if valid is None else alignment.arranged(valid)
            stacks.append(Stack(alignment.arranged(values), valid))
        other_sizes = {
            stack.values.shape[:axis] + stack.values.shape[axis + 1 :] for stack in stacks
        }
        if len(other_sizes) > 1:
            shapes = ", ".join(shape_text(stack.values.shape[1:]) for stack in stacks)
            raise RowError(
                f"joins {shapes}, which must differ only on axis {self.axis}. Crop or pad them."
            )
        values = np.concatenate([stack.values for stack in stacks], axis, dtype=self.dtype)
        if all(stack.valid is None for stack in stacks):
            return Stack(values)
        masks = [
            np.ones(stack.values.shape, bool) if stack.valid is None else stack.valid
            for stack in stacks
        ]
        return Stack(values, np.concatenate(masks, axis))

"""Fill null elements, and null rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, cast

import numpy as np

from arrowshape.columns.batch import Parts, Tensors, repeated, replaced
from arrowshape.columns.groups import Stack
from arrowshape.columns.results import with_values
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import Action, first_true
from arrowshape.engine.compute import Compute
from arrowshape.engine.flow import Flow
from arrowshape.engine.ops import Op, Out
from arrowshape.engine.steps import ColumnOperand
from arrowshape.errors import RowError, TensorError, renumbered
from arrowshape.support.arrays import Array, DType
from arrowshape.types.shapes import Shape, shape_text
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.declaring import verb
from arrowshape.verbs.operands import Given, Operand, WholeRows, operand, spec_of_operand


def _filler(value: object, what: str) -> object:
    return operand(value.item() if isinstance(value, np.generic) else value, what)


@verb
def fill_null(flow: Flow, /, value: Annotated[Given, _filler]) -> Flow:
    """Fill null elements. Null rows stay null.

    Parameters
    ----------
    value
        Given as the other side of `add` is. It must fit the column's type.

    Examples
    --------
    >>> pl.Series([[1, None], None]).tensor.retype(2).tensor.fill_null(0).to_list()
    [[1, 0], None]
    """
    output = stored_like(flow.column, flow.spec)
    filling = FillNulls(flow.dtype, _in_own_type(flow, value))
    if not isinstance(value, ColumnOperand):
        return flow.then(output, filling)
    return flow.then(output, ElementFiller([flow.column, value.column], [filling], [output]))


@verb
def fill_null_rows(flow: Flow, /, value: WholeRows) -> Flow:
    """Put a tensor in the place of each null row. Null elements stay null.

    Parameters
    ----------
    value
        A number, an array of a row's shape, a dict by channel label, or an operand column. It must
        fit the column's type. A column with variable sizes needs a whole tensor.

    Examples
    --------
    >>> pl.Series([[1, 2], None]).tensor.retype(2).tensor.fill_null_rows(0).to_list()
    [[1, 2], [0, 0]]
    """
    column, other = flow.column, spec_of_operand(value)
    is_whole = other is not None and len(other.shape) == len(column.shape)
    is_named = other is not None and other.dims is not None
    if not is_whole and (column.is_variable or (other and not is_named)):
        wanted = "an array" if column.is_variable else "a number, or an array"
        raise TensorError(f"value must be {wanted} of the shape {shape_text(column.shape)}.")
    output = with_values(column, flow.dtype)
    placing = Placing(column.shape, flow.dtype, _in_own_type(flow, value))
    source = value.column if isinstance(value, ColumnOperand) else None
    return flow.then(output, RowFiller(output, placing, source))


def _in_own_type(flow: Flow, value: object) -> Operand:
    filler = Operand.beside(flow.column, value)
    if filler.constants is None:
        return filler
    constants, misfits = converted_exactly(filler.constants, flow.dtype)
    if misfits.any():
        raise TensorError(
            f"value={value!r} does not fit {flow.dtype}. Choose one that does, or cast first."
        )
    return replace(filler, constants=constants)


@np.errstate(all="ignore")
def converted_exactly(values: Array, dtype: DType) -> tuple[Array, Array]:
    """Also mark the values that changed by more than a float's rounding."""
    result = values.astype(dtype, copy=False)
    return result, np.isinf(result) != np.isinf(values) if dtype.kind == "f" else result != values


def _checked(filler: Stack, dtype: DType, is_used: Array | None) -> Array:
    values, misfits = converted_exactly(filler.values, dtype)
    for mask in (is_used, filler.valid):
        misfits = misfits if mask is None else misfits & mask
    if place := first_true(misfits):
        value = np.broadcast_to(filler.values, misfits.shape)[place]
        raise RowError(
            f"is to be filled with {value}, which is no {dtype}. Round it, or cast first.", place[0]
        )
    return values


@dataclass(frozen=True)
class FillNulls(Action):
    own_type: DType
    filler: Operand

    @property
    def operands(self) -> tuple[int, ...]:
        return self.filler.operands

    def run(self, rows: Stack, *others: Stack) -> Stack:
        if rows.valid is None:
            return rows
        filler = self.filler.along(rows.values, others)
        values = np.where(rows.valid, rows.values, _checked(filler, self.own_type, ~rows.valid))
        return Stack(values, None if filler.valid is None else rows.valid | filler.valid)


class ElementFiller(Compute):
    """Where the operand column's row is null, the column's own stays as it is."""

    null_rows = "filled"

    def run(self, parts: Parts, out: Out = None) -> Tensors:
        batch, filler = parts
        is_filled = batch.valid() & filler.valid()
        if not (batch.has_null_values and is_filled.any()):
            return batch
        filler = filler if len(filler) == 1 else filler.kept(is_filled)
        with renumbered(np.flatnonzero(is_filled).__getitem__):
            return replaced(batch, is_filled, super().run([batch.kept(is_filled), filler]))

    def widths(self, parts: Parts, *, with_results: bool = False) -> Array | None:
        return Op.widths(self, parts[:1])


@dataclass(frozen=True)
class Placing(Action):
    """Make rows of the filler into rows of the column."""

    shape: Shape
    own_type: DType
    filler: Operand

    def run(self, rows: Stack) -> Stack:
        found = self.filler.alignment.arranged(rows.values).shape
        shape = (
            len(rows.values),
            *(size or found[axis + 1] for axis, size in enumerate(self.shape)),
        )
        filler = self.filler.along(np.broadcast_to(False, shape), [rows])
        return Stack(np.broadcast_to(_checked(filler, self.own_type, None), shape), filler.valid)


class RowFiller(Op):
    null_rows = "filled"

    def __init__(self, column: ColumnType, placing: Placing, source: ColumnType | None) -> None:
        """`source` is the operand column's type, if there is one."""
        self.operands, self.constants = placing.filler.operands, placing.filler.constants
        if self.constants is not None:
            source = stored_like(None, TensorSpec(self.constants.dtype, self.constants.shape[1:]))
        self._placing = Compute([source or column], [placing], [column])

    def __str__(self) -> str:
        return "fill null rows"

    def run(self, parts: Parts, out: Out = None) -> Tensors:
        batch, constants = parts[0], self.constants
        filler = parts[1] if constants is None else Rows(constants.ravel(), constants.size)
        batch = cast(Tensors, repeated(batch, max(len(batch), len(filler))))
        is_filled = ~batch.valid() & filler.valid()
        if not is_filled.any():
            return batch
        with renumbered(np.flatnonzero(is_filled).__getitem__):
            rows = self._placing.run([filler if len(filler) == 1 else filler.kept(is_filled)])
        return replaced(batch, is_filled, cast(Tensors, repeated(rows, int(is_filled.sum()))))

"""What steps lower to. Every action runs in NumPy; moves and conversions also fuse into a copy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from arrowshape.columns.groups import Stack
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.view import View
from arrowshape.errors import RowError
from arrowshape.kernels.copy.nest import Operation, Operator, can_overflow, fitting_range
from arrowshape.support.arrays import Array, DType
from arrowshape.types.shapes import Shape, fixed_sizes


class Term(NamedTuple):
    """One step of arithmetic on floats."""

    operator: Operator
    constants: Array | None
    """They broadcast to a row. Without them, the other side is the next operand column."""


@dataclass(frozen=True)
class Action:
    """Arrays have the rows first, and all rows in one have the same shape. Axes omit the rows."""

    fuses: ClassVar[bool] = False
    is_elementwise: ClassVar[bool] = False
    """Whether it has a `dtype`, and `run_into` may be given its own input to write over."""
    grows: ClassVar[bool] = False
    """Whether a result of variable sizes may be larger than the types on both sides tell."""

    @property
    def operands(self) -> tuple[int, ...]:
        """Which of the plan's operand columns `run` is given."""
        return ()

    @property
    def row_multiple(self) -> int:
        return 1

    def run(self, rows: Stack) -> Stack:
        values, valid = rows
        return Stack(self.apply(values), None if valid is None else self.carry(valid))

    def run_into(self, out: Array, rows: Stack, *others: Stack) -> Stack:
        """Do as `run` does, but write the values into flat `out` where that saves a copy."""
        return self.run(rows, *others)

    def apply(self, values: Array) -> Array:
        """Give the result, without writing to `values`."""
        raise NotImplementedError

    def carry(self, valid: Array) -> Array:
        """Mark the results that no null element spoils."""
        return self.apply(valid)

    def reads_once(self, *sources: ColumnType) -> bool:
        """Tell whether it makes one pass over such rows, and no copy of them."""
        return False

    def terms(self, first: ColumnType, *others: ColumnType) -> list[Term] | None:
        """Give the same work as plain arithmetic on values that lie in the same order, if it is."""
        return None

    def absorbing(self, following: Action) -> Action | None:
        """Give one action that does this and then `following`, if that saves work."""
        return None


@dataclass(frozen=True)
class Move(Action):
    fuses = True

    def on_view(self, view: View) -> View | None:
        raise NotImplementedError

    def drops(self, shape: tuple[int, ...]) -> bool:
        """Tell whether some value of a row of this shape is left out."""
        return False


@dataclass(frozen=True)
class Transpose(Move):
    order: tuple[int, ...]

    def on_view(self, view: View) -> View:
        return view.transposed(self.order)

    def apply(self, values: Array) -> Array:
        return values.transpose(0, *(axis + 1 for axis in self.order))


@dataclass(frozen=True)
class Regroup(Move):
    shape: Shape
    variable_axes: tuple[int, ...] = ()
    """The axes that give the variable sizes of `shape`, in order."""

    def on_view(self, view: View) -> View | None:
        return view.regrouped(fixed_sizes(self.shape))

    def apply(self, values: Array) -> Array:
        sizes = (values.shape[axis + 1] for axis in self.variable_axes)
        return values.reshape(len(values), *(size or next(sizes) for size in self.shape))


@dataclass(frozen=True)
class Convert(Action):
    """A cast, then arithmetic whose per-channel constants run along `channel_axis`."""

    fuses = is_elementwise = True
    dtype: DType
    operations: tuple[Operation, ...] = ()
    channel_axis: int | None = None

    def run(self, rows: Stack) -> Stack:
        return self.run_into(np.empty(rows.values.size, self.dtype), rows)

    def run_into(self, out: Array, rows: Stack, *others: Stack) -> Stack:
        values, valid = rows
        if can_overflow(values.dtype, self.dtype):
            values = values if valid is None else np.where(valid, values, 0)
            low, high = fitting_range(values.dtype, self.dtype)
            if place := first_true(~((values >= low) & (values <= high))):
                raise cannot_cast(values[place].item(), self.dtype, place[0])
        result = out.reshape(values.shape)
        if values.dtype != self.dtype or not self.operations:
            result[...] = values
            values = result
        for operator, constants in self.terms_for(values.ndim - 1):
            values = getattr(np, operator)(values, constants, out=result)
        return Stack(result, valid)

    def terms(self, first: ColumnType, *others: ColumnType) -> list[Term]:
        return self.terms_for(len(first.shape))

    def terms_for(self, rank: int) -> list[Term]:
        after = 0 if self.channel_axis is None else rank - 1 - self.channel_axis
        return [
            Term(
                operation.operator,
                np.array(operation.constants, self.dtype).reshape(-1, *[1] * after),
            )
            for operation in self.operations
        ]


def cannot_cast(value: object, dtype: DType, row: int) -> RowError:
    return RowError(
        f"does not fit. Cannot cast {value!r} to {dtype}, which holds {np.iinfo(dtype).min} to "
        f"{np.iinfo(dtype).max}. Cast to a wider type, or fix or drop such rows first.",
        row,
    )


def refuse_wrapped(wrapped: Array, estimate: Array, valid: Array | None, verb: str) -> None:
    """Compare integers with the same work done in floats. Wrapping changes one by 2**bits."""
    wrong = ~(np.abs(estimate - wrapped) < 2.0 ** (8 * wrapped.itemsize - 1))
    if place := first_true(wrong if valid is None else wrong & valid):
        raise RowError(
            f"gives {estimate[place]:.17g} in {verb}, which does not fit {wrapped.dtype}. Cast "
            'the values to a wider type first, as in cast("int32") or cast("float64").',
            place[0],
        )


def first_true(mask: Array) -> tuple[int, ...] | None:
    """Find the first true value. Its first index is its row."""
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape))) if mask.any() else None

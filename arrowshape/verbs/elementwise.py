"""The type rules of the elementwise verbs, and which of them join the one copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Convert, Revised
from arrowshape.engine.steps import (
    COLUMN,
    SecondColumn,
    Step,
    Unchanged,
    Work,
    argument,
    numbers_of,
    or_column,
    with_values,
)
from arrowshape.errors import TensorError
from arrowshape.kernels.copy.nest import Operation
from arrowshape.support import parsing
from arrowshape.support.arrays import Array, DType
from arrowshape.types.shapes import long_axes
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.alignment import Alignment
from arrowshape.verbs.math.operators import (
    UFUNCS,
    OnEachPair,
    OnEachValue,
    operator_of,
    resolved_types,
)
from arrowshape.verbs.operands import Operand

_MOST_FUSED_CONSTANTS = 1 << 12
_WEAK_TYPES: dict[str, type] = {"i": int, "u": int, "f": float}
_operand = or_column(Operand.of)


@dataclass(frozen=True)
class Unary(Step):
    def lower(self, column: ColumnType) -> Work:
        own, revised = numbers_of(column), []
        dtype = resolved_types(self.verb, own)[-1]
        if dtype == np.float16 != own:  # NumPy's type for bytes ends at exp(11).
            dtype, revised = np.dtype(np.float32), [Revised("bytes give float32")]
        return with_values(column, dtype), [OnEachValue(self.verb, dtype, **vars(self)), *revised]


@dataclass(frozen=True)
class Log(Unary):
    verb = "log"
    base: float = argument(parsing.number, math.e)

    def __post_init__(self) -> None:
        if self.base <= 0 or self.base == 1:
            raise TensorError(f"base must be positive, and not 1, but is {self.base}.")


@dataclass(frozen=True)
class Binary(Step):
    other: Operand | SecondColumn = argument(_operand)

    @property
    def second_columns(self) -> int:
        return int(self.other is COLUMN)

    @property
    def argument_bytes(self) -> int:
        return len(self.other.data) if isinstance(self.other, Operand) else 0

    def lower_beside(self, column: ColumnType, others: Sequence[ColumnType]) -> Work:
        (other,) = others
        dtype = resolved_types(self.verb, numbers_of(column), numbers_of(other))[-1]
        alignment = _alignment(column, other.stored)
        return with_values(column, dtype), [
            OnEachPair(self.verb, dtype, alignment=alignment, constants=None)
        ]

    def lower(self, column: ColumnType) -> Work:
        other, own = cast(Operand, self.other), numbers_of(column)
        given = _WEAK_TYPES.get(other.dtype.kind, other.dtype) if other.is_weak else other.dtype
        _, taken, dtype = resolved_types(self.verb, own, given)
        if other.labels and not (column.stored and column.stored.channels):
            raise TensorError(
                "A dict goes by channel label, but the channels have none. Label them with "
                "retype(channels=...), or give a list."
            )
        names = ("C", other.labels) if other.labels else ()
        alignment = _alignment(
            column, TensorSpec(other.dtype, other.shape, *names) if other.shape else None
        )
        constants = self._in_type(np.atleast_1d(other.values), taken, dtype)[None]
        action = (
            _fused(self.verb, alignment.arranged(constants)[0], dtype)
            if not column.is_variable
            else None
        )
        return with_values(column, dtype), [
            action or OnEachPair(self.verb, dtype, alignment=alignment, constants=constants)
        ]

    def _in_type(self, values: Array, taken: DType, result: DType) -> Array:
        """Integers that are out of range stay as they are, since the result may yet fit."""
        if taken.kind in "iu" and values.dtype.kind in "iu":
            limits, low, high = np.iinfo(taken), int(values.min()), int(values.max())
            if self.verb.startswith("at_"):
                if high > limits.max if self.verb == "at_least" else low < limits.min:
                    raise TensorError(
                        f"The bound does not fit {taken}. Cast to a wider type first."
                    )
                values = values.clip(limits.min, limits.max)
            elif low < limits.min or high > limits.max:
                return values
        with np.errstate(over="ignore"):
            converted = values.astype(taken)
        is_lost = (np.isinf(converted) & np.isfinite(values)).any()
        if is_lost and result.kind == "f" and not self.verb.startswith("at_"):
            raise TensorError(f"The constant is too large for {taken}. Cast to a wider type first.")
        return converted


@dataclass(frozen=True)
class Clip(Step):
    verb = "clip"
    lower_bound: Operand | SecondColumn | None = argument(_operand, None, keyword=True)
    upper_bound: Operand | SecondColumn | None = argument(_operand, None, keyword=True)

    def __post_init__(self) -> None:
        low, high = self.lower_bound, self.upper_bound
        if not isinstance(low, Operand) or not isinstance(high, Operand):
            return
        if (low.shape, low.labels) == (high.shape, high.labels) and (
            low.values > high.values
        ).any():
            raise TensorError("lower_bound is above upper_bound. Swap them.")

    def expand(self, column: ColumnType) -> Sequence[Step]:
        bounds = (_AtLeast, self.lower_bound), (_AtMost, self.upper_bound)
        return [step(bound) for step, bound in bounds if bound is not None] or [Unchanged()]


class _AtLeast(Binary):
    verb, is_saved = "at_least", False


class _AtMost(Binary):
    verb, is_saved = "at_most", False


ELEMENTWISE: dict[str, type[Step]] = {
    verb: type(verb.title(), (Binary if UFUNCS[verb].nin == 2 else Unary,), {"verb": verb})
    for verb in sorted(UFUNCS.keys() - {"log", "at_least", "at_most"})
}


def _alignment(column: ColumnType, other: TensorSpec | None) -> Alignment:
    if other is None:
        return Alignment.of_one_value(len(column.shape))
    if column.stored is None:
        raise TensorError(
            f"This column has one number a row, and so must the other side, but it is {other}. "
            "The result has this side's shape, so swap the sides."
        )
    return Alignment.between(column.stored, other)


def _fused(verb: str, constants: Array, dtype: DType) -> Convert | None:
    """Give the same work as part of the copy, where the kernel would give NumPy's very bits."""
    operator, varying = operator_of(verb), long_axes(constants.shape)
    if operator is None or dtype.kind != "f" or len(varying) > 1:
        return None
    # Kernels are looked up by their constants, and -0.0 is equal to 0.0, and NaN to nothing.
    is_ordinary = np.isfinite(constants) & ((constants != 0) | ~np.signbit(constants))
    if constants.size > _MOST_FUSED_CONSTANTS or not is_ordinary.all():
        return None
    operation = Operation(operator, tuple(constants.ravel().tolist()))
    return Convert(dtype, (operation,), varying[0] if varying else None)

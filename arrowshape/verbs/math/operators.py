"""One table of operators, and the two actions that serve every elementwise verb."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import cast, get_args

import numpy as np

from arrowshape.columns.groups import Stack
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Action, Term, first_marked, refuse_wrapped
from arrowshape.errors import RowError, TensorError
from arrowshape.kernels.copy.nest import Operator
from arrowshape.support.arrays import Array, DType
from arrowshape.verbs.alignment import Alignment

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "pow": np.power,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "at_least": np.maximum,
    "at_most": np.minimum,
    "abs": np.absolute,
    "exp": np.exp,
    "log": np.log,
    "sigmoid": np.exp,
}
"""By verb. `sigmoid` takes only its result's type from its ufunc."""
_MAY_WRAP = (np.add, np.subtract, np.multiply, np.power)
_LOGARITHMS = {math.e: np.log, 2: np.log2, 10: np.log10}


def resolved_types(verb: str, *given: DType | type) -> tuple[DType, ...]:
    """Give the types that NumPy takes and gives. Python's `int` and `float` are weak."""
    try:
        return UFUNCS[verb].resolve_dtypes((*given, None))
    except TypeError:
        raise TensorError('Bools cannot be subtracted. Use cast("int8") first, or ne.') from None


def operator_of(verb: str) -> Operator | None:
    """Give the verb's name among those that the kernels can do."""
    name = UFUNCS[verb].__name__
    return cast(Operator, name) if name in get_args(Operator) else None


@dataclass(frozen=True)
class OnEachValue(Action):
    is_elementwise = True
    verb: str
    dtype: DType
    base: float = math.e

    def run(self, rows: Stack, *others: Stack) -> Stack:
        return self.run_into(np.empty(rows.values.size, self.dtype), rows, *others)

    def run_into(self, out: Array, rows: Stack, *others: Stack) -> Stack:
        values, result = rows.values, out.reshape(rows.values.shape)
        if values.dtype != self.dtype:
            result[...], values = values, result
        if self.verb == "sigmoid":
            working = result if self.dtype.itemsize > 2 else np.empty(result.shape, np.float32)
            # An exponential that overflows gives 0, which is right, and never NaN.
            np.exp(np.negative(values, out=working, dtype=working.dtype), out=working)
            np.reciprocal(np.add(working, 1, out=working), out=result)
        elif self.verb == "log":
            _LOGARITHMS.get(self.base, np.log)(values, out=result)
            if self.base not in _LOGARITHMS:
                result /= math.log(self.base)
        else:
            UFUNCS[self.verb](values, out=result)
            if self.dtype.kind == "i" and result.size and result.min() < 0:
                refuse_wrapped(result, np.abs(result, dtype=np.float64), rows.valid, self.verb)
        return Stack(result, rows.valid)

    def reads_once(self, *sources: ColumnType) -> bool:
        return self.dtype.kind not in "iu" and self.verb != "sigmoid"


@dataclass(frozen=True, eq=False)
class OnEachPair(OnEachValue):
    alignment: Alignment = field(kw_only=True)
    constants: Array | None = field(kw_only=True)
    """As one row. Without them, the other side is a second column."""

    @property
    def sides(self) -> int:
        return int(self.constants is None)

    def run_into(self, out: Array, rows: Stack, *others: Stack) -> Stack:
        (values, valid), ufunc = rows, UFUNCS[self.verb]
        other, other_valid = others[0] if self.constants is None else Stack(self.constants)
        other, result = self.alignment.arranged(other), out.reshape(values.shape)
        self.alignment.check(values, other)
        if other_valid is not None:
            marks = np.broadcast_to(self.alignment.arranged(other_valid), values.shape)
            valid = marks if valid is None else valid & marks
        if self.dtype.kind not in "iu" or not values.size:
            return Stack(ufunc(values, other, out=result), valid)
        if ufunc is np.power:
            other = self._checked_exponents(other, valid)
        estimate = None
        if ufunc in _MAY_WRAP and not self._surely_fits(values, other):
            estimate = ufunc(values, other, dtype=np.float64 if result.itemsize > 2 else np.float32)
        # A constant that is out of range wraps here, and the result is still right if it fits.
        ufunc(values, other.astype(self.dtype, copy=False), out=result)
        if estimate is not None:
            refuse_wrapped(result, estimate, valid, self.verb)
        return Stack(result, valid)

    def terms(self, first: ColumnType, *others: ColumnType) -> list[Term] | None:
        if (operator := operator_of(self.verb)) is None:
            return None
        if self.constants is not None:
            return [Term(operator, self.alignment.arranged(self.constants)[0])]
        is_alike = self.alignment.is_identity and others[0].shape == first.shape
        return [Term(operator, None)] if is_alike or set(others[0].shape) == {1} else None

    def _surely_fits(self, values: Array, other: Array) -> bool:
        """Try the extremes alone, in Python's own integers."""
        ours, theirs = (
            np.array([int(each.min()), int(each.max())], object) for each in (values, other)
        )
        if self.verb == "pow":
            return bool(theirs[1] < 64 and max(abs(ours)) ** theirs[1] <= np.iinfo(self.dtype).max)
        corners, limits = UFUNCS[self.verb].outer(ours, theirs), np.iinfo(self.dtype)
        return bool(limits.min <= corners.min() and corners.max() <= limits.max)

    def _checked_exponents(self, exponents: Array, valid: Array | None) -> Array:
        exponents = exponents if valid is None else np.where(valid, exponents, 0)
        if place := first_marked((exponents < 0) | (exponents > np.iinfo(self.dtype).max)):
            raise RowError(
                f"is raised to the power {exponents[place]}, which {self.dtype} cannot do. Cast "
                'the values first, as in cast("float64").',
                place[0],
            )
        return exponents

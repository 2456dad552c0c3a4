"""One table of operators, and the type rules and actions that serve every elementwise verb.

Result types follow NumPy. Float arithmetic with finite constants becomes part of the strided copy,
where that gives the same bits. An integer result that might have wrapped around is worked out again
in floats, and is refused if the two differ.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import cast, get_args

import numpy as np

from arrowshape.columns.groups import Stack
from arrowshape.columns.results import with_values
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Action, Convert, Term, first_true, refuse_wrapped
from arrowshape.engine.flow import Flow
from arrowshape.errors import RowError, TensorError
from arrowshape.kernels.copy.nest import Operation, Operator
from arrowshape.support.arrays import Array, DType
from arrowshape.types.shapes import Shape, long_axes
from arrowshape.verbs.operands import Operand, as_constant, both_valid, dtype_of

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


_MOST_FUSED_CONSTANTS = 1 << 12
_WEAK_TYPES: dict[str, type] = {"i": int, "u": int, "f": float}


def on_each_value(flow: Flow, verb: str, base: float = math.e) -> Flow:
    dtype = resolved_types(verb, flow.dtype)[-1]
    if (
        dtype == np.float16 != flow.dtype
    ):  # NumPy gives float16 for bytes, and exp(12) overflows it.
        dtype = np.dtype(np.float32)
        flow = flow.revised("bytes give float32")
    return flow.then(with_values(flow.column, dtype), OnEachValue(verb, dtype, base))


def on_each_pair(
    flow: Flow,
    verb: str,
    other: object,
    *,
    is_reflected: bool = False,
    lists_channels: bool = False,
) -> Flow:
    """If it `is_reflected`, the column is the right-hand side."""
    operand = Operand.beside(flow.column, other, lists_channels=lists_channels)
    given = dtype_of(other)
    is_weak = operand.constants is not None and as_constant(other).is_weak
    _, taken, dtype = resolved_types(
        verb, flow.dtype, _WEAK_TYPES.get(given.kind, given) if is_weak else given
    )
    is_reflected = is_reflected and verb not in ("add", "mul")
    action: Action | None = None
    if operand.constants is not None:
        constants = _in_type(verb, operand.constants, taken, dtype)
        operand = replace(operand, constants=constants)
        if not is_reflected:
            action = _fused(
                verb, operand.alignment.arranged(constants)[0], dtype, flow.column.shape
            )
    action = action or OnEachPair(verb, dtype, operand=operand, is_reflected=is_reflected)
    return flow.then(with_values(flow.column, dtype), action)


def _in_type(verb: str, values: Array, taken: DType, result: DType) -> Array:
    """Integers that are out of range stay as they are, since the result may yet fit."""
    if taken.kind in "iu" and values.dtype.kind in "iu":
        limits, low, high = np.iinfo(taken), int(values.min()), int(values.max())
        if verb.startswith("at_"):
            if high > limits.max if verb == "at_least" else low < limits.min:
                raise TensorError(f"The bound does not fit {taken}. Cast to a wider type first.")
            values = (
                values.clip(max(low, limits.min), None)
                if verb == "at_least"
                else values.clip(None, min(high, limits.max))
            )
        elif low < limits.min or high > limits.max:
            return values
    with np.errstate(over="ignore"):
        converted = values.astype(taken)
    is_lost = (np.isinf(converted) & np.isfinite(values)).any()
    if is_lost and result.kind == "f" and not verb.startswith("at_"):
        raise TensorError(f"The constant is too large for {taken}. Cast to a wider type first.")
    return converted


def _fused(verb: str, constants: Array, dtype: DType, shape: Shape) -> Convert | None:
    """Give the same work as part of the copy, where the kernel would give NumPy's very bits."""
    operator, varying = operator_of(verb), long_axes(constants.shape)
    if operator is None or dtype.kind != "f" or len(varying) > 1:
        return None
    if varying and shape[varying[0]] is None:
        return None  # Only the rows can show that the sizes agree.
    # Kernels are looked up by their constants, and -0.0 is equal to 0.0, and NaN to nothing.
    is_ordinary = np.isfinite(constants) & ((constants != 0) | ~np.signbit(constants))
    if constants.size > _MOST_FUSED_CONSTANTS or not is_ordinary.all():
        return None
    values = tuple(constants.ravel().tolist())
    if len(set(values)) == 1:
        return Convert(dtype, (Operation(operator, values[:1]),))
    return Convert(dtype, (Operation(operator, values),), varying[0])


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
            result[...] = values
            values = result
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
    operand: Operand = field(kw_only=True)
    is_reflected: bool = field(kw_only=True, default=False)

    @property
    def operands(self) -> tuple[int, ...]:
        return self.operand.operands

    def run_into(self, out: Array, rows: Stack, *others: Stack) -> Stack:
        other, ufunc = self.operand.along(rows.values, others), UFUNCS[self.verb]
        valid, result = both_valid(rows.valid, other.valid), out.reshape(rows.values.shape)
        left, right = (
            (other.values, rows.values) if self.is_reflected else (rows.values, other.values)
        )
        if self.dtype.kind not in "iu" or not result.size:
            return Stack(ufunc(left, right, out=result), valid)
        if ufunc is np.power:
            right = self._checked_exponents(right, valid)
        estimate = None
        if ufunc in _MAY_WRAP and not self._surely_fits(left, right):
            estimate = ufunc(left, right, dtype=np.float64 if result.itemsize > 2 else np.float32)
        # A constant that is out of range wraps here, and the result is still right if it fits.
        ufunc(left, right, out=result, dtype=self.dtype, casting="unsafe")
        if estimate is not None:
            refuse_wrapped(result, estimate, valid, self.verb)
        return Stack(result, valid)

    def terms(self, first: ColumnType, *others: ColumnType) -> list[Term] | None:
        alignment, constants = self.operand.alignment, self.operand.constants
        if (operator := operator_of(self.verb)) is None or self.is_reflected:
            return None
        if constants is not None:
            return [Term(operator, alignment.arranged(constants)[0])]
        is_alike = alignment.is_identity and others[0].shape == first.shape
        return [Term(operator, None)] if is_alike or set(others[0].shape) == {1} else None

    def _surely_fits(self, values: Array, other: Array) -> bool:
        """Try the extremes alone, in Python's own integers."""
        ours, theirs = (
            np.array([int(array.min()), int(array.max())], object) for array in (values, other)
        )
        if self.verb == "pow":
            return bool(theirs[1] < 64 and max(abs(ours)) ** theirs[1] <= np.iinfo(self.dtype).max)
        corners, limits = UFUNCS[self.verb].outer(ours, theirs), np.iinfo(self.dtype)
        return bool(limits.min <= corners.min() and corners.max() <= limits.max)

    def _checked_exponents(self, exponents: Array, valid: Array | None) -> Array:
        exponents = exponents if valid is None else np.where(valid, exponents, 0)
        if place := first_true((exponents < 0) | (exponents > np.iinfo(self.dtype).max)):
            raise RowError(
                f"is raised to the power {exponents[place]}, which {self.dtype} cannot do. Cast "
                'the values first, as in cast("float64").',
                place[0],
            )
        return exponents

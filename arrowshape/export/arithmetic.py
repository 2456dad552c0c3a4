"""Actions on each value. Bounds on the values show which integer results are sure to fit.

A pipeline refuses an integer that would wrap around, and a graph would not notice one. So each
value carries the range that it can have, and a step that might leave its type's range is refused at
export.
"""

from __future__ import annotations

import math
from typing import Any, cast

import numpy as np

from arrowshape.engine.actions import Convert
from arrowshape.errors import TensorError
from arrowshape.export.translation import EXACT_IN_FLOATS, of_size, require_fit, translated
from arrowshape.export.values import (
    BOOL,
    DOUBLE,
    INT64,
    SINGLE,
    Bounds,
    Value,
    nan_where,
    working_type,
)
from arrowshape.support.arrays import Array, DType
from arrowshape.verbs.math.operators import UFUNCS, OnEachPair, OnEachValue
from arrowshape.verbs.math.values import Quantization, RequireFit
from arrowshape.verbs.operands import Operand

_SHORT_AXIS = 16


@translated.register
def _convert(action: Convert, value: Value) -> Value:
    value = converted(value, action.dtype)
    for operator, constants in action.terms_for(value.ndim - 1):
        value = _on_floats(getattr(np, operator), value, constants)
    return value


@np.errstate(all="ignore")
def converted(value: Value, dtype: DType) -> Value:
    if dtype.kind in "iu":
        require_fit(value.bounds, dtype)
        value = _without_nan(value, f"NaN cannot be cast to {dtype}")
    if dtype == BOOL:
        # Runtimes differ in what a cast makes of NaN.
        return cast(Value, value != 0) if value.may_hold_nan else value.astype(BOOL)
    bounds = np.array(value.bounds, value.dtype).astype(dtype)
    return value.astype(dtype).within(Bounds.around(bounds), is_free_of_nan=not value.may_hold_nan)


def ordered(value: Value) -> Value:
    """Graphs compare integers as int64."""
    if value.dtype == np.uint64:
        require_fit(value.bounds, INT64)
        return value.astype(INT64).within(value.bounds)
    return value


@translated.register
def _on_each_value(action: OnEachValue, value: Value) -> Value:
    if action.verb == "abs":
        bounds = Bounds(0, value.bounds.magnitude)
        if value.dtype.kind == "i":
            require_fit(bounds, value.dtype)
        return value if value.dtype.kind in "ub" else abs(value).within(bounds)
    floats: Any = value.astype(action.dtype).astype(working_type(action.dtype))
    if action.verb == "log":
        result = np.log(floats) / math.log(action.base)
    else:
        result = floats.made("Sigmoid" if action.verb == "sigmoid" else "Exp")
    kept: Value = keeping_nan(value, result).astype(action.dtype)
    return kept.within(Bounds(0, 1) if action.verb == "sigmoid" else None)


def keeping_nan(given: Value, result: Value) -> Any:
    if not given.may_hold_nan:
        return result
    return nan_where(np.isnan(given), result).within(result.known_bounds)


@translated.register
def _on_each_pair(action: OnEachPair, value: Value) -> Any:
    ufunc, dtype = UFUNCS[action.verb], action.dtype
    value, constants = laid_along(action.operand, value)
    if dtype.kind == "f" and ufunc is np.power:
        return value.astype(dtype) ** constants.astype(dtype)
    if dtype.kind == "f":
        return _on_floats(ufunc, converted(value, dtype), constants.astype(dtype))
    if dtype == BOOL:
        if constants.dtype == np.uint64:
            require_fit(Bounds.around(constants), INT64)
        return ufunc(ordered(value), _as_compared(ufunc, constants, value.dtype))
    theirs = Bounds.around(constants.min(), constants.max())
    if ufunc is np.power:
        return _integer_power(value, constants, theirs, dtype)
    corners = ufunc.outer(np.array(value.bounds, object), np.array(theirs, object))
    require_fit(bounds := Bounds.around(corners), dtype)
    if ufunc in (np.maximum, np.minimum):
        return _clipped(ufunc, value.astype(dtype), constants.astype(dtype)).within(bounds)
    # A step on the way may wrap, and the result is still right, since it fits.
    return ufunc(value.astype(dtype), constants.astype(dtype)).within(bounds)


@np.errstate(over="ignore")
def _as_compared(ufunc: np.ufunc, constants: Array, own: DType) -> Array:
    """Give float32 constants that compare just as wider ones do, if float32 holds the values."""
    if not np.can_cast(own, SINGLE) or np.result_type(own, constants.dtype) != DOUBLE:
        return constants
    nearest = constants.astype(SINGLE)
    if ufunc in (np.equal, np.not_equal):
        return np.where(nearest == constants, nearest, np.float32("nan"))
    if ufunc in (np.greater, np.less_equal):
        return np.where(nearest > constants, np.nextafter(nearest, -np.inf), nearest)
    return np.where(nearest < constants, np.nextafter(nearest, np.inf), nearest)


def _clipped(ufunc: np.ufunc, value: Value, bound: Array) -> Any:
    if value.dtype == np.uint64:
        return value.made("Max" if ufunc is np.maximum else "Min", bound)
    return ufunc(value, bound)


def _integer_power(value: Value, exponents: Array, theirs: Bounds, dtype: DType) -> Any:
    if theirs.low < 0:
        raise TensorError('An integer takes no negative power. Use cast("float64") first.')
    largest = max(value.bounds.magnitude, 1) ** min(theirs.high, 64) if theirs.high else 1
    bounds = Bounds(-largest if value.bounds.low < 0 else 0, min(largest, 2**200))
    require_fit(Bounds(max(bounds.low, -(2**200)), bounds.high), dtype, EXACT_IN_FLOATS)
    work = SINGLE if largest <= 1 << 16 else DOUBLE  # Runtimes' powers lose the last few bits.
    powers: Any = value.astype(work) ** exponents.astype(work)
    return np.rint(powers).astype(dtype).within(bounds)


@np.errstate(all="ignore")
def _on_floats(ufunc: np.ufunc, value: Value, constants: Any) -> Value:
    theirs = np.array([constants.min(), constants.max()])
    corners = ufunc.outer(np.array(value.bounds, value.dtype), theirs)
    is_unbounded = ufunc is np.divide and theirs[0] <= 0 <= theirs[1]
    result: Value = ufunc(value, _in_long_runs(constants, value))
    if ufunc in (np.maximum, np.minimum):
        result = keeping_nan(value, result)
    is_finite = not (value.may_hold_nan or is_unbounded) and bool(np.isfinite(corners).all())
    return result.within(None if is_unbounded else Bounds.around(corners), is_free_of_nan=is_finite)


def _in_long_runs(constants: Array, value: Value) -> Any:
    """A runtime is slow to repeat a short last axis, so repeat it once along the axis before."""
    is_short = constants.ndim and 1 < constants.shape[-1] < _SHORT_AXIS and value.ndim > 2
    if not is_short or constants.size > constants.shape[-1]:
        return constants
    return value.beside(constants.ravel()).broadcast_to(value.shape[-2:])


def laid_along(operand: Operand, value: Value) -> tuple[Value, Array]:
    """Give the constants ready to broadcast, and the value checked against their sizes."""
    assert operand.constants is not None
    constants = operand.alignment.arranged(operand.constants)
    for axis, size in enumerate(constants.shape[1:]):
        if size > 1 or not operand.alignment.stretches[axis]:
            value = of_size(value, axis, size, "the constants")
    return value, constants


@translated.register
def _quantization(action: Quantization, value: Value) -> Any:
    """`QuantizeLinear` has fewer types, and runtimes multiply by the scale's inverse."""
    value, scale = laid_along(action.scale, value)
    value, zero_point = laid_along(action.zero_point, value)
    work, limits = np.result_type(value.dtype, SINGLE), Bounds.of(action.dtype)
    value = _without_nan(value, "NaN has no quantised value")
    levels: Any = np.rint(value.astype(work) / scale.astype(work))
    levels = levels.astype(DOUBLE if action.dtype.itemsize > 2 else work)
    if zero_point.any():
        levels = levels + zero_point.astype(levels.dtype)
    return np.minimum(np.maximum(levels, limits.low), limits.high).astype(action.dtype)


@translated.register
def _require_fit(action: RequireFit, value: Any) -> Any:
    dtype = action.dtype
    if dtype.kind == "f":
        # A runtime may keep a wider type than it is told, so the cast itself would not show this.
        limits, magnitudes = np.finfo(dtype), abs(value.astype(np.result_type(value.dtype, SINGLE)))
        overflow = (float(limits.max) + 2.0**limits.maxexp) / 2
        is_lost = (magnitudes >= overflow) & (magnitudes < math.inf)
        return value.unless(is_lost, f"A value would be infinite as {dtype}")
    kept = value != 0 if dtype == BOOL else np.floor(value)
    return value.unless(kept != value, f"A value would be truncated as {dtype}")


def _without_nan(value: Value, reason: str) -> Value:
    return value.unless(value.may_hold_nan and np.isnan(value), reason)

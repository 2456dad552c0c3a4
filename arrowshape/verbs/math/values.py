"""Change the values' type or scale."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, TypeAlias

import numpy as np

from arrowshape.columns.groups import Stack
from arrowshape.columns.results import numbers_of
from arrowshape.engine.actions import Action, Convert, first_true
from arrowshape.engine.flow import Flow
from arrowshape.errors import RowError, TensorError, prefixed, quoted
from arrowshape.support.arrays import Array, DType
from arrowshape.types.value_types import NUMPY_TYPES, ValueTypeLike
from arrowshape.verbs.arguments import NumberType, number_type
from arrowshape.verbs.declaring import Arguments, verb, verb_with
from arrowshape.verbs.math.operators import on_each_pair
from arrowshape.verbs.operands import Constant, Given, Operand, both_valid, dtype_of, vector_operand


def _float_type(value: object, what: str) -> str:
    name = number_type(value, what)
    if np.dtype(name).kind != "f":
        raise TensorError(
            f"{what} must be float16, float32 or float64, not {name}. Use cast({name!r}) "
            "afterwards."
        )
    return name


def _numbers(kinds: str, wanted: str, value: object, what: str) -> object:
    given = vector_operand(value, what)
    if not isinstance(given, Constant):
        return given
    if given.dtype.kind not in kinds or not np.isfinite(given.values).all():
        raise TensorError(
            f"{what} must be {wanted}, or a list or a dict of them, not {quoted(value)}."
        )
    # -0.0 equals 0.0, so it must act alike too.
    return given.holding(given.values.astype(np.float64 if "f" in kinds else np.int64) + 0)


Real: TypeAlias = Annotated[Given, partial(_numbers, "iuf", "a finite number")]
Whole: TypeAlias = Annotated[Given, partial(_numbers, "iu", "an integer")]


@verb
def cast(flow: Flow, /, value_type: NumberType) -> Flow:
    """Convert the values, as Polars does. Floats truncate to integers.

    NaN, or a value out of range, that would become an integer is an error.

    Parameters
    ----------
    value_type
        An integer, float or bool type.

    Examples
    --------
    >>> images.tensor.cast("float16").dtype
    tensor[f16, 4x6x3, HWC, RGB]
    """
    spec = replace(flow.spec, value_type=value_type)
    numbers_of(flow.column)
    return flow.then(spec, Convert(NUMPY_TYPES[spec.value_type]))


def cast_exactly(
    flow: Flow,
    value_type: ValueTypeLike,
    fix: str = "Round or scale the values, or cast them yourself.",
) -> Flow:
    """Make a cast that nobody wrote. It may round a float, and change no other value."""
    own, dtype = flow.dtype, np.dtype(number_type(value_type, "The value type"))
    if dtype.kind == "f":
        largest = np.finfo(own).max if own.kind == "f" else 2 ** (8 * own.itemsize)
        is_safe = float(largest) <= float(np.finfo(dtype).max)
    else:  # The conversion itself checks an integer's range.
        is_safe = own == dtype or (own.kind != "f" and dtype.kind != "b")
    return cast(flow if is_safe else flow.then(flow.spec, RequireFit(dtype, fix)), dtype)


def _fits_the_type(arguments: Arguments) -> None:
    value_type = arguments["value_type"]
    for name, given in arguments.items():
        with np.errstate(all="ignore"):
            held = given.values.astype(value_type) if isinstance(given, Constant) else np.ones(1)
        if not np.isfinite(held).all():
            raise TensorError(f"{name} is too large for {value_type}. Choose a wider value_type.")
        if name == "std" and not held.all():
            raise TensorError(
                f"std is zero, as {value_type}, and the values are divided by it. Use 1 to leave a "
                "channel unscaled."
            )


@verb_with(check=_fits_the_type)
def normalize(
    flow: Flow,
    /,
    *,
    scale: Real = 1,
    mean: Real = 0,
    std: Real = 1,
    value_type: Annotated[ValueTypeLike, _float_type] = "float32",
) -> Flow:
    """Compute ``(x * scale - mean) / std``, in that order. A `std` of zero is an error.

    Parameters
    ----------
    scale
        What every value is multiplied by first.
    mean
        A number, a dict by label, an operand column, or a list with a number for each channel, or
        for each place of a vector.
    std
        The same.
    value_type
        A float type.

    Examples
    --------
    >>> images.tensor.normalize(mean={"B": 104, "G": 117, "R": 123}).dtype
    tensor[f32, 4x6x3, HWC, RGB]
    """
    dtype, start = np.dtype(_float_type(value_type, "value_type")), flow
    # Narrowing first would lose the very digits that are left once the mean is gone.
    flow = widened = cast(flow, np.result_type(flow.dtype, dtype))
    for name, operator, given, neutral in (
        ("scale", "mul", scale, 1),
        ("mean", "sub", mean, 0),
        ("std", "truediv", std, 1),
    ):
        with prefixed(name):
            operand = Operand.beside(flow.column, given, lists_channels=True)
            if operand.constants is None and name == "std":
                flow = flow.then(flow.spec, RequireDivisor(operand))
            if operand.constants is None or (operand.constants != neutral).any():
                flow = on_each_pair(flow, operator, given, lists_channels=True)
    if flow is widened:
        return cast(start, dtype)
    return flow if flow.dtype == dtype else cast(flow, dtype).revised("normalize narrows last")


def _fits_the_levels(arguments: Arguments) -> None:
    scale, zero_point, value_type = arguments.values()
    dtype, singles = np.dtype(value_type), np.finfo("f4")
    if dtype.kind not in "iu" or dtype.itemsize > 4:
        raise TensorError(f"value_type must be an integer of 8, 16 or 32 bits, not {dtype}.")
    if isinstance(scale, Constant):
        least, most = scale.values.min(), scale.values.max()
        if least < float(singles.tiny) or most > float(singles.max):
            raise TensorError(f"scale must be positive, and fit a float32, not {scale}.")
    if (
        isinstance(zero_point, Constant)
        and (zero_point.values.astype(dtype) != zero_point.values).any()
    ):
        raise TensorError(f"zero_point={zero_point} is not a {dtype}. Give one that is.")


@verb_with(check=_fits_the_levels)
def quantize(
    flow: Flow, /, scale: Real, *, zero_point: Whole = 0, value_type: NumberType = "int8"
) -> Flow:
    """Compute ``round(x / scale) + zero_point``, as ONNX's QuantizeLinear does.

    It rounds half to even, and saturates. NaN is an error.

    Parameters
    ----------
    scale
        The real value of one level, given as `normalize`'s `mean` is.
    zero_point
        The level that stands for zero, given likewise.
    value_type
        An integer type of at most 32 bits.

    Examples
    --------
    >>> pl.Series(np.array([[0.25, 0.75, 99]])).tensor.quantize(0.5).to_list()
    [[0, 2, 127]]
    """
    result = replace(flow.spec, value_type=value_type)
    numbers_of(flow.column)
    if dtype_of(zero_point).kind not in "iu":
        raise TensorError("zero_point must hold integers. Round and cast it.")
    operands = [
        Operand.beside(flow.column, given, lists_channels=True) for given in (scale, zero_point)
    ]
    return flow.then(result, Quantization(operands[0], operands[1], NUMPY_TYPES[result.value_type]))


@dataclass(frozen=True)
class RequireDivisor(Action):
    divisor: Operand

    @property
    def operands(self) -> tuple[int, ...]:
        return self.divisor.operands

    def run(self, rows: Stack, *others: Stack) -> Stack:
        _refuse(others[0].values == 0, others[0], "is its std. Give a least one first, with clip.")
        return rows


@dataclass(frozen=True)
class Quantization(Action):
    """ONNX's QuantizeLinear."""

    scale: Operand
    zero_point: Operand
    dtype: DType

    @property
    def operands(self) -> tuple[int, ...]:
        return self.scale.operands + self.zero_point.operands

    def run(self, rows: Stack, *others: Stack) -> Stack:
        values, limits = rows.values, np.iinfo(self.dtype)
        if self.scale.operands:
            _refuse(~(others[0].values > 0), others[0], "is its scale. Give a positive one.")
        scale = self.scale.along(values, others)
        zero_point = self.zero_point.along(values, others[-1:])
        valid = both_valid(rows.valid, both_valid(scale.valid, zero_point.valid))
        rows, work = Stack(values, valid), np.result_type(values.dtype, np.float32)
        levels = np.divide(values, scale.values.astype(work), dtype=work)
        np.rint(levels, out=levels)
        if self.dtype.itemsize > 2:
            levels = levels.astype(np.float64)  # float32 cannot hold the limits.
        if zero_point.values.any():
            levels += zero_point.values.astype(levels.dtype)
        np.clip(levels, limits.min, limits.max, out=levels)
        if levels.size and np.isnan(levels.max()):
            _refuse(np.isnan(levels), rows, "has no quantised value. Replace it first.")
        return Stack(levels.astype(self.dtype), valid)


@dataclass(frozen=True)
class RequireFit(Action):
    """Stop a value that a cast would truncate, or make infinite."""

    dtype: DType
    fix: str

    def run(self, rows: Stack) -> Stack:
        values = rows.values
        if self.dtype.kind != "f":
            whole = values != 0 if self.dtype.kind == "b" else np.trunc(values)
            _refuse(whole != values, rows, f"{self.dtype} would truncate. {self.fix}")
            return rows
        largest = max(values.max(initial=0), -float(values.min(initial=0)))
        if not largest <= np.finfo(self.dtype).max:  # NaN could hide a larger value.
            is_lost = np.isinf(values.astype(self.dtype)) & np.isfinite(values)
            _refuse(is_lost, rows, f"would be infinite as {self.dtype}. {self.fix}")
        return rows


def _refuse(wrong: Array, rows: Stack, reason: str) -> None:
    if rows.valid is not None:
        wrong &= rows.valid
    if place := first_true(wrong):
        raise RowError(f"holds {rows.values[place]:g}, which {reason}", place[0])

"""Change the values' type or scale."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from arrowshape.columns.groups import Stack
from arrowshape.engine.actions import Action, Convert, Revised, first_marked
from arrowshape.engine.steps import ByName, Lowered, Step, argument, by_name, dtype_of
from arrowshape.errors import RowError, TensorError, shown
from arrowshape.kernels.copy.nest import Operation, Operator
from arrowshape.support import parsing
from arrowshape.support.arrays import Array, DType
from arrowshape.types import value_types
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import NUMPY_TYPES, ValueTypeLike
from arrowshape.verbs.base import Extensible, PerChannel, Result
from arrowshape.verbs.layout.moves import label_indices

Constants = float | tuple[float, ...] | ByName


class ValueVerbs(Extensible[Result]):
    __slots__ = ()

    def cast(self, value_type: ValueTypeLike) -> Result:
        """Convert the values, as Polars does. Floats truncate to integers.

        It returns a copy in the new type, or the column itself if it has that type. It refuses NaN
        or an out-of-range value that would become an integer, except under a null.

        Parameters
        ----------
        value_type
            An integer, float or bool type.

        Examples
        --------
        >>> images.tensor.cast("float16").dtype
        tensor[f16, 4x6x3, HWC, RGB]
        """
        return self._extended(Cast.of(value_type=value_type))

    def normalize(
        self,
        *,
        scale: float = 1,
        mean: PerChannel = 0,
        std: PerChannel = 1,
        value_type: ValueTypeLike = "float32",
    ) -> Result:
        """Compute ``(x * scale - mean) / std``, in that order.

        It returns the same shape in `value_type`. It refuses a `std` of zero, and constants that do
        not match the channels or do not fit that type.

        Parameters
        ----------
        scale
            What every value is multiplied by first.
        mean
            A number, a number for each channel, or a dict by label.
        std
            The same.
        value_type
            A float type.

        Examples
        --------
        >>> images.tensor.normalize(mean={"B": 104, "G": 117, "R": 123}).dtype
        tensor[f32, 4x6x3, HWC, RGB]
        """
        return self._extended(Normalize.of(scale=scale, mean=mean, std=std, value_type=value_type))

    def quantize(
        self, scale: float, *, zero_point: int = 0, value_type: ValueTypeLike = "int8"
    ) -> Result:
        """Compute ``round(x / scale) + zero_point``, as ONNX's QuantizeLinear does.

        It rounds half to even, and saturates. It returns the same shape in `value_type`. It refuses
        NaN, a scale that is not positive, and a zero point outside the type.

        Parameters
        ----------
        scale
            The real value of one level.
        zero_point
            The level that stands for zero.
        value_type
            An integer type of at most 32 bits.

        Examples
        --------
        >>> pl.Series(np.array([[0.25, 0.75, 99]])).tensor.quantize(0.5).to_list()
        [[0, 2, 127]]
        """
        step = Quantize.of(scale=scale, zero_point=zero_point, value_type=value_type)
        return self._extended(step)


def _number_type(value: object, what: str) -> str:
    value_type = value_types.parse(value, what)
    if value_type not in NUMPY_TYPES:
        raise TensorError(f"{what} must be an integer, a float or bool, not {value_type}.")
    return value_types.long_name(value_type)


def _float_type(value: object, what: str) -> str:
    name = _number_type(value, what)
    if np.dtype(name).kind != "f":
        raise TensorError(
            f"{what} must be float16, float32 or float64, not {name}. Use cast({name!r}) "
            f"afterwards."
        )
    return name


def _constants(value: object, what: str) -> Constants:
    if isinstance(value, Mapping) and value:
        return cast(ByName, by_name(parsing.number)(value, what))
    if parsing.is_list(value):
        return tuple(
            parsing.number(item, f"each item of {what}") for item in parsing.items(value, what)
        )
    return parsing.number(value, what)


def _listed(constants: Constants) -> Array:
    return np.atleast_1d(
        list(dict(constants).values()) if isinstance(constants, ByName) else np.array(constants)
    )


def _with_type(spec: TensorSpec, value_type: str) -> TensorSpec:
    dtype_of(spec)
    return replace(spec, value_type=value_type)


@dataclass(frozen=True)
class Cast(Step):
    verb = "cast"
    takes_variable_sizes = True
    value_type: str = argument(_number_type)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        return _with_type(spec, self.value_type), [Convert(np.dtype(self.value_type))]


@dataclass(frozen=True)
class Normalize(Step):
    verb = "normalize"
    takes_variable_sizes = True
    scale: float = argument(parsing.number, 1.0, keyword=True)
    mean: Constants = argument(_constants, 0.0, keyword=True)
    std: Constants = argument(_constants, 1.0, keyword=True)
    value_type: str = argument(_float_type, "float32", keyword=True)

    def __post_init__(self) -> None:
        for name in ("scale", "mean", "std"):
            with np.errstate(all="ignore"):
                held = np.array(_listed(getattr(self, name)), self.value_type)
            if not np.isfinite(held).all():
                raise TensorError(
                    f"{name} is too large for {self.value_type}. Choose a wider value_type."
                )
            if name == "std" and not held.all():
                raise TensorError(
                    f"std is zero, as {self.value_type}, and the values are divided by it. Use 1 "
                    f"to leave a channel unscaled."
                )

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        result = _with_type(spec, self.value_type)
        terms: list[tuple[Operator, str, float]] = [
            ("multiply", "scale", 1),
            ("subtract", "mean", 0),
            ("divide", "std", 1),
        ]
        operations = []
        for operator, name, neutral in terms:
            constants = _per_channel(getattr(self, name), name, spec)
            if set(constants) != {neutral}:
                operations.append(
                    Operation(operator, constants[:1] if len(set(constants)) == 1 else constants)
                )
        varies = any(len(operation.constants) > 1 for operation in operations)
        axis, dtype = spec.channel_axis if varies else None, np.dtype(self.value_type)
        wide = np.result_type(dtype_of(spec), dtype)
        if wide == dtype or not operations:
            return result, [Convert(dtype, tuple(operations), axis)]
        # Narrowing first would lose the very digits that are left once the mean is gone.
        narrowing = [Convert(dtype), Revised("normalize narrows last")]
        return result, [Convert(wide, tuple(operations), axis), *narrowing]


@dataclass(frozen=True)
class Quantize(Step):
    verb = "quantize"
    takes_variable_sizes = True
    scale: float = argument(parsing.number)
    zero_point: int = argument(parsing.integer, 0, keyword=True)
    value_type: str = argument(_number_type, "int8", keyword=True)

    def __post_init__(self) -> None:
        dtype = np.dtype(self.value_type)
        if dtype.kind not in "iu" or dtype.itemsize > 4:
            raise TensorError(f"value_type must be an integer of 8, 16 or 32 bits, not {dtype}.")
        if not float(np.finfo("f4").tiny) <= self.scale <= float(np.finfo("f4").max):
            raise TensorError(f"scale must be positive, and fit a float32, not {self.scale}.")
        if not np.iinfo(dtype).min <= self.zero_point <= np.iinfo(dtype).max:
            raise TensorError(f"zero_point={self.zero_point} is not a {dtype}. Give one that is.")

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        action = Quantization(self.scale, self.zero_point, np.dtype(self.value_type))
        return _with_type(spec, self.value_type), [action]


def filler(value: object, what: str) -> float:
    """Read a number as it is given. Its fit to a column's type is judged later."""
    plain = value.item() if isinstance(value, np.generic) else value
    if not isinstance(plain, int | float) or (isinstance(plain, int) and plain.bit_length() > 64):
        raise TensorError(f"{what} must be a number or a bool, not {shown(value)}.")
    # One object for every NaN, so that steps that hold it are equal.
    return math.nan if math.isnan(plain) else plain + 0.0 if isinstance(plain, float) else plain


def _per_channel(given: Constants, name: str, spec: TensorSpec) -> tuple[float, ...]:
    if isinstance(given, float):
        return (given,)
    if spec.channel_axis is None:
        raise TensorError(
            f"{name} has a value for each channel, but no axis is named C, channel or channels. "
            "Name it with retype(dims=...), or give one number."
        )
    count = spec.shape[spec.channel_axis] or "a variable number of"
    if not isinstance(given, ByName):
        if len(given) != count:
            raise TensorError(
                f"{name} has {len(given)} values for {count} channels. Give one for each, or one "
                "number."
            )
        return tuple(given)
    if spec.channels is None:
        raise TensorError(
            f"{name} goes by label, but the channels have none. Label them with "
            f"retype(channels=...), or give a list."
        )
    indices = label_indices([label for label, _ in given], spec.channels)
    values = {spec.channels[index]: value for index, (_, value) in zip(indices, given, strict=True)}
    if missing := [label for label in spec.channels if label not in values]:
        raise TensorError(
            f"{name} has no value for the channel {shown(missing[0])}. Give one for each."
        )
    if len(values) < len(given):
        raise TensorError(f"{name} gives a channel twice, in different cases. Give each once.")
    return tuple(values[label] for label in spec.channels)


@dataclass(frozen=True)
class Quantization(Action):
    """ONNX's QuantizeLinear."""

    scale: float
    zero_point: int
    dtype: DType

    def run(self, rows: Stack) -> Stack:
        values, valid = rows
        limits = np.iinfo(self.dtype)
        work = np.result_type(values.dtype, np.float32)
        levels = np.divide(values, self.scale, dtype=work)
        np.rint(levels, out=levels)
        if self.dtype.itemsize > 2:
            levels = levels.astype(np.float64)  # float32 cannot hold the limits.
        if self.zero_point:
            levels += self.zero_point
        np.clip(levels, limits.min, limits.max, out=levels)
        if levels.size and np.isnan(levels.max()):
            _refuse(np.isnan(levels), rows, "has no quantised value. Replace it first.")
        return Stack(levels.astype(self.dtype), valid)


@dataclass(frozen=True)
class ExactCast(Step):
    """A cast that nobody wrote. It may round a float, and change no other value."""

    verb = "cast"
    is_saved = False
    takes_variable_sizes = True
    value_type: str = argument(_number_type)
    fix: str = argument(parsing.name, "Round or scale the values, or cast them yourself.")

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        own, dtype = dtype_of(spec), np.dtype(self.value_type)
        if dtype.kind == "f":
            largest = np.finfo(own).max if own.kind == "f" else 2 ** (8 * own.itemsize)
            is_safe = float(largest) <= float(np.finfo(dtype).max)
        else:  # The conversion itself checks an integer's range.
            is_safe = own == dtype or (own.kind != "f" and dtype.kind != "b")
        checks = [] if is_safe else [RequireFit(dtype, self.fix)]
        return _with_type(spec, self.value_type), [*checks, Convert(dtype)]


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
        elif (
            not max(values.max(initial=0), -float(values.min(initial=0)))
            <= np.finfo(self.dtype).max
        ):
            is_lost = np.isinf(values.astype(self.dtype)) & np.isfinite(values)
            _refuse(is_lost, rows, f"would be infinite as {self.dtype}. {self.fix}")
        return rows


def _refuse(wrong: Array, rows: Stack, reason: str) -> None:
    if rows.valid is not None:
        wrong &= rows.valid
    if place := first_marked(wrong):
        raise RowError(f"holds {rows.values[place]:g}, which {reason}", place[0])

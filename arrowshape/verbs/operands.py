"""The other side of a verb such as `add`: constants, or another column.

An argument is parsed to a `Constant` or a `GivenColumn`. Constants stay in their step, so they can
be compared, hashed and saved. A column is taken out and travels beside the steps, and a
`ColumnOperand` marks its place. Once types are known, either becomes an `Operand`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from arrowshape.columns.chunks import Column
from arrowshape.columns.groups import Stack
from arrowshape.columns.recognize import column_type
from arrowshape.columns.results import numbers_of
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.plain import Scalars
from arrowshape.engine.steps import ColumnOperand
from arrowshape.errors import TensorError, quoted
from arrowshape.support import parsing
from arrowshape.support.arrays import Array, DType
from arrowshape.support.limits import MAX_ITEMS, MAX_RANK
from arrowshape.support.parsing import Parser
from arrowshape.types import value_types
from arrowshape.types.shapes import shape_text
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import ARROW_TYPES, NUMPY_TYPES
from arrowshape.verbs.alignment import Alignment
from arrowshape.verbs.arguments import Listed

_LISTED_VALUES = 8
SERIES_IS_AMBIGUOUS = (
    "A Series of plain numbers could be one vector, or a value for each row. Pass "
    "series.to_numpy() for a vector, or pl.lit(series) for a column."
)


@dataclass(frozen=True, eq=False)
class GivenColumn:
    """An argument that is a column, or names one."""

    column: pl.Expr | Column | str
    could_be_a_vector: bool = False
    name: str | None = None


@dataclass(frozen=True, repr=False)
class Constant:
    data: bytes
    shape: tuple[int, ...]
    dtype: DType
    is_weak: bool
    """Python's own numbers, alone or in lists, take the column's precision, as in NumPy."""
    labels: tuple[str, ...] = ()
    """The channel of each value, if they were given as a dict."""

    @classmethod
    def of(cls, value: object, what: str = "value") -> Constant:
        labels: tuple[str, ...] = ()
        value, dtype = _without_labels(value, what), None
        if isinstance(value, Mapping) and value.keys() == {"value_type", "values"}:
            dtype = NUMPY_TYPES.get(value_types.parse(value["value_type"]), np.dtype(object))
            value = value["values"]
        if isinstance(value, Mapping):
            labels = tuple(sorted(parsing.name(key, f"each label in {what}") for key in value))
            value = [value[label] for label in labels]
        if isinstance(value, Column):
            listed = parsing.items(value, what)
            value = np.array(
                listed, None if None in listed else NUMPY_TYPES.get(column_type(value).value_type)
            )
        _check_count(value, what)
        first = value[0] if isinstance(value, list | tuple) and value else value
        is_weak = dtype is None and not isinstance(first, np.ndarray | np.generic)
        try:
            with np.errstate(over="ignore"):
                array = np.array(value, dtype)
        except (ValueError, TypeError, OverflowError):
            array = np.array(None)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        is_numbers = array.dtype in ARROW_TYPES and array.size and not np.ma.is_masked(value)
        if not is_numbers or (labels and array.ndim != 1):
            raise TensorError(
                f"{what} must be a number, a list or an array of numbers, a dict of numbers by "
                f"channel label, or an operand column, not {quoted(value)}."
            )
        return cls(array.tobytes(), array.shape, array.dtype, is_weak, labels)

    @property
    def values(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)

    @property
    def nbytes(self) -> int:
        return len(self.data)

    @property
    def spec(self) -> TensorSpec | None:
        names = ("C", self.labels) if self.labels else ()
        return TensorSpec(self.dtype, self.shape, *names) if self.shape else None

    def holding(self, values: Array) -> Constant:
        """Give other values of the same shape, as Python's own numbers."""
        return replace(self, data=values.tobytes(), dtype=values.dtype, is_weak=True)

    def saved(self) -> object:
        values = self.values.tolist()
        values = dict(zip(self.labels, values, strict=True)) if self.labels else values
        return values if self.is_weak else {"value_type": self.dtype.name, "values": values}

    def __repr__(self) -> str:
        if math.prod(self.shape) > _LISTED_VALUES:
            return f"<{shape_text(self.shape)} of {self.dtype}>"
        return repr(self.saved() if self.is_weak else self.values.tolist())


def operand(value: object, what: str) -> Constant | GivenColumn:
    """For arithmetic, where plain numbers in a Series are a value for each row."""
    if isinstance(value, pl.Expr | str | Column):
        return GivenColumn(value, could_be_a_vector=_is_plain_series(value))
    return Constant.of(value, what)


def vector_operand(value: object, what: str) -> Constant | GivenColumn:
    """For verbs on vectors, where plain numbers in a Series are one vector."""
    return Constant.of(value, what) if _is_plain_series(value) else operand(value, what)


def or_column(parser: Parser) -> Parser:
    def parse(value: object, what: str) -> object:
        return (
            GivenColumn(value) if isinstance(value, pl.Expr | str | Column) else parser(value, what)
        )

    return parse


Given: TypeAlias = float | Sequence[Any] | Mapping[str, float] | Listed | pl.Expr | str
Other: TypeAlias = Annotated[Given, operand]
WholeRows: TypeAlias = Annotated[Given, vector_operand]


@dataclass(frozen=True, eq=False)
class Operand:
    """An operand as an action holds it: laid along the column's axes."""

    alignment: Alignment
    constants: Array | None
    """As one row."""
    operands: tuple[int, ...] = ()
    """The operand column, where there are no constants."""

    @classmethod
    def beside(cls, column: ColumnType, given: object, *, lists_channels: bool = False) -> Operand:
        """With `lists_channels`, a flat list is a value for each channel, wherever those lie."""
        if isinstance(given, ColumnOperand):
            numbers_of(given.column)
            return cls(_alignment(column, given.column.stored), None, (given.index,))
        constant = as_constant(given)
        other, spec = constant.spec, column.stored
        if constant.labels and not (spec and spec.channels):
            raise TensorError(
                "A dict goes by channel label, but the channels have none. Label them with "
                "retype(channels=...), or give a list."
            )
        if lists_channels and spec and other and len(other.shape) == 1 and not constant.labels:
            other = _along_channels(other, spec)
        return cls(_alignment(column, other), np.atleast_1d(constant.values)[None])

    def along(self, values: Array, others: Sequence[Stack]) -> Stack:
        """Give it ready to broadcast against `values`. It is the first of `others`, if a column."""
        other, valid = others[0] if self.constants is None else Stack(self.constants)
        other = self.alignment.arranged(other)
        self.alignment.check(values, other)
        if valid is not None:
            valid = np.broadcast_to(self.alignment.arranged(valid), values.shape)
        return Stack(other, valid)


def as_constant(given: object) -> Constant:
    return given if isinstance(given, Constant) else Constant.of(given)


def dtype_of(given: object) -> DType:
    return (
        numbers_of(given.column) if isinstance(given, ColumnOperand) else as_constant(given).dtype
    )


def spec_of_operand(given: object) -> TensorSpec | None:
    return given.column.stored if isinstance(given, ColumnOperand) else as_constant(given).spec


def check_plain_integers(given: Iterable[object], what: str) -> list[ColumnOperand]:
    """Give those that are operand columns."""
    columns = [value for value in given if isinstance(value, ColumnOperand)]
    for other in (column.column for column in columns):
        if not isinstance(other.storage, Scalars) or not pa.types.is_integer(other.value_type):
            raise TensorError(
                f"{what} must be a plain column of integers, not {other}. Round and cast it, as in "
                ".round().cast(pl.Int64)."
            )
    return columns


def both_valid(first: Any, second: Any) -> Any:
    """Join two masks, of which `None` is all true."""
    return second if first is None else first if second is None else first & second


def _along_channels(values: TensorSpec, spec: TensorSpec) -> TensorSpec:
    axis = spec.channel_axis
    if axis is None and len(spec.shape) > 1:
        raise TensorError(
            "A list has a value for each channel, but no axis is named C, channel or channels. "
            "Name it with retype(dims=...), or give one number."
        )
    if (count := spec.shape[axis or 0]) != values.size and (count or axis is not None):
        raise TensorError(
            f"A list has {values.size} values for {count or 'a variable number of'} "
            f"{'places' if axis is None else 'channels'}. Give one for each, or one number."
        )
    return values if axis is None else replace(values, dims=("C",))


def _alignment(column: ColumnType, other: TensorSpec | None) -> Alignment:
    if other is None:
        return Alignment.of_one_value(len(column.shape))
    if column.stored is None:
        raise TensorError(
            f"This column has one number a row, and so must the other side, but it is {other}. "
            "The result has this side's shape, so swap the sides."
        )
    return Alignment.between(column.stored, other)


def _is_plain_series(value: object) -> bool:
    return isinstance(value, Column) and isinstance(column_type(value).storage, Scalars)


def _check_count(value: Any, what: str) -> None:
    """Refuse a huge range, or lists that repeat one another, before NumPy expands them."""
    count = 1
    for _ in range(MAX_RANK):
        if not isinstance(value, Sequence) or isinstance(value, str) or not value:
            break
        count *= len(value[: MAX_ITEMS + 1] if isinstance(value, range) else value)
        value = value[0]
    if count > MAX_ITEMS:
        raise TensorError(f"{what} passes the limit of {MAX_ITEMS:,} items. Give a NumPy array.")


def _without_labels(value: Any, what: str) -> object:
    """NumPy would drop the labels of pandas and xarray, and meet their values by position."""
    if type(value).__module__.partition(".")[0] not in ("pandas", "xarray"):
        return value
    if type(value).__name__ == "Series" and value.index.is_unique:
        if all(isinstance(label, str) for label in value.index):
            return {"value_type": value.to_numpy().dtype, "values": value.to_dict()}
        if list(value.index) == list(range(len(value))):
            return value.to_numpy()
    if getattr(value, "ndim", None) == 0:
        return value.to_numpy()
    raise TensorError(
        f"{what} is a {type(value).__name__}, whose labels would be lost. Put its axes in the "
        "column's order and pass .to_numpy(), or give a dict by channel label."
    )

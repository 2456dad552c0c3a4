"""What every step has: checked arguments, a name, and a rule from type to type."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from enum import Enum
from typing import Any, ClassVar, Self

import pyarrow as pa

from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.plain import Scalars, scalars
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import Action, Transpose
from arrowshape.engine.ops import Op
from arrowshape.errors import TensorError, choices, prefixed, shown
from arrowshape.models.loading import ModelSource
from arrowshape.models.ports import Model
from arrowshape.support import parsing
from arrowshape.support.arrays import DType
from arrowshape.types.shapes import Shape, Size
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import ARROW_TYPES, NUMPY_TYPES, ValueTypeLike

Parser = Callable[[object, str], object]
Lowered = tuple[TensorSpec, list[Action]]
Work = tuple[ColumnType, Sequence[Action] | Op]
"""The type that results, and either actions, which may fuse with others, or an op of its own."""
NEEDS_FIXED_SIZES = "This needs every size to be fixed. Resize, crop or pad the rows first."


def argument(parser: Parser, default: object = MISSING, *, keyword: bool = False) -> Any:
    """Declare a step's field, and the function that checks it."""
    return field(default=default, metadata={"parser": parser, "keyword": keyword})


class ByName(tuple[tuple[str, Any], ...]):
    """A hashable mapping whose order does not matter."""

    __slots__ = ()


def by_name(parser: Parser) -> Parser:
    def parse(value: object, what: str) -> ByName:
        if not isinstance(value, Mapping):
            raise TensorError(f"{what} must map names to values, but is {shown(value)}.")
        keys = sorted(parsing.name(key, f"each name in {what}") for key in value)
        return ByName((key, parser(value[key], f"{what}[{shown(key)}]")) for key in keys)

    return parse


def one_of(*valid: str) -> Parser:
    def parse(value: object, what: str) -> str:
        if not isinstance(value, str) or value not in valid:
            raise TensorError(f"{what} cannot be {shown(value)}. {choices(value, valid)}")
        return str(value)

    return parse


STEPS: dict[str, type[Step]] = {}
"""The steps that a saved pipeline can hold, by their verbs."""


@dataclass(frozen=True)
class Step:
    verb: ClassVar[str]
    spread: ClassVar[str | None] = None
    """The field that the verb takes as `**keywords`."""
    takes_variable_sizes: ClassVar[bool] = False
    is_saved: ClassVar[bool] = True
    when_absent: ClassVar[Mapping[str, object]] = {}
    """What an argument means if a saved step lacks it, where that is not today's default."""

    def __init_subclass__(cls) -> None:
        if cls.is_saved and "verb" in vars(cls):
            STEPS[cls.verb] = cls

    @classmethod
    def of(cls, /, **given: object) -> Self:
        """Check arguments, from a call or from JSON, and build the step."""
        declared = {each.name: each for each in fields(cls)}
        with prefixed(cls.verb):
            if unknown := sorted(given.keys() - declared.keys()):
                raise TensorError(
                    f"There is no argument {shown(unknown[0])}. {choices(unknown[0], declared)}"
                )
            parsed = {}
            for name, each in declared.items():
                if name not in given and each.default is MISSING:
                    raise TensorError(f"The argument {name!r} is missing.")
                if name in given and not (given[name] is None and each.default is None):
                    parsed[name] = each.metadata["parser"](given[name], name)
            return cls(**parsed)

    @classmethod
    def saved_as(cls, /, **given: object) -> Self:
        return cls.of(**{**cls.when_absent, **given})

    @property
    def model_source(self) -> ModelSource | None:
        """The model that the step holds, if any."""
        return None

    def using(self, loaded: Model) -> Step:
        """Give the step that works with that model as it is now, and holds it only weakly."""
        raise NotImplementedError

    @property
    def argument_bytes(self) -> int:
        """Estimate the size of the arguments, where they may be large."""
        return 0

    def admit(self, column: ColumnType) -> ColumnType:
        """Say how a column is to be read, if this is the first step to meet it."""
        return column

    def expand(self, column: ColumnType) -> Sequence[Step]:
        """Give the steps that stand for this one."""
        return (self,)

    @property
    def second_columns(self) -> int:
        """How many it takes. A step that takes any is never on a pipeline, and so never saved."""
        return 0

    def lower_beside(self, column: ColumnType, others: Sequence[ColumnType]) -> Work:
        """Stands for `lower`, where there are second columns."""
        raise NotImplementedError

    def lower(self, column: ColumnType) -> Work:
        spec, actions = self.lower_spec(self.spec_of(column))
        return stored_like(column, spec), actions

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        """Give the spec that results and the actions that get there, for a tensor verb."""
        raise NotImplementedError

    def spec_of(self, column: ColumnType) -> TensorSpec:
        if column.is_variable and not self.takes_variable_sizes:
            raise TensorError(NEEDS_FIXED_SIZES)
        return column.stored_spec

    def arguments(self, *, as_saved: bool = True, as_typed: bool = False) -> dict[str, Any]:
        """Give the arguments that are not at their defaults."""
        given = {}
        for each in fields(self):
            value = getattr(self, each.name)
            usual = each.default if as_typed else self.when_absent.get(each.name, each.default)
            if value is not usual and value != usual:
                value = value.saved() if as_saved and hasattr(value, "saved") else value
                given[each.name] = dict(value) if isinstance(value, ByName) else value
        return given

    def call(self, quote: Callable[[object], str] = repr) -> str:
        """Spell the call that makes this step."""
        given, parts = self.arguments(as_saved=quote is repr, as_typed=True), []
        for each in fields(self):
            if each.name not in given:
                continue
            value = given[each.name]
            if each.name == self.spread:
                plain = all(key.isidentifier() for key in value)
                parts += (
                    [f"{key}={quote(value[key])}" for key in value]
                    if plain
                    else [f"**{quote(value)}"]
                )
            else:
                parts.append(
                    f"{each.name}={quote(value)}" if each.metadata["keyword"] else quote(value)
                )
        return f"{self.verb}({', '.join(parts)})"


class SecondColumn(Enum):
    """Stands in a step for an argument that is a column, which travels beside the steps."""

    GIVEN = "<column>"

    def __repr__(self) -> str:
        return self.value


COLUMN = SecondColumn.GIVEN


def or_column(parser: Parser) -> Parser:
    return lambda value, what: value if value is COLUMN else parser(value, what)


def lower_all(spec: TensorSpec, *steps: Step) -> Lowered:
    """Lower a step that is made of others."""
    actions: list[Action] = []
    for step in steps:
        spec, more = step.lower_spec(spec)
        actions += more
    return spec, actions


def numbers_of(column: ColumnType) -> DType:
    """Give the value type of a column of tensors, or of plain numbers."""
    is_plain = isinstance(column.storage, Scalars) and column.value_type in NUMPY_TYPES
    return NUMPY_TYPES[column.value_type] if is_plain else dtype_of(column.stored_spec)


def with_values(column: ColumnType, dtype: DType) -> ColumnType:
    if column.stored is None:
        return scalars(ARROW_TYPES[dtype])
    return stored_like(column, replace(column.stored, value_type=dtype))


def check_plain_integers(others: Sequence[ColumnType], what: str) -> None:
    for other in others:
        if not isinstance(other.storage, Scalars) or not pa.types.is_integer(other.value_type):
            raise TensorError(
                f"{what} must be a plain column of integers, not {other}. Round and cast it, as in "
                ".round().cast(pl.Int64)."
            )


def dtype_of(spec: TensorSpec) -> DType:
    if spec.value_type not in NUMPY_TYPES:
        raise TensorError(
            f"This needs numbers or bools, but the values are {spec.value_type}. Cast the column's "
            f"storage first."
        )
    return NUMPY_TYPES[spec.value_type]


def named_axes(spec: TensorSpec, given: ByName) -> list[tuple[int, Any]]:
    """Turn the names of `**sizes` into axes, in the column's order."""
    axes = {spec.axis_index(name): value for name, value in given}
    if len(axes) < len(given):
        raise TensorError("Two of the names are the same axis. Give each axis once.")
    return sorted(axes.items())


def with_axes(spec: TensorSpec, axes: Sequence[int]) -> TensorSpec:
    """Keep these axes, in this order, with their names and labels."""
    dims = spec.dims and [spec.dims[axis] for axis in axes]
    channels = spec.channels if spec.channel_axis in axes else None
    return TensorSpec(spec.value_type, [spec.shape[axis] for axis in axes], dims, channels)


def with_sizes(spec: TensorSpec, sizes: Mapping[int, Size]) -> TensorSpec:
    """Change some sizes. Labels go if their axis changes."""
    shape: Shape = tuple(sizes.get(axis, size) for axis, size in enumerate(spec.shape))
    channel = spec.channel_axis
    keeps = channel is not None and shape[channel] == spec.shape[channel]
    return TensorSpec(spec.value_type, shape, spec.dims, spec.channels if keeps else None)


def without_axes(column: ColumnType, axes: Sequence[int], value_type: ValueTypeLike) -> ColumnType:
    """Drop axes. With none left, the result is a plain column."""
    spec = column.stored_spec
    kept = [axis for axis in range(len(spec.shape)) if axis not in axes]
    result = replace(with_axes(spec, kept or [0]), value_type=value_type)
    return stored_like(column, result) if kept else scalars(result.value_type)


@dataclass(frozen=True)
class Unchanged(Step):
    """Stands for no steps at all, which still write a column in our own type."""

    verb = "retype"
    is_saved = False
    takes_variable_sizes = True

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        return spec, []


@dataclass(frozen=True)
class StoredPermutation(Unchanged):
    """Puts the axes of a column that Arrow stores with a permutation in their logical order."""

    verb = "permute"
    order: tuple[int, ...] = argument(parsing.sizes)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        return with_axes(spec, self.order), [Transpose(self.order)]

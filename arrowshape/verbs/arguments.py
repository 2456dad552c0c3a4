"""The kinds of argument that several verbs take: what users may give, and how it is parsed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias

import polars as pl

from arrowshape.errors import TensorError, quoted
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.support.limits import MAX_RANK
from arrowshape.support.parsing import Parser
from arrowshape.types import value_types
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import NUMPY_TYPES, ValueTypeLike


class ByName(tuple[tuple[str, Any], ...]):
    """A hashable mapping whose order does not matter."""

    __slots__ = ()


def by_name(parser: Parser) -> Parser:
    def parse(value: object, what: str) -> ByName:
        if not isinstance(value, Mapping):
            raise TensorError(f"{what} must map names to values, but is {quoted(value)}.")
        keys = sorted(parsing.name(key, f"each name in {what}") for key in value)
        return ByName((key, parser(value[key], f"{what}[{quoted(key)}]")) for key in keys)

    return parse


def one_or_more_axes(value: object, what: str) -> int | str | tuple[int | str, ...]:
    if not parsing.is_list(value):
        return parsing.axis(value, what)
    listed = parsing.items(value, what, MAX_RANK)
    return tuple(parsing.axis(item, f"each item of {what}") for item in listed)


def axis_indices(spec: TensorSpec, given: Axes | None) -> list[int]:
    """Find axes, in the column's order. `None` is all of them."""
    if given is None:
        return list(range(len(spec.shape)))
    axes = sorted(map(spec.axis_index, [given] if isinstance(given, int | str) else given))
    if len(set(axes)) < len(axes):
        raise TensorError("An axis is given twice. Give each once.")
    return axes


def axis_order(value: object, what: str) -> str | tuple[int | str, ...]:
    if isinstance(value, str):
        return parsing.name(value, what)
    return tuple(parsing.axis(item, f"each item of {what}") for item in parsing.items(value, what))


def number_type(value: object, what: str) -> str:
    value_type = value_types.parse(value, what)
    if value_type not in NUMPY_TYPES:
        raise TensorError(f"{what} must be an integer, a float or bool, not {value_type}.")
    return value_types.long_name(value_type)


def not_negative(value: object, what: str) -> int:
    if (count := parsing.integer(value, what)) < 0:
        raise TensorError(f"{what} must be 0 or more, not {count}.")
    return count


Listed: TypeAlias = Array | pl.Series
"""What is accepted wherever a list is."""
Axis: TypeAlias = Annotated[int | str, parsing.axis]
Axes: TypeAlias = Annotated[int | str | Sequence[int | str], one_or_more_axes]
Order: TypeAlias = Annotated[str | Sequence[int | str], axis_order]
Name: TypeAlias = Annotated[str, parsing.name]
Names: TypeAlias = Annotated[str | Sequence[str], parsing.names]
Integer: TypeAlias = Annotated[int, parsing.integer]
Positive: TypeAlias = Annotated[int, parsing.positive]
NotNegative: TypeAlias = Annotated[int, not_negative]
NumberType: TypeAlias = Annotated[ValueTypeLike, number_type]
OnError: TypeAlias = Literal["raise", "null"]

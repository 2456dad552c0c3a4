"""Python's operators on `arrowshape.col`: verbs on our types, and Polars' own on any other.

Which they are is known only once the query is planned, so each waits among the steps until then.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import polars as pl

from arrowshape.columns.chunks import Column
from arrowshape.columns.recognize import is_tensor_extension
from arrowshape.engine.expression import extended
from arrowshape.engine.flow import Flow
from arrowshape.engine.steps import Overloaded, SecondColumn, Step
from arrowshape.errors import TensorError, shown
from arrowshape.verbs.math.operators import on_each_pair
from arrowshape.verbs.operands import SERIES_IS_AMBIGUOUS, Constant

_NEGATION = "neg"


@dataclass(frozen=True, eq=False)
class _Raw:
    """A constant as it was given, since only Polars may know what to do with it."""

    value: object
    parsed: Constant | None

    @property
    def nbytes(self) -> int:
        return self.parsed.nbytes if self.parsed else 0

    def __eq__(self, other: object) -> bool:
        is_alike = (
            isinstance(other, _Raw) and self.parsed is not None and self.parsed == other.parsed
        )
        return is_alike or other is self

    def __hash__(self) -> int:
        return hash(self.parsed)


@dataclass(frozen=True)
class Operator(Overloaded):
    name: str
    is_reflected: bool

    def lower(self, flow: Flow, arguments: Mapping[str, Any]) -> Flow:
        other = arguments["other"]
        if self.name == _NEGATION:
            if flow.dtype.kind == "b":
                raise TensorError("Bools have no sign. Use eq(False), or cast them first.")
            return on_each_pair(flow, "mul", -1)
        if isinstance(other, _Raw):
            if isinstance(other.value, Column):
                raise TensorError(SERIES_IS_AMBIGUOUS)
            other = other.parsed or Constant.of(other.value, "The other side")
        return on_each_pair(flow, self.name, other, is_reflected=self.is_reflected)

    def spelled(self, arguments: Mapping[str, Any], *, briefly: bool) -> str:
        other = arguments["other"]
        given = (
            ""
            if self.name == _NEGATION
            else shown(other.value if isinstance(other, _Raw) else other)
        )
        return f"{'r' * self.is_reflected}{self.name}({given})"

    def instead(
        self, step: Step, own: pl.DataType, others: Sequence[pl.DataType]
    ) -> Callable[..., pl.Expr] | None:
        is_tensor = [
            isinstance(each, pl.BaseExtension) and is_tensor_extension(each.ext_name())
            for each in (own, *others)
        ]
        if is_tensor[0] or (any(is_tensor) and own.is_nested()):
            return None
        if any(is_tensor):  # The result has the tensor's shape, so that side leads.
            return lambda ours, theirs: applied(theirs, self.name, ours, not self.is_reflected)
        method = getattr(pl.Expr, f"__{'r' * self.is_reflected}{self.name}__")
        constants = [] if others or self.name == _NEGATION else [step["other"].value]
        return lambda ours, *theirs: cast(pl.Expr, method(ours, *theirs, *constants))


def applied(
    column: pl.Expr, name: str, other: object = None, is_reflected: bool = False
) -> pl.Expr:
    verb = Operator(name, is_reflected)
    if isinstance(other, pl.Series) and (
        other.dtype.is_nested() or isinstance(other.dtype, pl.BaseExtension)
    ):
        other = pl.lit(other)
    if isinstance(other, pl.Expr):
        return extended(column, [Step(verb, (("other", SecondColumn()),), 1)], [other])
    try:
        parsed = None if isinstance(other, Column) else Constant.of(other)
    except TensorError:
        parsed = None
    return extended(column, [Step(verb, (("other", _Raw(other, parsed)),))])

"""What the verbs extend, and the types of their arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import polars as pl

from arrowshape.columns.chunks import Column
from arrowshape.engine.steps import COLUMN, Step
from arrowshape.errors import TensorError
from arrowshape.support.arrays import Array

Result = TypeVar("Result")

Axis: TypeAlias = int | str
Index: TypeAlias = Axis | tuple[Axis, ...]
Axes: TypeAlias = Axis | Sequence[Axis] | None
Listed: TypeAlias = Array | pl.Series
"""What is accepted wherever a list is."""
Sizes: TypeAlias = int | Sequence[int | None] | Listed
PerChannel: TypeAlias = float | Sequence[float] | Mapping[str, float] | Listed


Other: TypeAlias = "float | Sequence[Any] | Array | Mapping[str, float] | pl.Expr | pl.Series | str"
"""Constants, or a second column."""
ByRow: TypeAlias = int | pl.Expr | pl.Series | str


class Extensible(Generic[Result]):
    __slots__ = ()

    def _extended(self, *steps: Step) -> Result:
        raise NotImplementedError

    def _beside(self, step: Step, others: Sequence[object]) -> Result:
        """Add a step, with the columns that it takes besides this one, if there are any."""
        if others:
            raise TensorError(
                f"{step.verb}: a Pipeline works on one column, so it takes no second one. Use the "
                "verb on an expression, or give constants as a number, a list or a NumPy array."
            )
        return self._extended(step)


class SecondColumns(list[object]):
    """Collects the arguments that are columns."""

    def marked(self, value: object) -> object:
        """Give what stands for an argument in its step."""
        if not isinstance(value, pl.Expr | str | Column):
            return value
        self.append(value)
        return COLUMN

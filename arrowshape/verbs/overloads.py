"""Python's operators on `arrowshape.col`, and on what a verb gives.

On a tensor column they are verbs, and on any other they are Polars' own. The type is known only
once the query is planned, so each operator waits among the steps until then.

A verb may give a plain column, as `max` does. Polars' integers wrap around silently, so the result
of its operator on such a column is checked.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, cast

import numpy as np
import polars as pl

from arrowshape.columns.chunks import Column
from arrowshape.columns.recognize import is_tensor_extension
from arrowshape.engine.expression import Chained, extended
from arrowshape.engine.flow import Flow
from arrowshape.engine.polars_workarounds import map_rows
from arrowshape.engine.steps import ColumnOperand, Overloaded, Step
from arrowshape.errors import TensorError, quoted
from arrowshape.verbs.math.operators import UFUNCS, on_each_pair
from arrowshape.verbs.operands import SERIES_IS_AMBIGUOUS, Constant

_NEGATION = "neg"
_BINARY = ("add", "sub", "mul", "truediv", "pow")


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
    follows_verb: bool
    """Whether either side comes from a verb."""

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

    def formatted(self, arguments: Mapping[str, Any], *, briefly: bool) -> str:
        other = arguments["other"]
        given = (
            ""
            if self.name == _NEGATION
            else quoted(other.value if isinstance(other, _Raw) else other)
        )
        return f"{'r' * self.is_reflected}{self.name}({given})"

    def instead(
        self, step: Step, own: pl.DataType, others: Sequence[pl.DataType]
    ) -> Callable[..., pl.Expr] | None:
        is_tensor = [
            isinstance(dtype, pl.BaseExtension) and is_tensor_extension(dtype.ext_name())
            for dtype in (own, *others)
        ]
        if is_tensor[0] or (any(is_tensor) and own.is_nested()):
            return None
        if any(is_tensor):  # The result has the tensor's shape, so that side leads.
            return lambda ours, theirs: _applied(theirs, self.name, ours, not self.is_reflected)
        method = f"__{'r' * self.is_reflected}{self.name}__"
        constants = () if others or self.name == _NEGATION else (step["other"].value,)
        operation = partial(_polars_operator, method, constants)
        if self.follows_verb:
            return partial(_never_wrapping, operation, self.name, [own, *others])
        return operation


def _polars_operator(method: str, constants: Sequence[object], *columns: pl.Expr) -> pl.Expr:
    return cast(pl.Expr, getattr(pl.Expr, method)(*columns, *constants))


def _never_wrapping(
    operation: Callable[..., pl.Expr], name: str, dtypes: Sequence[pl.DataType], *columns: pl.Expr
) -> pl.Expr:
    plain = operation(*columns)
    # A literal keeps its place, since Polars lets it take the type of the other side.
    is_literal = [column.meta.is_literal(allow_aliasing=True) for column in columns]
    arguments = [
        column if is_literal[number] else pl.col(str(number))
        for number, column in enumerate(columns)
    ]
    schema = {str(number): dtype for number, dtype in enumerate(dtypes) if not is_literal[number]}
    (dtype,) = pl.LazyFrame(schema=schema).select(operation(*arguments)).collect_schema().dtypes()
    if not (schema and _value_type(dtype).is_integer()):
        return plain
    in_floats = [
        argument.cast(_in_floats(own)) for argument, own in zip(arguments, dtypes, strict=True)
    ]
    check = partial(_checked, name, [*schema], operation(*arguments), operation(*in_floats))
    result = map_rows([columns[int(number)] for number in schema], check, dtype)
    output_name = plain.meta.output_name(raise_if_undetermined=False)
    return result if output_name is None else result.alias(output_name)


def _checked(
    name: str, names: Sequence[str], exact: pl.Expr, estimate: pl.Expr, columns: Sequence[pl.Series]
) -> pl.Series:
    """Compare the result with the same work in floats. Wrapping changes it by its type's range."""
    # A column of one row is an aggregate, which stands for every row.
    literals = (
        pl.lit(column).first() if len(column) == 1 else pl.lit(column) for column in columns
    )
    inputs = pl.select(map(pl.Expr.alias, literals, names))
    result, estimated = inputs.select(exact=exact, estimate=estimate)
    found, expected = _values(result), _values(estimated)
    is_wrapped = (found.cast(pl.Float64) - expected).abs() > found.upper_bound()[0] / 2
    if len(wrong := expected.filter(is_wrapped)):
        raise TensorError(
            f"{name} gives {wrong[0]:.17g}, which does not fit {found.dtype}. Cast the values to a "
            'wider type before the verb, as in tensor.cast("int32").'
        )
    return result


def _values(column: pl.Series) -> pl.Series:
    return _values(column.explode()) if isinstance(column.dtype, pl.List | pl.Array) else column


def _value_type(dtype: Any) -> Any:
    return _value_type(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype


def _in_floats(dtype: Any) -> Any:
    if isinstance(dtype, pl.Array):
        return pl.Array(_in_floats(dtype.inner), dtype.size)
    return pl.List(_in_floats(dtype.inner)) if isinstance(dtype, pl.List) else pl.Float64


def _applied(
    column: pl.Expr, name: str, other: object = None, is_reflected: bool = False
) -> pl.Expr:
    verb = Operator(name, is_reflected, _follows_verb(column) or _follows_verb(other))
    if isinstance(other, pl.Series) and (
        other.dtype.is_nested() or isinstance(other.dtype, pl.BaseExtension)
    ):
        other = pl.lit(other)
    if isinstance(other, pl.Expr):
        return extended(column, [Step(verb, (("other", ColumnOperand()),), 1)], [other])
    try:
        parsed = None if isinstance(other, Column) else Constant.of(other)
    except TensorError:
        parsed = None
    return extended(column, [Step(verb, (("other", _Raw(other, parsed)),))])


def _follows_verb(operand: object) -> bool:
    return isinstance(operand, WithOperators) and operand._follows_verb


class WithOperators(Chained):
    _follows_verb = False

    @classmethod
    def from_verb(cls, result: pl.Expr) -> Self:
        marked = cls.of(result)
        marked._follows_verb = True
        return marked

    def _like_this(self, result: pl.Expr, other: object = None) -> Self:
        follows_verb = self._follows_verb or _follows_verb(other)
        return self.from_verb(result) if follows_verb else self.of(result)

    def _operator(self, name: str, other: object = None, *, is_reflected: bool = False) -> Self:
        return self._like_this(_applied(self, name, other, is_reflected), other)

    def __add__(self, other: Any) -> Self:
        return self._operator("add", other)

    def __radd__(self, other: Any) -> Self:
        return self._operator("add", other, is_reflected=True)

    def __sub__(self, other: Any) -> Self:
        return self._operator("sub", other)

    def __rsub__(self, other: Any) -> Self:
        return self._operator("sub", other, is_reflected=True)

    def __mul__(self, other: Any) -> Self:
        return self._operator("mul", other)

    def __rmul__(self, other: Any) -> Self:
        return self._operator("mul", other, is_reflected=True)

    def __truediv__(self, other: Any) -> Self:
        return self._operator("truediv", other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._operator("truediv", other, is_reflected=True)

    def __pow__(self, other: Any) -> Self:
        return self._operator("pow", other)

    def __rpow__(self, other: Any) -> Self:
        return self._operator("pow", other, is_reflected=True)

    def __neg__(self) -> Self:
        return self._operator(_NEGATION)

    def __array_ufunc__(
        self, ufunc: Callable[..., Any], method: str, *inputs: Any, **options: Any
    ) -> pl.Expr:
        """NumPy comes here for `array * column`."""
        name = next((name for name in _BINARY if UFUNCS[name] is ufunc), None)
        is_plain_call = method == "__call__" and not options
        if name and is_plain_call and isinstance(inputs[0], np.ndarray | np.generic):
            return self._operator(name, inputs[0], is_reflected=True)
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def alias(self, name: str) -> Self:
        return self._like_this(super().alias(name))

    def over(self, *args: Any, **options: Any) -> Self:
        return self._like_this(super().over(*args, **options))


def with_operators(result: Any) -> Any:
    """Give what a verb gave, with these operators if it is an expression."""
    return WithOperators.from_verb(result) if isinstance(result, pl.Expr) else result

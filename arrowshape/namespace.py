"""The `.tensor` namespace of Polars expressions and Series.

The verbs themselves come from `Verbs`, which `Pipeline` shares. Each calls `_extended` with its
step. What is defined here is what only Polars can do: expressions over a row's values, aggregates
down the rows, and getting a Series out.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import polars as pl

from arrowshape.columns.chunks import Column
from arrowshape.columns.ndarray import to_numpy
from arrowshape.engine.apply import apply_steps
from arrowshape.engine.steps import Chain, Step
from arrowshape.errors import TensorError, import_extra, quoted
from arrowshape.methods import Verbs
from arrowshape.support.arrays import Array
from arrowshape.verbs.arguments import not_negative
from arrowshape.verbs.declaring import Result, public_names
from arrowshape.verbs.layout import stacking
from arrowshape.verbs.math.aggregation import aggregated
from arrowshape.verbs.math.evaluation import along_rows, evaluated, stacked
from arrowshape.verbs.operands import SERIES_IS_AMBIGUOUS, GivenColumn
from arrowshape.verbs.overloads import WithOperators
from arrowshape.verbs.suggestions import verb_meant_by
from arrowshape.viewing.preview import DEFAULT_ROWS, contact_sheet

Typed = TypeVar("Typed", bound=pl.Expr)


class _Namespace(Verbs[Result]):
    def __init__(self, column: Result) -> None:
        self._column = column

    def _extended(self, step: Step, others: Sequence[GivenColumn]) -> Result:
        if isinstance(self._column, pl.Expr) and any(other.could_be_a_vector for other in others):
            raise TensorError(SERIES_IS_AMBIGUOUS)
        operands = [self._operand_column(other.column) for other in others]
        return self._like(apply_steps(Chain([step]), self._column, operands))

    def _operand_column(self, other: object) -> object:
        """Bring a verb's other column to the same kind as this one: an expression or a Series."""
        if isinstance(self._column, pl.Expr):
            other = pl.col(other) if isinstance(other, str) else other
            other = pl.lit(pl.Series(other)) if isinstance(other, Column) else other
        elif isinstance(other, pl.Expr) and not other.meta.root_names():
            other = pl.select(other).to_series()
        if isinstance(other, pl.Expr if isinstance(self._column, pl.Expr) else Column):
            return other
        if type(other).__module__.startswith("pandas"):
            raise TensorError(
                "An operand column cannot be pandas'. Convert it with pl.from_pandas."
            )
        raise TensorError(
            "An operand column is an expression or a name beside an expression, and a Polars "
            f"Series beside a Series, not a {type(other).__name__}."
        )

    def _like(self, result: Any) -> Result:
        return cast(Result, TensorExpr.from_verb(result) if isinstance(result, pl.Expr) else result)

    def _by_polars(self, build: Callable[[pl.Expr], pl.Expr]) -> Result:
        column = self._column
        if isinstance(column, pl.Series):
            return cast(Result, column.to_frame().select(build(pl.first())).to_series())
        return self._like(build(cast(pl.Expr, column)))

    concat = stacking.concat

    def eval(self, expr: pl.Expr) -> Result:
        """Run a Polars expression over each row's values, in row-major order, as `arr.eval` does.

        The shape, names and labels stay, so the expression must keep the length.

        Parameters
        ----------
        expr
            An expression of ``pl.element()``.

        Examples
        --------
        >>> pl.Series(np.array([[1, 4]])).tensor.eval(pl.element().sqrt()).to_list()
        [[1.0, 2.0]]
        """
        if not isinstance(expr, pl.Expr):
            raise TensorError(f"eval takes an expression of pl.element(), not {quoted(expr)}.")
        return self._by_polars(lambda column: column.pipe_with_dtype(partial(evaluated, expr)))

    def along_rows(self, function: Callable[[pl.Expr], pl.Expr]) -> Result:
        """Give each place's values, down the rows, to a function of a Polars expression.

        The shape, names and labels stay. A result of nothing but nulls is a null row.

        Parameters
        ----------
        function
            Such as ``lambda v: v.ewm_mean(alpha=0.1)``, or one that aggregates.

        Examples
        --------
        >>> pl.Series(np.array([[1, 10], [2, 20]])).tensor.along_rows(pl.Expr.cum_sum).to_list()
        [[1, 10], [3, 30]]
        """
        if not callable(function):
            raise TensorError(
                "along_rows takes a function, such as lambda v: v.cum_sum(), not "
                f"{quoted(function)}."
            )
        return self._by_polars(lambda column: column.pipe_with_dtype(partial(along_rows, function)))

    def mean_rows(self, *, weights: pl.Expr | pl.Series | str | None = None) -> Result:
        """Give the mean tensor of the column or of each group: one row, or null if it has none.

        Like all these aggregates, it skips null rows and null elements, and needs fixed sizes.

        Parameters
        ----------
        weights
            An operand column of numbers, none negative. A row whose weight is null is skipped.

        Examples
        --------
        >>> rows = pl.Series(np.array([[0, 4], [4, 8]]))
        >>> rows.tensor.mean_rows(weights=pl.Series([3, 1])).to_list()
        [[1.0, 5.0]]
        """
        given: Any = weights if weights is None else self._operand_column(weights)
        if isinstance(given, Column):
            count = len(cast(pl.Series, self._column))
            if len(given) not in (1, count):
                raise TensorError(
                    f"There are {len(given)} weights for {count} rows. Give one for each."
                )
            given = pl.lit(pl.Series(given))
        return self._by_polars(lambda column: aggregated(column, "mean", given))

    def sum_rows(self) -> Result:
        """Add the tensors of the column or of each group, in the type that `sum` gives."""
        return self._by_polars(lambda column: aggregated(column, "sum"))

    def std_rows(self, *, ddof: int = 0) -> Result:
        """Give each place's standard deviation over the rows, with `ddof` as for `std`."""
        ddof = not_negative(ddof, "ddof")
        return self._by_polars(lambda column: aggregated(column, "std", ddof=ddof))

    def min_rows(self) -> Result:
        """Give each place's least value over the rows, or NaN if there is one."""
        return self._by_polars(lambda column: aggregated(column, "min"))

    def max_rows(self) -> Result:
        """Give each place's greatest value over the rows, or NaN if there is one."""
        return self._by_polars(lambda column: aggregated(column, "max"))


class ExprTensor(_Namespace[Typed]):
    """`Expr.tensor`. Verbs that follow each other run in one callback."""


class TensorExpr(WithOperators):
    """An expression whose operators take tensors, and whose `.tensor` type checkers know."""

    @property
    def tensor(self) -> ExprTensor[TensorExpr]:
        return ExprTensor(self)

    def pipe(self, function: Any, *args: Any, **kwargs: Any) -> TensorExpr:  # type: ignore[override]
        result = function(self, *args, **kwargs)
        return TensorExpr.of(result) if isinstance(result, pl.Expr) else result


def stack(*columns: str | pl.Expr) -> TensorExpr:
    """Make one vector of plain number columns, on an axis C that is labelled with their names.

    The values take NumPy's common type, and a null becomes a null element.

    Parameters
    ----------
    *columns
        Names, expressions or selectors.

    Examples
    --------
    >>> pl.DataFrame({"age": [30], "height": [1.8]}).select(ash.stack("age", "height")).dtypes
    [tensor[f64, 2, C, age/height]]
    """
    if not columns or not all(isinstance(column, str | pl.Expr) for column in columns):
        raise TensorError(f"stack takes one or more names or expressions, not {quoted(columns)}.")
    exprs = [pl.col(column) if isinstance(column, str) else column for column in columns]
    return TensorExpr.from_verb(pl.struct(exprs).pipe_with_dtype(partial(stacked, exprs)))


def col(name: str | Sequence[str], *more_names: str) -> TensorExpr:
    """Give `pl.col(name)`, with operators that take tensors, and `.tensor` known to editors.

    Parameters
    ----------
    name
        As for `pl.col`.
    *more_names
        As for `pl.col`.

    Examples
    --------
    >>> images.to_frame().select(ash.col("image").tensor.permute("CHW").tensor.flip("W")).dtypes
    [tensor[u8, 3x4x6, CHW, RGB]]
    """
    return TensorExpr.of(pl.col(name, *more_names))


class SeriesTensor(_Namespace[pl.Series]):
    """`Series.tensor`. Each verb runs at once; call a `Pipeline` on the Series to fuse several."""

    def to_numpy(self, *, fill_null: Any = None, copy: bool | None = None) -> Array:
        """Give a `(rows, *shape)` array, as `arrowshape.to_numpy` does.

        Parameters
        ----------
        fill_null
            What to put for nulls. Without it, a null is an error.
        copy
            ``True`` gives a writable copy; ``False`` makes it an error to need one.

        Examples
        --------
        >>> images.tensor.to_numpy().shape
        (2, 4, 6, 3)
        """
        return to_numpy(self._column, fill_null=fill_null, copy=copy)

    def to_torch(self, *, fill_null: Any = None) -> Any:
        """Give a `(rows, *shape)` PyTorch tensor of the same value type.

        It is a copy: PyTorch has no read-only tensors, and a write must not reach the column.

        Parameters
        ----------
        fill_null
            What to put for nulls. Without it, a null is an error.
        """
        torch = import_extra("torch", "torch")
        return torch.from_numpy(self.to_numpy(fill_null=fill_null, copy=True))

    def preview(
        self,
        *,
        rows: int = DEFAULT_ROWS,
        captions: Any = None,
        value_range: Sequence[float] | None = None,
    ) -> Any:
        """Draw the first rows as a contact sheet: a Pillow image, which notebooks display.

        It follows the column's names and labels, so a wrong declaration looks wrong. Image files
        are decoded, and null rows are grey.

        Parameters
        ----------
        rows
            How many to draw.
        captions
            An operand column, or a list, with the text to put under each row.
        value_range
            The values to draw as black and as white. By default 0 to 255, 0 to 1 or a range about
            zero, whichever the values seem to span; a class mask is stretched to fit.

        Examples
        --------
        >>> images.tensor.preview().mode
        'RGB'
        """
        return contact_sheet(self._column, rows, captions, value_range)


def _point_to_namespace(owner: Any, namespace: type) -> None:
    """Add to Polars' own error, where a verb is called without `.tensor` before it."""
    polars_own, verbs = getattr(owner, "__getattr__", None), public_names(namespace)

    def missing_attribute(column: Any, name: str) -> Any:
        try:
            return (polars_own or object.__getattribute__)(column, name)
        except AttributeError as error:
            if verb := verb_meant_by(name, verbs):
                error.args = (f"{error}. For arrowshape's verb, write .tensor.{verb}",)
            raise

    owner.__getattr__ = missing_attribute


_point_to_namespace(pl.Expr, ExprTensor)
_point_to_namespace(pl.Series, SeriesTensor)
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "overriding existing custom namespace")  # After a reload.
    pl.api.register_expr_namespace("tensor")(ExprTensor)
# A registered namespace is cached on its Series. That cycle would keep every batch's buffers
# alive until the garbage collector next ran.
pl.Series.tensor = property(SeriesTensor)  # type: ignore[attr-defined]

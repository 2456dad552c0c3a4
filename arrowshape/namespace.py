"""The `.tensor` namespace of Polars expressions and Series."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import polars as pl

from arrowshape.columns.chunks import Column
from arrowshape.columns.ndarray import to_numpy
from arrowshape.engine.apply import apply_steps
from arrowshape.engine.plans import Chain
from arrowshape.engine.steps import Step
from arrowshape.errors import TensorError, import_extra, shown
from arrowshape.preview import DEFAULT_ROWS, contact_sheet
from arrowshape.support.arrays import Array
from arrowshape.verbs import Verbs
from arrowshape.verbs.base import Axes, Axis, Result
from arrowshape.verbs.layout.stacking import Concat
from arrowshape.verbs.math.aggregation import MeanRows, SumRows, aggregated
from arrowshape.verbs.math.evaluation import evaluated
from arrowshape.verbs.math.products import ColumnDot
from arrowshape.verbs.math.reductions import MaskedMean

Typed = TypeVar("Typed", bound=pl.Expr)


class _Namespace(Verbs[Result]):
    def __init__(self, column: Result) -> None:
        self._column = column

    def _extended(self, *steps: Step) -> Result:
        return cast(Result, apply_steps(Chain(steps), self._column))

    def _beside(self, step: Step, others: Sequence[object]) -> Result:
        return cast(Result, apply_steps(Chain([step]), self._column, [*map(self._second, others)]))

    def _second(self, other: object) -> object:
        if isinstance(self._column, pl.Expr):
            other = pl.col(other) if isinstance(other, str) else other
            other = pl.lit(pl.Series(other)) if isinstance(other, Column) else other
        elif isinstance(other, pl.Expr) and not other.meta.root_names():
            other = pl.select(other).to_series()
        if not isinstance(other, pl.Expr if isinstance(self._column, pl.Expr) else Column):
            raise TensorError(
                "A second column is an expression or a name beside an expression, and a Series "
                f"beside a Series, not a {type(other).__name__}."
            )
        return other

    def concat(self, *others: pl.Expr | pl.Series | str, axis: Axis = 0) -> Result:
        """Join other columns to this one, along an axis.

        The other axes are matched by name and label. Labels on `axis` are joined. It returns one
        tensor in NumPy's common type. It refuses columns that differ on any other axis.

        Parameters
        ----------
        *others
            Second columns. One of plain numbers adds one value, to tensors of one axis.
        axis
            Its name or number in this column.

        Examples
        --------
        >>> pl.Series(np.array([[1, 2]])).tensor.concat(pl.Series([3])).to_list()
        [[1, 2, 3]]
        """
        return self._beside(Concat.of(others=len(others), axis=axis), others)

    def eval(self, expr: pl.Expr) -> Result:
        """Run a Polars expression over each row's values, in row-major order, as `arr.eval` does.

        It returns the same shape, names and labels, in the expression's type. It refuses an
        expression that changes the length.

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
            raise TensorError(f"eval takes an expression of pl.element(), not {shown(expr)}.")
        column, rule = self._column, partial(evaluated, expr)
        if isinstance(column, pl.Series):
            return cast(
                Result, column.to_frame().select(rule(pl.first(), column.dtype)).to_series()
            )
        return cast(Result, cast(pl.Expr, column).pipe_with_dtype(rule))

    def mean(self, axis: Axes = None, *, mask: pl.Expr | pl.Series | str | None = None) -> Result:
        """Give the mean over one axis, several or all.

        It returns the shape that `sum` does, and float64 for integers. It refuses an unknown or
        repeated axis, and a mask that does not lie along the one axis given.

        Parameters
        ----------
        axis
            A name, a number or a list of them. By default, all.
        mask
            A second column, of that one axis. Only positions where it is not zero count.

        Examples
        --------
        >>> states = pl.Series(np.array([[[1.0, 2.0], [3.0, 4.0], [99.0, 99.0]]]))
        >>> states.tensor.mean(0, mask=pl.Series([[1, 1, 0]])).to_list()
        [[2.0, 3.0]]
        """
        if mask is None:
            return super().mean(axis)
        return self._beside(MaskedMean.of(axis=axis), [mask])

    def dot(self, other: Any, *, axis: Axis = -1) -> Result:
        """Multiply along one axis, and add.

        It returns what `Pipeline.dot` does. It refuses the same, and a second column whose shape,
        names or labels disagree.

        Parameters
        ----------
        other
            A vector, which removes the axis; a matrix, whose second axis replaces it; or a second
            column, row by row. A Series of plain numbers is a vector.
        axis
            Its name or number.

        Examples
        --------
        >>> vectors = pl.Series(np.array([[1.0, 2.0], [3.0, 4.0]]))
        >>> vectors.tensor.dot([1, 10]).to_list(), vectors.tensor.dot(vectors).to_list()
        ([21.0, 43.0], [5.0, 25.0])
        """
        holds_rows = isinstance(other, Column) and not pl.Series(other[:0]).dtype.is_numeric()
        if isinstance(other, pl.Expr | str) or holds_rows:
            return self._beside(ColumnDot.of(axis=axis), [other])
        return super().dot(other, axis=axis)


class ExprTensor(_Namespace[Typed]):
    """`Expr.tensor`. Verbs that follow each other run in one callback."""

    def mean_rows(self) -> Typed:
        """Give the mean tensor of the column or of each group, skipping null rows.

        It returns one tensor, of float64 for integers, or null if there are no rows. It refuses
        variable sizes.

        Examples
        --------
        >>> pl.select(pl.lit(images).tensor.mean_rows()).dtypes
        [tensor[f64, 4x6x3, HWC, RGB]]
        """
        return cast(Typed, self._column.pipe_with_dtype(partial(aggregated, MeanRows())))

    def sum_rows(self) -> Typed:
        """Add the tensors of the column or of each group, skipping null rows.

        It returns one tensor in the type that `sum` gives, or null if there are no rows. It refuses
        variable sizes, and an integer sum that does not fit.

        Examples
        --------
        >>> pl.select(pl.lit(images).tensor.sum_rows()).dtypes
        [tensor[u64, 4x6x3, HWC, RGB]]
        """
        return cast(Typed, self._column.pipe_with_dtype(partial(aggregated, SumRows())))


if TYPE_CHECKING:

    class TensorExpr(pl.Expr):
        """An expression whose `.tensor` type checkers know. At run time it is a `pl.Expr`."""

        @property
        def tensor(self) -> ExprTensor[TensorExpr]: ...

        def pipe(self, function: Any, *args: Any, **kwargs: Any) -> TensorExpr: ...  # type: ignore[override]

        def alias(self, name: str) -> TensorExpr: ...


def col(name: str | Sequence[str], *more_names: str) -> TensorExpr:
    """Give `pl.col(name)`, with `.tensor` known to type checkers and editors along the chain.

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
    return cast("TensorExpr", pl.col(name, *more_names))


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
            A second column, or a list, with the text to put under each row.
        value_range
            The values to draw as black and as white. By default 0 to 255, 0 to 1 or a range about
            zero, whichever the values seem to span; a class mask is stretched to fit.

        Examples
        --------
        >>> images.tensor.preview().mode
        'RGB'
        """
        return contact_sheet(self._column, rows, captions, value_range)


with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "overriding existing custom namespace")  # After a reload.
    pl.api.register_expr_namespace("tensor")(ExprTensor)
# A registered namespace is cached on its Series. That cycle would keep every batch's buffers
# alive until the garbage collector next ran.
pl.Series.tensor = property(SeriesTensor)  # type: ignore[attr-defined]

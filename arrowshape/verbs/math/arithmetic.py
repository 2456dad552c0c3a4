"""The elementwise verbs."""

from __future__ import annotations

import math

import polars as pl

from arrowshape.columns.chunks import Column
from arrowshape.columns.recognize import column_type
from arrowshape.columns.storage.plain import Scalars
from arrowshape.errors import TensorError
from arrowshape.verbs.base import Extensible, Other, Result, SecondColumns
from arrowshape.verbs.elementwise import ELEMENTWISE, Clip, Log


class ArithmeticVerbs(Extensible[Result]):
    __slots__ = ()

    def add(self, other: Other) -> Result:
        """Add, value by value.

        Where both sides have names, axes meet by name and channels by label. Otherwise they meet
        from the last one back, as in NumPy. It returns this column's shape, names and labels, in
        NumPy's result type. It refuses axes, sizes or labels that do not match, and an integer
        result that does not fit.

        Parameters
        ----------
        other
            A number, a list or an array, a dict by channel label, or a second column.
            A column of plain numbers gives one value to each row.

        Examples
        --------
        >>> images.tensor.add({"B": 0.5, "G": 0, "R": 0}).dtype
        tensor[f64, 4x6x3, HWC, RGB]
        """
        return self._with_other("add", other)

    def sub(self, other: Other) -> Result:
        """Subtract, value by value.

        It returns the shape and type that `add` would. It refuses what `add` does, so unsigned
        integers never wrap below zero, and also two sides of bools.

        Parameters
        ----------
        other
            As for `add`.
        """
        return self._with_other("sub", other)

    def mul(self, other: Other) -> Result:
        """Multiply, value by value.

        It returns the shape and type that `add` would. It refuses what `add` does.

        Parameters
        ----------
        other
            As for `add`.
        """
        return self._with_other("mul", other)

    def truediv(self, other: Other) -> Result:
        """Divide, value by value. Dividing by zero gives an infinity or NaN.

        It returns this column's shape, as floats. It refuses sides that do not match, as `add`
        does.

        Parameters
        ----------
        other
            As for `add`.
        """
        return self._with_other("truediv", other)

    def pow(self, other: Other) -> Result:
        """Raise each value to a power.

        It returns the shape and type that `add` would. It refuses what `add` does, and an integer
        to a negative power.

        Parameters
        ----------
        other
            As for `add`.
        """
        return self._with_other("pow", other)

    def gt(self, other: Other) -> Result:
        """Test whether each value is greater.

        It returns a bool tensor of this column's shape. It refuses sides that do not match, as
        `add` does.

        Parameters
        ----------
        other
            As for `add`.
        """
        return self._with_other("gt", other)

    def ge(self, other: Other) -> Result:
        """Test whether each value is greater or equal.

        It returns a bool tensor of this column's shape. It refuses sides that do not match, as
        `add` does.

        Parameters
        ----------
        other
            As for `add`.
        """
        return self._with_other("ge", other)

    def lt(self, other: Other) -> Result:
        """Test whether each value is less.

        It returns a bool tensor of this column's shape. It refuses sides that do not match, as
        `add` does.

        Parameters
        ----------
        other
            As for `add`.
        """
        return self._with_other("lt", other)

    def le(self, other: Other) -> Result:
        """Test whether each value is less or equal.

        It returns a bool tensor of this column's shape. It refuses sides that do not match, as
        `add` does.

        Parameters
        ----------
        other
            As for `add`.
        """
        return self._with_other("le", other)

    def eq(self, other: Other) -> Result:
        """Test whether each value is equal. NaN equals nothing.

        It returns a bool tensor of this column's shape. It refuses sides that do not match, as
        `add` does.

        Parameters
        ----------
        other
            As for `add`.
        """
        return self._with_other("eq", other)

    def ne(self, other: Other) -> Result:
        """Test whether each value is different.

        It returns a bool tensor of this column's shape. It refuses sides that do not match, as
        `add` does.

        Parameters
        ----------
        other
            As for `add`.
        """
        return self._with_other("ne", other)

    def abs(self) -> Result:
        """Give each value's magnitude.

        It returns the same type. It refuses the least value of a signed integer type, whose
        magnitude does not fit.
        """
        return self._extended(ELEMENTWISE["abs"].of())

    def exp(self) -> Result:
        """Raise e to each value.

        It returns floats, of at least 32 bits for integers. It refuses values that are not numbers.
        """
        return self._extended(ELEMENTWISE["exp"].of())

    def sigmoid(self) -> Result:
        """Compute ``1 / (1 + exp(-x))``. It is stable at any size.

        It returns the type that `exp` does. It refuses values that are not numbers.

        Examples
        --------
        >>> pl.Series(np.array([[-1e4, 0, 1e4]])).tensor.sigmoid().to_list()
        [[0.0, 0.5, 1.0]]
        """
        return self._extended(ELEMENTWISE["sigmoid"].of())

    def log(self, base: float = math.e) -> Result:
        """Give each value's logarithm. A negative value gives NaN.

        It returns the type that `exp` does. It refuses a base that is 1 or is not positive.

        Parameters
        ----------
        base
            A positive number other than 1.
        """
        return self._extended(Log.of(base=base))

    def clip(self, lower_bound: Other | None = None, upper_bound: Other | None = None) -> Result:
        """Bring each value within bounds. NaN stays NaN.

        It returns the shape and type that `add` would. It refuses sides that do not match, and
        constant bounds that are swapped or that no value of the type can meet.

        Parameters
        ----------
        lower_bound
            The least value, given as the other side of `add` is. By default there is none.
        upper_bound
            The same for the greatest.

        Examples
        --------
        >>> pl.Series(np.array([[-1.0, 0.5, 2.0]])).tensor.clip(0, 1).to_list()
        [[0.0, 0.5, 1.0]]
        """
        others = SecondColumns()
        self._refuse_ambiguous(lower_bound, upper_bound)
        step = Clip.of(
            lower_bound=others.marked(lower_bound), upper_bound=others.marked(upper_bound)
        )
        return self._beside(step, others)

    def _refuse_ambiguous(self, *operands: object) -> None:
        for each in operands if isinstance(getattr(self, "_column", None), pl.Expr) else ():
            if isinstance(each, Column) and isinstance(column_type(each).storage, Scalars):
                raise TensorError(
                    "A Series of plain numbers could be one vector, or a value for each row. Pass "
                    "series.to_numpy() for a vector, or pl.lit(series) for a column."
                )

    def _with_other(self, verb: str, other: object) -> Result:
        self._refuse_ambiguous(other)
        others = SecondColumns()
        return self._beside(ELEMENTWISE[verb].of(other=others.marked(other)), others)

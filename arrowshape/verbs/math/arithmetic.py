"""The elementwise verbs."""

from __future__ import annotations

import math
from typing import Annotated

from arrowshape.columns.results import with_values
from arrowshape.engine.flow import Flow
from arrowshape.errors import TensorError
from arrowshape.support import parsing
from arrowshape.verbs.declaring import Arguments, verb, verb_with
from arrowshape.verbs.math.operators import on_each_pair, on_each_value
from arrowshape.verbs.operands import Constant, Other


@verb
def add(flow: Flow, /, other: Other) -> Flow:
    """Add, value by value, in NumPy's result type. An integer result that does not fit is an error.

    Where both sides have names, axes meet by name and channels by label. Otherwise they meet from
    the last one back, as in NumPy. The result has this column's shape, names and labels.

    Parameters
    ----------
    other
        A number, a list or an array, a dict by channel label, or an operand column. A column of
        plain numbers gives one value to each row.

    Examples
    --------
    >>> images.tensor.add({"B": 0.5, "G": 0, "R": 0}).dtype
    tensor[f64, 4x6x3, HWC, RGB]
    """
    return on_each_pair(flow, "add", other)


@verb
def sub(flow: Flow, /, other: Other) -> Flow:
    """Subtract `other`, given as for `add`. Unsigned integers never wrap below zero."""
    return on_each_pair(flow, "sub", other)


@verb
def mul(flow: Flow, /, other: Other) -> Flow:
    """Multiply by `other`, given as for `add`."""
    return on_each_pair(flow, "mul", other)


@verb
def truediv(flow: Flow, /, other: Other) -> Flow:
    """Divide by `other`, given as for `add`. Dividing by zero gives an infinity or NaN."""
    return on_each_pair(flow, "truediv", other)


@verb
def pow(flow: Flow, /, other: Other) -> Flow:
    """Raise to the power `other`, given as for `add`. An integer takes no negative power."""
    return on_each_pair(flow, "pow", other)


@verb
def gt(flow: Flow, /, other: Other) -> Flow:
    """Test whether each value is greater than `other`, given as for `add`."""
    return on_each_pair(flow, "gt", other)


@verb
def ge(flow: Flow, /, other: Other) -> Flow:
    """Test whether each value is at least `other`, given as for `add`."""
    return on_each_pair(flow, "ge", other)


@verb
def lt(flow: Flow, /, other: Other) -> Flow:
    """Test whether each value is less than `other`, given as for `add`."""
    return on_each_pair(flow, "lt", other)


@verb
def le(flow: Flow, /, other: Other) -> Flow:
    """Test whether each value is at most `other`, given as for `add`."""
    return on_each_pair(flow, "le", other)


@verb
def eq(flow: Flow, /, other: Other) -> Flow:
    """Test whether each value equals `other`, given as for `add`. NaN equals nothing."""
    return on_each_pair(flow, "eq", other)


@verb
def ne(flow: Flow, /, other: Other) -> Flow:
    """Test whether each value differs from `other`, given as for `add`."""
    return on_each_pair(flow, "ne", other)


@verb
def abs(flow: Flow, /) -> Flow:
    """Give each value's magnitude. That of a signed type's least value does not fit."""
    return on_each_value(flow, "abs")


@verb
def exp(flow: Flow, /) -> Flow:
    """Raise e to each value. Integers give floats of at least 32 bits."""
    return on_each_value(flow, "exp")


@verb
def sigmoid(flow: Flow, /) -> Flow:
    """Compute ``1 / (1 + exp(-x))``. It is stable at any size.

    Examples
    --------
    >>> pl.Series(np.array([[-1e4, 0, 1e4]])).tensor.sigmoid().to_list()
    [[0.0, 0.5, 1.0]]
    """
    return on_each_value(flow, "sigmoid")


def _base(value: object, what: str) -> float:
    if (base := parsing.number(value, what)) <= 0 or base == 1:
        raise TensorError(f"{what} must be positive, and not 1, but is {base}.")
    return base


@verb
def log(flow: Flow, /, base: Annotated[float, _base] = math.e) -> Flow:
    """Give each value's logarithm to `base`. A negative value gives NaN."""
    return on_each_value(flow, "log", base)


def _in_order(arguments: Arguments) -> None:
    low, high = arguments.values()
    are_alike = (
        isinstance(low, Constant)
        and isinstance(high, Constant)
        and (low.shape, low.labels) == (high.shape, high.labels)
    )
    if are_alike and (low.values > high.values).any():
        raise TensorError("lower_bound is above upper_bound. Swap them.")


@verb_with(check=_in_order)
def clip(flow: Flow, /, lower_bound: Other | None = None, upper_bound: Other | None = None) -> Flow:
    """Bring each value within bounds. NaN stays NaN.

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
    flow = flow.then(with_values(flow.column, flow.dtype))
    for name, bound in (("at_least", lower_bound), ("at_most", upper_bound)):
        flow = flow if bound is None else on_each_pair(flow, name, bound)
    return flow

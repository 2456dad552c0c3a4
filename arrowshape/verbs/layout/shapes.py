"""Declare or regroup a row's axes, which changes only the schema.

No value moves here, so a wrong declaration would scramble the rows with no error. Whatever looks
like a move in disguise, such as a named column's own sizes in another order, is therefore refused.
Where a column's type cannot promise a shape, as with lists, each row is checked as it is read.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, cast

import numpy as np

from arrowshape.columns.batch import Parts, ragged
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.cells import cells_of
from arrowshape.columns.storage.fixed import Arrays
from arrowshape.columns.storage.lists import check_one_variable_size
from arrowshape.columns.storage.plain import Scalars, Struct
from arrowshape.columns.storage.variable import stored_like, wrong_shape
from arrowshape.engine.actions import Action, Regroup
from arrowshape.engine.flow import NEEDS_FIXED_SIZES, Flow
from arrowshape.engine.ops import Op, Out
from arrowshape.errors import Misfits, TensorError, quoted
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.types.axes import with_axes
from arrowshape.types.names import as_argument, name_key
from arrowshape.types.shapes import (
    Shape,
    could_match,
    fits,
    fixed_count,
    fixed_sizes,
    long_axes,
    long_sizes,
    shape_text,
)
from arrowshape.types.spec import TensorSpec, from_mapping
from arrowshape.verbs.arguments import Axis, Integer, Listed, Name, Names, OnError
from arrowshape.verbs.declaring import verb


def target_shape(value: object, what: str, *, least: int = 1, may_vary: bool = False) -> Shape:
    """Read a shape in which one size may be -1."""
    sizes = parsing.sizes(value, what, may_vary=may_vary)
    if sizes.count(-1) > 1:
        raise TensorError(
            f"Only one size can be inferred, but {what} {sizes} has -1 twice or more. Give the "
            f"others."
        )
    if any(size not in (-1, None) and size < least for size in sizes):
        raise TensorError(
            f"Each size must be at least {least}, or -1 to infer it, but {what} is {sizes}."
        )
    return sizes


def _shape_or_spec(value: object, what: str) -> Shape | TensorSpec:
    if isinstance(value, Mapping):
        return from_mapping(value, what)
    return value if isinstance(value, TensorSpec) else target_shape(value, what, may_vary=True)


@verb
def retype(
    flow: Flow,
    /,
    shape: Annotated[int | Sequence[int | None] | Listed | TensorSpec, _shape_or_spec]
    | None = None,
    *,
    dims: Names | None = None,
    channels: Names | None = None,
    on_error: OnError = "raise",
) -> Flow:
    """Declare the shape, axis names or channel labels, without moving any value.

    Values are taken to lie in row-major order. The same shape keeps what is omitted, and a new
    shape drops it. A named column's own sizes, names or labels in another order are refused: that
    needs `permute` or `reorder_channels`. A plain `Array` becomes our type.

    Parameters
    ----------
    shape
        The sizes, of which one may be -1 to infer it, and some ``None`` to leave them variable.
        Lists and bytes need them all, and every row is checked. With a `TensorSpec` it also reads
        bytes of any type, ``.npy`` files in cells, text such as ``[0.5,1]``, and only nulls.
    dims
        A name for each axis.
    channels
        A label for each channel.
    on_error
        What a row that does not fit gives: an error, or a null row.

    Examples
    --------
    >>> pixels = pl.Series(np.zeros((2, 784), "uint8"))
    >>> pixels.tensor.retype((28, -1), dims="HW").dtype
    tensor[u8, 28x28, HW]
    """
    wanted = cast("Shape | TensorSpec | None", shape)
    flow = read_with_shape(flow, wanted, nulls_misfits=on_error == "null")
    if isinstance(wanted, TensorSpec):
        if wanted.value_type != flow.spec.value_type:
            raise TensorError(
                f"The spec's values are {wanted.value_type}, and retype changes none. Use "
                "cast(...) first, or give the column's own value type."
            )
        dims, channels = dims or wanted.dims, channels or wanted.channels
        wanted = wanted.shape
    wanted = flow.spec.shape if wanted is None else _completed_shape(wanted, flow.spec)
    if on_error == "null" and flow.column.is_variable and wanted != flow.spec.shape:
        flow = flow.then(flow.spec, NullMisfits(wanted, could_match(wanted, flow.spec.shape)))
    flow = declared(flow, wanted, dims, channels)
    is_plain = isinstance(flow.column.storage, Arrays)
    return flow.then(stored_like(None, flow.spec)) if is_plain else flow


def read_with_shape(
    flow: Flow, given: Shape | TensorSpec | None, *, nulls_misfits: bool = False
) -> Flow:
    """Check a shape as the rows are read, if no step has read them yet."""
    column, shape = flow.column, given.shape if isinstance(given, TensorSpec) else given
    if not flow.is_unread or (shape is None and column.stored is None):
        return flow
    if isinstance(given, TensorSpec) and (storage := cells_of(column)):
        column = ColumnType(storage, given.value_type).holding(
            TensorSpec(given.value_type, given.shape)
        )
    elif shape is None or -1 in shape or isinstance(column.storage, Scalars | Struct):
        pass
    elif column.stored is None or (
        column.is_variable and None not in shape and could_match(shape, column.spec.shape)
    ):
        column = column.with_shape(shape)
    column = replace(column, nulls_misfits=nulls_misfits)
    return flow if column == flow.column else flow.read_as(column)


def declared(
    flow: Flow,
    shape: Shape,
    dims: Sequence[str] | None = None,
    channels: Sequence[str] | None = None,
) -> Flow:
    """Give rows a shape that could hold their values."""
    spec = flow.spec
    same_shape = could_match(shape, spec.shape)
    result = TensorSpec(spec.value_type, shape, dims or (spec.dims if same_shape else None))
    _refuse_moved_axes(spec, result)
    keeps_labels = same_shape and result.channel_axis == spec.channel_axis
    labels = channels or (spec.channels if keeps_labels else None)
    result = TensorSpec(spec.value_type, shape, result.dims, labels)
    if _reorders(spec.channels or (), result.channels or ()):
        order = quoted(as_argument(result.channels or ()))
        raise TensorError(
            f"These are the column's labels in another order, and retype moves no values. "
            f"Use reorder_channels({order}) to move them, or flatten() first to relabel."
        )
    if shape == spec.shape:
        return flow.then(result)
    if None in shape or None in spec.shape:
        return flow.then(result, Declare(shape, same_shape))
    return regrouped(flow, result)


@verb
def flatten(flow: Flow, /) -> Flow:
    """Make each tensor one unnamed axis, without a copy. Its sizes must be fixed.

    Examples
    --------
    >>> images.tensor.flatten().dtype
    tensor[u8, 72]
    """
    return regrouped(flow, TensorSpec(flow.fixed_spec.value_type, flow.column.count))


@verb
def squeeze(flow: Flow, /, axis: Axis | None = None) -> Flow:
    """Drop one axis of size 1, or all of them, without a copy. At least one axis remains.

    Parameters
    ----------
    axis
        The axis to drop. By default, every axis of size 1.

    Examples
    --------
    >>> images.tensor.reorder_channels("G").tensor.squeeze("C").dtype
    tensor[u8, 4x6, HW]
    """
    spec, kept = flow.spec, long_axes(flow.spec.shape)
    if axis is not None:
        dropped = spec.axis_index(axis)
        if spec.shape[dropped] != 1:
            raise TensorError(
                f"Only an axis of size 1 can be dropped, but axis {quoted(axis)} has "
                f"{spec.shape[dropped] or 'a variable size'}. Crop it to 1 first, or choose "
                "another."
            )
        kept = [axis for axis in range(len(spec.shape)) if axis != dropped]
    return regrouped(flow, with_axes(spec, kept or [len(spec.shape) - 1]))


@verb
def unsqueeze(flow: Flow, /, axis: Integer, name: Name | None = None) -> Flow:
    """Insert an axis of size 1, without a copy.

    Parameters
    ----------
    axis
        Where the new axis stands.
    name
        Its name, which it needs if the other axes have names, and only then.

    Examples
    --------
    >>> images.tensor.unsqueeze(0, "T").dtype
    tensor[u8, 1x4x6x3, THWC, RGB]
    """
    spec, rank = flow.spec, len(flow.spec.shape)
    if not -rank - 1 <= axis <= rank:
        raise TensorError(f"A new axis can stand at 0 to {rank}, but not at {axis}.")
    index, dims = axis % (rank + 1), spec.dims
    if dims is not None and name is not None:
        dims = (*dims[:index], name, *dims[index:])
    elif dims is not None:
        raise TensorError(
            f"The axes have names, so the new one needs one: unsqueeze({axis}, name=...)."
        )
    elif name is not None:
        raise TensorError(
            "The other axes have no names. Name them first with retype(dims=...), or leave "
            "name out."
        )
    return regrouped(
        flow, replace(spec, shape=(*spec.shape[:index], 1, *spec.shape[index:]), dims=dims)
    )


def regrouped(flow: Flow, result: TensorSpec | ColumnType) -> Flow:
    """Add or drop axes. Variable ones keep their order."""
    variable_axes = tuple(axis for axis, size in enumerate(flow.spec.shape) if size is None)
    return flow.then(result, Regroup(result.shape, variable_axes))


def inferred(shape: Sequence[int], spec: TensorSpec) -> tuple[int, ...]:
    """Fill in the -1, and check that the shape holds exactly one row of fixed sizes."""
    known, count = math.prod(size for size in shape if size != -1), fixed_count(spec.shape)
    if -1 in shape and count % known:
        raise TensorError(
            f"{shape_text(shape)} needs a multiple of {known} values, but a row has {count} "
            f"({shape_text(spec.shape)}). Give sizes that divide {count}."
        )
    if -1 not in shape and known != count:
        raise TensorError(
            f"{shape_text(shape)} needs {known} values, but a row has {count} "
            f"({shape_text(spec.shape)}). Give sizes whose product is {count}, or -1 for one "
            "of them."
        )
    return tuple(count // known if size == -1 else size for size in shape)


def _completed_shape(shape: Shape, spec: TensorSpec) -> Shape:
    """Fill in any -1, and refuse a shape that no row of `spec` could have."""
    if None not in shape and spec.size is not None:
        return inferred(fixed_sizes(shape), spec)
    if -1 in shape:
        raise TensorError(
            "-1 cannot be inferred beside a variable size. Give every size, or None if it varies."
        )
    if could_match(shape, spec.shape):
        return shape
    if len(spec.shape) > 1:
        fix = NEEDS_FIXED_SIZES if spec.size is None else "Use flatten() first if you mean it."
        raise TensorError(f"No row of this column has the shape {shape_text(shape)}. {fix}")
    check_one_variable_size(shape)
    if spec.size is not None:
        inferred([-1, fixed_count(shape)], spec)
    return shape


def _reorders(before: Sequence[object], after: Sequence[object]) -> bool:
    """Tell whether these are the same items in another order."""
    return list(before) != list(after) and Counter(before) == Counter(after)


def _refuse_moved_axes(spec: TensorSpec, result: TensorSpec) -> None:
    if spec.dims is None:
        return
    before, after = ([name_key(name) for name in named.dims or ()] for named in (spec, result))
    if _reorders([key for key in before if key in after], [key for key in after if key in before]):
        what, order = "names", [name for name in result.dims or () if name_key(name) in before]
    elif _reorders(spec.shape, result.shape) or _reorders(
        long_sizes(spec.shape), long_sizes(result.shape)
    ):
        position = {size: axis for axis, size in enumerate(result.shape)}
        ranked = sorted(
            zip(spec.dims, spec.shape, strict=True), key=lambda pair: position.get(pair[1], -1)
        )
        what, order = "sizes", [name for name, _ in ranked]
    else:
        return
    suggestion = quoted(as_argument(order)) if len(order) == len(spec.dims) else "..."
    raise TensorError(
        f"{result} has the column's {what} in another order, but no values would move, so they "
        f"would be scrambled. Use permute({suggestion}) to move them, or flatten() first if you "
        f"mean it."
    )


@dataclass(frozen=True)
class Declare(Action):
    """Check rows against a shape, or give one to flat rows, where either side is variable."""

    shape: Shape
    same_axes: bool

    def apply(self, values: Array) -> Array:
        found = values.shape[1:]
        if self.same_axes:
            shape = found
        else:
            shape = tuple(size or found[0] // fixed_count(self.shape) for size in self.shape)
        if not fits(shape, self.shape) or math.prod(shape) != math.prod(found):
            raise Misfits(wrong_shape(found, self.shape), [0])
        return values.reshape(len(values), *shape)


class NullMisfits(Op):
    """Make null the rows that a `Declare` would refuse."""

    def __init__(self, shape: Shape, same_axes: bool) -> None:
        self._shape, self._same_axes = shape, same_axes

    def run(self, parts: Parts, out: Out = None) -> Ragged:
        rows, count = ragged(parts[0]), fixed_count(self._shape)
        if self._same_axes:
            wanted = np.array([size or -1 for size in self._shape])
            fit = ((rows.shapes == wanted) | (wanted < 0)).all(1)
        else:
            fit = (
                rows.shapes[:, 0] % count == 0
                if None in self._shape
                else rows.shapes[:, 0] == count
            )
        return rows.kept(fit).spread(fit)

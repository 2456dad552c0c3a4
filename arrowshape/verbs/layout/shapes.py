"""Declare or regroup a row's axes, which changes only the schema."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import Bytes
from arrowshape.columns.storage.lists import check_one_variable_size
from arrowshape.columns.storage.plain import Scalars, Struct
from arrowshape.columns.storage.variable import wrong_shape
from arrowshape.engine.actions import Action, Regroup
from arrowshape.engine.steps import NEEDS_FIXED_SIZES, Lowered, Step, argument, with_axes
from arrowshape.errors import RowError, TensorError, shown
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.types.names import as_argument, name_key
from arrowshape.types.shapes import (
    Shape,
    could_match,
    fits,
    fixed_count,
    long_axes,
    long_sizes,
    shape_text,
)
from arrowshape.types.spec import TensorSpec, from_mapping
from arrowshape.verbs.base import Axis, Extensible, Result, Sizes


class ShapeVerbs(Extensible[Result]):
    __slots__ = ()

    def retype(
        self,
        shape: Sizes | TensorSpec | None = None,
        *,
        dims: str | Sequence[str] | None = None,
        channels: str | Sequence[str] | None = None,
    ) -> Result:
        """Declare the shape, axis names or channel labels, without moving any value.

        Values are taken to lie in row-major order. The same shape keeps what is omitted, and a new
        shape drops it. Lists and bytes need a full shape, which is checked against every row. It
        returns the same values under the new type. It refuses a shape with another number of
        values, and a named column's own sizes, names or labels in another order: that needs
        `permute` or `reorder_channels`.

        Parameters
        ----------
        shape
            The sizes, of which one may be -1 to infer it, and some ``None`` to leave them variable.
            Or a `TensorSpec`, which on bytes also gives the value type.
        dims
            A name for each axis.
        channels
            A label for each channel.

        Examples
        --------
        >>> pixels = pl.Series(np.zeros((2, 784), "uint8"))
        >>> pixels.tensor.retype((28, -1), dims="HW").dtype
        tensor[u8, 28x28, HW]
        """
        return self._extended(Retype.of(shape=shape, dims=dims, channels=channels))

    def flatten(self) -> Result:
        """Make each tensor one unnamed axis.

        It returns the same values without a copy. It refuses variable sizes.

        Examples
        --------
        >>> images.tensor.flatten().dtype
        tensor[u8, 72]
        """
        return self._extended(Flatten())

    def squeeze(self, axis: Axis | None = None) -> Result:
        """Drop one axis of size 1, or all of them. At least one axis remains.

        It returns the same values without a copy. It refuses an axis of any other size.

        Parameters
        ----------
        axis
            The axis to drop. By default, every axis of size 1.

        Examples
        --------
        >>> images.tensor.reorder_channels("G").tensor.squeeze("C").dtype
        tensor[u8, 4x6, HW]
        """
        return self._extended(Squeeze.of(axis=axis))

    def unsqueeze(self, axis: int, name: str | None = None) -> Result:
        """Insert an axis of size 1.

        It returns the same values without a copy. It refuses a missing `name` if the other axes
        have names, and a `name` if they have none.

        Parameters
        ----------
        axis
            Where the new axis stands.
        name
            Its name.

        Examples
        --------
        >>> images.tensor.unsqueeze(0, "T").dtype
        tensor[u8, 1x4x6x3, THWC, RGB]
        """
        return self._extended(Unsqueeze.of(axis=axis, name=name))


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


def inferred(shape: Sequence[int], spec: TensorSpec) -> tuple[int, ...]:
    """Fill in the -1, and check that the shape holds exactly one row."""
    known = math.prod(size for size in shape if size != -1)
    if -1 in shape and spec.size % known:
        raise TensorError(
            f"{shape_text(shape)} needs a multiple of {known} values, but a row has {spec.size} "
            f"({shape_text(spec.shape)}). Give sizes that divide {spec.size}."
        )
    if -1 not in shape and known != spec.size:
        raise TensorError(
            f"{shape_text(shape)} needs {known} values, but a row has {spec.size} "
            f"({shape_text(spec.shape)}). Give sizes whose product is {spec.size}, or -1 for one "
            f"of them."
        )
    return tuple(spec.size // known if size == -1 else size for size in shape)


def regrouped(spec: TensorSpec, before: TensorSpec) -> Lowered:
    """Add or drop axes. Variable ones keep their order."""
    variable_axes = tuple(axis for axis, size in enumerate(before.shape) if size is None)
    return spec, [Regroup(spec.shape, variable_axes)]


@dataclass(frozen=True)
class Retype(Step):
    verb = "retype"
    takes_variable_sizes = True
    shape: Shape | TensorSpec | None = argument(_shape_or_spec, None)
    dims: str | tuple[str, ...] | None = argument(parsing.names, None, keyword=True)
    channels: str | tuple[str, ...] | None = argument(parsing.names, None, keyword=True)

    def admit(self, column: ColumnType) -> ColumnType:
        given = self.shape if isinstance(self.shape, TensorSpec) else None
        shape: Any = given.shape if given else self.shape
        if shape is None or -1 in shape or isinstance(column.storage, Scalars | Struct):
            return column
        if type(column.storage) is Bytes and given:
            return column.holding(TensorSpec(given.value_type, shape))
        if column.stored is None:
            return column.with_shape(shape)
        # Rows that are checked as they are read need no pass of their own.
        if column.is_variable and None not in shape and could_match(shape, column.spec.shape):
            return column.with_shape(shape)
        return column

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        if isinstance(self.shape, TensorSpec):
            if self.shape.value_type != spec.value_type:
                raise TensorError(
                    f"The spec's values are {self.shape.value_type}, and retype changes none. Use "
                    "cast(...) first, or give the column's own value type."
                )
            names = self.dims or self.shape.dims, self.channels or self.shape.channels
            return Retype(self.shape.shape, *names).lower_spec(spec)
        shape = spec.shape if self.shape is None else _declared(self.shape, spec)
        same_shape = could_match(shape, spec.shape)
        result = TensorSpec(
            spec.value_type, shape, self.dims or (spec.dims if same_shape else None)
        )
        keeps_labels = same_shape and result.channel_axis == spec.channel_axis
        _refuse_moved_axes(spec, result)
        channels = self.channels or (spec.channels if keeps_labels else None)
        result = TensorSpec(spec.value_type, shape, result.dims, channels)
        if _reorders(spec.channels or (), result.channels or ()):
            order = shown(as_argument(result.channels or ()))
            raise TensorError(
                f"These are the column's labels in another order, and retype moves no values. "
                f"Use reorder_channels({order}) to move them, or flatten() first to relabel."
            )
        if shape == spec.shape:
            return result, []
        if None in shape or None in spec.shape:
            return result, [Declare(shape, same_shape)]
        return regrouped(result, spec)


def _declared(shape: Shape, spec: TensorSpec) -> Shape:
    if None not in shape and spec.size is not None:
        return inferred(shape, spec)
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


def _reorders(before: Sequence[int | str], after: Sequence[int | str]) -> bool:
    return list(before) != list(after) and Counter(before) == Counter(after)


def _refuse_moved_axes(spec: TensorSpec, result: TensorSpec) -> None:
    if spec.dims is None:
        return
    before, after = ([name_key(name) for name in each.dims or ()] for each in (spec, result))
    if _reorders([key for key in before if key in after], [key for key in after if key in before]):
        what, order = "names", [name for name in result.dims or () if name_key(name) in before]
    elif _reorders(spec.shape, result.shape) or _reorders(
        long_sizes(spec.shape), long_sizes(result.shape)
    ):
        position = {size: axis for axis, size in enumerate(result.shape)}
        ranked = sorted(
            zip(spec.dims, spec.shape, strict=True), key=lambda each: position.get(each[1], -1)
        )
        what, order = "sizes", [name for name, _ in ranked]
    else:
        return
    suggestion = shown(as_argument(order)) if len(order) == len(spec.dims) else "..."
    raise TensorError(
        f"{result} has the column's {what} in another order, but no values would move, so they "
        f"would be scrambled. Use permute({suggestion}) to move them, or flatten() first if you "
        f"mean it."
    )


@dataclass(frozen=True)
class Flatten(Step):
    verb = "flatten"

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        return regrouped(TensorSpec(spec.value_type, spec.size), spec)


@dataclass(frozen=True)
class Squeeze(Step):
    verb = "squeeze"
    takes_variable_sizes = True
    axis: int | str | None = argument(parsing.axis, None)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        rank = len(spec.shape)
        if self.axis is None:
            kept = long_axes(spec.shape)
        else:
            dropped = spec.axis_index(self.axis)
            if spec.shape[dropped] != 1:
                raise TensorError(
                    f"Only an axis of size 1 can be dropped, but axis {shown(self.axis)} has "
                    f"{spec.shape[dropped] or 'a variable size'}. Crop it to 1 first, or choose "
                    "another."
                )
            kept = [axis for axis in range(rank) if axis != dropped]
        return regrouped(with_axes(spec, kept or [rank - 1]), spec)


@dataclass(frozen=True)
class Unsqueeze(Step):
    verb = "unsqueeze"
    takes_variable_sizes = True
    axis: int = argument(parsing.integer)
    name: str | None = argument(parsing.name, None)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        rank = len(spec.shape)
        if not -rank - 1 <= self.axis <= rank:
            raise TensorError(f"A new axis can stand at 0 to {rank}, but not at {self.axis}.")
        at, dims = self.axis % (rank + 1), spec.dims
        if dims is not None and self.name is not None:
            dims = (*dims[:at], self.name, *dims[at:])
        elif dims is not None:
            raise TensorError(
                f"The axes have names, so the new one needs one: unsqueeze({self.axis}, name=...)."
            )
        elif self.name is not None:
            raise TensorError(
                "The other axes have no names. Name them first with retype(dims=...), or leave "
                "name out."
            )
        shape = (*spec.shape[:at], 1, *spec.shape[at:])
        return regrouped(replace(spec, shape=shape, dims=dims), spec)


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
            raise RowError(wrong_shape(found, self.shape))
        return values.reshape(len(values), *shape)

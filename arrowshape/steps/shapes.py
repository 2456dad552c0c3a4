"""Steps that change only the schema."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from arrowshape import parsing
from arrowshape.columns.write import Container
from arrowshape.errors import TensorError, shown
from arrowshape.ops.fusion import Regroup
from arrowshape.steps.base import Lowered, Step, argument
from arrowshape.types.spec import TensorSpec, as_argument, name_key, shape_text


def target_shape(value: object, what: str, *, least: int = 1) -> tuple[int, ...]:
    """Read a shape in which one size may be -1."""
    sizes = parsing.sizes(value, what)
    if sizes.count(-1) > 1:
        raise TensorError(
            f"Only one size can be inferred, but {what} {sizes} has -1 twice or more. Give the "
            f"others."
        )
    if any(size < least and size != -1 for size in sizes):
        raise TensorError(
            f"Each size must be at least {least}, or -1 to infer it, but {what} is {sizes}."
        )
    return sizes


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


def regrouped(spec: TensorSpec) -> Lowered:
    return spec, [Regroup(spec.shape)]


def long_axes(spec: TensorSpec) -> list[int]:
    return [axis for axis, size in enumerate(spec.shape) if size > 1]


def long_sizes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size > 1]


def with_axes(spec: TensorSpec, axes: Sequence[int]) -> TensorSpec:
    """Keep these axes, in this order, with their names and labels."""
    dims = spec.dims and [spec.dims[axis] for axis in axes]
    channels = spec.channels if spec.channel_axis in axes else None
    return TensorSpec(spec.value_type, [spec.shape[axis] for axis in axes], dims, channels)


@dataclass(frozen=True)
class Retype(Step):
    verb = "retype"
    shape: tuple[int, ...] | None = argument(target_shape, None)
    dims: str | tuple[str, ...] | None = argument(parsing.names, None, keyword=True)
    channels: str | tuple[str, ...] | None = argument(parsing.names, None, keyword=True)

    @property
    def declared_shape(self) -> tuple[int, ...] | None:
        return self.shape

    def lower(self, spec: TensorSpec) -> Lowered:
        shape = spec.shape if self.shape is None else inferred(self.shape, spec)
        same_shape = shape == spec.shape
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
        return regrouped(result)


def _reorders(before: Sequence[int | str], after: Sequence[int | str]) -> bool:
    return list(before) != list(after) and sorted(before) == sorted(after)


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

    def lower(self, spec: TensorSpec) -> Lowered:
        return regrouped(TensorSpec(spec.value_type, spec.size))


@dataclass(frozen=True)
class Squeeze(Step):
    verb = "squeeze"
    axis: int | str | None = argument(parsing.axis, None)

    def lower(self, spec: TensorSpec) -> Lowered:
        rank = len(spec.shape)
        if self.axis is None:
            kept = long_axes(spec)
        else:
            dropped = spec.axis_index(self.axis)
            if spec.shape[dropped] != 1:
                raise TensorError(
                    f"Only an axis of size 1 can be dropped, but axis {shown(self.axis)} has "
                    f"{spec.shape[dropped]}. Crop it to 1 first, or choose another."
                )
            kept = [axis for axis in range(rank) if axis != dropped]
        return regrouped(with_axes(spec, kept or [rank - 1]))


@dataclass(frozen=True)
class Unsqueeze(Step):
    verb = "unsqueeze"
    axis: int = argument(parsing.integer)
    name: str | None = argument(parsing.name, None)

    def lower(self, spec: TensorSpec) -> Lowered:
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
        return regrouped(replace(spec, shape=(*spec.shape[:at], 1, *spec.shape[at:]), dims=dims))


@dataclass(frozen=True)
class Export(Step):
    """Leave as another type. What that type cannot hold is lost to later steps too."""

    container: ClassVar[Container]


@dataclass(frozen=True)
class ToCanonical(Export):
    verb = "to_canonical"
    container = "canonical"

    def lower(self, spec: TensorSpec) -> Lowered:
        return spec, []


@dataclass(frozen=True)
class ToArray(Export):
    verb = "to_array"
    container = "array"

    def lower(self, spec: TensorSpec) -> Lowered:
        return TensorSpec(spec.value_type, spec.shape), []


@dataclass(frozen=True)
class ToList(Export):
    verb = "to_list"
    container = "list"

    def lower(self, spec: TensorSpec) -> Lowered:
        return Flatten().lower(spec)

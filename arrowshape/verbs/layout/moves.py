"""Move values, and change none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np

from arrowshape.engine.actions import Move, Transpose
from arrowshape.engine.flow import Flow
from arrowshape.engine.view import View
from arrowshape.errors import RowError, TensorError, quoted
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.types.axes import label_indices, with_axes, with_positions
from arrowshape.types.names import as_argument, is_channel_name
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.arguments import Axes, Axis, Listed, Names, Order, axis_indices
from arrowshape.verbs.declaring import verb
from arrowshape.verbs.layout.shapes import (
    declared,
    flatten,
    inferred,
    read_with_shape,
    target_shape,
)


@verb
def permute(flow: Flow, /, order: Order) -> Flow:
    """Put the axes in another order. It copies, unless they are in that order already.

    Parameters
    ----------
    order
        Each axis once, by name or number, as in ``"CHW"`` or ``[2, 0, 1]``.

    Examples
    --------
    >>> images.tensor.permute("CHW").dtype
    tensor[u8, 3x4x6, CHW, RGB]
    """
    spec, rank = flow.spec, len(flow.spec.shape)
    if spec.dims is None and isinstance(order, str):
        raise TensorError(
            "The axes have no names. Name them with retype(dims=...), or pass axis numbers."
        )
    wanted = [order] if isinstance(order, str) and rank == 1 else order
    axes = [spec.axis_index(axis) for axis in wanted[: rank + 1]]
    if sorted(axes) != list(range(rank)):
        example = as_argument(spec.dims[::-1]) if spec.dims else list(range(rank))[::-1]
        raise TensorError(
            f"The order must give each of the {rank} axes once, as in permute({quoted(example)})."
        )
    return flow.then(with_axes(spec, axes), Transpose(tuple(axes)))


@verb
def reorder_channels(
    flow: Flow, /, order: Order, *, source: Names | None = None, axis: Axis | None = None
) -> Flow:
    """Copy channels, picked by label or index. They may be dropped or repeated.

    Parameters
    ----------
    order
        The labels or indices wanted.
    source
        The present labels, for this call only, if the column has none.
    axis
        The channel axis, for this call only, if the column does not name it.

    Examples
    --------
    >>> images.tensor.reorder_channels("BGR").dtype
    tensor[u8, 4x6x3, HWC, BGR]
    """
    spec = flow.spec
    index = spec.channel_axis if axis is None else spec.axis_index(axis)
    if index is None:
        raise TensorError(
            "No axis is named C, channel or channels. Name it with retype(dims=...), or pass "
            "axis=..."
        )
    if spec.channel_axis not in (None, index):
        raise TensorError(
            f"axis={quoted(axis)} contradicts the column, whose channel axis is "
            f"{spec.channel_axis}. Leave axis out."
        )
    if (count := spec.shape[index]) is None:
        raise TensorError("The number of channels is variable. Fix it with retype(shape).")
    labels = TensorSpec(spec.value_type, count, "C", source).channels or spec.channels
    if spec.channels not in (None, labels):
        raise TensorError(
            f"source={quoted(source)} contradicts the column's labels. Leave source out, or "
            "correct the labels with flatten() and retype(...)."
        )
    indices = _channel_indices(order, labels, count)
    return flow.then(with_positions(spec, index, indices), Pick(index, tuple(indices)))


def _channel_indices(order: Sequence[Any], labels: Sequence[str] | None, count: int) -> list[int]:
    if all(isinstance(item, int) for item in order):
        for index in order:
            if not -count <= index < count:
                raise TensorError(
                    f"There is no channel {index} among {count}. Use 0 to {count - 1}."
                )
        return [index % count for index in order]
    if not all(isinstance(item, str) for item in order):
        raise TensorError("The order mixes labels and indices. Use one or the other.")
    if labels is None:
        raise TensorError(
            "The channels have no labels. Label them with retype(channels=...), pass source=..., "
            "or give indices."
        )
    is_one_label = isinstance(order, str) and order.casefold() in map(str.casefold, labels)
    return label_indices([str(order)] if is_one_label else order, labels)


@verb
def flip(flow: Flow, /, axis: Axes) -> Flow:
    """Reverse each tensor along one axis, or several. Labels follow their channels.

    Parameters
    ----------
    axis
        A name, a number or a list of them. Axis 0 is the tensor's first axis, not the rows.

    Examples
    --------
    >>> images.tensor.flip("C").dtype
    tensor[u8, 4x6x3, HWC, BGR]
    """
    spec, axes = flow.spec, axis_indices(flow.spec, axis)
    if spec.channels and spec.channel_axis in axes:
        spec = replace(spec, channels=spec.channels[::-1])
    return flow.then(spec, *map(Reverse, axes))


@verb
def reshape(
    flow: Flow,
    /,
    shape: Annotated[int | Sequence[int] | Listed, target_shape],
    *,
    mode: Literal["channel_first", "channel_last"] = "channel_first",
) -> Flow:
    """Change the shape of rows of fixed sizes. By default this moves nothing, like `retype`.

    With ``mode="channel_last"``, a channel-first tensor is reshaped as if it were stored
    channel-last, which copies: the first axis goes to the end, the tensor is reshaped, and the
    last axis comes to the front.

    Parameters
    ----------
    shape
        The new sizes, of which one may be -1.
    mode
        The order in which values are counted.

    Examples
    --------
    >>> planes = pl.Series(np.arange(6).reshape(1, 2, 3))
    >>> planes.tensor.reshape(-1, mode="channel_last").to_list()
    [[0, 3, 1, 4, 2, 5]]
    """
    sizes = parsing.sizes(shape, "shape")
    if mode == "channel_first":
        flow = read_with_shape(flow, sizes)
        return declared(flow, inferred(sizes, flow.fixed_spec))
    spec = flow.fixed_spec
    if spec.dims and spec.channel_axis not in (None, 0):
        first = sorted(spec.dims, key=lambda name: not is_channel_name(name))
        raise TensorError(
            f"A channel-last reshape takes a channel-first tensor, but the channel axis is "
            f"{spec.channel_axis}. Use permute({quoted(as_argument(first))}) first, or the "
            f"default mode."
        )
    if (sizes := inferred(sizes, spec)) == spec.shape:
        return flow.then(spec)
    flow = flatten(permute(flow, [*range(1, len(spec.shape)), 0]))
    return permute(declared(flow, (*sizes[1:], sizes[0])), [-1, *range(len(sizes) - 1)])


@dataclass(frozen=True)
class Reverse(Move):
    axis: int

    def on_view(self, view: View) -> View:
        return view.reversed(self.axis)

    def apply(self, values: Array) -> Array:
        return np.flip(values, self.axis + 1)


@dataclass(frozen=True)
class Pick(Move):
    grows = True
    axis: int
    indices: tuple[int, ...]
    """Negative only on a variable axis."""

    def on_view(self, view: View) -> View:
        return view.picked(self.axis, self.indices)

    def drops(self, shape: tuple[int, ...]) -> bool:
        return len(set(self.indices)) < shape[self.axis]

    def apply(self, values: Array) -> Array:
        size, needed = values.shape[self.axis + 1], max(max(self.indices) + 1, -min(self.indices))
        if needed > size:
            raise too_short(self.axis, size, needed)
        if self.indices == tuple(range(size)):
            return values
        if self.indices == tuple(reversed(range(size))):
            return np.flip(values, self.axis + 1)
        return values.take(self.indices, self.axis + 1)


def too_short(axis: int, size: int, needed: int) -> RowError:
    return RowError(
        f"has {size} values on axis {axis}, but {needed} are needed. Resize or pad the rows first."
    )

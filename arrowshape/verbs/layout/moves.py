"""Move values, and change none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Move, Transpose
from arrowshape.engine.steps import (
    Lowered,
    Step,
    argument,
    lower_all,
    one_of,
    with_axes,
)
from arrowshape.engine.view import View
from arrowshape.errors import RowError, TensorError, choices, shown
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.types.names import as_argument, is_channel_name
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.base import Axis, Extensible, Result, Sizes
from arrowshape.verbs.layout.shapes import Flatten, Retype, inferred, target_shape


class MoveVerbs(Extensible[Result]):
    __slots__ = ()

    def permute(self, order: str | Sequence[int | str]) -> Result:
        """Put the axes in another order, given as numbers or as the names wanted.

        It returns a copy, or the column itself if it is in that order already. It refuses an order
        that does not give each axis once, and names if the column has none.

        Parameters
        ----------
        order
            Each axis once, as in ``"CHW"`` or ``[2, 0, 1]``.

        Examples
        --------
        >>> images.tensor.permute("CHW").dtype
        tensor[u8, 3x4x6, CHW, RGB]
        """
        return self._extended(Permute.of(order=order))

    def reorder_channels(
        self,
        order: str | Sequence[int] | Sequence[str],
        *,
        source: str | Sequence[str] | None = None,
        axis: Axis | None = None,
    ) -> Result:
        """Pick channels by label or index. They may be dropped or repeated.

        It returns a copy with those channels and their labels. It refuses an unknown channel, and a
        column with no channel axis or no labels to go by.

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
        return self._extended(ReorderChannels.of(order=order, source=source, axis=axis))

    def flip(self, axis: Axis) -> Result:
        """Reverse each tensor along one axis.

        It returns a copy, whose labels follow their channels. It refuses an unknown axis.

        Parameters
        ----------
        axis
            Its name or number. Axis 0 is the tensor's first axis, not the rows.

        Examples
        --------
        >>> images.tensor.flip("C").dtype
        tensor[u8, 4x6x3, HWC, BGR]
        """
        return self._extended(Flip.of(axis=axis))

    def reshape(
        self,
        shape: Sizes,
        *,
        mode: Literal["channel_first", "channel_last"] = "channel_first",
    ) -> Result:
        """Change the shape. By default this is `retype`.

        With ``mode="channel_last"``, a channel-first tensor is reshaped as if it were stored
        channel-last, which copies: the first axis goes to the end, the tensor is reshaped, and the
        last axis comes to the front. It returns tensors of that shape. It refuses what `retype`
        does, and variable sizes.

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
        return self._extended(Reshape.of(shape=shape, mode=mode))


def axis_order(value: object, what: str) -> str | tuple[int | str, ...]:
    if isinstance(value, str):
        return parsing.name(value, what)
    return tuple(parsing.axis(item, f"each item of {what}") for item in parsing.items(value, what))


def label_indices(wanted: Sequence[str], labels: Sequence[str]) -> list[int]:
    """Find each label as spelled or, where that leaves no doubt, in another case."""
    if tuple(wanted) == tuple(labels):
        return list(range(len(labels)))
    exact = {label: index for index, label in reversed(list(enumerate(labels)))}
    folded: dict[str, list[int]] = {}
    for label, index in exact.items():
        folded.setdefault(label.casefold(), []).append(index)
    indices = []
    for label in wanted:
        found = [exact[label]] if label in exact else folded.get(label.casefold(), [])
        if len(found) != 1:
            raise TensorError(f"There is no channel {shown(label)}. {choices(label, exact)}")
        indices += found
    return indices


def with_axis_resized(
    spec: TensorSpec, axis: int, size: int, labels: Callable[[tuple[str, ...]], Sequence[str]]
) -> TensorSpec:
    """Change one axis; if it is the labelled one, its labels follow."""
    channels = (
        labels(spec.channels) if spec.channels and axis == spec.channel_axis else spec.channels
    )
    shape = (*spec.shape[:axis], size, *spec.shape[axis + 1 :])
    return TensorSpec(spec.value_type, shape, spec.dims, channels)


@dataclass(frozen=True)
class Permute(Step):
    verb = "permute"
    takes_variable_sizes = True
    order: str | tuple[int | str, ...] = argument(axis_order)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        rank = len(spec.shape)
        wanted = [self.order] if isinstance(self.order, str) and rank == 1 else self.order
        if spec.dims is None and isinstance(self.order, str):
            raise TensorError(
                "The axes have no names. Name them with retype(dims=...), or pass axis numbers."
            )
        axes = [spec.axis_index(axis) for axis in wanted[: rank + 1]]
        if sorted(axes) != list(range(rank)):
            example = as_argument(spec.dims[::-1]) if spec.dims else list(range(rank))[::-1]
            raise TensorError(
                f"The order must give each of the {rank} axes once, as in "
                f"permute({shown(example)})."
            )
        return with_axes(spec, axes), [Transpose(tuple(axes))]


@dataclass(frozen=True)
class ReorderChannels(Step):
    verb = "reorder_channels"
    takes_variable_sizes = True
    order: str | tuple[int | str, ...] = argument(axis_order)
    source: str | tuple[str, ...] | None = argument(parsing.names, None, keyword=True)
    axis: int | str | None = argument(parsing.axis, None, keyword=True)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        axis = self._axis(spec)
        count = spec.shape[axis]
        if count is None:
            raise TensorError("The number of channels is variable. Fix it with retype(shape).")
        indices = self._indices(self._labels(spec, count), count)
        result = with_axis_resized(
            spec, axis, len(indices), lambda labels: [labels[index] for index in indices]
        )
        return result, [Pick(axis, tuple(indices))]

    def _axis(self, spec: TensorSpec) -> int:
        axis = spec.channel_axis if self.axis is None else spec.axis_index(self.axis)
        if axis is None:
            raise TensorError(
                "No axis is named C, channel or channels. Name it with retype(dims=...), or pass "
                "axis=..."
            )
        if spec.channel_axis not in (None, axis):
            raise TensorError(
                f"axis={shown(self.axis)} contradicts the column, whose channel axis is "
                f"{spec.channel_axis}. Leave axis out."
            )
        return axis

    def _labels(self, spec: TensorSpec, count: int) -> tuple[str, ...] | None:
        if self.source is None:
            return spec.channels
        source = TensorSpec(spec.value_type, count, "C", self.source).channels
        if spec.channels not in (None, source):
            raise TensorError(
                f"source={shown(self.source)} contradicts the column's labels. Leave source out, "
                "or correct the labels with flatten() and retype(...)."
            )
        return source

    def _indices(self, labels: tuple[str, ...] | None, count: int) -> list[int]:
        order: Sequence[Any] = self.order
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
                "The channels have no labels. Label them with retype(channels=...), "
                "pass source=..., or give indices."
            )
        if isinstance(order, str) and order.casefold() in map(str.casefold, labels):
            order = [order]
        return label_indices(order, labels)


@dataclass(frozen=True)
class Flip(Step):
    verb = "flip"
    takes_variable_sizes = True
    axis: int | str = argument(parsing.axis)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        axis = spec.axis_index(self.axis)
        result = with_axis_resized(spec, axis, spec.shape[axis], lambda labels: labels[::-1])
        return result, [Reverse(axis)]


def axis_name(spec: TensorSpec, axis: int) -> str:
    return shown(spec.dims[axis] if spec.dims else axis)


@dataclass(frozen=True)
class Reshape(Step):
    verb = "reshape"
    shape: tuple[int, ...] = argument(target_shape)
    mode: str = argument(one_of("channel_first", "channel_last"), "channel_first", keyword=True)

    def admit(self, column: ColumnType) -> ColumnType:
        return Retype(self.shape).admit(column) if self.mode == "channel_first" else column

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        if self.mode == "channel_first":
            return Retype(self.shape).lower_spec(spec)
        if spec.dims and spec.channel_axis not in (None, 0):
            first = sorted(spec.dims, key=lambda name: not is_channel_name(name))
            raise TensorError(
                f"A channel-last reshape takes a channel-first tensor, but the channel axis is "
                f"{spec.channel_axis}. Use permute({shown(as_argument(first))}) first, or the "
                f"default mode."
            )
        shape = inferred(self.shape, spec)
        if shape == spec.shape:
            return spec, []
        return lower_all(
            spec,
            Permute((*range(1, len(spec.shape)), 0)),
            Flatten(),
            Retype((*shape[1:], shape[0])),
            Permute((-1, *range(len(shape) - 1))),
        )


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

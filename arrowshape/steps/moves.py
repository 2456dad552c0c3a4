"""Steps that move values and change none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from arrowshape import parsing
from arrowshape.errors import TensorError, choices, shown
from arrowshape.ops.fusion import Action, Move
from arrowshape.steps.base import (
    ByName,
    Lowered,
    Step,
    argument,
    by_name,
    lower_all,
    one_of,
)
from arrowshape.steps.shapes import Flatten, Retype, inferred, target_shape, with_axes
from arrowshape.types.spec import TensorSpec, as_argument, is_channel_name


def _order(value: object, what: str) -> str | tuple[int | str, ...]:
    if isinstance(value, str):
        return parsing.name(value, what)
    return tuple(parsing.axis(item, f"each item of {what}") for item in parsing.items(value, what))


def _range(value: object, what: str) -> tuple[int, int]:
    if not parsing.is_list(value) or len(ends := parsing.items(value, what)) != 2:
        raise TensorError(f"{what} must be a pair (start, stop), not {shown(value)}.")
    start, stop = (parsing.integer(end, f"each end of {what}") for end in ends)
    if not 0 <= start < stop:
        raise TensorError(f"{what} must have 0 <= start < stop, but is {(start, stop)}.")
    return start, stop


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


def _resized(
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
    order: str | tuple[int | str, ...] = argument(_order)

    def lower(self, spec: TensorSpec) -> Lowered:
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
        return with_axes(spec, axes), [Move(lambda view: view.transposed(axes))]


@dataclass(frozen=True)
class ReorderChannels(Step):
    verb = "reorder_channels"
    order: str | tuple[int | str, ...] = argument(_order)
    source: str | tuple[str, ...] | None = argument(parsing.names, None, keyword=True)
    axis: int | str | None = argument(parsing.axis, None, keyword=True)

    def lower(self, spec: TensorSpec) -> Lowered:
        axis = self._axis(spec)
        count = spec.shape[axis]
        indices = self._indices(self._labels(spec, count), count)
        result = _resized(
            spec, axis, len(indices), lambda labels: [labels[index] for index in indices]
        )
        return result, [Move(lambda view: view.picked(axis, indices), len(set(indices)) < count)]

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
    axis: int | str = argument(parsing.axis)

    def lower(self, spec: TensorSpec) -> Lowered:
        axis = spec.axis_index(self.axis)
        result = _resized(spec, axis, spec.shape[axis], lambda labels: labels[::-1])
        return result, [Move(lambda view: view.reversed(axis))]


@dataclass(frozen=True)
class Crop(Step):
    verb = "crop"
    spread = "ranges"
    ranges: ByName = argument(by_name(_range))

    def lower(self, spec: TensorSpec) -> Lowered:
        if len({spec.axis_index(name) for name, _ in self.ranges}) < len(self.ranges):
            raise TensorError("Two of the names are the same axis. Give each axis once.")
        actions: list[Action] = []
        for name, (start, stop) in self.ranges:
            spec, move = _cropped(spec, name, start, stop)
            actions.append(move)
        return spec, actions


def _cropped(spec: TensorSpec, name: str, start: int, stop: int) -> tuple[TensorSpec, Move]:
    axis = spec.axis_index(name)
    size = spec.shape[axis]
    if stop > size:
        raise TensorError(
            f"Axis {shown(name)} has {size} values, so a range must stop by {size}, not at {stop}."
        )
    result = _resized(spec, axis, stop - start, lambda labels: labels[start:stop])
    return result, Move(lambda view: view.sliced(axis, start, stop), stop - start < size)


@dataclass(frozen=True)
class CenterCrop(Step):
    verb = "center_crop"
    spread = "sizes"
    sizes: ByName = argument(by_name(parsing.positive))

    def lower(self, spec: TensorSpec) -> Lowered:
        ranges = []
        for name, size in self.sizes:
            whole = spec.shape[spec.axis_index(name)]
            if size > whole:
                raise TensorError(
                    f"Axis {shown(name)} has {whole} values, so keep at most {whole}, not {size}."
                )
            start = (whole - size) // 2
            ranges.append((name, (start, start + size)))
        return Crop(ByName(ranges)).lower(spec)


@dataclass(frozen=True)
class Reshape(Step):
    verb = "reshape"
    shape: tuple[int, ...] = argument(target_shape)
    mode: str = argument(one_of("channel_first", "channel_last"), "channel_first", keyword=True)

    @property
    def declared_shape(self) -> tuple[int, ...] | None:
        return self.shape if self.mode == "channel_first" else None

    def lower(self, spec: TensorSpec) -> Lowered:
        if self.mode == "channel_first":
            return Retype(self.shape).lower(spec)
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

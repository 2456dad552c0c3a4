"""How a second tensor meets the first: axes by name, channels by label, or else as in NumPy.

An `Alignment` is worked out once, from the two specs, when the query is planned. It then arranges
each block of the second so that NumPy can broadcast it against the first. The result always has the
first's shape, so only the second is ever repeated.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from arrowshape.errors import RowError, TensorError, quoted
from arrowshape.support.arrays import Array
from arrowshape.types.axes import axis_name, label_indices
from arrowshape.types.names import name_key
from arrowshape.types.shapes import shape_text
from arrowshape.types.spec import TensorSpec


@dataclass(frozen=True)
class Alignment:
    axes: tuple[int | None, ...]
    """For each axis of the first, the second's, or `None` where it is to be repeated."""
    stretches: tuple[bool, ...]
    """For each axis of the first, whether a size of 1 in the second is repeated too."""
    channels: tuple[int, ...] | None = None
    """The second's channel for each of the first's, where their orders differ."""
    channel_axis: int = 0

    @classmethod
    def between(cls, first: TensorSpec, second: TensorSpec, joined: int | None = None) -> Alignment:
        """Sizes and labels may differ on an axis that is to be `joined`."""
        rank, by_name = len(first.shape), bool(first.dims and second.dims)
        axes: list[int | None]
        if by_name:
            found = {name_key(name): axis for axis, name in enumerate(second.dims or ())}
            axes = [found.pop(name_key(name), None) for name in first.dims or ()]
            if found:
                name = quoted((second.dims or ())[min(found.values())])
                fix = f"Rename it with retype(dims=...), or drop it, as with squeeze({name})."
                raise _mismatch(
                    f"The other side has the axis {name}, which this has not", first, second, fix
                )
        elif len(second.shape) > rank:
            fix = "The result has this side's shape, so swap the sides, or drop axes of the other."
            raise _mismatch("The other side has more axes", first, second, fix)
        else:
            axes = [*[None] * (rank - len(second.shape)), *range(len(second.shape))]
        are_labelled = first.channels and second.channels and first.channel_axis != joined
        order = _channel_order(first, second) if are_labelled else []
        for axis, theirs in enumerate(axes):
            size, other = first.shape[axis], None if theirs is None else second.shape[theirs]
            if axis != joined and None not in (size, other) and other not in (size, 1):
                fix = "Crop, pad or resize one side."
                if not by_name:
                    fix += " Unless retype(dims=...) names both, axes meet from the last one back."
                problem = f"Axis {axis_name(first, axis)} has {size} values here, and {other} there"
                raise _mismatch(problem, first, second, fix)
        stretches = [theirs is None or not by_name or second.shape[theirs] == 1 for theirs in axes]
        result = cls(tuple(axes), tuple(stretches))
        return (
            result
            if order == list(range(len(order)))
            else replace(result, channels=tuple(order), channel_axis=first.axis_index("C"))
        )

    @classmethod
    def of_one_value(cls, rank: int) -> Alignment:
        """For a column of plain numbers, whose rows are held as one value each."""
        return cls((*[None] * (rank - 1), 0), (True,) * rank)

    @property
    def is_identity(self) -> bool:
        return self.axes == tuple(range(len(self.axes))) and self.channels is None

    def arranged(self, values: Array) -> Array:
        """Give rows of the second with the first's axes, in its order."""
        if self.is_identity:
            return values
        values = values.transpose(0, *(axis + 1 for axis in self.axes if axis is not None))
        values = values[:, *(None if axis is None else slice(None) for axis in self.axes)]
        return (
            values if self.channels is None else values.take(self.channels, self.channel_axis + 1)
        )

    def check(self, first: Array, arranged: Array) -> None:
        """Compare the sizes that only rows can show."""
        for axis, stretches in enumerate(self.stretches):
            size, other = first.shape[axis + 1], arranged.shape[axis + 1]
            if other != size and not (other == 1 and stretches):
                raise RowError(
                    f"has {size} values on axis {axis}, but the other side has {other}: they are "
                    f"{shape_text(first.shape[1:])} and {shape_text(arranged.shape[1:])}. Crop, "
                    "pad or resize one side."
                )


def check_same_axis(first: TensorSpec, axis: int, vector: TensorSpec) -> None:
    """Refuse a vector that is named for another axis than the one it is to lie along."""
    if first.dims and vector.dims and name_key(first.dims[axis]) != name_key(vector.dims[0]):
        problem = (
            f"The other side lies along {quoted(vector.dims[0])}, not {axis_name(first, axis)}"
        )
        raise _mismatch(
            problem, first, vector, "Choose that axis, or rename with retype(dims=...)."
        )
    if first.channels and vector.channels and first.channels != vector.channels:
        fix = "Make them match with reorder_channels."
        raise _mismatch("The other side has other names or labels", first, vector, fix)


def _channel_order(first: TensorSpec, second: TensorSpec) -> list[int]:
    ours, theirs = first.channels or (), second.channels or ()
    with suppress(TensorError):
        if len(set(order := label_indices(ours, theirs))) == len(theirs):
            return order
    fix = "Pick the same channels on both sides with reorder_channels"
    fix += ', or use squeeze("C") to apply its one channel to all.' if len(theirs) == 1 else "."
    raise _mismatch("The channels' labels differ", first, second, fix)


def _mismatch(problem: str, first: TensorSpec, second: TensorSpec, fix: str) -> TensorError:
    return TensorError(f"{problem}: this is {first}, and the other {second}. {fix}")

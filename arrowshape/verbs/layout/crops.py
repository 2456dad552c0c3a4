"""Keep a range of an axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Literal

import numpy as np

from arrowshape.columns import groups
from arrowshape.columns.batch import Parts, Tensors
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import Action, Move, first_marked
from arrowshape.engine.compute import Compute, at_positions
from arrowshape.engine.ops import Out
from arrowshape.engine.steps import (
    COLUMN,
    ByName,
    Lowered,
    SecondColumn,
    Step,
    Work,
    argument,
    by_name,
    check_plain_integers,
    named_axes,
    one_of,
    or_column,
    with_sizes,
)
from arrowshape.engine.view import View
from arrowshape.errors import RowError, TensorError, shown
from arrowshape.support import batching, parsing
from arrowshape.support.arrays import Array
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.base import ByRow, Extensible, Result, SecondColumns
from arrowshape.verbs.layout.moves import axis_name, too_short, with_axis_resized


class CropVerbs(Extensible[Result]):
    __slots__ = ()

    def crop(self, /, **ranges: tuple[ByRow, ByRow]) -> Result:
        """Keep a half-open range of each named axis.

        It returns a copy with the ranges' sizes. It refuses an unknown axis, and a range outside
        the row: it never clamps.

        Parameters
        ----------
        **ranges
            ``(start, stop)`` for each axis, by name. Either may be a second column of integers,
            and that axis's size is then variable.

        Examples
        --------
        >>> images.tensor.crop(H=(1, 3), W=(0, 5)).dtype
        tensor[u8, 2x5x3, HWC, RGB]
        """
        others = SecondColumns()
        marked = {
            name: [*map(others.marked, ends)] if isinstance(ends, tuple | list) else ends
            for name, ends in sorted(ranges.items())
        }
        return self._beside(Crop.of(ranges=marked), others)

    def center_crop(
        self, /, *, rounding: Literal["floor", "even"] = "floor", **sizes: int
    ) -> Result:
        """Keep the middle of each named axis.

        It returns a copy with those sizes. It refuses an unknown axis, and a size larger than the
        row's.

        Parameters
        ----------
        rounding
            ``"floor"`` starts at ``(n - size) // 2``. ``"even"`` starts at
            ``round((n - size) / 2)``, as torchvision and timm do.
        **sizes
            How much to keep of each axis, by name.

        Examples
        --------
        >>> images.tensor.center_crop(H=2, W=2).dtype
        tensor[u8, 2x2x3, HWC, RGB]
        """
        return self._extended(CenterCrop.of(sizes=sizes, rounding=rounding))


def _range(value: object, what: str) -> tuple[object, object]:
    if not parsing.is_list(value) or len(ends := parsing.items(value, what)) != 2:
        raise TensorError(f"{what} must be a pair (start, stop), not {shown(value)}.")
    if any(end is COLUMN for end in ends):
        first, last = (or_column(parsing.integer)(end, f"each end of {what}") for end in ends)
        return first, last
    start, stop = (parsing.integer(end, f"each end of {what}") for end in ends)
    if not 0 <= start < stop:
        raise TensorError(f"{what} must have 0 <= start < stop, but is {(start, stop)}.")
    return start, stop


@dataclass(frozen=True)
class Crop(Step):
    verb = "crop"
    takes_variable_sizes = True
    spread = "ranges"
    ranges: ByName = argument(by_name(_range))

    @property
    def second_columns(self) -> int:
        return sum(ends.count(COLUMN) for _, ends in self.ranges)

    def lower_beside(self, column: ColumnType, others: Sequence[ColumnType]) -> Work:
        check_plain_integers(others, "An end of a range")
        spec = self.spec_of(column)
        by_row = [axis for axis, ends in named_axes(spec, self.ranges) if COLUMN in ends]
        result, _ = Crop(ByName(each for each in self.ranges if COLUMN not in each[1])).lower_spec(
            spec
        )
        output = stored_like(column, with_sizes(result, dict.fromkeys(by_row)))
        ranges = [(spec.axis_index(name), ends) for name, ends in self.ranges]
        return output, CropByRow([column, *others], ranges, output)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        actions: list[Action] = []
        for axis, (start, stop) in named_axes(spec, self.ranges):
            size = spec.shape[axis]
            if size is not None and stop > size:
                raise TensorError(
                    f"Axis {axis_name(spec, axis)} has {size} values, so a range must stop by "
                    f"{size}, not at {stop}."
                )
            spec = with_axis_resized(spec, axis, stop - start, itemgetter(slice(start, stop)))
            actions.append(Slice(axis, start, stop))
        return spec, actions


@dataclass(frozen=True)
class CenterCrop(Step):
    verb = "center_crop"
    spread = "sizes"
    takes_variable_sizes = True
    sizes: ByName = argument(by_name(parsing.positive))
    rounding: str = argument(one_of("floor", "even"), "floor", keyword=True)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        actions: list[Action] = []
        for axis, size in named_axes(spec, self.sizes):
            whole, crop = spec.shape[axis], Center(axis, size, self.rounding == "even")
            if whole is not None and size > whole:
                raise TensorError(
                    f"Axis {axis_name(spec, axis)} has {whole} values, so keep at most {whole}, "
                    f"not {size}."
                )
            spec = with_axis_resized(spec, axis, size, itemgetter(crop.window(whole or size)))
            actions.append(crop)
        return spec, actions


@dataclass(frozen=True)
class Window(Move):
    axis: int

    def window(self, size: int) -> slice:
        """Give what is kept of an axis of `size` values."""
        raise NotImplementedError

    def on_view(self, view: View) -> View | None:
        kept = self.window(view.shape[self.axis])
        return view.sliced(self.axis, kept.start, kept.stop)

    def drops(self, shape: tuple[int, ...]) -> bool:
        return self.window(shape[self.axis]) != slice(0, shape[self.axis])

    def apply(self, values: Array) -> Array:
        kept = self.window(values.shape[self.axis + 1])
        return values[(slice(None),) * (self.axis + 1) + (kept,)]


@dataclass(frozen=True)
class Slice(Window):
    start: int
    stop: int

    def window(self, size: int) -> slice:
        if self.stop > size:
            raise too_short(self.axis, size, self.stop)
        return slice(self.start, self.stop)


@dataclass(frozen=True)
class Center(Window):
    size: int
    rounds_to_even: bool = False

    def window(self, size: int) -> slice:
        if self.size > size:
            raise too_short(self.axis, size, self.size)
        start = round((size - self.size) / 2) if self.rounds_to_even else (size - self.size) // 2
        return slice(start, start + self.size)


class CropByRow(Compute):
    block_bytes = batching.HEAVY_BYTES  # Only a part of each row is read.

    def __init__(
        self,
        sources: Sequence[ColumnType],
        ranges: Sequence[tuple[int, Sequence[int | SecondColumn]]],
        output: ColumnType,
    ) -> None:
        """The second columns are the ends that are `COLUMN`, in their order in `ranges`."""
        super().__init__(sources, [], [output])
        self._ranges = ranges

    def run(self, parts: Parts, out: Out = None) -> Tensors:
        batch, *ends = parts
        shape, given = self._shapes[0], iter(ends)
        sizes = batch.shapes if isinstance(batch, Ragged) else np.tile(shape, (len(batch), 1))
        starts, stops = np.zeros_like(sizes), sizes.copy()
        for axis, pair in self._ranges:
            for table, end in zip((starts, stops), pair, strict=True):
                table[:, axis] = end if isinstance(end, int) else next(given).numbers()
        if place := first_marked((starts < 0) | (starts > stops) | (stops > sizes)):
            raise RowError(
                f"has {sizes[place]} values on axis {place[1]}, so the range {starts[place]} to "
                f"{stops[place]} does not lie within it. Clip the ends first; crop never does.",
                place[0],
            )
        result = groups.cropped(batch, sizes, starts, stops)
        return result if batch.holds_numbers else at_positions(batch, result)

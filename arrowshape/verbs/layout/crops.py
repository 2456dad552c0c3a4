"""Keep a range of an axis.

A crop with constant ends is a `Window`, which fuses into the copy or into a resize before it. One
whose ends are columns differs by row, and is an op of its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
import polars as pl

from arrowshape.columns import groups
from arrowshape.columns.batch import Parts, Tensors
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Move, first_true
from arrowshape.engine.compute import Compute, at_positions
from arrowshape.engine.flow import Flow
from arrowshape.engine.ops import Out
from arrowshape.engine.steps import ColumnOperand
from arrowshape.engine.view import View
from arrowshape.errors import RowError, TensorError, quoted
from arrowshape.support import batching, parsing
from arrowshape.support.arrays import Array
from arrowshape.types.axes import axis_name, named_axes, with_positions, with_sizes
from arrowshape.verbs.arguments import Positive
from arrowshape.verbs.declaring import verb
from arrowshape.verbs.layout.moves import too_short
from arrowshape.verbs.operands import check_plain_integers, or_column


def _end(value: object, what: str) -> int | None:
    return None if value is None else parsing.integer(value, what)


def _range(value: object, what: str) -> tuple[object, object]:
    if not parsing.is_list(value) or len(ends := parsing.items(value, what)) != 2:
        raise TensorError(f"{what} must be a pair (start, stop), not {quoted(value)}.")
    start, stop = (or_column(_end)(end, f"each end of {what}") for end in ends)
    if isinstance(start, int | None) and isinstance(stop, int | None):
        kept = Slice(0, start, stop).length
        if stop == 0 or (kept is not None and kept < 1):
            raise TensorError(f"{what} must have start < stop, but is {(start, stop)}.")
    return start, stop


End: TypeAlias = int | pl.Expr | pl.Series | str | None


@verb
def crop(flow: Flow, /, **ranges: Annotated[tuple[End, End], _range]) -> Flow:
    """Keep a half-open range of each named axis. A range outside the row is never clamped.

    Parameters
    ----------
    **ranges
        ``(start, stop)`` for each axis, by name. As in a slice, a constant may be ``None`` or
        negative. Either end may be an operand column of integers, and that size is then variable.

    Examples
    --------
    >>> images.tensor.crop(H=(1, 3), W=(None, -1)).dtype
    tensor[u8, 2x5x3, HWC, RGB]
    """
    by_axis, source = named_axes(flow.spec, ranges), flow
    columns = check_plain_integers(itertools.chain(*by_axis.values()), "An end of a range")
    for axis, (start, stop) in by_axis.items():
        if isinstance(start, ColumnOperand) or isinstance(stop, ColumnOperand):
            flow = flow.then(with_sizes(flow.spec, {axis: None}))
        else:
            flow = windowed(flow, Slice(axis, start, stop))
    if not columns:
        return flow.then(flow.spec)
    return source.then(flow.column, CropByRow(source.column, columns, by_axis, flow.column))


@verb
def center_crop(
    flow: Flow, /, *, rounding: Literal["floor", "even"] = "floor", **sizes: Positive
) -> Flow:
    """Keep the middle of each named axis.

    Parameters
    ----------
    rounding
        ``"floor"`` starts at ``(n - size) // 2``. ``"even"`` starts at ``round((n - size) / 2)``,
        as torchvision and timm do.
    **sizes
        How much to keep of each axis, by name.

    Examples
    --------
    >>> images.tensor.center_crop(H=2, W=2).dtype
    tensor[u8, 2x2x3, HWC, RGB]
    """
    for axis, size in named_axes(flow.spec, sizes).items():
        flow = windowed(flow, Center(axis, size, rounding == "even"))
    return flow.then(flow.spec)


def windowed(flow: Flow, window: Window) -> Flow:
    spec, axis = flow.spec, window.axis
    if (size := spec.shape[axis]) is None:
        return flow.then(with_sizes(spec, {axis: window.length}), window)
    if size < window.needed:
        raise TensorError(
            f"Axis {axis_name(spec, axis)} has {size} values, but this needs {window.needed}. "
            f"Keep at most {size}, or pad it first."
        )
    if not (kept := range(size)[window.window(size)]):
        raise TensorError(f"That keeps none of the {size} values of axis {axis_name(spec, axis)}.")
    return flow.then(with_positions(spec, axis, kept), window)


@dataclass(frozen=True)
class Window(Move):
    axis: int

    @property
    def needed(self) -> int:
        """The least size that the axis may have."""
        raise NotImplementedError

    @property
    def length(self) -> int | None:
        """How much is kept, where that is the same at any size."""
        raise NotImplementedError

    def ends(self, size: Any) -> tuple[Any, Any]:
        """Give the start and the stop, by arithmetic that an ONNX graph can also trace."""
        raise NotImplementedError

    def window(self, size: int) -> slice:
        if size < self.needed:
            raise too_short(self.axis, size, self.needed)
        return slice(*map(int, self.ends(size)))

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
    start: int | None
    stop: int | None

    @property
    def needed(self) -> int:
        start, stop = self.start or 0, self.stop or 0
        return start - stop if start >= 0 >= stop else max(abs(start), stop)

    @property
    def length(self) -> int | None:
        start = self.start or 0
        count_alike = (start < 0) == (self.stop is None or self.stop < 0)
        return (self.stop or 0) - start if count_alike else None

    def ends(self, size: Any) -> tuple[Any, Any]:
        return _placed(self.start, 0, size), _placed(self.stop, size, size)


def _placed(end: int | None, otherwise: Any, size: Any) -> Any:
    return otherwise if end is None else end if end >= 0 else size + end


@dataclass(frozen=True)
class Center(Window):
    size: int
    rounds_to_even: bool = False

    @property
    def needed(self) -> int:
        return self.size

    @property
    def length(self) -> int:
        return self.size

    def ends(self, size: Any) -> tuple[Any, Any]:
        spare = size - self.size
        start = (spare + spare // 2 % 2) // 2 if self.rounds_to_even else spare // 2
        return start, start + self.size


class CropByRow(Compute):
    block_bytes = batching.HEAVY_BYTES  # Only a part of each row is read.

    def __init__(
        self,
        source: ColumnType,
        columns: Sequence[ColumnOperand],
        ranges: Mapping[int, Sequence[int | ColumnOperand | None]],
        output: ColumnType,
    ) -> None:
        super().__init__([source, *(column.column for column in columns)], [], [output])
        self.operands, self._ranges = [column.index for column in columns], ranges

    def run(self, parts: Parts, out: Out = None) -> Tensors:
        batch, *ends = parts
        sizes = batch.shapes if isinstance(batch, Ragged) else np.array(self._shapes[:1])
        sizes = np.broadcast_to(sizes, (max(map(len, parts)), sizes.shape[1]))
        starts, stops = np.zeros(sizes.shape, np.int64), sizes.copy()
        for axis, pair in self._ranges.items():
            for table, end in zip((starts, stops), pair, strict=True):
                if isinstance(end, ColumnOperand):
                    table[:, axis] = ends[self.operands.index(end.index)].numbers()
                else:
                    table[:, axis] = _placed(end, table[:, axis], sizes[:, axis])
        if place := first_true((starts < 0) | (starts > stops) | (stops > sizes)):
            raise RowError(
                f"has {sizes[place]} values on axis {place[1]}, so the range {starts[place]} to "
                f"{stops[place]} does not lie within it. Clip the ends first; crop never does.",
                place[0],
            )
        result = groups.cropped(batch, sizes, starts, stops)
        return result if batch.holds_numbers else at_positions(batch, result)

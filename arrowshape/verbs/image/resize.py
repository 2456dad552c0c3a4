"""`resize`: work out a row's sizes as plain numbers, then touch its pixels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from arrowshape.columns import groups
from arrowshape.columns.batch import Parts, variable_sizes
from arrowshape.columns.groups import Indices, Stack
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import Action, Revised, first_marked
from arrowshape.engine.compute import Compute
from arrowshape.engine.ops import Out
from arrowshape.engine.steps import (
    COLUMN,
    ByName,
    Lowered,
    Step,
    Work,
    argument,
    by_name,
    check_plain_integers,
    dtype_of,
    named_axes,
    one_of,
    or_column,
    with_sizes,
)
from arrowshape.errors import RowError, TensorError
from arrowshape.kernels.copy.nest import fitting_range
from arrowshape.kernels.resample.alpha import weighed_by_alpha
from arrowshape.kernels.resample.passes import PictureResampler, resampled
from arrowshape.kernels.resample.weights import FILTERS, Weights, nearest_indices, weights_for
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.support.batching import SMALL_PICTURE
from arrowshape.support.caches import Recent
from arrowshape.support.limits import MAX_PIXELS, MAX_RESIZED_SIDE
from arrowshape.types.names import axis_meaning
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.base import ByRow, Extensible, Result, SecondColumns
from arrowshape.verbs.layout.crops import Window

Extents = tuple[int, ...]


class ResizeVerbs(Extensible[Result]):
    __slots__ = ()

    def resize(
        self,
        /,
        *,
        shortest: int | None = None,
        longest: int | None = None,
        filter: Literal["nearest", "box", "bilinear", "bicubic", "lanczos"] = "bilinear",
        antialias: bool = True,
        **sizes: ByRow,
    ) -> Result:
        """Resample one or two axes. On uint8 it gives Pillow 13's bytes.

        As in Pillow, colours are weighed by a channel labelled A, and a mask, whose one label is
        P, takes the nearest class.

        It returns the same value type with the new sizes. It refuses the channel axis, an empty
        row, and `shortest` or `longest` without axes named H and W.

        Parameters
        ----------
        shortest
            The size for the shorter of H and W. The other keeps the proportions, floored.
        longest
            The size for the longer of H and W or, with `shortest`, a cap on it.
        filter
            How values are blended. Only ``"nearest"`` takes any type.
        antialias
            Widen the filter when shrinking. Without, ``"bilinear"`` is within one level of
            OpenCV's ``INTER_LINEAR``.
        **sizes
            The size of each axis, by name, in place of `shortest` and `longest`. One may be a
            second column of integers, and that size is then variable.

        Examples
        --------
        >>> images.tensor.resize(shortest=8).dtype
        tensor[u8, 8x12x3, HWC, RGB]
        """
        options = {
            "shortest": shortest,
            "longest": longest,
            "filter": filter,
            "antialias": antialias,
        }
        others = SecondColumns()
        marked = {name: others.marked(size) for name, size in sorted(sizes.items())}
        return self._beside(Resize.of(sizes=marked, **options), others)


@dataclass(frozen=True)
class Resize(Step):
    verb = "resize"
    spread = "sizes"
    takes_variable_sizes = True
    sizes: ByName = argument(by_name(or_column(parsing.positive)), ByName())
    shortest: int | None = argument(parsing.positive, None, keyword=True)
    longest: int | None = argument(parsing.positive, None, keyword=True)
    filter: str = argument(one_of(*FILTERS), "bilinear", keyword=True)
    antialias: bool = argument(parsing.flag, True, keyword=True)

    def __post_init__(self) -> None:
        if bool(self.sizes) == bool(self.shortest or self.longest) or len(self.sizes) > 2:
            raise TensorError(
                "Give the sizes of one or two axes, as in resize(H=224, W=224), or else shortest=, "
                "longest= or both."
            )

    @property
    def second_columns(self) -> int:
        return sum(size is COLUMN for _, size in self.sizes)

    def lower_beside(self, column: ColumnType, others: Sequence[ColumnType]) -> Work:
        check_plain_integers(others, "A size")
        spec = self.spec_of(column)
        given = {spec.axis_index(name): size for name, size in self.sizes}
        # The checks are those of a resize to any one size.
        some = ByName((name, 1 if size is COLUMN else size) for name, size in self.sizes)
        replace(self, sizes=some).lower_spec(spec)
        result = with_sizes(
            spec, {axis: None if size is COLUMN else size for axis, size in given.items()}
        )
        output = stored_like(column, result)

        def resampling(by_row: Sequence[int]) -> Resampling:
            found = iter(by_row)
            sizes = {axis: next(found) if size is COLUMN else size for axis, size in given.items()}
            axes = tuple(upright(spec, sorted(sizes)))
            target = tuple(sizes[axis] for axis in axes)
            return resamplings(spec, axes, lambda _: target, self.filter, self.antialias)[0]

        return output, ResizeByRow([column, *others], resampling, output)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        if self.filter != "nearest" and dtype_of(spec).kind == "b":
            raise TensorError('Bools cannot be blended. Pass filter="nearest", or cast them first.')
        given = dict(named_axes(spec, self.sizes))
        axes = upright(spec, list(given)) if given else height_and_width(spec)
        if spec.channel_axis in axes:
            raise TensorError("Channels are not resized. Pick them with reorder_channels.")
        exact = tuple(given[axis] for axis in axes) if given else None
        own = tuple(spec.shape[axis] for axis in axes)
        sizes = exact or (None if None in own else self.in_proportion(own))
        least = (self.longest, 1) if self.longest else (self.shortest or 1,) * 2
        if problem := too_large(sizes or (min(least[0], self.shortest or least[0]), least[1])):
            raise TensorError(problem[0].upper() + problem[1:])
        if sizes == own:
            return spec, []
        target = self.in_proportion if exact is None else lambda _: exact
        result = with_sizes(spec, dict(zip(axes, sizes or (None, None), strict=True)))
        return result, [*resamplings(spec, tuple(axes), target, self.filter, self.antialias)]

    def in_proportion(self, sizes: Extents) -> Extents:
        short, long = sorted(sizes)
        if self.shortest and not (self.longest and long * self.shortest // short > self.longest):
            return tuple(size * self.shortest // short for size in sizes)
        return tuple(max(1, size * (self.longest or 1) // long) for size in sizes)


@dataclass(frozen=True)
class DetrResize(Resize):
    """transformers' rule where both sides have a bound: it rounds the short one, in floats."""

    verb = "detr_resize"

    def __post_init__(self) -> None:
        if self.sizes or not (self.shortest and self.longest):
            raise TensorError("Give both shortest and longest, and no other size.")

    def in_proportion(self, sizes: Extents) -> Extents:
        scaled = self.scaled(sizes)
        return sizes if scaled[sizes[0] > sizes[1]] == min(sizes) else scaled

    def scaled(self, sizes: Extents) -> Extents:
        short, long = sorted(sizes)
        exact: float = self.shortest or 1
        if self.longest and long / short * exact > self.longest:
            exact = self.longest * short / long
        scaled = max(1, round(exact)), max(1, int(exact * long / short))
        return scaled if sizes[0] <= sizes[1] else scaled[::-1]


def resamplings(
    spec: TensorSpec,
    axes: tuple[int, ...],
    target: Callable[[Extents], Extents],
    filter: str,
    antialias: bool,
) -> tuple[Resampling] | tuple[Resampling, Revised]:
    """Follow the labels, as Pillow follows a picture's mode."""
    labels = colour_letters(spec)
    colours = set(labels) - {"A"}
    # The A of LAB, or of a sensor's channels A and B, is no alpha.
    is_picture = colours == {"L"} or (colours <= set("RGB") and not colours.isdisjoint("RG"))
    if filter != "nearest" and labels == ["P"]:
        return Resampling(axes, target, "nearest", antialias), Revised("masks take the nearest")
    if filter != "nearest" and "A" in labels and is_picture:
        alpha = spec.axis_index("C"), labels.index("A")
        return Resampling(axes, target, filter, antialias, alpha), Revised("alpha weighs colours")
    return (Resampling(axes, target, filter, antialias),)


def colour_letters(spec: TensorSpec) -> list[str]:
    words = {"RED": "R", "GREEN": "G", "BLUE": "B", "ALPHA": "A"}
    return [words.get(label.upper(), label.upper()) for label in spec.channels or ()]


def upright(spec: TensorSpec, axes: list[int]) -> list[int]:
    """Put the vertical axis first."""
    meanings = [axis_meaning(spec.dims[axis]) if spec.dims else "" for axis in axes]
    return axes[::-1] if meanings[0] == "width" or meanings[-1] == "height" else axes


def height_and_width(spec: TensorSpec) -> list[int]:
    meanings = [axis_meaning(name) for name in spec.dims or ()]
    if meanings.count("height") != 1 or meanings.count("width") != 1:
        raise TensorError("This needs axes named H and W. Name them with retype(dims=...).")
    return [meanings.index("height"), meanings.index("width")]


class _Geometry(NamedTuple):
    region: tuple[slice, ...]
    """The part of the input that the result depends on."""
    passes: list[tuple[int, Weights | Array]]
    """Each array axis, with its weights or the indices to take."""
    resampler: PictureResampler | None
    """The same for one picture at a time, if the rows are large HWC pictures."""


@dataclass(frozen=True, eq=False)
class Resampling(Action):
    grows = True
    axes: tuple[int, ...]
    """One axis, or the vertical one and then the horizontal."""
    target: Callable[[Extents], Extents]
    filter: str
    antialias: bool
    alpha: tuple[int, int] | None = None
    """The axis and the index of the channel that weighs the others."""
    crops: tuple[Window, ...] = ()
    """Crops that follow. What they drop is never computed."""
    _geometries: Recent[_Geometry] = field(init=False, default_factory=lambda: Recent(1024))

    def absorbing(self, following: Action) -> Action | None:
        if isinstance(following, Window) and following.axis in self.axes:
            return replace(self, crops=(*self.crops, following))
        return None

    def run_into(self, out: Array, rows: Stack, *others: Stack) -> Stack:
        return self.run(rows) if rows.valid is not None else Stack(self.apply(rows.values, out))

    def apply(self, values: Array, out: Out = None) -> Array:
        sizes = tuple(values.shape[axis + 1] for axis in self.axes)
        if self.alpha is None or 0 in sizes or self.target(sizes) == sizes:
            return self._each_channel(values, out)
        return weighed_by_alpha(self._each_channel, values, self.alpha[0] + 1, self.alpha[1])

    def _each_channel(self, values: Array, out: Out = None) -> Array:
        shape = values.shape[1:]
        region, passes, resampler = self._geometries.get(shape, lambda: self._geometry(shape))
        if resampler and values.dtype == np.uint8:
            whole = len(values), *resampler.result_shape
            out = np.empty(whole, np.uint8) if out is None else out.reshape(whole)
            if all(map(resampler, values, out)):
                return out
        values, dtype = values[region], values.dtype
        if dtype == np.uint8 or self.filter == "nearest" or not passes:
            return _passed(values, passes)
        result = _passed(values.astype(np.result_type(dtype, np.float32)), passes)
        if dtype.kind != "f":
            result = np.rint(result).clip(*fitting_range(result.dtype, dtype))
        return result.astype(dtype, copy=False)

    def carry(self, valid: Array) -> Array:
        if self.alpha:
            valid = valid & valid.take([self.alpha[1]], self.alpha[0] + 1)
        return ~np.isnan(self._each_channel(np.where(valid, np.float32(0), np.float32("nan"))))

    def _geometry(self, shape: Extents) -> _Geometry:
        sizes = tuple(shape[axis] for axis in self.axes)
        if 0 in sizes:
            raise RowError("is empty, so it cannot be resized. Pad it, or make it null.")
        targets = self.target(sizes)
        if problem := too_large(targets):
            raise RowError(f"is {'x'.join(map(str, sizes))}, and {problem}")
        region = [slice(None)] * (len(shape) + 1)
        passes: list[tuple[int, Weights | Array]] = []
        for axis, size, target in zip(self.axes, sizes, targets, strict=True):
            kept = range(target)
            for crop in self.crops:
                kept = kept[crop.window(len(kept))] if crop.axis == axis else kept
            window = slice(kept.start, kept.stop)
            if size == target:
                region[axis + 1] = window
            elif self.filter == "nearest":
                passes.append((axis + 1, nearest_indices(size, target)[window]))
            else:
                weights = weights_for(size, target, window, self.filter, self.antialias)
                region[axis + 1] = slice(weights.first, weights.last)
                passes.append((axis + 1, weights))
        # A byte is rounded between the passes, so their order matters. This is Pillow 13's.
        shrink = [size - target for size, target in zip(sizes, targets, strict=True)]
        vertical_first = shrink[0] > 0 and shrink[0] > 2 * shrink[-1]
        passes = passes if vertical_first else passes[::-1]
        weighed = [(axis - 1, how) for axis, how in passes if isinstance(how, Weights)]
        is_picture = len(shape) == 3 and 2 not in self.axes and math.prod(shape) > SMALL_PICTURE
        resampler = (
            PictureResampler(shape, region[1:3], weighed) if is_picture and weighed else None
        )
        return _Geometry(
            tuple(region), passes, resampler if resampler and resampler.is_whole else None
        )


def too_large(targets: Extents) -> str | None:
    if max(targets) <= MAX_RESIZED_SIDE and np.prod(targets, dtype=float) <= MAX_PIXELS:
        return None
    return (
        f"a result of {'x'.join(map(str, targets))} passes the limit of {MAX_PIXELS:,} pixels, or "
        f"{MAX_RESIZED_SIDE:,} on a side. Give smaller sizes, or cap them with longest=..."
    )


def _passed(values: Array, passes: list[tuple[int, Weights | Array]]) -> Array:
    for axis, how in passes:
        values = (
            resampled(values, axis, how) if isinstance(how, Weights) else values.take(how, axis)
        )
    return values


class ResizeByRow(Compute):
    """The second columns hold the sizes. Rows that agree in shape and in those go together."""

    def __init__(
        self,
        sources: Sequence[ColumnType],
        resampling: Callable[[Sequence[int]], Resampling],
        output: ColumnType,
    ) -> None:
        super().__init__(sources, [], [output])
        self._resampling = resampling

    def widths(self, parts: Parts, *, with_results: bool = False) -> Array:
        own = variable_sizes(parts[:1])
        sizes = np.prod([each.numbers().clip(0, None) for each in parts[1:]], 0, np.float64)
        # Any other variable axis is taken to hold all that the row has beyond its fixed sizes.
        spare = 1 if own is None or self._output.shape.count(None) == len(parts) - 1 else own
        widths: Array = np.maximum(
            sizes * spare * self._output.row_bytes, 0 if own is None else 4 * own
        )
        return np.minimum(widths, 1 << 40)

    def _groups(self, parts: Parts) -> Iterator[tuple[Indices, Sequence[Action], Sequence[Stack]]]:
        sizes = np.column_stack([each.numbers().astype(np.int64) for each in parts[1:]])
        if place := first_marked(sizes < 1):
            raise RowError(
                f"is to be resized to {sizes[place]}, but a size is at least 1.", place[0]
            )
        for rows, ((values, valid),) in groups.by_shape(parts[:1], self._shapes[:1]):
            for alike in groups.equal_rows(sizes[rows]):
                taken = (
                    slice(alike[0], alike[-1] + 1) if alike[-1] - alike[0] < len(alike) else alike
                )
                stack = Stack(values[taken], None if valid is None else valid[taken])
                yield rows[alike], [self._resampling(sizes[rows[alike[0]]].tolist())], [stack]

"""`resize`: work out a row's sizes as plain numbers, then touch its pixels.

A `SizeRule` gives a row's new sizes from its own. From those, and from any crops that follow, comes
a geometry: the region to read, and the weights of each pass. It is cached by the row's shape, so a
column of mixed sizes works out each only once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np
import polars as pl

from arrowshape.columns import groups
from arrowshape.columns.batch import Parts, variable_sizes
from arrowshape.columns.groups import Indices, Stack
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Action, first_true
from arrowshape.engine.compute import Compute
from arrowshape.engine.flow import Flow
from arrowshape.engine.ops import Out
from arrowshape.engine.steps import ColumnOperand
from arrowshape.errors import RowError, TensorError
from arrowshape.kernels.copy.nest import fitting_range
from arrowshape.kernels.resample.alpha import weighed_by_alpha
from arrowshape.kernels.resample.passes import ImageResampler, resampled
from arrowshape.kernels.resample.weights import Weights, nearest_indices, weights_for
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.support.batching import SMALL_IMAGE
from arrowshape.support.caches import Recent
from arrowshape.support.limits import MAX_PIXELS, MAX_RESIZED_SIDE
from arrowshape.types.axes import named_axes, with_sizes
from arrowshape.types.names import axis_meaning
from arrowshape.types.shapes import Size, fixed_sizes, shape_text
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.arguments import Positive
from arrowshape.verbs.declaring import Arguments, verb_with
from arrowshape.verbs.layout.crops import Window
from arrowshape.verbs.operands import check_plain_integers, or_column

Extents = tuple[int, ...]


SizeRule: TypeAlias = Callable[..., Sequence[Any]]
"""From a row's sizes to those wanted. It uses NumPy's functions, which a graph can also trace."""
Filter: TypeAlias = Literal["nearest", "box", "bilinear", "bicubic", "lanczos"]


def _has_one_kind_of_size(arguments: Arguments) -> None:
    sizes = arguments["sizes"]
    if bool(sizes) == bool(arguments["shortest"] or arguments["longest"]) or len(sizes) > 2:
        raise TensorError(
            "Give the sizes of one or two axes, as in resize(H=224, W=224), or else shortest=, "
            "longest= or both."
        )


@verb_with(check=_has_one_kind_of_size)
def resize(
    flow: Flow,
    /,
    *,
    shortest: Positive | None = None,
    longest: Positive | None = None,
    filter: Filter = "bilinear",
    antialias: bool = True,
    rounding: Literal["floor", "even"] = "floor",
    **sizes: Annotated[int | pl.Expr | pl.Series | str, or_column(parsing.positive)],
) -> Flow:
    """Resample one or two axes, in the same value type. uint8 gives exactly Pillow 13's pixels.

    As in Pillow, colours are weighed by a channel labelled A, and a mask, whose one label is P,
    takes the nearest class.

    Parameters
    ----------
    shortest
        The size for the shorter of the axes H and W. The other keeps the proportions.
    longest
        The size for the longer of H and W or, with `shortest`, a cap on it.
    filter
        How values are blended. Only ``"nearest"`` takes any type.
    antialias
        Widen the filter when shrinking. Without, ``"bilinear"`` is within one level of OpenCV's
        ``INTER_LINEAR``.
    rounding
        What becomes of the other side. ``"even"`` rounds it, as YOLO's letterbox does.
    **sizes
        The size of each axis, by name, in place of `shortest` and `longest`. One may be another
        column of integers, and that size is then variable.

    Examples
    --------
    >>> images.tensor.resize(shortest=8).dtype
    tensor[u8, 8x12x3, HWC, RGB]
    """
    if not sizes:
        least = (min(longest, shortest or longest), 1) if longest else (shortest or 1,) * 2
        _refuse_too_large(least)
        rule = partial(in_proportion, shortest=shortest, longest=longest, rounds=rounding == "even")
        return resized(flow, height_and_width(flow.spec), rule, filter, antialias)
    given = named_axes(flow.spec, sizes)
    axes = upright(flow.spec, list(given))
    columns = check_plain_integers(given.values(), "A size")

    wanted = [given[axis] for axis in axes]
    known = [None if size in columns else size for size in wanted]
    result = _resampled(flow, axes, lambda *_: wanted, known, filter, antialias)
    if not columns:
        return (
            flow.then(flow.spec)
            if result.spec == flow.spec and not flow.column.is_variable
            else result
        )
    (resampling,) = cast(Sequence[Resampling], result.pieces[-1].work)
    by_row = ResizeByRow(flow.column, columns, wanted, resampling, result.column)
    return replace(flow.then(result.column, by_row), revisions=result.revisions)


def in_proportion(
    *sizes: Any, shortest: int | None, longest: int | None = None, rounds: bool = False
) -> list[Any]:
    short, long = np.minimum(*sizes), np.maximum(*sizes)

    def scaled(size: Any, to: int, side: Any) -> Any:
        return np.maximum(np.rint(size * (to / side)) if rounds else size * to // side, 1)

    if shortest is None or longest is None:
        return [
            scaled(size, shortest or longest or 1, short if shortest else long) for size in sizes
        ]
    is_capped = scaled(long, shortest, short) > longest
    return [
        np.where(is_capped, scaled(size, longest, long), scaled(size, shortest, short))
        for size in sizes
    ]


def sized_by(rule: SizeRule, own: Sequence[int]) -> Extents:
    return tuple(map(int, rule(*own)))


def sizes_if_fixed(spec: TensorSpec, axes: Sequence[int], rule: SizeRule) -> Sequence[Size]:
    own = tuple(spec.shape[axis] for axis in axes)
    return [None] * len(axes) if None in own else sized_by(rule, fixed_sizes(own))


def resized(
    flow: Flow, axes: Sequence[int], rule: SizeRule, filter: str, antialias: bool = True
) -> Flow:
    sizes = sizes_if_fixed(flow.spec, axes, rule)
    result = _resampled(flow, axes, rule, sizes, filter, antialias)
    is_already = None not in sizes and result.spec == flow.spec
    return flow.then(flow.spec) if is_already else result


def _resampled(
    flow: Flow,
    axes: Sequence[int],
    rule: SizeRule,
    sizes: Sequence[Size],
    filter: str,
    antialias: bool,
) -> Flow:
    """Follow the labels, as Pillow follows an image's mode."""
    spec, labels, alpha = flow.spec, colour_letters(flow.spec), None
    if filter != "nearest" and flow.dtype.kind == "b":
        raise TensorError('Bools cannot be blended. Pass filter="nearest", or cast them first.')
    if spec.channel_axis in axes:
        raise TensorError("Channels are not resized. Pick them with reorder_channels.")
    _refuse_too_large(tuple(size or 1 for size in sizes))
    colours = set(labels) - {"A"}
    # The A of LAB, or of a sensor's channels A and B, is no alpha.
    is_image = colours == {"L"} or (colours <= set("RGB") and not colours.isdisjoint("RG"))
    if filter != "nearest" and labels == ["P"]:
        flow, filter = flow.revised("masks take the nearest"), "nearest"
    elif filter != "nearest" and "A" in labels and is_image:
        flow = flow.revised("alpha weighs colours")
        alpha = spec.axis_index("C"), labels.index("A")
    result = with_sizes(spec, dict(zip(axes, sizes, strict=True)))
    return flow.then(result, Resampling(tuple(axes), rule, filter, antialias, alpha))


def _refuse_too_large(sizes: Extents) -> None:
    if problem := too_large(sizes):
        raise TensorError(problem[0].upper() + problem[1:])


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
    resampler: ImageResampler | None
    """The same for one image at a time, if the rows are large HWC images."""


@dataclass(frozen=True, eq=False)
class Resampling(Action):
    grows = True
    axes: tuple[int, ...]
    """One axis, or the vertical one and then the horizontal."""
    rule: SizeRule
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
        if self.alpha is None or 0 in sizes or sized_by(self.rule, sizes) == sizes:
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
        """An element is null if any that it is blended from is, which NaN shows by spreading."""
        if self.alpha:
            valid = valid & valid.take([self.alpha[1]], self.alpha[0] + 1)
        return ~np.isnan(self._each_channel(np.where(valid, np.float32(0), np.float32("nan"))))

    def _geometry(self, shape: Extents) -> _Geometry:
        sizes = tuple(shape[axis] for axis in self.axes)
        if 0 in sizes:
            raise RowError("is empty, so it cannot be resized. Pad it, or make it null.")
        if 0 in (targets := sized_by(self.rule, sizes)):
            raise RowError(f"is {shape_text(sizes)}, which this shrinks to nothing. Pad it first.")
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
        shrinks = [size - target for size, target in zip(sizes, targets, strict=True)]
        passes = passes if is_vertical_first(shrinks) else passes[::-1]
        weighed = [(axis - 1, how) for axis, how in passes if isinstance(how, Weights)]
        is_image = len(shape) == 3 and 2 not in self.axes and math.prod(shape) > SMALL_IMAGE
        resampler = ImageResampler(shape, region[1:3], weighed) if is_image and weighed else None
        return _Geometry(
            tuple(region), passes, resampler if resampler and resampler.is_whole else None
        )


def is_vertical_first(shrinks: Sequence[Any]) -> Any:
    """A byte is rounded between the passes, so their order matters. This is Pillow 13's."""
    return (shrinks[0] > 0) & (shrinks[0] > 2 * shrinks[-1])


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
    """The operand columns hold the sizes. Rows that agree in shape and in those go together."""

    def __init__(
        self,
        source: ColumnType,
        columns: Sequence[ColumnOperand],
        sizes: Sequence[int | ColumnOperand],
        resampling: Resampling,
        output: ColumnType,
    ) -> None:
        super().__init__([source, *(column.column for column in columns)], [], [output])
        self.operands = [column.index for column in columns]
        self._sizes, self._resampling = sizes, resampling

    def widths(self, parts: Parts, *, with_results: bool = False) -> Array:
        own = variable_sizes(parts[:1])
        sizes = reduce(
            np.multiply, [part.numbers().clip(0, None).astype(float) for part in parts[1:]]
        )
        # Any other variable axis is taken to hold all that the row has beyond its fixed sizes.
        spare = 1 if own is None or self._output.shape.count(None) == len(parts) - 1 else own
        widths: Array = np.maximum(
            sizes * spare * self._output.row_bytes, 0 if own is None else 4 * own
        )
        return np.minimum(widths, 1 << 40)

    def _groups(self, parts: Parts) -> Iterator[tuple[Indices, Sequence[Action], Sequence[Stack]]]:
        count, given = max(map(len, parts)), dict(zip(self.operands, parts[1:], strict=True))
        sizes = np.empty((count, len(self._sizes)), np.int64)
        for index, size in enumerate(self._sizes):
            sizes[:, index] = (
                given[size.index].numbers() if isinstance(size, ColumnOperand) else size
            )
        if place := first_true(sizes < 1):
            raise RowError(
                f"is to be resized to {sizes[place]}, but a size is at least 1.", place[0]
            )
        for rows, ((values, valid), *_) in groups.by_shape(parts, self._shapes):
            for alike in groups.equal_rows(sizes[rows]):
                taken = (
                    slice(alike[0], alike[-1] + 1) if alike[-1] - alike[0] < len(alike) else alike
                )
                stack = Stack(values[taken], None if valid is None else valid[taken])
                target = sizes[rows[alike[0]]].tolist()
                yield (
                    rows[alike],
                    [replace(self._resampling, rule=lambda *_, to=target: to)],
                    [stack],
                )

"""The exact nearest items of each query, in memory that grows with neither.

BLAS scores a tile at a time, but its rounding depends on a value's place in the tile. So those
scores only rule items out, with a margin, and the few that are left are scored one by one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from arrowshape.kernels.compiling import compiled
from arrowshape.kernels.vectors import DOUBLE, Measure, Vectors, adding_type, measured
from arrowshape.support.arrays import Array, DType

if TYPE_CHECKING:
    from arrowshape.kernels.builder import Builder

Items: TypeAlias = Callable[[int, int], tuple[Array, Array | None]]
"""Gives a range of the items, and marks those that may match, unless that is all."""

_TILE_SCORES = 1 << 21
_TILE_BYTES = 1 << 22
_LEAST_TILE = 64
_MOST_WAITING = 1 << 19
_LANES = 16
_SAFE_LENGTHS = 1e-15, 1e15
"""Products of vectors of such lengths neither vanish nor overflow in float32."""
_TRUSTED_LENGTHS = 1e-150, 1e150
"""The same for float64. Beyond them, nothing is ruled out."""
_SINGLE_ROUNDING = 4 * float(np.finfo(np.float32).eps)
"""Scores that are this near may tie, once they are rounded to the result's type."""


class Matches(NamedTuple):
    queries: Array
    items: Array
    scores: Array


def best_of(found: Sequence[Matches], k: int, measure: Measure) -> Matches:
    """Keep each query's `k` best, in order. Ties go by index."""
    queries, items, scores = (np.concatenate(parts) for parts in zip(*found, strict=True))
    order = np.lexsort((items, scores if measure == "differences" else -scores, queries))
    order = order[_places(queries[order]) < k]
    return Matches(queries[order], items[order], scores[order])


@np.errstate(all="ignore")
def nearest_among(
    queries: Array, items: Items, span: range, k: int, measure: Measure, dtype: DType
) -> Matches:
    """Scores are ranked as `dtype`. One that is NaN never matches."""
    sieve = _Sieve(queries, k, measure)
    best = Matches(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, dtype))
    waiting: list[tuple[range, Matches]] = []
    count = 0
    for tile in _tiles(span, len(queries), queries.shape[1] * dtype.itemsize, k):
        waiting.append((tile, sieve.candidates(*items(tile.start, tile.stop))))
        count += len(waiting[-1][1].items)
        if count < _MOST_WAITING and tile.stop < span.stop:
            continue
        found = [best]
        for group, (rows, columns, at_most) in waiting:
            is_open = ~(at_most < sieve.bars[rows])
            if len(rows := rows[is_open]):
                theirs = Vectors(items(group.start, group.stop)[0], columns := columns[is_open])
                scores = measured(measure, Vectors(queries, rows), theirs).astype(dtype)
                is_kept = ~np.isnan(scores)
                found.append(
                    Matches(rows[is_kept], group.start + columns[is_kept], scores[is_kept])
                )
        best, waiting, count = best_of(found, k, measure), [], 0
    return best


def _tiles(span: range, queries: int, row_bytes: int, k: int) -> Iterator[range]:
    """They start small, since all of the first are candidates."""
    most_bytes = _TILE_BYTES * (4 if queries == 1 else 1)  # One query reads its tile only once.
    most = max(_LEAST_TILE, min(_TILE_SCORES // queries, most_bytes // row_bytes))
    size = most if queries == 1 else max(_LEAST_TILE, k)
    while span:
        yield span[: min(size, most)]
        span, size = span[min(size, most) :], min(most, 4 * size)


def _places(ordered: Array) -> Array:
    """Count each value's place among the equal ones."""
    return np.arange(len(ordered)) - np.searchsorted(ordered, ordered)


class _Sieve:
    """Rules out items by their rough scores, turned into keys of which the larger is the better."""

    def __init__(self, queries: Array, k: int, measure: Measure) -> None:
        self._queries, self._own, self._measure = queries, _lengths(queries), measure
        self._prepared: dict[DType, Array] = {}
        self._space = np.empty(0, DOUBLE)
        self._at_least = np.full((len(queries), k), -np.inf)
        self.bars = self._at_least[:, 0]
        """Each query has `k` items whose keys are surely at least this."""

    def candidates(self, items: Array, valid: Array | None) -> Matches:
        """Give the items that may be among the best, each with the most that its key may be."""
        products, scales, offsets, margins = self._rough(items)
        if (is_untrusted := np.isinf(margins)).any():
            products[is_untrusted] = 0
            scales, offsets = np.nan_to_num(scales), np.nan_to_num(offsets)
        offsets = offsets if valid is None else np.where(valid, offsets, np.nan)
        rows, columns = _at_or_above(products, scales, offsets, self.bars - margins)
        keys = products[rows, columns] * scales[columns] + offsets[columns]
        if len(rows):
            places, k = _places(rows), self._at_least.shape[1]
            table = np.full((len(self.bars), k + places.max() + 1), -np.inf)
            # Raise each query's bar to the k-th best of its earlier bounds and its new ones.
            table[:, :k] = self._at_least
            table[rows, k + places] = np.fmax(keys - margins[rows], -np.inf)
            self._at_least = np.partition(table, -k, axis=1)[:, -k:]
            self.bars = self._at_least[:, 0]
        return Matches(rows, columns, keys + margins[rows])

    def _rough(self, items: Array) -> tuple[Array, Array, Array, Array]:
        """Give products; each item's scale and offset, which make keys of them; and margins."""
        own, measure = self._own, self._measure
        scales, offsets = np.ones(len(items)), np.zeros(len(items))
        if len(own) == 1:  # Then the exact scores cost no more.
            scores = measured(measure, Vectors(self._queries), Vectors(items))[None]
            margins = _SINGLE_ROUNDING * np.fmax.reduce(np.abs(scores), 1, initial=0)
            return scores, -scales if measure == "differences" else scales, offsets, margins
        theirs = _lengths(items)
        is_safe = not (_beyond(own, _SAFE_LENGTHS).any() or _beyond(theirs, _SAFE_LENGTHS).any())
        work = adding_type(self._queries.dtype, items.dtype) if is_safe else DOUBLE
        rounding = 2 * (items.shape[1] + 8) * np.finfo(work).eps + _SINGLE_ROUNDING
        longest = np.fmax.reduce(theirs, initial=0)
        if measure == "cosine":
            scales, margins = _inverse(theirs), np.full(len(own), rounding)
        elif measure == "dot":
            margins = rounding * own * longest
        else:
            offsets, margins = -theirs * theirs / 2, rounding * (own + longest) ** 2 / 2
        margins[_beyond(own, _TRUSTED_LENGTHS) | _beyond(theirs, _TRUSTED_LENGTHS).any()] = np.inf
        return self._products(items, work), scales, offsets, margins

    def _products(self, items: Array, work: DType) -> Array:
        if work not in self._prepared:
            scales = _inverse(self._own)[:, None] if self._measure == "cosine" else 1
            self._prepared[work] = (self._queries * scales).astype(work, copy=False)
        shape = len(self._own), len(items)
        if math.prod(shape) > len(self._space):
            self._space = np.empty(math.prod(shape), DOUBLE)
        out = self._space.view(work)[: math.prod(shape)].reshape(shape)
        return np.matmul(self._prepared[work], items.astype(work, copy=False).T, out=out)


def _lengths(vectors: Array) -> Array:
    return measured("squares", Vectors(vectors), Vectors(vectors))


def _inverse(lengths: Array) -> Array:
    return np.where(lengths > 0, 1 / lengths, 0)


def _beyond(lengths: Array, limits: tuple[float, float]) -> Array:
    return ((lengths > 0) & (lengths < limits[0])) | (lengths > limits[1])


def _at_or_above(
    products: Array, scales: Array, offsets: Array, bars: Array
) -> tuple[Array, Array]:
    """Find where `products * scales + offsets` reaches its row's bar, in one pass."""
    if (
        not products.flags.c_contiguous
        or products.shape != (len(bars), len(scales))
        or len(offsets) != len(scales)
    ):
        raise ValueError("the loop checks no bounds, so its arrays must agree")
    found = np.empty(1 + products.size, np.int64)
    lines = (array.astype(products.dtype) for array in (scales, offsets, bars))
    compiled(_emit, products.dtype)(*products.shape, products, *lines, found)
    return np.divmod(found[1 : 1 + found[0]], products.shape[1])


def _emit(code: Builder, dtype: DType) -> None:
    """The count of the places that are found goes first."""
    rows, width, products, scales, offsets, bars, found = code.arguments(7)
    count = code.variable(0)
    with code.counting(rows) as row:
        bar, start = code.read(bars, row, dtype, 1), code.mul(row, width)
        for index, lanes in code.spans(width, _LANES):
            place = code.add(start, index)
            scaled = code.fmul(
                code.read(products, place, dtype, lanes), code.read(scales, index, dtype, lanes)
            )
            keys = code.fadd(scaled, code.read(offsets, index, dtype, lanes))
            mask = code.fcmp_ordered(">=", keys, code.lanes(bar, [0] * lanes))
            with (
                code.if_then(code.any(mask), likely=False),
                code.counting(code.index(lanes)) as lane,
                code.if_then(code.extract_element(mask, lane)),
            ):
                code.store(code.plus(code.load(count), 1), count)
                code.write_integer(found, code.load(count), code.add(place, lane))
    code.write_integer(found, 0, code.load(count))

"""The exact nearest items of each query, in memory that grows with neither.

BLAS scores a tile at a time, but its rounding depends on a value's place in the tile. So those
scores only rule items out, with a margin, and the few that are left are scored one by one.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from arrowshape.kernels.vectors import DOUBLE, Measure, Vectors, adding_type, measured
from arrowshape.support.arrays import Array, DType

_TILE_SCORES = 1 << 19
_TILE_BYTES = 1 << 21
_SAFE_LENGTHS = 1e-15, 1e15
"""Products of vectors of such lengths neither vanish nor overflow in float32."""


class Matches(NamedTuple):
    queries: Array
    items: Array
    scores: Array


class Tile(NamedTuple):
    first: int
    values: Array
    valid: Array | None


def tile_rows(queries: int, row_bytes: int) -> int:
    return max(64, min(_TILE_SCORES // queries, _TILE_BYTES // row_bytes))


def best_of(found: Sequence[Matches], k: int, measure: Measure) -> Matches:
    """Keep each query's `k` best, in order. Ties go by index."""
    queries, items, scores = (np.concatenate(each) for each in zip(*found, strict=True))
    order = np.lexsort((items, scores if measure == "differences" else -scores, queries))
    in_order = queries[order]
    order = order[np.arange(len(order)) - np.searchsorted(in_order, in_order) < k]
    return Matches(queries[order], items[order], scores[order])


@np.errstate(all="ignore")
def nearest_among(
    queries: Array, tiles: Iterable[Tile], k: int, measure: Measure, dtype: DType
) -> Matches:
    """Scores are ranked as `dtype`. One that is NaN never matches."""
    own = _lengths(queries)
    found = [Matches(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, dtype))]
    bars, waiting = np.full(len(queries), -np.inf), 0
    prepared: dict[DType, Array] = {}
    for first, items, valid in tiles:
        theirs = _lengths(items)
        is_safe = _are_safe(own) and _are_safe(theirs)
        work = adding_type(queries.dtype, items.dtype) if is_safe else DOUBLE
        if work not in prepared:
            scaled = queries * _inverse(own)[:, None] if measure == "cosine" else queries
            prepared[work] = scaled.astype(work, copy=False)
        keys, margins = _keys(prepared[work], items, own, theirs, measure)
        if valid is not None:
            keys[:, ~valid] = np.nan
        rows, columns = _candidates(keys, bars, margins, k)
        if valid is not None:
            rows, columns = rows[valid[columns]], columns[valid[columns]]
        scores = measured(measure, Vectors(queries, rows), Vectors(items, columns)).astype(dtype)
        is_kept = ~np.isnan(scores)
        found.append(Matches(rows[is_kept], first + columns[is_kept], scores[is_kept]))
        if (waiting := waiting + len(rows)) >= k * len(queries):
            found, waiting = [best_of(found, k, measure)], 0
            bars = _bars(found[0], own, k, measure)
    return best_of(found, k, measure)


def _lengths(vectors: Array) -> Array:
    return measured("squares", Vectors(vectors), Vectors(vectors))


def _inverse(lengths: Array) -> Array:
    return np.where(lengths > 0, 1 / lengths, 0)


def _are_safe(lengths: Array) -> bool:
    return not (((lengths > 0) & (lengths < _SAFE_LENGTHS[0])) | (lengths > _SAFE_LENGTHS[1])).any()


def _keys(
    queries: Array, items: Array, own: Array, theirs: Array, measure: Measure
) -> tuple[Array, Array]:
    """Give rough scores, of which the larger is the better, and how wrong each query's may be."""
    keys = queries @ items.astype(queries.dtype, copy=False).T
    rounding = 2 * (queries.shape[1] + 8) * np.finfo(queries.dtype).eps + 2 * np.finfo("f4").eps
    longest = np.fmax.reduce(theirs, initial=0)
    if measure == "cosine":
        keys *= _inverse(theirs).astype(keys.dtype)
        margins = np.full(len(own), rounding)
    elif measure == "dot":
        margins = rounding * own * longest
    else:
        keys -= (theirs * theirs / 2).astype(keys.dtype)
        margins = rounding * (own + longest) ** 2 / 2
    # Past this, even float64's products cannot be trusted, and nothing is ruled out.
    is_trusted = np.maximum(own, longest) < 1e150
    return keys, np.where(is_trusted | np.isnan(own), margins, np.inf)


def _bars(best: Matches, own: Array, k: int, measure: Measure) -> Array:
    """Give the key of each query's last place, once it has `k` matches."""
    counts = np.bincount(best.queries, minlength=len(own))
    is_full, bars = counts == k, np.full(len(own), -np.inf)
    last = best.scores[np.cumsum(counts)[is_full] - 1].astype(DOUBLE)
    bars[is_full] = (own[is_full] ** 2 - last**2) / 2 if measure == "differences" else last
    return bars


def _candidates(keys: Array, bars: Array, margins: Array, k: int) -> tuple[Array, Array]:
    is_open = keys >= (bars - margins).astype(keys.dtype)[:, None]
    if keys.shape[1] > k and np.count_nonzero(is_open) > 4 * k * len(keys):
        # The tile's own best set a higher bar. NaN sorts last, so the keys are negated.
        own_bars = -np.partition(-keys, k - 1, axis=1)[:, k - 1] - margins
        is_open = keys >= (np.fmax(bars, own_bars) - margins).astype(keys.dtype)[:, None]
    is_open[np.isinf(margins)] = True
    return np.divmod(np.flatnonzero(is_open), keys.shape[1])

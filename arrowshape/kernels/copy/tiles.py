"""Choose the tile of a loop nest: the box of values that is moved in registers.

A tile is a few vector loads, a fixed shuffle and a few vector stores. Splitting channels,
joining them, reordering them and transposing differ only in that shuffle, so one search
over small boxes serves them all.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from arrowshape.kernels.copy.nest import Loop, grid, offsets

DIRECT_SHUFFLE_SOURCES = 4
"""A store that draws on more loads than this is built in rounds of pairwise merges."""

_MOST_VECTORS = 48
_REGISTERS = 16
_LOOP_OVERHEAD = 8


@dataclass(frozen=True)
class Shuffle:
    """The part of a tile that is compiled in. Tensors of many shapes share one."""

    loads: int
    load_width: int
    stores: tuple[tuple[int, ...], ...]
    """For each store, the lane that fills each of its own, counted across all loads."""


@dataclass(frozen=True)
class Tile:
    extents: tuple[int, ...]
    shuffle: Shuffle
    load_offsets: tuple[int, ...]
    store_positions: tuple[int, ...]
    """Where each store starts, as a row-major position in the tile."""


def source_order(loops: Sequence[Loop]) -> list[int]:
    """List the loops from the one that moves least through the source."""
    return sorted(range(len(loops)), key=lambda axis: _pitch(loops[axis]))


def target_order(loops: Sequence[Loop]) -> list[int]:
    return list(reversed(range(len(loops))))


def run_length(loops: Sequence[Loop], extents: Sequence[int], order: Sequence[int]) -> int:
    """Count the values of a box that lie together: whole loops, then part of one more."""
    length = 1
    for axis in order:
        length *= extents[axis]
        if extents[axis] < loops[axis].size:
            break
    return length


@lru_cache(maxsize=256)
def choose_tile(loops: tuple[Loop, ...], lanes: int) -> Tile:
    """Find the tile that needs the fewest instructions for each value."""
    sides = (_runs(loops, order(loops), lanes) for order in (target_order, source_order))
    boxes = {tuple(map(max, writes, reads)) for writes, reads in product(*sides)}
    fitting = sorted(box for box in boxes if math.prod(box) <= _MOST_VECTORS * lanes)
    tiles = (_tile(loops, box, width) for box in fitting for width in (lanes, lanes // 2))
    return min(tiles, key=lambda tile: _cost(loops, tile))


def _pitch(loop: Loop) -> float:
    if isinstance(loop.source, int):
        return abs(loop.source)
    return (max(loop.source) - min(loop.source)) / (loop.size - 1)


def _runs(loops: Sequence[Loop], order: Sequence[int], lanes: int) -> Iterator[tuple[int, ...]]:
    """Propose boxes whose values lie together when the loops are taken in `order`."""
    extents = [1] * len(loops)
    yield tuple(extents)
    for axis in order:
        loop, inner = loops[axis], math.prod(extents)
        # Parts of a table differ from each other, so a table is taken whole or not at all.
        parts = (2, 4, 8, 16, 32, 64) if isinstance(loop.source, int) else ()
        for extent in (*(part for part in parts if part < loop.size), loop.size):
            extents[axis] = extent
            if inner * extent > _MOST_VECTORS * lanes:
                return
            yield tuple(extents)


def _tile(loops: Sequence[Loop], extents: tuple[int, ...], lanes: int) -> Tile:
    reads = grid(offsets(loop.source, n) for loop, n in zip(loops, extents, strict=True)).ravel()
    load_width, load_offsets = _cover(reads, lanes)
    load = np.searchsorted(load_offsets, reads, side="right") - 1
    lane = (load * load_width + reads - np.array(load_offsets)[load]).tolist()

    run = run_length(loops, extents, target_order(loops))
    width = _power_of_two_within(min(run, lanes))
    within_run = [min(start, run - width) for start in range(0, run, width)]
    positions = tuple(first + start for first in range(0, len(reads), run) for start in within_run)
    stores = tuple(tuple(lane[position : position + width]) for position in positions)
    return Tile(extents, Shuffle(len(load_offsets), load_width, stores), load_offsets, positions)


def _cover(reads: NDArray[np.int64], lanes: int) -> tuple[int, tuple[int, ...]]:
    """Cover `reads` with the fewest, then narrowest, loads that stay between its ends."""
    wanted = np.unique(reads).tolist()

    def loads(width: int) -> tuple[int, ...]:
        starts = wanted[:1]
        for offset in wanted:
            if offset >= starts[-1] + width:
                starts.append(min(offset, wanted[-1] - width + 1))
        return tuple(starts)

    width = _power_of_two_within(min(wanted[-1] - wanted[0] + 1, lanes))
    fewest = len(loads(width))
    while width > 1 and len(loads(width // 2)) == fewest:
        width //= 2
    return width, loads(width)


def _cost(loops: Sequence[Loop], tile: Tile) -> float:
    shuffle = tile.shuffle
    sources = [len({lane // shuffle.load_width for lane in store}) for store in shuffle.stores]
    vectors = max(shuffle.loads, len(shuffle.stores))
    if max(sources) <= DIRECT_SHUFFLE_SOURCES:
        shuffles = sum(2 * count - 1 for count in sources)
    else:
        # Rounds over a power of two are single unpack instructions; others need masks.
        values = math.prod(tile.extents)
        regular = values.bit_count() == 1 and values == shuffle.loads * shuffle.load_width
        shuffles = vectors * (max(sources) - 1).bit_length() * (1 if regular else 3)
    spills = 2 * max(0, vectors - _REGISTERS)
    per_tile = 2 * (shuffle.loads + len(shuffle.stores)) + shuffles + spills + _LOOP_OVERHEAD
    tiles = math.prod(-(-loop.size // n) for loop, n in zip(loops, tile.extents, strict=True))
    return per_tile * tiles


def _power_of_two_within(count: int) -> int:
    return 1 << (count.bit_length() - 1)

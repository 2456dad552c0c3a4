"""Lay a nest out as tables: tiles within a cache-sized block, and blocks within a batch.

A transpose reads or writes out of order, which is slow unless both sides stay in the cache. So the
tile is grown into a block of some tens of kilobytes, whose runs are long on both sides. The tables
list the tiles of one block, the loops over blocks, and the cache lines to fetch ahead. Where a tile
or a block does not divide a loop, the last one backs up and repeats some work, so no code is needed
for a remainder.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrowshape.kernels.compiling import Address
from arrowshape.kernels.copy.nest import Loop, Nest, grid, offsets, row_major_strides
from arrowshape.kernels.copy.tiles import (
    Tile,
    choose_tile,
    run_length,
    source_order,
    target_order,
)

_BLOCK_BYTES = 1 << 15
LINE_BYTES = 64
_PAGE_BYTES = 4096
_LANES = {1: 16, 2: 8, 4: 8, 8: 4}
"""Values in a vector, by their size. Small ones keep to 16 bytes, where shuffles are cheap."""
_WRITE_BIAS = {1: 1, 2: 2, 4: 4, 8: 4}
"""How much longer a block's runs are in the target than in the source, as measured best."""
_SHORT_RUN_BYTES = 1 << 11
_SWEPT_BAND_BYTES, _SWEPT_ROW_BYTES = 1 << 19, 3 << 20
"""The most that may be fetched ahead in the source and in the target, and still be cached."""
SWEEP_BITS = 16
_LONG_LOOP = 1 << 12
_MOST_TILES = 1 << 16

Offsets = NDArray[np.int64]


class Tables(NamedTuple):
    """A kernel's arguments. Offsets count values, and come in threes: source, target, constants."""

    levels: Offsets
    """A row for each loop over blocks, innermost first: its count, its step, its last start,
    its three strides, and where its source offsets begin in `picks`, or -1."""
    picks: Offsets
    tiles: Offsets
    """Three offsets for each tile of a block."""
    vectors: Offsets
    """Within a tile: the offset of each load, of each store, and of each store's constants."""
    constants: NDArray[np.uint8]
    source_lines: Offsets
    """The cache lines of a block, in bytes, shared out among its tiles to prefetch."""
    target_lines: Offsets
    sweeps: Offsets
    """For the source and then the target: the two fields of a `_Sweep`."""

    def arguments(self) -> tuple[int, ...]:
        """Give the tables' addresses, with the sizes that the kernel needs."""
        return (
            *(Address(self.levels), len(self.levels), Address(self.picks)),
            *(Address(self.tiles), len(self.tiles), Address(self.vectors), Address(self.constants)),
            *(Address(self.source_lines), self.source_lines.shape[1]),
            *(Address(self.target_lines), self.target_lines.shape[1], Address(self.sweeps)),
        )


class _Sweep(NamedTuple):
    """Prefetching in plain address order, which memory serves faster than a transpose's order."""

    ahead: int = 0
    """How many bytes ahead of the work it runs. With zero, the next block is fetched instead."""
    pace: int = 0
    """The bytes for each block, with `SWEEP_BITS` of fraction."""


class Schedule(NamedTuple):
    blocks: int
    tables: Tables
    arguments: tuple[int, ...]
    can_stream: bool
    """Whether stores may bypass the cache, if the target starts on a cache line."""


def tile_for(nest: Nest) -> Tile:
    """Choose the tile for a long batch. All batches use it, and so share a compiled kernel."""
    outermost, *inner = nest.loops_over(_LONG_LOOP)
    loops = (replace(outermost, size=_LONG_LOOP), *inner)
    return choose_tile(loops, _LANES[nest.source_type.itemsize])


def schedule(nest: Nest, rows: int) -> Schedule | None:
    """Plan a batch, unless it is smaller than a tile.

    Where a tile or block does not divide a loop, the last one backs up.
    """
    loops, tile = nest.loops_over(rows), tile_for(nest)
    if loops[0].size < tile.extents[0]:
        return None
    block, sweeps = _blocking(nest, loops, tile.extents, rows)

    # Constants are repeated across the tile, so that a store finds its own side by side.
    varies = np.array([bool(loop.constant) for loop in loops])
    sizes = [loop.size for loop in loops]
    spread = np.where(varies, sizes, tile.extents).tolist()
    constants = np.empty((len(nest.operations), *spread), nest.target_type)
    for table, values in zip(constants, nest.constants(loops), strict=True):
        table[...] = values
    target_strides, spread_strides = row_major_strides(sizes), row_major_strides(spread)
    constant_strides = (varies * spread_strides).tolist()

    corners = np.array(np.unravel_index(tile.store_positions, tile.extents)).T
    loads, stores = np.array(tile.load_offsets), corners @ target_strides
    operands = [corners @ spread_strides + k * math.prod(spread) for k in range(len(constants))]

    starts = [
        np.minimum(np.arange(0, extent, step), extent - step)
        for extent, step in zip(block, tile.extents, strict=True)
    ]
    walked = (
        offsets(loop.source, n)[index] for loop, n, index in zip(loops, block, starts, strict=True)
    )
    reads = grid(walked).ravel() + nest.source_start
    writes = grid(map(np.multiply, starts, target_strides)).ravel()
    lookups = grid(map(np.multiply, starts, constant_strides)).ravel()

    levels, picks = _levels(loops, block, target_strides, constant_strides)
    tables = Tables(
        levels,
        picks,
        np.stack([reads, writes, lookups], axis=1),
        np.concatenate([loads, stores, *operands]),
        constants.ravel().view(np.uint8),
        _lines(reads, loads, tile.shuffle.load_width, nest.source_type.itemsize, sweeps[0]),
        _lines(writes, stores, len(tile.shuffle.stores[0]), nest.target_type.itemsize, sweeps[1]),
        np.array(sweeps, np.int64).ravel(),
    )
    run = run_length(loops, tile.extents, target_order(loops))
    runs = stores[:: math.ceil(run / len(tile.shuffle.stores[0]))]
    moving = levels[levels[:, 0] > 1]
    origins = np.concatenate([writes, moving[:, 1] * moving[:, 4], moving[:, 2] * moving[:, 4]])
    itemsize = nest.target_type.itemsize
    streams = _can_stream(run * itemsize, runs * itemsize, origins * itemsize)
    return Schedule(int(levels[:, 0].prod()), tables, tables.arguments(), streams)


def _can_stream(run: int, runs: Offsets, origins: Offsets) -> bool:
    """Judge a tile's runs of stores, and the places where tiles start, all in bytes."""
    if (np.concatenate([[run], runs, origins]) % LINE_BYTES).any():
        return False
    # Single lines that are whole pages apart measured slower streamed than cached.
    return run > LINE_BYTES or len(np.unique(runs % _PAGE_BYTES)) == len(runs)


def _blocking(
    nest: Nest, loops: Sequence[Loop], tile: Sequence[int], rows: int
) -> tuple[list[int], tuple[_Sweep, _Sweep]]:
    """Choose the block, and how to prefetch the source and the target."""
    usual, order = _block(nest, loops, tile, _BLOCK_BYTES), source_order(loops)
    itemsize, row_bytes = nest.source_type.itemsize, nest.target_size * nest.target_type.itemsize
    strides = [loop.source if isinstance(loop.source, int) else 0 for loop in loops]
    reads_all_forwards = nest.source_size == nest.target_size and min(strides) > 0
    runs = (run_length(loops, usual, axes) for axes in (order, target_order(loops)))
    if reads_all_forwards and max(runs) * itemsize < _SHORT_RUN_BYTES:
        # Larger blocks measured best with 1 MiB of second-level cache, and sweeps with half.
        if not has_small_cache():
            return _block(nest, loops, tile, 2 * _BLOCK_BYTES), (_Sweep(), _Sweep())
        is_small = row_bytes <= _SWEPT_ROW_BYTES
        # Blocks go along a band of the source while the next is fetched. Smaller blocks make
        # thinner bands, which leave room in the cache for a larger row.
        share = 4 if not is_small else 2 if row_bytes > _SWEPT_ROW_BYTES // 3 else 1
        block = _block(nest, loops, tile, _BLOCK_BYTES // share)
        band = itemsize * max(
            n * stride * (n > 1) for n, stride in zip(block, strides, strict=True)
        )
        if band <= _SWEPT_BAND_BYTES:
            blocks = math.prod(-(-loop.size // n) for loop, n in zip(loops, block, strict=True))
            source = _Sweep(band, (rows * nest.source_size * itemsize << SWEEP_BITS) // blocks)
            target = _Sweep(row_bytes, (rows * row_bytes << SWEEP_BITS) // blocks)
            return block, (source, target if is_small else _Sweep())
    return usual, (_Sweep(), _Sweep())


@cache
def has_small_cache() -> bool:
    """Tell whether a core has under 1 MiB of second-level cache. Only Linux is asked."""
    with suppress(OSError, ValueError):
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.rstrip("K\n")) < 1024
    return False


def _block(nest: Nest, loops: Sequence[Loop], tile: Sequence[int], nbytes: int) -> list[int]:
    """Grow the tile, always on the side whose runs are shorter, until it fills the budget."""
    sides = [
        (target_order(loops), nest.target_type.itemsize / _WRITE_BIAS[nest.target_type.itemsize]),
        (source_order(loops), nest.source_type.itemsize),
    ]
    budget = nbytes // max(nest.source_type.itemsize, nest.target_type.itemsize)
    block = list(tile)
    while math.prod(block) < budget:
        order, _ = min(sides, key=lambda side: run_length(loops, block, side[0]) * side[1])
        axis = next((axis for axis in order if block[axis] < loops[axis].size), None)
        if axis is None:
            break
        size = loops[axis].size
        if isinstance(loops[axis].source, int):
            block[axis] = min(2 * block[axis], size)
        elif block == list(tile) or size * math.prod(block) <= _MOST_TILES * math.prod(tile):
            block[axis] = size
        else:
            break
    return [_balanced(loop.size, n, step) for loop, n, step in zip(loops, block, tile, strict=True)]


def _balanced(size: int, extent: int, step: int) -> int:
    """Even out the blocks of a loop, so that the last one repeats little work."""
    blocks = math.ceil(size / extent)
    return min(size, math.ceil(size / (blocks * step)) * step)


def _levels(
    loops: Sequence[Loop],
    block: Sequence[int],
    target_strides: Sequence[int],
    constant_strides: Sequence[int],
) -> tuple[Offsets, Offsets]:
    """Visit blocks in the order of the source: scattered writes cost less than scattered reads."""
    levels = []
    picks: list[int] = []
    for axis in source_order(loops):
        size, walk, extent = loops[axis].size, loops[axis].source, block[axis]
        if isinstance(walk, int):
            stride, first_pick = walk, -1
        else:
            stride, first_pick = 0, len(picks)
            picks += walk
        strides = stride, target_strides[axis], constant_strides[axis]
        levels.append((math.ceil(size / extent), extent, size - extent, *strides, first_pick))
    return np.array(levels, np.int64), np.array(picks, np.int64)


def _lines(tiles: Offsets, vectors: Offsets, width: int, itemsize: int, sweep: _Sweep) -> Offsets:
    """List the cache lines to fetch during a block, in address order and in equal shares."""
    if sweep.ahead:
        lines = np.arange(0, (sweep.pace >> SWEEP_BITS) + 1, LINE_BYTES)
    else:
        touched = grid([tiles, vectors, np.array([0, width - 1])]) * itemsize
        lines = np.unique(touched // LINE_BYTES) * LINE_BYTES
    slots = math.ceil(len(lines) / len(tiles)) * len(tiles)
    return lines[np.arange(slots) * len(lines) // slots].reshape(len(tiles), -1)

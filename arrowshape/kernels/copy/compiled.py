"""The copy as a kernel: a loop over blocks, a loop over a block's tiles, and one tile.

Only the tile is compiled in. It is a few vector loads, a fixed shuffle, a conversion and a few
stores, and is spelled out because LLVM's vectoriser gives up on most shuffles of small values. All
sizes and strides come from the tables of `schedule.py`, so many shapes share one kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from arrowshape.kernels.compiling import converts_halves
from arrowshape.kernels.copy.nest import Operator, can_overflow, fitting_range
from arrowshape.kernels.copy.schedule import LINE_BYTES, SWEEP_BITS
from arrowshape.kernels.copy.tiles import DIRECT_SHUFFLE_SOURCES, Shuffle
from arrowshape.support.arrays import DType

if TYPE_CHECKING:
    from arrowshape.kernels.builder import Builder, Value

_BYTE, _HALF, _SINGLE = np.dtype("uint8"), np.dtype("float16"), np.dtype("float32")


class Recipe(NamedTuple):
    """All that is constant in a kernel."""

    shuffle: Shuffle
    source_type: DType
    target_type: DType
    operators: tuple[Operator, ...]
    streams: bool = False
    """Whether its stores bypass the cache. They must then fill whole, aligned lines."""

    @property
    def can_compile(self) -> bool:
        return _HALF not in (self.source_type, self.target_type) or converts_halves()


class _Register(NamedTuple):
    vector: Value
    lanes: Sequence[int]
    """Which of the tile's loaded lanes each of its own holds."""


def emit(code: Builder, recipe: Recipe) -> Value:
    """Write the kernel, which returns whether any value was out of range.

    It takes the source, the target, a range of blocks, and `Tables.arguments`.
    """
    source, target, first, last, *tables = code.arguments(16)
    overflowed = code.variable(0)
    _move_blocks(code, recipe, source, target, first, last, tables, overflowed)
    code.fence("seq_cst")  # Stores that bypass the cache must end before another thread reads.
    return code.load(overflowed)


def emit_staged(code: Builder, recipe: Recipe) -> Value:
    """Write a kernel that bypasses the cache although the tile's stores are not aligned.

    It moves a group of rows into one half of a scratch space that stays in the cache. Meanwhile it
    copies the group before out of the other half, in whole lines. It takes a range of groups, and
    the tables for one. The last group backs up.
    """
    source, target, scratch, first, last, *rest = code.arguments(23)
    group_rows, last_row, source_row_bytes, target_row_bytes, tile_bytes, blocks, *tables = rest
    nbytes = code.mul(group_rows, target_row_bytes)
    overflowed, outgoing = code.variable(0), _StreamingCopy(code)
    with code.loop(code.variable(first), last) as group:
        row = code.least(code.mul(group, group_rows), last_row)
        rows = code.plus(source, row, source_row_bytes)
        half = code.plus(scratch, code.and_(group, code.index(1)), nbytes)
        go_on = partial(outgoing.go_on, tile_bytes)
        _move_blocks(code, recipe, rows, half, code.index(0), blocks, tables, overflowed, go_on)
        outgoing.go_on(nbytes)
        outgoing.start(half, code.plus(target, row, target_row_bytes), nbytes)
    outgoing.go_on(nbytes)
    code.fence("seq_cst")
    return code.load(overflowed)


class _StreamingCopy:
    """Writes the code of a copy past the cache, which is made a little at a time."""

    def __init__(self, code: Builder) -> None:
        self._code = code
        self._source, self._target, self._position, self._stop = map(code.variable, [0] * 4)

    def start(self, source: Value, target: Value, nbytes: Value) -> None:
        """It must have at least a line. The part of a line at each end goes through the cache."""
        code = self._code
        for position in (0, code.plus(nbytes, -LINE_BYTES)):
            code.write(target, position, code.read(source, position, _BYTE, LINE_BYTES))
        code.store(source, self._source)
        code.store(target, self._target)
        code.store(code.and_(code.neg(target), code.index(LINE_BYTES - 1)), self._position)
        code.store(nbytes, self._stop)

    def go_on(self, most_bytes: Value) -> None:
        code = self._code
        stop = code.least(code.load(self._stop), code.plus(code.load(self._position), most_bytes))
        with code.loop(self._position, stop, LINE_BYTES) as position:
            line = code.read(code.load(self._source), position, _BYTE, LINE_BYTES)
            code.write_past_cache(code.load(self._target), position, line)


def _move_blocks(
    code: Builder,
    recipe: Recipe,
    source: Value,
    target: Value,
    first: Value,
    last: Value,
    tables: Sequence[Value],
    overflowed: Value,
    before_tile: Callable[[], None] | None = None,
) -> None:
    levels, level_count, picks, tiles, tile_count, vectors, constants = tables[:7]
    source_lines, source_share, target_lines, target_share, sweeps = tables[7:]
    shuffle = recipe.shuffle
    arrays = source, target, constants
    itemsizes = (
        recipe.source_type.itemsize,
        recipe.target_type.itemsize,
        recipe.target_type.itemsize,
    )
    vector_count = shuffle.loads + len(shuffle.stores) * (1 + len(recipe.operators))
    offsets = [code.integer(vectors, number) for number in range(vector_count)]
    origins = [code.variable(0) for _ in arrays]

    # Each iteration finds a block, and fetches it into the cache while it moves the one before.
    with code.loop(code.variable(first), code.plus(last, 1)) as block:
        coming = _origins_of(code, block, levels, level_count, picks)
        source_ahead, target_ahead = (
            _start_of_prefetch(
                code, arrays[side], coming[side], itemsizes[side], sweeps, side, block
            )
            for side in (0, 1)
        )
        starts = [
            code.plus(array, code.load(origin), itemsize)
            for array, origin, itemsize in zip(arrays, origins, itemsizes, strict=True)
        ]
        has_block_before = code.icmp_signed(">", block, first)
        with code.counting(code.select(has_block_before, tile_count, code.index(0))) as tile:
            _prefetch(code, source_ahead, source_lines, source_share, tile)
            if before_tile:
                before_tile()
            elif not recipe.streams:
                _prefetch(code, target_ahead, target_lines, target_share, tile)
            entry = code.plus(tiles, tile, 3 * 8)
            addresses = [
                code.plus(start, code.integer(entry, side), itemsizes[side])
                for side, start in enumerate(starts)
            ]
            _Tile(code, recipe, overflowed).move(addresses, offsets)
        for origin, position in zip(origins, coming, strict=True):
            code.store(position, origin)


def _origins_of(
    code: Builder, block: Value, levels: Value, level_count: Value, picks: Value
) -> list[Value]:
    """Find where a block starts in the source, the target and the constants."""
    origins, rest = [code.variable(0) for _ in range(3)], code.variable(block)
    with code.counting(level_count) as level:
        row = code.plus(levels, level, 7 * 8)
        count, step, last_start, *strides, first_pick = (code.integer(row, n) for n in range(7))
        start = code.least(code.mul(code.urem(code.load(rest), count), step), last_start)
        code.store(code.udiv(code.load(rest), count), rest)
        for origin, stride in zip(origins, strides, strict=True):
            code.store(code.plus(code.load(origin), start, stride), origin)
        with code.if_then(code.icmp_signed(">=", first_pick, code.index(0))):
            picked = code.integer(picks, code.plus(first_pick, start))
            code.store(code.plus(code.load(origins[0]), picked), origins[0])
    return [code.load(origin) for origin in origins]


def _start_of_prefetch(
    code: Builder,
    array: Value,
    origin: Value,
    itemsize: int,
    sweeps: Value,
    side: int,
    block: Value,
) -> Value:
    ahead, pace = (code.integer(sweeps, 2 * side + field) for field in (0, 1))
    swept = code.plus(ahead, code.ashr(code.mul(block, pace), code.index(SWEEP_BITS)))
    following = code.mul(origin, code.index(itemsize))
    return code.plus(array, code.select(code.is_nonzero(ahead), swept, following))


def _prefetch(code: Builder, start: Value, lines: Value, share: Value, tile: Value) -> None:
    """Ask for one tile's share of a block's cache lines."""
    with code.counting(share) as line:
        code.prefetch(start, code.integer(lines, code.plus(line, tile, share)))


class _Tile:
    """Writes the instructions of one tile."""

    def __init__(self, code: Builder, recipe: Recipe, overflowed: Value) -> None:
        self._code, self._recipe, self._overflowed = code, recipe, overflowed
        self._misfits: Value | None = None

    def move(self, addresses: Sequence[Value], offsets: Sequence[Value]) -> None:
        source, target, constants = addresses
        code, (shuffle, source_type, target_type, operators, streams) = self._code, self._recipe
        width, store_count = shuffle.load_width, len(shuffle.stores)
        loaded = [
            _Register(
                code.read(source, offsets[load], source_type, width),
                range(load * width, (load + 1) * width),
            )
            for load in range(shuffle.loads)
        ]
        write = code.write_past_cache if streams else code.write
        for store, values in enumerate(self._shuffled(loaded), start=shuffle.loads):
            result = self._cast(values, source_type, target_type)
            for number, operator in enumerate(operators, start=1):
                position = offsets[store + number * store_count]
                operand = code.read(constants, position, target_type, values.type.count)
                result = code.arithmetic(operator, result, operand)
            write(target, offsets[store], result)
        if self._misfits is not None:
            with code.if_then(code.any(self._misfits), likely=False):
                code.store(code.index(1), self._overflowed)

    def _shuffled(self, loaded: Sequence[_Register]) -> list[Value]:
        """Build the vectors to store. Merging in pairs makes a transpose cost n log n."""
        stores, width = self._recipe.shuffle.stores, self._recipe.shuffle.load_width
        groups = [[register] for register in loaded]
        most_sources = max(len({lane // width for lane in store}) for store in stores)
        in_store_order = list(dict.fromkeys(chain(*stores)))
        width = max(width, len(stores[0]))
        while most_sources > DIRECT_SHUFFLE_SOURCES and len(groups) > 2:
            pairs = [list(chain(*groups[first : first + 2])) for first in range(0, len(groups), 2)]
            groups = []
            for pair in pairs:
                held = {lane for register in pair for lane in register.lanes}
                wanted = [lane for lane in in_store_order if lane in held]
                parts = [wanted[first : first + width] for first in range(0, len(wanted), width)]
                groups.append([_Register(self._gathered(pair, part), part) for part in parts])
        return [self._gathered(list(chain(*groups)), store) for store in stores]

    def _gathered(self, registers: Sequence[_Register], wanted: Sequence[int]) -> Value:
        """Collect the wanted lanes, wherever they are, into one vector."""
        count, result = len(wanted), None
        for vector, lanes in registers:
            found = [lanes.index(lane) if lane in lanes else None for lane in wanted]
            if all(position is None for position in found):
                continue
            placed = self._code.lanes(vector, [position or 0 for position in found])
            blend = [lane + count * (found[lane] is not None) for lane in range(count)]
            result = placed if result is None else self._code.lanes(result, blend, placed)
        return result

    def _cast(self, values: Value, source: DType, target: DType) -> Value:
        if source == target:
            return values
        code = self._code
        result_type = code.vector_type(target, values.type.count)
        if source == _HALF:
            return self._cast(code.widened(values, _HALF, _SINGLE), _SINGLE, target)
        if target == _HALF and source != _SINGLE:
            is_double = source.kind == "f"
            single = (
                self._rounded_to_odd(values) if is_double else self._cast(values, source, _SINGLE)
            )
            return code.fptrunc(single, result_type)
        if target.kind == "b":
            compare = code.fcmp_unordered if source.kind == "f" else code.icmp_unsigned
            return code.zext(compare("!=", values, values.type(None)), result_type)
        if can_overflow(source, target):
            values = self._checked(values, source, target)
        is_wider = target.itemsize > source.itemsize
        if source.kind == "f" and target.kind != "f":
            return (code.fptosi if target.kind == "i" else code.fptoui)(values, result_type)
        if is_wider or (target.kind == "f" and source.kind != "f"):
            return code.widened(values, source, target)
        return (code.fptrunc if target.kind == "f" else code.trunc)(values, result_type)

    def _checked(self, values: Value, source: DType, target: DType) -> Value:
        """Note the lanes that `target` cannot hold, and set them to zero."""
        code = self._code
        low, high = (
            values.type([end] * values.type.count) for end in fitting_range(source, target)
        )
        fits = code.and_(
            code.compare(">=", values, low, source), code.compare("<=", values, high, source)
        )
        misfits = code.xor(fits, fits.type(1))
        self._misfits = misfits if self._misfits is None else code.or_(self._misfits, misfits)
        return code.select(fits, values, values.type(None))

    def _rounded_to_odd(self, doubles: Value) -> Value:
        """Narrow to float32 so that narrowing again to float16 rounds as one step would."""
        code = self._code
        single_type, word_type, long_type = (
            code.vector_type(np.dtype(name), doubles.type.count) for name in ("f4", "u4", "u8")
        )
        singles = code.fptrunc(doubles, single_type)
        back = code.fpext(singles, doubles.type)
        is_inexact = code.fcmp_ordered("!=", back, doubles)
        has_grown = code.icmp_unsigned(
            ">", code.bitcast(back, long_type), code.bitcast(doubles, long_type)
        )
        excess = code.zext(code.and_(is_inexact, has_grown), word_type)
        truncated = code.sub(code.bitcast(singles, word_type), excess)
        return code.bitcast(code.or_(truncated, code.zext(is_inexact, word_type)), single_type)

"""MurmurHash3's x64 128-bit function, for many short runs of bytes in one call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from arrowshape.kernels.compiling import compiled
from arrowshape.support.arrays import Array

if TYPE_CHECKING:
    from arrowshape.kernels.builder import Builder

_FACTORS = 0x87C37B91114253D5, 0x4CF5AD432745937F
_FINAL_FACTORS = 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53
_BYTE = np.dtype(np.uint8)


def absorb(states: Array, data: Array, starts: Array, lengths: Array) -> None:
    """Hash a run of `data` into each line of `states`, whose two words stand for the seed."""
    starts, lengths = (
        np.ascontiguousarray(np.broadcast_to(numbers, len(states)), np.int64)
        for numbers in (starts, lengths)
    )
    is_sound = states.shape[1:] == (2,) and states.itemsize == 8 and data.itemsize == 1
    is_sound &= states.flags.c_contiguous and data.flags.c_contiguous
    if not is_sound or (
        len(states)
        and (min(starts.min(), lengths.min()) < 0 or (starts + lengths).max() > data.size)
    ):
        raise ValueError("the loop checks no bounds, so its arrays must agree")
    compiled(_emit)(len(states), states, data, starts, lengths)


def _emit(code: Builder) -> None:
    count, states, data, starts, lengths = code.arguments(5)

    def rotated(word: Any, bits: int) -> Any:
        return code.or_(code.shl(word, code.index(bits)), code.lshr(word, code.index(64 - bits)))

    def mixed(half: int, word: Any) -> Any:
        scaled = rotated(code.mul(word, code.index(_FACTORS[half])), (31, 33)[half])
        return code.xor(code.load(halves[half]), code.mul(scaled, code.index(_FACTORS[1 - half])))

    def finished(word: Any) -> Any:
        for factor in _FINAL_FACTORS:
            word = code.mul(code.xor(word, code.lshr(word, code.index(33))), code.index(factor))
        return code.xor(word, code.lshr(word, code.index(33)))

    def crossed(first: Any, second: Any) -> tuple[Any, Any]:
        return (first := code.add(first, second)), code.add(second, first)

    with code.counting(count) as row:
        state = code.plus(states, row, 16)
        start, length = code.add(data, code.integer(starts, row)), code.integer(lengths, row)
        halves = [code.variable(code.integer(state, half)) for half in (0, 1)]
        position = code.variable(0)
        with code.loop(position, length, 16) as index:
            for half, (bits, addend) in enumerate([(27, 0x52DCE729), (31, 0x38495AB5)]):
                word = rotated(mixed(half, code.integer(code.add(start, index), half)), bits)
                word = code.mul(code.add(word, code.load(halves[1 - half])), code.index(5))
                code.store(code.plus(word, addend), halves[half])
        ends = []
        for half in (0, 1):
            tail, stop = code.variable(0), code.plus(code.load(position), 8)
            with code.loop(position, code.least(stop, length)) as index:
                byte = code.read_index(start, index, _BYTE)
                shift = code.mul(code.and_(index, code.index(7)), code.index(8))
                code.store(code.or_(code.load(tail), code.shl(byte, shift)), tail)
            ends.append(code.xor(mixed(half, code.load(tail)), length))
        for half, word in enumerate(crossed(*map(finished, crossed(*ends)))):
            code.write_integer(state, half, word)

"""MurmurHash3's x64 128-bit function, for many short runs of bytes in one call."""

from __future__ import annotations

from typing import Any

import numpy as np

from arrowshape.support.arrays import Array

_FACTORS = 0x87C37B91114253D5, 0x4CF5AD432745937F
_FINAL_FACTORS = 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53
_BYTE = np.dtype(np.uint8)


def absorb(states: Array, data: Array, starts: Array, lengths: Array) -> None:
    """Hash a run of `data` into each line of `states`, whose two words stand for the seed."""
    from arrowshape.kernels.jit import compiled

    starts, lengths = (
        np.ascontiguousarray(np.broadcast_to(each, len(states)), np.int64)
        for each in (starts, lengths)
    )
    is_sound = states.shape[1:] == (2,) and states.itemsize == 8 and data.itemsize == 1
    is_sound &= states.flags.c_contiguous and data.flags.c_contiguous
    if not is_sound or (
        len(states)
        and (min(starts.min(), lengths.min()) < 0 or (starts + lengths).max() > data.size)
    ):
        raise ValueError("the loop checks no bounds, so its arrays must agree")
    compiled(_emit)(len(states), states, data, starts, lengths)


def _emit(code: Any) -> None:
    from arrowshape.kernels.jit import INDEX

    count, states, data, starts, lengths = code.arguments(5)

    def turned(word: Any, bits: int) -> Any:
        return code.or_(code.shl(word, INDEX(bits)), code.lshr(word, INDEX(64 - bits)))

    def mixed(half: int, word: Any) -> Any:
        scaled = turned(code.mul(word, INDEX(_FACTORS[half])), (31, 33)[half])
        return code.xor(code.load(halves[half]), code.mul(scaled, INDEX(_FACTORS[1 - half])))

    def finished(word: Any) -> Any:
        for factor in _FINAL_FACTORS:
            word = code.mul(code.xor(word, code.lshr(word, INDEX(33))), INDEX(factor))
        return code.xor(word, code.lshr(word, INDEX(33)))

    def crossed(first: Any, second: Any) -> tuple[Any, Any]:
        return (first := code.add(first, second)), code.add(second, first)

    with code.each(count) as row:
        state = code.add(states, code.mul(row, INDEX(16)))
        start, length = code.add(data, code.integer(starts, row)), code.integer(lengths, row)
        halves = [code.variable(code.integer(state, INDEX(half))) for half in (0, 1)]
        position = code.variable(INDEX(0))
        with code.loop(position, length, 16) as at:
            for half, (bits, addend) in enumerate([(27, 0x52DCE729), (31, 0x38495AB5)]):
                word = turned(mixed(half, code.integer(code.add(start, at), INDEX(half))), bits)
                word = code.mul(code.add(word, code.load(halves[1 - half])), INDEX(5))
                code.store(code.add(word, INDEX(addend)), halves[half])
        ends = []
        for half in (0, 1):
            tail, stop = code.variable(INDEX(0)), code.add(code.load(position), INDEX(8))
            with code.loop(
                position, code.select(code.icmp_signed("<", stop, length), stop, length)
            ) as at:
                byte = code.zext(
                    code.extract_element(code.read(start, at, _BYTE, 1), INDEX(0)), INDEX
                )
                shift = code.mul(code.and_(at, INDEX(7)), INDEX(8))
                code.store(code.or_(code.load(tail), code.shl(byte, shift)), tail)
            ends.append(code.xor(mixed(half, code.load(tail)), length))
        for half, word in enumerate(crossed(*map(finished, crossed(*ends)))):
            code.write_integer(state, INDEX(half), word)

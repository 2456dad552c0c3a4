"""One pass of the resize, from `(outer, size, inner)` bytes to `(outer, outputs, inner)`.

Each tap is one weight times a vector of bytes. Down an image, such a vector is part of a line.
Across it, 16 lines are first transposed, so that one pixel of all 16 is a vector.
"""

from __future__ import annotations

import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from arrowshape.kernels.resample.weights import LOW_BITS, PRECISION_BITS

if TYPE_CHECKING:
    from arrowshape.kernels.builder import Builder, Value

_BYTE, _SHORT, _WORD = np.dtype(np.uint8), np.dtype(np.int16), np.dtype(np.int32)
_LINES = 16
_UNPACKED = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]
"""The order that x86 unpacks into and packs from, at no cost. It is its own inverse."""
_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")


def emit(code: Builder, is_across: bool, lanes: int, widens: bool = _IS_ARM) -> None:
    """Either form runs anywhere, and gives the same bytes. The one that `widens` suits Arm."""
    one_pass = _Pass(code, lanes, widens)
    if is_across:
        one_pass.across()
    else:
        one_pass.down()


class _Pass:
    def __init__(self, code: Builder, lanes: int, widens: bool) -> None:
        self._code, self._lanes, self._widens = code, lanes, widens
        self._shorts, self._sums = (code.vector_type(kind, _LINES) for kind in (_SHORT, _WORD))
        source, self._target, self._scratch, first_byte, *rest = code.arguments(14)
        self._source = code.plus(source, first_byte)
        self._outer_stride, self._stride, self._outer, self._size, self._inner = rest[:5]
        self._starts, self._counts, self._weights, self._weight_stride, self._outputs = rest[5:]

    def down(self) -> None:
        code = self._code
        with code.counting(self._outer) as plane, code.counting(self._outputs) as output:
            source = code.plus(self._source, plane, self._outer_stride)
            target = code.plus(self._target, code.plus(output, plane, self._outputs), self._inner)
            with self._vectors(self._inner, self._lanes) as x:
                self._weigh(code.plus(source, x), self._stride, output, code.plus(target, x))

    def across(self) -> None:
        code, lanes = self._code, self._code.index(self._lanes)
        source_width = code.mul(self._size, self._inner)
        target_width = code.mul(self._outputs, self._inner)
        turned, weighed = self._scratch, code.plus(self._scratch, self._size, lanes)
        last_line = code.plus(self._outer, -1)
        with code.counting(self._outer, _LINES) as first:
            # Past the last line, that line is done again.
            lines = [code.least(code.plus(first, line), last_line) for line in range(_LINES)]
            sources = [code.plus(self._source, line, self._outer_stride) for line in lines]
            with self._vectors(source_width, 2 * _LINES) as x:
                pairs = self._transposed(
                    [code.read(line, x, _BYTE, 2 * _LINES) for line in sources]
                )
                squares = code.plus(turned, x, _LINES)
                for line, pair in enumerate(pairs):
                    for side in (0, _LINES):
                        half = code.lanes(pair, range(side, side + _LINES))
                        code.write(squares, (side + line) * _LINES, half)
            with code.counting(self._outputs) as output:
                self._weigh(turned, lanes, output, code.plus(weighed, output, lanes))
            targets = [code.plus(self._target, line, target_width) for line in lines]
            with self._vectors(target_width, 2 * _LINES) as x:
                squares, pairs = code.plus(weighed, x, _LINES), []
                for line in range(_LINES):
                    left, right = (
                        code.read(squares, (side + line) * _LINES, _BYTE, _LINES)
                        for side in (0, _LINES)
                    )
                    pairs.append(code.lanes(left, range(2 * _LINES), right))
                for pair, target in zip(self._transposed(pairs), targets, strict=True):
                    code.write(target, x, pair)

    def _weigh(self, source: Value, stride: Value, output: Value, target: Value) -> None:
        """Make one vector of an output, from the lines of its taps."""
        code = self._code
        # LLVM takes a vector apart, value by value, unless its length is a power of two.
        parts = range(0, self._lanes, _LINES)
        first_line = code.plus(source, code.read_index(self._starts, output, _WORD), stride)
        count = code.read_index(self._counts, output, _WORD)
        last_tap = code.plus(count, -1)
        weights = code.plus(self._weights, output, self._weight_stride)
        # The weights' high and low bits have a sum each. The second starts with the rounding.
        initial = self._sums(0), self._sums(1 << (PRECISION_BITS - 1))
        totals = [[code.variable(value) for value in initial] for _ in parts]
        products = self._widening_products if self._widens else self._paired_products
        with code.counting(count, 2) as tap:
            # An odd last tap is paired with itself, at a weight of zero.
            taps = tap, code.least(code.plus(tap, 1), last_tap)
            lines = [code.plus(first_line, tap, stride) for tap in taps]
            own_weights = code.plus(weights, tap, 2 * _SHORT.itemsize)
            for part, sums in zip(parts, totals, strict=True):
                pixels = [code.read(line, part, _BYTE, _LINES, _SHORT) for line in lines]
                for half, term in products(pixels, own_weights):
                    code.store(code.add(code.load(sums[half]), term), sums[half])
        for part, (high, low) in zip(parts, totals, strict=True):
            total = code.add(code.shl(code.load(high), self._sums(LOW_BITS)), code.load(low))
            code.write(target, part, self._as_pixels(total))

    def _paired_products(
        self, lines: Sequence[Value], weights: Value
    ) -> Iterator[tuple[int, Value]]:
        """Weigh two lines by a pair of 16-bit weights, and add them: one instruction on x86."""
        code = self._code
        interleaved = [lane + line * _LINES for lane in _UNPACKED for line in range(2)]
        pixels = code.widened(code.lanes(lines[0], interleaved, lines[1]), _SHORT, _WORD)
        for half in range(2):
            pairs = code.lanes(code.read(weights, half, _WORD, 1), [0] * _LINES)
            repeated = code.bitcast(pairs, code.vector_type(_SHORT, 2 * _LINES))
            terms = code.mul(pixels, code.widened(repeated, _SHORT, _WORD))
            even, odd = (code.lanes(terms, range(first, 2 * _LINES, 2)) for first in range(2))
            yield half, code.add(even, odd)

    def _widening_products(
        self, lines: Sequence[Value], weights: Value
    ) -> Iterator[tuple[int, Value]]:
        """Arm multiplies by one lane of a register, widens and adds, in one instruction."""
        code = self._code
        four = code.read(weights, 0, _SHORT, 4)
        for half in range(2):
            for number, line in enumerate(lines):
                weight = code.lanes(four, [2 * half + number] * _LINES)
                factors = (code.widened(factor, _SHORT, _WORD) for factor in (line, weight))
                yield half, code.mul(*factors)

    def _as_pixels(self, sums: Value) -> Value:
        code = self._code
        values = code.trunc(code.ashr(sums, self._sums(PRECISION_BITS)), self._shorts)
        values = values if self._widens else code.lanes(values, _UNPACKED)
        for sign, limit in (("<", self._shorts(0)), (">", self._shorts(255))):
            values = code.select(code.icmp_signed(sign, values, limit), limit, values)
        return code.trunc(values, code.vector_type(_BYTE, _LINES))

    def _transposed(self, vectors: list[Value]) -> list[Value]:
        """Four rounds of interleaving turn two squares of 16 bytes, which lie side by side."""
        half = _LINES // 2
        orders = [
            [
                side + start + lane // 2 + lane % 2 * 2 * _LINES
                for side in (0, _LINES)
                for lane in range(_LINES)
            ]
            for start in (0, half)
        ]
        for _ in range(4):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self._code.lanes(a, order, b) for a, b in pairs for order in orders]
        return vectors

    @contextmanager
    def _vectors(self, width: Value, lanes: int) -> Iterator[Value]:
        """Cover `width` bytes, of which there are at least `lanes`. The last vector backs up."""
        last = self._code.plus(width, -lanes)
        with self._code.counting(width, lanes) as x:
            yield self._code.least(x, last)

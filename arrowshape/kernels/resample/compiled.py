"""The resampler as portable LLVM vectors, compiled by llvmlite alone in a fraction of a second.

Each tap is one scalar weight times a vector of bytes. Down an image, such a vector is part of a
line. Across it, 16 lines are first transposed, so that a pixel of all 16 is one vector.
"""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from arrowshape.kernels.jit import machine_code
from arrowshape.kernels.resample.weights import LOW_BITS, PRECISION_BITS

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_LINES = 16
_PIXELS, _PAIR = (ir.VectorType(_BYTE, lanes) for lanes in (_LINES, 2 * _LINES))
_SHORTS, _WEIGHTS = (ir.VectorType(ir.IntType(16), lanes) for lanes in (_LINES, 2 * _LINES))
_SUMS, _PRODUCTS = (ir.VectorType(_INT32, lanes) for lanes in (_LINES, 2 * _LINES))
_UNPACKED = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]
"""The order that x86 unpacks into and packs from, at no cost. It is its own inverse."""
_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")
_PARAMETERS = {
    **dict.fromkeys(("source", "target", "scratch"), _BYTE.as_pointer()),
    **dict.fromkeys(("outer_stride", "stride", "outer", "size", "inner"), _INT64),
    **dict.fromkeys(("starts", "counts", "weights"), _INT32.as_pointer()),
    **dict.fromkeys(("taps", "outputs"), _INT64),
}


def build(is_across: bool, lanes: int, widens: bool = _IS_ARM) -> Callable[..., None]:
    """Compile a kernel from `(outer, size, inner)` bytes to `(outer, outputs, inner)`.

    Either form runs anywhere, and gives the same bytes. The one that `widens` suits Arm.
    """
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), _PARAMETERS.values()), "resample")
    writer = _Writer(function, lanes, widens)
    (writer.across if is_across else writer.down)()
    writer.builder.ret_void()

    kinds = [ctypes.c_int64 if each is _INT64 else ctypes.c_void_p for each in _PARAMETERS.values()]
    return machine_code(str(module), "resample", kinds)


def _each(value: int) -> ir.Value:
    return _SUMS([value] * _LINES)


class _Writer:
    def __init__(self, function: ir.Function, lanes: int, widens: bool) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.given = dict(zip(_PARAMETERS, function.args, strict=True))
        self.lanes, self.widens = lanes, widens

    def down(self) -> None:
        given, builder = self.given, self.builder
        inner = given["inner"]
        with self.loop(given["outer"]) as plane, self.loop(given["outputs"]) as output:
            source = self.at(given["source"], plane, given["outer_stride"])
            line = builder.add(builder.mul(plane, given["outputs"]), output)
            target = self.at(given["target"], line, inner)
            with self.vectors(inner, self.lanes) as x:
                self.weigh(
                    builder.gep(source, [x]), given["stride"], output, builder.gep(target, [x])
                )

    def across(self) -> None:
        given, builder, lanes = self.given, self.builder, _INT64(self.lanes)
        widths = [builder.mul(given[count], given["inner"]) for count in ("size", "outputs")]
        turned = given["scratch"]
        weighed = self.at(turned, given["size"], lanes)
        last = builder.sub(given["outer"], _INT64(1))
        with self.loop(given["outer"], _LINES) as first:
            # Past the last line, that line is done again.
            lines = [self.least(builder.add(first, _INT64(at)), last) for at in range(_LINES)]
            sources = [self.at(given["source"], line, given["outer_stride"]) for line in lines]
            with self.vectors(widths[0], 2 * _LINES) as x:
                pairs = self.transposed([self.load(builder.gep(at, [x]), _PAIR) for at in sources])
                for pair, places in zip(pairs, self.tiles(turned, x), strict=True):
                    for first, place in zip((0, _LINES), places, strict=True):
                        self.store(self.picked(pair, pair, range(first, first + _LINES)), place)
            with self.loop(given["outputs"]) as output:
                self.weigh(turned, lanes, output, self.at(weighed, output, lanes))
            targets = [self.at(given["target"], line, widths[1]) for line in lines]
            with self.vectors(widths[1], 2 * _LINES) as x:
                halves = ([self.load(at, _PIXELS) for at in two] for two in self.tiles(weighed, x))
                pairs = [self.picked(first, second, range(2 * _LINES)) for first, second in halves]
                for pair, target in zip(self.transposed(pairs), targets, strict=True):
                    self.store(pair, builder.gep(target, [x]))

    def weigh(self, source: ir.Value, stride: ir.Value, output: ir.Value, target: ir.Value) -> None:
        given, builder = self.given, self.builder
        # LLVM takes a vector apart, value by value, unless its length is a power of two.
        parts = [_INT64(first) for first in range(0, self.lanes, _LINES)]
        start, count = (
            builder.sext(builder.load(builder.gep(given[name], [output])), _INT64)
            for name in ("starts", "counts")
        )
        weights = self.at(given["weights"], output, given["taps"])
        first, last = self.at(source, start, stride), builder.sub(count, _INT64(1))
        initial, before = (_SUMS(None), _each(1 << (PRECISION_BITS - 1))), builder.block
        with self.loop(count, 2) as tap:
            totals = [[builder.phi(_SUMS) for _ in initial] for _ in parts]
            following = builder.add(tap, _INT64(1))
            # An odd last tap is paired with itself, at a weight of zero.
            lines = [self.at(first, each, stride) for each in (tap, self.least(following, last))]
            weighing = self.widening_sums if self.widens else self.paired_sums
            results = []
            for part, phis in zip(parts, totals, strict=True):
                pixels = [
                    builder.zext(self.load(builder.gep(line, [part]), _PIXELS), _SHORTS)
                    for line in lines
                ]
                results.append([*weighing(phis, pixels, builder.gep(weights, [tap]))])
                for phi, entering, result in zip(phis, initial, results[-1], strict=True):
                    phi.add_incoming(entering, before)
                    phi.add_incoming(result, builder.block)
        for part, (high, low) in zip(parts, results, strict=True):
            total = builder.add(builder.shl(high, _each(LOW_BITS)), low)
            self.store(self.as_pixels(total), builder.gep(target, [part]))

    def paired_sums(
        self, totals: Sequence[ir.Value], lines: Sequence[ir.Value], weights: ir.Value
    ) -> Iterator[ir.Value]:
        """Weigh two lines by each pair of 16-bit weights, and add them: one instruction on x86."""
        builder = self.builder
        order = [at + line * _LINES for at in _UNPACKED for line in range(2)]
        pixels = builder.sext(self.picked(lines[0], lines[1], order), _PRODUCTS)
        for half, total in enumerate(totals):
            pair = builder.load(builder.gep(weights, [_INT64(half)]))
            lone = builder.insert_element(_SUMS(None), pair, _INT32(0))
            repeated = builder.bitcast(self.picked(lone, lone, [0] * _LINES), _WEIGHTS)
            terms = builder.mul(pixels, builder.sext(repeated, _PRODUCTS))
            both = (self.picked(terms, terms, range(at, 32, 2)) for at in range(2))
            yield builder.add(total, builder.add(*both))

    def widening_sums(
        self, totals: Sequence[ir.Value], lines: Sequence[ir.Value], weights: ir.Value
    ) -> Iterator[ir.Value]:
        """Arm multiplies by one lane of a register, widens and adds, in one instruction."""
        builder = self.builder
        four = self.load(weights, ir.VectorType(ir.IntType(16), 4))
        for half, total in enumerate(totals):
            for at, line in enumerate(lines):
                weight = self.picked(four, four, [2 * half + at] * _LINES)
                term = builder.mul(builder.sext(line, _SUMS), builder.sext(weight, _SUMS))
                total = builder.add(total, term)
            yield total

    def as_pixels(self, sums: ir.Value) -> ir.Value:
        builder = self.builder
        values = builder.trunc(builder.ashr(sums, _each(PRECISION_BITS)), _SHORTS)
        values = values if self.widens else self.picked(values, values, _UNPACKED)
        for sign, limit in (("<", _SHORTS(None)), (">", _SHORTS([255] * _LINES))):
            values = builder.select(builder.icmp_signed(sign, values, limit), limit, values)
        return builder.trunc(values, _PIXELS)

    def transposed(self, vectors: list[ir.Value]) -> list[ir.Value]:
        """Four rounds of interleaving turn two squares of 16 bytes, which lie side by side."""
        half = _LINES // 2
        orders = [
            [side + start + at // 2 + at % 2 * 32 for side in (0, _LINES) for at in range(_LINES)]
            for start in (0, half)
        ]
        for _ in range(4):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self.picked(*pair, order) for pair in pairs for order in orders]
        return vectors

    def tiles(self, scratch: ir.Value, x: ir.Value) -> list[list[ir.Value]]:
        """Give where each line of those two squares lies in the scratch space."""
        first = self.at(scratch, x, _INT64(_LINES))
        return [
            [self.builder.gep(first, [_INT64((side + at) * _LINES)]) for side in (0, _LINES)]
            for at in range(_LINES)
        ]

    def picked(self, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
        mask = ir.VectorType(_INT32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(first, second, mask)

    @contextmanager
    def loop(self, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
        """Count from zero. The body runs at least once."""
        builder = self.builder
        before, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(_INT64)
        index.add_incoming(_INT64(0), before)
        yield index
        following, after = builder.add(index, _INT64(step)), builder.append_basic_block()
        index.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
        builder.position_at_end(after)

    @contextmanager
    def vectors(self, width: ir.Value, lanes: int) -> Iterator[ir.Value]:
        """Cover `width` bytes, of which there are at least `lanes`. The last vector backs up."""
        last = self.builder.sub(width, _INT64(lanes))
        with self.loop(width, lanes) as x:
            yield self.least(x, last)

    def least(self, first: ir.Value, second: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.icmp_signed("<", first, second), first, second)

    def at(self, pointer: ir.Value, index: ir.Value, stride: ir.Value) -> ir.Value:
        return self.builder.gep(pointer, [self.builder.mul(index, stride)])

    def load(self, pointer: ir.Value, kind: ir.Type) -> ir.Value:
        return self.builder.load(self.builder.bitcast(pointer, kind.as_pointer()), align=1)

    def store(self, value: ir.Value, pointer: ir.Value) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), align=1)

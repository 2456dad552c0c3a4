"""The resampler as portable LLVM vectors, compiled by llvmlite alone in a fraction of a second.

Each tap is one scalar weight times a vector of bytes. Down an image, such a vector is part of a
line. Across it, 16 lines are first transposed, so that a pixel of all 16 is one vector.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir

from arrowshape.kernels.weights import PRECISION_BITS

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_LINES = 16
_PARAMETERS = {
    **dict.fromkeys(("source", "target", "scratch"), _BYTE.as_pointer()),
    **dict.fromkeys(("outer_stride", "stride", "outer", "size", "inner"), _INT64),
    **dict.fromkeys(("starts", "counts", "weights"), _INT32.as_pointer()),
    **dict.fromkeys(("taps", "outputs"), _INT64),
}


def build(is_across: bool, lanes: int) -> Callable[..., None]:
    """Compile a kernel from `(outer, size, inner)` bytes to `(outer, outputs, inner)`."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), _PARAMETERS.values()), "resample")
    writer = _Writer(function, lanes)
    (writer.across if is_across else writer.down)()
    writer.builder.ret_void()

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), _features(), opt=2, jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    kinds = [ctypes.c_int64 if each is _INT64 else ctypes.c_void_p for each in _PARAMETERS.values()]
    kernel: Any = ctypes.CFUNCTYPE(None, *kinds)(engine.get_function_address("resample"))
    kernel.engine = engine  # It owns the code.
    return kernel  # type: ignore[no-any-return]


def _features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot ask every processor.
        return ""


class _Writer:
    def __init__(self, function: ir.Function, lanes: int) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.given = dict(zip(_PARAMETERS, function.args, strict=True))
        self.lanes = lanes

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
            with self.vectors(widths[0], _LINES) as x:
                self.transpose([builder.gep(each, [x]) for each in sources], self.tile(turned, x))
            with self.loop(given["outputs"]) as output:
                self.weigh(turned, lanes, output, self.at(weighed, output, lanes))
            targets = [self.at(given["target"], line, widths[1]) for line in lines]
            with self.vectors(widths[1], _LINES) as x:
                self.transpose(self.tile(weighed, x), [builder.gep(each, [x]) for each in targets])

    def weigh(self, source: ir.Value, stride: ir.Value, output: ir.Value, target: ir.Value) -> None:
        given, builder = self.given, self.builder
        # LLVM takes a vector apart, value by value, unless its length is a power of two.
        lanes = self.lanes & -self.lanes
        parts = [_INT64(first) for first in range(0, self.lanes, lanes)]
        pixels, sums = ir.VectorType(_BYTE, lanes), ir.VectorType(_INT32, lanes)
        start, count = (
            builder.sext(builder.load(builder.gep(given[name], [output])), _INT64)
            for name in ("starts", "counts")
        )
        weights = self.at(given["weights"], output, given["taps"])
        first, before = self.at(source, start, stride), builder.block
        with self.loop(count) as tap:
            totals, results = [builder.phi(sums) for _ in parts], []
            weight = builder.insert_element(
                sums(None), builder.load(builder.gep(weights, [tap])), _INT32(0)
            )
            weight = builder.shuffle_vector(weight, weight, sums(None))
            line = self.at(first, tap, stride)
            for part, total in zip(parts, totals, strict=True):
                values = builder.zext(self.load(builder.gep(line, [part]), pixels), sums)
                results.append(builder.add(total, builder.mul(values, weight)))
                total.add_incoming(sums([1 << (PRECISION_BITS - 1)] * lanes), before)
                total.add_incoming(results[-1], builder.block)
        for part, result in zip(parts, results, strict=True):
            result = builder.ashr(result, sums([PRECISION_BITS] * lanes))
            for sign, limit in (("<", sums(None)), (">", sums([255] * lanes))):
                result = builder.select(builder.icmp_signed(sign, result, limit), limit, result)
            self.store(builder.trunc(result, pixels), builder.gep(target, [part]))

    def transpose(self, sources: Sequence[ir.Value], targets: Sequence[ir.Value]) -> None:
        """Four rounds of interleaving turn 16 vectors of 16 bytes."""
        half, kind = _LINES // 2, ir.VectorType(_BYTE, _LINES)
        masks = [
            ir.VectorType(_INT32, _LINES)(
                [start + at // 2 + at % 2 * _LINES for at in range(_LINES)]
            )
            for start in (0, half)
        ]
        vectors = [self.load(each, kind) for each in sources]
        for _ in range(4):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self.builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for vector, target in zip(vectors, targets, strict=True):
            self.store(vector, target)

    def tile(self, scratch: ir.Value, x: ir.Value) -> list[ir.Value]:
        first = self.at(scratch, x, _INT64(_LINES))
        return [self.builder.gep(first, [_INT64(at * _LINES)]) for at in range(_LINES)]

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

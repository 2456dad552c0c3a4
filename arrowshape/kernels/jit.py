"""Small kernels, straight from LLVM. Each compiles in milliseconds, and runs without the GIL.

There are no fast-math flags, so a kernel gives the same bits on every processor.
"""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeAlias, cast

import numpy as np
from llvmlite import binding, ir

from arrowshape.kernels.loading import llvm_lock
from arrowshape.support.arrays import Array, DType
from arrowshape.support.caches import Recent

Value: TypeAlias = Any
INDEX, POINTER = ir.IntType(64), ir.PointerType()
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}
_SINGLE, _HALF = np.dtype(np.float32), np.dtype(np.float16)

_LINE_BYTES = 64

_kernels = Recent[Callable[..., None]](64)


def compiled(emit: Callable[..., None], *recipe: Hashable) -> Callable[..., None]:
    """Give the kernel that `emit(code, *recipe)` writes. It takes integers and arrays.

    An array goes as its address. The kernel checks no bounds, so its caller must.
    """

    def make() -> Callable[..., None]:
        emit(code := Code(), *recipe)
        return code.finished()

    return _kernels.get((emit, recipe), make)


def type_of(dtype: DType, lanes: int = 1) -> Any:
    return ir.VectorType(
        _FLOATS[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize), lanes
    )


class Code(ir.IRBuilder):  # type: ignore[misc]
    """One function. Its numbers are all vectors, if only of one lane."""

    def __init__(self) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [POINTER]), "kernel")
        self._entry = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())

    def arguments(self, count: int) -> list[Value]:
        return [self.integer(self.function.args[0], INDEX(at)) for at in range(count)]

    def integer(self, address: Value, at: Value) -> Value:
        return self.load(self._place(address, at, INDEX), typ=INDEX, align=1)

    def write_integer(self, address: Value, at: Value, value: Value) -> None:
        self.store(value, self._place(address, at, INDEX))

    def any(self, marks: Value) -> Value:
        bits = ir.IntType(marks.type.count)
        return self.icmp_unsigned("!=", self.bitcast(marks, bits), bits(0))

    def variable(self, initial: Value) -> Value:
        self.store(initial, place := self._entry.alloca(initial.type))
        return place

    @contextmanager
    def loop(self, counter: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """Go on from a variable's value, for as long as a whole step is left."""
        test, body, after = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        following = self.add(at := self.load(counter), INDEX(step))
        self.cbranch(self.icmp_signed("<=", following, stop), body, after)
        self.position_at_end(body)
        yield at
        self.store(following, counter)
        self.branch(test)
        self.position_at_end(after)

    def each(self, stop: Value) -> AbstractContextManager[Value]:
        return self.loop(self.variable(INDEX(0)), stop)

    def spans(self, stop: Value, lanes: int) -> Iterator[tuple[Value, int]]:
        """Write a loop's body twice: for whole vectors, and for what is left."""
        counter = self.variable(INDEX(0))
        for width in (lanes, 1):
            with self.loop(counter, stop, width) as at:
                yield at, width

    def read(
        self, address: Value, at: Value, dtype: DType, lanes: int, to: DType | None = None
    ) -> Value:
        """Load values, and widen them to another type."""
        kind = type_of(dtype, lanes)
        values = self.load(self._place(address, at, kind.element), typ=kind, align=1)
        return values if to is None else self.widened(values, dtype, to)

    def prefetch(self, address: Value, at: Value, dtype: DType, lanes: int) -> None:
        """Ask for the memory that `read` would load. No address is wrong."""
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [POINTER, word, word, word])
        function = self.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for lane in range(0, lanes, _LINE_BYTES // dtype.itemsize) if lanes > 1 else ():
            place = self._place(address, self.add(at, INDEX(lane)), type_of(dtype).element)
            self.call(function, [place, word(0), word(2), word(1)])

    def write(self, address: Value, at: Value, values: Value) -> None:
        self.store(values, self._place(address, at, values.type.element), align=1)

    def widened(self, values: Value, dtype: DType, to: DType) -> Value:
        if dtype == _HALF and not converts_halves():
            values, dtype = self._from_halves(values), _SINGLE
        if dtype.kind == "f":
            convert = self.fpext
        elif to.kind == "f":
            convert = self.sitofp if dtype.kind == "i" else self.uitofp
        else:
            convert = self.sext if dtype.kind == "i" else self.zext
        return convert(values, type_of(to, values.type.count))

    def lanes(self, values: Value, picked: Iterable[int]) -> Value:
        order = list(picked)
        return self.shuffle_vector(values, values, ir.VectorType(ir.IntType(32), len(order))(order))

    def finished(self) -> Callable[..., None]:
        self.ret_void()
        self._entry.branch(self.function.blocks[1])
        function = machine_code(str(self.module), "kernel", [ctypes.c_void_p])

        def kernel(*arguments: int | Array) -> None:
            numbers = [
                each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments
            ]
            function((ctypes.c_int64 * len(numbers))(*numbers))

        return kernel

    def _place(self, address: Value, at: Value, element: Any) -> Value:
        pointer = self.inttoptr(address, POINTER) if address.type == INDEX else address
        return self.gep(pointer, [at], source_etype=element)

    def _from_halves(self, values: Value) -> Value:
        """Move the bits into a float32, and correct the exponent's bias by a product."""
        lanes = values.type.count
        words, singles = type_of(np.dtype(np.uint32), lanes), type_of(_SINGLE, lanes)
        bits = self.zext(self.bitcast(values, type_of(np.dtype(np.uint16), lanes)), words)
        magnitude = self.shl(self.and_(bits, words(0x7FFF)), words(13))
        finite = self.bitcast(self.fmul(self.bitcast(magnitude, singles), singles(2.0**112)), words)
        is_finite = self.icmp_unsigned("<", magnitude, words(0x7C00 << 13))
        unsigned = self.select(is_finite, finite, self.or_(magnitude, words(0x7F800000)))
        return self.bitcast(
            self.or_(unsigned, self.shl(self.and_(bits, words(0x8000)), words(16))), singles
        )


def machine_code(text: str, name: str, parameters: Sequence[Any]) -> Callable[..., None]:
    with llvm_lock:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        target = binding.Target.from_default_triple()
        machine = target.create_target_machine(binding.get_host_cpu_name(), _features(), jit=True)
        module, passes = binding.parse_assembly(text), binding.create_new_module_pass_manager()
        passes.add_sroa_pass()  # It keeps variables in registers.
        options = binding.create_pipeline_tuning_options()
        passes.run(module, binding.create_pass_builder(machine, options))
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
    kernel: Any = ctypes.CFUNCTYPE(None, *parameters)(engine.get_function_address(name))
    kernel.engine = engine  # It owns the code.
    return cast(Callable[..., None], kernel)


def converts_halves() -> bool:
    """Without the instruction, LLVM would call a helper that is not there."""
    return "+f16c" in _features() or platform.machine().lower() in ("arm64", "aarch64")


@cache
def _features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot ask every processor.
        return ""

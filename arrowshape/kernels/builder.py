"""The one builder of kernels: llvmlite's, with loops, variables and NumPy's types added.

A kernel takes one list of 64-bit integers, which are its counts and its arrays' addresses. Its
other numbers are all vectors, if only of one lane. There are no fast-math flags, so a kernel gives
the same bits on every processor.
"""

from __future__ import annotations

import platform
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import binding, ir

from arrowshape.support.arrays import DType

Value: TypeAlias = Any
"""A value in llvmlite's code, which has no type annotations."""

_INDEX, _WORD, _POINTER = ir.IntType(64), ir.IntType(32), ir.PointerType()
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}
_BYTE, _SINGLE, _HALF = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float16)
_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_LINE_BYTES = 64


class Builder(ir.IRBuilder):  # type: ignore[misc]
    def __init__(self) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(_INDEX, [_POINTER]), "kernel")
        self._entry = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())

    def finished(self, result: Value | None) -> tuple[object, int]:
        """Compile the function. Give what owns its machine code, and the code's address."""
        self.ret(_INDEX(0) if result is None else result)
        self._entry.branch(self.function.blocks[1])
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        target = binding.Target.from_default_triple()
        machine = target.create_target_machine(binding.get_host_cpu_name(), _features(), jit=True)
        module = binding.parse_assembly(str(self.module))
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()  # It keeps variables in registers.
        options = binding.create_pipeline_tuning_options()
        passes.run(module, binding.create_pass_builder(machine, options))
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine, engine.get_function_address("kernel")

    # Integers

    def arguments(self, count: int) -> list[Value]:
        return [self.integer(self.function.args[0], position) for position in range(count)]

    def index(self, number: int | Value) -> Value:
        return _INDEX(number) if isinstance(number, int) else number

    def plus(self, first: Value, second: int | Value, times: int | Value = 1) -> Value:
        """Give `first + second * times`."""
        term = self.index(second)
        is_one = isinstance(times, int) and times == 1
        return self.add(first, term if is_one else self.mul(term, self.index(times)))

    def least(self, first: Value, second: Value) -> Value:
        return self.select(self.icmp_signed("<", first, second), first, second)

    def is_nonzero(self, value: Value) -> Value:
        return self.icmp_unsigned("!=", value, value.type(None))

    # Variables and loops

    def variable(self, initial: int | Value) -> Value:
        initial = self.index(initial)
        self.store(initial, place := self._entry.alloca(initial.type))
        return place

    @contextmanager
    def loop(self, counter: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """Go on from a variable's value, for as long as a whole step is left."""
        test, body, after = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        position = self.load(counter)
        following = self.plus(position, step)
        self.cbranch(self.icmp_signed("<=", following, stop), body, after)
        self.position_at_end(body)
        yield position
        self.store(following, counter)
        self.branch(test)
        self.position_at_end(after)

    def counting(self, stop: Value, step: int = 1) -> AbstractContextManager[Value]:
        """Loop as over `range(0, stop, step)`."""
        return self.loop(self.variable(0), self.plus(stop, step - 1), step)

    def spans(self, stop: Value, lanes: int) -> Iterator[tuple[Value, int]]:
        """Write a loop's body twice: for whole vectors, and for the values that are left."""
        counter = self.variable(0)
        for width in (lanes, 1):
            with self.loop(counter, stop, width) as position:
                yield position, width

    # Memory. A position counts values, and not bytes.

    def integer(self, address: Value, position: int | Value) -> Value:
        return self.load(self._place(address, position, _INDEX), typ=_INDEX, align=1)

    def write_integer(self, address: Value, position: int | Value, value: Value) -> None:
        self.store(value, self._place(address, position, _INDEX))

    def read(
        self,
        address: Value,
        position: int | Value,
        dtype: DType,
        lanes: int,
        to: DType | None = None,
    ) -> Value:
        """Load a vector, and perhaps widen it to another type."""
        kind = self.vector_type(dtype, lanes)
        values = self.load(self._place(address, position, kind.element), typ=kind, align=1)
        return values if to is None else self.widened(values, dtype, to)

    def read_index(self, address: Value, position: int | Value, dtype: DType) -> Value:
        """Load one integer of any type, for use in counts and addresses."""
        widened = self.read(address, position, dtype, 1, np.dtype(np.int64))
        return self.extract_element(widened, _INDEX(0))

    def write(self, address: Value, position: int | Value, values: Value) -> None:
        self.store(values, self._place(address, position, values.type.element), align=1)

    def write_past_cache(self, address: Value, position: int | Value, values: Value) -> None:
        """The place must be aligned. It is slow unless such stores soon fill the whole line."""
        element = values.type.element
        nbytes = values.type.count * _bits_in(element) // 8
        store = self.store(
            values, self._place(address, position, element), min(nbytes, _LINE_BYTES)
        )
        store.set_metadata("nontemporal", self.module.add_metadata([_WORD(1)]))

    def prefetch(
        self, address: Value, position: int | Value, dtype: DType = _BYTE, lanes: int = _LINE_BYTES
    ) -> None:
        """Ask for the memory that `read` would load. No address is wrong."""
        kind = ir.FunctionType(ir.VoidType(), [_POINTER, _WORD, _WORD, _WORD])
        function = self.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        element = self.vector_type(dtype).element
        for lane in range(0, lanes, _LINE_BYTES // dtype.itemsize) if lanes > 1 else ():
            place = self._place(address, self.plus(self.index(position), lane), element)
            self.call(function, [place, _WORD(0), _WORD(2), _WORD(1)])  # Read, second level, data

    def _place(self, address: Value, position: int | Value, element: Any) -> Value:
        pointer = self.inttoptr(address, _POINTER) if address.type == _INDEX else address
        return self.gep(pointer, [self.index(position)], source_etype=element)

    # Vectors

    def vector_type(self, dtype: DType, lanes: int = 1) -> Any:
        is_float = dtype.kind == "f"
        element = _FLOATS[dtype.itemsize] if is_float else ir.IntType(8 * dtype.itemsize)
        return ir.VectorType(element, lanes)

    def lanes(self, values: Value, picked: Iterable[int], more: Value | None = None) -> Value:
        """Pick lanes by their numbers, which count on from `values` into `more`."""
        order = list(picked)
        mask = ir.VectorType(_WORD, len(order))(order)
        return self.shuffle_vector(values, values if more is None else more, mask)

    def any(self, mask: Value) -> Value:
        return self.is_nonzero(self.bitcast(mask, ir.IntType(mask.type.count)))

    def arithmetic(self, operator: str, first: Value, second: Value) -> Value:
        """Apply to floats the operator that NumPy has under this name."""
        return getattr(self, _INSTRUCTIONS[operator])(first, second)

    def compare(self, sign: str, first: Value, second: Value, dtype: DType) -> Value:
        """A comparison with NaN is false."""
        if dtype.kind == "f":
            return self.fcmp_ordered(sign, first, second)
        return (self.icmp_signed if dtype.kind == "i" else self.icmp_unsigned)(sign, first, second)

    def widened(self, values: Value, dtype: DType, to: DType) -> Value:
        if dtype == _HALF and not converts_halves():
            values, dtype = self._from_halves(values), _SINGLE
        if dtype.kind == "f":
            convert = self.fpext
        elif to.kind == "f":
            convert = self.sitofp if dtype.kind == "i" else self.uitofp
        else:
            convert = self.sext if dtype.kind == "i" else self.zext
        return convert(values, self.vector_type(to, values.type.count))

    def _from_halves(self, values: Value) -> Value:
        """Move the bits into a float32, and correct the exponent's bias by a product."""
        halves, words, singles = (
            self.vector_type(np.dtype(name), values.type.count) for name in ("u2", "u4", "f4")
        )
        bits = self.zext(self.bitcast(values, halves), words)
        sign = self.shl(self.and_(bits, words(0x8000)), words(16))
        magnitude = self.shl(self.and_(bits, words(0x7FFF)), words(13))
        finite = self.bitcast(self.fmul(self.bitcast(magnitude, singles), singles(2.0**112)), words)
        is_finite = self.icmp_unsigned("<", magnitude, words(0x7C00 << 13))
        unsigned = self.select(is_finite, finite, self.or_(magnitude, words(0x7F800000)))
        return self.bitcast(self.or_(unsigned, sign), singles)

    # Other libraries

    def call_c(self, function: Value, *arguments: Value) -> Value:
        """Call the C function at an address. It takes and gives integers or pointers."""
        kind = ir.FunctionType(_INDEX, [_INDEX] * len(arguments))
        return self.call(self.inttoptr(function, kind.as_pointer()), arguments)


def converts_halves() -> bool:
    """Without the instruction for float16, LLVM would call a helper that is not there."""
    return "+f16c" in _features() or platform.machine().lower() in ("arm64", "aarch64")


def _bits_in(element: Any) -> int:
    sizes = {kind: 8 * nbytes for nbytes, kind in _FLOATS.items()}
    return int(sizes.get(element) or element.width)


@cache
def _features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot ask every processor.
        return ""

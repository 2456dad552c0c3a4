"""The Numba kernel: a loop over blocks and tiles, around a tile written as LLVM vectors.

LLVM's own vectoriser gives up on most shuffles of small values, so the tile is spelled out.
Only this module imports Numba. It is one file because Numba's disk cache notices changes
only in the file that defines the kernel.
"""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.typing import NDArray

from arrowshape.kernels.copy.nest import Operator, can_overflow, fitting_range
from arrowshape.kernels.copy.schedule import LINE_BYTES, SWEEP_BITS, Offsets
from arrowshape.kernels.copy.tiles import DIRECT_SHUFFLE_SOURCES, Shuffle
from arrowshape.kernels.disk_cache import checked_entries
from arrowshape.support.arrays import DType
from arrowshape.version import __version__

_Memory = NDArray[np.uint8]
Kernel = Callable[..., bool]
_Register = tuple[ir.Value, Sequence[int]]
"""A vector, and which loaded lane each of its lanes holds."""

_BIT, _INT32, _INT64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}
_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_HALF, _SINGLE = np.dtype("float16"), np.dtype("float32")


@dataclass(frozen=True)
class Recipe:
    """All that is constant in a kernel."""

    shuffle: Shuffle
    source_type: DType
    target_type: DType
    operators: tuple[Operator, ...]


_recipes: dict[str, Recipe] = {}


def _converts_float16() -> bool:
    """Tell whether the processor can; LLVM's fallback calls helpers that Numba lacks."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return "+f16c" in features or platform.machine().lower() in ("arm64", "aarch64")


@cache
def build(recipe: Recipe) -> Kernel | None:
    """Compile a kernel, or load it from disk. Give `None` where NumPy must do the work.

    A kernel takes the source and target as bytes, the fields of `Tables`, whether stores bypass the
    cache (they must then fill whole, aligned lines) and a range of blocks. It returns whether any
    value was out of range.
    """
    needs_float16 = _HALF in (recipe.source_type, recipe.target_type)
    if numba.config.DISABLE_JIT or (needs_float16 and not _converts_float16()):
        return None
    identity = repr((recipe, __version__, numba.config.BOUNDSCHECK))
    key = hashlib.sha256(identity.encode()).hexdigest()[:24]
    _recipes[key] = recipe
    source_size, target_size = recipe.source_type.itemsize, recipe.target_type.itemsize

    def kernel(
        source: _Memory,
        target: _Memory,
        levels: Offsets,
        picks: Offsets,
        tiles: Offsets,
        vectors: Offsets,
        constants: _Memory,
        source_lines: Offsets,
        target_lines: Offsets,
        sweeps: Offsets,
        streams: bool,
        first: int,
        last: int,
    ) -> bool:
        overflowed = False
        read = write = constant = 0
        # Each turn finds a block and fetches it into the cache while moving the one before.
        for block in range(first, last + 1):
            next_read = next_write = next_constant = 0
            rest = block
            for level in range(len(levels)):
                turns = levels[level, 0]
                start = min(rest % turns * levels[level, 1], levels[level, 2])
                rest //= turns
                pick = levels[level, 6]
                next_read += start * levels[level, 3] if pick < 0 else picks[pick + start]
                next_write += start * levels[level, 4]
                next_constant += start * levels[level, 5]
            fetch_read, fetch_write = next_read * source_size, next_write * target_size
            if sweeps[0]:
                fetch_read = sweeps[0] + (block * sweeps[1] >> SWEEP_BITS)
            if sweeps[2]:
                fetch_write = sweeps[2] + (block * sweeps[3] >> SWEEP_BITS)
            for tile in range(len(tiles) if block > first else 0):
                _prefetch(source, fetch_read, source_lines, tile)
                if not streams:
                    _prefetch(target, fetch_write, target_lines, tile)
                overflowed |= _move_tile(
                    key, source, target, constants, vectors,
                    read + tiles[tile, 0], write + tiles[tile, 1], constant + tiles[tile, 2],
                    streams,
                )  # fmt: skip
            read, write, constant = next_read, next_write, next_constant
        _fence()
        return overflowed

    # The name is the cache's file name. Kernels that shared one would share an index, and
    # two processes that add to an index at once can file one's code under the other's key.
    kernel.__name__ = kernel.__qualname__ = f"kernel_{key}"
    data, output = types.Array(types.uint8, 1, "C", readonly=True), types.uint8[::1]
    row, table, index = types.int64[::1], types.int64[:, ::1], types.int64
    signature = types.boolean(
        data, output, table, row, table, row, data, table, table, row, types.boolean, index, index
    )
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Kernel
    try:
        dispatcher = numba.njit(cache=True, **options)(kernel)
        with checked_entries(Path(dispatcher.stats.cache_path), kernel.__name__):
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        compiled = dispatcher
    except (OSError, RuntimeError):
        # No writable folder, or a full disk. A real fault recurs below.
        compiled = numba.njit(signature, **options)(kernel)
    return compiled


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, array: Any, origin: Any, lines: Any, tile: Any) -> Any:
    """Ask for one tile's share of a block's cache lines. A prefetch never faults."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        table = context.make_array(lines)(context, builder, arguments[2])
        _, share = cgutils.unpack_tuple(builder, table.shape)
        block = builder.gep(data, [arguments[1]])
        offsets = builder.gep(table.data, [builder.mul(arguments[3], share)])
        kind = ir.FunctionType(ir.VoidType(), [data.type, _INT32, _INT32, _INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range(builder, share) as line:
            address = builder.gep(block, [builder.load(builder.gep(offsets, [line.index]))])
            builder.call(prefetch, [address, _INT32(0), _INT32(2), _INT32(1)])  # read, L2, data

    return types.void(array, origin, lines, tile), generate


@intrinsic  # type: ignore[untyped-decorator]
def _fence(typing_context: Any) -> Any:
    """Finish stores that bypass the cache, before another thread reads them."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _move_tile(
    typing_context: Any,
    key: Any,
    source: Any,
    target: Any,
    constants: Any,
    vectors: Any,
    read: Any,
    write: Any,
    constant: Any,
    streams: Any,
) -> Any:
    # The recipe comes by key: a closure over anything but constants never hits the disk cache.
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[1:5], arguments[1:5], strict=True)
        ]
        return _TileWriter(context, builder).tile(
            _recipes[key.literal_value], arrays, arguments[5:]
        )

    return types.boolean(
        key, source, target, constants, vectors, read, write, constant, streams
    ), generate


class _TileWriter:
    """Emits the instructions of one tile."""

    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self.context = context
        self.builder = builder
        self.overflowed: ir.Value | None = None

    def tile(self, recipe: Recipe, arrays: Sequence[Any], origins: Sequence[ir.Value]) -> ir.Value:
        source, target, constants, vectors = arrays
        read, write, constant, streams = origins
        builder, shuffle = self.builder, recipe.shuffle
        width, stores = shuffle.load_width, len(shuffle.stores)

        def pointer(array: Any, origin: ir.Value, entry: int, dtype: DType, lanes: int) -> ir.Value:
            offset = builder.load(builder.gep(vectors.data, [_INT64(entry)]))
            return self.pointer(array, origin, offset, dtype, lanes)

        loaded = [
            (
                builder.load(pointer(source, read, load, recipe.source_type, width), align=1),
                range(load * width, (load + 1) * width),
            )
            for load in range(shuffle.loads)
        ]
        results = []
        for store, value in enumerate(self.shuffled(loaded, shuffle)):
            lanes, entry = value.type.count, shuffle.loads + store
            result = self.cast(value, recipe.source_type, recipe.target_type)
            for index, operator in enumerate(recipe.operators, start=1):
                operand = pointer(
                    constants, constant, entry + index * stores, recipe.target_type, lanes
                )
                result = getattr(builder, _INSTRUCTIONS[operator])(
                    result, builder.load(operand, align=1)
                )
            results.append((result, pointer(target, write, entry, recipe.target_type, lanes)))
        with builder.if_else(streams) as (streamed, cached):
            with streamed:
                for result, address in results:
                    size = result.type.count * recipe.target_type.itemsize
                    written = builder.store(result, address, align=min(size, LINE_BYTES))
                    written.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))
                # Or LLVM would merge the two branches' stores, and drop the hint.
                builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], True)
            with cached:
                for result, address in results:
                    builder.store(result, address, align=1)
        if self.overflowed is None:
            return _BIT(0)
        bits = ir.IntType(self.overflowed.type.count)
        return builder.icmp_unsigned("!=", builder.bitcast(self.overflowed, bits), bits(0))

    def pointer(
        self, array: Any, origin: ir.Value, offset: ir.Value, dtype: DType, lanes: int
    ) -> ir.Value:
        builder = self.builder
        if self.context.enable_boundscheck:
            first = builder.mul(builder.add(origin, offset), _INT64(dtype.itemsize))
            for byte in (first, builder.add(first, _INT64(lanes * dtype.itemsize - 1))):
                cgutils.do_boundscheck(self.context, builder, byte, array.nitems)
        vector = _vector(dtype, lanes)
        values = builder.bitcast(array.data, vector.element.as_pointer())
        return builder.bitcast(
            builder.gep(builder.gep(values, [origin]), [offset]), vector.as_pointer()
        )

    def shuffled(self, loaded: Sequence[_Register], shuffle: Shuffle) -> list[ir.Value]:
        """Build the vectors to store. Merging in pairs makes a transpose cost n log n."""
        width, groups = shuffle.load_width, [[register] for register in loaded]
        in_store_order = list(dict.fromkeys(lane for store in shuffle.stores for lane in store))
        if any(
            len({lane // width for lane in store}) > DIRECT_SHUFFLE_SOURCES
            for store in shuffle.stores
        ):
            width = max(width, len(shuffle.stores[0]))
            while len(groups) > 2:
                pairs = [
                    list(chain(*groups[first : first + 2])) for first in range(0, len(groups), 2)
                ]
                groups = []
                for pair in pairs:
                    held = {lane for _, lanes in pair for lane in lanes}
                    wanted = [lane for lane in in_store_order if lane in held]
                    parts = [
                        wanted[first : first + width] for first in range(0, len(wanted), width)
                    ]
                    groups.append([(self.gather(pair, part), part) for part in parts])
        registers = [register for group in groups for register in group]
        return [self.gather(registers, store) for store in shuffle.stores]

    def gather(self, registers: Sequence[_Register], wanted: Sequence[int]) -> ir.Value:
        """Collect the `wanted` lanes, wherever they are, into one vector."""
        count, result = len(wanted), None
        for value, lanes in registers:
            found = [lanes.index(lane) if lane in lanes else None for lane in wanted]
            if all(position is None for position in found):
                continue
            placed = self.builder.shuffle_vector(value, value.type(ir.Undefined), _mask(found))
            if result is not None:
                blend = [lane if at is None else count + lane for lane, at in enumerate(found)]
                placed = self.builder.shuffle_vector(result, placed, _mask(blend))
            result = placed
        return result

    def cast(self, value: ir.Value, source: DType, target: DType) -> ir.Value:
        if source == target:
            return value
        builder, lanes = self.builder, value.type.count
        result = _vector(target, lanes)
        if source == _HALF:
            return self.cast(builder.fpext(value, _vector(_SINGLE, lanes)), _SINGLE, target)
        if target == _HALF and source != _SINGLE:
            single = (
                self.rounded_to_odd(value)
                if source.kind == "f"
                else self.cast(value, source, _SINGLE)
            )
            return builder.fptrunc(single, result)
        if target.kind == "b":
            compare = builder.fcmp_unordered if source.kind == "f" else builder.icmp_unsigned
            return builder.zext(compare("!=", value, value.type(None)), result)
        if can_overflow(source, target):
            value = self.checked(value, source, target)

        widens, signed = target.itemsize > source.itemsize, source.kind == "i"
        if source.kind == target.kind == "f":
            return (builder.fpext if widens else builder.fptrunc)(value, result)
        if target.kind == "f":
            return (builder.sitofp if signed else builder.uitofp)(value, result)
        if source.kind == "f":
            return (builder.fptosi if target.kind == "i" else builder.fptoui)(value, result)
        if widens:
            return (builder.sext if signed else builder.zext)(value, result)
        return builder.trunc(value, result)

    def checked(self, value: ir.Value, source: DType, target: DType) -> ir.Value:
        """Note the lanes that `target` cannot hold, and set them to zero."""
        builder = self.builder
        low, high = fitting_range(source, target)
        compare = {"f": builder.fcmp_ordered, "i": builder.icmp_signed, "u": builder.icmp_unsigned}[
            source.kind
        ]
        fits = builder.and_(
            compare(">=", value, _splat(value, low)), compare("<=", value, _splat(value, high))
        )
        misfits = builder.xor(fits, _splat(fits, 1))
        self.overflowed = (
            misfits if self.overflowed is None else builder.or_(self.overflowed, misfits)
        )
        return builder.select(fits, value, value.type(None))

    def rounded_to_odd(self, double: ir.Value) -> ir.Value:
        """Narrow to float32 so that narrowing again to float16 rounds as one step would."""
        builder, lanes = self.builder, double.type.count
        single = builder.fptrunc(double, _vector(_SINGLE, lanes))
        back, words = builder.fpext(single, double.type), ir.VectorType(_INT32, lanes)
        inexact = builder.fcmp_ordered("!=", back, double)
        magnitudes = [
            builder.bitcast(each, ir.VectorType(_INT64, lanes)) for each in (back, double)
        ]
        rounded_up = builder.and_(inexact, builder.icmp_unsigned(">", *magnitudes))
        truncated = builder.sub(builder.bitcast(single, words), builder.zext(rounded_up, words))
        return builder.bitcast(builder.or_(truncated, builder.zext(inexact, words)), single.type)


def _vector(dtype: DType, lanes: int) -> ir.VectorType:
    element = _FLOATS[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
    return ir.VectorType(element, lanes)


def _splat(like: ir.Value, number: float) -> ir.Constant:
    return like.type([number] * like.type.count)


def _mask(lanes: Sequence[int | None]) -> ir.Constant:
    return ir.VectorType(_INT32, len(lanes))([_INT32(lane or 0) for lane in lanes])

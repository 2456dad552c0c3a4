"""The strided copy, on numbers, bits, validity, and values that only Arrow can move."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.batch import Parts, fixed
from arrowshape.columns.rows import Rows
from arrowshape.engine.actions import cannot_cast
from arrowshape.engine.ops import Op, Out
from arrowshape.kernels.copy.nest import can_overflow
from arrowshape.kernels.copy.program import Program
from arrowshape.kernels.copy.runner import BYTES_PER_THREAD
from arrowshape.support import cpus
from arrowshape.support.arrays import Array
from arrowshape.types.value_types import ARROW_TYPES

_BLOCK_VALUES = 1 << 22
_SMALL_BYTES = 1 << 18
"""Batches below this never count toward compiling."""
_BOOL = np.dtype(bool)


class Copy(Op):
    def __init__(self, program: Program) -> None:
        self.program = program
        first, last = program.nests[0], program.nests[-1]
        self._size, self._dtype = last.target_size, last.target_type
        # A few values out of long rows are little work, and do not repay compiling.
        self._source_bytes = min(first.source_size, 4 * self._size) * first.source_type.itemsize
        self._has_bits = _BOOL in (first.source_type, last.target_type)
        self.serves_arrays = len(program.nests) == 1 and not can_overflow(
            first.source_type, self._dtype
        )

    @property
    def passes(self) -> int:
        return self.program.passes

    def expect(self, rows: int) -> None:
        if (nbytes := rows * self._source_bytes) >= _SMALL_BYTES:
            self.program.expect(nbytes)

    def run(self, parts: Parts, out: Out = None) -> Rows:
        """Unlike other ops, this takes null rows, and keeps them."""
        batch, program, size = fixed(parts[0]), self.program, self._size
        if not batch.holds_numbers:
            return Rows(_taken(program, batch), size, batch.validity)
        values: Array | pa.Array
        if self._has_bits:
            data, overflowed = _filled(program, batch.values)
            values = pa.Array.from_buffers(
                ARROW_TYPES[self._dtype], len(batch) * size, [None, data]
            )
        else:
            values, overflowed = _run_numbers(program, batch.numbers(), out)
        if overflowed:
            _raise_for_valid_misfit(program, batch)
        if batch.has_null_elements():
            mover = program.mover(_BOOL)
            mover.expect(len(batch.values))
            validity, _ = _filled(mover, flat.validity(batch.values))
            whole = Rows(values, size).values
            values = pa.Array.from_buffers(whole.type, len(whole), [validity, whole.buffers()[1]])
        return Rows(values, size, batch.validity)

    def serve(self, values: Array, count: int) -> Array:
        if values.nbytes >= _SMALL_BYTES:
            self.program.expect(values.nbytes)
        target = flat.allocate(count * self._size, self._dtype)
        self.program.runners[0].run(values, target, 1)
        return target


def _run_numbers(program: Program, source: Array, target: Out = None) -> tuple[Array, bool]:
    first, last = program.nests[0], program.nests[-1]
    if target is None:
        count = len(source) // first.source_size * last.target_size
        target = flat.allocate(count, last.target_type)
    # Asking Polars for its limit starts its threads, which small work should not do.
    threads = cpus.thread_limit() if source.nbytes + target.nbytes >= 2 * BYTES_PER_THREAD else 1
    return target, program.run(source, target, threads)


def _filled(program: Program, values: pa.Array) -> tuple[pa.Buffer, bool]:
    """Run a program that reads or writes bits. Also tell whether any value was out of range."""
    first, last = program.nests[0], program.nests[-1]
    # Bits are unpacked a block at a time. Eight rows always end on a whole byte.
    rows = len(values) // first.source_size
    step = 8 * max(1, _BLOCK_VALUES // (8 * max(first.source_size, last.target_size)))
    row_bits = last.target_size * (
        1 if last.target_type == _BOOL else 8 * last.target_type.itemsize
    )
    data, overflowed = flat.allocate(-(-rows * row_bits // 8), np.dtype(np.uint8)), False
    for row in range(0, rows, step):
        block = values.slice(row * first.source_size, step * first.source_size)
        target, misfit = _run_numbers(program, flat.numbers(block))
        packed = (
            np.packbits(target, bitorder="little")
            if target.dtype == _BOOL
            else target.view(np.uint8)
        )
        data[row * row_bits // 8 :][: len(packed)] = packed
        overflowed |= misfit
    return pa.py_buffer(data), overflowed


def _taken(program: Program, rows: Rows) -> pa.Array:
    one_row, _ = _run_numbers(program, np.arange(rows.size, dtype=np.int64))
    positions = np.arange(len(rows), dtype=np.int64)[:, None] * rows.size + one_row
    return rows.values.take(flat.from_numbers(positions.ravel()))


def _raise_for_valid_misfit(program: Program, rows: Rows) -> None:
    """Kernels check every slot, but what lies under a null does not count."""
    step = max(1, _BLOCK_VALUES // rows.size)
    for start in range(0, len(rows), step):
        block = rows.slice(start, step)
        if found := program.find_misfit(flat.numbers(block.values), block.valid_slots()):
            misfit, dtype, row = found
            raise cannot_cast(misfit, dtype, start + row)

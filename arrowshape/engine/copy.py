"""The strided copy, on numbers, on their validity, and on values that only Arrow can move."""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.batch import Parts, fixed
from arrowshape.columns.rows import Rows
from arrowshape.engine.actions import cannot_cast
from arrowshape.engine.ops import Op, Out
from arrowshape.kernels.copy.program import Program
from arrowshape.kernels.copy.schedule import LINE_BYTES
from arrowshape.support import cpus
from arrowshape.support.arrays import Array

_SMALL_BYTES = 1 << 18
"""Batches below this never count toward compiling."""


class Copy(Op):
    null_rows = "kept"
    reads_once = takes_whole_chunks = True

    def __init__(self, program: Program) -> None:
        self._program = program
        first, last = program.nests[0], program.nests[-1]
        self._size = last.target_size
        # A few values out of long rows are little work, and do not repay compiling.
        self._source_bytes = min(first.source_size, 4 * self._size) * first.source_type.itemsize
        # Only a block that starts on a cache line can be written past the cache.
        self.row_multiple = LINE_BYTES // math.gcd(
            LINE_BYTES, self._size * last.target_type.itemsize
        )

    @property
    def passes(self) -> int:
        return self._program.passes

    def expect(self, rows: int) -> None:
        if rows * self._source_bytes >= _SMALL_BYTES:
            self._program.expect(rows)

    def run(self, parts: Parts, out: Out = None) -> Rows:
        batch, program = fixed(parts[0]), self._program
        if not batch.holds_numbers:
            return Rows(_taken(program, batch), self._size, batch.validity)
        values, overflowed = _run(program, batch.numbers(), out)
        # Kernels check every slot, but what lies under a null does not count.
        if overflowed and (found := program.find_misfit(batch.numbers(), batch.valid_slots())):
            raise cannot_cast(*found)
        if not batch.has_null_elements():
            return Rows(values, self._size, batch.validity)
        mover = program.mover(np.dtype(bool))
        mover.expect(len(batch))
        valid, _ = _run(mover, flat.valid(batch.values))
        return Rows(flat.from_numbers(values, flat.pack(valid)), self._size, batch.validity)

    def run_on_numbers(self, values: Array, count: int) -> Array:
        self.expect(count)
        result, overflowed = _run(self._program, values)
        return super().run_on_numbers(values, count) if overflowed else result


def _run(program: Program, source: Array, target: Out = None) -> tuple[Array, bool]:
    first, last = program.nests[0], program.nests[-1]
    if target is None:
        count = len(source) // first.source_size * last.target_size
        target = flat.allocate(count, last.target_type)
    return target, program.run(source, target, cpus.in_parallel)


def _taken(program: Program, rows: Rows) -> pa.Array:
    one_row, _ = _run(program, np.arange(rows.size, dtype=np.int64))
    positions = np.arange(len(rows), dtype=np.int64)[:, None] * rows.size + one_row
    return rows.values.take(flat.from_numbers(positions.ravel()))

"""Feed rows to a program: numbers, bits, validity, and values that only Arrow can move."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from arrowshape import cpus
from arrowshape.buffers import flat
from arrowshape.buffers.rows import Rows
from arrowshape.errors import TensorError
from arrowshape.kernels.program import Program
from arrowshape.kernels.runner import BYTES_PER_THREAD

_BLOCK_VALUES = 1 << 22
_BOOL = np.dtype(bool)


def run(program: Program, rows: Rows) -> Rows:
    size = program.stages[-1].target_size
    if rows.values.type not in flat.NUMPY_TYPES:
        return Rows(_taken(program, rows), size, rows.validity)
    data, overflowed = _filled(program, rows.values)
    if overflowed:
        _raise_for_valid_misfit(program, rows)
    validity = None
    if rows.has_null_elements():
        validity, _ = _filled(program.mover(_BOOL), flat.validity(rows.values))
    value_type = flat.ARROW_TYPES[program.stages[-1].target_type]
    return Rows(
        pa.Array.from_buffers(value_type, len(rows) * size, [validity, data]), size, rows.validity
    )


def _run_numbers(program: Program, source: NDArray[Any]) -> tuple[NDArray[Any], bool]:
    first, last = program.stages[0], program.stages[-1]
    target = flat.allocate(len(source) // first.source_size * last.target_size, last.target_type)
    # Asking Polars for its limit starts its threads, which small work should not do.
    threads = cpus.thread_limit() if source.nbytes + target.nbytes >= 2 * BYTES_PER_THREAD else 1
    return target, program.run(source, target, threads)


def _filled(program: Program, values: pa.Array) -> tuple[pa.Buffer, bool]:
    """Give the output's data buffer, and whether any value was out of range."""
    first, last = program.stages[0], program.stages[-1]
    if _BOOL not in (first.source_type, last.target_type):
        target, overflowed = _run_numbers(program, flat.numbers(values))
        return pa.py_buffer(target), overflowed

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
            value, dtype = found
            raise TensorError(
                f"Cannot cast {value!r} to {dtype}, which holds {np.iinfo(dtype).min} to "
                f"{np.iinfo(dtype).max}. Cast to a wider type, or fix or drop such rows first."
            )

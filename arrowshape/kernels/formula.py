"""A run of additions, subtractions, products and quotients, in one pass over rows of floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from arrowshape.kernels.compiling import compiled, wants_kernel
from arrowshape.kernels.copy.nest import Operator
from arrowshape.support.arrays import Array, DType

if TYPE_CHECKING:
    from arrowshape.kernels.builder import Builder

_LANES = 16
_COMPILE_AFTER_BYTES = 1 << 28

_bytes_seen = 0


def evaluate(values: Array, terms: Sequence[tuple[Operator, Array]], out: Array) -> bool:
    """Fill `out`, or tell that no kernel can.

    All are matrices of one type. An operand has the shape of `values`, or a 1 in either place.
    """
    global _bytes_seen
    arrays = [out, values, *(operand for _, operand in terms)]
    fit = out.shape == values.shape == np.broadcast_shapes(*(array.shape for array in arrays))
    if not fit or any(array.dtype != values.dtype for array in arrays):
        raise ValueError("the loop checks no bounds, so its arrays must agree")
    _bytes_seen += values.nbytes
    is_plain = values.dtype in (np.float32, np.float64) and all(
        array.flags.c_contiguous for array in arrays
    )
    if not (is_plain and wants_kernel(_bytes_seen >= _COMPILE_AFTER_BYTES)):
        return False
    recipe = tuple((operator, operand.shape[1] == 1) for operator, operand in terms)
    steps = [array.strides[0] if len(array) > 1 else 0 for array in arrays]
    compiled(_emit, values.dtype, recipe)(*values.shape, *arrays, *steps)
    return True


def _emit(code: Builder, dtype: DType, recipe: Sequence[tuple[Operator, bool]]) -> None:
    """The arrays are the output, the input and the operands. Each has its bytes from row to row."""
    count = 2 + len(recipe)
    rows, size, *given = code.arguments(2 + 2 * count)
    with code.counting(rows) as row:
        pairs = zip(given[:count], given[count:], strict=True)
        out, values, *operands = (code.plus(start, row, step) for start, step in pairs)
        for index, lanes in code.spans(size, _LANES):
            result = code.read(values, index, dtype, lanes)
            for (operator, is_one_value), operand in zip(recipe, operands, strict=True):
                if is_one_value:
                    other = code.lanes(code.read(operand, 0, dtype, 1), [0] * lanes)
                else:
                    other = code.read(operand, index, dtype, lanes)
                result = code.arithmetic(operator, result, other)
            code.write(out, index, result)

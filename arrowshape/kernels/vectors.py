"""Sums of products over pairs of vectors, at the speed of reading them.

A vector's values are added in one fixed order, so no result depends on its batch or its thread.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np

from arrowshape.kernels.compiling import compiled
from arrowshape.support.arrays import Array, DType

if TYPE_CHECKING:
    from arrowshape.kernels.builder import Builder

Measure: TypeAlias = Literal["dot", "squares", "cosine", "differences"]

_PRODUCTS = {"dot": ["ab"], "squares": ["aa"], "cosine": ["ab", "aa", "bb"], "differences": ["dd"]}
_LANES = 32
_PIECE = 1 << 12
"""After this many values the sums move to 64 bits, before float32 drifts or int32 wraps."""
_AHEAD_BYTES = 1 << 12
SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_WORDS, _LONG = np.dtype(np.int32), np.dtype(np.int64)


class Vectors(NamedTuple):
    """The rows of a contiguous matrix, or those at some indices. One row stands for them all."""

    matrix: Array
    indices: Array | None = None

    def __len__(self) -> int:
        return len(self.matrix if self.indices is None else self.indices)

    def picked(self, rows: Array) -> Array:
        if len(self) == 1:
            rows = rows[:1] * 0
        return self.matrix[rows if self.indices is None else self.indices[rows]]


def adding_type(*dtypes: DType) -> DType:
    """float32 holds float16 and 8-bit values with room to spare."""
    return (
        SINGLE
        if all(dtype.itemsize == 1 or dtype in (np.float16, SINGLE) for dtype in dtypes)
        else DOUBLE
    )


def sums(measure: Measure, first: Vectors, second: Vectors) -> Array:
    """Give a line of float64 for each of the measure's sums. Those of 8-bit values are exact."""
    count = len(first) if len(first) != 1 else len(second)
    sides: list[int | Array] = []
    for vectors in (first, second):
        matrix, indices = vectors
        is_within = (
            indices is None or not count or 0 <= indices.min() <= indices.max() < len(matrix)
        )
        is_alike = len(vectors) in (1, count) and matrix.shape[1:] == first.matrix.shape[1:2]
        if not (matrix.flags.c_contiguous and is_within and is_alike):
            raise ValueError("the loop checks no bounds, so its arrays must agree")
        step = matrix.shape[1] * matrix.itemsize
        if indices is None:
            sides += matrix, step if len(matrix) > 1 else 0, 0
        else:
            sides += matrix, step, np.ascontiguousarray(np.broadcast_to(indices, count), _LONG)
    out = np.empty((len(_PRODUCTS[measure]), count))
    recipe = [(vectors.matrix.dtype, vectors.indices is not None) for vectors in (first, second)]
    compiled(_emit, measure, *recipe)(count, first.matrix.shape[1], out, *sides)
    return out


def measured(measure: Measure, first: Vectors, second: Vectors) -> Array:
    """Give products, lengths, cosines or distances, as float64."""
    found = sums(measure, first, second)
    squares = found[1:] if measure == "cosine" else found
    limits = np.finfo(adding_type(first.matrix.dtype, second.matrix.dtype))
    least, most = float(limits.tiny) ** 0.5, float(limits.max) ** 0.5
    is_exact = first.matrix.itemsize == second.matrix.itemsize == 1
    if (
        measure == "dot"
        or is_exact
        or not found.size
        or least < squares.min() <= squares.max() < most
    ):
        return _finished(measure, found)
    # Squares may have overflowed or vanished, so such vectors are scaled by a power of two first.
    rows = np.flatnonzero(~((squares > least) & (squares < most)).all(0))
    result = _finished(measure, found)
    ours, theirs = (vectors.picked(rows).astype(DOUBLE) for vectors in (first, second))
    if measure == "differences":
        measure, ours = "squares", ours - theirs
    powers = [
        np.frexp(np.abs(matrix).max(1, initial=0, keepdims=True))[1] for matrix in (ours, theirs)
    ]
    scaled = (
        Vectors(np.ldexp(matrix, -power))
        for matrix, power in zip((ours, theirs), powers, strict=True)
    )
    again = _finished(measure, sums(measure, *scaled))
    result[rows] = again if measure == "cosine" else np.ldexp(again, powers[0][:, 0])
    return result


def _finished(measure: Measure, found: Array) -> Array:
    """It works in place, since fresh memory would cost as much as reading 8-bit vectors."""
    if measure != "cosine":
        return cast(Array, found[0] if measure == "dot" else np.sqrt(found[0], out=found[0]))
    lengths = np.sqrt(np.multiply(found[1], found[2], out=found[1]), out=found[1])
    lengths[lengths == 0] = np.inf  # A zero vector's cosine is 0.
    return cast(Array, np.clip(np.divide(found[0], lengths, out=lengths), -1, 1, out=lengths))


def _emit(code: Builder, measure: Measure, *sides: tuple[DType, bool]) -> None:
    count, size, out, *given = code.arguments(9)
    dtypes, products = [dtype for dtype, _ in sides], _PRODUCTS[measure]
    is_exact = all(dtype.itemsize == 1 for dtype in dtypes)
    work = _WORDS if is_exact else adding_type(*dtypes)
    streams = 0 if sides[1][1] else 1 if measure == "squares" else 2
    add, subtract, multiply = (
        (code.add, code.sub, code.mul) if is_exact else (code.fadd, code.fsub, code.fmul)
    )

    def halved(values: Any) -> Any:
        """Add neighbours. After a product of small integers, the two are one instruction."""
        return add(*(code.lanes(values, range(index, values.type.count, 2)) for index in (0, 1)))

    def folded(values: Any) -> Any:
        while (half := values.type.count // 2) > 0:
            values = add(code.lanes(values, range(half)), code.lanes(values, range(half, 2 * half)))
        return code.widened(values, work, DOUBLE)

    with code.counting(count) as row:
        starts = []
        for (matrix, step, indices), (_, is_indexed) in zip(
            (given[:3], given[3:]), sides, strict=True
        ):
            starts.append(
                code.add(matrix, code.mul(step, code.integer(indices, row) if is_indexed else row))
            )
        totals = [code.variable(code.vector_type(DOUBLE)(0)) for _ in products]
        position = code.variable(0)
        with code.counting(size, _PIECE) as first:
            last = code.least(code.plus(first, _PIECE), size)
            for lanes in (2 * _LANES, _LANES // 2, 1) if is_exact else (_LANES, 1):
                is_paired = is_exact and lanes > 1
                partials = [
                    code.variable(code.vector_type(work, lanes // (1 + is_paired))(0))
                    for _ in products
                ]
                with code.loop(position, last, lanes) as index:
                    a, b = (
                        code.read(start, index, dtype, lanes, work)
                        for start, dtype in zip(starts, dtypes, strict=True)
                    )
                    for start, dtype in list(zip(starts, dtypes, strict=True))[:streams]:
                        code.prefetch(code.plus(start, _AHEAD_BYTES), index, dtype, lanes)
                    factors = {"a": a, "b": b, "d": subtract(a, b)}
                    for (left, right), partial in zip(map(tuple, products), partials, strict=True):
                        product = multiply(factors[left], factors[right])
                        code.store(
                            add(code.load(partial), halved(product) if is_paired else product),
                            partial,
                        )
                for total, partial in zip(totals, partials, strict=True):
                    code.store(code.fadd(code.load(total), folded(code.load(partial))), total)
        for line, total in enumerate(totals):
            code.write(out, code.add(row, code.mul(count, code.index(line))), code.load(total))

"""Fold the rows of each group into one, value by value, wherever in memory those rows lie."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from arrowshape.kernels.compiling import compiled
from arrowshape.support.arrays import Array, DType

if TYPE_CHECKING:
    from arrowshape.kernels.builder import Builder

Fold: TypeAlias = Literal["sum", "squares", "min", "max"]

_LANES = 16
_ROWS_AHEAD = 3


class Scattered(NamedTuple):
    """Rows, by their addresses."""

    addresses: Array
    dtype: DType
    size: int
    owner: object
    """What keeps that memory."""


def folded(
    fold: Fold,
    rows: Scattered,
    ends: Array,
    work: DType,
    *,
    weights: Array | None = None,
    mask: Scattered | None = None,
    centres: Array | None = None,
) -> Array:
    """Give a line in the type `work` for each range of rows between two neighbouring `ends`.

    Only values whose `mask` are true count. `"squares"` adds squared distances from `centres`.
    """
    out = np.full((len(ends) - 1, rows.size), _neutral(fold, work), work)
    by_row = [
        array for array in (rows.addresses, weights, mask and mask.addresses) if array is not None
    ]
    is_sound = all(array.itemsize == 8 and array.flags.c_contiguous for array in (ends, *by_row))
    is_sound &= centres is None or (centres.shape, centres.strides) == (out.shape, out.strides)
    if not is_sound or not 0 <= ends.min() <= ends.max() <= min(map(len, by_row)):
        raise ValueError("the loop checks no bounds, so its arrays must agree")
    extras = weights, mask and mask.addresses, centres
    kernel = compiled(_emit, fold, rows.dtype, work, weights is not None, mask is not None)
    kernel(
        len(out),
        rows.size,
        out,
        ends,
        rows.addresses,
        *(0 if extra is None else extra for extra in extras),
    )
    return out


def _neutral(fold: Fold, work: DType) -> float:
    if fold not in ("min", "max"):
        return 0
    low, high = (-np.inf, np.inf) if work.kind == "f" else (np.iinfo(work).min, np.iinfo(work).max)
    return high if fold == "min" else low


def _emit(
    code: Builder, fold: Fold, dtype: DType, work: DType, is_weighted: bool, is_masked: bool
) -> None:
    groups, size, out, ends, addresses, weights, mask, centres = code.arguments(8)

    def combined(so_far: Any, values: Any) -> Any:
        if fold not in ("min", "max"):
            return (code.fadd if work.kind == "f" else code.add)(so_far, values)
        wins = code.compare("<" if fold == "min" else ">", values, so_far, work)
        if work.kind == "f":
            wins = code.or_(wins, code.fcmp_unordered("uno", values, values))
        return code.select(wins, values, so_far)

    last = code.integer(ends, groups)
    with code.counting(groups) as group:
        line, stop = code.mul(group, size), code.integer(ends, code.plus(group, 1))
        with code.loop(code.variable(code.integer(ends, group)), stop) as row:
            address, ahead = code.integer(addresses, row), code.plus(row, _ROWS_AHEAD)
            coming = code.integer(
                addresses, code.select(code.icmp_signed("<", ahead, last), ahead, row)
            )
            weight = code.read(weights, row, work, 1) if is_weighted else None
            row_mask = code.integer(mask, row) if is_masked else None
            for index, lanes in code.spans(size, _LANES):
                values, place = code.read(address, index, dtype, lanes, work), code.add(line, index)
                code.prefetch(coming, index, dtype, lanes)
                if fold == "squares":
                    values = code.fsub(values, code.read(centres, place, work, lanes))
                    values = code.fmul(values, values)
                if is_weighted:
                    values = code.fmul(values, code.lanes(weight, [0] * lanes))
                result = combined(so_far := code.read(out, place, work, lanes), values)
                if is_masked:
                    found = code.read(row_mask, index, np.dtype(bool), lanes)
                    result = code.select(code.is_nonzero(found), result, so_far)
                code.write(out, place, result)

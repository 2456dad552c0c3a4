"""Rows of one shape as one rows-first NumPy array, and back.

NumPy can only work on rows that agree in shape. So ragged rows are grouped by shape, each group is
stacked and computed, and `gathered` puts the results back in the rows' order. Values that NumPy
cannot hold, such as strings, are stacked as their positions, which is enough to move them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from arrowshape.columns import flat
from arrowshape.columns.batch import Tensors
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.rows import Rows
from arrowshape.support.arrays import Array, DType
from arrowshape.types.shapes import Shape, fixed_count, fixed_sizes

Indices: TypeAlias = NDArray[np.intp]

_LONG_ROW = 256
"""Rows of this many values are copied one at a time; shorter ones by an index for each value."""


_NUMBERS = np.arange(1 << 16)
_NUMBERS.flags.writeable = False


class Stack(NamedTuple):
    values: Array
    valid: NDArray[np.bool_] | None = None
    """Marks the elements that are not null, if any is."""


def stacked(rows: Tensors, shape: Shape) -> Stack:
    values, valid = _slots(rows)
    whole = (len(rows), *fixed_sizes(shape))
    return Stack(values.reshape(whole), None if valid is None else valid.reshape(whole))


def shapes_in(
    batches: Sequence[Tensors], shapes: Sequence[Shape]
) -> Iterator[tuple[Indices, list[Shape]]]:
    """Group the rows that agree in shape within every batch, and give those shapes."""
    count = max(map(len, batches))
    keys = [batch.shapes for batch in batches if isinstance(batch, Ragged) and len(batch) == count]
    for rows in equal_rows(np.hstack(keys)) if keys else [np.arange(count)]:
        yield (
            rows,
            [
                tuple(batch.shapes[rows[0] % len(batch)].tolist())
                if isinstance(batch, Ragged)
                else shape
                for batch, shape in zip(batches, shapes, strict=True)
            ],
        )


def equal_rows(table: Array) -> list[Indices]:
    order = np.lexsort(table.T)
    changes = np.flatnonzero(np.diff(table[order], axis=0).any(axis=1)) + 1
    return np.split(order, changes) if len(order) else []


def _numbered(count: int) -> Indices:
    """`arange` gives up the GIL, and a block would then wait longer than it takes to compute."""
    return _NUMBERS[:count] if count <= len(_NUMBERS) else np.arange(count)


def by_shape(
    batches: Sequence[Tensors], shapes: Sequence[Shape]
) -> Iterator[tuple[Indices, list[Stack]]]:
    """Stack the rows that agree in shape within every batch. No row may be null.

    A batch of one row stands for every row, and is not copied.
    """
    if all(isinstance(batch, Rows) and len(batch) == len(batches[0]) for batch in batches):
        yield _numbered(len(batches[0])), list(map(stacked, batches, shapes))
        return
    slots = [_slots(batch) for batch in batches]
    for rows, found in shapes_in(batches, shapes):
        yield rows, [_picked(*picked, rows) for picked in zip(batches, found, slots, strict=True)]


def cropped(batch: Tensors, shapes: Array, starts: Array, stops: Array) -> Ragged:
    """Copy a box out of each row. The tables have a line for each, and no row may be null."""
    kept = stops - starts
    tables = shapes, starts, stops, kept
    sizes = shapes.prod(1).tolist()
    targets = flat.offsets_of(kept.prod(1)).tolist()
    # A batch of one row stands for every row, so each then starts at 0.
    sources = flat.offsets_of(shapes.prod(1) * (len(batch) > 1)).tolist()

    def boxes(values: Array) -> Array:
        result = flat.allocate(targets[-1], values.dtype)
        lines = zip(*(table.tolist() for table in tables), strict=True)
        for row, (shape, start, stop, box) in enumerate(lines):
            whole = values[sources[row] : sources[row] + sizes[row]].reshape(shape)
            inside = whole[*map(slice, start, stop)]
            result[targets[row] : targets[row + 1]].reshape(box)[...] = inside
        return result

    values, valid = _slots(batch)
    if valid is None:
        return Ragged(boxes(values), kept)
    return Ragged(flat.from_numbers(boxes(values), flat.pack(boxes(valid))), kept)


def gathered(
    count: int, groups: Sequence[tuple[Indices, Stack]], shape: Shape, dtype: DType
) -> Tensors:
    """Undo `by_shape`: give ragged rows if `shape` is variable, and otherwise rows of one size."""
    shapes = np.zeros((count, len(shape)), np.int64)
    for rows, stack in groups:
        shapes[rows] = stack.values.shape[1:] or 1
    if len(groups) == 1 and groups[0][1].valid is None and dtype.kind != "O":
        whole = np.ascontiguousarray(groups[0][1].values, dtype).reshape(-1)
        return Ragged(whole, shapes) if None in shape else Rows(whole, fixed_count(shape))
    offsets = flat.offsets_of(shapes.prod(axis=1))
    values: Array | pa.Array = np.empty(offsets[-1], dtype)
    has_nulls = any(stack.valid is not None for _, stack in groups)
    valid = np.ones(len(values) if has_nulls else 0, bool)
    for rows, stack in groups:
        _scatter(values, offsets[rows], stack.values)
        if stack.valid is not None:
            _scatter(valid, offsets[rows], stack.valid)
    if has_nulls:
        values = flat.from_numbers(values, flat.pack(valid))
    elif dtype.kind == "O":
        values = pa.array(values, pa.large_string())
    return Ragged(values, shapes) if None in shape else Rows(values, fixed_count(shape))


def unstacked(stack: Stack, size: int) -> Rows:
    values = stack.values.ravel()
    if stack.valid is None:
        return Rows(values, size)
    return Rows(flat.from_numbers(values, flat.pack(stack.valid.ravel())), size)


def with_null_elements(
    values: Array,
    size: int,
    element_masks: Sequence[tuple[Indices, Array]],
    valid: NDArray[np.bool_],
) -> Rows:
    """Wrap flat values, given which rows are valid, and which elements of some of them."""
    validity = None if valid.all() else flat.pack(valid)
    if validity is not None:
        values.reshape(-1, size)[~valid] = 0
    if not element_masks:
        return Rows(values, size, validity)
    slots = np.ones((len(valid), size), bool)
    for rows, row_mask in element_masks:
        slots[rows] = row_mask.reshape(len(rows), size)
    return Rows(flat.from_numbers(values, flat.pack(slots.ravel())), size, validity)


def _slots(batch: Tensors) -> Stack:
    """Values that are not numbers stand as their positions, by which they can be moved."""
    if not batch.holds_numbers:
        return Stack(np.arange(len(batch.values)))
    if not batch.has_null_values:
        return Stack(batch.numbers())
    return Stack(batch.numbers(), flat.valid(batch.values))


def _picked(batch: Tensors, shape: Shape, slots: Stack, rows: Indices) -> Stack:
    own = rows if len(batch) > 1 else rows[:1] * 0
    starts = batch.offsets[own] if isinstance(batch, Ragged) else own * batch.size
    size, sizes = fixed_count(shape), fixed_sizes(shape)

    def pick(values: Array) -> Array:
        if len(own) < len(rows):
            return np.broadcast_to(values.reshape(sizes), (len(rows), *sizes))
        if starts[-1] - starts[0] == (len(rows) - 1) * size:
            values = values[starts[0] : starts[-1] + size]
        elif size < _LONG_ROW:
            values = values[starts[:, None] + np.arange(size)]
        else:
            values = np.stack([values[start : start + size] for start in starts])
        return values.reshape(len(rows), *shape)

    return Stack(pick(slots.values), None if slots.valid is None else pick(slots.valid))


def _scatter(target: Array, starts: NDArray[np.int64], rows: Array) -> None:
    size = rows[:1].size
    if size < _LONG_ROW and len(rows) > 1:
        target[starts[:, None] + np.arange(size)] = rows.reshape(len(rows), size)
        return
    for start, row in zip(starts, rows, strict=True):
        target[start : start + size].reshape(rows.shape[1:])[...] = row

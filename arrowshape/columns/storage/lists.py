"""Lists whose lengths the type does not fix, flat or nested."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.batch import Batch, Tensors
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType, Storage
from arrowshape.columns.storage.fixed import read_fixed_lists, without_views
from arrowshape.errors import Misfits, TensorError, in_rows
from arrowshape.types.shapes import Shape, fits, fixed_count, fixed_sizes, shape_text
from arrowshape.types.spec import TensorSpec


@dataclass(frozen=True)
class Lists(Storage):
    name = label = "list"
    hides_shape = True
    levels: tuple[int | None, ...] = (None,)

    def check(self, spec: TensorSpec, column: ColumnType) -> None:
        if len(self.levels) == 1:
            check_one_variable_size(spec.shape)
        elif not fits(spec.shape, self.levels):
            raise TensorError(
                f"The column's lists nest as {shape_text(self.levels)}, not as "
                f"{shape_text(spec.shape)}. Give one size for each level; a second retype can then "
                "regroup them."
            )

    def read(self, array: pa.Array, column: ColumnType) -> Tensors:
        shape = column.stored_spec.shape
        if len(self.levels) == 1:
            return read_flat_lists(array, shape)
        return _ragged(array, shape) if None in shape else _rows(array, fixed_sizes(shape), shape)

    def write(self, batch: Batch, column: ColumnType) -> pa.Array:
        (batch,) = batch.parts
        if isinstance(batch, Ragged):
            offsets = batch.offsets
        else:
            offsets = np.arange(len(batch) + 1, dtype=np.int64) * batch.size
        return flat.large_lists(flat.without_offset(batch.values), offsets, batch.validity)

    def arrow(self, column: ColumnType) -> pa.DataType:
        return pa.large_list(column.value_type)


def check_one_variable_size(shape: Shape) -> None:
    if shape.count(None) > 1:
        raise TensorError(
            f"A row's length can settle one variable size, but {shape_text(shape)} has more. "
            "Give the others."
        )


def read_flat_lists(lists: pa.Array, shape: Shape) -> Tensors:
    if None not in shape:
        return _rows(lists, [fixed_count(shape)], shape)
    sizes, rest = np.divmod(flat.lengths(lists), fixed_count(shape))
    if len(rows := np.flatnonzero(rest)):
        raise Misfits(
            f"has {flat.lengths(lists)[rows[0]]} values, but the shape {shape_text(shape)} needs a "
            f"multiple of {fixed_count(shape)}.",
            rows,
        )
    valid = flat.valid(lists)
    shapes = np.stack([sizes if size is None else valid * size for size in shape], axis=1)
    return Ragged(without_views(lists.flatten()), shapes, valid)


def _rows(lists: pa.Array, sizes: Sequence[int], shape: Shape, depth: int = 0) -> Rows:
    """Read lists whose levels must have the lengths in `sizes`."""
    valid, lengths = flat.valid(lists), flat.lengths(lists)
    if len(rows := np.flatnonzero(valid & (lengths != sizes[0]))):
        length = lengths[rows[0]]
        found = f"a list of {length} on axis {depth}" if depth else f"{length} values"
        raise Misfits(
            f"has {found}, but the shape {shape_text(shape)} needs a length of {sizes[0]}. Give "
            f"the shape that all rows have, with None for a size that varies.",
            rows,
        )
    if len(sizes) == 1 and (slots := _slots_end_to_end(lists, sizes[0])) is not None:
        return Rows(without_views(slots), sizes[0], flat.validity_buffer(lists))
    values = lists.flatten()
    if len(sizes) > 1:
        with in_rows(lambda inner: np.flatnonzero(valid)[inner // sizes[0]]):
            values = _rows(values, sizes[1:], shape, depth + 1).values_with_row_nulls()
    return Rows(without_views(values), math.prod(sizes)).spread(valid)


def _slots_end_to_end(lists: pa.Array, size: int) -> pa.Array | None:
    """Give the values in place, if even null rows take up `size` slots."""
    if not isinstance(lists, pa.ListArray | pa.LargeListArray) or len(lists) == 0:
        return None
    offsets = flat.numbers(lists.offsets)
    if (np.diff(offsets) != size).any():
        return None
    return lists.values.slice(int(offsets[0]), len(lists) * size)


def _ragged(array: pa.Array, shape: Shape) -> Ragged:
    """Read one level for each axis. Within a row, a level's lists must be of one length."""
    valid = flat.valid(array)
    row_numbers, lists = np.flatnonzero(valid), array.drop_null()
    shapes = np.outer(valid, [size or 0 for size in shape]).astype(np.int64)
    last_variable = max(axis for axis, size in enumerate(shape) if size is None)
    for axis in range(last_variable + 1):
        lengths = flat.lengths(lists)
        if shape[axis] is None:
            shapes[row_numbers, axis] = lengths
        if len(
            wrong := np.flatnonzero((lengths != shapes[row_numbers, axis]) | ~flat.valid(lists))
        ):
            index = wrong[0]
            raise Misfits(
                f"is not a tensor of {shape_text(shape)}: on axis {axis}, one of its lists is null "
                f"or has a length of {lengths[index]} where {shapes[row_numbers[index], axis]} is "
                "needed.",
                row_numbers[wrong],
            )
        outer_row_numbers, lists = row_numbers, lists.flatten()
        row_numbers = np.repeat(row_numbers, lengths * (axis < last_variable))
    if inner := fixed_sizes(shape[last_variable + 1 :]):
        is_fixed = _all_fixed(lists.type) and len(lists)
        with in_rows(
            lambda index: outer_row_numbers[np.searchsorted(np.cumsum(lengths), index, "right")]
        ):
            rows = (
                read_fixed_lists(lists)
                if is_fixed
                else _rows(lists, inner, shape, last_variable + 1)
            )
        lists = rows.values_with_row_nulls()
    return Ragged(without_views(lists), shapes, valid)


def _all_fixed(arrow_type: pa.DataType) -> bool:
    return not arrow_type.num_fields or (
        pa.types.is_fixed_size_list(arrow_type) and _all_fixed(arrow_type.value_type)
    )

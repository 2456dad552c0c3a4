"""The types of the columns that verbs take and give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from arrowshape.columns.batch import Batch, Fields
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.plain import Scalars, Struct, leaves, scalars
from arrowshape.columns.storage.variable import stored_like
from arrowshape.errors import TensorError
from arrowshape.support.arrays import DType
from arrowshape.types.axes import with_axes
from arrowshape.types.value_types import ARROW_TYPES, NUMPY_TYPES, ValueTypeLike


def numbers_of(column: ColumnType) -> DType:
    """Give the value type of a column of tensors, or of plain numbers."""
    if column.value_type in NUMPY_TYPES and isinstance(column.storage, Scalars):
        return NUMPY_TYPES[column.value_type]
    if (value_type := column.stored_spec.value_type) not in NUMPY_TYPES:
        raise TensorError(
            f"This needs numbers or bools, but the values are {value_type}. Cast the column's "
            "storage first."
        )
    return NUMPY_TYPES[value_type]


def with_values(column: ColumnType, dtype: DType) -> ColumnType:
    if column.stored is None:
        return scalars(ARROW_TYPES[dtype])
    return stored_like(column, replace(column.stored, value_type=dtype))


def without_axes(column: ColumnType, axes: Sequence[int], value_type: ValueTypeLike) -> ColumnType:
    """Drop axes. With none left, the result is a plain column."""
    spec = column.stored_spec
    kept = [axis for axis in range(len(spec.shape)) if axis not in axes]
    result = replace(with_axes(spec, kept or [0]), value_type=value_type)
    return stored_like(column, result) if kept else scalars(result.value_type)


def is_dense(column: ColumnType) -> bool:
    """Tell whether a column is numbers of one shape, whose memory can be set aside beforehand."""
    has_shape = column.stored is not None or isinstance(column.storage, Scalars)
    return column.value_type in NUMPY_TYPES and not column.is_variable and has_shape


def row_bytes_of(column: ColumnType) -> int:
    return sum(leaf.row_bytes for leaf in leaves(column))


def null_rows(column: ColumnType, count: int) -> Batch:
    if isinstance(column.storage, Struct):
        return Fields([part for leaf in leaves(column) for part in null_rows(leaf, count).parts])
    values, valid = pa.nulls(0, column.value_type), np.zeros(count, bool)
    if column.is_variable:
        return Ragged(values, np.zeros((0, len(column.shape)), np.int64)).spread(valid)
    if column.stored is None and column.storage.hides_shape:
        values = pa.nulls(0, column.arrow)
    return Rows(values, column.count).spread(valid)

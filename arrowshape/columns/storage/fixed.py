"""Fixed-size lists: our own type, Arrow's canonical one, and plain arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.batch import Batch, fixed
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType, Storage
from arrowshape.errors import TensorError
from arrowshape.types import metadata, value_types
from arrowshape.types.names import is_channel_name
from arrowshape.types.shapes import shape_text
from arrowshape.types.spec import TensorSpec


@dataclass(frozen=True)
class Flat(Storage):
    name = metadata.TENSOR_NAME

    @property
    def is_flat(self) -> bool:
        return True

    def read(self, array: pa.Array, column: ColumnType) -> Rows:
        if len(array) == 0:
            return Rows(pa.nulls(0, column.value_type), column.count)
        return read_fixed_lists(array)

    def write(self, batch: Batch, column: ColumnType) -> pa.Array:
        batch = fixed(batch)
        values, storage = flat.without_offset(batch.values), column.arrow.storage_type
        return pa.Array.from_buffers(storage, len(batch), [batch.validity], children=[values])

    def arrow(self, column: ColumnType) -> pa.DataType:
        return column.spec.to_arrow()

    def polars(self, column: ColumnType) -> pl.DataType:
        return column.spec.to_polars()


@dataclass(frozen=True)
class Canonical(Flat):
    name = metadata.CANONICAL_NAME
    label = "canonical tensor"

    def kept_for(self, spec: TensorSpec) -> Storage | None:
        return self if spec.size else None

    def arrow(self, column: ColumnType) -> pa.DataType:
        return pa.fixed_shape_tensor(column.value_type, column.shape, _dim_names(column.spec))

    def polars(self, column: ColumnType) -> pl.DataType:
        storage = pl.Array(value_types.arrow_to_polars(column.value_type), column.spec.size)
        text = metadata.dump(column.shape, _dim_names(column.spec))
        return pl.Extension(self.name, storage, text.decode())


@dataclass(frozen=True)
class Arrays(Flat):
    name = "fixed_size_list"
    label = "array"
    levels: tuple[int, ...]

    @property
    def is_flat(self) -> bool:
        return len(self.levels) == 1

    def kept_for(self, spec: TensorSpec) -> Storage | None:
        is_plain = self.is_flat and len(spec.shape) == 1 and spec.dims is None
        return KeptArrays((spec.size,)) if is_plain and spec.size else None

    def check(self, spec: TensorSpec, column: ColumnType) -> None:
        check_count(spec, math.prod(self.levels))

    def write(self, batch: Batch, column: ColumnType) -> pa.Array:
        batch = fixed(batch)
        values = flat.without_offset(batch.values)
        for size in reversed(self.levels[1:]):
            values = Rows(values, size).to_lists()
        return Rows(values, self.levels[0], batch.validity).to_lists()

    def arrow(self, column: ColumnType) -> pa.DataType:
        return self.write(Rows(pa.nulls(0, column.value_type), 1), column).type

    def polars(self, column: ColumnType) -> pl.DataType:
        return pl.Array(value_types.arrow_to_polars(column.value_type), self.levels)


@dataclass(frozen=True)
class KeptArrays(Arrays):
    """A result that is plain only because its source was."""


def read_fixed_lists(lists: pa.FixedSizeListArray) -> Rows:
    outer = Rows.of(lists)
    if not pa.types.is_fixed_size_list(outer.values.type):
        return Rows(without_views(outer.values), outer.size, outer.validity)
    inner = read_fixed_lists(outer.values)
    # A null list inside a valid row stands for that many null elements.
    values = inner.values_with_row_nulls() if outer.has_null_elements() else inner.values
    return Rows(values, outer.size * inner.size, outer.validity)


def without_views(values: pa.Array) -> pa.Array:
    """Polars exports strings and bytes as views, on which few of pyarrow's functions work."""
    plain = value_types.WITHOUT_VIEWS.get(values.type)
    return values if plain is None else values.cast(plain)


def check_count(spec: TensorSpec, count: int) -> None:
    if count != spec.size:
        raise TensorError(
            f"The shape {shape_text(spec.shape)} needs {spec.size or 'a varying number of'} "
            f"values, but a row has {count}."
        )


def _dim_names(spec: TensorSpec) -> tuple[str, ...] | None:
    """Put the labels in the channel axis's name, the one place that pyarrow and Polars keep."""
    if spec.dims is None or spec.channels is None:
        return spec.dims
    return tuple(
        f"{name}:{','.join(spec.channels)}" if is_channel_name(name) else name for name in spec.dims
    )

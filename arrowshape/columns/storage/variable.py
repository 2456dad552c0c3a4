"""Rows that each store their shape: ours, Arrow's, Ray's and Daft's, and lists of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from arrowshape.columns import flat
from arrowshape.columns.batch import Batch, Tensors, fixed, ragged
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType, Storage
from arrowshape.columns.storage.fixed import Arrays, Flat, without_views
from arrowshape.errors import Misfits, in_rows, quoted
from arrowshape.support.limits import MAX_ELEMENTS
from arrowshape.types import metadata
from arrowshape.types.names import name_key
from arrowshape.types.shapes import Shape, fixed_count, shape_text
from arrowshape.types.spec import TensorSpec


@dataclass(frozen=True)
class Variable(Storage):
    name = metadata.VARIABLE_NAME

    def read(self, array: pa.Array, column: ColumnType) -> Tensors:
        found, shape = children(array), column.stored_spec.shape
        data, valid = found["data"], flat.valid(found["data"])
        shapes = self.shapes(found, valid, shape)
        # In floats, since damaged sizes could overflow to the right count.
        whole = shapes.prod(axis=1, dtype=np.float64) == flat.lengths(data)
        sound = whole & ((shapes >= 0) & (shapes <= MAX_ELEMENTS)).all(axis=1)
        if len(rows := np.flatnonzero(valid & ~sound)):
            found_shape, count = tuple(shapes[rows[0]].tolist()), flat.lengths(data)[rows[0]]
            raise Misfits(
                f"has the shape {found_shape}, but {count} values, so it is damaged.", rows
            )
        return narrowed(Ragged(without_views(data.flatten()), shapes, valid), shape)

    def shapes(
        self, found: dict[str, pa.Array], valid: NDArray[np.bool_], shape: Shape
    ) -> NDArray[np.int64]:
        """Give each row's sizes, as zeros for a null row."""
        lists = found["shape"]
        if len(rows := np.flatnonzero(valid & (flat.lengths(lists) != len(shape)))):
            raise Misfits(wrong_shape(lists[rows[0]].as_py(), shape), rows)
        shapes = np.zeros((len(valid), len(shape)), np.int64)
        sizes = lists.filter(flat.from_numbers(valid)).flatten()
        shapes[valid] = flat.integers(sizes).reshape(-1, len(shape))
        return shapes

    def write(self, batch: Batch, column: ColumnType) -> pa.Array:
        batch = ragged(batch)
        sizes = Rows(batch.shapes.astype(np.int32).ravel(), len(column.shape)).to_lists()
        data = flat.large_lists(flat.without_offset(batch.values), batch.offsets, None)
        storage = column.arrow.storage_type
        return pa.Array.from_buffers(storage, len(batch), [batch.validity], children=[data, sizes])

    def arrow(self, column: ColumnType) -> pa.DataType:
        return column.spec.to_arrow()

    def polars(self, column: ColumnType) -> pl.DataType:
        return column.spec.to_polars()


@dataclass(frozen=True)
class DaftImages(Variable):
    def shapes(
        self, found: dict[str, pa.Array], valid: NDArray[np.bool_], shape: Shape
    ) -> NDArray[np.int64]:
        sizes = [flat.integers(found[name]) for name in ("height", "width", "channel")]
        return np.stack(sizes, axis=1) * valid[:, None]


@dataclass(frozen=True)
class TensorLists(Storage):
    """A list of tensors is one tensor with one more axis. A null among them is null elements."""

    name = "list of tensors"
    label = "listed tensor"
    item: ColumnType

    def read(self, array: pa.Array, column: ColumnType) -> Tensors:
        valid, counts = flat.valid(array), flat.lengths(array)
        with in_rows(lambda items: np.searchsorted(np.cumsum(counts), items, "right")):
            items = fixed(self.item.read(array.flatten()))
        shapes = np.column_stack([counts, valid[:, None] * np.array(self.item.shape)])
        values = items.values_with_row_nulls()
        return narrowed(Ragged(values, shapes.astype(np.int64), valid), column.shape)

    def write(self, batch: Batch, column: ColumnType) -> pa.Array:
        batch = ragged(batch)
        counts = batch.shapes[:, 0]
        items: Tensors = Ragged(batch.values, batch.shapes[:, 1:].repeat(counts, 0))
        items = items if self.item.is_variable else Rows(batch.values, self.item.count)
        return flat.large_lists(self.item.write(items), flat.offsets_of(counts), batch.validity)

    def arrow(self, column: ColumnType) -> pa.DataType:
        return pa.large_list(self.item.arrow)

    def polars(self, column: ColumnType) -> pl.DataType:
        return pl.List(self.item.polars)


def list_of_tensors(item: ColumnType, size: int | None) -> ColumnType:
    spec = item.stored_spec
    first = "N"
    while name_key(first) in map(name_key, spec.dims or ()):
        first += "_"
    listed = replace(spec, shape=(size, *spec.shape), dims=spec.dims and (first, *spec.dims))
    order = item.permutation and (0, *(axis + 1 for axis in item.permutation))
    return ColumnType(TensorLists(item), spec.value_type, listed, order)


def stored_like(column: ColumnType | None, spec: TensorSpec) -> ColumnType:
    """Choose how a result is stored: plain, canonical and packed columns stay so where they can."""
    is_another_tools = column is None or (isinstance(column.storage, Arrays) and column.origin)
    if column and not is_another_tools and (storage := column.storage.kept_for(spec)):
        return ColumnType.of(spec, storage)
    return ColumnType.of(spec, Variable() if spec.size is None else Flat())


def narrowed(rows: Ragged, shape: Shape) -> Tensors:
    """Check the sizes that `shape` fixes. If that is all of them, the rows are ordinary."""
    known = [axis for axis, size in enumerate(shape) if size is not None]
    differs = (rows.shapes[:, known] != [shape[axis] for axis in known]).any(axis=1)
    if len(misfits := np.flatnonzero(rows.valid() & differs)):
        raise Misfits(wrong_shape(rows.shapes[misfits[0]].tolist(), shape), misfits)
    return rows if None in shape else rows.as_rows(fixed_count(shape))


def wrong_shape(found: Sequence[int] | None, wanted: Shape) -> str:
    return (
        f"has the shape {quoted(found and tuple(found))}, but every row must be "
        f"{shape_text(wanted)}. Resize, crop or pad the rows."
    )


def children(structs: pa.StructArray) -> dict[str, pa.Array]:
    """Give each field, null wherever the struct is."""
    return {field.name: child for field, child in zip(structs.type, structs.flatten(), strict=True)}

"""Columns that are not tensors, which models and a few verbs take or give."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.batch import Batch, Fields, fixed
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import DECODE_FIRST, ColumnType, Storage
from arrowshape.columns.storage.binary import Bytes
from arrowshape.columns.storage.fixed import without_views
from arrowshape.errors import printable, quoted
from arrowshape.types import value_types


@dataclass(frozen=True)
class Scalars(Storage):
    name = "plain"

    def read(self, array: pa.Array, column: ColumnType) -> Rows:
        if pa.types.is_dictionary(array.type):
            array = without_views(array.dictionary).take(array.indices)
        return Rows.of_plain(without_views(array))

    def write(self, batch: Batch, column: ColumnType) -> pa.Array:
        return fixed(batch).values_with_row_nulls()

    def arrow(self, column: ColumnType) -> pa.DataType:
        return column.value_type

    def missing_shape(self, column: ColumnType) -> str:
        if column.origin == "numpy":
            return (
                "A NumPy column has the rows first, then at least one axis, but this has only one. "
                "Use array[None] for one row, or array[:, None] for rows of one value."
            )
        if column.value_type in (pa.string(), pa.large_string(), pa.null()):
            fix = (
                'To read text such as "[0.5,1]", or only nulls, start with retype(TensorSpec(...)).'
            )
        else:
            fix = (
                'To make vectors of plain numbers, use arrowshape.stack("a", "b"). If a .npy file '
                "is one vector, save array[None], since its first axis counts the rows."
            )
        kind = quoted(str(column.value_type))
        return f"Wanted a column of tensors, arrays, lists or bytes, but its type is {kind}. {fix}"

    def describe(self, column: ColumnType) -> str:
        return printable(value_types.short_name(column.value_type))


@dataclass(frozen=True)
class Struct(Storage):
    name = "struct"
    names: tuple[str, ...]
    fields: tuple[ColumnType, ...]

    @property
    def holds_image_files(self) -> bool:
        """Whether this is how Hugging Face stores encoded images."""
        found = dict(zip(self.names, self.fields, strict=True))
        return found.keys() == {"bytes", "path"} and isinstance(found["bytes"].storage, Bytes)

    def read(self, array: pa.Array, column: ColumnType) -> Fields:
        pairs = zip(self.fields, array.flatten(), strict=True)
        return Fields([part for field, child in pairs for part in field.read(child).parts])

    def write(self, batch: Batch, column: ColumnType) -> pa.Array:
        parts = [field.write(part) for field, part in zip(self.fields, batch.parts, strict=True)]
        nulls = flat.from_numbers(np.logical_not(batch.valid())) if batch.has_null_rows else None
        return pa.StructArray.from_arrays(parts, self.names, mask=nulls)

    def arrow(self, column: ColumnType) -> pa.DataType:
        return pa.struct(zip(self.names, (field.arrow for field in self.fields), strict=True))

    def polars(self, column: ColumnType) -> pl.DataType:
        return pl.Struct(
            dict(zip(self.names, (field.polars for field in self.fields), strict=True))
        )

    def missing_shape(self, column: ColumnType) -> str:
        if self.holds_image_files:
            return f"The column holds files, as bytes and a path. {DECODE_FIRST}"
        return (
            f"Wanted a column of tensors, but this is a struct of {quoted(list(self.names))}. Take "
            "one with .struct.field(name), or join numbers with arrowshape.stack(...)."
        )

    def describe(self, column: ColumnType) -> str:
        pairs = zip(self.names, self.fields, strict=True)
        return f"struct{{{', '.join(f'{printable(name)}: {field}' for name, field in pairs)}}}"


@dataclass(frozen=True)
class ImageFiles(Storage):
    """The `bytes` of Hugging Face's struct. Its `path` only ever names a row in an error."""

    name = "image files"

    def read(self, array: pa.Array, column: ColumnType) -> Fields:
        # A row with a path alone is a bad file, and not a null row.
        data, paths = (
            array.flatten()[array.type.get_field_index(name)] for name in ("bytes", "path")
        )
        present = flat.valid(data) | flat.valid(paths)
        validity = None if present.all() else flat.pack(present)
        return Fields(
            [
                Rows(data, 1, validity),
                Rows(paths.cast(pa.large_string()), 1),
            ]
        )

    def describe(self, column: ColumnType) -> str:
        return self.name


def scalars(value_type: pa.DataType) -> ColumnType:
    return ColumnType(Scalars(), value_type)


def struct(fields: dict[str, ColumnType]) -> ColumnType:
    return ColumnType(Struct(tuple(fields), tuple(fields.values())), pa.null())


def leaves(column: ColumnType) -> list[ColumnType]:
    """List the columns that a struct is made of, or the column itself."""
    if isinstance(column.storage, Struct):
        return [leaf for field in column.storage.fields for leaf in leaves(field)]
    return [column]

"""Wrap `Rows` as a column of the type that a plan promised, without copying the values."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa

from arrowshape.buffers import flat
from arrowshape.buffers.rows import Rows
from arrowshape.types import value_types
from arrowshape.types.encoding import Encoding, canonical_dim_names
from arrowshape.types.metadata import CANONICAL_NAME, dump_metadata
from arrowshape.types.spec import TensorSpec

Container = Literal["tensor", "canonical", "array", "list"]


def container_for(source: Encoding) -> Container:
    """A canonical column stays canonical; all else becomes `arrowshape.tensor`."""
    return "canonical" if source.name == CANONICAL_NAME else "tensor"


@dataclass(frozen=True)
class OutputType:
    spec: TensorSpec
    container: Container

    @property
    def is_flat(self) -> bool:
        """Whether the storage is one fixed-size list."""
        return self.container != "list" and (self.container != "array" or len(self.spec.shape) == 1)

    @cached_property
    def arrow(self) -> pa.DataType:
        spec = self.spec
        if self.container == "tensor":
            return spec.to_arrow()
        if self.container == "canonical":
            return pa.fixed_shape_tensor(spec.value_type, spec.shape, canonical_dim_names(spec))
        return self.storage(Rows(pa.nulls(0, spec.value_type), spec.size)).type

    @cached_property
    def polars(self) -> pl.DataType:
        spec = self.spec
        values = value_types.arrow_to_polars(spec.value_type)
        if self.container == "tensor":
            return spec.to_polars()
        if self.container == "canonical":
            metadata = dump_metadata(spec.shape, canonical_dim_names(spec)).decode()
            return pl.Extension(CANONICAL_NAME, pl.Array(values, spec.size), metadata)
        return pl.List(values) if self.container == "list" else pl.Array(values, spec.shape)

    def storage(self, rows: Rows) -> pa.Array:
        """Build the array that lies under `arrow`, or is it."""
        values = flat.without_offset(rows.values)
        if self.container == "list":
            # A plain list's offsets would wrap past 2**31 values.
            offsets = pa.py_buffer(np.arange(len(rows) + 1, dtype=np.int64) * rows.size)
            lists = pa.large_list(values.type)
            return pa.Array.from_buffers(
                lists, len(rows), [rows.validity, offsets], children=[values]
            )
        if self.container != "array":
            return Rows(values, rows.size, rows.validity).to_lists()
        for size in reversed(self.spec.shape[1:]):
            values = Rows(values, size).to_lists()
        return Rows(values, self.spec.shape[0], rows.validity).to_lists()

    def wrap(self, rows: Rows) -> pa.Array:
        storage = self.storage(rows)
        if self.container in ("array", "list"):
            return storage
        return pa.ExtensionArray.from_storage(self.arrow, storage)

    def __str__(self) -> str:
        if self.container in ("array", "list"):
            return str(self.spec).replace("tensor", self.container, 1)
        return f"canonical {self.spec}" if self.container == "canonical" else str(self.spec)

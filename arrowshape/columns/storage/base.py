"""`ColumnType`, which describes both ends of a plan, and what every `Storage` provides.

A column's type has two halves: the spec, which says what each row is, and the storage, which says
how Arrow lays the rows out. Verbs work on the spec alone. The storage reads an Arrow array into a
batch and writes one back, so a new kind of column needs no change to any verb.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import polars as pl
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.batch import Batch
from arrowshape.errors import Misfits, TensorError
from arrowshape.types import value_types
from arrowshape.types.shapes import Shape, fixed_count, shape_text
from arrowshape.types.spec import TensorSpec

DECODE_FIRST = "If these are image files, such as JPEG or PNG, start with decode()."


@dataclass(frozen=True)
class Storage:
    """A layout. One that plans may write also has `arrow`, `polars` and `write`."""

    name: ClassVar[str]
    label: ClassVar[str] = "tensor"
    """What `explain` calls it."""
    hides_shape: ClassVar[bool] = False
    """Whether what is written this way must be given its shape again."""

    def read(self, array: pa.Array, column: ColumnType) -> Batch:
        """Give a chunk as a batch, checking whatever its type does not promise."""
        raise NotImplementedError

    def write(self, batch: Batch, column: ColumnType) -> pa.Array:
        """Give the array that lies under the column's type, or is of it."""
        raise NotImplementedError

    def arrow(self, column: ColumnType) -> pa.DataType:
        raise NotImplementedError

    def polars(self, column: ColumnType) -> pl.DataType:
        return value_types.arrow_to_polars(column.arrow)

    @property
    def is_flat(self) -> bool:
        """Whether it is one fixed-size list, which Polars can relabel by itself."""
        return False

    def kept_for(self, spec: TensorSpec) -> Storage | None:
        """Give this kind of storage for a result of `spec`, if such a column stays so."""
        return None

    def check(self, spec: TensorSpec, column: ColumnType) -> None:
        """Refuse a declared spec that rows stored this way cannot have."""

    def missing_shape(self, column: ColumnType) -> str:
        return (
            f"The column ({column.name} of {value_types.short_name(column.value_type)}) has no "
            "shape in its type. Start with retype(shape), giving every size, without -1, or None "
            "for one that varies."
        )

    def describe(self, column: ColumnType) -> str:
        if column.stored is None:
            return f"{self.name} of {value_types.short_name(column.value_type)}"
        return str(column.stored).replace("tensor", self.label, 1)


@dataclass(frozen=True)
class ColumnType:
    storage: Storage
    value_type: pa.DataType
    stored: TensorSpec | None = None
    """The rows as they lie in memory; `None` if they have no shape, or none as yet."""
    permutation: tuple[int, ...] | None = None
    """The stored axis that each logical axis is; `None` when they agree."""
    origin: str | None = None
    """The name of the type that it was read from, where that is not its storage's."""

    nulls_misfits: bool = False
    """Whether a row that does not fit is read as null, and not as an error."""

    shape: Shape = field(init=False, compare=False)
    """The shape of a row in a batch, where a plain value is a row of one."""
    is_variable: bool = field(init=False, compare=False)
    _hash: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        shape = (1,) if self.stored is None else self.stored.shape
        # Every call of a pipeline looks its plan up by the hash.
        identity = self.storage, self.value_type, self.stored, self.permutation
        vars(self).update(shape=shape, is_variable=None in shape, _hash=hash(identity))

    def __hash__(self) -> int:
        return self._hash

    @classmethod
    def of(cls, spec: TensorSpec, storage: Storage) -> ColumnType:
        return cls(storage, spec.value_type, spec)

    @property
    def name(self) -> str:
        return self.origin or self.storage.name

    @property
    def stored_spec(self) -> TensorSpec:
        if self.stored is None:
            raise TensorError(self.storage.missing_shape(self))
        return self.stored

    @property
    def spec(self) -> TensorSpec:
        stored, order = self.stored_spec, self.permutation
        if order is None:
            return stored
        dims = stored.dims and tuple(stored.dims[axis] for axis in order)
        return replace(stored, shape=tuple(stored.shape[axis] for axis in order), dims=dims)

    @property
    def count(self) -> int:
        """The values in a row, with its variable sizes at 1."""
        return fixed_count(self.shape)

    @property
    def row_bytes(self) -> int:
        """Estimate the size of a row, with its variable sizes at 1."""
        return self.count * value_types.item_bytes(self.value_type)

    def holding(self, spec: TensorSpec) -> ColumnType:
        """Declare what the stored rows are."""
        self.storage.check(spec, self)
        return replace(self, value_type=spec.value_type, stored=spec)

    def with_shape(self, shape: Shape, value_type: pa.DataType | None = None) -> ColumnType:
        """Declare the logical shape of a column whose type gives none, or leaves sizes variable."""
        if self.permutation is not None:
            if len(shape) != len(self.permutation):
                raise TensorError(
                    f"The column has {len(self.permutation)} axes, so it is not "
                    f"{shape_text(shape)}."
                )
            shape = tuple(shape[self.permutation.index(axis)] for axis in range(len(shape)))
        if self.stored is not None:
            return self.holding(replace(self.stored, shape=shape))
        return self.holding(TensorSpec(value_type or self.value_type, shape))

    @cached_property
    def arrow(self) -> pa.DataType:
        return self.storage.arrow(self)

    @cached_property
    def polars(self) -> pl.DataType:
        return self.storage.polars(self)

    def read(self, chunk: pa.Array) -> Batch:
        """Give the rows in their stored order, sharing the values wherever they lie end to end."""
        array = chunk.storage if isinstance(chunk, pa.ExtensionArray) else chunk
        while True:
            try:
                return self.storage.read(array, self)
            except Misfits as error:
                if not self.nulls_misfits:
                    raise
                array = flat.with_nulls_at(array, error.rows)

    def write(self, batch: Batch) -> pa.Array:
        array = self.storage.write(batch, self)
        if isinstance(self.arrow, pa.BaseExtensionType):
            return pa.ExtensionArray.from_storage(self.arrow, array)
        return array

    def __str__(self) -> str:
        return self.storage.describe(self)

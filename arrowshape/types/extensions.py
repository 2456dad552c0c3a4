"""How our three extension names live in pyarrow's and Polars' registries.

The hooks that rebuild a type from a file never raise, or one damaged column would make the
whole file unreadable. They keep what they were given, and `spec` raises instead.
"""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from arrowshape.errors import TensorError
from arrowshape.support.arrays import Array
from arrowshape.types import value_types
from arrowshape.types.metadata import OUR_NAMES, PACKED_NAME, TENSOR_NAME

_Stored = tuple[str, pa.DataType, bytes]
"""A type's name, storage and metadata."""

_classes: dict[str, Any] = {}
"""pyarrow rebuilds a type from its class without its name, so each name has a class of its own."""


class ArrowType(pa.ExtensionType):  # type: ignore[misc]
    _name = TENSOR_NAME

    @property
    def spec(self) -> Any:
        raise NotImplementedError

    def _attach(self, name: str, storage: pa.DataType, metadata: bytes) -> None:
        if name != self._name:
            self.__class__ = _classes[name]
        self._metadata = metadata
        pa.ExtensionType.__init__(self, storage, name)

    @classmethod
    def _restore(cls, name: str, storage: pa.DataType, metadata: bytes) -> Self:
        """Make a type without a check. Pickles name this method, so it stays."""
        instance: Self = cls.__new__(cls)
        instance._attach(name, storage, metadata)
        return instance

    def _parts(self) -> _Stored:
        return self.extension_name, self.storage_type, self._metadata

    def __arrow_ext_serialize__(self) -> bytes:
        return self._metadata

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> Self:
        return cls._restore(cls._name, storage_type, serialized)

    def __arrow_ext_class__(self) -> type[pa.ExtensionArray]:
        is_flat = pa.types.is_fixed_size_list(self.storage_type)
        return TensorArray if is_flat else pa.ExtensionArray

    def __reduce__(self) -> Any:
        return _classes[TENSOR_NAME]._restore, self._parts()

    def _identity(self) -> object:
        storage = self.storage_type
        try:
            # Files rename a list's child, so a fixed-size list is known by the spec alone.
            flat = pa.types.is_fixed_size_list(storage)
            return self.extension_name, self.spec, None if flat else _layout(storage)
        except TensorError:
            return self._parts()

    # pyarrow's own comparison ignores the metadata, and would mix RGB with BGR.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArrowType) and self._identity() == other._identity()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return _describe(self, self.extension_name)

    __str__ = __repr__


class TensorArray(pa.ExtensionArray):  # type: ignore[misc]
    """A pyarrow array of tensors."""

    def to_numpy_ndarray(self) -> Array:
        """Give a `(rows, *shape)` array, as a read-only view where possible. Nulls are errors."""
        values = self.storage.flatten()
        if self.null_count or values.null_count:
            found = "rows" if self.null_count else "elements"
            raise TensorError(
                f"NumPy has no nulls, but the column has null {found}. "
                "Drop them, or pass fill_null=... to arrowshape.to_numpy."
            )
        return np.reshape(values.to_numpy(zero_copy_only=False), (len(self), *self.type.spec.shape))


class PolarsType(pl.BaseExtension):
    @property
    def spec(self) -> Any:
        raise NotImplementedError

    def _parts(self) -> _Stored:
        return polars_parts(self)

    def __repr__(self) -> str:
        return _describe(self, self.ext_name())

    def _string_repr(self) -> str:
        # Polars puts this in a notebook's HTML unescaped, and names may come from any file.
        return repr(self).translate(
            {ord(character): f"\\x{ord(character):x}" for character in "<>&"}
        )


def polars_parts(dtype: pl.BaseExtension) -> _Stored:
    storage = value_types.polars_to_arrow(dtype.ext_storage())  # type: ignore[arg-type]
    return dtype.ext_name(), storage, (dtype.ext_metadata() or "").encode(errors="replace")


def register(arrow_class: type[ArrowType], polars_class: type[PolarsType]) -> None:
    for name in OUR_NAMES:
        # Both libraries refuse a name twice, as after a reload. The newest classes should win.
        with suppress(pa.ArrowKeyError):
            pa.unregister_extension_type(name)
        with suppress(KeyError, pl.exceptions.PolarsError):
            pl.unregister_extension_type(name)
        is_main_name = name == TENSOR_NAME
        _classes[name] = (
            arrow_class
            if is_main_name
            else type(arrow_class.__name__, (arrow_class,), {"_name": name})
        )
        pa.register_extension_type(arrow_class._restore(name, pa.list_(pa.uint8(), 1), b""))
        pl.register_extension_type(name, polars_class)


def _layout(storage: pa.DataType) -> object:
    return storage.id, *(_layout(storage.field(index).type) for index in range(storage.num_fields))


@lru_cache(maxsize=256)  # Polars asks whenever it attaches the dtype.
def _describe(tensor_type: ArrowType | PolarsType, name: str) -> str:
    try:
        return f"{'packed ' if name == PACKED_NAME else ''}{tensor_type.spec}"
    except TensorError:
        return "tensor[damaged]"

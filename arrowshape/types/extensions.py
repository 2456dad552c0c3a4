"""The `arrowshape.tensor` extension type, in pyarrow and in Polars.

The hooks that rebuild a type from a file never raise, or one damaged column would make the
whole file unreadable. They keep what they were given, and `spec` raises instead.
"""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any

import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from arrowshape.buffers.rows import Rows
from arrowshape.columns.recognize import spec_of
from arrowshape.errors import TensorError, shown
from arrowshape.types import value_types
from arrowshape.types.metadata import TENSOR_NAME, dump_metadata
from arrowshape.types.spec import TensorSpec

_DAMAGED = "tensor[damaged]"


class TensorType(pa.ExtensionType):  # type: ignore[misc]
    """The pyarrow type of a tensor column. Types are equal when their specs are.

    Examples
    --------
    >>> spec = ash.TensorSpec("float32", (28, 28))
    >>> spec.to_arrow().storage_type
    FixedSizeListType(fixed_size_list<item: float>[784])
    """

    __module__ = "arrowshape"

    def __init__(self, spec: TensorSpec) -> None:
        self._metadata = _metadata(spec)
        super().__init__(pa.list_(spec.value_type, spec.size), TENSOR_NAME)

    @property
    def spec(self) -> TensorSpec:
        """The spec that this type carries."""
        return spec_of(self)

    def __arrow_ext_serialize__(self) -> bytes:
        return self._metadata

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> TensorType:
        instance: TensorType = cls.__new__(cls)
        instance._metadata = serialized
        pa.ExtensionType.__init__(instance, storage_type, TENSOR_NAME)
        return instance

    def __arrow_ext_class__(self) -> type[TensorArray]:
        return TensorArray

    def _identity(self) -> object:
        try:
            return self.spec
        except TensorError:
            return self.storage_type, self._metadata

    # pyarrow's own comparison ignores the metadata, and would mix RGB with BGR.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorType) and self._identity() == other._identity()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return _describe(self)

    __str__ = __repr__


class TensorArray(pa.ExtensionArray):  # type: ignore[misc]
    """A pyarrow array of tensors."""

    def to_numpy_ndarray(self) -> NDArray[Any]:
        """Give a `(rows, *shape)` array, as a read-only view where possible. Nulls are errors."""
        shape = self.type.spec.shape
        return Rows.of(self.storage).to_numpy().reshape(len(self), *shape)


class TensorDtype(pl.BaseExtension):
    """The Polars dtype of a tensor column.

    Examples
    --------
    >>> ash.TensorSpec("uint8", (3, 224, 224), dims="CHW").to_polars()
    tensor[u8, 3x224x224, CHW]
    """

    __module__ = "arrowshape"

    def __init__(self, spec: TensorSpec) -> None:
        metadata = _metadata(spec).decode()
        storage = pl.Array(value_types.arrow_to_polars(spec.value_type), spec.size)
        super().__init__(TENSOR_NAME, storage, metadata)

    @property
    def spec(self) -> TensorSpec:
        """The spec that this dtype carries."""
        return spec_of(self)

    def __repr__(self) -> str:
        return _describe(self)

    def _string_repr(self) -> str:
        return repr(self)


def _metadata(spec: TensorSpec) -> bytes:
    if not isinstance(spec, TensorSpec):
        raise TensorError(f"A tensor type is made from a TensorSpec, not from {shown(spec)}.")
    return dump_metadata(spec.shape, spec.dims, spec.channels)


@lru_cache(maxsize=256)  # Polars asks whenever it attaches the dtype.
def _describe(tensor_type: TensorType | TensorDtype) -> str:
    try:
        return str(tensor_type.spec)
    except TensorError:
        return _DAMAGED


# Both libraries refuse a name twice, as after a reload. The newest classes should win.
with suppress(pa.ArrowKeyError):
    pa.unregister_extension_type(TENSOR_NAME)
pa.register_extension_type(TensorType(TensorSpec("uint8", 1)))
with suppress(KeyError, pl.exceptions.PolarsError):
    pl.unregister_extension_type(TENSOR_NAME)
pl.register_extension_type(TENSOR_NAME, TensorDtype)

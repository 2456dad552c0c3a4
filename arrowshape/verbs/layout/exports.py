"""Leave as another type. What that type cannot hold is lost to later steps too."""

from __future__ import annotations

from dataclasses import dataclass

from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import Bytes, Packed
from arrowshape.columns.storage.fixed import Arrays, Canonical
from arrowshape.columns.storage.lists import Lists
from arrowshape.engine.steps import NEEDS_FIXED_SIZES, Step, Work
from arrowshape.errors import TensorError
from arrowshape.types.metadata import packed_width
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.base import Extensible, Result
from arrowshape.verbs.layout.shapes import Flatten


class ExportVerbs(Extensible[Result]):
    __slots__ = ()

    def to_canonical(self) -> Result:
        """Convert to Arrow's `arrow.fixed_shape_tensor`.

        It returns the same values, names and labels, without a copy. It refuses variable sizes.

        Examples
        --------
        >>> images.tensor.to_canonical().dtype.ext_metadata()
        '{"shape":[4,6,3],"dim_names":["H","W","C:R,G,B"]}'
        """
        return self._extended(ToCanonical())

    def to_array(self) -> Result:
        """Leave the tensor type for nested fixed-size lists.

        It returns the same values, without names, labels or a copy. It refuses variable sizes.

        Examples
        --------
        >>> images.tensor.to_array().dtype
        Array(UInt8, shape=(4, 6, 3))
        """
        return self._extended(ToArray())

    def to_list(self) -> Result:
        """Leave the tensor type for lists.

        It returns one flat list a row, without a copy. It refuses a column that holds no tensors.

        Examples
        --------
        >>> images.tensor.to_list().dtype
        List(UInt8)
        """
        return self._extended(ToList())

    def to_packed(self) -> Result:
        """Store each row as one binary value, which Parquet reads and writes at disk speed.

        Every verb takes a packed column, and it stays packed. It returns the same values without a
        copy. It refuses variable sizes, null elements, and values that are not numbers.

        Examples
        --------
        >>> images.tensor.to_packed().dtype
        packed tensor[u8, 4x6x3, HWC, RGB]
        """
        return self._extended(ToPacked())

    def to_bytes(self) -> Result:
        """Leave the tensor type for plain binary. `retype(spec)` comes back.

        It returns each row's values, little-endian and row-major. It refuses what `to_packed` does.

        Examples
        --------
        >>> images.tensor.to_bytes().tensor.retype(ash.spec_of(images)).equals(images)
        True
        """
        return self._extended(ToBytes())


@dataclass(frozen=True)
class ToCanonical(Step):
    verb = "to_canonical"

    def lower(self, column: ColumnType) -> Work:
        return ColumnType.of(self.spec_of(column), Canonical()), []


@dataclass(frozen=True)
class ToArray(Step):
    verb = "to_array"

    def lower(self, column: ColumnType) -> Work:
        spec = self.spec_of(column)
        return ColumnType.of(TensorSpec(spec.value_type, spec.shape), Arrays(spec.shape)), []


@dataclass(frozen=True)
class ToList(Step):
    verb = "to_list"
    takes_variable_sizes = True

    def lower(self, column: ColumnType) -> Work:
        spec = self.spec_of(column)
        if spec.shape == (None,):
            return ColumnType.of(TensorSpec(spec.value_type, spec.shape), Lists()), []
        if spec.size is None:
            raise TensorError(NEEDS_FIXED_SIZES)
        flat, actions = Flatten().lower_spec(spec)
        return ColumnType.of(flat, Lists()), actions


@dataclass(frozen=True)
class ToPacked(Step):
    verb = "to_packed"

    def lower(self, column: ColumnType) -> Work:
        spec = self.spec_of(column)
        packed_width(spec.value_type, spec.shape)
        return ColumnType.of(spec, Packed()), []


@dataclass(frozen=True)
class ToBytes(Step):
    verb = "to_bytes"

    def lower(self, column: ColumnType) -> Work:
        spec, actions = Flatten().lower_spec(self.spec_of(column))
        return ColumnType.of(spec, Bytes(packed_width(spec.value_type, spec.shape))), actions

"""`TensorSpec`, the one description of a row, and the two types that carry it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

import pyarrow as pa

from arrowshape.errors import TensorError, choices, prefixed, quoted
from arrowshape.support import parsing
from arrowshape.support.limits import MAX_METADATA_BYTES
from arrowshape.types import extensions, metadata, names, value_types
from arrowshape.types.names import as_argument, name_key
from arrowshape.types.shapes import Shape, Size, checked_shape, fixed_count, shape_text


@dataclass(frozen=True, init=False, repr=False)
class TensorSpec:
    """The value type, shape, axis names and channel labels of each row of a column.

    Parameters
    ----------
    value_type
        A pyarrow, Polars or NumPy type, or a name such as ``"uint8"`` or ``"u8"``.
    shape
        Positive sizes, row-major, without the rows. ``None`` is a variable size, which may differ
        from row to row.
    dims
        A name for each axis: a list, or letters such as ``"HWC"``.
    channels
        A label for each channel: a list, or letters such as ``"RGB"``.
        It needs an axis named ``C``, ``channel`` or ``channels``.

    Examples
    --------
    >>> print(ash.TensorSpec("uint8", (224, 224, 3), dims="HWC", channels="RGB"))
    tensor[u8, 224x224x3, HWC, RGB]
    """

    __module__ = "arrowshape"

    value_type: pa.DataType
    shape: Shape
    dims: tuple[str, ...] | None
    channels: tuple[str, ...] | None

    def __init__(
        self,
        value_type: value_types.ValueTypeLike,
        shape: int | Sequence[int | None],
        dims: str | Sequence[str] | None = None,
        channels: str | Sequence[str] | None = None,
    ) -> None:
        object.__setattr__(self, "value_type", value_types.parse(value_type))
        sizes = checked_shape(shape)
        dims = None if dims is None else names.checked_dims(dims, sizes)
        channels = None if channels is None else names.checked_labels(channels, sizes, dims)
        vars(self).update(shape=sizes, dims=dims, channels=channels)
        if dims and len(metadata.dump(sizes, dims, channels)) > MAX_METADATA_BYTES:
            raise TensorError(
                f"The names and labels pass the limit of {MAX_METADATA_BYTES:,} bytes. "
                "Shorten them, or leave the labels out."
            )

    @property
    def size(self) -> Size:
        """The number of values in a row, or ``None`` if a size is variable."""
        return None if None in self.shape else fixed_count(self.shape)

    @property
    def channel_axis(self) -> int | None:
        """The position of the axis named ``C``, ``channel`` or ``channels``, if there is one."""
        return names.channel_axis(self.dims)

    def axis_index(self, axis: int | str) -> int:
        """Find the position of an axis.

        Parameters
        ----------
        axis
            Its name, in any case, or its number, which may be negative.
        """
        rank = len(self.shape)
        if not isinstance(axis, str):
            if not -rank <= parsing.integer(axis, "axis") < rank:
                raise TensorError(
                    f"There is no axis {axis} in {self}. "
                    f"Use 0 to {rank - 1}; the rows do not count as an axis."
                )
            return axis % rank
        if self.dims is None:
            raise TensorError(
                f"The axis {quoted(axis)} was asked for by name, but the axes of {self} have none. "
                "Name them with retype(dims=...)."
            )
        keys = [name_key(name) for name in self.dims]
        if name_key(axis) not in keys:
            raise TensorError(
                f"There is no axis {quoted(axis)} in {self}. {choices(axis, self.dims)}"
            )
        return keys.index(name_key(axis))

    def to_arrow(self) -> TensorType:
        """Give the pyarrow extension type."""
        return TensorType(self)

    def to_polars(self) -> TensorDtype:
        """Give the Polars extension dtype."""
        return TensorDtype(self)

    def to_json(self) -> str:
        """Give the spec as text, for a tag, a comment or a table property.

        Examples
        --------
        >>> print(ash.TensorSpec("float32", (80, None), dims=["mel", "time"]).to_json())
        {"value_type": "float32", "shape": [80, null], "dims": ["mel", "time"]}
        """
        return json.dumps(as_mapping(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> TensorSpec:
        """Load what `to_json` saved.

        Parameters
        ----------
        text
            The JSON, as text or bytes.
        """
        if not isinstance(text, str | bytes):
            raise TensorError(f"from_json needs JSON text, not a {type(text).__name__}.")
        # Escapes make names longer here than in a type's metadata.
        return from_mapping(parsing.load_json(text, "The spec", 8 * MAX_METADATA_BYTES), "The spec")

    def __str__(self) -> str:
        named = [names.formatted(listed) for listed in (self.dims, self.channels) if listed]
        parts = [value_types.short_name(self.value_type), shape_text(self.shape), *named]
        return f"tensor[{', '.join(parts)}]"

    def __repr__(self) -> str:
        parts = [repr(value_types.long_name(self.value_type)), repr(self.shape)]
        for field, given in (("dims", self.dims), ("channels", self.channels)):
            if given:
                parts.append(f"{field}={as_argument(given)!r}")
        return f"TensorSpec({', '.join(parts)})"


class TensorType(extensions.ArrowType):
    """The pyarrow type of a tensor column. Types are equal when their specs and storage are.

    Parameters
    ----------
    spec
        What each row is.

    Examples
    --------
    >>> spec = ash.TensorSpec("float32", (28, 28))
    >>> spec.to_arrow().storage_type
    FixedSizeListType(fixed_size_list<item: float>[784])
    """

    __module__ = "arrowshape"

    def __init__(self, spec: TensorSpec) -> None:
        self._attach(*_stored_as(spec))

    @property
    def spec(self) -> TensorSpec:
        """The spec that this type carries."""
        return stored_spec(*self._parts())


class TensorDtype(extensions.PolarsType):
    """The Polars dtype of a tensor column.

    Parameters
    ----------
    spec
        What each row is.

    Examples
    --------
    >>> ash.TensorSpec("uint8", (3, 224, 224), dims="CHW").to_polars()
    tensor[u8, 3x224x224, CHW]
    """

    __module__ = "arrowshape"

    def __init__(self, spec: TensorSpec) -> None:
        name, storage, text = _stored_as(spec)
        super().__init__(name, value_types.arrow_to_polars(storage), text.decode())

    @property
    def spec(self) -> TensorSpec:
        """The spec that this dtype carries."""
        return stored_spec(*self._parts())


@lru_cache(maxsize=256)
def stored_spec(name: str, storage: pa.DataType, text: bytes) -> TensorSpec:
    """Read the spec of one of our own extension types."""
    with metadata.reading_type(name):
        spec = TensorSpec(*metadata.load(name, storage, text))
        metadata.check_storage(name, storage, spec.value_type, spec.shape)
        return spec


def as_mapping(spec: TensorSpec) -> dict[str, Any]:
    name = value_types.long_name(spec.value_type)
    with prefixed(f"{spec} cannot be saved"):
        value_types.parse(name, "Its value type")
    return {key: value for key, value in (vars(spec) | {"value_type": name}).items() if value}


def from_mapping(document: object, what: str) -> TensorSpec:
    keys = [field.name for field in fields(TensorSpec)]
    if not isinstance(document, Mapping):
        raise TensorError(f"{what} must be an object of {', '.join(keys)}, not {quoted(document)}.")
    for key in document:
        if key not in keys:
            raise TensorError(f"{what} has no key {quoted(key)}. {choices(key, keys)}")
    given: dict[str, Any] = {"value_type": None, "shape": None, **document}
    return TensorSpec(**given)


def _stored_as(spec: TensorSpec) -> tuple[str, pa.DataType, bytes]:
    if not isinstance(spec, TensorSpec):
        raise TensorError(f"A tensor type is made from a TensorSpec, not from {quoted(spec)}.")
    text = metadata.dump(spec.shape, spec.dims, spec.channels)
    if spec.size is None:
        storage = metadata.variable_storage(spec.value_type, len(spec.shape))
        return metadata.VARIABLE_NAME, storage, text
    return metadata.TENSOR_NAME, pa.list_(spec.value_type, spec.size), text


extensions.register(TensorType, TensorDtype)

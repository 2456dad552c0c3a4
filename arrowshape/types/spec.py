"""`TensorSpec`: the one description of a tensor column."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from arrowshape import parsing
from arrowshape.buffers.flat import NUMPY_TYPES
from arrowshape.errors import TensorError, choices, shown
from arrowshape.limits import MAX_ELEMENTS, MAX_METADATA_BYTES
from arrowshape.types import value_types
from arrowshape.types.metadata import dump_metadata

if TYPE_CHECKING:
    from arrowshape.types.extensions import TensorDtype, TensorType

_CHANNEL_NAMES = ("c", "channel", "channels")


@dataclass(frozen=True, init=False, repr=False)
class TensorSpec:
    """The value type, shape, axis names and channel labels of each row of a column.

    Parameters
    ----------
    value_type
        A pyarrow, Polars or NumPy type, or a name such as ``"uint8"`` or ``"u8"``.
    shape
        Positive sizes, row-major. It does not include the rows.
    dims
        A name for each axis: a list, or upper-case letters such as ``"HWC"``.
    channels
        A label for each channel: a list, or upper-case letters such as ``"RGB"``.
        It needs an axis named ``C``, ``channel`` or ``channels``.

    Examples
    --------
    >>> print(ash.TensorSpec("uint8", (224, 224, 3), dims="HWC", channels="RGB"))
    tensor[u8, 224x224x3, HWC, RGB]
    """

    __module__ = "arrowshape"

    value_type: pa.DataType
    shape: tuple[int, ...]
    dims: tuple[str, ...] | None
    channels: tuple[str, ...] | None

    def __init__(
        self,
        value_type: value_types.ValueTypeLike,
        shape: int | Sequence[int],
        dims: str | Sequence[str] | None = None,
        channels: str | Sequence[str] | None = None,
    ) -> None:
        object.__setattr__(self, "value_type", value_types.parse(value_type))
        object.__setattr__(self, "shape", checked_shape(shape))
        object.__setattr__(self, "dims", None if dims is None else _dims(dims, self.shape))
        object.__setattr__(self, "channels", None if channels is None else _labels(channels, self))
        if (
            self.dims
            and len(dump_metadata(self.shape, self.dims, self.channels)) > MAX_METADATA_BYTES
        ):
            raise TensorError(
                f"The names and labels pass the limit of {MAX_METADATA_BYTES:,} bytes. "
                "Shorten them, or leave the labels out."
            )

    @property
    def size(self) -> int:
        """The number of values in a row."""
        return math.prod(self.shape)

    @property
    def channel_axis(self) -> int | None:
        """The position of the axis named ``C``, ``channel`` or ``channels``, if there is one."""
        return next(
            (axis for axis, name in enumerate(self.dims or ()) if is_channel_name(name)), None
        )

    def axis_index(self, axis: int | str) -> int:
        """Find an axis by its name, in any case, or by its number, which may be negative."""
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
                f"The axis {shown(axis)} was asked for by name, but the axes of {self} have none. "
                "Name them with retype(dims=...)."
            )
        keys = [name_key(name) for name in self.dims]
        if name_key(axis) not in keys:
            raise TensorError(
                f"There is no axis {shown(axis)} in {self}. {choices(axis, self.dims)}"
            )
        return keys.index(name_key(axis))

    def to_arrow(self) -> TensorType:
        """Give the pyarrow extension type."""
        from arrowshape.types.extensions import TensorType

        return TensorType(self)

    def to_polars(self) -> TensorDtype:
        """Give the Polars extension dtype."""
        from arrowshape.types.extensions import TensorDtype

        return TensorDtype(self)

    def __str__(self) -> str:
        named = [_spelled(names) for names in (self.dims, self.channels) if names]
        parts = [value_types.short_name(self.value_type), shape_text(self.shape), *named]
        return f"tensor[{', '.join(parts)}]"

    def __repr__(self) -> str:
        parts = [repr(value_types.long_name(self.value_type)), repr(self.shape)]
        for field, names in (("dims", self.dims), ("channels", self.channels)):
            if names:
                parts.append(f"{field}={as_argument(names)!r}")
        return f"TensorSpec({', '.join(parts)})"


def row_bytes(spec: TensorSpec) -> int:
    """Estimate the size of a row, for sizing batches."""
    return spec.size * (
        NUMPY_TYPES[spec.value_type].itemsize if spec.value_type in NUMPY_TYPES else 16
    )


def is_channel_name(name: str) -> bool:
    return name.casefold() in _CHANNEL_NAMES


def name_key(name: str) -> str:
    """Give the form in which axis names are compared. The channel axis has three spellings."""
    return "c" if is_channel_name(name) else name.casefold()


def shape_text(shape: Sequence[object]) -> str:
    return "x".join(map(str, shape))


def as_argument(names: Sequence[str]) -> str | list[str]:
    """Spell names the shortest way that reads back the same."""
    return "".join(names) if _are_letters(names) else list(names)


def checked_shape(shape: object) -> tuple[int, ...]:
    sizes = parsing.sizes(shape, "shape")
    if min(sizes) < 1:
        raise TensorError(f"Every size in a shape must be at least 1, but this one is {sizes}.")
    if math.prod(sizes) > MAX_ELEMENTS:
        raise TensorError(
            f"A row of shape {sizes} passes Arrow's limit of {MAX_ELEMENTS:,} values. "
            "Split it over several rows."
        )
    return sizes


def _are_letters(names: Sequence[str]) -> bool:
    return all(len(name) == 1 and name.isupper() for name in names)


def _spelled(names: tuple[str, ...]) -> str:
    text = "".join(names) if _are_letters(names) else "/".join(names)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _counted_names(given: object, count: int, what: str, each: str) -> tuple[str, ...]:
    names = parsing.names(given, what)
    if isinstance(names, str):
        if count > 1 and not _are_letters(names):
            raise TensorError(
                f"{what}={shown(names)} is one name, but {count} are needed, one for each {each}. "
                "Give a list of names, or upper-case letters."
            )
        names = (names,) if count == 1 else tuple(names)
    if len(names) != count:
        raise TensorError(
            f"{what}={shown(given)} gives {len(names)}, but {count} are needed, one for each "
            f"{each}."
        )
    return names


def _dims(given: object, shape: tuple[int, ...]) -> tuple[str, ...]:
    dims = _counted_names(given, len(shape), "dims", f"axis of {shape_text(shape)}")
    if len({name_key(name) for name in dims}) < len(dims):
        raise TensorError(
            f"dims={shown(given)} names an axis twice. "
            "Names must differ in more than case, and only one may be C, channel or channels."
        )
    for name in dims:
        if ":" in name and is_channel_name(name.partition(":")[0]):
            raise TensorError(
                f"The axis name {shown(name)} holds labels. Pass them as channels=..."
            )
    return dims


def _labels(given: object, spec: TensorSpec) -> tuple[str, ...]:
    axis = spec.channel_axis
    if axis is None:
        raise TensorError(
            f"channels={shown(given)} needs an axis named C, channel or channels, "
            f"but dims is {shown(spec.dims)}. Name that axis in dims."
        )
    each = f"channel on axis {axis} of {shape_text(spec.shape)}"
    labels = _counted_names(given, spec.shape[axis], "channels", each)
    for label in labels:
        if "," in label or ":" in label:
            raise TensorError(
                f"The channel label {shown(label)} holds ',' or ':'. Spell it without."
            )
    return labels

"""`Encoding`: how a column's type lays its tensors out, and readers for the two native types."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa

from arrowshape import parsing
from arrowshape.errors import TensorError, shown
from arrowshape.limits import MAX_METADATA_BYTES, MAX_RANK
from arrowshape.types import value_types
from arrowshape.types.metadata import CANONICAL_NAME, KEYS, TENSOR_NAME
from arrowshape.types.spec import TensorSpec, is_channel_name, shape_text

Storage = Literal["lists", "binary", "shaped struct", "spark vector"]


@dataclass(frozen=True)
class Encoding:
    name: str
    storage: Storage
    value_type: pa.DataType
    levels: tuple[int | None, ...] = (None,)
    """The size of each level of lists; `None` where the type does not fix it."""
    stored: TensorSpec | None = None
    """The tensors as they lie in memory; `None` until a shape is known."""
    permutation: tuple[int, ...] | None = None
    """The stored axis that each logical axis is; `None` when they agree."""
    dim_names: tuple[str, ...] | None = None
    """Names that a type gives its stored axes without giving their sizes."""

    @classmethod
    def of_spec(cls, spec: TensorSpec) -> Encoding:
        return cls(TENSOR_NAME, "lists", spec.value_type, (spec.size,), spec)

    @property
    def is_flat(self) -> bool:
        """Whether the storage is one fixed-size list, as that of a tensor type is."""
        return self.storage == "lists" and len(self.levels) == 1 and self.levels[0] is not None

    def missing_shape(self) -> TensorError:
        return TensorError(
            f"The column ({self.name} of {value_types.short_name(self.value_type)}) has no shape "
            "in its type. Start with retype(shape), giving every size, without -1."
        )

    def stored_spec(self) -> TensorSpec:
        if self.stored is None:
            raise self.missing_shape()
        return self.stored

    def spec(self) -> TensorSpec:
        stored = self.stored_spec()
        return stored if self.permutation is None else permuted(stored, self.permutation)

    def with_shape(self, shape: tuple[int, ...]) -> Encoding:
        """Declare the logical shape of a column whose type has none."""
        if self.permutation is not None:
            if len(shape) != len(self.permutation):
                raise TensorError(
                    f"The column has {len(self.permutation)} axes, so it is not "
                    f"{shape_text(shape)}."
                )
            shape = tuple(shape[self.permutation.index(axis)] for axis in range(len(shape)))
        return self.holding(labelled_spec(self.value_type, shape, self.dim_names))

    def holding(self, stored: TensorSpec) -> Encoding:
        """Pair the storage with a spec, if its levels can hold one."""
        if None not in self.levels:
            count = math.prod(level or 0 for level in self.levels)
            if count != stored.size:
                raise TensorError(
                    f"The shape {shape_text(stored.shape)} needs {stored.size} values, but a row "
                    f"has {count}."
                )
        elif len(self.levels) > 1 and not fits(stored.shape, self.levels):
            nesting = shape_text([level or "?" for level in self.levels])
            raise TensorError(
                f"The column's lists nest as {nesting}, not as {shape_text(stored.shape)}. "
                "Give one size for each level; a second retype can then regroup them."
            )
        return replace(self, stored=stored)


def fits(shape: Sequence[int], pattern: Sequence[int | None]) -> bool:
    """Tell whether a shape matches a pattern in which `None` is any size."""
    return len(shape) == len(pattern) and all(
        want in (None, size) for size, want in zip(shape, pattern, strict=True)
    )


def permuted(spec: TensorSpec, order: Sequence[int]) -> TensorSpec:
    dims = spec.dims and tuple(spec.dims[axis] for axis in order)
    return replace(spec, shape=tuple(spec.shape[axis] for axis in order), dims=dims)


def is_list(arrow_type: pa.DataType) -> bool:
    kinds = (
        pa.ListType,
        pa.LargeListType,
        pa.FixedSizeListType,
        pa.ListViewType,
        pa.LargeListViewType,
    )
    return isinstance(arrow_type, kinds) and not pa.types.is_map(arrow_type)


def of_lists(name: str, arrow_type: pa.DataType) -> Encoding:
    """Describe flat or nested lists, with no shape as yet."""
    if not is_list(arrow_type):
        raise TensorError(f"Its storage should be a list, but is {arrow_type}.")
    levels = []
    while is_list(arrow_type):
        levels.append(getattr(arrow_type, "list_size", None))
        arrow_type = arrow_type.value_type
    return Encoding(name, "lists", value_types.parse(arrow_type), tuple(levels))


@contextmanager
def reading_type(name: str) -> Iterator[None]:
    try:
        yield
    except TensorError as error:
        raise TensorError(
            f"The column's {name} type cannot be read. {error} To use its values anyway, take its "
            "storage (.ext.storage() in Polars, .storage in pyarrow) and retype that."
        ) from None


def load_metadata(metadata: bytes) -> Any:
    return parsing.load_json(metadata, "Its metadata", MAX_METADATA_BYTES)


def load_object(metadata: bytes) -> dict[str, Any]:
    document = load_metadata(metadata)
    if not isinstance(document, dict):
        raise TensorError(f"Its metadata should be a JSON object, but is {shown(document)}.")
    return document


def listed(document: dict[str, Any], key: str) -> Any:
    """Read an optional list. Unlike an argument, it may not be a string or a lone number."""
    return None if document.get(key) in (None, []) else parsing.items(document[key], key)


def read_tensor_type(storage: pa.DataType, metadata: bytes) -> Encoding:
    with reading_type(TENSOR_NAME):
        encoding, document = _flat(TENSOR_NAME, storage), load_object(metadata)
        # A later format may add a key that changes what the values mean.
        if unknown := sorted(set(document) - set(KEYS)):
            raise TensorError(
                f"Its metadata has the unknown key {shown(unknown[0])}; a newer arrowshape may "
                f"read it."
            )
        return encoding.holding(
            TensorSpec(encoding.value_type, *(listed(document, key) for key in KEYS))
        )


def read_canonical_type(storage: pa.DataType, metadata: bytes) -> Encoding:
    with reading_type(CANONICAL_NAME):
        encoding, document = _flat(CANONICAL_NAME, storage), load_object(metadata)
        spec = labelled_spec(
            encoding.value_type, listed(document, "shape"), listed(document, "dim_names")
        )
        return replace(
            encoding.holding(spec), permutation=read_permutation(document, len(spec.shape))
        )


def read_permutation(document: dict[str, Any], rank: int | None = None) -> tuple[int, ...] | None:
    given = listed(document, "permutation")
    if given is None:
        return None
    order = tuple(
        parsing.integer(axis, "each axis") for axis in parsing.items(given, "permutation", MAX_RANK)
    )
    identity = tuple(range(rank or len(order)))
    if tuple(sorted(order)) != identity:
        raise TensorError(f"Its permutation {shown(order)} does not name each axis once.")
    return None if order == identity else order


def canonical_dim_names(spec: TensorSpec) -> tuple[str, ...] | None:
    """Put the labels in the channel axis's name, the one place that pyarrow and Polars keep."""
    if spec.dims is None or spec.channels is None:
        return spec.dims
    return tuple(
        f"{name}:{','.join(spec.channels)}" if is_channel_name(name) else name for name in spec.dims
    )


def labelled_spec(
    value_type: pa.DataType, shape: Any, dim_names: Sequence[Any] | None
) -> TensorSpec:
    """Undo `canonical_dim_names`."""
    dims, channels = [], None
    for given in dim_names or ():
        name, colon, labels = parsing.name(given, "each axis name").partition(":")
        carries_labels = colon and is_channel_name(name)
        dims.append(name if carries_labels else given)
        if carries_labels:
            channels = labels.split(",")
    return TensorSpec(value_type, shape, dims or None, channels)


def _flat(name: str, storage: pa.DataType) -> Encoding:
    encoding = of_lists(name, storage)
    if not encoding.is_flat:
        raise TensorError(f"Its storage should be one fixed-size list, but is {storage}.")
    return encoding

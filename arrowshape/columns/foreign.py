"""Other tools' tensor types. Each is read from its name, storage and metadata alone.

None of those tools is imported. `READERS` maps each extension name to a function that gives its
`ColumnType`. The metadata may come from any file, so it is checked, and is never unpickled.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.fixed import Arrays, Canonical, check_count
from arrowshape.columns.storage.lists import Lists
from arrowshape.columns.storage.others import SparkVectors
from arrowshape.columns.storage.variable import DaftImages, Variable
from arrowshape.errors import TensorError, quoted
from arrowshape.support import parsing
from arrowshape.support.limits import MAX_RANK
from arrowshape.types import metadata, value_types
from arrowshape.types.metadata import listed, load_object, load_value
from arrowshape.types.names import is_channel_name, name_key
from arrowshape.types.spec import TensorSpec

Reader = Callable[[pa.DataType, bytes], ColumnType]

_DAFT_IMAGE_MODE = re.compile(r"(L|LA|RGB|RGBA)(16|32F)?")
_PICKLE = re.compile(rb"(\x80|\(|\xef\xbf\xbd).*\.", re.DOTALL)


def of_lists(storage: pa.DataType) -> ColumnType:
    """Describe flat or nested lists, with no shape as yet."""
    levels: Any
    levels, values = value_types.list_levels(storage)
    if not levels:
        raise TensorError(f"Its storage should be a list, but is {storage}.")
    return ColumnType(
        Lists(levels) if None in levels else Arrays(levels), value_types.parse(values)
    )


def of_struct(storage: pa.DataType) -> ColumnType | None:
    """Recognise a Spark ML vector, or the `data` and `shape` of a variable-shape tensor."""
    found = value_types.struct_fields(storage)
    if metadata.is_shaped_struct(storage):
        return replace(_variable(storage), origin="variable-shape struct")
    if (
        found.keys() == {"type", "size", "indices", "values"}
        and value_types.lists_integers(found["indices"])
        and all(pa.types.is_integer(found[key]) for key in ("type", "size"))
        and len(value_types.list_levels(found["values"])[0]) == 1
    ):
        return ColumnType(SparkVectors(), value_types.parse(found["values"].value_type))
    return None


def _shaped(storage: pa.DataType, shape: Any, *names: Any) -> ColumnType:
    column = of_lists(storage)
    return column.holding(TensorSpec(column.value_type, parsing.items(shape, "Its shape"), *names))


def _variable(storage: pa.DataType, rank: int | None = None) -> ColumnType:
    if not metadata.is_shaped_struct(storage):
        raise TensorError(f"Its storage should be a struct of data and shape, but is {storage}.")
    found = value_types.struct_fields(storage)
    column = ColumnType(Variable(), value_types.parse(found["data"].value_type))
    rank = getattr(found["shape"], "list_size", rank)
    return column.with_shape((None,) * min(rank, MAX_RANK + 1)) if rank else column


def _canonical(storage: pa.DataType, text: bytes) -> ColumnType:
    column, document = of_lists(storage), load_object(text)
    if len(value_types.list_levels(storage)[0]) != 1:
        raise TensorError(f"Its storage should be one fixed-size list, but is {storage}.")
    spec = _named(column.value_type, listed(document, "shape"), listed(document, "dim_names"))
    if pa.types.is_fixed_size_list(storage):
        check_count(spec, storage.list_size)
        column = ColumnType(Canonical(), column.value_type)
    return replace(column.holding(spec), permutation=_permutation(document, len(spec.shape)))


def _arrow_variable(storage: pa.DataType, text: bytes) -> ColumnType:
    document = load_object(text or b"{}")
    names, uniform = listed(document, "dim_names"), listed(document, "uniform_shape")
    column = _variable(storage, len(names or uniform or listed(document, "permutation") or ()))
    if column.stored is None:
        return column
    if uniform and len(uniform) != len(column.shape):
        raise TensorError(f"Its uniform_shape {quoted(uniform)} has not one size for each axis.")
    spec = _named(column.value_type, uniform or column.shape, names)
    return replace(column.holding(spec), permutation=_permutation(document, len(spec.shape)))


def _permutation(document: dict[str, Any], rank: int) -> tuple[int, ...] | None:
    given = listed(document, "permutation")
    if given is None:
        return None
    order = tuple(
        parsing.integer(axis, "each axis") for axis in parsing.items(given, "permutation", MAX_RANK)
    )
    if sorted(order) != list(range(rank)):
        raise TensorError(f"Its permutation {quoted(order)} does not name each axis once.")
    return None if order == tuple(range(rank)) else order


def _named(value_type: pa.DataType, shape: Any, dim_names: Sequence[Any] | None) -> TensorSpec:
    """Read Arrow's `dim_names`, which may hold our labels, and may be empty or repeat."""
    spec = TensorSpec(value_type, shape)
    if not any(dim_names or ()):
        return spec
    dims: list[str] = []
    sizes, channels = list(spec.shape), None
    for axis, given in enumerate(parsing.items(dim_names, "dim_names", len(sizes))):
        name = parsing.name(given or f"axis_{axis}", "each axis name")
        head, colon, labels = name.partition(":")
        if colon and is_channel_name(head):
            name = name.replace(":", "_")
            with suppress(TensorError):
                if "c" not in map(name_key, dims):
                    found = labels.split(",")
                    channels = TensorSpec(
                        value_type, sizes[axis] or len(found), "C", found
                    ).channels
                    name, sizes[axis] = head, len(found)
        while name_key(name) in map(name_key, dims):
            name = f"{name}_{axis}"
        dims.append(name)
    return TensorSpec(value_type, sizes, dims, channels)


@dataclass(frozen=True)
class _PickledLists(Lists):
    def missing_shape(self, column: ColumnType) -> str:
        return (
            "Ray pickled this column's shape. That is not valid JSON, and unpickling could run "
            "code, so start with retype(shape)."
        )


def _ray(storage: pa.DataType, text: bytes) -> ColumnType:
    if _PICKLE.fullmatch(text):
        levels, _ = value_types.list_levels(storage)
        return replace(of_lists(storage), storage=_PickledLists(levels))
    return _shaped(storage, load_value(text))


def _ray_variable(storage: pa.DataType, text: bytes) -> ColumnType:
    return _variable(storage, int(text) if text.isdigit() and len(text) < 9 else None)


def _lance_image(storage: pa.DataType, text: bytes) -> ColumnType:
    return _shaped(storage, load_object(text).get("shape"))


def _hugging_face(storage: pa.DataType, text: bytes) -> ColumnType:
    match load_value(text):
        case [shape, _]:
            return _shaped(storage, shape)
        case other:
            raise TensorError(f"Its metadata should be a shape and a type, but is {quoted(other)}.")


def _daft(storage: pa.DataType, text: bytes) -> ColumnType:
    match load_object(text).get("datatype"):
        case {"FixedShapeTensor": [_, shape]}:
            return _shaped(storage, shape)
        case {"Embedding": [_, size]}:
            return _shaped(storage, [size])
        case {"FixedShapeImage": [str(mode), height, width]} if _bands(mode):
            return _shaped(storage, [height, width, len(_bands(mode))], "HWC", _bands(mode))
        case {"Tensor": _}:
            return _variable(storage)
        case {"Image": mode} if mode is None or _bands(mode):
            return _daft_images(storage, _bands(mode))
        case other:
            raise TensorError(f"Daft's {quoted(other)} is not a tensor, an embedding or an image.")


def _bands(mode: object) -> str:
    found = _DAFT_IMAGE_MODE.fullmatch(str(mode))
    return found[1] if found else ""


def _daft_images(storage: pa.DataType, bands: str) -> ColumnType:
    found = value_types.struct_fields(storage)
    sizes = (found.get(name, pa.null()) for name in ("height", "width", "channel"))
    levels, values = value_types.list_levels(found.get("data", pa.null()))
    if len(levels) != 1 or not all(map(pa.types.is_integer, sizes)):
        raise TensorError(f"Its storage should be a struct of data and sizes, but is {storage}.")
    spec = TensorSpec(values, (None, None, len(bands) or None), "HWC", bands or None)
    return ColumnType.of(spec, DaftImages())


READERS: dict[str, Reader] = {
    metadata.CANONICAL_NAME: _canonical,
    "arrow.variable_shape_tensor": _arrow_variable,
    "daft.super_extension": _daft,
    "lance.arrow.fixed_shape_image_tensor": _lance_image,
    "ray.data.arrow_tensor": _ray,
    "ray.data.arrow_tensor_v2": _ray,
    "ray.data.arrow_variable_shaped_tensor": _ray_variable,
    **{
        f"datasets.features.features.Array{rank}DExtensionType": _hugging_face
        for rank in (2, 3, 4, 5)
    },
}

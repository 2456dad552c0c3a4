"""Readers for other tools' tensor types. They need only a type's name, storage and metadata."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from arrowshape import parsing
from arrowshape.errors import TensorError, shown
from arrowshape.types.encoding import (
    Encoding,
    is_list,
    listed,
    load_metadata,
    load_object,
    of_lists,
    read_permutation,
)
from arrowshape.types.spec import TensorSpec

Reader = Callable[[str, pa.DataType, bytes], Encoding]

_DAFT_IMAGE_MODE = re.compile(r"(L|LA|RGB|RGBA)(16|32F)?")


def of_struct(storage: pa.DataType) -> Encoding | None:
    """Recognise a Spark ML vector, or the `data` and `shape` of a variable-shape tensor."""
    fields = {field.name: field.type for field in storage} if pa.types.is_struct(storage) else {}
    if len(fields) != storage.num_fields:
        return None
    if fields.keys() == {"data", "shape"} and _lists_integers(fields["shape"]):
        name, kind, values = "variable-shape struct", "shaped struct", fields["data"]
    elif (
        fields.keys() == {"type", "size", "indices", "values"}
        and _lists_integers(fields["indices"])
        and all(pa.types.is_integer(fields[key]) for key in ("type", "size"))
    ):
        name, kind, values = "Spark ML vector", "spark vector", fields["values"]
    else:
        return None
    if not is_list(values) or is_list(values.value_type):
        return None
    return replace(of_lists(name, values), storage=kind, levels=(None,))  # type: ignore[arg-type]


def _lists_integers(arrow_type: pa.DataType) -> bool:
    return is_list(arrow_type) and pa.types.is_integer(arrow_type.value_type)


def _shaped(name: str, storage: pa.DataType, shape: Any, *names: Any) -> Encoding:
    encoding = of_lists(name, storage)
    return encoding.holding(
        TensorSpec(encoding.value_type, parsing.items(shape, "Its shape"), *names)
    )


def _variable(name: str, storage: pa.DataType, metadata: bytes = b"") -> Encoding:
    encoding = of_struct(storage)
    if encoding is None or encoding.storage != "shaped struct":
        raise TensorError(f"Its storage should be a struct of data and shape, but is {storage}.")
    return replace(encoding, name=name)


def _arrow_variable(name: str, storage: pa.DataType, metadata: bytes) -> Encoding:
    document = load_object(metadata or b"{}")
    names = listed(document, "dim_names")
    return replace(
        _variable(name, storage),
        permutation=read_permutation(document),
        dim_names=names and tuple(parsing.name(each, "each axis name") for each in names),
    )


def _ray(name: str, storage: pa.DataType, metadata: bytes) -> Encoding:
    # Some Ray settings pickle the shape. That is refused as not JSON: unpickling runs code.
    return _shaped(name, storage, load_metadata(metadata))


def _lance_image(name: str, storage: pa.DataType, metadata: bytes) -> Encoding:
    return _shaped(name, storage, load_object(metadata).get("shape"))


def _hugging_face(name: str, storage: pa.DataType, metadata: bytes) -> Encoding:
    match load_metadata(metadata):
        case [[None, *_], _]:  # The first axis varies from row to row.
            return of_lists(name, storage)
        case [shape, _]:
            return _shaped(name, storage, shape)
        case other:
            raise TensorError(f"Its metadata should be a shape and a type, but is {shown(other)}.")


def _daft(name: str, storage: pa.DataType, metadata: bytes) -> Encoding:
    match load_object(metadata).get("datatype"):
        case {"FixedShapeTensor": [_, shape]}:
            return _shaped(name, storage, shape)
        case {"Embedding": [_, size]}:
            return _shaped(name, storage, [size])
        case {"FixedShapeImage": [str(mode), height, width]} if bands := _DAFT_IMAGE_MODE.fullmatch(
            mode
        ):
            return _shaped(name, storage, [height, width, len(bands[1])], "HWC", bands[1])
        case {"Tensor": _}:
            return _variable(name, storage)
        case other:
            raise TensorError(
                f"Daft's {shown(other)} is not a tensor, an embedding or a fixed-shape image."
            )


READERS: dict[str, Reader] = {
    "arrow.variable_shape_tensor": _arrow_variable,
    "daft.super_extension": _daft,
    "lance.arrow.fixed_shape_image_tensor": _lance_image,
    "ray.data.arrow_tensor": _ray,
    "ray.data.arrow_tensor_v2": _ray,
    "ray.data.arrow_variable_shaped_tensor": _variable,
    **{
        f"datasets.features.features.Array{rank}DExtensionType": _hugging_face
        for rank in (2, 3, 4, 5)
    },
}

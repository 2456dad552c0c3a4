"""Describe the tensor columns of files, and the inputs of models, from metadata alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from arrowshape.columns.recognize import column_type, extension_name, is_tensor_extension
from arrowshape.columns.storage.binary import Bytes
from arrowshape.columns.storage.plain import Scalars, Struct
from arrowshape.engine.tables import column_at
from arrowshape.errors import TensorError
from arrowshape.images.formats import looks_encoded
from arrowshape.io.filesystem.locations import Location
from arrowshape.io.filesystem.remote_models import RemoteModel, is_model
from arrowshape.io.readers.base import Budget, Source, reading
from arrowshape.io.tables.base import BOOKKEEPING
from arrowshape.models.inputs import marked_axis, model_input, readings
from arrowshape.models.loading import ModelSource, format_of_path
from arrowshape.models.runtimes.ports import Port
from arrowshape.types import value_types
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import NUMPY_TYPES
from arrowshape.viewing.sources import Viewable, sources_to_view

Report = dict[str, Any]
_BYTE_UNITS = ("B", "kB", "MB", "GB", "TB", "PB")
_IMAGES = "encoded images"
_MISSING = "missing, or not a tensor"
_PEEKED_ROWS = 8


def inspect(locations: Iterable[Location]) -> Report:
    files, models = [], []
    for location in locations:
        if location.is_local and format_of_path(Path(location.path)):
            models.append(_model(Path(location.path)))
        elif not location.is_local and is_model(location):
            found = _model(Path(RemoteModel(location)))
            models.append(found | {"path": location.scheme + location.path})
        else:
            files += [_file(view) for view in sources_to_view(location)]
    return {"files": files, "models": models, "disagreements": _disagreements(files)}


def as_text(report: Report) -> Iterator[str]:
    for file in report["files"]:
        yield f"{file['path']}: {file['format']}, {file['rows']:,} rows, {_in_units(file['bytes'])}"
        for column in file["columns"]:
            size = "" if column["bytes"] is None else f", {_in_units(column['bytes'])} in memory"
            yield f"  {column['name']}: {column['type']} as {column['encoding']}{size}"
            if "error" in column:
                yield f"    {column['error']}"
        if not file["columns"]:
            yield "  no tensor columns"
    for model in report["models"]:
        yield f"{model['path']}: model"
        for port in model["inputs"]:
            row = f": a row is {port['type']}" if port["type"] else ""
            yield f"  input {port['declared']}{row}{_port_notes(port)}"
        yield from (f"  output {port['declared']}{_port_notes(port)}" for port in model["outputs"])
    for disagreement in report["disagreements"]:
        yield f"The files disagree on {disagreement['column']}:"
        for variant in disagreement["variants"]:
            encoding = f" as {variant['encoding']}" if variant["encoding"] else ""
            yield f"  {variant['type']}{encoding}: {', '.join(variant['paths'])}"


def _port_notes(port: Report) -> str:
    notes = "" if port["batch_axis"] is None else f"; batch axis {port['batch_axis']}"
    if found := port["quantization"]:
        notes += f"; quantised with scale {found['scale']:.7g} and zero point {found['zero_point']}"
    return f"{notes}; optional" if port["optional"] else notes


def _file(view: Viewable) -> Report:
    with view.open(()) as source, reading():
        rows = source.rows()
        columns = [
            column
            for column in _columns(source, list(source.schema), (), "", rows)
            if not column["name"].startswith(BOOKKEEPING)
        ]
    return {
        "path": view.location.scheme + view.location.path,
        "format": source.format,
        "rows": rows,
        "bytes": view.size(),
        "columns": columns,
    }


def _columns(
    source: Source, fields: list[pa.Field], above: tuple[int, ...], prefix: str, rows: int
) -> Iterator[Report]:
    for index, field in enumerate(fields):
        place, name = (*above, index), prefix + field.name
        report: Report = {"name": name, "bytes": None}
        try:
            column = column_type(field)
        except TensorError as error:
            if is_tensor_extension(kind := extension_name(field)):
                yield report | {"type": "unreadable", "encoding": kind, "error": str(error)}
            elif pa.types.is_struct(field.type):
                yield from _columns(source, list(field.type), place, f"{name}.", rows)
            continue
        storage, report["encoding"] = column.storage, column.name
        if isinstance(storage, Struct) and not storage.holds_image_files:
            yield from _columns(source, list(field.type), place, f"{name}.", rows)
        elif column.stored is not None:
            spec = column.spec
            if spec.value_type in NUMPY_TYPES and spec.size:
                own_rows = getattr(source, "lengths", {}).get(name, rows)
                report["bytes"] = own_rows * spec.size * spec.value_type.bit_width // 8
            yield report | _spec(spec)
        elif isinstance(storage, Struct) or (
            isinstance(storage, Bytes) and _holds_images(source, place)
        ):
            yield report | {"type": _IMAGES}
        elif not isinstance(storage, Scalars):
            yield report | {
                "type": f"{value_types.short_name(column.value_type)} of no declared shape"
            }


def _holds_images(source: Source, place: tuple[int, ...]) -> bool:
    """Look at the first few values of a binary column, which is all the data that is read."""
    if source.format == "images" or not source.is_cheap_to_start():
        return source.format == "images"
    with suppress(TensorError), reading():
        single_rows = source.batches(Budget(nbytes=1), [source.schema[place[0]].name])
        for batch in islice(single_rows, _PEEKED_ROWS):
            if value := column_at(batch, (0, *place[1:]))[0].as_py():
                return looks_encoded(value[:16])
    return False


def _spec(spec: TensorSpec) -> Report:
    value_type = value_types.long_name(spec.value_type)
    return {
        "type": str(spec),
        "value_type": value_type,
        "shape": spec.shape,
        "dims": spec.dims,
        "channels": spec.channels,
    }


def _model(path: Path) -> Report:
    model = ModelSource.of(path).load()
    inputs = []
    for port in model.inputs:
        try:
            row = _spec(model_input(path, input=port.name))
        except TensorError:  # Variable sizes, or values that are not numbers.
            row = {"type": None}
        inputs.append(_port(port, readings(model, port, 1)[0].axis) | row)
    leading = {port["batch_axis"] for port in inputs} == {0}
    sizes = {port.shape[0] for port in model.inputs if port.shape}
    outputs = []
    for port in model.outputs:
        axis = marked_axis(model, port)
        follows = axis is None and leading and port.shape and port.shape[0] in sizes
        outputs.append(_port(port, 0 if follows else axis))
    return {"path": str(path), "inputs": inputs, "outputs": outputs}


def _port(port: Port, batch_axis: int | None) -> Report:
    quantization = port.quantization and dict(
        zip(("scale", "zero_point"), port.quantization, strict=True)
    )
    return {
        "name": port.name,
        "declared": str(port),
        "batch_axis": batch_axis,
        "quantization": quantization,
        "optional": port.is_optional,
    }


def _disagreements(files: Sequence[Report]) -> list[Report]:
    columns: dict[str, dict[tuple[object, ...], Report]] = {}
    for file in files:
        for column in file["columns"]:
            # The printed type shortens long labels, so it alone cannot tell types apart.
            key = tuple(column.get(part) for part in ("type", "encoding", "dims", "channels"))
            first = {"type": column["type"], "encoding": column["encoding"], "paths": []}
            columns.setdefault(column["name"], {}).setdefault(key, first)["paths"].append(
                file["path"]
            )
    for variants in columns.values():
        having = {path for variant in variants.values() for path in variant["paths"]}
        if lacking := [file["path"] for file in files if file["path"] not in having]:
            variants[()] = {"type": _MISSING, "encoding": None, "paths": lacking}
    return [
        {"column": name, "variants": list(column.values())}
        for name, column in columns.items()
        if len(column) > 1
    ]


def _in_units(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, len(_BYTE_UNITS) - 1)
    return f"{count / 1000**power:.{1 if power else 0}f} {_BYTE_UNITS[power]}"

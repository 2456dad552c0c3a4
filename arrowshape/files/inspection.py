"""Describe the tensor columns of files, and the inputs of models, from metadata alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from arrowshape.buffers.flat import NUMPY_TYPES
from arrowshape.columns.recognize import encoding_of, extension_name, is_tensor_extension
from arrowshape.errors import TensorError
from arrowshape.files.sources import data_files, open_source, reading
from arrowshape.models.inputs import model_input
from arrowshape.models.loading import ModelSource, format_of_path
from arrowshape.types import value_types
from arrowshape.types.spec import TensorSpec

Report = dict[str, Any]
_BYTE_UNITS = ("B", "kB", "MB", "GB", "TB")


def inspect(paths: Iterable[Path]) -> Report:
    files, models = [], []
    for path in paths:
        if format_of_path(path):
            models.append(_model(path))
        else:
            files += [_file(each) for each in data_files(path)]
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
        for each in model["inputs"]:
            yield f"  input {each['declared']}" + (
                f": a row is {each['type']}" if each["type"] else ""
            )
        yield from (f"  output {each['declared']}" for each in model["outputs"])
    for disagreement in report["disagreements"]:
        yield f"The shards disagree on {disagreement['column']}:"
        for variant in disagreement["variants"]:
            yield f"  {variant['type']} as {variant['encoding']}: {', '.join(variant['paths'])}"


def _file(path: Path) -> Report:
    with open_source(path) as source, reading():
        rows = source.rows()
        columns = [column for field in source.schema if (column := _column(field, rows))]
    return {
        "path": str(path),
        "format": source.format,
        "rows": rows,
        "bytes": path.stat().st_size,
        "columns": columns,
    }


def _column(field: pa.Field, rows: int) -> Report | None:
    column: Report = {"name": field.name, "bytes": None}
    try:
        encoding = encoding_of(field)
    except TensorError as error:
        name = extension_name(field)
        return (
            {**column, "type": "unreadable", "encoding": name, "error": str(error)}
            if is_tensor_extension(name)
            else None
        )
    column["encoding"] = encoding.name
    if encoding.stored is None:
        return {
            **column,
            "type": f"{value_types.short_name(encoding.value_type)} of no declared shape",
        }
    spec = encoding.spec()
    if spec.value_type in NUMPY_TYPES:
        column["bytes"] = rows * spec.size * spec.value_type.bit_width // 8
    return column | _spec(spec)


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
        except TensorError:  # Open sizes, or values that are not numbers.
            row = {"type": None}
        inputs.append({"name": port.name, "declared": str(port), **row})
    outputs = [{"name": port.name, "declared": str(port)} for port in model.outputs]
    return {"path": str(path), "inputs": inputs, "outputs": outputs}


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
    return [
        {"column": name, "variants": list(each.values())}
        for name, each in columns.items()
        if len(each) > 1
    ]


def _in_units(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, len(_BYTE_UNITS) - 1)
    return f"{count / 1000**power:.{1 if power else 0}f} {_BYTE_UNITS[power]}"

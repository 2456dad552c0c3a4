"""Walk a pipeline's lowered steps, and translate each piece of work.

The steps are lowered just as for a query, but are not fused. `translated` has a case for each kind
of action, in the modules that are imported below. The finished graph must pass ONNX's own check.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrowshape.columns.recognize import column_type
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.plain import Scalars, Struct, struct
from arrowshape.engine.actions import Action
from arrowshape.engine.flow import Piece, lowered
from arrowshape.engine.ops import Reread
from arrowshape.engine.plans import with_loaded
from arrowshape.engine.steps import Chain
from arrowshape.errors import TensorError, prefixed, quoted
from arrowshape.export import arithmetic, merging, moves, ports, reductions, resizing  # noqa: F401
from arrowshape.export.graph import LEAST_OPSET, Graph
from arrowshape.export.translation import as_rows, translated
from arrowshape.export.values import Value
from arrowshape.models.scoring import Score
from arrowshape.support import parsing
from arrowshape.types.shapes import could_match
from arrowshape.types.value_types import NUMPY_TYPES
from arrowshape.verbs.layout.shapes import Declare
from arrowshape.version import __version__

Values = Value | dict[str, Value]


class _Translation(NamedTuple):
    step: str
    work: Any
    result: ColumnType | None = None
    """Known after a piece's last action."""


def exported(steps: Chain, spec: object) -> Any:
    for step in steps:
        if step.verb.name == "decode":
            raise TensorError(
                f"{step.formatted()} cannot be exported, since decoders differ in their pixels. "
                "Export the steps that follow it, and decode where the graph is served."
            )
    loaded = with_loaded(steps, [resource.load() for resource in steps.resources])
    flows = lowered(loaded, source := _input_type(spec))
    works = [
        work
        for step, (before, after) in zip(steps, pairwise(flows), strict=True)
        for work in _works(step.formatted(), after.pieces[len(before.pieces) :])
    ]
    scores = [work.work for work in works if isinstance(work.work, Score)]
    graph = Graph(max([LEAST_OPSET, *map(merging.opset_of, scores)]))
    sources, result = _named(source, "input"), flows[-1].column
    inputs = {name: _input(graph, name, column) for name, column in sources.items()}
    reading = _named(flows[-1].source, "input")
    rows = {name: _as_read(value, reading[name]) for name, value in inputs.items()}
    values = _run(works, rows if isinstance(source.storage, Struct) else rows["input"])
    if pa.types.is_struct(result.value_type):
        result = column_type(result.arrow)
    outputs = values if isinstance(values, dict) else {"output": values}
    results = {name: column for name, column in _named(result, "output").items() if name in outputs}
    outputs |= {name: outputs[name].reshape(None) for name in results if _is_plain(results[name])}
    return _finished(graph, inputs, sources, outputs, results)


def _input_type(spec: object) -> ColumnType:
    """A graph takes arrays, so the storage does not matter, and axes are in their logical order."""
    if isinstance(spec, Mapping):
        if not spec:
            raise TensorError("There are no inputs. Give a spec for each, by name.")
        return struct(
            {parsing.name(name, "An input's name"): _input_type(spec[name]) for name in spec}
        )
    column = column_type(spec)
    if isinstance(column.storage, Struct):
        return _input_type({name: field.arrow for name, field in _named(column, "").items()})
    if _is_plain(column):
        return column
    if column.stored is None:
        raise TensorError(
            f"A graph's input needs a shape, and {column} has none. Give to_onnx a TensorSpec, "
            "with None for sizes that vary."
        )
    return column_type(column.spec)


def _is_plain(column: ColumnType) -> bool:
    return isinstance(column.storage, Scalars)


def _named(column: ColumnType, lone_name: str) -> dict[str, ColumnType]:
    if isinstance(column.storage, Struct):
        return dict(zip(column.storage.names, column.storage.fields, strict=True))
    return {lone_name: column}


def _input(graph: Graph, name: str, column: ColumnType) -> Value:
    is_text = column.value_type in (pa.string(), pa.large_string(), pa.string_view())
    if not is_text and column.value_type not in NUMPY_TYPES:
        raise TensorError(f"A graph takes numbers, bools and text, but {quoted(name)} is {column}.")
    dtype = NUMPY_TYPES.get(column.value_type, np.dtype(object))
    return Value(graph, name, dtype, (None,) if _is_plain(column) else (None, *column.shape))


def _as_read(value: Value, column: ColumnType) -> Value:
    """The first step may have said what shape the rows have."""
    if value.ndim == 1:
        return as_rows(value)
    if value.sizes[1:] == column.shape:
        return value
    if could_match(value.sizes[1:], column.shape):
        return moves.declared(Declare(column.shape, True), value)
    flat = value.reshape(value.shape[0], math.prod(value.shape[1:]))
    return moves.declared(Declare(column.shape, False), flat)


def _works(step: str, pieces: Sequence[Piece]) -> Iterator[_Translation]:
    for piece in pieces:
        *earlier, last = piece.work if isinstance(piece.work, tuple) else [piece.work]
        yield from (_Translation(step, action) for action in earlier)
        yield _Translation(step, last, piece.after)


def _run(works: Sequence[_Translation], values: Any) -> Any:
    for step, work, result in _absorbed(works):
        with prefixed(f"{step} cannot be exported"):
            if isinstance(work, dict):
                values = {
                    name: _run([*_works(name, flow.pieces)], values[name])
                    for name, flow in work.items()
                }
            elif isinstance(values, Value):
                values = translated(work, values)
            elif not isinstance(work, Reread):  # Which only gives a struct's fields their types.
                values = translated(work, *values.values())
        if isinstance(values, Value) and result and result.stored:
            values = replace(values, sizes=(None, *result.shape))
    return values


def _absorbed(works: Sequence[_Translation]) -> list[_Translation]:
    kept: list[_Translation] = []
    for work in works:
        earlier = kept[-1].work if kept else None
        are_actions = isinstance(earlier, Action) and isinstance(work.work, Action)
        if are_actions and (both := kept[-1].work.absorbing(work.work)):
            kept[-1] = _Translation(kept[-1].step, both, work.result)
        else:
            kept.append(work)
    return kept


def _finished(
    graph: Graph,
    inputs: Mapping[str, Value],
    sources: Mapping[str, ColumnType],
    outputs: Mapping[str, Value],
    results: Mapping[str, ColumnType],
) -> Any:
    if clashing := inputs.keys() & outputs.keys():
        raise TensorError(
            f"{quoted(min(clashing))} would name both an input and an output. Rename one of them."
        )
    results = {
        name: result for name, result in results.items() if outputs[name].sizes[1:] == result.shape
    }
    for name, value in outputs.items():
        graph.alias(value.name, name)
    pixel_format = ports.pixel_format_of(sources)

    def described(values: Mapping[str, Value], columns: Mapping[str, ColumnType]) -> list[Any]:
        specs = {name: column.stored for name, column in columns.items()}
        return [
            ports.port_for(name, value, specs.get(name), pixel_format)
            for name, value in values.items()
        ]

    model = graph.model(described(inputs, sources), described(outputs, results))
    model.producer_name, model.producer_version = "arrowshape", __version__
    graph.onnx.helper.set_model_props(model, ports.properties(sources, results))
    try:
        graph.onnx.checker.check_model(model, full_check=True)
    except Exception as error:  # Its checks have several exceptions of their own.
        raise TensorError(
            f"The graph fails ONNX's check ({str(error).strip()}). See that the model in predict "
            "passes onnx.checker by itself."
        ) from error
    return model

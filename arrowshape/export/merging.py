"""Put an ONNX model's own nodes into the graph, fed and read as `predict` does it.

The model is first made plain: its functions are inlined, its weights made dense, and its opset
brought to the graph's. Its names get a prefix, so they cannot meet ours. A model that must be given
a set number of rows is called in a `Scan`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from arrowshape.errors import TensorError, import_extra, quoted
from arrowshape.export.graph import Graph, needed_for
from arrowshape.export.translation import as_rows, translated
from arrowshape.export.values import INT64, SINGLE, Value
from arrowshape.models.calls import Call, ModelOutput
from arrowshape.models.runtimes import samples
from arrowshape.models.runtimes.onnx import OnnxModel
from arrowshape.models.runtimes.onnx_graph import all_nodes, bodies_of
from arrowshape.models.scoring import Score
from arrowshape.support.arrays import DType
from arrowshape.support.limits import MAX_ONNX_BYTES

_STANDARD_DOMAINS = ("", "ai.onnx.ml")
_TOO_LARGE = "Its weights pass the 2 GB that one ONNX file holds. Export the other steps alone."
_CONVERT_IT = "Export the model again at the opset {}, and give that."


def opset_of(score: Score) -> int:
    model = score.call.model
    return model.opset if isinstance(model, OnnxModel) else 0


@translated.register
def _score(score: Score, *values: Value) -> Value | dict[str, Value]:
    graph, rows = values[0].graph, score.rows_in_every_call
    model = _prepared(score.call, graph)
    if rows is None:
        results = _call(score, model, values)
    else:
        results = _in_calls_of(rows, score, model, values)
    for index, quantization in enumerate(score.scales):
        if quantization:
            scale, zero_point = quantization
            results[index] = (results[index].astype(INT64) - zero_point).astype(SINGLE) * scale
    results = [*map(as_rows, results)]
    if not score.gives_struct:
        return results[0]
    return {
        output.port.name: result
        for output, result in zip(score.model_outputs, results, strict=True)
    }


def _prepared(call: Call, graph: Graph) -> Any:
    """Give the model whole, with only the nodes that are needed, at the graph's opset."""
    onnx, loaded = graph.onnx, call.model
    if not isinstance(loaded, OnnxModel) or loaded.hides_layout:
        raise TensorError(
            "Only an ONNX model whose graph can be read can be merged. Export the model to ONNX, "
            "as with torch.onnx.export, and give predict that file's path."
        )
    origin: Any = loaded.origin
    files = [] if isinstance(origin, bytes) else [Path(origin), *loaded.files]
    if sum(file.stat().st_size for file in {*map(Path.resolve, files)}) > MAX_ONNX_BYTES:
        raise TensorError(_TOO_LARGE)
    if loaded.has_external_weights and not files:
        raise TensorError("Its weights are in other files. Give predict the model's path.")
    model = onnx.load(files[0]) if files else onnx.load_model_from_string(origin)
    _make_weights_dense(onnx, model.graph)
    if model.functions:
        model = _inlined(onnx, model)
    if loaded.opset not in (0, graph.opsets[""]):
        model = _converted(call, model, graph)
    for node in model.graph.node:
        if node.op_type == "ZipMap":  # The scores themselves, and not a map for each row.
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    nodes = needed_for([port.name for port in call.outputs], model.graph.node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    _adopt_domains(model, graph)
    return model


def _make_weights_dense(onnx: Any, body: Any) -> None:
    """Standard operators take no sparse tensors, and only onnxruntime expands them as it loads."""
    for sparse in body.sparse_initializer:
        values, places = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
        if math.prod(sparse.dims) * values.itemsize > MAX_ONNX_BYTES:
            raise TensorError(_TOO_LARGE)
        dense = np.zeros(sparse.dims, values.dtype)
        flat_places = places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape)
        dense.flat[flat_places] = values
        body.initializer.append(onnx.numpy_helper.from_array(dense, sparse.values.name))
    body.ClearField("sparse_initializer")
    for node in body.node:
        for inner in bodies_of(node):
            _make_weights_dense(onnx, inner)


def _inlined(onnx: Any, model: Any) -> Any:
    """Replace calls of the model's own functions by their nodes.

    A function may import an older opset only if its operators are the same in the model's. So it
    can take the model's, without which the inliner would pass over it.
    """
    versions = {_domain(opset): opset.version for opset in model.opset_import}
    for function in model.functions:
        for opset in function.opset_import:
            if _domain(opset) not in versions:
                versions[_domain(opset)] = opset.version
                model.opset_import.append(onnx.helper.make_opsetid(opset.domain, opset.version))
            opset.version = versions[_domain(opset)]
    return import_extra("onnx.inliner", "onnx").inline_local_functions(model)


def _domain(holder: Any) -> str:
    return "" if holder.domain == "ai.onnx" else str(holder.domain)


def _converted(call: Call, model: Any, graph: Graph) -> Any:
    """ONNX's converter changes the meaning of some operators silently, so try its result."""
    opset = graph.opsets[""]

    def attempt(seed: int, size: int) -> bool:
        rows = call.fixed_rows or 2
        arrays = [
            samples.filled(
                [rows, *(declared or size for declared in feed.row_shape)], feed.port.dtype, seed
            )
            for feed in call.model_inputs
        ]
        feeds = call.arranged(arrays)
        expected, found = (version.run(feeds, call.outputs) for version in (call.model, other))
        return all(map(samples.are_close, map(np.asarray, expected), map(np.asarray, found)))

    try:
        converted = graph.onnx.version_converter.convert_version(model, opset)
        converted.ir_version = max(converted.ir_version, 4)  # Before it, weights were inputs too.
        other = OnnxModel(converted.SerializeToString())
        sizes = samples.trial_sizes([feed.row_shape for feed in call.model_inputs], rising=False)
        if samples.first_working(attempt, [0], sizes):
            return converted
        problem = "it then gives other results"
    except Exception as error:  # The converter and the runtime have exceptions of their own.
        problem = str(error).strip().partition("\n")[0]
    raise TensorError(
        f"The model cannot be converted to the graph's opset ({problem}). "
        + _CONVERT_IT.format(opset)
    )


def _adopt_domains(model: Any, graph: Graph) -> None:
    versions = {_domain(opset): opset.version for opset in model.opset_import}
    for node in all_nodes(model.graph):
        node.domain = domain = _domain(node)
        if domain not in _STANDARD_DOMAINS:
            raise TensorError(
                f"The model uses {quoted(node.op_type)} of {quoted(domain)}, which is no standard "
                "operator. Give the model as it was before a runtime optimised it."
            )
        if graph.opsets.setdefault(domain, versions[domain]) != versions[domain]:
            raise TensorError(
                f"An earlier model has another version of {domain}. "
                + _CONVERT_IT.format(graph.opsets[domain])
            )
    graph.ir_version = max(graph.ir_version, model.ir_version)


def _call(score: Score, model: Any, values: Sequence[Value]) -> list[Value]:
    """Add the model's nodes, and give its outputs with the rows first."""
    graph, fed = values[0].graph, set()
    _rename(model.graph, prefix := graph.fresh("model") + "/")
    for feed, value in zip(score.call.model_inputs, values, strict=True):
        # It may have passed through a check, which hides its sizes from a runtime's planning.
        value, axis = value.reshape(*value.shape[: len(feed.row_shape) + 1]), feed.reading.axis
        value = value.take(0) if axis is None else value.with_axis_moved(0, axis)
        graph.alias(value.name, prefix + feed.port.name)
        fed.add(prefix + feed.port.name)
    graph.nodes += model.graph.node
    graph.initializers += [weight for weight in model.graph.initializer if weight.name not in fed]
    return [_split(output, prefix + output.port.name, values[0]) for output in score.model_outputs]


def _split(model_output: ModelOutput, name: str, fed: Value) -> Value:
    shape, axis = model_output.row_shape, model_output.axis
    value = Value(
        fed.graph, name, model_output.port.dtype, (None,) * (len(shape) + (axis is not None))
    )
    value = value[None] if axis is None else value.with_axis_moved(axis, 0)
    if shape.count(None) < 2:  # A model may squeeze what it gives.
        return value.reshape(fed.shape[0], *shape)
    return Value(fed.graph, value.name, value.dtype, (None, *shape))


def _in_calls_of(rows: int, score: Score, model: Any, values: Sequence[Value]) -> list[Value]:
    """Loop over batches of one size. Copies of the last row fill the last batch."""
    graph, count = values[0].graph, values[0].shape[0]
    calls = (count + rows - 1) // rows
    places = np.minimum(np.arange(calls * rows, like=count), count - 1).reshape(calls, rows)
    batches = [
        Value(graph, graph.fresh("batch"), value.dtype, (rows, *value.sizes[1:]))
        for value in values
    ]
    scored: list[Value] = []

    def build() -> Iterator[tuple[str, DType]]:
        scored.extend(_call(score, model, batches))
        return ((output.name, output.dtype) for output in scored)

    body = graph.body([(batch.name, batch.dtype) for batch in batches], build)
    inputs = [value.take(places).name for value in values]
    names = graph.outputs_of("Scan", inputs, len(scored), body=body, num_scan_inputs=len(inputs))
    stacked = (
        Value(graph, name, output.dtype, (None, rows, *output.sizes[1:]))
        for name, output in zip(names, scored, strict=True)
    )
    return [
        output.reshape(calls * rows, *output.shape[2:]).sliced(0, 0, count) for output in stacked
    ]


def _rename(body: Any, prefix: str) -> None:
    """Keep the model's names apart from ours, and from those of other models."""
    body.ClearField("value_info")
    for named in (*body.input, *body.output, *body.initializer):
        named.name = prefix + named.name
    for port in (*body.input, *body.output):
        for axis in port.type.tensor_type.shape.dim:
            if axis.dim_param:  # A runtime takes equal names for equal sizes.
                axis.ClearField("dim_param")
    for node in body.node:
        node.name = node.name and prefix + node.name
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for inner in bodies_of(node):
            _rename(inner, prefix)

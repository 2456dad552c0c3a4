"""`predict`: fit each column to its input, score, and type the outputs.

All of this happens when the query is planned. The columns are matched to the model's ports, each is
conformed to its port by ordinary verbs, and the outputs' shapes are found from what the model
declares, from `returns`, or by a trial. What is left to run is one `Score` op.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from arrowshape.columns.storage import plain
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.lists import Lists
from arrowshape.columns.storage.plain import Scalars, Struct
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.flow import Flow
from arrowshape.errors import TensorError, quoted
from arrowshape.models.calls import Call, ModelOutput
from arrowshape.models.inputs import readings
from arrowshape.models.loading import ModelSource
from arrowshape.models.planning.fitting import check_quantization, fitted
from arrowshape.models.planning.probing import plan_call, plan_stated_call
from arrowshape.models.planning.returns import Returns, check_against, port_for
from arrowshape.models.runtimes.casting import AS_NEEDED, parse_cast
from arrowshape.models.runtimes.devices import parse_device
from arrowshape.models.runtimes.functions import POSITIONAL
from arrowshape.models.runtimes.ports import Model, Port, choose, find
from arrowshape.models.scoring import Score
from arrowshape.support.arrays import DType
from arrowshape.types.shapes import Shape, long_sizes
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import ARROW_TYPES, NUMPY_TYPES
from arrowshape.verbs.arguments import Name, Names, Positive
from arrowshape.verbs.declaring import Arguments, verb_with


def _check_arguments(arguments: Arguments) -> None:
    arguments["model"] = arguments["model"].on(arguments["device"])
    output = arguments["output"]
    if isinstance(output, tuple) and len(set(output)) < len(output):
        raise TensorError(f"output={quoted(output)} names an output twice. Give each once.")
    if arguments["returns"]:
        arguments["output"] = arguments["returns"].chosen(output)


@verb_with(
    check=_check_arguments,
    when_absent={"cast": AS_NEEDED},
    unsaved="A pipeline that holds a model cannot be saved, since loading one must run no code. "
    "Save the steps before and after predict, and join them with then(...).",
)
def predict(
    flow: Flow,
    /,
    model: Annotated[Any, ModelSource.of],
    *,
    input: Name | None = None,
    output: Names | None = None,
    batch_size: Positive | None = None,
    quantize: bool = False,
    device: Annotated[str, parse_device] | None = None,
    concurrency: Positive | None = None,
    returns: Annotated[TensorSpec | Mapping[str, TensorSpec], Returns.of] | None = None,
    cast: Annotated[bool, parse_cast] | None = None,
    version: Name | None = None,
) -> Flow:
    """Score each row with a model. The column is conformed to its input, but never scaled.

    A struct column feeds several inputs, by its fields' names. Null rows are not fed. A model whose
    rows affect each other is refused, and so is a column that fits in more than one way.

    Parameters
    ----------
    model
        An ONNX, TFLite, Keras or SavedModel path, or one of those loaded; a PyTorch module; or any
        callable on NumPy batches.
    input
        The input that a lone column feeds, where the model has several.
    output
        An output's name, where it has several; or a list of names, for a struct.
    batch_size
        The rows in a call, whenever that many are at hand. By default about 8 MB of them, or
        128 MB on a GPU, and fewer if memory runs out. A model with a fixed batch gets that.
    quantize
        Feed real values to quantised inputs, and give quantised outputs as float32.
    device
        ``"cpu"``, ``"cuda"`` or such as ``"cuda:1"``, for an ONNX path or a PyTorch module. A
        module that is elsewhere is copied there. By default it runs where it is.
    concurrency
        The most calls at once. By default 1 for a function or a module.
    returns
        The result's `TensorSpec`, with ``None`` for sizes that vary, or a dict by output. The model
        is then never run on made-up rows, and each result is checked against it.
    cast
        Convert integers to floats, unscaled. By default a model gets uint8 or uint16 as it is, and
        one that takes only floats is refused.
    version
        Text that stands for a model in memory, by which jobs know their earlier results. Without
        it, such a model counts as new each time. A PyTorch module's weights count too.

    Examples
    --------
    >>> images.tensor.predict(lambda batch: batch.max((1, 2))).to_list()
    [[69, 70, 71], [141, 142, 143]]
    """
    flow = _with_shapes(flow, model, input)
    source, columns = flow.column, _columns(flow.column, input)
    is_struct = isinstance(source.storage, Struct)
    stated = Returns.of(returns, "returns").of_outputs(output) if returns else {}
    if not model.is_declared:
        types = {name: _row_type(column) for name, column in columns.items()}
        model = model.declared_for(types, [port_for(*pair) for pair in stated.items()], cast)
    ports, outputs = _ports(model, list(columns), output, is_struct)
    if quantize:
        check_quantization([*ports, *outputs])
    model_inputs, flows, problems = [], {}, []
    for port, (name, column) in zip(ports, columns.items(), strict=True):
        try:
            model_input, flows[name] = fitted(
                model, port, Flow.of(column) if is_struct else flow, quantize, cast
            )
            model_inputs.append(model_input)
        except TensorError as error:
            problems.append(str(error))
    if problems:
        raise TensorError(" ".join(problems))
    flow = flow.on_fields(flows) if is_struct else next(iter(flows.values()))
    call = Call(model, model_inputs, outputs, concurrency)
    gives_struct = isinstance(output, tuple)
    if stated:
        model_outputs, rows = plan_stated_call(
            call, batch_size, [spec.shape for spec in stated.values()]
        )
        is_checked = model.is_trusted_when_stated
    else:
        model_outputs, rows, is_checked = plan_call(call, batch_size)
    score = Score(
        call,
        model_outputs,
        rows,
        dequantizes=quantize,
        gives_struct=gives_struct,
        is_checked=is_checked,
    )
    typed = [
        _output_type(*pair, source, gives_struct)
        for pair in zip(model_outputs, score.dtypes, strict=True)
    ]
    for index, spec in enumerate(stated.values()):
        check_against(spec, outputs[index], score.dtypes[index])
        typed[index] = stored_like(source, replace(spec, value_type=typed[index].value_type))
    return flow.then(
        plain.struct(dict(zip(output or (), typed, strict=True))) if gives_struct else typed[0],
        score,
    )


def _with_shapes(flow: Flow, model: Model, input: str | None) -> Flow:
    """Plain lists take the one size that their input has, or else stay variable."""

    def shaped(column: ColumnType, port: Port | None) -> ColumnType:
        if column.stored is not None or type(column.storage) is not Lists:
            return column
        shape = column.storage.levels
        sizes = long_sizes(readings(model, port, len(shape))[0].pattern) if port else []
        return column.with_shape(tuple(sizes) if len(sizes) == len(shape) else shape)

    storage, ports = flow.column.storage, model.inputs
    if isinstance(storage, Struct):
        pairs = zip(storage.names, storage.fields, strict=True)
        column = plain.struct({name: shaped(column, find(ports, name)) for name, column in pairs})
    else:
        column = shaped(
            flow.column, find(ports, input) if input else ports[0] if len(ports) == 1 else None
        )
    return flow.read_as(column) if flow.is_unread and column != flow.column else flow


def _columns(column: ColumnType, input: str | None) -> dict[str, ColumnType]:
    storage = column.storage
    if not isinstance(storage, Struct):
        return {input or POSITIONAL: column}
    if storage.holds_image_files:
        raise TensorError(storage.missing_shape(column))
    if input is not None:
        raise TensorError("A struct's fields name the inputs. Leave input out.")
    return dict(zip(storage.names, storage.fields, strict=True))


def _ports(
    model: Model, names: list[str], output: str | Sequence[str] | None, is_struct: bool
) -> tuple[list[Port], list[Port]]:
    """Find every port, and say all that is wrong at once."""
    problems: list[str] = []

    def chosen(ports: Sequence[Port], name: str | None, what: str) -> list[Port]:
        try:
            return [choose(ports, name, what)]
        except TensorError as error:
            problems.append(str(error))
            return []

    wanted = [output] if isinstance(output, str | None) else output
    inputs = [port for name in names for port in chosen(model.inputs, name or None, "input")]
    outputs = [port for name in wanted for port in chosen(model.outputs, name, "output")]
    if len(set(inputs)) < len(inputs):
        problems.append("Two fields name the same input. Give each once.")
    needed = {name for port in outputs or model.outputs for name in model.inputs_behind(port)}
    unfed = [
        other
        for other in model.inputs
        if other.name in needed and other not in inputs and not other.is_optional
    ]
    if unfed and (is_struct or (inputs and outputs)):
        problems.append(
            f"The model also needs the inputs {[port.name for port in unfed]}: "
            f"{', '.join(map(str, unfed))}. Give a struct column with a field for each, as in "
            "pl.struct(...)."
        )
    if problems:
        raise TensorError(" ".join(problems))
    return inputs, outputs


def _row_type(column: ColumnType) -> tuple[DType, Shape]:
    shape = () if isinstance(column.storage, Scalars) else column.spec.shape
    return NUMPY_TYPES.get(column.value_type, np.dtype(object)), shape


def _output_type(
    result: ModelOutput, dtype: DType, source: ColumnType, in_struct: bool
) -> ColumnType:
    value_type = ARROW_TYPES.get(dtype, pa.large_string())
    if not result.row_shape and (in_struct or dtype.kind == "O"):
        return plain.scalars(value_type)
    spec = TensorSpec(value_type, result.row_shape or (1,))
    if declared := result.port.names_for(spec.shape):
        spec = replace(spec, dims=declared.dims, channels=declared.channels)
    if result.port.labels:
        with suppress(TensorError):  # Not every class name can be a label.
            spec = replace(spec, dims=("C",), channels=result.port.labels)
    return stored_like(source, spec)

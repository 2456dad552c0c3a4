"""TFLite models, run by LiteRT."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from arrowshape.errors import TensorError, import_extra
from arrowshape.models.runtimes.ports import Feeds, Model, Port
from arrowshape.support import cpus

_DEFAULT_SIGNATURE = "serving_default"


class TfliteModel(Model):
    is_thread_safe = False
    most_calls = 1

    def __init__(self, model: Any) -> None:
        """Take a path or an `Interpreter`."""
        self._fresh: Any = None
        keeps_state = False
        if isinstance(model, Path):
            runtime = import_extra("ai_edge_litert.interpreter", "tflite")
            # Read, and not mapped: writing to the file must not change a loaded model.
            content = model.read_bytes()
            load = partial(
                runtime.Interpreter, model_content=content, num_threads=cpus.thread_limit()
            )
            model = load()
            keeps_state, state_lasts = _state_of(content)
            self._fresh = load if state_lasts else None
        elif _has_resources(model):
            raise TensorError(
                "The interpreter keeps state in variables that cannot be reset, so a row's result "
                "would depend on the rows before it. Pass the model's path."
            )
        self._interpreter = model
        self._signature, inputs, outputs = _ports(model)
        self.inputs = [_port(*pair, fixes_batch=keeps_state) for pair in inputs.items()]
        self.outputs = [_port(*pair) for pair in outputs.items()]
        self._inputs = {name: detail["index"] for name, detail in inputs.items()}
        self._outputs = {name: output["index"] for name, output in outputs.items()}

    def run(self, feeds: Feeds, outputs: Sequence[Port]) -> Sequence[Any]:
        feeds = {
            name: np.char.encode(array.astype(str)) if array.dtype == object else array
            for name, array in feeds.items()
        }
        interpreter = self._fresh() if self._fresh else self._interpreter
        if self._signature is not None:
            results = interpreter.get_signature_runner(self._signature)(**feeds)
            return [results[port.name] for port in outputs]
        values = {index: feeds[name] for name, index in self._inputs.items()}
        for detail in interpreter.get_input_details():
            if tuple(detail["shape"]) != (shape := values[detail["index"]].shape):
                interpreter.resize_tensor_input(detail["index"], shape)
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()  # A recurrent layer would go on from the last row.
        for index, value in values.items():
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(self._outputs[port.name]) for port in outputs]


def _ports(interpreter: Any) -> tuple[str | None, dict[str, Any], dict[str, Any]]:
    """Give the ports by their signature's names, and the signature if it is not the main graph."""
    main = interpreter.get_input_details(), interpreter.get_output_details()
    keys = list(interpreter.get_signature_list())
    for key in [_DEFAULT_SIGNATURE] if _DEFAULT_SIGNATURE in keys else keys:
        runner = interpreter.get_signature_runner(key)
        inputs, outputs = runner.get_input_details(), runner.get_output_details()
        # Subgraphs number their tensors afresh, so only a lone signature is surely the main one.
        input_names = {detail["name"] for detail in inputs.values()}
        if len(keys) == 1 and input_names == {detail["name"] for detail in main[0]}:
            return None, inputs, outputs
        is_main = [_names(inputs.values()), _names(outputs.values())] == [*map(_names, main)]
        if key == _DEFAULT_SIGNATURE or is_main:
            return key, inputs, outputs
    return None, *({detail["name"]: detail for detail in side} for side in main)  # type: ignore[return-value]


def _names(details: Any) -> set[tuple[str, int]]:
    return {(detail["name"], detail["index"]) for detail in details}


def _state_of(content: bytes) -> tuple[bool, bool]:
    """Tell whether there is state, and whether `reset_all_variables` would miss some of it."""
    schema = import_extra("ai_edge_litert.schema_py_generated", "tflite")
    model = schema.Model.GetRootAs(content)
    codes = (
        model.OperatorCodes(index).BuiltinCode() for index in range(model.OperatorCodesLength())
    )
    has_variables = [
        any(graph.Tensors(index).IsVariable() for index in range(graph.TensorsLength()))
        for graph in map(model.Subgraphs, range(model.SubgraphsLength()))
    ]
    # It resets neither resources nor the variables of other subgraphs than the main one.
    missed = has_variables if model.SignatureDefsLength() > 1 else has_variables[1:]
    lasts = schema.BuiltinOperator.ASSIGN_VARIABLE in codes or any(missed)
    return lasts or any(has_variables), lasts


def _has_resources(interpreter: Any) -> bool:
    return any(detail["dtype"] is np.object_ for detail in interpreter.get_tensor_details())


def _port(name: str, details: dict[str, Any], *, fixes_batch: bool = False) -> Port:
    shape = tuple(int(size) if size > 0 else None for size in details["shape_signature"])
    if fixes_batch and shape:
        # State has room for the stored batch alone, and LiteRT would write past its end.
        shape = (int(details["shape"][0]), *shape[1:])
    dtype, parameters = np.dtype(details["dtype"]), details["quantization_parameters"]
    quantization = None
    if len(parameters["scales"]) == 1 and dtype.kind in "iu":
        quantization = float(parameters["scales"][0]), int(parameters["zero_points"][0])
    type_name = "string" if dtype.kind == "S" else dtype.name
    return Port(
        name,
        type_name,
        shape,
        alias=details["name"],
        quantization=quantization,
        is_quantized=dtype.kind in "iu" and len(parameters["scales"]) > 0,
    )

"""TFLite models, run by LiteRT."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from arrowshape import cpus
from arrowshape.errors import import_extra
from arrowshape.models.ports import Feeds, Model, Port

# An interpreter is not thread-safe, and a caller's own may be wrapped more than once.
_locks: WeakKeyDictionary[Any, threading.Lock] = WeakKeyDictionary()


class TfliteModel(Model):
    def __init__(self, model: Any) -> None:
        """Take a path or an `Interpreter`."""
        if isinstance(model, Path):
            runtime = import_extra("ai_edge_litert.interpreter", "tflite")
            model = runtime.Interpreter(model_path=str(model), num_threads=cpus.thread_limit())
        self._interpreter = model
        self._lock = _locks.setdefault(model, threading.Lock())
        with self._lock:
            inputs, outputs = model.get_input_details(), model.get_output_details()
            named_inputs, named_outputs = _signature_names(model)
        self.inputs = [_port(each, named_inputs) for each in inputs]
        self.outputs = [_port(each, named_outputs) for each in outputs]
        pairs = zip([*self.inputs, *self.outputs], [*inputs, *outputs], strict=True)
        self._indices = [(port, each["index"]) for port, each in pairs]

    def run(self, feeds: Feeds, output: Port) -> NDArray[Any]:
        interpreter = self._interpreter
        values = {index: feeds[port.name] for port, index in self._indices[: len(self.inputs)]}
        with self._lock:
            for each in interpreter.get_input_details():
                if tuple(each["shape"]) != (shape := values[each["index"]].shape):
                    interpreter.resize_tensor_input(each["index"], shape)
            interpreter.allocate_tensors()
            for index, value in values.items():
                interpreter.set_tensor(index, value)
            interpreter.invoke()
            result: NDArray[Any] = interpreter.get_tensor(
                next(index for port, index in self._indices if port is output)
            )
        return result


def _signature_names(interpreter: Any) -> tuple[dict[int, str], dict[int, str]]:
    """Find the names that the model had before conversion, by tensor index."""
    signatures = list(interpreter.get_signature_list())
    if len(signatures) != 1:
        return {}, {}
    runner = interpreter.get_signature_runner(signatures[0])
    inputs, outputs = runner.get_input_details(), runner.get_output_details()
    return (
        {each["index"]: name for name, each in inputs.items()},
        {each["index"]: name for name, each in outputs.items()},
    )


def _port(details: dict[str, Any], names: dict[int, str]) -> Port:
    shape = tuple(int(size) if size > 0 else None for size in details["shape_signature"])
    name = names.get(details["index"], details["name"])
    return Port(name, np.dtype(details["dtype"]).name, shape, alias=details["name"])

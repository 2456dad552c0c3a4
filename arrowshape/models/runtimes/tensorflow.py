"""TensorFlow SavedModels and Keras models."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from arrowshape.errors import TensorError, choices, import_extra
from arrowshape.models.runtimes.ports import Feeds, Model, Port

_DEFAULT_SIGNATURE = "serving_default"
_STATEFUL = threading.Lock()


class SavedModel(Model):
    def __init__(self, model: Any) -> None:
        """Take a folder, what `tf.saved_model.load` gave, or one of its signatures."""
        self._tf = import_extra("tensorflow", "tensorflow")
        # A signature holds its variables only weakly, so their owner is kept.
        self._owner = self._tf.saved_model.load(str(model)) if isinstance(model, Path) else model
        signatures = dict(getattr(self._owner, "signatures", {_DEFAULT_SIGNATURE: self._owner}))
        if _DEFAULT_SIGNATURE not in signatures and len(signatures) != 1:
            raise TensorError(
                f"The SavedModel has no {_DEFAULT_SIGNATURE} signature. Load it, and pass "
                f"loaded.signatures[name]. {choices(None, signatures)}"
            )
        self._function = signatures.get(_DEFAULT_SIGNATURE) or next(iter(signatures.values()))
        positional, keywords = self._function.structured_input_signature
        inputs = {spec.name: spec for spec in positional} | keywords
        self.inputs = [_signature_port(name, spec) for name, spec in sorted(inputs.items())]
        outputs = self._named(self._function.structured_outputs)
        self.outputs = [_signature_port(name, spec) for name, spec in sorted(outputs.items())]
        graph = self._function.graph.as_graph_def()
        nodes = [
            *graph.node,
            *(node for function in graph.library.function for node in function.node_def),
        ]
        writes = any(node.op.startswith(("Assign", "ResourceScatter")) for node in nodes)
        self._state = (
            [(variable, variable.numpy()) for variable in self._function.variables]
            if writes
            else []
        )
        self._lock = _STATEFUL if self._state else nullcontext()
        self.mixes_rows = bool(self._state)  # Keras exports any batch size, whatever its state's.

    def run(self, feeds: Feeds, outputs: Sequence[Port]) -> Sequence[Any]:
        given = {name: self._tf.constant(array) for name, array in feeds.items()}
        with self._lock:
            try:
                results = self._named(self._function(**given))
                return [np.asarray(results[port.name].numpy()) for port in outputs]
            finally:
                for variable, value in self._state:  # Or the next rows would go on from these.
                    variable.assign(value)

    def _named(self, outputs: Any) -> dict[str, Any]:
        if isinstance(outputs, dict):
            return outputs
        return {
            f"output_{index}": output for index, output in enumerate(self._tf.nest.flatten(outputs))
        }


class KerasModel(Model):
    always_batched = True

    def __init__(self, model: Any) -> None:
        """Take a `.keras` or `.h5` file, or a Keras model."""
        self._keras = import_extra("keras", "tensorflow")
        if isinstance(model, Path):
            model = self._keras.saving.load_model(model, compile=False)
        if not getattr(model, "inputs", None):
            raise TensorError(
                "The Keras model declares no input. Build it on keras.Input(shape), or export it "
                "as a SavedModel."
            )
        self._model = model
        self._structure = (
            model.inputs[0]
            if len(model.inputs) == 1 and isinstance(model, self._keras.Sequential)
            else model.input
        )
        self.inputs = self._ports(self._structure, [port.name for port in model.inputs])
        names = getattr(model, "output_names", None) or [model.layers[-1].name]
        self.outputs = self._ports(
            model.outputs if isinstance(model, self._keras.Sequential) else model.output, names
        )
        self._stateful = _stateful_layers(model)
        self._lock = _STATEFUL if self._stateful else nullcontext()

    def run(self, feeds: Feeds, outputs: Sequence[Port]) -> Sequence[Any]:
        tree, ops = self._keras.tree, self._keras.ops
        given = [feeds[port.name] for port in self.inputs]
        given = [
            ops.convert_to_tensor(array, "string") if array.dtype == object else array
            for array in given
        ]
        with self._lock:
            for layer in self._stateful:
                layer.reset_state()
            values = tree.pack_sequence_as(self._structure, given)
            results = tree.flatten(self._model(values, training=False))
        return [ops.convert_to_numpy(results[self.outputs.index(port)]) for port in outputs]

    def _ports(self, structure: Any, layer_names: list[str]) -> list[Port]:
        tensors = self._keras.tree.flatten_with_path(structure)
        ports = []
        for index, (path, tensor) in enumerate(tensors):
            layer = layer_names[min(index, len(layer_names) - 1)]
            unique = layer if len(set(layer_names)) == len(tensors) else f"{layer}_{index}"
            name = path[-1] if path and isinstance(path[-1], str) else unique
            ports.append(Port(name, str(tensor.dtype), tuple(tensor.shape), alias=unique))
        return ports


def _stateful_layers(layer: Any) -> list[Any]:
    if getattr(layer, "stateful", False):
        return [layer]
    inner = getattr(layer, "layers", None) or [getattr(layer, "layer", None)]
    return [
        found for sublayer in inner if sublayer is not None for found in _stateful_layers(sublayer)
    ]


def _signature_port(name: str, tensor: Any) -> Port:
    shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
    return Port(name, tensor.dtype.name, shape)

"""An ONNX graph under construction. It knows values only by their names."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from arrowshape.errors import import_extra
from arrowshape.models.runtimes.onnx_graph import names_read
from arrowshape.support.arrays import Array, DType

LEAST_OPSET = 14
"""The first in which `Reshape` takes a size of 0 to mean 0."""


class Graph:
    def __init__(self, opset: int) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self.opsets = {"": opset}
        self.ir_version = 0
        """The least that a merged model needs."""
        self.nodes: list[Any] = []
        """Those of the branch or loop that is being built, or else of the whole."""
        self.initializers: list[Any] = []
        self._numbers = itertools.count()
        self._constants: dict[object, str] = {}
        self._made: ChainMap[object, str] = ChainMap()

    def fresh(self, stem: str) -> str:
        return f"{stem}/{next(self._numbers)}"

    def element_type(self, dtype: DType) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(dtype))

    def constant(self, array: Array) -> str:
        content = tuple(array.flat) if array.dtype == object else array.tobytes()
        if (key := (array.dtype, array.shape, content)) not in self._constants:
            self._constants[key] = name = self.fresh("constant")
            self.initializers.append(self.onnx.numpy_helper.from_array(array, name))
        return self._constants[key]

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one output, unless the same one is already in reach."""
        if (key := (operator, inputs, repr(attributes))) not in self._made:
            self._made[key] = self.outputs_of(operator, inputs, 1, **attributes)[0]
        return self._made[key]

    def outputs_of(
        self, operator: str, inputs: Sequence[str], count: int, **attributes: Any
    ) -> list[str]:
        outputs = [self.fresh(operator) for _ in range(count)]
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def alias(self, name: str, new_name: str) -> None:
        self.nodes.append(self.onnx.helper.make_node("Identity", [name], [new_name]))

    def body(
        self, inputs: Iterable[tuple[str, DType]], build: Callable[[], Iterable[tuple[str, DType]]]
    ) -> Any:
        """Make the nodes that `build` adds into a branch or a loop's body."""
        outer = self.nodes, self._made
        self.nodes, self._made = [], self._made.new_child()
        # A body's outputs must be its own, and not the outer graph's.
        outputs = [(self.outputs_of("Identity", [name], 1)[0], dtype) for name, dtype in build()]
        ports = ([self.port(name, dtype) for name, dtype in side] for side in (inputs, outputs))
        body = self._graph(self.fresh("body"), *ports)
        self.nodes, self._made = outer
        return body

    def port(self, name: str, dtype: DType, *shape_and_notes: Any) -> Any:
        make = self.onnx.helper.make_tensor_value_info
        return make(name, self.element_type(dtype), *shape_and_notes or [None])

    def model(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        helper, graph = self.onnx.helper, self._graph("pipeline", inputs, outputs)
        read = {name for node in graph.node for name in names_read(node)}
        opsets = [helper.make_opsetid(*opset) for opset in self.opsets.items()]
        ir_version = max(self.ir_version, helper.find_min_ir_version_for(opsets))
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
        model.graph.initializer.extend(
            initializer for initializer in self.initializers if initializer.name in read
        )
        return model

    def _graph(self, name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        return self.onnx.helper.make_graph(
            needed_for([output.name for output in outputs], self.nodes), name, inputs, outputs
        )


def needed_for(names: Iterable[str], nodes: Sequence[Any]) -> list[Any]:
    wanted, kept = set(names), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted.update(filter(None, names_read(node)))
            kept.append(node)
    return kept[::-1]

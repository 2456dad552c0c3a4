"""What an exported, traced, scripted or frozen PyTorch module keeps in its graph."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from typing import Any

_TRAINING_FLAGS = {"aten::dropout": 2, "aten::feature_dropout": 2, "aten::batch_norm": 5}
"""The place of the argument that says so, in each operator that trains otherwise."""


def is_exported(layer: Any) -> bool:
    return "range_constraints" in vars(layer)


def is_scripted(layer: Any) -> bool:
    return "_c" in vars(layer) or "_actual_script_module" in vars(layer)


def is_training(module: Any) -> bool:
    """An exported module's flag means nothing, and a frozen one has none."""
    waiting = [module]
    while waiting:
        if not is_exported(layer := waiting.pop()):
            if getattr(layer, "training", False):
                return True
            waiting += layer.children()
    return False


def was_captured_training(module: Any) -> bool:
    """Tracing and exporting fix the mode in the graph, where `eval()` no longer reaches it."""
    for layer in filter(is_exported, module.modules()):
        for node in layer.graph.nodes:
            at = _TRAINING_FLAGS.get(getattr(getattr(node.target, "_schema", None), "name", ""))
            if at and node.args[at] is True and _trains(node.target._schema.name, node.args):
                return True
    for graph in _script_graphs(module):
        for name, at in _TRAINING_FLAGS.items():
            for node in graph.findAllNodes(name):
                arguments = [each.toIValue() for each in node.inputs()]
                if arguments[at] is True and _trains(name, arguments):
                    return True
    return False


def frozen_weights(module: Any) -> list[Any]:
    """Freezing turns parameters into constants."""
    if not is_scripted(module) or hasattr(module, "training"):
        return []
    constants = module.graph.findAllNodes("prim::Constant")
    found = (each.output() for each in constants if each.output().type().kind() == "TensorType")
    return [tensor for each in found if (tensor := each.toIValue()).ndim]


def fixed_batch(module: Any) -> int | None:
    """Give the one batch size that a module was exported for, if it has one."""
    if not is_exported(module):
        return None
    given = (each.meta.get("val") for each in module.graph.nodes if each.op == "placeholder")
    size = next((each.shape[0] for each in given if getattr(each, "ndim", 0)), None)
    return size if isinstance(size, int) else None


def _trains(name: str, arguments: Any) -> bool:
    # Dropout at a rate of 0 does nothing.
    return name == "aten::batch_norm" or bool(arguments[1])


def _script_graphs(module: Any) -> Iterator[Any]:
    if is_scripted(module):
        yield from [module.inlined_graph] if hasattr(module, "inlined_graph") else ()
        return
    for child in module.children():
        yield from _script_graphs(child)


def moved(module: Any, device: Any) -> Any:
    """Give a copy on another device."""
    torch = sys.modules["torch"]
    # Old-style weight_norm keeps a computed weight, which deepcopy refuses.
    held = (
        each for layer in module.modules() for each in vars(layer).values() if torch.is_tensor(each)
    )
    computed = {id(each): each.detach().to(device) for each in held if not each.is_leaf}
    twin = copy.deepcopy(module, computed).to(device)
    for original, layer in zip(module.modules(), twin.modules(), strict=True):
        if not is_exported(original):
            continue
        layer.range_constraints = original.range_constraints  # A copy loses this mark.
        # An exported graph names its device, and holds constants that are no buffers.
        for node in layer.graph.nodes:
            node.args, node.kwargs = torch.fx.node.map_aggregate(
                (node.args, node.kwargs),
                lambda each: device if isinstance(each, torch.device) else each,
            )
            if node.op == "get_attr":
                path, _, name = node.target.rpartition(".")
                if torch.is_tensor(constant := vars(owner := layer.get_submodule(path)).get(name)):
                    setattr(owner, name, constant.to(device))
        layer.recompile()
    return twin

"""What an exported, traced, scripted or frozen PyTorch module keeps in its graph."""

from __future__ import annotations

import copy
import hashlib
import sys
from collections.abc import Iterator
from functools import partial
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
            index = _TRAINING_FLAGS.get(getattr(getattr(node.target, "_schema", None), "name", ""))
            if index and node.args[index] is True and _trains(node.target._schema.name, node.args):
                return True
    for graph in _script_graphs(module):
        for name, index in _TRAINING_FLAGS.items():
            for node in graph.findAllNodes(name):
                arguments = [argument.toIValue() for argument in node.inputs()]
                if arguments[index] is True and _trains(name, arguments):
                    return True
    return False


def frozen_weights(module: Any) -> list[Any]:
    """Freezing turns parameters into constants."""
    if not is_scripted(module) or hasattr(module, "training"):
        return []
    constants = module.graph.findAllNodes("prim::Constant")
    found = (
        constant.output()
        for constant in constants
        if constant.output().type().kind() == "TensorType"
    )
    return [tensor for value in found if (tensor := value.toIValue()).ndim]


def fixed_batch(module: Any) -> int | None:
    """Give the one batch size that a module was exported for, if it has one."""
    if not is_exported(module):
        return None
    given = (node.meta.get("val") for node in module.graph.nodes if node.op == "placeholder")
    size = next((tensor.shape[0] for tensor in given if getattr(tensor, "ndim", 0)), None)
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
        value
        for layer in module.modules()
        for value in vars(layer).values()
        if torch.is_tensor(value)
    )
    computed = {id(tensor): tensor.detach().to(device) for tensor in held if not tensor.is_leaf}
    twin = copy.deepcopy(module, computed).to(device)
    for original, layer in zip(module.modules(), twin.modules(), strict=True):
        if not is_exported(original):
            continue
        layer.range_constraints = original.range_constraints  # A copy loses this mark.
        # An exported graph names its device, and holds constants that are no buffers.
        for node in layer.graph.nodes:
            node.args, node.kwargs = torch.fx.node.map_aggregate(
                (node.args, node.kwargs),
                lambda argument: device if isinstance(argument, torch.device) else argument,
            )
            if node.op == "get_attr":
                path, _, name = node.target.rpartition(".")
                if torch.is_tensor(constant := vars(owner := layer.get_submodule(path)).get(name)):
                    setattr(owner, name, constant.to(device))
        layer.recompile()
    return twin


def module_behind(model: Any) -> Any:
    """Give the module that a model is, or that it is a method of, or else `None`."""
    while isinstance(model, partial):
        model = model.func
    owner, torch = getattr(model, "__self__", model), sys.modules.get("torch")
    return owner if torch and isinstance(owner, torch.nn.Module) else None


def weights_digest(module: Any) -> str:
    """It is the same on any device."""
    torch, whole = sys.modules["torch"], hashlib.sha256()
    for name, value in (*module.state_dict().items(), ("", frozen_weights(module))):
        for tensor in _tensors_in(value):
            dense = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
            whole.update(repr((name, dense.dtype, dense.shape)).encode())
            whole.update(dense.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy())
    return whole.hexdigest()


def weights_signature(module: Any) -> object:
    """Give what is quick to read, and changes when an optimiser or `load_state_dict` writes."""
    return [
        (parameter.data_ptr(), parameter.is_inference() or parameter._version)
        for parameter in module.parameters()
        if not parameter.is_sparse
    ]


def _tensors_in(value: Any) -> Iterator[Any]:
    """A quantised layer keeps its weights in a tuple."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from _tensors_in(item)
    elif isinstance(value, sys.modules["torch"].Tensor) and not value.is_meta:
        yield value

"""Tell one set of a PyTorch module's weights from another."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from arrowshape.models.runtimes import torch_forms


def module_behind(model: Any) -> Any:
    """Give the module that a model is, or that it is a method of, or else `None`."""
    while isinstance(model, partial):
        model = model.func
    owner, torch = getattr(model, "__self__", model), sys.modules.get("torch")
    return owner if torch and isinstance(owner, torch.nn.Module) else None


def weights_digest(module: Any) -> str:
    """It is the same on any device."""
    torch, whole = sys.modules["torch"], hashlib.sha256()
    for name, value in (*module.state_dict().items(), ("", torch_forms.frozen_weights(module))):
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

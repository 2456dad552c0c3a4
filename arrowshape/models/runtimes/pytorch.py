"""PyTorch modules.

A module is a function that takes tensors, so its ports are found as a function's are. On a GPU a
call has three parts: `sent` uploads on a stream of its own, `results` runs the module and starts
the download, and `received` waits for that. Only the second holds the lock, so one call's copies
overlap another's work.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, cast

import numpy as np

from arrowshape.errors import TensorError, import_extra
from arrowshape.models.runtimes import torch_forms
from arrowshape.models.runtimes.casting import AS_NEEDED, PIXEL_TYPES, Casting
from arrowshape.models.runtimes.devices import gpu_number
from arrowshape.models.runtimes.functions import ByRow, Function, converted
from arrowshape.models.runtimes.ports import Columns, Feeds, Port
from arrowshape.models.runtimes.uneven import own_copy
from arrowshape.support import torch_state
from arrowshape.support.arrays import Array, DType
from arrowshape.support.threads import Lasting
from arrowshape.types.shapes import Shape

_MPS_THREAD = Lasting()
"""MPS aborts if two threads use it, so all of its models share one."""


class TorchModule(Function):
    is_trusted_when_stated = False

    def __init__(self, reference: Callable[[], Any], device: str | None = None) -> None:
        self._torch = torch = import_extra("torch", "torch")
        module = reference()
        if torch_forms.was_captured_training(module):
            raise TensorError(
                "The PyTorch module was traced or exported in training mode, where dropout is "
                "random and batch normalisation mixes rows. Do that again after module.eval()."
            )
        frozen = torch_forms.frozen_weights(module)
        own = [tensor.device for tensor in (*_tensors(module), *frozen)]
        self._device = _found(torch, device) if device else next(iter(own), torch.device("cpu"))
        if device and set(own) - {self._device}:
            if frozen:
                raise TensorError(f"A frozen module cannot move. Load it onto {device} instead.")
            module = torch_forms.moved(module, self._device)
            reference = lambda: module  # noqa: E731
        super().__init__(reference)
        self.is_accelerated = self._device.type != "cpu"
        self.writes_inputs = not self.is_accelerated
        self._uploads = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None
        if self._device.type == "mps":
            self.device_threads, self.most_calls = _MPS_THREAD, 1
        elif self.is_accelerated:
            self.device_threads = Lasting()
        # The first layer's weights say what it takes, and a vector before them may be wider.
        floats = [tensor for tensor in (*_tensors(module), *frozen) if tensor.is_floating_point()]
        floats.sort(key=lambda tensor: tensor.ndim < 2)
        self._float_type = floats[0].dtype if floats else torch.float32
        # A module of buffers alone is tried on the column's own type first.
        has_parameters = any(
            tensor.is_floating_point() for tensor in (*module.parameters(), *frozen)
        )
        self._has_weights = has_parameters or self._float_type in (torch.float16, torch.bfloat16)
        self._has_float_buffers = bool(floats)
        layers = list(module.modules())
        self._looks_up = any(isinstance(layer, torch.nn.Embedding) for layer in layers)
        self._fixed_batch = torch_forms.fixed_batch(module)
        self._is_time_major = isinstance(module, torch.nn.RNNBase) and not module.batch_first
        self.always_batched = all(getattr(layer, "batch_first", True) for layer in layers)
        self.mixes_rows = any(".quantized.dynamic" in type(layer).__module__ for layer in layers)

    def allocate(self, count: int, dtype: DType) -> Array | None:
        if self._uploads is None:
            return None
        torch = self._torch
        with self._on_its_gpu():
            pinned = torch.empty(
                count * dtype.itemsize, dtype=torch.uint8, device="cpu", pin_memory=True
            )
        return cast(Array, pinned.numpy().view(dtype))

    def sent(self, feeds: Feeds) -> Feeds:
        torch = self._torch
        given = {
            name: torch.from_numpy(np.require(array, requirements=["C", "W"]))
            for name, array in feeds.items()
        }
        if self._uploads is None:
            return given
        with self._on_its_gpu():
            with torch.cuda.stream(self._uploads):
                given = {
                    name: tensor.to(self._device, non_blocking=True)
                    for name, tensor in given.items()
                }
            self._uploads.synchronize()
            for tensor in given.values():
                tensor.record_stream(torch.cuda.current_stream(self._device))
        return given

    def results(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        def converted(tensor: Any) -> Any:
            tensor = (
                tensor.to(self._device) if self.is_accelerated and self._uploads is None else tensor
            )
            return (
                tensor.to(self._float_type)
                if self._has_weights and tensor.is_floating_point()
                else tensor
            )

        with self._torch.no_grad(), self._on_its_gpu():
            return super().results({name: converted(tensor) for name, tensor in feeds.items()})

    def received(self, results: Sequence[Any]) -> Sequence[object]:
        def finished(result: Any) -> Any:
            if isinstance(result, ByRow):
                return own_copy([*map(finished, result)])
            tensor, is_copied = result
            if is_copied is None:
                return tensor.numpy()
            is_copied.synchronize()
            return tensor.numpy().copy()  # Pinned memory is scarce, and a column would hold it.

        return [*map(finished, results)]

    def _on_its_gpu(self) -> AbstractContextManager[object]:
        """Otherwise streams, events and pinned memory would open a context on the first GPU."""
        return nullcontext() if self._uploads is None else self._torch.cuda.device(self._device)

    def _readings(self, columns: Columns, cast: Casting, can_try: bool) -> list[Columns]:
        """Integers go as they are, or as indices, or last as floats."""
        own_types = {self._torch.float16: np.float16, self._torch.float64: np.float64}
        floats = own_types.get(self._float_type, np.float32)
        takes_own_floats = self._has_weights or (self._has_float_buffers and not can_try)
        as_floats = {"f": floats} if takes_own_floats else {}
        as_they_are = converted(columns, as_floats)
        as_indices = converted(columns, as_floats | dict.fromkeys("iu", np.int64))
        all_floats = converted(columns, dict.fromkeys("fiub", floats))
        if cast is True:
            return [all_floats]
        if cast is False:
            return [as_they_are, as_indices, converted(columns, {"f": floats})]
        dtypes = {dtype for dtype, _ in columns.values()}
        if not can_try and self._looks_up and np.dtype(np.uint8) not in dtypes:
            return [as_indices]
        may_convert = cast == AS_NEEDED or dtypes.isdisjoint(PIXEL_TYPES)
        if not can_try and self._has_weights and may_convert:
            return [converted(columns, as_floats | {"u": floats})]
        return [as_they_are, as_indices, all_floats]

    def _port(self, name: str, dtype: DType, shape: Shape) -> Port:
        if dtype.kind == "O":
            raise TensorError("PyTorch has no tensors of strings. Tokenise the column first.")
        if self._is_time_major and len(shape) == 2:
            return Port(name, dtype.name, (shape[0], None, shape[1]), ("", "batch", ""), True)
        port = replace(super()._port(name, dtype, shape), shape=(self._fixed_batch, *shape))
        return port if self.always_batched else Port(name, port.type_name, port.shape)

    def _is_tuple(self, result: Any) -> bool:
        return isinstance(result, tuple | list)

    def _is_output(self, value: Any) -> bool:
        return all(map(self._torch.is_tensor, value if isinstance(value, ByRow) else [value]))

    def _unwrapped(self, value: Any) -> Any:
        """Start a copy to the CPU, ahead of the next call's work, which may reuse `value`."""
        torch = self._torch
        if isinstance(value, ByRow):
            return ByRow(map(self._unwrapped, value))
        value = value.detach().float() if value.dtype == torch.bfloat16 else value.detach()
        if not value.is_cuda:
            return value.to("cpu", copy=True), None
        with torch.cuda.device(value.device):
            copied, is_copied = value.to("cpu", non_blocking=True), torch.cuda.Event(blocking=True)
            is_copied.record(torch.cuda.current_stream(value.device))
        return copied, is_copied


def module_state(module: Any, device: str | None) -> tuple[Any, ...]:
    """Refuse a module that is training, and give what its ports may depend on."""
    if torch_forms.is_training(module):
        raise TensorError(
            "The PyTorch module is in training mode, where dropout is random and batch "
            "normalisation mixes rows. Call module.eval() first."
        )
    tensors = list(_tensors(module))
    device = device and str(_found(sys.modules["torch"], device))  # "cuda" is the current GPU.
    state = (
        [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors],
        torch_state.autocasts(),
    )
    # A copy on another device must follow the weights. A write to `.data` shows only in their sum.
    changes = [
        (
            tensor.data_ptr(),
            tensor.is_inference() or tensor._version,
            repr(tensor.detach().sum().item()),
        )
        for tensor in tensors
        if device and device != str(tensor.device) and not tensor.is_meta
    ]
    return *state, device, changes


def _tensors(module: Any) -> Iterator[Any]:
    return itertools.chain(module.parameters(), module.buffers())


def _found(torch: Any, device: str) -> Any:
    if device == "cpu":
        return torch.device("cpu")
    count, number = torch.cuda.device_count(), gpu_number(device)
    if not torch.cuda.is_available() or (number or 0) >= count:
        raise TensorError(
            f"device={device!r} is not there: PyTorch sees {count} GPUs. Check the driver, "
            'CUDA_VISIBLE_DEVICES and that PyTorch is a CUDA build, or pass device="cpu".'
        )
    return torch.device("cuda", torch.cuda.current_device() if number is None else number)

"""PyTorch's modes, devices and streams belong to a thread, so they are carried to a model's."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TypeVar

Value = TypeVar("Value")


def autocasts() -> tuple[tuple[str, object], ...]:
    """Give this thread's autocast types, by device. This never imports PyTorch."""
    torch = sys.modules.get("torch")
    if not hasattr(torch, "get_autocast_dtype") or torch is None:
        return ()
    enabled = (
        device for device in ("cpu", "cuda", "mps", "xpu") if torch.is_autocast_enabled(device)
    )
    return tuple((device, torch.get_autocast_dtype(device)) for device in enabled)


def captured() -> Callable[[], AbstractContextManager[object]]:
    """Give a context in which another thread has this one's state."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "cuda"):
        return nullcontext
    types, has_gradients = autocasts(), torch.is_grad_enabled()
    is_inference = torch.is_inference_mode_enabled()
    default_device = torch.empty(0).device  # PyTorch 2.5's own getter misses a `with` block.
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    gpu = torch.cuda.current_device() if gpus else None
    streams = [
        current
        for index in gpus
        if (current := torch.cuda.current_stream(index)) != torch.cuda.default_stream(index)
    ]

    @contextmanager
    def entered() -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(is_inference))
            stack.enter_context(torch.set_grad_enabled(has_gradients))
            if default_device.type != "cpu":
                stack.enter_context(default_device)
            for device, dtype in types:
                stack.enter_context(torch.autocast(device, dtype))
            for stream in streams:
                # Leaving a stream sets the earlier device, and would open a context on it.
                stack.enter_context(torch.cuda.device(stream.device))
                stack.enter_context(torch.cuda.stream(stream))
            if gpu is not None:
                stack.enter_context(torch.cuda.device(gpu))
            yield

    return entered


def carried(work: Callable[[], Value]) -> Callable[[], Value]:
    state = captured()

    def run() -> Value:
        with state():
            return work()

    return run

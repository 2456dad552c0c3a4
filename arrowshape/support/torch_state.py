"""PyTorch's autocast, gradient mode and current device belong to a thread. They are carried."""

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
    enabled = (each for each in ("cpu", "cuda", "mps", "xpu") if torch.is_autocast_enabled(each))
    return tuple((device, torch.get_autocast_dtype(device)) for device in enabled)


def captured() -> Callable[[], AbstractContextManager[object]]:
    """Give a context in which another thread has this one's state."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "cuda"):
        return nullcontext
    types, has_gradients = autocasts(), torch.is_grad_enabled()
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None

    @contextmanager
    def entered() -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(has_gradients))
            for device, dtype in types:
                stack.enter_context(torch.autocast(device, dtype))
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

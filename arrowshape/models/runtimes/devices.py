"""Name a device, and tell when its memory has run out."""

from __future__ import annotations

import re

from arrowshape.errors import TensorError, quoted

_DEVICE = re.compile(r"cpu|cuda(:[0-9]{1,4})?")
_OUT_OF_MEMORY = re.compile(
    r"^OutOfMemory|^ResourceExhausted|out of memory|failed to allocate|ALLOC_FAILED|can't allocate"
    r"|is smaller than requested bytes",
    re.IGNORECASE,
)


def parse_device(value: object, what: str) -> str:
    """Take a name, or a `torch.device`."""
    name = str(value).strip().lower()
    if not _DEVICE.fullmatch(name):
        raise TensorError(f'{what} must be "cpu", "cuda" or such as "cuda:1", not {quoted(value)}.')
    return name


def gpu_number(device: str) -> int | None:
    return int(device[5:]) if ":" in device else None


def is_out_of_memory(error: BaseException) -> bool:
    """Each runtime says so in its own way."""
    return isinstance(error, MemoryError) or bool(
        _OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}")
    )

"""Compile kernels when they are first needed, and call them.

A kernel is a Python function that writes LLVM code with a `Builder`. It compiles in some tens of
milliseconds, so the caller's own thread does that, and nothing is kept on disk. llvmlite is only
imported then, so small jobs never pay for it.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Self

import numpy as np

from arrowshape.support.arrays import Array
from arrowshape.support.caches import Recent
from arrowshape.support.threads import wait_at_fork


def wants_kernel(repays: bool) -> bool:
    """Decide between NumPy and a kernel, for work that may or may not repay compiling."""
    choice = os.environ.get("ARROWSHAPE_KERNELS") or "auto"
    return repays if choice == "auto" else choice != "numpy"


class Address(int):
    """An array's address, found once for many calls. It keeps the array alive."""

    array: Array

    def __new__(cls, array: Array) -> Self:
        address = super().__new__(cls, _address_of(array))
        address.array = array
        return address


class Kernel:
    """Machine code that runs without the GIL. It checks no bounds, so its caller must."""

    def __init__(self, engine: object, address: int) -> None:
        self._engine = engine  # It owns the code.
        self._function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address)

    def __call__(self, *arguments: int | Array) -> int:
        """An array is passed as its address."""
        numbers = [
            _address_of(argument) if isinstance(argument, np.ndarray) else argument
            for argument in arguments
        ]
        return int(self._function((ctypes.c_int64 * len(numbers))(*numbers)))


_kernels = Recent[Kernel](512)
_compiling = threading.RLock()
wait_at_fork(_compiling)


def compiled(emit: Callable[..., object], *recipe: Hashable) -> Kernel:
    """Give the kernel that `emit(builder, *recipe)` writes. It may return the kernel's result."""

    def make() -> Kernel:
        from arrowshape.kernels.builder import Builder

        builder = Builder()
        return Kernel(*builder.finished(emit(builder, *recipe)))

    if kernel := _kernels.find((emit, recipe)):
        return kernel
    with _compiling:  # Polars' threads all ask at once, and one compilation serves them all.
        return _kernels.get((emit, recipe), make)


@cache
def converts_halves() -> bool:
    """Tell whether this processor has instructions to convert float16."""
    with _compiling:  # A fork in the middle of an import would leave the child waiting for it.
        from arrowshape.kernels import builder

        return builder.converts_halves()


def _address_of(array: Array) -> int:
    """Where it can, this avoids `array.ctypes`, which is slow and holds the GIL meanwhile."""
    if array.flags.carray and array.size:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return array.ctypes.data

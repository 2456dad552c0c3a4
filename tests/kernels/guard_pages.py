"""Buffers that lie against pages which can be neither read nor written.

Kernels check no bounds. On such buffers, one byte too far ends the process.
"""

import ctypes
import mmap
import os
import threading

import numpy as np

from arrowshape.kernels.compiling import Address, Kernel

_PAGE = mmap.PAGESIZE
_NO_ACCESS_ON_WINDOWS = 1


def _forbid(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(_PAGE)
    if os.name == "nt":
        before = ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(*page, _NO_ACCESS_ON_WINDOWS, before)
    else:
        assert ctypes.CDLL(None).mprotect(*page, 0) == 0


def guarded(array, side):
    """Copy an array, with its strides, so that its "start" or its "end" touches such a page."""
    low, high = np.lib.array_utils.byte_bounds(array) if array.size else (0, 0)
    room = -(-(high - low) // _PAGE) * _PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE), np.uint8)
    _forbid(memory.ctypes.data)
    _forbid(memory.ctypes.data + _PAGE + room)
    start = _PAGE + (0 if side == "start" else room - (high - low))
    first_value = start + (array.ctypes.data - low if array.size else 0)
    copy = np.ndarray(array.shape, array.dtype, memory, first_value, array.strides)
    if array.size:
        ctypes.memmove(memory.ctypes.data + start, low, high - low)
    return copy


def guard_kernels(monkeypatch):
    """Run each call twice, with all of its arrays guarded at one end and then at the other.

    Give a list that gains a kernel for each call.
    """
    call, lock = Kernel.__call__, threading.Lock()

    def guarded_call(kernel, *arguments):
        given = [value.array if isinstance(value, Address) else value for value in arguments]
        with lock:  # Threads write parts of one output, and each copies all of it back.
            for side in ("start", "end"):
                copies = [
                    guarded(value, side) if isinstance(value, np.ndarray) else value
                    for value in given
                ]
                before = [np.asarray(copy).tobytes() for copy in copies]
                result = call(kernel, *copies)
            for value, copy, old_bytes in zip(given, copies, before, strict=True):
                if np.asarray(copy).tobytes() != old_bytes:
                    value[...] = copy
            calls.append(kernel)
        return result

    calls = []
    monkeypatch.setenv("ARROWSHAPE_KERNELS", "compiled")
    monkeypatch.setattr(Kernel, "__call__", guarded_call)
    return calls

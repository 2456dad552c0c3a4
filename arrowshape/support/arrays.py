"""Short names for NumPy's types, and advice to the system on large arrays."""

from __future__ import annotations

import ctypes
import mmap
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

Scalar: TypeAlias = np.generic | float


_HUGE_PAGE_BYTES = 1 << 21
_LEAST_BYTES = 1 << 24


def use_huge_pages(address: int, nbytes: int) -> None:
    """Ask Linux for huge pages, which are quicker to fault in. A refusal changes nothing."""
    if sys.platform == "linux" and nbytes >= _LEAST_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        start = address + -address % _HUGE_PAGE_BYTES
        length = (address + nbytes - start) // _HUGE_PAGE_BYTES * _HUGE_PAGE_BYTES
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE
        )

"""Ask Linux for huge pages, as NumPy does for its own arrays and Arrow's pool does not.

With pages of 4 kB, the first write to a large output takes longer than the copy that fills it.
"""

from __future__ import annotations

import ctypes
import mmap
import sys

_HUGE_PAGE_BYTES = 1 << 21
_LEAST_BYTES = 1 << 24


def use_huge_pages(address: int, nbytes: int) -> None:
    """It is only advice, so a system that refuses it changes nothing."""
    if sys.platform == "linux" and nbytes >= _LEAST_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        start = address + -address % _HUGE_PAGE_BYTES
        length = (address + nbytes - start) // _HUGE_PAGE_BYTES * _HUGE_PAGE_BYTES
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE
        )

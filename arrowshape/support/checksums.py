"""The fastest CRC-32 at hand."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import cast


@cache
def crc32() -> Callable[[memoryview, int], int]:
    with suppress(ImportError):  # It has no wheel for every platform.
        import imagecodecs

        if imagecodecs.ZLIBNG.available:
            return cast("Callable[[memoryview, int], int]", imagecodecs.zlibng_crc32)
    return zlib.crc32

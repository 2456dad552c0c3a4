"""Which file some bytes were read from, so that an error can name it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress

_recent: deque[tuple[int, str, Callable[[], bytes]]] = deque(maxlen=1 << 15)


def note(path: str, size: int, read: Callable[[], bytes]) -> None:
    _recent.append((size, path, read))


def path_of(data: bytes) -> str | None:
    """Find a file that this process lately scanned, and that holds just these bytes."""
    for size, path, read in reversed(_recent.copy()):
        with suppress(OSError):
            if size == len(data) and read() == data:
                return path
    return None

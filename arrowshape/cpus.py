"""The processors: how many threads a kernel or a model may use, and their cache."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import polars as pl

_allowed: ContextVar[int | None] = ContextVar("allowed_threads", default=None)


def assigned_limit() -> int | None:
    """Give the limit that was set here, if any. Unlike asking Polars, this starts no threads."""
    return _allowed.get()


def thread_limit() -> int:
    return _allowed.get() or pl.thread_pool_size()


@contextmanager
def limited_to(threads: int | None) -> Iterator[None]:
    """`None` keeps the present limit."""
    token = _allowed.set(threads or _allowed.get())
    try:
        yield
    finally:
        _allowed.reset(token)


@cache
def has_small_cache() -> bool:
    """Tell whether a core has under 1 MiB of second-level cache. Only Linux is asked."""
    with suppress(OSError, ValueError):
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.rstrip("K\n")) < 1024
    return False

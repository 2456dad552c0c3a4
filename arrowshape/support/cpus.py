"""How many threads a kernel or a model may use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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

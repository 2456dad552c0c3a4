"""How many threads a kernel or a model may use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import polars as pl

from arrowshape.support import batching, threads

_allowed: ContextVar[int | None] = ContextVar("allowed_threads", default=None)


def assigned_limit() -> int | None:
    """Give the limit that was set here, if any. Unlike asking Polars, this starts no threads."""
    return _allowed.get()


def thread_limit() -> int:
    return _allowed.get() or pl.thread_pool_size()


def in_parallel(work: Callable[[int, int], bool], count: int, nbytes: int) -> bool:
    """Share work that touches `nbytes` among the threads that are free, as `threads.split` does.

    It is for work that the executor cannot cut by rows: the parts of one long row, or an aggregate.
    """
    shares = nbytes // batching.SHARED_BYTES
    if shares < 2:  # Asking Polars for its limit starts its threads, which small work should not.
        return work(0, count)
    limit = thread_limit()
    return threads.split(work, count, limit, min(shares, 4 * limit))


@contextmanager
def limited_to(count: int | None) -> Iterator[None]:
    """`None` keeps the present limit."""
    token = _allowed.set(count or _allowed.get())
    try:
        yield
    finally:
        _allowed.reset(token)

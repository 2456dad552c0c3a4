"""Share a range of work among threads of our own.

Numba's `parallel=True` can abort when several threads enter it, as Polars' threads would.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from queue import Empty, SimpleQueue

_PARTS_PER_THREAD = 4


def split(work: Callable[[int, int], bool], count: int, threads: int) -> bool:
    """Call `work(first, last)` over parts of `range(count)`; tell whether any returned true.

    The caller works too, and never waits for a helper to start, so calls may nest.
    """
    threads = min(threads, count)
    if threads <= 1:
        return work(0, count)
    total = min(count, threads * _PARTS_PER_THREAD)
    parts: SimpleQueue[int] = SimpleQueue()
    for part in range(total):
        parts.put(part)

    def drain() -> bool:
        result = False
        while True:
            try:
                part = parts.get_nowait()
            except Empty:
                return result
            result |= work(count * part // total, count * (part + 1) // total)

    helpers = []
    with suppress(RuntimeError):  # Pools take no work while the interpreter shuts down.
        for _ in range(threads - 1):
            helpers.append(_pool().submit(drain))
    try:
        result = drain()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    return any([result, *(helper.result() for helper in started)])


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, (os.cpu_count() or 1) - 1), "arrowshape")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # Threads do not survive a fork.

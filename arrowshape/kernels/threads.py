"""Share a range of work among threads of our own.

Numba's `parallel=True` can abort when several threads enter it, as Polars' threads would.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache


def for_each(work: Callable[[int], object], count: int, threads: int) -> None:
    """Call `work` on each of `range(count)`, handing them out one at a time."""

    def run(first: int, last: int) -> bool:
        for index in range(first, last):
            work(index)
        return False

    split(run, count, threads, parts_per_thread=count)


def split(
    work: Callable[[int, int], bool], count: int, threads: int, parts_per_thread: int = 4
) -> bool:
    """Call `work(first, last)` over parts of `range(count)`; tell whether any returned true.

    The caller works too, and never waits for a helper to start, so calls may nest.
    """
    threads = min(threads, count)
    if threads <= 1:
        return work(0, count)
    total = min(count, threads * parts_per_thread)
    waiting = deque(range(total))

    def drain() -> bool:
        result = False
        while True:
            try:
                part = waiting.popleft()
            except IndexError:
                return result
            try:
                result |= work(count * part // total, count * (part + 1) // total)
            except BaseException:
                waiting.clear()  # An error or Ctrl-C stops the other threads too.
                raise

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

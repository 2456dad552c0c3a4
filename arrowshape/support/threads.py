"""One pool of threads, which keeps to one limit together with the threads that call it.

Numba's `parallel=True` can abort when several threads enter it, as Polars' threads would.
"""

from __future__ import annotations

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial
from typing import NamedTuple, TypeVar

Value = TypeVar("Value")

CHECK_SECONDS = 0.05
_IDLE_SECONDS = 0.5
"""A thread ends after this long without work, and frees its buffers."""


class _Task(NamedTuple):
    run: Callable[[], None]
    limit: int


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.working: set[int] = set()
        """The callers that are at work themselves, by thread, and ours, by their inboxes."""
        self.own_threads: set[int] = set()
        self.waiting: deque[_Task] = deque()
        self._idle: list[queue.SimpleQueue[_Task]] = []

    def dispatch(self) -> None:
        """Start waiting tasks, for as long as the limit leaves room."""
        while True:
            with self.lock:
                if not self.waiting or len(self.working) >= self.waiting[0].limit:
                    return
                is_new = not self._idle
                inbox = queue.SimpleQueue() if is_new else self._idle.pop()
                self.working.add(id(inbox))
                inbox.put(self.waiting.popleft())
            if is_new:
                thread = threading.Thread(None, self._serve, "arrowshape", [inbox], daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # The interpreter is shutting down.
                    self.working.discard(id(inbox))
                    inbox.get().run()

    def _serve(self, inbox: queue.SimpleQueue[_Task]) -> None:
        self.own_threads.add(threading.get_ident())
        while True:
            try:
                inbox.get(timeout=_IDLE_SECONDS).run()
            except queue.Empty:
                with self.lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        self.own_threads.discard(threading.get_ident())
                        return
                continue
            with self.lock:
                if self.waiting and len(self.working) <= self.waiting[0].limit:
                    inbox.put(self.waiting.popleft())
                else:
                    self.working.discard(id(inbox))
                    self._idle.append(inbox)


_pool = _Pool()


def submit(work: Callable[[], Value], limit: int) -> Future[Value]:
    """Run `work` in the caller's context, in its turn, once fewer than `limit` threads work.

    With a limit of 0, the caller does it at once.
    """
    future, context = Future[Value](), copy_context()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(work))
            except BaseException as error:
                future.set_exception(error)

    if limit:
        _pool.waiting.append(_Task(run, limit))
        _pool.dispatch()
    else:
        future.set_result(work())
    return future


def awaited(future: Future[Value]) -> Value:
    """Wait in short spells: once Polars is imported, Ctrl-C does not end a wait without a limit."""
    while not future.done():
        wait([future], CHECK_SECONDS)
    return future.result()


def abandon(futures: Iterable[Future[Value]]) -> None:
    """Cancel what has not started, and wait for the rest."""
    for started in [future for future in futures if not future.cancel()]:
        started.exception()


def at_work() -> int:
    return max(1, len(_pool.working))


def split(
    work: Callable[[int, int], bool],
    count: int,
    threads: int,
    parts: int,
    check: Callable[[], None] | None = None,
) -> bool:
    """Call `work(first, last)` over parts of `range(count)`; tell whether any returned true.

    The caller works too, and never waits for a helper to start, so calls may nest. It calls
    `check` before each part of its own. Of several errors, the first part's is raised.
    """
    pool, caller = _pool, threading.get_ident()
    is_nested = caller in pool.working or caller in pool.own_threads
    free = threads - len(pool.working) - (not is_nested)
    # One helper waits even if none is free now, to share the last parts once other callers leave.
    total = min(count, parts)
    wanted = min(total - 1, threads - 1, max(free, not is_nested))
    if wanted < 1 and check is None:
        return work(0, count)
    waiting, results = deque(range(total)), set[bool]()
    errors: dict[int, BaseException] = {}

    def drain(is_helper: bool) -> None:
        while not (is_helper and len(pool.working) > threads):
            if check and not is_helper:
                check()
            try:
                part = waiting.popleft()
            except IndexError:
                return
            try:
                results.add(work(count * part // total, count * (part + 1) // total))
            except BaseException as error:
                waiting.clear()
                errors[part] = error

    helpers: list[Future[None]] = []
    try:
        if not is_nested:
            pool.working.add(caller)
        helpers.extend(submit(partial(drain, True), threads) for _ in range(wanted))
        drain(False)
    finally:
        waiting.clear()  # Ctrl-C stops the other threads too.
        abandon(helpers)
        if not is_nested:
            pool.working.discard(caller)
            pool.dispatch()
    if errors:
        raise errors[min(errors)]
    return any(results)


def _in_child() -> None:
    global _pool
    _pool = _Pool()  # Threads do not survive a fork.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)

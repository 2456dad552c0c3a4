"""One pool of threads, which keeps to one limit together with the threads that call it.

Polars already calls us from as many threads as there are cores. So a caller of `split` counts as a
worker and does parts of its own work, and helpers start only while fewer than the limit are busy. A
caller never waits for a helper to start, so calls may nest without deadlock.
"""

from __future__ import annotations

import os
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial
from typing import NamedTuple, TypeVar

Value = TypeVar("Value")

Check = Callable[[], None]
"""Raises if the work is to stop."""
CHECK_SECONDS = 0.05
_IDLE_SECONDS = 0.5
"""A thread ends after this long without work, and frees its buffers."""


class _Task(NamedTuple):
    run: Callable[[], None]
    limit: int | None
    """It starts once fewer threads than this are at work. With `None`, it is not counted."""


class _ThreadPool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.working: set[int] = set()
        """The callers that are at work themselves, by thread, and ours, by their inboxes."""
        self.own_threads: set[int] = set()
        """Those of ours that are at work."""
        self.waiting: deque[_Task] = deque()
        self._idle: list[queue.SimpleQueue[_Task]] = []

    def dispatch(self, uncounted: _Task | None = None) -> None:
        """Start a task that need not wait, and any others for which the limit leaves room."""
        while True:
            with self.lock:
                if not (task := uncounted or self._next()):
                    return
                is_new, uncounted = not self._idle, None
                inbox = queue.SimpleQueue() if is_new else self._idle.pop()
                self._hand_over(task, inbox)
            if is_new:
                thread = threading.Thread(None, self._serve, "arrowshape", [inbox], daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # The interpreter is shutting down.
                    self.working.discard(id(inbox))
                    inbox.get().run()

    def _next(self) -> _Task | None:
        has_room = self.waiting and len(self.working) < (self.waiting[0].limit or 0)
        return self.waiting.popleft() if has_room else None

    def _hand_over(self, task: _Task, inbox: queue.SimpleQueue[_Task]) -> None:
        if task.limit:
            self.working.add(id(inbox))
        inbox.put(task)

    def _serve(self, inbox: queue.SimpleQueue[_Task]) -> None:
        thread = threading.get_ident()
        while True:
            try:
                task: _Task | None = inbox.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with self.lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        return
                continue
            assert task is not None
            if task.limit:
                self.own_threads.add(thread)
            task.run()
            self.own_threads.discard(thread)
            with self.lock:
                self.working.discard(id(inbox))
                if task := self._next():
                    self._hand_over(task, inbox)
                else:
                    self._idle.append(inbox)


_pool = _ThreadPool()


def submit(work: Callable[[], Value], limit: int | None) -> Future[Value]:
    """Run `work` in the caller's context, in order, once fewer than `limit` threads work.

    With a limit of 0, the caller does it at once. `None` is for work that mostly waits, on a disk
    or a device: it starts at once, and is not counted.
    """
    future, run = deferred(work)
    if limit is None:
        _pool.dispatch(_Task(run, None))
    elif limit:
        _pool.waiting.append(_Task(run, limit))
        _pool.dispatch()
    else:
        future.set_result(work())
    return future


def deferred(work: Callable[[], Value]) -> tuple[Future[Value], Callable[[], None]]:
    """Give the future of some work, and what another thread calls to do it."""
    future, context = Future[Value](), copy_context()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(work))
            except BaseException as error:
                future.set_exception(error)

    return future, run


def read_ahead(
    works: Iterable[Callable[[], Value]],
    count: int,
    limit: int | None = None,
    check: Check | None = None,
    stop: Callable[[BaseException], None] | None = None,
) -> Generator[Value, None, None]:
    """Give the results in order, with `count` more under way. `stop` hurries those to their end."""
    pending: deque[Future[Value]] = deque()
    try:
        for work in works:
            pending.append(submit(work, limit if count else 0))
            if len(pending) > count:
                awaited(pending[0], check)
                yield pending.popleft().result()
        while pending:
            awaited(pending[0], check)
            yield pending.popleft().result()
    except BaseException as error:
        if stop:
            stop(error)
        raise
    finally:
        abandon(pending)


def awaited(future: Future[Value], check: Check | None = None) -> Value:
    """Wait in short spells: once Polars is imported, Ctrl-C does not end a wait without a limit."""
    while not future.done():
        if check:
            check()
        wait([future], CHECK_SECONDS)
    return future.result()


def abandon(futures: Iterable[Future[Value]]) -> None:
    """Cancel what has not started, and wait for the rest."""
    for started in [future for future in futures if not future.cancel()]:
        started.exception()


class Lasting:
    """Threads that live as long as this does, since cuDNN leaks a thread's plans when it ends."""

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        weakref.finalize(self, self._inbox.put, None).atexit = False

    def run(self, work: Callable[[], Value], count: int) -> Value:
        """Wait for work, on one of `count` threads."""
        if threading.current_thread() in self._threads:
            return work()
        with self._lock:
            while len(self._threads) < count:
                self._threads.append(
                    threading.Thread(None, _serve, "arrowshape-device", [self._inbox], daemon=True)
                )
                self._threads[-1].start()
        future, run = deferred(work)
        self._inbox.put(run)
        try:
            return awaited(future)
        finally:
            abandon([future])


def _serve(inbox: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    while run := inbox.get():
        run()
        del run  # It leads to the model, which must be free to go.
    inbox.put(None)


def at_work() -> int:
    """Count the threads that are at work, as at least one."""
    return max(1, len(_pool.working))


def split(
    work: Callable[[int, int], bool],
    count: int,
    threads: int,
    parts: int,
    check: Check | None = None,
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
    _pool = _ThreadPool()  # Threads do not survive a fork.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)


def wait_at_fork(*locks: threading.Lock | threading.RLock) -> None:
    """Make every fork take these locks, in the order given, and free them on both sides."""
    if hasattr(os, "register_at_fork"):
        for lock in reversed(locks):  # The last to be registered is taken first.
            os.register_at_fork(
                before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
            )

"""What the threads that work on one query, or one file, share: its queues and its failure."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from arrowshape.engine.plans import Plan
from arrowshape.errors import copied
from arrowshape.support import torch_state

_live: weakref.WeakSet[Run] = weakref.WeakSet()
_live_lock = threading.Lock()


class _Stopped(BaseException):
    """Another caller has failed."""


class Run:
    ticket = None

    def __init__(
        self,
        plans: Iterable[Plan],
        interrupts: Callable[[], object] | None = None,
        *,
        is_query: bool = False,
    ) -> None:
        """`interrupts` raises when the work is to end, on threads that Ctrl-C does not reach."""
        self._failure: list[BaseException] = []
        # The queues do not lead back to the run, which is then freed as soon as its query is.
        self.check = partial(_check, self._failure, interrupts)
        self.queues = {route: route.queues(self.check) for plan in plans for route in plan.routes}
        self.batch_rows = max(
            (each.capacity for queues in self.queues.values() for each in queues), default=0
        )
        self._state = torch_state.captured() if self.batch_rows else nullcontext
        if is_query and self.batch_rows:
            with _live_lock:
                _live.add(self)

    @contextmanager
    def call(self) -> Iterator[None]:
        """Surround one caller's work. Its error stops the others, which raise the same."""
        try:
            with self._state():
                yield
        except _Stopped:
            raise copied(self._failure[0]) from self._failure[0].__cause__
        except BaseException as error:
            self.stop(error)
            raise

    def stop(self, error: BaseException) -> None:
        self._failure.append(copied(error))
        self.batch_rows = 0


class Place:
    """A caller's place in line, so that every model gets the callers' rows in a known order."""

    def __init__(self, run: Run, ticket: int) -> None:
        """Places are made in the order of their tickets, and their callers start in that order."""
        self.queues, self.check, self.ticket = run.queues, run.check, ticket
        self._lines = [each for queues in run.queues.values() for each in queues]
        for queue in self._lines:
            queue.expect(ticket)

    def close(self) -> None:
        """The caller may never have come to some of the models."""
        for queue in self._lines:
            queue.excuse(self.ticket)


def wanted_rows() -> int:
    """Give the largest batch of any model in a Polars query, for a scan to size its frames by.

    Polars does not tell a scan which query it is in. Another query's size changes no result.
    """
    with _live_lock:
        return max((run.batch_rows for run in _live), default=0)


def _check(failure: list[BaseException], interrupts: Callable[[], object] | None) -> None:
    if failure:
        raise _Stopped
    if interrupts:
        interrupts()

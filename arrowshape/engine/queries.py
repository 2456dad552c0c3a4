"""What the callbacks of one Polars query share."""

from __future__ import annotations

import atexit
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from typing import cast

import polars as pl

from arrowshape.columns.chunks import Made
from arrowshape.engine.ops import BatchedOp
from arrowshape.engine.predictions import Predictions
from arrowshape.engine.runs import SharedRun
from arrowshape.errors import TensorError
from arrowshape.support import torch_state

_ONE_VALUE = pl.Series([0])
_KEY = "__arrowshape_query__"
_QUIET_SECONDS, _LAST_SECONDS = 0.2, 30
_FAILURE_SECONDS = 0.5
"""A frame may keep its resolved plan and be collected again, so a failure is not kept for ever."""

_live: weakref.WeakSet[Query] = weakref.WeakSet()
_lock = threading.Lock()
_calls: list[None] = []
_exiting = threading.Event()


class Query(SharedRun):
    def __init__(self) -> None:
        super().__init__(_raise_if_interrupted)
        self._context, self._state = copy_context(), torch_state.captured()
        self._inside: list[None] = []
        self._left_at = 0.0
        self.batch_rows = 0
        self.predictions = Predictions()
        with _lock:
            _live.add(self)

    @classmethod
    def being_planned(cls) -> Query:
        """Polars does not say which query it is resolving, but one call of its own resolves all."""
        frame = sys._getframe()
        while frame.f_back and not frame.f_globals.get("__name__", "").startswith("polars."):
            frame = frame.f_back
        # That is its wrapper around our function, and the call that plans is the next frame up.
        planner = frame.f_back
        if planner is None:
            return cls()
        if (query := planner.f_locals.get(_KEY)) is None:
            query = planner.f_locals[_KEY] = cls()
        return cast(Query, query)

    def called(self, work: Callable[[], Made]) -> Made:
        """Do a callback's work as the thread that planned the query would."""
        if not self._inside and time.monotonic() - self._left_at > _FAILURE_SECONDS:
            self.failure = None
        self._inside.append(None)
        try:
            with under_way(), self.call(), self._state() if self.batch_rows else nullcontext():
                return self._context.copy().run(work)
        finally:
            self._left_at = time.monotonic()
            self._inside.pop()

    def wait_for(self, model: BatchedOp) -> None:
        self.check()
        if model.is_in_polars():
            # It may need the very thread that waits here, which a query lends to Polars' pool.
            pl.LazyFrame({"": [0]}).select(pl.first().sum()).collect()


def wanted_rows() -> int:
    """Give the largest batch of any model in a Polars query, for a scan to size its frames by.

    Polars does not tell a scan which query it is in. Another query's size changes no result.
    """
    with _lock:
        return max((query.batch_rows for query in _live if not query.failure), default=0)


@contextmanager
def under_way() -> Iterator[None]:
    """Surround Python that Polars runs on a thread of its own."""
    if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
        raise TensorError("Python is exiting, so the rest of the query is dropped.")
    _calls.append(None)
    try:
        yield
    finally:
        _calls.pop()


def _raise_if_interrupted() -> None:
    """Python raises on the main thread alone, but Polars checks for Ctrl-C in every operation."""
    if threading.current_thread() is not threading.main_thread():
        with under_way():
            _ONE_VALUE.sum()


@atexit.register
def _end_queries() -> None:
    """A query whose batches were not all read goes on, and would abort the process as it exits."""
    _exiting.set()
    start = time.monotonic()
    busy_at = max((query._left_at for query in list(_live)), default=0.0)
    while (now := time.monotonic()) - start < _LAST_SECONDS:
        busy_at = now if _calls else busy_at
        if now - busy_at > _QUIET_SECONDS:
            break
        time.sleep(0.01)

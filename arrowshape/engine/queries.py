"""What the callbacks of one Polars query share: batches, predictions and their first error.

Polars tells a callback nothing of its query. So a `Query` is made while the query is planned, and
each callback holds it. It also carries the planning thread's context to Polars' own threads.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import copy_context

from arrowshape.columns.chunks import Made
from arrowshape.engine import polars_workarounds
from arrowshape.engine.ops import BatchedOp
from arrowshape.engine.polars_workarounds import Planning
from arrowshape.engine.predictions import Predictions
from arrowshape.engine.runs import SharedRun
from arrowshape.support import torch_state

_FAILURE_SECONDS = 0.5
"""A frame may keep its plan and be collected again, so a failure is not kept for ever."""

_live: weakref.WeakSet[Query] = weakref.WeakSet()
_live_lock = threading.Lock()
_latest = threading.local()
"""Its `query` refers weakly to the one that this thread planned last."""


class Query(SharedRun):
    def __init__(self, planning: Planning | None = None) -> None:
        super().__init__(polars_workarounds.raise_if_interrupted)
        self._planning = planning
        """`None` once it runs, so that collecting the same frame again makes a new query."""
        self._context, self._torch_state = copy_context(), torch_state.captured()
        self._callbacks: list[None] = []
        """An item for each that is under way."""
        self._last_left = 0.0
        self.batch_rows = 0
        """The largest batch that any of its models takes."""
        self.predictions = Predictions()
        with _live_lock:
            _live.add(self)

    @classmethod
    def being_planned(cls) -> Query:
        planning = polars_workarounds.current_planning()
        query: Query | None = _latest.query() if hasattr(_latest, "query") else None
        if query is None or not polars_workarounds.is_same_planning(query._planning, planning):
            query = cls(planning)
            _latest.query = weakref.ref(query)
        return query

    def called(self, work: Callable[[], Made]) -> Made:
        """Do a callback's work as the thread that planned the query would."""
        self._planning = None
        if not self._callbacks and time.monotonic() - self._last_left > _FAILURE_SECONDS:
            self.failure = None
        self._callbacks.append(None)
        callers_state = self._torch_state() if self.batch_rows else nullcontext()
        try:
            with polars_workarounds.in_callback(), self.call(), callers_state:
                return self._context.copy().run(work)
        finally:
            self._last_left = time.monotonic()
            self._callbacks.pop()

    def wait_for(self, model: BatchedOp) -> None:
        self.check()
        if model.is_in_polars():  # It may need the very thread that waits here.
            polars_workarounds.lend_thread()


def wanted_rows() -> int:
    """Give the largest batch of any model in a Polars query, for a scan to size its frames by.

    Polars does not tell a scan which query it is in. Another query's size changes no result.
    """
    with _live_lock:
        return max((query.batch_rows for query in _live if not query.failure), default=0)

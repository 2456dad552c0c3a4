"""What the threads that work on one query, or one file, share: its batches and its failure.

Polars calls us from many threads, each with a few rows, while a model wants one large batch at a
time. In a `SharedRun`, each caller lists its rows as a request. Whoever gets the model next scores
those of the others along with its own, and hands them their results.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

from arrowshape.columns.batch import Batch, joined, variable_sizes
from arrowshape.engine.call_locks import CallLock
from arrowshape.engine.ops import BatchedOp
from arrowshape.errors import TensorError, copied
from arrowshape.support import threads
from arrowshape.support.threads import Check


class _Stopped(BaseException):
    """Another caller has failed."""


class Run:
    def __init__(self, interrupts: Check | None = None) -> None:
        """`interrupts` raises when the work is to end, on threads that Ctrl-C does not reach."""
        self._interrupts = interrupts
        self.failure: BaseException | None = None

    def check(self) -> None:
        if self.failure:
            raise _Stopped
        if self._interrupts:
            self._interrupts()

    def wait_for(self, model: BatchedOp) -> None:
        """Called now and then while the model runs on another thread."""
        self.check()

    @contextmanager
    def call(self) -> Iterator[None]:
        """Surround one caller's work. Its error stops the others, which raise the same."""
        try:
            yield
        except _Stopped:
            failure = self.failure or TensorError("The work was stopped.")
            raise copied(failure) from failure.__cause__
        except BaseException as error:
            self.stop(error)
            raise

    def stop(self, error: BaseException) -> None:
        self.failure = self.failure or copied(error)

    def scored(self, model: BatchedOp, batch: Batch) -> Batch:
        return model.score(batch.parts, self.check)


class SharedRun(Run):
    """For callers side by side. Rows that wait for a model together go in one batch."""

    def __init__(self, interrupts: Check | None = None) -> None:
        super().__init__(interrupts)
        self._shared: dict[BatchedOp, _SharedBatches] = {}

    def scored(self, model: BatchedOp, batch: Batch) -> Batch:
        if not model.shares_batches:
            return super().scored(model, batch)
        shared = self._shared.get(model) or self._shared.setdefault(model, _SharedBatches(model))
        return shared.scored(batch, self.check)


class _Request:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.taken = batch, 0
        self.results: list[Future[Batch]] = []

    def is_taken(self) -> bool:
        return self.taken == len(self.batch)


class _SharedBatches:
    """Whoever gets the model runs their own rows, and as many of the others' as fit."""

    def __init__(self, model: BatchedOp) -> None:
        self._model, self._call_lock = model, CallLock()
        self._lock = threading.Lock()
        self._waiting: list[_Request] = []

    def scored(self, batch: Batch, check: Check) -> Batch:
        def is_needless() -> bool:
            check()
            return request.is_taken()

        self._waiting.append(request := _Request(batch))
        try:
            with self._call_lock.taken(self._model.lanes, is_needless):
                if taken := self._take(request):
                    self._run(taken, check)
        finally:
            with self._lock:
                self._waiting.remove(request)
        return joined([threads.awaited(result, check) for result in request.results])

    def _take(self, own: _Request) -> list[tuple[Batch, Future[Batch]]]:
        taken, room = [], self._model.window_rows
        with self._lock:
            # Rows of variable sizes have filled their batch by their bytes.
            is_full = not self._model.has_set_rows and variable_sizes(own.batch.parts) is not None
            others = [] if is_full else self._waiting
            for request in [] if own.is_taken() else [own, *others]:
                if count := min(room, len(request.batch) - request.taken):
                    request.results.append(Future())
                    taken.append((request.batch.slice(request.taken, count), request.results[-1]))
                    request.taken += count
                    room -= count
        return taken

    def _run(self, taken: Sequence[tuple[Batch, Future[Batch]]], check: Check) -> None:
        try:
            scores = self._model.score(joined([batch for batch, _ in taken]).parts, check)
        except BaseException as error:
            for _, future in taken:
                future.set_exception(copied(error))
            raise
        start = 0
        for batch, future in taken:
            future.set_result(scores.slice(start, len(batch)))
            start += len(batch)

"""What the threads that work on one query, or one file, share: its batches and its failure."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

from arrowshape.columns.batch import Batch, joined, variable_sizes
from arrowshape.engine.call_locks import Turns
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
        self._pools: dict[BatchedOp, _Pool] = {}

    def scored(self, model: BatchedOp, batch: Batch) -> Batch:
        if not model.shares_batches:
            return super().scored(model, batch)
        pool = self._pools.get(model) or self._pools.setdefault(model, _Pool(model))
        return pool.scored(batch, self.check)


class _Order:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.taken = batch, 0
        self.results: list[Future[Batch]] = []

    def is_taken(self) -> bool:
        return self.taken == len(self.batch)


class _Pool:
    """Whoever gets the model runs their own rows, and as many of the others' as fit."""

    def __init__(self, model: BatchedOp) -> None:
        self._model, self._turns = model, Turns()
        self._lock = threading.Lock()
        self._waiting: list[_Order] = []

    def scored(self, batch: Batch, check: Check) -> Batch:
        def is_needless() -> bool:
            check()
            return order.is_taken()

        self._waiting.append(order := _Order(batch))
        try:
            with self._turns.taken(self._model.lanes, is_needless):
                if taken := self._take(order):
                    self._run(taken, check)
        finally:
            with self._lock:
                self._waiting.remove(order)
        return joined([threads.awaited(each, check) for each in order.results])

    def _take(self, own: _Order) -> list[tuple[Batch, Future[Batch]]]:
        taken, room = [], self._model.window_rows
        with self._lock:
            # Rows of variable sizes have filled their batch by their bytes.
            is_full = not self._model.has_set_rows and variable_sizes(own.batch.parts) is not None
            others = [] if is_full else self._waiting
            for order in [] if own.is_taken() else [own, *others]:
                if count := min(room, len(order.batch) - order.taken):
                    order.results.append(Future())
                    taken.append((order.batch.slice(order.taken, count), order.results[-1]))
                    order.taken, room = order.taken + count, room - count
        return taken

    def _run(self, taken: Sequence[tuple[Batch, Future[Batch]]], check: Check) -> None:
        try:
            scores, start = self._model.score(joined([batch for batch, _ in taken]).parts, check), 0
        except BaseException as error:
            for _, future in taken:
                future.set_exception(copied(error))
            raise
        for batch, future in taken:
            future.set_result(scores.slice(start, len(batch)))
            start += len(batch)

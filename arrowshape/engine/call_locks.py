"""A limit on the calls of one model that are under way, whichever thread they come from.

A model may itself use Polars. While Polars waits, it runs other callbacks on the waiting thread,
or needs a thread that is waiting here. Such a callback cannot wait for the lock, so it goes
ahead, and the call that it interrupted is made again: the two may have shared a buffer.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from arrowshape.engine.polars_workarounds import place_in_polars
from arrowshape.support.threads import CHECK_SECONDS

_PATIENCE_SECONDS = 1.0


class _Holder:
    def __init__(self, most: int) -> None:
        self.thread, self.most = threading.get_ident(), most
        self.was_interrupted = False


_enclosing: ContextVar[tuple[_Holder, ...]] = ContextVar("enclosing_turns", default=())
"""The calls on whose behalf this code runs, as when a model scores with a method of its own."""


class CallLock:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders: list[_Holder] = []
        self._patience = _PATIENCE_SECONDS

    @contextmanager
    def taken(self, most: int, is_needless: Callable[[], bool] = bool) -> Iterator[_Holder]:
        """Wait until fewer than `most` calls are under way, or until `is_needless`."""
        call, enclosing = _Holder(most), _enclosing.get()
        token = _enclosing.set((*enclosing, call))
        passed: dict[_Holder, object] = {}
        try:
            with self._changed:
                if self._holders:
                    passed = self._wait(call, enclosing, is_needless)
                self._holders.append(call)
            yield call
        finally:
            _enclosing.reset(token)
            if any(_place_in_polars(holder) != place for holder, place in passed.items()):
                # It was only slow, so the two calls overlapped.
                call.was_interrupted, self._patience = True, 2 * self._patience
            with self._changed:
                self._holders = [holder for holder in self._holders if holder is not call]
                self._changed.notify_all()

    def is_in_polars(self) -> bool:
        return any(map(_place_in_polars, self._holders))

    def _wait(
        self, call: _Holder, enclosing: Sequence[_Holder], is_needless: Callable[[], bool]
    ) -> dict[_Holder, object]:
        """Give the calls on other threads that were passed, and where each was stuck."""
        stuck: dict[_Holder, object] = {}
        since = 0.0
        while others := [holder for holder in self._holders if holder not in enclosing]:
            if len(others) < min(holder.most for holder in (call, *others)) or is_needless():
                break
            places = {
                other: _place_in_polars(other) for other in others if other.thread != call.thread
            }
            now = time.monotonic()  # Read once, or a pause of this thread would count as waiting.
            if places != stuck or not all(places.values()):
                stuck, since = places, now
            if len(places) < len(others) or now - since > self._patience:
                for other in others:
                    other.was_interrupted = True
                return places if len(places) == len(others) else {}
            self._changed.wait(CHECK_SECONDS)
        return {}


def _place_in_polars(call: _Holder) -> object:
    return place_in_polars(call.thread)

"""A limit on the calls of one model that are under way, whichever thread they come from.

A model may itself use Polars. While Polars waits, it runs other callbacks on the waiting thread,
or needs a thread that is waiting here. Such a callback cannot wait for its turn, so it goes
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


class Turn:
    def __init__(self, most: int) -> None:
        self.thread, self.most = threading.get_ident(), most
        self.was_interrupted = False


_enclosing: ContextVar[tuple[Turn, ...]] = ContextVar("enclosing_turns", default=())
"""The calls on whose behalf this code runs, as when a model scores with a method of its own."""


class Turns:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders: list[Turn] = []
        self._patience = _PATIENCE_SECONDS

    @contextmanager
    def taken(self, most: int, is_needless: Callable[[], bool] = bool) -> Iterator[Turn]:
        """Wait until fewer than `most` calls are under way, or until `is_needless`."""
        turn, enclosing = Turn(most), _enclosing.get()
        token = _enclosing.set((*enclosing, turn))
        passed: dict[Turn, object] = {}
        try:
            with self._changed:
                if self._holders:
                    passed = self._wait(turn, enclosing, is_needless)
                self._holders.append(turn)
            yield turn
        finally:
            _enclosing.reset(token)
            if any(_place_in_polars(each) != place for each, place in passed.items()):
                # It was only slow, so the two calls overlapped.
                turn.was_interrupted, self._patience = True, 2 * self._patience
            with self._changed:
                self._holders = [each for each in self._holders if each is not turn]
                self._changed.notify_all()

    def is_in_polars(self) -> bool:
        return any(map(_place_in_polars, self._holders))

    def _wait(
        self, turn: Turn, enclosing: Sequence[Turn], is_needless: Callable[[], bool]
    ) -> dict[Turn, object]:
        """Give the calls on other threads that were passed, and where each was stuck."""
        stuck: dict[Turn, object] = {}
        since = 0.0
        while others := [each for each in self._holders if each not in enclosing]:
            if len(others) < min(each.most for each in (turn, *others)) or is_needless():
                break
            places = {each: _place_in_polars(each) for each in others if each.thread != turn.thread}
            now = time.monotonic()  # Read once, or a pause of this thread would count as waiting.
            if places != stuck or not all(places.values()):
                stuck, since = places, now
            if len(places) < len(others) or now - since > self._patience:
                for each in others:
                    each.was_interrupted = True
                return places if len(places) == len(others) else {}
            self._changed.wait(CHECK_SECONDS)
        return {}


def _place_in_polars(turn: Turn) -> object:
    return place_in_polars(turn.thread)

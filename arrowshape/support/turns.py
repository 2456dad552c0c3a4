"""Calls take turns for each model object, whichever query or thread they come from."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from arrowshape.support.threads import CHECK_SECONDS


class Turns:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders: dict[int, int] = {}
        """Each thread that is in a call, and the most calls at once that it allows."""

    @contextmanager
    def taken(self, most: int) -> Iterator[None]:
        thread, holders = threading.get_ident(), self._holders
        if thread in holders:  # The model itself is scoring with another method of its own.
            yield
            return
        try:
            with self._changed:
                while holders and len(holders) >= min(most, *holders.values()):
                    self._changed.wait(CHECK_SECONDS)
                holders[thread] = most
            yield
        finally:
            with self._changed:
                holders.pop(thread, None)
                self._changed.notify_all()

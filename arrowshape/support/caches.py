"""The caches for values that may be large. Neither keeps a user's object alive.

The other caches are `lru_cache`s of pure functions of types and sizes.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """The values that were last made. Threads that make one together all get the same."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._values: dict[Hashable, Value] = {}
        self.find = self._values.get
        """Give a value, or `None`."""

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        # Each change is one operation on a dict, so there is no lock for a fork to inherit.
        if (found := self._values.get(key)) is not None:
            return found
        value = self._values.setdefault(key, make())
        if len(self._values) > self._most:
            for oldest in list(self._values)[: self._most // 8 + 1]:
                self._values.pop(oldest, None)
        return value

    def clear(self) -> None:
        self._values.clear()


class ByObject(Generic[Value]):
    """A value for each object, hashable or not, for as long as the object lives."""

    def __init__(self) -> None:
        self._values: dict[int, Value] = {}

    def get(self, owner: object, fresh: Value) -> Value:
        """`fresh` must not lead back to `owner`. Raises `TypeError` if it cannot be watched."""
        if id(owner) not in self._values:
            weakref.finalize(owner, self._values.pop, id(owner), None).atexit = False
        return self._values.setdefault(id(owner), fresh)

"""A prediction that a query uses twice is made once.

Polars merges equal expressions only in a query that has no `pipe_with_dtype`, and every verb is
one. So the first callback to score some rows keeps the result for the others.
"""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, wait

import polars as pl
import pyarrow as pa

from arrowshape.columns.batch import Batch
from arrowshape.columns.digests import have_same_bits
from arrowshape.support.threads import CHECK_SECONDS
from arrowshape.types import value_types


class _Kept:
    def __init__(self, inputs: Sequence[pa.ChunkedArray], user: object) -> None:
        self.inputs, self.users = inputs, {id(user)}
        self.thread = threading.get_ident()
        self.result: Future[list[Batch]] = Future()


class Predictions:
    def __init__(self) -> None:
        self._users: dict[Hashable, weakref.WeakSet[object]] = defaultdict(weakref.WeakSet)
        self._kept: dict[Hashable, list[_Kept]] = defaultdict(list)
        self._lock = threading.Lock()

    def register(self, key: Hashable, user: object) -> None:
        """`key` is some input expressions, and the steps up to a model."""
        self._users[key].add(user)

    def is_shared(self, key: Hashable) -> bool:
        return len(self._users.get(key, ())) > 1

    def get(
        self,
        key: Hashable,
        user: object,
        columns: Sequence[pl.Series],
        make: Callable[[], list[Batch]],
        may_wait: Callable[[], bool],
    ) -> list[Batch]:
        """Give the result for these rows: another user's if it has the same rows, or else `make`'s.

        A result is dropped once every user has had it. While `may_wait`, a result that another
        thread is still making is waited for.
        """
        inputs = [pa.chunked_array(column.ext.storage()) for column in columns]
        with self._lock:
            kept = self._kept[key]
            unused = (entry for entry in kept if id(user) not in entry.users)
            found = next(
                (entry for entry in unused if all(map(_are_same, entry.inputs, inputs))), None
            )
            if found is None:
                kept.append(own := _Kept(inputs, user))
                del kept[: -4 * pl.thread_pool_size()]  # A filter may lie between the two uses.
            else:
                found.users.add(id(user))
                if len(found.users) == len(self._users[key]):
                    kept.remove(found)
        if found is None:
            try:
                own.result.set_result(make())
            except BaseException:
                own.result.cancel()
                raise
            return own.result.result()
        while not found.result.done() and found.thread != threading.get_ident() and may_wait():
            wait([found.result], CHECK_SECONDS)
        is_made = found.result.done() and not found.result.cancelled()
        return found.result.result() if is_made else make()


def _are_same(first: pa.ChunkedArray, second: pa.ChunkedArray) -> bool:
    """Compare their bits, by the cheapest test that settles it."""
    if len(first) != len(second):
        return False
    if _memory(first) == _memory(second):
        return True
    return have_same_bits(first[:1], second[:1]) and have_same_bits(first, second)


def _memory(column: pa.ChunkedArray) -> object:
    def places(array: pa.Array) -> object:
        children = array.flatten() if pa.types.is_struct(array.type) else ()
        children = [array.values] if value_types.is_list(array.type) else children
        own = [buffer and buffer.address for buffer in array.buffers()[: array.type.num_buffers]]
        return array.offset, len(array), own, [*map(places, children)]

    return [*map(places, column.chunks)]

"""Join, cut and read ahead streams of tables, so that a job's stages overlap in bounded memory."""

from __future__ import annotations

import queue
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

import pyarrow as pa

from arrowshape.io.compaction import own_bytes
from arrowshape.io.readers.base import Budget
from arrowshape.support import batching, cpus, threads, torch_state

Result = TypeVar("Result")
Stop = Callable[[BaseException], None]
"""Tells work that is under way to end soon."""
_MOST_JOINED_BYTES = 1 << 28
"""Past this, rows go on though a model would like more of them."""


def joined_tables(tables: Iterable[pa.Table], budget: Budget) -> Generator[pa.Table, None, None]:
    """Join small tables, so that tiny row groups, or a crop, lead to no tiny batches."""
    waiting: list[pa.Table] = []
    size = rows = 0
    for table in tables:
        waiting.append(table)
        size += max(own_bytes(table), len(table) * budget.row_bytes)
        rows += len(table)
        del table  # One huge row is best held just once.
        if size >= (budget.nbytes // 2 if rows >= budget.least_rows else _MOST_JOINED_BYTES):
            # Rows that would leave a model's last batch short go into the next table.
            rows = rows % budget.least_rows if rows > budget.least_rows > 0 else 0
            size = 0
            yield _taken(waiting, rows)
    if waiting:
        yield _taken(waiting)


def _taken(tables: list[pa.Table], rows_left: int = 0) -> pa.Table:
    """Take all but the last `rows_left` rows out of the list, as one table."""
    whole = pa.concat_tables(tables)
    tables[:] = [whole[-rows_left:]] if rows_left else []
    return whole[: len(whole) - rows_left]


def read_ahead(tables: Iterator[pa.Table], stop: Stop) -> Generator[pa.Table, None, None]:
    """Make the next table in another thread, while the caller works on this one."""
    if cpus.thread_limit() < 2:
        yield from tables
        return
    read = torch_state.carried(partial(next, tables, None))
    following = threads.submit(read, None)
    try:
        while (table := threads.awaited(following)) is not None:
            if own_bytes(table) > batching.TASK_BYTES:  # Too large to hold two of.
                pa.default_memory_pool().release_unused()
                yield table
                pa.default_memory_pool().release_unused()
                following = threads.submit(read, None)
            else:
                following = threads.submit(read, None)
                yield table
    except BaseException as error:
        stop(error)
        raise
    finally:
        threads.abandon([following])


class ProducerError(Exception):
    """Wraps an error in making the rows, so that it is not blamed on whoever writes them."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def write_in_background(
    write: Callable[[Iterator[pa.Table]], Result], tables: Iterable[pa.Table]
) -> Result:
    """Make tables on this thread, where Ctrl-C arrives, while a library writes them on another."""
    waiting: queue.Queue[pa.Table | BaseException | None] = queue.Queue(1)

    def taken() -> Iterator[pa.Table]:
        while (item := waiting.get()) is not None:
            if isinstance(item, BaseException):
                raise RuntimeError("the rows stopped coming")
            yield item

    def put(item: pa.Table | BaseException | None) -> None:
        while not writing.done():
            with suppress(queue.Full):
                return waiting.put(item, timeout=threads.CHECK_SECONDS)
        return None

    writing = threads.submit(lambda: write(taken()), None)
    try:
        for table in tables:
            put(table)
            if writing.done():
                break
    except BaseException as error:
        put(error)
        threads.abandon([writing])
        raise ProducerError(error) if isinstance(error, Exception) else error from None
    put(None)
    return threads.awaited(writing)

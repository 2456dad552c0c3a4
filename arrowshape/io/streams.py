"""Join, cut and read ahead streams of tables, so that a job's stages overlap in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial

import pyarrow as pa

from arrowshape.io.compaction import own_bytes
from arrowshape.io.readers.base import Budget
from arrowshape.support import batching, cpus, threads, torch_state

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
        size, rows = size + max(own_bytes(table), len(table) * budget.row_bytes), rows + len(table)
        del table  # One huge row is best held just once.
        if size >= (budget.nbytes // 2 if rows >= budget.least_rows else _MOST_JOINED_BYTES):
            # What is over a model's whole batches starts the next table.
            rows = rows % budget.least_rows if rows > budget.least_rows > 0 else 0
            size = 0
            yield _taken(waiting, rows)
    if waiting:
        yield _taken(waiting)


def _taken(tables: list[pa.Table], rows_left: int = 0) -> pa.Table:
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

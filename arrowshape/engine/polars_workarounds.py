"""All that arrowshape does only because of how Polars 2.2 behaves.

Each part says what Polars does, and what happens if that changes. None may then give a wrong value.
`tests/engine/test_polars_workarounds.py` has a test for each, which fails once it is not needed or
no longer works. No private name of Polars is used, but two parts read Python's stack.
"""

from __future__ import annotations

import atexit
import re
import sys
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from types import FrameType
from typing import Any, NamedTuple

import polars as pl

from arrowshape.columns.chunks import with_dtype
from arrowshape.columns.recognize import is_tensor_extension
from arrowshape.errors import TensorError

RowFunction = Callable[[Sequence[pl.Series]], pl.Series]


# Callbacks

_MAY_FAIL = pl.lit([0]).list.get(0)


def map_rows(inputs: Sequence[pl.Expr], function: RowFunction, dtype: pl.DataType) -> pl.Expr:
    """Call a function that goes row by row, may raise, and gives the storage of `dtype`.

    Polars assumes that a callback cannot fail. So it merges neighbouring filters, and runs one on
    the rows that the other drops. An unused input that could fail prevents that. If it stops doing
    so, a verb may raise on a row that was filtered out.

    Within groups, Polars cannot collect a callback's results of an extension type over binary. So
    the type is attached afterwards, which is always right.
    """
    storage: Any = dtype.ext_storage() if isinstance(dtype, pl.BaseExtension) else dtype
    callback = partial(_without_last_column, function)
    result = pl.map_batches([*inputs, _MAY_FAIL], callback, storage, is_elementwise=True)
    return with_dtype(result, dtype)


def _without_last_column(
    function: RowFunction, columns: Sequence[pl.Series], **_: object
) -> pl.Series:
    return function(columns[:-1])


def inputs_to_pack(inputs: Sequence[pl.Expr], dtypes: Sequence[pl.DataType]) -> list[int]:
    """Choose the inputs that a callback should take as the fields of one struct.

    If one of several inputs is an aggregate, Polars calls back once for each group. With a struct
    it calls back once for all. A wrong choice costs only time or memory.
    """
    columns = [
        position
        for position, expr in enumerate(inputs)
        if not expr.meta.is_literal(allow_aliasing=True)
    ]
    if len(columns) < 2 or not any(is_aggregate(inputs[position]) for position in columns):
        return []
    # A struct would copy one image for each box that is cut from it.
    is_cut_by_row = is_aggregate(inputs[0]) and all(dtype.is_integer() for dtype in dtypes[1:])
    return [] if is_cut_by_row else columns


_AGGREGATE = re.compile(r"\.(implode|first|last|item|sum|mean|median|min|max|std|var)\(\)$")


def is_aggregate(expr: pl.Expr) -> bool:
    """Tell whether an expression gives one value for a group.

    Polars cannot say so without a schema if the expression holds a callback. Its text then decides.
    If that changes, aggregates count as ordinary columns, which is slower or is refused.
    """
    try:
        return bool(expr.meta.is_scalar())
    except pl.exceptions.PolarsError:
        ends_in_one = _AGGREGATE.search(str(expr.meta.undo_aliases())) is not None
        return ends_in_one or all(map(is_aggregate, expr.meta.pop()))


def conjuncts(predicate: pl.Expr) -> list[pl.Expr]:
    """Split `a & b`, since Polars hands a scan its filters as one expression.

    A split is used only if it joins to the same expression. Without one, a scan reads more files.
    """
    parts = predicate.meta.pop()
    for first, second in (parts, parts[::-1]) if len(parts) == 2 else ():
        if (first & second).meta.eq(predicate):
            return [*conjuncts(first), *conjuncts(second)]
    return [predicate]


# Queries


class Planning(NamedTuple):
    """A method of Polars, and the frames that it was called to plan."""

    method: object
    frames: list[weakref.ref[pl.LazyFrame]]


def current_planning() -> Planning | None:
    """Say which query Polars is planning, when it asks us for an expression.

    Polars merges no equal expressions in a query that has `pipe_with_dtype`, and does not say
    which query an expression is in. So the stack is read, to find the call that plans. If that
    fails, the query's callbacks share nothing, and a prediction that it uses twice is made twice.
    """
    frame: FrameType | None = sys._getframe()
    while frame and not _is_in_polars(frame):
        frame = frame.f_back
    while frame and _is_in_polars(frame):
        lazy_frames = [
            weakref.ref(item)
            for value in frame.f_locals.values()
            for item in (value if isinstance(value, list | tuple) else [value])
            if isinstance(item, pl.LazyFrame)
        ]
        if lazy_frames:
            return Planning(frame.f_code, lazy_frames)
        frame = frame.f_back
    return None


def is_same_planning(first: Planning | None, second: Planning | None) -> bool:
    """To a `LazyFrame`, `==` is an error, so they are compared by identity."""
    if first is None or second is None or first.method is not second.method:
        return False
    identities = [[id(frame()) for frame in planning.frames] for planning in (first, second)]
    return identities[0] == identities[1] and id(None) not in identities[0]


def _is_in_polars(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("polars.")


# Threads


def place_in_polars(thread: int) -> object:
    """Say where in Polars a thread is now, or give `None` if it is elsewhere.

    A model may itself use Polars, and then needs Polars' threads, which may all be waiting for that
    model. Polars does not show this, so the thread's stack is read. `CallLock` lets a waiting call
    go ahead of one that stays in one place. If this stopped working, such a model could hang.
    """
    frame = sys._current_frames().get(thread)
    return (id(frame), frame.f_lasti) if frame and _is_in_polars(frame) else None


def lend_thread() -> None:
    """Let Polars use a thread of its own that is waiting in our code, by running a tiny query."""
    pl.LazyFrame({"": [0]}).select(pl.first().sum()).collect()


_ONE_VALUE = pl.Series([0])


def raise_if_interrupted() -> None:
    """Python raises for Ctrl-C on the main thread alone, but Polars checks in every operation.

    If Polars stopped checking, Ctrl-C would wait for the callback under way to end.
    """
    if threading.current_thread() is not threading.main_thread():
        with in_callback():
            _ONE_VALUE.sum()


# Python's exit

_QUIET_SECONDS, _LONGEST_WAIT_SECONDS = 0.2, 30
_callbacks: list[None] = []
"""An item for each callback under way. A list needs no lock."""
_last_left = 0.0
_exiting = threading.Event()


@contextmanager
def in_callback() -> Iterator[None]:
    """Surround any Python that Polars runs on a thread of its own.

    A query whose batches were not all read goes on in the background, and a callback that runs as
    Python exits aborts the process. So at exit new ones fail, and the others are waited for.
    """
    global _last_left
    if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
        raise TensorError("Python is exiting, so the rest of the query is dropped.")
    _callbacks.append(None)
    try:
        yield
    finally:
        _last_left = time.monotonic()
        _callbacks.pop()


@atexit.register
def _end_queries() -> None:
    _exiting.set()
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while (now := time.monotonic()) < deadline and (
        _callbacks or now - _last_left < _QUIET_SECONDS
    ):
        time.sleep(0.01)


# Joins


def guard_joins() -> None:
    """Polars panics when a left or right join, or `update`, takes tensors from several chunks.

    It does so only if all of that side's columns share their chunks, so the narrowest is made one
    chunk first. That changes no value. If it stops helping, the panic comes back.
    """
    join, update = pl.DataFrame.join, pl.DataFrame.update

    @wraps(join)
    def guarded_join(self: pl.DataFrame, other: Any, *args: Any, **options: Any) -> Any:
        return join(safe_to_join(self), safe_to_join(other), *args, **options)

    @wraps(update)
    def guarded_update(self: pl.DataFrame, other: Any, *args: Any, **options: Any) -> Any:
        return update(safe_to_join(self), safe_to_join(other, self.columns), *args, **options)

    pl.DataFrame.join = guarded_join  # type: ignore[method-assign]
    pl.DataFrame.update = guarded_update  # type: ignore[method-assign]


def safe_to_join(frame: Any, taken: Collection[str] = ()) -> Any:
    """`taken` names the columns that take part, unless all do."""
    if not isinstance(frame, pl.DataFrame):
        return frame
    columns = [column for column in frame if not taken or column.name in taken]
    if not any(column.n_chunks() > 1 and _holds_tensors(column.dtype) for column in columns):
        return frame
    narrowest = min(columns, key=lambda column: column.estimated_size())
    return frame.with_columns(narrowest.rechunk())


def _holds_tensors(dtype: object) -> bool:
    if isinstance(dtype, pl.List | pl.Array):
        return _holds_tensors(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return any(_holds_tensors(field.dtype) for field in dtype.fields)
    return isinstance(dtype, pl.BaseExtension) and is_tensor_extension(dtype.ext_name())

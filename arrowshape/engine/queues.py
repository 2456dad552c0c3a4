"""A model's stage: callers reserve places in its next batches, and the pool fills them.

The callers take turns to run whichever batch is ready. So a model runs on its caller's thread, the
next batch is made meanwhile, and rows of one query that are waiting together share a batch.
"""

from __future__ import annotations

import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from itertools import takewhile

import numpy as np

from arrowshape.columns.batch import Batch, Fields, fixed, joined
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.plain import leaves
from arrowshape.engine.blocks import Block, Span, is_dense
from arrowshape.engine.ops import BatchedOp
from arrowshape.engine.stages import RowStage
from arrowshape.errors import copied, renumbered
from arrowshape.support import batching, cpus, threads, torch_state
from arrowshape.support.arrays import Array
from arrowshape.support.threads import CHECK_SECONDS
from arrowshape.types.shapes import fixed_count
from arrowshape.types.value_types import NUMPY_TYPES

_LEAST_ROWS = 16
"""A model that takes fewer is still handed this many at once, since each hand-over has a cost."""


class _Tray:
    """The memory of one batch, and the shares in it that have not been run yet."""

    def __init__(self, space: Array | None) -> None:
        self.space = space
        self.shares: list[_Share] = []
        self.rows = self.nbytes = 0
        self.is_full = False


class _Share:
    """A run of one caller's rows in one batch."""

    def __init__(self, tray: _Tray, count: int) -> None:
        self.space, self.start, self.count = tray.space, tray.rows, count
        self.unfilled = 1
        """The blocks that are still being made. Until they are counted, the share as a whole."""
        self.blocks: dict[int, list[Block]] = {}
        self.errors: dict[int, BaseException] = {}
        self.result: Block | None = None
        self.is_in_place = True
        self.is_done = self.is_abandoned = False


class Queue:
    """Joins the stage before a model to the model, for the callers of one query."""

    def __init__(
        self,
        feeder: RowStage,
        model: BatchedOp,
        check: Callable[[], None],
        most_rows: int | None = None,
    ) -> None:
        """`check` raises if the query is to stop. `most_rows` may ever come, if that is known."""
        self._feeder, self._model, self._check = feeder, model, check
        calls = max(1, _LEAST_ROWS // model.rows) if model.lanes == 1 else 1
        self.capacity = min(model.rows * calls, most_rows or model.rows * calls)
        self._threads = cpus.thread_limit()
        self._depth = max(model.own_threads + 2, math.ceil(2 * self._threads / self.capacity))
        """The most batches that wait."""
        self._overlaps = self._threads > 1 or model.own_threads > 0
        self._is_dense = is_dense(feeder.output) and (bool(feeder.ops) or model.wants_own_memory)
        self._size = fixed_count(feeder.output.shape)
        self._changed = threading.Condition()
        self._trays: deque[_Tray] = deque()
        self._running = 0
        self._tickets = itertools.count()
        self._asking: set[int] = set()
        """Callers that wait for room. The earliest gets it, since results are wanted in order."""
        self._expected: set[int] = set()
        """Callers that keep their place in line even while they do not ask."""

    def expect(self, ticket: int) -> None:
        """Hold later tickets back until this one has placed all its rows, or is excused."""
        with self._changed:
            self._expected.add(ticket)

    def excuse(self, ticket: int) -> None:
        with self._changed:
            self._expected.discard(ticket)
            self._changed.notify_all()

    def scored(self, spans: Iterable[Span], ticket: int | None) -> Generator[Span, None, None]:
        """Give the model's results for one caller's rows, in their order."""
        ticket = next(self._tickets) if ticket is None else ticket
        pending: deque[_Share] = deque()
        try:
            with self._own_threads():
                for share in self._filling(spans, ticket):
                    pending.append(share)
                    while pending and pending[0].is_done:
                        yield from self._result(pending.popleft())
                self.excuse(ticket)
                while pending:
                    self._serve(lambda: pending[0].is_done)
                    yield from self._result(pending.popleft())
        finally:
            with self._changed:
                for share in pending:
                    share.is_abandoned = True
                self._changed.wait_for(lambda: not any(share.unfilled for share in pending))

    def _filling(self, spans: Iterable[Span], ticket: int) -> Iterator[_Share]:
        for span in spans:
            widths, start = self._feeder.widths(span), 0
            # Rows of variable sizes are held as they are, so their own bytes fill a batch.
            is_variable = any(leaf.is_variable for leaf in leaves(self._feeder.output))
            held = None
            if is_variable and not self._model.has_set_rows:
                held = widths if self._feeder.ops else span.widths(self._model, with_results=False)
            while start < len(span.rows):
                stop = min(len(span.rows), start + self.capacity)
                share = self._reserve(
                    ticket, stop - start, held[start:stop] if isinstance(held, np.ndarray) else None
                )
                cuts = [(start, start + share.count)]
                try:
                    if self._feeder.ops or self._is_dense:
                        cuts = self._feeder.cuts(*cuts[0], widths)
                    for first, last in cuts:
                        self._count(share, 1)
                        work = partial(self._fill, share, span, first, last, first - start)
                        threads.submit(work, self._threads if self._overlaps else 0)
                finally:
                    self._count(share, -1)
                start += share.count
                yield share

    def _reserve(self, ticket: int, count: int, widths: Array | None) -> _Share:
        """Take up to `count` places. While the queue is full, run its batches."""
        trays = self._trays

        def has_room() -> bool:
            has_places = len(trays) < self._depth or not trays[-1].is_full
            return has_places and ticket == min(self._asking | self._expected)

        with self._changed:
            self._asking.add(ticket)
        try:
            while True:
                self._serve(has_room, only_full=True)
                with self._changed:
                    if has_room():
                        if not trays or trays[-1].is_full:
                            trays.append(_Tray(self._allocate()))
                        return self._place(trays[-1], count, widths)
        finally:
            with self._changed:
                self._asking.discard(ticket)
                self._changed.notify_all()

    def _place(self, tray: _Tray, count: int, widths: Array | None) -> _Share:
        count, budget = min(count, self.capacity - tray.rows), self._model.block_bytes
        if widths is not None:
            (_, fitting), *_ = batching.cuts(count, widths[:count], budget - tray.nbytes)
            tray.nbytes = budget if fitting < count else tray.nbytes + int(widths[:count].sum())
            count = fitting
        tray.shares.append(share := _Share(tray, count))
        tray.rows += count
        tray.is_full = tray.rows == self.capacity or tray.nbytes >= budget
        return share

    def _allocate(self) -> Array | None:
        if not self._is_dense:
            return None
        dtype = NUMPY_TYPES[self._feeder.output.value_type]
        return self._model.allocate(self.capacity * self._size, dtype)

    def _fill(self, share: _Share, span: Span, start: int, stop: int, place: int) -> None:
        try:
            if share.is_abandoned or min(share.errors, default=place) < place:
                return
            first, out = (share.start + place) * self._size, None
            if share.space is not None:
                out = share.space[first : first + (stop - start) * self._size]
            blocks = self._feeder.through(span.take(start, stop), out)
            for block in blocks:
                with renumbered(block.rows.__getitem__):
                    self._model.check(block.batch.parts)
            if out is not None and [len(block.rows) for block in blocks] == [stop - start]:
                values = fixed(blocks[0].batch).numbers()
                if not np.may_share_memory(values, out):
                    out[:] = values
                blocks = [blocks[0]._replace(batch=Rows(out, self._size))]
            else:
                share.is_in_place = False
            share.blocks[place] = blocks
        except BaseException as error:
            with self._changed:
                share.errors = share.errors | {place: error}
        finally:
            self._count(share, -1)

    def _count(self, share: _Share, change: int) -> None:
        with self._changed:
            share.unfilled += change
            if not share.unfilled:
                self._changed.notify_all()

    def _serve(self, until: Callable[[], bool], *, only_full: bool = False) -> None:
        """Run the batches that are ready, whoever's rows they hold, until a condition holds."""
        while True:
            self._check()
            with self._changed:
                if until():
                    return
                if not (shares := self._ready(only_full)):
                    self._changed.wait(CHECK_SECONDS)
                    continue
                self._running += 1
                self._changed.notify_all()  # There may be room now.
            try:
                self._run([each for each in shares if not (each.errors or each.is_abandoned)])
            except BaseException as error:
                for share in shares:
                    share.errors = share.errors or {0: copied(error)}
                if not isinstance(error, Exception):
                    raise
            finally:
                with self._changed:
                    self._running -= 1
                    for share in shares:
                        share.space, share.blocks, share.is_done = None, {}, True
                    self._changed.notify_all()

    def _ready(self, only_full: bool) -> list[_Share]:
        """Take a full batch once it is made. More rows may never come for one that is not full."""
        if not self._trays or self._running >= self._model.lanes:
            return []
        tray = self._trays[0]
        made = list(takewhile(lambda share: not share.unfilled, tray.shares))
        if len(made) < len(tray.shares) if tray.is_full else only_full:
            return []
        del tray.shares[: len(made)]
        if not tray.shares:
            self._trays.popleft()
        return made

    def _run(self, shares: Sequence[_Share]) -> None:
        owned = [
            [block for at in sorted(each.blocks) for block in each.blocks[at]] for each in shares
        ]
        batches = [block.batch for blocks in owned for block in blocks]
        if not batches:
            return
        space, start, stop = shares[0].space, shares[0].start, shares[-1].start + shares[-1].count
        is_whole = sum(map(len, batches)) == stop - start and all(
            each.is_in_place for each in shares
        )
        if space is not None and is_whole:
            batch: Batch = Rows(space[start * self._size : stop * self._size], self._size)
        else:
            batch, is_whole = joined(batches), False
        scores, done = self._model.score(batch.parts, is_whole, self._check), 0
        for share, blocks in zip(shares, owned, strict=True):
            if blocks:
                rows = np.concatenate([block.rows for block in blocks])
                sides = joined([Fields(block.sides) for block in blocks]).parts
                share.result = Block(rows, scores.slice(done, len(rows)), sides)
                done += len(rows)

    def _result(self, share: _Share) -> Iterator[Span]:
        if share.errors:
            raise share.errors.pop(min(share.errors))
        if share.result is not None:
            yield Span.of(share.result)

    @contextmanager
    def _own_threads(self) -> Iterator[None]:
        """Let one caller have several batches under way."""
        count, has_left = self._model.own_threads, threading.Event()
        if not count:
            yield
            return
        serve = torch_state.carried(partial(self._serve, has_left.is_set, only_full=True))
        with ThreadPoolExecutor(count, "arrowshape-model") as pool:
            try:
                for _ in range(count):
                    pool.submit(copy_context().run, serve)
                yield
            finally:
                with self._changed:
                    has_left.set()
                    self._changed.notify_all()

"""What every op provides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from arrowshape.columns import flat
from arrowshape.columns.batch import Batch, Parts, variable_sizes
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Action
from arrowshape.support import batching
from arrowshape.support.arrays import Array, DType

Out: TypeAlias = Array | None


class Op:
    """Rows in, a batch out. Ops are shared among threads, so they keep no state of a run."""

    block_bytes = batching.CACHE_BYTES
    row_bytes = 0
    """The widest that a row becomes within the op, where the types on both sides do not tell."""
    row_multiple = 1
    """Blocks hold a multiple of this many rows."""
    reads_once = False
    """Whether it makes one pass over its input, and no copy of it."""
    is_slow = False
    """Whether even a few rows repay other threads."""
    takes_null_rows = False
    """Whether it is given whole chunks, with the null rows that other ops never see."""
    serves_arrays = False
    """Whether it has `serve`."""
    sides = 0
    """How many of the plan's second columns follow the column's own parts."""

    @property
    def passes(self) -> int:
        return 1

    def __str__(self) -> str:
        return type(self).__name__.lower()

    def expect(self, rows: int) -> None:
        """Hear how many rows are about to come, in all."""

    def widths(self, parts: Parts, *, with_results: bool = False) -> Array | None:
        """Estimate the bytes of each row at its widest, or give `None` if the types tell.

        `with_results` counts the results too, where it would take time to find their sizes.
        """
        sizes = variable_sizes(parts)
        return None if sizes is None else 4 * sizes

    def run(self, parts: Parts, out: Out = None) -> Batch:
        """Take rows of which none is null. The result's values may be written into `out`."""
        raise NotImplementedError

    def serve(self, values: Array, count: int) -> Array:
        """Do as `run` does to a few rows of flat numbers, without wrapping them in batches."""
        raise NotImplementedError


class BatchedOp(Op):
    """A model. It is a stage of its own, and gets batches of its own size."""

    rows: int
    """The rows in a call."""
    has_set_rows = False
    """Whether it gets that many even if rows of variable sizes then pass the usual budget."""
    lanes = 1
    """How many batches of one query may be under way at once."""
    own_threads = 0
    """How many of those need threads besides the callers'."""
    wants_own_memory = False
    """Whether rows that no earlier op has copied should be copied into `allocate`'s memory."""

    def allocate(self, count: int, dtype: DType) -> Array:
        return flat.allocate(count, dtype)

    def check(self, parts: Parts) -> None:
        """Refuse a row, before it joins those of other callers."""

    def score(self, parts: Parts, are_ours: bool, between_calls: Callable[[], None]) -> Batch:
        """Take checked rows. If they `are_ours`, nobody will read them again."""
        raise NotImplementedError


class Reread(Op):
    """Read what an earlier step wrote as lists or bytes, in the way that a later one declares."""

    def __init__(self, written: ColumnType, declared: ColumnType) -> None:
        self._written, self._declared = written, declared

    def run(self, parts: Parts, out: Out = None) -> Batch:
        return self._declared.read(self._written.write(parts[0]))


@dataclass(frozen=True)
class Opening(Action):
    """Starts an op of its own, which also runs the actions that follow."""

    def op(self, following: Sequence[Action], output: ColumnType) -> Op:
        raise NotImplementedError

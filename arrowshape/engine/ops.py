"""An op is one pass over a block of rows. Its attributes tell the executor how to cut blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from arrowshape.columns import flat
from arrowshape.columns.batch import Batch, Fields, Parts, variable_sizes
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Action
from arrowshape.errors import prefixed, quoted
from arrowshape.support import batching
from arrowshape.support.arrays import Array, DType
from arrowshape.support.threads import Check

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
    splits_itself = False
    """Whether it shares a block among the threads better than cutting the block would."""
    takes_whole_chunks = False
    """Whether it also needs no memory but its result's, so that cutting could only cost time."""
    null_rows: Literal["unseen", "kept", "filled"] = "unseen"
    """What becomes of null rows. An op that keeps them is spared their being left out."""
    operands: Sequence[int] = ()
    """The plan's operand columns that follow the column's own parts. One row may stand for all."""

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
        """The result's values may be written into `out`."""
        raise NotImplementedError

    def run_on_numbers(self, values: Array, count: int) -> Array:
        """Do the same from flat numbers to flat numbers, for a few rows without nulls."""
        self.expect(count)
        return self.run([Rows(values, len(values) // count)]).parts[0].numbers()


class BatchedOp(Op):
    """A model. It is a stage of its own, and gets batches of its own size."""

    rows: int
    """The rows in a call."""
    has_set_rows = False
    """Whether it gets that many even if rows of variable sizes then pass the usual budget."""
    lanes = 1
    """How many batches one caller keeps under way."""
    shares_batches = True
    """Whether a query's callers keep to `lanes` together, and so pool the rows that wait."""

    @property
    def batch_rows(self) -> int:
        """The rows that it is handed at once: several calls, if each is too few to repay that."""
        return self.rows * (max(1, 16 // self.rows) if self.lanes == 1 else 1)

    @property
    def window_rows(self) -> int:
        """The most rows that it takes at once, to share out among its calls."""
        return self.batch_rows

    def allocate(self, count: int, dtype: DType) -> Array:
        return flat.allocate(count, dtype)

    def check(self, parts: Parts) -> None:
        """Refuse a row, before it joins those of other callers."""

    def score(self, parts: Parts, between_calls: Check) -> Batch:
        raise NotImplementedError

    def is_in_polars(self) -> bool:
        """Tell whether a call is itself waiting for Polars."""
        return False


class OnField(Op):
    """Another op, on one field of a struct."""

    def __init__(self, index: int, name: str, op: Op) -> None:
        self._index, self._name, self._op = index, name, op
        self.row_bytes = op.row_bytes

    def __str__(self) -> str:
        return f"{self._op} {quoted(self._name)}"

    def expect(self, rows: int) -> None:
        self._op.expect(rows)

    def run(self, parts: Parts, out: Out = None) -> Batch:
        with prefixed(f"The field {quoted(self._name)}"):
            result = self._op.run(parts[self._index : self._index + 1])
        return Fields([*parts[: self._index], *result.parts, *parts[self._index + 1 :]])


class Reread(Op):
    """Read what an earlier step wrote as lists or bytes, in the way that a later one declares."""

    def __init__(self, written: ColumnType, declared: ColumnType) -> None:
        self._written, self._declared = written, declared

    def run(self, parts: Parts, out: Out = None) -> Batch:
        return self._declared.read(self._written.write(parts[0]))


@dataclass(frozen=True)
class Opening(Action):
    """Starts an op of its own, which also runs the actions that follow."""

    def op(self, source: ColumnType, following: Sequence[Action], held: Sequence[ColumnType]) -> Op:
        raise NotImplementedError

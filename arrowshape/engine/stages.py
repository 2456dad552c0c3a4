"""A stage: the ops between two models, run on one block at a time.

A block goes through all of a stage's ops while it is still in the cache. So blocks are cut by the
size of a row at its widest in any op. Types tell that for fixed sizes, and otherwise each op
estimates it from the rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from arrowshape.columns.batch import Parts
from arrowshape.columns.results import row_bytes_of
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.plain import leaves
from arrowshape.engine.blocks import Block
from arrowshape.engine.ops import Op, Out
from arrowshape.errors import RowError
from arrowshape.support import batching, cpus
from arrowshape.support.arrays import Array


class Stage:
    def __init__(self, ops: Sequence[Op], held: Sequence[ColumnType], *, is_last: bool) -> None:
        """`held` is the type before the first op, and then the type after each."""
        self.ops, self._held, self.source, self.output = ops, held, held[0], held[-1]
        # The plan's own results are held whatever the size of the blocks.
        self._makes_results = is_last and len(ops) == 1
        self.row_bytes = max([*map(row_bytes_of, held), *(op.row_bytes for op in ops)])
        """The size of a row at its widest, as far as types tell."""
        self._budget = max((op.block_bytes for op in ops), default=batching.HEAVY_BYTES)
        if len(ops) == 1 and ops[0].reads_once:
            self._budget = batching.SCAN_BYTES
        self._multiple = math.lcm(*(op.row_multiple for op in ops))
        self.fills_null_rows = any(op.null_rows == "filled" for op in ops)
        is_sized = not any(leaf.is_variable for kind in held for leaf in leaves(kind))
        self.is_quick = is_sized and not any(op.is_slow for op in ops)

    def widths(
        self, block: Block, position: int = 0, *, with_results: bool = False
    ) -> Array | None:
        """Give the bytes of each row at its widest in one op, where the types do not tell."""
        if self.is_quick or block.batch is None:
            return None
        if not self.ops:
            return Op().widths(block.batch.parts)
        op = self.ops[position]
        operands = [block.task.operand(index, block) for index in op.operands]
        if block.rows is not None:
            is_there = np.isin(np.arange(block.start, block.stop), block.rows)
            operands = [
                operand
                if len(operand) == 1
                else operand.kept(is_there & operand.valid()).spread(operand.valid()[is_there])
                for operand in operands
            ]
        found = op.widths([*block.batch.parts, *operands], with_results=with_results)
        return None if found is None else np.broadcast_to(found, block.size)

    def cut(self, block: Block, widths: Array | None, total_rows: int) -> list[Block]:
        """Divide it to fit the budget, and so that each thread gets a few of `total_rows`."""
        if self._makes_results and self.ops[0].takes_whole_chunks:
            return [block]
        sizes = self.row_bytes if widths is None else np.maximum(widths, self.row_bytes)
        total = int(np.mean(sizes) * total_rows) if block.size else 0
        if total <= batching.SHARED_BYTES * (2 if widths is None else 1):
            return [block]  # Asking Polars for its limit would start its threads.
        limit = cpus.thread_limit()
        # Each block holds the GIL for as long whatever its size, so more threads need larger ones.
        budget = max(self._budget, min(batching.HEAVY_BYTES, limit * batching.CACHE_BYTES // 4))
        if not any(op.splits_itself for op in self.ops):
            budget = min(budget, max(total // (2 * limit), batching.SHARED_BYTES))
        # Wide rows would make too large a block of a whole multiple.
        multiple = self._multiple if self._multiple * self.row_bytes <= 4 * budget else 1
        return [block.slice(*span) for span in batching.cuts(block.size, sizes, budget, multiple)]

    def first_widths(self, block: Block) -> Array | None:
        return self.widths(block, with_results=not self._makes_results)

    def through(self, block: Block, out: Out = None, first: int = 0) -> list[Block]:
        """Run the ops from `first` on. `out` has room for the block's whole range."""
        for index, op in enumerate(self.ops[first:], first):
            # An earlier op may have made rows of variable sizes, which are cut by what they became.
            widths = self.widths(block, index) if index > first and block.size > 1 else None
            if widths is not None and widths.sum() > 2 * max(self._budget, batching.HEAVY_BYTES):
                cuts = batching.cuts(len(widths), widths, self._budget)
                return [
                    result
                    for cut in cuts
                    for result in self.through(block.slice(*cut), None, index)
                ]
            block = self._after(index, op, block, out if index == len(self.ops) - 1 else None)
        return [block]

    def _after(self, position: int, op: Op, block: Block, out: Out) -> Block:
        operands: Parts = [block.task.operand(index, block) for index in op.operands]
        if op.null_rows == "filled":
            block = block._replace(batch=block.whole(self._held[position]), rows=None)
        elif op.null_rows == "unseen":
            block, operands = block.live(operands)
        if block.batch is None:
            return block
        parts = [*block.batch.parts, *operands]
        if out is not None and max(map(len, parts)) < block.stop - block.start:
            out = None
        try:
            return Block(block.task, block.start, block.stop, op.run(parts, out), block.rows)
        except RowError as error:
            error.row = block.number_in_errors(error.row)
            raise

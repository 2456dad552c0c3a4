"""Run actions in NumPy, on the rows of one shape at a time.

This is the general op, for whatever no kernel does: rows of variable sizes, null elements, and
actions that are not a strided copy. Where the result has a fixed size, the last actions write
straight into the block's part of the output.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import cast

import numpy as np

from arrowshape.columns import flat, groups
from arrowshape.columns.batch import Parts, Tensors, variable_sizes
from arrowshape.columns.groups import Indices, Stack
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.results import is_dense
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.engine.actions import Action
from arrowshape.engine.ops import Op, Out
from arrowshape.errors import RowError
from arrowshape.support.arrays import Array, DType
from arrowshape.types.shapes import Shape, fixed_count, fixed_sizes
from arrowshape.types.value_types import NUMPY_TYPES


class Compute(Op):
    def __init__(
        self, sources: Sequence[ColumnType], actions: Sequence[Action], held: Sequence[ColumnType]
    ) -> None:
        """Sources after the first are operand columns. `held` are the types that follow."""
        self._sources, self._actions, self._output = sources, actions, held[-1]
        self._shapes = [source.shape for source in sources]
        self._dtype, self._size = working_type(self._output), self._output.count
        self.operands = [index for action in actions for index in action.operands]
        self.row_bytes = max(kind.row_bytes for kind in held)
        variable_sources = [source for source in sources if source.is_variable]
        # Unless an action grows them, variable sizes further on follow the source's.
        widest = max(
            (kind.row_bytes for kind in (*variable_sources, *held) if kind.is_variable), default=0
        )
        self._value_bytes = widest / min(
            (fixed_count(kind.shape) for kind in variable_sources), default=1
        )
        self._grows = any(action.grows for action in actions) and any(
            kind.is_variable for kind in held
        )
        self.reads_once = (
            len(actions) == 1 and not variable_sources and actions[0].reads_once(*sources)
        )
        if len(sources[0].shape) == 1 and not sources[0].is_variable:
            self.row_multiple = max((action.row_multiple for action in actions), default=1)

    def widths(self, parts: Parts, *, with_results: bool = False) -> Array | None:
        if not self._grows:
            sizes = variable_sizes(parts)
            return None if sizes is None else sizes * self._value_bytes
        valid = reduce(np.logical_and, [part.valid() for part in parts])
        widths = np.zeros(len(valid))
        for rows, shapes in groups.shapes_in(parts, self._shapes):
            if valid[rows].any():
                dtypes = map(working_type, self._sources)
                widths[rows] = widest_row(self._actions, *zip(shapes, dtypes, strict=True))
        return widths

    def run(self, parts: Parts, out: Out = None) -> Tensors:
        output, count = self._output, max(map(len, parts))
        results = []
        for rows, actions, stacks in self._groups(parts):
            if out is None and len(rows) < count and is_dense(output):
                out = flat.allocate(count * self._size, self._dtype)
            try:
                results.append((rows, self._placed(rows, actions, stacks, out)))
            except RowError as error:
                error.row = int(rows[error.row])
                raise
        result = self._gathered(count, results, out)
        if output.value_type not in NUMPY_TYPES:
            result = at_positions(parts[0], result)
        # A plain column has no elements apart from its rows.
        is_plain = output.stored is None
        return Rows.of_plain(result.values) if is_plain and result.has_null_values else result

    def _groups(self, parts: Parts) -> Iterator[tuple[Indices, Sequence[Action], Sequence[Stack]]]:
        """Give the rows that go together, and what is to be done to them."""
        for rows, stacks in groups.by_shape(parts, self._shapes):
            yield rows, self._actions, stacks

    def _placed(
        self, rows: Indices, actions: Sequence[Action], stacks: Sequence[Stack], out: Out
    ) -> Stack:
        """Run the actions, and put the values at their rows' places in `out`."""
        if out is None:
            return run_actions(actions, *stacks)
        if rows[-1] - rows[0] >= len(rows):
            result = run_actions(actions, *stacks)
            out.reshape(-1, self._size)[rows] = result.values.reshape(len(rows), -1)
        else:
            space = out[rows[0] * self._size : (rows[-1] + 1) * self._size]
            result = run_actions(actions, *stacks, out=space)
            if not np.may_share_memory(result.values, space):
                space.reshape(result.values.shape)[...] = result.values
        return Stack(out, result.valid)

    def _gathered(self, count: int, results: list[tuple[Indices, Stack]], out: Out) -> Tensors:
        """A row that was in no group is null."""
        is_whole = sum(len(rows) for rows, _ in results) == count
        if is_whole and len(results) == 1 and not self._output.is_variable:
            return groups.unstacked(results[0][1], self._size)
        valid = np.zeros(count, bool)
        for rows, _ in results:
            valid[rows] = True
        if out is None:
            places = np.cumsum(valid) - 1
            kept = [(places[rows], stack) for rows, stack in results]
            return groups.gathered(int(valid.sum()), kept, self._output.shape, self._dtype).spread(
                valid
            )
        element_masks = [(rows, stack.valid) for rows, stack in results if stack.valid is not None]
        return groups.with_null_elements(out, self._size, element_masks, valid)


def working_type(column: ColumnType) -> DType:
    """Values that are not numbers are moved by moving their positions."""
    return NUMPY_TYPES.get(column.value_type, np.dtype(np.int64))


@np.errstate(all="ignore")
def run_actions(actions: Sequence[Action], rows: Stack, *others: Stack, out: Out = None) -> Stack:
    """The last action may write into `out`, and so may elementwise ones that lead up to it."""
    first_written = len(actions) - (out is not None)
    while out is not None and first_written > 0:
        if not all(
            action.is_elementwise and vars(action)["dtype"] == out.dtype
            for action in actions[first_written - 1 :]
        ):
            break
        first_written -= 1
    for index, action in enumerate(actions):
        given, others = others[: len(action.operands)], others[len(action.operands) :]
        is_written = out is not None and index >= first_written
        rows = (
            action.run_into(cast(Array, out), rows, *given)
            if is_written
            else action.run(rows, *given)
        )
    return rows


def widest_row(actions: Sequence[Action], *sources: tuple[Shape, DType]) -> int:
    """Find the most bytes that a row of some shape comes to, by running the actions on no rows."""
    stacks = [Stack(np.empty((0, *fixed_sizes(shape)), dtype)) for shape, dtype in sources]
    held = [stack.values for stack in stacks]
    last = max((index for index, action in enumerate(actions) if action.grows), default=-1)
    with suppress(RowError):  # The run itself will say which row it is.
        for action in actions[: last + 1]:
            stacks[: 1 + len(action.operands)] = [run_actions([action], *stacks)]
            held.append(stacks[0].values)
    # What follows can widen the values, but adds none.
    least = 4 if last + 1 < len(actions) else 1
    return max(math.prod(array.shape[1:]) * max(least, array.itemsize) for array in held)


def at_positions(source: Tensors, positions: Tensors) -> Tensors:
    values = source.values.take(positions.values)
    if isinstance(positions, Ragged):
        return Ragged(values, positions.shapes)
    return Rows(values, positions.size)

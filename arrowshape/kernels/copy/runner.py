"""Run one nest on NumPy or on a compiled kernel, whichever the work repays."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from arrowshape.kernels.compiling import compiled, wants_kernel
from arrowshape.kernels.copy.compiled import Recipe, emit, emit_staged
from arrowshape.kernels.copy.nest import Nest
from arrowshape.kernels.copy.reference import Reference
from arrowshape.kernels.copy.schedule import LINE_BYTES, schedule, tile_for
from arrowshape.support.arrays import Array
from arrowshape.support.threads import at_work

_TINY_BYTES = 1 << 15
_COMPILE_AFTER_BYTES = 3 << 27
"""Of the bytes that NumPy would read and write. Compiling takes about as long as it then saves."""
_STREAM_BYTES = 1 << 25
"""An output this large would leave the cache before it is read, so it need not enter."""
_STAGED_BYTES = 1 << 18
"""Twice this much stays in a core's second-level cache."""

_Move = Callable[[int, int], bool]
Share = Callable[[_Move, int, int], bool]
"""Does so many parts of some work, which touch so many bytes, perhaps on several threads."""


class Runner:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.reference = Reference(nest)
        self._source_row_bytes = nest.source_size * nest.source_type.itemsize
        self._target_row_bytes = nest.target_size * nest.target_type.itemsize
        self._numpy_bytes = 0
        self._recipe: Recipe | None = None
        self._schedule = lru_cache(maxsize=64)(lambda rows: schedule(nest, rows))

    def expect(self, rows: int) -> None:
        """Count a batch toward compiling, so that a stream of modest ones gets there too."""
        # NumPy's arithmetic works on blocks that are in the cache, and adds little to this.
        read = self.nest.target_size * self.nest.source_type.itemsize
        self._numpy_bytes += rows * (read + self._target_row_bytes)

    def run(self, source: Array, target: Array, share: Share) -> bool:
        """Fill `target`, and tell whether any value was out of range."""
        is_tiny = source.nbytes < _TINY_BYTES
        uses_kernel = wants_kernel(not is_tiny and self._numpy_bytes >= _COMPILE_AFTER_BYTES)
        if is_tiny and not uses_kernel:
            return self.reference.run(source, target)
        rows = len(source) // self.nest.source_size
        work = self._by_kernel(source, target, rows) if uses_kernel else None
        move, count = work or (partial(self._by_numpy, source, target), rows)
        return share(move, count, source.nbytes + target.nbytes)

    def _by_numpy(self, source: Array, target: Array, first: int, last: int) -> bool:
        reads, writes = self.nest.source_size, self.nest.target_size
        return self.reference.run(
            source[first * reads : last * reads], target[first * writes : last * writes]
        )

    def _by_kernel(self, source: Array, target: Array, rows: int) -> tuple[_Move, int] | None:
        """Give the work for a range of parts, and their number, unless no kernel can do it."""
        recipe = self._recipe = self._recipe or self._new_recipe()
        if not recipe.can_compile or (planned := self._schedule(rows)) is None:
            return None
        # A block of a long chain is written straight into its part of the whole output.
        whole = target.base if isinstance(target.base, np.ndarray) else target
        # Polars' threads each write an output of their own, and together those fill the cache.
        if whole.nbytes * at_work() >= _STREAM_BYTES:
            if planned.can_stream and target.ctypes.data % LINE_BYTES == 0:
                recipe = recipe._replace(streams=True)
            elif staged := self._staged(recipe, source, target, rows):
                return staged
        kernel, tables = compiled(emit, recipe), planned.arguments

        def move(first: int, last: int) -> bool:
            return bool(kernel(source, target, first, last, *tables))

        return move, planned.blocks

    def _staged(
        self, recipe: Recipe, source: Array, target: Array, rows: int
    ) -> tuple[_Move, int] | None:
        """Write groups of rows to scratch first, for rows whose stores cannot bypass the cache."""
        group_rows = _STAGED_BYTES // self._target_row_bytes
        if not 0 < group_rows <= rows or (planned := self._schedule(group_rows)) is None:
            return None
        kernel = compiled(emit_staged, recipe)
        sizes = group_rows, rows - group_rows, self._source_row_bytes, self._target_row_bytes
        group_bytes = group_rows * self._target_row_bytes
        # Each tile's share of a group, rounded up to whole lines.
        tile_lines = -(-group_bytes // (planned.blocks * len(planned.tables.tiles) * LINE_BYTES))
        arguments = *sizes, tile_lines * LINE_BYTES, planned.blocks, *planned.arguments

        def move(first: int, last: int) -> bool:
            scratch = np.empty(2 * group_bytes, np.uint8)
            return bool(kernel(source, target, scratch, first, last, *arguments))

        return move, -(-rows // group_rows)

    def _new_recipe(self) -> Recipe:
        nest = self.nest
        dtypes = nest.source_type, nest.target_type
        if not nest.converts:  # So that all types of one size share a kernel.
            dtypes = (np.dtype(f"u{nest.source_type.itemsize}"),) * 2
        operators = tuple(operation.operator for operation in nest.operations)
        return Recipe(tile_for(nest).shuffle, *dtypes, operators)

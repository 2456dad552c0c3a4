"""Run one nest on NumPy or on a compiled kernel, whichever the work repays."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from arrowshape.kernels.compiling import Kernel, compiled, wants_kernel
from arrowshape.kernels.copy.compiled import Recipe, emit
from arrowshape.kernels.copy.nest import Nest
from arrowshape.kernels.copy.reference import Reference
from arrowshape.kernels.copy.schedule import LINE_BYTES, schedule, tile_for
from arrowshape.support.arrays import Array
from arrowshape.support.threads import at_work, split

BYTES_PER_THREAD = 1 << 20

_TINY_BYTES = 1 << 15
_COMPILE_AFTER_BYTES = 1 << 24
_STREAM_BYTES = 1 << 25
"""An output this large would leave the cache before it is read, so it need not enter."""


class Runner:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.reference = Reference(nest)
        self._bytes_seen = 0
        self._loaded: Kernel | None = None
        self._schedule = lru_cache(maxsize=64)(lambda rows: schedule(nest, rows))

    def expect(self, nbytes: int) -> None:
        """Count a batch toward compiling, so that a stream of modest ones gets there too."""
        self._bytes_seen += nbytes

    def run(self, source: Array, target: Array, threads: int) -> bool:
        """Fill `target`, and tell whether any value was out of range."""
        repays = source.nbytes >= _TINY_BYTES and self._bytes_seen >= _COMPILE_AFTER_BYTES
        kernel = self._kernel() if wants_kernel(repays) else None
        planned = kernel and self._schedule(len(source) // self.nest.source_size)
        if not kernel or not planned:
            return self.reference.run(source, target)
        blocks, _, tables, can_stream = planned
        # A block of a long chain is written straight into its part of the whole output.
        whole = target.base if isinstance(target.base, np.ndarray) else target
        # Polars' threads each write an output of their own, and together those fill the cache.
        is_large = whole.nbytes * at_work() >= _STREAM_BYTES
        streams = can_stream and is_large and target.ctypes.data % LINE_BYTES == 0
        shares = (source.nbytes + target.nbytes) // BYTES_PER_THREAD

        def move(first: int, last: int) -> bool:
            return bool(kernel(source, target, *tables, streams, first, last))

        return split(move, blocks, threads, min(shares, 4 * threads))

    def _kernel(self) -> Kernel | None:
        """Give the one kernel that serves this nest at every batch size, if there can be one."""
        if self._loaded is None:
            nest = self.nest
            dtypes = nest.source_type, nest.target_type
            if not nest.converts:
                dtypes = (np.dtype(f"u{nest.source_type.itemsize}"),) * 2
            operators = tuple(operation.operator for operation in nest.operations)
            recipe = Recipe(tile_for(nest).shuffle, *dtypes, operators)
            self._loaded = compiled(emit, recipe) if recipe.can_compile else None
        return self._loaded

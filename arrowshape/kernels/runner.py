"""Run one stage on NumPy or on a compiled kernel, whichever the work repays."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrowshape.errors import TensorError
from arrowshape.kernels.reference import Reference
from arrowshape.kernels.schedule import LINE_BYTES, schedule
from arrowshape.kernels.stage import Operator, Stage
from arrowshape.kernels.threads import split
from arrowshape.kernels.tiles import Shuffle

BYTES_PER_THREAD = 1 << 20

_TINY_BYTES = 1 << 15
_SMALL_BYTES = 1 << 18
_COMPILE_AFTER_BYTES = 1 << 24
_STREAM_BYTES = 1 << 25
"""An output this large would leave the cache before it is read, so it need not enter."""

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked in mid-compilation would inherit Numba's locks, held for ever.
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


class Runner:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.reference = Reference(stage)
        self._bytes_seen = 0
        self._schedule = lru_cache(maxsize=8)(lambda rows: schedule(stage, rows))

    def expect(self, nbytes: int) -> None:
        """Count a batch toward compiling, so that a stream of modest ones gets there too."""
        if nbytes >= _SMALL_BYTES:
            self._bytes_seen += nbytes

    def run(self, source: NDArray[Any], target: NDArray[Any], threads: int) -> bool:
        """Fill `target`, and tell whether any value was out of range."""
        if not self._wants_kernel(source.nbytes):
            return self.reference.run(source, target)
        stage = self.stage
        shuffle, blocks, tables, can_stream = self._schedule(len(source) // stage.source_size)
        dtypes = stage.source_type, stage.target_type
        if not stage.converts:
            dtypes = (np.dtype(f"u{source.itemsize}"),) * 2
        streams = (
            can_stream and target.nbytes >= _STREAM_BYTES and target.ctypes.data % LINE_BYTES == 0
        )
        kernel = _kernel(
            shuffle, *dtypes, tuple(each.operator for each in stage.operations), streams
        )
        if kernel is None:
            return self.reference.run(source, target)
        arguments = source.view(np.uint8), target.view(np.uint8), *tables
        threads = min(threads, (source.nbytes + target.nbytes) // BYTES_PER_THREAD)
        return split(lambda first, last: kernel(*arguments, first, last), blocks, threads)

    def _wants_kernel(self, nbytes: int) -> bool:
        choice = os.environ.get("ARROWSHAPE_KERNELS") or "auto"
        if choice not in ("auto", "numba", "numpy"):
            raise TensorError(f"ARROWSHAPE_KERNELS is {choice!r}. Set it to auto, numba or numpy.")
        repays = nbytes >= _TINY_BYTES and self._bytes_seen >= _COMPILE_AFTER_BYTES
        return choice == "numba" or (choice == "auto" and repays)


@cache
def _kernel(
    shuffle: Shuffle,
    source_type: np.dtype[Any],
    target_type: np.dtype[Any],
    operators: tuple[Operator, ...],
    streams: bool,
) -> Callable[..., bool] | None:
    with _compiling:
        from arrowshape.kernels import compiled

        return compiled.build(
            compiled.Recipe(shuffle, source_type, target_type, operators, streams)
        )

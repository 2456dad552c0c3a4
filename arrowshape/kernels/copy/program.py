"""Run a plan's nests from one flat array into another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from arrowshape.kernels.copy.nest import Nest
from arrowshape.kernels.copy.runner import Runner, Share
from arrowshape.support.arrays import Array, DType

_SCRATCH_BYTES = 1 << 22


def _alone(work: Callable[[int, int], bool], count: int, nbytes: int) -> bool:
    return work(0, count)


class Program:
    """One or more nests. Between nests, a few rows at a time wait in the cache."""

    def __init__(self, nests: Sequence[Nest]) -> None:
        self.nests = tuple(nests)
        self.runners = [Runner(nest) for nest in nests]
        between = [nest.target_size * nest.target_type.itemsize for nest in nests[:-1]]
        self._widest = max(between, default=1)
        self._scratch_rows = _SCRATCH_BYTES // self._widest

    @property
    def passes(self) -> int:
        """Count the trips through memory: one, unless a row is too large for the scratch space."""
        return 1 if self._scratch_rows else len(self.nests)

    def mover(self, dtype: DType) -> Program:
        """Give the same moves, without conversions, for what travels beside the values."""
        moves = (
            replace(nest, source_type=dtype, target_type=dtype, operations=())
            for nest in self.nests
        )
        return program_for(tuple(moves))

    def expect(self, rows: int) -> None:
        """Count a whole batch toward compiling, however small the blocks that it comes in."""
        for runner in self.runners:
            runner.expect(rows)

    def run(self, source: Array, target: Array, share: Share) -> bool:
        """Fill `target`, and tell whether any value was out of range. Those become zero."""
        first, last = self.nests[0], self.nests[-1]
        rows = len(source) // first.source_size
        for array, dtype, size in (
            (source, first.source_type, first.source_size),
            (target, last.target_type, last.target_size),
        ):
            if (
                array.dtype != dtype
                or array.shape != (rows * size,)
                or not array.flags.c_contiguous
            ):
                raise ValueError(f"a program needs {rows} flat rows of {size} {dtype} values")
        if not rows:
            return False
        if len(self.runners) == 1:
            return self.runners[0].run(source, target, share)

        step = min(rows, max(1, self._scratch_rows))
        # Rows that fit the cache are shared among the threads. Larger ones are each split.
        across_rows, within_rows = (share, _alone) if self._scratch_rows else (_alone, share)

        def run_blocks(start: int, stop: int) -> bool:
            # Nests alternate between two buffers, however many there are.
            pair = [np.empty(step * self._widest, np.uint8) for _ in self.nests[1:3]]
            scratch = [
                np.frombuffer(pair[index % 2], nest.target_type, step * nest.target_size)
                for index, nest in enumerate(self.nests[:-1])
            ]
            overflowed = False
            for row in range(start * step, min(stop * step, rows), step):
                count = min(step, rows - row)
                values = source[row * first.source_size :][: count * first.source_size]
                spaces = [*scratch, target[row * last.target_size :]]
                for runner, space in zip(self.runners, spaces, strict=True):
                    result = space[: count * runner.nest.target_size]
                    overflowed |= runner.run(values, result, within_rows)
                    values = result
            return overflowed

        return across_rows(run_blocks, -(-rows // step), source.nbytes + target.nbytes)

    def find_misfit(
        self, source: Array, valid: NDArray[np.bool_]
    ) -> tuple[float, DType, int] | None:
        """Give the first valid value that a cast cannot keep, its target type and its row."""
        for runner in self.runners:
            reference, target_type = runner.reference, runner.nest.target_type
            values, valid = reference.moved(source), reference.moved(valid)
            misfits = reference.misfits(values) & valid
            if misfits.any():
                place = np.unravel_index(misfits.argmax(), misfits.shape)
                return values[place].item(), target_type, int(place[0])
            result = np.empty(values.size, target_type)
            reference.run(source, result)
            source, valid = result, valid.ravel()
        return None


@lru_cache(maxsize=256)
def program_for(nests: tuple[Nest, ...]) -> Program:
    """Plans that make the same copy share its tables, and its count of work toward compiling."""
    return Program(nests)

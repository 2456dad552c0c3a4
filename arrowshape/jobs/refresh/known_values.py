"""Values that need no computing, by the digests of their inputs.

They are the target's own, those that a killed run staged, and those computed earlier in this run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.digest_index import DigestIndex, GrowingIndex, concatenated
from arrowshape.columns.digests import Digests
from arrowshape.errors import TensorError
from arrowshape.io.spool import Spool
from arrowshape.io.tables.base import DataFile
from arrowshape.jobs.refresh.features import Feature
from arrowshape.jobs.refresh.staging import Staging
from arrowshape.jobs.refresh.target_rows import TargetRows
from arrowshape.support.arrays import Array

_MOST_CHEAP_BYTES = 1 << 25
"""Of a feature without a model, only this much is kept for equal inputs later in the run."""


class Found(NamedTuple):
    rows: Array
    """Positions among the inputs that were asked for."""
    values: Callable[[], pa.Table]


class _ValueFile:
    """It is copied to the disk when first needed, and looked up by the digests read with it."""

    def __init__(
        self, read: Callable[[], Iterable[tuple[Digests, pa.Table]]], scratch: Path
    ) -> None:
        self._read, self._values = read, Spool(scratch)
        self._index: DigestIndex | None = None

    def take(self, inputs: Digests) -> pa.Table:
        if self._index is None:
            self._index = DigestIndex(concatenated(self._copied()))
        positions = self._index.find(inputs)
        if (positions < 0).any():
            raise TensorError("Another job has used the staged rows meanwhile. Run this one again.")
        return self._values.take(positions)

    def _copied(self) -> Iterator[Digests]:
        for inputs, values in self._read():
            self._values.append(values)
            yield inputs
        self._values.flush()


def _in_target(
    target: TargetRows, file: DataFile, feature: Feature
) -> Iterator[tuple[Digests, pa.Table]]:
    for (inputs,), values in target.values_in(file, [feature.name]):
        yield inputs, values


class KnownValues:
    def __init__(
        self, feature: Feature, target: TargetRows, staging: Staging, scratch: Path
    ) -> None:
        self._feature = feature
        self._indexes: list[tuple[DigestIndex, Array, list[_ValueFile]]] = []
        if feature.name in target.origins:
            reads = [partial(_in_target, target, file, feature) for file in target.files]
            files = [_ValueFile(read, scratch) for read in reads]
            index = DigestIndex(target.current_inputs(feature.name))
            self._indexes.append((index, target.starts, files))
        if reads := [partial(staging.read, name, feature) for name in staging.files_of(feature)]:
            inputs = [concatenated(found for found, _ in read()) for read in reads]
            starts = flat.offsets_of(np.array([*map(len, inputs)]))
            files = [_ValueFile(read, scratch) for read in reads]
            self._indexes.append((DigestIndex(concatenated(inputs)), starts, files))
        self._computed_index, self._computed = GrowingIndex(), Spool(scratch)

    def find(self, inputs: Digests) -> tuple[list[Found], Array]:
        """Give what is known, and the positions of the inputs for which nothing is."""
        positions = self._computed_index.find(inputs)
        rows, missing = np.flatnonzero(positions >= 0), np.flatnonzero(positions < 0)
        found = [Found(rows, partial(self._computed.take, positions[rows]))] if len(rows) else []
        for index, starts, files in self._indexes:
            positions = index.find(inputs.take(missing, axis=0))
            numbers = np.searchsorted(starts, positions[positions >= 0], "right") - 1
            order = np.argsort(numbers, kind="stable")
            present, firsts = np.unique(numbers[order], return_index=True)
            groups = np.split(missing[positions >= 0][order], firsts[1:])
            found += [
                Found(rows, partial(files[number].take, inputs[rows]))
                for number, rows in zip(present, groups, strict=False)
            ]
            missing = missing[positions < 0]
        return found, missing

    def add(self, inputs: Digests, values: pa.Table | None) -> None:
        """A dry run has no values, and takes none."""
        if values is None:
            self._computed_index.add(inputs)
        elif self._feature.plan.models or self._held_bytes() < _MOST_CHEAP_BYTES:
            self._computed_index.add(inputs)
            self._computed.append(values)

    def _held_bytes(self) -> int:
        return self._computed.nbytes + 24 * len(self._computed)  # The index has three words a row.

"""Rows that come back under a new key, as photos do when their folder is renamed.

Their values are in the rows that the run removes. Fetching those in the source's order would mean
copying them to the disk and back. So such rows wait without values until the commit, and then take
them from one reading of the target, in its own order.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from arrowshape.columns.digest_index import DigestIndex, concatenated
from arrowshape.columns.digests import Digests, from_column
from arrowshape.io.spool import Spool, filtered, taken
from arrowshape.jobs.refresh.comparison import IS_NEW, input_column, input_digest_column, joint
from arrowshape.jobs.refresh.computing import Window
from arrowshape.jobs.refresh.features import Feature
from arrowshape.jobs.refresh.job import Job
from arrowshape.jobs.refresh.target_rows import TargetRows
from arrowshape.support.arrays import Array


class MovedRows:
    def __init__(
        self, job: Job, features: Mapping[str, Feature], target: TargetRows, is_removed: Array
    ) -> None:
        self._features, self._target = features, target
        self._removed = np.flatnonzero(is_removed if features else [])
        inputs = [target.current_inputs(name, self._removed) for name in features]
        self._index = DigestIndex(joint(inputs) if len(self._removed) else concatenated([]))
        self._is_claimed = np.zeros(len(self._removed), bool)
        self._claims: list[Array] = []
        """For the waiting rows, the position in the index of the row that has their values."""
        self._waiting = Spool(job.scratch)

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def nbytes(self) -> int:
        row_bytes = sum(feature.usual_row_bytes for feature in self._features.values())
        return self._waiting.nbytes + row_bytes * len(self)

    def set_aside(self, rows: pa.Table) -> pa.Table:
        """Keep those of the changed rows that have only moved, and give the others."""
        if not len(self._index):
            return rows
        inputs = [from_column(rows[input_digest_column(name)]) for name in self._features]
        positions = np.where(rows[IS_NEW].to_numpy(), self._index.find(joint(inputs)), -1)
        moved = _first_claims(positions, self._is_claimed)
        self._claims.append(positions[moved])
        unneeded = {
            input_column(name) for feature in self._features.values() for name in feature.columns
        }
        narrow = rows.select([name for name in rows.column_names if name not in unneeded])
        self._waiting.append(taken(narrow, moved))
        stays = np.ones(len(rows), bool)
        stays[moved] = False
        return filtered(rows, stays)

    def windows(self) -> Iterator[Window]:
        """Give the waiting rows, with their values."""
        if not len(self):
            return
        claims = np.concatenate(self._claims)
        wanted, is_done = DigestIndex(self._index.digests[claims]), np.zeros(len(claims), bool)
        has_values = np.zeros(len(self._target), bool)
        has_values[self._removed[claims]] = True
        for inputs, values in self._stored(has_values):
            positions = wanted.find(joint(inputs))
            if len(rows := _first_claims(positions, is_done)):
                window = Window(self._waiting.take(positions[rows]), self._features)
                window.values = {
                    name: taken(values.select([name]), rows) for name in self._features
                }
                yield window
        assert is_done.all()

    def _stored(self, mask: Array) -> Iterable[tuple[Sequence[Digests], pa.Table]]:
        for file in self._target.files_with(mask):
            yield from self._target.values_in(file, [*self._features])


def _first_claims(positions: Array, is_claimed: Array) -> Array:
    """Give the rows that are the first to name their position, and mark it. -1 names none."""
    candidates = np.flatnonzero(positions >= 0)
    candidates = candidates[~is_claimed[positions[candidates]]]
    claimed, firsts = np.unique(positions[candidates], return_index=True)
    is_claimed[claimed] = True
    return np.sort(candidates[firsts])

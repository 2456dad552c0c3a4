"""Read version 1 of the bookkeeping, so that its tables are migrated with nothing computed again.

There, a feature's digest started from its recipe, and so covered the recipe and the input together.
One checksum covered the whole row. In a table that was its own target, the digest also covered the
value, and there was no checksum.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from arrowshape.columns.digest_index import DigestIndex, are_equal, concatenated
from arrowshape.columns.digests import Digests, digests, from_column, seed_of
from arrowshape.io.tables.base import BOOKKEEPING
from arrowshape.jobs.refresh.bookkeeping import Layout, digest_name, digest_words
from arrowshape.jobs.refresh.features import Feature
from arrowshape.jobs.refresh.job import READ_BUDGET, Job
from arrowshape.support.arrays import Array

_CHECK = f"{BOOKKEEPING}check"
_UNKNOWN_RECIPE = np.uint64(1)


class Version1:
    """Gives the words of today's digest column, for the rows of a stored feature."""

    def __init__(self, job: Job, layout: Layout, features: Mapping[str, Feature]) -> None:
        self._is_in_place = job.is_in_place
        self._features = {
            name: features[name]
            for name, stored in layout.features.items()
            if stored.version == 1 and name in features and not features[name].parents
        }
        self._inputs = [column for feature in self._features.values() for column in feature.columns]
        self.columns = self._inputs if job.is_in_place else []
        """What it reads of the table, besides the job's own columns."""
        if self._features and not job.is_in_place:
            checked = (
                name for part in ("key", "columns", "features") for name in layout.described[part]
            )
            self._checked = sorted(name for name in checked if name in layout.schema.names)
            self.columns = [*self._checked, _CHECK]
            self._learn_the_inputs(job)

    def words(self, name: str, rows: pa.Table) -> Array:
        inputs, recipe = np.zeros((len(rows), 2), np.uint64), _UNKNOWN_RECIPE
        if feature := self._features.get(name):
            stored = from_column(rows[digest_name(name, 1)])
            if self._is_in_place:
                expected = digests([rows[name]], _old_digests(feature, rows), len(rows))
                is_sound = are_equal(stored, expected)
                inputs[is_sound] = feature.input_digests(rows, {})[is_sound]
                recipe = feature.recipe
            elif name in self._translations:
                old, new = self._translations[name]
                positions = old.find(stored)
                is_sound = (positions >= 0) & self._is_unedited(rows)
                inputs[is_sound] = new[positions[is_sound]]
                recipe = feature.recipe
        words = digest_words(inputs, recipe, rows[name])
        words[rows[digest_name(name, 1)].is_null().to_numpy()] = 0
        return words

    def _is_unedited(self, rows: pa.Table) -> Array:
        expected = digests((rows[name] for name in self._checked), seed_of("check"), len(rows))
        return np.asarray(rows[_CHECK].fill_null(0).to_numpy() == expected[:, 0].view(np.int64))

    def _learn_the_inputs(self, job: Job) -> None:
        """Digest the source's inputs in both ways, so that one digest leads to the other."""
        old, new = defaultdict(list), defaultdict(list)
        columns = list(dict.fromkeys(self._inputs))
        files = list(enumerate(job.source.files(columns)))
        for rows, _ in job.source.read(files, columns, READ_BUDGET):
            for name, feature in self._features.items():
                old[name].append(_old_digests(feature, rows))
                new[name].append(feature.input_digests(rows, {}))
        self._translations: dict[str, tuple[DigestIndex, Digests]] = {}
        for name in self._features:
            index, column = DigestIndex(concatenated(old.pop(name, ()))), [digest_name(name, 1)]
            stored = (
                from_column(rows[0])
                for file in job.target.files(column)
                for rows in job.target.read(file, column, READ_BUDGET)
            )
            # A run left every row with one recipe, so one match shows that it is still the same.
            if any((index.find(digests_of_rows) >= 0).any() for digests_of_rows in stored):
                self._translations[name] = index, concatenated(new.pop(name))


def _old_digests(feature: Feature, rows: pa.Table) -> Digests:
    return digests(feature.inputs(rows), seed_of(feature.ingredients), len(rows))

"""What the target holds: each row's key and digests, in memory.

A file that is not known to be valid is read whole, and its digests are checked against its values.
Where they are wrong, as after another tool's edit, the run goes by the true ones, and its commit
stores them. So every file is valid after a run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.digest_index import DigestIndex, concatenated
from arrowshape.columns.digests import Digests, as_column, digests, from_column
from arrowshape.io.spool import Spool, filtered
from arrowshape.io.streams import read_ahead
from arrowshape.io.tables.base import ROW, DataFile
from arrowshape.io.tables.patches import Update, key_digests
from arrowshape.jobs.refresh.bookkeeping import (
    CHECKSUM,
    INPUT,
    RECIPE,
    Layout,
    carried_digests,
    digest_name,
    digest_words,
)
from arrowshape.jobs.refresh.features import Feature
from arrowshape.jobs.refresh.job import READ_BUDGET, Job, keys_of
from arrowshape.jobs.refresh.version1 import Version1
from arrowshape.support.arrays import Array


def row_checksums(keys: Digests, carried: Array, inputs: Sequence[Digests]) -> Array:
    """Sum up in one word all that decides a row, given the recipes."""
    columns = [flat.from_numbers(carried), *map(as_column, inputs)]
    return digests(columns, keys, len(keys))[:, 0]


class TargetRows:
    """Its arrays have an item for each row, in the order in which the files were read."""

    def __init__(
        self,
        job: Job,
        layout: Layout,
        features: Mapping[str, Feature],
        files: Sequence[DataFile],
        valid_files: Collection[bytes],
    ) -> None:
        self._job, self._layout, self._features = job, layout, features
        self.files, self._valid_files = files, valid_files
        self._version1 = Version1(job, layout, features)
        count = job.target.count() if layout.has_rows else 0
        self.keys = np.empty((count, 2), np.uint64)
        self.carried = np.zeros(count, np.int64)
        self.inputs = {name: np.empty((count, 2), np.uint64) for name in layout.features}
        self.recipes = {name: np.empty(count, np.uint64) for name in layout.features}
        """Both are by stored feature. An input is zero if the value is not the one computed."""
        self.is_corrected = np.zeros(count, bool)
        self._has_null_keys = False
        self._corrections: dict[str, tuple[list[Digests], Spool]] = defaultdict(
            lambda: ([], Spool(job.scratch))
        )
        self.starts = np.zeros(len(files) + 1, np.int64)
        for number, file in enumerate(files):
            self.starts[number + 1] = self._read(file, int(self.starts[number]))
        assert self.starts[-1] == count
        self.index = DigestIndex(self.keys)
        self.repeats = self.index.repeats()
        """The rows whose key an earlier row has too, as after another tool's append."""
        self.is_repeated = np.zeros(count, bool)
        self.is_repeated[self.repeats] = True
        self.is_repeated[self.index.find(self.keys[self.repeats])] = True
        self.origins = {
            name: origin for name, feature in features.items() if (origin := self._origin(feature))
        }
        """For a feature, the stored one whose values it starts from."""

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def has_sound_keys(self) -> bool:
        return not (self._has_null_keys or len(self.repeats))

    def current_inputs(self, name: str, rows: Array | slice = slice(None)) -> Digests:
        """Give the inputs for which rows hold a feature's present values, and zeros elsewhere."""
        if (origin := self.origins.get(name)) is None:
            return np.zeros_like(self.keys[rows])
        is_current = self.recipes[origin][rows] == self._features[name].recipe
        inputs = self.inputs[origin][rows]
        return inputs if is_current.all() else inputs * is_current[:, None]

    def checksums(self, rows: Array) -> Array:
        inputs = [self.current_inputs(name, rows) for name in self._features]
        return row_checksums(self.keys[rows], self.carried[rows], inputs) * ~self.is_repeated[rows]

    def files_with(self, mask: Array) -> list[DataFile]:
        numbers = np.searchsorted(self.starts, np.flatnonzero(mask), "right") - 1
        return [self.files[number] for number in np.flatnonzero(np.bincount(numbers)).tolist()]

    def a_key_among(self, mask: Array) -> object:
        """Give one, for a message."""
        wanted, key = DigestIndex(self.keys[mask]), self._job.key
        batches = self._job.target.read(self.files_with(mask)[0], key, READ_BUDGET)
        matches = (filtered(rows, wanted.find(key_digests(rows, key)) >= 0) for rows in batches)
        return next(keys_of(rows[:1], key)[0] for rows in matches if len(rows))

    def values_in(
        self, file: DataFile, names: Sequence[str]
    ) -> Iterator[tuple[list[Digests], pa.Table]]:
        """Give some features' present values in one file, and the digests of their inputs."""
        is_valid = file.signature in self._valid_files
        origins = [self.origins[name] for name in names]
        digest_names = [digest_name(name, self._layout.features[name].version) for name in origins]
        columns = list(dict.fromkeys([*origins, *digest_names, *self._version1.columns]))
        schema = pa.schema(self._features[name].field for name in names)
        for rows in read_ahead(self._job.target.read(file, columns, READ_BUDGET), lambda _: None):
            inputs = []
            for name, origin, stored in zip(names, origins, digest_names, strict=True):
                words = from_column(rows[stored]) if is_valid else self._true_words(origin, rows)
                is_current = words[:, RECIPE, None] == self._features[name].recipe
                inputs.append(words[:, INPUT] * is_current)
            yield inputs, pa.table([rows[origin] for origin in origins], schema=schema)

    def corrections(self) -> Iterator[Update]:
        columns = {digest_name(name): digest_name(origin) for name, origin in self.origins.items()}
        for column, stored_column in (columns | {ROW: ROW}).items():
            if stored_column in self._corrections:
                keys, values = self._corrections[stored_column]
                yield Update([column], DigestIndex(concatenated(keys)), values)

    def _read(self, file: DataFile, start: int) -> int:
        """Fill the arrays from `start` on, and give where the next file starts."""
        job, layout = self._job, self._layout
        is_valid = file.signature in self._valid_files
        columns = list(dict.fromkeys([*layout.own_columns, *self._version1.columns]))
        if is_valid:
            columns = [name for name in columns if name not in {*layout.carried, *layout.features}]
        for rows in job.target.read(file, columns, READ_BUDGET):
            span = slice(start, start := start + len(rows))
            self.keys[span] = key_digests(rows, job.key)
            self._has_null_keys |= any(rows[name].null_count for name in job.key)
            if not job.is_in_place:
                stored = rows[ROW].fill_null(0).to_numpy()
                self.carried[span] = stored if is_valid else carried_digests(rows, layout.carried)
                true_column = flat.from_numbers(self.carried[span].copy())
                self._correct(ROW, span, true_column, self.carried[span] != stored)
            for name, feature in layout.features.items():
                stored = from_column(rows[digest_name(name, feature.version)])
                words = stored if is_valid else self._true_words(name, rows)
                self.inputs[name][span], self.recipes[name][span] = (
                    words[:, INPUT],
                    words[:, RECIPE],
                )
                if not is_valid:
                    is_wrong = feature.version == 1 or words[:, CHECKSUM] != stored[:, CHECKSUM]
                    is_wrong = np.broadcast_to(is_wrong, len(rows)).copy()
                    self._correct(digest_name(name), span, as_column(words), is_wrong)
        return start

    def _true_words(self, name: str, rows: pa.Table) -> Array:
        if self._layout.features[name].version == 1:
            return self._version1.words(name, rows)
        stored = from_column(rows[digest_name(name)])
        words = digest_words(stored[:, INPUT], stored[:, RECIPE], rows[name])
        if (is_edited := words[:, CHECKSUM] != stored[:, CHECKSUM]).any():
            words = digest_words(
                stored[:, INPUT] * ~is_edited[:, None], stored[:, RECIPE], rows[name]
            )
            words[stored[:, RECIPE] == 0] = 0
        return words

    def _correct(self, column: str, span: slice, values: pa.Array, is_wrong: Array) -> None:
        if is_wrong.any():
            keys, spool = self._corrections[column]
            keys.append(self.keys[span][is_wrong])
            spool.append(filtered(pa.table({column: values}), is_wrong))
            self.is_corrected[span] |= is_wrong

    def _origin(self, feature: Feature) -> str | None:
        """It is the feature's own column, unless only another has its recipe: it was renamed."""
        stored = self._layout.features
        alike = [name for name in stored if stored[name].field.type == feature.field.type]
        own = [name for name in alike if name == feature.name]
        others = [name for name in alike if stored[name].lineage == feature.lineage]
        with_its_recipe = [
            name for name in (*own, *others) if (self.recipes[name] == feature.recipe).any()
        ]
        return next(iter([*with_its_recipe, *own]), None)

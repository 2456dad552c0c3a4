"""Compare the source's rows with the target's, by key.

The source's files that cannot be skipped are read twice: first only their keys, so that a bad run
is refused before anything is computed, and then whole. The source may change between the two, so
the second reading is the one that counts, and every check is made on it again.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.digest_index import DigestIndex, are_equal, concatenated
from arrowshape.columns.digests import Digests, as_column, digests, seed_of
from arrowshape.errors import TensorError, prefixed, quoted
from arrowshape.io.spool import filtered
from arrowshape.io.tables.agreement import conformed
from arrowshape.io.tables.base import BOOKKEEPING, ROW, DataFile
from arrowshape.io.tables.patches import key_digests
from arrowshape.jobs import removals
from arrowshape.jobs.files.tasks import Progress
from arrowshape.jobs.refresh.bookkeeping import Layout, carried_digests
from arrowshape.jobs.refresh.cache import Cache, FileFacts
from arrowshape.jobs.refresh.features import Feature
from arrowshape.jobs.refresh.job import READ_BUDGET, Job, RefreshReport, keys_of
from arrowshape.jobs.refresh.target_rows import TargetRows, row_checksums
from arrowshape.support.arrays import Array

KEY_DIGEST = f"{BOOKKEEPING}key"
IS_NEW = f"{BOOKKEEPING}is_new"
"""Whether the row is to be written whole."""
IS_CARRIED_STALE = f"{BOOKKEEPING}is_carried_stale"


def input_digest_column(feature: str) -> str:
    return f"{BOOKKEEPING}input_{feature}"


def is_stale_column(feature: str) -> str:
    return f"{BOOKKEEPING}is_stale_{feature}"


def input_column(name: str) -> str:
    """A carried column may take the target's type, so a feature reads it under another name."""
    return f"{BOOKKEEPING}source_{name}"


def joint(inputs: Sequence[Digests]) -> Digests:
    """Give one digest for the inputs of several features."""
    return digests(map(as_column, inputs), seed_of("inputs"), len(inputs[0]))


class _Keys(NamedTuple):
    digests: Digests
    target_rows: Array
    """Where the target has each, or -1."""


class Comparison:
    """Making one reads the keys, and makes every check."""

    def __init__(
        self,
        job: Job,
        layout: Layout,
        features: Mapping[str, Feature],
        target: TargetRows,
        source_files: Sequence[DataFile],
        cache: Cache,
    ) -> None:
        self._job, self._layout, self._features, self._target = job, layout, features, target
        self._source_files = source_files
        self._inputs = list(
            dict.fromkeys(
                column
                for feature in features.values()
                for column in feature.columns
                if column not in feature.parents
            )
        )
        self.copied = self._copied_schema()
        """The key and the carried columns, in the types that the target is to have."""
        self._skipped = cache.skipped_source_files(target, self._keys_in)
        unread = np.setdiff1d(np.arange(len(source_files)), self._skipped.facts.numbers)
        self._unread = [(number, source_files[number]) for number in unread.tolist()]
        self.facts = [self._skipped.facts]
        self.report = RefreshReport()
        self.is_updated = np.zeros(len(target), bool)
        self.is_absent = np.zeros(len(target), bool)
        """Both are for each of the target's rows. One is absent if the source lacks its key."""
        is_present = self._skipped.is_accounted_for.copy()
        keys = concatenated(
            self._found(rows, is_present).digests for rows, _ in self._read(self._unread, [])
        )
        self._check(keys, is_present)
        self.rows_to_read = len(keys)

    def changed_rows(self, advance: Progress) -> Generator[pa.Table, None, None]:
        """Give the source's rows that the target lacks, with columns that say in what."""
        is_present, keys = self._skipped.is_accounted_for.copy(), []
        row_counts = np.zeros(len(self._source_files), np.int64)
        checksums = np.zeros(len(self._source_files), np.uint64)
        for rows, numbers in self._read(self._unread, [*self._job.carried, *self._inputs]):
            found = self._found(rows, is_present)
            marked, is_changed, of_rows = self._compared(rows, found)
            keys.append(found.digests)
            np.add.at(row_counts, numbers, 1)
            np.add.at(checksums, numbers, of_rows)
            advance(int((~is_changed).sum()))
            if is_changed.any():
                yield filtered(marked, is_changed)
        numbers = np.array([number for number, _ in self._unread], np.int64)
        facts = FileFacts(numbers, row_counts[numbers], checksums[numbers], concatenated(keys))
        keys.clear()
        self._check(facts.keys, is_present)
        self.facts.append(facts)
        self._count_the_rest()

    def is_removed(self) -> Array:
        """A key that the target repeats is removed altogether, and added again."""
        is_added_again = self._target.is_repeated & ~self.is_absent
        return is_added_again if self._job.keeps_missing else is_added_again | self.is_absent

    def _copied_schema(self) -> pa.Schema:
        job, layout = self._job, self._layout
        # Rows that stay cannot be written again from the source, so the target's types hold.
        settled = {*job.key, *layout.carried} if job.keeps_missing and layout.has_rows else set()
        return pa.schema(
            (layout.schema if name in settled else job.source.schema).field(name)
            for name in (*job.key, *job.carried)
        )

    def _read(
        self, files: Sequence[tuple[int, DataFile]], others: Sequence[str]
    ) -> Iterator[tuple[pa.Table, Array]]:
        columns = list(dict.fromkeys([*self._job.key, *others]))
        return self._job.source.read(files, columns, READ_BUDGET)

    def _as_copied(self, rows: pa.Table, names: Sequence[str]) -> pa.Table:
        with prefixed(f"To join the rows that stay in {self._job.target.name}"):
            return conformed(rows.select(names), pa.schema(map(self.copied.field, names)))

    def _key_digests(self, rows: pa.Table) -> Digests:
        return key_digests(self._as_copied(rows, self._job.key), self._job.key)

    def _keys_in(self, number: int) -> Digests:
        batches = self._read([(number, self._source_files[number])], [])
        return concatenated(self._key_digests(rows) for rows, _ in batches)

    def _found(self, rows: pa.Table, is_present: Array) -> _Keys:
        """Look the rows up in the target, and mark them there as present."""
        if name := next((name for name in self._job.key if rows[name].null_count), None):
            raise TensorError(
                f"The key {quoted(name)} is null in some of the source's rows. Drop or fill them."
            )
        keys = self._key_digests(rows)
        target_rows = self._target.index.find(keys)
        is_held = target_rows >= 0
        if (is_taken := self._skipped.is_accounted_for[target_rows[is_held]]).any():
            raise _repeated(keys_of(filtered(filtered(rows, is_held), is_taken), self._job.key)[0])
        is_present[target_rows[is_held]] = True
        return _Keys(keys, target_rows)

    def _input_digests(self, rows: pa.Table) -> dict[str, Digests]:
        found: dict[str, Digests] = {}
        by_lineage: dict[str, Digests] = {}
        for name, feature in self._features.items():
            if (lineage := repr(feature.lineage)) not in by_lineage:
                by_lineage[lineage] = feature.input_digests(rows, found)
            found[name] = by_lineage[lineage]
        return found

    def _compared(self, rows: pa.Table, keys: _Keys) -> tuple[pa.Table, Array, Array]:
        """Give the rows with their marks, whether each is to be written, and its checksum."""
        job, target = self._job, self._target
        is_held = keys.target_rows >= 0
        held = keys.target_rows[is_held]

        def where_held(mask: Array) -> Array:
            spread = np.zeros(len(rows), bool)
            spread[is_held] = mask
            return spread

        copied, inputs = self._as_copied(rows, self.copied.names), self._input_digests(rows)
        carried = (
            np.zeros(len(rows), np.int64)
            if job.is_in_place
            else carried_digests(copied, job.carried)
        )
        masks = {IS_CARRIED_STALE: where_held(target.carried[held] != carried[is_held])}
        for name, of_rows in inputs.items():
            is_same = are_equal(target.current_inputs(name, held), of_rows[is_held])
            masks[is_stale_column(name)] = where_held(~is_same)
        differs = np.logical_or.reduce([*masks.values()])
        self._count(len(rows) - len(held), keys.target_rows[differs])
        masks[IS_NEW] = ~is_held | where_held(target.is_repeated[held])
        self.is_updated[keys.target_rows[differs]] = True
        columns = {
            **dict(zip(copied.column_names, copied.columns, strict=True)),
            **{input_column(name): rows[name] for name in self._inputs},
            **{input_digest_column(name): as_column(of_rows) for name, of_rows in inputs.items()},
            **{name: flat.from_numbers(mask) for name, mask in masks.items()},
            ROW: flat.from_numbers(carried),
            KEY_DIGEST: as_column(keys.digests),
        }
        checksums = row_checksums(keys.digests, carried, [*inputs.values()])
        return pa.table(columns), differs | masks[IS_NEW], checksums

    def _count(self, added: int, changed_rows: Array) -> None:
        if self._job.is_in_place:  # A row is new if it has none of the features yet.
            is_new = np.ones(len(changed_rows), bool)
            for recipes in self._target.recipes.values():
                is_new &= recipes[changed_rows] == 0
            added, changed_rows = int(is_new.sum()), changed_rows[~is_new]
        self.report.added += added
        self.report.changed += len(changed_rows)

    def _count_the_rest(self) -> None:
        target, report = self._target, self.report
        report.removed = int((~self.is_absent[target.repeats]).sum())
        if not self._job.keeps_missing:
            report.removed += int(self.is_absent.sum())
        report.kept = len(target) - report.changed - report.removed
        report.kept -= report.added if self._job.is_in_place else 0

    # The checks

    def _check(self, keys: Digests, is_present: Array) -> None:
        job, target = self._job, self._target
        if not (len(keys) or is_present.any() or (job.keeps_missing and len(target))):
            raise TensorError(
                "The source has no rows, and all of the target's would go. Check the source."
            )
        if len(repeats := DigestIndex(keys).repeats()):
            matches = (
                filtered(rows, are_equal(self._key_digests(rows), keys[repeats[:1]]))
                for rows, _ in self._read(self._unread, [])
            )
            raise _repeated(next((key for rows in matches for key in keys_of(rows, job.key)), None))
        is_present[target.repeats] = is_present[target.index.find(target.keys[target.repeats])]
        if np.array_equal(self.is_absent, ~is_present):  # There are none, or they were checked.
            return
        self.is_absent = ~is_present
        if job.keeps_missing:
            self._check_rows_that_stay()
        else:
            self._check_removals()

    def _check_rows_that_stay(self) -> None:
        job, target, stored = self._job, self._target, self._layout.features
        for name, feature in self._features.items():
            if (origin := target.origins.get(name, name)) not in stored:
                continue
            recipes = target.recipes[origin]
            is_other = (recipes != feature.recipe) | (
                stored[origin].lineage not in (None, feature.lineage)
            )
            if (is_outdated := self.is_absent & (recipes != 0) & is_other).any():
                raise TensorError(
                    f"The feature {quoted(name)} has another pipeline, model or input than the one "
                    f'that made its values in {is_outdated.sum():,} rows that missing="keep" would '
                    f"keep, such as the row whose key is {target.a_key_among(is_outdated)!r}. Send "
                    "those rows too, or give the feature a new name. A model in memory needs a "
                    "version to count as the same."
                )
        lost = [name for name in self._layout.carried if name not in {*job.carried, *job.drop}]
        if lost and self.is_absent.any():
            raise TensorError(
                f"{job.target.name} holds the column {quoted(lost[0])}, whose values in the rows "
                'that missing="keep" keeps would be lost. Name it in columns, or in drop.'
            )

    def _check_removals(self) -> None:
        job, target = self._job, self._target
        if job.source.emptied and self.is_absent.any():
            raise TensorError(
                f"{job.source.emptied[0]} is empty, and rows that it may have held would be "
                "removed. Copy it again, or delete it."
            )
        absent = int(self.is_absent.sum())
        if not removals.is_allowed(absent, len(target), job.max_removed):
            needed = absent - removals.most_allowed(len(target), job.max_removed)
            gone = absent - self._count_moved(needed)
            removals.check(gone, len(target), job.max_removed, f"rows of {job.target.name}")

    def _count_moved(self, enough: int) -> int:
        """Count absent rows whose inputs come back under a new key. One key stands for one row."""
        target, pairs = self._target, {}
        for name, feature in self._features.items():
            for other, stored in self._layout.features.items():
                is_alike = stored.lineage == feature.lineage or (stored.version, other) == (1, name)
                if is_alike and not feature.parents:
                    pairs[name] = other
        if not pairs:
            return 0
        index = DigestIndex(
            joint([target.inputs[other][self.is_absent] for other in pairs.values()])
        )
        unclaimed, moved = np.bincount(index.first_positions()), 0
        for rows, _ in self._read(self._unread, self._inputs):
            new = filtered(rows, target.index.find(self._key_digests(rows)) < 0)
            inputs = self._input_digests(new)
            positions = index.find(joint([inputs[name] for name in pairs]))
            positions, counts = np.unique(positions[positions >= 0], return_counts=True)
            claimed = np.minimum(counts, unclaimed[positions])
            unclaimed[positions] -= claimed
            if (moved := moved + int(claimed.sum())) >= enough:
                break
        return moved


def _repeated(key: object) -> TensorError:
    return TensorError(
        f"The key {key!r} is repeated in the source. Drop such rows, or add a column to key."
    )

"""The one place that decides what a run need not read.

Like Git's index, the cache holds what the last run learned of files, under their signatures. Each
fact is true of that signature for ever, whatever has happened to either table since, so an old, a
damaged or a deleted cache costs only time. It holds:

- One signature of the job, the source's files, and the target's schema and files, taken when the
  target was right. While that stays the same, there is nothing to do.
- The target's files whose digests were found true to their values. Those values are not read.
- For each source file, its keys, and a checksum of the rows that the job makes of it. If the
  target's rows with those keys add up to that, the file is not read.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from arrowshape.columns import flat
from arrowshape.columns.digest_index import DigestIndex, are_equal, concatenated
from arrowshape.columns.digests import Digests
from arrowshape.io.tables.agreement import meaning_of
from arrowshape.io.tables.base import BOOKKEEPING, DataFile, Store, signature_of
from arrowshape.jobs.refresh.job import Job
from arrowshape.jobs.refresh.target_rows import TargetRows
from arrowshape.support.arrays import Array

_SIGNATURE_BYTES = 16
_STRIDE = 1 << 18


class FileFacts(NamedTuple):
    """What is known of some of the source's files."""

    numbers: Array
    """Their positions in the source's list of files."""
    row_counts: Array
    checksums: Array
    keys: Digests
    """Those of each file in turn."""

    @classmethod
    def joined(cls, parts: Sequence[FileFacts]) -> FileFacts:
        if len(filled := [part for part in parts if len(part.numbers)]) == 1:
            return filled[0]
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def among(self, mask: Array) -> FileFacts:
        if mask.all():
            return self
        keys = self.keys.compress(mask.repeat(self.row_counts), axis=0)
        return FileFacts(self.numbers[mask], self.row_counts[mask], self.checksums[mask], keys)


@dataclass(frozen=True)
class Skipped:
    facts: FileFacts
    """The source's files that need not be read."""
    is_accounted_for: Array
    """For each of the target's rows, whether it comes from one of those, and is right."""


class Cache:
    def __init__(self, job: Job, job_signature: bytes, source_files: Sequence[DataFile]) -> None:
        self._job, self._job_signature, self._source_files = job, job_signature, source_files
        # Several jobs may run in place on one table.
        owner = signature_of(min(job.definitions, default="")).hex()[:8] if job.is_in_place else ""
        self._name = f"{BOOKKEEPING}cache{owner and '_'}{owner}"

    def finds_nothing_new(self, target_files: Sequence[DataFile]) -> bool:
        return self._read(_SIGNATURE_BYTES) == self._whole(self._job.target, target_files)

    def valid_target_files(self) -> set[bytes]:
        return {signature.tobytes() for signature in self._arrays.get("valid_target_files", ())}

    def skipped_source_files(
        self, target: TargetRows, read_keys: Callable[[int], Digests]
    ) -> Skipped:
        """`read_keys` is for a file that has only lost rows, whose other columns stay unread."""
        arrays = self._arrays
        del self._arrays  # Its keys are large, and only those of the skipped files are needed.
        if not arrays or arrays["job"].tobytes() != self._job_signature or not len(target):
            return Skipped(_NO_FACTS, np.zeros(len(target), bool))
        present = _as_digests(file.data_signature for file in self._source_files)
        numbers = DigestIndex(present).find(arrays["data_signatures"])
        cached = FileFacts(numbers, arrays["row_counts"], arrays["checksums"], arrays.pop("keys"))
        signatures = _as_digests(file.signature for file in self._source_files)
        is_unchanged = numbers >= 0
        is_unchanged[is_unchanged] = are_equal(
            signatures[numbers[is_unchanged]], arrays["signatures"][is_unchanged]
        )
        # A target that is as the last run left it holds just the cached files' rows, and all are
        # right. Only those of the files that have changed need be looked up.
        target_files = _as_digests(file.signature for file in target.files)
        is_as_left = len(cached.keys) == len(target) and np.array_equal(
            target_files, arrays["valid_target_files"]
        )
        is_trusted = is_unchanged & is_as_left
        facts = cached.among(~is_trusted)
        rows = target.index.find(facts.keys)
        checksums = _checksums_at(target, rows)
        starts = flat.offsets_of(facts.row_counts)
        is_intact = (facts.numbers >= 0) & (sums_of_runs(checksums, starts) == facts.checksums)
        is_same = is_intact & is_unchanged[~is_trusted]
        is_accounted_for = np.full(len(target), is_as_left)
        is_accounted_for[rows[rows >= 0]] = False
        is_accounted_for[rows[is_same.repeat(facts.row_counts)]] = True
        parts = [cached.among(is_trusted), facts.among(is_same)]
        for entry in np.flatnonzero(is_intact & ~is_same):
            span = slice(starts[entry], starts[entry + 1])
            keys = read_keys(int(facts.numbers[entry]))
            positions = DigestIndex(facts.keys[span]).find(keys)
            if (positions >= 0).all():  # A rollback may have brought other rows back.
                is_accounted_for[rows[span][positions]] = True
                checksum = checksums[span][positions].sum(keepdims=True)
                number = facts.numbers[[entry]]
                parts.append(FileFacts(number, np.array([len(keys)]), checksum, keys))
        return Skipped(FileFacts.joined(parts), is_accounted_for)

    def save(
        self, target: Store, target_files: Sequence[DataFile], facts: Sequence[FileFacts]
    ) -> None:
        """Call it only for a version of the target that is known to be right."""
        known = FileFacts.joined([_NO_FACTS, *(facts if self._job.source.has_signatures else ())])
        files = [self._source_files[number] for number in known.numbers]
        data = io.BytesIO()
        data.write(self._whole(target, target_files))
        np.savez(  # A zip file checks its own sums, and may follow other bytes.
            data,
            job=np.frombuffer(self._job_signature, np.uint8),
            valid_target_files=_as_digests(file.signature for file in target_files),
            data_signatures=_as_digests(file.data_signature for file in files),
            signatures=_as_digests(file.signature for file in files),
            row_counts=known.row_counts,
            checksums=known.checksums,
            keys=known.keys,
        )
        with suppress(Exception):  # Each store has exceptions of its own, and the run is done.
            target.write_sidecar(self._name, data.getbuffer())

    def _whole(self, target: Store, target_files: Sequence[DataFile]) -> bytes:
        signatures = (
            b"".join(file.signature for file in files)
            for files in (self._source_files, target_files)
        )
        columns = [(field.name, meaning_of(field)) for field in target.schema]
        return signature_of(self._job_signature, columns, *signatures)

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        with suppress(Exception):  # Any damage, of which zipfile and NumPy name many kinds.
            return dict(np.lib.npyio.NpzFile(io.BytesIO(self._read())))
        return {}

    def _read(self, most_bytes: int | None = None) -> bytes:
        with suppress(Exception):  # Each store has its own way to say that there is none.
            return self._job.target.read_sidecar(self._name, most_bytes)
        return b""


def sums_of_runs(checksums: Array, starts: Array) -> Array:
    """Add up the checksums between each two starts. The sums wrap, so order does not matter."""
    totals = np.concatenate([np.zeros(1, np.uint64), checksums.cumsum()])
    return np.diff(totals[starts])


def _checksums_at(target: TargetRows, rows: Array) -> Array:
    checksums = np.empty(len(rows), np.uint64)
    for start in range(0, len(rows), _STRIDE):
        some = rows[start : start + _STRIDE]
        checksums[start : start + _STRIDE] = target.checksums(some) * (some >= 0)
    return checksums


def _as_digests(signatures: Iterable[bytes]) -> Digests:
    return np.frombuffer(b"".join(signatures), "<u8").reshape(-1, 2)


_NO_FACTS = FileFacts(
    np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.uint64), concatenated([])
)

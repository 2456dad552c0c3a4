"""The hidden columns by which a table says what made each value, and whose its columns are.

They are a stored format, which `docs/formats.md` states. They hold facts about a row alone, and
none about the source's files, so they stay true through any rewrite or rollback of the table.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrowshape.columns.digests import Digests, digests, seed_of
from arrowshape.errors import TensorError, quoted
from arrowshape.io.tables.agreement import type_text
from arrowshape.io.tables.base import DIGEST_PREFIXES, ROW, visible
from arrowshape.jobs.refresh.features import Feature
from arrowshape.jobs.refresh.job import Job
from arrowshape.support.arrays import Array
from arrowshape.types import metadata

VERSION = 2
_JOB = b"arrowshape.job"

INPUT, RECIPE, CHECKSUM = slice(0, 2), 2, 3
"""The four words of a feature's digest column. A row that was never computed has only zeros."""


def digest_name(feature: str, version: int = VERSION) -> str:
    return DIGEST_PREFIXES[version] + feature


def digest_words(inputs: Digests, recipes: Array | np.uint64, values: pa.ChunkedArray) -> Array:
    """The checksum covers the value and the other words, so another tool's edit shows."""
    words = np.empty((len(inputs), 4), np.uint64)
    words[:, INPUT], words[:, RECIPE] = inputs, recipes
    words[:, CHECKSUM] = digests([values], inputs ^ words[:, RECIPE, None], len(inputs))[:, 0]
    return words


def carried_digests(rows: pa.Table, carried: Sequence[str]) -> Array:
    """Give what the column `ROW` holds. It spares reading wide columns to compare them."""
    names = sorted(carried)
    seed = seed_of([(name, type_text(rows.field(name).type)) for name in names])
    found = digests((rows[name] for name in names), seed, len(rows))
    return np.ascontiguousarray(found[:, 0]).view(np.int64)


def job_metadata(field: pa.Field) -> dict[str, Any]:
    described = metadata.load_object((field.metadata or {}).get(_JOB, b"{}"))
    if described.get("version", 1) not in DIGEST_PREFIXES:
        raise TensorError("The target was written by a newer arrowshape. Upgrade this one.")
    return described


def _field(name: str, kind: pa.DataType, **described: object) -> pa.Field:
    return pa.field(name, kind, metadata={_JOB: json.dumps({"version": VERSION, **described})})


class StoredFeature(NamedTuple):
    field: pa.Field
    version: int
    lineage: object
    """As `Feature.lineage` was when it was written. Version 1 has none."""
    is_in_place: bool


class Layout:
    """Which of a table's columns are a job's. Making one refuses a table that is another's."""

    def __init__(self, job: Job, schema: pa.Schema | None, has_rows: bool) -> None:
        self._job, self.has_rows = job, has_rows
        self.schema = schema = schema or pa.schema([])
        self.described = job_metadata(schema.field(ROW)) if ROW in schema.names else {}
        self.features: dict[str, StoredFeature] = {}
        """The job's own, also those that it is to drop."""
        self._others: list[str] = []
        """The columns that it leaves alone."""
        self.carried: list[str] = []
        stored = {
            field.name: feature
            for field in visible(schema)
            if (feature := _stored_feature(schema, field))
        }
        if job.is_in_place:
            self._sort_in_place(stored)
        elif has_rows:
            self._sort_by_key(stored)

    @property
    def own_columns(self) -> list[str]:
        """Name all that the job reads of the table."""
        if not self.has_rows:
            return []
        digest_names = [digest_name(name, stored.version) for name, stored in self.features.items()]
        row = [] if self._job.is_in_place else [ROW]
        return [*self._job.key, *self.carried, *self.features, *digest_names, *row]

    def schema_after(self, copied: pa.Schema, features: Mapping[str, Feature]) -> pa.Schema:
        """`copied` has the key and the carried columns."""
        job = self._job
        values = [feature.field for feature in features.values()]
        digest_fields = [
            _field(
                digest_name(name), pa.binary(32), input=feature.lineage, in_place=job.is_in_place
            )
            for name, feature in features.items()
        ]
        others = [self.schema.field(name) for name in self._others]
        if not job.is_in_place:
            row = _field(ROW, pa.int64(), key=list(job.key), columns=sorted(job.carried))
            return pa.schema([*copied, *values, *digest_fields, row, *others])
        wanted = {field.name: field for field in (*others, *values, *digest_fields)}
        in_their_places = [wanted.pop(name) for name in self.schema.names if name in wanted]
        return pa.schema([*in_their_places, *wanted.values()])

    def origins(self, after: pa.Schema, renamed: Mapping[str, str]) -> dict[str, str]:
        """Say which column's values each starts from. `renamed` maps features to stored ones."""
        wanted = {name: name for name in after.names} | dict(renamed)
        wanted |= {digest_name(name): digest_name(origin) for name, origin in renamed.items()}
        if self.has_rows:  # A digest without its value, or the reverse, is worth nothing.
            for name in self._job.definitions.keys() - renamed.keys():
                del wanted[name], wanted[digest_name(name)]
        return {
            name: origin
            for name, origin in wanted.items()
            if origin in self.schema.names
            and self.schema.field(origin).type == after.field(name).type
        }

    def _sort_in_place(self, stored: Mapping[str, StoredFeature]) -> None:
        job = self._job
        named = [name for name in (*job.definitions, *job.drop) if name in self.schema.names]
        for name in named:
            if name not in stored or not stored[name].is_in_place:
                fix = (
                    "Leave it out of drop" if name in job.drop else "Give the feature another name"
                )
                raise TensorError(
                    f"{job.target.name} has a column {quoted(name)} that no refresh wrote in "
                    f"place. {fix}."
                )
        self.features = {name: stored[name] for name in sorted(named)}
        stale_digests = {
            digest_name(name, version)
            for name in (*job.definitions, *job.drop)
            for version in DIGEST_PREFIXES
        }
        self._others = [name for name in self.schema.names if name not in {*named, *stale_digests}]

    def _sort_by_key(self, stored: Mapping[str, StoredFeature]) -> None:
        job, key = self._job, self.described.get("key")
        if key != list(job.key) or not set(job.key) <= set(self.schema.names):
            reason = f"its key is {quoted(key)}" if key else "no refresh wrote them"
            raise TensorError(
                f"{job.target.name} holds rows and is not this job's: {reason}. Give a new target."
            )
        self.carried = [name for name in self.described["columns"] if name in self.schema.names]
        ours = {*job.definitions, *job.carried, *job.drop}
        for name in visible(self.schema).names:
            feature = stored.get(name)
            if feature and feature.is_in_place and name not in ours:
                self._others += [name, digest_name(name, feature.version)]
            elif feature and name in {*job.definitions, *job.drop} and not feature.is_in_place:
                self.features[name] = feature
            elif feature or name not in {*job.key, *self.carried, *job.definitions}:
                raise TensorError(self._problem_with(name, feature))
        self._others.sort(key=self.schema.names.index)

    def _problem_with(self, name: str, feature: StoredFeature | None) -> str:
        holds = f"{self._job.target.name} holds the column {quoted(name)}"
        if feature is None:
            return (
                f"{holds}, which no refresh wrote, and which would be null in new rows. Drop it "
                "from the table with the store's own tools, or give a new target."
            )
        if feature.is_in_place:
            return f"{holds}, a feature of a job that runs in place. Leave it to that job."
        return (
            f"{holds}, which features lacks, and which would be left stale. Add it to features, "
            f"or pass drop=[{quoted(name)}] to drop it from the table."
        )


def _stored_feature(schema: pa.Schema, field: pa.Field) -> StoredFeature | None:
    for version in (2, 1):
        if (name := digest_name(field.name, version)) in schema.names:
            described = job_metadata(schema.field(name))
            # In version 1, only a table that was its own target had metadata here.
            is_in_place = described.get("in_place", bool(described))
            return StoredFeature(field, version, described.get("input"), is_in_place)
    return None

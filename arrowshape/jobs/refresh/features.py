"""A feature that is planned: its type, its recipe, the digests of its inputs, and its work.

Two things decide a value: the digest of its input, and the recipe, which is a hash of the pipeline,
its models and its types. A value is used again only where both are equal. A `Feature` holds its
plan, and with that its models, from the start of a run to its end.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arrowshape.columns.digests import Digests, as_column, digests, seed_of
from arrowshape.columns.results import row_bytes_of
from arrowshape.engine.tables import TableJob, column_at, field_at, field_path
from arrowshape.errors import RowError, TensorError, prefixed, quoted
from arrowshape.io.tables.agreement import type_text
from arrowshape.io.tables.base import BOOKKEEPING
from arrowshape.io.tables.forms import as_schema, own_field
from arrowshape.jobs import receipts
from arrowshape.jobs.refresh.definitions import Definition, readable
from arrowshape.pipeline import steps_of
from arrowshape.support.arrays import Array

_RESULT = f"{BOOKKEEPING}result"
_PIECE_SECONDS = 2
_FIRST_PIECE_ROWS = 32
_MOST_GROWTH = 8


class Computed(NamedTuple):
    values: pa.Table
    """Its one column has the feature's name."""
    seconds: float


class Failed(NamedTuple):
    error: TensorError
    row: int | None
    """One on which the pipeline fails alone, if there is one."""


class Feature:
    def __init__(
        self, name: str, definition: Definition, source: pa.Schema, earlier: Mapping[str, Feature]
    ) -> None:
        self.name, self.definition = name, definition
        steps = steps_of(definition.pipeline)
        made = {other: feature for other, feature in earlier.items() if other not in source.names}
        available = pa.schema([*source, *(feature.field for feature in made.values())])
        with prefixed(f"The feature {quoted(name)}"):
            self._holds = [step["model"].hold() for step in steps if step.resources]
            description = receipts.described(definition.pipeline, in_full=True)
            paths = [field_path(list(available), given) for given in definition.input_names]
            self.columns = list(dict.fromkeys(available[top].name for top, *_ in paths))
            """The source's columns and the earlier features that it reads."""
            self.input_schema = pa.schema(available.field(column) for column in self.columns)
            self._job = TableJob(self.input_schema, definition.input, _RESULT, steps)
            for hold in self._holds:  # So the description is of the models that were planned.
                hold.check_is_current()
        self.description, self.plan = description, self._job.plan
        self.field: pa.Field = own_field(self._job.schema.field(_RESULT)).with_name(name)
        self.parents = {column: made[column] for column in self.columns if column in made}
        self.lineage = self._lineage()
        self.ingredients = (
            description,
            sorted(self.plan.revisions),
            None if isinstance(definition.input, str) else list(definition.input),
            [type_text(field_at(self.input_schema, path).type) for path in self._job.sources],
            type_text(self.field.type),
            str(self.field.type),
        )
        parents = [
            (self.parents[column].recipe, within)
            for column, within in self._paths()
            if column in self.parents
        ]
        # Nothing but `version` stands for a model in memory, and two features may share one.
        owner = name if any(hold.is_in_memory for hold in self._holds) else None
        self.recipe: np.uint64 = seed_of((self.ingredients, parents, owner))[0, 0]

    def as_json(self) -> dict[str, object]:
        return readable(self.definition, (hold.label for hold in self._holds))

    @property
    def file_digests(self) -> list[str]:
        return [hold.file_digest for hold in self._holds]

    @property
    def usual_row_bytes(self) -> int:
        output = self.plan.output
        return self.plan.usual_row_bytes if output.is_variable else row_bytes_of(output)

    def inputs(self, rows: pa.Table) -> list[pa.ChunkedArray]:
        rows = rows.select(self.columns)
        return [column_at(rows, path) for path in self._job.sources]

    def input_digests(self, rows: pa.Table, earlier: Mapping[str, Digests]) -> Digests:
        """An earlier feature counts by the digest of its own input, so it need not be computed."""
        columns = [
            as_column(earlier[column])
            if column in self.parents
            else column_at(rows.select([column]), [0, *within])
            for column, within in self._paths()
        ]
        return digests(columns, seed_of("input"), len(rows))

    def compute(self, rows: pa.Table) -> Computed | Failed:
        """A failure is given back and not raised, for whoever knows the rows' keys."""
        start = time.monotonic()
        try:
            result = self._job(rows).select([_RESULT]).rename_columns([self.name])
        except RowError as error:
            return Failed(error, error.row)
        except TensorError as error:
            return Failed(error, self._row_that_fails_alone(rows))
        with prefixed(f"The feature {quoted(self.name)}"):
            for hold in self._holds:
                hold.check_is_intact()
        values = as_schema(result, result.schema, pa.schema([self.field]))
        return Computed(values, time.monotonic() - start)

    def _row_that_fails_alone(self, rows: pa.Table) -> int | None:
        start, stop = 0, len(rows)
        while stop - start > 1:
            middle = (start + stop) // 2
            if self._fails_on(rows[start:middle]):
                stop = middle
            elif self._fails_on(rows[middle:stop]):
                start = middle
            else:
                return None
        return start

    def _fails_on(self, rows: pa.Table) -> bool:
        try:
            self._job(rows)
        except TensorError:
            return True
        return False

    def _paths(self) -> list[tuple[str, list[int]]]:
        return [(self.columns[top], within) for top, *within in self._job.sources]

    def _lineage(self) -> list[object]:
        """Say, in JSON values, which of the source's columns it comes from in the end."""
        return [
            [self.parents[column].lineage, within] if column in self.parents else input_name
            for input_name, (column, within) in zip(
                self.definition.input_names, self._paths(), strict=True
            )
        ]


def planned(definitions: Mapping[str, Definition], source: pa.Schema) -> dict[str, Feature]:
    features: dict[str, Feature] = {}
    for name, definition in definitions.items():
        features[name] = Feature(name, definition, source, features)
    return features


class Pace:
    """Cuts a feature's work into pieces of a few seconds, so that a kill loses little."""

    def __init__(self, feature: Feature) -> None:
        set_rows = (model.rows for model in feature.plan.models if model.has_set_rows)
        self._multiple = max(set_rows, default=1)
        self._piece_weight: float | None = None

    def rows_in_piece(self, total_weights: Array, start: int) -> int:
        """`total_weights` is a running total, from 0, of how much work each row is."""
        count = _FIRST_PIECE_ROWS
        if self._piece_weight is not None:
            most = total_weights[start] + int(self._piece_weight)
            count = int(np.searchsorted(total_weights, most, "right")) - 1 - start
        rows_left = len(total_weights) - 1 - start
        if count >= rows_left:
            return rows_left
        return min(max(1, count // self._multiple) * self._multiple, rows_left)

    def note(self, weight: int, seconds: float) -> None:
        fitting = weight * _PIECE_SECONDS / max(seconds, 1e-6)
        self._piece_weight = min(fitting, _MOST_GROWTH * max(weight, self._piece_weight or 0))

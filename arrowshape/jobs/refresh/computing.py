"""Give the changed rows their features' values, and compute only those that are not known.

Rows go through the features in windows of some megabytes. Each feature is one stage, so a feature
of a feature finds its input in the window. Within a window, equal inputs are computed once, and
texts in order of length, since a model pads each batch to its longest.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.digest_index import DigestIndex
from arrowshape.columns.digests import Digests, from_column
from arrowshape.columns.flat import text_lengths
from arrowshape.errors import RowError, TensorError, quoted
from arrowshape.io.readers.base import Budget
from arrowshape.io.spool import filtered, in_original_order, taken
from arrowshape.io.streams import joined_tables
from arrowshape.jobs.refresh.comparison import (
    IS_NEW,
    input_column,
    input_digest_column,
    is_stale_column,
)
from arrowshape.jobs.refresh.engines import Engine
from arrowshape.jobs.refresh.features import Computed, Failed, Feature, Pace
from arrowshape.jobs.refresh.job import Job, keys_of
from arrowshape.jobs.refresh.known_values import Found, KnownValues
from arrowshape.jobs.refresh.staging import Staging
from arrowshape.jobs.refresh.target_rows import TargetRows
from arrowshape.support import batching
from arrowshape.support.arrays import Array

_WEIGHT_OF_A_ROW = 16
"""The work that any row takes, counted in bytes of text."""


class Window:
    """Some of `Comparison.changed_rows`, with the values that they have gained so far."""

    def __init__(self, rows: pa.Table, features: Mapping[str, Feature]) -> None:
        self.rows = rows
        self.is_new = self.mask(IS_NEW)
        self.is_written = {
            name: self.is_new | self.mask(is_stale_column(name)) for name in features
        }
        self.is_needed = dict(self.is_written)
        """For each feature, the rows that need its value, if only to make another from it."""
        for name, feature in reversed(list(features.items())):
            for parent in feature.parents:
                self.is_needed[parent] = self.is_needed[parent] | self.is_needed[name]
        self.is_computed = np.zeros(len(rows), bool)
        self.values: dict[str, pa.Table] = {}
        """For each feature, a value for each row that needs one."""

    def mask(self, column: str) -> Array:
        return np.asarray(self.rows[column].to_numpy())

    def input_digests(self, name: str, mask: Array) -> Digests:
        of_all_rows = from_column(self.rows[input_digest_column(name)])
        return of_all_rows if mask.all() else of_all_rows.compress(mask, axis=0)

    def values_of(self, name: str, mask: Array) -> pa.Table:
        return filtered(self.values[name], mask[self.is_needed[name]])

    def inputs_of(self, feature: Feature, mask: Array) -> pa.Table:
        columns = [
            self.values_of(name, mask)[0]
            if name in feature.parents
            else filtered(self.rows.select([input_column(name)]), mask)[0]
            for name in feature.columns
        ]
        return pa.table(columns, schema=feature.input_schema)


@dataclass
class _Work:
    """The distinct inputs that one window computes for one feature, in the order of pieces."""

    inputs: Digests
    pieces: list[pa.Table | None] = field(default_factory=list)

    @cached_property
    def index(self) -> DigestIndex:
        """Only the windows that are started before this one is finished need it."""
        return DigestIndex(self.inputs)

    def is_done(self) -> bool:
        return all(piece is not None for piece in self.pieces)

    def take(self, positions: Array) -> pa.Table:
        return taken(pa.concat_tables(self.pieces), positions)


class Computing:
    def __init__(
        self,
        job: Job,
        features: Mapping[str, Feature],
        target: TargetRows,
        staging: Staging,
        engine: Engine | None,
    ) -> None:
        """Without an engine it only marks the rows that would be computed, for a dry run."""
        self._job, self._features, self._target = job, features, target
        self._staging, self._engine = staging, engine

    def windows(self, changed_rows: Iterable[pa.Table]) -> Iterable[Window]:
        features = self._features.values()
        budget = Budget(
            4 * batching.HEAVY_BYTES,
            sum(feature.usual_row_bytes for feature in features),
            max((feature.plan.batch_rows for feature in features), default=0),
        )
        # Narrow inputs may have wide results, so a table is also cut.
        most = max(budget.rows(0, 1), budget.least_rows)
        windows: Iterable[Window] = (
            Window(rows.slice(start, most), self._features)
            for rows in joined_tables(changed_rows, budget)
            for start in range(0, len(rows), most)
        )
        for feature in features:
            windows = self._with_values(feature, windows)
        return windows

    def _with_values(
        self, feature: Feature, windows: Iterable[Window]
    ) -> Generator[Window, None, None]:
        known, pace = None, Pace(feature)
        started: deque[tuple[Window, list[Found], _Work]] = deque()
        for window in windows:
            known = known or KnownValues(feature, self._target, self._staging, self._job.scratch)
            under_way = [work for _, _, work in started]
            started.append((window, *self._start(feature, window, known, under_way, pace)))
            if len(started) > (self._engine.workers if self._engine else 0):
                yield self._finish(feature, known, *started.popleft())
        while known and started:
            yield self._finish(feature, known, *started.popleft())

    def _start(
        self,
        feature: Feature,
        window: Window,
        known: KnownValues,
        under_way: Iterable[_Work],
        pace: Pace,
    ) -> tuple[list[Found], _Work]:
        is_needed = window.is_needed[feature.name]
        inputs = window.input_digests(feature.name, is_needed)
        found, missing = known.find(inputs)
        for work in under_way:
            positions = work.index.find(inputs[missing])
            if (is_there := positions >= 0).any():
                found.append(Found(missing[is_there], partial(work.take, positions[is_there])))
            missing = missing[~is_there]
        unknown = inputs.take(missing, axis=0)
        firsts = DigestIndex(unknown).first_positions()
        distinct = np.flatnonzero(firsts == np.arange(len(missing)))
        chosen = np.flatnonzero(is_needed)[missing[distinct]]
        window.is_computed[chosen] = True
        if self._engine is None or not len(distinct):
            return found, _Work(unknown[distinct])

        is_chosen = np.zeros(len(window.rows), bool)
        is_chosen[chosen] = True
        rows = window.inputs_of(feature, is_chosen)
        weights, order = np.full(len(rows), _WEIGHT_OF_A_ROW), np.arange(len(rows))
        if feature.plan.models and (lengths := text_lengths(feature.inputs(rows))) is not None:
            order = np.argsort(-lengths, kind="stable")
            weights = weights + lengths[order]
        work = _Work(unknown.take(distinct[order], axis=0))
        place_in_work = np.empty(len(missing), np.int64)
        place_in_work[distinct[order]] = np.arange(len(order))
        found.append(Found(missing, partial(work.take, place_in_work[firsts])))

        def done(number: int, span: slice, result: Computed | Failed) -> None:
            if isinstance(result, Failed):
                raise self._error(feature, result, taken(window.rows, chosen[order[span]]))
            pace.note(int(weights[span].sum()), result.seconds)
            self._staging.add(feature, work.inputs[span], result)
            work.pieces[number] = result.values

        rows, total_weights, start = taken(rows, order), flat.offsets_of(weights), 0
        while start < len(rows):
            span = slice(start, start + pace.rows_in_piece(total_weights, start))
            work.pieces.append(None)
            self._engine.submit(feature, rows[span], partial(done, len(work.pieces) - 1, span))
            start = span.stop
        return found, work

    def _finish(
        self, feature: Feature, known: KnownValues, window: Window, found: list[Found], work: _Work
    ) -> Window:
        if self._engine is None:
            known.add(work.inputs, None)
            return window
        while not work.is_done():
            self._engine.wait()
        if work.pieces:
            known.add(work.inputs, pa.concat_tables(work.pieces))
        if found:
            values = pa.concat_tables([part.values() for part in found])
            order = np.concatenate([part.rows for part in found])
            window.values[feature.name] = in_original_order(values, order)
        else:
            window.values[feature.name] = pa.Table.from_batches([], pa.schema([feature.field]))
        return window

    def _error(self, feature: Feature, failed: Failed, rows: pa.Table) -> TensorError:
        error, problem = failed.error, str(failed.error)
        if failed.row is not None:
            (key,) = keys_of(rows.slice(failed.row, 1), self._job.key)
            problem = (
                f"{error.context}The row whose key is {key!r} {error.problem}"
                if isinstance(error, RowError)
                else f"It fails on the row whose key is {key!r}, also alone. {error}"
            )
        named = TensorError(f"The feature {quoted(feature.name)}: {problem}")
        named.__cause__ = error.__cause__
        return named

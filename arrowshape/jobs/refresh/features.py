"""A feature: its recipe, the digests of its inputs, and its values, computed or already known."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.digests import Digests, digests, from_column, seed_of
from arrowshape.columns.recognize import is_tensor_extension, spec_of
from arrowshape.columns.results import row_bytes_of
from arrowshape.engine.tables import TableJob, column_at, field_at
from arrowshape.errors import RowError, TensorError, prefixed, shown
from arrowshape.io.readers.base import Budget
from arrowshape.io.streams import joined_tables
from arrowshape.io.tables.base import BOOKKEEPING
from arrowshape.io.tables.forms import converted, own_field
from arrowshape.jobs.refresh.staging import Known, Staged
from arrowshape.pipeline import Pipeline, steps_of
from arrowshape.support import batching, parsing
from arrowshape.support.arrays import Array

Definition: TypeAlias = tuple[str | Sequence[str], Pipeline]
Inputs: TypeAlias = dict[str, pa.Table]
"""For each feature, the rows to compute."""
Computed: TypeAlias = dict[str, tuple[pa.ChunkedArray, float]]
"""For each feature, its values, and the seconds that they took."""
Engine: TypeAlias = Callable[
    [Mapping[str, Definition], Iterable[tuple[Any, Inputs]]],
    Generator[tuple[Any, Computed | RowError], None, None],
]

_RESULT = f"{BOOKKEEPING}result"
_PIECE_SECONDS = 2
_FIRST_PIECE = 32


def definitions_in(features: object) -> dict[str, Definition]:
    wanted = "a pair of a source column, or a list of them, and a pipeline"
    if not isinstance(features, Mapping) or not features:
        raise TensorError(
            f"features must map one or more names to {wanted}, but is {shown(features)}."
        )
    found: dict[str, Definition] = {}
    for name, pair in features.items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TensorError(f"The feature {shown(name)} must be {wanted}, not {shown(pair)}.")
        steps_of(pair[1]).forget()
        found[parsing.name(name, "each feature's name")] = (
            parsing.names(pair[0], "a feature's column"),
            pair[1],
        )
    return found


def digest_name(feature: str) -> str:
    return f"{BOOKKEEPING}input_{feature}"


def type_text(kind: pa.DataType) -> object:
    """Spell a type in full, and alike for each way of storing a tensor."""
    if is_tensor_extension(getattr(kind, "extension_name", None)):
        return repr(spec_of(kind))
    fields = [kind.field(at) for at in range(kind.num_fields)]
    within = [(each.name, type_text(each.type)) for each in fields]
    return (within, getattr(kind, "list_size", None)) if fields else str(kind)


class Feature:
    def __init__(
        self, name: str, definition: Definition, description: object, source: pa.Schema
    ) -> None:
        column, pipeline = definition
        with prefixed(f"The feature {shown(name)}"):
            job = TableJob(source, column, _RESULT, steps_of(pipeline))
        self.name, self.digest_name, self._paths = (
            name,
            digest_name(name),
            [(source[top].name, within) for top, *within in job.sources],
        )
        self.columns = list(dict.fromkeys(top for top, _ in self._paths))
        self.field = own_field(job.schema.field(_RESULT)).with_name(name)
        self.plan = job.plan
        inputs = [type_text(field_at(source, path).type) for path in job.sources]
        # Only a model with several inputs is told their names.
        names = None if isinstance(column, str) else list(column)
        self.seed = seed_of(
            (
                description,
                sorted(job.plan.revisions),
                names,
                inputs,
                type_text(self.field.type),
                str(self.field.type),
            )
        )
        self.recipe = self.seed.tobytes().hex()

    def inputs(self, table: pa.Table) -> list[pa.ChunkedArray]:
        return [
            column_at(table, [table.schema.get_field_index(top), *within])
            for top, within in self._paths
        ]

    def digests(self, table: pa.Table) -> Digests:
        return digests(self.inputs(table), self.seed, len(table))


def computed(definitions: Mapping[str, Definition], inputs: Inputs) -> Computed | RowError:
    """A bad row is given back, with its feature as its `scope`, for its key to be looked up."""
    results = {}
    for name, table in inputs.items():
        (column, pipeline), start = definitions[name], time.monotonic()
        try:
            result = TableJob(table.schema, column, _RESULT, steps_of(pipeline))(table)
        except RowError as error:
            error.scope = name
            return error
        results[name] = result[_RESULT], time.monotonic() - start
    return results


def here(
    definitions: Mapping[str, Definition], pieces: Iterable[tuple[Any, Inputs]]
) -> Generator[tuple[Any, Computed | RowError], None, None]:
    for piece, inputs in pieces:
        yield piece, computed(definitions, inputs)


class Filling:
    """Gives rows their features, in pieces of a few seconds, so that a kill loses little."""

    def __init__(
        self,
        definitions: Mapping[str, Definition],
        known: Mapping[str, Known],
        staged: Staged,
        engine: Engine,
        key: Sequence[str],
    ) -> None:
        self._definitions, self._known, self._staged = definitions, known, staged
        self._engine, self._key = engine, key
        self.computed = 0
        self.nulled: list[Any] = []

    def count(self, table: pa.Table, features: Sequence[Feature]) -> None:
        self._missing(self._places(table, features))

    def filled(
        self, tables: Iterable[pa.Table], features: Sequence[Feature]
    ) -> Generator[tuple[pa.Table, dict[str, pa.ChunkedArray]], None, None]:
        """The tables hold the key, the inputs and their digests."""
        models = [model for each in features for model in each.plan.models]
        unit = max((each.rows for each in models if each.has_set_rows), default=1)
        self._rows = max(1, _FIRST_PIECE // unit) * unit
        row_bytes = sum(
            each.plan.usual_row_bytes
            if each.plan.output.is_variable
            else row_bytes_of(each.plan.output)
            for each in features
        )
        budget = Budget(
            4 * batching.HEAVY_BYTES, row_bytes, max(each.plan.batch_rows for each in features)
        )
        most = max(budget.rows(0, 1), budget.least_rows, unit)

        def pieces() -> Iterator[tuple[Any, Inputs]]:
            for rest in joined_tables(tables, budget):
                while len(rest):
                    count = min(self._rows, most) // unit * unit
                    table, rest = rest.slice(0, count), rest.slice(count)
                    self._missing(places := self._places(table, features))
                    inputs = {
                        each.name: kept_rows(table.select(each.columns), missing)
                        for each in features
                        if (missing := places[each.name] < 0).any()
                    }
                    yield (table, places), inputs

        with closing(self._engine(self._definitions, pieces())) as results:
            for (table, places), made in results:
                if isinstance(made, RowError):
                    raise self._with_key(made, kept_rows(table, places[made.scope] < 0))
                self._pace(made, unit)
                columns = {
                    each.name: self._values(each, table, places[each.name], made)
                    for each in features
                }
                self._note_nulled(table, features, columns)
                yield table, columns

    def _places(self, table: pa.Table, features: Sequence[Feature]) -> dict[str, Array]:
        return {
            each.name: self._known[each.name].find(from_column(table[each.digest_name]))
            for each in features
        }

    def _missing(self, places: Mapping[str, Array]) -> None:
        self.computed += int(np.logical_or.reduce([each < 0 for each in places.values()]).sum())

    def _pace(self, made: Computed, unit: int) -> None:
        if made:
            seconds = sum(each / len(values) for values, each in made.values())
            self._rows = max(
                unit, min(8 * self._rows, 1 << 20, int(_PIECE_SECONDS / max(seconds, 1e-9)))
            )

    def _values(
        self, feature: Feature, table: pa.Table, places: Array, made: Computed
    ) -> pa.ChunkedArray:
        is_new, kind, chunks = places < 0, feature.field.type, []
        if feature.name in made:
            values, seconds = made[feature.name]
            chunks = [converted(each, pa.field("", each.type), kind) for each in values.chunks]
            new = pa.chunked_array(chunks, kind)
            self._staged.add(
                feature.recipe, from_column(table[feature.digest_name])[is_new], new, seconds
            )
            if is_new.all():
                return new
        chunks.append(self._known[feature.name].take(places[~is_new]))
        order = np.argsort(np.argsort(~is_new, kind="stable"))
        return pa.chunked_array([pa.concat_arrays(chunks).take(order)])

    def _note_nulled(
        self, table: pa.Table, features: Sequence[Feature], columns: Mapping[str, pa.ChunkedArray]
    ) -> None:
        nulled = np.zeros(len(table), bool)
        for each in (each for each in features if columns[each.name].null_count):
            given = np.logical_and.reduce(
                [column.is_valid().to_numpy() for column in each.inputs(table)]
            )
            nulled |= given & columns[each.name].is_null().to_numpy()
        self.nulled += keys_of(kept_rows(table.select(self._key), nulled))

    def _with_key(self, error: RowError, rows: pa.Table) -> TensorError:
        (key,) = keys_of(rows.select(self._key).slice(error.row, 1))
        problem = (
            f"The feature {shown(error.scope)}: {error.context}The row whose key is {key!r} "
            f"{error.problem}"
        )
        named = TensorError(problem)
        named.__cause__ = error.__cause__
        return named


def kept_rows(table: pa.Table, marks: Array) -> pa.Table:
    return table if marks.all() else table.filter(flat.from_numbers(marks))


def keys_of(keys: pa.Table) -> list[Any]:
    values = [each.to_pylist() for each in keys.columns]
    return values[0] if len(values) == 1 else list(zip(*values, strict=True))

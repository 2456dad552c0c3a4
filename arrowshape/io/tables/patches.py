"""What one commit does to a table, said by key, so that each store can apply it in its own way.

A patch removes rows, gives some columns of other rows new values, and adds whole rows. It may also
add, drop and retype columns. It never refers to a row by its position: a store reads its own rows,
and asks the patch what becomes of them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from arrowshape.columns.digest_index import DigestIndex
from arrowshape.columns.digests import Digests, digests, seed_of
from arrowshape.io.spool import Spool, filtered, in_original_order
from arrowshape.io.tables.agreement import meaning_of, type_text
from arrowshape.support.arrays import Array


def key_digests(rows: pa.Table, key: Sequence[str]) -> Digests:
    """Keys of two types never match, even if their bytes are equal."""
    seed = seed_of([type_text(rows.field(name).type) for name in key])
    return digests((rows[name] for name in key), seed, len(rows))


class AddedRows(Protocol):
    """Whole rows, which are read as they are needed."""

    @property
    def nbytes(self) -> int: ...

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[pa.Table]: ...


class Update(NamedTuple):
    """New values for some columns, in the rows that have these keys."""

    columns: Sequence[str]
    keys: DigestIndex
    values: Spool
    """It has those columns in their order, under any names."""


@dataclass(frozen=True)
class Patch:
    before: pa.Schema
    after: pa.Schema
    """Both have the columns' own types."""
    origins: Mapping[str, str]
    """For a column afterwards, the column whose values it starts from. Any other starts null."""
    key: Sequence[str]
    removed: DigestIndex
    updates: Sequence[Update]
    """Where two have a value for one cell, the later holds."""
    added: AddedRows
    touched: Collection[bytes]
    """The signatures of the files that hold a row which is removed or updated."""
    emptied: Collection[bytes]
    """Those of them in which no row stays, so that they need not be read."""
    has_sound_keys: bool
    """Whether no key in the table is null or repeated, so that SQL could join on them."""
    keeps_rows_in_place: bool
    """Whether only the updated columns may be written, since the others are not the job's."""

    @property
    def kept_columns(self) -> list[str]:
        """Name the columns that the store's schema keeps as they are."""
        return [
            field.name
            for field in self.after
            if self.origins.get(field.name) == field.name
            and meaning_of(field) == meaning_of(self.before.field(field.name))
        ]

    @property
    def changes_schema(self) -> bool:
        return not self.kept_columns == self.after.names == self.before.names

    @property
    def nbytes(self) -> int:
        return self.added.nbytes + sum(update.values.nbytes for update in self.updates)

    @property
    def widest_update_bytes(self) -> int:
        """Estimate what the updates add to one row, for sizing batches."""
        return sum(update.values.nbytes // len(update.values) for update in self.updates)

    def is_empty(self) -> bool:
        return not (self.changes_schema or self.touched or len(self.added))

    def columns_to_read(self, wanted: Sequence[str]) -> list[str]:
        """Name the present columns from which `updated` makes the wanted ones."""
        origins = (self.origins[name] for name in wanted if name in self.origins)
        return list(dict.fromkeys([*self.key, *origins]))

    def is_removed(self, keys: Digests) -> Array:
        return np.asarray(self.removed.find(keys) >= 0)

    def is_updated(self, keys: Digests, columns: Collection[str]) -> Array:
        found = np.zeros(len(keys), bool)
        for update in self.updates:
            if not set(update.columns).isdisjoint(columns):
                found |= update.keys.find(keys) >= 0
        return found

    def updated(self, rows: pa.Table, wanted: Sequence[str]) -> pa.Table:
        """Give the wanted columns of some of the table's rows, as they are to be afterwards."""
        schema = pa.schema(self.after.field(name) for name in wanted)
        columns = {
            field.name: rows[self.origins[field.name]]
            if field.name in self.origins
            else pa.nulls(len(rows), field.type)
            for field in schema
        }
        keys = key_digests(rows, self.key)
        for update in self.updates:
            if names := [name for name in update.columns if name in columns]:
                present = pa.table({name: columns[name] for name in names})
                columns |= zip(names, _overlaid(present, keys, update).columns, strict=True)
        return pa.table(columns, schema=schema)

    def rewritten(self, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Give the rows that stay, whole and updated, for a store that writes files again."""
        for rows in tables:
            staying = filtered(rows, ~self.is_removed(key_digests(rows, self.key)))
            if len(staying):
                yield self.updated(staying, self.after.names)


def _overlaid(present: pa.Table, keys: Digests, update: Update) -> pa.Table:
    positions = update.keys.find(keys)
    is_new = positions >= 0
    if not is_new.any():
        return present
    taken = update.values.take(positions[is_new]).rename_columns(list(update.columns))
    new = pa.Table.from_arrays(taken.select(present.column_names).columns, schema=present.schema)
    if is_new.all():
        return new
    both = pa.concat_tables([new, filtered(present, ~is_new)])
    return in_original_order(both, np.argsort(~is_new, kind="stable"))

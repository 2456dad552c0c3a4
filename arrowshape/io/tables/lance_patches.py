"""Turn a patch into one Lance operation, which leaves the table's indexes in place.

A fragment in which few rows change gets a deletion file, and those rows are appended anew. One in
which many change gets a new file of just the columns that changed, so that an index on any other
column still covers it. New columns are always written in that way.
"""

from __future__ import annotations

import itertools
import secrets
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.digests import have_same_bits
from arrowshape.errors import import_extra
from arrowshape.io.readers.base import Budget
from arrowshape.io.streams import write_in_background
from arrowshape.io.tables.base import BOOKKEEPING, batch_reader
from arrowshape.io.tables.forms import as_schema
from arrowshape.io.tables.patches import Patch, key_digests
from arrowshape.support import batching
from arrowshape.support.arrays import Array

FRAGMENT_BYTES = 1 << 28
_MOST_MOVED_SHARE = 0.25
"""If more of a fragment's rows are updated, its columns are written again and the rows stay."""
_TOMBSTONE = -2
"""Stands in a file's list of fields for one that it no longer holds."""
_BUDGET = Budget(batching.HEAVY_BYTES)

AddressedRows = Callable[[Any, Sequence[str], Budget], Iterator[tuple[pa.Table, pa.RecordBatch]]]


class _Fate(NamedTuple):
    """What becomes of one fragment's rows."""

    removed: Array
    """Their offsets in the fragment, which a deletion file holds."""
    moved: Array
    """The offsets of the rows that are deleted here, and appended with their new values."""
    moved_positions: Array
    """The same rows, counted among those that are not deleted yet, as `take` wants them."""
    moved_ids: Array
    """Their stable row ids, if the table has such."""
    columns: list[str]
    """The present columns that are written again."""
    is_emptied: bool


class LancePatcher:
    def __init__(self, dataset: Any, patch: Patch, schema: pa.Schema, read: AddressedRows) -> None:
        """`schema` is the stored one afterwards."""
        self._lance = import_extra("lance", "lance")
        self._dataset, self._patch, self._schema, self._read = dataset, patch, schema, read
        self._kept = patch.kept_columns
        self._new_columns = [name for name in schema.names if name not in self._kept]

    def operation(self, touched: Collection[int]) -> Any:
        """Write the files, and give the operation. `touched` holds the ids of fragments."""
        operations = self._lance.LanceOperation
        fates = {number: self._fate(self._dataset.get_fragment(number)) for number in touched}
        if not self._kept:  # No index could stay, and no fragment would have a file left.
            return operations.Overwrite(self._schema, self._written(self._patch.added))
        if self._patch.changes_schema:
            return self._merge(fates)
        return self._update(fates)

    def _update(self, fates: Mapping[int, _Fate]) -> Any:
        updated, fields, offsets = [], set(), {}
        emptied = [number for number, fate in fates.items() if fate.is_emptied]
        for number, fate in fates.items():
            if fate.is_emptied:
                continue
            metadata = self._dataset.get_fragment(number).metadata
            if fate.columns:
                metadata, modified, offsets[number] = self._with_columns_updated(number, fate)
                fields.update(modified)
            metadata.deletion_file = self._deletion_file(number, fate)
            updated.append(metadata)
        if not fates:  # Additions alone never conflict, so two jobs could both add one key.
            updated = [fragment.metadata for fragment in self._dataset.get_fragments()[:1]]
        moved = self._written(self._moved_rows(fates))
        if self._dataset.has_stable_row_ids and moved:
            ids = iter(np.concatenate([fate.moved_ids for fate in fates.values()]).tolist())
            for metadata in moved:
                own = list(itertools.islice(ids, metadata.physical_rows))
                metadata.row_id_meta = self._lance.fragment.RowIdSequence(own).to_inline_metadata()
        return self._lance.LanceOperation.Update(
            emptied,
            updated,
            [*moved, *self._written(self._patch.added)],
            sorted(fields),
            # In the mode "rewrite_rows", indexes would go on covering the moved rows' old values.
            update_mode="rewrite_columns" if fields else "",
            updated_fragment_offsets=offsets or None,
        )

    def _merge(self, fates: Mapping[int, _Fate]) -> Any:
        """`Merge` is the one operation that changes the schema and keeps the indexes."""
        schema = self._schema_with_ids()
        ids = {field.name(): field_ids_of(field) for field in schema.fields()}
        live_ids = set(itertools.chain(*ids.values()))
        copies_values = any(name in self._patch.origins for name in self._new_columns)
        fragments = []
        for fragment in self._dataset.get_fragments():
            number, metadata = fragment.fragment_id, fragment.metadata
            fate = fates.get(number)
            is_emptied = fate is not None and fate.is_emptied
            if fate and fate.columns:
                metadata, _, _ = self._with_columns_updated(number, fate)
            for file in metadata.files:
                file.fields = [field if field in live_ids else _TOMBSTONE for field in file.fields]
            metadata.files = [file for file in metadata.files if live_ids.intersection(file.fields)]
            if self._new_columns and not is_emptied and (fate or copies_values):
                metadata.files.append(self._file_of_new_columns(number, ids))
            if fate:
                metadata.deletion_file = self._deletion_file(number, fate)
            fragments.append(metadata)
        added = self._written(itertools.chain(self._moved_rows(fates), self._patch.added))
        counted = type(schema).from_pyarrow(self._schema).fields()
        for file in (file for metadata in added for file in metadata.files):
            _renumber(file, counted, ids.values())
        return self._lance.LanceOperation.Merge([*fragments, *added], schema)

    def _fate(self, fragment: Any) -> _Fate:
        patch, parts = self._patch, []
        for rows, addresses in self._read(fragment, patch.key, _BUDGET):
            keys = key_digests(rows, patch.key)
            offsets = flat.numbers(addresses["_rowaddr"]) & 0xFFFF_FFFF
            ids = flat.numbers(addresses["_rowid"]) if len(addresses.columns) > 1 else offsets
            parts.append((offsets, ids, patch.is_removed(keys), patch.is_updated(keys, self._kept)))
        offsets, ids, is_removed, is_moved = map(np.concatenate, zip(*parts, strict=True))
        columns = []
        if patch.keeps_rows_in_place or is_moved.mean() > _MOST_MOVED_SHARE:
            columns = self._changed_columns(fragment) if is_moved.any() else []
            is_moved[:] = False
        return _Fate(
            offsets[is_removed],
            offsets[is_moved],
            np.flatnonzero(is_moved),
            ids[is_moved],
            columns,
            bool((is_removed | is_moved).all()),
        )

    def _changed_columns(self, fragment: Any) -> list[str]:
        """An update of several columns may leave some as they were, and they may have an index."""
        patch = self._patch
        updated = {name for update in patch.updates for name in update.columns}
        candidates = [name for name in self._kept if name in updated]
        unchanged = list(candidates)
        for rows, _ in self._read(fragment, patch.columns_to_read(candidates), _BUDGET):
            after = patch.updated(rows, unchanged)
            unchanged = [name for name in unchanged if have_same_bits(rows[name], after[name])]
            if not unchanged:
                break
        return [name for name in candidates if name not in unchanged]

    def _deletion_file(self, number: int, fate: _Fate) -> Any:
        fragment = self._dataset.get_fragment(number)
        if fate.is_emptied:
            return self._deletion_of_every_row(fragment.metadata)
        if len(offsets := np.concatenate([fate.removed, fate.moved])):
            return fragment.delete_rows(offsets.tolist()).deletion_file
        return fragment.metadata.deletion_file

    def _deletion_of_every_row(self, metadata: Any) -> Any:
        """`Merge` must keep each fragment, and pylance writes no deletion file that empties one.

        So this writes one as the table format specifies it: an IPC file of the rows' offsets.
        """
        count = metadata.physical_rows
        deletions = self._lance.fragment.DeletionFile(
            self._dataset.version, secrets.randbits(63), "array", count
        )
        schema = pa.schema([pa.field("row_id", pa.uint32(), nullable=False)])
        with tempfile.TemporaryDirectory() as folder:
            with pa.ipc.new_file(str(copy := Path(folder, "copy")), schema) as writer:
                writer.write(pa.record_batch([np.arange(count, dtype=np.uint32)], schema=schema))
            self._dataset.new_file_session().upload_file(copy, deletions.path(metadata.id))
        return deletions

    def _moved_rows(self, fates: Mapping[int, _Fate]) -> Iterator[pa.Table]:
        patch = self._patch
        columns = patch.columns_to_read(patch.after.names)
        wanted = pa.schema(patch.before.field(name) for name in columns)
        for number, fate in fates.items():
            start, step = 0, 16  # The first few rows show how wide they are.
            while start < len(fate.moved):
                positions = fate.moved_positions[start : start + step].tolist()
                rows = self._dataset.get_fragment(number).take(positions, columns)
                own = as_schema(rows, self._dataset.schema, wanted)
                yield patch.updated(own, patch.after.names)
                start, step = start + step, _BUDGET.rows(rows.nbytes, len(rows))

    def _written(self, tables: Iterable[pa.Table]) -> list[Any]:
        """Write whole rows as new fragments."""

        def write(stored: Iterator[pa.Table]) -> Any:
            return self._lance.fragment.write_fragments(
                batch_reader(self._schema, stored),
                self._dataset,
                mode="overwrite" if self._patch.changes_schema else "append",
                max_bytes_per_file=FRAGMENT_BYTES,
                data_storage_version=self._dataset.data_storage_version,
            )

        stored = (as_schema(rows, rows.schema, self._schema) for rows in tables)
        if (first := next(stored, None)) is None:
            return []
        return list(write_in_background(write, itertools.chain([first], stored)))

    def _columns_of(self, number: int, names: Sequence[str]) -> Iterator[pa.Table]:
        """Give columns of a fragment as they are to be stored, after each row's `_rowaddr`."""
        schema = pa.schema(self._schema.field(name) for name in names)
        fragment, columns = self._dataset.get_fragment(number), self._patch.columns_to_read(names)
        budget = _BUDGET._replace(row_bytes=self._patch.widest_update_bytes)
        for rows, addresses in self._read(fragment, columns, budget):
            updated = self._patch.updated(rows, names)
            stored = as_schema(updated, updated.schema, schema)
            yield stored.add_column(0, "_rowaddr", addresses["_rowaddr"])

    def _with_columns_updated(self, number: int, fate: _Fate) -> Any:
        """Give the fragment's metadata, the ids of the fields, and the offsets of the rows."""
        fields = [("_rowaddr", pa.uint64()), *map(self._schema.field, fate.columns)]
        # Writing holds a fragment's object for itself, and the rows are read through another.
        update = self._dataset.get_fragment(number).update_columns_from_stream
        return write_in_background(
            lambda tables: update(batch_reader(pa.schema(fields), tables), with_offsets=True),
            self._columns_of(number, fate.columns),
        )

    def _file_of_new_columns(self, number: int, ids: Mapping[str, list[int]]) -> Any:
        """Lance only adds columns of new names, so these get others and are then renumbered."""
        aliases = pa.schema(
            (f"{BOOKKEEPING}new_{position}", self._schema.field(name).type)
            for position, name in enumerate(self._new_columns)
        )
        tables = (
            rows.drop_columns("_rowaddr").rename_columns(aliases.names)
            for rows in self._columns_of(number, self._new_columns)
        )
        merge = self._dataset.get_fragment(number).merge_columns
        metadata, schema = write_in_background(
            lambda given: merge(batch_reader(aliases, given)), tables
        )
        file = metadata.files[-1]
        _renumber(file, map(schema.field, aliases.names), map(ids.__getitem__, self._new_columns))
        return file

    def _schema_with_ids(self) -> Any:
        """Kept columns keep their ids, by which files and indexes know them."""
        present = self._dataset.lance_schema
        rebuild, (metadata, *_) = present.__reduce__()
        encoded = _encoded_fields(present)
        if new := [self._schema.field(name) for name in self._new_columns]:
            first_id = {"lance:field_id": str(self._dataset.max_field_id + 1)}
            new[0] = new[0].with_metadata((new[0].metadata or {}) | first_id)
            encoded |= _encoded_fields(type(present).from_pyarrow(pa.schema(new)))
        return rebuild(metadata, *itertools.chain(*(encoded[name] for name in self._schema.names)))


def field_ids_of(field: Any) -> list[int]:
    """List the ids of a column and of all that is nested in it, depth first."""
    return [field.id(), *itertools.chain(*map(field_ids_of, field.children()))]


def _encoded_fields(schema: Any) -> dict[str, list[bytes]]:
    """Only a schema's pickled form, which lists its fields depth first, can be edited."""
    encoded = iter(schema.__reduce__()[1][1:])
    return {
        field.name(): list(itertools.islice(encoded, len(field_ids_of(field))))
        for field in schema.fields()
    }


def _renumber(file: Any, written_as: Iterable[Any], wanted: Iterable[list[int]]) -> None:
    given = itertools.chain(*map(field_ids_of, written_as))
    renumbering = dict(zip(given, itertools.chain(*wanted), strict=True))
    file.fields = [renumbering[field] for field in file.fields]

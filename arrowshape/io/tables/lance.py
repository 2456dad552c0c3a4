"""Lance tables, through pylance."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from arrowshape.errors import import_extra, printable
from arrowshape.io.access import Access
from arrowshape.io.locations import Location, local_location
from arrowshape.io.readers.base import Budget
from arrowshape.io.tables.base import (
    BOOKKEEPING,
    NOTE,
    Part,
    Store,
    batch_reader,
    fed,
    new_folder,
    storage_options,
)
from arrowshape.io.tables.forms import as_schema, stored_schema

_FRAGMENT_BYTES = 1 << 28
_TOMBSTONE = -2
"""Stands in a file's list of fields for one that it no longer holds."""


class LanceStore(Store):
    flavour = "lance"

    def __init__(self, table: Any, *, is_target: bool) -> None:
        """Take a `LanceDataset`, or a location."""
        self._lance = lance = import_extra("lance", "lance")
        self._dataset: Any = None
        self._given = None if isinstance(table, Location) else table
        if self._given is None:
            self.location, self.uri = table, table.scheme + table.absolute().path
            self.name, self._options = str(table), storage_options(table)
        else:
            self.uri, self._options = table.uri, table.latest_storage_options()
            self.location, self.name = local_location(self.uri), printable(self.uri)
        with self._blamed("read"):
            if self._given is not None:
                self._dataset = table.checkout_version(
                    table.latest_version if is_target else table.version
                )
            elif (table / "_versions").is_dir():
                self._dataset = lance.dataset(self.uri, storage_options=self._options)
        if self._dataset is not None:
            self.stored, self.version = self._dataset.schema, self._dataset.version

    def is_same_table(self, other: Store) -> bool:
        def place(store: LanceStore) -> object:
            local = store.location and store.location.on_disk()
            return Path(local.path).resolve() if local else store.uri.rstrip("/")

        return isinstance(other, LanceStore) and place(other) == place(self)

    def note(self) -> str | None:
        return self.latest_note(1)

    def latest_note(self, most_versions: int) -> str | None:
        for version in range(self._dataset.version, 0, -1)[:most_versions]:
            with suppress(OSError, ValueError):  # Old versions are cleaned up.
                transaction = self._dataset.read_transaction(version)
                if transaction and (note := (transaction.transaction_properties or {}).get(NOTE)):
                    return str(note)
        return None

    def count(self) -> int:
        return int(self._dataset.count_rows())

    def parts(self) -> list[Part]:
        fragments = [] if self._dataset is None else self._dataset.get_fragments()
        return [Part(each, _stamp(each.metadata)) for each in fragments]

    def _batches(self, part: Part, columns: list[str], budget: Budget) -> Iterable[pa.RecordBatch]:
        quoted = {name: f"`{name.replace('`', '``')}`" for name in columns}
        yield from part.handle.to_batches(
            columns=quoted,
            batch_size=self._rows_within(budget, columns),
            batch_readahead=2,
            io_buffer_size=1 << 26,
        )

    def _commit(
        self,
        schema: pa.Schema,
        tables: Iterator[pa.Table],
        *,
        dropped: Sequence[Part] | None,
        note: str | None,
        access: Access,
    ) -> None:
        rows, operations = batch_reader(schema, tables), self._lance.LanceOperation
        if self._dataset is None:
            is_on_a_disk = self.location and self.location.is_local
            with (
                new_folder(self.location, access)
                if self.location and is_on_a_disk
                else nullcontext(self.uri) as uri
            ):
                self._lance.write_dataset(
                    rows,
                    uri,
                    max_bytes_per_file=_FRAGMENT_BYTES,
                    storage_options=self._options,
                    transaction_properties={NOTE: note} if note else None,
                )
            return
        mode = "overwrite" if dropped is None else "append"
        added = self._lance.fragment.write_fragments(
            rows,
            self._dataset,
            mode=mode,
            max_bytes_per_file=_FRAGMENT_BYTES,
            storage_options=self._options,
        )
        if dropped is None:
            self._apply(operations.Overwrite(schema, added), note)
        elif not note:
            self._apply(operations.Append(added), note)
        else:
            # Additions alone never conflict. So each job also claims the first fragment.
            gone = {part.handle.fragment_id for part in dropped}
            claimed = [
                part.handle.metadata
                for part in self.parts()[:1]
                if part.handle.fragment_id not in gone
            ]
            self._apply(operations.Update(sorted(gone), claimed, added), note)

    def write_columns(
        self,
        schema: pa.Schema,
        changes: Iterable[tuple[Part, Sequence[str], Iterable[pa.Table]]],
        replaced: Collection[str],
        noted: Callable[[list[object]], str],
    ) -> None:
        """Write some columns of some fragments, and leave the files of all others as they are.

        The columns that are `replaced` are new or of a new type, and every fragment must get them.
        """
        lance, stored = self._lance, stored_schema(schema, self.flavour)
        fields = self._with_fields(pa.schema(each for each in stored if each.name in replaced))
        numbers = {each.name(): _numbers(each) for each in fields.fields()}
        fragments = {part.handle.fragment_id: part.handle.metadata for part in self.parts()}
        touched, modified = [], set[int]()
        with self._blamed("written"):
            for part, names, tables in changes:
                written = {name: numbers[name] for name in names}
                new = set(itertools.chain(*written.values()))
                kept = set(itertools.chain(*numbers.values())) - new
                fragment = fragments[part.handle.fragment_id]
                for file in fragment.files:
                    file.fields = [each if each in kept else _TOMBSTONE for each in file.fields]
                fragment.files = [each for each in fragment.files if kept.intersection(each.fields)]
                # Writing holds a fragment's object for itself, and the rows come from this one.
                writer = self._dataset.get_fragment(part.handle.fragment_id)
                fragment.files.append(_new_file(writer, stored, written, tables))
                touched.append(fragment)
                modified |= new
            note = noted([*map(files_of, fragments.values())])
            if replaced:
                self._apply(lance.LanceOperation.Merge([*fragments.values()], fields), note)
            else:
                self._apply(
                    lance.LanceOperation.Update(
                        updated_fragments=touched, fields_modified=sorted(modified)
                    ),
                    note,
                )

    def _with_fields(self, added: pa.Schema) -> Any:
        """Give the schema with these fields, under new numbers, in place of their namesakes."""
        schema = self._dataset.lance_schema
        if not len(added):
            return schema
        first = (added[0].metadata or {}) | {"lance:field_id": str(self._dataset.max_field_id + 1)}
        new = type(schema).from_pyarrow(added.set(0, added[0].with_metadata(first)))
        # Only its pickled form, which lists the fields depth first, can be edited.
        rebuild, (metadata, *encoded) = schema.__reduce__()
        owners = [each.name() for each in schema.fields() for _ in _numbers(each)]
        kept = [
            each for each, owner in zip(encoded, owners, strict=True) if owner not in added.names
        ]
        return rebuild(metadata, *kept, *new.__reduce__()[1][1:])

    def _apply(self, operation: Any, note: str | None) -> None:
        transaction = self._lance.Transaction(
            self._dataset.version, operation, transaction_properties={NOTE: note} if note else {}
        )
        options = {"max_retries": 0} if note else {}
        self._lance.LanceDataset.commit(
            self._dataset, transaction, storage_options=self._options, **options
        )
        if self._given is not None:
            self._given.checkout_latest()


def files_of(fragment: Any) -> object:
    return [each.path for each in fragment.files], repr(fragment.overlays)


def _stamp(fragment: Any) -> object:
    deletions = fragment.deletion_file
    return files_of(fragment), deletions and (deletions.id, deletions.num_deleted_rows)


def _numbers(field: Any) -> list[int]:
    return [field.id(), *itertools.chain(*map(_numbers, field.children()))]


def _new_file(
    fragment: Any, stored: pa.Schema, numbers: Mapping[str, list[int]], tables: Iterable[pa.Table]
) -> Any:
    """Lance only adds columns, so they are written under other names and then renumbered."""
    schema = pa.schema(stored.field(name) for name in numbers)
    aliases = pa.schema((f"{BOOKKEEPING}new_{at}", each.type) for at, each in enumerate(schema))
    results = []
    rows = (as_schema(each, each.schema, schema).rename_columns(aliases.names) for each in tables)
    fed(lambda given: results.append(fragment.merge_columns(batch_reader(aliases, given))), rows)
    ((merged, fields),) = results
    given = itertools.chain(*(_numbers(fields.field(alias)) for alias in aliases.names))
    renumbering = dict(zip(given, itertools.chain(*numbers.values()), strict=True))
    file = merged.files[-1]
    file.fields = [renumbering[each] for each in file.fields]
    return file

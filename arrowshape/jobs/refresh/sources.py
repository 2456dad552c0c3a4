"""What a refresh reads, as files that each have a signature. A frame is one such file.

A run skips each file whose signature it has seen before. So a signature must change whenever the
file's rows could have, and a source that cannot promise this gets a random one in each run.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowshape.errors import TensorError, quoted
from arrowshape.io import readers
from arrowshape.io.filesystem.backends import WILDCARD
from arrowshape.io.filesystem.locations import Location, all_located
from arrowshape.io.readers.archives import is_archive
from arrowshape.io.readers.base import Budget, reading
from arrowshape.io.readers.file_rows import is_pattern
from arrowshape.io.readers.image_files import ImageFiles, path_text
from arrowshape.io.readers.numpy import ArrayFiles
from arrowshape.io.readers.partitions import partition_columns
from arrowshape.io.readers.sources import Resolved, resolve
from arrowshape.io.spool import Spool
from arrowshape.io.tables.agreement import conformed
from arrowshape.io.tables.base import DataFile, Store, signature_of, visible
from arrowshape.io.tables.forms import as_schema, own_field
from arrowshape.io.tables.frames import Frame
from arrowshape.io.tables.lance import LanceStore
from arrowshape.io.tables.opening import table_in
from arrowshape.jobs import overlap
from arrowshape.jobs.files.null_columns import is_untyped
from arrowshape.jobs.refresh.definitions import Definition, named_feature
from arrowshape.support import threads
from arrowshape.support.arrays import Array
from arrowshape.support.change_time import wait_past

_REQUESTS_AT_ONCE = 16

NumberedFiles = Sequence[tuple[int, DataFile]]


class Source:
    schema: pa.Schema
    locations: Sequence[Location] = ()
    """What the target must be no more open than."""
    emptied: Sequence[Location] = ()
    """Files of no bytes, which may be data files that have lost their rows."""
    own_key: str | None = None
    """The column that is the key if the caller names none."""
    has_signatures = True
    """Whether a later run could know any of its files again."""

    def files(self, columns: Sequence[str]) -> list[DataFile]:
        raise NotImplementedError

    def read(
        self, files: NumberedFiles, columns: Sequence[str], budget: Budget
    ) -> Iterator[tuple[pa.Table, Array]]:
        """Give the rows of each file in turn, and the number of each row's file."""
        for number, file in files:
            for rows in self._tables(file, columns, budget):
                yield rows, np.full(len(rows), number)

    def _tables(self, file: DataFile, columns: Sequence[str], budget: Budget) -> Iterable[pa.Table]:
        raise NotImplementedError


def open_source(
    given: Any,
    target: Store,
    definitions: Mapping[str, Definition],
    dropped: Collection[str],
    scratch: Path,
) -> Source:
    is_paths = isinstance(given, str | os.PathLike | list | tuple)
    locations = [place.absolute() for place in all_located(given, "source")] if is_paths else []
    if table := table_in(locations[0] if len(locations) == 1 else given):
        return _table_source(table, target, {*definitions, *dropped})
    if not is_paths:
        return _FrameSource(Frame(given, "source"), scratch)
    names = list(definitions)
    inputs = [
        input_name
        for position, definition in enumerate(definitions.values())
        for input_name in definition.input_names
        if not named_feature(input_name, names[:position])
    ]
    # Rows along an array's first axis would have no key, so each .npy file is one row.
    resolved = resolve(locations, inputs, target=target.location, rows="files if any")
    if target.location:
        overlap.check_sources(
            locations, resolved, target.location, is_one_file=target.flavour == "parquet"
        )
    kind = {"data": _DataFiles, "images": _Images, "arrays": _ArrayFiles}[resolved.kind]
    earlier = pa.schema([]) if target.stored is None else target.schema
    return kind(resolved, _common_folder(locations), inputs, earlier)


def _table_source(table: Store, target: Store, features: Collection[str]) -> Source:
    if target.is_same_table(table):
        if isinstance(target, LanceStore):
            return OwnTable(target, features)
        raise TensorError(
            f"{target.name} is both the source and the target, which only a Lance table can be. "
            "Give another target."
        )
    if table.location and target.location and not _are_branches(table, target):
        overlap.check_folders(table.location, target.location)
    return _Table(table)


def _are_branches(first: Store, second: Store) -> bool:
    return isinstance(first, LanceStore) and first.shares_its_folder_with(second)


class _Table(Source):
    def __init__(self, store: Store) -> None:
        self._store, self.schema = store, visible(store.schema)
        self.locations = [store.location] if store.location else []

    def files(self, columns: Sequence[str]) -> list[DataFile]:
        return self._store.files(columns)

    def _tables(self, file: DataFile, columns: Sequence[str], budget: Budget) -> Iterable[pa.Table]:
        return self._store.read(file, columns, budget)


class OwnTable(_Table):
    """A Lance table that is its own target. The job's features are no columns of the source."""

    def __init__(self, store: Store, features: Collection[str]) -> None:
        super().__init__(store)
        self.schema = pa.schema(field for field in self.schema if field.name not in features)


class _FrameSource(Source):
    has_signatures = False

    def __init__(self, frame: Frame, scratch: Path) -> None:
        self._frame, self._scratch, self.schema = frame, scratch, frame.schema
        self._copy: Spool | None = None

    def files(self, columns: Sequence[str]) -> list[DataFile]:
        if not self._frame.can_repeat and self._copy is None:  # It is read more than once.
            self._copy = Spool(self._scratch, self._frame.tables(columns, Budget()))
        return [DataFile(None, *[uuid.uuid4().bytes] * 2)]

    def _tables(self, file: DataFile, columns: Sequence[str], budget: Budget) -> Iterable[pa.Table]:
        if self._copy is None:
            return self._frame.tables(columns, budget)
        return (rows.select(columns) for rows in self._copy)


class _Files(Source):
    """Files of any kind. The names of their folders, such as `day=1`, are columns too."""

    def __init__(
        self, resolved: Resolved, folder: str, inputs: Sequence[str], target: pa.Schema
    ) -> None:
        self._resolved, self._folder = resolved, folder
        self.locations, self.emptied = resolved.files, resolved.emptied
        self._signatures = _signatures(resolved.files, folder)
        own = self._own_schema(inputs)
        partitions = partition_columns(resolved.files, target)
        self._partitions = {
            name: values for name, values in partitions.items() if name not in own.names
        }
        self.schema = pa.schema(
            [*own, *((name, values.type) for name, values in self._partitions.items())]
        )

    def files(self, columns: Sequence[str]) -> list[DataFile]:
        signatures = self._signatures
        if used := [
            values.to_pylist() for name, values in self._partitions.items() if name in columns
        ]:
            signatures = [*map(signature_of, signatures, *used)]
        return [DataFile(None, signature, signature) for signature in signatures]

    def read(
        self, files: NumberedFiles, columns: Sequence[str], budget: Budget
    ) -> Iterator[tuple[pa.Table, Array]]:
        own = [name for name in columns if name not in self._partitions]
        # Some column must be read, to count the rows.
        batches = self._own_rows(
            [number for number, _ in files], own or self.schema.names[:1], budget
        )
        for rows, numbers in batches:
            for name in set(columns) - set(own):
                rows = rows.append_column(name, self._partitions[name].take(numbers))
            yield rows.select(columns), numbers

    def _own_schema(self, inputs: Sequence[str]) -> pa.Schema:
        raise NotImplementedError

    def _own_rows(
        self, numbers: Sequence[int], columns: Sequence[str], budget: Budget
    ) -> Iterator[tuple[pa.Table, Array]]:
        raise NotImplementedError

    def _with_relative_paths(self, batch: pa.RecordBatch) -> pa.Table:
        relative = pc.utf8_slice_codeunits(batch["path"], len(self._folder))
        paths = pc.replace_substring(relative, os.sep, "/")
        return pa.table(batch).set_column(0, self.schema[0], paths)


class _DataFiles(_Files):
    def _own_schema(self, inputs: Sequence[str]) -> pa.Schema:
        fields: dict[str, pa.Field] = {}
        for file in self.locations:  # A column of only nulls takes its type from another file.
            with readers.open_source(file) as source, reading():
                source.prepare(None, prefers_microseconds=True)
                typed = {
                    name: field for name, field in fields.items() if not is_untyped(field.type)
                }
                fields = fields | {field.name: own_field(field) for field in source.schema} | typed
            if not any(is_untyped(field.type) for field in fields.values()):
                break
        return pa.schema(fields.values())

    def _own_rows(
        self, numbers: Sequence[int], columns: Sequence[str], budget: Budget
    ) -> Iterator[tuple[pa.Table, Array]]:
        wanted = pa.schema(self.schema.field(name) for name in columns)
        for number in numbers:
            with readers.open_source(self.locations[number]) as source, reading():
                if absent := set(columns) - set(source.schema.names):
                    raise TensorError(
                        f"It has no column {quoted(min(absent))}. Give files that agree."
                    )
                source.prepare(columns, prefers_microseconds=True)
                own = pa.schema(own_field(source.schema.field(name)) for name in columns)
                for batch in source.batches(budget, list(columns)):
                    rows = conformed(as_schema(batch, source.schema, own), wanted)
                    yield rows, np.full(len(rows), number)


class _Images(_Files):
    own_key = "path"

    def _own_schema(self, inputs: Sequence[str]) -> pa.Schema:
        return ImageFiles(self._resolved.as_rows()).schema

    def _own_rows(
        self, numbers: Sequence[int], columns: Sequence[str], budget: Budget
    ) -> Iterator[tuple[pa.Table, Array]]:
        chosen = [self.locations[number] for number in numbers]
        source, done = ImageFiles(replace(self._resolved.as_rows(), files=chosen)), 0
        for listing in source.listings():
            file_count = 1 if is_archive(chosen[done].path) else len(listing.paths)
            file_numbers = np.broadcast_to(
                np.array(numbers[done : done + file_count]), len(listing.paths)
            )
            done += file_count
            batches: Iterable[pa.RecordBatch] = (
                source.batches_of(listing, range(len(file_numbers)), budget)
                if "image" in columns
                else [pa.record_batch([listing.paths], pa.schema([self.schema[0]]))]
            )
            for batch in batches:
                yield (
                    self._with_relative_paths(batch).select(columns),
                    file_numbers[: len(batch)].copy(),
                )
                file_numbers = file_numbers[len(batch) :]


class _ArrayFiles(_Files):
    own_key = "path"

    def _own_schema(self, inputs: Sequence[str]) -> pa.Schema:
        self._arrays = ArrayFiles(self._resolved.as_rows(), next(iter(inputs), "tensor"))
        return self._arrays.schema

    def _own_rows(
        self, numbers: Sequence[int], columns: Sequence[str], budget: Budget
    ) -> Iterator[tuple[pa.Table, Array]]:
        file_numbers = np.array(numbers, np.int64)
        paths = [path_text(self.locations[number]) for number in numbers]
        batches: Iterable[pa.RecordBatch] = (
            [pa.record_batch([paths], pa.schema([self.schema[0]]))]
            if list(columns) == ["path"]
            else self._arrays.batches_of(file_numbers, budget)
        )
        for batch in batches:
            yield self._with_relative_paths(batch).select(columns), file_numbers[: len(batch)]
            file_numbers = file_numbers[len(batch) :]


def _common_folder(locations: Sequence[Location]) -> str:
    """Give the deepest folder that holds every path, with its last slash."""

    def folders(location: Location) -> list[str]:
        text = path_text(location).replace(os.sep, "/")
        if location.is_dir():
            return text.split("/")
        if is_pattern(location):
            text = WILDCARD.split(text)[0]
        return text.split("/")[:-1]

    levels = zip(*map(folders, locations), strict=False)
    shared = takewhile(lambda names: len(set(names)) == 1, levels)
    return "/".join(names[0] for names in shared) + "/"


def _signatures(files: Sequence[Location], folder: str) -> list[bytes]:
    def signature(file: Location) -> bytes:
        try:
            found = file.signature()
        except OSError as error:
            raise TensorError(f"{file} cannot be read ({error}). Check the path.") from error
        if file.is_local:
            wait_past(cast(int, found[2]))
        # With no more than a size and a time, only reading it can tell.
        return signature_of(
            path_text(file)[len(folder) :], found if len(found) > 2 else uuid.uuid4()
        )

    if all(file.is_local for file in files):
        return [*map(signature, files)]
    return [*threads.read_ahead((partial(signature, file) for file in files), _REQUESTS_AT_ONCE)]

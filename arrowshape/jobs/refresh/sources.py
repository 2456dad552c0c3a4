"""What a refresh reads, as units that each have a stamp: files, fragments, or a whole frame."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowshape.errors import TensorError, shown
from arrowshape.io.archives import is_archive
from arrowshape.io.file_rows import FileRows, is_pattern, is_picture_source, pictures_at
from arrowshape.io.file_systems import WILDCARD
from arrowshape.io.locations import Location, all_located
from arrowshape.io.readers import folder_contents, open_source
from arrowshape.io.readers.base import Budget, reading
from arrowshape.io.readers.numpy import ArrayFiles
from arrowshape.io.readers.pictures import Pictures, path_text
from arrowshape.io.tables.base import Store
from arrowshape.io.tables.forms import as_schema, check_specs, own_field, own_schema
from arrowshape.io.tables.frames import Frame
from arrowshape.io.tables.opening import table_in
from arrowshape.jobs import overlap
from arrowshape.jobs.null_columns import is_untyped
from arrowshape.jobs.refresh.staging import spool, unspooled
from arrowshape.support import threads
from arrowshape.support.arrays import Array
from arrowshape.support.change_time import wait_past

_REQUESTS_AT_ONCE = 16


class Units:
    schema: pa.Schema
    stamps: Sequence[object]
    """While a unit's stamp stays the same, so do its rows."""
    files: Sequence[Location] = ()
    """What the target must be no more open than."""
    own_key: str | None = None

    def read(
        self, units: Sequence[int], columns: Sequence[str], budget: Budget
    ) -> Iterator[tuple[pa.Table, Array]]:
        """Also give each row's unit."""
        for unit in units:
            for table in self._tables(unit, columns, budget):
                yield table, np.full(len(table), unit, np.int32)

    def _tables(self, unit: int, columns: Sequence[str], budget: Budget) -> Iterable[pa.Table]:
        raise NotImplementedError


def units_of(source: Any, target: Store, inputs: Sequence[str], scratch: Path) -> Units:
    is_paths = isinstance(source, str | os.PathLike | list | tuple)
    locations = [each.absolute() for each in all_located(source, "source")] if is_paths else []
    if store := table_in(locations[0] if len(locations) == 1 else source):
        return OfTable(store)
    if not is_paths:
        return _OfFrame(Frame(source, "source"), scratch)
    data: list[Location] = []
    has_pictures = False
    for each in locations:
        if each.is_dir():
            names, others = folder_contents(each)
            data += [each / name for name in names]
            has_pictures |= any(map(is_picture_source, others))
        elif is_pattern(each) or is_picture_source(each.path):
            has_pictures = True
        else:
            data.append(each)
    if not data or (has_pictures and not _holds(data[0], inputs, target)):
        return _OfPictures(pictures_at(locations), _common_folder(locations))
    for each in locations if target.location else ():
        overlap.check_folders(each, cast(Location, target.location))
    if all(each.suffix == ".npy" for each in data):
        rows = FileRows(locations[0].path, files=data, are_arrays=True)
        return _OfArrays(rows, _common_folder(locations), inputs[0])
    return _OfFiles(data, _common_folder(locations))


def _holds(file: Location, inputs: Sequence[str], target: Store) -> bool:
    """Tell whether a folder of both data and pictures is meant for its data."""
    if target.location and file.path.startswith(target.location.absolute().path):
        return False
    with open_source(file, inputs) as source:
        return not set(inputs) <= {"image", "path"} or "image" in source.schema.names


def _common_folder(locations: Sequence[Location]) -> str:
    """Give the deepest folder that holds every path, with its last slash."""

    def folders(each: Location) -> list[str]:
        text = path_text(each).replace(os.sep, "/")
        if each.is_dir():
            return text.split("/")
        if is_pattern(each):
            text = WILDCARD.split(text)[0]
        return text.split("/")[:-1]

    levels = zip(*map(folders, locations), strict=False)
    shared = takewhile(lambda names: len(set(names)) == 1, levels)
    return "/".join(names[0] for names in shared) + "/"


def _stamps(files: Sequence[Location], folder: str) -> list[object]:
    def stamp(file: Location) -> object:
        try:
            found = file.stamp()
        except OSError as error:
            raise TensorError(f"{file} cannot be read ({error}). Check the path.") from error
        if file.is_local:
            wait_past(cast(int, found[2]))
        # Without more than a size and a time, only reading it can tell.
        return path_text(file)[len(folder) :], found if len(found) > 2 else uuid.uuid4().hex

    if all(each.is_local for each in files):
        return [*map(stamp, files)]
    return [*threads.read_ahead((partial(stamp, each) for each in files), _REQUESTS_AT_ONCE)]


class OfTable(Units):
    def __init__(self, store: Store) -> None:
        self.store, self.schema, self._parts = store, store.schema, store.parts()
        self.stamps = [each.stamp for each in self._parts]
        self.files = [store.location] if store.location else []

    def _tables(self, unit: int, columns: Sequence[str], budget: Budget) -> Iterable[pa.Table]:
        return self.store.read(self._parts[unit], columns, budget)


class _OfFrame(Units):
    def __init__(self, frame: Frame, scratch: Path) -> None:
        self._frame, self._copy = frame, scratch / "source.arrow"
        self.schema, self.stamps = frame.schema, [uuid.uuid4().hex]

    def _tables(self, unit: int, columns: Sequence[str], budget: Budget) -> Iterable[pa.Table]:
        if self._frame.can_repeat:
            return self._frame.tables(columns, budget)
        if not self._copy.exists():  # Its keys are checked first, so it is read twice.
            spool(self._copy, self.schema, self._frame.tables(self.schema.names, budget))
        return (each.select(columns) for each in unspooled(self._copy))


class _OfFiles(Units):
    def __init__(self, files: Sequence[Location], folder: str) -> None:
        self.files, self.stamps = files, _stamps(files, folder)
        fields: dict[str, pa.Field] = {}
        for file in files:  # A column of nothing but nulls takes its type from another file.
            with open_source(file) as source:
                typed = {name: each for name, each in fields.items() if not is_untyped(each.type)}
                fields = fields | {each.name: own_field(each) for each in source.schema} | typed
            if not any(is_untyped(each.type) for each in fields.values()):
                break
        self.schema = pa.schema(fields.values())

    def _tables(self, unit: int, columns: Sequence[str], budget: Budget) -> Iterable[pa.Table]:
        wanted = pa.schema(self.schema.field(name) for name in columns)
        with open_source(self.files[unit], columns) as source, reading():
            source.prepare(columns)
            typed = [
                each for each in source.schema if each.name in columns and not is_untyped(each.type)
            ]
            if missing := set(columns) - set(source.schema.names):
                raise TensorError(f"It has no column {shown(min(missing))}. Give files that agree.")
            check_specs(own_schema(pa.schema(typed)), wanted)
            for batch in source.batches(budget, list(columns)):
                yield as_schema(batch, source.schema, wanted)


class _OfPictures(Units):
    own_key = "path"

    def __init__(self, rows: FileRows, folder: str) -> None:
        self._rows, self._folder = rows, folder
        self.files, self.stamps = rows.files, _stamps(rows.files, folder)
        self.schema = Pictures(rows).schema

    def read(
        self, units: Sequence[int], columns: Sequence[str], budget: Budget
    ) -> Iterator[tuple[pa.Table, Array]]:
        source, done = Pictures(replace(self._rows, files=[self.files[at] for at in units])), 0
        for listing in source.listings():
            count = 1 if is_archive(self.files[units[done]].path) else len(listing.paths)
            owners = np.broadcast_to(
                np.array(units[done : (done := done + count)], np.int32), len(listing.paths)
            )
            batches: Iterable[pa.RecordBatch] = [
                pa.record_batch([listing.paths], pa.schema([self.schema[0]]))
            ]
            if "image" in columns:
                batches = source.batches_of(listing, range(len(owners)), budget)
            for batch in batches:
                yield self._relative(batch).select(columns), owners[: len(batch)]
                owners = owners[len(batch) :]

    def _relative(self, batch: pa.RecordBatch) -> pa.Table:
        paths = pc.replace_substring(
            pc.utf8_slice_codeunits(batch["path"], len(self._folder)), os.sep, "/"
        )
        return pa.table(batch).set_column(0, self.schema[0], paths)


class _OfArrays(_OfPictures):
    def __init__(self, rows: FileRows, folder: str, column: str) -> None:
        super().__init__(rows, folder)
        self._source = ArrayFiles(rows, column)
        self.schema = self._source.schema

    def read(
        self, units: Sequence[int], columns: Sequence[str], budget: Budget
    ) -> Iterator[tuple[pa.Table, Array]]:
        owners = np.array(units, np.int32)
        paths = pa.record_batch(
            [[path_text(self.files[at]) for at in units]], pa.schema([self.schema[0]])
        )
        for batch in (
            [paths] if list(columns) == ["path"] else self._source.batches_of(owners, budget)
        ):
            yield self._relative(batch).select(columns), owners[: len(batch)]
            owners = owners[len(batch) :]

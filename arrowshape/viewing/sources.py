"""Files, images and tables alike, for the commands that only look at them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple, cast

import pyarrow as pa

from arrowshape.io.filesystem.locations import Location
from arrowshape.io.readers import open_source
from arrowshape.io.readers.base import Budget, Format, Source
from arrowshape.io.readers.sources import resolve
from arrowshape.io.tables.base import Store, visible
from arrowshape.io.tables.opening import table_in


class Viewable(NamedTuple):
    location: Location
    files: Sequence[Location]
    """What it is read from. For a table, that is its folder."""
    open: Callable[[Sequence[str]], AbstractContextManager[Source]]
    """Takes the columns that will be used."""

    def size(self) -> int:
        """A table's counts its old versions too."""
        files = self.files
        if len(files) == 1 and files[0].is_dir():
            files = [files[0] / name for name in files[0].walk()]
        return sum(file.size() for file in files)


def sources_to_view(location: Location, columns: Collection[str] = ()) -> list[Viewable]:
    if table := table_in(location):
        return [Viewable(location, [location], lambda _: nullcontext(_TableSource(table)))]
    return [
        Viewable(source, getattr(source, "files", [source]), partial(open_source, source))
        for source in resolve([location], columns).readable()
    ]


class _TableSource(Source):
    def __init__(self, table: Store) -> None:
        self._table, self.schema = table, visible(table.schema)
        self.format = cast(Format, table.flavour)

    def rows(self) -> int:
        return self._table.count()

    def batches(self, budget: Budget, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        columns = columns or self.schema.names
        for file in self._table.files(columns):
            for rows in self._table.read(file, columns, budget):
                yield from rows.to_batches()

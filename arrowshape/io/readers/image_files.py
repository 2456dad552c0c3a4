"""Images as rows of a path, the file's bytes, and those of any files beside it."""

from __future__ import annotations

import itertools
import posixpath
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from arrowshape.errors import TensorError, prefixed, printable
from arrowshape.images import formats
from arrowshape.io.filesystem.locations import Location, is_hidden
from arrowshape.io.readers.archives import Member, is_archive, members_of, unpacking
from arrowshape.io.readers.base import Budget, Source
from arrowshape.io.readers.file_rows import FileRows
from arrowshape.support.limits import MAX_IMAGE_FILE_BYTES

_MOST_FILES = 1 << 12
Contents: TypeAlias = Sequence[bytes | None]


class Listing(NamedTuple):
    """The images of one archive, or a run of loose ones."""

    paths: list[str]
    read: Callable[[int], Contents]


class ImageFiles(Source):
    format = "images"

    def __init__(self, location: FileRows, origin: Path | None = None) -> None:
        """Relative paths start from `origin`, since a query may run in another working folder."""
        self._location = location
        self._origin = origin if origin != Path.cwd() else None
        binary = dict.fromkeys(("image", *location.beside), pa.large_binary())
        self.schema = pa.schema({"path": pa.large_string(), **binary})
        self._paths_read: list[str] = []

    def rows(self) -> int:
        return sum(len(listing.paths) for listing in self.listings())

    def batches(self, budget: Budget, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        for listing in self.listings():
            self._paths_read += listing.paths
            for batch in self.batches_of(listing, range(len(listing.paths)), budget):
                yield batch if columns is None else batch.select(columns)

    def label(self, row: int) -> str:
        return repr(self._paths_read[row])

    def listings(self) -> Iterator[Listing]:
        """Each can be read until the next is asked for."""
        for are_archives, run in itertools.groupby(
            self._location.files, lambda file: is_archive(file.path)
        ):
            files = list(run)
            if not are_archives:
                yield Listing([*map(path_text, files)], partial(self._read_loose, files))
            for archive in files if are_archives else ():
                with members_of(self._found(archive)) as members:
                    yield self._listing(archive, members)

    def batches_of(
        self, listing: Listing, indices: Iterable[int], budget: Budget
    ) -> Iterator[pa.RecordBatch]:
        most, waiting = min(budget.rows(0, 1), _MOST_FILES), iter(indices)
        while True:
            taken, size = [], 0
            for index in islice(waiting, most):
                contents = listing.read(index)
                taken.append((listing.paths[index], *contents))
                size += sum(len(content or b"") for content in contents)
                if size >= budget.nbytes:
                    break
            if not taken:
                return
            yield pa.record_batch([*map(list, zip(*taken, strict=True))], schema=self.schema)

    def _found(self, file: Location) -> Location:
        return Location(str(self._origin / file.path)) if self._origin and file.is_local else file

    def _read_loose(self, files: Sequence[Location], index: int) -> Contents:
        file = self._found(files[index])
        others = self._location.companions(file) if self._location.beside else ()
        read = partial(read_file, most_bytes=MAX_IMAGE_FILE_BYTES)
        return read(file), *(read(other) if other.exists() else None for other in others)

    def _listing(self, archive: Location, members: Sequence[Member]) -> Listing:
        by_name: dict[str, list[Member]] = defaultdict(list)
        for member in members:
            by_name[member.name].append(member)
        images = [
            member
            for member in members
            if formats.is_image_name(member.name) and not is_hidden(member.name)
        ]

        def read(index: int) -> Contents:
            image = images[index]
            with prefixed(str(archive)), unpacking():
                row = [
                    image,
                    *(_sidecar(image, suffix, by_name) for suffix in self._location.beside),
                ]
                in_order = sorted(filter(None, row), key=lambda member: member.place)
                contents = {member.name: member.read() for member in in_order}
            return [member and contents[member.name] for member in row]

        return Listing([f"{path_text(archive)}/{_as_text(image.name)}" for image in images], read)


def _sidecar(image: Member, suffix: str, by_name: Mapping[str, Sequence[Member]]) -> Member | None:
    """A name may occur twice in an archive. A lone image takes the latest, as tar would."""
    name = f"{posixpath.splitext(image.name)[0]}.{suffix}"
    images, sidecars = by_name[image.name], by_name.get(name, ())
    if not sidecars:
        return None
    if len(images) == 1:
        return sidecars[-1]
    if len(images) != len(sidecars):
        raise TensorError(
            f"It holds {printable(image.name)} {len(images)} times and {printable(name)} "
            f"{len(sidecars)}, so they cannot be paired. Pack it again with a name for each."
        )
    return sidecars[bisect_left(images, image.order, key=lambda member: member.order)]


def path_text(file: Location) -> str:
    return _as_text(file.scheme + file.path)


def _as_text(name: str) -> str:
    """A name that is not UTF-8 cannot be an Arrow string as it is."""
    return name.encode(errors="backslashreplace").decode()


def read_file(file: Location, most_bytes: int | None = None) -> bytes:
    try:
        return file.read(most_bytes)
    except OSError as error:
        raise TensorError(
            f"{file} cannot be read ({error}). Mend it, or filter its path out."
        ) from error

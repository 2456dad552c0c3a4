"""Decide what some paths are as a source: data files, images, or arrays that are a row each.

`refresh`, `transform_file` and the command line all ask here. A job makes its target follow its
source, so a wrong guess, or a file that is silently passed over, would remove rows. Whatever could
be two things, or may have lost files, is therefore refused.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from arrowshape.errors import TensorError
from arrowshape.io.filesystem.locations import Location
from arrowshape.io.readers import folder_contents, is_aside, is_data, open_source, table_folders
from arrowshape.io.readers.base import SUFFIXES
from arrowshape.io.readers.file_rows import (
    FileRows,
    is_image_source,
    is_pattern,
    matching,
    parse_beside,
)

RowsOfArrays = Literal["files", "first_axis", "files if any"] | None


class Resolved(NamedTuple):
    kind: Literal["data", "images", "arrays"]
    given: Location
    """The one folder, pattern or file that was given, or else the working folder."""
    files: list[Location]
    left_behind: list[Location]
    """What else the folders hold."""

    @property
    def emptied(self) -> list[Location]:
        """Hive's data files have no suffix, so one that has lost its bytes is not seen as data."""
        if self.kind != "data":
            return []
        bare = (file for file in self.left_behind if not file.suffix and not is_aside(file.name))
        return [file for file in bare if file.size() == 0]

    def as_rows(self, beside: object = ()) -> FileRows:
        """Give the files as one table, with a row for each image or array."""
        place = self.given.path, self.given.filesystem, self.given.scheme
        return FileRows(*place, self.files, parse_beside(beside), self.kind == "arrays")

    def readable(self) -> list[Location]:
        """Give what `open_source` takes: each data file, or all the others as one."""
        return self.files if self.kind == "data" else [self.as_rows()]


class _Listing(NamedTuple):
    data: list[Location]
    images: list[Location]
    others: list[Location]


def resolve(
    sources: Sequence[Location],
    columns: Collection[str] = (),
    *,
    target: Location | None = None,
    rows: RowsOfArrays = None,
) -> Resolved:
    """`columns` are those that the job reads. They settle what a folder of both kinds is for."""
    listings = [_listed(source, target, is_alone=len(sources) == 1) for source in sources]
    kinds = [_kind_of(*pair, columns) for pair in zip(sources, listings, strict=True)]
    if len(set(kinds)) > 1:
        raise TensorError(
            f"{sources[kinds.index('images')]} holds images and {sources[kinds.index('data')]} "
            "holds rows, and one source cannot be both. Give each a job of its own, or join them "
            "in a LazyFrame for refresh."
        )
    given, kind = sources[0] if len(sources) == 1 else Location("."), kinds[0]
    # Two patterns may match one file.
    data, images, others = (
        list(dict.fromkeys(file for files in lists for file in files))
        for lists in zip(*listings, strict=True)
    )
    if kind == "images":
        return Resolved("images", given, images, [*data, *others])
    arrays = [file for file in data if file.suffix == ".npy"]
    if rows == "files" or (rows == "files if any" and arrays):
        _check_arrays(given, arrays, data, rows)
        rest = [file for file in data if file.suffix != ".npy"]
        return Resolved("arrays", given, arrays, [*rest, *images, *others])
    return Resolved("data", given, data, [*images, *others])


def _listed(source: Location, target: Location | None, *, is_alone: bool) -> _Listing:
    if source.is_dir():
        data, others = ([source / name for name in names] for names in folder_contents(source))
    elif is_pattern(source):
        files = matching(source)
        data = [file for file in files if not is_aside(file.name) and is_data(file)]
        taken = set(data)
        others = [file for file in files if file not in taken]
        for folder in {file.parent for file in data}:
            table_folders.refuse_as_source(folder, [])
    elif not source.is_file():
        problem = "It is not a regular file" if source.exists() else "There is no such file"
        raise TensorError(f"{source}: {problem}. Check the path.")
    elif is_image_source(source.path) or not (is_alone or is_data(source)):
        return _Listing([], [source], [])
    else:
        return _Listing([source], [], [])
    # An earlier run's output may lie among the images that it was made from.
    own = target and target.absolute()
    listing = _Listing(
        [file for file in data if file.absolute() != own],
        [file for file in others if is_image_source(file.path)],
        [file for file in others if not is_image_source(file.path)],
    )
    if not (listing.data or listing.images):
        raise TensorError(
            f"There is no image file at {source}, and no file that ends in {', '.join(SUFFIXES)}. "
            "Check the path, and that its disk is mounted."
        )
    return listing


def _kind_of(source: Location, listing: _Listing, columns: Collection[str]) -> str:
    if not (listing.data and listing.images):
        return "data" if listing.data else "images"
    if not columns or not set(columns) <= {"image", "path"}:
        return "data"
    for file in listing.data:
        with open_source(file) as opened:
            has_images = "image" in opened.schema.names
        if has_images:
            raise TensorError(
                f"{source} holds both image files and {file.name}, which has a column 'image', so "
                "either could be the source. Move one away, or name the files by a glob such as "
                "'**/*.jpg'."
            )
    return "images"


def _check_arrays(
    given: Location, arrays: Sequence[Location], data: Sequence[Location], rows: RowsOfArrays
) -> None:
    if not arrays:
        raise TensorError(f'rows="files" is for .npy files, but {given} holds none.')
    if rows == "files if any" and len(arrays) < len(data):
        raise TensorError(
            f"{given} holds both .npy files and other data, so either could be the source. Name "
            "the files by a glob such as '**/*.npy'."
        )
    if rows == "files if any" and given.is_file():
        raise TensorError(
            f"{given} could be one row, or many along its first axis, which have no key. Give a "
            "folder of such files for a row each, or else a frame with a key."
        )

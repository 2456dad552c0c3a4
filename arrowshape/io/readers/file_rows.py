"""Files that are each one row of a table: images, loose or in archives, or NumPy arrays."""

from __future__ import annotations

import glob
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from arrowshape.errors import TensorError, quoted
from arrowshape.images import formats
from arrowshape.io.filesystem.backends import WILDCARD
from arrowshape.io.filesystem.locations import Location, dangling_link, is_hidden
from arrowshape.io.readers.archives import is_archive
from arrowshape.support import parsing


@dataclass(frozen=True)
class FileRows(Location):
    """Stands where a file of rows would. Its own path is the folder or pattern that was given."""

    files: Sequence[Location] = field(default=(), compare=False, repr=False)
    beside: tuple[str, ...] = ()
    """The suffixes of the files that go with each image."""
    are_arrays: bool = False

    def is_file(self) -> bool:
        return False

    def exists(self) -> bool:
        return True

    def companions(self, file: Location) -> list[Location]:
        stem = posixpath.splitext(file.path)[0]
        return [
            Location(f"{stem}.{suffix}", file.filesystem, file.scheme) for suffix in self.beside
        ]

    def everything_read(self) -> list[Location]:
        loose = [file for file in self.files if self.beside and not is_archive(file.path)]
        others = [
            sidecar for file in loose for sidecar in self.companions(file) if sidecar.is_file()
        ]
        return [*self.files, *others]


def is_image_source(name: str) -> bool:
    return formats.is_image_name(name) or is_archive(name)


def is_pattern(location: Location) -> bool:
    return bool(WILDCARD.search(location.path)) and not location.exists()


def images_at(sources: Sequence[Location], beside: object = ()) -> FileRows:
    """Each source is a folder, a glob, an archive or an image."""
    files = [file for source in sources for file in _images_in(source)]
    first = sources[0] if len(sources) == 1 else Location(".")
    rows = list(dict.fromkeys(files))  # Two patterns may match one file.
    return FileRows(first.path, first.filesystem, first.scheme, rows, parse_beside(beside))


def _images_in(source: Location) -> list[Location]:
    if source.is_file():
        return [source]
    if source.is_dir():
        names = source.walk(refuses_dangling_links=True)
        files = [source / name for name in names if is_image_source(name) and not is_hidden(name)]
    else:
        files = [file for file in matching(source) if is_image_source(file.path)]
    if not files:
        raise TensorError(
            f"There is no image file at {source}. Give a folder that holds some, "
            "or a glob such as 'shards/*.tar'."
        )
    return files


def matching(pattern: Location) -> list[Location]:
    """Give the files that a glob matches, in order, and refuse what `glob` would pass over."""
    if not pattern.is_local:
        return []
    parts = Path(pattern.path).parts
    for depth in range(1, len(parts)):
        for path in map(Path, _globbed(str(Path(*parts[:depth])))):
            if path.is_symlink() and not path.exists():
                raise dangling_link(Location(str(path)))
            if (
                path.is_dir()
                and not os.access(path, os.X_OK | os.R_OK)
                and WILDCARD.search(parts[depth])
            ):
                Location(str(path)).walk()  # It says what is wrong.
    return [Location(path) for path in _globbed(pattern.path) if not Path(path).is_dir()]


def _globbed(pattern: str) -> list[str]:
    found = glob.glob(pattern, recursive=True)  # noqa: PTH207
    return sorted(set(found), key=lambda path: path.replace(os.sep, "/"))


def parse_beside(given: object) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str) else given
    if isinstance(listed, list | tuple) and not listed:
        return ()
    names = (
        parsing.name(suffix, "each suffix in beside") for suffix in parsing.items(listed, "beside")
    )
    suffixes = tuple(dict.fromkeys(name.removeprefix(".") for name in names))
    if wrong := [
        suffix
        for suffix in suffixes
        if suffix in ("path", "image") or not re.fullmatch(r"[^/\\\0]+", suffix)
    ]:
        raise TensorError(
            f"beside takes suffixes such as 'txt', and {quoted(wrong[0])} cannot be one."
        )
    return suffixes

"""Where a file or a folder is: on this machine, or on any `pyarrow.fs` file system.

A `Location` gives both kinds one set of methods. Paths on this machine go through `os`, since
pyarrow's file system shows no links, inodes or permissions, and the jobs' safety checks need those.
"""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlparse
from urllib.request import url2pathname

import pyarrow as pa

from arrowshape.errors import TensorError, printable, quoted
from arrowshape.io.filesystem import backends
from arrowshape.support import parsing
from arrowshape.support.change_time import changed_at, wait_past

PathLike: TypeAlias = str | os.PathLike[str]

_READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_HIDDEN = re.compile(r"(^|/)\.(?!\.?/)")


@dataclass(frozen=True)
class Location:
    path: str
    filesystem: Any = field(default=None, compare=False)
    """`None` on this machine."""
    scheme: str = field(default="", compare=False)
    uri: str = field(default="", compare=False, repr=False, kw_only=True)
    """As it was typed, with any account and credentials. Only `located` gives one."""

    @property
    def is_local(self) -> bool:
        return self.filesystem is None

    @property
    def is_a_bucket(self) -> bool:
        """Nothing can be listed or written above one."""
        return not self.is_local and not self.parent.path.strip("/")

    @property
    def name(self) -> str:
        return Path(self.path).name

    @property
    def suffix(self) -> str:
        return Path(self.path).suffix.lower()

    @property
    def parent(self) -> Location:
        return replace(
            self,
            path=str(Path(self.path).parent) if self.is_local else posixpath.dirname(self.path),
            uri="",
        )

    @property
    def above(self) -> Iterator[Location]:
        """The folders that hold it, from the nearest out."""
        location = self
        while (parent := location.parent).path not in ("", location.path):
            yield (location := parent)

    def __truediv__(self, relative: str) -> Location:
        """`relative` has forward slashes. `Path` would be slow for a million files."""
        if not self.is_local:
            return Location(posixpath.join(self.path, relative), self.filesystem, self.scheme)
        folder = "" if self.path == "." else self.path
        return Location(os.path.join(folder, relative.replace("/", os.sep)))  # noqa: PTH118

    def __str__(self) -> str:
        """Without a URI's credentials and options."""
        return printable(self.scheme + self.path)

    def name_of(self, file: Location) -> str:
        """Give a file's path within this folder, or as it was given if it is not within."""
        inner, outer = (location.path.replace(os.sep, "/") for location in (file, self))
        return inner.removeprefix(f"{outer.rstrip('/')}/")

    def absolute(self) -> Location:
        return replace(self, path=str(Path(self.path).absolute())) if self.is_local else self

    def is_dir(self) -> bool:
        return Path(self.path).is_dir() if self.is_local else self._info().type.name == "Directory"

    def is_file(self) -> bool:
        return Path(self.path).is_file() if self.is_local else bool(self._info().is_file)

    def exists(self) -> bool:
        return os.path.lexists(self.path) if self.is_local else self._info().type.name != "NotFound"

    def size(self) -> int:
        return Path(self.path).stat().st_size if self.is_local else self._info().size or 0

    def signature(self) -> tuple[object, ...]:
        """Give the size and the time of modification, and then what any change must alter.

        The first two can be set back. If nothing follows them, this store shows no more.
        """
        if self.is_local:
            status = Path(self.path).stat()
            return status.st_size, status.st_mtime_ns, changed_at(self.path), status.st_ino
        info, local = self._info(), self.on_disk()
        proof = local.signature()[2:] if local else backends.version(self.filesystem, self.path)
        return info.size or 0, info.mtime_ns or 0, *proof

    def on_disk(self) -> Location | None:
        """Give its path on this machine, also if another library's file system wraps that."""
        if self.is_local:
            return self
        path = backends.local_path(self.filesystem, self.path)
        return None if path is None else Location(path)

    def remove(self) -> None:
        if self.is_local:
            Path(self.path).unlink()
        else:
            backends.remove(self.filesystem, self.path)

    def remove_folder(self) -> None:
        """Remove what can be removed. Another job may be at it too, or may have been."""
        with suppress(OSError):
            if self.is_local:
                shutil.rmtree(self.path)
            else:
                self.filesystem.delete_dir(self.path)

    def check_unchanged(self, signature: tuple[object, ...]) -> None:
        """Refuse a file whose signature is no longer this one."""
        if not self.is_file() or self.signature() != signature:
            raise TensorError(
                "It changed while it was being read. Run the job again once nothing writes to it."
            )

    def open(self, *, mapped: bool = False) -> pa.NativeFile:
        """A mapped file is read only where it is touched, but must not shrink meanwhile."""
        if self.is_local:
            return (pa.memory_map if mapped else pa.OSFile)(os.fsencode(self.path))
        return self.filesystem.open_input_file(self.path)

    def read(self, most_bytes: int | None = None) -> bytes:
        """A file that is larger than `most_bytes` raises an `OSError`, and is not read."""

        def check(size: int) -> None:
            if most_bytes is not None and size > most_bytes:
                raise OSError(f"it passes the limit of {most_bytes >> 20} MB")

        if not self.is_local:
            with self.filesystem.open_input_file(self.path) as file:
                check(file.size())
                return bytes(file.read())
        # Each system call gives up the GIL and must then wait for it, so there are just four.
        descriptor = os.open(self.path, _READING)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):  # A pipe would never end.
                raise FileNotFoundError("it is not a regular file")
            check(status.st_size)
            data = os.read(descriptor, status.st_size + 1)
            return data if len(data) == status.st_size else Path(self.path).read_bytes()
        finally:
            os.close(descriptor)

    def write(self, data: bytes | memoryview) -> None:
        """A reader may see it cut short. `atomic.py` writes what must be whole."""
        if self.is_local:
            Path(self.path).write_bytes(data)
            return
        with self.filesystem.open_output_stream(self.path, compression=None) as file:
            file.write(data)

    def walk(self, *, recursive: bool = True, refuses_dangling_links: bool = False) -> list[str]:
        """List the files in a folder, by their paths within it, in order."""
        if self.is_local:
            found = dict(_walk(Path(self.path), "", frozenset(), recursive))
            for name, entry in found.items() if refuses_dangling_links else ():
                if entry.is_symlink() and not is_hidden(name) and not Path(entry).exists():
                    raise dangling_link(self / name)
            return sorted(found)
        from pyarrow.fs import FileSelector

        listed = self.filesystem.get_file_info(FileSelector(self.path, recursive=recursive))
        # s3fs lists the empty objects that stand for folders as files.
        files = [entry.path for entry in listed if entry.is_file and not entry.path.endswith("/")]
        # Stores differ on whether the paths that they list start with a slash.
        return sorted(posixpath.relpath(f"/{file}", f"/{self.path}") for file in files)

    def _info(self) -> Any:
        return self.filesystem.get_file_info(self.path)


def located(value: PathLike, what: str, filesystem: Any = None) -> Location:
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(text, str) or "\0" in text:
        raise TensorError(f"{what} must be a path or a URI, not {quoted(value)}.")
    scheme = found[0] if (found := _URI.match(text)) else ""
    if filesystem is None and not scheme:
        return Location(str(Path(text).expanduser()))
    from pyarrow import fs

    uri = text
    if filesystem is None:
        try:
            filesystem, text = fs.FileSystem.from_uri(text)
        except (pa.ArrowException, ValueError) as error:
            # pyarrow's message repeats the URI, with any password in it.
            raise TensorError(
                f"{what} is a {scheme} URI that pyarrow.fs cannot open ({type(error).__name__}). "
                "Check its spelling, or pass filesystem=..."
            ) from None
    elif not isinstance(filesystem, fs.FileSystem):
        raise TensorError(
            f"filesystem must be a pyarrow.fs.FileSystem, not a {type(filesystem).__name__}. Wrap "
            "one of fsspec's as PyFileSystem(FSSpecHandler(it))."
        )
    text = text.removeprefix(scheme)
    while isinstance(filesystem, fs.SubTreeFileSystem):  # So that local links are seen as such.
        text, filesystem = posixpath.join(filesystem.base_path, text), filesystem.base_fs
    if isinstance(filesystem, fs.LocalFileSystem):
        return Location(str(Path(text)))
    return Location(backends.opened(filesystem, text).rstrip("/"), filesystem, scheme, uri=uri)


def all_located(
    values: PathLike | Sequence[PathLike], what: str, filesystem: Any = None
) -> list[Location]:
    listed: Any = parsing.items(values, what, 1 << 26) if parsing.is_list(values) else [values]
    return [located(item, what, filesystem) for item in listed]


def local_location(uri: str) -> Location | None:
    """Give the place on this machine that another library's path or URI names, if it does."""
    if uri.startswith("file:"):
        return Location(str(Path(url2pathname(urlparse(uri).path))))
    return None if _URI.match(uri) else Location(uri).absolute()


def settled_signature(file: Location) -> tuple[object, ...]:
    """Give a file signature that any later write must change."""
    if local := file.on_disk():
        wait_past(changed_at(local.path))
    return file.signature()


def dangling_link(link: Location) -> TensorError:
    return TensorError(
        f"The link {link} leads nowhere, so any rows behind it would be missed. Mount what it "
        "leads to, or remove it."
    )


def is_hidden(relative: str) -> bool:
    return _HIDDEN.search(relative) is not None


def _walk(
    folder: Path, prefix: str, ancestors: frozenset[Path], recursive: bool
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    try:
        real, entries = folder.resolve(), list(os.scandir(folder))
    except OSError as error:
        raise TensorError(
            f"The folder {printable(folder)} cannot be read ({error.strerror}), so its files would "
            "be missed. Mend its permissions, or move it away."
        ) from error
    if real in ancestors:  # A link back up holds nothing new.
        return
    for entry in entries:
        if not entry.is_dir():
            yield prefix + entry.name, entry
        elif recursive and not entry.name.startswith("."):
            yield from _walk(
                folder / entry.name, f"{prefix}{entry.name}/", ancestors | {real}, True
            )

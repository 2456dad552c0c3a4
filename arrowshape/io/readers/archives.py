"""The files in a tar or zip archive, read in place.

tarfile and zipfile both pass over some kinds of damage, and then give fewer files with no error. A
job would take the missing ones as deleted. So an archive's end and its count of files are checked
first.
"""

from __future__ import annotations

import io
import lzma
import os
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

from arrowshape.errors import TensorError, prefixed, printable
from arrowshape.io.filesystem.locations import Location
from arrowshape.support.limits import MAX_IMAGE_FILE_BYTES

_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_FAILURES = OSError, EOFError, KeyError, RuntimeError, tarfile.TarError, zipfile.BadZipFile
_PIECE_BYTES = 1 << 23
"""An object store charges a request for each read."""
_ZIP_TAIL_BYTES = (1 << 16) + 128
_TAR_RECORDS = (tarfile.RECORDSIZE, *(1 << power for power in range(9, 23)))
"""Writers fill a tar's last record with zeros. These are the sizes that they use."""


class Member(NamedTuple):
    name: str
    size: int
    order: int
    """Its number in the archive's list."""
    place: int
    """Reading in this order never goes back in the archive."""
    open: Callable[[], IO[bytes] | None]

    def read(self) -> bytes:
        if self.size <= MAX_IMAGE_FILE_BYTES and (file := self.open()):
            with file:
                return file.read()
        raise TensorError(
            f"Its member {printable(self.name)} is not a file within the limit of "
            f"{MAX_IMAGE_FILE_BYTES >> 20} MB. Filter its path out."
        )


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


@contextmanager
def members_of(archive: Location) -> Iterator[list[Member]]:
    """List the files, in the archive's order. They can be read until the block ends."""
    with ExitStack() as stack:
        with prefixed(str(archive)), unpacking():
            file = stack.enter_context(archive.open())
            file = file if archive.is_local else io.BufferedReader(file, _PIECE_BYTES)
            members = _in_zip(file) if archive.suffix == ".zip" else _Tar(file, stack).members
        yield members


@contextmanager
def unpacking() -> Iterator[None]:
    try:
        yield
    except (*_FAILURES, zlib.error, lzma.LZMAError) as error:
        raise TensorError(
            f"The archive cannot be read ({error}). Copy it again, or leave it out."
        ) from error


def whole_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """zipfile trusts a damaged directory, so its entries are counted."""
    archive = zipfile.ZipFile(file)
    file.seek(max(0, file.seek(0, os.SEEK_END) - _ZIP_TAIL_BYTES))
    tail, listed = file.read(), len(archive.infolist())
    # The directory's end record is 22 bytes, before any comment, and has the count at byte 10.
    end = len(tail) - len(archive.comment) - 22
    end = end if tail[end : end + 4] == b"PK\5\6" else tail.rfind(b"PK\5\6")
    declared = int.from_bytes(tail[end + 10 : end + 12], "little")
    if tail[end - 76 : end - 72] == b"PK\6\6":  # ZIP64 has a wider count.
        declared = int.from_bytes(tail[end - 44 : end - 36], "little")
    if declared not in (listed, listed & 0xFFFF):
        raise zipfile.BadZipFile(f"it declares {declared} files, but lists {listed}")
    return archive


def _in_zip(file: IO[bytes]) -> list[Member]:
    archive = whole_zip(file)
    files = (entry for entry in archive.infolist() if not entry.is_dir())
    return [
        Member(
            _tidy(entry.filename),
            entry.file_size,
            order,
            entry.header_offset,
            partial(archive.open, entry),
        )
        for order, entry in enumerate(files)
    ]


class _Tar:
    def __init__(self, file: IO[bytes], stack: ExitStack) -> None:
        self._stack = stack
        self._archive: Any = tarfile.open(fileobj=file, encoding="utf-8")  # noqa: SIM115
        self._is_compressed, self._read_up_to = self._archive.fileobj is not file, 0
        listed = [entry for entry in self._archive if not entry.isdir()]
        self._check_end(len(listed))
        by_name = {_tidy(entry.name): entry for entry in listed}
        self.members = []
        for order, entry in enumerate(listed):
            stored = _followed(entry, by_name)
            opener = partial(self._open, stored)
            self.members.append(
                Member(_tidy(entry.name), stored.size, order, stored.offset, opener)
            )

    def _check_end(self, count: int) -> None:
        """tarfile stops at any zeros or spoilt header, before a compressor's checksum."""
        end, stream = self._archive.offset, self._archive.fileobj
        stream.seek(end)
        rest = stream.read(2 * _TAR_RECORDS[-1])
        if rest.strip(b"\0"):
            raise EOFError(
                f"it goes on after its end at {count} files, as one that is damaged or was joined "
                "with cat does"
            )
        padding = len(rest) - 2 * tarfile.BLOCKSIZE
        is_padding = any(padding < size and (end + len(rest)) % size == 0 for size in _TAR_RECORDS)
        if len(rest) < tarfile.BLOCKSIZE or not (is_padding or padding < tarfile.RECORDSIZE):
            raise EOFError(f"it is cut short or damaged after {count} files")

    def _open(self, member: tarfile.TarInfo) -> IO[bytes] | None:
        if self._is_compressed and member.offset < self._read_up_to:
            # Each step back would unpack it from its start, so it goes to a temporary file.
            unpacked = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._archive.fileobj.seek(0)
            shutil.copyfileobj(self._archive.fileobj, unpacked)
            self._archive.fileobj, self._is_compressed = unpacked, False
        self._read_up_to = member.offset_data
        return self._archive.extractfile(member) if member.isfile() else None


def _followed(member: tarfile.TarInfo, by_name: Mapping[str, tarfile.TarInfo]) -> tarfile.TarInfo:
    """Follow a few links to the member that has the bytes. tarfile would search all for each."""
    for _ in range(8):
        if not (member.islnk() or member.issym()):
            break
        folder = posixpath.dirname(member.name) if member.issym() else ""
        member = by_name.get(_tidy(posixpath.join(folder, member.linkname)), member)
    return member


def _tidy(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")

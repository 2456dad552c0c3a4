"""Open data files by what they hold, and read them in batches that are sized in bytes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from arrowshape.errors import TensorError, prefixed
from arrowshape.io.filesystem.locations import Location, is_hidden
from arrowshape.io.readers import table_folders
from arrowshape.io.readers.base import SUFFIXES, Source, reading
from arrowshape.io.readers.file_rows import FileRows, is_image_source
from arrowshape.io.readers.image_files import ImageFiles
from arrowshape.io.readers.ipc import Ipc, starts_as_stream
from arrowshape.io.readers.numpy import ArrayFiles, Npy, Npz
from arrowshape.io.readers.parquet import Parquet

_MARKER = re.compile(r"_(SUCCESS|started_\w+|committed_\w+|temporary)|.*_\$folder\$")
_IN_FLIGHT = re.compile(
    r"(\._COPYING_|_\.gstmp|~|\.(te?mp|part(ial)?|filepart|(cr)?download|inprogress|bak|orig|old)"
    r"|\.(parquet|arrows?)\.[0-9a-f]{8})$",
    re.IGNORECASE,
)
"""How tools name a copy that they are still making, or have set aside."""
_UNSUPPORTED = {b"FEA1": "in Feather's first version", b"PARE": "an encrypted Parquet file"}


@contextmanager
def open_source(
    location: Location, columns: Sequence[str] = (), *, mapped: bool = False
) -> Iterator[Source]:
    """Open a file, or a folder of images. Errors within name it.

    `columns` are those that will be used. The first names the array of a `.npy` file.
    """
    with prefixed(str(location)):
        if isinstance(location, FileRows):
            yield ArrayFiles(location, columns[0]) if location.are_arrays else ImageFiles(location)
            return
        if not location.is_file():
            problem = "It is not a regular file" if location.exists() else "There is no such file"
            raise TensorError(f"{problem}. Check the path.")
        with location.open(mapped=mapped) as file:
            with reading():
                source = _recognise(location, file, columns)
            yield source


def folder_contents(folder: Location) -> tuple[list[str], list[str]]:
    """List the data files at any depth, and the other files that are neither hidden nor markers."""
    data: list[str] = []
    others: list[str] = []
    table_folders.refuse_as_source(folder, names := folder.walk(refuses_dangling_links=True))
    for name in names:
        if not (is_hidden(name) or any(map(_MARKER.fullmatch, name.split("/")))):
            (data if not is_aside(name) and is_data(folder / name) else others).append(name)
    return data, others


def is_aside(name: str) -> bool:
    """Readers pass over a name that starts with an underscore, unless it is a partition's."""
    return any(part.startswith("_") and "=" not in part for part in name.split("/"))


def is_data(location: Location) -> bool:
    if is_image_source(location.path) or _IN_FLIGHT.search(location.path):
        return False
    if location.suffix in SUFFIXES:
        return True
    if not location.is_file():
        return False
    with location.open() as file:  # Hive and Trino write files without a suffix.
        return bool(file.read(6).startswith((b"PAR1", b"ARROW1")))


def _recognise(location: Location, file: pa.NativeFile, columns: Sequence[str]) -> Source:
    magic = file.read(6)
    file.seek(0)
    if magic.startswith(b"PAR1"):
        return Parquet(file)
    if magic == b"ARROW1":
        return Ipc(location, file, "ipc file")
    if magic == b"\x93NUMPY":
        return Npy(location, file, columns[0] if columns else "tensor")
    if magic.startswith(b"PK"):
        return Npz(file, columns)
    if kind := _UNSUPPORTED.get(magic[:4]):
        raise TensorError(f"It is {kind}, which is not supported. Save it as Parquet or Arrow IPC.")
    if starts_as_stream(file):
        return Ipc(location, file, "ipc stream")
    raise TensorError(
        "It is not a Parquet, Arrow IPC, .npy or .npz file. Convert it to one of those."
    )

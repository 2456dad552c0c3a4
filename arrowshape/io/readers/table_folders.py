"""A Delta, Iceberg, Lance or Hudi table's folder also holds rows that the table has deleted."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from arrowshape.errors import TensorError
from arrowshape.io.filesystem.locations import Location


class _Format(NamedTuple):
    folder: str
    """Where the table keeps its log."""
    file: str
    """A pattern for a file in that folder."""
    fix: str


_OUR_READERS = "Give that folder to scan_table, or to refresh as its only source."
_FORMATS = {
    "Delta": _Format("_delta_log", r".*", _OUR_READERS),
    "Iceberg": _Format(
        "metadata",
        r".*\.metadata\.json(\.gz)?",
        "Load it from its catalog with pyiceberg, and give that to scan_table or refresh.",
    ),
    "Lance": _Format("_versions", r".*\.manifest", _OUR_READERS),
    "Hudi": _Format(
        ".hoodie", r"hoodie\.properties", "Read it with Hudi, and give those rows to refresh."
    ),
    "Spark streaming": _Format(
        "_spark_metadata", r"\d+(\.compact)?", "Read it with Spark, and give those rows to refresh."
    ),
}
_LOGS = {
    name: re.compile(rf"(.*/)?{re.escape(format.folder)}/{format.file}", re.DOTALL)
    for name, format in _FORMATS.items()
}


def refuse_as_source(folder: Location, names: Collection[str]) -> None:
    """`names` are the files in the folder, which may hold a table or be a part of one."""
    if found := _holding(folder) or _among(folder, names):
        name, table = found
        raise TensorError(
            f"{table} is a table in the {name} format, whose files may hold deleted rows, so it "
            f"cannot be read as a folder. {_FORMATS[name].fix}"
        )


def refuse_as_target(folder: Location) -> None:
    if found := _holding(folder):
        name, table = found
        raise TensorError(
            f"{table} is a table in the {name} format, whose log would not know of files written "
            "into it. Write elsewhere, or give the table itself to write_table or refresh."
        )


def _among(folder: Location, names: Collection[str]) -> tuple[str, Location] | None:
    """Find a table within the folder. Give its format's name and its own folder."""
    for path in names:
        for name, log in _LOGS.items():
            if found := log.fullmatch(path):
                return name, folder / (found[1] or "").rstrip("/")
    # The listing of a disk leaves hidden folders out.
    subfolders = set(map(posixpath.dirname, names)) - {""} if folder.is_local else set()
    for subfolder in (folder / name for name in subfolders):
        for table in takewhile(folder.__ne__, (subfolder, *subfolder.above)):
            if (table / ".hoodie/hoodie.properties").is_file():
                return "Hudi", table
    return None


def _holding(folder: Location) -> tuple[str, Location] | None:
    """Look at the folder itself, and above it for as long as it is named like a table's part."""
    folder = folder.absolute()
    for table in (folder, *folder.above):
        for name, format in _FORMATS.items():
            with suppress(OSError, TensorError):  # The job may not look above its own folders.
                if (log := table / format.folder).is_dir() and any(
                    re.fullmatch(format.file, name) for name in log.walk(recursive=False)
                ):
                    return name, table
        if "=" not in table.name and table.name not in ("data", "_change_data"):
            break
    return None

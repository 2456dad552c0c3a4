"""Recognise a table, from its library's own object or by its path."""

from __future__ import annotations

import os
from typing import Any, cast

from arrowshape.errors import TensorError
from arrowshape.io.filesystem.locations import Location, located
from arrowshape.io.readers import table_folders
from arrowshape.io.tables.base import Store
from arrowshape.io.tables.delta import DeltaStore
from arrowshape.io.tables.iceberg import IcebergStore
from arrowshape.io.tables.lance import LanceStore
from arrowshape.io.tables.parquet import ParquetStore

_BY_CLASS: dict[str, Any] = {
    "deltalake.DeltaTable": DeltaStore,
    "lance.LanceDataset": LanceStore,
    "pyiceberg.Table": IcebergStore,
}
_BY_FOLDER: dict[str, Any] = {"_delta_log": DeltaStore, "_versions": LanceStore}
_BY_SUFFIX: dict[str, Any] = {".delta": DeltaStore, ".lance": LanceStore}


def table_in(given: object, *, is_target: bool = False) -> Store | None:
    """Open what is a table already: an object, or the folder of a Delta or Lance table."""
    for kind in type(given).__mro__:
        if store := _BY_CLASS.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}"):
            return cast(Store, store(given, is_target=is_target))
    for folder, store in (
        _BY_FOLDER.items() if isinstance(given, Location) and given.is_dir() else ()
    ):
        if (cast(Location, given) / folder).is_dir():
            return cast(Store, store(given, is_target=is_target))
    return None


def opened_table(given: object, what: str, *, is_target: bool = False) -> Store:
    location = located(given, what) if isinstance(given, str | os.PathLike) else None
    if store := table_in(location or given, is_target=is_target):
        return store
    if location is None:
        raise TensorError(
            f"{what} must be a path, a URI, a DeltaTable, a LanceDataset or an Iceberg Table, not "
            f"a {type(given).__name__}."
        )
    if is_target:
        table_folders.refuse_as_target(location.parent)
    if location.is_file() or (location.suffix == ".parquet" and not location.exists()):
        return ParquetStore(location, is_target=is_target)
    # A killed job may have left files in an object store, which has no hidden folders to rename.
    if location.suffix in _BY_SUFFIX and not (
        location.is_local and location.exists() and location.walk()
    ):
        return cast(Store, _BY_SUFFIX[location.suffix](location, is_target=is_target))
    raise TensorError(
        f"{location} is no Delta or Lance table, and no Parquet file. A new table's name ends in "
        ".delta, .lance or .parquet. Give an Iceberg table as pyiceberg's own object."
    )

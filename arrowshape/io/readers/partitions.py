"""Folder names such as `day=1`, which Hive, Spark and pyarrow write in the place of a column."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from arrowshape.io.filesystem.locations import Location

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TEXT = pa.large_string()


def partition_columns(files: Sequence[Location], known: pa.Schema) -> dict[str, pa.Array]:
    """Give each column's value for each file. One that is text in `known` stays text."""
    texts: dict[str, list[str | None]] = defaultdict(lambda: [None] * len(files))
    for number, file in enumerate(files):
        for folder in file.path.replace(os.sep, "/").split("/")[:-1] if "=" in file.path else ():
            name, is_partition, value = folder.partition("=")
            if name and is_partition:
                texts[unquote(name)][number] = None if value == _NULL else unquote(value)
    arrays = {name: pa.array(values, _TEXT) for name, values in texts.items()}
    return {
        name: array if name in known.names and known.field(name).type == _TEXT else _typed(array)
        for name, array in arrays.items()
    }


def _typed(texts: pa.Array) -> pa.Array:
    """Give integers or dates only if that loses nothing, so that "007" stays as it is."""
    for kind in (pa.int64(), pa.date32()):
        with suppress(pa.ArrowInvalid):
            if (values := texts.cast(kind)).cast(_TEXT).equals(texts):
                return values
    return texts

"""The user's own cache folder, for what cannot lie beside the table that it belongs to."""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from arrowshape.io.filesystem.locations import Location

_MOST_IDLE_SECONDS = 90 * 24 * 60 * 60


def entry_for(name: str, table: str) -> Location:
    """Give a place in it. `table` may be any text that tells one table from another."""
    return Location(
        str(_folder() / f"{name}-{hashlib.sha256(os.fsencode(table)).hexdigest()[:32]}")
    )


def make_room() -> None:
    """Make the folder, and remove old entries, since their tables may be long gone."""
    _folder().mkdir(0o700, parents=True, exist_ok=True)
    for entry in _folder().iterdir():
        with suppress(OSError):  # Another job may be removing it too.
            if time.time() - entry.stat().st_mtime > _MOST_IDLE_SECONDS:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(base, "arrowshape", "tables")

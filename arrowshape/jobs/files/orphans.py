"""What a target folder holds besides the job's outputs, and its removal."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from arrowshape.errors import TensorError
from arrowshape.io.filesystem.atomic import changing, is_leftover
from arrowshape.io.filesystem.locations import Location, is_hidden
from arrowshape.io.readers import is_aside, is_data
from arrowshape.jobs import overlap, receipts


class Others(NamedTuple):
    orphans: Sequence[Location] = ()
    """Outputs, by their receipts, whose source is gone."""
    foreign: Sequence[Location] = ()
    """Data files without a receipt, and those that a link leads to."""
    leftovers: Sequence[Location] = ()
    """Temporary files of runs that were killed."""


def others_in(root: Location, targets: Sequence[Location]) -> Others:
    wanted = set(targets)
    spellings = {overlap.folded(target.path): target for target in targets}
    orphans: list[Location] = []
    foreign: list[Location] = []
    names = root.walk() if root.is_dir() else []
    for name in names:
        # Readers pass these over, and the job never writes them.
        if is_hidden(name) or is_aside(name):
            continue
        file = root / name
        if file in wanted or not is_data(file):
            continue
        # On a disk that ignores case, a renamed source's output keeps its old spelling.
        twin = spellings.get(overlap.folded(file.path))
        if twin and twin.is_file() and _listed_name(root, twin) not in names:
            continue
        is_ours = not _is_linked(root, name) and receipts.KEY in receipts.notes_of(file)
        (orphans if is_ours else foreign).append(file)
    return Others(orphans, foreign, [root / name for name in names if is_leftover(name)])


def check_sources_are_gone(orphans: Sequence[Location], root: Location, source: Location) -> None:
    """A file that is empty or cannot be read is not seen as data, yet was not deleted."""
    for orphan in orphans:
        name = posixpath.relpath(
            *(f"/{place.path.replace(os.sep, '/')}" for place in (orphan, root))
        )
        if (file := source / name).exists() and not file.is_dir() and not _is_renamed(file):
            raise TensorError(
                f"{file} is empty or is not data, so its output would be removed. Copy it again, "
                "or delete it."
            )


def _is_renamed(file: Location) -> bool:
    """On a disk that ignores case, a file also exists under its old spelling."""
    return file.is_local and file.name not in file.parent.walk(recursive=False)


def in_the_way(orphans: Sequence[Location], targets: Sequence[Location]) -> list[Location]:
    """Find those that must go first, where a source file has become a folder, or the reverse."""
    files, folders = set(targets), {folder for target in targets for folder in target.above}
    return [orphan for orphan in orphans if orphan in folders or not files.isdisjoint(orphan.above)]


def remove(files: Sequence[Location], root: Location) -> None:
    """Remove files, and the folders below `root` that this leaves empty."""
    for file in files:
        with changing(file), suppress(FileNotFoundError):
            file.remove()
        for folder in file.above:
            if folder == root or not remove_if_empty(folder):
                break


def remove_if_empty(folder: Location) -> bool:
    """A store cannot be asked to remove a folder only if it is empty, so its folders stay."""
    if (local := folder.on_disk()) is None:
        return False
    with suppress(OSError):
        Path(local.path).rmdir()
        return True
    return False


def _listed_name(root: Location, file: Location) -> str:
    return Path(file.path).relative_to(root.path).as_posix()


def _is_linked(root: Location, name: str) -> bool:
    """Tell whether a file is a link, or lies behind one. It is then somebody's second name."""
    local = root.on_disk()
    return bool(local and Path(local.path, name).resolve() != Path(local.path).resolve() / name)

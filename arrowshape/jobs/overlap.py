"""Refuse a target that leads back to a source, under any name.

Comparing paths is not enough, since links, mounts and disks that ignore case all give one file
several names. On this machine, files are compared by device and inode. In a store, which has
neither, two files count as one if their sizes, times and both ends agree.
"""

from __future__ import annotations

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from arrowshape.errors import TensorError
from arrowshape.io.filesystem.locations import Location
from arrowshape.io.readers.sources import Resolved

_SAMPLE_BYTES = 1 << 16

Pairs = Sequence[tuple[Location, Location]]


def folded(path: str) -> str:
    """Give what a disk that ignores case compares."""
    return unicodedata.normalize("NFC", path).casefold()


def identity(file: Location) -> tuple[int, int] | None:
    """Give what a file or a folder on this machine keeps under every name."""
    with suppress(OSError):
        if local := file.on_disk():
            status = os.stat(local.path)  # noqa: PTH116
            return (status.st_dev, status.st_ino) if status.st_ino else None
    return None


def check_folders(source: Location, target: Location) -> None:
    """Refuse a target within the source, and a source folder within the target."""
    first, second = _real(source), _real(target)
    if first.is_local != second.is_local or not (first.is_local or _share_a_store(first, second)):
        return
    if _is_within(second, first) or (source.is_dir() and _is_within(first, second)):
        raise _overlap(source, target)


def check_sources(
    sources: Sequence[Location], resolved: Resolved, target: Location, *, is_one_file: bool
) -> None:
    """Refuse a target that is, holds or lies in any of the sources."""
    for source in sources:
        # A table file among images is never taken for one of them.
        if not (is_one_file and resolved.kind == "images" and source.is_dir()):
            check_folders(source, target)
    check_files([(file, target) for file in resolved.files], None)


def check_files(pairs: Pairs, folder: Location | None) -> None:
    """Refuse a target that is a source file or, by a link, lies in one of the source's folders."""
    if not all(place.on_disk() for place in pairs[0]):
        _check_by_contents(pairs, folder)
        return
    targets = {found: file for file in {output for _, output in pairs} if (found := identity(file))}
    for source, _ in pairs if targets else ():
        if (found := identity(source)) and (same := targets.get(found)):
            raise _overlap(source, same)
    if folder is None:
        return
    folders = set(map(identity, {folder, *(source.parent for source, _ in pairs)})) - {None}
    for parent in {target.parent for _, target in pairs}:
        real = _real(parent)
        if not folders.isdisjoint(map(identity, (real, *real.above))):
            raise _overlap(folder, parent)


def check_removals(removed: Sequence[Location], sources: Sequence[Location]) -> None:
    """Refuse to remove a file that is one of the sources."""
    by_key: dict[object, list[Location]] = defaultdict(list)
    on_disk = all(place.on_disk() for place in (*removed[:1], *sources[:1]))
    key = identity if on_disk else lambda file: folded(file.name)
    for source in sources if removed else ():
        by_key[key(source)].append(source)
    for file in removed:
        for source in by_key.get(key(file) or "", ()):
            if on_disk or _seem_one_file(source, file):
                raise _overlap(source, file)


def _check_by_contents(pairs: Pairs, folder: Location | None) -> None:
    """A store does not say what it wraps, so look for a source file under the target's names."""
    source, target = pairs[0]
    suspects = [target]
    if folder:
        within = posixpath.relpath(
            *(f"/{Path(place.path).as_posix()}" for place in (source, folder))
        )
        suspects = [folder / within for folder in target.above]
    for suspect in suspects:
        if _seem_one_file(source, suspect):
            raise _overlap(folder or source, target)


def _seem_one_file(first: Location, second: Location) -> bool:
    if first.filesystem is second.filesystem and folded(first.path) != folded(second.path):
        return False
    try:
        if not (first.is_file() and second.is_file()):
            return False
        (size, time, *_), (other_size, other_time, *_) = first.signature(), second.signature()
        # Stores round times to seconds, and some show none.
        is_later = (
            isinstance(time, int) and isinstance(other_time, int) and abs(time - other_time) > 10**9
        )
        if size != other_size or (time and other_time and is_later):
            return False
        return _ends(first) == _ends(second)
    except OSError:  # The job may not look above its own folders.
        return False


def _ends(location: Location) -> tuple[bytes, bytes]:
    with location.open() as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(max(0, file.size() - _SAMPLE_BYTES))
        return start, file.read(_SAMPLE_BYTES)


def _share_a_store(first: Location, second: Location) -> bool:
    return bool(first.filesystem.type_name == second.filesystem.type_name)


def _real(location: Location) -> Location:
    local = location.on_disk()
    return Location(str(Path(local.path).resolve())) if local else location


def _is_within(inner: Location, outer: Location) -> bool:
    if Path("/", inner.path).is_relative_to(Path("/", outer.path)):
        return True
    found = identity(outer)
    return found is not None and found in map(identity, (inner, *inner.above))


def _overlap(source: Location, target: Location) -> TensorError:
    return TensorError(
        f"The target {target} overlaps the source {source}, by its path or under another name, and "
        "a source is never changed. Write elsewhere."
    )

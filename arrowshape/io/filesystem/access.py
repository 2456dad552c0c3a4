"""An output is no more open than what it was made from."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from arrowshape.io.filesystem.locations import Location

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO


class Access(NamedTuple):
    mode: int = 0o777
    """The permissions that an output may have."""
    groups: frozenset[int] = frozenset()
    """The groups to which the sources give more than to anyone else."""

    def limited_by(self, other: Access) -> Access:
        return Access(self.mode & other.mode, self.groups | other.groups)

    def restrict(self, file: int | Path) -> None:
        status = os.stat(file)  # noqa: PTH116
        mode = stat.S_IMODE(status.st_mode) & self.mode
        if self.groups - {status.st_gid} and not self._join_group(file):
            # The file's group is not the sources', so it may have only what everyone has.
            mode &= ~_GROUP | (mode & _OTHERS) << 3
        if mode != stat.S_IMODE(status.st_mode):
            os.chmod(file, mode)  # noqa: PTH101

    def _join_group(self, file: int | Path) -> bool:
        """Give the file to the sources' group, if they have just one and this user may."""
        with suppress(OSError, ValueError):
            (group,) = self.groups
            os.chown(file, -1, group)
            return True
        return False


def access_for(sources: Iterable[Location], target: Location) -> Access:
    """Folders that hide a source count too, unless they also hold the target."""
    if os.name != "posix" or not target.is_local:
        return Access()
    files = {Path(local.path) for source in sources if (local := source.on_disk())}
    real = {file.resolve() if file.is_symlink() else file for file in files}
    parents = {parent.resolve() for parent in {file.parent for file in real}}
    folders = {folder for parent in parents for folder in (parent, *parent.parents)}
    mode, groups = 0o777, set()
    for path in (*real, *folders - set(Path(target.path).resolve().parents)):
        status = path.stat()
        bit = 0o1 if stat.S_ISDIR(status.st_mode) else 0o4  # To pass through, or to read.
        if not status.st_mode & bit:
            mode &= ~_OTHERS
            groups.add(status.st_gid)
        if not status.st_mode & bit << 3:
            mode &= ~_GROUP
    return Access(mode, frozenset(groups if mode & _GROUP else ()))

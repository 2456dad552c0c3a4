"""Files and folders that appear whole or not at all.

A file is written under no name on Linux, and elsewhere under a hidden one. It is synced, and only
then gets its real name, in one step. So a reader never sees half of it, and a failure leaves any
earlier file as it was. An object store gets an upload under a hidden key, and then a move.

A killed job may leave a hidden file behind. Its name holds a hash of its target's, so the next job
removes the leftovers of its own targets, and of no other's.
"""

from __future__ import annotations

import errno
import hashlib
import os
import re
import shutil
import stat
import sys
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa

from arrowshape.errors import TensorError
from arrowshape.io.compaction import own_bytes
from arrowshape.io.filesystem import backends
from arrowshape.io.filesystem.access import Access, access_for
from arrowshape.io.filesystem.locations import Location
from arrowshape.support import batching

_TEMPORARY = re.compile(r"\.arrowshape-((?:[0-9a-f]{16}-){1,2})[0-9a-f]{32}\.tmp")


@dataclass(frozen=True)
class HoldingFolder:
    """Where a folder job's unfinished files go: the folder above its target, `root`.

    Polars refuses to scan a folder that holds a file of any other suffix, even a hidden one.
    """

    root: Location

    @classmethod
    def beside(cls, root: Location) -> HoldingFolder:
        return cls(Location(str(Path(root.path).resolve())) if root.is_local else root)

    def name_for(self, target: Location) -> Location:
        return self.root.parent / _temporary_name(self.root.name, target.name)

    def is_usable(self) -> bool:
        """It is not if the root is a mount or a bucket, or is all that the job may write to."""
        folder = self.root.parent
        if self.root.is_a_bucket:
            return False
        try:
            if folder.is_local:
                Path(folder.path).mkdir(parents=True, exist_ok=True)
                return os.access(folder.path, os.W_OK) and not os.path.ismount(self.root.path)
            probe = self.name_for(self.root)
            with _uploading(probe):
                pass
            probe.remove()
        except OSError:
            return False
        return True

    def sweep(self, targets: Iterable[Location] | None) -> None:
        """Remove what killed runs left of these targets, or of any."""
        if self.root.is_a_bucket:
            return
        own = _key(self.root.name)
        keys = (
            None if targets is None else {own + _key(place.name) for place in (self.root, *targets)}
        )
        with suppress(OSError, TensorError):  # What cannot be listed was not written to.
            for name in self.root.parent.walk(recursive=False):
                key = found[1] if (found := _TEMPORARY.fullmatch(name)) else ""
                if key.startswith(own) and key != own and (keys is None or key in keys):
                    _discard(self.root.parent / name)


@contextmanager
def atomically(
    target: Location, *, overwrite: bool, access: Access, staging: HoldingFolder | None = None
) -> Iterator[IO[bytes]]:
    """Write under a hidden name, or on Linux under none, and rename once all is written."""
    inside = temporary_beside(target)
    temporary = staging.name_for(target) if staging else inside

    def check() -> None:
        if not overwrite and target.exists():
            raise TensorError(
                f"{target} appeared while this job ran. Pass overwrite to replace it."
            )

    try:
        if target.is_local:
            with _writing(Path(temporary.path), Path(target.path), access) as (file, is_named):
                yield file
                check()
                is_in_place = _finish(file, is_named, Path(temporary.path), Path(target.path))
            if not is_in_place:
                _rename(Path(temporary.path), Path(inside.path), target)
        else:
            with _uploading(temporary) as file:
                yield file
            check()
            backends.make_folder(target.filesystem, target.parent.path)
            backends.move(target.filesystem, temporary.path, target.path)
    except BaseException:
        _discard(temporary)
        _discard(inside)
        raise


def temporary_beside(target: Location) -> Location:
    return target.parent / _temporary_name(target.name)


def paced(groups: Iterable[pa.Table], file: IO[bytes], target: Location) -> Iterator[pa.Table]:
    """Flush now and then, to bound what the store buffers.

    An upload would queue all that it is given, and a disk would stay idle until the final sync.
    """
    waiting = sent = 0
    for group in groups:
        waiting += own_bytes(group)
        yield group
        del group  # One huge row is best held just once.
        if waiting > batching.TASK_BYTES:
            file.flush()
            waiting = 0
            if target.is_local and sys.platform == "linux":
                # This starts to write these pages, and drops none, since all are dirty.
                os.posix_fadvise(file.fileno(), sent, 0, os.POSIX_FADV_DONTNEED)
                sent = file.tell()


def is_leftover(name: str) -> bool:
    return _TEMPORARY.fullmatch(name.rpartition("/")[2]) is not None


def remove_leftovers(targets: Iterable[Location]) -> None:
    """Remove what killed runs left next to these targets, listing each folder once."""
    folders: dict[Location, set[str]] = defaultdict(set)
    for target in targets:
        folders[target.parent].add(_key(target.name))
    for folder, keys in folders.items():
        for name in folder.walk(recursive=False) if folder.is_dir() else ():
            if (found := _TEMPORARY.fullmatch(name)) and found[1] in keys:
                _discard(folder / name)


@contextmanager
def new_folder(target: Location, access: Access) -> Iterator[Location]:
    """Give a folder to fill. On a disk it is hidden until the end, so it appears whole or never."""
    if not target.is_local:
        yield target
        return
    # A link may lead to a folder that was made for it, with permissions that must hold.
    target = Location(str(Path(target.path).resolve()))
    place = Path(target.path)
    if place.is_dir():
        access = access.limited_by(access_for([target], target))
    _remove_leftover_folders(target)
    temporary = Path(temporary_beside(target).path)
    temporary.mkdir(0o777 & access.mode | 0o700, parents=True)
    access.restrict(temporary)
    # A rival job clears leftover folders, after which a store's writer would make this one anew.
    marker = temporary / temporary.name
    marker.touch()
    try:
        yield Location(str(temporary))
        try:
            marker.unlink()  # If it is gone, so are the folder's first files.
        except FileNotFoundError:
            raise TensorError(f"Another job is making {target}. Run this one again.") from None
        if place.is_dir() and any(place.iterdir()):
            raise TensorError(f"Another job made {target} meanwhile. Run this one again.")
        temporary.replace(place)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _remove_leftover_folders(target: Location) -> None:
    """Each is first renamed, so that a job that is still writing it fails as a whole."""
    for folder in Path(target.parent.path).glob(f".arrowshape-{_key(target.name)}*.tmp"):
        with suppress(OSError):
            shutil.rmtree(folder.rename(temporary_beside(target).path))


def check_writable(target: Location) -> None:
    if not target.is_local:
        return
    nearest = next((folder for folder in target.above if folder.exists()), None)
    if nearest is None:
        raise TensorError(
            f"{target} cannot be written, since there is no such drive or share. Check the path."
        )
    if not nearest.is_dir() or not os.access(nearest.path, os.W_OK | os.X_OK):
        raise TensorError(
            f"{target} cannot be written, since {nearest} is not a writable folder. "
            "Write elsewhere."
        )


@contextmanager
def changing(target: Location) -> Iterator[None]:
    """Explain the error that Windows gives for replacing or removing a file that is open."""
    try:
        yield
    except PermissionError as error:
        if sys.platform != "win32":
            raise
        raise TensorError(
            f"{target} is open in another program, or is read-only, so Windows will not let it be "
            "replaced or removed. Close it, and run the job again."
        ) from error


def _key(name: str) -> str:
    return f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}-"


def _temporary_name(*names: str) -> str:
    return f".arrowshape-{''.join(map(_key, names))}{uuid.uuid4().hex}.tmp"


@contextmanager
def _writing(temporary: Path, target: Path, access: Access) -> Iterator[tuple[IO[bytes], bool]]:
    """Give a new file, and whether it has a name yet. One that has none leaves nothing behind."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # Whoever opens a file while it is open to them can go on reading it.
    mode = 0o666 & access.mode & (target.stat().st_mode if target.is_file() else 0o666)
    try:
        place: int | Path = os.open(target.parent, vars(os)["O_TMPFILE"] | os.O_RDWR, mode)
    except (KeyError, OSError):
        place = temporary
    opener = partial(os.open, mode=mode | stat.S_IWUSR)
    with open(place, "xb" if place is temporary else "r+b", opener=opener) as file:
        if target.is_file():  # Before any data is in it, so that a private file stays so.
            earlier = target.stat()
            with suppress(PermissionError, AttributeError):  # Only root may give a file away.
                os.chown(place, earlier.st_uid, earlier.st_gid)
            os.chmod(place, stat.S_IMODE(earlier.st_mode) & access.mode)  # noqa: PTH101
        access.restrict(place)
        yield file, place is temporary


def _finish(file: IO[bytes], is_named: bool, temporary: Path, target: Path) -> bool:
    """Sync the file, and give it a name if it has none. Tell whether that is the target's."""
    file.flush()
    os.fsync(file.fileno())
    if is_named:
        return False
    for name in (target, temporary):
        with suppress(OSError):
            # Any descriptor makes Python call linkat, which alone follows this link.
            os.link(f"/proc/self/fd/{file.fileno()}", name, src_dir_fd=file.fileno())
            return name is target
    file.seek(0)  # There is no /proc, or the name is on another mount.
    mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode)
    with open(temporary, "xb", opener=partial(os.open, mode=mode)) as copy:
        temporary.chmod(mode)
        shutil.copyfileobj(file, copy)
        copy.flush()
        os.fsync(copy.fileno())
    return False


def _rename(temporary: Path, inside: Path, target: Location) -> None:
    with changing(target):
        try:
            temporary.replace(target.path)
        except FileNotFoundError as error:
            raise TensorError(
                f"Another job removed the unfinished {target}. Run one job at a time on a target."
            ) from error
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # A rename cannot cross mounts, so the file is first copied to the target's own.
            shutil.move(temporary, inside)
            inside.replace(target.path)


@contextmanager
def _uploading(temporary: Location) -> Iterator[IO[bytes]]:
    # pyarrow cannot abandon an upload: closing one after an error would publish a part of it.
    backends.make_folder(temporary.filesystem, temporary.parent.path)
    with temporary.filesystem.open_output_stream(temporary.path, compression=None) as file:
        yield file


def _discard(file: Location) -> None:
    with suppress(OSError):  # It was never made, or the next run will find it.
        file.remove()

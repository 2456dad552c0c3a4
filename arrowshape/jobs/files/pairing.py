"""Which source file goes to which target."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from arrowshape.errors import TensorError, printable, warn
from arrowshape.io.filesystem.locations import Location
from arrowshape.io.readers import table_folders
from arrowshape.io.readers.base import SUFFIXES
from arrowshape.io.readers.file_rows import FileRows, is_pattern
from arrowshape.io.readers.sources import RowsOfArrays, resolve
from arrowshape.jobs import overlap


class Pairing(NamedTuple):
    pairs: list[tuple[Location, Location]]
    left_behind: list[str]
    is_folder_job: bool = False


def paired(
    sources: Sequence[Location],
    target: Location,
    columns: Collection[str],
    beside: object,
    rows: RowsOfArrays,
) -> Pairing:
    for source in sources:
        overlap.check_folders(source, target)
    # Images become one file, so a target folder says that the source is meant for its data.
    resolved = resolve(sources, columns if target.suffix in SUFFIXES else (), rows=rows)
    source = resolved.given
    if beside and resolved.kind != "images":
        raise TensorError(f"beside is for images, but {source} holds none. Leave it out.")
    if resolved.kind != "data":
        in_folder = (
            [*resolved.files, *resolved.left_behind]
            if sources[0].is_dir() and len(sources) == 1
            else []
        )
        return _one_table(resolved.as_rows(beside), target, in_folder)
    if len(sources) > 1 or is_pattern(source):
        raise TensorError(
            "Data files are rewritten one for one, so give one file or one folder, and no list or "
            "glob. To make one table of many files, use refresh."
        )
    if not source.is_dir():
        overlap.check_files([(source, target)], None)
        return Pairing([(source, target)], [])
    are_arrays = all(file.suffix == ".npy" for file in resolved.files)
    if rows is None and are_arrays and len(resolved.files) > 1 and not _has_outputs(target):
        raise TensorError(
            f"Each .npy file in {source} could be one row, or many along its first axis. Pass "
            'rows="files" or rows="first_axis", which on the command line is --rows.'
        )
    if target.exists() and not target.is_dir():
        raise TensorError(
            f"The source is a folder, so the target must be one, but {target} is a file."
        )
    table_folders.refuse_as_target(target)
    pairs = [(file, target / _mirrored(source.name_of(file))) for file in resolved.files]
    for path, count in Counter(path for _, path in pairs).items():
        if count > 1:
            raise TensorError(f"Two source files would both become {path}. Rename one.")
    _check_spellings([output for _, output in pairs])
    overlap.check_files(pairs, source)
    left_behind = sorted(printable(source.name_of(file)) for file in resolved.left_behind)
    return Pairing(pairs, left_behind, is_folder_job=True)


def _one_table(rows: FileRows, target: Location, in_folder: Collection[Location]) -> Pairing:
    """`in_folder` are all the files in its folder, if one was given."""
    if target.suffix not in SUFFIXES:
        raise TensorError(
            f"A folder of {'arrays' if rows.are_arrays else 'images'} becomes one file, so end "
            f"{target} in .parquet or .arrow."
        )
    read = rows.everything_read()
    overlap.check_files([(file, target) for file in read], rows if in_folder else None)
    left = map(rows.name_of, set(in_folder) - set(read))
    return Pairing([(rows, target)], [*map(printable, sorted(left))])


def _has_outputs(target: Location) -> bool:
    """A job that has run before has made its choice."""
    return target.is_dir() and any(name.endswith(".parquet") for name in target.walk())


def _mirrored(name: str) -> str:
    path = PurePosixPath(name)
    return str(path.with_suffix(".parquet")) if path.suffix.lower() in (".npy", ".npz") else name


def _check_spellings(targets: Iterable[Location]) -> None:
    seen: dict[str, Location] = {}
    for target in targets:
        if (other := seen.setdefault(overlap.folded(target.path), target)) is target:
            continue
        problem = f"{other} and {target} differ only in their letters' case or accents' encoding"
        if _ignores_case(target):
            raise TensorError(f"{problem}, so on this disk they are one file. Rename a source.")
        warn(f"{problem}, so on a disk that ignores case they would be one file. Rename a source.")


def _ignores_case(target: Location) -> bool:
    """Look for a name that is on the target's disk under its other case."""
    local = target.on_disk()
    for folder in local.above if local else ():
        other = folder.parent / folder.name.swapcase()
        if other != folder and (found := overlap.identity(folder)):
            return found == overlap.identity(other)
    return False

"""Which source file goes to which target."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from arrowshape.errors import TensorError, printable, warn
from arrowshape.io import table_folders
from arrowshape.io.file_rows import FileRows, is_pattern, is_picture_source, pictures_at
from arrowshape.io.locations import Location
from arrowshape.io.readers import folder_contents, open_source, sources_in
from arrowshape.io.readers.base import SUFFIXES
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
    rows: str | None,
) -> Pairing:
    source = sources[0]
    for each in sources:
        overlap.check_folders(each, target)
    if (
        len(sources) > 1
        or is_pattern(source)
        or (is_picture_source(source.path) and source.is_file())
    ):
        return _one_table(pictures_at(sources, beside), target, [])
    data, others = folder_contents(source) if source.is_dir() else ([], [])
    if any(map(is_picture_source, others)) and not (
        data and _holds(source / data[0], columns, target)
    ):
        return _one_table(pictures_at(sources, beside), target, [*data, *others])
    if beside:
        raise TensorError(f"beside is for pictures, but {source} holds none. Leave it out.")
    arrays = [source / name for name in data if name.lower().endswith(".npy")]
    if rows == "files":
        if not (arrays := arrays or [source] * (source.suffix == ".npy")):
            raise TensorError(f'rows="files" is for .npy files, but {source} holds none.')
        files = FileRows(source.path, source.filesystem, source.scheme, arrays, are_arrays=True)
        return _one_table(files, target, [*data, *others])
    if not source.is_dir():
        overlap.check_files([(source, target)], None)
        return Pairing([(source, target)], [])
    if rows is None and len(arrays) == len(data) > 1 and not _has_outputs(target):
        raise TensorError(
            f"Each .npy file in {source} could be one row, or many along its first axis. Pass "
            'rows="files" or rows="first_axis", which on the command line is --rows.'
        )
    if not data:
        sources_in(source)  # It says what is wrong.
    if target.exists() and not target.is_dir():
        raise TensorError(
            f"The source is a folder, so the target must be one, but {target} is a file."
        )
    table_folders.refuse_as_target(target)
    pairs = [(source / name, target / _mirrored(name)) for name in data]
    for path, count in Counter(path for _, path in pairs).items():
        if count > 1:
            raise TensorError(f"Two source files would both become {path}. Rename one.")
    _check_spellings([each for _, each in pairs])
    overlap.check_files(pairs, source)
    return Pairing(pairs, [*map(printable, others)], is_folder_job=True)


def _one_table(rows: FileRows, target: Location, names: Collection[str]) -> Pairing:
    """`names` are all the files in its folder."""
    if target.suffix not in SUFFIXES:
        raise TensorError(
            f"A folder of {'arrays' if rows.are_arrays else 'images'} becomes one file, so end "
            f"{target} in .parquet or .arrow."
        )
    read = rows.everything_read()
    overlap.check_files([(each, target) for each in read], rows if names else None)
    left = set(names) - set(map(rows.name_of, read))
    return Pairing([(rows, target)], [*map(printable, sorted(left))])


def _has_outputs(target: Location) -> bool:
    """A job that has run before has made its choice."""
    return target.is_dir() and any(name.endswith(".parquet") for name in target.walk())


def _holds(file: Location, columns: Collection[str], target: Location) -> bool:
    """Tell whether a folder of both data and images is meant for its data."""
    if target.suffix not in SUFFIXES or set(columns) != {"image"}:
        return True
    with open_source(file) as source:
        return "image" in source.schema.names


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

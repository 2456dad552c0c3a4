"""`scan_images`: a lazy frame of image files."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from arrowshape.columns import origins
from arrowshape.engine.polars_workarounds import conjuncts, in_callback
from arrowshape.engine.queries import wanted_rows
from arrowshape.io.filesystem.locations import PathLike, all_located
from arrowshape.io.readers.base import Budget
from arrowshape.io.readers.file_rows import FileRows, images_at
from arrowshape.io.readers.image_files import ImageFiles
from arrowshape.support import batching

_USUAL_FILES = 32
"""Few files go in a frame, since their bytes say little of their pixels."""
_ROOM_FOR_A_FILE, _ROOM_FOR_ALL = 1 << 20, 1 << 29


def scan_images(
    source: PathLike | Sequence[PathLike], *, beside: Sequence[str] = ()
) -> pl.LazyFrame:
    """Give a `LazyFrame` of `path` and `image`, the file's bytes, in order of path.

    It streams, and reads no file that a `head` or a filter on `path` drops. Files count as
    images by their suffix, in any case, whether or not `decode` reads their format. Hidden ones
    are passed over.

    Parameters
    ----------
    source
        A folder, with its subfolders; a glob, in which ``**`` is any depth; one file; or a list of
        those. A folder or a file may be a URI. A tar or zip archive is read as a folder, in its
        own order.
    beside
        Suffixes such as ``"cls"`` or ``"txt"``. For each, a binary column holds the file that has
        the image's stem, or null.
    """
    location = images_at(all_located(source, "source"), beside)
    schema = pl.Schema(ImageFiles(location).schema)
    return lazy_frame(partial(_frames, location, Path.cwd()), schema)


def lazy_frame(frames: Callable[..., Iterator[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    return register_io_source(partial(_until_exit, frames), schema=schema)


def _until_exit(
    frames: Callable[..., Iterator[pl.DataFrame]], *arguments: Any
) -> Iterator[pl.DataFrame]:
    """Make each frame as a callback, which the interpreter's exit waits for."""
    made = frames(*arguments)
    while True:
        with in_callback():
            if (frame := next(made, None)) is None:
                return
        yield frame


def _frames(
    location: FileRows,
    origin: Path,
    columns: list[str] | None,
    predicate: pl.Expr | None,
    most_rows: int | None,
    batch_size: int | None,
) -> Iterator[pl.DataFrame]:
    """Polars calls this with the query's projection, filter and limit."""
    source = ImageFiles(location, origin)
    conditions = [] if predicate is None else conjuncts(predicate)
    on_paths = [
        condition for condition in conditions if set(condition.meta.root_names()) <= {"path"}
    ]
    on_contents = [
        condition for condition in conditions if set(condition.meta.root_names()) - {"path"}
    ]
    columns = source.schema.names if columns is None else columns
    # Each of Polars' threads takes a frame. Together they should hold a model's next batches.
    wanted, threads = wanted_rows(), pl.thread_pool_size()
    rows = max(_USUAL_FILES, min(wanted, math.ceil(4 * wanted / threads)))
    nbytes = max(batching.HEAVY_BYTES, min(wanted * _ROOM_FOR_A_FILE, _ROOM_FOR_ALL // threads))

    for listing in source.listings():
        paths = pl.DataFrame(
            {"path": listing.paths[:most_rows]}, {"path": pl.String}
        ).with_row_index()
        paths = paths.filter(*on_paths) if on_paths else paths
        if set(columns) <= {"path"} and not on_contents:
            yield paths.select(columns) if columns else pl.DataFrame(height=len(paths))
        else:
            for batch in source.batches_of(listing, paths["index"], Budget(nbytes, nbytes // rows)):
                images = origins.noted(batch["image"], batch["path"].to_pylist())
                arrays = dict(zip(batch.schema.names, batch.columns, strict=True), image=images)
                frame = pl.DataFrame([pl.Series(*named) for named in arrays.items()])
                yield (frame.filter(*on_contents) if on_contents else frame).select(columns)
        if most_rows is not None and (most_rows := most_rows - len(listing.paths)) <= 0:
            return

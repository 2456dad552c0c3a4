"""`transform_file`: rewrite a file or a folder, one shard at a time."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from arrowshape.columns.chunks import TableJob
from arrowshape.errors import TensorError, prefixed, shown
from arrowshape.files import sinks
from arrowshape.files.sources import SUFFIXES, Format, Source, data_files, open_source, reading
from arrowshape.transforms.pipeline import Pipeline, steps_of
from arrowshape.transforms.plan import plan
from arrowshape.types.spec import row_bytes

PathLike = str | os.PathLike[str]

_RECEIPT = b"arrowshape.receipt"


def transform_file(
    source: PathLike,
    target: PathLike,
    pipelines: Mapping[str, Pipeline],
    *,
    overwrite: bool = False,
) -> None:
    """Rewrite a file, or a folder of files, with a pipeline applied to each named column.

    Memory stays bounded whatever the size. Other columns, row order and schema metadata pass
    through. Each output file appears whole or not at all, and a folder job that was
    interrupted does only what is missing when it is run again.

    Parameters
    ----------
    source
        Parquet, Arrow IPC (file or stream) or ``.npy``, or a folder of those. The array in a
        ``.npy`` file is the one column that `pipelines` names.
    target
        A file whose suffix gives its format, or a folder that will mirror `source`.
    pipelines
        A `Pipeline` for each column to transform.
    overwrite
        Replace files that exist.
    """
    for shard in shards_to_do(source, target, pipelines, overwrite=overwrite):
        shard.run()


@dataclass(frozen=True)
class Shard:
    """One file to write."""

    source: Path
    target: Path
    pipelines: Mapping[str, Pipeline]
    overwrite: bool

    def check(self) -> None:
        """Plan, so that a mistake in any shard shows before the first is written."""
        with open_source(self.source, next(iter(self.pipelines))) as source:
            self._jobs(source)
            self._format(source)

    def run(self, progress: Callable[[int], object] | None = None) -> None:
        receipt = self._receipt()
        with open_source(self.source, next(iter(self.pipelines))) as source:
            jobs, format = self._jobs(source), self._format(source)
            with reading():
                notes = {**source.notes(), _RECEIPT: receipt}
            batches = _transformed(source, jobs, progress)
            try:
                with sinks.atomically(self.target, overwrite=self.overwrite) as file:
                    sinks.write(
                        file,
                        format,
                        jobs[-1].schema,
                        batches,
                        notes,
                        source.compression,
                    )
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise TensorError(
                    f"It cannot be written as {format} ({error}). Choose another format; .arrows "
                    f"holds any column."
                ) from error

    def is_done(self) -> bool:
        """Tell whether the target was made from this very source by these very pipelines."""
        with suppress(TensorError), open_source(self.target) as target, reading():
            return target.notes().get(_RECEIPT) == self._receipt()
        return False

    def _receipt(self) -> bytes:
        status = self.source.stat()
        saved = sorted((column, pipeline.to_json()) for column, pipeline in self.pipelines.items())
        return (
            hashlib.sha256(repr((status.st_size, status.st_mtime_ns, saved)).encode())
            .hexdigest()
            .encode()
        )

    def _jobs(self, source: Source) -> list[TableJob]:
        jobs: list[TableJob] = []
        for column, pipeline in self.pipelines.items():
            schema = jobs[-1].schema if jobs else source.schema
            jobs.append(TableJob(schema, column, None, partial(plan, steps_of(pipeline))))
        return jobs

    def _format(self, source: Source) -> Format:
        suffix = self.target.suffix.lower()
        # Hugging Face names its streams .arrow, so the same suffix keeps the same format.
        format = source.format if suffix == self.source.suffix.lower() else SUFFIXES.get(suffix)
        if format is None or format == "npy":
            raise TensorError(
                f"{self.target} names no format that can be written. End it in .parquet, .arrow or "
                f".arrows."
            )
        return format


def shards_to_do(
    source: PathLike, target: PathLike, pipelines: Mapping[str, Pipeline], *, overwrite: bool
) -> list[Shard]:
    """Check a whole job, and list the files that it has yet to write."""
    if not isinstance(pipelines, Mapping) or not pipelines:
        raise TensorError(
            f"pipelines must map one or more column names to pipelines, but is {shown(pipelines)}."
        )
    source, target = _path(source, "source"), _path(target, "target")
    shards = [Shard(*pair, dict(pipelines), overwrite) for pair in _pairs(source, target)]
    for shard in shards:
        shard.check()
    if source.is_dir():
        # An interrupted job is resumed. A finished one is done again only with overwrite.
        missing = [shard for shard in shards if not shard.is_done()]
        shards = missing if missing or not overwrite else shards
    for shard in shards:
        if shard.target.is_dir():
            raise TensorError(f"{shard.target} is a folder. Name a file in it.")
        if shard.target.exists() and not overwrite:
            origin = ", and was not made by this job" if source.is_dir() else ""
            raise TensorError(f"{shard.target} exists{origin}. Pass overwrite to replace it.")
    return shards


def _path(value: PathLike, what: str) -> Path:
    if (
        not isinstance(value, str | os.PathLike)
        or "://" in os.fspath(value)
        or "\0" in os.fspath(value)
    ):
        raise TensorError(
            f"{what} must be a local path, not {shown(value)}. Mount or download remote storage."
        )
    return Path(value).expanduser().absolute()


def _pairs(source: Path, target: Path) -> list[tuple[Path, Path]]:
    real_source, real_target = source.resolve(), target.resolve()
    if real_target.is_relative_to(real_source) or (
        source.is_dir() and real_source.is_relative_to(real_target)
    ):
        raise TensorError(
            f"The target {target} overlaps the source {source}, which is never changed. Write "
            f"elsewhere."
        )
    if not source.is_dir():
        return [(source, target)]
    if target.exists() and not target.is_dir():
        raise TensorError(
            f"The source is a folder, so the target must be one, but {target} is a file."
        )
    pairs = []
    for file in data_files(source):
        mirrored = target / file.relative_to(source)
        pairs.append(
            (file, mirrored.with_suffix(".parquet") if file.suffix.lower() == ".npy" else mirrored)
        )
    for path, count in Counter(path for _, path in pairs).items():
        if count > 1:
            raise TensorError(f"Two source files would both become {path}. Rename one.")
    return pairs


def _transformed(
    source: Source, jobs: list[TableJob], progress: Callable[[int], object] | None
) -> Iterator[pa.RecordBatch]:
    output_bytes = sum(row_bytes(each.job.output.spec) for each in jobs)
    done = 0
    with reading():
        for batch in source.batches(output_bytes):
            with prefixed(f"In the batch from row {done}"):
                for job in jobs:
                    batch = job(batch)
            yield batch
            done += len(batch)
            if progress:
                progress(len(batch))

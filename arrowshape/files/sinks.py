"""Write batches to a file that appears whole or not at all."""

from __future__ import annotations

import glob
import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from arrowshape.errors import TensorError
from arrowshape.files.sources import BATCH_BYTES, Format

_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZO": "SNAPPY"}


def write(
    file: BinaryIO,
    format: Format,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    notes: Mapping[bytes, bytes],
    compression: str | None = None,
) -> None:
    """Write `notes` beside the schema's metadata, not in it, so that the schema passes through."""
    if format == "parquet":
        codec = _CODECS.get(compression or "", compression or "SNAPPY")
        with pq.ParquetWriter(file, schema, compression=codec) as writer:
            for group in _row_groups(batches):
                writer.write_table(pa.Table.from_batches(group, schema))
            writer.add_key_value_metadata(notes)
    elif format == "ipc file":
        options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
        with pa.ipc.new_file(file, schema, options=options, metadata=notes) as writer:
            for batch in batches:
                writer.write_batch(batch)
    else:
        with pa.ipc.new_stream(file, schema) as writer:
            rest = iter(batches)
            first = next(rest, None)
            empty = [pa.nulls(0, each.type) for each in schema]
            writer.write_batch(
                pa.record_batch(empty, schema=schema) if first is None else first,
                custom_metadata=notes,
            )
            for batch in rest:
                writer.write_batch(batch)


@contextmanager
def atomically(target: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Write under a hidden name in the target's folder, and rename once it is on disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".arrowshape-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"
    for leftover in target.parent.glob(f"{glob.escape(prefix)}*.tmp"):
        leftover.unlink(missing_ok=True)  # From a run that was killed.
    temporary = target.with_name(f"{prefix}{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not overwrite and target.exists():
            raise TensorError(
                f"{target} appeared while this job ran. Pass overwrite to replace it."
            )
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    """Join small batches, so that a crop or a source of tiny groups leaves no tiny groups."""
    group: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= BATCH_BYTES // 2:
            yield group
            group, size = [], 0
    if group:
        yield group

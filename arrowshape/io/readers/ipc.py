"""Arrow IPC files and streams."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from arrowshape.io.compaction import detached, own_bytes
from arrowshape.io.filesystem.locations import Location
from arrowshape.io.readers import ipc_headers
from arrowshape.io.readers.base import Budget, Format, Source

_HUGE_BATCH_BYTES = 1 << 25


class Ipc(Source):
    def __init__(self, location: Location, file: pa.NativeFile, format: Format) -> None:
        self.format, self._location, self._file = format, location, file
        self.schema = self._open(file).schema

    def _open(self, source: Any, columns: list[str] | None = None) -> Any:
        source = source if isinstance(source, pa.NativeFile) else pa.py_buffer(source)
        fields = [self.schema.get_field_index(name) for name in columns or ()]
        options = pa.ipc.IpcReadOptions(included_fields=fields)
        if self.format == "ipc file":
            return pa.ipc.open_file(source, options=options)
        if isinstance(source, pa.NativeFile):
            source.seek(0)
        return pa.ipc.open_stream(source, options=options)

    def rows(self) -> int:
        return sum(header.rows for header in self._headers)

    @cached_property
    def _headers(self) -> list[ipc_headers.Header]:
        read = ipc_headers.of_file if self.format == "ipc file" else ipc_headers.of_stream
        return [header for header in read(self._file) if header.kind == ipc_headers.RECORD_BATCH]

    @property
    def codec(self) -> str | None:
        return next((header.codec for header in self._headers), None)

    def is_cheap_to_start(self) -> bool:
        # Compressed, a small batch may be a huge one.
        return not self._has_huge_batches() and (not self.codec or self._headers[0].rows < 1 << 12)

    def _has_huge_batches(self) -> bool:
        return any(header.body_bytes > _HUGE_BATCH_BYTES for header in self._headers)

    def batches(self, budget: Budget, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        mapped, signature = self._mapped(), self._location.signature()
        reader = self._open(mapped or self._file, columns)
        is_file = self.format == "ipc file"
        # A stream's batch is read whole, and the columns that are wanted would keep all of it.
        must_copy = mapped is not None or (columns is not None and not is_file)
        checked: dict[int, Any] = {}
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            _validate(batch, checked)
            step = budget.rows(own_bytes(batch), len(batch))
            for start in range(0, len(batch), step):
                if step >= len(batch) and not must_copy:
                    yield batch
                else:
                    yield detached(batch.slice(start, step), copy=must_copy)
                if mapped is not None:
                    self._location.check_unchanged(signature)  # A shortened map would crash.
                    if hasattr(mmap, "MADV_DONTNEED"):
                        mapped.madvise(mmap.MADV_DONTNEED)

    def notes(self) -> Mapping[bytes, bytes]:
        if self.format == "ipc file":
            return dict(self._open(self._file).metadata or {})
        for _, metadata in self._open(
            self._mapped() or self._file
        ).iter_batches_with_custom_metadata():
            return dict(metadata or {})
        return {}

    def _mapped(self) -> Any:
        """Map only a file of huge batches, to copy them out in pieces: reading is safer."""
        if not self._location.is_local or not self._has_huge_batches():
            return None
        with Path(self._location.path).open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def starts_as_stream(file: pa.NativeFile) -> bool:
    """Streams from before Arrow 0.15 have no marker, so their first message is looked at."""
    if file.read(4) == ipc_headers.CONTINUATION:
        return True
    try:
        return next(ipc_headers.of_stream(file)).kind == ipc_headers.SCHEMA
    except (ValueError, StopIteration):
        return False


def _validate(batch: pa.RecordBatch, checked: dict[int, Any]) -> None:
    """Unlike Parquet's, this reader trusts the file's offsets. A dictionary is checked once."""
    for index, column in enumerate(batch.columns):
        if isinstance(column, pa.DictionaryArray):
            buffers = [buffer and buffer.address for buffer in column.dictionary.buffers()]
            if index in checked and checked[index][0] == (buffers, len(column.dictionary)):
                # This checks the indices alone.
                pa.DictionaryArray.from_arrays(column.indices, column.dictionary)
                continue
            checked[index] = (buffers, len(column.dictionary)), column.dictionary
        column.validate(full=True)

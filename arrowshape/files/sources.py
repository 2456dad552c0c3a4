"""Read Parquet, Arrow IPC and `.npy` files in batches that are sized in bytes."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from arrowshape.columns.ndarray import from_numpy
from arrowshape.errors import TensorError, prefixed
from arrowshape.types.value_types import WITHOUT_VIEWS

Format = Literal["parquet", "ipc file", "ipc stream", "npy"]

SUFFIXES: dict[str, Format] = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "ipc file",
    ".feather": "ipc file",
    ".ipc": "ipc file",
    ".arrows": "ipc stream",
    ".npy": "npy",
}
# Parquet's reader and writer each hold some twenty times a batch of bytes while they work.
BATCH_BYTES = 1 << 22

_PARQUET_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}


class Source:
    """An open file. Opening reads metadata alone."""

    format: Format
    schema: pa.Schema
    compression: str | None = None

    def rows(self) -> int:
        raise NotImplementedError

    def batches(
        self, output_row_bytes: int = 0, columns: list[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Read in order. Batches are small enough also at `output_row_bytes` a row."""
        raise NotImplementedError

    def notes(self) -> Mapping[bytes, bytes]:
        """Give the metadata that the file holds beside its schema's."""
        return {}


class _Parquet(Source):
    format = "parquet"

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        self._metadata = self._file.metadata
        self.schema = self._file.schema_arrow
        if self._metadata.num_row_groups and self._metadata.num_columns:
            self.compression = self._metadata.row_group(0).column(0).compression

    def rows(self) -> int:
        return int(self._metadata.num_rows)

    def batches(
        self, output_row_bytes: int = 0, columns: list[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        # One reader for each row group: a reader over many keeps what it has read.
        for index in range(self._metadata.num_row_groups):
            group = self._metadata.row_group(index)
            size = sum(self._decoded_bytes(group, column) for column in range(group.num_columns))
            step = _batch_rows(size, group.num_rows, output_row_bytes)
            yield from self._file.iter_batches(step, [index], columns, use_threads=False)

    def _decoded_bytes(self, group: Any, column: int) -> int:
        chunk, logical = group.column(column), self._metadata.schema.column(column).logical_type
        narrow = "bitWidth=8" in str(logical)
        width = 1 if narrow else _PARQUET_WIDTHS.get(chunk.physical_type, 8)
        return int(max(chunk.num_values * width, chunk.total_uncompressed_size))

    def notes(self) -> Mapping[bytes, bytes]:
        elsewhere = {b"ARROW:schema", *(self.schema.metadata or ())}
        footer = self._metadata.metadata or {}
        return {key: value for key, value in footer.items() if key not in elsewhere}


class _Mapped(Source):
    """A file that may be one huge batch. It is mapped, and pages are let go once read."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def _release(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)


class _Ipc(_Mapped):
    def __init__(self, path: Path, format: Format) -> None:
        super().__init__(path)
        self.format = format
        self.schema = self._open().schema

    def _open(self) -> Any:
        opener = pa.ipc.open_file if self.format == "ipc file" else pa.ipc.open_stream
        return opener(pa.py_buffer(self._map))

    def _stored(self) -> Iterator[pa.RecordBatch]:
        reader = self._open()
        if self.format == "ipc stream":
            yield from reader
        else:
            yield from map(reader.get_batch, range(reader.num_record_batches))

    def rows(self) -> int:
        total = 0
        for batch in self._stored():
            total += len(batch)
            self._release()
        return total

    def batches(
        self, output_row_bytes: int = 0, columns: list[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        for stored in self._stored():
            batch = stored if columns is None else stored.select(columns)
            batch.validate(full=True)  # Unlike Parquet's, this reader trusts the file's offsets.
            step = _batch_rows(batch.get_total_buffer_size(), len(batch), output_row_bytes)
            for start in range(0, len(batch), step):
                yield _compact(batch.slice(start, step)) if step < len(batch) else batch
                self._release()

    def notes(self) -> Mapping[bytes, bytes]:
        reader = self._open()
        if self.format == "ipc file":
            return dict(reader.metadata or {})
        for _, metadata in reader.iter_batches_with_custom_metadata():
            return dict(metadata or {})
        return {}


class _Npy(_Mapped):
    format = "npy"

    def __init__(self, path: Path, column: str) -> None:
        super().__init__(path)
        header = np.load(path, mmap_mode="r", allow_pickle=False)
        self._array: Any = np.ndarray(
            header.shape, header.dtype, self._map, header.offset, header.strides
        )
        self.schema = pa.schema(
            [(column, from_numpy(self._array[:0] if header.ndim else header).type)]
        )

    def rows(self) -> int:
        return len(self._array)

    def batches(
        self, output_row_bytes: int = 0, columns: list[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        step = _batch_rows(self._array.nbytes, len(self._array), output_row_bytes)
        for start in range(0, len(self._array), step):
            yield pa.record_batch(
                [from_numpy(self._array[start : start + step])], schema=self.schema
            )
            self._release()


@contextmanager
def open_source(path: Path, npy_column: str = "tensor") -> Iterator[Source]:
    """Open a file by what it holds, whatever its name. Errors within name the file."""
    with prefixed(str(path)):
        if not path.is_file():
            raise TensorError("There is no such file. Check the path.")
        with pa.OSFile(os.fspath(path)) as file:
            with reading():
                source = _recognise(path, file, npy_column)
            yield source


@contextmanager
def reading() -> Iterator[None]:
    """Blame the file for what its reader raises. Failures of the system stay as they are."""
    try:
        yield
    except (TensorError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, EOFError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise TensorError(
            f"The file cannot be read; it may be damaged or cut short ({error})."
        ) from error


def data_files(path: Path) -> list[Path]:
    """List a folder's data files at any depth, less hidden ones and markers such as _SUCCESS."""
    if not path.is_dir():
        return [path]
    files = sorted(
        Path(folder, name)
        for folder, _, names in os.walk(path, followlinks=True)
        for name in names
        if not any(
            part.startswith((".", "_")) and "=" not in part
            for part in Path(folder, name).relative_to(path).parts
        )
    )
    found = [file for file in files if file.suffix.lower() in SUFFIXES or _starts_as_data(file)]
    if not found:
        raise TensorError(
            f"{path} holds no file that ends in {', '.join(SUFFIXES)}. Check the path."
        )
    return found


def _starts_as_data(path: Path) -> bool:
    """Hive and Trino write shards without a suffix."""
    with path.open("rb") as file:
        return file.read(6).startswith((b"PAR1", b"ARROW1"))


def _recognise(path: Path, file: pa.NativeFile, npy_column: str) -> Source:
    magic = file.read(6)
    if magic.startswith(b"PAR1"):
        return _Parquet(file)
    if magic == b"ARROW1":
        return _Ipc(path, "ipc file")
    if magic.startswith(b"\xff\xff\xff\xff"):
        return _Ipc(path, "ipc stream")
    if magic == b"\x93NUMPY":
        return _Npy(path, npy_column)
    raise TensorError("It is not a Parquet, Arrow IPC or .npy file. Convert it to one of those.")


def _batch_rows(nbytes: int, rows: int, output_row_bytes: int) -> int:
    return max(1, BATCH_BYTES // max(1, nbytes // max(1, rows), output_row_bytes))


def _compact(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A slice of string views keeps all the strings, and would write them with every batch."""
    columns = [
        column.cast(WITHOUT_VIEWS[column.type]).cast(column.type)
        if isinstance(column, pa.StringViewArray | pa.BinaryViewArray)
        else column
        for column in batch.columns
    ]
    return pa.record_batch(columns, schema=batch.schema)

"""NumPy's `.npy` files, which are one column, and `.npz` archives, whose arrays are columns."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from arrowshape.columns.ndarray import from_numpy
from arrowshape.errors import TensorError, choices, prefixed, quoted
from arrowshape.io.filesystem.locations import Location
from arrowshape.io.readers.archives import whole_zip
from arrowshape.io.readers.base import Budget, Source, reading
from arrowshape.io.readers.file_rows import FileRows
from arrowshape.io.readers.image_files import path_text, read_file
from arrowshape.support import batching
from arrowshape.support.arrays import Array, DType
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import ARROW_TYPES


class _Array:
    """One array, read from its stream a few rows at a time. Nothing is ever unpickled."""

    def __init__(self, stream: IO[bytes], size: int, path: str | None = None) -> None:
        self._stream, self._path = stream, path
        version = np.lib.format.read_magic(stream)
        read = (
            np.lib.format.read_array_header_1_0
            if version == (1, 0)
            else np.lib.format.read_array_header_2_0
        )
        try:
            self.shape, self._is_fortran, self.dtype = read(stream)
        except (TypeError, RecursionError, MemoryError) as error:
            raise ValueError(f"its header does not parse: {error}") from error
        self._start = stream.tell()
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or (
            not self.dtype.hasobject and self._start + self.nbytes > size
        ):
            raise ValueError(f"it is too short for an array of {self.shape}")

    def arrow_type(self) -> pa.DataType:
        if not self.shape or self.dtype.kind in "OVc":
            what = f"values of the type {self.dtype}" if self.shape else "no axis for the rows"
            raise TensorError(
                f"Its array has {what}, which is not supported. Save rows of numbers or strings."
            )
        return _column(np.empty((0, *self.shape[1:]), self.dtype)).type

    def pieces(self, step: int) -> Iterator[pa.Array]:
        rows, *inner = self.shape
        self._stream.seek(self._start)
        is_column_major = self._is_fortran and inner
        whole = self._read(self.shape[::-1]).T if is_column_major and self._path is None else None
        for start in range(0, rows, step):
            if not is_column_major:
                yield _column(self._read((min(step, rows - start), *inner)))
            else:  # Each row is spread over the whole file. A map of it holds only what is touched.
                array = np.load(self._path or "", mmap_mode="r") if whole is None else whole
                yield _column(np.array(array[start : start + step], order="C"))

    def _read(self, shape: Sequence[int]) -> Array:
        data = self._stream.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(shape)


class _Arrays(Source):
    def __init__(self, arrays: dict[str, _Array]) -> None:
        self._arrays = arrays
        self.schema = pa.schema([(name, array.arrow_type()) for name, array in arrays.items()])

    def rows(self) -> int:
        return max((int(array.shape[0]) for array in self._arrays.values()), default=0)

    def batches(self, budget: Budget, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        arrays = {name: self._arrays[name] for name in columns or self._arrays}
        step = budget.rows(sum(array.nbytes for array in arrays.values()), self.rows())
        for pieces in zip(*(array.pieces(step) for array in arrays.values()), strict=True):
            yield pa.record_batch(list(pieces), names=list(arrays))


class Npy(_Arrays):
    format = "npy"

    def __init__(self, location: Location, file: pa.NativeFile, column: str) -> None:
        super().__init__(
            {column: _Array(file, file.size(), location.path if location.is_local else None)}
        )


class Npz(_Arrays):
    format = "npz"

    def __init__(self, file: pa.NativeFile, columns: Sequence[str]) -> None:
        """Only arrays with as many rows as the first of `columns` can be in its table."""
        archive, arrays, left = whole_zip(file), {}, []
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            try:
                with prefixed(f"The array {quoted(name)}"):
                    if name == member.filename or member.flag_bits & 1:
                        raise TensorError("It is not a plain .npy array.")
                    array = _Array(archive.open(member), member.file_size)
                    array.arrow_type()
                arrays[name] = array
            except TensorError:
                if name in columns:
                    raise
                left.append(name)
        if columns and columns[0] not in arrays:
            raise TensorError(
                f"There is no array {quoted(columns[0])}. {choices(columns[0], arrays)}"
            )
        self.lengths = {name: int(array.shape[0]) for name, array in arrays.items()}
        if columns:
            left += [
                name for name, rows in self.lengths.items() if rows != self.lengths[columns[0]]
            ]
        if name := min(set(columns) & set(left), default=""):
            raise TensorError(
                f"{quoted(name)} and {quoted(columns[0])} differ in length. Write each to a file "
                "of its own."
            )
        self.left_behind = [f"the array {quoted(name)}" for name in left]
        super().__init__({name: array for name, array in arrays.items() if name not in left})


class ArrayFiles(Source):
    """A row for each `.npy` file. The sizes in which the files differ are variable."""

    format = "npy"

    def __init__(self, location: FileRows, column: str) -> None:
        self._files = location.files
        headers = [*map(self._header, self._files)]
        first_dtype, first_shape = headers[0]
        for file, (dtype, shape) in zip(self._files, headers, strict=True):
            if dtype != first_dtype or len(shape) != len(first_shape) or dtype not in ARROW_TYPES:
                raise TensorError(
                    f"Each file must hold numbers of one type, with as many axes as the others, "
                    f"but {file} holds {dtype} of {shape}. Convert it, or move it away."
                )
        sizes = [set(sizes) for sizes in zip(*(shape for _, shape in headers), strict=True)]
        self._spec = TensorSpec(
            first_dtype, [size.pop() or None if len(size) == 1 else None for size in sizes]
        )
        self._row_bytes = np.array([math.prod(shape) * dtype.itemsize for dtype, shape in headers])
        self.schema = pa.schema({"path": pa.large_string(), column: self._spec.to_arrow()})

    def rows(self) -> int:
        return len(self._files)

    def label(self, row: int) -> str:
        return repr(path_text(self._files[row]))

    def batches(self, budget: Budget, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        for batch in self.batches_of(np.arange(len(self._files)), budget):
            yield batch if columns is None else batch.select(columns)

    def batches_of(self, indices: Array, budget: Budget) -> Iterator[pa.RecordBatch]:
        widths = np.maximum(self._row_bytes[indices], budget.row_bytes)
        for start, stop in batching.cuts(len(widths), widths, budget.nbytes):
            files = [self._files[index] for index in indices[start:stop]]
            arrays = [np.load(io.BytesIO(read_file(file))) for file in files]
            values = [[*map(path_text, files)], from_numpy(arrays, spec=self._spec)]
            yield pa.record_batch(values, schema=self.schema)

    def _header(self, file: Location) -> tuple[DType, tuple[int, ...]]:
        with prefixed(str(file)), file.open() as stream, reading():
            array = _Array(stream, stream.size())
        return array.dtype.newbyteorder("="), array.shape


def _column(array: Array) -> pa.Array:
    if array.ndim > 1:
        return from_numpy(array)
    if (kind := array.dtype.kind) in "SU":  # pyarrow would end each at its first zero.
        return pa.array(array.tolist(), pa.binary() if kind == "S" else pa.string())
    dtype = array.dtype.newbyteorder("=")
    if kind in "mM":  # pyarrow knows few units, and passes over a multiple such as 15s.
        unit, _ = np.datetime_data(dtype)
        if unit in ("ps", "fs", "as", "generic") or (kind == "m" and unit in "YM"):
            raise TensorError(f"Its array has times in the unit {unit}. Save them in s or ns.")
        if kind == "M" and unit in "YMWD":
            unit = "D"
        elif not unit.endswith("s"):
            unit = "s"
        dtype = np.dtype(f"{kind}8[{unit}]")
    return pa.array(array.astype(dtype, copy=False))

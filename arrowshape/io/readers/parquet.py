"""Parquet files.

pyarrow counts a batch in rows, and a row of a tensor column can be megabytes. So each row group's
size is estimated from the footer, and gives the number of rows in its batches.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from arrowshape.columns import flat
from arrowshape.errors import TensorError, quoted
from arrowshape.io.readers.base import Budget, Source
from arrowshape.support.arrays import Array

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}


class Parquet(Source):
    format = "parquet"

    def __init__(self, file: pa.NativeFile, timestamp_unit: str = "ns") -> None:
        """`timestamp_unit` is for INT96 columns, which name none. `prepare` can choose it."""
        self._source, self.timestamp_unit = file, timestamp_unit
        self._file = self._open(coerce_int96_timestamp_unit=timestamp_unit)
        self.metadata = self._file.metadata
        self.schema = self._file.schema_arrow
        self.leaves = [
            self.metadata.schema.column(index) for index in range(self.metadata.num_columns)
        ]
        self._widths = [
            1
            if "bitWidth=8" in str(leaf.logical_type)
            else _WIDTHS.get(leaf.physical_type, leaf.length or 8)
            for leaf in self.leaves
        ]

    def _open(self, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(
            self._source,
            pre_buffer=False,
            buffer_size=1 << 20,
            page_checksum_verification=True,
            **options,
        )

    def rows(self) -> int:
        return int(self.metadata.num_rows)

    def row_bytes(self) -> int:
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)

    @cached_property
    def sorting(self) -> tuple[pq.SortingColumn, ...]:
        """The order that every row group claims to be in."""
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        first, *others = [group.sorting_columns for group in groups] or [()]
        return tuple(first) if all(other == first for other in others) else ()

    def batches(self, budget: Budget, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        for index in range(self.metadata.num_row_groups):
            yield from self._group(index, budget, columns)

    def runs(self, budget: Budget, columns: list[str] | None) -> Iterable[Iterator[pa.RecordBatch]]:
        if not self.sorting:
            return super().runs(budget, columns)
        return (
            self._group(index, budget, columns) for index in range(self.metadata.num_row_groups)
        )

    def notes(self) -> Mapping[bytes, bytes]:
        elsewhere = {b"ARROW:schema", *(self.schema.metadata or ())}
        footer = self.metadata.metadata or {}
        return {key: value for key, value in footer.items() if key not in elsewhere}

    def prepare(self, keys: Sequence[str] | None, *, prefers_microseconds: bool = False) -> None:
        """Choose a unit for INT96 timestamps. Nanoseconds wrap outside 1677 to 2262."""
        paths = [leaf.path for leaf in self.leaves if leaf.physical_type == "INT96"]
        paths = [path for path in paths if _is_among(path, keys)]
        if not paths:
            return
        in_microseconds = self._open(coerce_int96_timestamp_unit="us")
        out_of_range, with_nanoseconds = [], []
        for path in paths:
            readers = (
                reader.iter_batches(columns=[path]) for reader in (self._file, in_microseconds)
            )
            for batches in zip(*readers, strict=True):
                nanos, micros = (_timestamps(batch.column(0)) for batch in batches)
                if (np.abs(micros) >= np.iinfo(np.int64).max // 1000).any():
                    out_of_range.append(path)
                if (nanos != micros * 1000).any():
                    with_nanoseconds.append(path)
        if out_of_range and with_nanoseconds:
            raise TensorError(
                f"The column {quoted(out_of_range[0])} has timestamps outside 1677 to 2262, and "
                f"{quoted(with_nanoseconds[0])} has nanoseconds, so no one unit keeps both. "
                "Round them to microseconds first."
            )
        if out_of_range or (prefers_microseconds and not with_nanoseconds):
            self._file = in_microseconds
            self.schema = in_microseconds.schema_arrow
            self.timestamp_unit = "us"

    def _group(
        self, index: int, budget: Budget, columns: list[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        # One reader for each row group: a reader over many keeps what it has read.
        group = self.metadata.row_group(index)
        size = sum(
            max(chunk.num_values * width, chunk.total_uncompressed_size)
            for chunk, width in zip(
                map(group.column, range(group.num_columns)), self._widths, strict=True
            )
            if _is_among(chunk.path_in_schema, columns)
        )
        batch_rows = budget.rows(size, group.num_rows)
        schema = pa.schema(
            [field for field in self.schema if columns is None or field.name in columns],
            self.schema.metadata,
        )
        names = schema.names
        # The reader would copy a column's dictionary into every batch, so those are read whole.
        dictionary_names = [field.name for field in schema if pa.types.is_dictionary(field.type)]
        can_read_apart = len(dictionary_names) < len(names) == len(set(names)) and not any(
            "." in name for name in names
        )
        if batch_rows >= group.num_rows or not (dictionary_names and can_read_apart):
            yield from self._read(index, batch_rows, columns)
            return
        dictionary_columns = self._file.read_row_group(index, dictionary_names, use_threads=False)
        done = 0
        rest = [name for name in names if name not in dictionary_names]
        for batch in self._read(index, batch_rows, rest):
            arrays = [
                dictionary_columns[name].slice(done, len(batch))
                if name in dictionary_names
                else batch[name]
                for name in names
            ]
            yield from pa.Table.from_arrays(arrays, schema=schema).to_batches()
            done += len(batch)

    def _read(
        self, index: int, batch_rows: int, columns: list[str] | None
    ) -> Iterator[pa.RecordBatch]:
        left = self.metadata.row_group(index).num_rows
        reader = self._file.iter_batches(batch_rows, [index], columns, use_threads=False)
        for batch in reader:
            if not (left := left - len(batch)):
                reader.close()  # For one huge row of lists, it holds ten times the row.
            yield batch


def _is_among(path: str, keys: Sequence[str] | None) -> bool:
    """Tell whether a leaf may belong to the same top-level column as one of the keys."""
    return keys is None or any(path.partition(".")[0] == key.partition(".")[0] for key in keys)


def _timestamps(array: pa.Array) -> Array:
    """Give the counts in a column's one leaf, however it is nested."""
    while array.type.num_fields:
        if pa.types.is_struct(array.type):
            array = array.flatten()[0]
        else:
            array = array.values if pa.types.is_map(array.type) else array.flatten()
    return flat.numbers(array.drop_null().view(pa.int64()))

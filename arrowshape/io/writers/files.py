"""Write tables as Parquet or Arrow IPC."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from arrowshape.io.compaction import recast, retyped, with_used_dictionaries, without_view_types
from arrowshape.io.readers.base import Format, Source
from arrowshape.io.readers.ipc import Ipc
from arrowshape.io.writers import parquet_options, spark
from arrowshape.io.writers.column_work import ColumnWork

RECEIPT_KEYS = b"arrowshape.receipt", b"arrowshape.receipt.stamp"
"""Each has a value of 64 hexadecimal digits."""
Receipt = Callable[[], Mapping[bytes, bytes]] | None
"""It takes time to make, so it is asked for as late as the format allows."""


class Sink:
    """Writes one file. The constructor checks that the schema can be written in the format."""

    def __init__(self, format: Format, source: Source, work: ColumnWork) -> None:
        self._format, schema, written = format, work.schema, work.written
        self.schema = spark.mended(schema, written)
        self._notes = spark.mended_notes(source.notes(), schema, written)
        for key in RECEIPT_KEYS:  # The source may be another job's output.
            self._notes.pop(key, None)
        if format == "parquet":
            self.schema = pa.schema(
                [field.with_type(_for_parquet(field.type)) for field in self.schema],
                self.schema.metadata,
            )
            self._options = parquet_options.chosen(self.schema, source, work)
        else:
            codec = source.codec if isinstance(source, Ipc) else None
            options = pa.ipc.IpcWriteOptions(
                compression=codec, emit_dictionary_deltas=format == "ipc file", allow_64bit=True
            )
            self._options = {"options": options}
            parquet_options.check_for_ipc(source, work)

    def write(self, file: IO[bytes], groups: Iterable[pa.Table], receipt: Receipt) -> None:
        """Write the receipt beside the schema's metadata, so that the schema passes through."""
        if self._format == "parquet":
            self._parquet(file, groups, receipt)
            return
        batches = (batch for group in groups for batch in group.to_batches())
        if self._format == "ipc file":
            filler = _ReceiptFiller(file)
            notes = self._notes | (filler.blanks if receipt else {})
            with pa.ipc.new_file(filler, self.schema, metadata=notes, **self._options) as writer:
                for batch in batches:
                    writer.write_batch(batch)
                filler.values = receipt() if receipt else {}
            return
        notes = self._noted(receipt)
        with pa.ipc.new_stream(file, self.schema, **self._options) as writer:
            empty = pa.record_batch(
                [pa.nulls(0, field.type) for field in self.schema], schema=self.schema
            )
            writer.write_batch(next(batches, empty), custom_metadata=notes)
            for batch in batches:
                writer.write_batch(batch)

    def _noted(self, receipt: Receipt) -> dict[bytes, bytes]:
        return {**self._notes, **(receipt() if receipt else {})}

    def _parquet(self, file: IO[bytes], groups: Iterable[pa.Table], receipt: Receipt) -> None:
        with pq.ParquetWriter(file, self.schema, **self._options) as writer:
            is_first = True
            for group in groups:
                if not group.schema.equals(self.schema):
                    columns = map(_cast, group.columns, self.schema.types)
                    group = pa.Table.from_arrays(list(columns), schema=self.schema)
                # The first row group keeps every category, in its order.
                writer.write_table(group if is_first else with_used_dictionaries(group))
                is_first = False
                del group  # Or it would stay while the next is read.
            writer.add_key_value_metadata(self._noted(receipt))


class _ReceiptFiller:
    """A file that swaps placeholders for the receipt, as the footer is written through it.

    pyarrow wants an IPC footer's metadata before the first batch, when the receipt is not ready.
    """

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.blanks = {key: secrets.token_hex(32).encode() for key in RECEIPT_KEYS}
        self.values: Mapping[bytes, bytes] = {}

    def write(self, data: bytes) -> int:
        for key, blank in self.blanks.items() if self.values else ():
            data = bytes(data).replace(blank, self.values.get(key, b"0" * len(blank)))
        return self._file.write(data)


def _for_parquet(kind: pa.DataType) -> pa.DataType:
    """The writer takes no views within another type, which is where Polars has them."""
    return (
        retyped(kind, without_view_types)
        if kind.num_fields or pa.types.is_dictionary(kind)
        else kind
    )


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    return pa.chunked_array([recast(chunk, kind) for chunk in column.chunks], kind)

"""The headers of Arrow IPC messages alone. pyarrow would read and decompress their bodies too."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

SCHEMA, RECORD_BATCH = 1, 3
CONTINUATION = b"\xff\xff\xff\xff"

_CODECS = {0: "lz4", 1: "zstd"}
_BLOCK_BYTES = 24
_AFTER_FOOTER = len(b"size" + b"ARROW1")


class Header(NamedTuple):
    kind: int
    body_bytes: int
    rows: int
    codec: str | None


class _Flatbuffer:
    """Fields go by their numbers in Arrow's Message.fbs and File.fbs. An absent one is 0."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.root = self.read("I", 0)

    def read(self, code: str, position: int) -> int:
        try:
            return int(struct.unpack_from(f"<{code}", self._data, position)[0])
        except struct.error:
            raise ValueError("a message's header is not one") from None

    def scalar(self, table: int, field: int, code: str) -> int:
        return (position := self._place(table, field)) and self.read(code, position)

    def child(self, table: int, field: int) -> int:
        return (position := self._place(table, field)) and position + self.read("I", position)

    def _place(self, table: int, field: int) -> int:
        vtable, slot = table - self.read("i", table), 4 + 2 * field
        offset = self.read("H", vtable + slot) if slot < self.read("H", vtable) else 0
        return offset and table + offset


def of_stream(file: pa.NativeFile, position: int = 0) -> Iterator[Header]:
    while position < file.size():
        file.seek(position)
        prefix = file.read(8)
        skipped = 8 if prefix.startswith(CONTINUATION) else 4
        length = int.from_bytes(prefix[skipped - 4 : skipped], "little")
        if length == 0 and len(prefix) >= skipped:
            return
        header = _header(_Flatbuffer(_bytes(file, position + skipped, length)))
        position += skipped + length + header.body_bytes
        if header.body_bytes < 0 or position > file.size():
            raise ValueError("a message runs past the end of the file")
        yield header


def of_file(file: pa.NativeFile) -> Iterator[Header]:
    """Give the record batches that a file's footer lists."""
    end = file.size() - _AFTER_FOOTER
    length = int.from_bytes(_bytes(file, end, 4), "little")
    footer = _Flatbuffer(_bytes(file, end - length, length))
    blocks = footer.child(footer.root, 3)
    for index in range(blocks and footer.read("I", blocks)):
        yield from islice(of_stream(file, footer.read("q", blocks + 4 + index * _BLOCK_BYTES)), 1)


def _bytes(file: pa.NativeFile, start: int, count: int) -> bytes:
    if start < 0 or start + count > file.size():
        raise ValueError("a message runs past the end of the file")
    file.seek(start)
    return bytes(file.read(count))


def _header(message: _Flatbuffer) -> Header:
    kind, body_bytes = message.scalar(message.root, 1, "B"), message.scalar(message.root, 3, "q")
    if kind != RECORD_BATCH:
        return Header(kind, body_bytes, 0, None)
    batch = message.child(message.root, 2)
    compression = message.child(batch, 3)
    codec = _CODECS.get(message.scalar(compression, 0, "B")) if compression else None
    return Header(kind, body_bytes, message.scalar(batch, 0, "q"), codec)

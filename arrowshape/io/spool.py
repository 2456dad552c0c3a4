"""Rows that wait on this machine's disk, to be read again in order or by their positions."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.io.compaction import own_bytes
from arrowshape.support.arrays import Array

_BLOCK_BYTES = 1 << 22


class Spool:
    """The last block stays in memory, so a few rows never reach the disk.

    Each block is an IPC stream of its own, since a column's dictionary may differ among them.
    """

    def __init__(self, folder: Path, tables: Iterable[pa.Table] = ()) -> None:
        self._path = str(folder / f"{uuid.uuid4().hex}.arrows")
        self._offsets = [0]
        """Where each block starts in the file, and then the file's size."""
        self._first_rows = [0]
        self._last_block: list[pa.Table] = []
        self._last_block_bytes = self._rows = 0
        for table in tables:
            self.append(table)

    def __len__(self) -> int:
        return self._rows

    @property
    def nbytes(self) -> int:
        return self._offsets[-1] + self._last_block_bytes

    def append(self, table: pa.Table) -> None:
        for batch in filter(len, table.to_batches()):
            rows = pa.Table.from_batches([batch], table.schema)
            if (nbytes := own_bytes(rows)) >= _BLOCK_BYTES:
                self.flush()  # A block of one batch is written without being joined first.
            self._last_block.append(rows)
            self._last_block_bytes += nbytes
            self._rows += len(rows)
            if self._last_block_bytes >= _BLOCK_BYTES:
                self.flush()

    def flush(self) -> None:
        """Free the memory that the last block takes."""
        if not self._last_block:
            return
        block = self._joined_last_block()
        with pa.OSFile(self._path, "ab") as file, pa.ipc.new_stream(file, block.schema) as writer:
            writer.write_table(block)
        self._offsets.append(Path(self._path).stat().st_size)
        self._first_rows.append(self._rows)
        self._last_block, self._last_block_bytes = [], 0

    def __iter__(self) -> Iterator[pa.Table]:
        for offset in self._offsets[:-1]:
            yield self._mapped(offset)
        yield from self._last_block

    def take(self, positions: Array) -> pa.Table:
        """Give the rows at these positions, of which there must be at least one."""
        order = np.argsort(positions, kind="stable")
        ordered = positions[order]
        bounds = [*np.searchsorted(ordered, self._first_rows), len(ordered)]
        parts = []
        for number in np.flatnonzero(np.diff(bounds)):
            is_written = number < len(self._offsets) - 1
            block = self._mapped(self._offsets[number]) if is_written else self._joined_last_block()
            within = ordered[bounds[number] : bounds[number + 1]] - self._first_rows[number]
            parts.append(taken(block, within))
        return in_original_order(pa.concat_tables(parts), order)

    def _joined_last_block(self) -> pa.Table:
        """`take` would join a table's chunks again for each call."""
        self._last_block = [pa.concat_tables(self._last_block).combine_chunks()]
        return self._last_block[0]

    def _mapped(self, offset: int) -> pa.Table:
        # The map ends with the table, so the pages that were touched do not add up in memory.
        with pa.memory_map(self._path) as file:
            file.seek(offset)
            return pa.ipc.open_stream(file).read_all()


def in_original_order(rows: pa.Table, order: Array) -> pa.Table:
    """Undo a permutation: row `n` of `rows` belongs at the position `order[n]`."""
    inverse = np.empty(len(order), np.int64)
    inverse[order] = np.arange(len(order))
    return taken(rows, inverse)


def taken(rows: pa.Table, positions: Array) -> pa.Table:
    """Do as `take`, but copy nothing for a range of rows in their order."""
    if len(positions) and (np.diff(positions) == 1).all():
        return rows.slice(positions[0], len(positions))
    return rows.take(flat.from_numbers(np.ascontiguousarray(positions)))


def filtered(table: pa.Table, mask: Array) -> pa.Table:
    return table if mask.all() else table.filter(flat.from_numbers(mask))

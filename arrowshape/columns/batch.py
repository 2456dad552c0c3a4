"""A batch is rows of one size, ragged rows, or several of those side by side.

Every operation in the engine takes a batch and gives one. `Rows` have one size, `Ragged` rows each
have a shape of their own, and `Fields` are the parts of a struct. All three can drop their null
rows with `kept` and put them back with `spread`, so most operations never see a null row.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import TypeAlias, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from arrowshape.columns import flat
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.rows import Rows
from arrowshape.support.arrays import Array


class Fields:
    """The fields of a struct, in its order. A row is null if any of its fields is."""

    __slots__ = ("parts",)

    def __init__(self, parts: Parts) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return len(self.parts[0])

    @property
    def has_null_rows(self) -> bool:
        return any(part.has_null_rows for part in self.parts)

    @property
    def has_null_values(self) -> bool:
        return any(part.has_null_values for part in self.parts)

    def valid(self) -> NDArray[np.bool_]:
        return np.asarray(np.logical_and.reduce([part.valid() for part in self.parts]))

    def slice(self, start: int, count: int) -> Fields:
        return Fields([part.slice(start, count) for part in self.parts])

    def kept(self, rows: NDArray[np.bool_]) -> Fields:
        return Fields([part.kept(rows) for part in self.parts])

    def spread(self, valid: NDArray[np.bool_]) -> Fields:
        return Fields([part.spread(valid) for part in self.parts])


Tensors: TypeAlias = Rows | Ragged
Parts: TypeAlias = Sequence[Tensors]
"""The fields of a struct, or the one part of any other column."""
Batch: TypeAlias = Tensors | Fields


def fixed(batch: Batch) -> Rows:
    assert isinstance(batch, Rows), "the plan gave this column fixed sizes"
    return batch


def ragged(batch: Batch) -> Ragged:
    assert isinstance(batch, Ragged), "the plan gave this column variable sizes"
    return batch


def joined(batches: Sequence[Batch]) -> Batch:
    """Join batches of one kind."""
    if len(batches) == 1:
        return batches[0]
    if any(batch.has_null_rows for batch in batches):
        valid_rows = [batch.valid() for batch in batches]
        not_null = [batch.kept(valid) for batch, valid in zip(batches, valid_rows, strict=True)]
        return joined(not_null).spread(np.concatenate(valid_rows))
    columns = zip(*(batch.parts for batch in batches), strict=True)
    parts = [_concatenated(column) for column in columns]
    return Fields(parts) if isinstance(batches[0], Fields) else parts[0]


def repeated(batch: Batch, count: int) -> Batch:
    """Make `count` rows of a batch that has that many, or one."""
    if len(batch) == count:
        return batch
    if isinstance(batch, Fields):
        return Fields([cast(Tensors, repeated(part, count)) for part in batch.parts])
    first = np.zeros(count, np.int64)
    if isinstance(batch, Rows):
        return Rows.of(batch.to_lists().take(first))
    values = flat.large_lists(batch.values, batch.offsets, None).take(first).flatten()
    return Ragged(values, batch.shapes[first], batch.valid()[first])


def replaced(batch: Tensors, mask: NDArray[np.bool_], rows: Tensors) -> Tensors:
    """Put `rows`, which hold numbers and are not null, where `mask` is true."""
    valid = batch.valid() | mask
    if isinstance(batch, Ragged):
        both = [
            flat.large_lists(column.values, column.offsets, None)
            for column in (batch, ragged(rows))
        ]
        order = np.where(mask, len(batch) + np.cumsum(mask) - 1, np.arange(len(batch)))
        shapes = np.concatenate([batch.shapes, ragged(rows).shapes])[order]
        return Ragged(pa.concat_arrays(both).take(order).flatten(), shapes, valid)

    def merged(own: Array, other: Array) -> Array:
        result = own.copy()
        result.reshape(len(mask), -1)[mask] = other.reshape(-1, fixed(batch).size)
        return result

    slots = None
    if batch.has_null_elements() or rows.has_null_values:
        slots = flat.pack(merged(flat.valid(batch.values), flat.valid(rows.values)))
    values = flat.from_numbers(merged(batch.numbers(), rows.numbers()), slots)
    return Rows(values, batch.size, None if valid.all() else flat.pack(valid))


def _concatenated(parts: Parts) -> Tensors:
    values = pa.concat_arrays([part.values for part in parts])
    if isinstance(parts[0], Rows):
        return Rows(values, parts[0].size)
    return Ragged(values, np.concatenate([ragged(part).shapes for part in parts]))


class Chunks:
    """The batches of one column, whose rows are counted across all of them."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self._batches = batches
        self.starts = [0, *accumulate(map(len, batches))]

    def __len__(self) -> int:
        return self.starts[-1]

    def take(self, start: int, stop: int) -> Batch:
        """This copies only where the range crosses the end of a chunk."""
        if len(self._batches) == 1 and stop - start == len(self):
            return self._batches[0]
        return joined([piece for _, piece in self.pieces(start, stop)])

    def pieces(self, start: int, stop: int) -> Iterator[tuple[slice, Batch]]:
        """Give a range of rows, as the part of it that lies in each batch."""
        while start < stop:
            index = bisect_right(self.starts, start) - 1
            end = min(stop, self.starts[index + 1])
            yield (
                slice(start, end),
                self._batches[index].slice(start - self.starts[index], end - start),
            )
            start = end


def side_by_side(columns: Sequence[Sequence[Batch]]) -> list[Fields]:
    """Zip columns of one length, cutting wherever one of them starts a chunk."""
    chunked = [Chunks(column) for column in columns]
    cuts = sorted({start for column in chunked for start in column.starts})
    return [
        Fields(
            [
                part
                for column in chunked
                for _, piece in column.pieces(*span)
                for part in piece.parts
            ]
        )
        for span in pairwise(cuts)
    ]


def variable_sizes(parts: Parts) -> Array | None:
    """Count each row's values in the parts that are ragged, if any is."""
    sizes = [np.diff(part.offsets) for part in parts if isinstance(part, Ragged)]
    return reduce(np.add, sizes) if sizes else None

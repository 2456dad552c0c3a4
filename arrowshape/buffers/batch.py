"""A batch is rows of one size, ragged rows, or several of those side by side."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from arrowshape.buffers.ragged import Ragged
from arrowshape.buffers.rows import Rows


class Fields:
    """The fields of a struct, in its order. A row is null if any of its fields is."""

    __slots__ = ("parts",)

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts = parts

    @classmethod
    def joined(cls, batches: Sequence[Fields]) -> Fields:
        return cls([joined(each) for each in zip(*(one.parts for one in batches), strict=True)])

    def __len__(self) -> int:
        return len(self.parts[0])

    @property
    def has_null_rows(self) -> bool:
        return any(part.has_null_rows for part in self.parts)

    def valid(self) -> NDArray[np.bool_]:
        return np.asarray(np.logical_and.reduce([part.valid() for part in self.parts]))

    def slice(self, start: int, count: int) -> Fields:
        return Fields([part.slice(start, count) for part in self.parts])

    def kept(self, rows: NDArray[np.bool_]) -> Fields:
        return Fields([part.kept(rows) for part in self.parts])

    def spread(self, valid: NDArray[np.bool_]) -> Fields:
        return Fields([part.spread(valid) for part in self.parts])


Batch: TypeAlias = Rows | Ragged | Fields


def joined(batches: Sequence[Any]) -> Any:
    """Join batches of one kind that have no null rows."""
    return batches[0] if len(batches) == 1 else type(batches[0]).joined(batches)


def side_by_side(columns: Sequence[Sequence[Any]]) -> list[Fields]:
    """Zip columns of one length, cutting wherever one of them starts a chunk."""
    starts = [[0, *accumulate(map(len, chunks))] for chunks in columns]

    def piece(chunks: Sequence[Any], own: list[int], start: int, stop: int) -> Any:
        at = bisect_right(own, start) - 1
        return chunks[at].slice(start - own[at], stop - start)

    return [
        Fields([piece(chunks, own, *span) for chunks, own in zip(columns, starts, strict=True)])
        for span in pairwise(sorted({start for own in starts for start in own}))
    ]

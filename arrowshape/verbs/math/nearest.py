"""`nearest`: each row's best matches among items in memory."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast

import numpy as np
import polars as pl
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.batch import Chunks, Parts, fixed
from arrowshape.columns.chunks import Column, read_chunks
from arrowshape.columns.ndarray import from_numpy
from arrowshape.columns.results import numbers_of
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.lists import Lists
from arrowshape.engine.columns import operand_type
from arrowshape.engine.flow import Flow
from arrowshape.engine.ops import Op, Out
from arrowshape.errors import TensorError, prefixed, quoted
from arrowshape.kernels import blas
from arrowshape.kernels.neighbours import Matches, best_of, nearest_among
from arrowshape.kernels.vectors import Measure, adding_type
from arrowshape.support import batching, cpus, parsing, threads
from arrowshape.support.arrays import Array
from arrowshape.types.shapes import could_match
from arrowshape.types.value_types import ARROW_TYPES, NUMPY_TYPES
from arrowshape.verbs.alignment import check_same_axis
from arrowshape.verbs.arguments import Listed, Positive
from arrowshape.verbs.declaring import verb_with
from arrowshape.verbs.layout.shapes import read_with_shape
from arrowshape.verbs.math.ranking import Entries
from arrowshape.verbs.operands import Constant

_MEASURES: dict[str, Measure] = {"cosine": "cosine", "dot": "dot", "distance": "differences"}
_LEAST_QUERIES, _MOST_QUERIES = 128, 1024
_MOST_MATCHES = 1 << 18
"""Queries go together until they fill a tile, or would hold this many matches."""


@dataclass(frozen=True, eq=False, repr=False)
class InMemory:
    """A column that is an argument. It is shared, and never copied."""

    column: Column

    @property
    def nbytes(self) -> int:
        return 1 << 30  # So that no plan outlives the step that holds it.

    def saved(self) -> Column:
        return self.column

    def digest(self) -> str:
        return hashlib.sha256(pickle.dumps(pl.Series(self.column).rechunk().to_arrow())).hexdigest()

    def __repr__(self) -> str:
        return f"<{len(self.column):,} rows>"


def _items(value: Any, what: str) -> InMemory:
    if isinstance(value, InMemory):
        return value
    if isinstance(value, list | tuple | np.ndarray):
        matrix = value if isinstance(value, np.ndarray) else Constant.of(value, what).values
        value = from_numpy(matrix) if matrix.ndim == 2 else value
    if not isinstance(value, Column):
        raise TensorError(
            f"{what} must be a Series or a pyarrow array of vectors, or a matrix with a row for "
            f"each, not {quoted(value)}. Collect a lazy column first."
        )
    return InMemory(value)


def _labels(value: Any, what: str) -> InMemory:
    if isinstance(value, InMemory):
        return value
    if isinstance(value, pl.Series):
        value = value.cast(pl.String) if value.dtype in (pl.Categorical, pl.Enum) else value
        return InMemory(pa.chunked_array([value.to_arrow()]))
    try:
        listed = value if isinstance(value, Column | np.ndarray) else parsing.items(value, what)
        return InMemory(
            value if isinstance(value, pa.ChunkedArray) else pa.chunked_array([pa.array(listed)])
        )
    except (pa.ArrowException, OverflowError) as error:
        raise TensorError(f"{what} must be values of one type ({error}).") from None


@verb_with(
    unsaved=(
        "A pipeline that holds nearest's items cannot be saved. Save the steps before it, or "
        "pickle it."
    )
)
def nearest(
    flow: Flow,
    /,
    items: Annotated[Column | Array | Sequence[Sequence[float]], _items],
    k: Positive = 1,
    *,
    metric: Literal["cosine", "dot", "distance"] = "cosine",
    labels: Annotated[Sequence[Any] | Listed, _labels] | None = None,
) -> Flow:
    """Find each row's `k` best items, exactly, in the form that `top_k` gives. Ties go by index.

    An item that is null, or holds a null or NaN, never matches, so a list may be shorter.

    Parameters
    ----------
    items
        A column of vectors, or a matrix with a row for each. It is not copied.
    k
        How many to keep.
    metric
        The score. ``"distance"`` ranks the smallest first.
    labels
        A label for each item.

    Examples
    --------
    >>> points = pl.Series(np.array([[0.0, 1.0], [3.0, 4.0]]))
    >>> points.tensor.nearest([[0, 0], [3, 3]], metric="distance", labels=["a", "b"]).to_list()[1]
    [{'index': 1, 'label': 'b', 'score': 1.0}]
    """
    column = cast(InMemory, items).column
    names = None if labels is None else cast(InMemory, labels).column
    if (
        isinstance(flow.column.storage, Lists)
        and flow.column.stored is None
        and (size := operand_type(column).shape[0])
    ):
        flow = read_with_shape(flow, (size,))
    if len(flow.fixed_spec.shape) != 1:
        raise TensorError("This compares vectors. Use take, squeeze or flatten to leave one axis.")
    with prefixed("items"):
        source = operand_type(column)
        if not could_match(source.spec.shape, flow.spec.shape):
            raise TensorError(
                f"They are {source}, and must be vectors of {flow.column.count} values."
            )
        check_same_axis(flow.spec, 0, source.spec)
        source = source.with_shape(flow.spec.shape) if source.is_variable else source
        dtype = adding_type(flow.dtype, numbers_of(source))
        chunks = read_chunks(column, source)
    if names is not None and len(names) != len(column):
        raise TensorError(
            f"There are {len(names):,} labels for {len(column):,} items. Give one for each."
        )
    entries = Entries(ARROW_TYPES[dtype], names)
    search = Search(
        Chunks(chunks), source.row_bytes, min(k, max(1, len(column))), _MEASURES[metric], entries
    )
    return flow.then(entries.column, search)


class Search(Op):
    is_slow = splits_itself = True
    block_bytes = batching.HEAVY_BYTES

    def __init__(
        self, items: Chunks, item_bytes: int, k: int, measure: Measure, entries: Entries
    ) -> None:
        self._items, self._item_bytes, self._k = items, item_bytes, k
        self._measure, self._entries = measure, entries

    def run(self, parts: Parts, out: Out = None) -> Rows:
        queries, valid = _vectors(fixed(parts[0]))
        # The number of pieces: enough to bound memory, and the same for each thread.
        count = -(-len(queries) // max(1, min(_MOST_QUERIES, _MOST_MATCHES // self._k)))
        limit = cpus.thread_limit() if len(queries) >= _LEAST_QUERIES else 1
        if len(queries) >= _LEAST_QUERIES * limit:
            count += -count % limit
        pieces, by_piece = np.array_split(queries, count), {}

        def search(first: int, last: int) -> bool:
            by_piece.update({index: self._best(pieces[index]) for index in range(first, last)})
            return False

        with blas.on_one_thread():
            threads.split(search, count, limit, count)
        found = [by_piece[index] for index in range(count)]
        counts = [
            np.bincount(matches.queries, minlength=len(piece))
            for matches, piece in zip(found, pieces, strict=True)
        ]
        _, indices, scores = map(np.concatenate, zip(*found, strict=True))
        offsets = flat.offsets_of(np.concatenate(counts))
        return self._entries.listed(indices.astype(np.int64), scores, offsets, valid)

    def _best(self, queries: Array) -> Matches:
        """Threads that are idle, as they are for a few queries, each take a part of the items."""
        found: list[Matches] = []
        count, dtype = len(self._items), NUMPY_TYPES[self._entries.score_type]

        def items(first: int, last: int) -> tuple[Array, Array | None]:
            return _vectors(fixed(self._items.take(first, last)))

        def search(first: int, last: int) -> bool:
            found.append(
                nearest_among(queries, items, range(first, last), self._k, self._measure, dtype)
            )
            return False

        if count * self._item_bytes > 2 * batching.SHARED_BYTES:
            threads.split(search, count, cpus.thread_limit(), cpus.thread_limit())
        else:
            search(0, count)
        return best_of(found, self._k, self._measure)


def _vectors(rows: Rows) -> tuple[Array, Array | None]:
    """Also mark those that hold no null, unless that is all of them."""
    values = rows.numbers().reshape(-1, rows.size)
    if rows.has_null_elements():
        return values, np.asarray(rows.valid_slots().reshape(values.shape).all(1))
    return values, rows.valid() if rows.has_null_rows else None

"""`top_k`: the largest values of each row, as a list of structs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat, groups
from arrowshape.columns.batch import Parts, ragged
from arrowshape.columns.groups import Stack
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.plain import scalars
from arrowshape.engine.ops import Op, Out
from arrowshape.engine.steps import Step, Work, argument, dtype_of
from arrowshape.errors import RowError, TensorError
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.types.value_types import NUMPY_TYPES
from arrowshape.verbs.base import Extensible, Listed, Result

_FEW = 12
"""Up to this many, a pass of `argmax` for each beats a partition."""


class RankingVerbs(Extensible[Result]):
    __slots__ = ()

    def top_k(
        self, k: int, *, labels: Sequence[Any] | Mapping[Any, Any] | Listed | None = None
    ) -> Result:
        """Rank each row's values. The largest comes first, and ties go by index.

        It returns a list of structs of `index`, `label` and `score`. It refuses more than one axis,
        a `k` above a fixed size, and labels of another number.

        Parameters
        ----------
        k
            How many to keep.
        labels
            A list, or a dict by index. By default, the channel labels. With none, there is no
            `label`.

        Examples
        --------
        >>> pl.Series(np.array([[0.2, 0.8]])).tensor.top_k(1, labels=["cat", "dog"]).to_list()
        [[{'index': 1, 'label': 'dog', 'score': 0.8}]]
        """
        return self._extended(TopK.of(k=k, labels=labels))


def _labels(value: object, what: str) -> tuple[str | int, ...]:
    if isinstance(value, Mapping):
        # JSON, such as a model's config, spells its keys as text.
        by_index = {str(key): label for key, label in value.items()}
        for index in range(len(value)):
            if str(index) not in by_index:
                raise TensorError(f"{what} has no entry for the index {index}. Give one for each.")
        value = [by_index[str(index)] for index in range(len(value))]
    listed = parsing.items(value, what)
    if all(isinstance(each, str) for each in listed):
        return tuple(each and parsing.name(each, "each label") for each in listed)
    return tuple(parsing.integer(each, "each label, unless all are strings,") for each in listed)


@dataclass(frozen=True)
class TopK(Step):
    verb = "top_k"
    takes_variable_sizes = True
    k: int = argument(parsing.positive)
    labels: tuple[str | int, ...] | None = argument(_labels, None, keyword=True)

    @property
    def argument_bytes(self) -> int:
        return 8 * len(self.labels or ())

    def lower(self, column: ColumnType) -> Work:
        spec = self.spec_of(column)
        dtype_of(spec)
        if len(spec.shape) != 1:
            raise TensorError("This ranks one axis. Use take, squeeze or flatten to leave one.")
        (size,), given = spec.shape, self.labels or spec.channels
        if size is not None and self.k > size:
            raise TensorError(f"A row has {size} values, so k can be at most {size}.")
        if given and size not in (None, len(given)):
            raise TensorError(
                f"There are {len(given)} labels for {size} values. Give one for each."
            )
        label_type = pa.large_string() if given and isinstance(given[0], str) else pa.int64()
        ranking = Ranking(column, self.k, pa.array(given, label_type) if given else None)
        return scalars(pa.large_list(ranking.entry)), ranking


class Ranking(Op):
    def __init__(self, source: ColumnType, k: int, labels: pa.Array | None) -> None:
        self._shape, self._k, self._labels = source.shape, k, labels
        self._dtype = NUMPY_TYPES[source.value_type]
        label = {} if labels is None else {"label": labels.type}
        self.entry = pa.struct({"index": pa.int64(), **label, "score": source.value_type})

    def run(self, parts: Parts, out: Out = None) -> Rows:
        (batch,) = parts
        valid, found, scored = np.ones(len(batch), bool), [], []
        for rows, ((values, marks),) in groups.by_shape([batch], [self._shape]):
            if self._labels is not None and values.shape[1] > len(self._labels):
                problem = f"has {values.shape[1]} values, but there are {len(self._labels)} labels."
                raise RowError(f"{problem} Give a label for each.", int(rows[0]))
            best = _largest(values, min(self._k, values.shape[1]))
            found.append((rows, Stack(best)))
            scored.append((rows, Stack(np.take_along_axis(values, best, 1))))
            if marks is not None:
                valid[rows] = marks.all(1)
        indices = groups.gathered(len(batch), found, (None,), np.dtype(np.int64))
        scores = groups.gathered(len(batch), scored, (None,), self._dtype)
        labels = [] if self._labels is None else [self._labels.take(indices.values)]
        entries = pa.StructArray.from_arrays(
            [indices.values, *labels, scores.values], fields=list(self.entry)
        )
        lists = flat.large_lists(entries, ragged(indices).offsets, None)
        return Rows(lists, 1, None if valid.all() else flat.pack(valid))


def _largest(values: Array, k: int) -> Array:
    """Give each row's `k` best positions: NaN first, as for `argmax`, and ties by position."""
    if k in (0, values.shape[1]) or values.dtype.kind == "b":
        return _sorted(values)[:, :k]
    every = np.arange(len(values))
    if k <= _FEW:
        lowest = -np.inf if values.dtype.kind == "f" else np.iinfo(values.dtype).min
        rest = flat.allocate(values.size, values.dtype).reshape(values.shape)
        rest[...], best = values, np.empty((len(values), k), np.int64)
        for place in range(k):
            best[:, place] = found = rest.argmax(1)
            doubtful = rest[every, found] == lowest  # It may be one that was already taken.
            rest[every, found] = lowest
    else:
        best = np.sort(np.argpartition(values, -k, axis=1)[:, -k:], axis=1)
        best = np.take_along_axis(best, _sorted(np.take_along_axis(values, best, 1)), 1)
        # A partition breaks a tie for the last place as it likes.
        doubtful = np.count_nonzero(~(values < values[every, best[:, -1], None]), axis=1) != k
    if doubtful.any():
        best[doubtful] = _sorted(values[doubtful])[:, :k]
    return best


def _sorted(values: Array) -> Array:
    backwards: Array = np.argsort(values[:, ::-1], axis=1, kind="stable")
    return np.asarray(values.shape[1] - 1 - backwards[:, ::-1])

"""`top_k`: the largest values of each row, as a list of structs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, cast

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat, groups
from arrowshape.columns.batch import Parts, ragged
from arrowshape.columns.groups import Stack
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.fixed import without_views
from arrowshape.columns.storage.plain import scalars
from arrowshape.engine.flow import Flow
from arrowshape.engine.ops import Op, Out
from arrowshape.errors import RowError, TensorError
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.types.shapes import Shape
from arrowshape.types.value_types import ARROW_TYPES, NUMPY_TYPES
from arrowshape.verbs.arguments import Listed, Positive
from arrowshape.verbs.declaring import verb

_FEW = 12
"""Up to this many, a pass of `argmax` for each beats a partition."""


def _labels(value: object, what: str) -> tuple[str | int, ...]:
    if isinstance(value, Mapping):
        # JSON, such as a model's config, spells its keys as text.
        by_index = {str(key): label for key, label in value.items()}
        for index in range(len(value)):
            if str(index) not in by_index:
                raise TensorError(f"{what} has no entry for the index {index}. Give one for each.")
        value = [by_index[str(index)] for index in range(len(value))]
    listed = parsing.items(value, what)
    if all(isinstance(label, str) for label in listed):
        return tuple(label and parsing.name(label, "each label") for label in listed)
    return tuple(parsing.integer(label, "each label, unless all are strings,") for label in listed)


@verb
def top_k(
    flow: Flow,
    /,
    k: Positive,
    *,
    labels: Annotated[Sequence[Any] | Mapping[Any, Any] | Listed, _labels] | None = None,
) -> Flow:
    """Rank a vector's values, as a list of structs of `index`, `label` and `score`.

    The largest comes first, and ties go by index.

    Parameters
    ----------
    k
        How many to keep.
    labels
        A list, or a dict by index. By default, the channel labels. With none, there is no `label`.

    Examples
    --------
    >>> pl.Series(np.array([[0.2, 0.8]])).tensor.top_k(1, labels=["cat", "dog"]).to_list()
    [[{'index': 1, 'label': 'dog', 'score': 0.8}]]
    """
    spec = flow.spec
    if len(spec.shape) != 1:
        raise TensorError("This ranks one axis. Use take, squeeze or flatten to leave one.")
    (size,) = spec.shape
    given = cast("Sequence[Any] | None", labels) or spec.channels
    if size is not None and k > size:
        raise TensorError(f"A row has {size} values, so k can be at most {size}.")
    if given and size not in (None, len(given)):
        raise TensorError(f"There are {len(given)} labels for {size} values. Give one for each.")
    label_type = pa.large_string() if given and isinstance(given[0], str) else pa.int64()
    entries = Entries(
        ARROW_TYPES[flow.dtype], pa.chunked_array([given], label_type) if given else None
    )
    return flow.then(entries.column, Ranking(spec.shape, k, entries))


class Entries:
    """Ranked rows, each a list of structs."""

    def __init__(self, score_type: pa.DataType, labels: pa.ChunkedArray | None) -> None:
        self.score_type = score_type
        self.labels = None if labels is None else without_views(labels.combine_chunks())
        label = {} if self.labels is None else {"label": self.labels.type}
        self._entry = pa.struct({"index": pa.int64(), **label, "score": score_type})
        self.column = scalars(pa.large_list(self._entry))

    def listed(self, indices: Array, scores: Array, offsets: Array, valid: Array | None) -> Rows:
        fields = [flat.from_numbers(indices), flat.from_numbers(scores)]
        if self.labels is not None:
            fields.insert(1, self.labels.take(fields[0]))
        entries = pa.StructArray.from_arrays(fields, fields=list(self._entry))
        validity = None if valid is None or valid.all() else flat.pack(valid)
        return Rows(flat.large_lists(entries, offsets, None), 1, validity)


class Ranking(Op):
    def __init__(self, shape: Shape, k: int, entries: Entries) -> None:
        self._shape, self.k, self.entries = shape, k, entries

    def run(self, parts: Parts, out: Out = None) -> Rows:
        labels = self.entries.labels
        (batch,) = parts
        valid, found, scored = np.ones(len(batch), bool), [], []
        for rows, ((values, mask),) in groups.by_shape([batch], [self._shape]):
            if labels is not None and values.shape[1] > len(labels):
                problem = f"has {values.shape[1]} values, but there are {len(labels)} labels."
                raise RowError(f"{problem} Give a label for each.", int(rows[0]))
            best = _largest(values, min(self.k, values.shape[1]))
            found.append((rows, Stack(best)))
            scored.append((rows, Stack(np.take_along_axis(values, best, 1))))
            if mask is not None:
                valid[rows] = mask.all(1)
        indices = groups.gathered(len(batch), found, (None,), np.dtype(np.int64))
        scores = groups.gathered(len(batch), scored, (None,), NUMPY_TYPES[self.entries.score_type])
        return self.entries.listed(
            indices.numbers(), scores.numbers(), ragged(indices).offsets, valid
        )


def _largest(values: Array, k: int) -> Array:
    """Give each row's `k` best positions: NaN first, as for `argmax`, and ties by position."""
    if k in (0, values.shape[1]) or values.dtype.kind == "b":
        return _sorted(values)[:, :k]
    every = np.arange(len(values))
    if k <= _FEW:
        lowest = -np.inf if values.dtype.kind == "f" else np.iinfo(values.dtype).min
        rest = flat.allocate(values.size, values.dtype).reshape(values.shape)
        rest[...] = values
        best = np.empty((len(values), k), np.int64)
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
    """Give positions from the largest value down. Reversing twice keeps ties in their order."""
    backwards: Array = np.argsort(values[:, ::-1], axis=1, kind="stable")
    return np.asarray(values.shape[1] - 1 - backwards[:, ::-1])

"""The lengths of texts, by which a model's rows are batched."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowshape.support.arrays import Array


def text_lengths(columns: Iterable[pa.Array | pa.ChunkedArray]) -> Array | None:
    """Count each row's bytes in the columns that hold a text a row, or give `None` if none does."""
    lengths = [
        np.asarray(pc.binary_length(column.cast(pa.large_string())).fill_null(0), np.int64)
        for column in columns
        if column.type in (pa.string(), pa.large_string(), pa.string_view())
    ]
    return np.sum(lengths, axis=0) if lengths else None

"""The one policy for how many rows go together: as many as fit a budget at their widest."""

from __future__ import annotations

import numpy as np

from arrowshape.support.arrays import Array

CACHE_BYTES = 1 << 21
"""A block that NumPy passes over several times."""
HEAVY_BYTES = 1 << 23
"""A block for a decoder or a model, where each call costs more than a cache miss."""
ACCELERATOR_BYTES = 1 << 27
"""A batch that fills a GPU: 256 images of 224x224 in float16."""
SCAN_BYTES = 1 << 24
"""A block that is read once, in place, so that nothing need stay in the cache."""
SHARED_BYTES = 1 << 20
"""The least work that repays handing it to another thread."""
FILE_BYTES = 1 << 22
"""A batch of a file. Parquet's reader and writer each hold some twenty times this in lists."""
TASK_BYTES = 1 << 25
"""A batch of a Ray task."""
UNSIZED_ROW_BYTES = 1 << 17
"""A guess at an image file or a row of variable sizes, where the data cannot be seen."""
SMALL_IMAGE = 1 << 15
"""Images of up to this many values are stacked, since a call for each costs more than a copy."""
MOST_MODEL_ROWS = 1024
TEXT_WINDOW_ROWS = 8192
"""Texts are sorted by length among this many, since a model pads each batch to its longest."""


def rows_within(budget: int, *row_bytes: float) -> int:
    return max(1, int(budget // max(1, *row_bytes)))


def model_rows(row_bytes: int, is_accelerated: bool) -> int:
    if not is_accelerated:
        return min(rows_within(HEAVY_BYTES, row_bytes), MOST_MODEL_ROWS)
    rows = min(rows_within(ACCELERATOR_BYTES, row_bytes), 4 * MOST_MODEL_ROWS)
    return 1 << (rows.bit_length() - 1)


def cuts(count: int, widths: int | Array, budget: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Divide rows into ranges within a budget. `widths` is each row's bytes, or one for all."""
    if isinstance(widths, int):
        step = max(1, rows_within(budget, widths) // multiple) * multiple
        return [(start, min(start + step, count)) for start in range(0, count, step)]
    ends = np.cumsum(widths)
    found, start = [], 0
    while start < count:
        fit = int(np.searchsorted(ends, ends[start] - widths[start] + budget, "right")) - start
        found.append((start, min(count, start + max(1, fit // multiple) * multiple)))
        start = found[-1][1]
    return found

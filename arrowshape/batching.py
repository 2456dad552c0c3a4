"""The one policy for how many rows go together: as many as fit a budget at their widest."""

CACHE_BYTES = 1 << 21
"""A block that NumPy passes over several times."""
HEAVY_BYTES = 1 << 23
"""A block for a decoder or a model, where each call costs more than a cache miss."""
SCAN_BYTES = 1 << 24
"""A block that is read once, in place, so that nothing need stay in the cache."""
FILE_BYTES = 1 << 22
"""A batch of a file. Parquet's reader and writer each hold some twenty times this in lists."""
TASK_BYTES = 1 << 25
"""A batch of a Ray task."""
UNSIZED_ROW_BYTES = 1 << 17
"""A guess at an image file or a row of open sizes, where the data cannot be seen."""
MOST_MODEL_ROWS = 1024
MOST_FILES = 32
"""Image files in a batch, since their bytes say little of their pixels."""


def rows_within(budget: int, *row_bytes: float) -> int:
    return max(1, int(budget // max(1, *row_bytes)))

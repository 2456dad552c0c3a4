"""A function's result as a list, with an array of its own size for each row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from arrowshape.errors import OutputChanged
from arrowshape.support.arrays import Array, DType


class Uneven:
    def __init__(self, rows: Sequence[Array]) -> None:
        self.rows = rows
        if len({row.ndim for row in rows}) > 1:
            raise OutputChanged(
                "The model gave a list whose arrays differ in their number of axes. Give each row "
                "as many, with a size of 0 where it has no result."
            )
        sizes = (set(along) for along in zip(*(row.shape for row in rows), strict=True))
        self.shape = (len(rows), *(size.pop() if len(size) == 1 else 0 for size in sizes))
        """With 0 for a size that differs among the rows."""
        self.dtype: DType = np.result_type(*{row.dtype for row in rows if row.size} or rows)


Output: TypeAlias = "Array | Uneven"


def own_copy(result: object) -> Output:
    """Copy it, since a function may reuse its buffers."""
    if isinstance(result, list) and len({np.shape(row) for row in result}) > 1:
        return Uneven([np.array(row) for row in result])
    return np.array(result)


def as_output(result: object) -> Output:
    return result if isinstance(result, Uneven) else np.asarray(result)

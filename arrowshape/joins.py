"""A guard on `DataFrame.join` and `update`, for frames that hold tensors in several chunks.

Polars panics when a left or right join takes rows from such a column. Delete this file once
`test_polars_still_panics_without_the_guard` fails.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import wraps
from typing import Any

import polars as pl

from arrowshape.columns.recognize import is_tensor_extension


def _holds_tensors(dtype: object) -> bool:
    if isinstance(dtype, pl.List | pl.Array):
        return _holds_tensors(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return any(_holds_tensors(each.dtype) for each in dtype.fields)
    return isinstance(dtype, pl.BaseExtension) and is_tensor_extension(dtype.ext_name())


def _safe(frame: Any, taken: Collection[str] = ()) -> Any:
    """Polars goes by chunk only if all columns share theirs, so joining a narrow one will do.

    `taken` names the columns that take part, unless all do.
    """
    if not isinstance(frame, pl.DataFrame):
        return frame
    columns = [column for column in frame if not taken or column.name in taken]
    if not any(column.n_chunks() > 1 and _holds_tensors(column.dtype) for column in columns):
        return frame
    narrowest = min(columns, key=lambda column: column.estimated_size())
    return frame.with_columns(narrowest.rechunk())


def install() -> None:
    join, update = pl.DataFrame.join, pl.DataFrame.update

    @wraps(join)
    def guarded_join(self: pl.DataFrame, other: Any, *args: Any, **options: Any) -> Any:
        return join(_safe(self), _safe(other), *args, **options)

    @wraps(update)
    def guarded_update(self: pl.DataFrame, other: Any, *args: Any, **options: Any) -> Any:
        return update(_safe(self), _safe(other, self.columns), *args, **options)

    pl.DataFrame.join = guarded_join  # type: ignore[method-assign]
    pl.DataFrame.update = guarded_update  # type: ignore[method-assign]

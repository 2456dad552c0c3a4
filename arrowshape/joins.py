"""A guard on `DataFrame.join` and `update`, for frames that hold tensors in several chunks.

Polars panics when a left or right join takes rows from such a column. Delete this file once
`test_polars_still_panics_without_the_guard` fails.
"""

from __future__ import annotations

from collections.abc import Callable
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


def _safe(frame: Any) -> Any:
    """Polars goes by chunk only if all columns share theirs, so joining a narrow one will do."""
    if not isinstance(frame, pl.DataFrame) or not any(map(_holds_tensors, frame.dtypes)):
        return frame
    if all(each.n_chunks() == 1 for each in frame if _holds_tensors(each.dtype)):
        return frame
    narrowest = min(frame, key=lambda each: each.estimated_size())
    return frame.with_columns(narrowest.rechunk())


def _guarded(method: Callable[..., pl.DataFrame]) -> Callable[..., pl.DataFrame]:

    @wraps(method)
    def guarded(self: pl.DataFrame, other: Any, *args: Any, **options: Any) -> pl.DataFrame:
        return method(_safe(self), _safe(other), *args, **options)

    return guarded


def install() -> None:
    for name in ("join", "update"):
        setattr(pl.DataFrame, name, _guarded(getattr(pl.DataFrame, name)))

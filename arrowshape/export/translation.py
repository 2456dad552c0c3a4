"""What the translations of actions and ops share. Each takes rows-first values, and gives them."""

from __future__ import annotations

from dataclasses import replace
from functools import singledispatch
from typing import Any

from arrowshape.errors import TensorError
from arrowshape.export.values import Bounds, Value
from arrowshape.support.arrays import DType

EXACT_IN_FLOATS = Bounds(-(2**53), 2**53)
"""Runtimes add up and raise integers in float64."""


@singledispatch
def translated(work: object, *values: Value) -> Value | dict[str, Value]:
    """Several values are a struct's fields, or the parts of a ranking."""
    raise TensorError(
        "ONNX has no standard operators for this. Leave it out, and do it before or after the "
        "graph."
    )


def as_rows(value: Value) -> Value:
    """A plain value is held as a row of one, until it leaves the graph."""
    return value[:, None] if value.ndim == 1 else value


def require_fit(bounds: Bounds, dtype: DType, limits: Bounds | None = None) -> None:
    """A graph would wrap an integer where the pipeline stops with an error."""
    for allowed in (Bounds.of(dtype), limits or Bounds.of(dtype)):
        if not (allowed.low - 1 < bounds.low and bounds.high < allowed.high + 1):
            raise TensorError(
                f"The values may lie anywhere from {bounds.low:.6g} to {bounds.high:.6g}, so they "
                f"might not fit a graph's {dtype}. Bound them with clip first, or cast them to a "
                "float or a wider type."
            )


def of_size(value: Value, axis: int, wanted: Any, what: str) -> Value:
    """Stop a run in which an axis of the row has another size."""
    checked = value.unless(value.shape[axis + 1] != wanted, f"Axis {axis} does not fit {what}")
    return with_size(checked, axis, wanted)


def with_size(value: Value, axis: int, size: Any) -> Value:
    """Note a size that the graph itself does not show."""
    if size is None or isinstance(size, Value) or value.sizes[axis + 1] == size:
        return value
    sizes = *value.sizes[: axis + 1], int(size), *value.sizes[axis + 2 :]
    return replace(value, sizes=sizes).restated()

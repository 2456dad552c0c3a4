"""Made-up inputs, with which a model is tried while a query is planned."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from arrowshape.errors import TensorError
from arrowshape.models.runtimes.ports import Port
from arrowshape.support.arrays import Array, DType
from arrowshape.types.shapes import Shape

RETURNS = "pass returns=TensorSpec(...), with None for sizes that vary"
_ROUNDING = 1e-4
"""Of an output's largest value: a change past this is not the runtime's rounding."""

Trial = TypeVar("Trial")
Found = TypeVar("Found")


def filled(shape: Sequence[int], dtype: DType, seed: int | None = None) -> Array:
    """Give zeros or, with a seed, values from 0 to 1, which even an embedding takes."""
    if dtype.kind == "O":
        return np.full(shape, "0", object)
    if seed is None:
        return np.zeros(shape, dtype)
    values = np.random.default_rng(seed).random(shape)
    return np.asarray(values if dtype.kind == "f" else values > 0.5, dtype)


def sample(port: Port, rows: int, open_size: int = 1, seed: int | None = None) -> Array:
    batch = port.batch_axis or 0
    sizes = [
        size or (rows if axis == batch else open_size) for axis, size in enumerate(port.shape or ())
    ]
    return filled(sizes, port.dtype, seed)


def trial_sizes(shapes: Iterable[Shape], *, rising: bool) -> Sequence[int]:
    """List what a variable size is tried as. Models have a least size, and a greatest."""
    most_axes = max((shape.count(None) for shape in shapes), default=0)
    sizes = {0: [1], 1: [64, 224, 8, 1024, 16_000], 2: [64, 224, 8, 512]}.get(
        most_axes, [64, 224, 8]
    )
    return sorted(sizes) if rising else sizes


def first_working(
    attempt: Callable[[Trial, int], Found], trials: Sequence[Trial], sizes: Sequence[int]
) -> Found:
    """Try each with each size, and raise the first failure if all fail."""
    failures = []
    for size in sizes:
        for trial in trials:
            try:
                return attempt(trial, size)
            except Exception as error:  # Each runtime has exceptions of its own.
                failures.append(error)
    first = failures[0]
    is_ours = isinstance(first, TensorError)
    problem = str(first) if is_ours else f"The model failed when it was tried on zeros: {first}"
    raise TensorError(f"{problem}\nIf only made-up rows fail, {RETURNS}.") from first


def are_close(first: Array, second: Array, within: float = _ROUNDING) -> bool:
    if first.shape != second.shape or "f" not in (first.dtype.kind, second.dtype.kind):
        return np.array_equal(first, second)
    largest = float(np.abs(first[np.isfinite(first)]).max(initial=0))
    return np.allclose(first, second, rtol=0, atol=within * largest, equal_nan=True)

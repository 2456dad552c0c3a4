"""Columns to and from rows-first NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from arrowshape.buffers import flat
from arrowshape.buffers.rows import Rows
from arrowshape.columns.chunks import Column, Job, chunks_of
from arrowshape.columns.recognize import encoding_of
from arrowshape.columns.write import OutputType
from arrowshape.errors import TensorError
from arrowshape.storage.lists import read


def from_numpy(
    array: NDArray[Any],
    *,
    dims: str | Sequence[str] | None = None,
    channels: str | Sequence[str] | None = None,
) -> pa.ExtensionArray:
    """Make an Arrow tensor column of an array whose first axis is the rows.

    A C-contiguous array of numbers is shared, not copied, so do not write to it afterwards.
    The masked values of a masked array become null elements.

    Examples
    --------
    >>> images = ash.from_numpy(np.zeros((8, 4, 6, 3), "uint8"), dims="HWC", channels="RGB")
    >>> pl.Series("image", images).dtype
    tensor[u8, 4x6x3, HWC, RGB]
    """
    if not isinstance(array, np.ndarray):
        raise TensorError(
            f"from_numpy needs a NumPy array, not a {type(array).__name__}. Use np.asarray."
        )
    spec = replace(encoding_of(array).spec(), dims=dims, channels=channels)  # type: ignore[arg-type]
    rows = Rows(_flat_values(array, spec.value_type), spec.size)
    return OutputType(spec, "tensor").wrap(rows)


def to_numpy(column: Column, *, fill_null: Any = None, copy: bool | None = None) -> NDArray[Any]:
    """Give a column as a `(rows, *shape)` array of its own value type.

    Parameters
    ----------
    column
        A Polars Series, or a pyarrow array or chunked array.
    fill_null
        What to put for null elements and in null rows. Without it, a null is an error.
    copy
        By default the result is a read-only view where one is possible. ``True`` gives a
        writable copy; ``False`` makes it an error to need one.

    Examples
    --------
    >>> pairs = pl.Series([[1, 2], None], dtype=pl.Array(pl.UInt8, 2))
    >>> ash.to_numpy(pairs, fill_null=0)
    array([[1, 2],
           [0, 0]], dtype=uint8)
    """
    if not isinstance(column, Column):
        raise TensorError(
            f"to_numpy needs a Series or a pyarrow array, not a {type(column).__name__}. Select "
            f"one column."
        )
    encoding = encoding_of(column)
    stored = encoding.stored_spec()
    chunks = [read(chunk, encoding) for chunk in chunks_of(column) if len(chunk)]
    chunks = chunks or [Rows(pa.nulls(0, stored.value_type), stored.size)]
    parts = [rows.to_numpy(fill_null) for rows in chunks]
    if copy is False and len(column) and (reason := _why_it_copies(chunks, parts[0])):
        raise TensorError(f"to_numpy(copy=False) cannot give a view: {reason}. Leave copy unset.")
    values = np.concatenate(parts) if len(parts) > 1 else parts[0]
    result = values.reshape(len(column), *stored.shape)
    if encoding.permutation is not None:
        result = result.transpose(0, *(axis + 1 for axis in encoding.permutation))
    return np.require(result, requirements=["C", "W"]) if copy else result


def map_ndarray(array: NDArray[Any], job: Job) -> NDArray[Any]:
    """Run a job on a rows-first array. Where nothing moves, the result is a view of it."""
    shape = (len(array), *job.output.spec.shape)
    if job.moves_nothing:
        return array.reshape(shape)
    if np.ma.is_masked(array):
        raise TensorError(
            "A masked array's nulls would be lost. Fill it, or wrap it with from_numpy."
        )
    stored = job.source.stored_spec()
    values = job.run(Rows(_flat_values(array, stored.value_type), stored.size)).values
    if values.type in flat.NUMPY_TYPES:
        return flat.numbers(values).reshape(shape)
    return np.asarray(values.to_numpy(zero_copy_only=False), array.dtype).reshape(shape)


def _why_it_copies(chunks: Sequence[Rows], first: NDArray[Any]) -> str | None:
    if len(chunks) > 1:
        return f"the column has {len(chunks)} chunks"
    if chunks[0].validity is not None or chunks[0].values.null_count:
        return "the column has nulls"
    if first.dtype.kind == "b" or first.flags.writeable:
        return f"NumPy and Arrow store {chunks[0].values.type} values differently"
    return None


def _flat_values(array: NDArray[Any], value_type: pa.DataType) -> pa.Array:
    values = np.require(np.asarray(array), array.dtype.newbyteorder("="), ["C", "A"]).reshape(-1)
    mask = np.ma.getmaskarray(array).reshape(-1) if np.ma.is_masked(array) else None
    if value_type in flat.NUMPY_TYPES:
        return flat.from_numbers(values, None if mask is None else flat.pack(~mask))
    converted = pa.array(values, value_type, mask=mask)
    return converted.combine_chunks() if isinstance(converted, pa.ChunkedArray) else converted

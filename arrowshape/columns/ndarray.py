"""Columns to and from rows-first NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.batch import Batch, Fields, Tensors, fixed
from arrowshape.columns.chunks import Column, chunks_of, each_chunk, read_chunks
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.recognize import column_type
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import Bytes
from arrowshape.columns.storage.plain import Scalars, Struct
from arrowshape.columns.storage.variable import narrowed, stored_like
from arrowshape.errors import TensorError, quoted
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.types.shapes import could_match, fixed_count
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import ARROW_TYPES, NUMPY_TYPES

ONE_ROW_HINT = "The array's first axis counts the rows. If it is one row, pass array[None]."


def from_numpy(
    array: Array | Sequence[Array | None],
    *,
    dims: str | Sequence[str] | None = None,
    channels: str | Sequence[str] | None = None,
    spec: TensorSpec | None = None,
) -> pa.ExtensionArray:
    """Make an Arrow tensor column.

    A C-contiguous array of numbers is shared, not copied, so do not write to it afterwards.
    The masked values of a masked array become null elements.

    Parameters
    ----------
    array
        An array whose first axis is the rows, or a list with an array, or ``None``, for each
        row. The axes in which a list's arrays differ are left variable.
    dims
        A name for each axis of a row.
    channels
        A label for each channel.
    spec
        What each row is, so that batches agree on which sizes vary. Every row is checked.

    Examples
    --------
    >>> images = ash.from_numpy(np.zeros((8, 4, 6, 3), "uint8"), dims="HWC", channels="RGB")
    >>> pl.Series("image", images).dtype
    tensor[u8, 4x6x3, HWC, RGB]
    >>> ash.from_numpy([np.zeros((80, 7)), None, np.zeros((80, 9))]).type
    tensor[f64, 80x?]
    """
    if spec is not None:
        if not isinstance(spec, TensorSpec) or dims is not None or channels is not None:
            raise TensorError("spec must be a TensorSpec, which also gives the dims and channels.")
        return _declared(array, spec)
    batch: Batch
    if isinstance(array, list | tuple):
        spec, batch = _of_list(array)
    elif isinstance(array, np.ndarray):
        spec = column_type(array).spec
        batch = Rows(_flat_values(array, spec.value_type), fixed_count(spec.shape))
    else:
        raise TensorError(
            f"from_numpy needs a NumPy array or a list of them, not a {type(array).__name__}. "
            "Use np.asarray."
        )
    try:
        spec = replace(spec, dims=dims, channels=channels)  # type: ignore[arg-type]
    except TensorError as error:
        if isinstance(dims, Sequence) and len(dims) == len(spec.shape) + 1:
            raise TensorError(f"{error} {ONE_ROW_HINT}") from None
        raise
    return stored_like(None, spec).write(batch)


def to_numpy(column: Column, *, fill_null: Any = None, copy: bool | None = None) -> Array:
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
    source = _type_of(column, "to_numpy")
    copy = None if copy is None else parsing.flag(copy, "copy")
    stored = source.stored_spec
    if stored.size is None:
        raise TensorError(
            f"The rows of {stored} differ in shape, so they are not one array. Resize, crop or pad "
            "them first, or take them one by one with arrowshape.iter_numpy."
        )
    chunks = [fixed(rows) for rows in read_chunks(column, source) if len(rows)]
    chunks = chunks or [Rows(pa.nulls(0, stored.value_type), stored.size)]
    parts = [rows.to_numpy(fill_null) for rows in chunks]
    if copy is False and len(column) and (reason := _why_it_copies(chunks, parts[0])):
        raise TensorError(f"to_numpy(copy=False) cannot give a view: {reason}. Leave copy unset.")
    values = np.concatenate(parts) if len(parts) > 1 else parts[0]
    result = values.reshape(len(column), *stored.shape)
    if source.permutation is not None:
        result = result.transpose(0, *(axis + 1 for axis in source.permutation))
    return np.require(result, requirements=["C", "W"]) if copy else result


def iter_numpy(column: Column) -> Iterator[Array | None]:
    """Yield each row as a read-only array, or ``None`` if it is null.

    A null element is an error; use `fill_null` first.

    Parameters
    ----------
    column
        A Polars Series, or a pyarrow array or chunked array, of fixed or variable sizes.

    Examples
    --------
    >>> [row.shape for row in ash.iter_numpy(ash.from_numpy([np.ones(2), np.ones(5)]))]
    [(2,), (5,)]
    """
    source = _type_of(column, "iter_numpy")
    source.stored_spec  # noqa: B018  Raises now, and not at the first row.
    return (
        row if row is None or source.permutation is None else row.transpose(source.permutation)
        for batch in each_chunk(source.read, chunks_of(column))
        for row in _each_row(batch.parts[0], source)
    )


def read_array(array: Array, source: ColumnType) -> Batch:
    if array.dtype in ARROW_TYPES and type(array) is np.ndarray and array.flags.aligned:
        return Rows(array.ravel(), math.prod(array.shape[1:]))
    if np.ma.is_masked(array):
        raise TensorError(
            "A masked array's nulls would be lost. Fill it, or wrap it with from_numpy."
        )
    if array.ndim == 1 and not isinstance(source.storage, Scalars):
        kind = pa.large_binary() if isinstance(source.storage, Bytes) else pa.large_string()
        return source.read(_flat_values(array, kind))
    values = _flat_values(array, source.value_type)
    return Rows.of_plain(values) if source.stored is None else Rows(values, source.count)


def written_as_numpy(batch: Batch, output: ColumnType) -> Any:
    """Give an array; or a list of arrays for variable sizes, and a dict for a struct."""
    if isinstance(batch, Fields):
        assert isinstance(output.storage, Struct)
        fields = zip(output.storage.names, output.storage.fields, batch.parts, strict=True)
        return {name: written_as_numpy(part, field) for name, field, part in fields}
    if isinstance(batch, Ragged):
        return list(_each_row(batch, output))
    if isinstance(output.storage, Bytes) or output.value_type.num_fields:
        return np.fromiter(output.storage.write(batch, output).to_pylist(), object, len(batch))
    shape = (len(batch), *(() if output.stored is None else output.shape))
    if batch.holds_numbers and not (batch.has_null_rows or batch.has_null_values):
        return batch.numbers().reshape(shape)
    return batch.to_numpy().reshape(shape)


def _type_of(column: object, call: str) -> ColumnType:
    if not isinstance(column, Column):
        raise TensorError(
            f"{call} needs a Series or a pyarrow array, not a {type(column).__name__}. Select "
            f"one column."
        )
    return column_type(column)


def _each_row(batch: Tensors, source: ColumnType) -> Iterator[Array | None]:
    valid = batch.valid()
    if isinstance(batch, Ragged):
        offsets, shapes = batch.offsets.tolist(), batch.shapes.tolist()
        has_null_elements = batch.has_null_values
    else:
        offsets, shapes = range(0, len(batch.values) + 1, batch.size), [source.shape] * len(batch)
        has_null_elements = batch.has_null_elements()
    if has_null_elements:
        raise TensorError("NumPy has no nulls, but a row has null elements. Use fill_null first.")
    numeric = batch.holds_numbers
    values = batch.numbers().view() if numeric else batch.values.to_numpy(zero_copy_only=False)
    values.flags.writeable = False
    for row, shape in enumerate(shapes):
        yield values[offsets[row] : offsets[row + 1]].reshape(shape) if valid[row] else None


def _declared(array: Array | Sequence[Array | None], spec: TensorSpec) -> pa.ExtensionArray:
    output = stored_like(None, spec)
    if isinstance(array, list | tuple) and all(row is None for row in array):
        return pa.ExtensionArray.from_storage(
            output.arrow, pa.nulls(len(array), output.arrow.storage_type)
        )
    source = column_type(column := from_numpy(array))
    if source.value_type != spec.value_type or not could_match(source.shape, spec.shape):
        raise TensorError(
            f"The rows are {source}, but spec is {spec}. Convert them, or correct the spec, with "
            "None for a size that varies."
        )
    (rows,) = source.read(column).parts
    if isinstance(rows, Rows) and output.is_variable:
        valid = rows.valid()
        rows = Ragged(rows.kept(valid).values, np.outer(valid, np.array(source.shape)), valid)
    return output.write(narrowed(rows, spec.shape) if isinstance(rows, Ragged) else rows)


def _of_list(arrays: Sequence[Any]) -> tuple[TensorSpec, Batch]:
    rows = [row for row in arrays if row is not None]
    if not rows or not all(isinstance(row, np.ndarray) and row.ndim for row in rows):
        raise TensorError(
            "from_numpy needs a list of NumPy arrays, each with an axis, but has "
            f"{quoted(arrays)}. Use np.asarray."
        )
    kinds = {(row.dtype.newbyteorder("=").name, row.ndim) for row in rows}
    if len(kinds) > 1 and {(row.dtype.kind, row.ndim) for row in rows} != {("U", rows[0].ndim)}:
        raise TensorError(
            "The arrays must agree in type and in number of axes, but are "
            f"{quoted(sorted(kinds))}. Convert them first."
        )
    shapes = np.array([row.shape for row in rows], np.int64)
    shape = [(int(sizes[0]) or None) if np.ptp(sizes) == 0 else None for sizes in shapes.T]
    spec = TensorSpec(rows[0].dtype, shape)
    join = np.ma.concatenate if any(map(np.ma.is_masked, rows)) else np.concatenate
    values = _flat_values(join([row.ravel() for row in rows]), spec.value_type)
    dense = Ragged(values, shapes) if spec.size is None else Rows(values, spec.size)
    return spec, dense.spread(np.array([row is not None for row in arrays]))


def _why_it_copies(chunks: Sequence[Rows], first: Array) -> str | None:
    if len(chunks) > 1:
        return f"the column has {len(chunks)} chunks"
    if chunks[0].validity is not None or chunks[0].values.null_count:
        return "the column has nulls"
    if first.dtype.kind == "b" or first.flags.writeable:
        return f"NumPy and Arrow store {chunks[0].values.type} values differently"
    return None


def _flat_values(array: Array, value_type: pa.DataType) -> pa.Array:
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    values = np.require(np.asarray(array), native, ["C", "A"]).reshape(-1)
    mask = np.ma.getmaskarray(array).reshape(-1) if np.ma.is_masked(array) else None
    if value_type in NUMPY_TYPES:
        return flat.from_numbers(values, None if mask is None else flat.pack(~mask))
    try:
        converted = pa.array(values, value_type, mask=mask)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise TensorError(f"The array holds neither numbers nor strings ({error}).") from error
    return converted.combine_chunks() if isinstance(converted, pa.ChunkedArray) else converted

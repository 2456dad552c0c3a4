"""Layouts of other tools' own: Spark ML's vectors and Lance's bfloat16."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.batch import fixed
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType, Storage
from arrowshape.columns.storage.binary import Bytes
from arrowshape.columns.storage.lists import read_flat_lists
from arrowshape.columns.storage.variable import children
from arrowshape.errors import Misfits, TensorError
from arrowshape.types.shapes import shape_text
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import NUMPY_TYPES

_SPARSE, _DENSE = 0, 1
_HALVES = ColumnType.of(TensorSpec("uint16", 1), Bytes())


@dataclass(frozen=True)
class SparkVectors(Storage):
    name = "Spark ML vector"

    def check(self, spec: TensorSpec, column: ColumnType) -> None:
        if spec.size is None:
            raise TensorError("Spark ML vectors are all of one size. Give every size.")

    def read(self, array: pa.Array, column: ColumnType) -> Rows:
        found, size = children(array), column.count
        valid, kinds = flat.valid(array), flat.integers(found["type"])
        sparse = valid & (kinds == _SPARSE)
        if (valid & ~sparse & (kinds != _DENSE)).any():
            raise TensorError("A Spark ML vector has the type 0 or 1, but one here has neither.")
        lengths = flat.lengths(found["values"])
        sizes = np.where(sparse, flat.integers(found["size"]), lengths)
        if len(misfits := np.flatnonzero(valid & (sizes != size))):
            raise Misfits(
                f"is a vector of {sizes[misfits[0]]}, but the shape {shape_text(column.shape)} "
                f"needs {size} values.",
                misfits,
            )
        if not sparse.any():
            return fixed(read_flat_lists(found["values"], column.shape))

        # Find each value's slot in the dense result. A dense row's values are in order, and a
        # sparse row's go where its indices say.
        values = found["values"].flatten()
        rows = np.repeat(np.arange(len(array)), lengths)
        positions = np.arange(len(values)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        indices = found["indices"].filter(flat.from_numbers(sparse))
        paired = np.array_equal(flat.lengths(indices), lengths[sparse])
        if paired:
            positions[sparse[rows]] = flat.integers(indices.flatten())
        slots = rows * size + positions
        in_range = ((positions >= 0) & (positions < size)).all()
        numeric = values.type in NUMPY_TYPES and values.null_count == 0
        if not (paired and in_range and numeric and (np.diff(slots) > 0).all()):
            raise TensorError(
                f"A sparse Spark ML vector needs a number for each index, and indices that rise "
                f"from 0 to below {size}, but one here does not. Rebuild it with Vectors.sparse."
            )
        dense = np.zeros(len(array) * size, NUMPY_TYPES[values.type])
        dense[slots] = flat.numbers(values)
        return Rows(dense, size, flat.validity_buffer(array))


@dataclass(frozen=True)
class BFloat16(Storage):
    """Read as float32, of which a bfloat16 is the upper half."""

    name = "lance.bfloat16"

    def read(self, array: pa.Array, column: ColumnType) -> Rows:
        rows = Rows.of(array)
        halves = fixed(_HALVES.read(rows.values))
        singles = flat.from_bfloat16(halves.numbers(), halves.validity)
        return Rows(singles, rows.size, rows.validity)

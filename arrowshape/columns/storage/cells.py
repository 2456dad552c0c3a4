"""Tensors that a cell holds as text or as a .npy file, and a column of nothing but nulls.

Such a column's type says nothing of its shape or its values, so only `retype` with a whole spec can
read it. Text is parsed in two parts: its brackets give each row's shape, and its words the values.
A row that does not fit raises `Misfits`, which `on_error="null"` turns into null rows.
"""

from __future__ import annotations

import io
import json
import math
import re
import tokenize
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib import format as npy

from arrowshape.columns import flat
from arrowshape.columns.batch import Batch, Tensors, fixed
from arrowshape.columns.ragged import Ragged
from arrowshape.columns.storage.base import ColumnType, Storage
from arrowshape.columns.storage.binary import Bytes, end_to_end
from arrowshape.columns.storage.plain import Scalars
from arrowshape.columns.storage.variable import narrowed
from arrowshape.errors import Misfits, TensorError, in_rows, quoted
from arrowshape.support.arrays import Array, DType
from arrowshape.types import metadata
from arrowshape.types.shapes import Shape, fits, fixed_count, shape_text
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import NUMPY_TYPES

_BETWEEN = r"\[\](){},\s"
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_NPY_MAGIC = np.frombuffer(npy.MAGIC_PREFIX, np.uint8)
_NPY_LEAST_BYTES = 64


def cells_of(column: ColumnType) -> Storage | None:
    """Give the way to read a column, if only a whole spec can say what it holds."""
    if type(column.storage) is Bytes:
        return column.storage if column.storage.width else Binaries()
    if not isinstance(column.storage, Scalars):
        return None
    if column.value_type in (pa.string(), pa.large_string()):
        return Text()
    return Nulls() if column.value_type == pa.null() else None


@dataclass(frozen=True)
class Nulls(Storage):
    name = "null"

    def read(self, array: pa.Array, column: ColumnType) -> Batch:
        nothing = np.zeros((0, len(column.shape)), np.int64)
        rows = Ragged(pa.nulls(0, column.value_type), nothing).spread(np.zeros(len(array), bool))
        return narrowed(rows, column.shape)


@dataclass(frozen=True)
class Text(Storage):
    """As JSON, Python, NumPy and PostgreSQL print an array."""

    name = "text"

    def check(self, spec: TensorSpec, column: ColumnType) -> None:
        if spec.value_type not in NUMPY_TYPES:
            raise TensorError(f"Text is read as numbers or bools, not as {spec.value_type}.")

    def read(self, array: pa.Array, column: ColumnType) -> Tensors:
        texts = fixed(Scalars().read(array, column)).values
        is_abridged = flat.numbers(pc.match_substring(texts, "...").fill_null(False))
        if len(rows := np.flatnonzero(is_abridged)):
            raise Misfits(
                'has "..." in the place of most of its values, as NumPy prints a long array. They '
                "are lost, so write the text again from array.tolist(), or use Parquet.",
                rows,
            )
        texts = _without_numpys_names(texts, len(column.shape))
        # Few rows differ in their brackets and commas, so each outline is parsed once.
        outlines = pc.replace_substring_regex(texts, f"[^{_BETWEEN}]+", "0").dictionary_encode()
        found = [
            _outline_shape(outline, column.shape) for outline in outlines.dictionary.to_pylist()
        ]
        outline_indices, valid = flat.integers(outlines.indices), flat.valid(texts)
        is_misfit = np.array([row_shape is None for row_shape in found] + [False])[outline_indices]
        if len(rows := np.flatnonzero(is_misfit)):
            problem = (
                f"is {quoted(texts[rows[0]].as_py())}, which is not {shape_text(column.shape)} "
                "numbers in brackets."
            )
            raise Misfits(problem, rows)
        no_sizes = (0,) * len(column.shape)
        shapes = np.array([row_shape or no_sizes for row_shape in (*found, None)], np.int64)[
            outline_indices
        ]
        words = pc.split_pattern_regex(texts, f"[{_BETWEEN}]+").flatten()
        words = pc.utf8_lower(words.filter(pc.not_equal(words, "")))
        with in_rows(lambda index: np.searchsorted(np.cumsum(shapes.prod(1)), index, "right")):
            values = _numbers(words, column.value_type)
        return narrowed(Ragged(values, shapes, valid), column.shape)


def _without_numpys_names(texts: pa.Array, rank: int) -> pa.Array:
    """In a list, NumPy prints `np.float32(0.5)`, `np.True_` and `array([1.], dtype=float32)`."""
    if not pc.any(pc.match_substring_regex(texts, r"np\.|array\(")).as_py():
        return texts
    texts = pc.replace_substring_regex(texts, r"np\.(True|False)_", r"\1")
    texts = pc.replace_substring_regex(texts, r"np\.(?:u?int|float)\d+\(([^()]*)\)", r"\1")
    for _ in range(rank):  # An array of objects holds more arrays.
        texts = pc.replace_substring_regex(texts, r"array\(([^()]*\])(?:,\s*dtype=\w+)?\)", r"\1")
    return texts


def _outline_shape(outline: str, shape: Shape) -> tuple[int, ...] | None:
    """Give the shape of an outline such as `[[0 0] [0 0]]`, if it fits the declared one."""
    brackets = outline.strip().translate(str.maketrans("({})", "[[]]"))
    listed = re.sub(r"(?<=[0\]])\s+(?=[0\[])", ",", re.sub(r",\s*]", "]", brackets))
    try:
        return _row_shape(np.array(json.loads(listed), np.int8).shape, shape)
    except (ValueError, RecursionError):
        return None


def _row_shape(found: tuple[int, ...], shape: Shape) -> tuple[int, ...] | None:
    """Give a row's shape, if it has the one declared, or is flat and can be given it."""
    if len(found) == 1 and shape.count(None) < 2:
        sizes = tuple(size or found[0] // fixed_count(shape) for size in shape)
        return sizes if math.prod(sizes) == found[0] else None
    return found if fits(found, shape) else None


def _numbers(words: pa.Array, value_type: pa.DataType) -> pa.Array:
    words = pc.if_else(pc.is_in(words, pa.array(["null", "none"], words.type)), None, words)
    dtype = NUMPY_TYPES[value_type]
    with suppress(pa.ArrowInvalid):
        if dtype.kind != "f":
            return words.cast(value_type)
    is_number = pc.match_substring_regex(words, _NUMBER)
    if dtype.kind != "f":  # Some word is no such value. Python compares the rest exactly.
        listed = [_whole_number(word, dtype) for word in words.to_pylist()]
        values = pa.array(listed, value_type)
        is_lost = ~flat.valid(values)
    else:
        wide = flat.numbers(pc.if_else(is_number, words, None).cast(pa.float64()))
        with np.errstate(all="ignore"):
            values = flat.from_numbers(wide.astype(dtype), flat.validity_buffer(words))
        is_infinite = flat.numbers(pc.match_substring(words, "inf"))
        is_lost = ~flat.numbers(is_number) | (np.isinf(flat.numbers(values)) & ~is_infinite)
    if len(places := np.flatnonzero(is_lost & flat.valid(words))):
        raise Misfits(f"holds {quoted(words[places[0]].as_py())}, which is not a {dtype}.", places)
    return values


def _whole_number(word: str | None, dtype: DType) -> int | None:
    if dtype.kind == "b":
        return {"true": True, "1": True, "false": False, "0": False}.get(word or "")
    found = re.fullmatch(r"([-+]?\d{1,20})(\.0*)?", word or "")
    return (
        int(found[1])
        if found and np.iinfo(dtype).min <= int(found[1]) <= np.iinfo(dtype).max
        else None
    )


@dataclass(frozen=True)
class Binaries(Bytes):
    """Each cell is raw values, or a .npy file."""

    def check(self, spec: TensorSpec, column: ColumnType) -> None:
        metadata.packed_width(spec.value_type, spec.shape)

    def read(self, array: pa.Array, column: ColumnType) -> Tensors:
        data, offsets = end_to_end(array)
        lengths, valid = np.diff(offsets), flat.valid(array)
        could_be_files = (
            valid
            & (lengths >= _NPY_LEAST_BYTES)
            & (column.is_variable | (lengths != column.row_bytes))
        )
        heads = data[offsets[:-1][could_be_files, None] + np.arange(len(_NPY_MAGIC))]
        files = set(np.flatnonzero(could_be_files)[(heads == _NPY_MAGIC).all(1)].tolist())
        if not files and column.shape.count(None) < 2:
            return super().read(array, column)
        dtype, found, problems = NUMPY_TYPES[column.value_type], [], {}
        shapes = np.zeros((len(array), len(column.shape)), np.int64)
        for row in np.flatnonzero(valid).tolist():
            cell = data[offsets[row] : offsets[row + 1]]
            try:
                values = _from_npy(cell, dtype) if row in files else cell.view(dtype)
                if (shape := _row_shape(values.shape, column.shape)) is None:
                    raise ValueError(f"its shape is {values.shape}")
            except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
                problems[row] = error
            else:
                shapes[row] = shape
                found.append(values.ravel())
        if problems:
            reason = next(iter(problems.values()))
            raise Misfits(
                f"is not a .npy file, or raw values, of {column.spec}: {reason}.",
                np.array([*problems]),
            )
        values = np.concatenate([np.empty(0, dtype), *found], dtype=dtype)
        return narrowed(Ragged(values, shapes, valid), column.shape)


def _from_npy(cell: Array, dtype: DType) -> Array:
    width = 2 if cell[len(_NPY_MAGIC)] == 1 else 4
    end = npy.MAGIC_LEN + width + int.from_bytes(cell[npy.MAGIC_LEN :][:width].tobytes(), "little")
    shape, is_fortran, stored = _npy_header(cell[: min(end, 1 << 14)].tobytes())
    if stored.newbyteorder("=") != dtype:
        raise ValueError(f"it holds {stored}")
    return cell[end:].view(stored).reshape(shape, order="F" if is_fortran else "C")


@lru_cache(maxsize=64)
def _npy_header(head: bytes) -> tuple[tuple[int, ...], bool, DType]:
    major, _ = npy.read_magic(file := io.BytesIO(head))
    return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(file)

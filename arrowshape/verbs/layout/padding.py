"""Bring rows to one size, or tell their own sizes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from arrowshape.columns.groups import Stack
from arrowshape.columns.rows import exact_scalar
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.plain import scalars
from arrowshape.engine.actions import Action
from arrowshape.engine.steps import (
    ByName,
    Lowered,
    Step,
    Work,
    argument,
    by_name,
    dtype_of,
    named_axes,
    one_of,
    with_axes,
    with_sizes,
)
from arrowshape.errors import RowError, TensorError, shown
from arrowshape.support import parsing
from arrowshape.support.arrays import Array, Scalar
from arrowshape.support.limits import MAX_ELEMENTS
from arrowshape.types.shapes import shape_text
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.base import Axis, Extensible, Result
from arrowshape.verbs.layout.crops import CenterCrop, Crop
from arrowshape.verbs.math.values import filler


class PaddingVerbs(Extensible[Result]):
    __slots__ = ()

    def size(self, axis: Axis) -> Result:
        """Give each row's size on one axis.

        It returns a plain integer column. It refuses an unknown axis.

        Parameters
        ----------
        axis
            Its name or number.

        Examples
        --------
        >>> pl.Series([[1, 2, 3], [4]]).tensor.retype([None]).tensor.size(0).to_list()
        [3, 1]
        """
        return self._extended(SizeOf.of(axis=axis))

    def pad(
        self,
        /,
        *,
        value: float = 0,
        align: Literal["start", "center", "end"] = "start",
        truncate: bool = False,
        **sizes: int,
    ) -> Result:
        """Pad the named axes to these sizes.

        It returns a copy with those sizes. It refuses a longer row, unless `truncate` is set, and a
        value that the type cannot hold.

        Parameters
        ----------
        value
            What to pad with. It must be a value of the column's type.
        align
            Where the row's own values go. With ``"center"``, ``(size - n) // 2`` goes before.
        truncate
            Cut a longer row, keeping its start, centre or end. Otherwise it is an error.
        **sizes
            The size of each axis, by name.

        Examples
        --------
        >>> tokens = pl.Series([[1, 2, 3], [4]]).tensor.retype([None], dims="T")
        >>> tokens.tensor.pad(T=2, truncate=True).to_list()
        [[1, 2], [4, 0]]
        """
        step = Pad.of(sizes=sizes, value=value, align=align, truncate=truncate)
        return self._extended(step)

    def pad_mask(
        self,
        /,
        *,
        align: Literal["start", "center", "end"] = "start",
        truncate: bool = False,
        **sizes: int,
    ) -> Result:
        """Mark where `pad` keeps the row's own values.

        It returns a bool tensor of just the named axes. It refuses the rows that `pad` does.

        Parameters
        ----------
        align
            As for `pad`.
        truncate
            As for `pad`.
        **sizes
            The size of each axis, by name.

        Examples
        --------
        >>> pl.Series([[7]]).tensor.retype([None], dims="T").tensor.pad_mask(T=2).to_list()
        [[True, False]]
        """
        return self._extended(PadMask.of(sizes=sizes, align=align, truncate=truncate))


@dataclass(frozen=True)
class SizeOf(Step):
    verb = "size"
    takes_variable_sizes = True
    axis: int | str = argument(parsing.axis)

    def lower(self, column: ColumnType) -> Work:
        return scalars(pa.int64()), [Measure(self.spec_of(column).axis_index(self.axis))]


@dataclass(frozen=True)
class PadMask(Step):
    verb = "pad_mask"
    spread = "sizes"
    takes_variable_sizes = True
    sizes: ByName = argument(by_name(parsing.positive))
    align: str = argument(one_of("start", "center", "end"), "start", keyword=True)
    truncate: bool = argument(parsing.flag, False, keyword=True)

    def __post_init__(self) -> None:
        if not self.sizes:
            raise TensorError(f"Name the axes and their sizes, as in {self.verb}(T=128).")

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        sizes = self._checked_sizes(spec)
        mask = replace(with_axes(with_sizes(spec, sizes), list(sizes)), value_type="bool")
        return mask, [Ones(tuple(sizes)), self._padding(dict(enumerate(sizes.values())), False)]

    def _checked_sizes(self, spec: TensorSpec) -> dict[int, int]:
        for name, size in self.sizes:
            own = spec.shape[spec.axis_index(name)]
            if own is not None and own > size and not self.truncate:
                raise TensorError(
                    f"Axis {shown(name)} has {own} values, more than {size}. Pad to more, or pass "
                    "truncate=True."
                )
        return dict(named_axes(spec, self.sizes))

    def _padding(self, sizes: dict[int, int], value: Scalar) -> Padding:
        return Padding(tuple(sizes.items()), self.align, self.truncate, value)


@dataclass(frozen=True)
class Pad(PadMask):
    verb = "pad"
    value: float = argument(filler, 0, keyword=True)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        dtype_of(spec)
        sizes, value = self._checked_sizes(spec), exact_scalar(self.value, spec.value_type, "value")
        if any(spec.shape[axis] is None or spec.shape[axis] < size for axis, size in sizes.items()):
            return with_sizes(spec, sizes), [self._padding(sizes, value)]
        if self.align == "center":
            return CenterCrop(self.sizes).lower_spec(spec)
        ranges = []
        for name, size in self.sizes:
            start = spec.shape[spec.axis_index(name)] - size if self.align == "end" else 0
            ranges.append((name, (start, start + size)))
        return Crop(ByName(ranges)).lower_spec(spec)


@dataclass(frozen=True)
class Padding(Action):
    grows = True
    sizes: tuple[tuple[int, int], ...]
    """Each axis, and its size."""
    align: str
    truncates: bool
    value: Scalar | Array = 0

    def apply(self, values: Array) -> Array:
        return self._padded(values, self.value)

    def carry(self, valid: Array) -> Array:
        return self._padded(valid, True)

    def _padded(self, values: Array, filler: Scalar | Array) -> Array:
        shape, source, target = list(values.shape), *([slice(None)] * values.ndim for _ in "st")
        for axis, size in self.sizes:
            own = values.shape[axis + 1]
            if own > size and not self.truncates:
                raise RowError(
                    f"has {own} values on axis {axis}, more than the {size} to pad to. Pad to "
                    "more, or pass truncate=True."
                )
            spare, kept = abs(size - own), min(size, own)
            starts = {"start": 0, "center": spare // 2, "past center": -(-spare // 2), "end": spare}
            start = starts[self.align]
            (source if own > size else target)[axis + 1] = slice(start, start + kept)
            shape[axis + 1] = size
        if math.prod(shape[1:]) > MAX_ELEMENTS:
            raise RowError(
                f"would be {shape_text(shape[1:])} once padded, past the limit of {MAX_ELEMENTS:,} "
                "values. Pad to less, or crop it first."
            )
        result = np.full(shape, filler, values.dtype)
        result[tuple(target)] = values[tuple(source)]
        return result


@dataclass(frozen=True)
class Ones(Action):
    """True over some axes of each row, and so what padding makes into its mask."""

    axes: tuple[int, ...]

    def run(self, rows: Stack) -> Stack:
        shape = rows.values.shape
        return Stack(np.broadcast_to(True, (shape[0], *(shape[axis + 1] for axis in self.axes))))


@dataclass(frozen=True)
class Measure(Action):
    axis: int

    def run(self, rows: Stack) -> Stack:
        return Stack(np.full(len(rows.values), rows.values.shape[self.axis + 1], np.int64))

"""Bring rows to one size, or tell their own sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from arrowshape.columns.groups import Stack
from arrowshape.columns.rows import exact_scalar
from arrowshape.columns.storage.plain import scalars
from arrowshape.engine.actions import Action
from arrowshape.engine.flow import Flow
from arrowshape.errors import RowError, TensorError, quoted
from arrowshape.support.arrays import Array, Scalar
from arrowshape.support.limits import MAX_ELEMENTS
from arrowshape.types.axes import axis_name, named_axes, with_axes, with_sizes
from arrowshape.types.shapes import shape_text
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import ARROW_TYPES
from arrowshape.verbs.arguments import Axis, Positive
from arrowshape.verbs.declaring import Arguments, verb, verb_with
from arrowshape.verbs.layout.crops import Center, Slice, windowed

Align: TypeAlias = Literal["start", "center", "end"]


def _filler(value: object, what: str) -> float:
    """Read a number as it is given. Its fit to a column's type is judged later."""
    plain = value.item() if isinstance(value, np.generic) else value
    if not isinstance(plain, int | float) or (isinstance(plain, int) and plain.bit_length() > 64):
        raise TensorError(f"{what} must be a number or a bool, not {quoted(value)}.")
    # One object for every NaN, so that steps that hold it are equal.
    return math.nan if math.isnan(plain) else plain + 0.0 if isinstance(plain, float) else plain


def _has_sizes(arguments: Arguments) -> None:
    if not arguments["sizes"]:
        raise TensorError("Name the axes and their sizes, as in T=128.")


@verb
def size(flow: Flow, /, axis: Axis) -> Flow:
    """Give each row's size on one axis, as a plain column.

    Parameters
    ----------
    axis
        Its name or number.

    Examples
    --------
    >>> pl.Series([[1, 2, 3], [4]]).tensor.retype([None]).tensor.size(0).to_list()
    [3, 1]
    """
    return flow.then(scalars(pa.int64()), Measure(flow.spec.axis_index(axis)))


@verb_with(check=_has_sizes)
def pad(
    flow: Flow,
    /,
    *,
    align: Align = "start",
    truncate: bool = False,
    value: Annotated[float, _filler] = 0,
    **sizes: Positive,
) -> Flow:
    """Pad the named axes to these sizes.

    Parameters
    ----------
    align
        Where the row's own values go. With ``"center"``, ``(size - n) // 2`` goes before.
    truncate
        Cut a longer row, keeping its start, centre or end. Otherwise it is an error.
    value
        What to pad with. It must be a value of the column's type.
    **sizes
        The size of each axis, by name.

    Examples
    --------
    >>> tokens = pl.Series([[1, 2, 3], [4]]).tensor.retype([None], dims="T")
    >>> tokens.tensor.pad(T=2, truncate=True).to_list()
    [[1, 2], [4, 0]]
    """
    spec, wanted = flow.spec, _checked_sizes(flow.spec, sizes, truncate)
    filler = exact_scalar(value, ARROW_TYPES[flow.dtype], "value")
    if any((spec.shape[axis] or 0) < size for axis, size in wanted.items()):
        padding = Padding(tuple(wanted.items()), align, truncate, filler)
        return flow.then(with_sizes(spec, wanted), padding)
    for axis, size in wanted.items():
        ends = (-size, None) if align == "end" else (0, size)
        flow = windowed(flow, Center(axis, size) if align == "center" else Slice(axis, *ends))
    return flow


@verb_with(check=_has_sizes)
def pad_mask(
    flow: Flow, /, *, align: Align = "start", truncate: bool = False, **sizes: Positive
) -> Flow:
    """Mark where `pad` keeps the row's own values, in a bool tensor of just the named axes.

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
    wanted = _checked_sizes(flow.spec, sizes, truncate)
    mask = replace(with_axes(with_sizes(flow.spec, wanted), list(wanted)), value_type="bool")
    padding = Padding(tuple(enumerate(wanted.values())), align, truncate, False)
    return flow.then(mask, Ones(tuple(wanted)), padding)


def _checked_sizes(spec: TensorSpec, sizes: Mapping[str, int], truncates: bool) -> dict[int, int]:
    wanted = named_axes(spec, sizes)
    for axis, size in wanted.items():
        if (spec.shape[axis] or 0) > size and not truncates:
            raise TensorError(
                f"Axis {axis_name(spec, axis)} has {spec.shape[axis]} values, more than {size}. "
                "Pad to more, or pass truncate=True."
            )
    return wanted


def room_before(spare: Any, align: str) -> Any:
    """Tell how much of what is spare goes before, by arithmetic that a graph can also trace."""
    return {"start": 0, "center": spare // 2, "past center": (spare + 1) // 2, "end": spare}[align]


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
        shape = list(values.shape)
        source = [slice(None)] * values.ndim
        target = [slice(None)] * values.ndim
        for axis, size in self.sizes:
            own = values.shape[axis + 1]
            if own > size and not self.truncates:
                raise RowError(
                    f"has {own} values on axis {axis}, more than the {size} to pad to. Pad to "
                    "more, or pass truncate=True."
                )
            start, kept = room_before(abs(size - own), self.align), min(size, own)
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


@dataclass(frozen=True, eq=False)
class Margins(Action):
    """Padding to sizes that follow from each row's own."""

    grows = True
    axes: tuple[int, ...]
    rule: Callable[..., Sequence[Any]]
    align: str
    filler: Array

    def apply(self, values: Array) -> Array:
        return self._padding(values).apply(values)

    def carry(self, valid: Array) -> Array:
        return self._padding(valid).carry(valid)

    def _padding(self, values: Array) -> Padding:
        sizes = map(int, self.rule(*(values.shape[axis + 1] for axis in self.axes)))
        return Padding(tuple(zip(self.axes, sizes, strict=True)), self.align, False, self.filler)

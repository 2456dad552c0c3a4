"""Specs with other axes. Names and labels follow the values that they name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from arrowshape.errors import TensorError, choices, quoted
from arrowshape.types.shapes import Shape, Size
from arrowshape.types.spec import TensorSpec


def named_axes(spec: TensorSpec, given: Mapping[str, Any]) -> dict[int, Any]:
    """Turn the names of `**sizes` into axes, in the column's order."""
    axes = {spec.axis_index(name): value for name, value in given.items()}
    if len(axes) < len(given):
        raise TensorError("Two of the names are the same axis. Give each axis once.")
    return dict(sorted(axes.items()))


def axis_name(spec: TensorSpec, axis: int) -> str:
    return quoted(spec.dims[axis] if spec.dims else axis)


def with_axes(spec: TensorSpec, axes: Sequence[int]) -> TensorSpec:
    """Keep these axes, in this order."""
    dims = spec.dims and [spec.dims[axis] for axis in axes]
    channels = spec.channels if spec.channel_axis in axes else None
    return TensorSpec(spec.value_type, [spec.shape[axis] for axis in axes], dims, channels)


def with_sizes(spec: TensorSpec, sizes: Mapping[int, Size]) -> TensorSpec:
    """Change some sizes. Labels go if their axis changes."""
    shape: Shape = tuple(sizes.get(axis, size) for axis, size in enumerate(spec.shape))
    channel = spec.channel_axis
    keeps = channel is not None and shape[channel] == spec.shape[channel]
    return TensorSpec(spec.value_type, shape, spec.dims, spec.channels if keeps else None)


def with_positions(spec: TensorSpec, axis: int, kept: Sequence[int]) -> TensorSpec:
    """Keep these positions of one axis."""
    labels = spec.channels
    channels = [labels[index] for index in kept] if labels and axis == spec.channel_axis else labels
    shape = (*spec.shape[:axis], len(kept), *spec.shape[axis + 1 :])
    return TensorSpec(spec.value_type, shape, spec.dims, channels)


def label_indices(wanted: Sequence[str], labels: Sequence[str]) -> list[int]:
    """Find each label as spelled or, where that leaves no doubt, in another case."""
    if tuple(wanted) == tuple(labels):
        return list(range(len(labels)))
    exact = {label: index for index, label in reversed(list(enumerate(labels)))}
    folded: dict[str, list[int]] = {}
    for label, index in exact.items():
        folded.setdefault(label.casefold(), []).append(index)
    indices = []
    for label in wanted:
        found = [exact[label]] if label in exact else folded.get(label.casefold(), [])
        if len(found) != 1:
            raise TensorError(f"There is no channel {quoted(label)}. {choices(label, exact)}")
        indices += found
    return indices

"""The one check that rows in a batch do not change each other's results."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from arrowshape.errors import TensorError
from arrowshape.models.calls import Call, ModelOutput
from arrowshape.models.runtimes.samples import are_close
from arrowshape.models.runtimes.uneven import Uneven, as_output
from arrowshape.support.arrays import Array

_QUANTIZING = 0.05
"""Of an output's largest value: rows that share a quantisation scale move each other by less."""


def rows_mix(call: Call, model_outputs: Sequence[ModelOutput], pair: Sequence[Array]) -> bool:
    """Change a batch's first row and its last, and see whether the others' results stay.

    `pair` holds two rows that differ, for each input. Only `model_outputs` are compared.
    """
    between = [1] * ((call.fixed_rows or 2) - 2)
    base, first, last = (
        _scored(call, model_outputs, pair, [start, *between, end])
        for start, end in ((0, 1), (1, 1), (0, 0))
    )
    moved = [
        index
        for index, result in enumerate(base)
        if result.shape == first[index].shape == last[index].shape
        and not (
            are_close(result[1:], first[index][1:]) and are_close(result[:-1], last[index][:-1])
        )
    ]
    # A model with random results differs from itself, which shows nothing.
    again = _scored(call, model_outputs, pair, [0, *between, 1]) if moved else []
    return any(are_close(base[index], again[index]) for index in moved)


def only_shares_a_scale(
    call: Call, model_outputs: Sequence[ModelOutput], alike: Sequence[Array]
) -> bool:
    """Distinguish a scale that the batch shares from rows that really mix.

    A model that quantises each batch ignores the rows' order, and similar rows move each other's
    results only a little. Time steps do neither.
    """
    results = (_scored(call, model_outputs, alike, rows) for rows in ([0, 1], [1, 0], [2, 1]))
    return all(
        are_close(base, turned[::-1]) and are_close(base[1:], other[1:], _QUANTIZING)
        for base, turned, other in zip(*results, strict=True)
    )


def differing_row(arrays: Sequence[Array]) -> int:
    """Find a row that is unlike the first, or give 0."""
    for row in range(len(arrays[0]) - 1, 0, -1):
        if not all(np.array_equal(array[0], array[row]) for array in arrays):
            return row
    return 0


def mixing_error(call: Call) -> TensorError:
    assumed = [model_input for model_input in call.model_inputs if model_input.reading.is_assumed]
    if not assumed:
        return TensorError(
            "Rows in one batch change each other's results in this model, as they do in a layer "
            "that takes time first, or uses the batch's statistics. Make it take the batch first, "
            "or pass batch_size=1 if it is meant to get one row a call."
        )
    return TensorError(
        f"The model does not say which axis of {', '.join(str(given.port) for given in assumed)} "
        f"is the batch, and rows that go along axis {assumed[0].reading.axis} change each "
        "other's results, as time steps would. Export it with that axis named batch, or give "
        "rows that hold one whole input each."
    )


def _scored(
    call: Call, model_outputs: Sequence[ModelOutput], arrays: Sequence[Array], rows: list[int]
) -> list[Array]:
    outputs = dict(zip(call.outputs, call.raw([array[rows] for array in arrays]), strict=True))
    found = [(as_output(outputs[output.port]), output.axis) for output in model_outputs]
    return [
        np.empty(0)
        if axis is None or isinstance(values, Uneven) or values.ndim <= axis
        else np.moveaxis(values, axis, 0)
        for values, axis in found
    ]

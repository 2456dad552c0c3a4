"""Find how rows come out of a model. What it does not declare is found by trying it.

Polars must be told a result's shape before any row is scored. For each output, this finds which
axis is the batch and which sizes vary. The model is run on zeros with two rows, and again with
another number of rows or other sizes: an axis that follows the rows is the batch, and one that
follows the sizes is variable. Last comes the check that rows do not affect each other.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from arrowshape.errors import TensorError, quoted
from arrowshape.models.calls import Call, ModelOutput
from arrowshape.models.planning.mixing import mixing_error, only_shares_a_scale, rows_mix
from arrowshape.models.runtimes.ports import Port
from arrowshape.models.runtimes.samples import RETURNS, filled, first_working, trial_sizes
from arrowshape.models.runtimes.uneven import Output, as_output
from arrowshape.support.arrays import Array
from arrowshape.types.shapes import Shape, shape_text


def plan_call(call: Call, batch_size: int | None) -> tuple[list[ModelOutput], int | None, bool]:
    """Give the outputs' layouts, the most rows for a call, and whether rows surely stay apart."""
    model, most = call.model, _most_rows(call, batch_size)
    trial = _Trial(call, call.fixed_rows or min(2, most or 2), most)
    model_outputs = [trial.result(index) for index in range(len(call.outputs))]
    if model.mixes_rows or trial.rows == 1:
        return model_outputs, most, True
    if not (mixes := trial.mixes(model_outputs)):
        return model_outputs, most, mixes is not None
    assumed = [model_input for model_input in call.model_inputs if model_input.reading.is_assumed]
    is_marked = model.hides_layout and all(
        model_input.port.batch_axis is not None for model_input in assumed
    )
    may_be_quantized = not (assumed or model.is_trusted_when_stated)
    if not call.fixed_rows and (
        is_marked
        or (may_be_quantized and only_shares_a_scale(call, model_outputs, trial.random_rows(3)))
    ):
        return model_outputs, batch_size or 1, True
    raise mixing_error(call)


def plan_stated_call(
    call: Call, batch_size: int | None, shapes: Sequence[Shape]
) -> tuple[list[ModelOutput], int | None]:
    """The same, from the shapes that the user gave, and without running the model."""
    given = call.model_inputs[0].reading.axis
    results = []
    for port, shape in zip(call.outputs, shapes, strict=True):
        axes = (_declared_axis(call, port), port.batch_axis, None if port.shape else given, 0)
        axis = None if given is None else next(axis for axis in axes if axis is not None)
        if port.shape is not None:
            row = tuple(size for index, size in enumerate(port.shape) if index != axis) or (1,)
            if len(row) == len(shape):
                agrees = all(
                    None in pair or len(set(pair)) == 1 for pair in zip(row, shape, strict=True)
                )
            else:  # It may have no axis for the batch, and give one row's result whole.
                agrees = len(port.shape) == len(shape) and _most_rows(call, batch_size) == 1
            if not agrees:
                raise TensorError(
                    f"returns gives the shape {shape_text(shape)}, but the model declares {port}. "
                    "Give one row's shape, without the batch."
                )
        results.append(ModelOutput(port, axis, shape, is_stated=True))
    return results, _most_rows(call, batch_size)


def _most_rows(call: Call, batch_size: int | None) -> int | None:
    """Give the most rows that a call may have, or `None` to leave that to their size."""
    model = call.model
    by_values = any(
        model.sizes_follow_values(port) and None in (port.shape or [None]) for port in call.outputs
    )
    if by_values and not call.fixed_rows:
        declared = all(_declared_axis(call, port) is not None for port in call.outputs)
        return batch_size if declared and batch_size else 1
    return 1 if batch_size is None and model.mixes_rows else call.fixed_rows or batch_size


def _declared_axis(call: Call, port: Port) -> int | None:
    """Give an output's batch axis, if its marks or its symbols show it without a trial."""
    axes = [model_input.reading.axis for model_input in call.model_inputs]
    if not port.shape or all(axis is None for axis in axes):
        return None
    symbols = {
        model_input.port.symbol(model_input.reading.axis) for model_input in call.model_inputs
    } - {None}
    shared = [axis for axis, symbol in enumerate(port.symbols) if symbol in symbols]
    if port.roles_are_certain and port.batch_axis is not None:
        return port.batch_axis
    if len(shared) == 1 and not any(
        model_input.port.roles_are_certain and model_input.reading.axis
        for model_input in call.model_inputs
    ):
        return shared[0]
    lone = [axis for axis, size in enumerate(port.shape) if size in (None, call.fixed_rows)]
    is_plain = lone == [0] and port.shape[0] == call.fixed_rows
    return 0 if is_plain and not call.model.sizes_follow_values(port) else None


class _Trial:
    """Runs the model only when asked, and once for each sample."""

    def __init__(self, call: Call, rows: int, most: int | None) -> None:
        self._call, self.rows = call, rows
        self._other_rows = None if call.fixed_rows or rows == 1 else 3 if (most or 3) > 2 else 1
        self._has_variable_sizes = any(
            None in model_input.row_shape for model_input in call.model_inputs
        )
        self._runs: dict[Any, list[Output]] = {}
        self._could_fault = call.model.could_fault
        """Then only zeros are made up, and the least sizes."""
        self._sizes = trial_sizes(
            (model_input.row_shape for model_input in call.model_inputs), rising=self._could_fault
        )
        self._size = 0
        """What variable sizes were, when the model first ran."""

    def result(self, index: int) -> ModelOutput:
        call = self._call
        port = call.outputs[index]
        port.dtype  # noqa: B018  Refuses what is no tensor, before the model is run.
        axis = _declared_axis(call, port)
        if axis is not None and port.shape:
            declared = port.shape[:axis] + port.shape[axis + 1 :]
            if None not in declared:
                return ModelOutput(port, axis, declared)
        shape = self._on_zeros()[index].shape
        if axis is None or len(shape) <= axis or shape[axis] != self.rows:
            axis = self._found_axis(index, shape)
        varying = self._varying_axes(index, shape)
        sizes = [
            None if number in varying else size
            for number, size in enumerate(shape)
            if number != axis
        ]
        return ModelOutput(port, axis, tuple(sizes))

    def mixes(self, model_outputs: Sequence[ModelOutput]) -> bool | None:
        """Give `None` if the model refuses made-up rows, so that only real ones can tell."""
        if self._could_fault:
            return None
        try:
            if self._has_variable_sizes:
                self._on_zeros()
            pair = self.random_rows(2)
            for rows in pair:
                if rows.dtype == object:
                    rows[1] = "1"
                else:
                    rows[1] = 4 * (1 - rows[0]) if rows.dtype.kind == "f" else rows[0] == 0
            return rows_mix(self._call, model_outputs, pair)
        except TensorError:
            return None

    def random_rows(self, rows: int) -> list[Array]:
        return self._made_up(rows, self._size, 0)

    def _found_axis(self, index: int, shape: tuple[int, ...]) -> int | None:
        """Find an output's batch axis, as the one whose size follows the number of rows."""
        call = self._call
        port = call.outputs[index]
        given = [
            model_input.reading.axis
            for model_input in call.model_inputs
            if model_input.reading.axis is not None
        ]
        axes = [axis for axis, size in enumerate(shape) if size == self.rows]
        if self.rows == 1:
            if call.model.sizes_follow_values(port) and port.shape:
                axes = [axis for axis in axes if port.shape[axis] == 1]
            marked = [port.batch_axis] if port.batch_axis is not None else []
            return next((axis for axis in (*given, *marked, 0) if given and axis in axes), None)
        alone = call.model.shapes_for_one_row.get(port.name)
        if axes == [0] and alone == (1, *shape[1:]):
            return 0
        if self._other_rows:
            other = self._run(self._other_rows, self._size)[index].shape
            if len(other) == len(shape):
                axes = [axis for axis in axes if other[axis] == self._other_rows]
            else:
                axes = axes[:1]
        elif len(axes) > 1:
            axes = [axis for axis in axes if not self.mixes([ModelOutput(port, axis, ())])][:1]
            if not axes:
                raise mixing_error(call)
        if len(axes) != 1:
            raise TensorError(
                f"The output {quoted(port.name)} has the shape {shape} for {self.rows} rows, so it "
                "cannot be split among them. Choose an output with an axis for the batch, or pass "
                f"batch_size=1. If its shape depends on the values, {RETURNS}."
            )
        return axes[0]

    def _varying_axes(self, index: int, shape: tuple[int, ...]) -> set[int]:
        """Find the axes of an output whose sizes may differ from row to row."""
        call = self._call
        port = call.outputs[index]
        declared = (
            port.shape if port.shape and len(port.shape) == len(shape) else (None,) * len(shape)
        )
        unknown = {axis for axis, size in enumerate(declared) if size is None}
        given = {
            symbol for model_input in call.model_inputs for symbol in model_input.port.symbols
        } - {None}
        varying = {axis for axis in unknown if shape[axis] == 0}
        if call.model.sizes_follow_values(port):
            named = port.symbols if len(port.symbols) == len(shape) else (None,) * len(shape)
            varying |= {axis for axis in unknown if named[axis] not in given}
        if (
            call.model.shapes_for_one_row
            and len(shape) > 1
            and port.dtype.kind in "iu"
            and not self._could_fault
        ):
            # Tokens and indices often vary in number, which zeros alone do not show.
            with suppress(TensorError):
                on_random = self._run(self.rows, self._size, seed=0)[index].shape
                if len(on_random) == len(shape):
                    varying |= {axis for axis in unknown if on_random[axis] != shape[axis]}
        if self._has_variable_sizes and unknown:
            other = None
            cautious = self._size // 2, self._size + 1
            bold = self._size * 2 + 32, self._size // 2
            for size in cautious if self._could_fault else bold:
                with suppress(TensorError):
                    other = other or self._run(self.rows, size)[index].shape
            changed = unknown if other is None or len(other) != len(shape) else None
            varying |= changed or {axis for axis in unknown if other and other[axis] != shape[axis]}
        return varying

    def _on_zeros(self) -> list[Output]:
        def attempt(_: None, size: int) -> list[Output]:
            results = self._run(self.rows, size)
            self._size = size
            return results

        return first_working(attempt, [None], [self._size] if self._size else self._sizes)

    def _run(self, rows: int, size: int, seed: int | None = None) -> list[Output]:
        if (rows, size, seed) not in self._runs:
            outputs = self._call.raw(self._made_up(rows, size, seed))
            self._runs[rows, size, seed] = list(map(as_output, outputs))
        return self._runs[rows, size, seed]

    def _made_up(self, rows: int, size: int, seed: int | None) -> list[Array]:
        """Give zeros or, with a seed, random values."""
        return [
            filled(
                (rows, *(declared or size for declared in model_input.row_shape)),
                model_input.port.dtype,
                seed,
            )
            for model_input in self._call.model_inputs
        ]

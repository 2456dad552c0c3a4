"""One call of a model, with the rows first on both sides.

A model may want its batch on another axis, have no batch axis, or take a set number of rows. `Call`
arranges the inputs to suit, and each `ModelOutput` undoes that. It also holds every result to the
shape and the type that were planned, since Polars has already been told them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from arrowshape.errors import OutOfMemory, OutputChanged, TensorError, quoted
from arrowshape.models.inputs import ModelInput
from arrowshape.models.runtimes.casting import PIXEL_TYPES, SCALE_OR_CAST
from arrowshape.models.runtimes.devices import is_out_of_memory
from arrowshape.models.runtimes.ports import Feeds, Model, Port
from arrowshape.models.runtimes.samples import RETURNS, sample
from arrowshape.models.runtimes.uneven import Output, Uneven
from arrowshape.support.arrays import Array, DType
from arrowshape.types.shapes import Shape, fits, long_sizes, shape_text


@dataclass(frozen=True)
class ModelOutput:
    """How rows come out of a port."""

    port: Port
    axis: int | None
    """`None` if all that comes out is one row's."""
    row_shape: Shape
    is_stated: bool = False
    """Whether the user gave its shape and type."""
    _numbers: DType | None = field(init=False)

    def __post_init__(self) -> None:
        dtype = self.port.dtype
        object.__setattr__(self, "_numbers", None if dtype.kind == "O" else dtype)

    def split(self, values: object, rows: int) -> Output:
        """Put the rows first, and hold the model to the shape and type that were planned."""
        if not isinstance(values, Uneven):
            return self._split(np.asarray(values), rows)
        if len(values.rows) != rows:
            raise self._misfit(values.shape, rows)
        return Uneven([self._split(row[None], 1)[0] for row in values.rows])

    def _split(self, given: Array, rows: int) -> Array:
        array, shape = given, self.row_shape
        if self.axis == 0 and array.shape == (rows, *shape) and array.dtype is self._numbers:
            return array
        if self.axis is not None and array.ndim == len(shape) + 1:
            array = np.moveaxis(array, self.axis, 0) if self.axis else array
        elif shape == (1,) and array.shape == (rows,):
            array = array[:, None]
        elif rows == 1:
            # A model that squeezes its output drops the batch too, when that is one row.
            squeezed = list(array.squeeze().shape) == long_sizes(shape)
            array = array.reshape(1, *shape) if squeezed else array[None]
        if array.shape != (rows, *shape) and not fits(array.shape, (rows, *shape)):
            raise self._misfit(given.shape, rows)
        return array if array.dtype == self.port.dtype != object else self._converted(array)

    def _misfit(self, found: tuple[int, ...], rows: int) -> OutputChanged:
        return OutputChanged(
            f"The output {quoted(self.port.name)} has the shape {found} for {rows} rows, where "
            f"{shape_text(self.row_shape) or 'one value'} for each was "
            + (
                "given in returns. Correct that, with None for sizes that vary."
                if self.is_stated
                else f"planned. If its shape depends on the values, {RETURNS}."
            )
        )

    def _converted(self, array: Array) -> Array:
        dtype = self.port.dtype
        if dtype.kind == "O" and array.dtype.kind in "OUST":
            texts = [
                text.decode() if isinstance(text, bytes) else text
                for text in array.ravel().tolist()
            ]
            return np.array(texts, object).reshape(array.shape)
        if array.size and (dtype.kind == "O" or not np.can_cast(array.dtype, dtype)):
            origin = "was given in returns" if self.is_stated else "was found on zeros"
            raise OutputChanged(
                f"The output {quoted(self.port.name)} holds {array.dtype}, where {dtype} {origin}. "
                "Make the model give one type, and say which in returns."
            )
        return array.astype(dtype)


def _default_most_calls(model: Model) -> int | None:
    """A second call keeps an accelerator busy while the first one's results are copied."""
    if not model.is_thread_safe:
        return 1
    return 2 if model.is_accelerated else None


class Call:
    def __init__(
        self,
        model: Model,
        model_inputs: Sequence[ModelInput],
        outputs: Sequence[Port],
        concurrency: int | None = None,
    ) -> None:
        self.model = model
        self.model_inputs, self.outputs = model_inputs, outputs
        self.concurrency = concurrency and min(concurrency, model.most_calls)
        self.most_calls = self.concurrency or _default_most_calls(model)
        given = {model_input.port.name for model_input in model_inputs}
        self._unused_inputs = [
            port for port in model.inputs if port.name not in given and not port.is_optional
        ]
        """Inputs that the runtime insists on, though the outputs do not depend on them."""
        sizes = {model_input.fixed_rows for model_input in model_inputs} - {None}
        if len(sizes) > 1:
            listed = ", ".join(
                f"{model_input.port} takes {model_input.fixed_rows or 'any'}"
                for model_input in model_inputs
            )
            raise TensorError(
                f"The inputs disagree on the rows in a call: {listed}. Check each field's shape."
            )
        self.fixed_rows = sizes.pop() if sizes else None
        is_plain = (
            len(model_inputs) == 1
            and model_inputs[0].reading.axis == 0
            and model_inputs[0].row_shape
        )
        self._only_input = (
            model_inputs[0].port.name if is_plain and not self._unused_inputs else None
        )
        """The one input, if it takes rows as they are."""

    def raw(self, arrays: Sequence[Array]) -> Sequence[object]:
        """Feed rows-first arrays, and give the outputs as the model does."""
        feeds = (
            {self._only_input: arrays[0]} if self._only_input is not None else self.arranged(arrays)
        )
        try:
            if self.most_calls is None:
                return self.model.run(feeds, self.outputs)
            return self.model.with_lock(
                partial(self.model.run, outputs=self.outputs), feeds, self.most_calls
            )
        except OutputChanged:
            raise
        except Exception as error:  # Each runtime has exceptions of its own.
            shapes = ", ".join(
                str(feeds[model_input.port.name].shape) for model_input in self.model_inputs
            )
            names = quoted(
                [model_input.port.name or "its input" for model_input in self.model_inputs]
            )
            problem = f"The model failed on {names} of shape {shapes}: {error}"
            if is_out_of_memory(error):
                raise OutOfMemory(f"{problem} Pass a smaller batch_size, or none.") from error
            if any(model_input.port.dtype in PIXEL_TYPES for model_input in self.model_inputs):
                problem += f"\nIt may take only floats. {SCALE_OR_CAST}"
            raise TensorError(problem) from error

    def arranged(self, arrays: Sequence[Array]) -> Feeds:
        rows, feeds = len(arrays[0]), {}
        for index, model_input in enumerate(self.model_inputs):
            array, axis = arrays[index], model_input.reading.axis
            if not model_input.row_shape:
                array = array.reshape(rows)
            if axis != 0:
                array = (
                    array[0, ...]
                    if axis is None
                    else np.ascontiguousarray(np.moveaxis(array, 0, axis))
                )
            feeds[model_input.port.name] = array
        for port in self._unused_inputs:
            feeds[port.name] = sample(port, rows)
        return feeds

    def __call__(self, arrays: Sequence[Array], results: Sequence[ModelOutput]) -> list[Output]:
        count = len(arrays[0])
        if self.fixed_rows and count < self.fixed_rows:
            # Copies of a real row stay within every range that the model expects.
            rows = np.minimum(np.arange(self.fixed_rows), count - 1)
            padded = self([array[rows] for array in arrays], results)
            return [np.asarray(output)[:count] for output in padded]
        outputs = self.raw(arrays)
        return [result.split(outputs[index], count) for index, result in enumerate(results)]

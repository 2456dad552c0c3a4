"""Feed a batch to a model, in calls of bounded size and of one shape.

`Score` is the op that `predict` lowers to. A batch's rows are grouped by shape, since a call takes
one array for each input, and texts are sorted by length, since a model pads them. Each group is cut
into calls, which are halved if memory runs out. The results go back into the rows' order.

If planning could not show that a model keeps its rows apart, the first real rows that differ must
show it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat, groups
from arrowshape.columns.batch import Batch, Fields, Parts, Tensors
from arrowshape.columns.flat import text_lengths
from arrowshape.columns.groups import Indices, Stack
from arrowshape.columns.rows import Rows
from arrowshape.engine.ops import BatchedOp, Out
from arrowshape.errors import OutOfMemory, RowError, quoted
from arrowshape.models.calls import Call, ModelOutput
from arrowshape.models.planning.mixing import differing_row, mixing_error, rows_mix
from arrowshape.models.runtimes.uneven import Output, Uneven
from arrowshape.support import batching
from arrowshape.support.arrays import Array, DType
from arrowshape.support.threads import Check
from arrowshape.types.shapes import fixed_count


class Score(BatchedOp):
    block_bytes = batching.HEAVY_BYTES

    def __init__(
        self,
        call: Call,
        model_outputs: Sequence[ModelOutput],
        rows: int | None,
        *,
        dequantizes: bool,
        gives_struct: bool,
        is_checked: bool,
    ) -> None:
        """`rows` is how many go in one call, unless that is left to their size."""
        self.call, self.model_outputs = call, model_outputs
        self._may_mix = not (is_checked or call.model.mixes_rows)
        """Whether real rows must show that they stay apart. Two threads may both check."""
        self._dequantizes, self.gives_struct = dequantizes, gives_struct
        self._shapes = [model_input.row_shape or (1,) for model_input in call.model_inputs]
        self.scales = [
            output.port.quantization if dequantizes else None for output in model_outputs
        ]
        self.dtypes = [
            np.dtype(np.float32) if scale else model_output.port.dtype
            for model_output, scale in zip(model_outputs, self.scales, strict=True)
        ]
        self._sizes = [fixed_count(output.row_shape) for output in model_outputs]
        shapes = [*self._shapes, *(output.row_shape for output in model_outputs)]
        dtypes = [*(model_input.port.dtype for model_input in call.model_inputs), *self.dtypes]
        self._is_plain = not any(None in shape for shape in shapes) and object not in dtypes
        sizes = [
            fixed_count(shape) * dtype.itemsize for shape, dtype in zip(shapes, dtypes, strict=True)
        ]
        input_bytes = sum(sizes[: len(call.model_inputs)])
        output_bytes = sum(sizes[len(call.model_inputs) :])
        self._is_accelerated = call.model.is_accelerated
        if self._is_accelerated:
            self.block_bytes = batching.ACCELERATOR_BYTES
        fitting = batching.model_rows(max(input_bytes, output_bytes), self._is_accelerated)
        self.rows, self.has_set_rows = rows or fitting, rows is not None
        self._rows_with_room = self.rows
        """Halved for good whenever memory runs out. Any thread's value of it will do."""
        # An accelerator gets one more, whose copies overlap the other's call.
        self.lanes = (call.concurrency or 1) + self._is_accelerated
        # Batches fill only while the model is busy, so a set size keeps few under way at a time.
        self.shares_batches = bool(call.most_calls or self._is_accelerated or (rows and rows > 1))
        self._takes_text = any(
            model_input.port.dtype.kind == "O" for model_input in call.model_inputs
        )
        self._text_window = min(
            batching.TEXT_WINDOW_ROWS, batching.rows_within(4 * batching.HEAVY_BYTES, output_bytes)
        )

    @property
    def window_rows(self) -> int:
        # Calls that run side by side each take a batch of their own.
        if not self._takes_text or (self.call.concurrency or 1) > 1:
            return self.batch_rows
        return max(self.batch_rows, self._text_window // self.rows * self.rows)

    def __str__(self) -> str:
        text = f"the model: up to {self.rows:,} rows a call"
        at_once = self.call.concurrency or 1
        return f"{text}, {at_once} calls at once" if at_once > 1 else text

    @property
    def rows_in_every_call(self) -> int | None:
        """Tell how many rows must go together for a right result, unless any number may."""
        must_be_alone = self._may_mix or self.call.model.mixes_rows or self.rows == 1
        return self.call.fixed_rows or (1 if must_be_alone else None)

    def allocate(self, count: int, dtype: DType) -> Array:
        pinned = self.call.model.allocate(count, dtype)
        return flat.allocate(count, dtype) if pinned is None else pinned

    def check(self, parts: Parts) -> None:
        for index, part in enumerate(parts):
            if part.has_null_values:
                name = quoted(self.call.model_inputs[index].port.name)
                raise RowError(
                    f"has null elements, which the model's input {name} cannot take. Use "
                    "fill_null(value), or make the row null.",
                    part.row_of(int(flat.valid(part.values).argmin())),
                )

    def run(self, parts: Parts, out: Out = None) -> Batch:
        self.check(parts)
        return self.score(parts, lambda: None)

    def run_on_numbers(self, values: Array, count: int) -> Array:
        rows = values.reshape(count, *cast(tuple[int, ...], self._shapes[0]))
        if count <= self._rows_with_room and (scored := self._scored([rows])):
            return cast(Array, scored[0]).ravel()
        return super().run_on_numbers(values, count)

    def is_in_polars(self) -> bool:
        return self.call.model.call_lock.is_in_polars()

    def score(self, parts: Parts, between_calls: Check) -> Batch:
        count = len(parts[0])
        found: list[list[tuple[Indices, Stack]]] = [[] for _ in self.model_outputs]
        for rows, stacks in groups.by_shape(parts, self._shapes):
            if self._takes_text and len(rows) > self._rows_with_room:
                rows, stacks = _longest_first(parts, rows, stacks)
            arrays, start = list(map(_as_input, parts, stacks)), 0
            while start < len(rows):
                between_calls()
                taken = slice(start, start + self._rows_with_room)
                if scored := self._scored([array[taken] for array in arrays]):
                    for pieces, values in zip(found, scored, strict=True):
                        if isinstance(values, Uneven):
                            stacks = [Stack(row[None]) for row in values.rows]
                            pieces += zip(rows[taken, None], stacks, strict=True)
                        else:
                            pieces.append((rows[taken], Stack(values)))
                    start = taken.stop
        outputs = [
            Rows(pieces[0][1].values.ravel(), size)
            if self._is_plain and len(pieces) == 1
            else groups.gathered(count, pieces, model_output.row_shape or (1,), dtype)
            for pieces, model_output, size, dtype in zip(
                found, self.model_outputs, self._sizes, self.dtypes, strict=True
            )
        ]
        return Fields(outputs) if self.gives_struct else outputs[0]

    def _scored(self, arrays: Sequence[Array]) -> list[Output] | None:
        """Give `None` if the model has no room for so many rows, and can be given fewer."""
        if self._may_mix and (other := differing_row(arrays)):
            if rows_mix(self.call, self.model_outputs, [array[[0, other]] for array in arrays]):
                raise mixing_error(self.call)
            self._may_mix = False
        try:
            outputs = self.call(arrays, self.model_outputs)
        except OutOfMemory:
            if self.has_set_rows or len(arrays[0]) == 1:
                raise
            self._rows_with_room = min(self._rows_with_room, (len(arrays[0]) + 1) // 2)
            return None
        for index, quantization in enumerate(self.scales) if self._dequantizes else ():
            if quantization:
                scale, zero_point = quantization
                levels = np.asarray(outputs[index], np.int64) - zero_point
                outputs[index] = levels.astype(np.float32) * np.float32(scale)
        return outputs


def _longest_first(
    parts: Parts, rows: Indices, stacks: Sequence[Stack]
) -> tuple[Indices, list[Stack]]:
    """Sort rows by the length of their texts, so that the texts of one call need little padding."""
    lengths = np.zeros(len(rows), np.int64)
    for part, stack in zip(parts, stacks, strict=True):
        if (of_values := text_lengths([part.values])) is not None:
            lengths += of_values[stack.values].reshape(len(rows), -1).sum(axis=1)
    order = np.argsort(-lengths, kind="stable")
    return rows[order], [Stack(stack.values[order]) for stack in stacks]


def _as_input(part: Tensors, stack: Stack) -> Array:
    if part.holds_numbers:
        return stack.values
    texts = part.values.take(pa.array(stack.values.ravel()))  # The stack holds their positions.
    return np.reshape(texts.to_numpy(zero_copy_only=False), stack.values.shape)

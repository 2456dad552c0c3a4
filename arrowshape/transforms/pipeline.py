"""`Pipeline`: a chain of verbs as a value that training and serving can share."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from arrowshape.columns.chunks import Column, map_column, map_table
from arrowshape.columns.ndarray import map_ndarray
from arrowshape.columns.recognize import encoding_of
from arrowshape.errors import TensorError, shown
from arrowshape.steps.base import Step
from arrowshape.transforms import expression, saved
from arrowshape.transforms.plan import plan
from arrowshape.transforms.verbs import Verbs
from arrowshape.types.spec import TensorSpec

Kind = TypeVar("Kind")


class Pipeline(Verbs["Pipeline"]):
    """An immutable list of steps. Each verb returns a longer pipeline.

    Examples
    --------
    >>> prepare = ash.Pipeline().reorder_channels("BGR").permute("CHW")
    >>> prepare(images).dtype
    tensor[u8, 3x4x6, CHW, BGR]
    """

    __module__ = "arrowshape"
    __slots__ = ("_steps",)

    def __init__(self) -> None:
        self._steps: tuple[Step, ...] = ()

    def _extended(self, *steps: Step) -> Pipeline:
        longer = Pipeline()
        longer._steps = expression.checked_length(self._steps + steps)
        return longer

    def then(self, other: Pipeline) -> Pipeline:
        """Give the pipeline that runs this one and then `other`, fused."""
        return self._extended(*steps_of(other))

    def __call__(self, column: Kind) -> Kind:
        """Transform an expression, a Series, a pyarrow array or a rows-first NumPy array.

        The result is of the same kind. A NumPy array has no names, so a pipeline that needs
        them starts with `retype`.
        """
        result: Any
        if isinstance(column, pl.Expr):
            result = expression.extended(column, self._steps)
        elif isinstance(column, Column):
            result = map_column(column, plan(self._steps, encoding_of(column)))
        elif isinstance(column, np.ndarray):
            result = map_ndarray(column, plan(self._steps, encoding_of(column)))
        else:
            raise TensorError(
                "A pipeline is called on an expression, a Series, a pyarrow array or a NumPy "
                f"array, not on a {type(column).__name__}. For a pyarrow table, use "
                f"transform(table, column)."
            )
        return result  # type: ignore[no-any-return]

    def transform(self, table: Kind, column: str, *, output: str | None = None) -> Kind:
        """Transform one column of a pyarrow Table, RecordBatch or RecordBatchReader.

        The result replaces the column, or goes to the column `output`. A reader is planned at
        once and read lazily.

        Examples
        --------
        >>> table = pa.table({"image": images.to_arrow()})
        >>> ash.Pipeline().flatten().transform(table, "image", output="flat").column_names
        ['image', 'flat']
        """
        return map_table(table, column, output, partial(plan, self._steps))  # type: ignore[no-any-return]

    def output_spec(self, spec: TensorSpec) -> TensorSpec:
        """Give the spec of the result, from a spec or anything else that `spec_of` takes."""
        return plan(self._steps, encoding_of(spec)).output.spec

    def explain(self, spec: TensorSpec) -> str:
        """Describe each step's type, which steps would copy alone, and the passes once fused.

        Examples
        --------
        >>> pipeline = ash.Pipeline().flip("W").permute("CHW").flatten()
        >>> print(pipeline.explain(ash.spec_of(images)))
        input           tensor[u8, 4x6x3, HWC, RGB]
        flip('W')       tensor[u8, 4x6x3, HWC, RGB]  copies
        permute('CHW')  tensor[u8, 3x4x6, CHW, RGB]  copies
        flatten()       tensor[u8, 72]               schema only
        1 pass over the data
        """
        return plan(self._steps, encoding_of(spec)).explain()

    def to_json(self) -> str:
        """Save the steps as versioned JSON that a person can read and edit."""
        return saved.dump(self._steps)

    @classmethod
    def from_json(cls, text: str | bytes) -> Pipeline:
        """Load what `to_json` saved. No code is run.

        Examples
        --------
        >>> ash.Pipeline.from_json('{"version": 1, "steps": [{"verb": "flip", "axis": "W"}]}')
        Pipeline().flip('W')
        """
        return cls()._extended(*saved.load(text))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self._steps == other._steps

    def __hash__(self) -> int:
        return hash(self._steps)

    def __repr__(self) -> str:
        text = "Pipeline()"
        for step in self._steps:
            if hasattr(Verbs, step.verb):
                text += f".{step.call()}"
            else:
                text += f".then(dialects.{step.call()})"
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        # By verb and arguments, so that a pickle names no internal class and keeps opening.
        return Pipeline, (), {"steps": [(step.verb, step.arguments()) for step in self._steps]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._steps = tuple(saved.STEPS[verb].of(**arguments) for verb, arguments in state["steps"])


def steps_of(pipeline: Pipeline) -> tuple[Step, ...]:
    if not isinstance(pipeline, Pipeline):
        raise TensorError(
            f"Wanted a Pipeline, but found {shown(pipeline)}. Start from arrowshape.Pipeline()."
        )
    return pipeline._steps


def pipeline_of(*steps: Step) -> Pipeline:
    return Pipeline()._extended(*steps)

"""`Pipeline`: a chain of verbs as a value that training and serving can share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import pyarrow as pa

from arrowshape.columns.recognize import column_type
from arrowshape.engine.apply import apply_steps, replanning
from arrowshape.engine.expression import chained
from arrowshape.engine.plans import Chain, Plan, forget_functions, plan
from arrowshape.engine.steps import STEPS, Step
from arrowshape.engine.tables import Table, TableJob
from arrowshape.errors import TensorError, shown
from arrowshape.models.predict import Predict
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs import Verbs, saved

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
        self._steps = Chain()

    def _extended(self, *steps: Step) -> Pipeline:
        longer = Pipeline()
        longer._steps = chained(self._steps, steps)
        return longer

    def then(self, other: Pipeline) -> Pipeline:
        """Give the pipeline that runs this one and then another, fused.

        Parameters
        ----------
        other
            The pipeline that comes second.
        """
        longer = Pipeline()
        longer._steps = chained(self._steps, steps_of(other))
        return longer

    def __call__(self, column: Kind) -> Kind:
        """Run the steps on a column, and give one of the same kind.

        Parameters
        ----------
        column
            An expression, a Series, a pyarrow array or a rows-first NumPy array, which has no
            names until `retype` gives them. Or a dict of those, for a model's several inputs.
        """
        return apply_steps(self._steps, column)  # type: ignore[no-any-return]

    def transform(self, table: Kind, column: str, *, output: str | None = None) -> Kind:
        """Transform one column of a pyarrow Table, RecordBatch or RecordBatchReader.

        Parameters
        ----------
        table
            What holds the column. A reader is planned at once and read lazily.
        column
            Its name. One such as ``"image.data"`` that is no column's reaches into a struct.
        output
            The column for the result. By default it replaces `column`.

        Examples
        --------
        >>> table = pa.table({"image": images.to_arrow()})
        >>> ash.Pipeline().flatten().transform(table, "image", output="flat").column_names
        ['image', 'flat']
        """
        if not isinstance(table, Table):
            raise TensorError(
                f"Wanted a pyarrow Table, RecordBatch or RecordBatchReader, but found a "
                f"{type(table).__name__} of {type(table).__module__.partition('.')[0]}. For a "
                "Polars frame, use with_columns(pl.col(name).pipe(pipeline)). Give another "
                "library's stream as pa.RecordBatchReader.from_stream(it)."
            )
        if isinstance(table, pa.RecordBatchReader):
            forget_functions(self._steps)  # Its schema is promised before any row is scored.

        def transformed() -> Kind:
            return cast(Kind, TableJob(table.schema, column, output, self._steps)(table))

        return replanning(self._steps, transformed)

    def output_spec(self, spec: object) -> TensorSpec:
        """Give the spec of the result, without data.

        Parameters
        ----------
        spec
            A `TensorSpec`, or a column, field or type.
        """
        output = self._planned(spec).output
        if output.stored is None:
            raise TensorError(f"The result is {output}, which is not a tensor. See explain(...).")
        return output.spec

    def explain(self, spec: object) -> str:
        """Describe each step's type, what each would cost alone, and the passes once fused.

        Parameters
        ----------
        spec
            A `TensorSpec`, or a column, field or type.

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
        return self._planned(spec).explain()

    def _planned(self, spec: object) -> Plan:
        forget_functions(self._steps)
        return plan(self._steps, column_type(spec))

    def to_json(self) -> str:
        """Save the steps as versioned JSON that a person can read and edit. A model is refused."""
        return saved.dump(self._steps)

    @classmethod
    def from_json(cls, text: str | bytes) -> Pipeline:
        """Load what `to_json` saved. No code is run.

        Parameters
        ----------
        text
            The JSON, as text or bytes.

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
            elif step.verb == "detr_resize":  # It has no function of its own.
                text += f".then(Pipeline.from_json({saved.dump([step])!r}))"
            else:
                text += f".then(dialects.{step.call()})"
        return text

    def __reduce__(self) -> tuple[object, ...]:
        # By verb and arguments, so that a pickle names no internal class and keeps opening.
        steps = [(step.verb, step.arguments()) for step in self._steps]
        for _, arguments in steps:
            if "model" in arguments:
                arguments["model"] = arguments["model"].given
        return Pipeline, (), {"steps": steps}

    def __setstate__(self, state: dict[str, Any]) -> None:
        known = STEPS | {Predict.verb: Predict}
        self._steps = Chain([known[verb].saved_as(**given) for verb, given in state["steps"]])


def predict(
    column: Any,
    model: Any,
    *,
    input: str | None = None,
    output: str | Sequence[str] | None = None,
    batch_size: int | None = None,
    quantize: bool = False,
    device: str | None = None,
    concurrency: int | None = None,
    returns: TensorSpec | Mapping[str, TensorSpec] | None = None,
    cast: bool | None = None,
) -> Any:
    """Score a column with a model, as the verb `predict` does, and give one of the same kind.

    On NumPy, several outputs come as a dict, and variable sizes as a list of arrays.

    Parameters
    ----------
    column
        An expression, a Series, a pyarrow array or a rows-first NumPy array; or a dict of them,
        by the names of the model's inputs.
    model
        A path, a loaded model, a PyTorch module or any callable.
    input
        The input that a lone column feeds, where the model has several.
    output
        An output's name, or a list of names for a struct.
    batch_size
        The rows in a call of the model, whenever that many are at hand.
    quantize
        Feed real values to quantised inputs, and give quantised outputs as float32.
    device
        ``"cpu"``, ``"cuda"`` or such as ``"cuda:1"``, for an ONNX path or a PyTorch module. A
        module that is elsewhere is copied there. By default it runs where it is.
    concurrency
        The most calls at once. By default 1 for a function or a module.
    returns
        The result's `TensorSpec`, with ``None`` for sizes that vary, or a dict of them by output.
        The model is then never run on made-up rows, and each result is checked against it.
    cast
        Convert integers to floats, unscaled. By default a model gets uint8 or uint16 as it is,
        and one that takes only floats is refused.
    """
    return Pipeline().predict(
        model,
        input=input,
        output=output,
        batch_size=batch_size,
        quantize=quantize,
        device=device,
        concurrency=concurrency,
        returns=returns,
        cast=cast,
    )(column)


def steps_of(pipeline: Pipeline) -> Chain:
    if not isinstance(pipeline, Pipeline):
        raise TensorError(
            f"Wanted a Pipeline, but found {shown(pipeline)}. Start from arrowshape.Pipeline()."
        )
    return pipeline._steps


def pipeline_of(*steps: Step) -> Pipeline:
    return Pipeline()._extended(*steps)


def amending(pipeline: Pipeline, amend: Callable[[Step], Step]) -> Pipeline:
    """Give a pipeline that amends each step before it, once it is joined to them."""
    marked = pipeline_of(*steps_of(pipeline))
    marked._steps.amend = amend
    return marked


def with_devices(pipeline: Pipeline, choose: Callable[[str | None], str | None]) -> Pipeline:
    """Give each model that takes a device the one that `choose` makes of its present one."""
    return pipeline_of(
        *(
            replace(step, device=choose(step.device))
            if isinstance(step, Predict) and step.model.takes_device
            else step
            for step in steps_of(pipeline)
        )
    )

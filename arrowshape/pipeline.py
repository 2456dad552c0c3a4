"""`Pipeline`: a chain of verbs as a value that training and serving can share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, TypeVar, cast

import pyarrow as pa

from arrowshape.columns.recognize import column_type
from arrowshape.engine.apply import apply_steps, replanning
from arrowshape.engine.plans import Plan, plan
from arrowshape.engine.steps import Chain, Step
from arrowshape.engine.tables import Table, TableJob
from arrowshape.errors import TensorError, quoted
from arrowshape.methods import Verbs
from arrowshape.models import predict as scoring
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs import saved
from arrowshape.verbs.declaring import VERBS, P, Verb
from arrowshape.verbs.operands import GivenColumn
from arrowshape.verbs.overloads import with_operators

if TYPE_CHECKING:
    import onnx

Kind = TypeVar("Kind")

_DIALECTS: set[str] = set()
"""The verbs that are functions of `arrowshape.dialects`."""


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

    def _extended(self, step: Step, others: Sequence[GivenColumn]) -> Pipeline:
        if others:
            raise TensorError(
                f"{step.verb.name}: a Pipeline works on one column, so it takes no second one. Use "
                "the verb on an expression, or give constants as a number, a list or a NumPy array."
            )
        return self._followed_by([step])

    def _followed_by(self, steps: Sequence[Step]) -> Pipeline:
        longer = Pipeline()
        longer._steps = self._steps.then(steps)
        return longer

    def then(self, other: Pipeline) -> Pipeline:
        """Give the pipeline that runs this one and then another, fused.

        Parameters
        ----------
        other
            The pipeline that comes second.
        """
        return self._followed_by(steps_of(other))

    def __call__(self, column: Kind) -> Kind:
        """Run the steps on a column, and give one of the same kind.

        Parameters
        ----------
        column
            An expression, a Series, a pyarrow array or a rows-first NumPy array, which has no
            names until `retype` gives them. Or a dict of those, for a model's several inputs.
        """
        return with_operators(apply_steps(self._steps, column))  # type: ignore[no-any-return]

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
            self._steps.forget()  # Its schema is promised before any row is scored.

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
        self._steps.forget()
        return plan(self._steps, column_type(spec))

    def to_onnx(self, spec: object) -> onnx.ModelProto:
        """Give the steps, with any ONNX model in them, as one graph of standard operators.

        Its input is ``input``, rows first. Its output is ``output``, or a struct's fields, or the
        ``index``, ``score`` and ``label`` of `top_k`. A step that a graph cannot do is refused.

        Parameters
        ----------
        spec
            A `TensorSpec`, whose sizes may be variable, or a column, field or type. Or a dict of
            those, which names a model's several inputs.
        """
        from arrowshape.export.pipelines import exported

        self._steps.forget()
        return exported(self._steps, spec)  # type: ignore[no-any-return]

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
        return cls()._followed_by(saved.load(text))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self._steps == other._steps

    def __hash__(self) -> int:
        return hash(self._steps)

    def __repr__(self) -> str:
        text = "Pipeline()"
        for step in self._steps:
            if hasattr(Verbs, step.verb.name):
                text += f".{step.formatted(briefly=False)}"
            elif step.verb.name in _DIALECTS:
                text += f".then(dialects.{step.formatted(briefly=False)})"
            else:
                text += f".then(Pipeline.from_json({saved.dump([step])!r}))"
        return text

    def __reduce__(self) -> tuple[object, ...]:
        # By verb and arguments, so that a pickle names no internal class and keeps opening.
        return (
            Pipeline,
            (),
            {"steps": [(step.verb.name, saved.arguments_of(step)) for step in self._steps]},
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._steps = Chain([VERBS[name].loaded(given) for name, given in state["steps"]])


def as_dialect(verb: Verb[P]) -> Callable[P, Pipeline]:
    """Make a function that gives the verb as a pipeline."""

    def function(*args: P.args, **kwargs: P.kwargs) -> Pipeline:
        return pipeline_of(verb.step(*args, **kwargs))

    function.__module__ = verb.__module__
    _DIALECTS.add(verb.name)
    return cast(Callable[P, Pipeline], verb.wrapping(function))


def _on_a_column(verb: Verb[P]) -> Callable[Concatenate[Any, P], Any]:
    def function(column: Any, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Score a column with a model, and give one of the same kind.

        The column is an expression, a Series, a pyarrow array or a rows-first NumPy array; or a
        dict of them, by the names of the model's inputs. The other arguments are those of the verb
        `predict`. On NumPy, several outputs come as a dict, and variable sizes as a list of arrays.
        """
        return with_operators(apply_steps(Chain([verb.step(*args, **kwargs)]), column))

    return cast("Callable[Concatenate[Any, P], Any]", verb.wrapping(function, "column"))


predict = _on_a_column(scoring.predict)


def steps_of(pipeline: Pipeline) -> Chain:
    if not isinstance(pipeline, Pipeline):
        raise TensorError(
            f"Wanted a Pipeline, but found {quoted(pipeline)}. Start from arrowshape.Pipeline()."
        )
    return pipeline._steps


def pipeline_of(*steps: Step) -> Pipeline:
    return Pipeline()._followed_by(steps)


def amending(pipeline: Pipeline, amend: Callable[[Step], Step]) -> Pipeline:
    """Give a pipeline that amends each step before it, once it is joined to them."""
    marked = pipeline_of(*steps_of(pipeline))
    marked._steps.amend = amend
    return marked


def with_devices(pipeline: Pipeline, choose: Callable[[str | None], str | None]) -> Pipeline:
    """Give each model that takes a device the one that `choose` makes of its present one."""

    def placed(step: Step) -> Step:
        if not (step.resources and step["model"].takes_device):
            return step
        device = choose(step["device"])
        return step.with_arguments(model=step["model"].on(device), device=device)

    return pipeline_of(*map(placed, steps_of(pipeline)))

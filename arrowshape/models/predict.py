"""`predict`: fit each column to its input, score, and type the outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from arrowshape.columns.batch import Fields, Parts
from arrowshape.columns.storage import plain
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.lists import Lists
from arrowshape.columns.storage.plain import Scalars, Struct
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.lowering import lower
from arrowshape.engine.ops import Op, Out
from arrowshape.engine.steps import Step, Work, argument
from arrowshape.errors import TensorError, prefixed, shown
from arrowshape.models.batch_axis import readings
from arrowshape.models.calls import Call, Outlet
from arrowshape.models.casting import AS_NEEDED, Casting, parse_cast
from arrowshape.models.devices import parse_device
from arrowshape.models.fitting import check_quantization, fitted
from arrowshape.models.inputs import Feed
from arrowshape.models.loading import ModelSource
from arrowshape.models.ports import Model, Port, choose, find
from arrowshape.models.probing import plan_call, plan_stated_call
from arrowshape.models.returns import Returns, check_against, port_for
from arrowshape.models.runtimes.functions import POSITIONAL
from arrowshape.models.scoring import Score
from arrowshape.support import parsing
from arrowshape.support.arrays import DType
from arrowshape.types.shapes import Shape, long_sizes
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import ARROW_TYPES, NUMPY_TYPES
from arrowshape.verbs.base import Extensible, Result


class PredictVerbs(Extensible[Result]):
    __slots__ = ()

    def predict(
        self,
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
    ) -> Result:
        """Score each row with a model. The column is conformed to its input, but never scaled.

        A struct column feeds several inputs, by its fields' names. Null rows are not fed. It
        returns the model's output for each row, or a struct of several. It refuses a column that
        does not fit the input in exactly one way, null elements, a model whose rows affect each
        other, and a device that is not there.

        Parameters
        ----------
        model
            An ONNX, TFLite, Keras or SavedModel path, or one of those loaded; a PyTorch module;
            or any callable on NumPy batches.
        input
            The input that a lone column feeds, where the model has several.
        output
            An output's name, where it has several; or a list of names, for a struct.
        batch_size
            The rows in a call, whenever that many are at hand. By default about 8 MB of them, or
            128 MB on a GPU, and fewer if memory runs out. A model with a fixed batch gets that.
        quantize
            Feed real values to quantised inputs, and give quantised outputs as float32.
        device
            ``"cpu"``, ``"cuda"`` or such as ``"cuda:1"``, for an ONNX path or a PyTorch module. A
            module that is elsewhere is copied there. By default it runs where it is.
        concurrency
            The most calls at once. By default 1 for a function or a module.
        returns
            The result's `TensorSpec`, with ``None`` for sizes that vary, or a dict by output.
            The model is then never run on made-up rows, and each result is checked against it.
        cast
            Convert integers to floats, unscaled. By default a model gets uint8 or uint16 as it is,
            and one that takes only floats is refused.

        Examples
        --------
        >>> images.tensor.predict(lambda batch: batch.max((1, 2))).to_list()
        [[69, 70, 71], [141, 142, 143]]
        """
        return self._extended(
            Predict.of(
                model=model,
                input=input,
                output=output,
                batch_size=batch_size,
                quantize=quantize,
                device=device,
                concurrency=concurrency,
                returns=returns,
                cast=cast,
            )
        )


@dataclass(frozen=True)
class Predict(Step):
    verb = "predict"
    is_saved = False
    model: ModelSource = argument(ModelSource.of)
    input: str | None = argument(parsing.name, None, keyword=True)
    output: str | tuple[str, ...] | None = argument(parsing.names, None, keyword=True)
    batch_size: int | None = argument(parsing.positive, None, keyword=True)
    quantize: bool = argument(parsing.flag, False, keyword=True)
    device: str | None = argument(parse_device, None, keyword=True)
    concurrency: int | None = argument(parsing.positive, None, keyword=True)
    returns: Returns | None = argument(Returns.of, None, keyword=True)
    cast: Casting = argument(parse_cast, None, keyword=True)
    when_absent = {"cast": AS_NEEDED}  # noqa: RUF012

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", self.model.on(self.device))
        if isinstance(self.output, tuple) and len(set(self.output)) < len(self.output):
            raise TensorError(f"output={shown(self.output)} names an output twice. Give each once.")
        if self.returns:
            object.__setattr__(self, "output", self.returns.chosen(self.output))

    @property
    def model_source(self) -> ModelSource:
        return self.model

    def using(self, loaded: Model) -> Step:
        options = {name: value for name, value in vars(self).items() if name != "model"}
        return _Scoring(loaded, self.call(shown), **options)


@dataclass(frozen=True)
class _Lowered(Step):
    """A part of `predict` whose work is already known."""

    verb = "predict"
    is_saved = False
    work: Work

    def lower(self, column: ColumnType) -> Work:
        return self.work


@dataclass(frozen=True)
class _Scoring(Step):
    """`Predict` with its model loaded. A cached plan holds this, and so not the user's object."""

    verb = "predict"
    is_saved = False
    loaded: Model
    spelled: str
    input: str | None
    output: str | tuple[str, ...] | None
    batch_size: int | None
    quantize: bool
    device: str | None
    concurrency: int | None
    returns: Returns | None
    cast: Casting

    @property
    def _stated(self) -> dict[str, TensorSpec]:
        return self.returns.of_outputs(self.output) if self.returns else {}

    def call(self, quote: Callable[[object], str] = repr) -> str:
        return self.spelled

    def admit(self, column: ColumnType) -> ColumnType:
        """Plain lists take the one size that their input has, or else stay variable."""
        if not isinstance(column.storage, Struct):
            ports = self.loaded.inputs
            lone = ports[0] if len(ports) == 1 else None
            return self._with_shape(column, find(ports, self.input) if self.input else lone)
        pairs = zip(column.storage.names, column.storage.fields, strict=True)
        return plain.struct(
            {name: self._with_shape(each, find(self.loaded.inputs, name)) for name, each in pairs}
        )

    def expand(self, column: ColumnType) -> Sequence[Step]:
        is_struct = isinstance(column.storage, Struct)
        columns = self._columns(column)
        model = self.loaded
        if not model.is_declared:
            types = {name: _row_type(each) for name, each in columns.items()}
            stated = [port_for(*each) for each in self._stated.items()]
            model = model.declared_for(types, stated, self.cast)
        ports, outputs = self._ports(model, list(columns), is_struct)
        if self.quantize:
            check_quantization([*ports, *outputs])
        fits, problems = [], []
        for port, each in zip(ports, columns.values(), strict=True):
            try:
                fits.append(fitted(model, port, each, self.quantize, self.cast))
            except TensorError as error:
                problems.append(str(error))
        if problems:
            raise TensorError(" ".join(problems))
        scoring = self._scoring(model, [feed for feed, _ in fits], outputs, column)
        if not is_struct:
            return [*fits[0][1], scoring]
        prepared = {
            name: lower(steps, each)
            for (name, each), (_, steps) in zip(columns.items(), fits, strict=True)
        }
        each_field = EachField(list(prepared), [each.ops for each in prepared.values()])
        typed = plain.struct({name: each.output for name, each in prepared.items()})
        return [_Lowered((typed, each_field)), scoring]

    def _with_shape(self, column: ColumnType, port: Port | None) -> ColumnType:
        if column.stored is not None or type(column.storage) is not Lists:
            return column
        shape = column.storage.levels
        sizes = long_sizes(readings(self.loaded, port, len(shape))[0].pattern) if port else []
        return column.with_shape(tuple(sizes) if len(sizes) == len(shape) else shape)

    def _columns(self, column: ColumnType) -> dict[str, ColumnType]:
        storage = column.storage
        if not isinstance(storage, Struct):
            return {self.input or POSITIONAL: column}
        if storage.holds_image_files:
            raise TensorError(storage.missing_shape(column))
        if self.input is not None:
            raise TensorError("A struct's fields name the inputs. Leave input out.")
        return dict(zip(storage.names, storage.fields, strict=True))

    def _ports(
        self, model: Model, names: list[str], is_struct: bool
    ) -> tuple[list[Port], list[Port]]:
        """Find every port, and say all that is wrong at once."""
        problems: list[str] = []

        def chosen(ports: Sequence[Port], name: str | None, what: str) -> list[Port]:
            try:
                return [choose(ports, name, what)]
            except TensorError as error:
                problems.append(str(error))
                return []

        wanted = self.output if isinstance(self.output, tuple) else [self.output]
        inputs = [port for name in names for port in chosen(model.inputs, name or None, "input")]
        outputs = [port for name in wanted for port in chosen(model.outputs, name, "output")]
        if len(set(inputs)) < len(inputs):
            problems.append("Two fields name the same input. Give each once.")
        needed = {name for port in outputs or model.outputs for name in model.inputs_behind(port)}
        unfed = [
            each
            for each in model.inputs
            if each.name in needed and each not in inputs and not each.is_optional
        ]
        if unfed and (is_struct or (inputs and outputs)):
            problems.append(
                f"The model also needs the inputs {[port.name for port in unfed]}: "
                f"{', '.join(map(str, unfed))}. Give a struct column with a field for each, as in "
                "pl.struct(...)."
            )
        if problems:
            raise TensorError(" ".join(problems))
        return inputs, outputs

    def _scoring(
        self, model: Model, feeds: list[Feed], outputs: list[Port], column: ColumnType
    ) -> Step:
        call = Call(model, feeds, outputs, self.concurrency)
        stated = list(self._stated.values())
        if stated:
            results, rows = plan_stated_call(call, self.batch_size, [each.shape for each in stated])
            is_checked = model.is_trusted_when_stated
        else:
            results, rows, is_checked = plan_call(call, self.batch_size)
        gives_struct = isinstance(self.output, tuple)
        score = Score(
            call,
            results,
            rows,
            dequantizes=self.quantize,
            gives_struct=gives_struct,
            is_checked=is_checked,
        )
        typed = [
            _output_type(*each, column, gives_struct)
            for each in zip(results, score.dtypes, strict=True)
        ]
        for at, spec in enumerate(stated):
            check_against(spec, outputs[at], score.dtypes[at])
            is_text = score.dtypes[at].kind == "O"
            typed[at] = stored_like(
                column, replace(spec, value_type=pa.large_string()) if is_text else spec
            )
        if gives_struct:
            return _Lowered((plain.struct(dict(zip(self.output or (), typed, strict=True))), score))
        return _Lowered((typed[0], score))


def _row_type(column: ColumnType) -> tuple[DType, Shape]:
    shape = () if isinstance(column.storage, Scalars) else column.spec.shape
    return NUMPY_TYPES.get(column.value_type, np.dtype(object)), shape


def _output_type(result: Outlet, dtype: DType, source: ColumnType, in_struct: bool) -> ColumnType:
    value_type = ARROW_TYPES.get(dtype, pa.large_string())
    if not result.row_shape and (in_struct or dtype.kind == "O"):
        return plain.scalars(value_type)
    spec = TensorSpec(value_type, result.row_shape or (1,))
    if result.port.labels:
        with suppress(TensorError):  # Not every class name can be a label.
            spec = replace(spec, dims=("C",), channels=result.port.labels)
    return stored_like(source, spec)


class EachField(Op):
    """Run its own ops on each field of a struct."""

    def __init__(self, names: Sequence[str], ops: Sequence[Sequence[Op]]) -> None:
        self._names, self._ops = names, ops

    def __str__(self) -> str:
        return "fit each field"

    def expect(self, rows: int) -> None:
        for ops in self._ops:
            for op in ops:
                op.expect(rows)

    def run(self, parts: Parts, out: Out = None) -> Fields:
        results = []
        for name, ops, part in zip(self._names, self._ops, parts, strict=True):
            with prefixed(f"The field {shown(name)}"):
                for op in ops:
                    (part,) = op.run([part]).parts
            results.append(part)
        return Fields(results)

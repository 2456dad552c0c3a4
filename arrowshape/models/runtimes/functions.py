"""Callables, which declare no ports: theirs are found by calling them.

A port is one input or output of a model. A function's inputs are taken to be the columns that it is
given. Its outputs come from `returns`, or else from a call on made-up rows.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from arrowshape.errors import OutputChanged, TensorError, quoted
from arrowshape.models.runtimes.casting import Casting
from arrowshape.models.runtimes.ports import Columns, Feeds, Model, Port
from arrowshape.models.runtimes.samples import first_working, sample, trial_sizes
from arrowshape.models.runtimes.uneven import own_copy
from arrowshape.support.arrays import DType
from arrowshape.types.shapes import Shape

POSITIONAL = ""
"""The name of the input that a lone column feeds."""

LONE_OUTPUT = "output"


class ByRow(list[Any]):
    """One output, with an item for each row."""


class Function(Model):
    is_declared = False
    always_batched = writes_inputs = is_trusted_when_stated = True
    is_thread_safe = False

    def __init__(self, reference: Callable[[], Any]) -> None:
        """`reference` gives the callable."""
        self._reference = reference
        self.inputs, self.outputs = [], []

    def declared_for(self, columns: Columns, outputs: Sequence[Port], cast: Casting) -> Model:
        self._check_names([name for name in columns if name != POSITIONAL])
        declared = copy.copy(self)
        declared.is_declared = True
        trials = [
            [self._port(name, *kind) for name, kind in types.items()]
            for types in self._readings(columns, cast, can_try=not outputs)
        ]
        if outputs:
            declared.inputs, declared.outputs = trials[0], outputs
            return declared
        declared.inputs = trials[0]
        sizes = trial_sizes((shape for _, shape in columns.values()), rising=declared.could_fault)
        first_working(declared._try, trials, sizes)
        if not declared.outputs:
            raise TensorError("The model gave no array. Return one, or a dict or tuple of them.")
        return declared

    def _try(self, inputs: Sequence[Port], size: int) -> None:
        self.inputs = inputs
        results = self.tried({port.name: sample(port, 1, size) for port in inputs})
        self.shapes_for_one_row = {name: result.shape for name, result in results.items()}
        # An empty list has no type.
        if any(0 in result.shape for result in results.values()) and not self.could_fault:
            with suppress(Exception):
                results |= self.tried({port.name: sample(port, 1, size, seed=0) for port in inputs})
        self.outputs = [Port(name, _type_name(result), None) for name, result in results.items()]

    def run(self, feeds: Feeds, outputs: Sequence[Port]) -> Sequence[object]:
        results = self.results(feeds)
        if len(results) == 1 and outputs[0].name == LONE_OUTPUT and len(outputs) == 1:
            return [*map(self._unwrapped, results.values())]
        if missing := [port.name for port in outputs if port.name not in results]:
            raise OutputChanged(
                f"The model gave no {quoted(missing)}, but {quoted(list(results))}. Choose among "
                "them with output=..., and make it give the same outputs for every batch."
            )
        return [self._unwrapped(results[port.name]) for port in outputs]

    def tried(self, feeds: Feeds) -> dict[str, Any]:
        """Give every output, by its name."""
        names: list[str] = []

        def all_outputs(sent: Feeds) -> list[object]:
            names[:] = results = self.results(sent)
            return [*map(self._unwrapped, results.values())]

        outputs = self.with_lock(all_outputs, feeds, 1)
        return dict(zip(names, outputs, strict=True))

    def results(self, feeds: Feeds) -> dict[str, Any]:
        function = self._reference()
        result = function(feeds[POSITIONAL]) if POSITIONAL in feeds else function(**feeds)
        found = self._named(result, "")
        return {name or LONE_OUTPUT: value for name, value in found if self._is_output(value)}

    def _readings(self, columns: Columns, cast: Casting, can_try: bool) -> list[Columns]:
        """List the value types to try feeding it, likeliest first."""
        return [converted(columns, dict.fromkeys("iub", np.float32)) if cast is True else columns]

    def _port(self, name: str, dtype: DType, shape: Shape) -> Port:
        type_name = "string" if dtype.kind == "O" else dtype.name
        return Port(name, type_name, (None, *shape), ("batch", *[""] * len(shape)), True)

    def _named(self, result: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        if isinstance(result, list) and result and all(isinstance(row, Mapping) for row in result):
            # A detector gives a dict for each row.
            result = {key: ByRow(row.get(key) for row in result) for key in result[0]}
        if isinstance(result, ByRow) or not (isinstance(result, Mapping) or self._is_tuple(result)):
            yield prefix, result
            return
        for key, value in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from self._named(value, f"{prefix}.{key}" if prefix else str(key))

    def _is_tuple(self, result: Any) -> bool:
        return isinstance(result, tuple)  # A list holds an item for each row.

    def _unwrapped(self, value: Any) -> Any:
        return own_copy(value)

    def _is_output(self, value: Any) -> bool:
        return value is not None

    def _check_names(self, names: list[str]) -> None:
        function = self._reference()
        try:
            parameters = inspect.signature(getattr(function, "forward", function)).parameters
        except (TypeError, ValueError):  # Built-in functions may have no signature.
            return
        named = {
            name: parameter
            for name, parameter in parameters.items()
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        }
        takes_any = any(
            parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()
        )
        required = [
            name for name, parameter in named.items() if parameter.default is parameter.empty
        ]
        missing = [name for name in required if name not in names] if names else required[1:]
        unknown = [] if takes_any else [name for name in names if name not in named]
        problems = [f"also needs the inputs {quoted(missing)}"] if missing else []
        if unknown:
            problems.append(f"has no inputs {quoted(unknown)}")
        if problems:
            raise TensorError(
                f"The model {', and '.join(problems)}. Give a struct column with a field for each "
                f"of {quoted(list(named))} that it needs."
            )


def converted(columns: Columns, by_kind: Mapping[str, Any]) -> Columns:
    return {
        name: (np.dtype(by_kind.get(dtype.kind, dtype)), shape)
        for name, (dtype, shape) in columns.items()
    }


def _type_name(values: Any) -> str:
    is_text = values.dtype.kind in "UT" or (
        values.dtype.kind == "O"
        and all(isinstance(item, str) for item in getattr(values, "flat", [None]))
    )
    return "string" if is_text else str(values.dtype.name)

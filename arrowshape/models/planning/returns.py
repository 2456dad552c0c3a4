"""`returns`: what the user says that a model gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from arrowshape.errors import TensorError, quoted
from arrowshape.models.runtimes.functions import LONE_OUTPUT
from arrowshape.models.runtimes.ports import Port
from arrowshape.support import parsing
from arrowshape.support.arrays import DType
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import NUMPY_TYPES

OutputNames = str | Sequence[str] | None


@dataclass(frozen=True, repr=False)
class Returns:
    specs: tuple[tuple[str | None, TensorSpec], ...]
    """By output, or one under `None` for whichever is chosen."""

    @classmethod
    def of(cls, given: object, what: str) -> Returns:
        if isinstance(given, Returns):
            return given
        specs: Mapping[Any, Any] = given if isinstance(given, Mapping) else {None: given}
        if not specs or not all(isinstance(spec, TensorSpec) for spec in specs.values()):
            raise TensorError(
                f"{what} must be a TensorSpec, or a dict of them by output, but is {quoted(given)}."
            )
        for name, spec in specs.items():
            if specs is given:
                parsing.name(name, f"each name in {what}")
            if _dtype(spec).kind == "O" and spec.value_type not in (pa.string(), pa.large_string()):
                raise TensorError(f"{what} must hold numbers, bools or strings, but is {spec}.")
        return cls(tuple(specs.items()))

    def saved(self) -> object:
        return dict(self.specs).get(None) or dict(self.specs)

    def __repr__(self) -> str:
        return repr(self.saved())

    def chosen(self, output: OutputNames) -> OutputNames:
        """Without `output`, a dict chooses the outputs itself."""
        names = tuple(name for name, _ in self.specs if name is not None)
        if output is None:
            return names if len(names) > 1 else next(iter(names), None)
        wanted = [output] if isinstance(output, str) else output
        if not set(wanted) <= set(names) if names else len(wanted) > 1:
            raise TensorError(
                f"returns must be a dict with a TensorSpec for each of {quoted(list(wanted))}."
            )
        return output

    def of_outputs(self, output: OutputNames) -> dict[str, TensorSpec]:
        specs = dict(self.specs)
        wanted = [output or LONE_OUTPUT] if isinstance(output, str | None) else output
        return {name: specs.get(name) or specs[None] for name in wanted}


def port_for(name: str, spec: TensorSpec) -> Port:
    dtype = _dtype(spec)
    return Port(name, "string" if dtype.kind == "O" else dtype.name, None)


def check_against(spec: TensorSpec, port: Port, dtype: DType) -> None:
    """Compare it with what a model declares. `dtype` is the port's, once it is dequantised."""
    if _dtype(spec) != dtype:
        raise TensorError(
            f"returns gives {spec}, but the model's output {port} gives {dtype}. Say that type, "
            "and cast afterwards."
        )
    if port.labels and spec.channels not in (None, port.labels):
        raise TensorError(
            f"returns gives {spec}, but the model's classes are {quoted(port.labels)}. Leave the "
            "labels out."
        )


def _dtype(spec: TensorSpec) -> DType:
    return NUMPY_TYPES.get(spec.value_type, np.dtype(object))

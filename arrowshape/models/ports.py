"""What every model format provides."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrowshape.errors import TensorError, choices, shown
from arrowshape.types.spec import shape_text

Feeds = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Port:
    """An input or an output as the model declares it, with any batch axis."""

    name: str
    type_name: str
    shape: tuple[int | None, ...] | None
    """`None` for a size that may vary, or in place of the shape if the rank may."""
    roles: tuple[str, ...] = ()
    """Where the model says what its axes are: "batch", "channel", "time", "feature" or ""."""
    channels: str | None = None
    alias: str | None = None
    """A second name that the format has for the port."""

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.type_name not in _NUMBER_TYPES:
            raise TensorError(
                f"The model's {shown(self.name)} holds {self.type_name}, but only numbers and "
                f"bools can be scored."
            )
        return np.dtype(self.type_name)

    def __str__(self) -> str:
        sizes = (
            "any shape" if self.shape is None else shape_text([size or "?" for size in self.shape])
        )
        return f"{shown(self.name)} ({self.type_name}, {sizes or 'scalar'})"


_NUMBER_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}


class Model:
    """A loaded model. `run` is safe to call from several threads."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    always_batched = False
    """Whether the format puts a batch axis first, whatever its size."""

    def run(self, feeds: Feeds, output: Port) -> NDArray[Any]:
        raise NotImplementedError

    def inputs_behind(self, output: Port) -> Collection[str]:
        """Name the inputs on which an output may depend."""
        return [port.name for port in self.inputs]


def choose(ports: Sequence[Port], name: str | None, argument: str) -> Port:
    if name is None:
        if len(ports) == 1:
            return ports[0]
        listed = ", ".join(map(str, ports))
        raise TensorError(
            f"The model has {len(ports)} {argument}s: {listed}. Choose one with {argument}=..."
        )
    for port in ports:
        if name in (port.name, port.alias):
            return port
    raise TensorError(
        f"The model has no {argument} {shown(name)}. {choices(name, [port.name for port in ports])}"
    )

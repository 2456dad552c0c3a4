"""What every model format provides: its ports, and a way to run it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from arrowshape.engine.call_locks import CallLock
from arrowshape.errors import TensorError, choices, quoted
from arrowshape.models.runtimes.casting import Casting
from arrowshape.support import torch_state
from arrowshape.support.arrays import Array, DType
from arrowshape.support.caches import Recent
from arrowshape.support.threads import Lasting
from arrowshape.types.shapes import Shape, could_match, shape_text
from arrowshape.types.spec import TensorSpec

Feeds = Mapping[str, Array]
Columns = Mapping[str, tuple[DType, Shape]]

_NUMBER_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}
_ROLES_BY_NAME = {
    "batch": r".*batch.*|n|b|bs|rows|(n_|num_)?samples",
    "channel": r"c|(n_|num_|in_|input_)?channels?",
    "height": r"h|(image_|input_)?height",
    "width": r"w|(image_|input_)?width",
    "time": r"t|(\w+_)?(seq|sequence|time|frames?|steps|tokens)(_?(len|length|steps))?",
}


@dataclass(frozen=True)
class Port:
    """An input or an output as the model declares it, with any batch axis."""

    name: str
    type_name: str
    """A NumPy name, "string", or the format's own word for anything else."""
    shape: Shape | None
    """`None` for a size that may vary, or in place of the shape if the rank may."""
    roles: tuple[str, ...] = ()
    """What each axis is, where known: "batch", "channel", "height", "width", "time" or ""."""
    roles_are_certain: bool = False
    """Whether the roles are declared or follow from the graph, and not just from names."""
    symbols: tuple[str | None, ...] = ()
    pixel_format: str | None = None
    """Channel labels, such as "BGR", or the model's own word if it is not one that we know."""
    pixel_range: tuple[float, float] | None = None
    """The values that it wants for black and for white."""
    alias: str | None = None
    """A second name that the format has for the port."""
    quantization: tuple[float, int] | None = None
    """The scale and the zero point."""
    is_quantized: bool = False
    """Whether it is known to hold quantised levels, even if no one scale could be read."""
    is_optional: bool = False
    labels: tuple[str, ...] | None = None
    """The classes of an output that maps them to scores."""
    row_spec: TensorSpec | None = None
    """The names and labels of the axes after the first, in a graph that `to_onnx` wrote."""

    @cached_property
    def dtype(self) -> DType:
        if self.type_name == "string":
            return np.dtype(object)
        if self.type_name not in _NUMBER_TYPES:
            raise TensorError(
                f"The model's {quoted(self.name)} holds {self.type_name}, but only tensors of "
                "numbers, bools and strings can be scored. Choose another."
            )
        return np.dtype(self.type_name)

    @property
    def batch_axis(self) -> int | None:
        """The axis that the port itself marks as the batch."""
        return self.roles.index("batch") if self.roles.count("batch") == 1 else None

    def names_for(self, shape: Shape) -> TensorSpec | None:
        spec = self.row_spec
        return spec if spec and could_match(spec.shape, shape) else None

    def symbol(self, axis: int | None) -> str | None:
        return self.symbols[axis] if self.symbols and axis is not None else None

    def __str__(self) -> str:
        sizes = "any shape" if self.shape is None else shape_text(self.shape)
        return f"{quoted(self.name)} ({self.type_name}, {sizes or 'scalar'})"


class Model:
    """A loaded model. It holds a user's own object only weakly, and is freed with that object."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    is_declared = True
    """Whether it has ports of its own. If not, `declared_for` makes them from what it is fed."""
    always_batched = False
    """Whether the format puts a batch axis first, whatever its size."""
    mixes_rows = False
    """Whether a row's result may depend on the others in its batch."""
    hides_layout = False
    """Whether it may declare a layout that could not be read."""
    is_trusted_when_stated = False
    """Whether `returns` spares it every call but those for the user's rows."""
    shapes_for_one_row: Mapping[str, tuple[int, ...]] = {}
    """What its outputs were when it was tried, if it declares none."""
    files: Sequence[Path] = ()
    """What it was read from, besides the path that names it."""

    is_thread_safe = True
    """Whether several calls may run at once, unless the user sets a limit."""
    most_calls = 1 << 30
    """The most that may run at once, whatever the user asks."""
    writes_inputs = False
    """Whether it may change the arrays that it is given."""
    is_accelerated = False
    """Whether it runs on a device of its own, which small batches would leave idle."""
    call_lock: CallLock
    plans: Recent[object]
    """The plans that score with it."""
    described = ""
    device_threads: Lasting | None = None
    """Where its calls are made, if a device keeps state for each thread."""

    def __repr__(self) -> str:
        return self.described

    def with_lock(
        self, work: Callable[[Feeds], Sequence[object]], feeds: Feeds, most: int
    ) -> Sequence[object]:
        """Make a call once fewer than `most` are under way, and again if another got in its way."""

        def attempt(sent: Feeds) -> Sequence[object] | None:
            with self.call_lock.taken(most) as held:
                results = work(sent)
            return None if held.was_interrupted else results

        while True:
            own = (
                {name: array.copy() for name, array in feeds.items()}
                if self.writes_inputs
                else feeds
            )
            call = partial(attempt, self.sent(own))
            threads = self.device_threads
            results = threads.run(torch_state.carried(call), most) if threads else call()
            if results is not None:
                return self.received(results)

    def run(self, feeds: Feeds, outputs: Sequence[Port]) -> Sequence[object]:
        raise NotImplementedError

    def allocate(self, count: int, dtype: DType) -> Array | None:
        """Give memory from which its device copies fastest, if there is such a kind."""
        return None

    def sent(self, feeds: Feeds) -> Feeds:
        """Start the copies to the device. This, and `received`, overlap another call's `run`."""
        return feeds

    def received(self, results: Sequence[object]) -> Sequence[object]:
        return results

    def inputs_behind(self, output: Port) -> Collection[str]:
        """Name the inputs on which an output may depend."""
        return [port.name for port in self.inputs]

    @property
    def could_fault(self) -> bool:
        """Whether a made-up index or length might be out of range, and end the use of a GPU."""
        return self.is_accelerated and any(
            np.dtype(port.dtype).kind in "iu" and port.dtype != np.uint8
            for port in self.inputs
            if port.type_name in _NUMBER_TYPES
        )

    def sizes_follow_values(self, output: Port) -> bool:
        """Tell whether an output's sizes are known to depend on the values that go in."""
        return False

    def declared_for(self, columns: Columns, outputs: Sequence[Port], cast: Casting) -> Model:
        """Give a model with ports, for rows of these types. Without `outputs`, it is tried."""
        return self


def roles_by_name(symbols: Sequence[str | None]) -> list[str]:
    names = [(symbol or "").lower() for symbol in symbols]
    roles = [
        next((role for role, pattern in _ROLES_BY_NAME.items() if re.fullmatch(pattern, name)), "")
        for name in names
    ]
    if any("batch" in name for name in names):  # Then a bare "n" is something else.
        roles = [
            "" if role == "batch" and "batch" not in name else role
            for role, name in zip(roles, names, strict=True)
        ]
    # Of two that could be, such as [n, n], the first is.
    return [
        "" if role == "batch" and "batch" in roles[:index] else role
        for index, role in enumerate(roles)
    ]


def find(ports: Sequence[Port], name: str) -> Port | None:
    by_alias = (port for port in ports if port.alias == name)
    return next((port for port in ports if port.name == name), None) or next(by_alias, None)


def choose(ports: Sequence[Port], name: str | None, argument: str) -> Port:
    if name is not None:
        if port := find(ports, name):
            return port
        listed = choices(name, [port.name for port in ports])
        raise TensorError(f"The model has no {argument} {quoted(name)}. {listed}")
    required = [port for port in ports if not port.is_optional] or ports
    if len(required) == 1:
        return required[0]
    several = "a struct column with a field for each" if argument == "input" else "a list"
    raise TensorError(
        f"The model has {len(required)} {argument}s: {', '.join(map(str, required))}. Choose one "
        f"with {argument}=..., or give {several}."
    )

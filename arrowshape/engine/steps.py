"""Steps: verbs with their arguments, as values that see types and never data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import polars as pl

from arrowshape.columns.storage.base import ColumnType
from arrowshape.errors import TensorError
from arrowshape.support.caches import Recent
from arrowshape.support.limits import MAX_COLUMN_OPERANDS, MAX_STEPS


class Rule(Protocol):
    """What the engine needs of a verb."""

    @property
    def name(self) -> str: ...

    def lower(self, flow: Any, arguments: Mapping[str, Any]) -> Any:
        """Take a `Flow`, and give a longer one."""

    def formatted(self, arguments: Mapping[str, Any], *, briefly: bool) -> str: ...


class Overloaded:
    """A verb that some columns leave to Polars. An operator is one."""

    def instead(
        self, step: Step, own: pl.DataType, others: Sequence[pl.DataType]
    ) -> Callable[..., pl.Expr] | None:
        """Give what to do with the expressions of such columns, or `None` to run the verb."""
        raise NotImplementedError


class Resource:
    """An argument that must be loaded, and may change between plans. A model is one."""

    def load(self) -> Any:
        """Give what the verb works with. It holds the plans that use it, in `plans`."""
        raise NotImplementedError

    def forget(self) -> bool:
        """Drop what may have changed unseen, and tell whether there was any such thing."""
        raise NotImplementedError


@dataclass(frozen=True)
class ColumnOperand:
    """Stands for an argument that is a column, which travels beside the steps."""

    index: int = 0
    column: ColumnType = None  # type: ignore[assignment]
    """Its place among the plan's operand columns, and its type. Lowering fills both in."""
    name: str | None = None
    """Kept only for a verb that makes a label of it."""

    def __repr__(self) -> str:
        return "<column>"


@dataclass(frozen=True)
class Step:
    verb: Rule
    arguments: tuple[tuple[str, Any], ...]
    operand_count: int = 0

    def __getitem__(self, name: str) -> Any:
        return dict(self.arguments)[name]

    def with_arguments(self, **changed: object) -> Step:
        return replace(self, arguments=tuple((dict(self.arguments) | changed).items()))

    def replacing(self, kind: type, change: Callable[[Any], object]) -> Step:
        """Change each argument of a kind, also within short tuples, in their order."""

        def changed(value: object) -> object:
            if isinstance(value, kind):
                return change(value)
            if not isinstance(value, tuple) or len(value) > MAX_COLUMN_OPERANDS:
                return value
            items = [*map(changed, value)]
            return value if all(map(operator.is_, items, value)) else type(value)(items)

        return replace(
            self, arguments=tuple((key, changed(value)) for key, value in self.arguments)
        )

    @property
    def resources(self) -> list[Resource]:
        return [value for _, value in self.arguments if isinstance(value, Resource)]

    @property
    def nbytes(self) -> int:
        """Estimate the size of the arguments."""
        return sum(_size(value) for _, value in self.arguments)

    def formatted(self, *, briefly: bool = True) -> str:
        return self.verb.formatted(dict(self.arguments), briefly=briefly)


class Chain(tuple[Step, ...]):
    """Steps, with their latest plans."""

    def __init__(self, steps: Sequence[Step] = ()) -> None:
        self.resources = [resource for step in self for resource in step.resources]
        self.plans: tuple[Sequence[object], Recent[Any]] = (), Recent(8)
        self.amend: Callable[[Step], Step] | None = None
        """What these steps make of any that are put before them."""

    def then(self, steps: Sequence[Step]) -> Chain:
        if (count := len(self) + len(steps)) > MAX_STEPS:
            raise TensorError(
                f"A chain of {count:,} steps passes the limit of {MAX_STEPS:,}. Split it."
            )
        if not self and isinstance(steps, Chain):
            return steps
        amend = steps.amend if isinstance(steps, Chain) else None
        joined = Chain([*(map(amend, self) if amend else self), *steps])
        joined.amend = amend or self.amend
        return joined

    def forget(self) -> bool:
        """Have any function tried anew, since nothing shows a refit. Tell whether there is one."""
        forgotten = [resource.forget() for resource in self.resources]
        return any(forgotten)

    def __reduce__(self) -> tuple[object, ...]:
        return Chain, (tuple(self),)


def _size(value: object) -> int:
    if isinstance(value, tuple):
        return 8 * len(value) + (sum(map(_size, value)) if len(value) < 1 << 12 else 0)
    return len(value) if isinstance(value, str) else getattr(value, "nbytes", 0)

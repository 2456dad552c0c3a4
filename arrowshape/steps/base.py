"""What every step has: checked arguments, a name, and a rule from spec to spec."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar, Self

from arrowshape import parsing
from arrowshape.errors import TensorError, choices, prefixed, shown
from arrowshape.ops.fusion import Action
from arrowshape.types.spec import TensorSpec

Parser = Callable[[Any, str], Any]
Lowered = tuple[TensorSpec, list[Action]]


def argument(parser: Parser, default: Any = MISSING, *, keyword: bool = False) -> Any:
    """Declare a step's field, and the function that checks it."""
    return field(default=default, metadata={"parser": parser, "keyword": keyword})


class ByName(tuple[tuple[str, Any], ...]):
    """A hashable mapping whose order does not matter."""

    __slots__ = ()


def by_name(parser: Parser) -> Parser:
    def parse(value: object, what: str) -> ByName:
        if not isinstance(value, Mapping):
            raise TensorError(f"{what} must map names to values, but is {shown(value)}.")
        keys = sorted(parsing.name(key, f"each name in {what}") for key in value)
        return ByName((key, parser(value[key], f"{what}[{shown(key)}]")) for key in keys)

    return parse


def one_of(*valid: str) -> Parser:
    def parse(value: object, what: str) -> str:
        if not isinstance(value, str) or value not in valid:
            raise TensorError(f"{what} cannot be {shown(value)}. {choices(value, valid)}")
        return str(value)

    return parse


@dataclass(frozen=True)
class Step:
    verb: ClassVar[str]
    spread: ClassVar[str | None] = None
    """The field that the verb takes as `**keywords`."""

    @classmethod
    def of(cls, /, **given: Any) -> Self:
        """Check arguments, from a call or from JSON, and build the step."""
        declared = {each.name: each for each in fields(cls)}
        with prefixed(cls.verb):
            for name in sorted(given.keys() - declared.keys()):
                raise TensorError(f"There is no argument {shown(name)}. {choices(name, declared)}")
            parsed = {}
            for name, each in declared.items():
                if name not in given and each.default is MISSING:
                    raise TensorError(f"The argument {name!r} is missing.")
                if name in given and not (given[name] is None and each.default is None):
                    parsed[name] = each.metadata["parser"](given[name], name)
            return cls(**parsed)

    def lower(self, spec: TensorSpec) -> Lowered:
        """Give the spec that results, and the actions that get there."""
        raise NotImplementedError

    @property
    def declared_shape(self) -> tuple[int, ...] | None:
        """The shape that this step asserts for a column whose type has none."""
        return None

    def arguments(self) -> dict[str, Any]:
        """Give the arguments that are not at their defaults."""
        values = {each.name: (getattr(self, each.name), each.default) for each in fields(self)}
        return {
            name: dict(value) if isinstance(value, ByName) else value
            for name, (value, default) in values.items()
            if value != default
        }

    def call(self, quote: Callable[[Any], str] = repr) -> str:
        """Spell the call that makes this step."""
        given, parts = self.arguments(), []
        for each in fields(self):
            if each.name not in given:
                continue
            value = given[each.name]
            if each.name == self.spread:
                plain = all(key.isidentifier() for key in value)
                parts += (
                    [f"{key}={quote(value[key])}" for key in value]
                    if plain
                    else [f"**{quote(value)}"]
                )
            else:
                parts.append(
                    f"{each.name}={quote(value)}" if each.metadata["keyword"] else quote(value)
                )
        return f"{self.verb}({', '.join(parts)})"


def lower_all(spec: TensorSpec, *steps: Step) -> Lowered:
    """Lower a step that is made of others."""
    actions: list[Action] = []
    for step in steps:
        spec, more = step.lower(spec)
        actions += more
    return spec, actions

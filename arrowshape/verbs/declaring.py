"""A verb is one function, from a `Flow` to a longer one. All else follows from its signature.

Each argument's annotation names its parser: `Annotated[int, parsing.positive]`, or just `bool` or a
`Literal`. The function gets parsed values, and sees types but never data.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import update_wrapper
from inspect import Parameter
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Self,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

from arrowshape.engine.flow import Flow
from arrowshape.engine.steps import ColumnOperand, Resource, Step
from arrowshape.errors import TensorError, choices, prefixed, quoted
from arrowshape.support import parsing
from arrowshape.support.limits import MAX_COLUMN_OPERANDS
from arrowshape.support.parsing import Parser
from arrowshape.verbs.arguments import ByName, by_name
from arrowshape.verbs.operands import GivenColumn
from arrowshape.verbs.suggestions import call_error, no_such_verb

P = ParamSpec("P")
Result = TypeVar("Result")

Arguments: TypeAlias = dict[str, Any]

VERBS: dict[str, Verb[...]] = {}


class Extensible(Generic[Result]):
    """What has verbs as its methods."""

    __slots__ = ()

    def _extended(self, step: Step, others: Sequence[GivenColumn]) -> Result:
        raise NotImplementedError

    if not TYPE_CHECKING:  # Or type checkers would take any name for a method.

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):  # Libraries probe for such names, and show no error.
                raise AttributeError(name)
            raise no_such_verb(name, public_names(type(self)))


def public_names(owner: type) -> list[str]:
    return [name for name in dir(owner) if not name.startswith("_")]


class Verb(Generic[P]):
    """A verb's rule and parsers. Calling one applies the rule, so a verb can use others."""

    def __init__(
        self,
        rule: Callable[Concatenate[Flow, P], Flow],
        check: Callable[[Arguments], None] | None,
        when_absent: Mapping[str, object],
        unsaved: str | None,
    ) -> None:
        update_wrapper(self, rule)
        self.name, self.unsaved = rule.__name__, unsaved
        self._rule, self._check, self._when_absent = rule, check, when_absent
        _, *parameters = inspect.signature(rule).parameters.values()
        self.signature = inspect.Signature(parameters)
        # Receipts hash saved steps, so this order never changes: `**sizes` precede the options.
        parameters.sort(key=lambda parameter: parameter.kind == Parameter.KEYWORD_ONLY)
        self._parameters = {parameter.name: parameter for parameter in parameters}
        hints = get_type_hints(rule, include_extras=True)
        self._parsers = {
            parameter.name: _parser(parameter, hints[parameter.name]) for parameter in parameters
        }
        self._defaults = {
            parameter.name: self._default(parameter)
            for parameter in parameters
            if not _is_required(parameter)
        }
        VERBS[self.name] = self

    def __call__(self, flow: Flow, /, *args: P.args, **kwargs: P.kwargs) -> Flow:
        return self._rule(flow, *args, **kwargs)

    def step(self, /, *args: P.args, **kwargs: P.kwargs) -> Step:
        """Check the arguments of a call. A `GivenColumn` stands for each that is a column."""
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            call = args, kwargs
            raise call_error(self.name, self.signature, self._bound, call, str(error)) from None
        return self._parsed(given)

    def _bound(self, /, *args: Any, **kwargs: Any) -> Step:
        return self._parsed(self.signature.bind(*args, **kwargs).arguments)

    def loaded(self, given: Mapping[str, object]) -> Step:
        """Check the arguments of a saved step, where an absent one means what it always did."""
        if unknown := sorted(given.keys() - self._parameters.keys()):
            listed = choices(unknown[0], self._parameters)
            raise TensorError(f"{self.name}: There is no argument {quoted(unknown[0])}. {listed}")
        step, others = set_apart(self._parsed({**self._when_absent, **given}))
        if others:
            raise TensorError(f"{self.name}: A saved step takes numbers, and no operand column.")
        return step

    def saved(self, step: Step) -> Arguments:
        """Give plain values for the arguments that a saved step cannot leave out."""
        needed = self._unlike(dict(step.arguments), {**self._defaults, **self._when_absent})
        return {name: _plain(value) for name, value in needed.items()}

    def lower(self, flow: Flow, arguments: Mapping[str, Any]) -> Flow:
        """Apply the rule to a flow, with a step's parsed arguments."""
        args: list[Any] = []
        kwargs: Arguments = {}
        for name, parameter in self._parameters.items():
            value = arguments[name]
            if parameter.kind == Parameter.VAR_KEYWORD:
                # A saved axis may share an option's name, and axes go by any case.
                kwargs |= {
                    key.upper() if self._is_option(key) else key: size for key, size in value
                }
            elif parameter.kind == Parameter.KEYWORD_ONLY:
                kwargs[name] = value
            else:
                args += value if parameter.kind == Parameter.VAR_POSITIONAL else [value]
        return self._rule(flow, *args, **kwargs)

    def formatted(self, arguments: Mapping[str, Any], *, briefly: bool) -> str:
        """Spell the call that makes a step."""

        def quote(value: object) -> str:
            if briefly or isinstance(value, Resource):
                return quoted(dict(value) if isinstance(value, ByName) else value)
            return repr(_plain(value))

        given, is_in_order = self._unlike(arguments, self._defaults), True
        parts: list[str] = []
        for name, parameter in self._parameters.items():
            if name not in given:
                is_in_order = False
            elif parameter.kind == Parameter.VAR_POSITIONAL:
                parts += map(quote, given[name])
            elif parameter.kind != Parameter.VAR_KEYWORD:
                is_bare = is_in_order and parameter.kind != Parameter.KEYWORD_ONLY
                parts.append(quote(given[name]) if is_bare else f"{name}={quote(given[name])}")
            elif all(key.isidentifier() for key, _ in given[name]):
                parts += [f"{key}={quote(value)}" for key, value in given[name]]
            else:
                parts.append(f"**{quote(given[name])}")
        return f"{self.name}({', '.join(parts)})"

    def wrapping(self, function: Callable[..., Any], first: str | None = None) -> Any:
        """Give a function this verb's name, docstring and arguments, after `first`."""
        leading = [Parameter(first, Parameter.POSITIONAL_ONLY)] if first else []
        signature = inspect.Signature([*leading, *self.signature.parameters.values()])
        function.__name__ = function.__qualname__ = self.name
        function.__doc__ = function.__doc__ or self.__doc__
        vars(function)["__signature__"] = signature
        return function

    def __set_name__(self, owner: type, name: str) -> None:
        """In a class, become an ordinary method."""

        def method(extensible: Extensible[Result], /, *args: P.args, **kwargs: P.kwargs) -> Result:
            return extensible._extended(*set_apart(self.step(*args, **kwargs)))

        setattr(owner, name, self.wrapping(method, "self"))

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: Extensible[Result], owner: type) -> Callable[P, Result]: ...
        @overload
        def __get__(self, instance: None, owner: type) -> Self: ...
        def __get__(self, instance: object, owner: type) -> Any: ...

    def __reduce__(self) -> tuple[object, ...]:
        return _named, (self.name,)

    def _parsed(self, given: Mapping[str, object]) -> Step:
        arguments: Arguments = {}
        with prefixed(self.name):
            for name, parameter in self._parameters.items():
                if name in given and given[name] is not parameter.default:
                    arguments[name] = self._parsers[name](given[name], name)
                elif name in self._defaults:
                    arguments[name] = self._defaults[name]
                else:
                    raise TensorError(f"The argument {name!r} is missing.")
            if self._check:
                self._check(arguments)
        return Step(self, tuple(arguments.items()))

    def _default(self, parameter: Parameter) -> object:
        if parameter.default is Parameter.empty:
            return ByName() if parameter.kind == Parameter.VAR_KEYWORD else ()
        is_number = isinstance(parameter.default, int | float)
        return (
            self._parsers[parameter.name](parameter.default, "") if is_number else parameter.default
        )

    def _is_option(self, name: str) -> bool:
        return name in self._parameters and self._parameters[name].kind == Parameter.KEYWORD_ONLY

    @staticmethod
    def _unlike(arguments: Mapping[str, Any], usual: Mapping[str, object]) -> Arguments:
        """Keep the arguments that differ from their usual values."""
        return {
            name: value
            for name, value in arguments.items()
            if name not in usual or value != usual[name]
        }


def verb_with(
    *,
    check: Callable[[Arguments], None] | None = None,
    when_absent: Mapping[str, object] | None = None,
    unsaved: str | None = None,
) -> Callable[[Callable[Concatenate[Flow, P], Flow]], Verb[P]]:
    """Declare a verb that needs more than its signature.

    `check` sees the parsed arguments together, before any type is known, and may settle them.
    `when_absent` is what saved steps mean by leaving an argument out, where its default has
    changed since. `unsaved` is the error for saving a verb that JSON cannot hold.
    """
    return lambda rule: Verb(rule, check, when_absent or {}, unsaved)


def verb(rule: Callable[Concatenate[Flow, P], Flow]) -> Verb[P]:
    return Verb(rule, None, {}, None)


def set_apart(step: Step) -> tuple[Step, list[GivenColumn]]:
    """Take a step's operand columns out of it, since they travel beside the steps."""
    others: list[GivenColumn] = []

    def taken(given: GivenColumn) -> ColumnOperand:
        others.append(given)
        return ColumnOperand(name=given.name)

    return replace(step.replacing(GivenColumn, taken), operand_count=len(others)), others


def _named(name: str) -> Verb[...]:
    return VERBS[name]


def _is_required(parameter: Parameter) -> bool:
    is_spread = parameter.kind in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)
    return parameter.default is Parameter.empty and not is_spread


def _parser(parameter: Parameter, hint: Any) -> Parser:
    """Find an argument's parser from its annotation."""
    if get_origin(hint) is Union:  # It may be `None`, which is then its default.
        hint = get_args(hint)[0]
    parse: Parser
    if get_origin(hint) is Literal:
        parse = parsing.one_of(*get_args(hint))
    else:
        parse = parsing.flag if hint is bool else hint.__metadata__[-1]
    if parameter.kind == Parameter.VAR_POSITIONAL:
        return lambda values, what: tuple(
            parse(item, what) for item in parsing.items(values, what, MAX_COLUMN_OPERANDS)
        )
    return by_name(parse) if parameter.kind == Parameter.VAR_KEYWORD else parse


def _plain(value: Any) -> object:
    if isinstance(value, ByName):
        return dict(value)
    return value.saved() if hasattr(value, "saved") else value

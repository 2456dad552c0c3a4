"""Turn a first guess at a verb into the call that works.

No verb has code of its own for this, and there are no aliases. Arguments that do not fit a
signature are tried in the usual other arrangements, and those that the verb accepts are shown.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter, Signature
from typing import Any

from arrowshape.errors import TensorError, choices, quoted

_MOST_SUGGESTIONS = 3
_IN_OTHER_LIBRARIES = {
    "permute": ("transpose", "swapaxes", "moveaxis", "T"),
    "cast": ("astype", "to", "type", "float"),
    "retype": ("view",),
    "unsqueeze": ("expand_dims",),
    "flatten": ("ravel",),
    "dot": ("matmul",),
    "clip": ("clamp",),
    "top_k": ("topk",),
    "truediv": ("div", "divide"),
    "concat": ("cat", "concatenate"),
}
"""What NumPy and PyTorch call our verbs."""

_Call = tuple[Sequence[Any], Mapping[str, Any]]


class CallError(TensorError, TypeError):
    """A verb's arguments do not fit its signature. Callers may catch either base."""


def call_error(
    name: str, signature: Signature, check: Callable[..., object], call: _Call, problem: str
) -> CallError:
    """`check` takes a call's arguments, and raises unless the verb accepts them."""
    parameters = signature.parameters
    takes_any_name = any(item.kind == Parameter.VAR_KEYWORD for item in parameters.values())
    if not takes_any_name and (unknown := [key for key in call[1] if key not in parameters]):
        listed = choices(unknown[0], parameters)
        return CallError(f"{name} has no argument {quoted(unknown[0])}. {listed}")
    working = []
    for args, kwargs in _rearranged(signature, *call):
        with suppress(TypeError, TensorError):
            check(*args, **kwargs)
            parts = [
                *map(quoted, args),
                *(f"{key}={quoted(kwargs[key])}" for key in kwargs),
            ]
            working.append(f"{name}({', '.join(parts)})")
    if working:
        calls = ", or ".join(working[:_MOST_SUGGESTIONS])
        return CallError(f"{name} does not take its arguments in that form. Write {calls}.")
    plain = [item.replace(annotation=Parameter.empty) for item in parameters.values()]
    return CallError(f"{name}: {problem.capitalize()}. Call it as {name}{Signature(plain)}.")


def _rearranged(
    signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[_Call]:
    """Give other ways to pass too many positional arguments, the likeliest first."""
    kinds = {name: parameter.kind for name, parameter in signature.parameters.items()}
    options = [name for name, kind in kinds.items() if kind == Parameter.KEYWORD_ONLY]
    count = sum(kind < Parameter.VAR_POSITIONAL for kind in kinds.values())
    fitting, extra = args[:count], args[count:]
    if not extra:
        return
    if count:  # As in permute(2, 0, 1).
        yield (*args[: count - 1], tuple(args[count - 1 :])), kwargs
    if Parameter.VAR_KEYWORD in kinds.values():  # As in resize((14, 14)) and center_crop(14).
        is_listed = len(extra) == 1 and isinstance(extra[0], list | tuple)
        for sizes in ([extra[0]] if is_listed else []) + [extra, (*extra, *extra)]:
            if len(sizes) == 2:
                yield fitting, {"H": sizes[0], "W": sizes[1], **kwargs}
    for first in reversed(range(len(options) - len(extra) + 1)):  # As in normalize(mean, std).
        if kwargs.keys().isdisjoint(names := options[first : first + len(extra)]):
            yield fitting, {**dict(zip(names, extra, strict=True)), **kwargs}


def no_such_verb(name: str, verbs: Collection[str]) -> AttributeError:
    meant = verb_meant_by(name, verbs) or next(iter(difflib.get_close_matches(name, verbs)), None)
    return AttributeError(f"There is no verb {quoted(name)}.{f' Use {meant}.' if meant else ''}")


def verb_meant_by(name: str, verbs: Collection[str]) -> str | None:
    """Give the verb of that name, or the one that another library calls so."""
    renamed = (verb for verb, theirs in _IN_OTHER_LIBRARIES.items() if name in theirs)
    return name if name in verbs else next((verb for verb in renamed if verb in verbs), None)

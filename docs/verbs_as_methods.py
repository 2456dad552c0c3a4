"""Show the verbs in the reference. They become methods at run time, which Griffe cannot see."""

import inspect
from typing import Any

import griffe

from arrowshape.methods import Verbs


class VerbsAsMethods(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.path != "arrowshape.methods.Verbs":
            return
        for name in [name for name in cls.attributes if not name.startswith("_")]:
            method = getattr(Verbs, name)
            parameters = map(_parameter, inspect.signature(method).parameters.values())
            function = griffe.Function(
                name,
                parameters=griffe.Parameters(*parameters),
                docstring=griffe.Docstring(method.__doc__, parser="numpy"),
            )
            cls.set_member(name, function)


def _parameter(given: inspect.Parameter) -> griffe.Parameter:
    kind = griffe.ParameterKind[given.kind.name.lower()]
    default = None if given.default is given.empty else repr(given.default)
    return griffe.Parameter(given.name, kind=kind, default=default)

"""The one exception that bad input raises, and helpers for its messages."""

from __future__ import annotations

import copy
import difflib
import importlib
import re
import reprlib
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, SupportsIndex

# Path() leaves one slash of a URI's two, and a secret key may itself hold slashes.
_CREDENTIALS = re.compile(r"(?<=\w\w:/)(/?)[^\s/:@]*:\S{0,1000}@")
_OPTIONS = re.compile(r"(?<=\w\w:/)([^\s?]{0,2000})\?[^\s'\"=]{0,100}=[^\s'\"]*")


def without_secrets(text: str) -> str:
    """Hide the password and the options of any URI, since a signed one is itself a key."""
    if ":/" not in text:
        return text
    return _OPTIONS.sub(r"\1?***", _CREDENTIALS.sub(r"\1***@", text))


class TensorError(ValueError):
    """A column, argument or file is not what was asked for. The message names the fix."""

    __module__ = "arrowshape"

    def __init__(self, message: object = "", *more: object) -> None:
        super().__init__(without_secrets(str(message)), *more)


class RowError(TensorError):
    """One row is at fault. Each layer that regroups rows puts its number right."""

    context = ""
    scope = ""
    """What the number counts within, if that is not the whole column or file."""
    label = ""
    """What else identifies the row: its file's path, or its first bytes."""

    def __init__(self, problem: str, row: SupportsIndex = 0) -> None:
        super().__init__(problem, row)
        self.problem, self.row = problem, int(row)

    def __str__(self) -> str:
        label = f" ({self.label})" if self.label else ""
        return f"{self.context}Row {self.row}{self.scope}{label} {self.problem}"


class Misfits(RowError):
    """Rows are not of the declared shape. The message is about the first."""

    def __init__(self, problem: str, rows: Any) -> None:
        fix = 'To make such rows null, read the column with retype(..., on_error="null").'
        super().__init__(f"{problem} {fix}", rows[0])
        self.args, self.rows = (problem, rows), rows


class OutOfMemory(TensorError):
    """A model had no room for its batch."""


class OutputChanged(TensorError):
    """A model's output is not as planned, as after it is trained again, so a new plan is made."""


class _ShortRepr(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlist, self.maxtuple, self.maxdict = 3, 10, 10, 10
        self.maxstring = self.maxother = 100

    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(without_secrets(x[:10_000]), level)

    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print integers of thousands of digits.
        return repr(x) if x.bit_length() <= 128 else f"<an integer of {x.bit_length()} bits>"


quoted = _ShortRepr().repr
"""Quote a value from the user, at a bounded length."""


def printable(text: object) -> str:
    """Escape what a terminal would act on or could not encode, and keep all else as it is."""
    safe = without_secrets(str(text))
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in safe
    )


def warn(message: str) -> None:
    """Point at the user's own line, however deep in the package this is called."""
    frame, level, package = sys._getframe(), 1, str(Path(__file__).parent)
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


@contextmanager
def prefixed(context: str) -> Iterator[None]:
    """Say where a `TensorError` arose."""
    try:
        yield
    except RowError as error:
        error.context = f"{context}: {error.context}"
        raise
    except TensorError as error:
        kind = OutputChanged if isinstance(error, OutputChanged) else TensorError
        raise kind(f"{context}: {error}") from error.__cause__


@contextmanager
def renumbered(number_of: Callable[[int], SupportsIndex]) -> Iterator[None]:
    """Turn the row that an error names into its number in a larger whole."""
    try:
        yield
    except RowError as error:
        error.row = int(number_of(error.row))
        raise


def choices(wrong: object, valid: Iterable[str]) -> str:
    """Name the nearest valid choice, and list the rest."""
    names = list(valid)
    nearest = difflib.get_close_matches(wrong[:100], names, 1) if isinstance(wrong, str) else []
    hint = f"Did you mean {quoted(nearest[0])}? " if nearest else ""
    listed = ", ".join(map(quoted, names[:30])) + (", ..." if len(names) > 30 else "")
    return f"{hint}Choose from {listed}." if names else "There are none to choose from."


def import_extra(module: str, extra: str) -> Any:
    """Import an optional package, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs the module {module}, which did not import ({error}). "
            f"Install the extra arrowshape[{extra}]."
        ) from error


class MissingExtraError(TensorError, ImportError):
    """An optional package is absent. Callers may catch either base."""


def copied(error: BaseException) -> BaseException:
    """Copy an error, so that each thread that raises it can add its own context."""
    if not isinstance(error, TensorError):
        return error
    twin = copy.copy(error)
    twin.__cause__ = error.__cause__
    return twin


@contextmanager
def in_rows(rows_of: Callable[[Any], Any]) -> Iterator[None]:
    """Turn the numbers of inner lists that do not fit into those of the rows that hold them."""
    try:
        yield
    except Misfits as error:
        error.rows = rows_of(error.rows)
        error.row = int(error.rows[0])
        raise

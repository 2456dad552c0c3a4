"""`rearrange`: einops reads the pattern, and runs it on a stand-in that records the moves."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from einops import EinopsError, array_api
from einops.parsing import ParsedExpression

from arrowshape.engine.actions import Action, Regroup, Transpose
from arrowshape.engine.flow import Flow
from arrowshape.errors import TensorError, quoted
from arrowshape.support import parsing
from arrowshape.support.limits import MAX_PATTERN_LENGTH
from arrowshape.types.axes import with_axes
from arrowshape.types.names import name_key
from arrowshape.types.shapes import fixed_sizes
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.arguments import Positive
from arrowshape.verbs.declaring import verb

_ELLIPSIS = "…"  # How einops holds "...".
_EINOPS_KEYWORDS = re.compile(r"\b(tensor|pattern|reduction)\b")


@contextmanager
def _einops_errors() -> Iterator[None]:
    try:
        yield
    except (EinopsError, ValueError, AssertionError, LookupError, TypeError, Warning) as error:
        # Its last line is the cause; those before repeat the pattern and the shape.
        cause = (str(error).strip().splitlines() or ["It is malformed"])[-1].strip().rstrip(".")
        raise TensorError(
            f"einops refuses the pattern. {cause[:300]}. It describes one row, without the rows' "
            f"axis."
        ) from None


def _pattern(value: object, what: str) -> str:
    pattern = parsing.name(value, what)
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise TensorError(f"{what} passes the limit of {MAX_PATTERN_LENGTH:,} characters.")
    if pattern.count("->") != 1:
        raise TensorError(
            f"{what} needs one '->', as in 'h w c -> c h w', but is {quoted(pattern)}."
        )
    _sides(pattern)
    return pattern


def _sides(pattern: str) -> list[Any]:
    with _einops_errors():
        return [ParsedExpression(side) for side in pattern.split("->")]


@dataclass(frozen=True)
class _Recorder:
    """An array, and its own array namespace, as far as einops can tell."""

    shape: tuple[int, ...]
    actions: tuple[Action, ...] = ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array_namespace__(self) -> type[_Recorder]:
        return _Recorder

    def reshape(self, shape: Sequence[int]) -> _Recorder:
        if math.prod(shape) != math.prod(self.shape):
            raise EinopsError("The sizes do not hold a row")
        return _Recorder(tuple(shape), (*self.actions, Regroup(tuple(shape))))

    def permute_dims(self, axes: Sequence[int]) -> _Recorder:
        move = Transpose(tuple(axes))
        return _Recorder(tuple(self.shape[axis] for axis in axes), (*self.actions, move))


@verb
def rearrange(flow: Flow, pattern: Annotated[str, _pattern], /, **sizes: Positive) -> Flow:
    """Apply an einops pattern to each row. It copies if the order of values changes.

    Names and labels survive where every axis stays whole. A pattern that puts one of the column's
    names at another axis is refused.

    Parameters
    ----------
    pattern
        The pattern, without the rows' axis.
    **sizes
        The sizes that the pattern leaves to be given.

    Examples
    --------
    >>> images.tensor.rearrange("(h p) (w q) c -> (h w) (p q c)", p=2, q=2).dtype
    tensor[u8, 6x12]
    """
    spec = flow.fixed_spec
    with _einops_errors():
        given = {_unreserved(name): size for name, size in sizes.items()}
        result: Any = array_api.rearrange(
            _Recorder(fixed_sizes(spec.shape)), _unreserved(pattern), **given
        )
    left, right = _groups(pattern, len(spec.shape))
    _check_names(spec, left)
    output = TensorSpec(spec.value_type, result.shape or (1,))
    if right and all(len(group) == 1 and group in left for group in right):
        output = with_axes(spec, [left.index(group) for group in right])
    return flow.then(output, *result.actions, Regroup(output.shape))


def _groups(pattern: str, rank: int) -> list[list[list[str]]]:
    """List, for each side, the names that make up each axis."""
    sides = _sides(pattern)
    hidden = [f"{_ELLIPSIS}{index}" for index in range(rank - len(sides[0].composition) + 1)]

    def expand(group: Any) -> list[list[str]]:
        if group == _ELLIPSIS:
            return [[name] for name in hidden]
        return [[name for item in group for name in (hidden if item == _ELLIPSIS else [item])]]

    return [[axis for group in side.composition for axis in expand(group)] for side in sides]


def _unreserved(text: str) -> str:
    """Rename the axes that would collide with einops' own parameters."""
    return _EINOPS_KEYWORDS.sub(r"\1_axis", text)


def _check_names(spec: TensorSpec, left: Sequence[Sequence[str]]) -> None:
    positions = {name_key(name): axis for axis, name in enumerate(spec.dims or ())}
    for axis, group in enumerate(left):
        for name in group:
            if (actual := positions.get(name_key(name), axis)) != axis:
                raise TensorError(
                    f"The pattern has {name!r} at axis {axis}, but the column has it at axis "
                    f"{actual}. Write the left side in the column's order."
                )

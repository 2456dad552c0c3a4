"""Turn arguments and JSON into plain, hashable values, or say what is wrong with them."""

from __future__ import annotations

import json
import math
import numbers
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from arrowshape.errors import TensorError, choices, quoted
from arrowshape.support.limits import MAX_ELEMENTS, MAX_ITEMS, MAX_JSON_DEPTH, MAX_RANK

Parser = Callable[[Any, str], object]
"""Takes a value, and what to call it in an error."""


def one_of(*valid: str) -> Callable[[object, str], str]:
    def parse(value: object, what: str) -> str:
        if not isinstance(value, str) or value not in valid:
            raise TensorError(f"{what} cannot be {quoted(value)}. {choices(value, valid)}")
        return str(value)

    return parse


def integer(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TensorError(f"{what} must be an integer, not {quoted(value)}.")
    if abs(int(value)) > MAX_ELEMENTS:
        raise TensorError(f"{what} is {quoted(value)}, past the limit of {MAX_ELEMENTS:,}.")
    return int(value)


def positive(value: object, what: str) -> int:
    count = integer(value, what)
    if count < 1:
        raise TensorError(f"{what} must be at least 1, not {count}.")
    return count


def number(value: object, what: str) -> float:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        try:
            if math.isfinite(value):
                return float(value) + 0.0  # -0.0 equals 0.0, so it must act alike too.
        except OverflowError:
            pass
    raise TensorError(f"{what} must be a finite number, not {quoted(value)}.")


def flag(value: object, what: str) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TensorError(f"{what} must be true or false, not {quoted(value)}.")
    return bool(value)


def name(value: object, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise TensorError(f"{what} must be a non-empty string, not {quoted(value)}.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise TensorError(f"{what} must be valid Unicode, not {quoted(value)}.") from None
    return str(value)


def is_list(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    if isinstance(value, pl.Series | pa.Array | pa.ChunkedArray):
        return True
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def items(value: Any, what: str, most: int = MAX_ITEMS) -> tuple[Any, ...]:
    if not is_list(value) or len(value) == 0:
        raise TensorError(f"{what} must be a list of one or more items, not {quoted(value)}.")
    if len(value) > most:
        raise TensorError(f"{what} has {len(value):,} items, past the limit of {most:,}.")
    if isinstance(value, pl.Series):
        return tuple(value.to_list())
    return tuple(value.to_pylist() if isinstance(value, pa.Array | pa.ChunkedArray) else value)


def names(value: object, what: str) -> str | tuple[str, ...]:
    """Read a list of names. A string stays whole until the count it must match is known."""
    if isinstance(value, str):
        return name(value, what)
    return tuple(name(item, f"each item of {what}") for item in items(value, what))


def axis(value: object, what: str) -> int | str:
    if isinstance(value, str):
        return name(value, what)
    return integer(value, f"{what}, unless it is a name,")


def sizes(value: object, what: str, *, may_vary: bool = False) -> tuple[Any, ...]:
    """Read one integer, or a list of them, as a shape whose entries are yet to be judged."""
    listed = [value] if isinstance(value, int | np.integer) else value
    return tuple(
        None if size is None and may_vary else integer(size, f"each size in {what}")
        for size in items(listed, what, MAX_RANK)
    )


def colour(value: object, what: str) -> tuple[int, ...]:
    levels = tuple(integer(item, f"each of {what}") for item in items(value, what))
    if len(levels) != 3 or not all(0 <= level <= 255 for level in levels):
        raise TensorError(
            f"{what} must be red, green and blue, from 0 to 255, not {quoted(value)}."
        )
    return levels


def load_json(text: str | bytes, what: str, most_bytes: int) -> Any:
    """Parse JSON of bounded size and depth, in which no key is repeated."""
    if len(text) > most_bytes:
        raise TensorError(f"{what} is {len(text):,} bytes long, past the limit of {most_bytes:,}.")
    too_deep = TensorError(f"{what} is nested past the limit of {MAX_JSON_DEPTH} levels.")
    try:
        unmarked = text.removeprefix("\ufeff") if isinstance(text, str) else text
        document = json.loads(unmarked, object_pairs_hook=_unique_keys)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise TensorError(f"{what} is not valid JSON: {error}.") from None
    level = [document]
    for _ in range(MAX_JSON_DEPTH):
        nested = (
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        )
        level = [item for container in nested for item in container]
    if any(isinstance(item, dict | list) for item in level):
        raise too_deep
    return document


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} appears twice")
    return mapping

"""Axis names and channel labels: how they are given, compared and spelled."""

from __future__ import annotations

from collections.abc import Sequence

from arrowshape.errors import TensorError, printable, quoted
from arrowshape.support import parsing
from arrowshape.types.shapes import Shape, shape_text

_CHANNEL_NAMES = ("c", "channel", "channels")
_MEANINGS = {
    "height": ("h", "height", "y"),
    "width": ("w", "width", "x"),
    "time": ("t", "time", "seq", "sequence", "frames", "steps", "tokens"),
}
_USUAL_LETTERS = {"dims": ("NBTDHWCFXYZ",), "channels": ("RGBA", "LAB", "YUV", "HSV", "CMYK")}


def is_channel_name(name: str) -> bool:
    return name.casefold() in _CHANNEL_NAMES


def name_key(name: str) -> str:
    """Give the form in which axis names are compared. The channel axis has three spellings."""
    return "c" if is_channel_name(name) else name.casefold()


def axis_meaning(name: str) -> str:
    """Give "height", "width" or "time" for a usual name of such an axis, and otherwise nothing."""
    return next((key for key, usual in _MEANINGS.items() if name.casefold() in usual), "")


def channel_axis(dims: Sequence[str] | None) -> int | None:
    return next((axis for axis, name in enumerate(dims or ()) if is_channel_name(name)), None)


def as_argument(names: Sequence[str]) -> str | list[str]:
    """Spell names the shortest way that reads back the same."""
    return "".join(names) if _are_letters(names) else list(names)


def formatted(names: tuple[str, ...]) -> str:
    text = "".join(names) if _are_letters(names) else printable("/".join(names))
    return text if len(text) <= 60 else f"{text[:57]}..."


def checked_dims(given: object, shape: Shape) -> tuple[str, ...]:
    dims = _counted_names(given, len(shape), "dims", f"axis of {shape_text(shape)}")
    if len({name_key(name) for name in dims}) < len(dims):
        raise TensorError(
            f"dims={quoted(given)} names an axis twice. "
            "Names must differ in more than case, and only one may be C, channel or channels."
        )
    for name in dims:
        if ":" in name and is_channel_name(name.partition(":")[0]):
            raise TensorError(
                f"The axis name {quoted(name)} holds labels. Pass them as channels=..."
            )
    return dims


def checked_labels(given: object, shape: Shape, dims: Sequence[str] | None) -> tuple[str, ...]:
    axis = channel_axis(dims)
    if axis is None:
        raise TensorError(
            f"channels={quoted(given)} needs an axis named C, channel or channels, "
            f"but dims is {quoted(dims)}. Name that axis in dims."
        )
    if (count := shape[axis]) is None:
        raise TensorError(
            f"A labelled axis has a fixed size, but axis {axis} of {shape_text(shape)} varies. "
            "Give its size."
        )
    item = f"channel on axis {axis} of {shape_text(shape)}"
    labels = _counted_names(given, count, "channels", item)
    for label in labels:
        if "," in label or ":" in label:
            raise TensorError(
                f"The channel label {quoted(label)} holds ',' or ':'. Spell it without."
            )
    return labels


def _are_letters(names: Sequence[str]) -> bool:
    return all(len(name) == 1 and name.isupper() for name in names)


def _counted_names(given: object, count: int, what: str, item: str) -> tuple[str, ...]:
    names = parsing.names(given, what)
    if isinstance(names, str):
        if count > 1 and any(
            set(names.upper()) <= set(letters) for letters in _USUAL_LETTERS[what]
        ):
            names = names.upper()
        if count > 1 and not _are_letters(names):
            raise TensorError(
                f"{what}={quoted(names)} is one name, but {count} are needed, one for each {item}. "
                "Give a list of names, or upper-case letters."
            )
        names = (names,) if count == 1 else tuple(names)
    if len(names) != count:
        raise TensorError(
            f"{what}={quoted(given)} gives {len(names)}, but {count} are needed, one for each "
            f"{item}."
        )
    return names

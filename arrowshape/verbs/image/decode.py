"""The bytes of image files to pixels.

`images/` reads the formats. This file is the verb, and the op that runs it. A decoded photo is far
larger than its file, so the op takes the steps that follow, such as `resize`, into itself, and only
their result is kept for each row.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.batch import Parts, Tensors
from arrowshape.columns.groups import Indices, Stack
from arrowshape.columns.results import is_dense
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import FILES, Bytes, end_to_end, value_lengths
from arrowshape.columns.storage.plain import ImageFiles, Scalars, Struct, scalars
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import Action
from arrowshape.engine.compute import Compute, widest_row
from arrowshape.engine.flow import Flow
from arrowshape.engine.ops import Op, Opening, Out
from arrowshape.engine.steps import Step
from arrowshape.errors import RowError, TensorError, quoted
from arrowshape.images.decoding import declared_shape, decoded
from arrowshape.images.thumbnails import decoded_alike
from arrowshape.images.wanted import BadImage, Wanted
from arrowshape.support import batching, parsing
from arrowshape.support.arrays import Array
from arrowshape.support.batching import SMALL_IMAGE
from arrowshape.types import value_types
from arrowshape.types.shapes import Shape
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import NUMPY_TYPES
from arrowshape.verbs.arguments import NumberType, OnError
from arrowshape.verbs.declaring import Arguments, verb_with

_USUAL_COMPRESSION = 10
WHITE = (255, 255, 255)


class _DefaultColour(tuple[int, int, int]):
    """A default colour, which a dialect may replace."""


_DEFAULT_BACKGROUND = _DefaultColour(WHITE)


def _background(value: object, what: str) -> object:
    return None if value is None else parsing.colour(value, what)


def _decoded_channels(value: object, what: str) -> str | None:
    letters = value if value is None else "".join(parsing.names(value, what)).upper()
    return letters and parsing.one_of("RGB", "BGR", "RGBA", "L", "P")(letters, what)


def _check_options(arguments: Arguments) -> None:
    channels = arguments["channels"]
    if channels and arguments["value_type"] not in ("uint8", "uint16"):
        raise TensorError("Colours are uint8 or uint16. Pass channels=None for other samples.")
    if arguments["background"] is _DEFAULT_BACKGROUND and channels in ("RGBA", "P", None):
        arguments["background"] = None
    if arguments["background"] and channels in ("P", None):
        raise TensorError(
            "Class numbers and samples are not laid on a colour. Leave background out."
        )


Channels: TypeAlias = Annotated[Literal["RGB", "BGR", "RGBA", "L", "P"] | None, _decoded_channels]
Background: TypeAlias = Annotated[tuple[int, int, int] | None, _background]
Frames: TypeAlias = Literal["all", "first"]


@verb_with(check=_check_options, when_absent={"background": None})
def decode(
    flow: Flow,
    /,
    *,
    channels: Channels = "RGB",
    value_type: NumberType = "uint8",
    orient: bool = True,
    on_error: OnError = "raise",
    background: Background = _DEFAULT_BACKGROUND,
    frames: Frames | None = None,
) -> Flow:
    """Decode image files to labelled HWC pixels of variable height and width, as Pillow does.

    It takes binary, or Hugging Face's struct of `bytes` and `path`, and never opens a path. It
    reads JPEG, PNG, WebP, GIF, BMP, TIFF and AVIF.

    Parameters
    ----------
    channels
        What to convert to. ``"P"`` gives a mask's class numbers: a palette's indices, or grey
        values. ``None`` gives the file's own samples, unscaled and unlabelled, in any number.
    value_type
        For colours, ``"uint8"`` takes the high byte of 16 bits, and ``"uint16"`` multiplies 8 bits
        by 257. Samples take any type that holds them.
    orient
        Turn each image as its EXIF orientation says.
    on_error
        What a cut, damaged or huge file gives: an error that identifies it, or a null row.
    background
        The red, green and blue on which clear pixels are laid. ``None`` drops alpha.
    frames
        ``"all"`` adds a first axis T, and ``"first"`` takes one page. By default an animation
        gives its first frame, and a stack of pages is a bad row.

    Examples
    --------
    >>> images.tensor.encode().tensor.decode(channels="L").dtype
    tensor[u8, ?x?x1, HWC, L]
    """
    shape: Shape = (None, None, len(channels) if channels else None)
    shape, dims = ((None, *shape), "THWC") if frames == "all" else (shape, "HWC")
    spec = TensorSpec(value_type, shape, dims, channels)
    wanted = Wanted(channels, NUMPY_TYPES[spec.value_type], orient, background, frames)
    return _as_files(flow).then(stored_like(None, spec), Decoding(wanted, on_error == "null"))


@verb_with(check=_check_options)
def decode_error(
    flow: Flow,
    /,
    *,
    channels: Channels = "RGB",
    value_type: NumberType = "uint8",
    orient: bool = True,
    on_error: OnError = "raise",
    background: Background = _DEFAULT_BACKGROUND,
    frames: Frames | None = None,
) -> Flow:
    """Give the reason why `decode`, with these options, refuses each row; or null if it does not.

    Examples
    --------
    >>> pl.Series([b"text"]).tensor.decode_error().to_list()
    ['is none of JPEG, PNG, WEBP, GIF, BMP, TIFF, AVIF']
    """
    wanted = Wanted(
        channels, NUMPY_TYPES[value_types.parse(value_type)], orient, background, frames
    )
    return _as_files(flow).then(scalars(pa.large_string()), Diagnosis(wanted))


def with_background(colour: tuple[int, ...] | None, step: Step) -> Step:
    """Give a `decode` this colour, unless its user chose one."""
    is_open = step.verb is decode and step["background"] is _DEFAULT_BACKGROUND
    return step.with_arguments(background=colour) if is_open else step


def _as_files(flow: Flow) -> Flow:
    column, storage = flow.column, flow.column.storage
    if flow.is_unread and isinstance(storage, Struct) and storage.holds_image_files:
        return flow.read_as(ColumnType(ImageFiles(), pa.uint8()))
    is_untyped = isinstance(storage, Scalars) and column.value_type == pa.null()
    if column == FILES and not flow.written:
        return flow
    if flow.is_unread and (type(storage) is Bytes or is_untyped):
        return flow.read_as(FILES)
    raise TensorError(
        "This takes image files' bytes: a binary column, or a struct of bytes and path. It never "
        "opens a path; read files with arrowshape.scan_images."
    )


class Diagnosis(Op):
    is_slow = True

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted

    def run(self, parts: Parts, out: Out = None) -> Rows:
        return Rows.of_plain(pa.array(map(self._reason, parts[0].values), pa.large_string()))

    def _reason(self, file: pa.Scalar) -> str | None:
        try:
            decoded(_bytes_of(file), self._wanted)
        except BadImage as error:
            return str(error)
        return None


def _bytes_of(file: pa.Scalar) -> memoryview:
    return memoryview(file.as_buffer() or b"").cast("B")


@dataclass(frozen=True)
class Decoding(Opening):
    wanted: Wanted
    bad_is_null: bool

    def op(self, source: ColumnType, following: Sequence[Action], held: Sequence[ColumnType]) -> Op:
        return Decoder(self, following, held)


class Decoder(Compute):
    """A large image goes through the actions at once, and small ones a stack at a time."""

    block_bytes = batching.HEAVY_BYTES
    is_slow = True

    def __init__(
        self, decoding: Decoding, actions: Sequence[Action], held: Sequence[ColumnType]
    ) -> None:
        super().__init__(held[:1], actions, held)
        self._wanted, self._bad_is_null = decoding.wanted, decoding.bad_is_null
        self.reads_once = False

    def __str__(self) -> str:
        return "decode and compute, an image at a time" if self._actions else "decode"

    def widths(self, parts: Parts, *, with_results: bool = False) -> Array:
        files = parts[0].values
        lengths: Array = np.maximum(value_lengths(files) * _USUAL_COMPRESSION, SMALL_IMAGE)
        if not (with_results and self._output.is_variable):
            return lengths
        # A file's bytes say little of its pixels, so its header is read.
        sizes = [declared_shape(_bytes_of(file), self._wanted) for file in files]
        widest = {size: self._widest(size) for size in set(sizes)}
        return np.asarray(np.maximum(lengths, [widest[size] for size in sizes]))

    def run(self, parts: Parts, out: Out = None) -> Tensors:
        if out is None and is_dense(self._output):
            out = flat.allocate(len(parts[0]) * self._size, self._dtype)
        try:
            return super().run(parts, out)
        except RowError as error:
            file = bytes(_bytes_of(parts[0].values[error.row]))
            path = parts[1].values[error.row].as_py() if len(parts) > 1 else None
            error.label = repr(path) if path else f"{len(file):,} bytes, from {quoted(file[:12])}"
            raise

    def _groups(self, parts: Parts) -> Iterator[tuple[Indices, Sequence[Action], Sequence[Stack]]]:
        for rows, images in self._decoded(*end_to_end(parts[0].values)):
            widest = self._widest(images.shape[1:]) if len(rows) > 1 else 0
            for first, last in batching.cuts(len(rows), widest, self.block_bytes):
                yield rows[first:last], self._actions, [Stack(images[first:last])]

    def _decoded(self, files: Array, ends: Array) -> Iterator[tuple[Indices, Array]]:
        """Give stacks of images of one shape, each with the numbers of its rows."""
        data, offsets = files.data, ends.tolist()
        is_left = np.ones(len(ends) - 1, bool)
        small: dict[Shape, dict[int, Array]] = defaultdict(dict)
        for rows, images in decoded_alike(files, ends, self._wanted):
            is_left[rows] = False
            yield rows, images
        for row in np.flatnonzero(is_left).tolist():
            try:
                pixels = decoded(data[offsets[row] : offsets[row + 1]], self._wanted)
            except BadImage as error:
                if self._bad_is_null:
                    continue
                problem = (
                    f'cannot be decoded: it {error}. Pass on_error="null" to make such rows null.'
                )
                raise RowError(problem, row) from error.__cause__
            if pixels.size > SMALL_IMAGE:
                yield np.array([row]), pixels[None]
            else:
                small[pixels.shape][row] = pixels
        for alike in small.values():
            yield np.array(list(alike)), np.array(list(alike.values()))

    def _placed(
        self, rows: Indices, actions: Sequence[Action], stacks: Sequence[Stack], out: Out
    ) -> Stack:
        values, valid = super()._placed(rows, actions, stacks, out)
        # The next image is decoded into the same buffer.
        return Stack(values.copy() if out is None else values, valid)

    def _widest(self, shape: Shape) -> int:
        return widest_row(self._actions, (shape, self._wanted.dtype))

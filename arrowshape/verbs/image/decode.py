"""The bytes of image files to pixels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from arrowshape.columns import flat, groups
from arrowshape.columns.batch import Parts, Tensors
from arrowshape.columns.groups import Indices, Stack
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import FILES, Bytes, end_to_end, value_lengths
from arrowshape.columns.storage.plain import ImageFiles, Struct, scalars
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import Action
from arrowshape.engine.compute import run_actions, widest_row
from arrowshape.engine.ops import Op, Opening, Out
from arrowshape.engine.steps import Step, Work, argument, one_of
from arrowshape.errors import RowError, TensorError, shown
from arrowshape.images.decoding import declared_shape, decoded
from arrowshape.images.errors import BadImage
from arrowshape.images.thumbnails import decoded_alike
from arrowshape.images.wanted import Wanted
from arrowshape.support import batching, parsing
from arrowshape.support.arrays import Array
from arrowshape.support.batching import SMALL_PICTURE
from arrowshape.types import value_types
from arrowshape.types.shapes import Shape, fixed_count
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import ARROW_TYPES, NUMPY_TYPES, ValueTypeLike
from arrowshape.verbs.base import Extensible, Result

_USUAL_COMPRESSION = 10
WHITE = (255, 255, 255)


class _Unchosen(tuple[int, int, int]):
    """A default colour, which a dialect may replace."""


_DEFAULT_BACKGROUND = _Unchosen(WHITE)


class DecodeVerbs(Extensible[Result]):
    __slots__ = ()

    def decode(
        self,
        *,
        channels: Literal["RGB", "BGR", "RGBA", "L", "P"] | None = "RGB",
        value_type: ValueTypeLike = "uint8",
        orient: bool = True,
        on_error: Literal["raise", "null"] = "raise",
        background: tuple[int, int, int] | None = _DEFAULT_BACKGROUND,
        frames: Literal["all", "first"] | None = None,
    ) -> Result:
        """Decode image files to pixels, as Pillow does.

        It takes binary, or Hugging Face's struct of `bytes` and `path`, and never opens a path. It
        reads JPEG, PNG, WebP, GIF, BMP, TIFF and AVIF; of several frames, the first. It returns
        labelled HWC tensors of variable height and width. It refuses any other column and, unless
        `on_error` is ``"null"``, a file that is damaged, too large or of another format.

        Parameters
        ----------
        channels
            What to convert to. Alpha is dropped unless it is asked for. ``"P"`` gives a mask's
            class numbers, unscaled: a palette's indices, or grey values.
        value_type
            ``"uint8"`` takes the high byte of 16 bits. ``"uint16"`` keeps 16-bit grey, and
            multiplies 8-bit values by 257.
        orient
            Turn each picture as its EXIF orientation says.
        on_error
            What a cut, damaged or huge file gives: an error that identifies it, or a null row.
        background
            The red, green and blue, from 0 to 255, on which transparent pixels are laid.
        frames
            Which.

        Examples
        --------
        >>> images.tensor.encode().tensor.decode(channels="L").dtype
        tensor[u8, ?x?x1, HWC, L]
        """
        if background is _DEFAULT_BACKGROUND and (
            channels is None or _decoded_channels(channels, "channels") in ("RGBA", "P")
        ):
            background = None
        options = {
            "orient": orient,
            "on_error": on_error,
            "background": background,
            "frames": frames,
        }
        return self._extended(Decode.of(channels=channels, value_type=value_type, **options))

    def decode_error(self) -> Result:
        """Give the reason why `decode()` refuses each row.

        It returns a string column, which is null where the row decodes. It refuses a column that
        `decode` does not take.

        Examples
        --------
        >>> pl.Series([b"text"]).tensor.decode_error().to_list()
        ['is none of JPEG, PNG, WEBP, GIF, BMP, TIFF, AVIF']
        """
        return self._extended(DecodeError())


def with_background(colour: tuple[int, ...] | None, step: Step) -> Step:
    """Give a `decode` this colour, unless its user chose one."""
    is_open = isinstance(step, Decode) and step.background is _DEFAULT_BACKGROUND
    return replace(step, background=colour) if is_open else step


def _background(value: object, what: str) -> object:
    return value if value is _DEFAULT_BACKGROUND or value is None else parsing.colour(value, what)


def _decoded_channels(value: object, what: str) -> str | None:
    if value is None:
        return None
    spelled = "".join(parsing.names(value, what)).upper()
    return str(one_of("RGB", "BGR", "RGBA", "L", "P")(spelled, what))


def _pixel_type(value: object, what: str) -> str:
    name = value_types.long_name(value_types.parse(value, what))
    return str(one_of(*(each.name for each in ARROW_TYPES))(name, what))


class _OnFiles(Step):
    def admit(self, column: ColumnType) -> ColumnType:
        if isinstance(column.storage, Struct) and column.storage.holds_image_files:
            return ColumnType(ImageFiles(), pa.uint8())
        is_plain_bytes = type(column.storage) is Bytes or column.value_type == pa.null()
        return FILES if is_plain_bytes and not isinstance(column.storage, Struct) else column

    def _check(self, column: ColumnType) -> None:
        if column.stored is not None or not isinstance(column.storage, Bytes | ImageFiles):
            raise TensorError(
                "This takes image files' bytes: a binary column, or a struct of bytes and path. It "
                "never opens a path; read files with arrowshape.scan_images."
            )


@dataclass(frozen=True)
class Decode(_OnFiles):
    verb = "decode"
    channels: str = argument(_decoded_channels, "RGB", keyword=True)
    value_type: str = argument(_pixel_type, "uint8", keyword=True)
    orient: bool = argument(parsing.flag, True, keyword=True)
    on_error: str = argument(one_of("raise", "null"), "raise", keyword=True)
    background: tuple[int, ...] | None = argument(_background, WHITE, keyword=True)
    frames: str | None = argument(one_of("all", "first"), None, keyword=True)
    when_absent = {"background": None}  # noqa: RUF012

    def __post_init__(self) -> None:
        if self.channels and self.value_type not in ("uint8", "uint16"):
            raise TensorError("Colours are uint8 or uint16. Pass channels=None for other samples.")
        if self.background and self.channels in ("P", None):
            raise TensorError("Class numbers are not laid on a colour. Leave background out.")

    def lower(self, column: ColumnType) -> Work:
        self._check(column)
        shape, dims = (None, None, self.channels and len(self.channels)), "HWC"
        if self.frames == "all":
            shape, dims = (None, *shape), "THWC"
        spec = TensorSpec(self.value_type, shape, dims, self.channels)
        wanted = Wanted(
            self.channels, np.dtype(self.value_type), self.orient, self.background, self.frames
        )
        return stored_like(None, spec), [Decoding(wanted, self.on_error == "null")]


@dataclass(frozen=True)
class DecodeError(_OnFiles):
    verb = "decode_error"

    def lower(self, column: ColumnType) -> Work:
        self._check(column)
        return scalars(pa.large_string()), Diagnosis()


class Diagnosis(Op):
    is_slow = True

    def run(self, parts: Parts, out: Out = None) -> Rows:
        reasons = [_reason(_bytes_of(each)) for each in parts[0].values]
        return Rows(pa.array(reasons, pa.large_string()), 1)


def _bytes_of(file: pa.Scalar) -> memoryview:
    return memoryview(file.as_buffer() or b"").cast("B")


def _reason(file: memoryview) -> str | None:
    try:
        decoded(file, Wanted())
    except BadImage as error:
        return str(error)
    return None


@dataclass(frozen=True)
class Decoding(Opening):
    wanted: Wanted
    bad_is_null: bool

    def op(self, following: Sequence[Action], output: ColumnType) -> Op:
        return Decoder(self, following, output)


class Decoder(Op):
    """A large picture goes through the actions at once, and small ones a stack at a time."""

    block_bytes = batching.HEAVY_BYTES
    is_slow = True

    def __init__(self, decoding: Decoding, actions: Sequence[Action], output: ColumnType) -> None:
        self._how, self._bad_is_null = decoding.wanted, decoding.bad_is_null
        self._actions, self._output = actions, output
        self._dtype, self._size = NUMPY_TYPES[output.value_type], fixed_count(output.shape)

    def __str__(self) -> str:
        return "decode and compute, a picture at a time" if self._actions else "decode"

    def widths(self, parts: Parts, *, with_results: bool = False) -> Array:
        files = parts[0].values
        lengths: Array = np.maximum(value_lengths(files) * _USUAL_COMPRESSION, SMALL_PICTURE)
        if not (with_results and self._output.is_variable):
            return lengths
        # A file's bytes say little of its pixels, so its header is read.
        sizes = [declared_shape(_bytes_of(each), self._how) for each in files]
        widest = {size: self._widest(size) for size in set(sizes)}
        return np.asarray(np.maximum(lengths, [widest[size] for size in sizes]))

    def run(self, parts: Parts, out: Out = None) -> Tensors:
        array, ends = end_to_end(parts[0].values)
        data, offsets, how = array.data, ends.tolist(), self._how
        valid = np.ones(len(offsets) - 1, bool)
        if out is None and not self._output.is_variable:
            out = flat.allocate(len(valid) * self._size, self._dtype)
        results: list[tuple[Indices, Stack]] = []
        small: dict[Shape, dict[int, Array]] = defaultdict(dict)
        try:
            is_left = valid.copy()
            for rows, stack in decoded_alike(array, ends, how):
                self._finish_stack(rows.tolist(), stack, out, results)
                is_left[rows] = False
            for row in np.flatnonzero(is_left).tolist():
                start, stop = offsets[row], offsets[row + 1]
                try:
                    pixels = decoded(data[start:stop], how)
                except BadImage as error:
                    if not self._bad_is_null:
                        raise _bad_row(error, row) from error.__cause__
                    valid[row] = False
                    continue
                if pixels.size > SMALL_PICTURE:
                    self._finish([row], pixels[None], out, results)
                else:
                    small[pixels.shape][row] = pixels
            for pictures in small.values():
                self._finish_stack(list(pictures), np.array(list(pictures.values())), out, results)
        except RowError as error:
            file = bytes(data[offsets[error.row] : offsets[error.row + 1]])
            path = parts[1].values[error.row].as_py() if len(parts) > 1 else None
            error.label = repr(path) if path else f"{len(file):,} bytes, from {shown(file[:12])}"
            raise
        if out is not None:
            return Rows(out, self._size, None if valid.all() else flat.pack(valid))
        places = np.cumsum(valid) - 1
        kept = [(places[rows], stack) for rows, stack in results]
        return groups.gathered(int(valid.sum()), kept, self._output.shape, self._dtype).spread(
            valid
        )

    def _widest(self, shape: Shape) -> int:
        return widest_row(self._actions, (shape, self._how.dtype))

    def _finish_stack(
        self, rows: list[int], pictures: Array, out: Out, results: list[tuple[Indices, Stack]]
    ) -> None:
        widest = self._widest(pictures.shape[1:]) if len(rows) > 1 else 0
        for first, last in batching.cuts(len(rows), widest, self.block_bytes):
            self._finish(rows[first:last], pictures[first:last], out, results)

    def _finish(
        self, rows: list[int], pictures: Array, out: Out, results: list[tuple[Indices, Stack]]
    ) -> None:
        space = None
        if out is not None and rows[-1] - rows[0] < len(rows):
            space = out[rows[0] * self._size : (rows[-1] + 1) * self._size]
        try:
            values = run_actions(self._actions, Stack(pictures), out=space).values
        except RowError as error:
            error.row = rows[error.row]
            raise
        if out is None:
            # The next picture is decoded into the same buffer.
            results.append((np.array(rows), Stack(values.copy())))
        elif space is None:
            out.reshape(-1, self._size)[rows] = values.reshape(len(rows), -1)
        elif not np.may_share_memory(values, space):
            space.reshape(values.shape)[...] = values


def _bad_row(error: BadImage, row: int) -> RowError:
    return RowError(
        f'cannot be decoded: it {error}. Pass on_error="null" to make such rows null.', row
    )

"""The verbs, written once for `Expr.tensor`, `Series.tensor` and `Pipeline`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Generic, Literal, TypeVar

from arrowshape.steps import moves, shapes, values
from arrowshape.steps.base import Step
from arrowshape.steps.conform import Conform
from arrowshape.steps.rearrange import Rearrange
from arrowshape.types.spec import TensorSpec
from arrowshape.types.value_types import ValueTypeLike

Result = TypeVar("Result")
PerChannel = float | Sequence[float] | Mapping[str, float]


class Verbs(Generic[Result]):
    """Shapes and axis numbers describe one row: axis 0 is the tensor's first axis."""

    __slots__ = ()

    def _extended(self, *steps: Step) -> Result:
        raise NotImplementedError

    def retype(
        self,
        shape: int | Sequence[int] | None = None,
        *,
        dims: str | Sequence[str] | None = None,
        channels: str | Sequence[str] | None = None,
    ) -> Result:
        """Declare the shape, axis names or channel labels, without moving any value.

        One size may be -1. The same shape keeps what is omitted, and a new shape drops it.
        A named column refuses its own sizes, names or labels in another order: that needs
        `permute` or `reorder_channels`. Lists and bytes need a full shape, which is checked
        against every row.

        Examples
        --------
        >>> pixels = pl.Series(np.zeros((2, 784), "uint8"))
        >>> pixels.tensor.retype((28, -1), dims="HW").dtype
        tensor[u8, 28x28, HW]
        """
        return self._extended(shapes.Retype.of(shape=shape, dims=dims, channels=channels))

    def flatten(self) -> Result:
        """Make each tensor one unnamed axis. Changes only the schema.

        Examples
        --------
        >>> images.tensor.flatten().dtype
        tensor[u8, 72]
        """
        return self._extended(shapes.Flatten())

    def squeeze(self, axis: int | str | None = None) -> Result:
        """Drop one axis of size 1, or all of them. Changes only the schema.

        At least one axis remains.

        Examples
        --------
        >>> images.tensor.reorder_channels("G").tensor.squeeze("C").dtype
        tensor[u8, 4x6, HW]
        """
        return self._extended(shapes.Squeeze.of(axis=axis))

    def unsqueeze(self, axis: int, name: str | None = None) -> Result:
        """Insert an axis of size 1. Changes only the schema. A named column needs `name`.

        Examples
        --------
        >>> images.tensor.unsqueeze(0, "T").dtype
        tensor[u8, 1x4x6x3, THWC, RGB]
        """
        return self._extended(shapes.Unsqueeze.of(axis=axis, name=name))

    def permute(self, order: str | Sequence[int | str]) -> Result:
        """Put the axes in another order, given as numbers or as the names wanted.

        Copies the values, unless they are in that order already.

        Examples
        --------
        >>> images.tensor.permute("CHW").dtype
        tensor[u8, 3x4x6, CHW, RGB]
        """
        return self._extended(moves.Permute.of(order=order))

    def reorder_channels(
        self,
        order: str | Sequence[int] | Sequence[str],
        *,
        source: str | Sequence[str] | None = None,
        axis: int | str | None = None,
    ) -> Result:
        """Pick channels by label or index. They may be dropped or repeated.

        Copies the values. `source` (the present labels) and `axis` supply what a column
        lacks, for this call only.

        Examples
        --------
        >>> images.tensor.reorder_channels("BGR").dtype
        tensor[u8, 4x6x3, HWC, BGR]
        """
        return self._extended(moves.ReorderChannels.of(order=order, source=source, axis=axis))

    def reshape(
        self,
        shape: int | Sequence[int],
        *,
        mode: Literal["channel_first", "channel_last"] = "channel_first",
    ) -> Result:
        """Change the shape. By default this is `retype`.

        With ``mode="channel_last"``, a channel-first tensor is reshaped as if it were stored
        channel-last, which copies: the first axis goes to the end, the tensor is reshaped,
        and the last axis comes to the front.

        Examples
        --------
        >>> planes = pl.Series(np.arange(6).reshape(1, 2, 3))
        >>> planes.tensor.reshape(-1, mode="channel_last").to_list()
        [[0, 3, 1, 4, 2, 5]]
        """
        return self._extended(moves.Reshape.of(shape=shape, mode=mode))

    def rearrange(self, pattern: str, /, **sizes: int) -> Result:
        """Apply an einops pattern to each row. Copies the values if their order changes.

        A name on the left that the column also has must stand at that axis. Names and labels
        survive where every axis stays whole.

        Examples
        --------
        >>> images.tensor.rearrange("(h p) (w q) c -> (h w) (p q c)", p=2, q=2).dtype
        tensor[u8, 6x12]
        """
        return self._extended(Rearrange.of(pattern=pattern, sizes=sizes))

    def crop(self, /, **ranges: tuple[int, int]) -> Result:
        """Keep a half-open range of each named axis. Copies the values, and never clamps.

        Examples
        --------
        >>> images.tensor.crop(H=(1, 3), W=(0, 5)).dtype
        tensor[u8, 2x5x3, HWC, RGB]
        """
        return self._extended(moves.Crop.of(ranges=ranges))

    def center_crop(self, /, **sizes: int) -> Result:
        """Keep the middle of each named axis, from ``(n - size) // 2``. Copies the values.

        Examples
        --------
        >>> images.tensor.center_crop(H=2, W=2).dtype
        tensor[u8, 2x2x3, HWC, RGB]
        """
        return self._extended(moves.CenterCrop.of(sizes=sizes))

    def flip(self, axis: int | str) -> Result:
        """Reverse each tensor along one axis. Copies the values.

        Examples
        --------
        >>> images.tensor.flip("C").dtype
        tensor[u8, 4x6x3, HWC, BGR]
        """
        return self._extended(moves.Flip.of(axis=axis))

    def cast(self, value_type: ValueTypeLike) -> Result:
        """Convert the values, as Polars does. Copies them, unless they have that type.

        Floats truncate to integers. NaN or an out-of-range value going to an integer is an
        error, except under a null.

        Examples
        --------
        >>> images.tensor.cast("float16").dtype
        tensor[f16, 4x6x3, HWC, RGB]
        """
        return self._extended(values.Cast.of(value_type=value_type))

    def normalize(
        self,
        *,
        scale: float = 1,
        mean: PerChannel = 0,
        std: PerChannel = 1,
        value_type: ValueTypeLike = "float32",
    ) -> Result:
        """Compute ``(x * scale - mean) / std``, in that order, in `value_type`.

        `mean` and `std` are each a number, a number for each channel, or a dict by label.

        Examples
        --------
        >>> images.tensor.normalize(mean={"B": 104, "G": 117, "R": 123}).dtype
        tensor[f32, 4x6x3, HWC, RGB]
        """
        return self._extended(
            values.Normalize.of(scale=scale, mean=mean, std=std, value_type=value_type)
        )

    def conform(self, spec: TensorSpec) -> Result:
        """Make the moves and the cast that turn the column into `spec`.

        It goes by names and labels where both sides have them, and otherwise does only what
        has a single reading. It never scales or resizes.

        Examples
        --------
        >>> images.tensor.conform(ash.TensorSpec("float32", (3, 4, 6), "CHW", "BGR")).dtype
        tensor[f32, 3x4x6, CHW, BGR]
        """
        return self._extended(Conform.of(spec=spec))

    def to_canonical(self) -> Result:
        """Leave as Arrow's `arrow.fixed_shape_tensor`, with names and labels. Copies nothing.

        Examples
        --------
        >>> images.tensor.to_canonical().dtype.ext_metadata()
        '{"shape":[4,6,3],"dim_names":["H","W","C:R,G,B"]}'
        """
        return self._extended(shapes.ToCanonical())

    def to_array(self) -> Result:
        """Leave as nested fixed-size lists, without names or labels. Copies no values.

        Examples
        --------
        >>> images.tensor.to_array().dtype
        Array(UInt8, shape=(4, 6, 3))
        """
        return self._extended(shapes.ToArray())

    def to_list(self) -> Result:
        """Leave as one flat list a row. Copies no values.

        Examples
        --------
        >>> images.tensor.to_list().dtype
        List(UInt8)
        """
        return self._extended(shapes.ToList())

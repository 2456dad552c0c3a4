"""Other frameworks' reshape rules. Each finds a shape, and leaves the moving to `reshape`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from arrowshape.engine.steps import Lowered, Step, argument, lower_all, one_of
from arrowshape.errors import TensorError
from arrowshape.support import parsing
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.layout.moves import Reshape
from arrowshape.verbs.layout.shapes import Flatten, inferred, target_shape

_shape_with_zeros = partial(target_shape, least=0)
_NCNN_ABSENT = -233


def _reshaped(spec: TensorSpec, sizes: Sequence[int], *, channel_last: bool = False) -> Lowered:
    shape = inferred(sizes, spec)
    if channel_last:
        return Reshape(shape, "channel_last").lower_spec(spec)
    # A ported reshape means what it says, even where it looks like a mistaken permute.
    return (spec, []) if shape == spec.shape else lower_all(spec, Flatten(), Reshape(shape))


@dataclass(frozen=True)
class NcnnReshape(Step):
    verb = "ncnn_reshape"
    w: int = argument(parsing.integer)
    h: int | None = argument(parsing.integer, None)
    c: int | None = argument(parsing.integer, None)
    d: int | None = argument(parsing.integer, None, keyword=True)
    permute: bool = argument(parsing.flag, False, keyword=True)

    def __post_init__(self) -> None:
        for name in "hcd":
            if getattr(self, name) == _NCNN_ABSENT:
                object.__setattr__(self, name, None)
        if (self.c is not None and self.h is None) or (self.d is not None and self.c is None):
            raise TensorError(
                "ncnn's shapes are (w), (h, w), (c, h, w) and (c, d, h, w). Give c only with h, "
                "and d only with c."
            )
        _shape_with_zeros(list(self._target().values()), "the target")

    def _target(self) -> dict[str, int]:
        return {name: size for name in "cdhw" if (size := getattr(self, name)) is not None}

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        rank = len(spec.shape)
        if rank > 4:
            raise TensorError(
                f"An ncnn tensor has at most 4 axes, but this has {rank}. Flatten it first."
            )
        have = dict(zip("cdhw" if rank == 4 else "chw"[-rank:], spec.shape, strict=True))
        sizes = [size or have.get(name, 1) for name, size in self._target().items()]
        return _reshaped(spec, sizes, channel_last=self.permute)


@dataclass(frozen=True)
class TfliteReshape(Step):
    verb = "tflite_reshape"
    new_shape: tuple[int, ...] = argument(target_shape)
    layout: str = argument(one_of("HWC", "CHW"), "HWC", keyword=True)

    def __post_init__(self) -> None:
        if self.new_shape[0] not in (1, -1):
            raise TensorError(
                f"new_shape starts with the batch, which is 1 for a row, not {self.new_shape[0]}. "
                f"Start it with 1 or -1."
            )
        if self.layout == "CHW" and len(self.new_shape) not in (3, 4):
            raise TensorError(
                f"The Core ML delegate takes a new_shape of 3 or 4 entries, not "
                f"{len(self.new_shape)}. Add sizes of 1, or use layout='HWC'."
            )

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        batch, *sizes = inferred(self.new_shape, spec)
        if batch != 1:
            raise TensorError(
                f"The batch must come out as 1 for a row, but comes out as {batch}. "
                f"Give sizes after it whose product is {spec.size}."
            )
        if self.layout == "HWC":
            return _reshaped(spec, sizes or [1])
        height, width, channels = [1, *sizes][-3:]
        # Where the channel count stays the same, the moves cancel and nothing is copied.
        return _reshaped(spec, [channels, height, width], channel_last=True)


@dataclass(frozen=True)
class OnnxReshape(Step):
    verb = "onnx_reshape"
    shape: tuple[int, ...] = argument(_shape_with_zeros)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        rank = len(spec.shape)
        if 0 in self.shape[rank:]:
            raise TensorError(
                f"A 0 copies the size at its position, but a row has only {rank} axes. Give that "
                f"size."
            )
        return _reshaped(spec, [size or spec.shape[axis] for axis, size in enumerate(self.shape)])

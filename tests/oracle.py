"""Draw random verbs, and do each of them in NumPy."""

import math
from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

import arrowshape as ash
from tests.helpers import NUMBER_TYPES, pixels
from tests.reference import padded


@dataclass(frozen=True)
class Expected:
    values: np.ndarray
    nulls: np.ndarray
    dims: tuple | None = None
    channels: tuple | None = None

    @property
    def shape(self):
        return self.values.shape[1:]

    @property
    def channel_axis(self):
        return self.dims.index("C") if self.dims and "C" in self.dims else None

    @property
    def spec(self):
        return ash.TensorSpec(self.values.dtype, self.shape, self.dims, self.channels)

    def moved(self, move, **names):
        return replace(self, values=move(self.values), nulls=move(self.nulls), **names)

    def reshaped(self, shape, dims=None, channels=None):
        return self.moved(lambda x: x.reshape(len(x), *shape), dims=dims, channels=channels)

    def taken(self, axis, indices):
        labels = self.channels
        if labels and axis == self.channel_axis:
            labels = tuple(labels[index] for index in indices)
        return self.moved(lambda x: x.take(list(indices), axis + 1), channels=labels)

    def without(self, axis, reduce, spoil):
        dims = self.dims and (*self.dims[:axis], *self.dims[axis + 1 :])
        labels = None if axis == self.channel_axis else self.channels
        return Expected(reduce(self.values), spoil(self.nulls), dims, labels)

    def transposed(self, order):
        dims = self.dims and tuple(self.dims[axis] for axis in order)
        return self.moved(lambda x: x.transpose(0, *(axis + 1 for axis in order)), dims=dims)


@st.composite
def tensors(draw, sizes=(1, 2, 3, 4, 5, 6, 7), rows=(0, 1, 2, 9, 11)):
    shape = draw(
        st.lists(st.sampled_from(sizes), min_size=1, max_size=4, unique=True).filter(
            lambda s: math.prod(s) < 20_000
        )
    )
    values = pixels(draw(st.sampled_from(rows)), shape, draw(st.sampled_from(NUMBER_TYPES)))
    nulls = np.random.default_rng(1).random(values.shape) < draw(st.sampled_from([0, 0, 0.2]))
    return _named(draw, Expected(values, nulls))


def _named(draw, state):
    dims = tuple(draw(st.permutations("CHWTXYZ"[: len(state.shape)])))
    labels = tuple(f"c{index}" for index in range(state.shape[dims.index("C")]))
    return replace(state, dims=dims, channels=labels)


def _factors(draw, count):
    shape = []
    for _ in range(draw(st.integers(0, 2))):
        shape.append(draw(st.sampled_from([n for n in range(1, count + 1) if count % n == 0])))
        count //= shape[-1]
    return (*shape, count)


def _axis(draw, state):
    return draw(st.integers(0, len(state.shape) - 1))


def _retype(draw, pipeline, state):
    named = _named(draw, state.reshaped(_factors(draw, math.prod(state.shape))))
    return pipeline.flatten().retype(
        (-1, *named.shape[1:]), dims=named.dims, channels=named.channels
    ), named


def _permute(draw, pipeline, state):
    order = draw(st.permutations(range(len(state.shape))))
    given = [state.dims[axis] for axis in order] if state.dims and draw(st.booleans()) else order
    return pipeline.permute(given), state.transposed(order)


def _reorder(draw, pipeline, state):
    axis = _axis(draw, state) if state.channel_axis is None else state.channel_axis
    count = state.shape[axis]
    indices = draw(
        st.permutations(range(count)) | st.lists(st.integers(0, count - 1), min_size=1, max_size=5)
    )
    unique = state.channels and len(set(state.channels)) == count
    order = (
        [state.channels[index] for index in indices] if unique and draw(st.booleans()) else indices
    )
    return pipeline.reorder_channels(order, axis=axis), state.taken(axis, indices)


def _flip(draw, pipeline, state):
    axis = _axis(draw, state)
    return pipeline.flip(axis), state.taken(axis, range(state.shape[axis])[::-1])


def _crop(draw, pipeline, state):
    if not state.dims:
        return _retype(draw, pipeline, state)
    axis = _axis(draw, state)
    name, whole = state.dims[axis], state.shape[axis]
    size = draw(st.integers(1, whole))
    if draw(st.booleans()):
        start = (whole - size) // 2
        return pipeline.center_crop(**{name: size}), state.taken(axis, range(start, start + size))
    start = draw(st.integers(0, whole - size))
    return pipeline.crop(**{name: (start, start + size)}), state.taken(
        axis, range(start, start + size)
    )


def _unsqueeze(draw, pipeline, state):
    if len(state.shape) > 4 or "N" in (state.dims or ()):
        kept = [axis for axis, size in enumerate(state.shape) if size > 1] or [len(state.shape) - 1]
        dims = state.dims and tuple(state.dims[axis] for axis in kept)
        labels = state.channels if state.channel_axis in kept else None
        return pipeline.squeeze(), state.reshaped(
            [state.shape[axis] for axis in kept], dims, labels
        )
    position = draw(st.integers(0, len(state.shape)))
    dims = state.dims and (*state.dims[:position], "N", *state.dims[position:])
    shape = (*state.shape[:position], 1, *state.shape[position:])
    return pipeline.unsqueeze(position, dims and "N"), state.reshaped(shape, dims, state.channels)


def _channel_last(draw, pipeline, state):
    shape = _factors(draw, math.prod(state.shape))

    def move(x):
        return np.moveaxis(np.moveaxis(x, 1, -1).reshape(len(x), *shape[1:], shape[0]), -1, 1)

    unnamed = pipeline.flatten().retype(state.shape)
    return unnamed.reshape(shape, mode="channel_last"), state.moved(move, dims=None, channels=None)


def _rearrange(draw, pipeline, state):
    first, *rest = state.shape
    inner = _factors(draw, first)[-1]
    split = state.reshaped((first // inner, inner, math.prod(rest))).transposed((1, 2, 0))
    return pipeline.rearrange("(a b) ... -> b (... a)", b=inner), split.reshaped(
        (inner, math.prod(state.shape) // inner)
    )


def _cast(draw, pipeline, state):
    fits = ((state.values >= 0) & (state.values < 128)).all()
    dtype = draw(st.sampled_from(NUMBER_TYPES if fits else ["float32", "float64", "bool"]))
    return pipeline.cast(dtype), replace(state, values=state.values.astype(dtype))


def _normalize(draw, pipeline, state):
    dtype = np.dtype(draw(st.sampled_from(["float16", "float32", "float64"])))
    scale, mean, std = draw(st.sampled_from([1, 1 / 255])), np.array(0.3), np.array(1.7)
    along = [1] * len(state.shape)
    if state.channel_axis is not None and draw(st.booleans()):
        along[state.channel_axis] = count = state.shape[state.channel_axis]
        mean, std = np.linspace(0.1, 0.9, count), np.linspace(2.3, 1.1, count)
    wide = np.result_type(state.values.dtype, dtype)
    values = state.values.astype(wide) * wide.type(scale) - mean.astype(wide).reshape(along)
    step = pipeline.normalize(scale=scale, mean=mean.tolist(), std=std.tolist(), value_type=dtype)
    return step, replace(state, values=(values / std.astype(wide).reshape(along)).astype(dtype))


def _take(draw, pipeline, state):
    axis = _axis(draw, state)
    indices = draw(
        st.lists(st.integers(-state.shape[axis], state.shape[axis] - 1), min_size=1, max_size=3)
    )
    if len(state.shape) == 1 or draw(st.booleans()):
        return pipeline.take(indices, axis=axis), state.taken(axis, indices)
    dropped = state.without(
        axis, lambda x: x.take(indices[0], axis + 1), lambda x: x.take(indices[0], axis + 1)
    )
    return pipeline.take(indices[0], axis=axis), dropped


def _pad(draw, pipeline, state):
    axis = _axis(draw, state)
    if not state.dims or axis == state.channel_axis:
        return _flip(draw, pipeline, state)
    size, align = draw(st.integers(1, 9)), draw(st.sampled_from(["start", "center"]))
    step = pipeline.pad(value=1, align=align, truncate=True, **{state.dims[axis]: size})
    values, nulls = (
        padded(x, axis + 1, size, align, fill) for x, fill in ((state.values, 1), (state.nulls, 0))
    )
    return step, replace(state, values=values, nulls=nulls)


def _extreme(draw, pipeline, state):
    """These reductions round nothing, so they can be compared bit for bit."""
    if len(state.shape) == 1:
        return pipeline.fill_null(1), replace(
            state,
            values=np.where(state.nulls, np.ones_like(state.values), state.values),
            nulls=state.nulls & False,
        )
    exact_sum = ["sum"] * (state.values.dtype.kind != "f")
    verb, axis = draw(st.sampled_from(["min", "max", "argmax", *exact_sum])), _axis(draw, state)
    reduced = state.without(axis, lambda x: getattr(x, verb)(axis + 1), lambda x: x.any(axis + 1))
    return getattr(pipeline, verb)(axis), reduced


def _quantize(draw, pipeline, state):
    levels = np.rint(state.values.astype(np.result_type(state.values.dtype, "f4")) / 0.5) - 3
    return pipeline.quantize(0.5, zero_point=-3), replace(
        state, values=levels.clip(-128, 127).astype("i1")
    )


_COMPUTING = [_take, _pad, _extreme, _quantize]
_VERBS = [
    _permute,
    _reorder,
    _flip,
    _crop,
    _retype,
    _unsqueeze,
    _channel_last,
    _rearrange,
    _cast,
    _normalize,
]


@st.composite
def chains(draw, state, most=6):
    """Give a pipeline for each step, and the result that NumPy expects of them all."""
    steps = []
    for _ in range(draw(st.integers(1, most))):
        step, state = draw(st.sampled_from(_VERBS + _COMPUTING))(draw, ash.Pipeline(), state)
        steps.append(step)
    return steps, state

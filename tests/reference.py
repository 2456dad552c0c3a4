"""Do a saved pipeline in NumPy, step by step. Only shapes and names come from arrowshape."""

import json

import einops
import numpy as np
import pyarrow as pa
from PIL import Image

import arrowshape as ash
from arrowshape.verbs.declaring import VERBS

_OPERATORS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"pow": np.power, "gt": np.greater, "ge": np.greater_equal, "lt": np.less},
    **{"le": np.less_equal, "eq": np.equal, "ne": np.not_equal},
}


class Misfit(Exception):
    """A value does not fit its type, which only a run can find."""


class Unfollowable(Exception):
    """NumPy and Pillow have no twin of this step, so only its type can be checked."""


def padded(x, axis, size, align, value):
    centred, own = align == "center", x.shape[axis]
    if own >= size:
        return x.take(np.arange(size) + (own - size) // 2 * centred, axis)
    before = (size - own) // 2 * centred
    widths = [
        (before, size - own - before) if position == axis else (0, 0) for position in range(x.ndim)
    ]
    return np.pad(x, widths, constant_values=value)


def by_pillow(pixels, height, width, filter):
    """Resize each channel alone, in Pillow 13's order of passes on any version of it."""
    how, (tall, wide) = Image.Resampling[filter.upper()], pixels.shape[:2]
    vertical_first = tall > height and tall - height > 2 * (wide - width)
    between = (wide, height) if vertical_first else (width, tall)
    planes = (Image.fromarray(np.ascontiguousarray(band)) for band in np.moveaxis(pixels, 2, 0))
    return np.dstack([plane.resize(between, how).resize((width, height), how) for plane in planes])


def follow(pipeline, values, spec):
    for step in json.loads(pipeline.to_json())["steps"]:
        alone = ash.Pipeline.from_json(json.dumps({"version": 1, "steps": [step]}))
        if step["verb"] in ("encode", "decode", "to_bytes"):
            raise Unfollowable
        after = alone.output_spec(spec)
        if after.size is None:
            raise Unfollowable
        with np.errstate(all="ignore"):
            values = _step(values, spec, after, **step).reshape(len(values), *after.shape)
        spec = after
    return values


def _step(x, spec, after, /, verb, **given):
    def axis(name):
        return spec.axis_index(name) + 1

    def channel(label):
        labels = [label.upper() for label in given.get("source", spec.channels) or ()]
        return label if isinstance(label, int) else labels.index(label.upper())

    def per_channel(name, default):
        value = given.get(name, default)
        if isinstance(value, dict):
            value = [value[key] for key in sorted(value, key=channel)]
        along = [-1 if position == spec.channel_axis else 1 for position in range(len(spec.shape))]
        return np.array(value, dtype).reshape(along)

    dtype = ash.to_numpy(pa.array([], pa.list_(after.value_type, 1))).dtype
    channel_last = given.get("mode") == "channel_last" or given.get("layout") == "CHW"
    if channel_last or given.get("permute"):
        moved = np.moveaxis(x, 1, -1).reshape(len(x), *after.shape[1:], after.shape[0])
        return np.moveaxis(moved, -1, 1)
    match verb:
        case "permute":
            order = given["order"]
            return x if x.ndim == 2 else x.transpose(0, *map(axis, order))
        case "reorder_channels":
            return x.take([*map(channel, given["order"])], axis(given.get("axis", "C")))
        case "flip":
            return np.flip(x, axis(given["axis"]))
        case "crop":
            for name, (start, stop) in given.get("ranges", {}).items():
                x = x.take(range(start, stop), axis(name))
        case "center_crop":
            for name, size in given.get("sizes", {}).items():
                start = (x.shape[axis(name)] - size) / 2
                start = round(start) if given.get("rounding") == "even" else int(start)
                x = x.take(range(start, start + size), axis(name))
        case "rearrange":
            sizes = given.get("sizes", {})
            return np.stack([einops.rearrange(row, given["pattern"], **sizes) for row in x])
        case "normalize":
            narrow, dtype = dtype, np.result_type(x.dtype, dtype)
            x = x.astype(dtype) * dtype.type(given.get("scale", 1)) - per_channel("mean", 0)
            return (x / per_channel("std", 1)).astype(narrow)
        case "sum" | "mean" | "std" | "min" | "max":
            return getattr(x, verb)(tuple(map(axis, np.array(given["axis"], object).flat)))
        case "argmax":
            return x.argmax(axis(given["axis"]))
        case "softmax" | "l2_normalize":
            x, along = x.astype("float64"), {"axis": axis(given.get("axis", -1)), "keepdims": True}
            if verb == "l2_normalize":
                return np.nan_to_num(x / np.linalg.norm(x, **along)).astype(dtype)
            x = np.exp(x - x.max(**along))
            return (x / x.sum(**along)).astype(dtype)
        case "take":
            index = given["index"]
            place = axis("C" if isinstance(np.ravel(index)[0], str) else given.get("axis", 0))
            return x.take([*map(channel, np.array(index, object).flat)], place)
        case "dot":
            other, place = np.array(given["other"], dtype), axis(given.get("axis", -1))
            product = np.tensordot(x.astype(dtype), other, (place, 0))
            return np.moveaxis(product, -1, place) if other.ndim == 2 else product
        case "quantize":
            if np.isnan(x).any():
                raise Misfit
            levels = np.rint(x / np.float32(given["scale"])).astype("f8") + given.get(
                "zero_point", 0
            )
            return levels.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        case "pad" | "pad_mask":
            sizes = {axis(name): size for name, size in given["sizes"].items()}
            if verb == "pad_mask":
                x = np.ones(
                    [n if place in (0, *sizes) else 1 for place, n in enumerate(x.shape)], bool
                )
            for place, size in sizes.items():
                x = padded(x, place, size, given.get("align"), given.get("value", 0))
        case "resize" | "detr_resize":
            if spec.dims not in (("H", "W", "C"), ("C", "H", "W")):
                raise Unfollowable
            plane = [axis("H"), axis("W")]
            sizes = [after.shape[place - 1] for place in plane]
            moved = np.moveaxis(x, plane, (1, 2))
            if not given.get("antialias", True) or x.dtype != np.uint8 or x.ndim != 4:
                raise Unfollowable
            rows = [by_pillow(row, *sizes, given.get("filter", "bilinear")) for row in moved]
            return np.moveaxis(np.stack(rows), (1, 2), plane)
        case "conform":
            return _cast(_conformed(x, spec, after), dtype)
        case "cast":
            return _cast(x, dtype)
        case _ if verb in _OPERATORS:
            return _operated(_OPERATORS[verb], x, dtype, given["other"])
        case "clip":
            x = _operated(np.maximum, x, dtype, given.get("lower_bound", x.min()))
            return _operated(np.minimum, x, dtype, given.get("upper_bound", x.max()))
        case "abs":
            return _cast(np.abs(x.astype("float64")), dtype) if dtype.kind == "i" else np.abs(x)
        case "exp":
            return np.exp(x.astype(dtype))
        case "log":
            return (np.log(x.astype("float64")) / np.log(given.get("base", np.e))).astype(dtype)
        case "sigmoid":
            return (1 / (1 + np.exp(-x.astype("float64")))).astype(dtype)
        case _ if VERBS[verb].__module__.endswith("geometry"):
            raise Unfollowable  # These are compared with transformers.
    return x


def _operated(function, x, dtype, other):
    if isinstance(other, dict):
        raise Unfollowable
    if dtype.kind in "iu":
        return _cast(function(x.astype("float64"), other), dtype)
    return function(x, np.array(other, x.dtype) if x.dtype.kind == "f" else other).astype(dtype)


def _conformed(x, spec, after):
    if spec.channels and after.channels:
        x = x.take([spec.channels.index(label) for label in after.channels], spec.channel_axis + 1)
    if spec.dims and after.dims and set(spec.dims) == set(after.dims):
        return x.transpose(0, *(spec.axis_index(name) + 1 for name in after.dims))
    if spec.channel_axis is not None and sorted(x.shape[1:]) == sorted(after.shape):
        return np.moveaxis(x, spec.channel_axis + 1, after.shape.index(3) + 1)
    return x


def _cast(x, dtype):
    if dtype.kind in "iu" and not (np.trunc(x.astype("float64")) == x.astype(dtype)).all():
        raise Misfit
    return x.astype(dtype)

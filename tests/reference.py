"""Do a saved pipeline in NumPy, step by step. Only shapes and names come from arrowshape."""

import json

import einops
import numpy as np
import pyarrow as pa

import arrowshape as ash


class Misfit(Exception):
    """A value cannot be cast, which only a run can find."""


def follow(pipeline, values, spec):
    for step in json.loads(pipeline.to_json())["steps"]:
        alone = ash.Pipeline.from_json(json.dumps({"version": 1, "steps": [step]}))
        after = alone.output_spec(spec)
        with np.errstate(all="ignore"):
            values = _step(values, spec, after, **step).reshape(len(values), *after.shape)
        spec = after
    return values


def _step(x, spec, after, /, verb, **given):
    def axis(name):
        return spec.axis_index(name) + 1

    def channel(label):
        labels = [each.upper() for each in given.get("source", spec.channels) or ()]
        return label if isinstance(label, int) else labels.index(label.upper())

    def per_channel(name, default):
        value = given.get(name, default)
        if isinstance(value, dict):
            value = [value[key] for key in sorted(value, key=channel)]
        along = [-1 if each == spec.channel_axis else 1 for each in range(len(spec.shape))]
        return np.array(value, dtype).reshape(along)

    dtype = ash.to_numpy(pa.array([], after.to_arrow())).dtype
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
            for name, (start, stop) in given["ranges"].items():
                x = x.take(range(start, stop), axis(name))
        case "center_crop":
            for name, size in given["sizes"].items():
                start = (x.shape[axis(name)] - size) / 2
                start = round(start) if given.get("rounding") == "even" else int(start)
                x = x.take(range(start, start + size), axis(name))
        case "rearrange":
            sizes = given.get("sizes", {})
            return np.stack([einops.rearrange(row, given["pattern"], **sizes) for row in x])
        case "normalize":
            x = x.astype(dtype) * dtype.type(given.get("scale", 1)) - per_channel("mean", 0)
            return x / per_channel("std", 1)
        case "conform":
            return _cast(_conformed(x, spec, after), dtype)
        case "cast":
            return _cast(x, dtype)
    return x


def _conformed(x, spec, after):
    if spec.channels and after.channels:
        x = x.take([spec.channels.index(each) for each in after.channels], spec.channel_axis + 1)
    if spec.dims and after.dims and set(spec.dims) == set(after.dims):
        return x.transpose(0, *(spec.axis_index(name) + 1 for name in after.dims))
    if spec.channel_axis is not None and sorted(x.shape[1:]) == sorted(after.shape):
        return np.moveaxis(x, spec.channel_axis + 1, after.shape.index(3) + 1)
    return x


def _cast(x, dtype):
    if dtype.kind in "iu" and not (np.trunc(x.astype("float64")) == x.astype(dtype)).all():
        raise Misfit
    return x.astype(dtype)

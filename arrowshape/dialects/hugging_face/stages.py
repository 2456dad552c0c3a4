"""The stages of which transformers' processors are made, each as steps of ours."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from arrowshape.dialects.hugging_face.geometry import (
    detr_resize,
    transformers_pad,
    transformers_resize,
)
from arrowshape.dialects.hugging_face.processors import ProcessorSettings
from arrowshape.dialects.hugging_face.settings import FILTERS, Settings, normalized
from arrowshape.errors import RowError
from arrowshape.pipeline import Pipeline, pipeline_of
from arrowshape.support import parsing
from arrowshape.types.shapes import fixed_sizes
from arrowshape.types.spec import TensorSpec

_FORMS = {
    ("shortest_edge",): "shortest",
    ("longest_edge",): "longest",
    ("shortest_edge", "longest_edge"): "bounded",
    ("max_height", "max_width"): "within",
    ("height", "width"): "exact",
}
_SQUASHED_FROM = 384
"""From this size on, ConvNext's processor squashes and does not crop."""
_PROPORTIONS = ((1000, 1000), (500, 2000), (2000, 500))


def pipeline_for(settings: ProcessorSettings) -> Pipeline:
    pipeline = Pipeline()
    for name in settings.processor.stages.split():
        flag, stage = _STAGES[name]
        if flag is None or settings.is_on(flag):
            pipeline = stage(pipeline, settings)
    return pipeline


def _size(settings: Settings, key: str, *, square: bool = True) -> tuple[str, list[int]]:
    """A bare number is a square to some processors, and the shortest edge to others."""
    value = settings[key]
    if isinstance(value, list) and len(value) == 2:
        value = {"height": value[0], "width": value[1]}
    elif not isinstance(value, dict):
        value = {"height": value, "width": value} if square else {"shortest_edge": value}
    given = {name for name, size in value.items() if size is not None}
    for names, form in _FORMS.items():
        if given == set(names):
            return form, [parsing.positive(value[name], key) for name in names]
    raise settings.unknown([key])


def _height_and_width(settings: Settings, key: str) -> list[int]:
    form, sizes = _size(settings, key)
    # BridgeTower gives a square as its shortest edge.
    if form != ("shortest" if isinstance(settings.defaults[key], dict) else "exact"):
        raise settings.unknown([key])
    return [sizes[0], sizes[-1]]


def _read_size(settings: ProcessorSettings) -> tuple[str, list[int]]:
    """Give the form of the size and its numbers, with what a processor adds to them."""
    sizing = settings.processor.sizing
    form, sizes = _size(settings, "size", square=settings.is_on("default_to_square"))
    if sizing in ("detr", "yolos"):
        given, longest = settings.given.get("size"), settings.optional("max_size")
        # Without a size, DETR passes over max_size and MaskFormer takes it.
        if longest and (
            isinstance(given, int) or (not given and not settings.defaults["max_size"])
        ):
            return "bounded", [sizes[0], parsing.positive(longest, "max_size")]
        if isinstance(given, int):
            return "shortest", sizes[:1]
    if sizing == "levit" and form == "shortest":
        return form, [int(256 / 224 * sizes[0])]
    if sizing == "poolformer" and settings.optional("crop_pct") is not None:
        if form not in ("shortest", "exact"):
            raise settings.unknown(["size"])
        sizes = [int(size / settings.share("crop_pct")) for size in dict.fromkeys(sizes)]
        return "shortest" if len(sizes) == 1 else "exact", sizes
    return form, sizes


def _resize(before: Pipeline, settings: ProcessorSettings) -> Pipeline:
    resample = 2 if settings.optional("resample") is None else settings["resample"]
    if not isinstance(resample, int) or resample not in FILTERS:
        raise settings.unknown(["resample"])
    filter: Any = FILTERS[resample]
    sizing, (form, sizes) = settings.processor.sizing, _read_size(settings)
    divisor = settings.positive("size_divisor") if settings["size_divisor"] else 1

    def by_rule(rule: str, *numbers: int, multiple: int = divisor) -> Pipeline:
        step = transformers_resize.step(rule, numbers, multiple=multiple, filter=filter)
        return before.then(pipeline_of(step))

    match sizing, form:
        case "convnext", "shortest" if sizes[0] < _SQUASHED_FROM:
            scaled = before.resize(
                shortest=int(sizes[0] / settings.share("crop_pct")), filter=filter
            )
            return scaled.center_crop(H=sizes[0], W=sizes[0])
        case "convnext", "shortest":
            return before.resize(H=sizes[0], W=sizes[0], filter=filter)
        case "dpt", "exact":
            multiple = settings.positive("ensure_multiple_of")
            if settings.is_on("keep_aspect_ratio"):
                return by_rule("dpt", *sizes, multiple=multiple)
            if any(2 * (size % multiple) == multiple for size in sizes):  # Floats decide a tie.
                return by_rule("dpt_squashed", *sizes, multiple=multiple)
            height, width = (round(size / multiple) * multiple for size in sizes)
            return before.resize(H=height, W=width, filter=filter)
        case "janus", "exact" if sizes[0] == sizes[1]:
            return by_rule("janus", sizes[0], settings.positive("min_size"))
        case "pixtral", "longest" | "exact":
            patch = _height_and_width(settings, "patch_size")
            return by_rule("pixtral", sizes[0], sizes[-1], *patch)
        case ("sam", "longest") | ("vilt", "shortest") | ("yolos", "bounded"):
            return by_rule(sizing, *sizes)
        case "own", _:
            return by_rule("own")
        case "textnet", "shortest":
            return by_rule(form, *sizes)
        case (
            ("convnext" | "dpt" | "janus" | "pixtral" | "sam" | "vilt" | "textnet", _)
            | (_, "longest")
            | ("levit", "bounded")
        ):
            raise settings.unknown(["size"])
        case _, "exact":
            height, width = (-(-size // divisor) * divisor for size in sizes)
            return before.resize(H=height, W=width, filter=filter)
        case _, "shortest" if divisor == 1:
            return before.resize(shortest=sizes[0], filter=filter)
        case _, "bounded" if divisor == 1:
            step = detr_resize.step(shortest=sizes[0], longest=sizes[1], filter=filter)
            return before.then(pipeline_of(step))
    return by_rule(form, *sizes)


def _crop(before: Pipeline, settings: ProcessorSettings) -> Pipeline:
    """An image that is too small is padded with black, where resizing can make it so."""
    height, width = _height_and_width(settings, "crop_size")
    specs = (TensorSpec("uint8", (*sides, 3), "HWC", "RGB") for sides in _PROPORTIONS)
    try:
        resized = [fixed_sizes(before.output_spec(spec).shape) for spec in specs]
    except RowError:  # Resizing leaves nothing of a narrow image.
        resized = [(0, 0)]
    if any(shape[0] < height or shape[1] < width for shape in resized):
        before = before.then(pipeline_of(transformers_pad.step("least", (height, width))))
    return before.center_crop(H=height, W=width)


def _square(before: Pipeline, settings: ProcessorSettings) -> Pipeline:
    if settings.optional("image_mean") is None:
        raise settings.unknown(["image_mean"])
    colour = [int(mean * 255) for mean in _by_channel(settings, "image_mean")]
    step = transformers_pad.step("square", colour=colour)
    squared = before.reorder_channels("RGB").then(pipeline_of(step))
    if settings.processor.sizing != "janus" or not settings.is_on("do_resize"):
        return squared
    side = max(_size(settings, "size")[1][0], settings.positive("min_size"))
    return squared.center_crop(H=side, W=side)  # It cuts nothing, and fixes the sizes.


def _by_channel(settings: Settings, key: str) -> list[float]:
    value = settings[key]
    numbers = [
        parsing.number(item, key) for item in (value if isinstance(value, list) else [value] * 3)
    ]
    if len(numbers) != 3:
        raise settings.unknown([key])
    return numbers


def _normalize(before: Pipeline, settings: ProcessorSettings, *, shifts: bool = True) -> Pipeline:
    rescales, shifts = settings.is_on("do_rescale"), shifts and settings.is_on("do_normalize")
    scale = settings["rescale_factor"] if rescales else 1
    mean, std = (settings["image_mean"], settings["image_std"]) if shifts else (0, 1)
    if rescales and settings.is_on("rescale_offset"):
        mean = np.add(_by_channel(settings, "image_mean") if shifts else 0, 1).tolist()
    if settings.is_on("include_top"):
        stds = np.array(_by_channel(settings, "image_std"))
        std = (stds * stds if shifts else stds).tolist()
    order = "BGR" if settings.is_on("do_flip_channel_order") else "RGB"
    return normalized(before, scale, mean, std, order)


def _pad(before: Pipeline, settings: ProcessorSettings) -> Pipeline:
    """With no size, a batch is padded to its largest image, which leaves one image as it is."""
    if settings.optional("pad_size") is None:
        return before
    height, width = _height_and_width(settings, "pad_size")
    return before.pad(H=height, W=width)


def _pad_to_multiple(before: Pipeline, settings: ProcessorSettings) -> Pipeline:
    if settings["size_divisor"] is None:
        return before
    step = transformers_pad.step("multiple", [settings.positive("size_divisor")])
    return before.then(pipeline_of(step))


_STAGES: dict[str, tuple[str | None, Callable[[Pipeline, ProcessorSettings], Pipeline]]] = {
    "resize": ("do_resize", _resize),
    "crop": ("do_center_crop", _crop),
    "square": ("do_pad", _square),
    "normalize": (None, _normalize),
    "rescale": (None, partial(_normalize, shifts=False)),
    "pad": ("do_pad", _pad),
    "always_pad": (None, _pad),
    "pad_to_multiple": ("do_pad", _pad_to_multiple),
}
"""Each with the setting that turns it on."""

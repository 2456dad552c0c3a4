"""timm's transform for evaluation, from a model's config.json."""

from __future__ import annotations

import math
import re
from typing import Any

from arrowshape.dialects.hugging_face.settings import (
    FILTERS,
    IMAGENET_MEAN,
    IMAGENET_STD,
    Settings,
    normalized,
)
from arrowshape.errors import TensorError, choices, quoted
from arrowshape.pipeline import Pipeline
from arrowshape.support import parsing

_DEFAULTS = {
    "input_size": [3, 224, 224],
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": IMAGENET_MEAN,
    "std": IMAGENET_STD,
}
_WITHOUT_EFFECT = re.compile(
    r"tag|tags|custom_load|test_\w+|\w+_input_size|num_\w+|label_\w+|pool_size|first_conv|"
    r"classifier|origin_\w+|paper_\w+|license|description|notes|url|file|hf_hub_\w+|source|"
    r"architecture|global_pool|model_args"
)


def pipeline_for(config: dict[str, Any]) -> Pipeline:
    given = config.get("pretrained_cfg", config)
    if not isinstance(given, dict):
        raise TensorError(f"pretrained_cfg should be a JSON object, not {quoted(given)}.")
    settings = Settings(given, _DEFAULTS)
    settings.check_known(_WITHOUT_EFFECT.fullmatch)
    filter, mode = settings["interpolation"], settings["crop_mode"]
    if mode not in ("center", "squash"):
        raise settings.unknown(["crop_mode"])
    sizes = _input_size(settings, config.get("model_args"))
    if len(sizes) != 3 or sizes[0] != 3 or (mode == "center" and sizes[1] != sizes[2]):
        raise Settings({"input_size": sizes}, {}).unknown(["input_size"])
    if filter not in list(FILTERS.values()):
        raise TensorError(
            f"interpolation={quoted(filter)} is not known. {choices(filter, FILTERS.values())}"
        )
    height, width = (math.floor(size / settings.share("crop_pct")) for size in sizes[1:])
    scaled: Any = {"H": height, "W": width} if mode == "squash" else {"shortest": height}
    sized = Pipeline().resize(filter=filter, **scaled)
    cropped = sized.center_crop(rounding="even", H=sizes[1], W=sizes[2])
    return normalized(cropped, 1 / 255, settings["mean"], settings["std"])


def _input_size(settings: Settings, arguments: object) -> tuple[int, ...]:
    """A model of one fixed size is built for the size in its arguments."""
    sizes = parsing.sizes(settings["input_size"], "input_size")
    if not isinstance(arguments, dict):
        return sizes
    sides = arguments.get("img_size") if settings["fixed_input_size"] else None
    sides = [sides] * 2 if isinstance(sides, int) else sides or sizes[1:]
    channels = arguments.get("in_chans")
    return *((channels,) if channels else sizes[:1]), *parsing.sizes(sides, "img_size")

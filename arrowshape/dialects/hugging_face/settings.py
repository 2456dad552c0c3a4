"""A published configuration over its defaults. What is not known is refused, never guessed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from arrowshape.errors import TensorError, printable, quoted
from arrowshape.pipeline import Pipeline
from arrowshape.support import parsing

FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box"}
"""By Pillow's numbers."""
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@dataclass(frozen=True)
class Settings:
    given: Mapping[str, Any]
    defaults: Mapping[str, Any]

    def __getitem__(self, key: str) -> Any:
        """Give a value that cannot be done without, so that null means the default."""
        value = self.given.get(key)
        return self.defaults.get(key) if value is None else value

    def optional(self, key: str) -> Any:
        """Give a value that null turns off."""
        return self.given.get(key, self.defaults.get(key))

    def is_on(self, key: str) -> bool:
        return self.optional(key) is not None and parsing.flag(self.optional(key), key)

    def positive(self, key: str) -> int:
        return parsing.positive(self[key], key)

    def share(self, key: str) -> float:
        if not 0 < (share := parsing.number(self[key], key)) <= 1:  # Past 1, it would pad.
            raise self.unknown([key])
        return share

    def check_known(self, is_without_effect: Callable[[str], object]) -> None:
        extra = [key for key, value in self.given.items() if value is not None]
        if extra := [
            key for key in extra if key not in self.defaults and not is_without_effect(key)
        ]:
            raise self.unknown(extra)

    def unknown(self, keys: Iterable[str]) -> TensorError:
        listed = ", ".join(
            f"{printable(key[:100])}={quoted(self.optional(key))}" for key in list(keys)[:10]
        )
        return TensorError(
            f"arrowshape does not know the setting {listed}, and will not guess. Write the steps "
            "with resize, center_crop and normalize."
        )


def normalized(sized: Pipeline, scale: Any, mean: Any, std: Any, order: str = "RGB") -> Pipeline:
    return sized.reorder_channels(order).permute("CHW").normalize(scale=scale, mean=mean, std=std)

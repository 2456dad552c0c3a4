"""The spelling of type metadata. Polars compares it as text, so it must never change."""

from __future__ import annotations

import json
from collections.abc import Sequence

TENSOR_NAME = "arrowshape.tensor"
CANONICAL_NAME = "arrow.fixed_shape_tensor"
KEYS = ("shape", "dim_names", "channels")


def dump_metadata(
    shape: Sequence[int], dims: Sequence[str] | None, channels: Sequence[str] | None = None
) -> bytes:
    """Write format 1. Without `channels`, this is also how pyarrow spells its canonical type."""
    present = {
        key: value for key, value in zip(KEYS, (shape, dims, channels), strict=True) if value
    }
    return json.dumps(present, separators=(",", ":"), ensure_ascii=False).encode()

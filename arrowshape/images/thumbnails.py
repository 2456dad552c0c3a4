"""Small files that start alike, as one program's do, decoded a stack at a time.

For a tiny image, parsing its header in Python takes longer than decoding it. So one file's header
is parsed, the others are compared with it byte for byte in NumPy, and all that match share it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arrowshape.images import jpeg, png
from arrowshape.images.wanted import Wanted
from arrowshape.support.arrays import Array
from arrowshape.support.batching import SMALL_IMAGE

_LEAST_FILES = 8
_MOST_HEADERS = 4
_MOST_HEADER_BYTES = 1 << 10


def decoded_alike(data: Array, offsets: Array, wanted: Wanted) -> Iterator[tuple[Array, Array]]:
    """Give rows and their upright uint8 pixels. Other rows are left to be decoded one by one."""
    if not (channels := wanted.quick_channels) or wanted.dtype != np.uint8:
        return
    starts, lengths = offsets[:-1], np.diff(offsets)
    left = np.flatnonzero(lengths < SMALL_IMAGE)
    for _ in range(_MOST_HEADERS):
        if len(left) < _LEAST_FILES:
            return
        first = data[starts[left[0]] : offsets[left[0] + 1]].data
        reader = png if png.size_in_header(first) else jpeg
        size, header = reader.plain_header(first, channels) or ((0, 0), 0)
        if not 0 < math.prod(size) * len(channels) <= SMALL_IMAGE or header > _MOST_HEADER_BYTES:
            return
        long_enough = left[lengths[left] > header]
        headers = sliding_window_view(data, header)[starts[long_enough]]
        rows = long_enough[(headers == headers[0]).all(1)]
        left = np.setdiff1d(left, rows, assume_unique=True)
        if len(rows) < _LEAST_FILES:
            continue
        if found := reader.decoded_stack(data, starts[rows], lengths[rows], wanted):
            pixels, is_sound = found
            if is_sound.any():
                yield (rows, pixels) if is_sound.all() else (rows[is_sound], pixels[is_sound])

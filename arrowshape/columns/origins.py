"""Which file a row of a scan was read from, so that an error can name it.

A callback sees only a file's bytes, and not the `path` column. But Polars leaves the bytes in the
memory that the scan gave it, so their address identifies the file. No address is ever read through.
"""

from __future__ import annotations

import weakref
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arrowshape.columns.chunks import Column, chunks_of
from arrowshape.columns.storage.binary import INLINE_BYTES, end_to_end

_VIEW_BYTES = 16


class _Frame(NamedTuple):
    data: int
    views: int
    """The addresses of the two buffers."""
    offsets: list[int]
    paths: Sequence[str]


_frames: dict[int, _Frame] = {}


def noted(files: pa.LargeBinaryArray, paths: Sequence[str]) -> pa.Array:
    """Give the files as Polars holds them, and remember their paths for as long as it does."""
    data, offsets = end_to_end(files)
    viewed = files.cast(pa.binary_view())
    views = viewed.buffers()[1]
    if viewed.buffers()[2:] and viewed.buffers()[2].address != data.ctypes.data:
        return viewed
    # Both buffers hang on one Python object, whose end can be watched.
    owner = np.frombuffer(views, np.uint8)
    buffers = [
        pa.foreign_buffer(buffer.address, buffer.size, (owner, viewed))
        for buffer in viewed.buffers()[1:]
    ]
    _frames[id(owner)] = _Frame(data.ctypes.data, views.address, offsets.tolist(), paths)
    weakref.finalize(owner, _frames.pop, id(owner), None).atexit = False
    return pa.Array.from_buffers(viewed.type, len(viewed), [None, *buffers])


def path_of(column: Column, row: int) -> str | None:
    found = [chunk for chunk in chunks_of(column[row : row + 1]) if len(chunk)]
    if not found or not pa.types.is_binary_view(found[0].type):
        return None
    _, views, *buffers = found[0].buffers()
    view = views.address + _VIEW_BYTES * found[0].offset
    length, _, buffer_index, start = np.frombuffer(
        views, np.int32, 4, view - views.address
    ).tolist()
    for frame in list(_frames.values()):
        # A short file lies within its view, and a longer one is still found after a filter.
        if 0 <= view - frame.views < _VIEW_BYTES * len(frame.paths):
            return str(frame.paths[(view - frame.views) // _VIEW_BYTES])
        if length > INLINE_BYTES:
            place = buffers[buffer_index].address + start - frame.data
            if 0 <= place < frame.offsets[-1]:
                return frame.paths[bisect_right(frame.offsets, place) - 1]
    return None

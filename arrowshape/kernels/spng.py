"""Call libspng on a run of files, giving up the GIL once for them all.

To give it up for each thumbnail, and wait to have it back, costs more than the decoding.
"""

from __future__ import annotations

import ctypes
import importlib
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from arrowshape.kernels.compiling import compiled, wants_kernel
from arrowshape.support.arrays import Array

if TYPE_CHECKING:
    from arrowshape.kernels.builder import Builder

_FUNCTIONS = ("ctx_new", "set_png_buffer", "decode_image", "decode_chunks", "ctx_free")
_FILES_OWN_FORMAT = 256
"""libspng's `SPNG_FMT_PNG`, which converts nothing."""


def decode_all(data: Array, starts: Array, lengths: Array, out: Array) -> Array | None:
    """Decode a file into each row of `out`, and mark the sound ones, if libspng is at hand."""
    starts, lengths = (np.ascontiguousarray(numbers, np.int64) for numbers in (starts, lengths))
    is_within = starts.min() >= 0 and lengths.min() > 0 and (starts + lengths).max() <= data.nbytes
    if not (is_within and len(out) == len(starts) == len(lengths) and out.flags.c_contiguous):
        raise ValueError("the loop checks no bounds, so the files must lie within the data")
    if not wants_kernel(True) or not (functions := _addresses_of_functions()):
        return None
    errors = np.empty(len(out), np.int64)
    compiled(_emit)(*functions, data, starts, lengths, out, out[0].nbytes, errors, len(out))
    return np.asarray(errors.astype(np.int32) == 0)  # A C int fills only the low half.


@cache
def _addresses_of_functions() -> list[int]:
    """imagecodecs' module holds libspng. Not every platform lets its functions be found."""
    try:
        library = ctypes.CDLL(importlib.import_module("imagecodecs._spng").__file__)
        functions = [getattr(library, f"spng_{name}") for name in _FUNCTIONS]
    except (ImportError, OSError, AttributeError):
        return []
    return [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions]


def _emit(code: Builder) -> None:
    new, set_buffer, decode, finish, free, *rest = code.arguments(12)
    data, starts, lengths, out, size, errors, count = rest
    no_flags, own_format = code.index(0), code.index(_FILES_OWN_FORMAT)
    with code.counting(count) as row:
        file, length = code.plus(data, code.integer(starts, row)), code.integer(lengths, row)
        # Each function refuses a null context, and the decoder an output that is too short.
        context = code.call_c(new, no_flags)
        unset = code.call_c(set_buffer, context, file, length)
        pixels = code.plus(out, row, size)
        undecoded = code.call_c(decode, context, pixels, size, own_format, no_flags)
        unfinished = code.call_c(finish, context)  # Only this reaches the last pixels' checksum.
        code.call_c(free, context)
        code.write_integer(errors, row, code.or_(code.or_(unset, undecoded), unfinished))

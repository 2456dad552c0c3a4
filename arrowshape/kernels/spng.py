"""Call libspng on a run of files, giving up the GIL once for them all.

To give it up for each thumbnail, and wait to have it back, costs more than the decoding.
"""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable
from functools import partial

import numpy as np

from arrowshape.kernels import loading
from arrowshape.support.arrays import Array

_FUNCTIONS = ("ctx_new", "set_png_buffer", "decode_image", "decode_chunks", "ctx_free")
_LOOP = """
define void @decode_all(ptr %new, ptr %set_buffer, ptr %decode, ptr %finish, ptr %free, ptr %data,
                        ptr %starts, ptr %lengths, ptr %out, i64 %size, ptr %errors, i64 %count) {
entry:
  br label %file
file:
  %at = phi i64 [0, %entry], [%next, %file]
  %start_at = getelementptr i64, ptr %starts, i64 %at
  %start = load i64, ptr %start_at
  %length_at = getelementptr i64, ptr %lengths, i64 %at
  %length = load i64, ptr %length_at
  %source = getelementptr i8, ptr %data, i64 %start
  %offset = mul i64 %at, %size
  %target = getelementptr i8, ptr %out, i64 %offset
  ; Each function refuses a null context, and the decoder an output that is too short.
  %context = call ptr %new(i32 0)
  %unset = call i32 %set_buffer(ptr %context, ptr %source, i64 %length)
  ; 256 is SPNG_FMT_PNG: the file's own format, with no conversion.
  %undecoded = call i32 %decode(ptr %context, ptr %target, i64 %size, i32 256, i32 0)
  ; Only this reaches the checksum of the last pixels.
  %unfinished = call i32 %finish(ptr %context)
  call void %free(ptr %context)
  %failed = or i32 %unset, %undecoded
  %error = or i32 %failed, %unfinished
  %error_at = getelementptr i32, ptr %errors, i64 %at
  store i32 %error, ptr %error_at
  %next = add i64 %at, 1
  %is_left = icmp slt i64 %next, %count
  br i1 %is_left, label %file, label %end
end:
  ret void
}
"""


def decode_all(data: Array, starts: Array, lengths: Array, out: Array) -> Array | None:
    """Decode a file into each row of `out`, and mark the sound ones, if libspng is at hand."""
    starts, lengths = (np.ascontiguousarray(each, np.int64) for each in (starts, lengths))
    is_within = starts.min() >= 0 and lengths.min() > 0 and (starts + lengths).max() <= data.nbytes
    if not (is_within and len(out) == len(starts) == len(lengths) and out.flags.c_contiguous):
        raise ValueError("the loop checks no bounds, so the files must lie within the data")
    if not loading.wants_kernel(True) or (kernel := loading.kernel(_build)) is None:
        return None
    errors = np.empty(len(out), np.int32)
    addresses = (each.ctypes.data for each in (data, starts, lengths, out))
    kernel(*addresses, out[0].nbytes, errors.ctypes.data, len(out))
    return np.asarray(errors == 0)


def _build() -> Callable[..., None] | None:
    """imagecodecs' module holds libspng. Not every platform lets its functions be found."""
    from arrowshape.kernels.jit import machine_code

    try:
        library = ctypes.CDLL(importlib.import_module("imagecodecs._spng").__file__)
        functions = [getattr(library, f"spng_{name}") for name in _FUNCTIONS]
    except (ImportError, OSError, AttributeError):
        return None
    pointer, size = ctypes.c_void_p, ctypes.c_int64
    return partial(
        machine_code(_LOOP, "decode_all", [*[pointer] * 9, size, pointer, size]), *functions
    )

"""Columns past 2**31 and 2**32 values in one chunk. It needs 10 GB of memory."""

import numpy as np
import polars as pl

import arrowshape as ash
from benchmarks.measure import IMAGE, header, image_frame, random_rows, row

P = ash.Pipeline()


def check(series: pl.Series, expected: np.ndarray) -> None:
    result = series.tensor.to_numpy()
    assert result.shape == expected.shape
    for start in range(0, len(result), 500):
        assert np.array_equal(result[start : start + 500], expected[start : start + 500])


def main() -> None:
    header("Values", "Transform", "Equal to NumPy's")
    for bits in (31, 32):
        pixels = random_rows("uint8", IMAGE, 2**bits + 10**7)
        for pipeline, expected in [
            (P.permute("CHW"), pixels.transpose(0, 3, 1, 2)),
            (P.to_array(), pixels),
            (P.to_list(), pixels),
            (P.flatten(), pixels.reshape(len(pixels), -1)),
        ]:
            result = image_frame(pixels).select(pl.col("t").pipe(pipeline))["t"]
            check(result.tensor.retype(expected.shape[1:]), expected)
            del result
            row(f"{pixels.size:,}", f"`{pipeline!r}`", "yes")

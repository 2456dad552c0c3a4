"""Time and memory as the data grows, and over many batches."""

import statistics
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from benchmarks.measure import (
    IMAGE,
    INPUT_BYTES,
    TO_MODEL,
    header,
    image_frame,
    in_new_process,
    memory_mb,
    race,
    random_rows,
    ratio,
    row,
    seconds,
    to_model_by_hand,
)

EXPR = pl.col("t").pipe(TO_MODEL)


def at_size(nbytes: int) -> tuple[float, float, float, float]:
    pixels = random_rows("uint8", IMAGE, nbytes)
    frame = image_frame(pixels)
    for _ in range(20):  # Load the kernel without raising the peak.
        frame[:8].select(EXPR)
    before = memory_mb("VmRSS")
    result = frame.select(EXPR)["t"].tensor.to_numpy()
    extra, output = memory_mb() - before, result.nbytes
    assert np.array_equal(result[::97], to_model_by_hand(pixels[::97]))
    del result
    work = partial(frame.select, EXPR)
    fresh = []
    for _ in range(7):
        pa.default_memory_pool().release_unused()
        fresh.append(seconds(work))
    return statistics.median(fresh), race({"ours": work})["ours"], extra, output / 1e6


def over_batches() -> list[float]:
    frame, readings = image_frame(random_rows("uint8", IMAGE, 3_000_000)), []
    for batch in range(1, 10_001):
        frame[: 8 + batch % 11].select(EXPR)
        if batch in (1000, 10_000):
            readings.append(memory_mb())
    return readings


def main() -> None:
    header(
        "Input, to model input",
        "Into fresh memory",
        "Called again",
        "Extra memory at peak",
        "Over the output",
    )
    for nbytes in (INPUT_BYTES, 10 * INPUT_BYTES):
        *times, extra, output = in_new_process(at_size, nbytes)
        spelled = [f"{time * 1e3:.0f} ms" for time in times]
        row(f"{nbytes // 10**6:,} MB", *spelled, f"{extra:,.0f} MB", ratio(extra / output))
    early, late = in_new_process(over_batches)
    print(f"\nPeak memory is {early:.0f} MB after 1,000 batches, and {late:.0f} MB after 10,000.")

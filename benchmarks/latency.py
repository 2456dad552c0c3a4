"""One 224x224x3 row to model input, and the first large call in a new process."""

from functools import partial

import numpy as np
import polars as pl

import arrowshape as ash
from benchmarks.measure import (
    IMAGE,
    MEAN,
    STD,
    TO_MODEL,
    header,
    image_frame,
    in_new_process,
    race,
    random_rows,
    ratio,
    row,
    seconds,
    to_model_by_hand,
)


def in_one_line(pixels: np.ndarray) -> np.ndarray:
    scale, mean, std = np.float32(1 / 255), np.float32(MEAN), np.float32(STD)
    return ((pixels[..., ::-1] * scale - mean) / std).transpose(0, 3, 1, 2).copy()


def one_row() -> dict[str, float]:
    pixels = random_rows("uint8", IMAGE, 1)
    series, named = (
        image_frame(pixels)["t"],
        ash.Pipeline().retype(dims="HWC", channels="RGB").then(TO_MODEL),
    )
    contenders = {
        "NumPy array": partial(named, pixels),
        "pyarrow array": partial(TO_MODEL, series.to_arrow()),
        "Series": partial(TO_MODEL, series),
    }
    for work in contenders.values():
        result = work()
        assert np.array_equal(
            result if isinstance(result, np.ndarray) else ash.to_numpy(result),
            to_model_by_hand(pixels),
        )
    contenders["NumPy in one line"] = partial(in_one_line, pixels)
    assert np.array_equal(in_one_line(pixels), to_model_by_hand(pixels))
    return race({"by hand": partial(to_model_by_hand, pixels), **contenders}, rounds=3001)


FIRST_CALLS = {
    "`permute` to CHW": (
        ash.Pipeline().permute("CHW"),
        lambda pixels: np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)),
    ),
    "`reorder_channels` to BGR": (
        ash.Pipeline().reorder_channels("BGR"),
        lambda pixels: np.ascontiguousarray(pixels[..., ::-1]),
    ),
    "To normalised CHW BGR": (TO_MODEL, to_model_by_hand),
}


def first_call(title: str, megabytes: int, is_ours: bool) -> float:
    pipeline, by_hand = FIRST_CALLS[title]
    pixels = random_rows("uint8", IMAGE, megabytes * 1_000_000)
    query = partial(image_frame(pixels).select, pl.col("t").pipe(pipeline))
    return seconds(query if is_ours else partial(by_hand, pixels))


def main() -> None:
    header(
        "One row, warm",
        "NumPy array",
        "pyarrow array",
        "Series",
        "NumPy in one line",
        "Tuned NumPy",
    )
    for title, kernels in (("Before the plan has compiled", "numpy"), ("Once it has", "compiled")):
        times = in_new_process(one_row, ARROWSHAPE_KERNELS=kernels)
        by_hand = times.pop("by hand")
        row(title, *(ratio(time / by_hand) for time in times.values()), f"{by_hand * 1e6:.0f} µs")
    print()
    header("First call in a new process", "MB", "arrowshape, ms", "NumPy, ms", "Over NumPy")
    for title in FIRST_CALLS:
        for megabytes in (30, 120):
            # Whoever follows the other may reuse its pages, so both take each place in turn.
            times: dict[bool, list[object]] = {True: [], False: []}
            for is_ours in (True, False, False, True) * 5:
                times[is_ours].append(in_new_process(first_call, title, megabytes, is_ours))
            ours, numpys = np.median(times[True]), np.median(times[False])
            row(title, megabytes, f"{ours * 1e3:.0f}", f"{numpys * 1e3:.0f}", ratio(ours / numpys))

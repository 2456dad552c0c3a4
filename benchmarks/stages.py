"""Photos through a stand-in accelerator that is as slow as decoding, over the slower stage."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

import arrowshape as ash
from benchmarks.image_jobs import TO_INPUT
from benchmarks.measure import header, in_new_process, memory_mb, race, ratio, row

ROWS, BATCH = 6144, 256
CALL_SECONDS = 0.01


class Accelerator:
    """Sleeps for each call and for each row, without a core or the GIL."""

    def __init__(self, row_seconds: float) -> None:
        self.row_seconds = row_seconds

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        time.sleep(CALL_SECONDS + self.row_seconds * len(batch))
        return batch[:, 0, 100, 100]


def jobs(folder: str, pipeline: ash.Pipeline) -> dict[str, Callable[[], pl.Series]]:
    def backfill() -> pl.Series:
        target = f"{folder}.scores.parquet"
        ash.transform_file(folder, target, {"image": pipeline}, overwrite=True)
        return pl.read_parquet(target)["image"]

    def query(files: Callable[[str], pl.LazyFrame], path: str) -> Callable[[], pl.Series]:
        return lambda: files(path).select(pl.col("image").pipe(pipeline)).collect()["image"]

    return {
        "`scan_images`": query(ash.scan_images, folder),
        "`scan_parquet`": query(pl.scan_parquet, f"{folder}.parquet"),
        "`transform_file`": backfill,
    }


def scoring(row_seconds: float) -> ash.Pipeline:
    return TO_INPUT.predict(Accelerator(row_seconds), batch_size=BATCH).sum()


def peak(folder: str, title: str) -> float:
    jobs(folder, scoring(0.0001))[title]()
    return memory_mb()


def written(folder: Path, files: list[bytes], count: int) -> str:
    folder.mkdir()
    for position in range(count):
        (folder / f"{position:06}.jpg").write_bytes(files[position % len(files)])
    ash.scan_images(folder).sink_parquet(f"{folder}.parquet", row_group_size=BATCH)
    return str(folder)


def main() -> None:
    from benchmarks.images import jpegs

    files = jpegs(64, 375, 500)
    header(
        "From",
        "Decoding alone",
        "The model alone",
        "Both, over the slower",
        "Peak for 2,000 rows",
        "For 20,000",
    )
    with tempfile.TemporaryDirectory() as scratch:
        usual, few, many = (written(Path(scratch, str(n)), files, n) for n in (ROWS, 2000, 20_000))
        unscored = jobs(usual, TO_INPUT.take(0).take(100).take(100))
        for title, decoding in unscored.items():
            expected = decoding()
            calls = ROWS // BATCH * CALL_SECONDS
            row_seconds = (race({"alone": decoding}, rounds=3)["alone"] - calls) / ROWS
            both = jobs(usual, scoring(row_seconds))[title]
            assert both().equals(expected)
            times = race({"decoding": decoding, "both": both}, rounds=3, patience=20)
            model = calls + row_seconds * ROWS
            peaks = (
                f"{in_new_process(peak, row_count, title):,.0f} MB" for row_count in (few, many)
            )
            over = ratio(times["both"] / max(model, times["decoding"]))
            row(title, f"{times['decoding']:.2f} s", f"{model:.2f} s", over, *peaks)

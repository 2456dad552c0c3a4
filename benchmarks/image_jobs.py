"""The parts of the images suite that run in a new process, which must import no peer."""

from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

import arrowshape as ash
from benchmarks.measure import memory_mb, seconds

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TO_PIXELS = ash.Pipeline().decode().resize(shortest=256).center_crop(H=224, W=224)
TO_INPUT = TO_PIXELS.permute("CHW").normalize(scale=1 / 255, mean=MEAN, std=STD)


def peak_of_backfill(folder: str, count: int) -> float:
    target = Path(f"{folder}.parquet")
    ash.transform_file(folder, target, {"image": TO_PIXELS.permute("CHW").to_packed()})
    assert pq.read_metadata(target).num_rows == count
    target.unlink()
    return memory_mb()


def longest_first_call(folder: str) -> float:
    files = ash.scan_images(folder).head(256).collect()
    times = [seconds(partial(files.select, pl.col("image").pipe(TO_INPUT))) for _ in range(12)]
    return max(times) - min(times)

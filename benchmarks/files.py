"""`transform_file` on 224x224x3 rows, over a copy through the same reader and writer."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

import arrowshape as ash
from arrowshape.files import sinks
from arrowshape.files.sources import SUFFIXES, open_source
from benchmarks.measure import (
    IMAGE,
    header,
    image_frame,
    in_new_process,
    memory_mb,
    race,
    random_rows,
    ratio,
    row,
)

TO_CHW = ash.Pipeline().permute("CHW")
BLOCK = random_rows("uint8", IMAGE, 3_800_000)


def make(path: Path, nbytes: int) -> None:
    block = pa.record_batch({"t": image_frame(BLOCK)["t"].to_arrow()})
    blocks = [block] * (nbytes // BLOCK.nbytes)
    if path.suffix == ".arrow":  # Batches of up to 1.5 GB, the worst case for memory.
        blocks = [pa.concat_batches(blocks[at : at + 400]) for at in range(0, len(blocks), 400)]
    with path.open("wb") as file:
        sinks.write(file, SUFFIXES[path.suffix], block.schema, blocks, {})


def transform(source: str, target: str) -> float:
    ash.transform_file(source, target, {"t": TO_CHW}, overwrite=True)
    return memory_mb()


def copy(source: str, target: str) -> None:
    with (
        open_source(Path(source)) as opened,
        sinks.atomically(Path(target), overwrite=True) as file,
    ):
        sinks.write(file, opened.format, opened.schema, opened.batches(), {}, opened.compression)


def polars_query(source: str, target: str) -> float:
    pl.scan_parquet(source).with_columns(pl.col("t").pipe(TO_CHW)).sink_parquet(
        target, row_group_size=32
    )
    return memory_mb()


def check(path: str, rows: int) -> None:
    expected, done = BLOCK.transpose(0, 3, 1, 2), 0
    with open_source(Path(path)) as opened:
        for batch in opened.batches():
            assert np.array_equal(
                ash.to_numpy(batch["t"]),
                expected.take(range(done, done + len(batch)), 0, mode="wrap"),
            )
            done += len(batch)
    assert done == rows


def main(suffixes: tuple[str, ...] = ("parquet", "arrow")) -> None:
    header("Format", "Input", "Peak memory", "Rate", "Over a copy", "Peak of the Polars query")
    for suffix in suffixes:
        for nbytes in (300_000_000, 3_000_000_000):
            with tempfile.TemporaryDirectory() as folder:
                paths = f"{folder}/in.{suffix}", f"{folder}/out.{suffix}"
                make(Path(paths[0]), nbytes)
                rows = nbytes // BLOCK.nbytes * len(BLOCK)
                peak = in_new_process(transform, *paths)
                check(paths[1], rows)
                times = race(
                    {"ours": partial(transform, *paths), "copy": partial(copy, *paths)},
                    rounds=5,
                    patience=20,
                )
                by_polars = "-"
                if suffix == "parquet":
                    by_polars = f"{in_new_process(polars_query, *paths):.0f} MB"
                    check(paths[1], rows)
            rate = f"{nbytes / 1e6 / times['ours']:.0f} MB/s"
            row(
                suffix,
                f"{nbytes // 10**6:,} MB",
                f"{peak:.0f} MB",
                rate,
                ratio(times["ours"] / times["copy"]),
                by_polars,
            )

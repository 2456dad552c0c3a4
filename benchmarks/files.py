"""`transform_file` to CHW on 224x224x3 rows, over pyarrow's own copy of the same file."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import arrowshape as ash
from benchmarks.measure import (
    IMAGE,
    TO_MODEL,
    header,
    in_new_process,
    memory_mb,
    race,
    random_rows,
    ratio,
    row,
    seconds,
)

TO_CHW = ash.Pipeline().permute("CHW")
NIGHTLY = {
    "permute": TO_CHW,
    "mean": ash.Pipeline().mean(),
    "resize": ash.Pipeline().resize(H=96, W=96).normalize(scale=1 / 255),
}
BLOCK = random_rows("uint8", IMAGE, 3_800_000)
FORMS = {
    "packed Parquet": "packed.parquet",
    "Parquet of lists": "lists.parquet",
    "Arrow IPC": "lists.arrow",
}


def make(path: Path, nbytes: int) -> None:
    column = ash.from_numpy(BLOCK, dims="HWC", channels="RGB")
    is_packed = "packed" in path.name
    block = pa.record_batch({"t": ash.Pipeline().to_packed()(column) if is_packed else column})
    count = nbytes // BLOCK.nbytes
    if path.suffix == ".arrow":  # Batches of up to 1.5 GB, the worst case for memory.
        with pa.ipc.new_file(path, block.schema) as writer:
            for done in range(0, count, 400):
                writer.write_batch(pa.concat_batches([block] * min(400, count - done)))
        return
    with pq.ParquetWriter(
        path, block.schema, use_dictionary=not is_packed, write_statistics=False
    ) as writer:
        for _ in range(count):
            writer.write_batch(block)


def transform(source: str, target: str) -> float:
    ash.transform_file(source, target, {"t": TO_CHW}, overwrite=True)
    return memory_mb()


def batches(path: str) -> pa.RecordBatchReader:
    if path.endswith(".arrow"):
        file = pa.ipc.open_file(pa.memory_map(path))
        return pa.RecordBatchReader.from_batches(
            file.schema, map(file.get_batch, range(file.num_record_batches))
        )
    file = pq.ParquetFile(path)
    groups = map(file.read_row_group, range(file.num_row_groups))
    return pa.RecordBatchReader.from_batches(
        file.schema_arrow, (batch for group in groups for batch in group.to_batches())
    )


def copy(source: str, target: str) -> float:
    """With the writer's best options for binary, and synced to disk as ours is."""
    reader = batches(source)
    with Path(target).open("wb") as file:
        parquet = partial(
            pq.ParquetWriter, use_dictionary="packed" not in source, write_statistics=False
        )
        with (pa.ipc.new_file if source.endswith(".arrow") else parquet)(
            file, reader.schema
        ) as writer:
            for batch in reader:
                writer.write_batch(batch)
        file.flush()
        os.fsync(file.fileno())
    return memory_mb()


def check(path: str, rows: int) -> None:
    expected, done = BLOCK.transpose(0, 3, 1, 2), 0
    for batch in batches(path):
        assert np.array_equal(
            ash.to_numpy(batch["t"]), expected.take(range(done, done + len(batch)), 0, mode="wrap")
        )
        done += len(batch)
    assert done == rows


def backfills(sizes: dict[str, tuple[int, ...]]) -> None:
    header("Format", "Input", "Peak memory", "Rate", "Over a copy")
    for title, name in FORMS.items():
        for nbytes in sizes[title]:
            with tempfile.TemporaryDirectory() as folder:
                paths = f"{folder}/in_{name}", f"{folder}/out_{name}"
                make(Path(paths[0]), nbytes)
                peak = in_new_process(transform, *paths)
                check(paths[1], nbytes // BLOCK.nbytes * len(BLOCK))
                times = race(
                    {"ours": partial(transform, *paths), "copy": partial(copy, *paths)},
                    rounds=7,
                    patience=45,
                    # Or only the copy, which truncates its target, would reuse its page cache.
                    reset=Path(paths[1]).unlink,
                )
            rate = f"{nbytes / 1e6 / times['ours']:.0f} MB/s"
            row(
                title,
                f"{nbytes // 10**6:,} MB",
                f"{peak:.0f} MB",
                rate,
                ratio(times["ours"] / times["copy"]),
            )


def scans() -> None:
    with tempfile.TemporaryDirectory() as folder:
        queries = {}
        for name in ("packed", "lists"):
            make(path := Path(folder, f"{name}.parquet"), 300_000_000)
            queries[name] = pl.scan_parquet(path).select(pl.col("t").pipe(TO_MODEL)).collect
        assert np.array_equal(*(ash.to_numpy(query()["t"][-50:]) for query in queries.values()))
        times = race(queries, rounds=5, patience=20)
    gain = ratio(times["lists"] / times["packed"])
    print(f"\n`scan_parquet` to model input is {gain} as fast from packed rows as from lists.")


def sync(source: str, target: str, verb: str) -> tuple[float, float]:
    """Give the peak memory, and the megabytes read."""

    def read() -> float:
        return int(Path("/proc/self/io").read_text().split()[1]) / 1e6

    before = read()
    ash.transform_file(source, target, {"t": NIGHTLY[verb]}, sync=True)
    return memory_mb(), read() - before


def nights() -> None:
    header("A folder of 3,000 MB in ten files", "Pipeline", "Peak memory", "Read on the next night")
    for title, name in FORMS.items():
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "raw")).mkdir()
            make(first := source / f"0_{name}", 300_000_000)
            for position in range(1, 10):
                shutil.copy(first, source / f"{position}_{name}")
            for verb in NIGHTLY:
                job = sync, str(source), f"{folder}/{verb}", verb
                (peak, _), (_, read) = in_new_process(*job), in_new_process(*job)
                row(title, f"`{verb}`", f"{peak:.0f} MB", f"{read:.1f} MB")
                shutil.rmtree(f"{folder}/{verb}")


def extremes() -> None:
    def write(path: Path, column: pa.Array) -> None:
        pq.write_table(pa.table({"t": column}), path, write_statistics=False)

    with tempfile.TemporaryDirectory() as scratch:
        times = []
        for count in (500, 5000):
            (folder := Path(scratch, str(count))).mkdir()
            for position in range(count):
                write(folder / f"{position}.parquet", ash.from_numpy(BLOCK[:2, :4, :5], dims="HWC"))
            times.append(seconds(partial(transform, str(folder), f"{folder}_out")))
        print(f"5,000 small files take {ratio(times[1] / times[0])} as long as 500.")
        column = ash.from_numpy(random_rows("uint8", (5774, 5774, 3), 1), dims="HWC")
        for name, stored in {"lists": column, "packed": ash.Pipeline().to_packed()(column)}.items():
            write(source := Path(scratch, f"{name}.parquet"), stored)
            ours, theirs = (
                in_new_process(work, str(source), f"{scratch}/out.parquet")
                for work in (transform, copy)
            )
            print(f"One 100 MB row, {name}, peaks at {ours:,.0f} MB; its copy at {theirs:,.0f} MB.")


def main() -> None:
    both = 300_000_000, 3_000_000_000
    backfills(dict.fromkeys(FORMS, both) | {"Parquet of lists": both[:1]})
    print()
    nights()
    scans()
    extremes()

"""Vector work on all threads, against one read of its input, and against its peers."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import arrowshape as ash
from benchmarks.measure import POOL, THREADS, header, in_new_process, memory_mb, race, ratio, row

ROWS, WIDTH, GROUPS = 400_000, 384, 40_000
A, B = ash.col("a"), ash.col("b")


def vectors(rows: int, dtype: str = "float32", seed: int = 0) -> np.ndarray:
    values = np.random.default_rng(seed).random((rows, WIDTH), "float32")
    return (values - 0.5 if dtype.startswith("float") else values * 127).astype(dtype)


def on_all_threads(function: Callable[..., object], *arrays: np.ndarray) -> list[object]:
    return list(POOL.map(function, *(np.array_split(array, THREADS) for array in arrays)))


def read(*arrays: np.ndarray) -> None:
    for array in arrays:
        on_all_threads(np.bitwise_or.reduce, array.reshape(-1).view("uint64"))


def measures() -> None:
    import duckdb
    import numkong
    import torch

    header("against a read", "dot", "cosine", "distance", "norm", "NumKong's dot", "PyTorch's dot")
    for dtype in ("float32", "float16", "int8", "uint8"):
        a, b = vectors(ROWS, dtype), vectors(ROWS, dtype, 1)
        frame = pl.DataFrame({"a": a, "b": b})
        contenders = {
            **{
                name: partial(frame.select, getattr(A.tensor, name)(B))
                for name in ("dot", "cosine", "distance")
            },
            "norm": partial(frame.select, A.tensor.norm()),
            "numkong": partial(on_all_threads, numkong.dot, a, b),
        }
        expected = np.vecdot(a[:99].astype("f8"), b[:99].astype("f8"))
        assert np.allclose(contenders["dot"]()["a"][:99], expected, atol=1e-4)
        if a.dtype.kind == "f":
            contenders["torch"] = partial(torch.linalg.vecdot, torch.tensor(a), torch.tensor(b))
        if dtype == "float32":
            table = duckdb.from_arrow(frame.to_arrow())
            contenders["Polars"] = partial(frame.select, pl.col("a").arr.dot(pl.col("b")))
            contenders["DuckDB"] = lambda t=table: t.sum("array_inner_product(a, b)").fetchall()
        times = race({"read": partial(read, a, b), **contenders}, warm=True, pause=0.05)
        floor, times["norm"] = times.pop("read"), 2 * times["norm"]  # It reads one column.
        if dtype == "float32":
            others = {name: ratio(times.pop(name) / floor) for name in ("Polars", "DuckDB")}
        row(dtype, *(ratio(time / floor) for time in times.values()), *[""] * (6 - len(times)))
    print("\nfloat32 dot:", others, "\n")


def means() -> None:
    import torch

    a, random = vectors(ROWS), np.random.default_rng(1)
    keys = random.integers(0, GROUPS, ROWS)
    frame = pl.DataFrame({"a": ash.from_numpy(a), "key": keys, "w": random.random(ROWS, "f4")})
    groups, w = frame.group_by("key"), pl.col("w")
    bare = frame.with_columns(a=pl.Series(a)).group_by("key")
    totals = torch.zeros(GROUPS, WIDTH)
    cases = {
        "a column": (partial(frame.select, A.tensor.mean_rows()), "read"),
        "groups": (partial(groups.agg, A.tensor.mean_rows()), "gather"),
        "groups, weights=": (partial(groups.agg, A.tensor.mean_rows(weights=w)), "gather"),
        "groups, weighted by hand": (
            partial(groups.agg, (A * w).tensor.sum_rows() / w.sum()),
            "gather",
        ),
        "groups, PyTorch": (
            partial(totals.index_add_, 0, torch.tensor(keys), torch.tensor(a)),
            "gather",
        ),
        "centred in each group": (
            partial(frame.select, (A - A.tensor.mean_rows()).over("key")),
            "over inside",
        ),
    }
    floors = {
        "read": partial(read, a),
        "gather": partial(bare.agg, "a"),
        "over inside": partial(frame.select, A - A.tensor.mean_rows().over("key")),
    }
    works = floors | {name: work for name, (work, _) in cases.items()}
    times = race(works, warm=True, pause=0.05)
    header("mean of", "ms", "against", "ratio")
    for name, (_, floor) in cases.items():
        row(name, f"{times[name] * 1e3:.0f}", floor, ratio(times[name] / times[floor]))


def peak_of_mean(path: str, is_grouped: bool) -> float:
    """Polars maps the file, whose pages are no copy, so sample the process's own memory."""
    scan, mean = pl.scan_parquet(path), A.tensor.mean_rows()
    query = scan.group_by("key").agg(mean) if is_grouped else scan.select(mean)
    running, peak = POOL.submit(query.collect), 0.0
    while not running.done():
        peak = max(peak, memory_mb("RssAnon"))
        time.sleep(0.002)
    assert len(running.result()) == (GROUPS if is_grouped else 1)
    return peak


def growth_of_nearest(rows: int, count: int) -> float:
    queries, items = pl.Series(vectors(rows)), vectors(count, seed=1)
    queries[:300].tensor.nearest(items[:5000], 10)
    Path("/proc/self/clear_refs").write_text("5")
    before = memory_mb("VmRSS")
    queries.tensor.nearest(items, 10)
    return memory_mb() - before


def memory() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, rows = f"{folder}/t.parquet", 625_000
        columns = {"a": ash.from_numpy(vectors(rows)), "key": np.arange(rows) % GROUPS}
        frame = pl.DataFrame(columns).with_columns(A.tensor.to_packed())
        frame.write_parquet(path, row_group_size=10_000, compression="uncompressed")
        peaks = [
            round(in_new_process(peak_of_mean, path, is_grouped)) for is_grouped in (False, True)
        ]
    print(f"\nPeak MB for the mean of a scan of 960 MB, whole and by group: {peaks}")
    for rows, count in [(2000, 20_000), (20_000, 200_000)]:
        megabytes = in_new_process(growth_of_nearest, rows, count)
        print(f"nearest of {count:,} for {rows:,} rows: {megabytes:.0f} MB beyond its inputs")


def nearest() -> None:
    import faiss

    items, index = vectors(100_000, seed=1), faiss.IndexFlatIP(WIDTH)
    index.add(items)
    search = ash.Pipeline().nearest(items, 10, metric="dot")
    header("10 nearest of 100,000", "ms", "against the product", "against faiss")
    for rows in (2000, 1):
        queries, out = vectors(rows), np.empty((rows, len(items)), "float32")
        contenders = {
            "ours": partial(search, pl.Series(queries)),
            "product": partial(np.matmul, queries, items.T, out=out),
            "faiss": partial(index.search, queries, 10),
        }
        found = [match["index"] for match in contenders["ours"]()[0]]
        assert found == contenders["faiss"]()[1][0].tolist()
        times = race(contenders, patience=8, pause=0.3)
        ours = times.pop("ours")
        row(f"{rows:,} rows", f"{ours * 1e3:.0f}", *(ratio(ours / time) for time in times.values()))


def main() -> None:
    measures()
    means()
    print()
    nearest()
    memory()

"""`refresh`: a first run, a quiet night and a night with 1% new, each in a new process."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import arrowshape as ash
from benchmarks.measure import header, in_new_process, memory_mb, ratio, row, seconds

FILE_ROWS = 100_000
WIDTHS = {1_000_000: 384, 10_000_000: 32}


def steps(model: str | None) -> ash.Pipeline:
    if model is None:
        return ash.Pipeline().l2_normalize()
    from examples.resnet18 import NAME

    return ash.dialects.huggingface(NAME, decode=True).predict(model)


def night(source: str, target: str, model: str | None) -> tuple[float, float, int]:
    column, key, reports = *(("image", None) if model else ("x", "id")), []
    features = {"y": (column, steps(model))}
    if not target.endswith(".parquet"):  # An import is no part of the job.
        __import__({"delta": "deltalake", "lance": "lance"}[target.rpartition(".")[2]])
    elapsed = seconds(lambda: reports.append(ash.refresh(source, target, features, key=key)))
    return elapsed, memory_mb(), reports[0].computed


def by_file(source: str, target: str, model: str | None) -> float:
    pipelines = {"image" if model else "x": steps(model)}
    return seconds(lambda: ash.transform_file(source, target, pipelines))


def add_rows(width: int, folder: Path, start: int, stop: int) -> None:
    for first in range(start, stop, FILE_ROWS):
        ids = np.arange(first, min(first + FILE_ROWS, stop))
        values = np.random.default_rng(first).random((len(ids), width), "float32")
        frame = pl.DataFrame({"id": ids, "x": ash.from_numpy(values)})
        frame.write_parquet(folder / f"{first:09}.parquet")


def add_photos(folder: Path, start: int, stop: int) -> None:
    from benchmarks.images import jpegs

    files = jpegs(64, 375, 500)
    for at in range(start, stop):  # A comment makes each file differ.
        file = files[at % len(files)]
        comment = b"\xff\xfe\x00\x0a" + b"%08d" % at
        (folder / f"{at:06}.jpg").write_bytes(file[:2] + comment + file[2:])


def compare(folder: Path, count: int, kinds: list[str], model: str | None = None) -> None:
    add, new = add_photos if model else partial(add_rows, WIDTHS[count]), count // 100
    (source := folder / "source").mkdir()
    add(source, 0, count)
    floor = in_new_process(
        by_file, str(source), str(folder / ("o.parquet" if model else "o")), model
    )
    nights = {kind: [] for kind in kinds}
    for computed in (count, 0, new):
        if computed == new:
            add(source, count, count + new)
        for kind, found in nights.items():
            found.append(in_new_process(night, str(source), str(folder / f"t.{kind}"), model))
            assert found[-1][2] == computed
    for kind, ((first, *_), (quiet, *_), (later, *_)) in nights.items():
        peak = max(each[1] for each in nights[kind])
        title = f"{count:,} {'photos' if model else f'rows of {WIDTHS[count]}'}, {kind}"
        cells = f"{first:.1f}", ratio(first / floor), f"{quiet:.2f}", f"{later / first:.1%}"
        row(title, *cells, f"{peak:.0f}")
    for each in folder.iterdir():
        if each.is_dir():
            shutil.rmtree(each)
        elif each.suffix == ".parquet":
            each.unlink()


def main() -> None:
    from examples.resnet18 import save_resnet18

    header(
        "source, target", "first run, s", "against transform_file", "quiet, s", "1% new", "peak MB"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for count in WIDTHS:
            compare(folder, count, ["parquet", "delta", "lance"])
        compare(folder, 20_000, ["parquet"], str(save_resnet18(folder / "resnet18.onnx")))

"""`refresh`: a first run, and later runs after each kind of change, each in a new process."""

import importlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import arrowshape as ash
from benchmarks.measure import header, in_new_process, memory_mb, ratio, row, seconds

FILE_ROWS = 100_000
WIDTHS = {1_000_000: 384, 10_000_000: 32}
EDITS = 1000
LIBRARIES = {".delta": "deltalake", ".lance": "lance", ".iceberg": "pyiceberg.io.pyarrow"}


class Measured(NamedTuple):
    seconds: float
    peak_mb: float
    written_bytes: int
    computed: int


def steps(model: str | None) -> ash.Pipeline:
    if model is None:
        return ash.Pipeline().l2_normalize()
    from examples.resnet18 import NAME

    return ash.dialects.huggingface(NAME, decode=True).predict(model)


def table_at(path: str) -> object:
    if not path.endswith(".iceberg"):
        return path
    import pyarrow as pa
    from pyiceberg.catalog.sql import SqlCatalog

    Path(path).mkdir(exist_ok=True)
    catalog = SqlCatalog("c", uri=f"sqlite:///{path}/catalog.db", warehouse=Path(path).as_uri())
    catalog.create_namespace_if_not_exists("n")
    return catalog.create_table_if_not_exists("n.t", pa.schema({"id": pa.int64()}))


def files_of(target: str) -> dict[tuple[Path, int], int]:
    """Give the size of each file, by its path and its time of modification."""
    paths = [path for path in (Path(target), *Path(target).rglob("*")) if path.is_file()]
    return {(path, path.stat().st_mtime_ns): path.stat().st_size for path in paths}


def refresh_once(source: str, target: str, model: str | None, carried: list[str]) -> Measured:
    column, key = ("image", None) if model else ("x", "id")
    for path in (source, target):  # An import is no part of the job.
        importlib.import_module(LIBRARIES.get(Path(path).suffix, "os"))
    job = partial(ash.refresh, source, table_at(target), {"y": (column, steps(model))})
    before, reports = files_of(target), []
    elapsed = seconds(lambda: reports.append(job(key=key, columns=carried)))
    written = sum(size for file, size in files_of(target).items() if file not in before)
    return Measured(elapsed, memory_mb(), written, reports[0].computed)


def measured(source: Path, target: Path, model: str | None = None, *carried: str) -> Measured:
    return Measured(*in_new_process(refresh_once, str(source), str(target), model, [*carried]))


def by_file(source: str, target: str, model: str | None) -> float:
    pipelines = {"image" if model else "x": steps(model)}
    return seconds(lambda: ash.transform_file(source, target, pipelines))


def vectors(ids: np.ndarray, width: int, seed: int) -> pl.DataFrame:
    values = np.random.default_rng(seed).random((len(ids), width), "float32")
    return pl.DataFrame({"id": ids, "label": ids % 7, "x": ash.from_numpy(values)})


def add_rows(width: int, folder: Path, start: int, stop: int) -> None:
    for first in range(start, stop, FILE_ROWS):
        ids = np.arange(first, min(first + FILE_ROWS, stop))
        vectors(ids, width, first).write_parquet(folder / f"{first:09}.parquet")


def add_photos(folder: Path, start: int, stop: int) -> None:
    from benchmarks.images import jpegs

    files = jpegs(64, 375, 500)
    for position in range(start, stop):  # A comment makes each file differ.
        file = files[position % len(files)]
        comment = b"\xff\xfe\x00\x0a" + b"%08d" % position
        (folder / f"{position:06}.jpg").write_bytes(file[:2] + comment + file[2:])


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)


def growing_source(count: int, kinds: list[str], model: str | None = None) -> None:
    """A folder of files, to which 1% is added."""
    add = add_photos if model else partial(add_rows, WIDTHS[count])
    new = count // 100
    runs: dict[str, list[Measured]] = {kind: [] for kind in kinds}
    with scratch_folder() as folder:
        (source := folder / "source").mkdir()
        add(source, 0, count)
        copy = folder / ("copy.parquet" if model else "copy")
        floor = in_new_process(by_file, str(source), str(copy), model)
        for computed in (count, 0, new):
            if computed == new:
                add(source, count, count + new)
            for kind in kinds:
                runs[kind].append(measured(source, folder / f"t.{kind}", model))
                assert runs[kind][-1].computed == computed
    for kind, (first, unchanged, later) in runs.items():
        row(
            f"{count:,} {'photos' if model else f'rows of {WIDTHS[count]}'}, {kind}",
            f"{first.seconds:.1f}",
            ratio(first.seconds / floor),
            f"{unchanged.seconds:.2f}",
            f"{later.seconds / first.seconds:.1%}",
            f"{max(run.peak_mb for run in runs[kind]):.0f}",
        )


def edited_source(count: int, kinds: list[str]) -> None:
    """A Lance table, in which Lance's own operations change values, labels and keys."""
    import lance

    def edit_values() -> None:
        ids = np.random.default_rng(0).choice(count, EDITS, replace=False)
        ash.write_table(vectors(ids, 384, count), folder / "edits.lance")
        merge = lance.dataset(source).merge_insert("id").when_matched_update_all()
        merge.execute(lance.dataset(folder / "edits.lance").to_table())

    def update(column: str, expression: str) -> None:
        lance.dataset(source).update({column: expression})

    changes = {
        "first run": (lambda: None, count),
        f"{EDITS:,} scattered edits": (edit_values, EDITS),
        "every label": (partial(update, "label", "label + 1"), 0),
        "every key": (partial(update, "id", f"id + {count}"), 0),
    }
    with scratch_folder() as folder:
        source, firsts = folder / "source.lance", {}
        (files := folder / "files").mkdir()
        add_rows(384, files, 0, count)
        ash.write_table(pl.scan_parquet(files), source)
        shutil.rmtree(files)
        for title, (change, computed) in changes.items():
            change()
            for kind in kinds:
                run = measured(source, folder / f"t.{kind}", None, "label")
                first = firsts.setdefault(kind, run)
                assert run.computed == computed
                row(
                    f"{count:,} rows, {kind}",
                    title,
                    f"{run.seconds:.2f}",
                    ratio(run.seconds / first.seconds),
                    f"{run.written_bytes / first.written_bytes:.1%}",
                    f"{run.peak_mb:.0f}",
                )


def main() -> None:
    from examples.resnet18 import save_resnet18

    header("target", "change", "s", "against the first run", "bytes written", "peak MB")
    edited_source(250_000, ["lance"])
    edited_source(1_000_000, ["lance", "delta", "iceberg", "parquet"])
    print()
    titles = "first run, s", "against transform_file", "nothing new, s", "1% new", "peak MB"
    header("source, target", *titles)
    for count in WIDTHS:
        growing_source(count, ["parquet", "delta", "lance"])
    with scratch_folder() as folder:
        growing_source(20_000, ["parquet"], str(save_resnet18(folder / "resnet18.onnx")))

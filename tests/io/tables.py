"""What every store must do. Parquet needs no extra, and the integration tests add the others."""

import itertools
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import arrowshape as ash
from tests.helpers import file_of, output_of, photo_folder, pixels, start_python, stored

P = ash.Pipeline()
HIDDEN = "_arrowshape_"


def table_at(kind, name="t"):
    """Give a table as users do: by its path or, for Iceberg, as an object."""
    if kind != "iceberg":
        return f"{name}.{kind}"
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog(
        "local", uri="sqlite:///catalog.db", warehouse=Path("warehouse").absolute().as_uri()
    )
    catalog.create_namespace_if_not_exists("n")
    return catalog.create_table_if_not_exists(f"n.{name}", pa.schema({"unused": pa.int64()}))


def version_of(kind, name="t"):
    if kind == "parquet":
        return Path(f"{name}.parquet").stat().st_ino, Path(f"{name}.parquet").stat().st_mtime_ns
    if kind == "iceberg":
        return len(table_at(kind, name).snapshots())
    module = __import__({"delta": "deltalake", "lance": "lance"}[kind])
    return (
        module.DeltaTable(f"{name}.delta").version()
        if kind == "delta"
        else module.dataset(f"{name}.lance").version
    )


def read(table, key="id"):
    return ash.scan_table(table).collect().sort(key)


def assert_same(found, expected):
    assert found.schema == expected.schema
    for name in found.columns:
        assert (name, found[name].to_list()) == (name, expected[name].to_list())


def every_kind_of_column(count=6):
    holed = pl.Series([[200, None], None, [3, 4]] * (count // 3), dtype=pl.Array(pl.UInt8, 2))
    ragged = pl.Series(
        [[[1, 2]], None, [], [[200, None], [5, 6]], [[7, 8]], [[9, 9]]] * (count // 6),
        dtype=pl.List(pl.Array(pl.UInt8, 2)),
    )
    columns = {
        f"{storage}_{dtype}_{len(shape)}": stored(
            pixels(count, shape, dtype) + np.array(128 * (dtype == "uint8"), dtype),
            storage,
            [1],
            dims="TC"[: len(shape)],
        )
        for storage in ("ours", "canonical", "packed", "array", "variable")
        for dtype in ("uint8", "int8", "uint64", "float16", "float32", "bool")
        for shape in ((3,), (2, 3))
        if (storage, dtype) != ("packed", "bool")
    }
    frame = pl.DataFrame({"id": range(count), **columns})
    x = ash.col("ours_float16_1")
    return frame.with_columns(
        holed=holed.tensor.retype(dims="C", channels="XY"),
        holed_floats=holed.tensor.cast("float32").tensor.retype(),
        ragged=ragged.tensor.retype(),
        texts=pl.Series([["a", None], None, ["'", ""]] * (count // 3)).tensor.retype(2),
        nested=pl.struct(a=ash.col("ours_uint8_2"), b=pl.col("id").cast(pl.UInt8) + 200),
        listed=ash.col("ours_uint8_2").tensor.unstack(),
        ranked=x.tensor.top_k(2, labels=list("abc")),
        kind=pl.col("id").cast(pl.String).cast(pl.Categorical),
        moment=pl.datetime(2026, 1, 1, time_unit="ms", time_zone="Asia/Tokyo"),
        span=pl.duration(days="id"),
    )


class Model:
    """Counts the real rows that it is given."""

    def __init__(self):
        self.seen = 0

    def pipeline(self, factor=1, version="1"):
        def scaled(batch):
            self.seen += len(batch)
            return batch * np.float32(factor)

        return P.predict(
            scaled, returns=ash.TensorSpec("float32", 3), version=f"{version} {factor}"
        )


def frame_of(rows):
    keys = list(rows)
    vectors = [rows[key][0] for key in keys]
    x = ash.from_numpy(
        [vector if vector is None else np.array(vector, "float32") for vector in vectors],
        spec=ash.TensorSpec("float32", 3),
    )
    return pl.DataFrame({"id": keys, "x": x, "note": [rows[key][1] for key in keys]})


def publish(kind, rows, random):
    """Write the source anew, in other files, as a compaction would."""
    frame = frame_of(rows).sample(fraction=1, shuffle=True, seed=random.randrange(99))
    if kind in ("frame", "stream"):
        return frame.lazy() if kind == "frame" else frame.to_arrow().to_reader(7)
    groups = (
        frame.with_columns(file=pl.col("id").str.len_chars() % 3)
        .sort("id")
        .partition_by("file", include_key=False, as_dict=True)
    )
    if kind != "folder":
        for position, part in enumerate(groups.values()):
            ash.write_table(
                part, table_at(kind, "source"), mode="append" if position else "overwrite"
            )
        return table_at(kind, "source")
    Path("source").mkdir(exist_ok=True)
    for position in range(3):  # Files that are the same are left alone.
        file = Path(f"source/{position}.parquet")
        if (position,) not in groups:
            file.unlink(missing_ok=True)
        elif (
            not file.exists()
            or not pl.read_parquet(file).equals(groups[position,])
            or random.random() < 0.2
        ):
            groups[position,].write_parquet(file)
    return "source"


def check_history(source, target, seed, run_count=7, compact=lambda: None):
    random, model, fresh = __import__("random").Random(seed), Model(), itertools.count(1)
    rows = {f"k'{n}\"" + "%" * (n % 3): ((n, 0, 0), "") for n in range(-20, 0)}
    before, factor, earlier_factor = {}, 1, None
    for run_number in range(run_count):
        for change in random.sample(
            [
                "insert",
                "update",
                "delete",
                "rename",
                "note",
                "model",
                "compact",
                "nothing",
                "nothing",
            ],
            2 if run_number else 0,
        ):
            key, new = random.choice(list(rows)), next(fresh)
            if change in ("insert", "update"):
                rows[key if change == "update" else f"new {new}"] = (new, 1, 2), ""
            elif change in ("delete", "rename"):
                old = rows.pop(key)
                rows |= {f"moved {new}": old} if change == "rename" else {}
            elif change == "note":
                rows[key] = rows[key][0], str(new)
            elif change == "compact":
                compact()
            factor += change == "model"
        is_same_model = factor == earlier_factor
        known = {vector for vector, _ in before.values()} if is_same_model else set()
        kept = sum(is_same_model and before.get(key) == row for key, row in rows.items())
        expected = {
            "added": len(rows.keys() - before.keys()),
            "changed": len(rows.keys() & before.keys()) - kept,
            "removed": len(before.keys() - rows.keys()),
            "kept": kept,
            "computed": sum(vector not in known for vector, _ in rows.values()),
            "nulled": [],
        }
        features = {"y": ("x", model.pipeline(factor)), "total": ("x", P.sum())}
        job = partial(ash.refresh, features=features, key="id", columns=["note"])
        version, model.seen = run_number and version_of(target), 0
        assert vars(job(publish(source, rows, random), table_at(target), dry_run=True)) == expected
        assert (model.seen, run_number and version_of(target)) == (0, version)
        assert vars(job(publish(source, rows, random), table_at(target))) == expected
        assert model.seen == expected["computed"]
        if run_number and target != "parquet":
            assert version_of(target) == version + (kept < max(len(rows), len(before)))
        x = ash.col("x").tensor
        assert_same(
            read(table_at(target)),
            frame_of(rows).select("id", "note", y=x.mul(factor), total=x.sum()).sort("id"),
        )
        before, earlier_factor = dict(rows), factor
    assert not [*Path().rglob(".*arrowshape*")]


def check_photos(target, monkeypatch):
    photo_folder("photos", 5)
    look = {"look": ("image", P.decode(on_error="null").mean(["H", "W"]))}

    def run_once():
        report = ash.refresh("photos", table_at(target), look)
        return (
            report.added,
            report.changed,
            report.removed,
            report.kept,
            report.computed,
            report.nulled,
        )

    def run_with_nothing_new():
        version = version_of(target)
        with monkeypatch.context() as patch:
            patch.setattr("arrowshape.io.readers.image_files.read_file", pytest.fail)
            assert run_once()[:3] == (0, 0, 0)
        assert version_of(target) == version

    assert run_once() == (5, 0, 0, 0, 5, [])
    run_with_nothing_new()
    version = version_of(target)
    os.utime("photos/00001.png")
    assert (run_once(), version_of(target)) == ((0, 0, 0, 5, 0, []), version)
    run_with_nothing_new()
    Path("photos/sub").mkdir()
    Path("photos/00002.png").rename("photos/sub/it's.png")
    Path("photos/00003.png").write_bytes(file_of(np.full((2, 2, 3), 7, "uint8")))
    Path("photos/bad.png").write_bytes(b"no image")
    assert run_once() == (2, 1, 1, 3, 2, ["bad.png"])
    run_with_nothing_new()
    found = dict(
        read(table_at(target), "path").select("path", ash.col("look").tensor.take("R")).rows()
    )
    assert found == {
        "00000.png": 0,
        "00001.png": 1,
        "00003.png": 7,
        "00004.png": 4,
        "bad.png": None,
        "sub/it's.png": 2,
    }
    Path("photos").rename("moved")
    assert ash.refresh("moved", table_at(target), look).kept == 6


def check_refusals(target):
    good, y = (
        pl.DataFrame({"id": [1, 2], "x": [[1, 2], [3, 4]], "note": ["a", "b"]}),
        ("x", P.retype(2)),
    )
    ash.write_table(good, table_at(target, "theirs"))
    with pytest.raises(ash.TensorError, match="not this job's"):
        ash.refresh(good, table_at(target, "theirs"), {"y": y}, key="id")
    ash.refresh(good, table_at(target), {"y": y, "z": y}, key="id", columns=["note"])
    table = table_at(target)
    version, files = version_of(target), {*Path().rglob("*")}
    for source, features, key, cause in [
        (good.with_columns(id=pl.Series([1, None])), "yz", "id", "'id' is null"),
        (good.with_columns(id=pl.Series([7, 7])), "yz", "id", "key 7 is repeated"),
        (good[:0], "yz", "id", "no rows"),
        (good, "yz", "note", "its key is"),
        (good, "y", "id", "'z', which features lacks"),
        (good, "yz", None, "Pass key"),
        (good, ["y", "z", "ID"], "id", "name is taken"),
        (good.with_columns(x=pl.Series([[1, 2], [3]])), "yz", "id", "whose key is 2 has 1 values"),
    ]:
        with pytest.raises(ash.TensorError, match=cause):
            ash.refresh(source, table, dict.fromkeys(features, y), key=key)
    assert ({*Path().rglob("*")}, version_of(target)) == (files, version)
    report = ash.refresh(
        good, table_at(target), {"y": y, "z": ("x", P.retype(2).sum()), "w": y}, key="id"
    )
    assert (report.changed, report.computed) == (2, 2)
    assert read(table_at(target)).drop("w").rows() == [(1, [1, 2], 3), (2, [3, 4], 7)]


SLOW_JOB = """
    import os, time
    from tests.io.tables import table_at
    from arrowshape.jobs.refresh import features, staging
    staging._FLUSH_SECONDS = features._PIECE_SECONDS = 0.05
    def slow(batch):
        time.sleep(0.001 * len(batch))
        print("." * len(batch), end="", flush=True)
        return batch * 2
    shift, count = map(int, sys.argv[2:])
    rows = pl.DataFrame({"id": range(count), "x": np.arange(count)[:, None] + float(shift)})
    pipeline = ash.Pipeline().predict(slow, returns=ash.TensorSpec("float64", 1), version="1")
    target = table_at(sys.argv[1])
    try:
        print(ash.refresh(rows, target, {"y": ("x", pipeline)}, key="id", max_removed=1).computed)
    except ash.TensorError as error:
        print(error)
"""


def is_whole(target, *states):
    found = read(table_at(target))["y"].explode().to_list()
    return any(found == [2 * (row + shift) for row in range(count)] for shift, count in states)


def check_kills(target):
    assert output_of(start_python(SLOW_JOB, target, 0, 10)).strip(".") == "10"
    random, scored = np.random.default_rng(0), 0
    for rows in random.integers(300, 600, 2):
        job = start_python(SLOW_JOB, target, 5000, 1500)
        job.stdout.read(rows)
        job.kill()
        scored += rows + len(job.communicate()[0])
        assert is_whole(target, (0, 10))
    left = int(output_of(start_python(SLOW_JOB, target, 5000, 1500)).strip("."))
    assert 1500 - scored <= left < 1200
    for shift, seconds in [(7000, 0.005), (8000, 0.02), (9000, 0.06)]:  # Around the commit.
        job = start_python(SLOW_JOB, target, shift, 100)
        job.stdout.read(100)
        time.sleep(seconds)
        job.kill()
        job.communicate()
        assert is_whole(target, (5000, 1500), (7000, 100), (8000, 100), (9000, 100))
    output_of(start_python(SLOW_JOB, target, 0, 10))
    assert is_whole(target, (0, 10))
    assert not [*Path().rglob(".*arrowshape*")]


def check_two_at_once(target):
    """The second commits while the first is computing the same new rows."""
    rows = pl.DataFrame({"id": range(9), "x": np.arange(9.0)[:, None]})
    others = []

    def model(batch):
        while others:
            others.pop()()
        return batch * 2

    def job(count):
        pipeline = P.predict(
            lambda batch: model(batch), returns=ash.TensorSpec("float64", 1), version="1"
        )
        return ash.refresh(rows[:count], table_at(target), {"y": ("x", pipeline)}, key="id")

    for count in (3, 6):
        others.append(partial(job, count))
        with pytest.raises(ash.TensorError, match="[Aa]nother job|appeared"):
            job(count + 1)
        assert is_whole(target, (0, count))
    job(9)
    assert is_whole(target, (0, 9))


def check_a_full_disk(target):
    code = """
        import resource, signal
        from tests.io.tables import table_at
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        rows = pl.DataFrame({"id": range(9000), "x": np.random.rand(9000, 100)})
        target = table_at(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        for job in (ash.refresh, lambda *_, **__: ash.write_table(rows, target, mode="overwrite")):
            try:
                job(rows, target, {"y": ("x", ash.Pipeline().mul(2))}, key="id")
            except (OSError, ash.TensorError) as error:
                print("refused")
    """
    output_of(start_python(SLOW_JOB, target, 0, 10))
    assert output_of(start_python(code, target)).split() == ["refused"] * 2
    assert is_whole(target, (0, 10))


def check_modes(kind):
    frame = every_kind_of_column()
    ash.write_table(frame[:3].lazy(), table_at(kind))
    with pytest.raises(ash.TensorError, match="holds rows"):
        ash.write_table(frame, table_at(kind))
    for other in (frame.with_columns(ash.col("holed").tensor.flip(0)), frame.drop("span")):
        with pytest.raises(ash.TensorError, match="one spec|has the columns"):
            ash.write_table(other, table_at(kind), mode="append")
    ash.write_table(
        frame[3:].select(reversed(frame.columns)).to_arrow().to_reader(2),
        table_at(kind),
        mode="append",
    )
    assert_same(read(table_at(kind)), frame)
    query = ash.scan_table(table_at(kind))
    assert query.filter(pl.col("id") == 2).select("holed").collect().rows() == [([3, 4],)]
    assert (query.select(pl.len()).collect().item(), len(query.head(4).collect())) == (6, 4)
    other = frame.select("id", holed=ash.col("holed").tensor.flip(0), ragged="packed_float32_1")
    ash.write_table(other, table_at(kind), mode="overwrite")
    assert_same(read(table_at(kind)), other)
    ash.write_table(other[:0], table_at(kind, "empty"))
    assert_same(read(table_at(kind, "empty")), other[:0])


def golden_job(target):
    """The job that wrote `data/tables`."""
    rows = pl.DataFrame(
        {
            "id": ["a", "b'", "c"],
            "part": [1, 1, 2],
            "x": stored(pixels(3, (2, 3)) + 128, null_rows=[1], dims="HW"),
            "note": [0.5, None, 2],
        }
    )
    features = {"flipped": ("x", P.flip("W")), "vector": ("x", P.flatten().cast("float32"))}
    x = ash.col("x").tensor
    expected = rows.select(
        "id", "part", "note", flipped=x.flip("W"), vector=x.flatten().tensor.cast("float32")
    )
    return ash.refresh(rows, target, features, key=["id", "part"], columns=["note"]), expected


def check_golden(target):
    found = read(target)
    report, expected = golden_job(target)
    assert_same(found, expected)
    assert (report.kept, report.computed) == (3, 0)

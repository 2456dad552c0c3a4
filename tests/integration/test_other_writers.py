"""Files of DuckDB and Spark read the same to them after a backfill."""

import datetime
import os
import subprocess
import sys

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import arrowshape as ash
from arrowshape.jobs.files.backfill import Backfill
from examples.spark_map_in_arrow import local_spark
from tests.helpers import ROOT, clean_environment, photo
from tests.integration.local_ray import require_loopback
from tests.jobs.files.test_sync import put

SQUARE = {"x": ash.Pipeline().retype((2, 2)).flip(0)}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("value", "is_kept"),
    [
        *(
            (literal, True)
            for literal in (
                "uuid()",
                "'{}'::json",
                "'a'::enum('a')",
                "time '01:02:03'",
                "1.5::decimal(4, 1)",
                "now()",
                "1::utinyint",
                "map {1: 2}",
                "timetz '01:02:03+00'",
                "{'a': [1]}",
                "1::hugeint",
            )
        ),
        *((literal, False) for literal in ("interval 3 day", "1::variant")),
    ],
)
def test_duckdbs_types_are_kept_or_refused_by_name(value, is_kept):
    duckdb.sql(f"copy (select [1, 2, 3, 4] x, {value} other) to 'in.parquet'")
    if not is_kept:
        with pytest.raises(ash.TensorError, match="'other'"):
            ash.transform_file("in.parquet", "out.parquet", SQUARE)
        return
    ash.transform_file("in.parquet", "out.parquet", SQUARE)
    before, after = (
        duckdb.sql(f"select typeof(other), other::text from '{name}.parquet'").fetchall()
        for name in ("in", "out")
    )
    assert after == before


@pytest.mark.parametrize("codec", ["lz4", "snappy"])
def test_spark_reads_the_output_of_a_file_that_it_wrote(tmp_path, codec):
    from pyspark.ml.linalg import Vectors

    require_loopback()
    spark = local_spark()
    rows = [([1, 2, 3, 4], datetime.datetime(9999, 12, 31), Vectors.dense(1, 2), ("a", b"\1\2"))]
    frame = spark.createDataFrame(rows, ["x", "until", "vector", "image"])
    frame.coalesce(1).write.parquet(source := str(tmp_path / "in"), compression=codec)
    job = {"x": SQUARE["x"].cast("float32"), "image._2": ash.Pipeline().retype(2).flip(0)}
    ash.transform_file(
        source,
        f"{source}.out",
        job | {"vector": ash.Pipeline().retype(2).to_packed()},
        into={"vector": "packed"},
    )
    (row,) = spark.read.parquet(f"{source}.out").collect()
    spark.stop()
    assert (row.x, row.until, row.vector, tuple(row.image)) == (
        [3, 4, 1, 2],
        *rows[0][1:3],
        ("a", [2, 1]),
    )
    assert np.frombuffer(row.packed).tolist() == [1, 2]


def test_the_spark_example():
    require_loopback()
    subprocess.run(
        [sys.executable, ROOT / "examples" / "spark_map_in_arrow.py"],
        env=clean_environment(),
        check=True,
        timeout=300,
    )


def test_every_reader_reads_the_target_at_every_step_of_a_job(tmp_path, monkeypatch):
    require_loopback()
    monkeypatch.delattr(os, "O_TMPFILE")  # As on other systems, unfinished files have names.
    spark, target, seen = local_spark(), str(tmp_path / "out"), []
    readers = (
        lambda: pl.scan_parquet(f"{target}/").select("id").collect().height,
        lambda: pyarrow.dataset.dataset(target).count_rows(),
        lambda: duckdb.sql(f"select count(*) from read_parquet('{target}/**')").fetchall()[0][0],
        lambda: spark.read.parquet(target).count(),
    )
    job = {"x": ash.Pipeline().retype(2)}
    put("raw/day=1/a.parquet", 1)
    ash.transform_file("raw", target, job)
    put("raw/day=2/a.parquet", 2, 3)
    backfill = Backfill("raw", target, job, sync=True)

    def watched(shards, finished):
        (shard,) = shards
        shard.run(lambda rows: seen.append([read() for read in readers]))

    backfill.run(engine=watched)
    seen.append([read() for read in readers])
    spark.stop()
    assert seen == [[1] * 4, [3] * 4]


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_a_hugging_face_image_stays_an_image(tmp_path, suffix):
    import datasets

    rows = datasets.Dataset.from_dict({"image": [photo(), None]}).cast_column(
        "image", datasets.Image()
    )
    rows.to_parquet(tmp_path / "in.parquet")
    shrink = ash.Pipeline().decode().resize(H=4, W=6).encode("png")
    ash.transform_file(tmp_path / "in.parquet", tmp_path / f"out.{suffix}", {"image.bytes": shrink})
    read = {"parquet": pq.read_table, "arrow": lambda path: pa.ipc.open_file(path).read_all()}
    found = datasets.Dataset(read[suffix](tmp_path / f"out.{suffix}"))
    assert found.features["image"] == datasets.Image()
    assert [row and row.size for row in found["image"]] == [(6, 4), None]

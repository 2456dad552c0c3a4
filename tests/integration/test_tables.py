"""Delta, Iceberg and Lance, with their own libraries and DuckDB as the witnesses."""

import itertools
import shutil
from functools import partial
from pathlib import Path

import deltalake
import duckdb
import lance
import mmh3
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import arrowshape as ash
from arrowshape.columns.digests import digests
from arrowshape.io.tables.opening import opened_table
from tests.helpers import DATA, fixed_lists, images, pixels, stored
from tests.io import tables
from tests.io.tables import Model, P, assert_same, read, table_at, version_of

STORES = ["delta", "iceberg", "lance"]
each_store = pytest.mark.parametrize("kind", STORES)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compact(kind):
    if kind == "delta":
        deltalake.DeltaTable("t.delta").optimize.compact()
    elif kind == "lance":
        lance.dataset("t.lance").optimize.compact_files()
    elif kind == "iceberg":
        table_at(kind).overwrite(table_at(kind).scan().to_arrow())


@each_store
@pytest.mark.parametrize(
    "check",
    [
        tables.check_modes,
        tables.check_refusals,
        tables.check_two_at_once,
        tables.check_kills,
        tables.check_a_full_disk,
    ],
)
def test_what_every_store_does(check, kind):
    check(kind)


@pytest.mark.filterwarnings("ignore:Delete operation")
@pytest.mark.parametrize(
    ("source", "target"),
    [
        *itertools.product(["folder", *STORES], STORES),
        *zip(STORES, ["parquet"] * 3, strict=True),
        ("frame", "delta"),
    ],
)
def test_a_refresh_equals_a_first_run(source, target):
    tables.check_history(source, target, len(source + target), compact=partial(compact, target))


@each_store
def test_a_folder_of_photos(kind, monkeypatch):
    tables.check_photos(kind, monkeypatch)


@each_store
def test_columns_survive_the_stores_own_writes(kind):
    frame = tables.every_kind_of_column()
    ash.write_table(frame[:3], table_at(kind))
    ash.write_table(frame[3:], table_at(kind), mode="append")
    if kind == "delta":
        table = deltalake.DeltaTable("t.delta")
        rows = pa.table(table.scan(predicate="id < 2"))
        table.delete("id = 1")
        table.merge(
            rows, "a.id = b.id", "a", "b"
        ).when_matched_update_all().when_not_matched_insert_all().execute()
        table.update({"id": "id + 10"}, predicate="id = 5")
    elif kind == "lance":
        table = lance.dataset("t.lance")
        rows = table.to_table().sort_by("id")
        table.delete("id = 1")
        table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(
            rows[:2]
        )
        table.update({"id": "id + 10"}, where="id = 5")
    else:
        table = table_at(kind)
        rows = table.scan().to_arrow().sort_by("id")
        table.delete("id = 1")
        table.upsert(rows[1:2], join_cols=["id"])
        table.overwrite(rows[5:].set_column(0, "id", pa.array([15])), overwrite_filter="id = 5")
    expected = frame.with_columns(pl.col("id").replace(5, 15))
    assert_same(read(table), expected)
    compact(kind)
    assert_same(read(table_at(kind)), expected)


@pytest.mark.parametrize("kind", [*STORES, "parquet"])
@pytest.mark.parametrize("storage", ["ours", "packed"])
def test_other_readers_see_float_vectors_as_numbers(kind, storage):
    values = np.eye(300, 8, dtype="float32") + np.arange(300, dtype="float32")[:, None]
    ash.write_table(
        pl.DataFrame({"id": range(300), "v": stored(values, storage, dims="D")}), table_at(kind)
    )
    if kind == "lance":
        dataset = lance.dataset("t.lance")
        dataset.create_index("v", "IVF_FLAT", num_partitions=1)
        assert dataset.to_table(nearest={"column": "v", "q": values[77], "k": 1})[
            "id"
        ].to_pylist() == [77]
        return
    if kind == "delta":
        assert pl.read_delta("t.delta").sort("id")["v"].to_list() == values.tolist()
    files = [str(file_path) for file_path in Path().rglob("*.parquet")]
    assert duckdb.read_parquet(files).aggregate("sum(v[1])").fetchall() == [(values[:, 0].sum(),)]


def test_delta_tables_of_other_writers():
    packed = P.to_packed().transform(
        pa.table({"id": range(4), "day": ["a b", "a b", "c/%", None], "t": images(pixels(4))}), "t"
    )
    deltalake.write_deltalake("t.delta", packed, partition_by=["day"])
    deltalake.DeltaTable("t.delta").update({"id": "id + 0"}, predicate="id = 1")
    assert_same(read("t.delta"), pl.DataFrame(packed))
    assert (
        ash.refresh(
            "t.delta", "out.parquet", {"top": ("t", P.max())}, key="id", columns=["day"]
        ).added
        == 4
    )
    deltalake.write_deltalake(
        "marked.delta",
        pa.table({"id": range(3)}),
        configuration={"delta.enableDeletionVectors": "true"},
    )
    deltalake.DeltaTable("marked.delta").delete("id = 1")
    assert read("marked.delta").rows() == [(0,), (2,)]


@each_store
def test_a_run_rewrites_only_the_files_that_hold_changed_rows(kind):
    rows = pl.DataFrame({"id": range(9), "x": np.arange(9.0)[:, None]})
    Path("days").mkdir()
    job = partial(ash.refresh, "days", features={"y": ("x", P.mul(2))}, key="id")
    for day in range(3):
        rows[3 * day :][:3].write_parquet(f"days/{day}.parquet")
        job(target=table_at(kind))
    before = [file.signature for file in opened_table(table_at(kind), "table").files(["id"])]
    rows[3:5].write_parquet("days/1.parquet")
    assert job(target=table_at(kind)).removed == 1
    after = [file.signature for file in opened_table(table_at(kind), "table").files(["id"])]
    assert (len(after), sum(file_path in before for file_path in after)) == (3, 2)


def test_a_lance_table_as_its_own_target():
    model = Model()
    values = pixels(6, (3,), "float32")
    rows = pl.DataFrame({"id": range(6), "x": stored(values), "big": ["text"] * 6})
    ash.write_table(rows[:3], "t.lance")
    ash.write_table(rows[3:5], "t.lance", mode="append")
    lance.dataset("t.lance").delete("id = 1")
    features = {"y": ("x", model.pipeline(2))}

    def run_once(**expected):
        version, model.seen = version_of("lance"), 0
        files = [
            fragment.metadata.files[0].path for fragment in lance.dataset("t.lance").get_fragments()
        ]
        dry, report = (
            ash.refresh("t.lance", lance.dataset("t.lance"), features, key="id", dry_run=is_dry)
            for is_dry in (True, False)
        )
        assert dry == report
        assert {name: count for name, count in vars(report).items() if count} == expected
        assert version_of("lance") == version + ("computed" in expected)
        dataset, found = lance.dataset("t.lance"), read("t.lance")
        dataset.validate()
        assert files == [fragment.metadata.files[0].path for fragment in dataset.get_fragments()]
        scored = model.seen
        for name, (_, pipeline) in features.items():
            assert_same(found.select(name), pipeline(found["x"]).to_frame(name))
        return scored

    assert run_once(added=4, computed=4) == 4
    run_once(kept=4)
    lance.dataset("t.lance").insert(pa.table({"id": [5], "x": fixed_lists(values[5:])}))
    assert run_once(added=1, kept=4, computed=1) == 1
    lance.dataset("t.lance").update({"x": "[1.0, 1.0, 1.0]"}, where="id = 2")
    lance.dataset("t.lance").update({"y": "[9.0, 9.0, 9.0]"}, where="id = 0")
    lance.dataset("t.lance").update({"big": "'other'"}, where="id = 3")
    assert run_once(changed=2, kept=3, computed=2) == 2
    compact("lance")
    run_once(kept=5)
    features["z"] = "x", P.top_k(1)
    assert run_once(changed=5, computed=5) == 0
    features |= {"y": ("x", model.pipeline(3)), "z": ("x", P.sum())}
    assert run_once(changed=5, computed=5) == 5
    with pytest.raises(ash.TensorError, match="no refresh wrote"):
        ash.refresh("t.lance", "t.lance", features | {"big": features["z"]}, key="id")


@each_store
def test_a_golden_table(kind):
    if kind != "iceberg":
        tables.check_golden(shutil.copytree(DATA / "tables" / f"t.{kind}", f"t.{kind}"))
        return
    from pyiceberg.catalog.sql import SqlCatalog

    shutil.copytree(DATA / "tables" / "iceberg", "iceberg")  # Its paths are relative.
    latest = max(Path("iceberg/metadata").glob("*.metadata.json"))
    catalog = SqlCatalog("local", uri="sqlite:///catalog.db")
    catalog.create_namespace("n")
    tables.check_golden(catalog.register_table("n.t", latest.as_posix()))


def test_digests_are_murmur3():
    values = [np.random.default_rng(size).bytes(size) for size in range(70)]
    found = digests([pa.array(values)], np.full((1, 2), 7, "uint64"), len(values))
    assert [digest.tobytes() for digest in found] == [mmh3.hash_bytes(value, 7) for value in values]

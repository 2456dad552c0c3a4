"""`refresh` into Delta, Iceberg and Lance, and what their own libraries see afterwards."""

import datetime as dt
import json
import shutil
import stat
from pathlib import Path

import deltalake
import lance
import numpy as np
import onnx
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from lance.arrow import bfloat16_array
from pyiceberg.transforms import DayTransform

import arrowshape as ash
from arrowshape.io.filesystem.locations import located
from arrowshape.io.tables.base import library_address
from tests.io.tables import P, read, table_at
from tests.jobs.refresh.cases import PAIR, TOTAL, EveryStore, Scaler, firsts, pairs, refresh

STORES = ["delta", "iceberg", "lance"]
each_store = pytest.mark.parametrize("kind", STORES)
DOUBLED = {"y": ("x", P.mul(2))}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class TestStores(EveryStore):
    @pytest.fixture(params=STORES)
    def kind(self, request):
        return request.param


# Models


def save_multiplier(factor):
    graph = f"""<ir_version: 9, opset_import: ["" : 18]>
        multiply (double[rows, 2] x) => (double[rows, 2] y) <double factor = {{{factor}}}>
        {{ y = Mul(x, factor) }}"""
    onnx.save(onnx.parser.parse_model(graph), "new.onnx")
    Path("new.onnx").replace("model.onnx")


def test_a_run_holds_its_model_while_the_file_is_replaced():
    def deploys(batch):
        save_multiplier(50)
        return batch

    save_multiplier(2)
    first = {"first": ("x", P.predict(deploys, returns=PAIR, version="1"))}
    features = first | {"y": ("x", P.predict("model.onnx"))}
    refresh(pairs(range(200)), "parquet", features)
    assert firsts("parquet", "y") == list(range(0, 400, 2))
    assert refresh(pairs(range(200)), "parquet", features).computed == 200
    assert firsts("parquet", "y")[-1] == 199 * 50


class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(2.0, dtype=torch.float64))

    def forward(self, batch):
        return batch * self.weight

    def encode(self, batch):
        return self(torch.tensor(batch)).detach().numpy()


@pytest.mark.parametrize("given", [lambda module: module, lambda module: module.encode])
def test_a_modules_weights_count_whatever_its_version(given):
    module = Weighted().eval()
    features = {"y": ("x", P.predict(given(module), version="1"))}
    assert [refresh(pairs([1, 2]), "parquet", features).computed for _ in range(2)] == [2, 0]
    with torch.no_grad():
        module.weight.fill_(7)
    refresh(pairs([1, 2, 3]), "parquet", features)
    assert firsts("parquet", "y") == [7, 14, 21]


def test_training_during_a_run_stops_it():
    module = Weighted().eval()

    def trains(batch):
        with torch.no_grad():
            module.weight.add_(1)
        return batch

    features = {
        "first": ("x", P.predict(trains, returns=PAIR, version="1")),
        "y": ("x", P.predict(module, version="1")),
    }
    with pytest.raises(ash.TensorError, match="changed during the job"):
        refresh(pairs(range(50)), "parquet", features)
    assert not Path("t.parquet").exists()


# Every store


@each_store
def test_a_commit_holds_its_counts_and_pipelines(kind):
    refresh(pairs([1, 2]), kind, TOTAL)
    refresh(pairs([2, 3, 4]), kind, TOTAL)
    if kind == "delta":
        (metadata,) = deltalake.DeltaTable("t.delta").history(1)
    elif kind == "lance":
        table = lance.dataset("t.lance")
        metadata = table.read_transaction(table.version).transaction_properties
    else:
        metadata = table_at(kind).current_snapshot().summary
    record = json.loads(metadata["arrowshape.refresh"])
    assert [record[count] for count in ("added", "changed", "removed", "kept")] == [2, 0, 1, 1]
    assert ash.Pipeline.from_json(json.dumps(record["features"]["total"]["pipeline"])) == P.sum()


@pytest.mark.parametrize("kind", ["delta", "lance"])
def test_a_table_lies_apart_from_its_source(kind):
    ash.write_table(pairs([1]), f"rows.{kind}")
    with pytest.raises(ash.TensorError, match="log would not know"):
        ash.refresh(f"rows.{kind}", f"rows.{kind}/t.lance", TOTAL, key="id")
    with pytest.raises(ash.TensorError, match="scan_table|refresh"):
        ash.transform_file(f"rows.{kind}", "out", {"x": P.sum()})


@pytest.mark.parametrize("kind", ["delta", "lance"])
def test_a_folder_made_for_a_table_keeps_its_mode(kind):
    Path(f"t.{kind}").mkdir(0o700)
    ash.write_table(pairs([1]), f"t.{kind}")
    assert stat.S_IMODE(Path(f"t.{kind}").stat().st_mode) == 0o700


@pytest.mark.parametrize("kind", ["delta", "lance"])
def test_a_scan_outlives_a_change_of_folder(kind, monkeypatch, tmp_path_factory):
    ash.write_table(pairs([1]), f"t.{kind}")
    query = ash.scan_table(f"t.{kind}")
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert query.collect()["id"].to_list() == [1]


def test_a_uri_reaches_the_library_whole():
    """Nothing is opened, so nothing is asked of Azure."""
    uri = "abfss://box@account.dfs.core.windows.net/t.delta"
    assert library_address(located(uri, "target")) == (uri, None)


# Delta


def test_a_delta_table_is_not_its_own_source():
    refresh(pairs([1]), "delta", {"x": ("x", P.mul(2))})
    with pytest.raises(ash.TensorError, match="Lance"):
        refresh("t.delta", "delta", {"x": ("x", P.mul(2))})


@pytest.mark.parametrize("name", ["100%25.delta", "run[2].delta"])
def test_a_path_that_deltalake_misreads_is_refused(name):
    with pytest.raises(ash.TensorError, match="deltalake"):
        ash.write_table(pairs([1]), name)


def test_deltas_change_feed_holds_just_the_changed_rows():
    refresh(pairs(range(20)), "delta", DOUBLED)
    table = deltalake.DeltaTable("t.delta")
    table.alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    refresh(pl.concat([pairs(range(1, 19)), pairs([19, 20], shift=5)]), "delta", DOUBLED)
    feed = pa.table(deltalake.DeltaTable("t.delta").load_cdf(table.version() + 1))
    assert sorted(pl.from_arrow(feed.select(["id", "_change_type"])).rows()) == [
        (0, "delete"),
        (19, "update_postimage"),
        (19, "update_preimage"),
        (20, "insert"),
    ]


def test_deltas_comments_and_constraints_outlive_a_new_feature():
    refresh(pairs([1, 2]), "delta", DOUBLED)
    deltalake.DeltaTable("t.delta").alter.set_column_metadata("y", {"comment": "twice x"})
    deltalake.DeltaTable("t.delta").alter.add_constraint({"positive": "id > 0"})
    refresh(pairs([1, 2]), "delta", DOUBLED | TOTAL)
    fields = {field.name: field for field in deltalake.DeltaTable("t.delta").schema().fields}
    assert fields["y"].metadata["comment"] == "twice x"
    with pytest.raises(ash.TensorError):
        refresh(pairs([-1, 1, 2]), "delta", DOUBLED | TOTAL)
    assert read("t.delta")["total"].to_list() == [2, 3]


def test_an_append_keeps_a_declared_delta_schema():
    fields = [pa.field("id", pa.int64(), False, {"comment": "unique"}), ("n", pa.int16())]
    declared = deltalake.DeltaTable.create("t.delta", pa.schema(fields)).schema()
    ash.write_table(pl.DataFrame({"id": [1], "n": [2]}), "t.delta", mode="append")
    assert deltalake.DeltaTable("t.delta").schema() == declared


def test_a_partitioned_delta_table_has_only_its_changed_partitions_rewritten():
    shops = ["a b", "a/b%20", "ü=1", None]
    schema = pa.schema({"id": pa.int64(), "shop": pa.string()})
    deltalake.DeltaTable.create("t.delta", schema, partition_by=["shop"])
    refresh(pairs(range(4), shop=shops), "delta", DOUBLED, columns=["shop"])
    for edited in range(4):
        before = set(deltalake.DeltaTable("t.delta").file_uris())
        shifts = np.arange(4) <= edited
        refresh(pairs(range(4), shifts * 10, shop=shops), "delta", DOUBLED, columns=["shop"])
        assert len(before - set(deltalake.DeltaTable("t.delta").file_uris())) == 1
    theirs = pl.from_arrow(pa.table(deltalake.DeltaTable("t.delta").scan(columns=["id", "shop"])))
    assert theirs.sort("id")["shop"].to_list() == shops
    assert firsts("delta", "y") == [20, 22, 24, 26]


def test_sparks_timestamps_in_a_delta_table_keep_their_year():
    rows = pa.table({"id": [1], "until": [dt.datetime(9999, 12, 31, tzinfo=dt.UTC)]})
    deltalake.write_deltalake("t.delta", rows)
    (file,) = Path("t.delta").glob("*.parquet")
    pq.write_table(rows, file, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read("t.delta")["until"].dt.year().to_list() == [9999]


# Partitions


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_filter_opens_no_other_partition(kind):
    days = [dt.datetime(2026, 1, 1, 9), dt.datetime(2026, 1, 2, 9)]
    schema = pa.schema({"id": pa.int64(), "at": pa.timestamp("us")})
    if kind == "delta":
        deltalake.DeltaTable.create("t.delta", schema, partition_by=["at"])
    else:
        with table_at(kind).update_schema() as update:
            update.union_by_name(schema).delete_column("unused")
        table_at(kind).update_spec().add_field("at", DayTransform(), "day").commit()
    refresh(pairs(range(4), at=days * 2), kind, TOTAL, columns=["at"])
    (second_day,) = Path().rglob("*=2026-01-02*")
    shutil.rmtree(second_day)
    first_day = ash.scan_table(table_at(kind)).filter(pl.col("at") < dt.datetime(2026, 1, 1, 12))
    assert sorted(first_day.collect()["total"]) == [1, 3]


# Iceberg


def test_iceberg_loses_no_null_list_within_a_struct():
    rows = pl.DataFrame({"id": [1, 2], "found": [{"boxes": [{"x": 1}]}, {"boxes": None}]})
    with table_at("iceberg").update_schema() as update:
        update.union_by_name(rows.to_arrow().schema).delete_column("unused")
    try:
        ash.write_table(rows, table_at("iceberg"), mode="append")
    except ash.TensorError:
        assert not len(read(table_at("iceberg")))
    else:
        assert read(table_at("iceberg")).rows() == rows.rows()


def test_an_iceberg_table_that_is_rolled_back_keeps_a_newer_schema():
    refresh(pairs([1]), "iceberg", DOUBLED)
    first = table_at("iceberg").current_snapshot().snapshot_id
    refresh(pairs([1]), "iceberg", {"y": ("x", P.cast("int8"))})
    table_at("iceberg").manage_snapshots().rollback_to_snapshot(first).commit()
    refresh(pairs([1]), "iceberg", DOUBLED)
    assert firsts("iceberg", "y") == [2]


# Lance


def test_lance_indexes_outlive_every_kind_of_run():
    unit = {"unit": ("x", P.cast("float32").l2_normalize())}
    refresh(pairs(range(400)), "lance", unit | TOTAL)
    lance.dataset("t.lance").create_index("unit", "IVF_FLAT", num_partitions=1)
    lance.dataset("t.lance").create_scalar_index("id", "BTREE")
    rows = pairs(range(1, 400), tag="a")
    refresh(rows, "lance", unit | TOTAL)
    refresh(rows, "lance", unit | TOTAL | DOUBLED, columns=["tag"])
    refresh(rows, "lance", unit | {"y": ("x", P.cast("int16"))}, drop=["total"])
    table = lance.dataset("t.lance")
    for name in ("unit_idx", "id_idx"):
        assert table.stats.index_stats(name)["num_unindexed_rows"] == 0
    query = {"column": "unit", "q": np.float32([0, 1]), "k": 1}
    assert table.to_table(["id"], nearest=query)["id"].to_pylist() == [1]


def test_a_lance_index_finds_the_values_that_a_run_changed():
    refresh(pairs(range(50)), "lance", TOTAL)
    lance.dataset("t.lance").create_scalar_index("total", "BTREE")
    for shifts in (np.arange(50) == 7, np.ones(50)):  # A few rows, and then a whole column.
        refresh(pairs(range(50), 100 * shifts), "lance", TOTAL)
        found = lance.dataset("t.lance").to_table(["id"], filter="total > 100")["id"]
        assert sorted(found.to_pylist()) == np.flatnonzero(shifts).tolist()


def test_a_few_edits_leave_lances_files_alone():
    refresh(pairs(range(1000)), "lance", DOUBLED)
    before = {file.path for file in lance.dataset("t.lance").get_fragments()[0].data_files()}
    refresh(pairs(range(1000), np.arange(1000) % 100 == 0), "lance", DOUBLED)
    old, new = lance.dataset("t.lance").get_fragments()
    assert {file.path for file in old.data_files()} == before
    assert (old.count_rows(), new.count_rows()) == (990, 10)


def test_a_fragment_is_emptied_as_a_feature_is_added():
    for count in (2, 4):
        refresh(pairs(range(count)), "lance", DOUBLED)
    refresh(pairs([2, 3, 9]), "lance", DOUBLED | TOTAL)
    lance.dataset("t.lance").validate()
    assert read("t.lance").select("id", "total").rows() == [(2, 3), (3, 4), (9, 10)]


def test_lance_lists_the_rows_that_changed_in_place():
    lance.write_dataset(pairs([1, 2]).to_arrow(), "t.lance", enable_stable_row_ids=True)
    refresh("t.lance", "lance", DOUBLED)
    refresh("t.lance", "lance", {"y": ("x", P.mul(5))})
    table = lance.dataset("t.lance")
    assert len(table.delta(table.version - 1).get_updated_rows().read_all()) == 2


def test_two_jobs_share_a_lance_table():
    ash.write_table(pairs([1, 2]), "t.lance")
    model = Scaler(2)
    jobs = [{"y": ("x", model.pipeline), "most": ("y", P.max())}, TOTAL]
    for features in jobs:
        refresh("t.lance", "lance", features)
    ash.write_table(pairs([3]), "t.lance", mode="append")
    assert [refresh("t.lance", "lance", features).computed for features in jobs * 2] == [1, 1, 0, 0]
    assert read("t.lance").select("most", "total").rows() == [(2, 2), (4, 3), (6, 4)]
    refresh("t.lance", "lance", {}, drop=["y", "most"])
    assert (read("t.lance").columns, sorted(model.seen)) == (["id", "x", "total"], [1, 2, 3])


def test_a_lance_branch_is_another_table():
    refresh(pairs([1]), "lance", TOTAL)
    branch = lance.dataset("t.lance").create_branch("trial")
    ash.refresh(pairs([1, 2]), branch, TOTAL, key="id")
    assert read(lance.dataset("t.lance").checkout_version(("trial", None)))["id"].len() == 2
    assert refresh(pairs([1]), "lance", TOTAL).kept == 1


def test_an_append_to_an_empty_lance_table_keeps_a_rivals_rows():
    ash.write_table(pairs([]), "t.lance")

    def rows():
        ash.write_table(pairs([2]), "t.lance", mode="append")
        yield from pairs([1]).to_arrow().to_batches()

    stream = pa.RecordBatchReader.from_batches(pairs([]).to_arrow().schema, rows())
    ash.write_table(stream, "t.lance", mode="append")
    assert read("t.lance")["id"].to_list() == [1, 2]


@pytest.mark.parametrize("name", ["a`b", "a.b"])
def test_a_name_that_lance_cannot_read_back_is_refused(name):
    ash.write_table(pairs([1]), "t.lance")
    with pytest.raises(ash.TensorError, match="Lance"):
        refresh("t.lance", "lance", {name: ("x", P.sum())})


def test_lances_blobs_and_bfloat16_are_read():
    halves = pa.FixedSizeListArray.from_arrays(bfloat16_array([0.5, 3.0]), 2)
    schema = pa.schema([("id", pa.int64()), lance.blob_field("file"), ("half", halves.type)])
    rows = pa.table([[1], lance.blob_array([b"\x00data"]), halves], schema=schema)
    lance.write_dataset(rows, "t.lance", data_storage_version="2.2")
    assert read("t.lance").rows() == [(1, b"\x00data", [0.5, 3.0])]

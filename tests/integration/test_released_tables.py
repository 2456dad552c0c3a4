"""Tables that an earlier release refreshed open whole, and no value is computed again."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from pyiceberg.catalog.sql import SqlCatalog

import arrowshape as ash
from tests import released_tables
from tests.helpers import DATA
from tests.released_tables import FEATURES, expected_features, source_rows


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_tables(tmp_path, monkeypatch):
    shutil.copytree(DATA / "refreshed", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)  # The Iceberg table's paths are relative.
    released_tables.MODEL_ROWS.clear()


def released(kind):
    if kind != "iceberg":
        return f"t.{kind}"
    catalog = SqlCatalog("local", uri="sqlite:///catalog.db")
    catalog.create_namespace("n")
    latest = max(Path("iceberg/metadata").glob("*.metadata.json"))
    return catalog.register_table("n.t", latest.as_posix())


def assert_holds(table, source):
    found = ash.scan_table(table).collect().sort("id")
    assert found.select("id", *FEATURES).rows() == expected_features(source)
    assert found["note"].to_list() == source["note"].to_list()
    assert ash.spec_of(found["bytes"]) == ash.TensorSpec("uint8", (1, 3), "HW")


@pytest.mark.parametrize("kind", ["parquet", "delta", "iceberg", "lance"])
def test_a_target_keeps_its_values(kind):
    table, source = released(kind), source_rows(2)
    assert_holds(table, source)
    for _ in range(2):
        report = ash.refresh(source, table, FEATURES, key="id", columns=["note"])
        assert (report.kept, report.computed, released_tables.MODEL_ROWS) == (8, 0, [])
        assert_holds(table, source)


@pytest.mark.parametrize("kind", ["parquet", "delta", "iceberg", "lance"])
def test_a_target_computes_only_what_has_changed_since(kind):
    table = released(kind)
    source = source_rows(1).with_columns(pl.col("id").replace(7, 70))
    report = ash.refresh(source, table, FEATURES, key="id", columns=["note"])
    assert (report.added, report.changed, report.removed, report.computed) == (2, 2, 2, 2)
    assert_holds(table, source)


def test_a_lance_table_that_is_its_own_target_keeps_its_values():
    assert_holds("own.lance", source_rows(2))
    for _ in range(2):
        report = ash.refresh("own.lance", "own.lance", FEATURES, key="id")
        assert (report.kept, report.computed, released_tables.MODEL_ROWS) == (8, 0, [])
        assert_holds("own.lance", source_rows(2))

"""`refresh` into Parquet, and what it makes of a source's files."""

import datetime as dt
import json
import shutil
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowshape as ash
from arrowshape.cli import main
from tests.helpers import DATA, photo_folder
from tests.io.tables import P, read
from tests.jobs.refresh.cases import COLOUR, TOTAL, EveryStore, pairs


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class TestParquet(EveryStore):
    @pytest.fixture
    def kind(self):
        return "parquet"


def test_a_later_file_of_another_type_is_never_narrowed():
    pairs([1], n=pl.Series([1], dtype=pl.Float32)).write_parquet("rows/1.parquet", mkdir=True)
    pairs([2], n=0.5).write_parquet("rows/2.parquet")
    ash.refresh("rows", "t.parquet", TOTAL, key="id", columns=["n"])
    pairs([3], n=0.1).write_parquet("rows/3.parquet")
    with pytest.raises(ash.TensorError, match="3.parquet.*'n'"):
        ash.refresh("rows", "t.parquet", TOTAL, key="id", columns=["n"])
    assert read("t.parquet")["n"].to_list() == [1, 0.5]


def test_folder_names_are_columns():
    for day, shop in [(1, "a%2Fb"), (2, "007"), (2, "__HIVE_DEFAULT_PARTITION__")]:
        pairs([len(shop)]).write_parquet(f"rows/day={day}/shop={shop}/0.parquet", mkdir=True)
    ash.refresh("rows", "t.parquet", TOTAL, key=["id", "day"], columns=["shop"])
    expected = pl.read_parquet("rows", hive_partitioning=True).select("id", "day", "shop")
    assert read("t.parquet").drop("total").rows() == expected.sort("id").rows()


def test_timestamps_as_spark_writes_them_keep_their_year():
    last_day = dt.datetime(9999, 12, 31)
    rows = pairs([1], until=last_day).to_arrow()
    pq.write_table(rows, "rows.parquet", use_deprecated_int96_timestamps=True)
    ash.refresh("rows.parquet", "t.parquet", TOTAL, key="id", columns=["until"])
    for table in ("rows.parquet", "t.parquet"):
        assert read(table)["until"].to_list() == [last_day]


def photos_and_their_table():
    ash.scan_images("photos/a").sink_parquet("a.parquet")
    return ["photos/b", "a.parquet"]


def a_sample_among_the_photos():
    ash.scan_images("photos").head(1).sink_parquet("photos/sample.parquet")
    return "photos"


def an_emptied_folder():
    shutil.rmtree("photos/b")
    Path("photos/b").mkdir()
    return ["photos/a", "photos/b"]


def a_dangling_link():
    shutil.rmtree("photos/b")
    Path("photos/b").symlink_to(Path("unmounted").absolute())
    return "photos/**/*.png"


@pytest.mark.parametrize(
    "source",
    [photos_and_their_table, a_sample_among_the_photos, an_emptied_folder, a_dangling_link],
)
def test_a_doubtful_source_is_refused_by_every_job(source):
    Path("photos").mkdir()
    photo_folder("photos/a", 2)
    photo_folder("photos/b", 2)
    ash.refresh("photos", "t.parquet", COLOUR)
    given, pipelines = source(), dict(COLOUR.values())
    with pytest.raises(ash.TensorError) as by_refresh:
        ash.refresh(given, "t.parquet", COLOUR, key="path")
    with pytest.raises(ash.TensorError) as by_file_job:
        ash.transform_file(given, "out.parquet", pipelines)
    assert str(by_refresh.value).replace(f"{Path.cwd()}/", "") == str(by_file_job.value)
    assert len(read("t.parquet", "path")) == 4


def test_an_empty_folder_among_folders_of_tables_is_refused():
    pairs([1]).write_parquet("a/rows.parquet", mkdir=True)
    Path("b").mkdir()
    with pytest.raises(ash.TensorError, match="b"):
        ash.refresh(["a", "b"], "t.parquet", TOTAL, key="id")


def test_a_target_among_the_sources_files_is_refused():
    pairs([1]).write_parquet("rows/1.parquet", mkdir=True)
    for target in ("rows/t.parquet", "rows/1.parquet"):
        with pytest.raises(ash.TensorError, match="source"):
            ash.refresh("rows", target, TOTAL, key="id")


def test_a_commit_says_what_it_did():
    ash.refresh(pairs([1, 2]), "t.parquet", TOTAL, key="id")
    record = json.loads(pq.read_metadata("t.parquet").metadata[b"arrowshape.refresh"])
    assert record["added"] == 2
    assert ash.Pipeline.from_json(json.dumps(record["features"]["total"]["pipeline"])) == P.sum()


def write_files(count):
    for number in range(count):
        pairs([number]).write_parquet(f"rows/{number}.parquet", mkdir=True)


def test_a_sync_that_removes_most_outputs_must_be_meant(capsys):
    write_files(24)
    ash.transform_file("rows", "out", {"x": P.sum()})
    shutil.rmtree("rows")
    write_files(11)
    with pytest.raises(ash.TensorError, match="13 of the 24.*max_removed"):
        ash.transform_file("rows", "out", {"x": P.sum()}, sync=True)
    Path("sum.json").write_text(P.sum().to_json())
    command = ["apply", "rows", "out", "--column", "x", "--pipeline", "sum.json", "--sync"]
    assert main(command) == main([*command, "--dry-run"]) == 1
    assert "--max-removed" in capsys.readouterr().err
    assert len([*Path("out").iterdir()]) == 24
    assert main([*command, "--max-removed", "0.6"]) == 0
    assert len([*Path("out").iterdir()]) == 11


def test_files_that_a_sync_finds_under_new_names_have_only_moved():
    write_files(12)
    ash.transform_file("rows", "out", {"x": P.sum()})
    for file in [*Path("rows").iterdir()]:
        file.rename(file.with_stem(f"new-{file.stem}"))
    ash.transform_file("rows", "out", {"x": P.sum()}, sync=True)
    assert {file.name[:4] for file in Path("out").iterdir()} == {"new-"}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_sync_leaves_the_tables_of_every_release():
    write_files(1)
    ash.transform_file("rows", "out", {"x": P.sum()}, sync=True)
    ash.refresh(pairs([7]), "out/new.parquet", TOTAL, key="id")
    shutil.copy(DATA / "tables" / "t.parquet", "out/old.parquet")
    ash.transform_file("rows", "out", {"x": P.sum()}, sync=True, max_removed=1)
    assert {file.stem for file in Path("out").iterdir()} == {"0", "new", "old"}


def test_nulls_of_no_type_meet_a_later_type():
    pairs([1], note=None).write_parquet("rows/1.parquet", mkdir=True)
    pq.write_table(pairs([2]).to_arrow().append_column("note", pa.array(["a"])), "rows/2.parquet")
    ash.refresh("rows", "t.parquet", TOTAL, key="id", columns=["note"])
    assert read("t.parquet")["note"].to_list() == [None, "a"]

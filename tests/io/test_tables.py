"""`write_table`, `scan_table` and `refresh`, on one Parquet file."""

import shutil
import sys
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowshape as ash
from arrowshape.cli import main
from arrowshape.columns.digest_index import DigestIndex
from arrowshape.columns.digests import digests
from arrowshape.io.filesystem.locations import Location
from tests.helpers import DATA, photo_folder, posix
from tests.io import tables
from tests.io.tables import P, read


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "check", [tables.check_modes, tables.check_refusals, tables.check_two_at_once]
)
def test_what_every_store_does(check):
    check("parquet")


@posix
@pytest.mark.parametrize("check", [tables.check_kills, tables.check_a_full_disk])
def test_kills_and_a_full_disk_leave_the_old_table_or_the_new(check):
    check("parquet")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("source", ["frame", "stream", "folder", "parquet"])
def test_a_refresh_equals_a_first_run(source, seed):
    tables.check_history(source, "parquet", seed, 10)


@pytest.mark.skipif(sys.platform != "linux", reason="a touch is remembered in a file's attribute")
def test_a_folder_of_photos(monkeypatch):
    tables.check_photos("parquet", monkeypatch)


def test_a_golden_table():
    tables.check_golden(shutil.copy(DATA / "tables" / "t.parquet", "."))


def test_only_files_that_changed_are_read(monkeypatch):
    Path("days").mkdir()
    job = partial(ash.refresh, "days", "t.parquet", {"y": ("x", P.sum())}, key="id")
    opened, open_file = [], Location.open
    monkeypatch.setattr(
        Location,
        "open",
        lambda self, **options: opened.append(self.name) or open_file(self, **options),
    )
    for day in range(4):
        pl.DataFrame({"id": [day], "x": np.ones((1, 2))}).write_parquet(f"days/{day}.parquet")
        opened.clear()
        assert job().added == 1
    assert not {"1.parquet", "2.parquet"} & set(opened)
    pl.DataFrame({"id": [1], "x": np.ones((1, 2))}).write_parquet("days/4.parquet")
    with pytest.raises(ash.TensorError, match="key 1 is repeated"):
        job()
    pl.DataFrame({"id": [9], "x": np.ones((1, 3))}).write_parquet("days/4.parquet")
    with pytest.raises(ash.TensorError, match="one spec"):
        job()


def test_rows_that_someone_edited_in_the_target_are_put_right():
    pl.DataFrame({"id": range(4), "x": np.ones((4, 2)).cumsum(0)}).write_parquet("source.parquet")
    job = partial(ash.refresh, "source.parquet", "t.parquet", {"y": ("x", P.sum())}, key="id")
    job()
    table = pq.read_table("t.parquet").take([0, 1, 2, 2])
    pq.write_table(table.set_column(1, "y", pa.array([2.0, -1, 6, 6])), "t.parquet")
    report = job()
    assert (report.added, report.changed, report.removed, report.computed) == (1, 1, 1, 2)
    assert read("t.parquet")["y"].to_list() == [2, 4, 6, 8]


def test_a_model_in_memory_is_new_each_time_unless_it_has_a_version():
    rows = pl.DataFrame({"id": [1], "a": [1.0], "b": np.ones((1, 2))})
    rows.write_parquet("in.parquet")
    for version, computed in [(None, 1), (None, 1), ("1", 1), ("1", 0), ("2", 1)]:
        both = P.predict(lambda a, b: a + b.sum(1), version=version)
        assert (
            ash.refresh(rows, "t.parquet", {"y": (["a", "b"], both)}, key="id").computed == computed
        )
        one = {"b": P.predict(lambda b: b, version=version)}
        assert (
            len(ash.transform_file("in.parquet", "out.parquet", one, sync=True).written) == computed
        )


def test_shards_globs_and_arrays_have_paths_within_their_folder():
    photo_folder("photos", 2)
    with tarfile.open("photos/0.tar", "w") as shard:
        shard.add("photos/00001.png", "a.png")
    size = {"size": ("image", P.decode().size("H"))}
    for source, paths in [
        ("photos", ["0.tar/a.png", "00000.png", "00001.png"]),
        ("photos/*.tar", ["0.tar/a.png"]),
        (["photos/00000.png", "photos/0.tar"], ["0.tar/a.png", "00000.png"]),
    ]:
        ash.refresh(source, "photos/t.parquet", size)
        assert read("photos/t.parquet", "path").rows() == [(path, 32) for path in paths]
    Path("scans").mkdir()
    for position in (1, 2, 3):
        np.save(f"scans/{position}.npy", np.full((2, 2), position))
        assert ash.refresh("scans", "t.parquet", {"top": ("volume", P.max())}).computed == 1
    assert read("t.parquet", "path").rows() == [("1.npy", 1), ("2.npy", 2), ("3.npy", 3)]


@posix
def test_the_target_is_no_more_open_than_its_source():
    photo_folder("photos", 1)
    Path("photos/00000.png").chmod(0o600)
    ash.refresh("photos", "t.parquet", {"pixels": ("image", P.decode())})
    assert Path("t.parquet").stat().st_mode & 0o077 == 0


def test_the_command(capsys):
    photo_folder("photos", 3)
    command = ["refresh", "photos", "t.parquet", "--decode", "--resize", "2x2", "--into", "small"]
    assert main([*command, "--dry-run"]) == 0
    assert "would be: 3 added" in capsys.readouterr().out
    assert not Path("t.parquet").exists()
    assert main(command) == main(command) == 0
    assert "0 added, 0 changed, 0 removed, 3 kept, 0 computed" in capsys.readouterr().out
    assert read("t.parquet", "path")["small"].tensor.to_numpy()[2, 0, 0].tolist() == [2, 0, 200]


def test_digests_go_by_values_alone():
    def of(column):
        return [
            digest.tobytes()
            for digest in digests([column], np.zeros((1, 2), "uint64"), len(column))
        ]

    values = [[1, 2], None, [], [1, None], [1, 0], [None], [0], [1, 2]]
    whole = of(pa.array(values, pa.list_(pa.int8())))
    assert (len(set(whole)), whole[0]) == (7, whole[-1])
    assert of(pa.chunked_array([values[:3], values[3:]], pa.large_list(pa.int8()))[1:]) == whole[1:]
    assert of(pa.array([[1, 2], None], pa.list_(pa.int8(), 2))) == whole[:2]
    texts = pa.array(["", None, "a" * 40])
    assert of(texts) == of(texts.cast(pa.string_view())) == of(texts.dictionary_encode())
    nested = pa.array(
        [{"a": ["x", "y"]}, {"a": ["xy"]}, {"a": ["x", "y", ""]}, {"a": None}, {"a": []}]
    )
    assert len({*of(nested)}) == 5
    same_start = np.array([[5, 1], [5, 2], [5, 3], [4, 9]], "uint64")
    assert DigestIndex(same_start[:3]).find(same_start[::-1]).tolist() == [-1, 2, 1, 0]


def test_a_key_that_an_unchanged_file_already_has_is_refused():
    Path("days").mkdir()
    job = partial(ash.refresh, "days", "t.parquet", {"y": ("x", P.sum())}, key="id")
    for day, ids in enumerate([[1, 2], [3, 2]]):
        pl.DataFrame({"id": ids, "x": np.ones((2, 2))}).write_parquet(f"days/{day}.parquet")
        if not day:
            assert job().added == 2
    with pytest.raises(ash.TensorError, match="key 2 is repeated"):
        job()


def test_the_index_tells_apart_digests_that_start_alike():
    held = np.array([[8, 1], [9, 1], [8, 2], [1 << 63, 0], [8, 2]], "uint64")
    wanted = np.array([[8, 2], [9, 2], [1 << 63, 0], [9, 1], [2**64 - 1, 0]], "uint64")
    assert DigestIndex(held).find(wanted).tolist() == [2, -1, 3, 1, -1]

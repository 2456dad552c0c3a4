"""A folder job that runs again and again."""

import os
import shutil
import sys
import threading
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import LocalFileSystem

import arrowshape as ash
from arrowshape.cli import main
from tests.helpers import file_of, peak_megabytes, photo, photo_folder, posix
from tests.jobs.files import sync_histories
from tests.jobs.files.test_transform_file import listing

DOUBLE = sync_histories.pipelines(2)
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of bytes read")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, *ids, **others):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    columns = {"id": ids, "x": [[float(row_id), 1.0] for row_id in ids]} | others
    pq.write_table(pa.table(columns), name, compression="none")


def sync(pipelines=DOUBLE, **options):
    return ash.transform_file("raw", "out", pipelines, sync=True, **options)


def names(paths):
    return [Path(path).relative_to(Path.cwd()).as_posix() for path in paths]


def firsts():
    return sorted(row[0] for row in pl.read_parquet("out/")["x"])


@pytest.mark.parametrize("seed", range(3))
def test_random_histories(tmp_path, seed):
    store = sync_histories.Store(LocalFileSystem(), tmp_path.as_posix(), seed)
    for _ in range(12):
        store.live_a_day()
        sync(sync_histories.pipelines(store.scale))
        store.check_synced()


@posix
@pytest.mark.parametrize("seed", range(2))
def test_random_histories_with_kills(tmp_path, seed):
    store = sync_histories.Store(LocalFileSystem(), str(tmp_path), seed)
    with sync_histories.killable_jobs(str(tmp_path / "raw"), str(tmp_path / "out")) as run:
        assert sync_histories.live(store, run, 40) >= 8


def test_the_report_and_the_dry_run(capsys):
    for position, name in enumerate(["kept", "restated", "day=1/gone"]):
        put(f"raw/{name}.parquet", position)
    line = ["apply", "raw", "out", "--column", "x", "--retype", "2", "--sync"]
    assert main(line) == 0
    shutil.rmtree("raw/day=1")
    put("raw/restated.parquet", 3, 4)
    put("raw/new.parquet", 5)
    before, _ = listing(Path("out")), capsys.readouterr()
    assert main([*line, "--dry-run"]) == 0
    said = [line.split(" ", 1) for line in capsys.readouterr().out.splitlines()]
    listed = [(words[0], *names(words[1:])) for words in said if words[0] in ("write", "remove")]
    assert listed == [
        ("write", "out/new.parquet"),
        ("write", "out/restated.parquet"),
        ("remove", "out/day=1/gone.parquet"),
    ]
    assert listing(Path("out")) == before
    report = sync({"x": ash.Pipeline().retype(2)})
    assert list(map(names, (report.written, report.kept, report.removed))) == [
        ["out/new.parquet", "out/restated.parquet"],
        ["out/kept.parquet"],
        ["out/day=1/gone.parquet"],
    ]
    assert (report.rows, report.nulled, firsts()) == (3, 0, [0, 3, 4, 5])
    assert not Path("out/day=1").exists()


def test_without_sync_nothing_is_replaced_or_removed():
    put("raw/a.parquet", 1)
    put("raw/b.parquet", 2)
    sync()
    Path("raw/a.parquet").unlink()
    put("raw/compacted.parquet", 1)
    for overwrite in (False, True):
        with pytest.raises(ash.TensorError, match=r"a\.parquet.*sync"):
            ash.transform_file("raw", "out", DOUBLE, overwrite=overwrite)
    Path("raw/compacted.parquet").rename("raw/a.parquet")
    put("raw/b.parquet", 3)
    with pytest.raises(ash.TensorError, match="sync or overwrite"):
        ash.transform_file("raw", "out", DOUBLE)
    assert firsts() == [2, 4]


def test_a_file_without_a_receipt_is_never_touched():
    put("raw/a.parquet", 1)
    put("out/theirs.parquet", 7)
    with pytest.warns(UserWarning, match="theirs.parquet"):
        sync()
    put("raw/theirs.parquet", 2)
    for overwrite in (False, True):
        with pytest.raises(ash.TensorError, match="has no receipt"):
            sync(overwrite=overwrite)
    assert pq.read_table("out/theirs.parquet")["id"].to_pylist() == [7]


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda _: Path("raw/a.parquet").unlink()])
def test_a_source_that_is_empty_or_not_mounted_removes_nothing(lose):
    put("raw/a.parquet", 1)
    sync()
    lose("raw")
    with pytest.raises(ash.TensorError):
        sync()
    assert firsts() == [2]


def test_a_bad_run_removes_nothing():
    put("raw/a.parquet", 1)
    sync()
    Path("raw/a.parquet").unlink()
    put("raw/b.parquet", 1, 2, x=[[1.0, 1.0], [1.0]])
    with pytest.raises(ash.TensorError, match=r"b\.parquet"):
        sync()
    assert firsts() == [2]


def test_a_file_becomes_a_folder_of_its_name_and_back():
    put("raw/a.parquet", 1)
    sync()
    Path("raw/a.parquet").unlink()
    put("raw/a.parquet/part-0.parquet", 2)  # As Spark writes it.
    assert (names(sync().removed), firsts()) == (["out/a.parquet"], [4])
    shutil.rmtree("raw/a.parquet")
    put("raw/a.parquet", 3)
    assert (names(sync().written), firsts()) == (["out/a.parquet"], [6])


def test_a_change_that_keeps_the_size_and_the_time_is_seen():
    def write(value):
        rows = np.ones((2000, 2), "float32")
        rows[1000] = value  # Far from both ends.
        np.save("raw/a.npy", rows)
        os.utime("raw/a.npy", (10**9, 10**9))

    Path("raw").mkdir()
    for value in (5, 6, 7):
        write(value)
        sync()
        assert firsts()[-1] == 2 * value


@linux
def test_a_run_with_nothing_new_reads_next_to_nothing():
    def share_read():
        before = int(Path("/proc/self/io").read_text().split()[1])
        assert sync().written == []
        read = int(Path("/proc/self/io").read_text().split()[1]) - before
        return read / sum(file.stat().st_size for file in Path("raw").iterdir())

    for day in range(3):
        put(f"raw/{day}.parquet", 1, other=[np.random.default_rng(day).bytes(3_000_000)])
    sync()
    assert share_read() < 0.05
    shutil.move("raw", "restored")
    shutil.copytree("restored", "raw")
    assert share_read() >= 1  # Only their contents can validate copies.
    try:
        os.setxattr("raw", "user.test", b"")
    except OSError:
        pytest.skip("this disk keeps no attributes")
    assert share_read() < 0.05


def test_readers_see_only_whole_files_while_a_job_runs():
    inside, finish = threading.Event(), threading.Event()

    def model(batch):
        if batch[-1, 0] == 7:
            inside.set()
            finish.wait(60)
        return batch

    put("out/day=1/a.parquet", 1)
    put("raw/day=2/a.parquet", 7)
    scoring = {"x": ash.Pipeline().retype(2).predict(model, returns=ash.TensorSpec("float64", 2))}
    job = threading.Thread(target=ash.transform_file, args=("raw", "out", scoring))
    job.start()
    try:
        assert inside.wait(60)
        assert pl.read_parquet("out/")["id"].to_list() == [1]
        assert pyarrow.dataset.dataset("out").count_rows() == 1
    finally:
        finish.set()
        job.join()
    assert pyarrow.dataset.dataset("out").count_rows() == 2


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"columns": []}, ["x"]),
        ({"columns": ["note"]}, ["x", "note"]),
        ({"columns": ["id"], "into": {"x": "y"}}, ["id", "y"]),
        ({"columns": ["x"], "into": {"x": "y"}}, ["x", "y"]),
    ],
)
def test_columns_chooses_what_is_carried(suffix, options, expected):
    frame = pl.DataFrame({"id": [1], "x": [[3.0, 1.0]], "note": ["a"]})
    (frame.write_parquet if suffix == "parquet" else frame.write_ipc)(f"in.{suffix}")
    ash.transform_file(f"in.{suffix}", "out.parquet", DOUBLE, **options)
    result = pq.read_table("out.parquet")
    assert result.column_names == expected
    assert result["y" if "into" in options else "x"].to_pylist() == [[6, 2]]


def test_other_columns_are_another_job():
    put("raw/a.parquet", 1)
    sync()
    assert len(sync(columns=[]).written) == 1
    for columns, message in (("id", "list of names"), (["idd"], "'id'")):
        with pytest.raises(ash.TensorError, match=message):
            sync(columns=columns)


def test_bad_pictures_are_counted(capsys):
    files = [file_of(photo()), b"not an image", None]
    put("raw/a.parquet", 1, 2, 3, image=files, other=files)
    line = "apply raw out --decode --on-error null --resize 4x4 --keep id"
    assert main([*line.split(), "--column", "image", "--column", "other"]) == 0
    assert "3 rows written, 1 of them nulled" in capsys.readouterr().out
    result = pq.read_table("out/a.parquet")
    assert {name: result[name].null_count for name in result.column_names} == {
        "id": 0,
        "image": 2,
        "other": 2,
    }


def test_a_folder_of_pictures_is_followed_too():
    photo_folder("photos", 3)
    job = ("photos", "small.parquet", {"image": ash.Pipeline().decode()})
    assert [ash.transform_file(*job, sync=True).rows for _ in range(2)] == [3, 0]
    Path("photos/00001.png").unlink()
    assert ash.transform_file(*job, sync=True).rows == 2


@pytest.mark.parametrize("nothing", [pa.nulls(1), pa.array([None], pa.list_(pa.null()))])
def test_a_shard_of_nulls_takes_the_others_type(nothing):
    put("raw/a.parquet", 1, x=nothing)
    put("raw/b.parquet", 2)
    sync()
    assert pl.read_parquet("out/")["x"].to_list() == [None, [4, 2]]


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_versions/1.manifest", "Lance"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_is_no_folder_of_files(log, name):
    put("lake/t/data/day=1/a.parquet", 1)
    put("raw/a.parquet", 1)
    Path("lake/t", log).parent.mkdir()
    Path("lake/t", log).touch()
    for job in (
        ("lake/t", "out"),
        ("lake/t/data/day=1", "out"),
        ("lake", "out"),
        ("raw", "lake/t"),
    ):
        with pytest.raises(ash.TensorError, match=name):
            ash.transform_file(*job, DOUBLE)


def test_outputs_that_one_disk_would_merge_are_reported():
    put("raw/A.parquet", 1)
    np.save("raw/a.npy", np.ones((1, 2)))
    ignores_case = Path("RAW").exists()
    expected = (pytest.raises, ash.TensorError) if ignores_case else (pytest.warns, UserWarning)
    with expected[0](expected[1], match="case"):
        sync()


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (np.array([b"ab\0cd", b"\0abcd"]), [b"ab\0cd", b"\0abcd"]),
        (np.array(["a\0é", "b"]), ["a\0é", "b"]),
        (np.array([1, 2], "m8[15s]"), [timedelta(seconds=15), timedelta(seconds=30)]),
        (np.array([1, 2], "m8[h]"), [timedelta(hours=1), timedelta(hours=2)]),
    ],
)
def test_the_other_arrays_of_an_npz_keep_their_values(stored, expected):
    np.savez("a.npz", x=np.ones((2, 2)), other=stored)
    ash.transform_file("a.npz", "a.parquet", DOUBLE)
    assert pq.read_table("a.parquet")["other"].to_pylist() == expected


def test_inspect_names_a_shard_that_lacks_the_column(capsys):
    put("raw/a.parquet", 1)
    sync()
    pq.write_table(pa.table({"id": [1]}), "out/b.parquet")
    for path in ("out", "out/*.parquet"):
        assert main(["inspect", path]) == 0
        assert "b.parquet" in capsys.readouterr().out


def test_reducing_an_ipc_file_does_not_hold_it_whole():
    batch = pa.record_batch({"id": range(16), "x": ash.from_numpy(np.ones((16, 1 << 17), "u1"))})
    with pa.ipc.new_file("a.arrow", batch.schema) as writer:
        for _ in range(200):
            writer.write_batch(batch)
    job = 'ash.transform_file("a.arrow", "b.parquet", {"x": ash.Pipeline().max()})'
    assert peak_megabytes(job) < 250

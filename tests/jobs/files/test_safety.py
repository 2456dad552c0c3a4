"""File jobs that could lose, double or expose data."""

import os
import shutil
import stat
import traceback
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import arrowshape as ash
from arrowshape.cli import main
from tests.helpers import photo_folder, posix, rows_of

DOUBLE = {"x": ash.Pipeline().mul(2)}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(path, *ids):
    pl.DataFrame({"id": ids, "x": np.ones((len(ids), 2))}).write_parquet(path, mkdir=True)


def sync(job=DOUBLE):
    return ash.transform_file("raw", "out", job, sync=True)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@posix
@pytest.mark.filterwarnings("ignore:The target holds data")
@pytest.mark.parametrize("place", ["out/day=1", "elsewhere"])
@pytest.mark.parametrize("links_a_file", [False, True])
def test_sync_removes_nothing_through_a_link(place, links_a_file):
    put("raw/day=1/a.parquet", 1)
    sync()
    shutil.copytree("out/day=1", "elsewhere")
    link = Path("out/latest.parquet" if links_a_file else "out/latest")
    link.symlink_to(Path(place, "a.parquet" * links_a_file).absolute())
    assert sync().removed == []
    assert link.exists()
    assert Path(place, "a.parquet").exists()


def test_sync_removes_nothing_where_it_would_not_write():
    put("raw/a.parquet", 1)
    sync()
    Path("out/_archive").mkdir()
    shutil.copy("out/a.parquet", "out/_archive/old.parquet")
    assert sync().removed == []


@posix
def test_a_dangling_link_stops_jobs_and_scans():
    put("raw/a.parquet", 1)
    put("disk/b.parquet", 2)
    Path("raw/old").symlink_to(Path("disk").absolute())
    sync()
    Path("disk").rename("away")
    for work in (sync, lambda: ash.scan_images("raw")):
        with pytest.raises(ash.TensorError, match="old leads nowhere"):
            work()
    assert Path("out/old/b.parquet").exists()


@pytest.mark.filterwarnings("ignore:Left behind")
def test_an_emptied_file_without_a_suffix_keeps_its_output():
    put("raw/000000_0", 1)
    put("raw/000001_0", 2)
    sync()
    Path("raw/000001_0").write_bytes(b"")
    with pytest.raises(ash.TensorError, match="000001_0 is empty"):
        sync()
    assert Path("out/000001_0").exists()


def test_a_job_whose_file_was_swept_fails(monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    put("raw/a.parquet", 1)

    def sweeping(batch):
        for file in Path().rglob(".arrowshape-*") if os.name == "posix" else ():
            file.unlink()
        return batch

    job = {"x": ash.Pipeline().predict(sweeping, returns=ash.TensorSpec("float64", 2))}
    with (
        pytest.raises(ash.TensorError, match="Another job") if os.name == "posix" else nullcontext()
    ):
        sync(job)


def test_a_streaming_sink_is_refused():
    put("raw/part-0-failed.parquet", 1)
    Path("raw/_spark_metadata").mkdir()
    Path("raw/_spark_metadata/0").write_text("v1\n")
    with pytest.raises(ash.TensorError, match="Spark streaming"):
        sync()


@pytest.mark.filterwarnings("ignore:Left behind")
@pytest.mark.parametrize("suffix", ["._COPYING_", ".tmp", ".6eF5b5da", "_.gstmp", ".x1.partial"])
def test_a_copy_in_flight_is_no_source(suffix):
    put("raw/a.parquet", 1)
    put("raw/b.parquet.gzip", 2)
    put(f"raw/a.parquet{suffix}", 1)
    assert sync().rows == 2


@posix
@pytest.mark.parametrize("has_unnamed_files", [False, True])
def test_an_output_is_no_more_open_than_its_source(monkeypatch, has_unnamed_files):
    if not has_unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    modes = {
        "open.parquet": 0o644,
        "team.parquet": 0o640,
        "own.parquet": 0o400,
        "hid/a.parquet": 0o644,
    }
    earlier = os.umask(0o022)
    try:
        for name, permissions in modes.items():
            put(f"raw/{name}", 1)
            Path("raw", name).chmod(permissions)
        Path("raw/hid").chmod(0o700)
        sync()
    finally:
        os.umask(earlier)
    assert [mode(f"out/{name}") for name in modes] == [0o644, 0o640, 0o600, 0o600]
    Path("raw/open.parquet").chmod(0o600)
    assert sync().written == []
    assert mode("out/open.parquet") == 0o600


@pytest.mark.parametrize("flag", ["overwrite", "sync", "progress"])
def test_a_word_is_no_flag(flag):
    put("raw/a.parquet", 1)
    with pytest.raises(ash.TensorError, match=f"{flag} must be true or false"):
        ash.transform_file("raw", "out", DOUBLE, **{flag: "false"})


def test_show_does_not_draw_over_its_source(capsys):
    before = Path(photo_folder("photos", 2), "00001.png").read_bytes()
    assert main(["show", "photos", "-o", "photos/00001.png"]) == 1
    assert "overlaps" in capsys.readouterr().err
    assert Path("photos/00001.png").read_bytes() == before


def test_paths_follow_a_photo_folder_that_moves():
    job = {"image": ash.Pipeline().decode().mean()}
    ash.transform_file(photo_folder("inbox", 2), "out.parquet", job, sync=True)
    ash.transform_file("inbox", "means.parquet", job, sync=True, columns=[])
    Path("inbox").rename("archive")
    ash.transform_file("archive", "out.parquet", job, sync=True)
    assert all(Path(file_path).exists() for file_path in pl.read_parquet("out.parquet")["path"])
    assert ash.transform_file("archive", "means.parquet", job, sync=True, columns=[]).rows == 0


@pytest.mark.parametrize(
    "uri", ["mock://me:hun/ter2@bucket/a.onnx", "mock://bucket/a.onnx?sig=ter2"]
)
def test_no_message_prints_a_secret(uri, capsys):
    for work in (
        ash.Pipeline().predict,
        ash.dialects.huggingface,
        ash.scan_images,
        ash.Pipeline().cast,
    ):
        with pytest.raises(ash.TensorError) as caught:
            work(uri)
        assert "ter2" not in "".join(traceback.format_exception(caught.value, limit=0))
    with pytest.raises(SystemExit):
        main(["show", "a", "-o", "a.png", uri])
    assert "ter2" not in capsys.readouterr().err


def test_a_folder_of_arrays_needs_a_choice_of_rows():
    Path("raw").mkdir()
    volumes = [np.full((depth, 2, 3), depth, "i2") for depth in (4, 5, 6)]
    for position, volume in enumerate(volumes):
        np.save(f"raw/{position}.npy", volume)
    with pytest.raises(ash.TensorError, match='rows="files" or rows="first_axis"'):
        ash.transform_file("raw", "out", DOUBLE)
    assert ash.transform_file("raw", "out", DOUBLE, rows="first_axis").rows == 15
    assert ash.transform_file("raw", "one.parquet", DOUBLE, rows="files").rows == 3
    result = pl.read_parquet("one.parquet")["x"]
    assert ash.spec_of(result).shape == (None, 2, 3)
    assert rows_of(result) == [(2 * volume).tolist() for volume in volumes]

"""What differs on Windows. `.ci/ports windows` runs these from Linux."""

import sys
from pathlib import Path

import numpy as np
import pytest

import arrowshape as ash
from tests.helpers import file_of, photo

FLIP = {"t": ash.Pipeline().flip(0)}
windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("raw").mkdir()
    np.save("raw/a.npy", np.ones((2, 3)))


@windows
def test_a_missing_drive():
    drive = next(f"{letter}:\\" for letter in "QRSTUV" if not Path(f"{letter}:\\").exists())
    for job in (("raw", f"{drive}out"), ("raw/a.npy", f"{drive}a.parquet")):
        with pytest.raises(ash.TensorError, match="no such drive"):
            ash.transform_file(*job, FLIP)


@windows
def test_a_target_that_is_open_elsewhere_stays_whole():
    ash.transform_file("raw", "out", FLIP)
    with Path("out/a.parquet").open("rb") as file:
        before = file.read()
        with pytest.raises(ash.TensorError, match="open in another program"):
            ash.transform_file("raw", "out", {"t": ash.Pipeline().abs()}, sync=True)
    assert [
        file_path.read_bytes()
        for file_path in Path().rglob("*")
        if file_path.suffix in (".parquet", ".tmp")
    ] == [before]


@windows
def test_the_source_in_another_letter_case():
    ash.transform_file("raw/a.npy", "raw/b.parquet", FLIP)
    for job in (("raw", "RAW"), ("raw", "RAW/out"), ("raw/b.parquet", "Raw/B.PARQUET")):
        with pytest.raises(ash.TensorError, match="overlaps"):
            ash.transform_file(*job, FLIP, overwrite=True)


@windows
def test_a_source_renamed_to_another_case_keeps_its_rows():
    ash.transform_file("raw", "out", FLIP, sync=True)
    Path("raw/a.npy").rename("raw/A.npy")
    ash.transform_file("raw", "out", FLIP, sync=True)
    assert [file_path.name.lower() for file_path in Path("out").iterdir()] == ["a.parquet"]


def test_a_glob_gives_a_folders_order():
    names = ["B.png", "a/z.png", "a0/y.png", "aA.png", "b/x.png"]
    for name in names:
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).write_bytes(file_of(photo(2, 2)))
    for source in ("photos", "photos/**/*.png"):
        paths = ash.scan_images(source).collect()["path"]
        assert [Path(path).relative_to("photos").as_posix() for path in paths] == names

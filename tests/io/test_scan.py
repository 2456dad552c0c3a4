"""Folders of images: `scan_images`, and as a source of files."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from PIL import Image

import arrowshape as ash
from arrowshape.cli import main
from tests.helpers import file_of, photo
from tests.reference import by_pillow

NAMES = ["_DSC1.JPG", "a.png", "sub/b.Jpeg", "sub/deep/c.webp"]
PATHS = [str(Path("photos", name)) for name in NAMES]


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for position, name in enumerate([*NAMES, ".hidden.png", ".cache/d.png", "notes.txt"]):
        path = Path("photos", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file_of(photo(20 + position, 30)))


def test_images_come_in_order_of_path():
    assert ash.scan_images("photos/").collect().rows() == [
        (path, Path(path).read_bytes()) for path in PATHS
    ]
    assert ash.scan_images("photos/sub/**/*").collect()["path"].to_list() == PATHS[2:]
    assert ash.scan_images(Path("photos/a.png")).select(pl.len()).collect().item() == 1
    with pytest.raises(ash.TensorError, match="no image file"):
        ash.scan_images("photos/*.gif")


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_dropped_files_are_not_read(engine):
    scan, height = ash.scan_images("photos"), pl.col("image").tensor.decode().tensor.size("H")
    Path(PATHS[2]).unlink()
    others = pl.col("path") != PATHS[2]
    for query, expected in [
        (scan.select(height).head(2), [20, 21]),
        (scan.head(2).filter(pl.col("path") != PATHS[0]).select(height), [21]),
        (scan.filter(others).select(height), [20, 21, 23]),
        (scan.filter(pl.col("path") > PATHS[2]).head(1).select(height), [23]),
        (scan.filter(others, height > 20).select(height), [21, 23]),
        (scan.select(pl.col("path").len()), [4]),
    ]:
        assert query.collect(engine=engine).to_series().to_list() == expected
    with pytest.raises(ash.TensorError, match="b.Jpeg cannot be read"):
        scan.collect(engine=engine)


def test_an_error_names_the_bad_file():
    Path(PATHS[1]).write_bytes(Path(PATHS[1]).read_bytes()[:200])
    with pytest.raises(ash.TensorError, match="a.png.*cut short"):
        ash.scan_images("photos").select(pl.col("image").tensor.decode()).collect()


@pytest.mark.skipif(sys.platform != "linux", reason="needs names of any bytes")
def test_a_name_that_is_not_utf8_and_a_link_in_a_circle():
    Path(os.fsdecode(b"photos/z\xff.png")).write_bytes(file_of(photo()))
    Path("photos/sub/up").symlink_to("..")
    assert ash.scan_images("photos").collect()["path"].to_list() == [*PATHS, r"photos/z\udcff.png"]


def test_a_folder_of_images_becomes_one_file(capsys):
    assert main(["apply", "photos", "out.parquet", "--decode", "--resize", "8x6", "--packed"]) == 0
    assert "notes.txt" in capsys.readouterr().err
    table = pq.read_table("out.parquet")
    assert table["path"].to_pylist() == PATHS
    expected = [by_pillow(np.asarray(Image.open(path)), 8, 6, "bilinear") for path in PATHS]
    np.testing.assert_array_equal(ash.to_numpy(table["image"]), expected)
    assert main(["apply", "photos", "folder", "--decode"]) == 1


def test_the_command_line_on_encoded_images(capsys):
    hub = ash.scan_images("photos").select(
        "path", plain="image", image=pl.struct(bytes="image", path="path")
    )
    hub.sink_parquet("hub.parquet")
    Path("model").mkdir()
    Path("model/preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": "ViTImageProcessor", "size": 4})
    )
    assert main(["inspect", "hub.parquet", "photos"]) == 0
    assert capsys.readouterr().out.count(": encoded images") == 3
    assert (
        main(
            [
                "apply",
                "hub.parquet",
                "out.arrow",
                "--decode",
                "--preprocess",
                "model",
                "--into",
                "pixels",
            ]
        )
        == 0
    )
    assert repr(pl.read_ipc("out.arrow").schema["pixels"]) == "tensor[f32, 3x4x4, CHW, RGB]"
    for source in ("photos", "hub.parquet"):
        assert main(["show", source, "-o", "grid.png", "--captions", "path"]) == 0
        np.testing.assert_array_equal(
            np.asarray(Image.open("grid.png"))[4:144:7, 4:214:7], photo(20, 30)
        )

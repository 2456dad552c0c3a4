"""What a job reads: ordinary files open, a source is never harmed, and nothing is missed."""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import arrowshape as ash
from arrowshape.cli import main
from tests.helpers import as_lists, images, pixels, posix

FLIP = {"t": ash.Pipeline().flip(0)}
FLIPPED = as_lists(pixels()[:, ::-1])
TABLE = pa.table({"t": images()})


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("store").mkdir()
    pq.write_table(TABLE, "store/a.parquet")


def inspected(capsys, path):
    assert main(["inspect", "--json", path]) == 0
    return json.loads(capsys.readouterr().out)["files"]


@pytest.mark.parametrize(
    ("link", "leads_to", "source", "target"),
    [
        ("picked/a.parquet", "../store/a.parquet", "picked", "store"),
        ("picked/a.parquet", "../store/a.parquet", "store", "picked"),
        ("picked/sub", "../store", "picked", "store/out"),
        ("out", "store", "store", "out"),
        ("b.parquet", "store/a.parquet", "b.parquet", "store/a.parquet"),
    ],
)
def test_no_link_leads_back_to_the_source(link, leads_to, source, target):
    Path(link).parent.mkdir(exist_ok=True)
    with suppress(OSError):  # Windows asks for a privilege, and wine only pretends.
        Path(link).symlink_to(leads_to)
    if sys.platform == "win32" and not Path(link).is_symlink():
        pytest.skip("cannot make a symbolic link")
    with pytest.raises(ash.TensorError, match="overlaps"):
        ash.transform_file(source, target, FLIP, overwrite=True)
    assert pq.read_table("store").equals(TABLE)


def test_a_hard_link_is_the_source_too():
    os.link("store/a.parquet", "b.parquet")
    with pytest.raises(ash.TensorError, match="overlaps"):
        ash.transform_file("store/a.parquet", "b.parquet", FLIP, overwrite=True)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.npy"])
def test_a_source_that_changes_during_its_run_is_an_error(name):
    pq.write_table(TABLE, "a.parquet")
    np.save("a.npy", pixels())
    with pa.ipc.new_file("a.arrow", TABLE.schema) as writer:
        writer.write(TABLE)

    def meddle(batch):
        if np.array_equal(batch, pixels()):
            os.truncate(name, 10)
        return batch

    with pytest.raises(ash.TensorError, match="changed while"):
        ash.transform_file(name, "out.parquet", {"t": ash.Pipeline().predict(meddle)})
    assert not Path("out.parquet").exists()


def test_a_page_that_fails_its_checksum_is_an_error():
    plain = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(pa.table({"id": range(500), "t": images(pixels(500))}), "a.parquet", **plain)
    with Path("a.parquet").open("r+b") as file:
        file.seek(2000)
        file.write(b"\x55")
    with pytest.raises(ash.TensorError, match="damaged"):
        ash.transform_file("a.parquet", "out.parquet", FLIP)


@posix
def test_a_subfolder_that_cannot_be_read_is_an_error():
    # Permissions would not stop root, but a path past the system's longest stops anyone.
    folder = os.open("store", os.O_RDONLY)
    for _ in range(20):
        os.mkdir("d" * 250, dir_fd=folder)
        folder, outer = os.open("d" * 250, os.O_RDONLY, dir_fd=folder), folder
        os.close(outer)
    os.close(folder)
    with pytest.raises(ash.TensorError, match="cannot be read"):
        ash.transform_file("store", "out", FLIP)


def test_a_receipt_goes_by_contents_and_survives_a_move():
    for name, seed in (("train", 0), ("test", 1)):
        Path(name).mkdir()
        np.save(f"{name}/0.npy", pixels(seed=seed))
        os.utime(f"{name}/0.npy", (0, 0))
    ash.transform_file("train", "out", FLIP)
    for source, options in (("test", {}), ("train", {"into": {"t": "u"}})):
        with pytest.raises(ash.TensorError, match="not made by this job"):
            ash.transform_file(source, "out", FLIP, **options)
    for name in ("train", "out"):
        shutil.copytree(name, f"moved/{name}", copy_function=shutil.copy)
    inode = Path("moved/out/0.parquet").stat().st_ino
    ash.transform_file("moved/train", "moved/out", FLIP)
    assert Path("moved/out/0.parquet").stat().st_ino == inode


def test_other_files_are_named_as_left_behind():
    for name in ("dataset_info.json", "_SUCCESS", ".a.crc"):
        Path("store", name).touch()
    with pytest.warns(UserWarning, match=r"target: dataset_info.json\.$"):
        ash.transform_file("store", "out", FLIP)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_arrays_are_columns(save, capsys):
    save(
        "a.npz",
        t=np.asfortranarray(pixels()),
        name=list("abcde"),
        label=np.arange(5, dtype=">i4"),
        test=pixels(2),
        note=3,
    )
    with pytest.warns(UserWarning, match="'note'.*'test'"):
        ash.transform_file("a.npz", "out.parquet", FLIP)
    assert pq.read_table("out.parquet").to_pydict() == {
        "t": FLIPPED,
        "name": list("abcde"),
        "label": [0, 1, 2, 3, 4],
    }
    assert [
        (entry["name"], entry["bytes"]) for entry in inspected(capsys, "a.npz")[0]["columns"]
    ] == [
        ("t", 360),
        ("test", 144),
    ]


def test_a_one_axis_npy_and_tensors_within_structs_are_inspected(capsys):
    np.save("store/labels.npy", np.arange(7))
    pq.write_table(
        pa.table({"s": pa.StructArray.from_arrays([images()], ["t"])}), "store/a.parquet"
    )
    nested, labels = inspected(capsys, "store")
    assert (nested["columns"][0]["name"], labels["rows"]) == ("s.t", 7)


@pytest.mark.parametrize("options", [{"use_legacy_format": True}, {"compression": "lz4"}])
def test_any_stream_opens_and_is_counted_without_its_data(capsys, options):
    with pa.ipc.new_stream(
        "a.arrows", TABLE.schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as writer:
        writer.write_table(TABLE, 2)
    ash.transform_file("a.arrows", "out.parquet", FLIP)
    assert pq.read_table("out.parquet")["t"].to_pylist() == FLIPPED
    data = Path("a.arrows").read_bytes()
    Path("a.arrows").write_bytes(data[:-60] + b"\xee" * 40 + data[-20:])
    assert inspected(capsys, "a.arrows")[0]["rows"] == 5


def test_a_valid_but_unsupported_file_is_not_called_damaged():
    np.save("objects.npy", np.array([{}, {}]))
    np.save("complex.npy", np.zeros((2, 2), complex))
    Path("old.feather").write_bytes(b"FEA1" + bytes(20))
    for name in ("objects.npy", "complex.npy", "old.feather"):
        with pytest.raises(ash.TensorError, match="not supported"):
            ash.transform_file(name, "out.parquet", FLIP)


def test_uris_file_systems_and_progress(tmp_path, capsys):
    ash.transform_file((tmp_path / "store").as_uri(), (tmp_path / "one").as_uri(), FLIP)
    within = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    ash.transform_file("store", "two", FLIP, filesystem=within, progress=True)
    assert "5/5" in capsys.readouterr().err
    assert pq.read_table("one")["t"].to_pylist() == pq.read_table("two")["t"].to_pylist() == FLIPPED

"""`scan_images` on tar and zip archives."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

import arrowshape as ash
from arrowshape.io.readers import archives
from tests.helpers import file_of

MEMBERS = {"./b/é.JPG": b"b" * 700, "a.png": b"a", "a.cls": b"7", "__MACOSX/._a.png": b"x"}
KINDS = ["tar", "TAR", "tar.gz", "zip"]


def shard(path, members=MEMBERS):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_a_shard_is_a_folder_in_its_own_order(tmp_path, kind):
    first, second = (shard(tmp_path / f"{position}.{kind}") for position in range(2))
    rows = [
        row
        for archive_path in (first, second)
        for row in [(f"{archive_path}/b/é.JPG", b"b" * 700), (f"{archive_path}/a.png", b"a")]
    ]
    assert ash.scan_images(first).collect().rows() == rows[:2]
    both = ash.scan_images(tmp_path / f"*.{kind}")
    assert both.collect().rows() == rows
    assert both.head(3).collect().rows() == rows[:3]
    assert both.filter(pl.col("path").str.ends_with("png")).collect().rows() == rows[1::2]
    assert both.select(pl.len()).collect().item() == 4


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_a_large_member_is_refused_unless_it_is_filtered_out(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(archives, "MAX_IMAGE_FILE_BYTES", 100)
    scan = ash.scan_images(shard(tmp_path / f"0.{kind}"))
    with pytest.raises(Exception, match=r"é\.JPG is not a file within the limit"):
        scan.collect()
    assert scan.filter(pl.col("path").str.ends_with("png")).collect().height == 1


@pytest.mark.parametrize(("kind", "kept"), [("tar", 1536), ("tar", 700), ("zip", 200)])
def test_a_cut_shard_loses_no_row_in_silence(tmp_path, kind, kept):
    path = shard(tmp_path / f"0.{kind}", {"a.png": b"a" * 700, "b.png": b"b"})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(Exception, match="cannot be read"):
        ash.scan_images(path).collect()


def test_every_picture_is_a_row_whether_or_not_it_can_be_read(tmp_path):
    shard(tmp_path / "0.tar", {"a.png": b"a", "b.HEIC": b"b", "../up.ppm": b"c", ".b.png": b""})
    for name in ("a.mpo", "c.jxl", "notes.txt"):
        (tmp_path / name).write_bytes(b"d")
    scan = ash.scan_images(tmp_path).collect()
    assert scan["image"].to_list() == [b"a", b"b", b"c", b"d", b"d"]
    assert scan["image"].tensor.decode_error().null_count() == 0


NOISE = {f"{n}.jpg": np.random.default_rng(n).bytes(3000) for n in range(30)}


def flipped(data, position, bits=1):
    return data[:position] + bytes([data[position] ^ bits]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("tar.gz", lambda data: flipped(data, len(data) // 2)),
        ("tar", lambda data: data + data),
        ("tar", lambda data: data[:8000].ljust(len(data), b"\0")),
        ("zip", lambda data: flipped(data, data.index(b"PK\1\2") + 33, 128)),
    ],
    ids=["checksum", "joined", "preallocated", "directory"],
)
def test_damaged_archives_are_refused_by_name(tmp_path, kind, damage):
    path = shard(tmp_path / f"0.{kind}", NOISE)
    assert ash.scan_images(path).collect()["image"].to_list() == list(NOISE.values())
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(Exception, match=f"0.{kind}: The archive cannot be read"):
        ash.scan_images(path).collect()


def test_a_tar_may_be_padded_to_a_large_record(tmp_path):
    path = shard(tmp_path / "0.tar", NOISE)
    path.write_bytes(path.read_bytes().ljust(1 << 20, b"\0"))
    assert ash.scan_images(path).collect().height == 30


def test_links_in_a_compressed_tar_give_what_they_lead_to(tmp_path):
    with tarfile.open(tmp_path / "0.tar.gz", "w:gz") as archive:
        for name, data in NOISE.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for kind, target in ((tarfile.LNKTYPE, "7.jpg"), (tarfile.SYMTYPE, "../2.jpg")):
            member = tarfile.TarInfo(f"train/{kind.decode()}.jpg")
            member.type, member.linkname = kind, target
            archive.addfile(member)
    found = ash.scan_images(tmp_path / "0.tar.gz").collect()["image"].to_list()
    assert found == [*NOISE.values(), NOISE["7.jpg"], NOISE["2.jpg"]]


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip"])
def test_scans_and_jobs_read_labels_beside_pictures(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    red, blue = (file_of(Image.new("RGB", (2, 2), colour)) for colour in ("red", "blue"))
    shard(Path(f"0.{kind}"), {"a.cls": b"3", "a.png": red, "b.png": blue, "a.txt": b"far"})
    Path("c.png").write_bytes(red)
    Path("c.cls").write_bytes(b"5")
    sources, labels = [f"*.{kind}", "c.png"], [(b"3", b"far"), (None, None), (b"5", None)]
    scan = ash.scan_images(sources, beside=["cls", ".txt"])
    assert scan.select("cls", "txt").collect().rows() == labels
    assert scan.filter(pl.col("cls") == b"5").collect()["path"].to_list() == ["c.png"]

    def job():
        reds = {"image": ash.Pipeline().decode().take("R").max()}
        return ash.transform_file(sources, "out.parquet", reds, beside=["cls", "txt"], sync=True)

    assert (job().rows, job().rows) == (3, 0)
    assert pl.read_parquet("out.parquet")["image"].to_list() == [255, 0, 255]
    assert pl.read_parquet("out.parquet").select("cls", "txt").rows() == labels
    Path("c.cls").write_bytes(b"66")
    assert job().rows == 3


@pytest.mark.parametrize("name", ["a.png", "a.cls"])
def test_a_loose_file_has_the_limit_of_a_member(tmp_path, monkeypatch, name):
    monkeypatch.setattr("arrowshape.io.readers.image_files.MAX_IMAGE_FILE_BYTES", 100)
    for own in ("a.png", "a.cls"):
        (tmp_path / own).write_bytes(bytes(100 + (own == name)))
    with pytest.raises(Exception, match=f"{name} cannot be read.*passes the limit"):
        ash.scan_images(tmp_path, beside="cls").collect()


@pytest.mark.parametrize(
    ("members", "labels"),
    [
        ("a.png a.cls b.png b.cls a.png a.cls", [b"1", b"3", b"5"]),
        ("a.png a.cls a.cls", [b"2"]),
        ("a.png a.cls a.png", None),
    ],
)
def test_sidecars_of_a_name_that_repeats(tmp_path, members, labels):
    with tarfile.open(tmp_path / "0.tar", "w") as archive:
        for number, name in enumerate(members.split()):
            header = tarfile.TarInfo(name)
            header.size = 1
            archive.addfile(header, io.BytesIO(b"%d" % number))
    scan = ash.scan_images(tmp_path / "0.tar", beside="cls")
    if labels:
        assert scan.collect()["cls"].to_list() == labels
    else:
        with pytest.raises(Exception, match="cannot be paired"):
            scan.collect()

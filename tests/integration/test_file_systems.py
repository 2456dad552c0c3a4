"""Stores that differ from S3, as stand-ins over fsspec, and other names for the source."""

import hashlib
import uuid
from pathlib import Path

import pyarrow as pa
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from pyarrow.fs import FSSpecHandler, PyFileSystem

import arrowshape as ash
from tests.jobs.files import sync_histories
from tests.jobs.files.test_sync import DOUBLE, put


class Literal(FSSpecHandler):
    """The test's own way in, since fsspec takes brackets for a pattern."""

    def delete_file(self, path):
        self.fs.rm_file(path)


class CannotMove(FSSpecHandler):
    """As Azure is without a hierarchical namespace."""

    def move(self, source, target):
        raise pa.ArrowNotImplementedError("Move is not implemented")


class Tagged(MemoryFileSystem):
    """It spells the key as GCS does, and counts what is opened."""

    cachable = False

    def __init__(self):
        super().__init__()
        self.opened = []

    def info(self, path, **options):
        found = super().info(path, **options)
        if found["type"] == "file":
            found["etag"] = hashlib.sha256(self.store[found["name"]].getvalue()).hexdigest()
        return found

    def _open(self, path, mode="rb", **options):
        self.opened.append(path)
        return super()._open(path, mode, **options)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("handler", [FSSpecHandler, CannotMove])
@pytest.mark.parametrize("kind", [MemoryFileSystem, Tagged, LocalFileSystem])
def test_random_histories(kind, handler, tmp_path):
    inner, root = kind(), f"{tmp_path.as_posix()}/{uuid.uuid4().hex}[1]"
    store = sync_histories.Store(PyFileSystem(Literal(inner)), root, 0)
    for _ in range(15):
        store.live_a_day()
        job = f"{root}/raw", f"{root}/out", sync_histories.pipelines(store.scale)
        ash.transform_file(*job, filesystem=PyFileSystem(handler(inner)), sync=True)
        store.check_synced()


def test_an_etag_in_lower_case_spares_reading_the_source():
    inner, root = Tagged(), f"/{uuid.uuid4().hex}"
    filesystem = PyFileSystem(FSSpecHandler(inner))
    sync_histories.Store(filesystem, root, 0).live_a_day()
    for _ in range(2):
        inner.opened.clear()
        ash.transform_file(f"{root}/raw", f"{root}/out", DOUBLE, filesystem=filesystem, sync=True)
    assert inner.opened
    assert not [opened_path for opened_path in inner.opened if "/raw/" in opened_path]


@pytest.mark.parametrize(
    ("source", "target"),
    [("raw/a.parquet", "raw/a.parquet"), ("raw", "raw"), ("raw", "raw/out"), ("raw", "link")],
)
def test_the_source_is_not_written_under_another_name(source, target, tmp_path):
    put("raw/a.parquet", 1)
    Path("link").symlink_to("raw")
    before = Path("raw/a.parquet").read_bytes()
    wrapped = PyFileSystem(FSSpecHandler(DirFileSystem(str(tmp_path), LocalFileSystem())))
    for job, filesystem in (
        ((source, f"fsspec+file://{tmp_path}/{target}"), None),
        ((f"fsspec+file://{tmp_path}/{source}", target), None),
        ((source, (tmp_path / target).as_uri()), None),
        ((source, target), wrapped),
    ):
        with pytest.raises(ash.TensorError, match="overlaps"):
            ash.transform_file(*job, DOUBLE, overwrite=True, filesystem=filesystem)
    assert [file.read_bytes() for file in Path("raw").iterdir()] == [before]

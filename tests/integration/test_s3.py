"""Object storage, against an S3 server that the tests start on loopback."""

import io
import itertools
import os
import signal
import tarfile
import threading
import time
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from PIL import Image
from pyarrow import fs
from werkzeug.serving import make_server

import arrowshape as ash
from arrowshape.cli import main
from tests.helpers import as_lists, file_of, images, photo, pixels, start_python
from tests.integration.local_ray import require_loopback
from tests.jobs.files import sync_histories

P = ash.Pipeline()
FLIP = {"t": P.flip(0)}
FLIPPED = as_lists(pixels()[:, ::-1])
_buckets = itertools.count()


class Killer:
    """Kills a job just before its nth request that would change something."""

    def __init__(self, app):
        self._app, self.serving = app, threading.Lock()
        self.requests = 0
        self.aim(None, 0)

    def aim(self, pid, kill_at):
        self._pid, self._kill_at, self._changes = pid, kill_at, itertools.count(1)

    def __call__(self, request, respond):
        is_change = request["REQUEST_METHOD"] not in ("GET", "HEAD")
        if self._pid and is_change and next(self._changes) == self._kill_at:
            os.kill(self._pid, signal.SIGKILL)
            respond("500 Killed", [])
            return []
        with self.serving:
            self.requests += 1
            return list(self._app(request, respond))


@pytest.fixture(scope="module")
def server():
    require_loopback()
    server = make_server(
        "127.0.0.1", 0, Killer(DomainDispatcherApplication(create_backend_app)), True
    )
    thread = threading.Thread(target=server.serve_forever)
    thread.start()
    yield server
    server.shutdown()
    thread.join()


@pytest.fixture
def endpoint(server):
    return f"127.0.0.1:{server.port}"


class Bucket:
    def __init__(self, endpoint):
        self.name, self.endpoint = f"bucket-{next(_buckets)}", endpoint
        keys = {"access_key": "key", "secret_key": "secret", "region": "us-east-1"}
        self.s3 = fs.S3FileSystem(
            **keys, endpoint_override=endpoint, scheme="http", allow_bucket_creation=True
        )
        self.s3.create_dir(self.name)

    def uri(self, key):
        return f"s3://key:secret@{self.name}/{key}?scheme=http&region=us-east-1&endpoint_override={self.endpoint}"

    def write(self, key, column):
        pq.write_table(
            pa.table({"t": column}), f"{self.name}/{key}", filesystem=self.s3, row_group_size=30
        )

    def read(self, key):
        return pq.read_table(f"{self.name}/{key}", filesystem=self.s3)["t"].to_pylist()

    def listing(self, key):
        found = self.s3.get_file_info(
            fs.FileSelector(f"{self.name}/{key}", recursive=True, allow_not_found=True)
        )
        return sorted(info.base_name for info in found if info.is_file)


@pytest.fixture
def bucket(endpoint):
    return Bucket(endpoint)


def test_uris_and_a_filesystem(bucket, tmp_path, capsys):
    bucket.write("in/day=1/a.parquet", images())
    ash.transform_file(f"{bucket.name}/in", f"{bucket.name}/out", FLIP, filesystem=bucket.s3)
    assert bucket.read("out/day=1/a.parquet") == FLIPPED
    assert (
        main(
            [
                "apply",
                bucket.uri("in/day=1/a.parquet"),
                bucket.uri("b.arrow"),
                "--column",
                "t",
                "--packed",
            ]
        )
        == 0
    )
    assert main(["inspect", bucket.uri("b.arrow"), bucket.uri("out")]) == 0
    assert (
        main(["show", bucket.uri("b.arrow"), "--column", "t", "-o", str(tmp_path / "a.png")]) == 0
    )
    assert main(["apply", bucket.uri("in"), bucket.uri("in/out"), "--column", "t", "--packed"]) == 1
    printed = "".join(capsys.readouterr())
    assert ("packed_tensor" in printed, "overlaps" in printed, "secret" in printed) == (
        True,
        True,
        False,
    )
    assert Image.open(tmp_path / "a.png").width > 200
    ash.transform_file(
        bucket.uri("b.arrow"), tmp_path / "local.parquet", {"t": FLIP["t"].to_list()}
    )
    assert pq.read_table(tmp_path / "local.parquet")["t"].to_pylist() == FLIPPED


def test_images_are_scanned(bucket):
    with bucket.s3.open_output_stream(f"{bucket.name}/photos/a.png") as file:
        file.write(file_of(photo()))
    assert ash.scan_images(bucket.uri("photos")).collect().rows() == [
        (f"s3://{bucket.name}/photos/a.png", file_of(photo()))
    ]


def test_an_error_leaves_no_object(bucket):
    bucket.write("in.parquet", pa.array([bytes(200_000)] * 100 + [b"short"]))
    with pytest.raises(ash.TensorError, match="needs a length"):
        ash.transform_file(
            bucket.uri("in.parquet"),
            bucket.uri("out/a.arrow"),
            {"t": ash.Pipeline().retype(200_000)},
        )
    assert bucket.listing("out") == []


def test_a_killed_folder_job_leaves_whole_objects_and_resumes(bucket, capsys):
    for name in "ab":
        bucket.write(f"in/{name}.parquet", images())
    code = """
        import os, signal
        from arrowshape.jobs.files.backfill import Backfill
        first, last = Backfill(*sys.argv[1:], {"t": ash.Pipeline().permute("CHW")}).tasks
        first.run()
        last.run(lambda rows: os.kill(os.getpid(), signal.SIGKILL))
    """
    process = start_python(code, bucket.uri("in"), bucket.uri("out"))
    process.communicate(timeout=120)
    assert (process.returncode, bucket.listing("out")) == (-9, ["a.parquet"])
    assert (
        main(["apply", bucket.uri("in"), bucket.uri("out"), "--column", "t", "--permute", "CHW"])
        == 0
    )
    assert "Wrote 1 file" in capsys.readouterr().out
    assert bucket.read("out") == as_lists(pixels().transpose(0, 3, 1, 2)) * 2


def test_random_histories_with_kills(server, bucket):
    store = sync_histories.Store(bucket.s3, f"{bucket.name}/lake", 0)
    with sync_histories.killable_jobs(
        bucket.uri("lake/raw"), bucket.uri("lake/out"), server.app.aim
    ) as job:

        def run(scale, kill_at):
            try:
                return job(scale, kill_at)
            finally:
                server.app.aim(None, 0)
                time.sleep(0.1)  # The dead job's last requests may yet be served.

        assert sync_histories.live(store, run, 25) >= 8


def test_a_model_and_a_pipeline_come_from_the_store(bucket):
    from onnx import TensorProto, helper

    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 72])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "g", *ports)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    steps = ash.Pipeline().flatten().cast("float32")
    for key, data in (("m.onnx", model.SerializeToString()), ("p.json", steps.to_json().encode())):
        with bucket.s3.open_output_stream(f"{bucket.name}/{key}") as file:
            file.write(data)
    bucket.write("in/a.parquet", images())
    flags = ["--column", "t", "--pipeline", bucket.uri("p.json"), "--model", bucket.uri("m.onnx")]
    for _ in range(2):  # The second finds its receipt, though the model is copied anew.
        assert main(["apply", bucket.uri("in"), bucket.uri("out"), *flags]) == 0
    assert bucket.read("out") == as_lists(-pixels().astype("float32"))


@pytest.mark.parametrize("kind", ["parquet", "delta", "lance"])
def test_a_table_is_refreshed(bucket, kind, capsys):
    def put(name, level):
        with bucket.s3.open_output_stream(f"{bucket.name}/photos/{name}") as file:
            file.write(file_of(np.full((2, 2, 3), level, "uint8")))

    def run_once():
        report = ash.refresh(bucket.uri("photos"), target, {"top": ("image", P.decode().max())})
        return report.added, report.changed, report.removed, report.computed

    target = bucket.uri(f"t.{kind}")
    for level, name in enumerate(["a.png", "it's.png", "c.png"]):
        put(name, level)
    assert run_once() == (3, 0, 0, 3)
    files = bucket.listing(f"t.{kind}" if kind != "parquet" else "")
    assert (run_once(), bucket.listing(f"t.{kind}" if kind != "parquet" else "")) == (
        (0,) * 4,
        files,
    )
    put("it's.png", 7)
    put("d.png", 8)
    bucket.s3.delete_file(f"{bucket.name}/photos/c.png")
    assert run_once() == (1, 1, 1, 2)
    rows = ash.scan_table(target).collect().sort("path").rows()
    assert rows == [("a.png", 0), ("d.png", 8), ("it's.png", 7)]
    frame, copy = pl.DataFrame({"t": images()}), bucket.uri(f"copy.{kind}")
    for mode in ("error", "append"):
        ash.write_table(frame, copy, mode=mode)
    assert ash.scan_table(copy).collect().equals(pl.concat([frame, frame]))
    assert main(["refresh", bucket.uri("photos"), copy, "--decode"]) == 1
    assert "secret" not in "".join(capsys.readouterr())


def test_an_iceberg_table_is_refreshed(bucket, tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    keys = {"access-key-id": "key", "secret-access-key": "secret", "region": "us-east-1"}
    options = {f"s3.{name}": key for name, key in keys.items()}
    options |= {"s3.endpoint": f"http://{bucket.endpoint}", "s3.resolve-region": "false"}
    catalog = SqlCatalog(
        "c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"s3://{bucket.name}", **options
    )
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", pa.schema({"id": pa.int64()}))
    rows, features = pl.DataFrame({"id": range(5), "t": images()}), {"t": ("t", FLIP["t"])}
    counts = [ash.refresh(rows[:stop], table, features, key="id").computed for stop in (3, 3, 5)]
    assert counts == [3, 0, 2]
    assert ash.scan_table(table).collect().sort("id")["t"].to_list() == FLIPPED


def test_s3fs_with_folder_markers_and_a_buckets_root(bucket, endpoint):
    import s3fs

    store = s3fs.S3FileSystem(key="key", secret="secret", endpoint_url=f"http://{endpoint}")
    filesystem, target = fs.PyFileSystem(fs.FSSpecHandler(store)), Bucket(endpoint)
    for marker in ("in", "in/day=1", "in/empty.parquet"):
        bucket.s3.create_dir(f"{bucket.name}/{marker}")
    bucket.write("in/day=1/a.parquet", images())
    job = partial(ash.transform_file, f"{bucket.name}/in", target.name, FLIP, filesystem=filesystem)
    assert (len(job(sync=True).written), len(job(sync=True).kept)) == (1, 1)
    assert (target.listing(""), target.read("day=1/a.parquet")) == (["a.parquet"], FLIPPED)


def test_a_tar_is_read_in_large_pieces(bucket, server):
    with (
        bucket.s3.open_output_stream(f"{bucket.name}/0.tar") as file,
        tarfile.open(fileobj=file, mode="w|") as shard,
    ):
        for position in range(200):
            data, member = file_of(photo()), tarfile.TarInfo(f"{position}.png")
            member.size = len(data)
            shard.addfile(member, io.BytesIO(data))
    before = server.app.requests
    assert ash.scan_images(bucket.uri("0.tar")).collect()["image"].to_list() == [data] * 200
    assert server.app.requests - before < 20

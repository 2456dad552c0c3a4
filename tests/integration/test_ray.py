"""A real local Ray with two workers, against the single-process result."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray

import arrowshape as ash
from arrowshape.jobs.on_ray import Worker
from arrowshape.models.loading import ModelSource
from arrowshape.support import cpus
from tests.helpers import DATA, as_lists, clean_environment, file_of, fixed_lists, photo, pixels
from tests.integration.graphs import BGR, NCHW, negation

pytestmark = pytest.mark.usefixtures("cluster")

DECLARE = ash.Pipeline().retype((4, 6, 3), dims="HWC", channels="RGB")
PREPARE = ash.Pipeline().reorder_channels("BGR").permute("CHW").normalize(mean=[1, 2, 3])


@pytest.fixture(params=["arrowshape", "canonical"])
def table(request):
    declare = DECLARE.to_canonical() if request.param == "canonical" else DECLARE
    return pa.table(
        {"id": range(40), "t": declare(fixed_lists(pixels(40), np.arange(40) % 7 == 3))}
    )


@pytest.fixture
def dataset(table, tmp_path):
    (tmp_path / "in").mkdir()
    for shard in range(4):
        pq.write_table(table[10 * shard :][:10], tmp_path / "in" / f"{shard}.parquet")
    return ray.data.read_parquet(str(tmp_path / "in"), override_num_blocks=4)


def assert_same(dataset, expected, folder):
    dataset.write_parquet(str(folder))
    result = pq.read_table(folder).sort_by("id")
    assert result.schema.types == expected.schema.types
    assert result.to_pydict() == expected.to_pydict()


def test_names_labels_and_nulls_survive(dataset, table, tmp_path):
    result = ash.ray.transform(dataset, PREPARE, "t", output="x")
    assert_same(result, PREPARE.transform(table, "t", output="x"), tmp_path / "out")


def test_after_shuffles(dataset, table, tmp_path):
    result = ash.ray.transform(dataset.random_shuffle(seed=0), PREPARE, "t").random_shuffle(seed=1)
    assert_same(result, PREPARE.transform(table, "t"), tmp_path / "out")


def test_after_a_worker_is_killed(dataset, table, tmp_path):
    marker = tmp_path / "killed"

    def die_once(batch):
        if 25 in batch["id"].to_pylist() and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    result = ash.ray.transform(dataset, PREPARE, "t").map_batches(die_once, batch_format="pyarrow")
    assert_same(result, PREPARE.transform(table, "t"), tmp_path / "out")
    assert marker.exists()


def test_a_plan_error_is_raised_on_the_driver(dataset):
    with pytest.raises(ash.TensorError, match="no axis 'T'"):
        ash.ray.transform(dataset, ash.Pipeline().flip("T"), "t")


def test_scoring(dataset, table, tmp_path):
    model = negation(tmp_path / "m.onnx", ["N", 3, 4, 6], NCHW, **BGR)
    expected = table.append_column("prediction", ash.predict(table["t"], model, cast=True))
    assert_same(ash.ray.predict(dataset, model, "t", cast=True), expected, tmp_path / "out")


def test_several_columns_a_function_and_several_outputs(dataset, table, tmp_path):
    def model(t, id):
        return {"bright": t.mean((1, 2, 3)) + id, "name": id.astype(str)}

    outputs = ["bright", "name"]
    expected = ash.predict(
        {name: table[name] for name in ("t", "id")}, model, output=outputs, cast=True
    )
    result = ash.ray.predict(dataset, model, ["t", "id"], output=outputs, cast=True)
    assert_same(result, table.append_column("prediction", expected), tmp_path / "out")


def test_image_files_are_decoded_and_packed(tmp_path):
    table = pa.table(
        {"id": range(9), "t": [file_of(photo(20 + position)) for position in range(9)]}
    )
    for name, pipeline in [
        ("open", ash.Pipeline().decode()),
        ("packed", ash.Pipeline().decode().resize(H=8, W=8).to_packed()),
    ]:
        result = ash.ray.transform(ray.data.from_arrow(table), pipeline, "t")
        assert_same(result, pipeline.transform(table, "t"), tmp_path / name)


def test_files_are_scored_on_the_cluster(cluster, dataset, table, tmp_path):
    model = negation(tmp_path / "m.onnx", ["N", 3, 4, 6], NCHW, **BGR)
    job = backfill(
        cluster, tmp_path / "in", tmp_path / "out", ["--model", model, "--cast", "--into", "y"]
    )
    errors = job.communicate(timeout=300)[1]
    assert job.returncode == 0, errors
    assert (
        pq.read_table(tmp_path / "out")["y"].to_pylist()
        == ash.predict(table["t"], model, cast=True).to_pylist()
    )


def test_a_worker_loads_a_model_once_and_keeps_to_its_cpus(tmp_path):
    request = ModelSource(negation(tmp_path / "m.onnx", ["N", 72]))

    @ray.remote
    def look(request):
        return Worker(lambda model: (os.getpid(), id(model.load()), cpus.thread_limit()))(request)

    seen = set(ray.get([look.remote(request) for _ in range(12)]))
    assert len(seen) == len({pid for pid, _, _ in seen})
    assert {threads for _, _, threads in seen} == {1}
    assert ray.get(look.options(num_cpus=2).remote(request))[2] == 2


def test_rays_own_tensors_once_ray_has_registered_them():
    result = ash.ray.transform(ray.data.from_numpy(pixels()), ash.Pipeline().flip(0), "data")
    (batch,) = result.iter_batches(batch_format="pyarrow")
    assert batch["data"].to_pylist() == as_lists(pixels()[:, ::-1])
    column = pq.read_table(DATA / "written_by" / "ray_v2.parquet")["t"]
    assert type(column.type).__module__.startswith("ray.")
    np.testing.assert_array_equal(ash.to_numpy(column), np.arange(120).reshape(5, 2, 3, 4))
    ragged = pq.read_table(DATA / "written_by" / "ray_ragged.parquet")["t"]
    with pytest.raises(ash.TensorError, match=r"\(1, 3, 4\)"):
        ash.Pipeline().retype((2, 3, 4))(ragged)


def backfill(cluster, source, target, flags):
    command = [
        sys.executable,
        "-m",
        "arrowshape",
        "apply",
        source,
        target,
        "--column",
        "t",
        "--engine",
        "ray",
        *flags,
    ]
    return subprocess.Popen(
        command, env=clean_environment(RAY_ADDRESS=cluster), stderr=subprocess.PIPE, text=True
    )


def kill_a_busy_worker(job):
    while job.poll() is None:
        # The cluster's processes are this test's own descendants.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "Worker.__call__" in " ".join(process.cmdline()):
                    return process.kill()
        time.sleep(0.01)
    return pytest.fail("no worker was writing a file")


def test_the_backfill_joins_a_cluster_and_outlives_a_worker(cluster, tmp_path):
    source, target = tmp_path / "in", tmp_path / "out"
    source.mkdir()
    for shard in range(4):
        column = ash.from_numpy(pixels(100, (224, 224, 3), seed=shard), dims="HWC", channels="RGB")
        pq.write_table(pa.table({"t": column}), source / f"{shard}.parquet", row_group_size=25)
    job = backfill(cluster, source, target, ["--permute", "CHW"])
    kill_a_busy_worker(job)
    errors = job.communicate(timeout=300)[1]
    assert job.returncode == 0, errors

    ash.transform_file(source, tmp_path / "local", {"t": ash.Pipeline().permute("CHW")})
    assert {file.name for file in target.iterdir()} == {file.name for file in source.iterdir()}
    for file in target.iterdir():
        assert pq.read_table(file).equals(pq.read_table(tmp_path / "local" / file.name))


def test_a_bad_row_on_a_worker_is_one_line(cluster, tmp_path):
    pq.write_table(pa.table({"t": [[1, 2], [3]]}), tmp_path / "in.parquet")
    job = backfill(cluster, tmp_path / "in.parquet", tmp_path / "out.parquet", ["--retype", "2"])
    errors = job.communicate(timeout=300)[1]
    assert job.returncode == 1
    assert "Traceback" not in errors
    # Ray prints notices of its own, at any time.
    (ours,) = (line for line in errors.splitlines() if "arrowshape: error:" in line)
    assert "needs a length of 2" in ours


def test_a_model_lives_in_actors_that_unpickle_it_once(dataset):
    class Counting:
        def __setstate__(self, state):
            self.calls = 0

        def __init__(self):
            self.calls = 0

        def __call__(self, batch):
            self.calls += bool(batch.any())
            in_actor = (
                ray.is_initialized()
                and os.getpid() != driver
                and ray.get_runtime_context().get_actor_id()
            )
            return np.tile([self.calls, bool(in_actor)], (len(batch), 1))

    driver = os.getpid()
    scored = ash.ray.transform(
        dataset, ash.Pipeline().predict(Counting()), "t", batch_size=5, concurrency=1
    )
    calls, in_actor = np.array(
        [
            row
            for batch in scored.iter_batches(batch_format="pyarrow")
            for row in batch["t"].to_pylist()
            if row
        ]
    ).T
    # The actor tries a few made-up rows first. One object then counts all eight batches.
    assert sorted(set(calls - calls.min())) == list(range(8))
    assert in_actor.all()


def test_two_models_in_turn_fit_two_cores(dataset, table, tmp_path):
    result = ash.ray.predict(
        ash.ray.predict(dataset, np.square, "t"), np.square, "prediction", into="again"
    )
    once = ash.Pipeline().predict(np.square)
    expected = once.transform(
        once.transform(table, "t", output="prediction"), "prediction", output="again"
    )
    assert_same(result, expected, tmp_path / "out")


def test_the_driver_needs_no_gpu(dataset, tmp_path):
    path = negation(tmp_path / "m.onnx", ["N", 72])
    assert isinstance(
        ash.ray.predict(dataset, path, "t", device="cuda", cast=True, num_gpus=1), ray.data.Dataset
    )
    with pytest.raises(ash.TensorError, match="no output"):
        ash.ray.predict(dataset, path, "t", output="missing", num_gpus=1)


def test_a_prediction_replaces_no_column(dataset):
    scored = ash.ray.predict(dataset, np.square, "t")
    with pytest.raises(ash.TensorError, match="'prediction' already"):
        ash.ray.predict(scored, np.square, "t")


def test_a_refresh_outlives_a_worker(cluster, tmp_path):
    marker, driver = tmp_path / "killed", os.getpid()

    def doubled(batch):
        assert os.getpid() != driver
        if 77 in batch and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return 2 * batch

    def run_once(count):
        rows = pl.DataFrame({"id": range(count), "x": np.arange(float(count))[:, None]})
        scoring = ash.Pipeline().predict(doubled, returns=ash.TensorSpec("f64", 1), version="1")
        return ash.refresh(rows, target, {"y": ("x", scoring)}, key="id", engine="ray").computed

    target = tmp_path / "t.delta"
    assert [run_once(count) for count in (500, 500, 600)] == [500, 0, 100]
    assert marker.exists()
    found = ash.scan_table(target).collect().sort("id")["y"]
    assert found.to_list() == [[2 * number] for number in range(600)]
    ragged, features = (
        pl.DataFrame({"id": ["a", "b"], "x": [[1], []]}),
        {"y": ("x", ash.Pipeline().retype(1))},
    )
    with pytest.raises(ash.TensorError, match="whose key is 'b'"):
        ash.refresh(ragged, tmp_path / "bad.parquet", features, key="id", engine="ray")

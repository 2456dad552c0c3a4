"""Stored data keeps opening, and keeps its meaning.

Nothing here is regenerated. A change may add to it, and may not alter what stands.
"""

import json
import pickle
import shutil

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowshape as ash
from tests.helpers import DATA, as_lists

FORMAT_1 = DATA / "format1"
VALUES = np.arange(72).reshape(3, 2, 4, 3)
SPECS = {
    "image": ash.TensorSpec("uint8", (2, 4, 3), "HWC", "RGB"),
    "canonical": ash.TensorSpec("uint8", (2, 4, 3), "HWC", "RGB"),
    "plain": ash.TensorSpec("float32", (6, 4)),
    "named": ash.TensorSpec("int16", (12, 2), ["durée", "channel"], ["left", "right"]),
}


@pytest.mark.parametrize(
    "name", ["pyarrow.parquet", "polars.parquet", "pyarrow.arrow", "polars.arrow"]
)
def test_columns_in_format_1_open(name):
    path = FORMAT_1 / name
    parquet = path.suffix == ".parquet"
    table = pq.read_table(path) if parquet else pa.ipc.open_file(path).read_all()
    frame = pl.read_parquet(path) if parquet else pl.read_ipc(path)
    for column, spec in SPECS.items():
        assert ash.spec_of(table[column]) == ash.spec_of(frame[column]) == spec
        assert table[column].to_pylist() == frame[column].to_list() == as_lists(VALUES, [1])
        assert frame[column].tensor.retype().dtype == frame[column].dtype, (
            "the spelling has changed"
        )


def test_a_pipeline_of_every_step_in_format_1_opens():
    text = (FORMAT_1 / "pipeline.json").read_text()
    pipeline = ash.Pipeline.from_json(text)
    assert json.loads(pipeline.to_json()) == json.loads(text)
    normalised = (VALUES[:, ::-1, 1:3] * 2 - [1, 2, 3]) / [4, 2, 1]
    expected = normalised.reshape(3, 6, 2).swapaxes(1, 2)
    assert pipeline(pq.read_table(FORMAT_1 / "pyarrow.parquet")["plain"]).to_pylist() == as_lists(
        expected, [1]
    )


PACKED = ash.TensorSpec("int16", (2, 4, 3), "HWC", "RGB")
VARIABLE = ash.TensorSpec("float32", (None, None, 3), "HWC", "RGB")


@pytest.mark.parametrize(
    "name", ["pyarrow.parquet", "polars.parquet", "pyarrow.arrow", "polars.arrow", "table.pickle"]
)
def test_packed_and_variable_columns_open(name):
    path = DATA / "packed_and_variable" / name
    if path.suffix == ".pickle":
        table, frame = pickle.loads(path.read_bytes())
    elif path.suffix == ".parquet":
        table, frame = pq.read_table(path), pl.read_parquet(path)
    else:
        table, frame = pa.ipc.open_file(path).read_all(), pl.read_ipc(path)
    packed = [VALUES[0].astype("<i2").tobytes(), None, VALUES[2].astype("<i2").tobytes()]
    assert table["packed"].to_pylist() == frame["packed"].to_list() == packed
    for container in (table, frame):
        assert (ash.spec_of(container["packed"]), ash.spec_of(container["variable"])) == (
            PACKED,
            VARIABLE,
        )
        rows = [
            row if row is None else row.tolist() for row in ash.iter_numpy(container["variable"])
        ]
        assert rows == [VALUES[0].tolist(), None, VALUES[2, :1, :3].tolist()]
    for column in frame:
        assert column.tensor.retype().dtype == column.dtype, "the spelling has changed"


def test_a_pipeline_of_the_image_and_answer_verbs_opens():
    text = (DATA / "packed_and_variable" / "pipeline.json").read_text()
    assert json.loads(ash.Pipeline.from_json(text).to_json()) == json.loads(text)


def test_a_pickled_pipeline_opens():
    pipeline = pickle.loads((FORMAT_1 / "pipeline.pickle").read_bytes())
    assert pipeline == ash.Pipeline.from_json((FORMAT_1 / "pipeline.json").read_text())


def test_pickled_objects_of_the_second_release_open():
    folder = DATA / "packed_and_variable"
    found = pickle.loads((folder / "objects.pickle").read_bytes())
    spec = ash.TensorSpec("float32", (None, 4, 3), "HWC", "RGB")
    assert found["every step"] == ash.Pipeline.from_json((folder / "pipeline.json").read_text())
    assert found["with a spec"] == ash.Pipeline().conform(spec)
    assert found["spec"] == found["arrow type"].spec == found["polars dtype"].spec == spec
    expected = (np.sqrt(VALUES) @ [[1, 2], [3, 4], [5, 6]]).sum((1, 2, 3))
    np.testing.assert_allclose(found["with a model"](VALUES), expected)
    assert found["lazy frame"].collect()["t"].tensor.permute("WH").to_list() == [[0, 3, 1, 4, 2, 5]]
    assert isinstance(found["error"], ash.TensorError)
    assert "multiple of 2" in str(found["error"])


def test_pickled_columns_open():
    columns = pickle.loads((FORMAT_1 / "columns.pickle").read_bytes())
    assert {ash.spec_of(column) for column in columns.values()} == {SPECS["image"]}
    assert columns["array"].to_pylist() == columns["chunked"].to_pylist() == as_lists(VALUES, [1])
    assert columns["series"].to_list() == as_lists(VALUES, [1])


def test_outputs_with_receipts_by_size_and_time_are_ours_and_stale(tmp_path):
    shutil.copytree(FORMAT_1 / "half_finished", tmp_path, dirs_exist_ok=True)
    source, target = tmp_path / "source", tmp_path / "target"
    before = {file: pq.read_table(file)["image"].to_pylist() for file in target.glob("*.parquet")}
    job = {"image": ash.Pipeline().center_crop(W=2).permute("CHW").retype(dims="CHW")}
    with pytest.raises(ash.TensorError, match="Pass sync"):
        ash.transform_file(source, target, job)
    ash.transform_file(source, target, job, sync=True)
    assert {file: pq.read_table(file)["image"].to_pylist() for file in before} == before
    expected = as_lists(VALUES[:, :, 1:3].transpose(0, 3, 1, 2), [1])
    assert pq.read_table(target / "d.parquet")["image"].to_pylist() == expected


def test_receipts_that_go_by_contents_are_honoured(tmp_path):
    shutil.copytree(DATA / "packed_and_variable" / "finished", tmp_path, dirs_exist_ok=True)
    source, target = tmp_path / "source", tmp_path / "target"
    before = {file: file.stat().st_ino for file in target.iterdir()}
    job = {"image": ash.Pipeline().resize(H=3).to_packed()}
    ash.transform_file(source, target, job, into={"image": "small"})
    assert {file: file.stat().st_ino for file in target.iterdir()} == before


THIRD = DATA / "arithmetic"
SAVED = json.loads((THIRD / "pipelines.json").read_text())


@pytest.mark.parametrize("name", SAVED)
def test_steps_of_the_third_release_do_what_they_did(name):
    column = pq.read_table(THIRD / "source" / "a.parquet")[SAVED[name]["column"]]
    recorded = pa.ipc.open_file(THIRD / "results.arrow").read_all()[name]
    pickled = pickle.loads((THIRD / "pipelines.pickle").read_bytes())[name]
    loaded = ash.Pipeline.from_json(SAVED[name]["pipeline"])
    assert pickled == loaded == ash.Pipeline.from_json(loaded.to_json())
    result = loaded(column)
    assert result.type == recorded.type
    if name in ("exp", "log", "sigmoid"):  # Their last bit depends on the processor.
        found, wanted = (
            ash.to_numpy(output_column, fill_null=0) for output_column in (result, recorded)
        )
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6)
    else:
        assert repr(result.to_pylist()) == repr(recorded.to_pylist())


def test_a_pickled_function_with_returns_opens():
    pipeline = pickle.loads((THIRD / "pipelines.pickle").read_bytes())["function"]
    reals = pq.read_table(THIRD / "source" / "a.parquet")["reals"].drop_null()
    result = pipeline(reals)
    assert ash.spec_of(result).dims == ("H", "W", "C")
    np.testing.assert_array_equal(ash.to_numpy(result), np.sqrt(ash.to_numpy(reals)))


def is_done_again(folder, name, column, pipeline):
    """Run a job over what the third release wrote, and see that a second run writes nothing."""
    shutil.copytree(THIRD, folder, dirs_exist_ok=True)
    job = folder / "source", folder / "targets" / name, {column: pipeline}
    first, second = (ash.transform_file(*job, columns=["id"], sync=True) for _ in range(2))
    assert not second.written
    return bool(first.written)


def test_receipts_with_columns_are_honoured(tmp_path):
    pipeline = ash.Pipeline().add([1, 2, 3]).exp().normalize(mean=1).resize(H=2)
    assert not is_done_again(tmp_path / "same", "columns", "reals", pipeline)
    assert is_done_again(tmp_path / "other", "columns", "reals", pipeline.abs())


@pytest.mark.parametrize(
    ("name", "column", "pipeline", "is_stale"),
    [
        ("decode", "files", ash.Pipeline().decode().mean(), True),
        ("decode", "files", ash.Pipeline().decode(background=None).mean(), False),
        ("white", "files", ash.Pipeline().decode().mean(), False),
        ("exp", "bytes", ash.Pipeline().exp(), True),
        ("normalize", "doubles", ash.Pipeline().normalize(mean=1.7e9), True),
        ("resize", "clear", ash.Pipeline().resize(H=2), True),
    ],
)
def test_only_what_would_now_be_written_otherwise_is_stale(
    tmp_path, name, column, pipeline, is_stale
):
    assert is_done_again(tmp_path, name, column, pipeline) == is_stale

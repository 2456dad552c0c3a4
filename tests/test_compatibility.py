"""The two promises: stored data keeps opening, and programs keep working.

Nothing here is regenerated. A change may add to it, and may not alter what stands.
"""

import inspect
import json
import os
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


def test_a_pickled_pipeline_opens():
    pipeline = pickle.loads((FORMAT_1 / "pipeline.pickle").read_bytes())
    assert pipeline == ash.Pipeline.from_json((FORMAT_1 / "pipeline.json").read_text())


def test_pickled_columns_open():
    columns = pickle.loads((FORMAT_1 / "columns.pickle").read_bytes())
    assert {ash.spec_of(each) for each in columns.values()} == {SPECS["image"]}
    assert columns["array"].to_pylist() == columns["chunked"].to_pylist() == as_lists(VALUES, [1])
    assert columns["series"].to_list() == as_lists(VALUES, [1])


def test_a_half_finished_folder_job_resumes(tmp_path):
    shutil.copytree(FORMAT_1 / "half_finished", tmp_path, dirs_exist_ok=True)
    source, target = tmp_path / "source", tmp_path / "target"
    for file in source.iterdir():
        os.utime(file, (1_700_000_000,) * 2)  # As when the receipts were written.
    before = {file: file.stat().st_ino for file in target.iterdir()}
    job = {"image": ash.Pipeline().center_crop(W=2).permute("CHW").retype(dims="CHW")}
    ash.transform_file(source, target, job)
    assert {file: file.stat().st_ino for file in before} == before
    expected = as_lists(VALUES[:, :, 1:3].transpose(0, 3, 1, 2), [1])
    assert pq.read_table(target / "d.parquet")["image"].to_pylist() == expected


VERBS = """
    cast(value_type)
    center_crop(**sizes)
    conform(spec)
    crop(**ranges)
    flatten()
    flip(axis)
    normalize(*, scale=1, mean=0, std=1, value_type='float32')
    permute(order)
    rearrange(pattern, /, **sizes)
    reorder_channels(order, *, source=None, axis=None)
    reshape(shape, *, mode='channel_first')
    retype(shape=None, *, dims=None, channels=None)
    squeeze(axis=None)
    to_array()
    to_canonical()
    to_list()
    unsqueeze(axis, name=None)
"""
PREDICT = "predict(model, *, input=None, output=None, batch_size=None)"
SURFACE = {
    "ash": """
        Pipeline()
        TensorDtype(spec)
        TensorError
        TensorSpec(value_type, shape, dims=None, channels=None)
        TensorType(spec)
        dialects
        from_numpy(array, *, dims=None, channels=None)
        model_input(model, *, input=None, shape=None, dims=None, channels=None)
        predict(column, model, *, input=None, output=None, batch_size=None)
        ray
        spec_of(x)
        to_numpy(column, *, fill_null=None, copy=None)
        transform_file(source, target, pipelines, *, overwrite=False)
    """,
    "ash.dialects": """
        mlnet_extract_pixels(*, colors='RGB', order='ARGB', interleave=False, offset=0, scale=1, as_float=True)
        ncnn_reshape(w, h=None, c=None, *, d=None, permute=False)
        onnx_reshape(shape)
        tflite_reshape(new_shape, *, layout='HWC')
    """,
    "ash.ray": """
        predict(dataset, model, column, *, into='prediction', input=None, output=None, batch_size=None, **options)
        transform(dataset, pipeline, column, *, output=None, **options)
    """,
    "ash.TensorSpec('u8', 1)": """
        axis_index(axis)
        channel_axis
        channels
        dims
        shape
        size
        to_arrow()
        to_polars()
        value_type
    """,
    "ash.Pipeline()": f"""{VERBS}
        explain(spec)
        from_json(text)
        output_spec(spec)
        then(other)
        to_json()
        transform(table, column, *, output=None)
    """,
    "pl.col('t').tensor": VERBS + PREDICT,
    "pl.Series().tensor": f"""{VERBS}{PREDICT}
        preview(*, rows=16)
        to_numpy(*, fill_null=None, copy=None)
        to_torch(*, fill_null=None)
    """,
}


def spelled(name, value):
    if not callable(value) or value is ash.TensorError:
        return name
    parameters = [
        each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()
    ]
    return f"{name}{inspect.Signature(parameters)}"


@pytest.mark.parametrize("owner", SURFACE)
def test_public_names_and_signatures(owner):
    target = eval(owner)
    names = getattr(target, "__all__", [name for name in dir(target) if not name.startswith("_")])
    pinned = {line.strip() for line in SURFACE[owner].splitlines()} - {""}
    assert {spelled(name, getattr(target, name)) for name in names} == pinned

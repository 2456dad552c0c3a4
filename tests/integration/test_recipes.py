"""The recipes in the docs, against the real packages."""

import numpy as np
import pyarrow as pa
import pytest

import arrowshape as ash
from tests.helpers import DATA
from tests.integration.graphs import BGR, NCHW, negation
from tests.pages import run_page


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    negation(tmp_path / "model.onnx", ["N", 3, 224, 224], NCHW, **BGR)


def test_stores():
    run_page("docs/stores.md")


def test_lances_image_type_once_lance_has_registered_it():
    from lance.arrow import FixedShapeImageTensorType

    column = pa.ipc.open_file(DATA / "written_by" / "lance_image_tensor.arrow").read_all()["t"]
    assert isinstance(column.type, FixedShapeImageTensorType)
    expected = np.arange(120).reshape(5, 2, 4, 3)[:, ::-1]
    np.testing.assert_array_equal(ash.to_numpy(ash.Pipeline().flip(0)(column)), expected)


def test_models():
    run_page("docs/models.md")


@pytest.mark.usefixtures("cluster")
def test_scale():
    run_page("docs/scale.md")

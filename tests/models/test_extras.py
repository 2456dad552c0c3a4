"""What can be said of models and extras without their packages. The rest is in `integration/`."""

import sys

import polars as pl
import pytest

import arrowshape as ash
from tests.helpers import images


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("m.onnx", "onnxruntime", "onnx"),
        ("m.tflite", "ai_edge_litert.interpreter", "tflite"),
        ("m.keras", "keras", "tensorflow"),
    ],
)
def test_a_missing_runtime_names_its_extra(tmp_path, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).touch()
    with pytest.raises(ash.TensorError, match=rf"arrowshape\[{extra}\]"):
        ash.model_input(tmp_path / name)


def test_a_missing_extra_is_also_an_import_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r"arrowshape\[torch\]"):
        pl.Series(images()).tensor.to_torch()


@pytest.mark.parametrize(
    ("model", "message"),
    [("absent.onnx", "No model is at"), (__file__, "not a model"), (42, "not a model")],
)
def test_what_is_not_a_model_is_refused(model, message):
    with pytest.raises(ash.TensorError, match=message):
        ash.predict(images(), model)

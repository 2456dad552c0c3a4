"""What a model is fed by default, and which models are refused."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, parser

import arrowshape as ash
from arrowshape.cli import main
from tests.helpers import images

PIXELS = np.uint8([[0, 51, 255]])


def graph(body="y = Identity (x)", kind="float", **notes):
    header = (
        f'<ir_version: 8, opset_import: ["" : 17]> g ({kind}[batch,3] x) => ({kind}[batch,3] y)'
    )
    model = parser.parse_model(f"{header} {{ {body} }}")
    helper.set_model_props(model, notes)
    return model


class Scales(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x / 255 if x.dtype == torch.uint8 else x)


@pytest.mark.parametrize("returns", [None, ash.TensorSpec("float32", 3)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("model", [graph(), torch.nn.Linear(3, 3).eval()], ids=["onnx", "torch"])
def test_unscaled_pixels_are_refused_unless_cast(model, dtype, returns):
    with pytest.raises(ash.TensorError, match=r"normalize.*cast=True"):
        ash.predict(PIXELS.astype(dtype), model, returns=returns)
    converted = ash.predict(PIXELS.astype(dtype), model, cast=True, returns=returns)
    np.testing.assert_array_equal(converted, ash.predict(PIXELS.astype("f4"), model))


@pytest.mark.parametrize("returns", [None, ash.TensorSpec("float32", 2)])
def test_a_module_that_takes_bytes_gets_them(returns):
    module = Scales(3, 2).eval()
    for cast, fed in ((None, PIXELS), (False, PIXELS), (True, PIXELS.astype("f4"))):
        wanted = module(torch.from_numpy(fed)).detach()
        np.testing.assert_allclose(ash.predict(PIXELS, module, cast=cast, returns=returns), wanted)


@pytest.mark.parametrize(
    ("word", "wanted"),
    [
        ("NominalRange_0_255", [0, 51, 255]),
        ("Normalized_0_1", [0, 0.2, 1]),
        ("Normalized_1_1", [-1, -0.6, 1]),
        ("NominalRange_16_235", [16, 59.8, 235]),
    ],
)
def test_a_declared_range_is_followed(word, wanted):
    model = graph(**{"Image.NominalPixelRange": word})
    for column in (PIXELS, PIXELS * np.uint16(257)):
        np.testing.assert_allclose(ash.predict(column, model), [wanted], 1e-6)
    assert ash.predict(PIXELS.astype("f4"), model).tolist() == PIXELS.tolist()


@pytest.mark.parametrize(
    "model", [graph(kind="float16"), torch.nn.Linear(3, 3).half().eval()], ids=["onnx", "torch"]
)
def test_no_input_becomes_infinite(model):
    with pytest.raises(ash.TensorError, match="70000, which would be infinite"):
        ash.predict(np.array([[1.0, 2, 70_000]]), model)


@pytest.mark.parametrize("returns", [None, ash.TensorSpec("float32", 3)])
@pytest.mark.parametrize(
    "model",
    [
        graph("y = Softmax <axis = 0> (x)"),
        torch.nn.Softmax(0).eval(),
    ],
    ids=["onnx", "torch"],
)
def test_rows_that_mix_are_refused(model, returns):
    with pytest.raises(ash.TensorError, match="change each other's results"):
        ash.predict(np.float32([[1, 2, 3], [4, 0, 1], [1, 2, 3]]), model, returns=returns)


def test_a_graph_in_training_mode_is_refused():
    body = """
        r = Constant <value = float {{0.5}}> ()
        t = Constant <value = bool {{{}}}> ()
        y = Dropout (x, r, t)
    """
    assert ash.predict(np.float32([[1, 2, 3]]), graph(body.format(0))).tolist() == [[1, 2, 3]]
    with pytest.raises(ash.TensorError, match="training mode"):
        ash.predict(np.float32([[1, 2, 3]]), graph(body.format(1)))


def test_the_command_line_has_cast(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(graph(), "m.onnx")
    np.save("a.npy", PIXELS)
    command = ["apply", "a.npy", "b.parquet", "--column", "x", "--model", "m.onnx"]
    assert main(command) == 1
    assert "cast" in capsys.readouterr().err
    assert main([*command, "--cast"]) == 0


def test_labelled_constants_meet_by_label_or_are_refused():
    import pandas as pd
    import xarray as xr

    column = images(np.zeros((1, 1, 1, 3)))
    assert ash.Pipeline().add(pd.Series({"B": 3, "G": 2, "R": 1}))(column).to_pylist() == [
        [1, 2, 3]
    ]
    for constant in (
        xr.DataArray([1, 2, 3], dims="H"),
        pd.Series([1, 2, 3], [2, 1, 0]),
        pd.DataFrame([[1]]),
    ):
        for verb in (ash.Pipeline().add, ash.Pipeline().dot):
            with pytest.raises(ash.TensorError, match="labels would be lost"):
                verb(constant)

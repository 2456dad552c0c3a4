"""Real models, against their runtimes called by hand."""

import keras
import numpy as np
import onnxruntime
import polars as pl
import pytest
import tensorflow as tf
import torch
from ai_edge_litert.interpreter import Interpreter
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import arrowshape as ash
from tests.helpers import images, pixels, ragged

SEQUENCES = np.random.default_rng(0).random((6, 5, 3), "float32")


def test_scikit_learn_with_plain_columns_and_string_labels():
    frame = pl.DataFrame({"size": SEQUENCES.ravel(), "kind": list("abc") * 30})
    table = frame.to_pandas()
    columns = make_column_transformer((StandardScaler(), ["size"]), (OneHotEncoder(), ["kind"]))
    model = make_pipeline(columns, LogisticRegression()).fit(
        table, np.where(table["size"] > 0.5, "large", table["kind"])
    )
    outputs = ["output_label", "output_probability"]
    scored = frame.select(
        pl.struct(pl.all()).tensor.predict(to_onnx(model, table[:1]), output=outputs)
    ).to_series()
    assert scored.struct["output_label"].to_list() == model.predict(table).tolist()
    np.testing.assert_allclose(
        scored.struct["output_probability"].tensor.to_numpy(), model.predict_proba(table), atol=1e-5
    )


def by_hand(path, row):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], row[None])
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]


def converted(model, folder, batch=None, **settings):
    model.export(folder / "saved", verbose=False, input_signature=[tf.TensorSpec((batch, 5, 3))])
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved"))
    vars(converter).update(settings)
    (folder / "m.tflite").write_bytes(converter.convert())
    return folder / "m.tflite"


def test_a_full_integer_tflite_model(tmp_path):
    model = keras.Sequential([keras.Input((5, 3)), keras.layers.Dense(4)])
    path = converted(
        model,
        tmp_path,
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([row[None]] for row in SEQUENCES),
        inference_input_type=tf.int8,
        inference_output_type=tf.int8,
    )
    interpreter = Interpreter(str(path))
    (scale, zero), (step, origin) = (
        details[0]["quantization"]
        for details in (interpreter.get_input_details(), interpreter.get_output_details())
    )
    levels = (np.rint(SEQUENCES / np.float32(scale)) + zero).clip(-128, 127).astype("int8")
    expected = np.stack([by_hand(path, row) for row in levels])
    np.testing.assert_array_equal(ash.predict(levels, path), expected, strict=True)
    np.testing.assert_allclose(
        ash.predict(SEQUENCES, path, quantize=True), (expected - float(origin)) * step, 1e-6
    )
    with pytest.raises(ash.TensorError, match="quantize=True"):
        ash.predict(SEQUENCES, path)


@pytest.mark.parametrize(("stateful", "batch"), [(False, 1), (True, 1), (True, None)])
def test_an_lstm_starts_each_row_afresh(tmp_path, stateful, batch):
    model = keras.Sequential(
        [
            keras.Input(batch_shape=(1, 5, 3)),
            keras.layers.LSTM(4, stateful=stateful, unroll=stateful),
        ]
    )
    path = converted(model, tmp_path, batch)
    expected = np.stack([by_hand(path, row) for row in SEQUENCES])
    for form in (path, tmp_path / "saved", model):
        np.testing.assert_allclose(ash.predict(SEQUENCES, form), expected, atol=1e-5)
    if stateful:
        with pytest.raises(ash.TensorError, match="cannot be reset"):
            ash.predict(SEQUENCES, Interpreter(str(path)))
    else:
        np.testing.assert_allclose(
            ash.predict(SEQUENCES, Interpreter(str(path))), expected, atol=1e-5
        )


def test_tflite_signatures(tmp_path):
    module, spec = tf.Module(), tf.TensorSpec([None, 3], name="x")
    signatures = {
        "a_negation": lambda x: {"minus": -x},
        "serving_default": lambda x: {"square": x * x},
    }
    tf.saved_model.save(
        module,
        str(tmp_path),
        {
            key: tf.function(signature).get_concrete_function(spec)
            for key, signature in signatures.items()
        },
    )
    (tmp_path / "m.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_saved_model(str(tmp_path), list(signatures)).convert()
    )
    rows = SEQUENCES[:, 0]
    np.testing.assert_array_equal(
        ash.predict({"x": rows}, tmp_path / "m.tflite", output="square"), rows**2
    )


class TimeMajor(torch.nn.Module):
    def __init__(self, turns):
        super().__init__()
        self.lstm, self.turns = torch.nn.LSTM(3, 4), turns

    def forward(self, x):
        return self.lstm(x.transpose(0, 1))[0].transpose(0, 1) if self.turns else self.lstm(x)[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("axes", [None, {0: "s0", 1: "s1"}, {0: "batch"}])
def test_a_pytorch_lstm_exported_with_its_default_layout(tmp_path, axes):
    lstm, path = torch.nn.LSTM(3, 4).eval(), tmp_path / "lstm.onnx"
    torch.onnx.export(
        lstm,
        torch.zeros(5, 1, 3),
        path,
        input_names=["x"],
        output_names=["y", "h", "c"],
        dynamic_axes=axes and {"x": axes},
        dynamo=False,
    )
    session = onnxruntime.InferenceSession(path)
    results = ash.predict(SEQUENCES, path, output=["y", "h"])
    for position, name in enumerate("yh"):
        expected = [session.run(None, {"x": row[:, None]})[position][:, 0] for row in SEQUENCES]
        np.testing.assert_allclose(results[name], expected, atol=1e-6)


@torch.no_grad()
def test_pytorch_modules_that_take_time_first():
    turning = TimeMajor(True).eval()
    expected = turning(torch.from_numpy(SEQUENCES))
    np.testing.assert_allclose(ash.predict(SEQUENCES, turning), expected, atol=1e-6)
    np.testing.assert_allclose(
        ash.predict(SEQUENCES, turning.lstm, output="0"), expected, atol=1e-6
    )
    with pytest.raises(ash.TensorError, match="is the batch"):
        ash.predict(SEQUENCES, TimeMajor(False).eval())


def test_a_pytorch_module_directly():
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.BatchNorm2d(2))
    chain = ash.Pipeline().permute("CHW").predict(module, cast=True)
    with pytest.raises(ash.TensorError, match=r"eval\(\)"):
        chain(images())

    def direct(values):
        return module(torch.from_numpy(values).permute(0, 3, 1, 2).float()).detach()

    module.eval()
    np.testing.assert_allclose(ash.to_numpy(chain(images())), direct(pixels()), atol=1e-4)
    module.append(torch.nn.Conv2d(2, 5, 1).eval())
    rows, column = ragged([(4, 6, 3), (9, 7, 3)], dims="HWC")
    assert str(ash.spec_of(chain(column))) == "tensor[f32, 5x?x?]"
    for row, ours in zip(rows, ash.iter_numpy(chain(column)), strict=True):
        np.testing.assert_allclose(ours, direct(row[None])[0], atol=1e-4)
    embedding = torch.nn.Embedding(128, 2).eval()
    np.testing.assert_array_equal(
        ash.predict(pixels(), embedding), embedding.weight.detach().numpy()[pixels()]
    )

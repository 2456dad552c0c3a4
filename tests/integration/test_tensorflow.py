from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import arrowshape as ash
from tests.helpers import images, pixels

FORMS = ["keras", "keras file", "saved path", "saved", "signature", "tflite path", "interpreter"]


def in_every_form(model, folder):
    model.save(folder / "model.keras")
    model.export(folder / "saved", verbose=False)
    (folder / "model.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved")).convert()
    )
    saved = tf.saved_model.load(str(folder / "saved"))
    forms = [
        model,
        folder / "model.keras",
        folder / "saved",
        saved,
        saved.signatures["serving_default"],
        folder / "model.tflite",
        Interpreter(str(folder / "model.tflite")),
    ]
    return dict(zip(FORMS, forms, strict=True))


@pytest.fixture(
    scope="module", params=[(None, 4, 6, 3), (2, 4, 6, 3), (None, None, None, 3)], ids=str
)
def doubling(request, tmp_path_factory):
    model = keras.Sequential([keras.Input(batch_shape=request.param), keras.layers.Rescaling(2.0)])
    return in_every_form(model, tmp_path_factory.mktemp("doubling"))


@pytest.mark.parametrize("form", FORMS)
def test_a_channel_first_column_is_scored_channel_last(doubling, form):
    assert ash.model_input(doubling[form], shape=(4, 6, 3)) == ash.TensorSpec("float32", (4, 6, 3))
    scores = (
        pl.Series(images())
        .tensor.permute("CHW")
        .tensor.predict(doubling[form], batch_size=3, cast=True)
    )
    np.testing.assert_array_equal(scores.tensor.to_numpy(), pixels() * np.float32(2), strict=True)


def test_threads_share_one_interpreter(doubling):
    def agrees(seed):
        values = pixels(1 + seed % 7, seed=seed)
        return np.array_equal(
            ash.predict(values, doubling["interpreter"], batch_size=1 + seed % 3, cast=True),
            values * 2.0,
        )

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(agrees, range(400)))


@pytest.fixture(scope="module")
def branching(tmp_path_factory):
    x = keras.Input((72,), name="x")
    outputs = {"triple": keras.layers.Rescaling(3.0)(x), "double": keras.layers.Rescaling(2.0)(x)}
    return in_every_form(keras.Model(x, outputs), tmp_path_factory.mktemp("branching"))


@pytest.mark.parametrize("form", FORMS)
def test_outputs_go_by_name(branching, form):
    with pytest.raises(ash.TensorError, match="2 outputs.*'double'"):
        ash.predict(images(), branching[form])
    for name, factor in (("double", 2.0), ("triple", 3.0)):
        np.testing.assert_array_equal(
            ash.predict(pixels(), branching[form], output=name, cast=True),
            pixels().reshape(5, 72) * factor,
        )


def test_inputs_go_by_name(tmp_path):
    inputs = {"wide": keras.Input((7,), name="wide"), "deep": keras.Input((2,), name="deep")}
    model = keras.Model(inputs, keras.layers.Concatenate()(list(inputs.values())))
    for form in in_every_form(model, tmp_path).values():
        assert ash.model_input(form, input="wide").shape == (7,)
        with pytest.raises(ash.TensorError, match="2 inputs"):
            ash.model_input(form)
        with pytest.raises(ash.TensorError, match="also needs"):
            ash.predict(np.zeros((1, 7)), form, input="wide")

"""Score a 784-wide MNIST column with a Keras model that takes 28x28, as SavedModel and as TFLite.

Needs the extras `tensorflow` and `tflite`.
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
import polars as pl
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import arrowshape as ash

DATA = Path(__file__).parent / "data"


def train(images: np.ndarray, labels: np.ndarray) -> keras.Model:
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((28, 28)),
            layers.Rescaling(1 / 255),
            layers.Flatten(),
            layers.Dense(32, "relu"),
            layers.Dense(10),
        ]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(images, labels, epochs=30, verbose=0)
    return model


def run_saved_model(path: Path, images: np.ndarray) -> np.ndarray:
    loaded = tf.saved_model.load(str(path))
    return loaded.serve(images).numpy()


def run_tflite(path: Path, images: np.ndarray) -> np.ndarray:
    runner = Interpreter(str(path)).get_signature_runner()
    (scores,) = runner(**dict.fromkeys(runner.get_input_details(), images)).values()
    return scores


def main(folder: Path) -> None:
    csv = pl.read_csv(DATA / "mnist_100.csv", has_header=False).rechunk()
    digits = csv.select(pixels=pl.concat_arr(pl.nth(range(784)).cast(pl.UInt8)), label=pl.nth(784))
    images = digits["pixels"].to_numpy().reshape(-1, 28, 28).astype("float32")
    labels = digits["label"].to_numpy()

    saved, lite = folder / "digits", folder / "digits.tflite"
    train(images, labels).export(saved, verbose=False)
    lite.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(saved)).convert())

    for path, run_directly in ((saved, run_saved_model), (lite, run_tflite)):
        # The model scales the pixels itself, so it gets them as they are, as floats.
        query = digits.lazy().select(pl.col("pixels").tensor.predict(path, cast=True))
        scores = query.collect(engine="in-memory")["pixels"].tensor.to_numpy()
        # Both sides score one batch: a runtime's last bits depend on how rows are batched.
        np.testing.assert_array_equal(scores, run_directly(path, images))
        print(
            f"{path.name}: {digits.dtypes[0]} -> {ash.model_input(path)} -> "
            f"{query.collect_schema()['pixels']}"
        )
        print(
            f"  equal to the runtime's own; {(scores.argmax(1) == labels).sum()} of its "
            f"{len(labels)} training digits right"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

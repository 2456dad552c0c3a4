"""`predict`, over the same work written by hand around onnxruntime."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import polars as pl

import arrowshape as ash
from benchmarks.measure import (
    IMAGE,
    TO_MODEL,
    header,
    image_frame,
    race,
    random_rows,
    ratio,
    row,
    to_model_by_hand,
)
from examples.resnet18 import save_resnet18

BATCH = 16
TWO_LAYERS = """<ir_version: 9, opset_import: ["": 18]> g (float[n, 784] x) => (float[n, 10] y)
    { a = MatMul(x, first)  b = Relu(a)  y = MatMul(b, second) }"""


def serving() -> None:
    random, pixels = np.random.default_rng(0), random_rows("uint8", (784,), 1)
    model = onnx.parser.parse_model(TWO_LAYERS)
    for name, shape in {"first": (784, 128), "second": (128, 10)}.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.random(shape, "f4"), name)
        )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    ours, scale = (
        partial(ash.Pipeline().normalize(scale=1 / 255).predict(session), pixels),
        np.float32(1 / 255),
    )

    def by_hand() -> np.ndarray:
        return session.run(None, {"x": pixels.astype("float32") * scale})[0]

    assert np.array_equal(ours(), by_hand())
    times = race({"ours": ours, "by hand": by_hand}, rounds=20_001)
    row(
        "One row of 784, two layers",
        f"{times['by hand'] * 1e6:.0f} µs",
        ratio(times["ours"] / times["by hand"]),
    )


def resnet() -> None:
    pixels = random_rows("uint8", IMAGE)[:128]
    frame = image_frame(pixels)
    with tempfile.TemporaryDirectory() as folder:
        model = save_resnet18(Path(folder, "resnet18.onnx"))
        session = onnxruntime.InferenceSession(model)
        # Dropping the labels stops predict from turning BGR back, so both sides do the same work.
        unlabelled = TO_MODEL.flatten().retype((3, 224, 224), dims="CHW")
        scores = pl.col("t").pipe(unlabelled).tensor.predict(model)

        def by_hand() -> np.ndarray:
            batches = (
                to_model_by_hand(pixels[position : position + BATCH])
                for position in range(0, len(pixels), BATCH)
            )
            return np.concatenate([session.run(None, {"image": batch})[0] for batch in batches])

        np.testing.assert_allclose(
            frame.select(scores)["t"].tensor.to_numpy(), by_hand(), atol=1e-4
        )
        times = race(
            {"ours": lambda: frame.select(scores), "by hand": by_hand},
            rounds=7,
            patience=30,
            pause=0.1,
        )
    row(
        f"ResNet-18, {len(pixels)} images",
        f"{times['by hand']:.1f} s",
        ratio(times["ours"] / times["by hand"]),
    )


def main() -> None:
    header("Scoring", "By hand", "Ours, over that")
    serving()
    resnet()

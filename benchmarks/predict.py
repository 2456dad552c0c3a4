"""ResNet-18 through `predict`, over a hand-written onnxruntime loop."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl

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


def main() -> None:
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
                to_model_by_hand(pixels[at : at + BATCH]) for at in range(0, len(pixels), BATCH)
            )
            return np.concatenate([session.run(None, {"image": batch})[0] for batch in batches])

        np.testing.assert_allclose(
            frame.select(scores)["t"].tensor.to_numpy(), by_hand(), atol=1e-4
        )
        times = race(
            {"ours": lambda: frame.select(scores), "by hand": by_hand}, rounds=7, patience=60
        )
    header("Rows", "Images a second", "Over the loop", "Target")
    row(
        len(pixels),
        f"{len(pixels) / times['ours']:.0f}",
        ratio(times["ours"] / times["by hand"]),
        "1.05x",
    )

"""Score photos that are stored as HWC BGR bytes with a ResNet-18 that takes CHW RGB floats.

Needs the extras `onnx` and `preview`, and the packages huggingface-hub and safetensors.
It downloads 47 MB of weights.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
from PIL import Image
from resnet18 import MEAN, STD, save_resnet18

import arrowshape as ash

DATA = Path(__file__).parent / "data"
CLASSES = {285: "Egyptian cat", 967: "espresso"}


def main(folder: Path) -> None:
    model = save_resnet18(folder / "resnet18.onnx")
    rgb = np.stack([Image.open(DATA / name).convert("RGB") for name in ("cat.png", "coffee.png")])
    photos = pl.LazyFrame({"image": [photo[..., ::-1].tobytes() for photo in rgb]})

    query = photos.select(
        logits=pl.col("image")
        .tensor.retype((224, 224, 3), dims="HWC", channels="BGR")
        .tensor.normalize(scale=1 / 255, mean=MEAN, std=STD)
        .tensor.predict(model)
    )
    print(f"The model takes {ash.model_input(model)} and gives {query.collect_schema()['logits']}")
    logits = query.collect(engine="in-memory")["logits"].tensor.to_numpy()

    mean, std = (np.float32([each[label] for label in "RGB"]) for each in (MEAN, STD))
    by_hand = ((rgb * np.float32(1 / 255) - mean) / std).transpose(0, 3, 1, 2)
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"image": by_hand})
    np.testing.assert_array_equal(logits, expected)
    np.testing.assert_array_equal(logits.argmax(1), list(CLASSES))
    print(
        "The logits equal onnxruntime's:", {int(best): CLASSES[best] for best in logits.argmax(1)}
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

"""DETR's two inputs and two outputs, to a table of boxes, against transformers.

Needs the extras `torch` and `huggingface`, transformers and timm. It downloads 170 MB of weights.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
from PIL import Image
from samples import save_jpegs
from transformers import AutoModelForObjectDetection, DetrImageProcessorPil

import arrowshape as ash

NAME = "facebook/detr-resnet-50"
THRESHOLD = 0.5
CANVAS = {"H": 1000, "W": 1000}
TO_CORNERS = [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]
"""From a centre and a size to left, top, right and bottom."""


def main(folder: Path) -> None:
    model = AutoModelForObjectDetection.from_pretrained(NAME).eval()
    pixels = ash.col("pixels")
    inputs = {
        "pixel_values": pixels.tensor.pad(**CANVAS),
        "pixel_mask": pixels.tensor.pad_mask(**CANVAS),
    }
    # The last class means that there is no object.
    classes = (
        ash.col("logits").tensor.softmax().tensor.take(list(range(model.config.num_labels)), axis=1)
    )
    boxes = (
        ash.scan_images(folder / "*_wide.jpg")
        .select("path", photo=ash.col("image").tensor.decode())
        .select(
            "path",
            height=ash.col("photo").tensor.size("H"),
            width=ash.col("photo").tensor.size("W"),
            pixels=ash.col("photo").pipe(ash.dialects.huggingface(NAME)),
        )
        .with_columns(found=ash.predict(inputs, model, output=["logits", "pred_boxes"]))
        .unnest("found")
        .select(
            "path",
            "height",
            "width",
            score=classes.tensor.max(1).tensor.to_array(),
            label=classes.tensor.argmax(1).tensor.to_array(),
            box=ash.col("pred_boxes").tensor.dot(TO_CORNERS).tensor.to_array(),
        )
        .explode("score", "label", "box")
        .filter(pl.col("score") > THRESHOLD)
        .select(
            "path",
            pl.col("label").replace_strict(model.config.id2label, return_dtype=pl.String),
            "score",
            box=pl.col("box") * pl.concat_arr("width", "height", "width", "height"),
        )
        .collect()
    )
    print(boxes)

    processor = DetrImageProcessorPil.from_pretrained(NAME)
    for path in sorted(folder.glob("*_wide.jpg")):
        photo, ours = Image.open(path), boxes.filter(path=str(path))
        canvas = {"height": CANVAS["H"], "width": CANVAS["W"]}
        with torch.no_grad():
            outputs = model(**processor(photo, pad_size=canvas, return_tensors="pt"))
        (theirs,) = processor.post_process_object_detection(outputs, THRESHOLD, [photo.size[::-1]])
        assert (
            ours["label"].to_list()
            == [model.config.id2label[int(label_id)] for label_id in theirs["labels"]]
            != []
        )
        np.testing.assert_allclose(ours["score"], theirs["scores"], atol=1e-3)
        np.testing.assert_allclose(ours["box"].to_numpy(), theirs["boxes"], atol=0.05)
    print("The boxes equal transformers'.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(save_jpegs(Path(scratch)))

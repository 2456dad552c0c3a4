"""Detect with DETR, crop each box, and classify it with ResNet-50, against transformers.

Needs the extras `torch` and `huggingface`, transformers and timm. It downloads 270 MB of weights.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from PIL import Image
from samples import save_jpegs

import arrowshape as ash

DETECTOR, CLASSIFIER = "facebook/detr-resnet-50", "microsoft/resnet-50"
THRESHOLD = 0.5
TO_CORNERS = [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]
"""From a centre and a size to left, top, right and bottom."""


def main(folder: Path) -> None:
    detector = transformers.AutoModelForObjectDetection.from_pretrained(DETECTOR).eval()
    classifier = transformers.AutoModelForImageClassification.from_pretrained(CLASSIFIER).eval()
    photo = ash.col("photo")
    width, height = photo.tensor.size("W"), photo.tensor.size("H")
    found = photo.pipe(ash.dialects.huggingface(DETECTOR)).tensor.predict(
        detector, output=["logits", "pred_boxes"]
    )
    # The last class means that there is no object.
    objects = (
        ash.col("logits")
        .tensor.softmax()
        .tensor.take(list(range(detector.config.num_labels)), axis=1)
    )
    corners = (
        ash.col("pred_boxes")
        .tensor.dot(TO_CORNERS)
        .tensor.clip(0, 1)
        .tensor.mul(pl.concat_arr(width, height, width, height))
    )
    left, top, right, bottom = (ash.col("box").tensor.take(position) for position in range(4))
    best = (
        photo.tensor.crop(H=(top, bottom), W=(left, right))
        .pipe(ash.dialects.huggingface(CLASSIFIER))
        .tensor.predict(classifier, output="logits")
        .tensor.softmax()
        .tensor.top_k(1, labels=classifier.config.id2label)
    )
    boxes = (
        ash.scan_images(folder / "*_wide.jpg")
        .select("path", photo=ash.col("image").tensor.decode())
        .with_columns(found=found)
        .unnest("found")
        .select(
            "path",
            "photo",
            box=corners.tensor.cast("int32").tensor.unstack(),
            certainty=objects.tensor.max(1).tensor.unstack(),
        )
        .explode("box", "certainty")
        .filter(pl.col("certainty") > THRESHOLD)
        .select("path", "box", best=best.list.first())
        .unnest("best")
        .collect()
    )
    print(boxes)

    detecting = transformers.DetrImageProcessorPil.from_pretrained(DETECTOR)
    classifying = transformers.ConvNextImageProcessorPil.from_pretrained(CLASSIFIER)
    for path in sorted(folder.glob("*_wide.jpg")):
        picture, ours = Image.open(path), boxes.filter(path=str(path))
        with torch.no_grad():
            outputs = detector(**detecting(picture, return_tensors="pt"))
            (theirs,) = detecting.post_process_object_detection(
                outputs, THRESHOLD, [picture.size[::-1]]
            )
            np.testing.assert_allclose(
                ours["box"].tensor.to_numpy(),
                theirs["boxes"].numpy().clip(0, picture.size * 2),
                atol=1.05,
            )
            crops = [picture.crop(box) for box in ours["box"].to_list()]
            scores, classes = (
                classifier(**classifying(crops, return_tensors="pt")).logits.softmax(1).max(1)
            )
        assert ours["index"].to_list() == classes.tolist() != []
        np.testing.assert_allclose(ours["score"], scores, atol=1e-4)
    print("The boxes, labels and scores equal transformers'.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(save_jpegs(Path(scratch)))

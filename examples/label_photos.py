"""A folder of JPEGs to a table of top-5 labels with microsoft/resnet-50, against transformers.

Needs the extras `torch` and `huggingface`, and transformers. It downloads 100 MB of weights.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
from PIL import Image
from samples import save_jpegs
from transformers import AutoModelForImageClassification, ConvNextImageProcessorPil

import arrowshape as ash

NAME = "microsoft/resnet-50"


def main(folder: Path) -> None:
    model = AutoModelForImageClassification.from_pretrained(NAME).eval()
    best = (
        ash.col("image")
        .tensor.decode()
        .pipe(ash.dialects.huggingface(NAME))
        .tensor.predict(model, output="logits")
        .tensor.softmax()
        .tensor.top_k(5, labels=model.config.id2label)
    )
    table = (
        ash.scan_images(folder).select("path", best=best).explode("best").unnest("best").collect()
    )
    print(table)

    processor = ConvNextImageProcessorPil.from_pretrained(NAME)
    for (path,), ours in table.group_by("path"):
        with torch.no_grad():
            logits = model(**processor(Image.open(path), return_tensors="pt")).logits[0]
        scores, classes = logits.softmax(0).topk(5)
        assert ours["label"].to_list() == [model.config.id2label[int(label)] for label in classes]
        np.testing.assert_allclose(ours["score"], scores, atol=1e-5)
    assert table.select(pl.col("path").n_unique()).item() == 4
    print("The labels and scores equal transformers'.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(save_jpegs(Path(scratch)))

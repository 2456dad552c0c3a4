"""Label a folder of photos with a pretrained ResNet-18: `python score_photos.py [FOLDER]`.

Needs the extras `onnx` and `huggingface`, and safetensors. It downloads 47 MB of weights.
"""

import json
import sys
import tempfile
from pathlib import Path

import polars as pl
from huggingface_hub import hf_hub_download
from resnet18 import NAME, save_resnet18
from samples import DATA

import arrowshape as ash


def labelled(folder: Path, model: Path) -> pl.DataFrame:
    # timm publishes no names for ImageNet's classes, which are the same for every model.
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
    best = (
        ash.col("image")
        .tensor.decode()
        .pipe(ash.dialects.huggingface(NAME))
        .tensor.predict(model)
        .tensor.softmax()
        .tensor.top_k(1, labels=config["id2label"])
    )
    return ash.scan_images(folder).select("path", best=best.list.first()).unnest("best").collect()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(sys.argv[1]) if sys.argv[1:] else DATA
        table = labelled(source, save_resnet18(Path(scratch, "resnet18.onnx")))
    with pl.Config(fmt_str_lengths=60, tbl_rows=40):
        print(table)
    if source.resolve() == DATA.resolve():
        assert table["label"].to_list() == ["Egyptian cat", "espresso"]

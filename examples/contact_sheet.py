"""Draw an image of the manual: `python examples/contact_sheet.py docs/pictures/preview.png`."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

import arrowshape as ash

DATA = Path(__file__).parent / "data"


def main(target: str) -> None:
    pair = np.stack([Image.open(DATA / name).convert("RGB") for name in ("cat.png", "coffee.png")])
    to_model = ash.Pipeline().reorder_channels("BGR").permute("CHW").normalize(scale=1 / 255)
    right = to_model(pl.Series(ash.from_numpy(pair, dims="HWC", channels="RGB")))
    flat = right.tensor.flatten()
    wrong_labels = flat.tensor.retype((3, 224, 224), dims="CHW", channels="RGB")
    wrong_axes = flat.tensor.retype((224, 224, 3), dims="HWC", channels="BGR")

    sheets = [column.tensor.preview() for column in (right, wrong_labels, wrong_axes)]
    Image.fromarray(np.hstack(sheets)).reduce(2).save(target, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])

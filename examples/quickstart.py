"""Real digits and photos through Polars expressions, on a batch that the compiled kernels take."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

import arrowshape as ash

DATA = Path(__file__).parent / "data"


def run(frame: pl.DataFrame, title: str, expr: pl.Expr) -> pl.DataFrame:
    result = frame.select(expr)
    print(
        f"{title} ({len(frame):,} rows)\n  before  {frame.dtypes[0]}\n   after  {result.dtypes[0]}"
    )
    return result


def main() -> None:
    csv = pl.read_csv(DATA / "mnist_100.csv", has_header=False)
    digits = csv.select(pixels=pl.concat_arr(pl.nth(range(784)).cast(pl.UInt8)))
    digits = run(digits, "Digits, retyped", pl.col("pixels").tensor.retype((28, 28), dims="HW"))
    for line in digits["pixels"].tensor.to_numpy()[35, 4:26:2]:
        print("         ", "".join("#" if pixel > 127 else "." for pixel in line))

    pair = [
        np.asarray(Image.open(DATA / name).convert("RGB")) for name in ("cat.png", "coffee.png")
    ]
    pixels = np.stack(pair * 128)
    photos = pl.DataFrame({"image": ash.from_numpy(pixels, dims="HWC", channels="RGB")})
    image = pl.col("image")
    run(photos, "Photos, flattened", image.tensor.flatten())
    prepared = run(
        photos,
        "Photos, as model input",
        image.tensor.reorder_channels("BGR")
        .tensor.permute("CHW")
        .tensor.normalize(mean=[104, 117, 123]),
    )
    by_hand = (pixels[..., ::-1] - np.float32([104, 117, 123])).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(prepared["image"].tensor.to_numpy(), by_hand)
    print(f"  equal to NumPy's result; ran on {'Numba' if 'numba' in sys.modules else 'NumPy'}")

    try:
        photos.lazy().select(image.tensor.retype((3, 224, 224))).collect_schema()
    except ash.TensorError as error:
        print(f"A mistake, caught before any data is read\n  {str(error).splitlines()[0]}")


if __name__ == "__main__":
    main()

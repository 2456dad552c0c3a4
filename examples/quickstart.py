"""Real digits and photos through Polars expressions: layouts first, then files to labels."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image
from samples import DATA, save_jpegs

import arrowshape as ash


def run(frame: pl.DataFrame, title: str, expr: pl.Expr) -> pl.DataFrame:
    result = frame.select(expr)
    print(
        f"{title} ({len(frame):,} rows)\n  before  {frame.dtypes[0]}\n   after  {result.dtypes[0]}"
    )
    return result


def label_photos() -> None:
    """With no network, the model is a toy that knows two photos by their thumbnails."""
    thumbnail = (
        ash.Pipeline().decode().resize(H=8, W=8).normalize(mean=128).flatten().l2_normalize()
    )
    known = ash.scan_images(DATA).select("path", ash.col("image").pipe(thumbnail)).collect()
    names, weights = [Path(path).stem for path in known["path"]], ash.to_numpy(known["image"]).T

    best = (
        ash.col("image")
        .pipe(thumbnail)
        .tensor.predict(lambda batch: 10 * batch @ weights)
        .tensor.softmax()
        .tensor.top_k(1, labels=names)
    )
    with tempfile.TemporaryDirectory() as scratch:
        table = (
            ash.scan_images(save_jpegs(Path(scratch))).select("path", best.list.first()).collect()
        )
    print("JPEGs of several sizes, labelled in one query by a toy model")
    for path, found in table.rows():
        print(f"  {Path(path).name:16} {found['label']:7} {found['score']:.2f}")
        assert Path(path).name.startswith(found["label"])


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
    print("  equal to NumPy's result")

    try:
        photos.lazy().select(image.tensor.retype((3, 224, 224))).collect_schema()
    except ash.TensorError as error:
        print(f"A mistake, caught before any data is read\n  {str(error).splitlines()[0]}")


if __name__ == "__main__":
    main()
    label_photos()

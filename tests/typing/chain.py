"""A user's program, for mypy and pyright. Each must complain of just the marked lines."""

import polars as pl

import arrowshape as ash

prepare = ash.Pipeline().resize(shortest=256).center_crop(H=224, W=224)
best: pl.Expr = (
    ash.col("image")
    .tensor.decode()
    .pipe(prepare)
    .tensor.predict("model.onnx")
    .tensor.mean(0, mask=ash.col("mask").tensor.pad_mask(T=8))
    .alias("scores")
    .tensor.top_k(5, labels=["a", "b"])
)
query = ash.scan_images("photos").select("path", best, ash.col("a").tensor.mean_rows())
height: int | None = ash.TensorSpec("uint8", (2, 3)).shape[0]

ash.col("image").tensor.decode().tensor.permut("CHW")  # wrong
ash.col("image").tensor.decode().tensor.resize(H=2, filter="cubic")  # wrong

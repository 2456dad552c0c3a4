"""Other shapes and value types, over the floor."""

from collections.abc import Callable, Iterator
from functools import partial

import einops
import numpy as np
import polars as pl
import pyarrow as pa

import arrowshape as ash
from benchmarks.measure import (
    IMAGE,
    TO_MODEL,
    against_floor,
    header,
    random_rows,
    ratio,
    row,
    to_model_by_hand,
)

P = ash.Pipeline()
TYPES = ["uint8", "uint16", "float32", "float64"]
Case = tuple[str, tuple[int, ...], ash.Pipeline, Callable[[np.ndarray], np.ndarray]]


def pattern(shape: tuple[int, ...], text: str, **sizes: int) -> Case:
    batched = "rows " + text.replace("->", "-> rows")
    return (
        f"`{text}`",
        shape,
        P.rearrange(text, **sizes),
        lambda x: einops.rearrange(x, batched, **sizes),
    )


def picking(title: str, shape: tuple[int, ...], order: list[int]) -> Case:
    return title, shape, P.reorder_channels(order, axis=-1), lambda x: x.take(order, -1)


def cases() -> Iterator[Case]:
    for channels in (2, 4, 5, 13, 200):
        yield pattern((101, 67, channels), "h w c -> c h w")
        yield pattern((channels, 101, 67), "c h w -> h w c")
    yield pattern((223, 225, 3), "h w c -> w h c")
    yield pattern((16, 112, 112, 3), "t h w c -> c t h w")
    yield pattern((3, 16, 112, 112), "c t h w -> t h w c")
    yield pattern((80, 3000), "mel t -> t mel")
    yield pattern((513, 431), "f t -> t f")
    yield pattern((1024, 1024), "h w -> w h")
    yield pattern((3, 5), "a b -> b a")
    yield pattern((3, 224, 224), "c (h p) (w q) -> (h w) (p q c)", p=14, q=14)
    yield pattern((12, 112, 112), "(c p q) h w -> c (h p) (w q)", p=2, q=2)
    yield picking("RGBA to RGB", (223, 225, 4), [0, 1, 2])
    yield picking("grey to three", (223, 225, 1), [0, 0, 0])
    yield picking(
        "shuffle channels", (57, 55, 64), np.random.default_rng(0).permutation(64).tolist()
    )
    yield "flip W", (223, 225, 3), P.flip(1), lambda x: x[:, :, ::-1]
    yield (
        "crop to 224",
        (256, 256, 3),
        P.retype(dims="HWC").center_crop(H=224, W=224),
        lambda x: x[:, 16:240, 16:240],
    )
    yield (
        "channel-last reshape to 4 channels",
        (3, 100, 100),
        P.reshape((4, -1), mode="channel_last"),
        lambda x: np.moveaxis(x, 1, -1).reshape(len(x), -1, 4).swapaxes(1, 2),
    )


def over_floor(
    values: np.ndarray, pipeline: ash.Pipeline, by_numpy: Callable, column: pl.Series | None = None
) -> str:
    frame = pl.DataFrame({"t": ash.from_numpy(values) if column is None else column})
    work = partial(frame.select, pl.col("t").pipe(pipeline))
    expected = by_numpy(values)
    assert np.array_equal(work()["t"].tensor.to_numpy(fill_null=0), expected)
    return ratio(against_floor({"ours": work}, values.nbytes + expected.nbytes)["ours"])


def with_a_null_row(values: np.ndarray) -> pl.Series:
    """As Parquet gives it back: with null children too."""
    values[7] = 0
    nulls = np.zeros(values.shape, bool)
    nulls[7] = True
    children = pa.array(values.ravel(), mask=nulls.ravel())
    lists = pa.FixedSizeListArray.from_arrays(
        children, values[0].size, mask=pa.array(nulls[:, 0, 0, 0])
    )
    return pl.Series(lists).tensor.retype(IMAGE)


def main() -> None:
    header("Shape", "Transform", *TYPES)
    for title, shape, *transform in cases():
        row(
            "x".join(map(str, shape)),
            title,
            *(over_floor(random_rows(kind, shape), *transform) for kind in TYPES),
        )

    _, _, *to_chw = pattern(IMAGE, "h w c -> c h w")
    batches = (random_rows(kind, IMAGE) for kind in TYPES)
    row(
        "224x224x3",
        "to CHW, with a null row",
        *(over_floor(x, *to_chw, with_a_null_row(x)) for x in batches),
    )
    for title, inner, text in [
        ("to CHW", (3001, 3), "h w c -> c h w"),
        ("transposed", (4001,), "h w -> w h"),
    ]:
        _, _, *transform = pattern(inner, text)
        row(
            "one row",
            title,
            *(over_floor(random_rows(kind, inner)[None], *transform) for kind in TYPES),
        )
    print()
    header("uint8 rows to model input", "Over the floor")
    for shape in (IMAGE, (223, 225, 3), (299, 299, 3), (97, 131, 3)):
        named = P.retype(dims="HWC", channels="RGB").then(TO_MODEL)
        row(
            "x".join(map(str, shape)),
            over_floor(random_rows("uint8", shape), named, to_model_by_hand),
        )

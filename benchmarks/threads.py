"""Rows a second against the number of threads. Each number of threads has a process of its own."""

import io
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import simplejpeg
from PIL import Image

import arrowshape as ash
from benchmarks import files as file_jobs
from benchmarks import images
from benchmarks.answers import MATRIX, softmax, top_five
from benchmarks.image_jobs import MEAN, STD, TO_INPUT
from benchmarks.measure import (
    IMAGE,
    THREADS,
    TO_MODEL,
    against_floor,
    header,
    image_frame,
    in_new_process,
    race,
    random_rows,
    row,
    to_model_by_hand,
)

Rates = dict[str, float]
T = pl.col("t")


def rates(
    title: str, count: int, contenders: dict[str, Callable[[], object]], **options: float
) -> Rates:
    times = race(contenders, **{"rounds": 7, "warm": True} | options)
    return {f"{title}: {name}": count / time for name, time in times.items()}


def photos() -> Rates:
    files = images.jpegs(256 * THREADS, 375, 500, quality=96, subsampling=0)
    frame = pl.DataFrame({"t": files})
    expected = images.threaded(files[:64], images.by_pillow)
    np.testing.assert_allclose(ash.to_numpy(TO_INPUT(frame["t"])[:64]), expected, atol=1e-5)
    return rates(
        "Photos",
        len(files),
        {
            "bare decode": partial(
                images.plain_decode,
                files,
                lambda file, buffer: simplejpeg.decode_jpeg(file, buffer=buffer),
            ),
            "arrowshape": partial(frame.select, T.pipe(TO_INPUT)),
            "OpenCV": partial(images.threaded, files, images.by_opencv),
            "polars-cv": partial(frame.select, images.by_polars_cv(is_resized=True)),
        },
    )


def thumbnails(format: str) -> Rates:
    files = []
    for position in range(64):
        file = io.BytesIO()
        Image.fromarray(images.PHOTOS[position % 4]()[position:, position:]).resize((32, 32)).save(
            file, format
        )
        files.append(file.getvalue())
    frame = pl.DataFrame({"t": files * 128 * THREADS})
    prepare = ash.Pipeline().decode().retype((32, 32, 3)).permute("CHW")
    prepare = prepare.normalize(scale=1 / 255, mean=MEAN, std=STD)
    pixels = np.stack([Image.open(io.BytesIO(file)) for file in files])
    expected = ((pixels / 255 - MEAN) / STD).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(ash.to_numpy(prepare(frame["t"])[-64:]), expected, atol=1e-5)
    return rates(
        f"32x32 {format}s",
        len(frame),
        {
            "arrowshape": partial(frame.select, T.pipe(prepare)),
            "polars-cv": partial(frame.select, images.by_polars_cv(is_resized=False)),
        },
    )


def moves() -> Rates:
    pixels = random_rows("uint8", IMAGE)
    frame, planar = image_frame(pixels), T.tensor.permute("CHW")
    streaming = partial(frame.lazy().select(planar).collect, engine="streaming")
    assert np.array_equal(ash.to_numpy(streaming()["t"]), pixels.transpose(0, 3, 1, 2))
    found = rates(
        "HWC to CHW",
        len(pixels),
        {"eager": partial(frame.select, planar), "streaming": streaming},
        rounds=31,
    )
    work = partial(frame.select, T.pipe(TO_MODEL))
    assert np.array_equal(ash.to_numpy(work()["t"][:64]), to_model_by_hand(pixels[:64]))
    over = against_floor({"ours": work}, 5 * pixels.nbytes)["ours"]
    return found | {"To normalised CHW: its time over a copy's": over}


def reductions() -> Rates:
    values = np.random.default_rng(0).standard_normal((200_000, 384), "float32")
    frame, few = pl.DataFrame({"t": ash.from_numpy(values)}), values[-1000:]
    best = T.tensor.top_k(5)
    cases = {
        "`l2_normalize`": (T.tensor.l2_normalize(), few / np.linalg.norm(few, axis=1)[:, None]),
        "`softmax`": (T.tensor.softmax(), softmax(few)),
        "`top_k`": (best, top_five(few)),
        "`dot`": (T.tensor.dot(MATRIX), few @ MATRIX),
    }
    for expr, expected in cases.values():
        result = frame.select(expr)["t"][-1000:]
        if expr is best:
            result = result.list.eval(pl.element().struct["index"]).list.to_array(5)
        np.testing.assert_allclose(ash.to_numpy(result), expected, 1e-4, 1e-4)
    return rates(
        "Vectors of 384",
        len(values),
        {name: partial(frame.select, expr) for name, (expr, _) in cases.items()},
    )


def folder() -> Rates:
    count, nbytes = max(4, 2 * THREADS), 8 * file_jobs.BLOCK.nbytes
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "in").mkdir()
        for position in range(count):
            file_jobs.make(Path(scratch, "in", f"{position}.parquet"), nbytes)
        work = partial(file_jobs.transform, f"{scratch}/in", f"{scratch}/out")
        rows = 8 * len(file_jobs.BLOCK)
        found = rates(
            "A folder of Parquet lists",
            count * rows,
            {"to CHW": work},
            rounds=3,
            patience=20,
            warm=False,
        )
        file_jobs.check(f"{scratch}/out/{count - 1}.parquet", rows)
    return found


def everything() -> Rates:
    cv2.setNumThreads(1)  # It gets every thread from the pool.
    return photos() | thumbnails("PNG") | thumbnails("JPEG") | moves() | reductions() | folder()


def main() -> None:
    cores = os.cpu_count() or 1
    counts = sorted({cores, *(2**power for power in range(cores.bit_length()))})
    columns = [in_new_process(everything, POLARS_MAX_THREADS=str(count)) for count in counts]
    header("Threads", *map(str, counts))
    for title in columns[0]:
        found = [column[title] for column in columns]
        row(title, *(f"{figure:,.0f}" if figure > 20 else f"{figure:.2f}x" for figure in found))

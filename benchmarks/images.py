"""JPEG files to normalised 3x224x224, over the floor, beside the peers."""

import io
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import polars as pl
import polars_cv
import simplejpeg
import skimage.data
import torch
from PIL import Image

import arrowshape as ash
from arrowshape.images import jpeg, png
from benchmarks.image_jobs import MEAN, STD, TO_INPUT, longest_first_call, peak_of_backfill
from benchmarks.measure import POOL, THREADS, header, in_new_process, race, ratio, row

PHOTOS = [skimage.data.astronaut, skimage.data.coffee, skimage.data.chelsea, skimage.data.rocket]
SCALE, SHIFT = (
    np.float32(constants)[:, None, None]
    for constants in (1 / (255 * np.array(STD)), np.divide(MEAN, STD))
)


def jpegs(count: int, height: int, width: int, **saving: int) -> list[bytes]:
    """Real photos, of varied sizes. Large ones are tiled, so that they keep their detail."""
    files, random = [], np.random.default_rng(0)
    for position in range(min(count, 64)):
        photo, tiles = PHOTOS[position % len(PHOTOS)](), max(1, height // 500)
        size = (width, height - int(random.integers(0, 48)))[:: -1 if position % 4 == 3 else 1]
        file = io.BytesIO()
        Image.fromarray(np.tile(photo, (tiles, tiles, 1))).resize(size).save(
            file, "JPEG", **({"quality": 90} | saving)
        )
        files.append(file.getvalue())
    return [files[position % len(files)] for position in range(count)]


def threaded(files: list[bytes], prepare: Callable[[bytes, np.ndarray], object]) -> np.ndarray:
    result = np.empty((len(files), 3, 224, 224), "float32")
    shares = [range(first, len(files), THREADS) for first in range(THREADS)]
    list(
        POOL.map(
            lambda share: [prepare(files[position], result[position]) for position in share], shares
        )
    )
    return result


def plain_decode(files: list[bytes], decode: Callable[[bytes, np.ndarray], object]) -> None:
    def work(share: list[bytes]) -> None:
        buffer = np.empty(4000 * 3000 * 3, "uint8")
        for file in share:
            decode(file, buffer)

    list(POOL.map(work, [files[first::THREADS] for first in range(THREADS)]))


def short_side(height: int, width: int) -> tuple[int, int]:
    return width * 256 // min(height, width), height * 256 // min(height, width)


def finish(pixels: np.ndarray, out: np.ndarray) -> None:
    top, left = ((size - 224) // 2 for size in pixels.shape[:2])
    np.multiply(pixels[top : top + 224, left : left + 224].transpose(2, 0, 1), SCALE, out=out)
    out -= SHIFT


def by_pillow(file: bytes, out: np.ndarray) -> None:
    image = Image.open(io.BytesIO(file))
    finish(np.asarray(image.resize(short_side(image.height, image.width), Image.BILINEAR)), out)


def by_opencv(file: bytes, out: np.ndarray) -> None:
    pixels = cv2.imdecode(np.frombuffer(file, "uint8"), cv2.IMREAD_COLOR_RGB)
    finish(cv2.resize(pixels, short_side(*pixels.shape[:2])), out)


def by_torchvision(file: bytes, out: np.ndarray) -> None:
    from torchvision.io import decode_jpeg
    from torchvision.transforms.v2 import functional

    pixels = functional.resize(
        decode_jpeg(torch.frombuffer(bytearray(file), dtype=torch.uint8)), [256]
    )
    finish(pixels.permute(1, 2, 0).numpy(), out)


def by_polars_cv(*, is_resized: bool) -> pl.Expr:
    steps = polars_cv.Pipeline().source("image_bytes")
    if is_resized:
        steps = steps.resize_min(256, filter="bilinear").crop(
            top=16, left=16, height=224, width=224
        )
    mean, std = ([255 * constant for constant in constants] for constants in (MEAN, STD))
    return (
        pl.col("t")
        .cv.pipe(steps.normalize_preset(mean=mean, std=std).transpose([2, 0, 1]))
        .sink("numpy")
    )


def whole_trip(title: str, files: list[bytes]) -> None:
    frame = pl.DataFrame({"t": files})
    contenders = {
        "arrowshape": partial(frame.select, pl.col("t").pipe(TO_INPUT)),
        "OpenCV": partial(threaded, files, by_opencv),
        "Pillow": partial(threaded, files, by_pillow),
        "polars-cv": partial(frame.select, by_polars_cv(is_resized=True)),
    }
    if find_spec("torchvision"):
        contenders["torchvision"] = partial(threaded, files, by_torchvision)
    ours = ash.to_numpy(contenders["arrowshape"]()["t"])
    np.testing.assert_allclose(ours, contenders["Pillow"](), atol=1e-5)
    del ours
    floors = {
        "simplejpeg": lambda file, buffer: simplejpeg.decode_jpeg(file, buffer=buffer),
        "imdecode": lambda file, _: cv2.imdecode(np.frombuffer(file, "uint8"), cv2.IMREAD_COLOR),
    }
    times = race(
        {name: partial(plain_decode, files, floor) for name, floor in floors.items()} | contenders,
        patience=5,
        warm=True,
    )
    floor = min(times.pop(name) for name in floors)
    cells = [ratio(time / floor) for time in times.values()]
    title += f", {np.mean([len(file) for file in files]) / 1000:,.0f} kB"
    row(title, f"{len(files) / floor:,.0f} a second", *cells, *["-"] * (5 - len(cells)))


def resize_alone(title: str, file: bytes, count: int) -> None:
    pixels = np.stack([simplejpeg.decode_jpeg(file)] * count)
    pictures, size = [Image.fromarray(pixel) for pixel in pixels], short_side(*pixels.shape[1:3])
    planes = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    interpolate = partial(
        torch.nn.functional.interpolate, size=size[::-1], mode="bilinear", antialias=True
    )
    contenders = {
        "ours": partial(ash.Pipeline().retype(dims="HWC").resize(shortest=256), pixels),
        "Pillow": lambda: list(
            POOL.map(lambda opened: opened.resize(size, Image.BILINEAR), pictures)
        ),
        "PyTorch": lambda: list(POOL.map(interpolate, planes.chunk(THREADS))),
    }
    assert np.array_equal(contenders["ours"](), contenders["Pillow"]())
    times = race(contenders)
    row(title, *(ratio(times[name] / times["ours"]) for name in ("Pillow", "PyTorch")))


def cost_of_checks(format: str, mode: str, size: tuple[int, int], **saving: int) -> str:
    file = io.BytesIO()
    Image.fromarray(PHOTOS[0]()).resize(size).convert(mode).save(file, format, **saving)
    files = pl.Series([file.getvalue()] * max(4, 4096 // size[0]))
    work = partial(ash.Pipeline().decode(), files)
    assert np.array_equal(next(ash.iter_numpy(work())), Image.open(file).convert("RGB"))

    def unchecked() -> None:
        with (
            patch.object(jpeg, "check_whole", lambda data: None),
            patch.object(png, "load_whole", lambda image, data: None),
        ):
            work()

    times = race({"checked": work, "unchecked": unchecked}, rounds=201)
    return ratio(times["checked"] / times["unchecked"])


def checks_for_loss() -> None:
    header("`decode` over its time without the checks for lost data", "500x375", "32x32")
    for title, format, mode, saving in [
        ("RGB JPEG", "JPEG", "RGB", {}),
        ("CMYK JPEG", "JPEG", "CMYK", {}),
        ("JPEG of a sampling that simplejpeg refuses", "JPEG", "CMYK", {"subsampling": 2}),
        ("RGB PNG", "PNG", "RGB", {}),
        ("Palette PNG", "PNG", "P", {}),
    ]:
        sizes = (500, 375), (32, 32)
        row(title, *(cost_of_checks(format, mode, size, **saving) for size in sizes))


def main() -> None:
    cv2.setNumThreads(1)  # The peers get every core from the pool.
    torch.set_num_threads(1)
    sets = {"500x375": jpegs(512, 375, 500), "4000x3000": jpegs(8, 3000, 4000)}
    header("JPEGs of about", "Floor", "arrowshape", "OpenCV", "Pillow", "polars-cv", "torchvision")
    # The floor follows a file's bytes, and the work after it does not.
    finer = jpegs(512, 375, 500, quality=96, subsampling=0)
    for title, files in [("500x375", finer), *sets.items()]:
        whole_trip(title, files)
    print()
    header("`resize` alone, from", "Pillow's time over ours", "PyTorch's")
    for (title, files), count in zip(sets.items(), (128, 4), strict=True):
        resize_alone(title, files[0], count)
    print()
    checks_for_loss()
    print()
    header("Folder to packed Parquet", "Peak memory")
    with tempfile.TemporaryDirectory() as scratch:
        for count in (2000, 20_000):
            folder = Path(scratch, str(count))
            folder.mkdir()
            for position in range(count):
                (folder / f"{position}.jpg").write_bytes(sets["500x375"][position % 512])
            row(
                f"{count:,} files", f"{in_new_process(peak_of_backfill, str(folder), count):.0f} MB"
            )
        wait = in_new_process(longest_first_call, f"{scratch}/2000")
    print(f"\nIn a new process, the slowest call took {wait:.1f} s more than a later one.")

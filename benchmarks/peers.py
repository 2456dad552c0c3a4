"""Transforms of 128 MB, over the floor, beside the peers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import polars as pl
import polars_cv
import torch

import arrowshape as ash
from benchmarks.measure import (
    IMAGE,
    MEAN,
    POOL,
    STD,
    THREADS,
    TO_MODEL,
    against_floor,
    header,
    random_rows,
    ratio,
    row,
    to_model_by_hand,
)

P, CV = ash.Pipeline(), polars_cv.Pipeline().source("array")
PEERS = ["NumPy", "PyTorch", "OpenCV", "polars-cv", "Polars"]


@dataclass
class Case:
    title: str
    dtype: str
    shape: tuple[int, ...]
    ours: ash.Pipeline
    numpy: Callable
    torch: Callable
    opencv: Callable | None
    polars_cv: polars_cv.Pipeline


def row_by_row(function: Callable, shape: tuple[int, ...], dtype: str | None = None) -> Callable:
    """Run an OpenCV call on each row, on every thread, straight into the output."""

    def run(values: np.ndarray) -> np.ndarray:
        result = np.empty((len(values), *shape), dtype or values.dtype)
        shares = np.array_split(values, THREADS), np.array_split(result, THREADS)
        list(POOL.map(lambda sources, targets: list(map(function, sources, targets)), *shares))
        return result

    return run


def permuting(
    title: str,
    dtype: str,
    shape: tuple[int, ...],
    order: tuple[int, ...],
    opencv: Callable,
) -> Case:
    axes = (0, *(axis + 1 for axis in order))
    return Case(
        title,
        dtype,
        shape,
        P.permute(order),
        lambda x: np.ascontiguousarray(x.transpose(axes)),
        lambda x: x.permute(axes).contiguous(),
        row_by_row(opencv, tuple(shape[axis] for axis in order)),
        CV.transpose(order),
    )


def split(image: np.ndarray, planes: np.ndarray) -> None:
    cv2.split(image, list(planes))


def merge(planes: np.ndarray, image: np.ndarray) -> None:
    cv2.merge(list(planes), image)


def transpose_planes(planes: np.ndarray, image: np.ndarray) -> None:
    cv2.transpose(planes.reshape(len(planes), -1), image.reshape(-1, len(planes)))


def normalise(image: np.ndarray, planes: np.ndarray) -> None:
    for source, plane, mean, std in zip(cv2.split(image)[::-1], planes, MEAN, STD, strict=True):
        cv2.addWeighted(source, 1 / 255 / std, source, 0, -mean / std, plane, cv2.CV_32F)


def torch_to_model(pixels: torch.Tensor) -> torch.Tensor:
    planes = pixels.permute(0, 3, 1, 2)
    result = torch.empty(planes.shape)
    for channel in range(3):
        result[:, channel] = planes[:, 2 - channel]
    return (
        result.mul_(1 / 255)
        .sub_(torch.tensor(MEAN)[:, None, None])
        .div_(torch.tensor(STD)[:, None, None])
    )


def patches(x: np.ndarray | torch.Tensor) -> np.ndarray | torch.Tensor:
    return x.reshape(-1, 14, 16, 14, 48).swapaxes(2, 3).reshape(-1, 196, 768)


LABELLED = P.retype(dims="HWC", channels="RGB")
CASES = [
    permuting("uint8 224x224x3, HWC to CHW", "uint8", IMAGE, (2, 0, 1), split),
    permuting("uint8 3x224x224, CHW to HWC", "uint8", (3, 224, 224), (1, 2, 0), merge),
    Case(
        "uint8 224x224x3, RGB to BGR",
        "uint8",
        IMAGE,
        LABELLED.reorder_channels("BGR"),
        lambda x: np.stack([x[..., 2], x[..., 1], x[..., 0]], axis=-1),
        lambda x: x.flip(-1),
        lambda x: cv2.cvtColor(x.reshape(-1, 224, 3), cv2.COLOR_RGB2BGR),
        CV.channel_swap([2, 1, 0]),
    ),
    permuting("float32 224x224x3, HWC to CHW", "float32", IMAGE, (2, 0, 1), split),
    Case(
        "uint8 HWC RGB to normalised float32 CHW BGR",
        "uint8",
        IMAGE,
        LABELLED.then(TO_MODEL),
        to_model_by_hand,
        torch_to_model,
        row_by_row(normalise, (3, 224, 224), "float32"),
        CV.channel_swap([2, 1, 0])
        .normalize_preset(
            mean=[255 * channel_mean for channel_mean in MEAN],
            std=[255 * channel_std for channel_std in STD],
        )
        .transpose([2, 0, 1]),
    ),
    permuting("uint8 32x32x3, HWC to CHW", "uint8", (32, 32, 3), (2, 0, 1), split),
    permuting("float32 28x28, transposed", "float32", (28, 28), (1, 0), cv2.transpose),
    permuting("float32 64x56x56, CHW to HWC", "float32", (64, 56, 56), (1, 2, 0), transpose_planes),
    Case(
        "uint8 224x224x3 to 16x16 patches",
        "uint8",
        IMAGE,
        P.rearrange("(h p) (w q) c -> (h w) (p q c)", p=16, q=16),
        patches,
        patches,
        None,
        CV.reshape([14, 16, 14, 48]).transpose([0, 2, 1, 3]).reshape([196, 768]),
    ),
]


def plain_polars(case: Case, expected: np.ndarray) -> pl.Expr | None:
    """Polars can move values by gathering each row, but has no per-channel arithmetic."""
    if expected.dtype != case.dtype:
        return None
    positions = case.numpy(
        np.arange(expected[0].size, dtype="uint32").reshape(1, *case.shape)
    ).ravel()
    return (
        pl.col("t")
        .ext.storage()
        .arr.to_list()
        .list.gather(pl.lit(pl.Series(positions)).implode())
        .list.to_array(len(positions))
    )


def measure(case: Case) -> dict[str, float]:
    values = random_rows(case.dtype, case.shape)
    expected = case.numpy(values)
    frame = pl.DataFrame({"t": ash.from_numpy(values)})
    nested = frame.select(pl.col("t").tensor.to_array())
    gather = plain_polars(case, expected)
    contenders = {
        "arrowshape": partial(frame.select, pl.col("t").pipe(case.ours)),
        "NumPy": partial(case.numpy, values),
        "PyTorch": partial(case.torch, torch.from_numpy(values)),
        "OpenCV": case.opencv and partial(case.opencv, values),
        "polars-cv": partial(
            nested.select,
            pl.col("t").cv.pipe(case.polars_cv).sink("array", shape=list(expected.shape[1:])),
        ),
        "Polars": None if gather is None else partial(frame.select, gather),
    }
    contenders = {name: work for name, work in contenders.items() if work}
    for name, work in contenders.items():
        result = work()
        result = (
            ash.to_numpy(result["t"]) if isinstance(result, pl.DataFrame) else np.asarray(result)
        )
        result = result.reshape(expected.shape)
        # Peers fold the constants, so their last bits may differ.
        close = (
            name != "arrowshape"
            and expected.dtype != case.dtype
            and np.allclose(result[::50], expected[::50], atol=1e-5)
        )
        assert close or np.array_equal(result, expected), f"{name} is wrong on {case.title}"
    return against_floor(contenders, values.nbytes + expected.nbytes)


def main() -> None:
    header("128 MB of", "arrowshape", *PEERS)
    for case in CASES:
        times = measure(case)
        ours = times.pop("arrowshape")
        peers = [ratio(times[name]) if name in times else "-" for name in PEERS]
        row(case.title, ratio(ours), *peers)

"""Timing, the floor, memory and tables."""

import json
import math
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl

import arrowshape as ash

INPUT_BYTES = 128_000_000
THREADS = pl.thread_pool_size()
POOL = ThreadPoolExecutor(THREADS)
IMAGE = (224, 224, 3)
MEAN, STD = [0.406, 0.456, 0.485], [0.225, 0.224, 0.229]
TO_MODEL = (
    ash.Pipeline()
    .reorder_channels("BGR")
    .permute("CHW")
    .normalize(scale=1 / 255, mean=MEAN, std=STD)
)


def describe_machine() -> str:
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("polars", "pyarrow", "numpy", "llvmlite")
    )
    return (
        f"{platform.machine()}, {THREADS} threads, Python {platform.python_version()}, {packages}"
    )


def random_rows(dtype: str, shape: tuple[int, ...], nbytes: int = INPUT_BYTES) -> np.ndarray:
    rows = max(1, nbytes // (math.prod(shape) * np.dtype(dtype).itemsize))
    return (
        np.random.default_rng(0).integers(0, 256, (rows, *shape), "uint8").astype(dtype, copy=False)
    )


def image_frame(pixels: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame({"t": ash.from_numpy(pixels, dims="HWC", channels="RGB")})


def to_model_by_hand(pixels: np.ndarray) -> np.ndarray:
    """`TO_MODEL` in NumPy: one strided cast, then arithmetic in place."""
    result = np.ascontiguousarray(pixels[..., ::-1].transpose(0, 3, 1, 2), "float32")
    result *= np.float32(1 / 255)
    result -= np.float32(MEAN)[:, None, None]
    result /= np.float32(STD)[:, None, None]
    return result


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def race(
    contenders: dict[str, Callable[[], object]],
    rounds: int = 15,
    patience: float = 3,
    pause: float = 0,
    reset: Callable[[], object] | None = None,
    warm: bool = False,
) -> dict[str, float]:
    """Give median times, interleaved. One that has used up `patience` seconds sits out.

    A `pause` before each lets threads that spin after their work, as BLAS's do, go to sleep.
    `reset` runs before each too, and is not timed. With `warm` so does the work itself: a virtual
    machine takes back pages that lie idle, and whoever runs first would pay to have them again.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            if sum(times[name]) < patience:
                if reset:
                    reset()
                if warm:
                    work()
                if pause:
                    time.sleep(pause)
                times[name].append(seconds(work))
    return {name: statistics.median(time) for name, time in times.items()}


def against_floor(
    contenders: dict[str, Callable[[], object]], moved_bytes: int
) -> dict[str, float]:
    """Divide each time by the faster copy of half of the bytes read and written."""
    source, target = (
        buffer[: moved_bytes // 2] for buffer in _warm_buffers(math.ceil(moved_bytes / 8e8))
    )
    parts = np.array_split(target, THREADS), np.array_split(source, THREADS)
    floors = {
        "one thread": lambda: np.copyto(target, source),
        "all threads": lambda: list(POOL.map(np.copyto, *parts)),
    }
    times = race(floors | contenders)
    floor = min(times.pop(name) for name in floors)
    return {name: time / floor for name, time in times.items()}


@cache
def _warm_buffers(scale: int) -> tuple[np.ndarray, np.ndarray]:
    return np.ones(scale * 400_000_000, "uint8"), np.ones(scale * 400_000_000, "uint8")


def memory_mb(kind: str = "VmHWM") -> float:
    """Read this process's peak resident memory, or with "VmRSS" its present. Linux only."""
    (line,) = (
        line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(kind)
    )
    return int(line.split()[1]) * 1024 / 1e6


def in_new_process(
    function: Callable[..., object], *arguments: object, **environment: str
) -> object:
    call = f"{function.__name__}(*{arguments!r})"
    code = f"import json; from {function.__module__} import *; print(json.dumps({call}))"
    return json.loads(
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)
    )


def header(*titles: str) -> None:
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def ratio(value: float) -> str:
    return f"{value:.2f}x" if value < 10 else f"{value:.0f}x"

"""Arithmetic on 128 MB of float32 vectors, and boxes that differ by row."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

import arrowshape as ash
from benchmarks.measure import (
    INPUT_BYTES,
    POOL,
    THREADS,
    against_floor,
    header,
    image_frame,
    race,
    random_rows,
    ratio,
    row,
)

RANDOM = np.random.default_rng(0)
A, B = (RANDOM.random((INPUT_BYTES // 1536, 384), "float32") + 0.5 for _ in "ab")
MEAN = A[0].copy()
FRAME = pl.DataFrame({"a": ash.from_numpy(A), "b": ash.from_numpy(B)})
T = pl.col("a").tensor


def checked(expr: pl.Expr, expected: np.ndarray) -> Callable[[], object]:
    np.testing.assert_allclose(ash.to_numpy(FRAME.select(expr)["a"]), expected, 1e-6)
    return partial(FRAME.select, expr)


def against_copies() -> None:
    header("float32 vectors of 384", "Over a copy of the bytes moved")
    cases = {
        "`mul` by a number": (T.mul(0.5), lambda: A * 0.5, 2),
        "`sub` of a vector": (T.sub(MEAN), lambda: A - MEAN, 2),
        "`add` of an operand column": (T.add("b"), lambda: A + B, 3),
        "Five verbs with constants": (
            T.sub(MEAN).tensor.truediv(MEAN).tensor.mul(2.0).tensor.add(1.0).tensor.mul(MEAN),
            lambda: ((A - MEAN) / MEAN * 2 + 1) * MEAN,
            2,
        ),
        "Five verbs, two with an operand column": (
            T.sub("b").tensor.mul(0.5).tensor.add(1.0).tensor.mul("b").tensor.sub(MEAN),
            lambda: ((A - B) * 0.5 + 1) * B - MEAN,
            3,
        ),
    }
    for title, (expr, expected, columns) in cases.items():
        work = checked(expr, expected())
        row(title, ratio(against_floor({"ours": work}, columns * A.nbytes)["ours"]))


def sigmoid(values: np.ndarray, out: np.ndarray) -> None:
    np.exp(np.negative(values, out=out), out=out)
    np.reciprocal(np.add(out, 1, out=out), out=out)


def against_numpy() -> None:
    def threaded(function: Callable[[np.ndarray, np.ndarray], object]) -> np.ndarray:
        out = np.empty_like(A)
        list(POOL.map(function, np.array_split(A, THREADS), np.array_split(out, THREADS)))
        return out

    header("Verb", "Over NumPy on as many threads")
    for verb, function in {"exp": np.exp, "log": np.log, "sigmoid": sigmoid}.items():
        by_hand = partial(threaded, function)
        times = race({"ours": checked(getattr(T, verb)(), by_hand()), "NumPy": by_hand})
        row(f"`{verb}`", ratio(times["ours"] / times["NumPy"]))


def boxes() -> None:
    pixels = random_rows("uint8", (375, 500, 3))
    tops, lefts = RANDOM.integers(0, 200, (2, len(pixels)))
    frame = image_frame(pixels).with_columns(top=tops, left=lefts)
    top, left, t = pl.col("top"), pl.col("left"), pl.col("t").tensor
    by_row = t.crop(H=(top, top + 150), W=(left, left + 180)).tensor.resize(H=224, W=224)
    fixed = t.crop(H=(tops[0], tops[0] + 150), W=(lefts[0], lefts[0] + 180)).tensor.resize(
        H=224, W=224
    )
    assert frame.select(by_row)[:1].equals(frame.select(fixed)[:1])
    times = race({"by row": partial(frame.select, by_row), "fixed": partial(frame.select, fixed)})
    over = ratio(times["by row"] / times["fixed"])
    print(f"Cropping and resizing boxes takes {over} the time of fixed crops.")


def main() -> None:
    against_copies()
    print()
    against_numpy()
    print()
    boxes()

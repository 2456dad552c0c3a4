"""The verbs that follow a model, over the best of several ways to write each in NumPy."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

import arrowshape as ash
from benchmarks.measure import header, in_new_process, memory_mb, race, ratio, row

ROWS, GROUPS = 100_000, 10_000
RANDOM = np.random.default_rng(0)
VECTOR, MATRIX = (
    RANDOM.standard_normal(384, "float32"),
    RANDOM.standard_normal((384, 64), "float32"),
)
KEYS, MASK = RANDOM.integers(0, GROUPS, ROWS), RANDOM.random((ROWS // 32, 32)) < 0.8
T = pl.col("t").tensor
Case = tuple[str, tuple[int, ...], pl.Expr, list[Callable[[np.ndarray], np.ndarray]]]


def softmax(x: np.ndarray) -> np.ndarray:
    result = x - x.max(1, keepdims=True)
    np.exp(result, out=result)
    result /= result.sum(1, keepdims=True)
    return result


def top_five(x: np.ndarray) -> np.ndarray:
    best = np.argpartition(x, -5, axis=1)[:, -5:]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(x, best, 1), axis=1), 1)


def quantize(x: np.ndarray) -> np.ndarray:
    levels = x / np.float32(0.03)
    return np.rint(levels, out=levels).clip(-128, 127, out=levels).astype("int8")


def means_by_sorting(x: np.ndarray) -> np.ndarray:
    order, counts = np.argsort(KEYS, kind="stable"), np.bincount(KEYS)
    counts = counts[counts > 0]
    return np.add.reduceat(x[order], np.cumsum(counts) - counts) / counts[:, None]


def means_by_loop(x: np.ndarray) -> np.ndarray:
    order = np.argsort(KEYS, kind="stable")
    return np.stack(
        [x[rows].mean(0) for rows in np.split(order, np.flatnonzero(np.diff(KEYS[order])) + 1)]
    )


def cases() -> Iterator[Case]:
    vectors, logits, ones = (ROWS, 384), (ROWS // 2, 1000), np.ones(384, "float32")
    yield (
        "sum",
        vectors,
        T.sum(),
        [lambda x: x.sum(1), lambda x: np.einsum("ij->i", x), lambda x: x @ ones],
    )
    yield "mean", vectors, T.mean(), [lambda x: x.mean(1), lambda x: x @ ones / 384]
    for verb in ("std", "min", "max"):
        yield verb, vectors, getattr(T, verb)(), [partial(getattr(np, verb), axis=1)]
    yield (
        "l2_normalize",
        vectors,
        T.l2_normalize(),
        [lambda x: x / np.sqrt(np.vecdot(x, x))[:, None]],
    )
    yield "dot, vector", vectors, T.dot(VECTOR), [lambda x: x @ VECTOR]
    yield "dot, matrix", vectors, T.dot(MATRIX), [lambda x: x @ MATRIX]
    yield "dot, column", vectors, T.dot(pl.col("t")), [lambda x: np.vecdot(x, x)]
    yield "quantize", vectors, T.quantize(0.03), [quantize]
    yield "take, one", vectors, T.take(7), [lambda x: x[:, 7].copy()]
    yield "take, 128", vectors, T.take(list(range(128))), [lambda x: x[:, :128].copy()]
    weights = MASK[:, None].astype("float32")
    yield (
        "mean, masked",
        (*MASK.shape, 384),
        T.mean(0, mask="mask"),
        [lambda x: (weights @ x)[:, 0] / weights.sum(2)],
    )
    yield "argmax", logits, T.argmax(), [lambda x: x.argmax(1)]
    yield "softmax", logits, T.softmax(), [softmax]
    yield "top_k", logits, T.top_k(5), [top_five]
    yield "mean_rows", vectors, T.mean_rows(), [means_by_sorting, means_by_loop]


def prepared(case: Case) -> tuple[np.ndarray, Callable[[], pl.Series]]:
    title, shape, expr, _ = case
    values = np.random.default_rng(1).standard_normal(shape, "float32")
    frame = pl.DataFrame({"t": ash.from_numpy(values)})
    if title == "mean_rows":
        grouped = frame.with_columns(key=KEYS).group_by("key")
        return values, lambda: grouped.agg(expr).sort("key")["t"]
    if "masked" in title:
        frame = frame.with_columns(mask=pl.Series(ash.from_numpy(MASK)))
    return values, lambda: frame.select(expr)["t"]


def extra_memory(title: str) -> tuple[float, float]:
    _, work = prepared(next(case for case in cases() if case[0] == title))
    before = memory_mb("VmRSS")
    size = work().estimated_size() / 1e6
    return memory_mb() - before, size


def main() -> None:
    header("Verb", "Input", "Over NumPy", "Extra memory", "Output")
    for case in cases():
        title, shape, _, by_hand = case
        values, work = prepared(case)
        result = work()
        if title == "top_k":
            result = result.list.eval(pl.element().struct["index"]).list.to_array(5)
        found = result.to_numpy() if result.dtype.is_numeric() else ash.to_numpy(result)
        for function in by_hand:
            np.testing.assert_allclose(found, function(values), 1e-4, 1e-4)
        times = race(
            {"ours": work}
            | {
                str(position): partial(function, values)
                for position, function in enumerate(by_hand)
            },
            pause=0.15,
        )
        extra, size = in_new_process(extra_memory, title)
        over = ratio(times.pop("ours") / min(times.values()))
        row(f"`{title}`", "x".join(map(str, shape)), over, f"{extra:.0f} MB", f"{size:.1f} MB")

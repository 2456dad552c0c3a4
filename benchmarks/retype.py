"""Schema-only verbs, at a thousand rows and at many."""

from functools import partial

import numpy as np
import polars as pl

import arrowshape as ash
from benchmarks.measure import header, race, ratio, row


def main() -> None:
    header("Retype", "Rows", "Time", "Over the time for 1,000 rows")
    for source, target, rows in [((784,), (28, 28), 1_000_000), ((3, 224, 224), (150528,), 20_000)]:
        values = np.zeros((rows, *source), "uint8")
        frame, expr = pl.DataFrame({"t": ash.from_numpy(values)}), pl.col("t").tensor.retype(target)
        result = frame.select(expr)["t"].tensor.to_numpy()
        assert result.shape == (rows, *target)
        assert result.ctypes.data == values.ctypes.data
        times = race(
            {"few": partial(frame[:1000].select, expr), "many": partial(frame.select, expr)},
            rounds=501,
        )
        title = " to ".join("x".join(map(str, shape)) for shape in (source, target))
        row(
            title, f"{rows:,}", f"{times['many'] * 1e3:.2f} ms", ratio(times["many"] / times["few"])
        )

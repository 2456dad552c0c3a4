"""The jobs that wrote `data/refreshed`, with the release of refresh's bookkeeping version 1.

Each table had three runs. Between them rows were added, changed and removed.
"""

import numpy as np
import polars as pl

import arrowshape as ash

P = ash.Pipeline()
MODEL_ROWS = []
"""The size of each batch that the model was given."""


def _tripled(batch):
    MODEL_ROWS.append(len(batch))
    return batch * np.float32(3)


FEATURES = {
    "tripled": ("x", P.predict(_tripled, returns=ash.TensorSpec("float32", 3), version="1")),
    "total": ("x", P.sum()),
    "bytes": ("x", P.cast("uint8").retype((1, 3), dims="HW")),
}


def source_rows(run):
    """Give the source of the run numbered 0, 1 or 2. Row 4 has no input."""
    ids = [[0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 5, 6, 7], [0, 2, 3, 4, 5, 6, 7, 8]][run]
    vectors = [None if row == 4 else np.float32([row, 200, run * (row == 5)]) for row in ids]
    notes = [f"run {run}" if row == 6 else None for row in ids]
    return pl.DataFrame(
        {
            "id": ids,
            "x": ash.from_numpy(vectors, spec=ash.TensorSpec("float32", 3)),
            "note": pl.Series(notes, dtype=pl.String),
        }
    )


def expected_features(source):
    """Work the features out in NumPy, as rows of the key and the three values."""
    rows = zip(source["id"], source["x"].to_list(), strict=True)
    return [
        (key, None, None, None)
        if x is None
        else (key, np.multiply(x, 3).tolist(), np.sum(x).item(), np.uint8(x).tolist())
        for key, x in sorted(rows)
    ]

"""A CSV of features through a scikit-learn model, to a label column and probabilities.

Needs the extra `onnx`, scikit-learn and skl2onnx.
"""

from pathlib import Path

import numpy as np
import polars as pl
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

import arrowshape as ash

CSV = Path(__file__).parent / "data" / "mnist_100.csv"
NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


def main() -> None:
    rows = np.loadtxt(CSV, "float32", delimiter=",")
    features, labels = rows[:, :784], NAMES[rows[:, 784].astype(int)]
    model = make_pipeline(MaxAbsScaler(), LogisticRegression()).fit(features[::2], labels[::2])

    outputs = ["output_label", "output_probability"]
    scores = ash.predict(
        pl.concat_arr(pl.nth(range(784))), to_onnx(model, features[:1]), output=outputs
    )
    table = pl.scan_csv(CSV, has_header=False).select(scores=scores).unnest("scores").collect()
    print(table.with_columns(best=ash.col("output_probability").tensor.top_k(2)))

    assert table["output_label"].to_list() == model.predict(features).tolist()
    probabilities = ash.to_numpy(table["output_probability"])
    np.testing.assert_allclose(probabilities, model.predict_proba(features), atol=1e-5)
    print("The labels and probabilities equal scikit-learn's.")


if __name__ == "__main__":
    main()

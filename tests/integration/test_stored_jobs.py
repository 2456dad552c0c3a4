"""Receipts and pickles of the third release that hold an ONNX model."""

import pickle

import numpy as np
import pyarrow.parquet as pq

import arrowshape as ash
from tests.test_compatibility import THIRD, is_done_again

MODEL = THIRD / "means.onnx"


def test_receipts_with_returns_are_honoured(tmp_path):
    stated = ash.Pipeline().predict(MODEL, returns=ash.TensorSpec("float32", 3, "C", "RGB"))
    assert not is_done_again(tmp_path / "same", "returns", "reals", stated)
    assert is_done_again(tmp_path / "other", "returns", "reals", ash.Pipeline().predict(MODEL))


def test_a_pickled_model_still_converts_bytes():
    pixels = pq.read_table(THIRD / "source" / "a.parquet")["bytes"].drop_null()
    pipeline = pickle.loads((THIRD / "scoring.pickle").read_bytes())
    for version in (pipeline, pickle.loads(pickle.dumps(pipeline))):
        means = ash.to_numpy(version(pixels))
        np.testing.assert_allclose(means, ash.to_numpy(pixels).mean((1, 2)), rtol=1e-6)


def test_a_job_that_now_says_cast_keeps_its_outputs(tmp_path):
    assert not is_done_again(
        tmp_path, "converted", "bytes", ash.Pipeline().predict(MODEL, cast=True)
    )

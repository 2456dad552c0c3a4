"""Text through sentence-transformers, against its own `encode`."""

import numpy as np
import polars as pl
import pytest
from sentence_transformers import SentenceTransformer

import arrowshape as ash
from benchmarks.text import NAME, mixed_texts


@pytest.fixture(scope="module")
def model():
    return SentenceTransformer(NAME)


def test_a_query_and_a_refresh_agree_with_encode(model, tmp_path):
    texts = mixed_texts(100)
    rows, embed = pl.DataFrame({"text": texts}), ash.Pipeline().predict(model.encode, version=NAME)
    by_query = rows.select(ash.col("text").tensor.predict(model.encode, batch_size=8))["text"]
    ash.refresh(rows.with_row_index(), tmp_path / "t.lance", {"y": ("text", embed)}, key="index")
    stored = ash.scan_table(tmp_path / "t.lance").sort("index").collect()["y"]
    for found in (by_query, stored):
        np.testing.assert_allclose(ash.to_numpy(found), model.encode(texts), atol=1e-5)


def test_the_model_itself_is_refused_for_its_method(model):
    with pytest.raises(ash.TensorError, match=r"model\.encode"):
        ash.Pipeline().predict(model)

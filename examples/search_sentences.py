"""Sentences to stored, normalised embeddings with all-MiniLM-L6-v2, and a search by cosine.

Needs the extras `onnx` and `huggingface`, and tokenizers. It downloads 90 MB of weights.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import arrowshape as ash

NAME = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat sleeps on the windowsill.",
    "Espresso is brewed by forcing hot water through finely ground coffee.",
    "Parquet stores a table column by column.",
    "Trains run late.",
]
QUERY = "How do I make a strong cup of coffee?"


def main(folder: Path) -> None:
    model = hf_hub_download(NAME, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    tokenizer.no_padding()

    def tokenised(texts: list[str]) -> pl.LazyFrame:
        return pl.LazyFrame(
            {"text": texts, "ids": [each.ids for each in tokenizer.encode_batch(texts)]}
        )

    tokens = ash.col("ids").tensor.retype([None], dims="T")
    mask = tokens.tensor.pad_mask(T=32, truncate=True)
    inputs = {
        "input_ids": tokens.tensor.pad(T=32, truncate=True),
        "attention_mask": mask,
        "token_type_ids": mask.tensor.normalize(scale=0),
    }
    # The mean runs in the model's callback, so the hidden states are never held whole.
    embedding = ash.predict(inputs, model).tensor.mean(0, mask=mask).tensor.l2_normalize()
    stored = folder / "embeddings.parquet"
    tokenised(SENTENCES).select("text", embedding=embedding.tensor.to_packed()).sink_parquet(stored)

    query = tokenised([QUERY]).select(embedding).collect().to_series().tensor.to_numpy()[0]
    found = (
        pl.scan_parquet(stored)
        .select("text", cosine=ash.col("embedding").tensor.dot(query))
        .collect()
    )
    print(found.sort("cosine", descending=True))

    session = onnxruntime.InferenceSession(model)

    def by_hand(text: str) -> np.ndarray:
        ids = np.array([tokenizer.encode(text).ids])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        mean = session.run(None, feeds)[0][0].mean(0)
        return mean / np.linalg.norm(mean)

    expected = np.stack([by_hand(text) for text in SENTENCES])
    np.testing.assert_allclose(found["cosine"], expected @ by_hand(QUERY), atol=1e-5)
    assert found["cosine"].arg_max() == 1

    # Without padding, rows of one length are batched together.
    ids = pl.col("ids")
    unpadded = pl.struct(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
    ragged = tokenised(SENTENCES).select(
        unpadded.tensor.predict(model).tensor.mean(0).tensor.l2_normalize()
    )
    np.testing.assert_allclose(ash.to_numpy(ragged.collect().to_series()), expected, atol=1e-5)
    print("The embeddings equal onnxruntime's, padded or not.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

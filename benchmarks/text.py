"""all-MiniLM-L6-v2 on texts of mixed lengths, against sentence-transformers' own `encode`."""

import inspect
import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import arrowshape as ash
from benchmarks.measure import header, race, ratio, row

NAME = "sentence-transformers/all-MiniLM-L6-v2"
COUNT = 3000


def mixed_texts(count: int) -> list[str]:
    """Cut runs of words out of NumPy's docstrings. Most are short, and a few fill the model."""
    functions = (getattr(np, name) for name in np.__all__)
    prose = " ".join(inspect.getdoc(function) or "" for function in functions)
    words = [word for word in prose.split() if word.isalpha()]
    random = np.random.default_rng(0)
    lengths = np.clip(random.lognormal(3, 1, count), 2, 250).astype(int)
    starts = random.choice(len(words) - 250, count, replace=False)
    return [" ".join(words[start:][:length]) for start, length in zip(starts, lengths, strict=True)]


def main() -> None:
    from sentence_transformers import SentenceTransformer

    model, texts = SentenceTransformer(NAME), mixed_texts(COUNT)
    rows = pl.DataFrame({"id": range(COUNT), "text": texts})
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "texts.lance")

        def encode() -> None:
            results["encode"] = model.encode(texts)

        def query() -> None:
            meaning = ash.col("text").tensor.predict(model.encode)
            results["a query"] = ash.to_numpy(rows.lazy().select(meaning).collect()["text"])

        def refresh() -> None:
            shutil.rmtree(target, ignore_errors=True)
            embed = ash.Pipeline().predict(model.encode, version=NAME)
            ash.refresh(rows, target, {"meaning": ("text", embed)}, key="id")
            stored = ash.scan_table(target).sort("id").collect()
            results["refresh"] = ash.to_numpy(stored["meaning"])

        times = race({"encode": encode, "a query": query, "refresh": refresh}, 3, patience=100)
    header(f"{COUNT:,} texts", "s", "against encode", "largest difference")
    for name, elapsed in times.items():
        difference = np.abs(results[name] - results["encode"]).max()
        row(name, f"{elapsed:.1f}", ratio(elapsed / times["encode"]), f"{difference:.0e}")

"""Cut articles into chunks, embed them into a Lance table with all-MiniLM-L6-v2, and search it.

Needs the extra `lance`, and sentence-transformers. It downloads 90 MB of weights.
"""

import tempfile
from pathlib import Path

import lance
import polars as pl
from sentence_transformers import SentenceTransformer

import arrowshape as ash

NAME = "sentence-transformers/all-MiniLM-L6-v2"
ARTICLES = {
    "Cats": "A cat sleeps on the windowsill. It wakes at dusk to hunt.",
    "Espresso": "Hot water is forced through finely ground beans. A shot takes half a minute.",
    "Parquet": "It stores a table column by column. Each file ends in a footer.",
}


def chunks_of(articles: dict[str, str]) -> pl.LazyFrame:
    """Give a row for each sentence, with its article's title before it."""
    return (
        pl.LazyFrame({"title": list(articles), "description": list(articles.values())})
        .with_columns(sentence=pl.col("description").str.extract_all(r"\w[^.!?]*[.!?]?"))
        .explode("sentence")
        .with_columns(chunk=pl.int_range(pl.len()).over("title"))
        .with_columns(text=pl.format("{}: {}", "title", "sentence"))
    )


def main(table: Path) -> None:
    model = SentenceTransformer(NAME)
    features = {"meaning": ("text", ash.Pipeline().predict(model.encode, version=NAME))}

    def refresh(articles: dict[str, str]) -> int:
        chunks = chunks_of(articles)
        report = ash.refresh(chunks, table, features, key=["title", "chunk"], columns=["text"])
        print(report)
        return report.computed

    assert refresh(ARTICLES) == 6
    assert refresh(ARTICLES | {"Cats": ARTICLES["Cats"].replace("dusk", "dawn")}) == 1

    question = model.encode("How do I make a strong cup of coffee?")
    nearest = {"column": "meaning", "q": question, "k": 3, "metric": "cosine"}
    found = lance.dataset(table).to_table(["title", "text", "_distance"], nearest=nearest)
    print(pl.DataFrame(found))
    assert found["title"][0].as_py() == "Espresso"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "chunks.lance"))

"""From all-MiniLM-L6-v2's embeddings and a table of clicks to each user's ten nearest items.

Needs the extras `onnx` and `huggingface`, and tokenizers. It downloads 90 MB of weights.
"""

import numpy as np
import polars as pl
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import arrowshape as ash

NAME = "Xenova/all-MiniLM-L6-v2"
TOPICS = {
    "coffee": "espresso machine, coffee grinder, milk frother, French press, arabica beans",
    "cycling": "road bicycle, bike helmet, tyre pump, cycling jersey, bicycle chain oil",
    "garden": "garden hose, pruning shears, tomato seeds, flower pot, lawn mower",
    "music": "acoustic guitar, digital piano, drum sticks, violin bow, guitar strings",
}
CLICKS = pl.DataFrame(
    [
        ("u1", "espresso machine", 90.0),
        ("u1", "arabica beans", 40.0),
        ("u1", "drum sticks", 2.0),
        ("u2", "road bicycle", 60.0),
        ("u2", "bike helmet", 30.0),
        ("u2", "flower pot", 5.0),
    ],
    schema=["user", "item", "seconds"],
    orient="row",
)


def embedded(names: list[str]) -> pl.DataFrame:
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    tokenizer.no_padding()
    ids = pl.col("ids")
    inputs = pl.struct(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
    states = ash.predict(inputs, hf_hub_download(NAME, "onnx/model.onnx"))
    # The axis is named after the model, so another model's vectors cannot meet these.
    embedding = states.tensor.mean(0).tensor.l2_normalize().tensor.retype(dims=["minilm"])
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(names)]
    return pl.DataFrame({"item": names, "ids": tokens}).select("item", embedding=embedding)


def main() -> None:
    items = embedded([name for names in TOPICS.values() for name in names.split(", ")])
    taste = ash.col("embedding").tensor.mean_rows(weights="seconds")
    nearest = ash.col("taste").tensor.nearest(items["embedding"], 10, labels=items["item"])
    users = (
        CLICKS.join(items, on="item", how="left")
        .group_by("user", maintain_order=True)
        .agg(taste=taste)
        .with_columns(best=nearest)
    )
    print(users.select("user", "best").explode("best").unnest("best"))

    vectors, names = ash.to_numpy(items["embedding"]), items["item"].to_list()
    for (user, best), topic in zip(users.select("user", "best").rows(), TOPICS, strict=False):
        clicks = CLICKS.filter(user=user)
        clicked = vectors[[names.index(item) for item in clicks["item"]]]
        expected = np.argsort(-vectors @ np.average(clicked, 0, clicks["seconds"]))[:10]
        assert [match["index"] for match in best] == expected.tolist()
        assert all(match["label"] in TOPICS[topic] for match in best[:3])
    print("The items equal NumPy's.")


if __name__ == "__main__":
    main()

"""Real photos through a pretrained model into each store, over several runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import arrowshape as ash
from tests.helpers import ROOT
from tests.io.tables import read, table_at

NAME = "timm/resnet18.a1_in1k"


@pytest.mark.parametrize("kind", ["delta", "iceberg", "lance", "parquet"])
def test_a_table_follows_a_folder_of_photos(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = timm.create_model(f"hf-hub:{NAME}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    scores = ash.dialects.huggingface(NAME, decode=True).predict(model, version=NAME)
    features = {"scores": ("image", scores), "best": ("scores", ash.Pipeline().argmax())}

    def computed_by_a_run():
        report = ash.refresh("photos", table_at(kind), features)
        rows, files = read(table_at(kind), "path"), sorted(Path("photos").iterdir())
        with torch.no_grad():
            batch = torch.stack([prepare(Image.open(file).convert("RGB")) for file in files])
            expected = model(batch).numpy()
        assert rows["path"].to_list() == [file.name for file in files]
        np.testing.assert_allclose(ash.to_numpy(rows["scores"]), expected, atol=1e-4)
        assert rows["best"].to_list() == expected.argmax(axis=1).tolist()
        return report.computed

    Path("photos").mkdir()
    for name in ("cat.png", "coffee.png"):
        shutil.copy(ROOT / "examples" / "data" / name, "photos")
    assert [computed_by_a_run(), computed_by_a_run()] == [2, 0]
    Image.open("photos/cat.png").convert("RGB").rotate(90).save("photos/turned.jpg")
    Path("photos/coffee.png").rename("photos/cup.png")
    assert computed_by_a_run() == 1
    Path("photos/turned.jpg").unlink()
    Image.open("photos/cat.png").reduce(2).save("photos/cat.png")
    assert computed_by_a_run() == 1

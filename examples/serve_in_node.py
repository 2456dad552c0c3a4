"""ResNet-18, its preprocessing and `top_k` as one ONNX file, which Node runs with no Python.

Needs the extras `onnx` and `huggingface`, safetensors, and Node with npm. It downloads 47 MB of
weights, and installs onnxruntime-web into a temporary folder.
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from resnet18 import NAME, save_resnet18
from samples import save_jpegs

import arrowshape as ash


def main(folder: Path) -> None:
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())
    label = (
        ash.dialects.huggingface(NAME)
        .predict(save_resnet18(folder / "resnet18.onnx"))
        .softmax()
        .top_k(3, labels=config["id2label"])  # Both models have ImageNet's classes.
    )
    photos = ash.scan_images(folder).select("path", ash.col("image").tensor.decode()).collect()
    onnx.save(label.to_onnx(photos["image"]), folder / "labels.onnx")

    shutil.copy(Path(__file__).with_suffix(".mjs"), folder / "serve.mjs")
    install = [
        shutil.which("npm") or "npm",
        "install",
        "--silent",
        "--prefix",
        ".",
        "onnxruntime-web",
    ]
    subprocess.run(install, cwd=folder, check=True)
    answers = label(photos["image"]).to_list()
    for path, pixels, expected in zip(
        photos["path"], ash.iter_numpy(photos["image"]), answers, strict=True
    ):
        command = ["node", "serve.mjs", "labels.onnx", *map(str, pixels.shape[:2])]
        served = json.loads(subprocess.check_output(command, input=pixels.tobytes(), cwd=folder))
        print(Path(path).name, served["label"])
        assert served["label"] == [entry["label"] for entry in expected]
        np.testing.assert_allclose(
            served["score"], [entry["score"] for entry in expected], atol=1e-5
        )
    assert len(answers) == 4
    print("Node gave the labels that Polars gave.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(save_jpegs(Path(scratch)))

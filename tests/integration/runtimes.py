"""Run ONNX graphs in the four runtimes that `docs/serving.md` names.

Each runtime works in a process of its own, so that a crash counts as that graph's error. A folder
holds the graphs and their inputs, and gets the results.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

NAMES = ["onnxruntime", "web", "openvino", "opencv"]


def run_all(runtime, cases, folder):
    """Give a list of outputs or an error's text for each case, which is a model and its input."""
    for number, (model, values) in enumerate(cases):
        (folder / f"{number}.onnx").write_bytes(model.SerializeToString())
        _save(folder / f"{number}.input", [values])
    command = [sys.executable, "-P", __file__, runtime]
    if runtime == "web":
        # Node looks for packages beside the script.
        (folder / "node_modules").symlink_to(os.environ["ONNXRUNTIME_WEB"])
        # V8's optimising compiler would spend a minute on the runtime, in each process.
        command = [
            "node",
            "--liftoff-only",
            shutil.copy(Path(__file__).with_suffix(".mjs"), folder),
        ]
    results = []
    while len(results) < len(cases):
        numbers = range(len(results), len(cases))
        process = subprocess.run(
            [*command, *map(str, numbers)], cwd=folder, env=_quiet(folder), capture_output=True
        )
        for number in numbers:
            if not (folder / f"{number}.started").exists():
                raise RuntimeError(process.stderr.decode())
            if not (folder / f"{number}.output.json").exists():
                results.append(f"It crashed with the status {process.returncode}.")
                break
            results.append(_load(folder / f"{number}.output"))
    return results


def _quiet(folder):
    """OpenVINO sends telemetry unless a file in the home folder says no."""
    (folder / "intel").mkdir(exist_ok=True)
    (folder / "intel" / "openvino_telemetry").write_text("0")
    return os.environ | {"HOME": str(folder), "CI": "true"}


def _save(stem, arrays):
    for number, array in enumerate(arrays):
        Path(f"{stem}.{number}").write_bytes(array.tobytes())
    described = [{"type": array.dtype.name, "shape": array.shape} for array in arrays]
    Path(f"{stem}.json").write_text(json.dumps(described))


def _load(stem):
    described = json.loads(Path(f"{stem}.json").read_text())
    if isinstance(described, str):
        return described
    return [
        np.fromfile(f"{stem}.{number}", array["type"]).reshape(array["shape"])
        for number, array in enumerate(described)
    ]


def _in_onnxruntime(path, values):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, {"input": values})


def _in_openvino(path, values):
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"EXECUTION_MODE_HINT": "ACCURACY"})
    return list(model(values).to_tuple())


def _in_opencv(path, values):
    import cv2

    net = cv2.dnn.readNetFromONNX(path)
    # Otherwise a short last axis would be taken for an image's channels.
    net.setInput(cv2.Mat(values, wrap_channels=False))
    return net.forward(net.getUnconnectedOutLayersNames())


if __name__ == "__main__":
    run = {"onnxruntime": _in_onnxruntime, "openvino": _in_openvino, "opencv": _in_opencv}
    for number in sys.argv[2:]:
        Path(f"{number}.started").touch()
        try:
            outputs = run[sys.argv[1]](f"{number}.onnx", *_load(f"{number}.input"))
            _save(f"{number}.output", [output for output in outputs if output.dtype.kind in "biuf"])
        except Exception as error:
            Path(f"{number}.output.json").write_text(json.dumps(str(error)))

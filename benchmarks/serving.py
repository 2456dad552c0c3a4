"""An image to normalised 3x224x224 on one thread: an exported graph against Pillow and NumPy."""

from functools import partial

import numpy as np
import onnxruntime
from PIL import Image

import arrowshape as ash
from benchmarks.measure import MEAN, STD, header, in_new_process, memory_mb, race, ratio, row

SIZES = [(375, 500), (750, 1000), (1500, 2000), (3000, 4000)]


def by_hand(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels[0]).resize((341, 256), Image.Resampling.BILINEAR)
    result = np.ascontiguousarray(np.asarray(image)[16:240, 58:282].transpose(2, 0, 1), "float32")
    result *= np.float32(1 / 255)
    result -= np.float32(MEAN)[:, None, None]
    result /= np.float32(STD)[:, None, None]
    return result[None]


def timed(height: int, width: int, is_fixed: bool) -> tuple[float, float, float, int]:
    steps = ash.Pipeline().resize(shortest=256).center_crop(H=224, W=224).permute("CHW")
    steps = steps.normalize(scale=1 / 255, mean=MEAN, std=STD)
    shape = (height, width, 3) if is_fixed else (None, None, 3)
    graph = steps.to_onnx(ash.TensorSpec("uint8", shape, "HWC", "RGB"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    pixels = np.random.default_rng(0).integers(0, 256, (1, height, width, 3), "uint8")
    before, serve = memory_mb("VmRSS"), partial(session.run, None, {"input": pixels})
    (result,), grown = serve(), memory_mb() - before
    assert np.array_equal(result, by_hand(pixels))
    times = race({"graph": serve, "by hand": partial(by_hand, pixels)}, rounds=201, patience=1)
    return times["graph"], times["by hand"], grown, len(graph.graph.node)


def main() -> None:
    header("image", "sizes", "nodes", "graph, ms", "against by hand", "bytes a pixel")
    for is_fixed in (True, False):
        for height, width in SIZES:
            graph, hand, megabytes, nodes = in_new_process(timed, height, width, is_fixed)
            row(
                f"{width}x{height}",
                "fixed" if is_fixed else "variable",
                nodes,
                f"{graph * 1e3:.1f}",
                ratio(graph / hand),
                f"{megabytes * 1e6 / (height * width):.0f}",
            )

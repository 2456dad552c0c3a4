"""ResNet-50 in float16 on a GPU, in rows a second. It needs CUDA, torchvision and no download."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch
import torchvision
from PIL import Image
from torchvision.transforms import v2

import arrowshape as ash
from benchmarks.image_jobs import MEAN, STD
from benchmarks.images import jpegs
from benchmarks.measure import IMAGE, header, image_frame, race, ratio, row

BATCH = 256
TO_BYTES = v2.Compose([v2.Resize(256), v2.CenterCrop(224), v2.PILToTensor()])


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder: str) -> None:
        self.paths = sorted(Path(folder).iterdir())

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, position: int) -> torch.Tensor:
        return TO_BYTES(Image.open(self.paths[position]).convert("RGB"))


@torch.no_grad()
def by_hand(model: torch.nn.Module, batches: object) -> np.ndarray:
    """Send uint8 CHW, and normalise it on the device."""
    weights = next(model.parameters())
    mean, std = (
        torch.tensor(constants, device=weights.device)[:, None, None] for constants in (MEAN, STD)
    )
    scores = [
        model(((batch.to(weights.device, non_blocking=True) / 255 - mean) / std).to(weights.dtype))
        for batch in batches
    ]
    return torch.cat(scores).cpu().numpy()


def assert_close(found: pl.Series, expected: np.ndarray) -> None:
    np.testing.assert_allclose(ash.to_numpy(found), expected, atol=0.02 * np.abs(expected).max())


def stored(model: torch.nn.Module, rows: int) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (rows, *IMAGE), "uint8")
    scoring = ash.Pipeline().permute("CHW").normalize(scale=1 / 255, mean=MEAN, std=STD)
    query = image_frame(pixels).lazy().select(pl.col("t").pipe(scoring.predict(model)))
    planes = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    assert_close(query.collect()["t"], by_hand(model, planes.split(BATCH)))
    weights = next(model.parameters())
    ready = planes[:BATCH].contiguous().to(weights.device, weights.dtype)

    @torch.no_grad()
    def alone() -> object:
        return [model(ready) for _ in range(max(1, rows // BATCH))][-1].cpu()

    times = race({"the model alone": alone, "ours": query.collect}, rounds=5, patience=30)
    report("Stored uint8 rows", rows, times)


def from_files(model: torch.nn.Module, rows: int) -> None:
    files = jpegs(64, 375, 500, quality=96, subsampling=0)
    with tempfile.TemporaryDirectory() as folder:
        for position in range(rows):
            Path(folder, f"{position:06}.jpg").write_bytes(files[position % len(files)])
        loader = torch.utils.data.DataLoader(
            Photos(folder),
            BATCH,
            num_workers=min(16, os.cpu_count() or 1),
            pin_memory=True,
            persistent_workers=True,
        )
        # torchvision rounds a crop's offset half to even.
        prepare = (
            ash.Pipeline().decode().resize(shortest=256).center_crop(H=224, W=224, rounding="even")
        )
        scoring = prepare.permute("CHW").normalize(scale=1 / 255, mean=MEAN, std=STD).predict(model)
        query = ash.scan_images(folder).select(pl.col("image").pipe(scoring))
        assert_close(query.collect()["image"], by_hand(model, loader))
        contenders = {"a `DataLoader`": partial(by_hand, model, loader), "ours": query.collect}
        report("JPEG files", rows, race(contenders, rounds=3, patience=60))


def report(title: str, rows: int, times: dict[str, float]) -> None:
    (name, other), (_, ours) = times.items()
    row(title, f"{rows / ours:,.0f}", f"{name}: {rows / other:,.0f}", ratio(other / ours))


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU.")
    torch.manual_seed(0)
    model = torchvision.models.resnet50(zero_init_residual=True).eval().half().cuda()
    header("From", "arrowshape", "Beside", "Our rate over that")
    stored(model, 16_384)
    from_files(model, 16_384)

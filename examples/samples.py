"""JPEGs of several sizes, made from the two bundled photos."""

from pathlib import Path

from PIL import Image

DATA = Path(__file__).parent / "data"


def save_jpegs(folder: Path) -> Path:
    for name in ("cat", "coffee"):
        photo = Image.open(DATA / f"{name}.png").convert("RGB")
        for shape, size in (("wide", (400, 320)), ("tall", (281, 333))):
            photo.resize(size).save(folder / f"{name}_{shape}.jpg", quality=90)
    return folder

"""A model in a store is copied to this machine, once in each process that scores with it."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from arrowshape.errors import TensorError, import_extra, quoted
from arrowshape.io.filesystem.locations import Location
from arrowshape.models.loading import SUFFIXES
from arrowshape.models.runtimes.onnx_graph import GraphFacts


@dataclass(frozen=True)
class RemoteModel(os.PathLike[str]):
    location: Location
    is_remote = True
    """So that Ray's workers are sent this, and not the path of the driver's copy."""

    def __fspath__(self) -> str:
        location = self.location
        if not location.exists():
            raise TensorError(f"No model is at {location}. Check the URI.")
        names = location.walk() if location.is_dir() else []
        files = [location / name for name in names] or [location]
        return _fetched(location, location.scheme, tuple(file.signature() for file in files))


def is_model(location: Location) -> bool:
    return location.suffix in SUFFIXES or (location / "saved_model.pb").is_file()


@lru_cache(maxsize=16)
def _fetched(location: Location, *version: object) -> str:
    """Copy a model and its external weights. `version` is only a part of the cache's key."""
    folder = Path(tempfile.mkdtemp(prefix="arrowshape-model-")).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)

    def fetch(name: str) -> None:
        if not (path := (folder / name).resolve()).is_relative_to(folder):
            raise TensorError(
                f"{location} names {quoted(name)}, outside its folder. Save it again."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        with (location.parent / name).open() as source, path.open("wb") as target:
            shutil.copyfileobj(source, target, 1 << 24)

    within = [f"{location.name}/{name}" for name in location.walk()] if location.is_dir() else []
    for name in within or [location.name]:
        fetch(name)
    if location.suffix == ".onnx":
        onnx = import_extra("onnx", "onnx")
        try:
            model = onnx.load(folder / location.name, load_external_data=False)
        except Exception as error:  # Protobuf's errors are its own.
            raise TensorError(f"{location} does not load as a model: {error}") from error
        for name in GraphFacts(onnx, model).external_files:
            fetch(name)
    return str(folder / location.name)

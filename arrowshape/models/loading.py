"""Recognise a model, and load it once in each process."""

from __future__ import annotations

import hashlib
import os
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from arrowshape.errors import TensorError
from arrowshape.models.onnx import OnnxModel
from arrowshape.models.ports import Model
from arrowshape.models.tensorflow import KerasModel, SavedModel
from arrowshape.models.tflite import TfliteModel

_BY_SUFFIX: dict[str, type[Model]] = {
    ".onnx": OnnxModel,
    ".ort": OnnxModel,
    ".tflite": TfliteModel,
    ".keras": KerasModel,
    ".h5": KerasModel,
}
_loading = threading.Lock()


@dataclass(frozen=True)
class ModelSource:
    """A path or a loaded model. Equal sources share one `Model`."""

    identity: tuple[object, ...]
    model: Any = field(compare=False)

    @classmethod
    def of(cls, model: Any) -> ModelSource:
        if type(model).__name__ == "ModelProto":  # These are edited in place.
            return cls((hashlib.sha256(model.SerializeToString()).digest(),), model)
        if not isinstance(model, str | os.PathLike):
            return cls((id(model),), model)
        path = Path(model).expanduser().absolute()
        try:
            status = (path / "saved_model.pb" if path.is_dir() else path).stat()
        except (OSError, ValueError) as error:
            raise TensorError(
                f"No model is at {path} ({error}). Give a model file or a SavedModel folder."
            ) from None
        # A file that is written again is another model.
        return cls((path, status.st_mtime_ns, status.st_size), path)

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelSource.of, (self.model,)

    def load(self) -> Model:
        with _loading:
            return _load(self, os.getpid())


def format_of_path(path: Path) -> type[Model] | None:
    if path.is_dir():
        return SavedModel if (path / "saved_model.pb").is_file() else None
    return _BY_SUFFIX.get(path.suffix.lower())


def _format_of(model: Any) -> Any:
    """Go by class names and attributes, so that no runtime is imported to ask."""
    if isinstance(model, Path):
        return format_of_path(model)
    classes = {(each.__module__.partition(".")[0], each.__name__) for each in type(model).__mro__}
    if {"InferenceSession", "ModelProto"} & {name for _, name in classes}:
        return OnnxModel
    if ("keras", "Model") in classes:
        return KerasModel
    if hasattr(model, "allocate_tensors"):
        return TfliteModel
    if hasattr(model, "signatures") or hasattr(model, "structured_input_signature"):
        return SavedModel
    return None


@lru_cache(maxsize=16)
def _load(source: ModelSource, process: int) -> Model:
    """`process` is in the key because a runtime's threads do not survive a fork."""
    described = (
        source.model if isinstance(source.model, Path) else f"A {type(source.model).__name__}"
    )
    reader = _format_of(source.model)
    if reader is None:
        raise TensorError(
            f"{described} is not a model that arrowshape reads. Give a SavedModel folder, a file "
            f"ending in {', '.join(_BY_SUFFIX)}, or one of those already loaded."
        )
    try:
        model: Model = reader(source.model)
    except TensorError:
        raise
    except Exception as error:  # Each runtime has exceptions of its own.
        raise TensorError(f"{described} does not load as a model: {error}") from error
    return model


def _after_fork() -> None:
    global _loading
    _loading = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

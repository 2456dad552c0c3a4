"""Recognise a model, and load it once in each process for as long as it stays the same."""

from __future__ import annotations

import hashlib
import os
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from arrowshape import cpus
from arrowshape.errors import TensorError, import_extra, printable
from arrowshape.models.functions import Function, TorchModule, module_state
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
_MOST_MODELS = 16
_CLOCK_TICK_NS = 20_000_000
"""A file that is written twice within this may show one time for both."""

_loaded: OrderedDict[Any, tuple[Any, Any, Any]] = OrderedDict()
_loading = threading.RLock()


class ModelSource:
    """A path or a loaded model, as a value."""

    def __init__(self, model: Any) -> None:
        self._reader: Any = None
        if isinstance(model, str | os.PathLike):
            self._model: Any = Path(model).expanduser().absolute()
            self._identity: Any = self._model
            self._state()
        elif type(model).__name__ == "ModelProto":  # These are edited in place, so it is copied.
            self._model, self._reader = model.SerializeToString(), OnnxModel
            self._identity = hashlib.sha256(self._model).digest()
        else:
            self._model, self._reader = model, _format_of_object(model)
            # A method is a new object each time that it is named.
            self._identity = (
                id(getattr(model, "__self__", model)),
                id(getattr(model, "__func__", None)),
                getattr(model, "__name__", None),
            )

    @classmethod
    def of(cls, model: Any, what: str = "model") -> ModelSource:
        return model if isinstance(model, cls) else cls(model)

    @property
    def given(self) -> Any:
        """The model in a form that `predict` takes."""
        if isinstance(self._model, bytes):
            return import_extra("onnx", "onnx").load_model_from_string(self._model)
        return self._model

    def load(self) -> Model:
        # A runtime's threads are set as it loads, and do not survive a fork.
        key = self._identity, self._state(), cpus.assigned_limit(), os.getpid()
        with _loading:
            model, files, _ = _loaded.get(key, (None, (), None))
            if model is None or (files and files != _stamps(model.files)):
                model = self._read(key[1])
                # The given object is held too, so that its id is not reused.
                _loaded[key] = model, _stamps(model.files), self._model
                if len(_loaded) > _MOST_MODELS:
                    _loaded.popitem(last=False)
            _loaded.move_to_end(key)
        return cast(Model, model)

    def digest(self) -> str:
        """Hash what the model is made of. One that is only in memory matches nothing."""
        if isinstance(self._model, bytes):
            return str(self._identity.hex())
        if not isinstance(self._model, Path):
            return uuid.uuid4().hex
        files = (*self._files(), *self.load().files)
        return _digest(files, _stamps(files))

    def _files(self) -> list[Path]:
        path = self._model
        return (
            [path / "saved_model.pb", *sorted(path.glob("variables/*"))]
            if path.is_dir()
            else [path]
        )

    def _state(self) -> Any:
        if self._reader is not None:
            return module_state(self._model) if self._reader is TorchModule else None
        try:
            return _stamps(self._files())
        except (OSError, ValueError) as error:
            raise TensorError(
                f"No model is at {printable(self._model)} ({error}). Give a model file or a "
                "SavedModel folder."
            ) from None

    def _read(self, state: Any) -> Model:
        reader: Any = self._reader or format_of_path(self._model)
        if reader is None:
            raise _not_a_model(printable(self._model))
        try:
            if self._reader is None:
                _wait_out(state)
            model: Model = reader(self._model)
            _wait_out(_stamps(model.files))
        except TensorError:
            raise
        except Exception as error:  # Each runtime has exceptions of its own.
            raise TensorError(f"{self!r} does not load as a model: {error}") from error
        return model

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelSource) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        if isinstance(self._model, Path):
            return repr(str(self._model))
        name = "ModelProto" if isinstance(self._model, bytes) else type(self._model).__name__
        return f"<{getattr(self._model, '__name__', name)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelSource, (self.given,)


def format_of_path(path: Path) -> type[Model] | None:
    if path.is_dir():
        return SavedModel if (path / "saved_model.pb").is_file() else None
    return _BY_SUFFIX.get(path.suffix.lower())


def _format_of_object(model: Any) -> type[Model]:
    """Go by class names and attributes, so that no runtime is imported to ask."""
    classes = {(each.__module__.partition(".")[0], each.__name__) for each in type(model).__mro__}
    if ("onnxruntime", "InferenceSession") in classes:
        return OnnxModel
    if ("keras", "Model") in classes:
        return KerasModel
    if ("torch", "Module") in classes:
        return TorchModule
    if hasattr(model, "allocate_tensors"):
        return TfliteModel
    is_tensorflows = any(package == "tensorflow" for package, _ in classes)
    if is_tensorflows and (
        hasattr(model, "signatures") or hasattr(model, "structured_input_signature")
    ):
        return SavedModel
    if callable(model):
        return Function
    raise _not_a_model(f"A {type(model).__name__}")


def _not_a_model(described: str) -> TensorError:
    return TensorError(
        f"{described} is not a model that arrowshape reads. Give a SavedModel folder, a file "
        f"ending in {', '.join(_BY_SUFFIX)}, one of those already loaded, a PyTorch module or a "
        "function."
    )


def _stamps(files: Sequence[Path]) -> tuple[tuple[int, ...], ...]:
    """Follow links. Unlike the time of modification, that of change cannot be set back."""
    found = (file.stat() for file in files)
    return tuple(
        (each.st_ctime_ns, each.st_mtime_ns, each.st_size, each.st_ino, each.st_dev)
        for each in found
    )


def _wait_out(stamps: Sequence[tuple[int, ...]]) -> None:
    """Let the clock pass the files' times, so that any later write shows in them."""
    for changed, *_ in stamps:
        if abs(age := time.time_ns() - changed) < _CLOCK_TICK_NS:
            time.sleep((_CLOCK_TICK_NS - age) / 1e9)


@lru_cache(maxsize=_MOST_MODELS)
def _digest(files: tuple[Path, ...], stamps: object) -> str:
    whole = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def _after_fork() -> None:
    global _loading
    _loading = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

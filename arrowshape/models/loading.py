"""Recognise a model, and load it once in each process for as long as it stays the same.

A `ModelSource` is what a step holds: a path or an object, which can be compared and pickled. `load`
gives the `Model` behind it, and loads it again if its files, weights or device have changed. The
caches refer to a user's object only weakly, so they never keep one alive. A job takes a `Hold`, so
that all of its values come from one model.
"""

from __future__ import annotations

import hashlib
import inspect
import os
import pickle
import re
import sys
import uuid
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, cast

from arrowshape.engine.call_locks import CallLock
from arrowshape.engine.steps import Resource
from arrowshape.errors import TensorError, import_extra, printable, quoted
from arrowshape.models.runtimes import torch_forms
from arrowshape.models.runtimes.functions import Function
from arrowshape.models.runtimes.onnx import OnnxModel
from arrowshape.models.runtimes.ports import Model
from arrowshape.models.runtimes.pytorch import TorchModule, module_state
from arrowshape.models.runtimes.tensorflow import KerasModel, SavedModel
from arrowshape.models.runtimes.tflite import TfliteModel
from arrowshape.support import cpus, torch_state
from arrowshape.support.caches import ByObject, Recent
from arrowshape.support.change_time import changed_at, wait_past

SUFFIXES: dict[str, Reader] = {
    ".onnx": OnnxModel,
    ".ort": OnnxModel,
    ".tflite": TfliteModel,
    ".keras": KerasModel,
    ".h5": KerasModel,
}
Reader = Callable[..., Model]
FileSignatures = tuple[tuple[int, ...], ...]
_MOST_MODELS = 16


class _Loaded(NamedTuple):
    model: Model
    state: object
    signatures: FileSignatures
    """Those of the model's other files."""


class _Cached:
    """What is kept of one path or object."""

    def __init__(self) -> None:
        self.loaded: dict[Hashable, _Loaded] = {}
        self.call_locks: dict[int, CallLock] = {}
        """By process, since a fork may come in the middle of a call."""


_paths = Recent[_Cached](_MOST_MODELS)
_objects = ByObject[_Cached]()


class ModelSource(Resource):
    """A path or a loaded model, as a value."""

    def __init__(self, model: Any) -> None:
        self._reader: Reader | None = None
        self._device: str | None = None
        self._model = model
        self._remote = model if getattr(model, "is_remote", None) is True else None
        self._cached: _Cached | None = _Cached()
        self._reference: Callable[[], Any] = lambda: model
        self._identity: Hashable
        if isinstance(model, str | Path) and re.match(r"\w\w+:/", str(model)):
            raise TensorError(
                f"{quoted(str(model))} is a URI. Copy the model to this machine, and give its path."
            )
        if isinstance(model, str | os.PathLike):
            self._model = self._identity = Path(model).expanduser().absolute()
            self._cached = None
            self._state()
        elif type(model).__name__ == "ModelProto":  # These are edited in place, so it is copied.
            self._model, self._reader = model.SerializeToString(), OnnxModel
            self._identity = hashlib.sha256(self._model).hexdigest()
        else:
            if type(model).__name__ == "ExportedProgram":
                self._model = model = model.module()
            self._reader = _format_of_object(model)
            # A method is a new object each time that it is named.
            is_method = inspect.ismethod(model)
            owner = model.__self__ if is_method or inspect.isbuiltin(model) else model
            name = getattr(model, "__name__", None)
            self._identity = id(owner), id(getattr(model, "__func__", None)), name
            with suppress(TypeError):  # Then only this source remembers the object.
                if not inspect.isbuiltin(model):
                    self._reference = (weakref.WeakMethod if is_method else weakref.ref)(model)
                    self._cached = _objects.get(owner, _Cached())

    @classmethod
    def of(cls, model: Any, what: str = "model") -> ModelSource:
        return model if isinstance(model, cls) else cls(model)

    @property
    def takes_device(self) -> bool:
        return (self._reader or format_of_path(self._model)) in (OnnxModel, TorchModule)

    def on(self, device: str | None) -> ModelSource:
        if device == self._device:
            return self
        if device and not self.takes_device:
            raise TensorError(
                f"device is for ONNX models and PyTorch modules, but {self!r} is neither. Leave it "
                "out: such a model chooses its own."
            )
        placed = object.__new__(ModelSource)
        vars(placed).update(vars(self), _device=device)
        return placed

    def saved(self) -> Any:
        """Give the model in a form that `predict` takes."""
        if isinstance(self._model, bytes):
            return import_extra("onnx", "onnx").load_model_from_string(self._model)
        return self._remote or self._model

    def load(self) -> Model:
        cached = self._cached or _paths.get(self._identity, _Cached)
        process, state = os.getpid(), self._state()
        # A runtime's threads are set as it loads, and do not survive a fork.
        key = self._identity, self._device, cpus.assigned_limit(), process
        if model := _current(cached.loaded.get(key), state):
            return model
        call_lock = cached.call_locks.setdefault(process, CallLock())
        with call_lock.taken(1):
            if not (model := _current(cached.loaded.get(key), state)):
                cached.loaded.pop(key, None)
                model = self._read(state)
                model.call_lock = call_lock
                model.plans = Recent(16)
                model.described = repr(self)
                cached.loaded[key] = _Loaded(model, state, _file_signatures(model.files))
        return model

    def forget(self) -> bool:
        """Drop what was found by trying a function, and tell whether this is one."""
        if self._reader is Function and self._cached:
            self._cached.loaded.clear()
        return self._reader is Function

    @property
    def is_in_memory(self) -> bool:
        """Whether it is an object whose workings only the user's `version` can stand for."""
        return not isinstance(self._model, bytes | Path)

    def digest(self, version: str | None) -> str:
        """Hash what the model is made of. One in memory with no version matches nothing."""
        if isinstance(self._model, bytes):
            return str(self._identity)
        if isinstance(self._model, Path):
            files = (*self._files(), *self.load().files)
            return _digest(files, _file_signatures(files))
        if version is None:
            return uuid.uuid4().hex
        module = torch_forms.module_behind(self._model)
        return "in memory" if module is None else torch_forms.weights_digest(module)

    def label(self) -> str:
        """Name it for a table's history, without this machine's folders."""
        if self.is_in_memory:
            return repr(self)
        name = self._model.name if isinstance(self._model, Path) else repr(self)
        return f"{name} ({self.digest(None)[:16]})"

    def hold(self) -> Hold:
        return Hold(self, torch_forms.module_behind(self._model))

    def _files(self) -> list[Path]:
        path = self._model
        return (
            [path / "saved_model.pb", *sorted(path.glob("variables/*"))]
            if path.is_dir()
            else [path]
        )

    def _state(self) -> object:
        """Give what the loaded form depends on, and may change."""
        if self._reader is Function:
            return torch_state.autocasts()
        if self._reader is not None:
            return module_state(self._model, self._device) if self._reader is TorchModule else None
        try:
            return _file_signatures(self._files())
        except (OSError, ValueError) as error:
            raise TensorError(
                f"No model is at {printable(self._model)} ({error}). Give a model file or a "
                "SavedModel folder."
            ) from None

    def _read(self, state: object) -> Model:
        reader: Reader | None = self._reader or format_of_path(self._model)
        if reader is None:
            raise _not_a_model(printable(self._model))
        given = self._model
        if self._reader in (Function, TorchModule):
            given = self._reference
        elif isinstance(self._reference, weakref.ref):
            given = weakref.proxy(given)
        try:
            if self._reader is None:
                _wait_until_settled(cast(FileSignatures, state))
            model = reader(given, self._device) if self._device else reader(given)
            _wait_until_settled(_file_signatures(model.files))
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

    def __reduce__(self) -> tuple[object, ...]:
        """Polars pickles a filter that it pushes into a scan, and a session does not pickle."""
        token = uuid.uuid4().hex
        _pickled[token] = self
        try:
            data: bytes | str = sys.modules.get("cloudpickle", pickle).dumps(self.saved())
        except Exception as error:  # Each runtime has exceptions of its own.
            data = f"{self!r} cannot be sent to another process ({error}). Give the model's path."
        return _unpickled, (token, data, self._device)


class Hold:
    """A model as it was loaded at the start of a job, which gives that job's every value.

    Its file may be replaced meanwhile. But a module's weights, and an ONNX model's external ones,
    are read where they lie, so a change to those must stop the job.
    """

    def __init__(self, source: ModelSource, module: Any) -> None:
        self._source, self._module, self._model = source, module, source.load()
        self.is_in_memory = source.is_in_memory
        self.label = source.label()
        self.file_digest = "" if self.is_in_memory else source.digest(None)
        self._weights = self._weights_signature()

    def check_is_current(self) -> None:
        """Refuse unless a plan that is made now would get the same model."""
        if self._source.load() is not self._model:
            raise self._changed()

    def check_is_intact(self) -> None:
        if self._weights_signature() != self._weights:
            raise self._changed()

    def _weights_signature(self) -> object:
        if self._module is not None:
            return torch_forms.weights_signature(self._module)
        return _file_signatures([file for file in self._model.files if file.exists()])

    def _changed(self) -> TensorError:
        return TensorError(
            f"The model {self._source!r} changed during the job. Run it again once that is over."
        )


_pickled = weakref.WeakValueDictionary[str, ModelSource]()


def _unpickled(token: str, data: bytes | str, device: str | None) -> ModelSource:
    if (source := _pickled.get(token)) is not None:
        return source
    if isinstance(data, str):
        raise TensorError(data)
    return ModelSource(pickle.loads(data)).on(device)


def format_of_path(path: Path) -> Reader | None:
    if path.is_dir():
        return SavedModel if (path / "saved_model.pb").is_file() else None
    return SUFFIXES.get(path.suffix.lower())


def _format_of_object(model: Any) -> Reader:
    """Go by class names and attributes, so that no runtime is imported to ask."""
    classes = {(base.__module__.partition(".")[0], base.__name__) for base in type(model).__mro__}
    if ("onnxruntime", "InferenceSession") in classes:
        return OnnxModel
    if ("keras", "Model") in classes:
        return KerasModel
    if ("sentence_transformers", "SentenceTransformer") in classes:
        raise TensorError(
            "A SentenceTransformer takes tokens, and its method encode takes text. Write "
            'predict(model.encode, version="...").'
        )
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
        f"ending in {', '.join(SUFFIXES)}, one of those already loaded, a PyTorch module or a "
        "function."
    )


def _file_signatures(files: Sequence[Path]) -> FileSignatures:
    found = ((changed_at(file), file.stat()) for file in files)
    return tuple(
        (changed, status.st_mtime_ns, status.st_size, status.st_ino, status.st_dev)
        for changed, status in found
    )


def _wait_until_settled(signatures: FileSignatures) -> None:
    """Let the clock pass the files' last change, so that the next one changes a signature."""
    for changed, *_ in signatures:
        wait_past(changed)


@lru_cache(maxsize=_MOST_MODELS)
def _digest(files: tuple[Path, ...], signatures: object) -> str:
    whole = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def _current(loaded: _Loaded | None, state: object) -> Model | None:
    if loaded is None or loaded.state != state:
        return None
    if loaded.signatures and loaded.signatures != _file_signatures(loaded.model.files):
        return None
    return loaded.model

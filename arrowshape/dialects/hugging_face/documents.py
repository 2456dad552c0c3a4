"""A model's JSON files, from its folder, the hub or the hub's cache."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from arrowshape.errors import TensorError, import_extra, quoted
from arrowshape.support import parsing

_MOST_BYTES = 1 << 24
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class Documents:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        self._source = source
        self.unreached: str | None = None
        """Why a file may have been missed: with no network, absent and uncached look alike."""

    def read(self, name: str) -> dict[str, Any] | None:
        folder = Path(self._source).expanduser()
        path = folder / name if folder.is_dir() else self._fetched(name)
        if path is None or not path.is_file():
            return None
        with path.open("rb") as file:
            document = parsing.load_json(file.read(_MOST_BYTES + 1), name, _MOST_BYTES)
        if not isinstance(document, dict):
            raise TensorError(f"{name} should hold a JSON object, not {quoted(document)}.")
        return document

    def _fetched(self, name: str) -> Path | None:
        if not isinstance(self._source, str) or not _HUB_NAME.fullmatch(self._source):
            raise TensorError(
                "There is no such folder. Give a model's folder, or its name on the hub."
            )
        hub = import_extra("huggingface_hub", "huggingface")
        try:
            return Path(hub.hf_hub_download(self._source, name))
        except Exception as error:  # The hub's errors, and its HTTP client's.
            problem = f"It is no folder, and its {name} did not come from the hub ({error})."
            kind = type(error).__name__
            if not kind.endswith("EntryNotFoundError"):
                raise TensorError(problem) from error
            if kind.startswith("Local"):
                self.unreached = problem
            return None

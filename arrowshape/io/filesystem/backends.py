"""Where the file systems behind `pyarrow.fs` differ from each other."""

from __future__ import annotations

import os
import re
from typing import Any

import pyarrow as pa

WILDCARD = re.compile(r"[*?[]")
"""What makes a path a glob. fsspec expands these in any path that it is to copy, move or remove."""


def opened(filesystem: Any, path: str) -> str:
    """Give a path as the store spells it, and drop listings that it kept from earlier jobs."""
    if (inner := _fsspec(filesystem)) is None:
        return path
    inner.invalidate_cache()
    return str(inner._strip_protocol(path))


def local_path(filesystem: Any, path: str) -> str | None:
    inner = _fsspec(filesystem)
    while inner is not None:
        kinds = {base.__name__ for base in type(inner).__mro__}
        if "LocalFileSystem" in kinds:
            return os.path.normpath(str(inner._strip_protocol(path)))
        if "DirFileSystem" in kinds:
            path = inner._join(path)
        elif "CachingFileSystem" not in kinds:
            break
        inner = inner.fs
    return None


def version(filesystem: Any, path: str) -> tuple[object, ...]:
    """Give an object's ETag. S3 and Azure spell the key `ETag`, and GCS and adlfs `etag`."""
    if (inner := _fsspec(filesystem)) is not None:
        described = inner.info(path)
    else:
        with filesystem.open_input_file(path) as file:
            described = file.metadata()
    return tuple(value for key, value in described.items() if key.lower() == "etag" and value)


def remove(filesystem: Any, path: str) -> None:
    if (inner := _fsspec(filesystem)) is not None and WILDCARD.search(path):
        inner.rm_file(path)
    else:
        filesystem.delete_file(path)


def move(filesystem: Any, source: str, target: str) -> None:
    if (inner := _fsspec(filesystem)) is not None and WILDCARD.search(source):
        if (local := local_path(filesystem, source)) is not None:
            os.replace(local, local_path(filesystem, target) or "")  # noqa: PTH105
            return
        inner.cp_file(source, target)
    else:
        try:
            filesystem.move(source, target)
            return
        except (NotImplementedError, pa.ArrowNotImplementedError):
            filesystem.copy_file(source, target)  # As on Azure without a hierarchical namespace.
    remove(filesystem, source)


def make_folder(filesystem: Any, path: str) -> None:
    """An object store needs none, and would leave an empty object to stand for it."""
    if path and filesystem.type_name not in ("s3", "gcs"):
        filesystem.create_dir(path)


def _fsspec(filesystem: Any) -> Any:
    inner = getattr(getattr(filesystem, "handler", None), "fs", None)
    return inner if hasattr(inner, "_strip_protocol") else None

"""Checksums for Numba's cache, which would run a damaged entry as machine code."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def checked_entries(folder: Path, name: str) -> Iterator[None]:
    """Remove a kernel's files that are not as they were written, and vouch for new ones after."""
    for entry, voucher in _entries(folder, name):
        if not voucher.exists():
            entry.unlink(missing_ok=True)
    yield
    for _, voucher in _entries(folder, name):
        if not voucher.exists():
            voucher.touch()


def _entries(folder: Path, name: str) -> Iterator[tuple[Path, Path]]:
    """The checksum is in a file's name, so that processes that race never undo each other."""
    for entry in list(folder.glob(f"*{name}*.nb[ic]")):
        with suppress(FileNotFoundError):
            digest = hashlib.sha256(entry.read_bytes()).hexdigest()[:32]
            yield entry, folder / f"{name}.{digest}.sum"

"""What `refresh` was asked to do, and what it did."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from arrowshape.io.readers.base import Budget
from arrowshape.io.tables.base import Store
from arrowshape.jobs.refresh.definitions import Definition
from arrowshape.jobs.refresh.sources import Source
from arrowshape.support import batching

READ_BUDGET = Budget(2 * batching.HEAVY_BYTES)


@dataclass(frozen=True)
class Job:
    source: Source
    target: Store
    definitions: Mapping[str, Definition]
    key: Sequence[str]
    carried: Sequence[str]
    """The source's other columns that the target is to hold."""
    drop: Sequence[str]
    keeps_missing: bool
    max_removed: float
    is_in_place: bool
    """Whether a Lance table is its own target, and so only gains the features."""
    is_on_ray: bool
    scratch: Path


@dataclass
class RefreshReport:
    added: int = 0
    changed: int = 0
    removed: int = 0
    kept: int = 0
    computed: int = 0
    """The rows on which some pipeline ran."""
    nulled: list[Any] = field(default_factory=list)
    """The keys of the written rows that a pipeline made null."""


def keys_of(rows: pa.Table, key: Sequence[str]) -> list[Any]:
    """Give keys as users see them: plain values, or tuples for a key of several columns."""
    values = [rows[name].to_pylist() for name in key]
    return values[0] if len(values) == 1 else list(zip(*values, strict=True))

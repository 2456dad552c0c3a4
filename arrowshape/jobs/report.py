"""What a file job did."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    """Paths are absolute, or URIs without their credentials."""

    written: list[str]
    kept: list[str]
    """Outputs that were already current."""
    removed: list[str]
    """Outputs whose source was gone."""
    rows: int
    """How many were written."""
    nulled: int
    """How many of those a pipeline made null, as `decode(on_error="null")` does."""

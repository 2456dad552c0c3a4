"""A progress bar that shows only on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_WIDTH = 30


@contextmanager
def progress_bar(count_total: Callable[[], int], unit: str) -> Iterator[Callable[[int], None]]:
    """Give a function that advances the bar. The total is counted only if the bar shows."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    total, done = count_total(), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        share = done / total if total else 1
        bar = "#" * round(share * _WIDTH)
        print(
            f"\r[{bar:{_WIDTH}}] {share:4.0%} {done:,}/{total:,} {unit}",
            end="",
            file=sys.stderr,
            flush=True,
        )

    advance(0)
    try:
        yield advance
    finally:
        print(file=sys.stderr)

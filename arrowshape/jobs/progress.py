"""The bar that a job shows."""

from __future__ import annotations

import shutil
from typing import Any


def progress_bar(rows: int, is_shown: bool) -> Any:
    from tqdm import tqdm

    width, height = shutil.get_terminal_size()  # tqdm would draw nothing where a size is 0.
    return tqdm(total=rows, unit=" rows", disable=not is_shown, ncols=width, nrows=height)

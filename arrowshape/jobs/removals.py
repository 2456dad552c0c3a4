"""`max_removed`: a disk that is not mounted looks just like rows that were deleted on purpose."""

from __future__ import annotations

import math

from arrowshape.errors import TensorError, quoted
from arrowshape.support import parsing

DEFAULT_SHARE = 0.5
_ALWAYS_ALLOWED = 10


def parse_share(value: object) -> float:
    share = parsing.number(value, "max_removed")
    if not 0 <= share <= 1:
        raise TensorError(f"max_removed is a share, from 0 to 1, and cannot be {quoted(value)}.")
    return share


def most_allowed(total: int, share: float) -> int:
    # The rounding keeps 0.29 of 100 from being 28.
    return max(_ALWAYS_ALLOWED, math.floor(round(total * share, 6)))


def is_allowed(removed: int, total: int, share: float) -> bool:
    return removed <= most_allowed(total, share)


def check(removed: int, total: int, share: float, things: str) -> None:
    if not is_allowed(removed, total, share):
        raise TensorError(
            f"This would remove {removed:,} of the {total:,} {things}, which is more than "
            f"max_removed={share:g} allows. Check that the source is whole, and its disks are "
            "mounted. If they are meant to go, pass max_removed=1 (--max-removed 1)."
        )

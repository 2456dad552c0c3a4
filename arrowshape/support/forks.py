"""Keep a forked child from inheriting a lock whose holder, another thread, it does not have."""

from __future__ import annotations

import os
import threading


def wait_at_fork(*locks: threading.Lock | threading.RLock) -> None:
    """Make every fork take these locks, in the order given, and free them on both sides."""
    if hasattr(os, "register_at_fork"):
        for lock in reversed(locks):  # The last to be registered is taken first.
            os.register_at_fork(
                before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
            )

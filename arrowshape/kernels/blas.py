"""BLAS's own threads would compete with ours, which already share a product's blocks."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

from arrowshape.support.threads import wait_at_fork

_lock = threading.Lock()
_users = 0
_controller: Any = None
_limits: Any = None


@contextmanager
def on_one_thread() -> Iterator[None]:
    """The setting is the whole process's, so it is restored when the last user leaves."""
    global _users, _controller, _limits
    with _lock:
        if not _users:
            _controller = _controller or ThreadpoolController().select(user_api="blas")
            _limits = _controller.limit(limits=1)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.restore_original_limits()


wait_at_fork(_lock)

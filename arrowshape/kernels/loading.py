"""Compile kernels in a thread of their own, so that no call waits long and Ctrl-C breaks none."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Any

from arrowshape.errors import TensorError
from arrowshape.support.forks import wait_at_fork

_PATIENCE_SECONDS = 2.0
"""After this, NumPy does the work until the kernel is ready."""
_STREAK_SECONDS = 1.0
"""Kernels that are asked for this soon after one another share one wait."""

_MOST_KERNELS = 2048
"""Machine code is never freed, so past this many NumPy does any new kind of work."""

_jobs: dict[Hashable, Future[Any]] = {}
"""Those under way. A future takes a lock, which every picture would pay for and a fork inherit."""
_ready: dict[Hashable, Any] = {}
_compiling = threading.RLock()
llvm_lock = threading.Lock()
"""For our own calls of LLVM, which are too short to wait for Numba's. A job may take it."""
_deadline = _busy_until = 0.0


def wants_kernel(repays: bool) -> bool:
    choice = _choice()
    return choice == "numba" or (choice == "auto" and repays)


def kernel(build: Callable[..., Any], *recipe: Hashable) -> Any:
    """Give what `build(*recipe)` makes, or `None` if that is not ready in time."""
    key = build, *recipe
    if key in _ready:
        return _ready[key]
    if (job := _jobs.get(key)) is None:
        if len(_ready) + len(_jobs) >= _MOST_KERNELS:
            return None
        job = _jobs.setdefault(key, fresh := Future[Any]())
        if job is fresh:
            _start(job, key)
    if not job.done():
        wait([job], None if _choice() == "numba" else max(0, _deadline - time.monotonic()))
    return job.result() if job.done() else None


def _choice() -> str:
    choice = os.environ.get("ARROWSHAPE_KERNELS") or "auto"
    if choice not in ("auto", "numba", "numpy"):
        raise TensorError(f"ARROWSHAPE_KERNELS is {choice!r}. Set it to auto, numba or numpy.")
    return choice


def _start(job: Future[Any], key: tuple[Any, ...]) -> None:
    global _deadline

    def compile_it() -> None:
        global _busy_until
        try:
            with _compiling:
                if key not in _ready:  # Another job may have ended as this one was made.
                    _ready[key] = key[0](*key[1:])
        except BaseException as error:
            del _jobs[key]  # A later call tries again.
            job.set_exception(error)
        else:
            _busy_until = time.monotonic() + _STREAK_SECONDS
            del _jobs[key]
            job.set_result(_ready[key])

    if len(_jobs) == 1 and time.monotonic() > _busy_until:
        _deadline = time.monotonic() + _PATIENCE_SECONDS
    try:
        threading.Thread(target=compile_it, name="arrowshape-compiler", daemon=False).start()
    except RuntimeError:  # The interpreter is shutting down.
        compile_it()


wait_at_fork(_compiling, llvm_lock)  # In the order that a job takes them.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_jobs.clear)  # Their threads do not survive.

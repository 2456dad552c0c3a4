"""Compile kernels in a thread of their own, so that no call waits long and Ctrl-C breaks none."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Any

from arrowshape.errors import TensorError

_PATIENCE_SECONDS = 2.0
"""After this, NumPy does the work until the kernel is ready."""
_STREAK_SECONDS = 1.0
"""Kernels that are asked for this soon after one another share one wait."""

_MOST_KERNELS = 2048
"""Machine code is never freed, so past this many NumPy does any new kind of work."""

_jobs: dict[Hashable, Future[Any]] = {}
_ready: dict[Hashable, Any] = {}
"""The jobs' results again: a future takes a lock, which every picture would pay for."""
_compiling = threading.RLock()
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
        if len(_jobs) >= _MOST_KERNELS:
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
                result = _ready[key] = key[0](*key[1:])
            _busy_until = time.monotonic() + _STREAK_SECONDS
            job.set_result(result)
        except BaseException as error:
            del _jobs[key]  # A later call tries again.
            job.set_exception(error)

    others_done = all(each.done() for each in list(_jobs.values()) if each is not job)
    if others_done and time.monotonic() > _busy_until:
        _deadline = time.monotonic() + _PATIENCE_SECONDS
    try:
        threading.Thread(target=compile_it, name="arrowshape-compiler", daemon=False).start()
    except RuntimeError:  # The interpreter is shutting down.
        compile_it()


def _in_child() -> None:
    _compiling.release()
    for key in [key for key, job in _jobs.items() if not job.done()]:
        del _jobs[key]  # Its thread did not survive the fork.


if hasattr(os, "register_at_fork"):
    # A child forked in mid-compilation would inherit Numba's locks, held for ever.
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_in_child
    )

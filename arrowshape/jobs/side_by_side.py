"""Rewrite the files of a folder side by side, within one budget of threads and memory."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence

from arrowshape.jobs.file_tasks import FileTask, Progress, Survey
from arrowshape.support import batching, cpus, threads, torch_state

_BYTES_A_THREAD = 1 << 27
_HELD_BATCHES = 25
"""Parquet's reader and writer hold about this many times a batch of lists between them."""


class _Abandoned(Exception):
    """An earlier file has failed, or the job was interrupted."""


def run_tasks_here(tasks: Sequence[FileTask], surveys: Sequence[Survey], progress: Progress) -> int:
    """Count the rows made null. The first error is raised, once the files before it are done."""
    limit = cpus.thread_limit() if len(tasks) > 1 else 1
    batch_bytes = max(batching.FILE_BYTES, *(each.row_bytes for each in surveys), 0)
    at_once = min(len(tasks), limit, limit * _BYTES_A_THREAD // (_HELD_BATCHES * batch_bytes))
    share = None
    if any(each.has_model for each in surveys):
        at_once = min(at_once, 2)  # One file keeps the model busy while the next one starts.
    elif at_once > 1:
        share = math.ceil(limit / at_once)
    if at_once < 2:
        return sum(task.run(progress) for task in tasks)
    failed, state, counting = [len(tasks)], torch_state.captured(), threading.Lock()

    def count(rows: int) -> None:
        with counting:
            progress(rows)

    def run(at: int) -> int:
        def check() -> None:
            if at > min(failed):
                raise _Abandoned

        check()
        try:
            with state(), cpus.limited_to(share):
                return tasks[at].run(count, check)
        except BaseException:
            failed.append(at)
            raise

    waiting = iter(range(len(tasks)))
    nulled: dict[int, int] = {}
    errors: dict[int, BaseException] = {}

    def drain() -> None:
        for at in waiting:
            try:
                nulled[at] = run(at)
            except _Abandoned:
                return
            except BaseException as error:
                errors[at] = error

    list(threads.read_ahead([drain] * at_once, at_once, stop=lambda _: failed.append(-1)))
    if errors:
        raise errors[min(errors)]
    return sum(nulled.values())

"""Rewrite the files of a folder side by side, within one budget of threads and memory."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from arrowshape.jobs.files.tasks import FileTask, Progress, Survey
from arrowshape.jobs.on_ray import Actors
from arrowshape.pipeline import with_devices
from arrowshape.support import batching, cpus, threads, torch_state

_BYTES_A_THREAD = 1 << 27
_HELD_BATCHES = 25
"""Parquet's reader and writer hold about this many times a batch of lists between them."""


class _Abandoned(Exception):
    """An earlier file has failed, or the job was interrupted."""


def run_tasks_here(tasks: Sequence[FileTask], surveys: Sequence[Survey], progress: Progress) -> int:
    """Count the rows made null. The first error is raised, once the files before it are done."""
    limit = cpus.thread_limit() if len(tasks) > 1 else 1
    batch_bytes = max(batching.FILE_BYTES, *(survey.row_bytes for survey in surveys), 0)
    at_once = min(len(tasks), limit, limit * _BYTES_A_THREAD // (_HELD_BATCHES * batch_bytes))
    threads_for_a_file = None
    if any(survey.has_model for survey in surveys):
        at_once = min(at_once, 2)  # One file keeps the model busy while the next one starts.
    elif at_once > 1:
        threads_for_a_file = math.ceil(limit / at_once)
    if at_once < 2:
        return sum(task.run(progress) for task in tasks)
    # The numbers of the tasks that failed. Any task after the lowest gives up, and -1 stops all.
    failed = [len(tasks)]
    callers_torch_state = torch_state.captured()
    counting = threading.Lock()

    def count(rows: int) -> None:
        with counting:
            progress(rows)

    def run(index: int) -> int:
        def check() -> None:
            if index > min(failed):
                raise _Abandoned

        check()
        try:
            with callers_torch_state(), cpus.limited_to(threads_for_a_file):
                return tasks[index].run(count, check)
        except BaseException:
            failed.append(index)
            raise

    waiting = iter(range(len(tasks)))
    nulled: dict[int, int] = {}
    errors: dict[int, BaseException] = {}

    def drain() -> None:
        for index in waiting:
            try:
                nulled[index] = run(index)
            except _Abandoned:
                return
            except BaseException as error:
                errors[index] = error

    list(threads.read_ahead([drain] * at_once, at_once, stop=lambda _: failed.append(-1)))
    if errors:
        raise errors[min(errors)]
    return sum(nulled.values())


def run_on_ray(
    tasks: Sequence[FileTask], finished: Callable[[FileTask, int], object], *, on_gpus: bool = False
) -> None:
    """Write each file on a worker. One whose worker dies is tried again; its output is atomic."""
    with closing(Actors(partial(_written, on_gpus), on_gpus=on_gpus, most=len(tasks))) as actors:
        for task in tasks:
            actors.submit(task, partial(finished, task))
        while actors.is_busy():
            actors.wait()


def _written(on_gpu: bool, task: FileTask) -> int:
    if on_gpu:
        placed = {
            name: with_devices(pipeline, lambda _: "cuda")
            for name, pipeline in task.pipelines.items()
        }
        task = replace(task, pipelines=placed)
    # A worker may have died just after renaming.
    is_done = not task.overwrite and task.finding().state == "current"
    return 0 if is_done else task.run()

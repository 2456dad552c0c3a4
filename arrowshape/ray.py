"""Pipelines and models on Ray Data. Ray is imported on use, and never started by importing."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from arrowshape import cpus
from arrowshape.columns.chunks import Planner, TableJob
from arrowshape.errors import TensorError, import_extra
from arrowshape.files.backfill import Shard
from arrowshape.models.scoring import Request
from arrowshape.transforms.pipeline import Pipeline, steps_of
from arrowshape.transforms.plan import plan
from arrowshape.types.spec import row_bytes

__all__ = ["predict", "transform"]

_BATCH_BYTES = 1 << 25


def transform(
    dataset: Any, pipeline: Pipeline, column: str, *, output: str | None = None, **options: Any
) -> Any:
    """Apply a pipeline to one column of a `ray.data.Dataset`.

    The result replaces the column, or goes to the column `output`. The pipeline is checked
    here, against the dataset's schema. `options`, such as ``num_cpus``, go to `map_batches`.
    """
    return _mapped(dataset, _Task(partial(plan, steps_of(pipeline)), column, output), options)


def predict(
    dataset: Any,
    model: Any,
    column: str,
    *,
    into: str = "prediction",
    input: str | None = None,
    output: str | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Any:
    """Score one column of a `ray.data.Dataset`, and put the result in the column `into`.

    `model` is a path that the driver and every worker can read; each worker loads it once.
    `input`, `output` and `batch_size` are as in `arrowshape.predict`. `options` go to
    `map_batches`.
    """
    if not isinstance(model, str | os.PathLike):
        raise TensorError(
            "A loaded model cannot be sent to Ray's workers. Save it, and pass its path."
        )
    return _mapped(
        dataset, _Task(Request.of(model, input, output, batch_size), column, into), options
    )


@dataclass(frozen=True)
class _Task:
    """Unpickling this imports arrowshape, which registers the type in the worker."""

    planner: Planner
    column: str
    output: str | None

    def job(self, schema: pa.Schema) -> TableJob:
        return TableJob(schema, self.column, self.output, self.planner)

    def apply(self, batch: pa.Table) -> Any:
        with _assigned_cpus():
            return self.job(batch.schema)(batch)


def _mapped(dataset: Any, task: _Task, options: dict[str, Any]) -> Any:
    data = import_extra("ray.data", "ray")
    if not isinstance(dataset, data.Dataset):
        raise TensorError(f"Wanted a ray.data.Dataset, but found a {type(dataset).__name__}.")
    if "batch_format" in options:
        raise TensorError(
            "Batches always go as pyarrow, since other formats rewrite the type. Leave "
            "batch_format out."
        )
    described = dataset.schema()
    if described is None:
        return dataset  # It has no rows, and so no columns.
    schema = described.base_schema
    if not isinstance(schema, pa.Schema):
        schema = pa.schema(
            [
                (name, each)
                for name, each in zip(described.names, described.types, strict=True)
                if isinstance(each, pa.DataType)
            ]
        )
    job = task.job(schema).job
    widest = max(row_bytes(job.source.stored_spec()), row_bytes(job.output.spec))
    defaults = {"batch_size": max(1, _BATCH_BYTES // widest), "zero_copy_batch": True}
    return dataset.map_batches(task.apply, batch_format="pyarrow", **defaults | options)


def run_shards(shards: Sequence[Shard], finished: Callable[[Shard], object]) -> None:
    """Write each shard in a task. One whose worker dies is tried again; its output is atomic."""
    ray = import_extra("ray", "ray")
    task = ray.remote(num_cpus=1)(_run_shard)
    try:
        if not ray.is_initialized():
            ray.init()  # Joins the cluster at RAY_ADDRESS, if that is set.
        waiting = {task.remote(shard): shard for shard in shards}
    except ConnectionError as error:
        raise TensorError(
            f"Ray's cluster cannot be reached ({error}). Check RAY_ADDRESS."
        ) from error
    try:
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            ray.get(done)
            finished(waiting.pop(done))
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, TensorError | OSError):
            raise cause from None
        raise TensorError(
            f"A Ray task failed ({cause or error}). Run the job again to finish it."
        ) from error
    finally:
        for unfinished in waiting:
            ray.cancel(unfinished)


def _run_shard(shard: Shard) -> None:
    with _assigned_cpus():
        if shard.overwrite or not shard.is_done():  # A worker may have died just after renaming.
            shard.run()


def _assigned_cpus() -> AbstractContextManager[None]:
    resources = import_extra("ray", "ray").get_runtime_context().get_assigned_resources()
    return cpus.limited_to(max(1, math.floor(resources.get("CPU", 1))))

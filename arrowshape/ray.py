"""Pipelines and models on Ray Data. Ray is imported on use, and never started by importing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import pyarrow as pa

from arrowshape.engine.tables import TableJob
from arrowshape.errors import TensorError, import_extra, quoted
from arrowshape.jobs.on_ray import Worker
from arrowshape.pipeline import Pipeline, steps_of, with_devices
from arrowshape.support import batching
from arrowshape.types.spec import TensorSpec

__all__ = ["predict", "transform"]

_BATCHES_A_TASK = 4
"""Stages overlap only within one of Ray's batches, so that holds several of the model's."""
_CORES_TO_RESERVE = 8
"""On fewer, actors reserve none: they never give a core back, and a write could wait for ever."""
_FOR_TASKS = {"max_calls", "max_retries", "retry_exceptions"}


def transform(
    dataset: Any, pipeline: Pipeline, column: str, *, output: str | None = None, **options: Any
) -> Any:
    """Apply a pipeline to one column of a `ray.data.Dataset`.

    The pipeline is checked here, against the dataset's schema.

    Parameters
    ----------
    dataset
        What holds the column.
    pipeline
        The steps. A model among them is a path that every node can read, or else must pickle.
    column
        The column's name.
    output
        The column for the result. By default it replaces `column`.
    **options
        For `map_batches`, such as ``num_cpus``, ``num_gpus`` or the ``concurrency`` of actors.
    """
    return _mapped(dataset, _Transform(pipeline, column, output), options)


def predict(
    dataset: Any,
    model: Any,
    column: str | Sequence[str],
    *,
    into: str = "prediction",
    input: str | None = None,
    output: str | Sequence[str] | None = None,
    batch_size: int | None = None,
    quantize: bool = False,
    device: str | None = None,
    returns: TensorSpec | Mapping[str, TensorSpec] | None = None,
    cast: bool | None = None,
    **options: Any,
) -> Any:
    """Score a `ray.data.Dataset`, as the verb `predict` does.

    Parameters
    ----------
    dataset
        What holds the column.
    model
        A path that every node can read, which each actor loads once; or a model that pickles,
        such as a function or a PyTorch module.
    column
        The column's name, or a list of names that are also those of the model's inputs.
    into
        The name of a new column for the result.
    input
        The input that a lone column feeds, where the model has several.
    output
        An output's name, or a list of names for a struct.
    batch_size
        The rows in a call of the model.
    quantize
        Feed real values to quantised inputs, and give quantised outputs as float32.
    device
        As for the verb. By default, with ``num_gpus``, it is each actor's own GPU.
    returns
        The result's `TensorSpec`, or a dict of them by output, so that no rows are made up.
    cast
        Convert integers to floats, unscaled.
    **options
        For `map_batches`, such as ``num_cpus``, ``num_gpus`` or the ``concurrency`` of actors.
    """
    scoring = Pipeline().predict(
        model,
        input=input,
        output=output,
        batch_size=batch_size,
        quantize=quantize,
        device=device,
        returns=returns,
        cast=cast,
    )
    return _mapped(dataset, _Transform(scoring, column, into), options, adds_column=True)


@dataclass(frozen=True)
class _Transform:
    pipeline: Pipeline
    column: str | Sequence[str]
    output: str | None

    def job(self, schema: pa.Schema) -> TableJob:
        return TableJob(schema, self.column, self.output, steps_of(self.pipeline))

    def __call__(self, batch: pa.Table) -> pa.Table:
        return self.job(batch.schema)(batch)


def _mapped(
    dataset: Any, task: _Transform, options: dict[str, Any], *, adds_column: bool = False
) -> Any:
    """Check a task against the dataset's schema, size its batches, and give it to Ray."""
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
    if adds_column and task.output in described.names:
        raise TensorError(
            f"There is a column {quoted(task.output)} already. Give into another name, or replace "
            "it with arrowshape.ray.transform."
        )
    schema = _arrow_schema(described)
    # Ray shows every GPU to an actor that asks for none, so a whole pool would share the first.
    if any(step.resources and step["device"] == "cuda" for step in steps_of(task.pipeline)):
        options = {"num_gpus": 1} | options
    has_gpus = bool(options.get("num_gpus"))
    # The driver plans where it is, since it may have no GPU.
    planned = replace(task, pipeline=with_devices(task.pipeline, lambda _: None)).job(schema).plan
    nbytes = _BATCHES_A_TASK * batching.ACCELERATOR_BYTES if has_gpus else batching.TASK_BYTES
    rows = batching.rows_within(nbytes, planned.usual_row_bytes)
    if wanted := max((model.rows for model in planned.models if model.has_set_rows), default=0):
        rows = max(_BATCHES_A_TASK, rows // wanted) * wanted
    if has_gpus:
        task = replace(task, pipeline=with_devices(task.pipeline, lambda device: device or "cuda"))
    try:
        import_extra("ray.cloudpickle", "ray").dumps(task)
    except Exception as error:  # Each runtime refuses in its own way.
        raise TensorError(
            f"This loaded model cannot be sent to Ray's workers ({error}). Save it, and pass its "
            "path."
        ) from error
    options = {"batch_size": rows, "zero_copy_batch": True, "batch_format": "pyarrow"} | options
    asks_for_tasks = (
        isinstance(options.get("compute"), data.TaskPoolStrategy) or options.keys() & _FOR_TASKS
    )
    if not steps_of(task.pipeline).resources or asks_for_tasks:
        return dataset.map_batches(Worker(task).__call__, **options)
    return _on_actors(dataset, task, options)


def _arrow_schema(described: Any) -> pa.Schema:
    """A dataset of pandas blocks has no Arrow schema, but Ray converts most of its types."""
    if isinstance(described.base_schema, pa.Schema):
        return described.base_schema
    fields = zip(described.names, described.types, strict=True)
    return pa.schema([(name, kind) for name, kind in fields if isinstance(kind, pa.DataType)])


def _on_actors(dataset: Any, task: _Transform, options: dict[str, Any]) -> Any:
    """Run on a pool of actors, each of which loads the model once."""
    data, has_gpus = import_extra("ray.data", "ray"), bool(options.get("num_gpus"))
    cores = import_extra("ray", "ray").cluster_resources().get("CPU", 1)
    actor_cores = cast(float, options.get("num_cpus") or 1)
    most = options.get("concurrency")
    if cores < _CORES_TO_RESERVE * actor_cores:
        options["num_cpus"] = 0
        most = most or (None if has_gpus else max(1, int(cores // actor_cores)))
    if not options.get("compute") and isinstance(most, int | None):
        # A pool of a fixed size would wait for ever on a cluster that is too small for it.
        options.pop("concurrency", None)
        options["compute"] = data.ActorPoolStrategy(min_size=1, max_size=most)
    return dataset.map_batches(
        Worker, fn_constructor_args=(task, max(1, int(actor_cores))), **options
    )

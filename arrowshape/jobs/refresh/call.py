"""`refresh` itself: its arguments, and which kind of run they ask for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from arrowshape.errors import TensorError, choices, shown
from arrowshape.io.atomic import check_writable
from arrowshape.io.tables.base import BOOKKEEPING
from arrowshape.io.tables.lance import LanceStore
from arrowshape.io.tables.opening import opened_table
from arrowshape.jobs.on_ray import Actors
from arrowshape.jobs.refresh.by_key import refresh_by_key
from arrowshape.jobs.refresh.features import Definition, Engine, computed, definitions_in, here
from arrowshape.jobs.refresh.in_place import refresh_in_place
from arrowshape.jobs.refresh.job import Job, RefreshReport
from arrowshape.jobs.refresh.sources import OfTable, units_of
from arrowshape.jobs.refresh.staging import scratch_folder
from arrowshape.pipeline import Pipeline, steps_of, with_devices
from arrowshape.support import parsing


def refresh(
    source: Any,
    target: Any,
    features: Mapping[str, tuple[str | Sequence[str], Pipeline]],
    *,
    key: str | Sequence[str] | None = None,
    columns: Sequence[str] = (),
    dry_run: bool = False,
    progress: bool = False,
    engine: Literal["local", "ray"] = "local",
) -> RefreshReport:
    """Make a table hold the key, `columns` and the features of exactly the source's rows.

    The result equals that of a first run, but a feature is computed only where its input, pipeline
    or model has changed. A run is one commit, or none, and one that was killed goes on where it
    stopped. The report counts the rows ``added``, ``changed``, ``removed``, ``kept`` and
    ``computed``, and lists the keys that a pipeline ``nulled``.

    Parameters
    ----------
    source
        A table, a frame, or whatever `transform_file` reads.
    target
        A table, given as for `write_table`. A Lance table may be its own target, and then gains the
        features as columns.
    features
        For each new column, a pair: a source column, or a list of them for a model with several
        inputs; and a pipeline.
    key
        The columns that tell rows apart. For pictures it is `path`, within their folder.
    columns
        Other columns to carry along.
    dry_run
        Make every check, and count, but compute and write nothing.
    progress
        Show a bar, with the rate and the time left.
    engine
        With ``"ray"``, actors compute, and this process reads and commits.

    Examples
    --------
    >>> rows = pl.DataFrame({"id": [1, 2], "image": images})
    >>> colour = {"colour": ("image", ash.Pipeline().mean(["H", "W"]))}
    >>> [ash.refresh(rows, folder / "t.parquet", colour, key="id").computed for _ in range(2)]
    [2, 0]
    """
    definitions = definitions_in(features)
    options = {
        "dry_run": parsing.flag(dry_run, "dry_run"),
        "progress": parsing.flag(progress, "progress"),
    }
    is_on_ray = parsing.one_of("local", "ray")(engine, "engine") == "ray"
    store = opened_table(target, "target", is_target=True)
    if store.location and store.stored is None:
        check_writable(store.location.absolute())
    inputs = [name for column, _ in definitions.values() for name in _listed(column, "a column")]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(scratch_folder(store)))
        units = units_of(source, store, inputs, scratch)
        keys = _listed(units.own_key or () if key is None else key, "key")
        passengers = [name for name in _listed(columns, "columns") if name not in keys]
        _check_names(units.schema, keys, passengers, definitions)
        chosen: Engine = stack.enter_context(_on_ray(definitions)) if is_on_ray else here
        job = Job(units, store, definitions, keys, passengers, chosen, scratch)
        if (
            isinstance(store, LanceStore)
            and isinstance(units, OfTable)
            and store.is_same_table(units.store)
        ):
            units.schema = pa.schema(
                each
                for each in store.schema
                if each.name in inputs
                or not (each.name in definitions or each.name.startswith(BOOKKEEPING))
            )
            refresh_in_place(job, store, **options)
        else:
            refresh_by_key(job, **options)
    return job.report


def _listed(names: Any, what: str) -> list[str]:
    if isinstance(names, list | tuple) and not names:
        return []
    found = parsing.names(names, what)
    return [found] if isinstance(found, str) else list(dict.fromkeys(found))


def _check_names(
    source: pa.Schema, key: Sequence[str], columns: Sequence[str], features: Collection[str]
) -> None:
    if not key:
        raise TensorError(
            f"Pass key, the column that tells rows apart. {choices(None, source.names)}"
        )
    for name in (*key, *columns):
        if name not in source.names:
            raise TensorError(
                f"The source has no column {shown(name)}. {choices(name, source.names)}"
            )
    names = Counter(name.casefold() for name in (*key, *columns, *features))
    for name in (*key, *columns, *features):
        if names[name.casefold()] > 1 or name.startswith(BOOKKEEPING):
            raise TensorError(
                f"The target cannot have a column {shown(name)}: the name is taken. Rename one."
            )


@contextmanager
def _on_ray(definitions: Mapping[str, Definition]) -> Iterator[Engine]:
    """The actors start only if there is work, and serve the whole run."""
    devices = {
        step["device"]
        for _, each in definitions.values()
        for step in steps_of(each)
        if step.resources
    }
    on_gpus = bool(devices - {None, "cpu"})
    placed = {
        name: (column, with_devices(each, lambda device: device and device.partition(":")[0]))
        for name, (column, each) in definitions.items()
    }
    with closing(Actors(partial(computed, placed), on_gpus=on_gpus)) as actors:
        yield lambda _, pieces: actors.results(pieces)

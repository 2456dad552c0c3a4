"""`refresh` itself: its arguments, and the checks that need no row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from arrowshape.errors import TensorError, choices, quoted
from arrowshape.io.filesystem.atomic import check_writable
from arrowshape.io.tables.base import BOOKKEEPING
from arrowshape.io.tables.opening import opened_table
from arrowshape.jobs import removals
from arrowshape.jobs.refresh.definitions import parse_definitions
from arrowshape.jobs.refresh.job import Job, RefreshReport
from arrowshape.jobs.refresh.run import run
from arrowshape.jobs.refresh.sources import OwnTable, open_source
from arrowshape.jobs.refresh.staging import scratch_folder
from arrowshape.pipeline import Pipeline
from arrowshape.support import parsing


def refresh(
    source: Any,
    target: Any,
    features: Mapping[str, tuple[str | Sequence[str], Pipeline]],
    *,
    key: str | Sequence[str] | None = None,
    columns: Sequence[str] = (),
    drop: Sequence[str] = (),
    missing: Literal["remove", "keep"] = "remove",
    max_removed: float = removals.DEFAULT_SHARE,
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
        For each new column, a pair of an input and a pipeline. The input names a source column or
        an earlier feature, or is a list of those, for a model with several inputs.
    key
        The columns that tell rows apart. For images it is `path`, within their folder.
    columns
        Other columns to carry along.
    drop
        Features to remove from the target. A name that is already gone is no error.
    missing
        With ``"keep"``, rows that the source lacks stay, so it may hold only today's. A feature
        whose pipeline or model has changed is then refused while such rows hold its old values.
    max_removed
        A run that would remove more than this share of the target's rows, and more than ten, is
        refused. A row whose inputs come back under another key does not count.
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
    dropped = _listed(drop, "drop")
    definitions = parse_definitions(features, may_be_empty=bool(dropped))
    dry_run, progress = parsing.flag(dry_run, "dry_run"), parsing.flag(progress, "progress")
    keeps_missing = parsing.one_of("remove", "keep")(missing, "missing") == "keep"
    is_on_ray = parsing.one_of("local", "ray")(engine, "engine") == "ray"
    max_removed = removals.parse_share(max_removed)
    store = opened_table(target, "target", is_target=True)
    if store.location and store.stored is None:
        check_writable(store.location)
    with scratch_folder(store) as scratch:
        rows = open_source(source, store, definitions, dropped, scratch)
        key_names = _listed(rows.own_key or () if key is None else key, "key")
        carried = [name for name in _listed(columns, "columns") if name not in key_names]
        _check_source_has(rows.schema.names, key_names, carried)
        is_in_place = isinstance(rows, OwnTable)
        job = Job(
            source=rows,
            target=store,
            definitions=definitions,
            key=key_names,
            carried=[] if is_in_place else carried,
            drop=dropped,
            keeps_missing=keeps_missing,
            max_removed=max_removed,
            is_in_place=is_in_place,
            is_on_ray=is_on_ray,
            scratch=scratch,
        )
        _check_target_names(job)
        return run(job, dry_run=dry_run, progress=progress)


def _listed(names: Any, what: str) -> list[str]:
    if isinstance(names, list | tuple) and not names:
        return []
    found = parsing.names(names, what)
    return [found] if isinstance(found, str) else list(dict.fromkeys(found))


def _check_source_has(present: Sequence[str], key: Sequence[str], carried: Sequence[str]) -> None:
    if not key:
        raise TensorError(f"Pass key, the column that tells rows apart. {choices(None, present)}")
    for name in (*key, *carried):
        if name not in present:
            raise TensorError(f"The source has no column {quoted(name)}. {choices(name, present)}")


def _check_target_names(job: Job) -> None:
    names = [*job.key, *job.carried, *job.definitions]
    spellings = Counter(name.casefold() for name in names)  # Delta and SQL ignore case.
    for name in names:
        if spellings[name.casefold()] > 1 or name.startswith(BOOKKEEPING):
            raise TensorError(
                f"The target cannot have a column {quoted(name)}: the name is taken. Rename one."
            )
    for name in job.drop:
        if name in names or name.startswith(BOOKKEEPING):
            raise TensorError(
                f"drop names {quoted(name)}, which the target is also to hold. Leave it out of "
                "drop, or of key, columns and features."
            )
    job.target.check_names(job.definitions if job.is_in_place else names)

"""What each command does."""

from __future__ import annotations

import glob
import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from arrowshape.cli.steps import columns_from, pipeline_from, spec_from
from arrowshape.columns.recognize import extension_name
from arrowshape.engine.tables import column_at, field_at, field_path
from arrowshape.errors import TensorError, printable, quoted, warn
from arrowshape.images import formats
from arrowshape.io.filesystem.access import access_for
from arrowshape.io.filesystem.atomic import atomically, remove_leftovers
from arrowshape.io.filesystem.locations import Location, located
from arrowshape.io.readers import table_folders
from arrowshape.io.readers.base import Budget, reading
from arrowshape.jobs import overlap
from arrowshape.jobs.files.backfill import Backfill
from arrowshape.jobs.files.running import run_on_ray
from arrowshape.jobs.refresh import call
from arrowshape.pipeline import Pipeline, steps_of, with_devices
from arrowshape.support import parsing
from arrowshape.viewing import inspection
from arrowshape.viewing.preview import contact_sheet
from arrowshape.viewing.sources import Viewable, sources_to_view


def inspect(arguments: Namespace) -> None:
    report = inspection.inspect(file for path in arguments.paths for file in _expanded(path))
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        print(*map(printable, inspection.as_text(report)), sep="\n")


def apply(arguments: Namespace) -> None:
    columns, pipeline = columns_from(arguments), _steps_from(arguments)
    engine = None
    if arguments.engine == "ray":
        # Each worker has a GPU of its own, and the driver needs none.
        engine = partial(run_on_ray, on_gpus=(arguments.device or "cpu").lower() != "cpu")
        pipeline = with_devices(pipeline, lambda _: None)
    names = _new_names(arguments, columns)
    job = Backfill(
        arguments.source,
        arguments.target,
        dict.fromkeys(columns, pipeline),
        overwrite=arguments.overwrite,
        into=dict(zip(columns, names, strict=False)),
        sync=arguments.sync,
        columns=arguments.keep,
        beside=arguments.beside or (),
        rows=arguments.rows,
        max_removed=arguments.max_removed,
    )
    for warning in job.warnings:
        warn(warning)
    target = (
        located(arguments.target, "TARGET")
        if "://" in arguments.target
        else printable(arguments.target)
    )
    if not arguments.dry_run:
        report = job.run(progress=sys.stderr.isatty(), engine=engine)
        print(f"Wrote {_counted(len(report.written), 'file')} to {target}")
        print(
            f"{_counted(report.rows, 'row')} written, {report.nulled:,} of them nulled; "
            f"{_counted(len(report.kept), 'file')} kept, {len(report.removed):,} removed"
        )
        for path in report.removed:
            print("Removed", printable(path))
        return
    report = job.report()
    for explanation in _explanations(job):
        print(explanation, end="\n\n")
    for verb, paths in (("write", report.written), ("remove", report.removed)):
        for path in paths:
            print(verb, printable(path))
    print(f"Would write {_counted(len(report.written), 'file')} to {target}")
    print(f"Would keep {_counted(len(report.kept), 'file')}, and remove {len(report.removed):,}")


def refresh(arguments: Namespace) -> None:
    features = {}
    if not arguments.drop or arguments.column or arguments.into or pipeline_from(arguments):
        columns, pipeline = columns_from(arguments), _steps_from(arguments)
        names = _new_names(arguments, columns) or columns
        features = {name: (column, pipeline) for name, column in zip(names, columns, strict=True)}
    report = call.refresh(
        arguments.source,
        arguments.target,
        features,
        key=arguments.key,
        columns=arguments.keep or (),
        drop=arguments.drop or (),
        missing=arguments.missing,
        max_removed=arguments.max_removed,
        dry_run=arguments.dry_run,
        progress=sys.stderr.isatty(),
        engine=arguments.engine,
    )
    counts = ", ".join(
        f"{getattr(report, name):,} {name}"
        for name in ("added", "changed", "removed", "kept", "computed")
    )
    print(f"{'Rows that would be' if arguments.dry_run else 'Rows'}: {counts}")
    for key in report.nulled:
        print("Nulled", printable(key))


def export(arguments: Namespace) -> None:
    target = located(arguments.target, "TARGET")
    if target.exists() and not arguments.overwrite:
        raise TensorError(f"{target} exists. Pass --overwrite to replace it.")
    steps = _steps_from(arguments)
    read = [located(arguments.model, "--model")] if arguments.model else []
    for step in steps_of(steps):  # A model's weights may lie in files of their own.
        read += [Location(str(file)) for model in step.resources for file in model.load().files]
    if read:
        overlap.check_files([(file, target) for file in read], None)
    model = steps.to_onnx(spec_from(arguments.spec))
    remove_leftovers([target])
    access = access_for(read, target)
    with atomically(target, overwrite=arguments.overwrite, access=access) as file:
        file.write(model.SerializeToString())
    print(f"Wrote {target}")


def _steps_from(arguments: Namespace) -> Pipeline:
    if (pipeline := pipeline_from(arguments)) is None:
        raise TensorError(
            "There are no steps to apply. Give --pipeline FILE, or flags such as --permute CHW."
        )
    return pipeline


def _new_names(arguments: Namespace, columns: Sequence[str]) -> list[str]:
    names = arguments.into or []
    if names and not len(names) == len(set(names)) == len(columns):
        raise TensorError(f"There are {len(columns)} columns. Give --into once for each, or never.")
    return names


def show(arguments: Namespace) -> None:
    from PIL import Image

    target = located(arguments.output, "--output")
    if target.suffix not in formats.SUFFIXES:
        raise TensorError(f"{target} names no image format. End it in .png.")
    rows = parsing.positive(arguments.rows, "--rows")
    column, *others = columns_from(arguments)
    pipeline = pipeline_from(arguments) or Pipeline()
    if others:
        raise TensorError("show draws one column. Give --column once.")
    source = located(arguments.path, "PATH")
    keys = [column, *([arguments.captions] if arguments.captions else [])]
    viewed = sources_to_view(source, [column])
    read = [file for view in viewed for file in view.files]
    table_folders.refuse_as_target(target.parent)
    overlap.check_files([(file, target) for file in read], None)
    images, captions = _first_rows(viewed, keys, pipeline, rows)
    if images is None:
        raise TensorError(f"{source} has no rows to show.")
    sheet = contact_sheet(images, rows, captions)
    remove_leftovers([target])
    with atomically(target, overwrite=True, access=access_for(read, target)) as file:
        sheet.save(file, Image.registered_extensions()[target.suffix])


def _expanded(path: str) -> list[Location]:
    """Windows' shells leave a pattern such as `*.parquet` to the program."""
    location = located(path, "PATH")
    found = glob.glob(location.path) if location.is_local and not location.exists() else []  # noqa: PTH207
    return [*map(Location, sorted(found))] or [location]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _explanations(job: Backfill) -> Iterator[str]:
    """Explain once for each type that the files have."""
    files: dict[str, list[Location]] = {}
    for file, survey in job.surveys.items():
        files.setdefault(survey.explanation, []).append(file)
    for explanation, (first, *others) in files.items():
        yield f"{first}{f' and {len(others)} more' if others else ''}\n{explanation}"


def _first_rows(
    viewed: Iterable[Viewable], keys: Sequence[str], pipeline: Pipeline, rows: int
) -> tuple[pa.ChunkedArray | None, list[object] | None]:
    """`keys` are the column to draw, and that of the captions if there is one."""
    chunks: list[pa.Array] = []
    texts: list[object] = []
    column, *captions = keys
    for view in viewed:
        with view.open(keys) as source, reading():
            names = sorted(
                {source.schema[field_path(list(source.schema), key)[0]].name for key in keys}
            )
            for batch in source.batches(Budget(row_bytes=Budget().nbytes // rows), names):
                batch = batch[: rows - sum(map(len, chunks))]
                paths = [field_path(list(batch.schema), key) for key in keys]
                texts += column_at(batch, paths[-1]).to_pylist() if captions else []
                # Image files are drawn as they are, but other tools' types must be read first.
                is_bare = pipeline == Pipeline() and not extension_name(
                    field_at(batch.schema, paths[0])
                )
                chunk = column_at(batch if is_bare else pipeline.transform(batch, column), paths[0])
                if chunks and chunk.type != chunks[0].type:
                    raise TensorError(
                        f"Its {quoted(column)} is not of the same type as in earlier files. Show "
                        f"one file."
                    )
                chunks.append(chunk)
                if sum(map(len, chunks)) == rows:
                    return pa.chunked_array(chunks), texts or None
    return pa.chunked_array(chunks) if chunks else None, texts or None

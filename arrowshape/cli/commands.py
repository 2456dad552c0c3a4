"""What each command does."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from arrowshape import parsing, ray
from arrowshape.cli.arguments import pipeline_from
from arrowshape.cli.progress import progress_bar
from arrowshape.columns.chunks import field_index
from arrowshape.errors import TensorError, import_extra, prefixed, shown
from arrowshape.files import inspection
from arrowshape.files.backfill import shards_to_do
from arrowshape.files.sinks import atomically
from arrowshape.files.sources import data_files, open_source, reading
from arrowshape.preview import contact_sheet
from arrowshape.transforms.pipeline import Pipeline


def inspect(arguments: Namespace) -> None:
    report = inspection.inspect(arguments.paths)
    print(json.dumps(report, indent=2) if arguments.json else "\n".join(inspection.as_text(report)))


def apply(arguments: Namespace) -> None:
    pipeline = pipeline_from(arguments)
    if pipeline is None:
        raise TensorError(
            "There are no steps to apply. Give --pipeline FILE, or flags such as --permute CHW."
        )
    if arguments.dry_run:
        print("\n\n".join(_explanations(Path(arguments.source), arguments.column, pipeline)))
        return
    shards = shards_to_do(
        arguments.source,
        arguments.target,
        {arguments.column: pipeline},
        overwrite=arguments.overwrite,
    )
    with progress_bar(lambda: sum(_rows(shard.source) for shard in shards), "rows") as advance:
        if arguments.engine == "ray" and shards:
            ray.run_shards(shards, lambda shard: advance(_rows(shard.source)))
        else:
            for shard in shards:
                shard.run(advance)
    print(f"Wrote {len(shards)} file{'' if len(shards) == 1 else 's'} to {arguments.target}")


def show(arguments: Namespace) -> None:
    formats = import_extra("PIL.Image", "preview").registered_extensions()
    suffix = arguments.output.suffix.lower()
    if suffix not in (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff"):
        raise TensorError(f"{arguments.output} names no picture format. End it in .png.")
    rows = parsing.positive(arguments.rows, "--rows")
    chunks = _first_rows(
        arguments.path, arguments.column, pipeline_from(arguments) or Pipeline(), rows
    )
    sheet = contact_sheet(chunks, rows)
    with atomically(arguments.output, overwrite=True) as file:
        sheet.save(file, formats[suffix])


def _rows(path: Path) -> int:
    with open_source(path) as source, reading():
        return source.rows()


def _explanations(path: Path, column: str, pipeline: Pipeline) -> Iterator[str]:
    """Explain once for each type that the shards have."""
    files: dict[str, list[Path]] = {}
    for file in data_files(path):
        with open_source(file, column) as source:
            field = source.schema.field(field_index(source.schema, column))
            with prefixed(f"Column {shown(column)}"):
                files.setdefault(pipeline.explain(field), []).append(file)
    for explanation, (first, *others) in files.items():
        yield f"{first}{f' and {len(others)} more' if others else ''}\n{explanation}"


def _first_rows(path: Path, column: str, pipeline: Pipeline, rows: int) -> pa.ChunkedArray:
    chunks: list[pa.Array] = []
    for file in data_files(path):
        with open_source(file, column) as source, reading():
            field_index(source.schema, column)
            for batch in source.batches(columns=[column]):
                chunk = pipeline.transform(batch[: rows - sum(map(len, chunks))], column)[column]
                if chunks and chunk.type != chunks[0].type:
                    raise TensorError(
                        f"Its {shown(column)} is not of the same type as in earlier shards. Show "
                        f"one file."
                    )
                chunks.append(chunk)
                if sum(map(len, chunks)) == rows:
                    return pa.chunked_array(chunks)
    if not chunks:
        raise TensorError(f"{path} has no rows to show.")
    return pa.chunked_array(chunks)

"""`write_table` and `scan_table`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Literal

import polars as pl
import pyarrow as pa

from arrowshape.errors import TensorError, prefixed, quoted
from arrowshape.io.filesystem.access import Access
from arrowshape.io.readers.base import Budget
from arrowshape.io.readers.scan import lazy_frame
from arrowshape.io.tables.agreement import check_convertible, conformed, meaning_of
from arrowshape.io.tables.base import BOOKKEEPING, DIGEST_PREFIXES, Store, visible
from arrowshape.io.tables.frames import Frame
from arrowshape.io.tables.opening import opened_table
from arrowshape.io.tables.pruning import files_that_may_pass
from arrowshape.support import batching, parsing


def write_table(
    data: Any, target: Any, *, mode: Literal["error", "append", "overwrite"] = "error"
) -> None:
    """Write rows to a table, in bounded memory and one commit.

    Each tensor takes the form that the store keeps best, with its spec in the table's own schema.
    Float vectors stay lists, which SQL can read and Lance can search.

    Parameters
    ----------
    data
        A Polars frame, lazy or not, or any Arrow stream.
    target
        A `DeltaTable`, a `LanceDataset` or an Iceberg `Table`; or a path or URI. That of a new
        table ends in ``.delta``, ``.lance`` or ``.parquet``.
    mode
        What to do if the table holds rows. An append needs the table's own columns and specs, and
        is refused if a value would change in the table's type. It may leave out the features that
        `refresh` computes.

    Examples
    --------
    >>> ash.write_table(images.to_frame(), path := folder / "images.parquet")
    >>> ash.scan_table(path).collect_schema().dtypes()
    [tensor[u8, 4x6x3, HWC, RGB]]
    """
    parsing.one_of("error", "append", "overwrite")(mode, "mode")
    frame, store = Frame(data, "data"), opened_table(target, "target", is_target=True)
    schema = frame.schema
    if not len(schema):
        raise TensorError("data has no columns. Select some.")
    for name in schema.names:
        if not name or name.startswith(BOOKKEEPING):
            raise TensorError(
                f"A table cannot have a column {quoted(name)}, since scan_table would not give it "
                "back. Rename it, or leave it out."
            )
    store.check_names(schema.names)
    tables = frame.tables(schema.names, Budget())
    if store.stored is None:
        store.create(schema, tables, Access(), dict)
    elif mode == "overwrite":
        store.overwrite(schema, tables, is_alone=False)
    elif mode == "append":
        _append(store, schema, tables)
    elif store.count():
        raise TensorError(f'{store.name} holds rows. Pass mode="append" or mode="overwrite".')
    elif _columns_of(schema) == _columns_of(store.schema):
        _append(store, schema, tables)  # Its comments and constraints stay.
    else:
        store.overwrite(schema, tables, is_alone=True)


def _append(store: Store, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    def is_left_to_refresh(name: str) -> bool:
        digest_columns = {prefix + name for prefix in DIGEST_PREFIXES.values()}
        return name not in schema.names and not digest_columns.isdisjoint(store.schema.names)

    present = pa.schema(
        field for field in visible(store.schema) if not is_left_to_refresh(field.name)
    )
    with prefixed(f"Appending to {store.name}"):
        if set(schema.names) != set(present.names):
            raise TensorError(
                f"It has the columns {quoted(present.names)}, and the rows {quoted(schema.names)}. "
                "Select the same, or overwrite it."
            )
        check_convertible(schema, present)
        store.append(conformed(table, present) for table in tables)


def _columns_of(schema: pa.Schema) -> dict[str, object]:
    return {field.name: meaning_of(field) for field in schema}


def scan_table(source: Any) -> pl.LazyFrame:
    """Give a streaming `LazyFrame` of a table as it is now, with its tensor types restored.

    A filter on a Delta or Iceberg table's partitions spares reading the others.

    Parameters
    ----------
    source
        A table, given as for `write_table`.
    """
    store = opened_table(source, "source")
    schema = visible(store.schema)
    empty = pa.Table.from_batches([], schema)
    return lazy_frame(partial(_frames, store), pl.DataFrame(empty).schema)


def _frames(
    store: Store,
    columns: list[str] | None,
    predicate: pl.Expr | None,
    most_rows: int | None,
    batch_size: int | None,
) -> Iterator[pl.DataFrame]:
    names = visible(store.schema).names
    columns = names if columns is None else columns
    needed = {*columns, *([] if predicate is None else predicate.meta.root_names())}
    read = [name for name in names if name in needed] or names[:1]
    files = store.files(read)
    if predicate is not None and most_rows is None:  # A limit counts the rows before the filter.
        files = files_that_may_pass(store, files, predicate)
    for file in files:
        for table in store.read(file, read, Budget(batching.HEAVY_BYTES)):
            frame = pl.DataFrame(table.slice(0, most_rows))
            frame = frame if predicate is None else frame.filter(predicate)
            yield (
                frame.select(pl.selectors.by_name(columns))
                if columns
                else pl.DataFrame(height=len(frame))
            )
            if most_rows is not None and (most_rows := most_rows - len(table)) <= 0:
                return

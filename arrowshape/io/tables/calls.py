"""`write_table` and `scan_table`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import polars as pl
import pyarrow as pa

from arrowshape.errors import TensorError, prefixed, shown
from arrowshape.io.readers.base import Budget
from arrowshape.io.scan import lazy_frame
from arrowshape.io.tables.base import BOOKKEEPING, Store
from arrowshape.io.tables.forms import as_schema, check_specs
from arrowshape.io.tables.frames import Frame
from arrowshape.io.tables.opening import opened_table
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
        What to do if the table holds rows. An append needs the same columns and specs.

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
    tables = frame.tables(schema.names, Budget())
    holds_rows = store.stored is not None and mode != "overwrite" and store.count() > 0
    if not holds_rows:
        store.commit(schema, tables, None)
        return
    if mode == "error":
        raise TensorError(f'{store.name} holds rows. Pass mode="append" or mode="overwrite".')
    present = _visible(store.schema)
    with prefixed(f"Appending to {store.name}"):
        if set(schema.names) != set(present.names):
            raise TensorError(
                f"It has the columns {shown(present.names)}, and the rows {shown(schema.names)}. "
                "Select the same, or overwrite it."
            )
        check_specs(schema, present)
        store.commit(present, (as_schema(each, schema, present) for each in tables), [])


def scan_table(source: Any) -> pl.LazyFrame:
    """Give a streaming `LazyFrame` of a table as it is now, with its tensor types restored.

    Parameters
    ----------
    source
        A table, given as for `write_table`.
    """
    store = opened_table(source, "source")
    schema = _visible(store.schema)
    empty = pa.Table.from_batches([], schema)
    return lazy_frame(partial(_frames, store), pl.DataFrame(empty).schema)


def _frames(
    store: Store,
    columns: list[str] | None,
    predicate: pl.Expr | None,
    most_rows: int | None,
    batch_size: int | None,
) -> Iterator[pl.DataFrame]:
    names = _visible(store.schema).names
    columns = names if columns is None else columns
    needed = {*columns, *([] if predicate is None else predicate.meta.root_names())}
    read = [name for name in names if name in needed] or names[:1]
    for part in store.parts():
        for table in store.read(part, read, Budget(batching.HEAVY_BYTES)):
            frame = pl.DataFrame(table.slice(0, most_rows))
            frame = frame if predicate is None else frame.filter(predicate)
            yield (
                frame.select(pl.selectors.by_name(columns))
                if columns
                else pl.DataFrame(height=len(frame))
            )
            if most_rows is not None and (most_rows := most_rows - len(table)) <= 0:
                return


def _visible(schema: pa.Schema) -> pa.Schema:
    return pa.schema(each for each in schema if not each.name.startswith(BOOKKEEPING))

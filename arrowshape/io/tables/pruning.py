"""Leave out the files of a table whose partitions cannot pass a filter.

Polars itself evaluates each condition on the files' bounds, so it means here what it means on the
rows. A file is kept wherever there is doubt.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import permutations

import polars as pl
import pyarrow as pa

from arrowshape.engine.polars_workarounds import conjuncts
from arrowshape.io.tables.base import DataFile, Store
from arrowshape.io.tables.forms import as_schema

_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)
_CLOSED_ENDS = ("both", "left", "right", "none")


def files_that_may_pass(
    store: Store, files: Sequence[DataFile], predicate: pl.Expr
) -> list[DataFile]:
    assert store.stored is not None
    bounds, ruled_out = [store.partition_bounds(file) for file in files], set[int]()
    for condition in conjuncts(predicate):
        name, *others = set(condition.meta.root_names()) or [""]
        known = [number for number, of_file in enumerate(bounds) if name in of_file]
        if others or not known:
            continue
        stored, own = (pa.schema([schema.field(name)]) for schema in (store.stored, store.schema))
        lows, highs = (
            pl.DataFrame(as_schema(pa.table({name: ends}, stored), stored, own))
            for ends in zip(*(bounds[number][name][:2] for number in known), strict=True)
        )
        is_constant = pl.Series([bounds[number][name].is_constant for number in known])
        may_pass = (_passes(lows, condition) & is_constant) | (
            _may_pass_within(lows, highs, condition) & ~is_constant
        )
        ruled_out.update(pl.Series(known).filter(~may_pass))
    return [file for number, file in enumerate(files) if number not in ruled_out]


def _passes(values: pl.DataFrame, condition: pl.Expr) -> pl.Series:
    return values.select(condition.fill_null(False)).to_series()


def _may_pass_within(lows: pl.DataFrame, highs: pl.DataFrame, condition: pl.Expr) -> pl.Series:
    """Understand a comparison of the bare column with constants, by building it again."""
    column = pl.col(lows.columns[0])
    constants = [part for part in condition.meta.pop() if not part.meta.root_names()]
    ranges = []
    if len(constants) == 1:
        (value,) = constants
        if any(compare(column, value).meta.eq(condition) for compare in _ORDERINGS):
            return _passes(lows, condition) | _passes(highs, condition)
        ranges = [(value, value)] if (column == value).meta.eq(condition) else []
    elif len(constants) == 2:
        ranges = [
            (start, stop)
            for start, stop in permutations(constants)
            for closed in _CLOSED_ENDS
            if column.is_between(start, stop, closed).meta.eq(condition)  # type: ignore[arg-type]
        ]
    for start, stop in ranges:
        return _passes(lows, column <= stop) & _passes(highs, column >= start)
    return pl.repeat(True, len(lows), eager=True)

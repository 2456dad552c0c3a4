"""Aggregates of rows, value by value, over a column or each of its groups.

Polars gathers a group by copying its rows. So it is given each row as a binary view, of which it
copies only the 16 bytes that say where the values are, and a kernel then reads them in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from arrowshape.columns import flat, groups
from arrowshape.columns.batch import Batch, Parts, fixed
from arrowshape.columns.chunks import chunks_of, with_dtype
from arrowshape.columns.groups import Indices
from arrowshape.columns.recognize import column_type
from arrowshape.columns.results import numbers_of
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import Bytes, Packed, view_addresses
from arrowshape.columns.storage.plain import Scalars
from arrowshape.columns.storage.variable import stored_like
from arrowshape.engine.actions import refuse_wrapped
from arrowshape.engine.expression import chain_of, extended
from arrowshape.engine.flow import Flow
from arrowshape.engine.ops import Op, Out
from arrowshape.engine.polars_workarounds import in_callback, is_aggregate
from arrowshape.errors import TensorError, prefixed
from arrowshape.kernels.folds import Fold, Scattered, folded
from arrowshape.kernels.vectors import DOUBLE
from arrowshape.support import batching, cpus
from arrowshape.support.arrays import Array, DType
from arrowshape.types.value_types import ARROW_TYPES, arrow_to_polars
from arrowshape.verbs.declaring import verb_with
from arrowshape.verbs.math.reductions import floating, summing

Aggregate: TypeAlias = Literal["mean", "sum", "std", "min", "max"]

_RUN_BYTES = 1 << 22
_LEAST_RUN = 256
"""A long group is folded in runs of rows. Their length depends on the type alone, as results do."""
_BLOCK_BYTES = 1 << 20


def aggregated(
    column: pl.Expr, aggregate: Aggregate, weights: pl.Expr | None = None, ddof: int = 0
) -> pl.Expr:
    inputs, steps = chain_of(column)
    if aggregate == "sum" and steps and steps[-1].verb.name == "mul" and steps[-1].operand_count:
        unweighted = extended(inputs[0], steps[:-1], inputs[1:-1]) if steps[:-1] else inputs[0]
        return pl.pipe_with_dtype([column, unweighted, inputs[-1]], _sum_of_products)
    given = [column] if weights is None else [column, weights]
    return pl.pipe_with_dtype(given, partial(_resolved, aggregate, ddof))


def _sum_of_products(inputs: Sequence[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
    """Where each row is multiplied by one number, the products need never be made."""
    products, rows, (factors, factor_type) = inputs
    source = column_type(rows[1])
    is_weighing = (
        factor_type.is_numeric()
        and source.stored
        and not is_aggregate(rows[0])
        and not rows[0].meta.is_literal(allow_aliasing=True)
    )
    if not is_weighing or (dtype := numbers_of(column_type(products[1]))).kind != "f":
        return _resolved("sum", 0, [products])
    return _resolved("sum", 0, [rows, (factors, factor_type)], summing(dtype))


def _resolved(
    aggregate: Aggregate,
    ddof: int,
    inputs: Sequence[tuple[pl.Expr, pl.DataType]],
    dtype: DType | None = None,
) -> pl.Expr:
    (column, given), *weights = inputs
    with prefixed(f"{aggregate}_rows"):
        flow = Flow.of(column_type(given))
        spec, own = flow.fixed_spec, flow.dtype
        if weights and not (weights[0][1].is_numeric() or weights[0][1] == pl.Boolean):
            raise TensorError(f"weights must be a plain column of numbers, not {weights[0][1]}.")
    dtype = dtype or {"sum": summing(own), "min": own, "max": own}.get(aggregate, floating(own))
    # Polars cannot hold a scalar of an extension type over binary.
    like = None if isinstance(flow.column.storage, Bytes) else flow.column
    output = stored_like(like, replace(spec, value_type=dtype))
    # A packed column already is such views, also where a file's pages keep its rows apart.
    is_packed = isinstance(flow.column.storage, Packed) and column.meta.is_column()
    rows = column.ext.storage() if is_packed else extended(column, [_row_views.step()])
    if weights:
        rows = pl.struct(rows.alias("row"), weights[0][0].cast(pl.Float64).alias("weight"))
    folding = _Folding(aggregate, own, flow.column.count, dtype, ddof, is_packed)
    storage = pl.Array(arrow_to_polars(output.value_type), output.count)
    # Without `first`, Polars would not know each group's result to be one value.
    result = rows.implode().map_batches(folding, storage, is_elementwise=True).first()
    name = column.meta.output_name(raise_if_undetermined=False)
    return with_dtype(result if name is None else result.alias(name), output.polars)


@verb_with(unsaved="Aggregates work across rows, and cannot be saved.")
def _row_views(flow: Flow, /) -> Flow:
    return flow.then(_VIEWS, _Viewing())


@dataclass(frozen=True)
class _Views(Scalars):
    def write(self, batch: Batch, column: ColumnType) -> pa.Array:
        return fixed(batch).values

    def polars(self, column: ColumnType) -> pl.DataType:
        return pl.Binary()


_VIEWS = ColumnType(_Views(), pa.binary_view())


class _Viewing(Op):
    """A row with null elements is followed by a byte for each, which says whether it is there."""

    null_rows = "kept"
    block_bytes = 1 << 27  # It copies nothing.

    def run(self, parts: Parts, out: Out = None) -> Rows:
        rows = fixed(parts[0])
        data = rows.numbers().view(np.uint8).reshape(len(rows), -1)
        if rows.has_null_elements():
            data = np.hstack([data, flat.valid(rows.values).view(np.uint8).reshape(len(rows), -1)])
        buffers = [rows.validity, pa.py_buffer(data)]
        whole = pa.Array.from_buffers(pa.binary(data.shape[1]), len(rows), buffers)
        return Rows(whole.cast(pa.binary_view()), 1, rows.validity)


@dataclass(frozen=True)
class _Folding:
    """The callback, which sees each group as a list."""

    aggregate: Aggregate
    own: DType
    size: int
    dtype: DType
    ddof: int
    is_unchecked: bool
    """Whether the rows come as they were stored, and so may be of any length."""

    def __call__(self, groups: pl.Series) -> pl.Series:
        with in_callback(), prefixed(f"{self.aggregate}_rows"):
            chunks = [self._of_lists(chunk) for chunk in chunks_of(groups) if len(chunk)]
        arrays = pa.chunked_array(chunks, pa.list_(ARROW_TYPES[self.dtype], self.size))
        return pl.Series(groups.name, arrays)

    def _of_lists(self, lists: pa.Array) -> pa.Array:
        views, ends, weights = lists.flatten(), flat.offsets_of(flat.lengths(lists)), None
        if pa.types.is_struct(views.type):
            views, weights = views.flatten()
        is_counted = flat.valid(views)
        if weights is not None:
            is_counted &= flat.valid(weights)
            weights = flat.numbers(weights)
            if self.aggregate == "mean":
                _check_weights(weights, is_counted)
                is_counted &= weights > 0
        addresses, lengths = view_addresses(views)
        if not is_counted.all():
            addresses, lengths = addresses[is_counted], lengths[is_counted]
            ends = flat.offsets_of(is_counted)[ends]
            weights = None if weights is None else weights[is_counted]
        rows = Scattered(addresses, self.own, self.size, views)
        width = self.size * self.own.itemsize
        mask = None
        if self.is_unchecked and (row := flat.first(lengths != width)) is not None:
            raise TensorError(
                f"A row has {lengths[row]} bytes, but its type needs {width}. Mend or drop it."
            )
        if (lengths > width).any():
            # Those rows end in their masks. All other rows share one that is all true.
            ones = np.ones(self.size, bool)
            places = np.where(lengths > width, addresses + width, ones.ctypes.data)
            mask = Scattered(places, ones.dtype, self.size, (views, ones))
        return self._of_groups(_Groups(rows, mask, weights, ends)).to_lists()

    def _of_groups(self, all_groups: _Groups) -> Rows:
        count = len(all_groups.ends) - 1
        values, valid = flat.allocate(count * self.size, self.dtype), np.zeros(count, bool)
        element_masks: list[tuple[Indices, Array]] = []
        step = batching.rows_within(_BLOCK_BYTES, 8 * self.size)

        @np.errstate(all="ignore")
        def work(first: int, last: int) -> bool:
            for start in range(first * step, min(count, last * step), step):
                block = all_groups._replace(ends=all_groups.ends[start : start + step + 1])
                result, has_value = self._results(block)
                values.reshape(count, -1)[start : start + step] = result
                valid[start : start + step] = (np.diff(block.ends) > 0) & (
                    block.mask is not None or has_value[:, 0]
                )
                if block.mask is not None and not has_value.all():
                    element_masks.append((np.arange(start, start + len(result)), has_value))
            return False

        blocks = -(-count // step)
        cpus.in_parallel(work, blocks, all_groups.nbytes)
        return groups.with_null_elements(values, self.size, element_masks, valid)

    def _results(self, block: _Groups) -> tuple[Array, Array]:
        """Also mark the results that there were values for."""
        totals = block.totals()
        work = DOUBLE if self.dtype.kind == "f" else summing(self.dtype)
        if self.aggregate in ("min", "max"):
            return block.folded(self.aggregate, work), totals > 0
        sums = block.folded("sum", work)
        if self.aggregate == "sum":
            if work.kind != "f" and self.own.itemsize == 8:
                refuse_wrapped(sums, block.folded("sum", DOUBLE), None, "sum_rows")
            return sums, np.ones(totals.shape, bool)
        means = np.divide(sums, totals, out=sums)
        if self.aggregate == "mean":
            return means, totals > 0
        variances = block.folded("squares", work, means) / (totals - self.ddof)
        return np.sqrt(variances), totals > self.ddof


class _Groups(NamedTuple):
    """Rows in the order of their groups. `ends` has where each group starts, and the last's end."""

    rows: Scattered
    mask: Scattered | None
    weights: Array | None
    ends: Array

    @property
    def nbytes(self) -> int:
        return int(self.ends[-1] - self.ends[0]) * self.rows.size * self.rows.dtype.itemsize

    def totals(self) -> Array:
        """Count, or weigh, the values that are there: for each place, if some are null."""
        if self.mask is not None:
            return self._replace(rows=self.mask, mask=None).folded("sum", DOUBLE)
        if self.weights is None:
            return np.diff(self.ends)[:, None]
        counts, weights = np.diff(self.ends), self.weights[self.ends[0] : self.ends[-1]]
        return np.bincount(np.arange(len(counts)).repeat(counts), weights, len(counts))[:, None]

    def folded(self, fold: Fold, work: DType, centres: Array | None = None) -> Array:
        """Reduce each group. Long ones are cut into runs, which threads reduce side by side."""
        whole = partial(folded, fold, self.rows, work=work, weights=self.weights, mask=self.mask)
        run = max(_LEAST_RUN, _RUN_BYTES // (self.rows.size * self.rows.dtype.itemsize))
        counts = np.maximum(1, -(-np.diff(self.ends) // run))
        if counts.max() == 1:
            return whole(self.ends, centres=centres)
        firsts, owners = flat.offsets_of(counts), np.arange(len(counts)).repeat(counts)
        ends = np.append(
            self.ends[owners] + (np.arange(len(owners)) - firsts[owners]) * run, self.ends[-1]
        )
        partials = np.empty((len(owners), self.rows.size), work)

        def work_on(first: int, last: int) -> bool:
            own = None if centres is None else centres[owners[first:last]]
            partials[first:last] = whole(ends[first : last + 1], centres=own)
            return False

        cpus.in_parallel(work_on, len(owners), self.nbytes)
        joining = {"min": np.minimum, "max": np.maximum}.get(fold, np.add)
        return joining.reduceat(partials, firsts[:-1])


def _check_weights(weights: Array, is_counted: Array) -> None:
    if (row := flat.first(is_counted & ~((weights >= 0) & (weights < np.inf)))) is not None:
        raise TensorError(
            f"A weight must be finite and not negative, but one is {weights[row]}. Clip the "
            "weights, or make such ones null."
        )

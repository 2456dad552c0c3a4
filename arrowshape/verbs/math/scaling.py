"""Scale the values along an axis to a sum, or a length, of 1."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from arrowshape.columns.groups import Stack
from arrowshape.engine.actions import Action
from arrowshape.engine.flow import Flow
from arrowshape.support.arrays import Array
from arrowshape.verbs.arguments import Axis
from arrowshape.verbs.declaring import verb
from arrowshape.verbs.math.reductions import as_working_floats, floating, inner_products


@verb
def softmax(flow: Flow, /, axis: Axis = -1) -> Flow:
    """Turn logits into probabilities along `axis`. It is stable at large values.

    Examples
    --------
    >>> pl.Series(np.array([[1e4, 1e4]])).tensor.softmax().to_list()
    [[0.5, 0.5]]
    """
    result = replace(flow.spec, value_type=floating(flow.dtype))
    return flow.then(result, UnitSum(result.axis_index(axis)))


@verb
def l2_normalize(flow: Flow, /, axis: Axis = -1) -> Flow:
    """Scale the vectors along `axis` to a length of 1. A zero vector stays zero.

    Examples
    --------
    >>> pl.Series(np.array([[3.0, 4.0], [0, 0]])).tensor.l2_normalize().to_list()
    [[0.6, 0.8], [0.0, 0.0]]
    """
    result = replace(flow.spec, value_type=floating(flow.dtype))
    return flow.then(result, UnitLength(result.axis_index(axis)))


@dataclass(frozen=True)
class AlongAxis(Action):
    axis: int

    def run_into(self, out: Array, rows: Stack, *others: Stack) -> Stack:
        if rows.valid is not None or out.dtype == np.float16:
            return self.run(rows)
        return Stack(self._scaled(as_working_floats(rows.values), out.reshape(rows.values.shape)))

    def apply(self, values: Array) -> Array:
        result = as_working_floats(values)
        result = self._scaled(result, np.empty_like(result)) if values.size else result
        return result.astype(floating(values.dtype), copy=False)

    def carry(self, valid: Array) -> Array:
        return np.broadcast_to(valid.all(self.axis + 1, keepdims=True), valid.shape)

    def _scaled(self, values: Array, out: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class UnitSum(AlongAxis):
    def _scaled(self, values: Array, out: Array) -> Array:
        axis = self.axis + 1
        np.exp(np.subtract(values, values.max(axis, keepdims=True), out=out), out=out)
        # Along any axis but the last NumPy adds one by one, and float32 would drift.
        adding = out.dtype if axis == out.ndim - 1 else np.float64
        out /= out.sum(axis, adding, keepdims=True).astype(out.dtype, copy=False)
        return out


@dataclass(frozen=True)
class UnitLength(AlongAxis):
    def _scaled(self, values: Array, out: Array) -> Array:
        is_last = self.axis == values.ndim - 2
        vectors = (
            values if is_last else np.ascontiguousarray(np.moveaxis(values, self.axis + 1, -1))
        )
        result = out if is_last else np.moveaxis(out, self.axis + 1, -1)
        squares = inner_products(vectors, vectors)
        np.divide(vectors, np.sqrt(squares)[..., None], out=result)
        limits = np.finfo(values.dtype)
        extreme = (squares < limits.tiny / limits.eps) | np.isinf(squares)
        if extreme.any():  # Their squares overflowed or vanished, so scale them first.
            largest = np.abs(vectors[extreme]).max(-1, keepdims=True)
            scaled = vectors[extreme] / np.where((largest == 0) | np.isinf(largest), 1, largest)
            norms = np.sqrt(inner_products(scaled, scaled))[..., None]
            result[extreme] = scaled / np.where(largest == 0, 1, norms)
        return out

"""Scale the values along an axis to a sum, or a length, of 1."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from arrowshape.columns.groups import Stack
from arrowshape.engine.actions import Action
from arrowshape.engine.steps import Lowered, Step, argument, dtype_of
from arrowshape.support import parsing
from arrowshape.support.arrays import Array
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.base import Axis, Extensible, Result
from arrowshape.verbs.math.reductions import as_working_floats, floating, inner_products


class ScalingVerbs(Extensible[Result]):
    __slots__ = ()

    def softmax(self, axis: Axis = -1) -> Result:
        """Turn logits into probabilities. It is stable at large values.

        It returns floats of the same shape, and float64 for integers. It refuses an unknown axis.

        Parameters
        ----------
        axis
            The axis that comes to sum to 1.

        Examples
        --------
        >>> pl.Series(np.array([[1e4, 1e4]])).tensor.softmax().to_list()
        [[0.5, 0.5]]
        """
        return self._extended(Softmax.of(axis=axis))

    def l2_normalize(self, axis: Axis = -1) -> Result:
        """Scale vectors to a length of 1. A zero vector stays zero.

        It returns floats of the same shape, and float64 for integers. It refuses an unknown axis.

        Parameters
        ----------
        axis
            The axis along which the vectors lie.

        Examples
        --------
        >>> pl.Series(np.array([[3.0, 4.0], [0, 0]])).tensor.l2_normalize().to_list()
        [[0.6, 0.8], [0.0, 0.0]]
        """
        return self._extended(L2Normalize.of(axis=axis))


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


@dataclass(frozen=True)
class Softmax(Step):
    verb = "softmax"
    takes_variable_sizes = True
    action: ClassVar[type[AlongAxis]] = UnitSum
    axis: int | str = argument(parsing.axis, -1)

    def lower_spec(self, spec: TensorSpec) -> Lowered:
        result = replace(spec, value_type=floating(dtype_of(spec)))
        return result, [self.action(spec.axis_index(self.axis))]


class L2Normalize(Softmax):
    verb = "l2_normalize"
    action = UnitLength

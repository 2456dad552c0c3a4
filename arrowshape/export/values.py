"""`Value`: an array in a graph. NumPy's operators and functions on it add nodes.

So the engine's own rules for sizes and weights are traced, and not written a second time. A size
is an `int` where it is known, and otherwise a `Value` with no axes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from arrowshape.export.graph import Graph
from arrowshape.support.arrays import Array, DType
from arrowshape.types.shapes import Shape

BOOL, INT32, INT64, HALF, SINGLE, DOUBLE = map(np.dtype, ("?", "i4", "i8", "f2", "f4", "f8"))
_END = 2**63 - 1


class Bounds(NamedTuple):
    """No value lies outside them, though one may be NaN."""

    low: Any
    high: Any

    @classmethod
    def of(cls, dtype: DType) -> Bounds:
        if dtype.kind in "iu":
            return cls(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
        return cls(0, 1) if dtype == BOOL else cls(-math.inf, math.inf)

    @classmethod
    def around(cls, *arrays: Any) -> Bounds:
        found = [number for array in arrays for number in np.ravel(array).tolist()]
        return cls.of(DOUBLE) if any(map(math.isnan, found)) else cls(min(found), max(found))

    @property
    def magnitude(self) -> Any:
        return max(-self.low, self.high)


@dataclass(frozen=True, eq=False)
class Value(NDArrayOperatorsMixin):
    graph: Graph
    name: str
    dtype: DType
    sizes: Shape
    """What is known of the shape before a run."""
    known_bounds: Bounds | None = None
    is_free_of_nan: bool = False
    """Whether it is known to hold no NaN, although it holds floats."""

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def bounds(self) -> Bounds:
        return self.known_bounds or Bounds.of(self.dtype)

    @property
    def may_hold_nan(self) -> bool:
        return self.dtype.kind == "f" and not self.is_free_of_nan

    @property
    def shape(self) -> tuple[Any, ...]:
        whole = self.made("Shape", dtype=INT64, sizes=(self.ndim,))
        return tuple(
            whole.take(axis) if size is None else size for axis, size in enumerate(self.sizes)
        )

    def __bool__(self) -> bool:
        raise TypeError("Only a run shows this. Use np.where.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise TypeError("Only a run shows this.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> Value:
        given = [
            type(operand) if type(operand) in (int, float) else _dtype(operand)
            for operand in inputs
        ]
        *taken, dtype = ufunc.resolve_dtypes((*given, None))
        operands = [
            self.beside(operand, kind).astype(working_type(kind))
            for operand, kind in zip(inputs, taken, strict=True)
        ]
        if ufunc is np.divide and type(inputs[0]) in (int, float) and inputs[0] == 1:
            # onnxruntime would turn x * (1 / y) into x / y, which rounds otherwise.
            return operands[1].made("Reciprocal")
        return _UFUNCS[ufunc](*operands).astype(dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Value:
        return _FUNCTIONS[function](self, *args, **kwargs)

    def beside(self, other: Any, dtype: DType | None = None) -> Value:
        """Give a value or a constant as a value of this graph."""
        if isinstance(other, Value):
            return other.astype(dtype or other.dtype)
        array = np.asarray(other, dtype)
        return Value(self.graph, self.graph.constant(array), array.dtype, array.shape)

    def made(
        self,
        operator: str,
        *others: Any,
        dtype: DType | None = None,
        sizes: Shape | None = None,
        **attributes: Any,
    ) -> Value:
        """Add a node whose first input is this."""
        inputs = (self.beside(operand).name for operand in (self, *others))
        name = self.graph.node(operator, *inputs, **attributes)
        return Value(self.graph, name, dtype or self.dtype, self.sizes if sizes is None else sizes)

    def moved(self, operator: str, *others: Any, sizes: Sequence[Any], **attributes: Any) -> Value:
        known = tuple(None if isinstance(size, Value | None) else int(size) for size in sizes)
        result = self.made(operator, *others, sizes=known, **attributes)
        return result.within(self.known_bounds, is_free_of_nan=self.is_free_of_nan)

    def within(self, bounds: Bounds | None, *, is_free_of_nan: bool = False) -> Value:
        return replace(self, known_bounds=bounds, is_free_of_nan=is_free_of_nan)

    def astype(self, dtype: Any) -> Value:
        if (dtype := np.dtype(dtype)) == self.dtype:
            return self
        source = _rounded_for_half(self) if (self.dtype, dtype) == (DOUBLE, HALF) else self
        return source.made("Cast", dtype=dtype, to=self.graph.element_type(dtype))

    def vector(self, numbers: Sequence[Any]) -> Value:
        """Join sizes or positions into one list."""
        if not any(isinstance(number, Value) for number in numbers):
            return self.beside(numbers, INT64)
        return joined([self.beside(number, INT64).reshape(1) for number in numbers], 0)

    def reshape(self, *shape: Any) -> Value:
        """A size of `None` is what the others leave."""
        wanted = [-1 if size is None else size for size in shape]
        open_axes = [index for index, size in enumerate(shape) if isinstance(size, Value | None)]
        if len(open_axes) == 1 and all(size for size in shape if isinstance(size, int)):
            wanted[open_axes[0]] = -1  # A constant shape lets a runtime plan what follows.
        return self.moved("Reshape", self.vector(wanted), sizes=shape, allowzero=1)

    def transpose(self, *order: int) -> Value:
        if order == tuple(range(self.ndim)):
            return self
        return self.moved("Transpose", sizes=[self.sizes[axis] for axis in order], perm=order)

    def with_axis_moved(self, source: int, target: int) -> Value:
        order = list(range(self.ndim))
        order.insert(target % self.ndim, order.pop(source))
        return self.transpose(*order)

    def take(self, indices: Any, axis: int = 0) -> Value:
        indices = self.beside(indices, INT64)
        sizes = *self.sizes[:axis], *indices.sizes, *self.sizes[axis + 1 :]
        return self.moved("Gather", indices, sizes=sizes, axis=axis)

    def sliced(self, axis: int, start: Any = None, stop: Any = None, step: int = 1) -> Value:
        """Slice one axis as Python does."""
        if step < 0:  # ONNX clamps the ends of a backward slice in a way of its own.
            ends = [-1], [-_END], [axis], [-1]
            flipped = self.moved("Slice", *map(self.vector, ends), sizes=self.sizes)
            start, stop = (None if end is None else ~end for end in (start, stop))
            return flipped.sliced(axis, start, stop, -step)
        sizes = list(self.sizes)
        if (size := sizes[axis]) is None or Value in (type(start), type(stop)):
            sizes[axis] = None
        else:
            sizes[axis] = len(range(size)[start:stop:step])
        start, stop = 0 if start is None else start, _END if stop is None else stop
        is_from_the_start = not isinstance(start, Value) and start == 0 and step == 1
        if is_from_the_start and (stop is _END or sizes[axis] == size is not None):
            return self
        ends = [start], [stop], [axis], [step]
        return self.moved("Slice", *map(self.vector, ends), sizes=sizes)

    def cropped(self, ranges: Mapping[int, tuple[Any, Any]]) -> Value:
        """Keep a range within each of some axes, in one copy."""
        sizes = list(self.sizes)
        for axis, (start, stop) in ranges.items():
            sizes[axis] = stop - start
        if all(not isinstance(size, Value) for size in sizes) and tuple(sizes) == self.sizes:
            return self
        starts, stops = zip(*ranges.values(), strict=True)
        return self.moved("Slice", *map(self.vector, (starts, stops, [*ranges])), sizes=sizes)

    def __getitem__(self, key: Any) -> Value:
        result = self
        for axis, item in enumerate(key if isinstance(key, tuple) else (key,)):
            if item is None:
                sizes = *result.sizes[:axis], 1, *result.sizes[axis:]
                result = result.moved("Unsqueeze", self.vector([axis]), sizes=sizes)
            else:
                result = result.sliced(axis, item.start, item.stop, item.step or 1)
        return result

    def broadcast_to(self, shape: Sequence[Any]) -> Value:
        return self.moved("Expand", self.vector(shape), sizes=shape)

    def sum(self, axes: Sequence[int] | None = None, *, keepdims: bool = False) -> Value:
        return self._reduced("ReduceSum", axes, keepdims)

    def max(self, axes: Sequence[int] | None = None, *, keepdims: bool = False) -> Value:
        """Runtimes differ in what they make of NaN here."""
        return self._reduced("ReduceMax", axes, keepdims)

    def min(self, axes: Sequence[int] | None = None, *, keepdims: bool = False) -> Value:
        return self._reduced("ReduceMin", axes, keepdims)

    def any(self, axes: Sequence[int] | None = None) -> Value:
        return self.astype(SINGLE).sum(axes).astype(BOOL)

    def _reduced(self, operator: str, axes: Sequence[int] | None, keepdims: bool) -> Value:
        axes = list(range(self.ndim) if axes is None else axes)
        sizes = tuple(
            1 if axis in axes else size
            for axis, size in enumerate(self.sizes)
            if keepdims or axis not in axes
        )
        if operator == "ReduceSum" or self.graph.opsets[""] >= 18:
            return self.made(operator, self.vector(axes), sizes=sizes, keepdims=int(keepdims))
        return self.made(operator, sizes=sizes, axes=axes, keepdims=int(keepdims))

    def unless(self, is_wrong: Any, reason: str) -> Value:
        """Stop a run in which `is_wrong` holds anywhere, with `reason` in the runtime's message.

        ONNX has no assertion, and some runtimes forgive an index that is out of range. But none can
        reshape two values into one, and their errors name the node.
        """
        if not isinstance(is_wrong, Value) and not is_wrong:
            return self
        is_wrong = self.beside(is_wrong)
        count = 1 + (is_wrong.any() if is_wrong.ndim else is_wrong).astype(INT64)
        inputs = [_arange(self, count).name, self.vector([1]).name]
        (name,) = self.graph.outputs_of("Reshape", inputs, 1, name=self.graph.fresh(reason))
        # The result must depend on the check, or a runtime would leave the check out.
        zero = Value(self.graph, name, INT64, (1,))
        shape = self.made("Shape", dtype=INT64, sizes=(self.ndim,)) + zero
        return self.moved("Reshape", shape, sizes=self.sizes, allowzero=1).restated()

    def restated(self) -> Value:
        """State the fixed sizes in the graph, where shape inference has lost sight of them."""
        return self.moved("Reshape", self.vector(self.shape), sizes=self.sizes, allowzero=1)


def working_type(dtype: DType) -> DType:
    """Every runtime computes in these types. The others are only moved and cast."""
    if dtype.kind == "f":
        return SINGLE if dtype == HALF else dtype
    return INT32 if np.can_cast(dtype, INT32) else INT64


def nan_where(is_nan: Any, result: Any) -> Any:
    """ONNX leaves open what some operators make of NaN, so it is put back after them.

    A product keeps the sign of a zero, which onnxruntime's `Where` does not.
    """
    return result * np.where(is_nan, result.dtype.type("nan"), 1)


def whole(size: Any) -> Any:
    return size.astype(INT64) if isinstance(size, Value) else int(size)


def joined(values: Sequence[Value], axis: int) -> Value:
    if len(values) == 1:
        return values[0]
    sizes = list(values[0].sizes)
    along = [value.sizes[axis] for value in values]
    sizes[axis] = None if None in along else sum(size or 0 for size in along)
    return values[0].made("Concat", *values[1:], sizes=tuple(sizes), axis=axis)


def either(condition: Any, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """Run only one of two branches, which give the same type and shape."""
    if not isinstance(condition, Value):
        return then() if condition else otherwise()
    graph, results = condition.graph, []

    def branch(build: Callable[[], Value]) -> Any:
        def outputs() -> list[tuple[str, DType]]:
            results.append(result := build())
            return [(result.name, result.dtype)]

        return graph.body([], outputs)

    branches = {"then_branch": branch(then), "else_branch": branch(otherwise)}
    (name,) = graph.outputs_of("If", [condition.name], 1, **branches)
    pairs = zip(results[0].sizes, results[1].sizes, strict=True)
    return Value(graph, name, results[0].dtype, tuple(a if a == b else None for a, b in pairs))


def _dtype(value: Any) -> DType:
    return value.dtype if isinstance(value, Value) else np.asarray(value).dtype


def _elementwise(operator: str, dtype: DType | None = None) -> Callable[..., Value]:
    def apply(first: Value, *others: Value) -> Value:
        columns = itertools.zip_longest(
            *(operand.sizes[::-1] for operand in (first, *others)), fillvalue=1
        )
        sizes = [
            next((size for size in column if size not in (1, None)), None if None in column else 1)
            for column in columns
        ]
        return first.made(operator, *others, dtype=dtype, sizes=tuple(sizes[::-1]))

    return apply


def _on_floats(operator: str) -> Callable[[Value], Value]:
    return lambda value: value.made(operator) if value.dtype.kind == "f" else value


def _rounded_for_half(value: Value) -> Value:
    """Runtimes go by way of float32, and so round twice."""
    exponent = np.floor(np.log(abs(value)) / math.log(2))
    step = 2.0 ** (np.minimum(np.maximum(exponent, -14), 15) - 10)
    return np.rint(value / step) * step  # type: ignore[no-any-return]


def _where(anchor: Value, condition: Any, *choices: Any) -> Value:
    dtype = np.result_type(
        *(choice.dtype if isinstance(choice, Value) else choice for choice in choices)
    )
    working = [anchor.beside(choice, dtype).astype(working_type(dtype)) for choice in choices]
    return _elementwise("Where", working_type(dtype))(anchor.beside(condition), *working).astype(
        dtype
    )


def _sinc(_: Value, value: Value) -> Any:
    angle = math.pi * np.where(value == 0, 1e-20, value)
    return np.sin(angle) / angle


def _arange(anchor: Value, *ends: Any) -> Value:
    start, stop = (0, *ends)[-2:]
    if Value not in (type(start), type(stop)):
        return anchor.beside(np.arange(start, stop), INT64)
    return anchor.beside(start, INT64).made("Range", anchor.beside(stop, INT64), 1, sizes=(None,))


_UFUNCS: dict[np.ufunc, Callable[..., Value]] = {
    np.add: _elementwise("Add"),
    np.subtract: _elementwise("Sub"),
    np.multiply: _elementwise("Mul"),
    np.divide: _elementwise("Div"),
    np.power: _elementwise("Pow"),
    np.remainder: _elementwise("Mod"),
    np.floor_divide: lambda a, b: _elementwise("Div")(a - a % b, b),
    np.maximum: _elementwise("Max"),
    np.minimum: _elementwise("Min"),
    np.greater: _elementwise("Greater", BOOL),
    np.greater_equal: _elementwise("GreaterOrEqual", BOOL),
    np.less: _elementwise("Less", BOOL),
    np.less_equal: _elementwise("LessOrEqual", BOOL),
    np.equal: _elementwise("Equal", BOOL),
    np.not_equal: lambda a, b: (a == b).made("Not"),
    np.bitwise_and: lambda a, b: _elementwise("And")(a.astype(BOOL), b.astype(BOOL)),
    np.bitwise_or: lambda a, b: _elementwise("Or")(a.astype(BOOL), b.astype(BOOL)),
    np.isnan: _elementwise("IsNaN", BOOL),
    np.negative: _elementwise("Neg"),
    np.absolute: _elementwise("Abs"),
    np.sqrt: _elementwise("Sqrt"),
    np.exp: _elementwise("Exp"),
    np.log: _elementwise("Log"),
    np.sin: _elementwise("Sin"),
    np.rint: _elementwise("Round"),
    np.floor: _on_floats("Floor"),
    np.ceil: _on_floats("Ceil"),
}
"""`%` and `//` are for integers, and `&` and `|` for bools."""

_FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.where: _where,
    np.sinc: _sinc,
    np.arange: _arange,
    np.cumsum: lambda _, value, axis=0: value.made("CumSum", axis),
    np.flip: lambda _, value, axis: value.sliced(axis, step=-1),
}

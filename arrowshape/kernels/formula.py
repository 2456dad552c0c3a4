"""A run of additions, subtractions, products and quotients, in one pass over rows of floats."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from arrowshape.kernels import loading
from arrowshape.kernels.copy.nest import Operator
from arrowshape.support.arrays import Array

_LANES = 16
_COMPILE_AFTER_BYTES = 1 << 24
_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_TYPES = {"float32": "float", "float64": "double"}

_bytes_seen = 0


def evaluate(values: Array, terms: Sequence[tuple[Operator, Array]], out: Array) -> bool:
    """Fill `out`, or tell that no kernel can.

    All are matrices of one type. An operand has the shape of `values`, or a 1 in either place.
    """
    global _bytes_seen
    arrays = [out, values, *(operand for _, operand in terms)]
    fit = out.shape == values.shape == np.broadcast_shapes(*(each.shape for each in arrays))
    if not fit or any(each.dtype != values.dtype for each in arrays):
        raise ValueError("the loop checks no bounds, so its arrays must agree")
    _bytes_seen += values.nbytes
    is_plain = values.dtype.name in _TYPES and all(each.flags.c_contiguous for each in arrays)
    if not (is_plain and loading.wants_kernel(_bytes_seen >= _COMPILE_AFTER_BYTES)):
        return False
    recipe = tuple((operator, operand.shape[1] == 1) for operator, operand in terms)
    if (kernel := loading.kernel(_build, _TYPES[values.dtype.name], recipe)) is None:
        return False
    steps = [each.shape[1] if len(each) > 1 else 0 for each in arrays]
    places = [(each.ctypes.data, step) for each, step in zip(arrays, steps, strict=True)]
    kernel(*values.shape, *(number for place in places for number in place))
    return True


def _build(scalar: str, recipe: Sequence[tuple[Operator, bool]]) -> Callable[..., None]:
    """Array 0 is the output, 1 the input, and the rest are operands, each with its row's step."""
    from arrowshape.kernels.jit import machine_code

    arrays = range(2 + len(recipe))
    parameters = ", ".join(f"ptr %array{n}, i64 %step{n}" for n in arrays)
    row_starts = "\n".join(
        f"%skip{n} = mul i64 %row, %step{n}\n"
        f"%start{n} = getelementptr {scalar}, ptr %array{n}, i64 %skip{n}"
        for n in arrays
    )
    text = f"""
        define void @evaluate(i64 %rows, i64 %size, {parameters}) {{
        entry:
          br label %rows.test
        rows.test:
          %row = phi i64 [0, %entry], [%next_row, %rows.next]
          {row_starts}
          %is_left = icmp slt i64 %row, %rows
          br i1 %is_left, label %wide.test, label %end
        {_loop("wide", _LANES, "[0, %rows.test]", "tail.test", scalar, recipe)}
        {_loop("tail", 1, "[%wide.at, %wide.test]", "rows.next", scalar, recipe)}
        rows.next:
          %next_row = add i64 %row, 1
          br label %rows.test
        end:
          ret void
        }}"""
    size = ctypes.c_int64
    return machine_code(text, "evaluate", [size, size, *[ctypes.c_void_p, size] * len(arrays)])


def _loop(
    name: str,
    lanes: int,
    start: str,
    after: str,
    scalar: str,
    recipe: Sequence[tuple[Operator, bool]],
) -> str:
    """Without fast-math flags LLVM rounds after each step, and so gives NumPy's bits."""
    vector, own = f"<{lanes} x {scalar}>", f"%{name}"

    def load(n: int, is_one_value: bool) -> str:
        if is_one_value:
            return f"""
                {own}.one{n} = load <1 x {scalar}>, ptr %start{n}, align 1
                {own}.in{n} = shufflevector <1 x {scalar}> {own}.one{n}, <1 x {scalar}> poison,
                    <{lanes} x i32> zeroinitializer"""
        return f"""
            {own}.from{n} = getelementptr {scalar}, ptr %start{n}, i64 {own}.at
            {own}.in{n} = load {vector}, ptr {own}.from{n}, align 1"""

    body, result = load(1, False), f"{own}.in1"
    for n, (operator, is_one_value) in enumerate(recipe, 2):
        body += f"""{load(n, is_one_value)}
            {own}.out{n} = {_INSTRUCTIONS[operator]} {vector} {result}, {own}.in{n}"""
        result = f"{own}.out{n}"
    return f"""
        {name}.test:
          {own}.at = phi i64 {start}, [{own}.next, {own}.body]
          {own}.next = add i64 {own}.at, {lanes}
          {own}.fits = icmp sle i64 {own}.next, %size
          br i1 {own}.fits, label {own}.body, label %{after}
        {name}.body:
          {body}
          {own}.to = getelementptr {scalar}, ptr %start0, i64 {own}.at
          store {vector} {result}, ptr {own}.to, align 1
          br label {own}.test"""

"""The elementwise verbs against NumPy, and integers against Python's own."""

import operator
import os
from unittest.mock import patch

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowshape as ash
from tests.helpers import ENGINES, NUMBER_TYPES, images, pixels, rows_of, select

P, X = ash.Pipeline(), ash.col("x").tensor
BINARY = {
    **{
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "truediv": np.divide,
        "pow": np.power,
    },
    **{"gt": np.greater, "ge": np.greater_equal, "lt": np.less, "le": np.less_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}
EXACT = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "pow": operator.pow}
STORAGES = [P, P.to_canonical(), P.to_packed(), P.to_array()]


def masked_rows(draw, shapes, dtype, seed):
    """Give rows from 1 to 3, with some null elements or null rows, and a column of them."""
    random, share = np.random.default_rng(seed), draw(st.sampled_from([0, 0, 0.3]))
    rows = [
        np.ma.array(random.integers(1, 4, shape).astype(dtype), mask=random.random(shape) < share)
        for shape in shapes
    ]
    rows = [
        None if position and draw(st.integers(0, 5)) == 0 else row
        for position, row in enumerate(rows)
    ]
    return rows, pl.Series(ash.from_numpy(rows))


def values_of(column):
    column = column.tensor.retype()
    rows = column.ext.storage().to_list()
    if ash.spec_of(column).size is None:
        return [row and row["data"] for row in rows]
    return column.tensor.to_list().to_list()


@given(
    st.data(),
    st.sampled_from(sorted(BINARY)),
    st.sampled_from(NUMBER_TYPES[1:]),
    st.sampled_from(ENGINES),
)
def test_binary_verbs_match_numpy_row_by_row(data, verb, dtype, engine):
    draw = data.draw
    lengths = draw(st.sampled_from([[2, 2, 2, 2], [2, 4, 1, 4]]))
    rows, first = masked_rows(draw, [(n, 3) for n in lengths], dtype, 0)
    if verb == "sub":  # So that unsigned results fit.
        rows, first = (
            [row if row is None else row + row.dtype.type(3) for row in rows],
            first.tensor.add(3),
        )
    if ash.spec_of(first).size and not any(np.ma.is_masked(row) for row in rows):
        first = draw(st.sampled_from(STORAGES))(first)
    kind, other_type = draw(st.integers(0, 4)), draw(st.sampled_from(NUMBER_TYPES))
    frame = pl.DataFrame({"x": first})
    if kind == 0:
        other = draw(st.sampled_from([2, 2.5, True, np.float32(3), np.uint8(1)]))
        twins = [other] * 4
    elif kind == 1:
        other = np.array([1, 3, 2], other_type)
        twins = [other] * 4
    elif kind == 2:
        other, twins = (
            "y",
            [np.array(1, other_type), None, np.array(3, other_type), np.array(2, other_type)],
        )
        frame = frame.with_columns(
            y=pl.Series(pa.array(np.array([1, 0, 3, 2], other_type), mask=np.arange(4) == 1))
        )
    else:
        shapes = [(n, 3) if kind == 3 else (n, 1) for n in lengths]
        other, (twins, second) = pl.col("y"), masked_rows(draw, shapes, other_type, 1)
        frame = frame.with_columns(y=second)
    result = select(frame, getattr(X, verb)(other), engine)["x"]
    for found, row, twin in zip(values_of(result), rows, twins, strict=True):
        if row is None or twin is None:
            assert found is None
            continue
        expected = BINARY[verb](row.data, twin.data if np.ma.isMaskedArray(twin) else twin)
        assert ash.spec_of(result).value_type == pa.from_numpy_dtype(expected.dtype)
        mask = np.ma.getmaskarray(row) | np.ma.getmaskarray(twin)
        assert found == np.ma.array(expected, mask=mask).ravel().tolist()


@given(st.data(), st.sampled_from(sorted(EXACT)), st.sampled_from(NUMBER_TYPES[1:9]), st.booleans())
def test_an_integer_result_is_exact_or_refused(data, verb, dtype, is_constant):
    limits = np.iinfo(dtype)
    edges = [
        limits.min,
        limits.min + 1,
        0,
        1,
        2,
        3,
        int(limits.max**0.5),
        limits.max - 1,
        limits.max,
    ]
    first = data.draw(st.lists(st.sampled_from(edges), min_size=2, max_size=2))
    others = (
        [0, 1, 2, 7, 8, 63, 64] if verb == "pow" else [*edges, *([-1, 300] if is_constant else [])]
    )
    second = data.draw(st.sampled_from(others))
    column = pl.Series(np.array([first], dtype))
    other = second if is_constant else pl.Series(np.array([second], dtype))
    exact = [EXACT[verb](number, second) for number in first]
    if limits.min <= min(exact) and max(exact) <= limits.max:
        assert getattr(column.tensor, verb)(other).to_list() == [exact]
    else:
        with pytest.raises(ash.TensorError, match=f"Row 0 .* does not fit {dtype}. Cast"):
            getattr(column.tensor, verb)(other)


def test_what_lies_under_a_null_neither_wraps_nor_is_a_negative_power():
    hidden = pl.Series(ash.from_numpy(np.ma.array(np.int8([[-128, 2]]), mask=[[1, 0]])))
    assert hidden.tensor.sub(1).to_list() == [[None, 1]]
    assert hidden.tensor.abs().to_list() == [[None, 2]]
    assert pl.Series(np.int8([[3, 3]])).tensor.pow(hidden).to_list() == [[None, 9]]


@pytest.mark.parametrize("dtype", NUMBER_TYPES)
@pytest.mark.parametrize(
    ("pipeline", "twin"),
    [
        (P.abs(), np.abs),
        (P.exp(), np.exp),
        (P.log(), np.log),
        (P.log(2), np.log2),
        (P.log(7), lambda x: np.log(x) / float(np.log(7))),
        (P.sigmoid(), lambda x: (1 / (1 + np.exp(-x.astype("f8")))).astype(np.exp(x).dtype)),
        (P.clip(2, 5), lambda x: np.clip(x, 2, 5)),
        (P.clip(upper_bound=2.5), lambda x: np.minimum(x, 2.5)),
    ],
)
def test_unary_verbs_match_numpy(dtype, pipeline, twin):
    values = (np.arange(24).reshape(2, 3, 4) % 9 + 1).astype(dtype)
    values = values * values.dtype.type(-1) if pipeline == P.abs() and dtype[0] in "if" else values
    widens = values.itemsize == 1 and twin(values).dtype == "f2"
    expected = twin(values.astype("f4") if widens else values)
    np.testing.assert_allclose(
        pipeline(values), expected, 2e-3 if expected.dtype == "f2" else 1e-6, strict=True
    )
    assert ash.Pipeline.from_json(pipeline.to_json()) == pipeline


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_constants_join_the_copy_and_give_numpys_bits(kernels, dtype):
    values, weights = pixels(40, (8, 16, 3), dtype), np.float32([0.3, 1.7, 2.9])
    chain = (
        P.permute("CHW")
        .truediv(7.0)
        .sub({"B": 0.1, "G": 0.2, "R": 0.3})
        .mul(weights[:, None, None])
        .add(0.7)
    )
    scaled = values.transpose(0, 3, 1, 2) / 7.0
    expected = (scaled - np.array([0.3, 0.2, 0.1], scaled.dtype)[:, None, None]) * weights[
        :, None, None
    ] + 0.7
    assert chain.explain(images(values)).endswith("1 pass over the data")
    assert ash.to_numpy(chain(images(values))).tobytes() == expected.tobytes()
    assert ash.Pipeline.from_json(chain.to_json()) == chain


def test_constants_along_different_axes_and_signed_zeros():
    values = pixels(3, (4, 6), "float32") + 1
    down, across = np.arange(4, dtype="f4")[:, None], np.arange(6, dtype="f4")
    assert np.array_equal(
        P.add(down).mul(across).flip(1).sub(across)(values),
        ((values + down) * across)[..., ::-1] - across,
    )
    assert (P.truediv(0.0)(values) > 0).all()
    assert (P.truediv(-0.0)(values) < 0).all()


def test_a_chain_with_several_columns_is_one_callback_and_spoils_no_input():
    a, b, c = (pixels(3000, (400,), "float32", seed) for seed in range(3))
    frame = pl.DataFrame({"x": a, "b": b, "c": c})
    chain = X.sub("b").tensor.mul(0.5).tensor.abs().tensor.add("c").tensor.clip("b").tensor.gt("x")
    assert frame.lazy().select(chain).explain().count("python_udf") == 1
    assert np.array_equal(
        ash.to_numpy(frame.select(chain)["x"]), np.maximum(abs((a - b) * 0.5) + c, b) > a
    )
    assert np.array_equal(ash.to_numpy(frame["x"]), pixels(3000, (400,), "float32"))


@given(
    st.data(),
    st.sampled_from(["float32", "float64"]),
    st.sampled_from([(1,), (5,), (16,), (37,), (3, 11), (7, 7), (2, 16, 3)]),
)
def test_compiled_chains_of_arithmetic_give_numpys_bits(data, dtype, shape):
    draw, random = data.draw, np.random.default_rng(0)
    names, count = "xyz"[: len(shape)], draw(st.sampled_from([1, 2, 9]))
    first, alike = random.normal(size=(2, count, *shape)).astype(dtype)
    first.flat[0], alike.flat[-1] = np.inf, -0.0
    weights, vector, whole = (
        random.normal(size=n).astype(dtype) for n in (count, shape[-1], shape)
    )
    columns = {
        "x": ash.from_numpy(first, dims=names),
        "alike": ash.from_numpy(alike, dims=names),
        "turned": ash.from_numpy(alike.transpose(0, *range(len(shape), 0, -1)), dims=names[::-1]),
        "last": ash.from_numpy(alike.reshape(count, -1)[:, : shape[-1]], dims=names[-1]),
        "weight": weights,
    }
    ones = [1] * (len(shape) - 1)
    operands = [
        ("alike", alike),
        ("weight", weights.reshape(count, *ones, 1)),
        ("turned", alike),
        ("last", alike.reshape(count, *ones, -1)[..., : shape[-1]]),
        *((constant, constant) for constant in (0.3, -0.0, vector, whole)),
    ]
    chain, expected = X.add("alike"), first + alike
    for _ in range(draw(st.integers(1, 5))):
        verb = draw(st.sampled_from(["add", "sub", "mul", "truediv", "truediv", "pow"]))
        given, twin = (2, 2) if verb == "pow" else draw(st.sampled_from(operands))
        with np.errstate(all="ignore"):
            chain, expected = getattr(chain.tensor, verb)(given), BINARY[verb](expected, twin)
    with patch.dict(os.environ, ARROWSHAPE_KERNELS="compiled"):
        found = ash.to_numpy(pl.DataFrame(columns).select(chain)["x"])
    is_number = ~np.isnan(expected)
    assert np.array_equal(~np.isnan(found), is_number)
    assert found[is_number].tobytes() == expected[is_number].tobytes()


def test_a_chain_of_arithmetic_keeps_null_rows_and_null_elements(kernels):
    def column(rows):
        return pl.Series(rows, dtype=pl.Array(pl.Float32, 2))

    chain = X.sub("b").tensor.mul(2.0).tensor.add("b").tensor.to_list()
    frame = pl.DataFrame({"x": column([[5, 6], None, [7, 8], [1, 1]])})
    frame = frame.with_columns(b=column([[1, 2], [0, 0], [3, 4], None]))
    assert frame.select(chain)["x"].to_list() == [[9, 10], None, [11, 12], None]
    frame = frame.with_columns(b=column([[1, None], [0, 0], [3, 4], [0, 0]]))
    assert frame.select(chain)["x"].to_list() == [[9, None], None, [11, 12], [2, 2]]


@pytest.mark.parametrize("engine", ENGINES)
def test_in_groups_and_windows(engine):
    values, keys = pixels(6, (3,), "float64"), np.arange(6) % 2
    frame = pl.DataFrame({"x": values, "key": keys, "w": np.arange(1.0, 7)})
    centred = values - np.stack([values[keys == key].mean(0) for key in keys])
    for chain in (X.sub(X.mean_rows().over("key")), X.sub(X.mean_rows()).over("key")):
        np.testing.assert_allclose(ash.to_numpy(select(frame, chain, engine)["x"]), centred)
    weighted = X.mul("w").tensor.sum_rows().tensor.truediv(pl.col("w").sum())
    grouped = (
        frame.lazy()
        .group_by("key")
        .agg(weighted)
        .sort("key")
        .collect(engine=engine.replace("eager", "auto"))
    )
    expected = [
        np.average(values[keys == key], 0, frame["w"].to_numpy()[keys == key]) for key in (0, 1)
    ]
    np.testing.assert_allclose(ash.to_numpy(grouped["x"]), expected)


def test_plain_numbers_take_arithmetic_too():
    scores = pl.Series([[0.0, 5.0], None, [0.0, None]]).tensor.retype(2)
    assert P.take(1).mul(2).sigmoid().gt(0.5)(scores).to_list() == [True, None, None]


def test_named_sizes_that_vary_must_agree_at_each_row():
    first, second = (pl.Series(ash.from_numpy([np.ones(2), np.ones(n)], dims="T")) for n in (3, 1))
    with pytest.raises(
        ash.TensorError, match="Row 1 has 3 values on axis 0, but the other side has 1"
    ):
        first.tensor.add(second)
    assert rows_of(first.tensor.add(first)) == [[2, 2], [2, 2, 2]]


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (
            lambda x: x.add(pl.Series(ash.from_numpy(pixels(5, (6, 4)), dims="HW"))),
            r"Axis 'H' has 4 .* 6 there: this is tensor\[u8, 4x6x3.*other tensor\[u8, 6x4, HW",
        ),
        (lambda x: x.add(pl.Series(ash.from_numpy(pixels(5, (4,)), dims="T"))), "has the axis 'T'"),
        (lambda x: x.add(pl.Series(images(channels="YUV"))), "labels differ.*reorder_channels"),
        (lambda x: x.add(pl.Series(images(pixels(5, (4, 6, 1)), "L"))), "squeeze"),
        (lambda x: x.add({"R": 1, "G": 1}), "labels differ"),
        (lambda x: x.add(np.ones((4, 6))), "from the last one back"),
        (lambda x: x.add(np.ones((5, 4, 6, 3))), "more axes"),
        (lambda x: x.add(pl.Series([1, 2])), "2 rows, but the first has 5"),
        (lambda x: x.add([1, None, 2]), "must be a number"),
        (lambda x: x.pow(-1), "power -1"),
        (lambda x: x.gt(1).tensor.sub(True), "Bools cannot"),
        (lambda x: x.cast("f16").tensor.mul(1e6), "too large for float16"),
        (lambda x: x.clip(300), "does not fit uint8"),
        (lambda x: x.clip(3, 2), "above"),
        (lambda x: x.log(1), "base"),
        (lambda x: P.add("y"), "takes no second"),
        (lambda x: x.dot(np.ones((384, 64))), "<384x64 of float64>"),
        (lambda x: x.flatten().tensor.dot(pl.Series(np.ones((2, 72)))), r"to_numpy\(\).T"),
    ],
)
def test_refusals_are_short_and_say_what_to_write(work, message):
    with pytest.raises(ash.TensorError, match=message) as caught:
        work(pl.Series(images()).tensor)
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("storage", range(4))
def test_eval_keeps_the_shape_the_names_and_the_storage(engine, storage):
    rows = [*pixels(2), None] + ([pixels(1, (2, 6, 3))[0]] if storage == 3 else [])
    column = [*STORAGES[:3], P][storage](
        pl.Series("x", ash.from_numpy(rows, dims="HWC", channels="RGB"))
    )
    result = select(column.to_frame(), X.eval(pl.element().cast(pl.Int64).cum_sum()), engine)["x"]
    assert result.dtype == column.tensor.cast("int64").dtype
    assert rows_of(result) == [
        row if row is None else row.cumsum().reshape(row.shape).tolist() for row in rows
    ]
    with pytest.raises(ash.TensorError, match="keeps the length"):
        column.tensor.eval(pl.element().drop_nulls())

"""Reductions, products and rankings, against NumPy on each row alone."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowshape as ash
from tests.helpers import ENGINES, NUMBER_TYPES, images, pixels, ragged, rows_of, select

P = ash.Pipeline()
RANDOM = np.random.default_rng(0)
VECTOR, MATRIX = RANDOM.random(5), RANDOM.random((5, 2))


def softmax(x, axis):
    powers = np.exp(x.astype("f8") - x.max())
    return powers / powers.sum(axis, keepdims=True)


TWINS = [
    *(
        (getattr(P, verb)(axis), lambda x, verb=verb, axis=axis: getattr(x, verb)(axis))
        for verb in ("sum", "mean", "std", "min", "max")
        for axis in (None, 0, (0, 2))
    ),
    *((P.argmax(axis), lambda x, axis=axis: x.argmax(axis)) for axis in (None, 1)),
    (P.cast("f64").softmax(0), lambda x: softmax(x, 0)),
    (
        P.cast("f64").l2_normalize(1),
        lambda x: x / np.linalg.norm(x * np.float64(1), axis=1, keepdims=True).clip(1e-9),
    ),
    (P.dot(VECTOR), lambda x: x @ VECTOR),
    (P.permute([2, 0, 1]).dot(MATRIX, axis=0), lambda x: np.moveaxis(x @ MATRIX, -1, 0)),
    (P.take(-1).take(2).take(1), lambda x: x[-1, 2, 1]),
]


@given(
    st.sampled_from(TWINS),
    st.sampled_from(NUMBER_TYPES),
    st.lists(st.sampled_from([2, 2, 7, None]), max_size=5),
    st.sampled_from(ENGINES),
)
def test_values_and_types_follow_numpy(twin, dtype, heights, engine):
    rows, column = ragged([(2, 3, 5), *(height and (height, 3, 5) for height in heights)], dtype)
    result = select(pl.DataFrame({"t": column}), pl.col("t").pipe(twin[0]), engine)["t"]
    found = (
        result.to_list()
        if result.dtype.is_numeric() or result.dtype == pl.Boolean
        else list(ash.iter_numpy(result))
    )
    for row, ours in zip(rows, found, strict=True):
        assert (ours is None) == (row is None)
        if row is not None:
            with np.errstate(over="ignore"):
                expected = twin[1](row)
            # NumPy's own float16 sums are coarser than ours, and may overflow.
            precise = twin[1](row.astype("f8")) if dtype == "float16" else expected
            is_added = ".sum(" in repr(twin[0]) or ".dot(" in repr(twin[0])
            np.testing.assert_allclose(ours, precise, 2e-3 if dtype == "float16" else 1e-5)
            assert (ours.dtype if expected.ndim else result.drop_nulls().to_numpy().dtype) == (
                "float32" if is_added and expected.dtype == "float16" else expected.dtype
            )


@pytest.mark.parametrize(
    "pipeline",
    [
        P.sum(),
        P.std(),
        P.softmax(),
        P.l2_normalize(),
        P.dot(RANDOM.random(389, "f4")),
        P.dot(RANDOM.random((389, 13), "f4")),
    ],
    ids=lambda parameter: repr(parameter)[:20],
)
def test_no_bit_depends_on_the_chunks(pipeline):
    values = RANDOM.standard_normal((1500, 389), "f4")
    whole = pipeline(values)
    for start, stop in [(0, 1), (1, 4), (7, 200), (190, 1499)]:
        assert pipeline(values[start:stop]).tobytes() == whole[start:stop].tobytes()


def test_extreme_values():
    assert P.softmax()(np.float32([[3e38, 3e38, -np.inf]])).tolist() == [[0.5, 0.5, 0]]
    unit = P.l2_normalize()(np.float32([[3e30, 4e30], [3e-30, 4e-30], [0, 0]]))
    np.testing.assert_allclose(unit, [[0.6, 0.8], [0.6, 0.8], [0, 0]], 1e-6)
    assert P.dot(np.int8([127, 127]))(np.int8([[127, 127]])).tolist() == [2 * 127 * 127]
    np.testing.assert_allclose(P.mean(0)(np.full((1, 3_000_000, 2), 0.1, "f4")), 0.1, 1e-6)
    assert P.dot([1.5, 2])(np.float32([[2, 1]])).dtype == np.float32


def test_null_elements_and_empty_rows():
    column = pl.Series([[[1, None], [3, 4]], None], dtype=pl.Array(pl.Int8, (2, 2))).tensor
    assert column.sum(0).to_list() == column.dot([1, 1], axis=0).to_list() == [[4, None], None]
    assert column.max().to_list() == [None, None]
    assert column.softmax().to_list()[0][:2] == [None, None]
    assert column.fill_null(2).tensor.sum().to_list() == [10, None]
    empty = pl.Series([[], [2.0, None]]).tensor.retype([None]).tensor
    assert (empty.sum().to_list(), empty.max().to_list()) == ([0, None], [None, None])
    assert np.isnan(empty.mean()[0])
    assert empty.top_k(1).to_list() == [[], None]


@given(
    st.lists(st.sampled_from([0, 1, 1, 2, -np.inf, np.inf, np.nan]), min_size=1, max_size=30),
    st.integers(1, 30),
)
def test_top_k_is_a_stable_sort(row, k):
    order = sorted(
        range(len(row)),
        key=lambda position: (0, 0) if np.isnan(row[position]) else (1, -row[position]),
    )
    (found,) = P.retype([None]).top_k(k)(pa.array([row], pa.list_(pa.float32()))).to_pylist()
    assert [entry["index"] for entry in found] == order[:k]
    np.testing.assert_array_equal([entry["score"] for entry in found], np.array(row)[order[:k]])


@pytest.mark.parametrize(
    "labels",
    [
        list("RGB"),
        {2: "B", 0: "R", 1: "G"},
        {"0": "R", "1": "G", "2": "B"},
        pl.Series(list("RGB")),
        None,
    ],
)
def test_labels_in_every_form(labels):
    best = (
        pl.Series(images(np.uint8([[[[5, 9, 7]]]])))
        .tensor.mean(["H", "W"])
        .tensor.top_k(2, labels=labels)
    )
    assert best.to_list() == [
        [{"index": 1, "label": "G", "score": 9}, {"index": 2, "label": "B", "score": 7}]
    ]


@pytest.mark.parametrize("engine", ENGINES)
def test_second_columns(engine):
    states = RANDOM.random((4, 3, 2))
    states[0, 2] = np.nan
    mask = [[1, 1, 0], None, [0, 2, 0], [1, 1, 1]]
    frame = pl.DataFrame(
        {"t": ash.from_numpy(states), "mask": mask, "v": ash.from_numpy(states[:, 0].copy())}
    )
    frame = pl.concat([frame[:3], frame[3:]], rechunk=False)
    means = rows_of(select(frame, pl.col("t").tensor.mean(0, mask="mask"), engine)["t"])
    np.testing.assert_allclose(
        [means[0], *means[2:]], [states[0, :2].mean(0), states[2, 1], states[3].mean(0)]
    )
    assert means[1] is None
    products = select(frame, pl.col("t").tensor.dot(pl.col("v")), engine)["t"].tensor.to_numpy()
    np.testing.assert_allclose(products, np.einsum("rtf,rf->rt", states, states[:, 0]))
    with_first = select(frame, pl.col("v").tensor.dot(pl.col("v").first()), engine)["v"]
    np.testing.assert_allclose(with_first, states[:, 0] @ states[0, 0])
    np.testing.assert_allclose(frame["v"].tensor.dot(pl.Series([1.0, 2.0])), states[:, 0] @ [1, 2])


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_mean_rows(engine):
    rows = [*pixels(4), None, None]
    frame = pl.DataFrame(
        {"k": [0, 1, 0, 0, 0, 2], "t": ash.from_numpy(rows, dims="HWC", channels="RGB")}
    )
    means = (
        frame.lazy()
        .group_by("k")
        .agg(pl.col("t").tensor.mean_rows())
        .sort("k")
        .collect(engine=engine)["t"]
    )
    assert repr(means.dtype) == "tensor[f64, 4x6x3, HWC, RGB]"
    assert rows_of(means) == [pixels(4)[[0, 2, 3]].mean(0).tolist(), pixels(4)[1].tolist(), None]
    assert rows_of(select(frame, pl.col("t").tensor.mean_rows(), engine)["t"]) == [
        pixels(4).mean(0).tolist()
    ]
    assert select(frame[:0], pl.col("t").tensor.mean_rows(), engine)["t"].to_list() == [None]


def test_quantize_rounds_half_to_even_and_saturates():
    values = np.float32([[0.25, 0.75, -0.25, 1e9, -np.inf]])
    assert P.quantize(0.5, zero_point=1)(values).tolist() == [[1, 3, 1, 127, -128]]


def test_series_and_arrays_stand_for_lists():
    for means in (pl.Series([1, 2, 3]), pa.array([1, 2, 3]), np.arange(1, 4)):
        assert P.normalize(mean=means).take(means) == P.normalize(mean=[1, 2, 3]).take([1, 2, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("sum([0, 'H'])", "twice"),
        ("take(4)", "no index 4"),
        ("take('X')", "no channel 'X'"),
        ("top_k(1)", "ranks one axis"),
        ("flatten().tensor.top_k(73)", "at most 72"),
        ("flatten().tensor.top_k(1, labels=['a'])", "1 labels for 72"),
        ("flatten().tensor.top_k(1, labels={1: 'a'})", "index 0"),
        ("dot([1, 2])", "has 3 values"),
        ("dot(np.ones((2, 3)))", "Transpose"),
        ("dot([1, None, 2])", "array of numbers"),
        ("dot(pl.col('t').tensor.flip('C'))", "other names or labels"),
        ("mean(0, mask='t')", "must cover"),
        ("quantize(0)", "positive"),
        ("quantize(1, zero_point=128)", "not a int8"),
        ("fill_null(0.5)", "does not fit uint8"),
        ("sum().tensor.flip(0)", "arrowshape.stack"),
    ],
)
def test_mistakes_fail_when_the_query_is_planned(call, message):
    with pytest.raises(ash.TensorError, match=message):
        pl.LazyFrame({"t": images()}).select(eval(f"pl.col('t').tensor.{call}")).collect_schema()

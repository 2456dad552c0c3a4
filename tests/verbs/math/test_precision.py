"""Every reduction against float64, on every axis, where float32 would drift or float16 overflow."""

import numpy as np
import polars as pl
import pytest

import arrowshape as ash

LONG = 400_000


def column(values, **names):
    return pl.Series(ash.from_numpy(values, **names))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


CASES = {
    **{
        verb: (lambda t, a, verb=verb: getattr(t, verb)(a), getattr(np, verb))
        for verb in ("sum", "mean", "std")
    },
    "softmax": (lambda t, a: t.softmax(a), softmax),
    "l2_normalize": (
        lambda t, a: t.l2_normalize(a),
        lambda x, a: x / np.linalg.norm(x, axis=a, keepdims=True),
    ),
    "dot": (lambda t, a: t.dot(np.ones(LONG, "f4"), axis=a), np.sum),
    "dot with a matrix": (
        lambda t, a: t.dot(np.ones((LONG, 1), "f4"), axis=a),
        lambda x, a: x.sum(a, keepdims=True),
    ),
    "dot with a column": (lambda t, a: t.dot(column(np.ones((1, LONG), "f4")), axis=a), np.sum),
    "masked mean": (lambda t, a: t.mean(a, mask=column(np.ones((1, LONG), "u1"))), np.mean),
}


@pytest.mark.parametrize("verb", CASES)
@pytest.mark.parametrize("axis", range(3))
def test_long_axes_do_not_drift(verb, axis):
    lines = np.full((1, LONG, 2, 3), 0.1, "f4")
    lines[:, ::1000] = 0.7
    values, (work, twin) = np.moveaxis(lines, 1, axis + 1), CASES[verb]
    np.testing.assert_allclose(
        ash.to_numpy(work(column(values).tensor, axis)), twin(values.astype("f8"), axis + 1), 1e-5
    )


def test_half_precision_is_added_in_single():
    rows = column(np.full((2, 512), 300, "f2"))
    assert rows.tensor.sum().to_list() == rows.tensor.dot([1.0] * 512).to_list() == [153_600] * 2
    assert rows.tensor.dot(rows).to_list() == [512 * 90_000] * 2
    assert rows.tensor.dot(np.ones((512, 1), "f2")).to_list() == [[153_600]] * 2
    assert rows.tensor.mean().to_list() == [300] * 2
    assert pl.select(pl.lit(rows.tensor.mul(200)).tensor.sum_rows()).item()[0] == 120_000


@pytest.mark.parametrize(
    "work",
    [
        lambda t: t.sum(),
        lambda t: t.dot([1, 1]),
        lambda t: t.dot([[1], [1]]),
        lambda t: t.dot(column(np.ones((2, 2), int))),
    ],
)
def test_sums_of_integers_never_wrap(work):
    with pytest.raises(ash.TensorError, match="Row 1 .*does not fit int64"):
        work(column(np.array([[2**62, 1], [2**62, 2**62]])).tensor)


def test_a_vector_with_an_infinity_follows_numpy():
    np.testing.assert_array_equal(
        ash.Pipeline().l2_normalize()(np.array([[1, np.inf]])), [[0, np.nan]]
    )


@pytest.mark.parametrize("verb", ["mean", "dot"])
def test_a_second_column_of_another_axis_is_refused_though_the_sizes_agree(verb):
    states, tokens = (
        column(np.ones((1, 2, 2)), dims="TD").tensor,
        column(np.array([[1, 0]]), dims="T"),
    )

    def along(axis):
        return states.mean(axis, mask=tokens) if verb == "mean" else states.dot(tokens, axis=axis)

    assert along("T").to_list() == [[1, 1]]
    with pytest.raises(ash.TensorError, match="lies along 'T', not 'D'"):
        along("D")

"""Aggregates of rows, `along_rows` and `stack`, against NumPy and Polars' own."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import arrowshape as ash
from arrowshape.support import cpus
from tests.helpers import (
    ENGINES,
    FIXED_STORAGES,
    NUMBER_TYPES,
    as_floats,
    fixed_lists,
    peak_megabytes,
    pixels,
    select,
    stored,
)

X = ash.col("x").tensor
KINDS = {
    "mean_rows": np.nanmean,
    "sum_rows": np.nansum,
    "std_rows": np.nanstd,
    "min_rows": np.nanmin,
    "max_rows": np.nanmax,
}


def grouped(frame, expr, engine):
    query = frame.lazy().group_by("key").agg(expr).sort("key")
    return query.collect(engine="auto" if engine == "eager" else engine)["x"]


@pytest.mark.parametrize("dtype", NUMBER_TYPES)
@pytest.mark.parametrize("storage", FIXED_STORAGES)
def test_on_every_storage_and_type(storage, dtype):
    if (storage, dtype) == ("packed", "bool"):
        return
    keys = np.arange(40) % 3
    for shape, engine in zip([(1,), (19,), (2, 17)], ENGINES, strict=True):
        frame = pl.DataFrame({"key": keys, "x": stored(pixels(40, shape, dtype), storage, [0, 7])})
        values = as_floats(frame["x"])
        for name, function in KINDS.items():
            expr, close = (
                getattr(X, name)(),
                partial(assert_allclose, rtol=1e-3 if dtype == "float16" else 1e-6),
            )
            by_key = np.array([function(values[keys == key], 0) for key in range(3)])
            close(as_floats(select(frame, expr, engine)["x"]), [function(values, 0)])
            close(as_floats(grouped(frame, expr, engine)), by_key)
            close(as_floats(select(frame, expr.over("key"), engine)["x"]), by_key[keys])
            close(as_floats(getattr(frame["x"].tensor, name)()), [function(values, 0)])


@pytest.mark.parametrize("engine", ENGINES)
def test_nulls_are_skipped_as_polars_skips_them(engine):
    random = np.random.default_rng(0)
    values, missing = random.normal(size=(60, 3)), random.random((60, 3)) < 0.5
    missing[:20] = False
    frame = pl.DataFrame({"key": np.arange(60) // 3, "w": random.integers(0, 3, 60)})
    frame = frame.with_columns(
        x=pl.Series(fixed_lists(values, np.arange(60) % 7 == 0, missing)),
        w=pl.when(pl.col("key") != 4).then("w"),
    )
    w, places = pl.col("w"), [pl.col("x").arr.get(position) for position in range(3)]
    pairs = [
        (getattr(X, f"{name}_rows")(), getattr(pl.Expr, name))
        for name in ("mean", "sum", "min", "max")
    ]
    pairs += [
        (X.std_rows(ddof=1), pl.Expr.std),
        (X.mean_rows(weights="w"), lambda v: (v * w).sum() / w.filter(v.is_not_null()).sum()),
    ]
    for ours, theirs in pairs:
        expected = grouped(frame, pl.concat_arr(map(theirs, places)), engine)
        assert_allclose(as_floats(grouped(frame, ours, engine)), as_floats(expected))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_weighted_mean_is_the_same_however_it_is_written(engine):
    values, weights, keys = pixels(50, (5,), "float32"), np.arange(50.0), np.arange(50) % 4
    frame = pl.DataFrame({"x": stored(values, "packed"), "w": weights, "key": keys})
    expected = [np.average(values[keys == key], 0, weights[keys == key]) for key in range(4)]
    x, w = ash.col("x"), pl.col("w")
    for expr in (
        X.mean_rows(weights="w"),
        X.mul("w").tensor.sum_rows().tensor.truediv(w.sum()),
        (w * x).tensor.sum_rows() / w.sum(),
        (x * (w / w.sum())).tensor.sum_rows(),
    ):
        assert_allclose(as_floats(grouped(frame, expr, engine)), expected, 1e-6)
    assert_allclose(
        as_floats(select(frame, X.mul(w.max()).tensor.sum_rows(), engine)["x"]),
        [49 * values.sum(0)],
    )
    assert_allclose(
        as_floats(select(frame, X.mul(x).tensor.sum_rows(), engine)["x"]), [(values**2).sum(0)]
    )


def test_no_result_depends_on_chunks_or_threads():
    values = np.random.default_rng(0).normal(1e9, 1, (9000, 200))
    whole = pl.Series(ash.from_numpy(values))
    for name, function in KINDS.items():
        with cpus.limited_to(1):
            expected = getattr(whole.tensor, name)().to_list()
        assert getattr(stored(values).tensor, name)().to_list() == expected
        assert_allclose(expected[0], function(values, 0), 1e-6)


def test_no_rows_give_null_and_nan_spreads():
    nothing = stored(pixels(3, (2,), "float32"), null_rows=range(3))
    for name in KINDS:
        assert (
            getattr(nothing.tensor, name)().to_list()
            == getattr(nothing[:0].tensor, name)().to_list()
            == [None]
        )
        assert np.isnan(getattr(pl.Series(np.array([[1.0], [np.nan], [2]])).tensor, name)()[0][0])
    spoiled = pl.Series(np.array([[np.inf], [2]]))
    assert spoiled.tensor.mean_rows(weights=pl.Series([0, 1])).to_list() == [[2]]
    assert pl.Series(
        np.array([[2**63 + 1], [2**63 + 3]], "uint64")
    ).tensor.max_rows().to_list() == [[2**63 + 3]]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("mean_rows(weights=pl.Series([1, -1]))", "not negative"),
        ("mean_rows(weights=pl.Series([1, np.nan], dtype=float))", "finite"),
        ("mean_rows(weights=pl.Series([1, 2, 3]))", "3 weights for 2 rows"),
        ("mean_rows(weights=pl.Series(['a', 'b']))", "plain column of numbers"),
        ("std_rows(ddof=-1)", "0 or more"),
        ("retype([None]).tensor.min_rows()", "fixed"),
        ("along_rows(3)", "takes a function"),
        ("along_rows(lambda v: 3)", "must give an expression"),
        ("pad(D=4097).tensor.along_rows(pl.Expr.cum_sum)", "past the limit"),
    ],
)
def test_mistakes(call, cause):
    with pytest.raises(ash.TensorError, match=cause):
        eval(
            f"column.tensor.{call}",
            globals(),
            {"column": pl.Series(ash.from_numpy(np.ones((2, 2)), dims="D"))},
        )


def test_a_scan_holds_one_copy_at_most(tmp_path):
    rows = pl.Series("x", ash.from_numpy(np.ones((5000, 1000), "float32"))).to_frame()
    pl.concat([rows] * 20).write_parquet(tmp_path / "a.parquet", row_group_size=1000)  # 400 MB
    code = "pl.scan_parquet(sys.argv[1]).select(ash.col('x').tensor.mean_rows()).collect()"
    assert peak_megabytes(code, tmp_path / "a.parquet") < 600


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("storage", FIXED_STORAGES)
@pytest.mark.parametrize(
    "function",
    [
        pl.Expr.cum_sum,
        pl.Expr.median,
        pl.Expr.interpolate,
        pl.Expr.shift,
        lambda v: v.ewm_mean(alpha=0.1),
        lambda v: v - v.mean(),
        lambda v: v.rolling_mean_by("t", "3i"),
    ],
)
def test_along_rows_is_polars_on_each_place(function, storage, engine):
    column = stored(pixels(12, (2, 2), "float32"), storage, [4], dims="TC", channels="XY")
    frame = pl.DataFrame({"x": column, "key": np.arange(12) % 2, "t": range(12)})
    places = frame.with_columns(
        pl.Series(f"v{position}", place_values, nan_to_null=True)
        for position, place_values in enumerate(as_floats(column).reshape(12, 4).T)
    )
    ours, theirs = X.along_rows(function), function(pl.col("^v.$"))
    for wrap in (lambda expression: expression, lambda expression: expression.over("key")):
        found = select(frame, wrap(ours), engine)["x"]
        expected = places.select(wrap(theirs)).to_numpy()
        assert_allclose(as_floats(found).reshape(-1, 4), expected, 1e-5, 1e-5)
        assert found.is_null().to_list() == np.isnan(expected).all(1).tolist()
        assert ash.spec_of(found) == ash.spec_of(column)
    found, expected = (
        grouped(frame, ours, engine),
        places.group_by("key").agg(theirs).sort("key")["v3"],
    )
    found, expected = (
        (found.explode(), expected.explode()) if expected.dtype == pl.List else (found, expected)
    )
    assert_allclose(as_floats(found)[:, 1, 1], expected.to_numpy(), 1e-5, 1e-5)


def test_along_rows_runs_what_comes_before_it_once():
    seen = []

    def model(batch):
        seen.append(len(batch))
        return batch

    scores = X.predict(model, returns=ash.TensorSpec("float64", 50))
    frame = pl.DataFrame({"x": np.ones((7, 50))})
    assert frame.select(scores.tensor.along_rows(pl.Expr.cum_sum))["x"][6].to_list() == [7] * 50
    assert sum(seen) == 7


@pytest.mark.parametrize("engine", ENGINES)
def test_stack_and_back(engine):
    frame = pl.DataFrame({"age": [30, None], "height": [1.5, 2.0], "tall": [False, True]})
    both = ash.stack("age", pl.col("height"))
    assert select(frame, both, engine)["age"].to_list() == [[30, 1.5], [None, 2]]
    whole = select(frame, both.tensor.concat("tall"), engine).to_series()
    assert ash.spec_of(whole) == ash.TensorSpec("float64", 3, "C", frame.columns)
    assert whole.equals(select(frame, ash.stack(pl.all()), engine).to_series())
    assert whole.tensor.to_struct().struct.unnest().equals(frame.cast(pl.Float64))
    summed = (
        ash.stack("height", "tall")
        .tensor.to_struct()
        .tensor.predict(lambda tall, height: tall + height)
    )
    assert select(frame, summed, engine).to_series().to_list() == [[1.5], [3]]


@pytest.mark.parametrize("storage", ["ours", "canonical", "packed"])
def test_to_struct_keeps_null_rows(storage):
    column = stored(np.arange(6).reshape(3, 2), storage, [1], dims="C", channels="XY")
    assert column.tensor.to_struct().to_list() == [{"X": 0, "Y": 1}, None, {"X": 4, "Y": 5}]
    with pytest.raises(ash.TensorError, match="one labelled axis"):
        column.tensor.flatten().tensor.to_struct()
    with pytest.raises(ash.TensorError, match="'text' holds String"):
        pl.DataFrame({"text": ["a"]}).select(ash.stack("text"))


@pytest.mark.parametrize("length", [0, 15, 17, 20])
def test_a_packed_row_of_the_wrong_length_is_never_read(length):
    dtype = pl.Series(np.zeros((1, 4), "f4")).tensor.to_packed().dtype
    rows = pl.Series("t", [bytes(16), None, bytes(length)]).ext.to(dtype)
    with pytest.raises(ash.TensorError, match=f"has {length} bytes"):
        rows.to_frame().select(ash.col("t").tensor.mean_rows())

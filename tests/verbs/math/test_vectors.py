"""`dot`, `cosine`, `distance`, `norm` and `nearest`, against NumPy in float64."""

import itertools
import pickle
from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowshape as ash
from arrowshape.kernels import builder, compiling, neighbours
from arrowshape.support import cpus
from arrowshape.support.caches import Recent
from tests.helpers import ENGINES, NUMBER_TYPES, STORAGES, as_floats, peak_megabytes, select, stored

X = ash.col("x").tensor
length = partial(np.linalg.norm, axis=-1)
MEASURES = {
    "dot": np.vecdot,
    "cosine": lambda a, b: np.vecdot(a, b) / np.maximum(length(a) * length(b), 1e-300),
    "distance": lambda a, b: length(a - b),
}


def vectors(shape, dtype, seed=0):
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return random.normal(size=shape).astype(dtype)
    low, high = (
        (0, 1)
        if dtype.kind == "b"
        else (max(np.iinfo(dtype).min, -999), min(np.iinfo(dtype).max, 999))
    )
    return random.integers(low, high, shape, endpoint=True).astype(dtype)


@pytest.mark.parametrize("dtype", NUMBER_TYPES)
@pytest.mark.parametrize("storage", STORAGES)
def test_on_every_storage_and_type(storage, dtype):
    storage = "ours" if (storage, dtype) == ("packed", "bool") else storage
    for size, engine in zip([3, 117, 4200], ENGINES, strict=True):
        ours, theirs = vectors((9, size), dtype), vectors((9, size), dtype, 1)
        ours[3] = 0
        frame = pl.DataFrame({"x": stored(ours, storage, [1]), "y": stored(theirs, storage, [2])})
        a, b = as_floats(frame["x"]), as_floats(frame["y"])
        exprs = {"norm": (X.norm(), length(a))}
        for name, function in MEASURES.items():
            exprs[name] = getattr(X, name)("y"), function(a, b)
            exprs[f"{name} of a vector"] = getattr(X, name)(theirs[0]), function(a, b[0])
            exprs[f"{name} of the first"] = getattr(X, name)(pl.col("y").first()), function(a, b[0])
        found = select(frame, [expr.alias(name) for name, (expr, _) in exprs.items()], engine)
        for name, (_, expected) in exprs.items():
            assert_allclose(as_floats(found[name]), expected, 1e-5, 1e-4, err_msg=name)
        is_narrow = np.dtype(dtype).itemsize == 1 or dtype in ("float16", "float32")
        assert set(found.select("norm", "cosine", "distance").dtypes) == {
            pl.Float32 if is_narrow else pl.Float64
        }


@pytest.mark.parametrize("name", MEASURES)
def test_mixed_types_other_axes_and_null_elements(name):
    for first, second in itertools.permutations(
        ["uint8", "int8", "float16", "float32", "int32"], 2
    ):
        ours, theirs = vectors((4, 70, 3), first), vectors((4, 70), second)
        found = getattr(stored(ours).tensor, name)(stored(theirs), axis=0)
        assert_allclose(
            as_floats(found),
            MEASURES[name](ours.swapaxes(1, 2).astype(float), theirs[:, None].astype(float)),
            1e-4,
            1e-3,
        )
    holed = pl.Series([[1, None], [3, 4]], dtype=pl.Array(pl.Int8, 2))
    assert getattr(holed.tensor, name)([0.5, 1]).is_null().to_list() == [True, False]


def test_extreme_sizes_neither_overflow_nor_vanish():
    for dtype, scale in [
        ("float32", 1e30),
        ("float32", 1e-30),
        ("float64", 1e300),
        ("float64", 1e-300),
    ]:
        column = pl.Series(np.array([[3, 4], [0, 0]], dtype) * scale).tensor
        assert_allclose(column.norm(), [5 * scale, 0], 1e-6)
        assert_allclose(column.distance(column.mul(2)), [5 * scale, 0], 1e-6)
        assert_allclose(column.cosine(column.flip(0)), [0.96, 0], 1e-6)
    full = pl.Series(np.full((1, 100_000), 255, "uint8"))
    assert full.tensor.dot(full).item() == 255 * 255 * 100_000


def test_every_float16_is_read_without_the_processors_instruction(monkeypatch):
    monkeypatch.setattr(builder, "converts_halves", lambda: False)
    monkeypatch.setattr(compiling, "_kernels", Recent(8))
    every = np.arange(1 << 16, dtype="uint16").view("float16")[:, None]
    assert_array_equal(pl.Series(every).tensor.dot([1.0]), every[:, 0].astype("float32"))


def test_no_result_depends_on_its_batch():
    column, other = (
        pl.Series(ash.from_numpy(vectors((3000, 389), "float32", seed))) for seed in (0, 1)
    )
    for name in ("cosine", "distance"):
        whole = getattr(column.tensor, name)(other)
        assert (
            getattr(column[1501:1504].tensor, name)(other[1501:1504]).to_list()
            == whole[1501:1504].to_list()
        )


def ranked(queries, items, k, metric):
    """Rank by the pairwise verb, which the tests above hold to NumPy."""
    found = []
    for query in queries:
        scores = getattr(items.tensor, metric)(query).to_numpy().astype(float)
        order = np.argsort(scores if metric == "distance" else -scores, kind="stable")
        found.append([int(position) for position in order if not np.isnan(scores[position])][:k])
    return found


def indices(found):
    return found.list.eval(pl.element().struct.field("index")).to_list()


@pytest.mark.parametrize("metric", MEASURES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int8", "uint8", "int32"])
def test_nearest_is_exact_and_ties_go_by_index(dtype, metric, monkeypatch):
    monkeypatch.setattr(neighbours, "_MOST_WAITING", 500)
    values, queries = vectors((400, 33), dtype), vectors((7, 33), dtype, 1)
    values = np.concatenate([values, values[::-1], queries[:2], 0 * queries[:2]])
    queries[5] = 0
    for storage, k in zip(STORAGES, [1, 2, 10, 100, 2000], strict=True):
        items = stored(values, storage, [0, 500])
        found = stored(queries, null_rows=[3]).tensor.nearest(items, k, metric=metric)
        expected = ranked(queries, items, k, metric)
        assert indices(found) == [
            None if position == 3 else row for position, row in enumerate(expected)
        ]
        assert (
            indices(pl.Series(queries[:1]).tensor.nearest(items, k, metric=metric)) == expected[:1]
        )
        best = found[0][0]
        assert_allclose(
            best["score"],
            MEASURES[metric](queries[0].astype(float), values[best["index"]].astype(float)),
            1e-5,
        )


@pytest.mark.parametrize("metric", ["cosine", "distance"])
@pytest.mark.parametrize(("offset", "scale"), [(1e4, 1), (0, 1e25), (0, 1e-25)])
def test_nearest_where_a_matrix_product_would_mislead(offset, scale, metric):
    values, queries = (vectors((rows, 16), "float32", rows) * scale + offset for rows in (500, 4))
    values[7], values[9, 0] = np.nan, np.nan
    found = pl.Series(queries).tensor.nearest(values, 5, metric=metric)
    assert indices(found) == ranked(queries, pl.Series(values), 5, metric)


@pytest.mark.parametrize("engine", ENGINES)
def test_nearest_in_queries_with_labels(engine):
    items = pl.DataFrame(
        {"name": ["east", "north", "hole"], "x": [[1.0, 0], [0.0, 1], [1.0, None]]}
    )
    frame = pl.DataFrame({"key": [0, 0, 1], "x": np.array([[2.0, 1], [2, 0], [0, 3]])})
    best = X.mean_rows().tensor.nearest(items["x"], 3, labels=items["name"])
    query = frame.lazy().group_by("key").agg(best).sort("key")
    found = query.collect(engine="auto" if engine == "eager" else engine)["x"]
    assert [[entry["label"] for entry in row] for row in found] == [
        ["east", "north"],
        ["north", "east"],
    ]
    assert select(frame, X.nearest(items["x"][:0]), engine)["x"].to_list() == [[]] * 3


def test_nearest_on_many_threads_and_in_a_pickle():
    values = vectors((9000, 64), "float32")
    pipeline = pickle.loads(pickle.dumps(ash.Pipeline().nearest(values, 2, metric="distance")))
    for rows in (1, 3, 700):
        with cpus.limited_to(4):
            found = pipeline(pl.Series(values[-rows:]))
        assert [row_indices[0] for row_indices in indices(found)] == list(range(9000 - rows, 9000))
    with pytest.raises(ash.TensorError, match="cannot be saved"):
        pipeline.to_json()


def test_nearest_holds_no_table_of_all_scores():
    code = """
        values = np.ones((40_000, 8), "float32")  # All tie, so none is ruled out.
        values[::2] = np.random.default_rng(0).random((20_000, 8))
        pl.Series(values[:10_000:2]).tensor.nearest(values, 3)  # 800 MB of scores.
        pl.Series(values[1:200:2]).tensor.nearest(values, 3)
    """
    assert peak_megabytes(code) < 400


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("nearest(ours, 0)", "at least 1"),
        ("nearest(ours, metric='l2')", "Choose from"),
        ("nearest(ours, labels=['a'])", "1 labels for 2 items"),
        ("nearest(np.ones((2, 4)))", "vectors of 3"),
        ("nearest(np.ones(3))", "a matrix"),
        ("nearest(pl.col('x'))", "Collect"),
        ("nearest(theirs)", "lies along 'clip'"),
        ("cosine(theirs)", "lies along 'clip'"),
        ("distance(theirs)", "lies along 'clip'"),
        ("concat(theirs)", "the axis 'clip'"),
        ("cosine([1, 2])", "has 3 values"),
        ("distance(np.ones((3, 2)))", "a vector"),
        ("norm('T')", "no axis"),
    ],
)
def test_mistakes(call, cause):
    named = {
        key: pl.Series(ash.from_numpy(np.ones((2, 3)), dims=[name]))
        for key, name in [("ours", "minilm"), ("theirs", "clip")]
    }
    with pytest.raises(ash.TensorError, match=cause):
        eval(f"ours.tensor.{call}", globals(), named)

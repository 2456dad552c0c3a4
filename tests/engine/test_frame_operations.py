"""Everyday frame operations give the same on each of our storages as on a plain Array."""

import datetime
import itertools
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import arrowshape as ash
from arrowshape.columns.recognize import column_type
from arrowshape.engine.plans import plan
from arrowshape.pipeline import steps_of
from tests.helpers import ENGINES, STORAGES, as_floats, fixed_lists, select, stored

X = ash.col("x")
OURS = [name for name in STORAGES if name != "array"]


def events(storage, seed=0):
    random = np.random.default_rng(seed)
    values = random.integers(0, 3, (30, 4)).astype("float32")
    narrow = {"id": random.permutation(30), "user": random.integers(0, 5, 30), "t": np.arange(30)}
    whole = pl.DataFrame(narrow).with_columns(w=random.integers(1, 4, 30) / 2)
    parts = [
        whole[:10],
        whole[10:20],
        whole[20:],
    ]  # Polars goes by chunk if all columns share them.
    x = stored(values, storage, random.choice(30, 4, replace=False))
    return pl.concat(
        [part.with_columns(x=x[10 * position :][:10]) for position, part in enumerate(parts)],
        rechunk=False,
    )


def plain(frame):
    """Give the values, whatever holds them."""

    def bare(expr, dtype):
        if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.BaseExtension):
            return expr.list.eval(pl.element().tensor.to_list())
        return expr.tensor.to_list() if isinstance(dtype, pl.BaseExtension) else expr

    return frame.select(
        bare(pl.col(name), dtype) for name, dtype in frame.schema.items()
    ).to_dicts()


def keys(frame):
    return type(frame)({"id": [3, 29, -1, 3, 11]})


def joined(how, *, tensors_left=False):
    def operation(frame):
        left, right = (frame, keys(frame)) if tensors_left else (keys(frame), frame)
        result = left.join(right, how=how) if how == "cross" else left.join(right, on="id", how=how)
        return result.sort(pl.selectors.integer())

    return operation


def by_user(expr):
    return lambda frame: frame.group_by("user").agg(expr).sort("user")


JOINS = ["inner", "left", "right", "full", "semi", "anti", "cross"]
OPERATIONS = {
    **{f"{how} join": joined(how) for how in JOINS},
    **{f"{how} join from tensors": joined(how, tensors_left=True) for how in JOINS},
    "join_asof": lambda f: type(f)({"t": [-1, 4, 40]}).join_asof(f, on="t"),
    "join_where": lambda f: keys(f).join_where(f, pl.col("id") > pl.col("t") * 9).sort("id", "t"),
    "update": lambda f: f.update(f.with_columns(pl.col("id") + 3).select("id", "x"), on="id"),
    "lists": by_user(X),
    "first and last": by_user([X.first(), X.last().alias("last")]),
    "mean": by_user(X.tensor.retype(4).tensor.mean_rows()),
    "recent mean": by_user(X.sort_by("id").tail(2).tensor.retype(4).tensor.mean_rows()),
    "filtered sum": by_user(X.filter(pl.col("t") > 9).tensor.retype(4).tensor.sum_rows()),
    "weighted": by_user(X.tensor.retype(4).tensor.mean_rows(weights="w")),
    "verb in agg": by_user(X.tensor.flip(0)),
    "verb of first": by_user(X.first().tensor.mul(pl.col("w").sum())),
    "centred in agg": by_user(X.tensor.sub(X.tensor.retype(4).tensor.mean_rows())),
    "rolling": lambda f: f.rolling("t", period="3i").agg(X.tensor.retype(4).tensor.max_rows()),
    "dynamic": lambda f: f.group_by_dynamic("t", every="7i").agg(
        X.tensor.retype(4).tensor.sum_rows()
    ),
    "centred over": lambda f: f.select(
        X.tensor.sub(X.tensor.retype(4).tensor.mean_rows()).over("user")
    ),
    "aliased over": lambda f: f.select(
        (X.tensor.sub(X.tensor.retype(4).tensor.min_rows())).alias("y").over("user")
    ),
    "centred": lambda f: f.select(X.tensor.sub(X.tensor.retype(4).tensor.mean_rows())),
    "minus first": lambda f: f.select(X.tensor.sub(X.drop_nulls().first())),
    "shift over": lambda f: f.select(X.shift().over("user")),
    "change over": lambda f: f.select(X.tensor.sub(X.shift()).over("user", order_by="id")),
    "verb of a filter": by_user(X.filter(pl.col("t") > 9).tensor.flip(0)),
    "sort": lambda f: f.sort("id"),
    "top_k": lambda f: f.top_k(5, by="id").sort("id"),
    "unique keys": lambda f: f.unique("user", keep="first", maintain_order=True),
    "unique tensors": lambda f: f.unique("x", keep="first", maintain_order=True),
    "when": lambda f: f.select(pl.when(pl.col("user") > 1).then(X).otherwise(X.shift())),
    "shift": lambda f: f.select(X.shift(-2)),
    "fill forward": lambda f: f.select(X.fill_null(strategy="forward")),
    "filter": lambda f: f.filter(X.tensor.sum() > 3),
    "concat": lambda f: pl.concat([f, f.reverse()]),
    "explode": lambda f: f.group_by("user").agg("x").sort("user").explode("x"),
    "pivot": lambda f: (
        f.with_columns(pl.col("t") % 2)
        .pivot("t", [0, 1], index="user", values="x", aggregate_function="first")
        .sort("user")
    ),
    "unpivot": lambda f: f.with_columns(y=X).unpivot(["x", "y"], index="id").sort("id", "variable"),
}


def cases():
    for name, storage, engine in itertools.product(OPERATIONS, OURS, ENGINES):
        marks = []
        if engine == "in-memory" and name.startswith(("left join", "right join", "update")):
            marks = [pytest.mark.xfail(reason="Polars' join", raises=pl.exceptions.PanicException)]
        if storage == "packed" and name in ("shift over", "change over"):
            marks = [pytest.mark.xfail(reason="Polars' shift", raises=pl.exceptions.SchemaError)]
        yield pytest.param(name, storage, engine, marks=marks)


def result(name, storage, engine, seed):
    frame = events(storage, seed)
    if engine == "eager":
        return plain(OPERATIONS[name](frame))
    return plain(OPERATIONS[name](frame.lazy()).collect(engine=engine))


@pytest.mark.parametrize(("name", "storage", "engine"), [*cases()])
def test_as_on_a_plain_array(name, storage, engine):
    seed = list(OPERATIONS).index(name)
    assert result(name, storage, engine, seed) == result(name, "array", engine, seed)


def test_update_is_guarded_whichever_columns_take_part():
    def rows(ids):
        return pl.DataFrame({"id": ids, "x": ash.from_numpy(np.outer(ids, [1, 1, 1]))})

    newer = pl.concat([rows([1, 2]), rows([3, 4])], rechunk=False)
    flags = pl.concat([pl.Series([True, True])] * 2, rechunk=False)
    newer = newer.with_columns(X.tensor.mul(10), unused=flags)
    assert rows([3, 9]).update(newer, on="id")["x"].to_list() == [[30] * 3, [9] * 3]


def test_a_frame_of_tensors_alone_is_joined():
    frame = events("ours").select("x")
    found = pl.DataFrame({"k": [2.0, -1.0]}).join(
        frame, left_on="k", right_on=X.tensor.sum().cast(pl.Float64), how="left"
    )
    assert found.filter(k=-1)["x"].to_list() == [None]


@pytest.mark.parametrize("engine", ENGINES)
def test_an_array_stays_an_array_while_it_is_one_unnamed_axis(engine):
    frame, x = events("array"), X.tensor
    for expr in (
        x.l2_normalize(),
        x.flip(0),
        x.mean_rows(),
        x.eval(pl.element() * 2),
        x.along_rows(pl.Expr.cum_sum),
    ):
        assert select(frame, expr, engine).dtypes == [pl.Array(pl.Float32, 4)]
    assert select(frame, x.take([0, 1]).tensor.cast("int8"), engine).dtypes == [
        pl.Array(pl.Int8, 2)
    ]
    for expr in (x.retype(), x.retype(4), x.unsqueeze(0), x.unsqueeze(0).tensor.flatten()):
        assert isinstance(select(frame, expr, engine).dtypes[0], ash.TensorDtype)
    lists = fixed_lists(np.ones((2, 4), "float32"))
    assert ash.Pipeline().softmax()(lists).type == lists.type


def test_outputs_that_were_tensors_and_are_now_arrays_are_stale():
    def revisions(pipeline):
        return plan(steps_of(pipeline), column_type(pl.Array(pl.Float32, 4))).revisions

    assert revisions(ash.Pipeline().flip(0)) == {"an array stays an array"}
    assert not revisions(ash.Pipeline().flip(0).to_array()) | revisions(
        ash.Pipeline().retype().flip(0)
    )


FORMULAS = [
    *("x + 1", "1 + x", "x - y", "2 - x", "x * w", "w * x", "x / 4", "4 / (x + 1)", "x ** 2"),
    *("2 ** x", "-x", "w - x", "plain_w / (x + 1)", "vector * x", "vector - x"),
    *("x * [1, 2, 3, 4]", "-(x - y) * w / 2 + y"),
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("storage", OURS)
def test_operators_are_the_verbs_on_tensors(storage, engine):
    frame = events(storage).with_columns(y=events(storage, 1)["x"])
    vector, w = np.arange(4.0), frame["w"].to_numpy()[:, None]
    arrays = {"x": as_floats(frame["x"]), "y": as_floats(frame["y"]), "w": w, "plain_w": w}
    columns = {name: ash.col(name) for name in "xyw"} | {"plain_w": pl.col("w")}
    for formula in FORMULAS:
        found = select(frame, eval(formula, columns | {"vector": vector}), engine)
        assert_allclose(
            as_floats(found["x"]), eval(formula, arrays | {"vector": vector}), 1e-6, err_msg=formula
        )


@pytest.mark.parametrize(
    "formula",
    [
        "w * 2 + 1",
        "1 - w",
        "-w",
        "w ** w",
        "2 ** w",
        "text + 'a'",
        "'a' + text",
        "day + span",
        "x * w + x",
        "x / 2",
        "w * np.float32(2)",
        "x.tensor.sum() / 2 + w",
        "(x * 2).tensor.flip(0) - x",
        "w * series",
    ],
)
def test_operators_are_polars_own_on_other_columns(formula):
    frame = events("array").with_columns(text=pl.lit("t"), day=datetime.date(2020, 1, 1))
    constants = {"span": datetime.timedelta(days=2), "np": np, "series": frame["t"]}
    ours, theirs = (
        frame.select(eval(formula, {name: col(name) for name in frame.columns} | constants))
        for col in (ash.col, pl.col)
    )
    assert ours.schema == theirs.schema
    assert ours.equals(theirs)


def test_operators_fuse_with_verbs_and_check_as_they_do():
    frame = events("ours").lazy()
    assert (
        frame.select((-(X * 2).tensor.flip(0) + 1).tensor.abs() / X).explain().count("python_udf")
        == 1
    )
    small = pl.DataFrame({"x": ash.from_numpy(np.array([[0, 200]], "uint8"))})
    assert small.select(255 - X)["x"].to_list() == [[255, 55]]
    for wrong, cause in [
        (100 - X, "does not fit"),
        (-X, "does not fit"),
        (X + "a", "must be a number"),
        (X * pl.Series([1]), "could be one vector"),
    ]:
        with pytest.raises(ash.TensorError, match=cause):
            small.select(wrong)
    assert pickle.loads(pickle.dumps(X + 1)).meta.output_name(raise_if_undetermined=False) in (
        "x",
        None,
    )


BYTES = pl.DataFrame(
    {"x": np.array([[200, 100], [3, 1]], "uint8"), "n": np.uint8([100, 1]), "g": 0}
)


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("col", [ash.col, pl.col])
@pytest.mark.parametrize(
    "formula",
    [
        "x.tensor.max() + x.tensor.min()",
        "x.tensor.min() - x.tensor.max()",
        "x.tensor.flip(0) + 100",
        "100 - x.tensor.max()",
        "n + x.tensor.max()",
        "(x.tensor.min() + 1) * 3",
        "x.tensor.max() ** 2",
        "x.tensor.max().alias('most').over('g') * n",
        "x.pipe(ash.Pipeline().max()) * 2",
        "x.tensor.max_rows() * 2",
    ],
)
def test_an_operator_on_what_a_verb_gives_never_wraps(formula, col, engine):
    result = eval(formula, {"x": col("x"), "n": col("n"), "ash": ash})
    with pytest.raises(ash.TensorError, match="does not fit UInt8"):
        BYTES.lazy().select(result).collect(engine=engine)


@pytest.mark.parametrize(
    "formula", ["m + 300", "m - n", "n + m // 2", "m * 0.5", "m / 3", "f - 1", "m - m.min()"]
)
def test_an_operator_that_fits_gives_what_polars_gives(formula):
    frame = pl.concat([BYTES, BYTES.clear(1)], rechunk=False)
    verbs = {"m": ash.col("x").tensor.max().alias("m"), "f": X.tensor.flip(0).alias("f")}
    plain = frame.with_columns(**verbs)
    ours = eval(formula, verbs | {"n": pl.col("n")})
    theirs = eval(formula, {name: pl.col(name) for name in "mfn"})
    for query in (
        lambda rows, value: rows.select(value),
        lambda rows, value: rows.group_by("g").agg(value).sort("g"),
    ):
        found, expected = query(frame, ours), query(plain, theirs)
        assert (found.schema, found.rows()) == (expected.schema, expected.rows())


def test_large_integers_that_cancel_are_not_taken_as_wrapped():
    frame = pl.DataFrame({"x": np.array([[2**62 + 1001, 2**62 + 1]])})
    assert frame.select(X.tensor.max() - X.tensor.min()).item() == 1000

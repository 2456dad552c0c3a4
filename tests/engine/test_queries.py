"""Verbs meet Polars' optimiser and threads as its own expressions do."""

from functools import reduce

import numpy as np
import polars as pl
import pytest

import arrowshape as ash
from arrowshape.engine import callback
from arrowshape.kernels import compiling
from arrowshape.support.caches import Recent
from tests.helpers import (
    ENGINES,
    output_of,
    peak_megabytes,
    photo_folder,
    run_python,
    select,
    start_python,
    stored,
)

X = ash.col("x").tensor
SAME = ash.TensorSpec("float64", 2)


def counting(seen):
    def model(batch):
        seen.extend(batch[:, 0].tolist())
        return batch

    return model


@pytest.mark.parametrize("engine", ENGINES)
def test_texts_are_batched_by_length_and_come_back_in_order(engine):
    calls = []

    def lengths(texts):
        calls.append([len(text) for text in texts])
        return np.array([[len(text), 0.0] for text in texts])

    sizes = np.random.default_rng(0).permutation(4000).tolist()
    texts = pl.Series("x", [None if size % 9 == 0 else "a" * size for size in sizes])
    frame = pl.concat([texts[:100], texts[100:]], rechunk=False).to_frame()
    found = select(frame, X.predict(lengths, returns=SAME, batch_size=16), engine)["x"]
    assert found.to_list() == [None if size % 9 == 0 else [size, 0] for size in sizes]
    padded = sum(max(call) * len(call) for call in calls)
    assert padded < 1.2 * texts.str.len_bytes().sum()  # In their own order it is 1.9 times.
    assert max(map(len, calls)) == 16


def test_zero_and_minus_zero_share_no_prediction():
    signs = X.predict(np.signbit)
    negated = pl.LazyFrame({"x": np.zeros((2, 1))}).with_columns(first=signs, x=X.mul(-1))
    assert negated.select("first", second=signs).collect().row(0) == ([False], [True])


def rows(count=100):
    return pl.DataFrame(
        {"x": stored(np.arange(2.0 * count).reshape(-1, 2)), "key": np.arange(count) % 10}
    )


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_no_verb_sees_a_row_that_a_filter_dropped(engine):
    seen = []
    scores = X.predict(counting(seen), returns=SAME).tensor.take(0)
    assert (
        len(rows().lazy().filter(pl.col("key") == 0).filter(scores >= 0).collect(engine=engine))
        == 10
    )
    assert sorted(seen) == list(range(0, 200, 20))
    lists = pl.LazyFrame({"x": [[1, 2], [3]]}).filter(pl.col("x").list.len() == 2)
    assert len(lists.filter(X.retype(2).tensor.sum() > 0).collect(engine=engine)) == 1


@pytest.mark.parametrize("engine", ENGINES)
def test_a_prediction_that_is_used_twice_is_made_once(engine):
    seen = []
    scores = X.predict(counting(seen), returns=SAME)
    found = select(
        rows(), [scores.tensor.min().alias("min"), scores.tensor.sum().alias("sum"), scores], engine
    )
    assert sorted(seen) == found["min"].to_list() == list(range(0, 200, 2))
    assert found["sum"].to_list() == list(range(1, 400, 4))


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_a_verb_beside_an_aggregate_is_called_back_once_for_all_groups(engine, monkeypatch):
    calls, call = [], callback.Callback.__call__
    monkeypatch.setattr(
        callback.Callback, "__call__", lambda *given, **_: calls.append(0) or call(*given)
    )
    frame = rows(300).with_columns(key=pl.int_range(300) // 2).lazy()
    for expr in (
        X.sub(X.mean_rows()),
        X.sum_rows().tensor.truediv(pl.len()),
        X.mul(pl.col("key").max()),
    ):
        for query in (
            frame.group_by("key").agg(expr),
            frame.select(expr.over("key")),
            frame.select(expr.alias("y").over("key")),
        ):
            calls.clear()
            query.collect(engine=engine)
            assert 0 < len(calls) < 20


def test_a_query_that_failed_can_be_collected_again():
    failing = [True]

    def model(batch):
        if failing:
            raise OSError("the service is down")
        return batch

    query = rows().lazy().select(X.predict(model, returns=SAME))
    query.collect_schema()
    with pytest.raises(ash.TensorError, match="service is down"):
        query.collect()
    failing.clear()
    assert len(query.collect()) == 100


@pytest.mark.parametrize("concurrency", [None, 2])
def test_a_model_that_uses_polars_neither_hangs_nor_gets_another_calls_result(concurrency):
    code = f"""
        import threading
        table, own = pl.LazyFrame({{"k": np.arange(50_000) % 7}}), threading.local()
        def model(batch):
            own.buffer = buffer = getattr(own, "buffer", np.empty((1024, 4)))
            buffer[: len(batch)] = batch
            table.group_by("k").len().collect(engine="in-memory")
            return buffer[: len(batch)]
        parts = [pl.DataFrame({{f"c{{at}}": np.full((100, 4), float(at)) for at in range(5)}})] * 3
        frame = pl.concat(parts, rechunk=False)
        scores = pl.all().tensor.predict(model, concurrency={concurrency}, batch_size=100)
        for engine in ["in-memory", "streaming"] * 2:
            assert frame.lazy().select(scores).collect(engine=engine).equals(frame)
    """
    assert run_python(code) == ""


def test_leaving_a_query_early_does_not_abort():
    code = """
        frame = pl.concat([pl.DataFrame({"x": np.ones((500, 4))})] * 400, rechunk=False)
        slow = ash.col("x").tensor.predict(lambda batch: __import__("time").sleep(0.002) or batch)
        print(len(next(iter(frame.lazy().select(slow).collect_batches(chunk_size=500)))))
    """
    assert [*map(output_of, [start_python(code) for _ in range(3)])] == ["500"] * 3


def test_steps_in_a_scans_filter_need_no_cloudpickle(tmp_path):
    code = """
        sys.modules["cloudpickle"] = None
        pixels = ash.col("image").tensor.decode().tensor.resize(H=2, W=2)
        is_bright = (pixels / 255).tensor.mean() > 0.1
        print(len(ash.scan_images(sys.argv[1]).filter(is_bright).collect()))
    """
    assert run_python(code, photo_folder(tmp_path / "photos", 2)) == "2"


def test_many_boxes_from_one_picture_do_not_copy_it_for_each():
    code = """
        image = pl.Series(ash.from_numpy(np.ones((1, 1000, 1000, 3), "uint8"), dims="HWC"))
        top = pl.col("top")
        boxes = pl.lit(image).first().tensor.crop(H=(top, top + 8), W=(0, 8))
        assert len(pl.DataFrame({"top": np.arange(300)}).select(boxes)) == 300
    """
    assert peak_megabytes(code) < 150


def test_compiled_formulas_are_not_kept_for_ever(monkeypatch):
    monkeypatch.setenv("ARROWSHAPE_KERNELS", "compiled")
    monkeypatch.setattr(compiling, "_kernels", kept := Recent(4))
    column = pl.Series("x", ash.from_numpy(np.ones((3, 20))))
    for count in range(2, 12):
        total = reduce(lambda expr, _: expr + ash.col("x"), range(count), ash.col("x"))
        assert column.to_frame().select(total)["x"][0].to_list() == [count + 1] * 20
    assert 0 < len(kept._values) <= 4

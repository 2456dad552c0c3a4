"""Each test shows what Polars does today. When one fails, its workaround must go or change."""

import io
import signal
import sys
import threading

import polars as pl
import pytest

from arrowshape.engine import polars_workarounds as workarounds
from tests.engine.test_frame_operations import events, keys
from tests.helpers import address, run_python, start_python

NUMBERS = pl.LazyFrame({"n": range(6), "group": [0, 0, 1, 1, 2, 2]})


def recording(seen):
    def function(columns, **_):
        seen.append(columns[0].to_list())
        return columns[0]

    return function


def test_polars_runs_a_callback_on_rows_that_a_filter_drops():
    def rows_seen_by(mapped):
        seen = []
        later = mapped([pl.col("n")], recording(seen)) > 0
        NUMBERS.filter(pl.col("n") < 2).filter(later).collect(engine="in-memory")
        return sum(map(len, seen))

    assert rows_seen_by(lambda *given: pl.map_batches(*given, pl.Int64, is_elementwise=True)) == 6
    assert rows_seen_by(lambda *given: workarounds.map_rows(*given, pl.Int64())) == 2


def test_polars_cannot_collect_a_packed_result_within_groups():
    frame = events("packed")
    dtype, inputs = frame["x"].dtype, [pl.col("x"), pl.col("id").max()]

    def by_group(result):
        return frame.lazy().group_by("id").agg(result).collect(engine="in-memory")

    with pytest.raises((pl.exceptions.PolarsError, pl.exceptions.PanicException)):
        by_group(pl.map_batches(inputs, lambda columns: columns[0], dtype, is_elementwise=True))
    ours = workarounds.map_rows(inputs, lambda columns: columns[0].ext.storage(), dtype)
    assert by_group(ours)["x"].dtype == pl.List(dtype)


def test_polars_calls_back_for_each_group_beside_an_aggregate():
    inputs, seen = [pl.col("n"), pl.col("n").max()], []
    mapped = workarounds.map_rows(inputs, recording(seen), pl.Int64())
    NUMBERS.group_by("group").agg(mapped).collect(engine="in-memory")
    assert len(seen) == 3
    assert workarounds.inputs_to_pack(inputs, [pl.Int64()] * 2) == [0, 1]


def test_polars_cannot_tell_an_aggregate_of_a_callback():
    mapped = pl.col("n").map_batches(abs, pl.Int64, is_elementwise=True)
    with pytest.raises(pl.exceptions.PolarsError):
        mapped.max().meta.is_scalar()
    assert [*map(workarounds.is_aggregate, [mapped.max() + 1, mapped])] == [True, False]


def test_polars_hands_a_scan_its_filters_as_one():
    given = []

    def frames(columns, predicate, *_):
        given.append(predicate)
        yield NUMBERS.collect()

    scan = pl.io.plugins.register_io_source(frames, schema=NUMBERS.collect_schema())
    scan.filter(pl.col("n") > 1).filter(pl.col("group") > 1).collect()
    parts = workarounds.conjuncts(*given)
    assert sorted(part.meta.root_names() for part in parts) == [["group"], ["n"]]


def test_polars_merges_no_equal_expressions_after_pipe_with_dtype():
    seen = []
    mapped = pl.map_batches(["n"], recording(seen), pl.Int64, is_elementwise=True)
    piped = pl.col("n").pipe_with_dtype(lambda *_: mapped)
    NUMBERS.select(a=piped + 1, b=piped + 2).collect(engine="in-memory")
    assert len(seen) == 2


@pytest.mark.parametrize(
    "collect",
    [
        lambda query: query.collect(engine="in-memory"),
        lambda query: query.collect(engine="streaming"),
        lambda query: query.collect_schema(),
        lambda query: query.sink_parquet(io.BytesIO()),
        lambda query: pl.collect_all([query]),
    ],
    ids=["in-memory", "streaming", "schema", "sink", "all"],
)
def test_the_stack_shows_which_query_is_being_planned(collect):
    plannings = []

    def noted(expr, dtype):
        plannings.append(workarounds.current_planning())
        is_same.append(workarounds.is_same_planning(plannings[0], plannings[-1]))
        return expr

    is_same, piped = [], pl.col("n").pipe_with_dtype(noted)
    queries = [NUMBERS.with_columns(a=piped).with_columns(b=piped) for _ in range(2)]
    for query in queries:
        collect(query)
    assert is_same == [True, True, False, False]
    assert workarounds.current_planning() is None


def test_the_stack_shows_a_thread_that_waits_in_polars():
    found, caller = [], threading.get_ident()

    def looks(column):
        found.append(workarounds.place_in_polars(caller))
        return column

    query = NUMBERS.select(pl.col("n").map_batches(looks, pl.Int64, is_elementwise=True))
    query.collect(engine="streaming")
    assert all(found)
    assert workarounds.place_in_polars(caller) is None


@pytest.mark.skipif(sys.platform == "win32", reason="It sends itself a signal.")
def test_polars_notices_ctrl_c_on_its_other_threads():
    code = f"""
        import os, time
        from arrowshape.engine.polars_workarounds import raise_if_interrupted
        def interrupted(column):
            os.kill(os.getpid(), {signal.SIGINT:d})
            try:
                for _ in range(500):
                    time.sleep(0.01)
                    raise_if_interrupted()
            except KeyboardInterrupt:
                print("noticed", flush=True)
            os._exit(0)
        mapped = pl.first().map_batches(interrupted, pl.Int64, is_elementwise=True)
        pl.LazyFrame({{"n": [1]}}).select(mapped).collect(engine="streaming")
    """
    assert run_python(code) == "noticed"


def test_polars_goes_on_with_a_query_that_was_left():
    code = """
        import os, time
        calls = []
        def slow(column):
            time.sleep(0.01)
            calls.append(0)
            return column
        def frames(*_):
            yield from [pl.DataFrame({"n": np.ones(500)})] * 400
        frame = pl.io.plugins.register_io_source(frames, schema={"n": pl.Float64})
        query = frame.lazy().select(pl.first().map_batches(slow, pl.Float64, is_elementwise=True))
        next(batches := iter(query.collect_batches(chunk_size=500)))
        before = len(calls)
        time.sleep(0.5)
        print(len(calls) > before, flush=True)
        os._exit(0)
    """
    assert start_python(code).communicate()[0].strip() == "True"


def test_polars_panics_in_a_left_join_of_chunks():
    frame = events("ours")
    with pytest.raises(pl.exceptions.PanicException):
        pl.DataFrame.join.__wrapped__(keys(frame), frame, on="id", how="left")


def test_the_guard_copies_no_tensors_and_leaves_other_frames_alone():
    frame = events("ours")
    assert address(workarounds.safe_to_join(frame)["x"]) == address(frame["x"])
    assert workarounds.safe_to_join(others := events("array")) is others

"""Stages: batches, turns, overlap, memory, row numbers, and how a job stops."""

import gc
import itertools
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowshape as ash
from arrowshape.support import batching, cpus
from arrowshape.verbs.image import decode
from tests.helpers import (
    ENGINES,
    file_of,
    is_a_trial,
    peak_megabytes,
    photo,
    photo_folder,
    run_python,
    select,
)

P = ash.Pipeline()
X = ash.col("x").tensor
CORNER = P.decode().resize(H=64, W=64, filter="nearest").cast("float32")
NUMBERS = np.arange(1.0, 6001)[:, None].repeat(2, 1)
needs_threads = pytest.mark.skipif(cpus.thread_limit() < 2, reason="needs two threads")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Numbering:
    """Gives each image of `photo_folder` its number, and notes the batches that are real."""

    def __init__(self, before=lambda calls: None):
        self.sizes, self.before = [], before

    def __call__(self, batch):
        if not is_a_trial():
            self.before(len(self.sizes))
            self.sizes.append(len(batch))
        return batch[:, 0, 0, 0] + 256 * batch[:, 0, 0, 1]


def scored(way, pipeline, folder="photos"):
    if way == "file":
        ash.transform_file(folder, "out.parquet", {"image": pipeline}, overwrite=True)
        return pl.read_parquet("out.parquet")["image"]
    files = ash.scan_images(folder)
    if way == "series":
        return pipeline(files.collect()["image"])
    return files.select(pl.col("image").pipe(pipeline)).collect()["image"]


WAYS = pytest.mark.parametrize("way", ["series", "query", "file"])


@WAYS
def test_batch_size_is_what_the_model_gets(way):
    photo_folder("photos", 1024, (8, 8))
    model = Numbering()
    result = scored(way, CORNER.predict(model, batch_size=256).sum())
    assert result.to_list() == list(range(1024))
    assert np.median(model.sizes) == 256 if cpus.thread_limit() <= 4 else max(model.sizes) == 256


@pytest.mark.parametrize("has_nulls", [False, True])
def test_each_model_gets_a_files_rows_in_their_order(has_nulls, monkeypatch):
    monkeypatch.setattr(batching, "HEAVY_BYTES", 1 << 12)  # So that the file is many tables.
    is_kept = ~(has_nulls & (NUMBERS[:, 0] // 1000 == 2))
    column = pl.when(pl.Series(is_kept)).then(pl.Series(NUMBERS))
    pl.select(x=column, y=column).write_parquet("a.parquet", row_group_size=100)
    seen = {name: [] for name in "abc"}

    def noting(name):
        def model(batch):
            seen[name].extend(batch[:, 0].tolist())
            time.sleep(0.0002)
            return batch

        return P.predict(model, batch_size=16, returns=ash.TensorSpec("float64", (2,)))

    pipelines = {"x": noting("a").flip(0).then(noting("b")), "y": noting("c")}
    ash.transform_file("a.parquet", "b.parquet", pipelines)
    assert seen == dict.fromkeys("abc", NUMBERS[is_kept, 0].tolist())


def test_small_row_groups_share_a_batch_among_sixteen_threads():
    pq.write_table(pa.table({"x": ash.from_numpy(NUMBERS)}), "a.parquet", row_group_size=32)
    code = """
        import time
        sizes = []
        def model(batch):
            sizes.append(len(batch))
            time.sleep(0.03)
            return batch
        x = ash.col("x").tensor.predict(model, batch_size=256).tensor.max()
        result = pl.scan_parquet("a.parquet").select(x).collect()
        assert result["x"].to_list() == list(range(1, 6001))
        print(max(sizes))
    """
    assert run_python(code, POLARS_MAX_THREADS=16) == "256"


def test_rows_that_decoding_nulls_are_not_fed():
    photo_folder("photos", 100)
    for position in (0, 17, 18, 99):
        Path(f"photos/{position:05}.png").write_bytes(b"no image")
    model = Numbering()
    pipeline = P.decode(on_error="null").retype((32, 32, 3)).cast("int32")
    result = scored("series", pipeline.predict(model, batch_size=16).sum())
    assert result.to_list() == [
        None if position in (0, 17, 18, 99) else position for position in range(100)
    ]
    assert sum(model.sizes) == 96


def test_a_matrix_after_the_model_does_not_change_its_batches():
    photo_folder("photos", 400, (8, 8))
    alone, followed = Numbering(), Numbering()
    scored("series", CORNER.predict(alone))
    scored("series", CORNER.predict(followed).dot(np.ones((1, 3), "f4")))
    assert followed.sizes == alone.sizes == [170, 170, 60]


@needs_threads
@WAYS
def test_the_next_batch_is_decoded_while_the_model_runs(way, monkeypatch):
    photo_folder("photos", 256)
    decoded, changed, real = [], threading.Condition(), decode.Decoder.run

    def watched(self, parts, out):
        with changed:
            decoded.extend(range(len(parts[0])))
            changed.notify_all()
        return real(self, parts, out)

    def wait_for_more(calls):
        with changed:
            assert changed.wait_for(lambda: calls or len(decoded) > 32, timeout=30)

    monkeypatch.setattr(decode.Decoder, "run", watched)
    result = scored(way, CORNER.predict(Numbering(wait_for_more), batch_size=32).sum())
    assert result.to_list() == list(range(256))


class Crowd:
    """Counts the calls that are under way at once."""

    def __init__(self):
        self.inside, self.most = [], 0

    def __call__(self, batch):
        self.inside.append(None)
        self.most = max(self.most, len(self.inside))
        time.sleep(0.002)
        self.inside.pop()
        return batch


@pytest.mark.parametrize("engine", ENGINES)
def test_a_function_is_called_once_at_a_time_whatever_the_query(engine):
    model, frame = Crowd(), pl.DataFrame({"x": NUMBERS})

    def query(scale):
        chain = X.normalize(scale=scale, value_type="f64").tensor.predict(model, batch_size=500)
        return np.array_equal(ash.to_numpy(select(frame, chain, engine)["x"]), NUMBERS * scale)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(query, range(1, 5)))
    assert model.most == 1


def test_concurrency_is_reached_and_kept_to():
    together, crowd, calls = threading.Barrier(3, timeout=30), Crowd(), itertools.count()

    def model(batch):
        if not is_a_trial() and next(calls) < 3:
            together.wait()
        return crowd(batch)

    assert np.array_equal(ash.predict(NUMBERS, model, batch_size=500, concurrency=3), NUMBERS)
    ash.predict(NUMBERS, crowd, batch_size=100, concurrency=3)
    assert crowd.most <= 3


def test_a_pause_of_the_process_lets_no_call_pass_another(monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count(0, 60).__next__)
    monkeypatch.setattr("arrowshape.engine.call_locks.time", clock)
    crowd = Crowd()
    scoring = ash.Pipeline().predict(crowd, batch_size=500)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(scoring, [NUMBERS] * 4))
    assert all(np.array_equal(result, NUMBERS) for result in results)
    assert crowd.most == 1


def test_a_model_runs_on_its_callers_thread_and_may_score_with_itself():
    class Model:
        def inner(self, batch):
            assert threading.current_thread() is threading.main_thread()
            return batch + 1

        def outer(self, batch):
            return ash.predict(batch, self.inner)

    assert np.array_equal(ash.predict(NUMBERS, Model().outer), NUMBERS + 1)


@pytest.mark.parametrize("engine", ENGINES)
def test_two_models_and_a_second_column_keep_their_rows(engine):
    weights = [None if position % 7 == 0 else [position + 0.0, 1.0] for position in range(6000)]
    frame = pl.DataFrame({"x": NUMBERS, "w": weights})
    chain = X.predict(np.negative, batch_size=70).tensor.flip(0).tensor.predict(np.square)
    expected = [weight and (position + 1) ** 3 for position, weight in enumerate(weights)]
    assert select(frame, chain.tensor.dot("w"), engine)["x"].to_list() == expected


def test_explain_shows_the_stages():
    pipeline = CORNER.predict(Numbering(), batch_size=256, concurrency=2).softmax().top_k(1)
    assert pipeline.explain(pl.Binary).splitlines()[-3:] == [
        "stage 1, on all threads: decode and compute, an image at a time; copy",
        "stage 2, the model: up to 256 rows a call, 2 calls at once",
        "stage 3, on all threads: compute; ranking",
    ]


@pytest.mark.parametrize(
    "work",
    [
        "P.resize(H=224, W=224, filter='nearest').max()(tiny)",
        "P.resize(shortest=224, filter='nearest').max()(tiny)",
        "P.pad(H=6000).predict(lambda batch: batch[:, 0, 0])(tiny)",
        "P.resize(shortest=224, filter='nearest').encode('jpeg')(tiny[6000:])",
        "P.decode().resize(shortest=224, filter='nearest').max()(files)",
        "P.decode().resize(shortest=224).predict(lambda batch: batch[:, 0, 0])(files)",
    ],
)
def test_enlarging_ragged_rows_stays_bounded(work):
    code = f"""
        P = ash.Pipeline()
        rows = [np.ones((8, 8, 3), "u1")] * 9999 + [np.ones((9, 9, 3), "u1")]
        tiny = ash.from_numpy(rows, dims="HWC")
        files = pa.repeat(P.encode()(tiny[:1])[0], 5000)
        {work}
    """
    assert peak_megabytes(code, POLARS_MAX_THREADS=2) < 250


def test_padding_a_ragged_row_past_the_limit_is_refused():
    rows = ash.from_numpy([np.ones((1, 2), "u1"), np.ones((2, 70_000), "u1")], dims="HW")
    with pytest.raises(ash.TensorError, match="Row 1 would be 1048576x70000"):
        P.pad(H=2**20)(rows)


@pytest.mark.parametrize("way", ["array", "method", "query"])
def test_a_model_that_was_dropped_is_freed(way):
    model = Crowd()
    watched = weakref.ref(model)
    if way == "query":
        pl.LazyFrame({"x": NUMBERS}).select(X.predict(model)).collect()
    else:
        ash.predict(NUMBERS, model.__call__ if way == "method" else model)
    del model
    gc.collect()
    assert watched() is None


def test_a_reader_keeps_its_model_alive():
    reader = P.predict(Crowd()).transform(pa.table({"x": ash.from_numpy(NUMBERS)}).to_reader(), "x")
    gc.collect()
    assert np.array_equal(ash.to_numpy(reader.read_all()["x"]), NUMBERS)


def test_new_centroids_each_round_do_not_pile_up():
    code = """
        points = pl.Series(np.ones((4, 512), "f4"))
        for round in range(1, 50):
            points.tensor.dot(np.full((512, 2048), round, "f4")).tensor.argmax()
    """
    assert peak_megabytes(code) < 150


def test_a_function_is_tried_once_until_it_is_fitted_again():
    class Classifier:
        classes, trials = 2, 0

        def probabilities(self, batch):
            self.trials += is_a_trial()
            return np.zeros((len(batch), self.classes))

    model, frame = Classifier(), pl.DataFrame({"x": NUMBERS})
    kept = P.predict(model.probabilities)
    assert kept(NUMBERS).shape == (6000, 2)
    trials = model.trials
    ash.predict(NUMBERS, model.probabilities)
    assert model.trials == trials
    for classes, run in enumerate(
        [
            lambda: kept(frame["x"]),
            lambda: ash.predict(frame["x"], model.probabilities),
            lambda: frame.select(pl.col("x").pipe(kept))["x"],
            lambda: kept.transform(frame.to_arrow(), "x")["x"],
            lambda: kept.transform(frame.to_arrow().to_reader(), "x").read_all()["x"],
        ],
        start=3,
    ):
        model.classes = classes
        assert ash.spec_of(run()).shape == (classes,)


@pytest.mark.parametrize(
    ("pipeline", "good", "bad"),
    [
        (P.retype(2), [1, 2], [1]),
        (P.retype((1, 2)), [[1, 2]], [[1]]),
        (P.retype((None, 2)), [[1, 2], [3, 4]], [[1, 2], [3]]),
        (P.retype(2), b"ab", b"a"),
        (P.retype(2).cast("uint8"), [1, 2], [1, 300]),
        (P.retype([None]).cast("uint8"), [1, 2], [300]),
        (P.retype(2).to_packed(), [1, 2], [1, None]),
        (P.retype(2).flip(0).predict(np.negative, batch_size=2), [1, 2], [1, None]),
        (P.retype([None]).take(1), [1, 2], [1]),
        (P.decode(), file_of(photo()), b"no image"),
    ],
)
def test_an_error_counts_rows_from_the_start_of_the_column_or_file(pipeline, good, bad):
    column = pa.chunked_array([[good] * 5, [None, good, bad, good]])
    with pytest.raises(ash.TensorError, match=r"^Row 7 "):
        pipeline(column)
    pq.write_table(
        pa.table({"x": column}),
        "a.parquet",
        row_group_size=2,
        sorting_columns=[pq.SortingColumn(0)],
    )
    with pytest.raises(ash.TensorError, match=r"a.parquet: Column 'x': Row 7 (?!of)"):
        ash.transform_file("a.parquet", "b.parquet", {"x": pipeline})


@WAYS
@pytest.mark.parametrize("contents", [b"", b"no image, though it is long enough"])
def test_an_error_names_the_file_of_its_row_and_no_other(way, contents):
    photo_folder("photos", 300)
    Path("photos/00270.png").write_bytes(contents)
    with pytest.raises(ash.TensorError, match=r"00270.png'\) cannot be decoded") as caught:
        scored(way, CORNER.predict(Numbering()))
    assert ("of this batch" if way == "query" else "Row 270 (") in str(caught.value)
    scanned = ash.scan_images("photos").collect()
    with pytest.raises(ash.TensorError, match="Row 0 .[0-9]+ bytes"):
        pl.Series([scanned["image"][270]]).tensor.decode()


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("arrowshape")]


@WAYS
@pytest.mark.parametrize("concurrency", [1, 2])
def test_an_error_in_the_model_stops_every_stage(way, concurrency):
    photo_folder("photos", 640, (8, 8))

    def fail_once(calls):
        time.sleep(0.005)
        if calls >= 2 and not failed:
            failed.append(None)
            raise ZeroDivisionError("on the third batch")

    model, failed = Numbering(fail_once), []
    with pytest.raises(ash.TensorError, match="on the third batch"):
        scored(way, CORNER.predict(model, batch_size=16, concurrency=concurrency))
    for thread in our_threads():
        thread.join(30)
    assert len(model.sizes) < 12
    assert not our_threads()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
@pytest.mark.parametrize(
    "job",
    [
        "pl.LazyFrame({'x': rows}).select(pl.col('x').pipe(scoring)).collect()",
        "pl.LazyFrame({'x': rows}).select(pl.col('x').pipe(scoring)).collect(engine='in-memory')",
        "scoring(rows)",
        "ash.transform_file('a.npy', 'b.parquet', {'x': scoring})",
    ],
)
def test_ctrl_c_ends_a_job_within_a_few_batches(job):
    code = f"""
        import os, signal, time
        calls = []
        def model(batch):
            calls.extend([1] * bool(len(batch) > 3))
            if len(calls) == 3:
                os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.05)
            return batch
        rows, scoring = np.ones((6400, 2)), ash.Pipeline().flip(0).predict(model, batch_size=32)
        np.save("a.npy", rows)
        try:
            try:
                {job}
            finally:
                time.sleep(0.3)  # After Polars' own KeyboardInterrupt, Python raises another.
        except KeyboardInterrupt:
            time.sleep(0.3)
            print(len(calls))
    """
    assert int(run_python(code)) <= 5


def test_a_second_column_of_another_length_is_an_error():
    with pytest.raises((ash.TensorError, pl.exceptions.ShapeError)):
        pl.DataFrame({"x": np.ones((6, 4))}).select(X.dot(pl.Series(np.eye(4)[:3])))


def test_scanned_images_are_counted_when_no_column_is_used():
    assert (
        len(ash.scan_images(photo_folder("photos", 3)).with_row_index().select("index").collect())
        == 3
    )


@needs_threads
def test_files_run_side_by_side_and_those_before_a_bad_one_are_finished():
    Path("in").mkdir()
    for position in range(6):
        pl.DataFrame({"x": [[1.0 + position, 1.0]] if position != 3 else [[1.0]]}).write_parquet(
            f"in/{position}.parquet"
        )
    together = threading.Barrier(2, timeout=30)

    def model(batch):
        if batch[0, 0] in (1, 2):
            together.wait()
        return batch

    with pytest.raises(ash.TensorError, match="3.parquet.*Row 0"):
        ash.transform_file("in", "out", {"x": P.retype(2).predict(model, concurrency=2)})
    assert pl.read_parquet([f"out/{position}.parquet" for position in range(3)])["x"].to_list() == [
        [1, 1],
        [2, 1],
        [3, 1],
    ]

"""Threads, processes and the lifetime of buffers."""

import gc
import multiprocessing
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import arrowshape as ash
from tests.helpers import images, pixels, run_python

TO_CHW = ash.Pipeline().permute([2, 0, 1])


def test_many_threads_share_one_pipeline(kernels):
    def agrees(seed):
        values = pixels(8 + seed % 5, (224, 224, 3), seed=seed)
        column = pl.Series(images(values)) if seed % 2 else images(values)
        return np.array_equal(ash.to_numpy(TO_CHW(column)), values.transpose(0, 3, 1, 2))

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(agrees, range(64)))


@pytest.mark.parametrize(
    "method",
    [
        start_method
        for start_method in ("fork", "spawn")
        if start_method in multiprocessing.get_all_start_methods()
    ],
)
def test_worker_processes_after_the_parent_has_used_its_threads(method):
    code = """
        import multiprocessing
        pipeline = ash.Pipeline().permute([2, 0, 1])
        values = np.random.default_rng(0).integers(0, 256, (32, 224, 224, 3), "uint8")
        pl.DataFrame({"t": ash.from_numpy(values)}).select(pl.col("t").pipe(pipeline))
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            columns = [values, ash.from_numpy(values), pl.Series(ash.from_numpy(values))]
            if sys.argv[1] == "fork":
                columns.pop()  # Polars itself is not safe after a fork.
            first, *others = pool.map_async(pipeline, columns).get(120)
        for result in (first, *map(ash.to_numpy, others)):
            assert np.array_equal(result, values.transpose(0, 3, 1, 2))
        print("same")
    """
    assert run_python(code, method, ARROWSHAPE_KERNELS="compiled") == "same"


def test_a_fork_waits_for_a_compilation_in_another_thread():
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    code = """
        import multiprocessing, threading, time
        values = np.arange(600, dtype="uint16").reshape(1, 20, 30)
        threading.Thread(target=ash.Pipeline().flip(1), args=(values,)).start()
        while "llvmlite" not in sys.modules:
            time.sleep(0.01)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(ash.Pipeline().permute([1, 0]), [values]).get(30)[0, 0, 1])
    """
    assert run_python(code, ARROWSHAPE_KERNELS="compiled") == "30"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forks_among_kernels_that_start_and_finish_leave_no_lock_held():
    code = """
        import multiprocessing, signal, threading, time
        from arrowshape.kernels import compiling
        signal.alarm(120)  # The parent can hang too, in the fork itself.
        sys.setswitchinterval(1e-6)

        def emit(code, number):
            return code.index(number)

        def load():
            for number in range(60):
                compiling.compiled(emit, number)

        loaders = [threading.Thread(target=load) for _ in range(4)]
        for loader in loaders:
            loader.start()
        while any(loader.is_alive() for loader in loaders):
            fork = multiprocessing.get_context("fork")
            child = fork.Process(target=compiling.compiled, args=(emit, -8), daemon=True)
            child.start()
            child.join(30)
            assert child.exitcode == 0
        print("ended")
    """
    assert run_python(code, ARROWSHAPE_KERNELS="compiled") == "ended"


def test_ten_thousand_batches_leave_nothing_behind(kernels):
    series = pl.Series(images())
    for rows in range(1, 6):
        TO_CHW(series[:rows])
    gc.collect()
    allocated, objects = pa.total_allocated_bytes(), len(gc.get_objects())
    for batch in range(10_000):
        TO_CHW(series[: 1 + batch % 5])
    gc.collect()
    assert pa.total_allocated_bytes() <= allocated
    assert len(gc.get_objects()) < objects + 5000


def test_a_series_is_freed_without_the_garbage_collector():
    series = pl.Series(images())
    series.tensor.flatten()
    watcher = weakref.ref(series)
    del series
    assert watcher() is None


@pytest.mark.parametrize("pipeline", [ash.Pipeline().flatten(), ash.Pipeline().flip(0)], ids=repr)
def test_results_outlive_their_inputs(pipeline):
    expected = pipeline(pixels(50, (224, 224, 3))).copy()
    view = pipeline(pl.Series(images(pixels(50, (224, 224, 3))))).tensor.to_numpy()
    gc.collect()
    for _ in range(4):
        pipeline(np.full((50, 224, 224, 3), 255, "uint8"))
    np.testing.assert_array_equal(view, expected)

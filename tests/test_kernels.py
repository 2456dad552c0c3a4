"""The compiled path: its values, its conversions, and when and whence it is loaded."""

import shutil
import tracemalloc

import numpy as np
import polars as pl
import pytest

import arrowshape as ash
from arrowshape.kernels.copy.nest import Loop, Nest
from arrowshape.kernels.copy.schedule import schedule
from tests.helpers import NUMBER_TYPES, ROOT, output_of, pixels, run_python, start_python

P = ash.Pipeline()
LARGE_JOB = """
    values = np.random.default_rng(0).integers(0, 256, (128, 224, 224, 3), "uint8")
    for order in eval(sys.argv[1]):
        result = ash.Pipeline().permute(order)(values)
        assert np.array_equal(result, values.transpose(0, *np.add(order, 1)))
    print("numba" in sys.modules)
"""


@pytest.mark.parametrize(
    ("dtype", "shape", "order"),
    [
        ("uint8", (9, 223, 225, 3), (2, 0, 1)),
        ("uint8", (9, 3, 223, 225), (1, 2, 0)),
        ("uint8", (9, 223, 225, 3), (1, 0, 2)),
        ("uint8", (1, 1501, 1499), (1, 0)),
        ("uint16", (7, 61, 59, 13), (2, 0, 1)),
        ("float32", (999, 28, 27), (1, 0)),
        ("float64", (3, 5, 65, 31, 29), (2, 0, 3, 1)),
        ("uint8", (100_001, 2, 3), (1, 0)),
    ],
)
def test_permutes_across_blocks_and_threads(kernels, dtype, shape, order):
    # Random bits include NaNs of every payload, which a move must not disturb.
    count = np.prod(shape) * np.dtype(dtype).itemsize
    values = np.random.default_rng(0).integers(0, 256, count, "uint8").view(dtype).reshape(shape)
    assert P.permute(order)(values).tobytes() == values.transpose(0, *np.add(order, 1)).tobytes()


@pytest.mark.parametrize(("is_small", "width"), [(True, 431), (False, 433)])
def test_long_transposes_with_either_size_of_cache(monkeypatch, is_small, width):
    monkeypatch.setenv("ARROWSHAPE_KERNELS", "numba")
    monkeypatch.setattr("arrowshape.kernels.copy.schedule.has_small_cache", lambda: is_small)
    values = pixels(5, (513, width))
    assert np.array_equal(P.permute((1, 0))(values), values.transpose(0, 2, 1))
    nest = Nest(values.dtype, values.dtype, 513 * width, (Loop(width, 1), Loop(513, width)))
    assert schedule(nest, 5).tables.sweeps.any() == is_small


@pytest.mark.parametrize(
    ("shape", "axis"), [((700, 5), 1), ((5, 7000), 0), ((9, 3001), 1), ((31, 70, 9), 1)]
)
def test_uneven_picks_with_constants(kernels, shape, axis):
    values, count = pixels(9, shape), shape[axis]
    order, mean = (
        np.random.default_rng(0).integers(0, count, count + 1),
        np.arange(count, dtype="float32"),
    )
    dims = ["C" if each == axis else f"x{each}" for each in range(len(shape))]
    result = P.retype(dims=dims).normalize(mean=mean).reorder_channels(order)(values)
    expected = values - mean.reshape([-1 if name == "C" else 1 for name in dims])
    np.testing.assert_array_equal(result, expected.take(order, axis + 1))


@pytest.mark.parametrize("shape", [(3, 100, 70), (3, 2000, 701)])
def test_stages_through_scratch_space(kernels, shape):
    values = pixels(10_000_000 // np.prod(shape), shape)
    expected = np.moveaxis(np.moveaxis(values, 1, -1).reshape(len(values), -1, 4), -1, 1)
    np.testing.assert_array_equal(P.reshape((4, -1), mode="channel_last")(values), expected)


@pytest.mark.parametrize("width", [224, 216])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_outputs_large_enough_to_bypass_the_cache(width, dtype):
    # At 216 the crop's runs are not whole cache lines, and a streaming store would fault.
    values = pixels(240, (225, 230, 3))
    result = P.retype(dims="HWC").crop(W=(1, width + 1)).permute("CHW").cast(dtype)(values)
    assert np.array_equal(result, values[:, :, 1 : width + 1].transpose(0, 3, 1, 2))
    assert np.array_equal(P.flip(2)(values[:, :224, :width]), values[:, :224, :width, ::-1])


def edge_values(dtype):
    powers = [
        sign * 2**bits + step
        for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ]
    if dtype == "bool":
        return np.array([False, True])
    if "int" in dtype:
        return np.array(
            [n for n in powers if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max], dtype
        )
    with np.errstate(over="ignore"):
        floats = np.array(
            [*map(float, powers), 255.9, np.nan, np.inf, 1 + 2**-11 + 2**-40, 1e-7]
        ).astype(dtype)
    return np.concatenate([floats, np.nextafter(floats, np.dtype(dtype).type(0))])


CASTS = [("float32", each) for each in NUMBER_TYPES] + [
    *(("float64", each) for each in ("float16", "int64", "uint64")),
    *(("int64", each) for each in ("float16", "float32", "uint64", "int8", "bool")),
    *(
        ("uint64", "float32"),
        ("uint8", "int8"),
        ("int8", "uint64"),
        ("float16", "int32"),
        ("float16", "float64"),
        ("bool", "float16"),
    ),
]


@pytest.mark.parametrize(("source", "target"), CASTS)
def test_casts_agree_with_polars_at_the_edges(kernels, source, target):
    values, polars_type = edge_values(source), pl.Series(np.zeros(0, target)).dtype
    fits = pl.Series(values).cast(polars_type, strict=False).is_not_null().to_numpy()
    kept = np.resize(values[fits], (1, 128))
    with np.errstate(over="ignore"):
        assert P.cast(target)(kept).tobytes() == kept.astype(target).tobytes()
    for misfit in values[~fits]:
        kept[0, 77] = misfit
        with pytest.raises(ash.TensorError, match="Cannot cast"):
            P.cast(target)(kept)


def test_a_stage_that_leaves_its_row_is_refused():
    byte = np.dtype("uint8")
    for loops, start in [((Loop(7, 1),), 0), ((Loop(3, -1),), 1), ((Loop(3, (0, 9, 1)),), 0)]:
        with pytest.raises(IndexError):
            Nest(byte, byte, 6, loops, start)


def test_the_bounds_check_sees_vector_loads(tmp_path):
    code = """
        from arrowshape.kernels.copy import compiled
        from arrowshape.kernels.copy import schedule
        from arrowshape.kernels.copy import nest
        byte = np.dtype("uint8")
        flip = nest.Nest(byte, byte, 64, (nest.Loop(64, -1),), 63)
        shuffle, blocks, tables, _ = schedule.schedule(flip, 64)
        kernel = compiled.build(compiled.Recipe(shuffle, byte, byte, ()))
        try:
            kernel(np.zeros(4095, byte), np.zeros(4096, byte), *tables, False, 0, blocks)
        except IndexError:
            print("caught")
    """
    assert run_python(code, NUMBA_BOUNDSCHECK=1, NUMBA_CACHE_DIR=tmp_path) == "caught"


def test_processes_fill_an_empty_cache_together_and_a_later_one_reuses_it(tmp_path):
    orders = [(2, 0, 1), (1, 0, 2)]
    racing = [
        start_python(LARGE_JOB, each, NUMBA_CACHE_DIR=tmp_path)
        for each in (orders, orders[::-1], orders)
    ]
    assert [output_of(process) for process in racing] == ["True"] * 3
    log = run_python(LARGE_JOB, orders, NUMBA_CACHE_DIR=tmp_path, NUMBA_DEBUG_CACHE=1)
    assert (log.count("data loaded"), log.count("data saved")) == (2, 0)

    cut, zeroed = sorted(tmp_path.rglob("*.nbc"))
    cut.write_bytes(cut.read_bytes()[:900])
    with zeroed.open("r+b") as file:
        file.seek(512)
        file.write(bytes(512))
    for loaded_and_saved in [(0, 2), (2, 0)]:
        log = run_python(LARGE_JOB, orders, NUMBA_CACHE_DIR=tmp_path, NUMBA_DEBUG_CACHE=1)
        assert (log.count("data loaded"), log.count("data saved")) == loaded_and_saved


def test_ctrl_c_during_the_first_large_call_breaks_no_later_one():
    code = """
        import signal
        class Interrupter:
            def find_spec(self, name, *_):
                if name == "numba.core.types":
                    signal.raise_signal(signal.SIGINT)
        sys.meta_path.insert(0, Interrupter())
        values = np.arange(6000).reshape(1, 20, 300)
        try:
            ash.Pipeline().flip(1)(values)
        except KeyboardInterrupt:
            print(ash.Pipeline().flip(1)(values)[0, 0, 0])
    """
    assert run_python(code, ARROWSHAPE_KERNELS="numba") == "299"


def test_after_one_call_no_batch_size_compiles():
    code = """
        from arrowshape.kernels.copy import compiled
        turn = ash.Pipeline().permute([1, 0])
        for rows in [*range(1, 65), 3_000_000]:
            values = np.arange(rows * 15).astype("uint8").reshape(rows, 3, 5)
            assert np.array_equal(turn(values), values.swapaxes(1, 2))
        print(compiled.build.cache_info().misses)
    """
    assert run_python(code, ARROWSHAPE_KERNELS="numba") == "1"


def test_stages_share_their_scratch_space(monkeypatch):
    monkeypatch.setenv("ARROWSHAPE_KERNELS", "numpy")
    values, pipeline = pixels(100, (100, 70)), P
    for _ in range(30):
        pipeline = pipeline.permute([1, 0]).retype((100, 70))
    tracemalloc.start()
    result = pipeline(values)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * values.nbytes
    for _ in range(30):
        values = values.swapaxes(1, 2).reshape(values.shape)
    np.testing.assert_array_equal(result, values)


def test_an_install_with_nowhere_to_cache_still_compiles(tmp_path):
    # Files in place of folders stop root too, as permissions would not.
    shutil.copytree(
        ROOT / "arrowshape", tmp_path / "arrowshape", ignore=shutil.ignore_patterns("__pycache__")
    )
    blocker = tmp_path / "arrowshape" / "kernels" / "copy" / "__pycache__"
    blocker.touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocker / "none")
    assert run_python(LARGE_JOB, [(2, 0, 1)], PYTHONPATH=tmp_path, **nowhere) == "True"
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_stream_of_modest_batches_reaches_the_compiled_path():
    code = """
        for batch in range(12):
            ash.Pipeline().permute([2, 0, 1])(np.zeros((12, 224, 224, 3), "uint8"))
            print(int("numba" in sys.modules), end="")
    """
    assert run_python(code) == "000000000111"


def test_an_unknown_kernel_choice_is_refused(monkeypatch):
    monkeypatch.setenv("ARROWSHAPE_KERNELS", "fast")
    with pytest.raises(ash.TensorError, match="auto, numba or numpy"):
        P.flip(0)(pixels())

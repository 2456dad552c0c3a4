"""The compiled path: its values, its conversions, and when it is compiled."""

import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import arrowshape as ash
from arrowshape.kernels.compiling import compiled
from arrowshape.kernels.copy.nest import Loop, Nest
from arrowshape.kernels.copy.schedule import schedule
from tests.helpers import NUMBER_TYPES, pixels, run_python, start_python

P = ash.Pipeline()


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
    monkeypatch.setenv("ARROWSHAPE_KERNELS", "compiled")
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
    dims = ["C" if position == axis else f"x{position}" for position in range(len(shape))]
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


CASTS = [("float32", kind) for kind in NUMBER_TYPES] + [
    *(("float64", target_type) for target_type in ("float16", "int64", "uint64")),
    *(("int64", target_type) for target_type in ("float16", "float32", "uint64", "int8", "bool")),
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


@pytest.mark.parametrize("position", [-1, 16])
def test_a_kernel_that_reads_one_byte_too_far_is_caught(position):
    code = """
        import pytest
        from arrowshape.kernels.compiling import compiled
        from tests.kernels.guard_pages import guard_kernels
        guard_kernels(pytest.MonkeyPatch())
        kernel = compiled(lambda code: code.read_index(*code.arguments(2), np.dtype("uint8")))
        values = np.arange(16, dtype="uint8")
        print(kernel(values, 0), kernel(values, 15), flush=True)
        print(kernel(values, int(sys.argv[1])))
    """
    process = start_python(code, position)
    assert process.communicate()[0].splitlines()[:1] == ["0 15"]
    assert process.returncode


def test_ctrl_c_during_the_first_large_call_breaks_no_later_one():
    code = """
        import signal
        class Interrupter:
            def find_spec(self, name, *_):
                if name == "llvmlite.binding.targets" and sys.meta_path.pop(0):
                    signal.raise_signal(signal.SIGINT)
        sys.meta_path.insert(0, Interrupter())
        values = np.arange(6000).reshape(1, 20, 300)
        try:
            ash.Pipeline().flip(1)(values)
        except KeyboardInterrupt:
            print(ash.Pipeline().flip(1)(values)[0, 0, 0])
    """
    assert run_python(code, ARROWSHAPE_KERNELS="compiled") == "299"


def test_after_one_call_only_an_output_that_bypasses_the_cache_compiles():
    code = """
        from arrowshape.kernels import compiling
        turn = ash.Pipeline().permute([1, 0])
        for rows in [*range(1, 65), 2_000_000]:
            values = np.arange(rows * 15).astype("uint8").reshape(rows, 3, 5)
            assert np.array_equal(turn(values), values.swapaxes(1, 2))
        print(len(compiling._kernels._values))
    """
    assert run_python(code, ARROWSHAPE_KERNELS="compiled") == "1"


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


def test_threads_that_need_one_kernel_compile_it_once():
    emitted = []

    def emit(code):
        emitted.append(time.sleep(0.05))
        return code.index(7)

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda _: compiled(emit)(), range(4))] == [7] * 4
    assert len(emitted) == 1


def test_a_stream_of_modest_batches_reaches_the_compiled_path():
    code = """
        for batch in range(12):
            ash.Pipeline().permute([2, 0, 1])(np.zeros((140, 224, 224, 3), "uint8"))
            print(int("llvmlite" in sys.modules), end="")
    """
    assert run_python(code) == "000000000111"


@pytest.mark.parametrize(
    ("choice", "compiles"), [("", False), ("auto", False), ("numpy", False), ("any word", True)]
)
def test_the_choice_of_kernels(choice, compiles):
    code = """
        ash.Pipeline().flip(0)(np.zeros((99, 64), "uint8"))
        print("llvmlite" in sys.modules)
    """
    assert run_python(code, ARROWSHAPE_KERNELS=choice) == str(compiles)

"""`device`, half precision and autocast. The CUDA tests are skipped where there is no GPU."""

import gc
import threading
import time
import weakref

import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch
from torch import nn

import arrowshape as ash
from arrowshape.cli import main
from arrowshape.models.runtimes import torch_forms
from arrowshape.models.runtimes.pytorch import TorchModule
from tests.helpers import ENGINES, select
from tests.integration.graphs import negation, parsed

ROWS = np.random.default_rng(0).normal(size=(5000, 4)).astype("f4")
FRAME = pl.DataFrame({"x": ROWS})
X = ash.col("x").tensor
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
ONNX_HAS_CUDA = "CUDAExecutionProvider" in onnxruntime.get_available_providers()


@pytest.fixture
def linear():
    torch.manual_seed(0)
    return nn.Linear(4, 3).eval()


def by_hand(module):
    weights = module.weight
    return (
        module(torch.from_numpy(ROWS).to(weights.device, weights.dtype)).float().numpy(force=True)
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_modules_of_half_precision(linear, dtype):
    linear.to(dtype)
    np.testing.assert_allclose(ash.predict(ROWS, linear, device="cpu"), by_hand(linear), atol=0.02)


@pytest.mark.parametrize("way", [*ENGINES, "concurrent", "file"])
def test_autocast_reaches_the_model_and_ends_with_its_block(linear, way, tmp_path):
    def scored():
        if way == "concurrent":
            return ash.predict(ROWS, linear, batch_size=100, concurrency=3)
        if way == "file":
            np.save(tmp_path / "a.npy", ROWS)
            job = {"x": ash.Pipeline().predict(linear)}
            ash.transform_file(tmp_path / "a.npy", tmp_path / "b.parquet", job, overwrite=True)
            return ash.to_numpy(pl.read_parquet(tmp_path / "b.parquet")["x"])
        return ash.to_numpy(select(FRAME, X.predict(linear), way)["x"])

    with torch.autocast("cpu", torch.float16):
        inside, expected = scored(), by_hand(linear)
    assert inside.dtype == np.float16
    np.testing.assert_allclose(inside, expected, atol=0.01)
    np.testing.assert_allclose(scored(), by_hand(linear), atol=1e-6, strict=True)


def test_a_function_has_its_callers_gradient_mode(linear):
    with torch.no_grad():
        scored = select(
            FRAME, X.predict(lambda x: linear(torch.from_numpy(x)).numpy()), "streaming"
        )
    np.testing.assert_allclose(ash.to_numpy(scored["x"]), by_hand(linear), atol=1e-6)


@pytest.mark.parametrize("kind", ["module", "session"])
def test_a_model_that_was_dropped_is_freed(kind, tmp_path):
    path = negation(tmp_path / "m.onnx", ["N", 4])
    model = nn.Linear(4, 3).eval() if kind == "module" else onnxruntime.InferenceSession(path)
    watched = weakref.ref(model)
    FRAME.lazy().select(X.predict(model)).collect()
    del model
    gc.collect()
    assert watched() is None


def test_a_device_that_is_not_there_is_an_error(linear, tmp_path, capsys):
    path = negation(tmp_path / "m.onnx", ["N", 4])
    for model in (
        linear,
        path,
        onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]),
    ):
        with pytest.raises(ash.TensorError, match="cuda:99|does not load"):
            ash.predict(ROWS, model, device="cuda:99")
    assert np.array_equal(ash.predict(ROWS, path, device=torch.device("cpu")), -ROWS)
    FRAME.write_parquet(tmp_path / "a.parquet")
    line = [
        "apply",
        f"{tmp_path}/a.parquet",
        f"{tmp_path}/b.parquet",
        "--column",
        "x",
        "--model",
        str(path),
    ]
    assert main([*line, "--device", "cuda:99"]) == 1
    assert "cuda:99" in capsys.readouterr().err or ONNX_HAS_CUDA
    assert main([*line, "--device", "cpu"]) == 0


@needs_cuda
@pytest.mark.parametrize("engine", ENGINES)
def test_cuda_gives_each_row_its_own_result(linear, engine):
    scored = select(FRAME, X.predict(linear.cuda().half(), batch_size=64), engine)
    np.testing.assert_allclose(ash.to_numpy(scored["x"]), by_hand(linear), atol=0.01)


@needs_cuda
def test_cuda_gets_a_copy_that_follows_the_module(linear):
    scoring = ash.Pipeline().predict(linear, device="cuda")
    for _ in range(2):
        np.testing.assert_allclose(scoring(ROWS), by_hand(linear), atol=1e-3)
        assert not linear.weight.is_cuda
        linear.load_state_dict(nn.Linear(4, 3).state_dict())


@pytest.mark.skipif(not ONNX_HAS_CUDA, reason="needs CUDA")
def test_cuda_in_onnxruntime(tmp_path):
    assert np.array_equal(
        ash.predict(ROWS, negation(tmp_path / "m.onnx", ["N", 4]), device="cuda"), -ROWS
    )


@pytest.fixture
def as_accelerator(monkeypatch):
    """Treat the CPU as a device of its own, to see what a real one would be asked to do."""
    monkeypatch.setattr(TorchModule, "is_accelerated", property(lambda _: True, lambda *_: None))


class Noting(nn.Module):
    def __init__(self, work, **layers):
        super().__init__()
        self.work, self.layers = work, nn.ModuleDict(layers)
        self.eval()

    def forward(self, x):
        return self.work(x, **self.layers)


def test_no_made_up_index_or_length_can_be_out_of_range(as_accelerator):
    largest = []

    def embed(ids, words, places):
        largest.append((int(ids.max()), ids.shape[1]))
        return (words(ids) + places(torch.arange(ids.shape[1]))).sum(1)

    model = Noting(embed, words=nn.Embedding(1, 2), places=nn.Embedding(77, 2))
    assert len(ash.predict(pl.Series([[0, 0, 0], [0]]), model)) == 2
    assert all(index == 0 and length <= 77 for index, length in largest)


def test_a_devices_calls_stay_on_lasting_threads(as_accelerator):
    threads = set()
    model = Noting(lambda x: threads.add(threading.get_native_id()) or x)
    scoring = ash.Pipeline().predict(model, batch_size=50)
    for engine in ENGINES * 3:
        select(FRAME, ash.col("x").pipe(scoring), engine)
    assert len(threads) == 1
    assert threading.get_native_id() not in threads


def test_an_output_that_was_not_chosen_is_not_copied():
    copied = []

    class Watched(torch.Tensor):
        def to(self, *arguments, **options):
            copied.append(len(self))
            return super().to(*arguments, **options)

    model = Noting(lambda x: {"large": x.as_subclass(Watched), "small": x[:, :1]})
    assert ash.predict(ROWS, model, output="small").shape == (len(ROWS), 1)
    assert max(copied, default=0) < 10  # Those of the trial.
    ash.predict(ROWS, model, output="large")
    assert max(copied) > 10


def test_inference_mode_and_the_default_device_reach_the_model():
    states = set()

    def model(batch):
        states.add((torch.is_inference_mode_enabled(), torch.empty(0).device.type))
        return batch

    with torch.inference_mode(), torch.device("meta"):
        select(FRAME, X.predict(model), "streaming")
    assert states == {(True, "meta")}


def test_the_first_matrix_says_which_floats_a_module_takes():
    model = Noting(lambda x, layer: layer(x), layer=nn.Linear(4, 3).half())
    model.offset = nn.Parameter(torch.zeros(3))
    assert ash.predict(ROWS, model).dtype == np.float16


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_copy_for_another_device_takes_its_graph_and_its_weight_norm_along():
    normed = nn.utils.weight_norm(nn.Linear(4, 3)).eval()

    class Shifting(nn.Module):
        def forward(self, x):
            return x + torch.arange(4, device=x.device)

    exported = torch.export.export(Shifting(), (torch.zeros(2, 4),)).module()
    for module in (normed, exported):
        assert torch_forms.moved(module, torch.device("meta"))(
            torch.zeros(2, 4, device="meta")
        ).is_meta
        assert module(torch.zeros(2, 4)).is_cpu
    assert torch_forms.fixed_batch(torch_forms.moved(exported, torch.device("meta"))) == 2


def test_the_batch_shrinks_to_what_onnxruntimes_arena_holds():
    model = parsed(
        """g (float[N,4] x) => (float[N,1] y) <int64[2] times = {1, 4000}, int64[1] a = {1}>
        { wide = Tile(x, times) y = ReduceMax(wide, a) }"""
    )
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg(1 << 25, 1, -1, -1))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.use_env_allocators", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    np.testing.assert_array_equal(ash.predict(ROWS, session), ROWS.max(1, keepdims=True))


@pytest.mark.parametrize(("provider", "most"), [("CUDA", 2), ("Dml", 1)])
def test_a_session_on_a_device_never_falls_back(provider, most, tmp_path):
    session = onnxruntime.InferenceSession(negation(tmp_path / "m.onnx", ["N", 4]))
    session._providers = [f"{provider}ExecutionProvider"]
    run, running, together = session.run, [], [0]

    def counted(*arguments):
        running.append(0)
        together.append(len(running))
        time.sleep(0.005)
        running.pop()
        return run(*arguments)

    session.run = counted
    np.testing.assert_array_equal(ash.predict(ROWS, session, batch_size=250), -ROWS)
    assert (max(together) <= most, session._enable_fallback) == (True, False)

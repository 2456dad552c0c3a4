"""What a model on a device of its own gets, shown with functions that stand in for one."""

import threading

import numpy as np
import polars as pl
import pytest

import arrowshape as ash
from arrowshape.models.runtimes.functions import Function
from tests.helpers import ENGINES, is_a_trial, select

ROWS = np.arange(1, 10_001, dtype="f4")[:, None].repeat(2, 1)


@pytest.fixture
def _on_a_device(monkeypatch):
    monkeypatch.setattr(Function, "is_accelerated", True)


class Small:
    """Has room for few rows, and spoils its input before it finds that out."""

    def __init__(self, room, error):
        self.room, self.error, self.sizes = room, error, []

    def __call__(self, batch):
        result = batch * 2
        batch[...] = 0
        self.sizes.append(len(batch))
        if len(batch) > self.room:
            raise self.error
        return result


@pytest.mark.usefixtures("_on_a_device")
def test_the_default_batch_fills_an_accelerator():
    photos = ash.TensorSpec("float16", (3, 224, 224))
    assert "256 rows a call" in ash.Pipeline().predict(lambda x: x[:, 0, 0]).explain(photos)
    model = Small(10**6, None)
    assert np.array_equal(ash.predict(ROWS, model), ROWS * 2)
    assert sorted(model.sizes[-3:]) == [1808, 4096, 4096]


@pytest.mark.usefixtures("_on_a_device")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("Failed to allocate memory for requested buffer of size 205520896"),
        MemoryError(),
    ],
)
def test_the_default_batch_shrinks_when_memory_runs_out(engine, error):
    model = Small(700, error)
    result = select(pl.DataFrame({"x": ROWS}), ash.col("x").tensor.predict(model), engine)
    assert np.array_equal(ash.to_numpy(result["x"]), ROWS * 2)
    assert sum(size > 700 for size in model.sizes) <= 8


def test_a_few_rows_shrink_too():
    assert np.array_equal(ash.predict(ROWS[:20], Small(3, MemoryError())), ROWS[:20] * 2)


def test_a_batch_size_that_was_asked_for_is_not_shrunk():
    with pytest.raises(ash.TensorError, match="smaller batch_size"):
        ash.predict(ROWS, Small(700, MemoryError()), batch_size=1000)


@pytest.mark.usefixtures("_on_a_device")
def test_the_next_batch_is_sent_while_the_model_runs(monkeypatch):
    sent, changed = [], threading.Condition()

    def send(self, feeds):
        with changed:
            sent.extend(port[0, 0] for port in feeds.values() if not is_a_trial())
            changed.notify_all()
        return feeds

    def model(batch):
        with changed:
            assert changed.wait_for(lambda: is_a_trial() or len(sent) > 1, timeout=30)
        return batch

    monkeypatch.setattr(Function, "sent", send)
    assert np.array_equal(ash.predict(ROWS, model, batch_size=1000), ROWS)
    assert sorted(sent) == list(range(1, 10_001, 1000))


@pytest.mark.parametrize(
    ("device", "message"), [("cuda", "for ONNX models and PyTorch"), ("gpu", '"cuda:1", not')]
)
def test_devices_that_are_refused(device, message):
    with pytest.raises(ash.TensorError, match=message):
        ash.Pipeline().predict(np.negative, device=device)

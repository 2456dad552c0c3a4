"""Every kernel stays within its buffers, whatever their sizes."""

import os
from functools import reduce
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arrowshape as ash
from arrowshape.kernels import murmur, spng
from tests.helpers import address, file_of, pixels
from tests.kernels import guard_pages
from tests.oracle import chains, tensors

P = ash.Pipeline()
X = ash.col("x").tensor
SIZES = st.integers(1, 70)
few_examples = settings(max_examples=max(25, settings().max_examples // 40))


@pytest.fixture(autouse=True)
def _guarded_kernels(monkeypatch):
    calls = guard_pages.guard_kernels(monkeypatch)
    monkeypatch.setattr("arrowshape.kernels.copy.runner._STREAM_BYTES", 1 << 12)
    yield
    assert calls


def counting(*shape, dtype="float32"):
    """Small integers, so that every order of adding gives NumPy's sums exactly."""
    return (np.arange(np.prod(shape)) * 7 % 11).reshape(shape).astype(dtype)


@settings(max_examples=max(40, settings().max_examples // 40))
@given(st.data(), tensors(sizes=(1, 2, 3, 5, 8, 17, 33, 70), rows=(1, 3, 20)))
def test_the_copy(data, state):
    steps, expected = data.draw(chains(state, most=4))
    declare = P.retype(dims=state.dims, channels=state.channels)
    result = reduce(ash.Pipeline.then, steps, declare)(state.values)
    assert result.shape == expected.values.shape
    assert result.tobytes() == expected.values.tobytes()


@pytest.mark.parametrize("shape", [(16, 64, 3), (13, 77, 3)])
def test_the_copy_past_the_cache(shape):
    values = pixels(9, shape)
    found = P.permute([2, 0, 1]).normalize(mean=1)(values)
    np.testing.assert_array_equal(found, values.transpose(0, 3, 1, 2) - np.float32(1))


@few_examples
@given(st.tuples(SIZES, SIZES), st.tuples(SIZES, SIZES), st.sampled_from([1, 3, 4]), st.booleans())
def test_the_resize(size, target, channels, is_large):
    size = (size[0] + 150, size[1] + 220) if is_large else size  # Large ones go one at a time.
    values, steps = pixels(2, (*size, channels)), P.retype(dims="HWC")
    steps = steps.resize(H=target[0], W=target[1], filter="bicubic").crop(W=(target[1] // 3, None))
    with patch.dict(os.environ, ARROWSHAPE_KERNELS="numpy"):
        expected = steps(values)
    np.testing.assert_array_equal(steps(values), expected)


@few_examples
@given(st.integers(1, 5), SIZES)
def test_formulas(rows, size):
    x, weights = counting(rows, size), counting(rows)
    frame = pl.DataFrame({"x": ash.from_numpy(x), "y": ash.from_numpy(x + 1), "w": weights})
    found = frame.select(ash.col("x") * ash.col("y") - ash.col("w") + x[0])["x"]
    np.testing.assert_array_equal(ash.to_numpy(found), x * (x + 1) - weights[:, None] + x[0])


@few_examples
@given(st.integers(1, 5), st.integers(1, 150), st.sampled_from(["int8", "float16", "float32"]))
def test_vectors(rows, size, dtype):
    x = counting(rows, size, dtype=dtype)
    frame = pl.DataFrame({"x": ash.from_numpy(x), "y": ash.from_numpy(x[::-1].copy())})
    found = frame.select(X.distance("y"))["x"]
    np.testing.assert_allclose(found, np.linalg.norm(x - x[::-1].astype(float), axis=1), 2e-3)


@few_examples
@given(st.integers(1, 20), SIZES, st.sampled_from(["start", "end"]))
def test_folds(rows, size, side):
    """They are given the rows' addresses, so the column itself is guarded."""
    x = guard_pages.guarded(counting(rows, size), side)
    column = pl.Series("x", ash.from_numpy(x))
    assert address(column) == [x.ctypes.data]
    np.testing.assert_allclose(ash.to_numpy(column.tensor.std_rows())[0], x.std(0), 1e-5, 1e-5)
    np.testing.assert_array_equal(ash.to_numpy(column.tensor.max_rows())[0], x.max(0))


@few_examples
@given(st.integers(1, 40), st.integers(2, 300))
def test_nearest(queries, count):
    items = np.column_stack([np.arange(count), np.zeros(count)]).astype("float32")
    wanted = np.arange(queries) * 7 % count
    found = P.nearest(pl.Series(items), metric="distance")(pl.Series(items[wanted]))
    assert [matches[0]["index"] for matches in found.to_list()] == wanted.tolist()


@few_examples
@given(st.binary(min_size=1, max_size=70))
def test_digests(data):
    whole, padded = np.zeros((2, 1, 2), np.uint64)
    murmur.absorb(whole, np.frombuffer(data, np.uint8), 0, len(data))
    murmur.absorb(padded, np.frombuffer(b"a" + data + b"b", np.uint8), 1, len(data))
    assert whole.tolist() == padded.tolist() != [[0, 0]]


@pytest.mark.skipif(not spng._addresses_of_functions(), reason="libspng is not at hand")
@few_examples
@given(SIZES, SIZES)
def test_the_loop_over_pngs(height, width):
    images = pixels(3, (height, width, 3))
    files = [*map(file_of, images)]
    lengths, out = np.array([*map(len, files)]), np.empty_like(images)
    data = np.frombuffer(b"".join(files), np.uint8)
    assert spng.decode_all(data, lengths.cumsum() - lengths, lengths, out).all()
    np.testing.assert_array_equal(out, images)

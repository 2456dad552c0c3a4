"""`resize`, against Pillow."""

import os
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowshape as ash
from arrowshape.kernels.resample import compiled, passes
from tests.helpers import file_of, images, pixels, ragged
from tests.reference import by_pillow

P = ash.Pipeline()
FILTERS = st.sampled_from(["nearest", "box", "bilinear", "bicubic", "lanczos"])
SIZES = st.tuples(*[st.integers(1, 90)] * 2)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, "uint8")


@given(
    SIZES,
    SIZES,
    FILTERS,
    st.integers(1, 5),
    st.sampled_from(["HWC", "CHW", "WHC"]),
    st.sampled_from(["numpy", "compiled"]),
)
def test_bytes_are_pillows(size, target, filter, channels, layout, kernels):
    values = noise(2, *size, channels)
    stored = np.ascontiguousarray(values.transpose(0, *("HWC".index(axis) + 1 for axis in layout)))
    with patch.dict(os.environ, ARROWSHAPE_KERNELS=kernels):
        result = P.retype(dims=layout).resize(H=target[0], W=target[1], filter=filter)(stored)
    result = result.transpose(0, *(layout.index(axis) + 1 for axis in "HWC"))
    np.testing.assert_array_equal(result, [by_pillow(row, *target, filter) for row in values])


@given(st.data(), SIZES, SIZES, FILTERS, st.sampled_from(["numpy", "compiled"]))
def test_fused_with_decode_flips_and_crops(data, size, target, filter, kernels):
    picture, (height, width) = noise(*size, 3), target
    kept, left = data.draw(st.integers(1, height)), data.draw(st.integers(0, width - 1))
    chain = (
        P.decode()
        .flip("W")
        .resize(H=height, W=width, filter=filter)
        .center_crop(rounding="even", H=kept)
        .crop(W=(left, width))
    )
    with patch.dict(os.environ, ARROWSHAPE_KERNELS=kernels):
        result = ash.to_numpy(chain(pa.array([file_of(picture)])))[0]
    top = round((height - kept) / 2)
    np.testing.assert_array_equal(
        result, by_pillow(picture[:, ::-1], *target, filter)[top : top + kept, left:]
    )


@given(SIZES, SIZES, FILTERS)
def test_floats_match_mode_f_and_other_integers_are_rounded(size, target, filter):
    values = noise(1, *size, 1).astype("float32") * 100
    resize = P.retype(dims="HWC").resize(H=target[0], W=target[1], filter=filter)
    expected = by_pillow(values[0], *target, filter)
    np.testing.assert_allclose(resize(values)[0], expected, 0, 1e-5 * 25_500)
    np.testing.assert_allclose(resize(values.astype("uint16"))[0], expected.clip(0), 0, 0.51)


@pytest.mark.parametrize(
    ("options", "size", "expected"),
    [
        ({"shortest": 256}, (375, 500), (256, 341)),
        ({"shortest": 4}, (7, 3), (9, 4)),
        ({"longest": 10}, (3, 100), (1, 10)),
        ({"shortest": 8, "longest": 13}, (10, 30), (4, 13)),
        ({"shortest": 8, "longest": 13}, (30, 20), (12, 8)),
    ],
)
def test_proportions(options, size, expected):
    _, column = ragged([size, (1, 1)], dims="HW")
    assert next(ash.iter_numpy(P.resize(**options)(column))).shape == expected
    assert P.resize(**options).output_spec(ash.TensorSpec("u8", size, "HW")).shape == expected


def test_one_axis_any_type_nulls_and_the_same_size():
    words = pa.array([["a", "b"], ["c"]])
    assert P.retype([None], dims="T").resize(T=4, filter="nearest")(words).to_pylist() == [
        list("aabb"),
        list("cccc"),
    ]
    gap = pa.array([[1.0, 3.0, None, 5.0, np.inf, 1.0]])
    assert P.retype(6, dims="T").resize(T=3, filter="box")(gap).to_pylist() == [[2, None, np.inf]]
    values = pixels()
    assert np.shares_memory(P.retype(dims="HWC").resize(H=4, W=6)(values), values)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("resize()", "Give the sizes"),
        ("resize(H=2, shortest=2)", "Give the sizes"),
        ("resize(C=2)", "reorder_channels"),
        ("resize(H=2, filter='cubic')", "Did you mean 'bicubic'"),
        ("retype(dims='ABC').resize(shortest=2)", "named H and W"),
        ("cast('bool').resize(H=2)", "nearest"),
        ("resize(H=20_000, W=20_000)", "limit"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ash.TensorError, match=message):
        eval(f"P.{call}").output_spec(images())


@pytest.mark.parametrize("widens", [False, True])
@pytest.mark.parametrize("filter", ["bilinear", "lanczos"])
def test_the_kernels_for_arm_and_for_x86_both_give_pillows_bytes(monkeypatch, widens, filter):
    built = []

    def emit(code, *recipe):
        built.append(recipe)
        compiled.emit(code, *recipe, widens)

    monkeypatch.setattr(passes, "emit", emit)
    monkeypatch.setenv("ARROWSHAPE_KERNELS", "compiled")
    picture = noise(83, 71, 3) // 128 * 255  # Sharp edges overshoot both ways.
    for height, width in ((40, 33), (120, 97)):
        result = P.retype(dims="HWC").resize(H=height, W=width, filter=filter)(picture[None])
        np.testing.assert_array_equal(result[0], by_pillow(picture, height, width, filter))
    assert {is_across for is_across, _ in built} == {False, True}

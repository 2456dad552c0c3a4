import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import arrowshape as ash
from tests.helpers import NUMBER_TYPES, fixed_lists, images, pixels


@pytest.mark.parametrize("dtype", [*NUMBER_TYPES, "datetime64[ms]", ">f4"])
def test_round_trip(dtype):
    values = pixels(dtype=dtype)
    column = ash.from_numpy(values)
    for sliced in (column[1:], pl.Series(column)[1:], pa.chunked_array([column[1:3], column[3:]])):
        result = ash.to_numpy(sliced)
        assert result.dtype == values.dtype.newbyteorder("=")
        np.testing.assert_array_equal(result, values[1:])
    assert ash.to_numpy(column[:0]).shape == (0, 4, 6, 3)
    np.testing.assert_array_equal(ash.Pipeline().flip(1)(values), values[:, :, ::-1])


def test_a_transposed_view_is_stored_in_its_logical_order():
    view = pixels().transpose(0, 3, 1, 2)
    assert ash.from_numpy(view).to_pylist() == view.reshape(5, -1).tolist()


def test_slices_that_polars_exports_are_read_right():
    exported = pl.Series(images())[2:4].to_arrow()
    np.testing.assert_array_equal(exported.to_numpy_ndarray(), pixels()[2:4])
    # pyarrow's own method ignores a child's offset, so ours must leave none.
    np.testing.assert_array_equal(
        ash.Pipeline().to_canonical()(exported).to_numpy_ndarray(), pixels()[2:4]
    )


def test_views_are_read_only_and_copies_are_not():
    values = pixels()
    view, copy = ash.to_numpy(images(values)), ash.to_numpy(images(values), copy=True)
    assert np.shares_memory(view, values)
    assert not view.flags.writeable
    assert not np.shares_memory(copy, values)
    assert copy.flags.writeable
    assert ash.Pipeline().flip(0)(values).flags.writeable


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (pa.chunked_array([images(), images()]), "2 chunks"),
        (fixed_lists(pixels(), np.arange(5) == 1), "nulls"),
        (fixed_lists(pixels(dtype="bool")), "differently"),
    ],
)
def test_copy_false_refuses_to_copy(column, reason):
    with pytest.raises(ash.TensorError, match=reason):
        ash.to_numpy(column, fill_null=0, copy=False)


@pytest.mark.parametrize(
    ("rows", "filled"), [([[1, 2], None], [[1, 2], [9, 9]]), ([[1, None]], [[1, 9]])]
)
def test_nulls_need_a_filler_of_the_columns_type(rows, filled):
    series = pl.Series(rows, dtype=pl.Array(pl.UInt8, 2))
    with pytest.raises(ash.TensorError, match="fill_null"):
        series.tensor.to_numpy()
    for misfit in (-1, 256, 0.5, float("nan"), "1", [1, 2]):
        with pytest.raises(ash.TensorError, match="not a uint8"):
            series.tensor.to_numpy(fill_null=misfit)
    result = series.tensor.to_numpy(fill_null=9)
    assert (result.dtype, result.tolist()) == (np.uint8, filled)


def test_masked_values_are_not_lost():
    masked = np.ma.array([[1, 2]], mask=[[False, True]])
    assert ash.from_numpy(masked).to_pylist() == [[1, None]]
    with pytest.raises(ash.TensorError, match="masked"):
        ash.Pipeline().flip(0)(masked)


@pytest.mark.parametrize(
    "array",
    [np.zeros(3), np.zeros((2, 0)), np.zeros((1, 2), complex), np.zeros((1, 2), object), [[1]]],
)
def test_arrays_that_are_not_tensors_are_refused(array):
    with pytest.raises(ash.TensorError):
        ash.from_numpy(array)


def test_one_image_in_place_of_rows_gets_a_hint():
    for call in (
        lambda x: ash.from_numpy(x, dims="HWC"),
        ash.Pipeline().retype(dims="HWC"),
        ash.Pipeline().permute([2, 0, 1]),
    ):
        with pytest.raises(ash.TensorError, match=r"array\[None\]"):
            call(pixels()[0])

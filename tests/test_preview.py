import numpy as np
import polars as pl
import pytest
from PIL import Image

import arrowshape as ash
from tests.helpers import ROOT, images, pixels

CAT = np.asarray(Image.open(ROOT / "examples" / "data" / "cat.png").convert("RGB"))
PHOTO = pl.Series(images(CAT[None]))


def first_cell(series):
    return np.asarray(series.tensor.preview())[4:228, 4:228]


@pytest.mark.parametrize("order", ["HWC", "CHW", "WCH"])
@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_any_declared_layout_looks_like_the_photo(order, scale):
    stored = ash.Pipeline().reorder_channels("BGR").permute(order).normalize(scale=scale)(PHOTO)
    np.testing.assert_array_equal(first_cell(stored), CAT)


def test_normalised_values_are_stretched():
    drawn = first_cell(PHOTO.tensor.normalize(mean=120, std=60))
    assert np.corrcoef(drawn.ravel(), CAT.ravel())[0, 1] > 0.999


def test_a_wrong_declaration_looks_wrong():
    np.testing.assert_array_equal(first_cell(pl.Series(images(CAT[None], "BGR"))), CAT[..., ::-1])


def test_small_grey_pictures_are_enlarged_and_null_rows_are_grey():
    digit = pixels(1, (28, 28))
    series = pl.concat([pl.Series(digit), pl.Series(digit).clear(1)], rechunk=False)
    sheet = np.asarray(series.tensor.preview())
    np.testing.assert_array_equal(sheet[4:228:8, 4:228:8, 0], digit[0])
    assert (sheet[4:228, 232:456] == 208).all()
    assert series.tensor.preview()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("series", "message"),
    [
        (pl.Series(pixels()), "retype"),
        (pl.Series(images(pixels(1, (4, 6, 5)), None)), "reorder_channels"),
        (PHOTO[:0], "no rows"),
    ],
)
def test_what_is_not_a_picture_is_refused(series, message):
    with pytest.raises(ash.TensorError, match=message):
        series.tensor.preview()

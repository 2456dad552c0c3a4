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


def test_a_dark_photo_stays_dark_and_a_class_mask_shows():
    dark = pl.Series(images(CAT[None] // 32)).tensor.normalize(
        scale=1 / 255, mean=[0.485, 0.456, 0.406], std=0.225
    )
    assert first_cell(dark).max() < 40
    assert set(first_cell(pl.Series(CAT[None, :, :, 0] // 100)).ravel()) == {0, 128, 255}
    assert first_cell(pl.Series(images(CAT[None] // 32))).max() < 8


def test_a_value_range_and_captions():
    sheet = np.asarray(
        PHOTO.tensor.normalize(mean=50).tensor.preview(
            value_range=(-50, 205), captions=pl.Series(["cat"])
        )
    )
    np.testing.assert_array_equal(sheet[4:228, 4:228], CAT)
    assert sheet[228:244].min() < 100
    with pytest.raises(ash.TensorError, match="low < high"):
        PHOTO.tensor.preview(value_range=(1, 1))


def test_ragged_rows_keep_their_proportions():
    column = pl.Series(ash.from_numpy([CAT[:100], CAT[:, :50]], dims="HWC"))
    for given in (column, column.tensor.encode()):
        sheet = np.asarray(given.tensor.preview())
        np.testing.assert_array_equal(sheet[4:104, 4:228], CAT[:100])
        np.testing.assert_array_equal(sheet[4:228, 232:282], CAT[:, :50])

"""Joining, unstacking and filling rows, and arguments that differ by row, against NumPy."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import arrowshape as ash
from tests.helpers import ENGINES, file_of, images, photo, pixels, ragged, rows_of, select

P, X = ash.Pipeline(), ash.col("x").tensor
SHAPES = st.sampled_from([[(5, 7, 3)] * 4, [(5, 7, 3), None, (6, 9, 3), (5, 7, 3)]])


def pictures(shapes):
    rows, column = ragged(shapes, dims="HWC", channels="RGB")
    return rows, pl.DataFrame({"x": column})


def listed(rows):
    return [row if row is None else row.tolist() for row in rows]


def each_row(twin, *columns):
    return listed(
        None if any(item is None for item in row) else twin(*row)
        for row in zip(*columns, strict=True)
    )


def integers(low, high):
    return st.lists(
        st.integers(low, high) | st.integers(low, high) | st.none(), min_size=4, max_size=4
    )


def with_integers(frame, **columns):
    return frame.with_columns(pl.Series(name, column, pl.Int32) for name, column in columns.items())


@given(SHAPES, integers(0, 2), integers(2, 5), integers(1, 7), st.sampled_from(ENGINES))
def test_crop_by_row(shapes, top, bottom, right, engine):
    rows, frame = pictures(shapes)
    frame = with_integers(frame, top=top, bottom=bottom, right=right)
    result = select(frame, X.crop(W=(1, "right"), H=(pl.col("top"), "bottom"), C=(1, 3)), engine)[
        "x"
    ]
    assert str(result.dtype) == "tensor[u8, ?x?x2, HWC, GB]"
    assert rows_of(result) == each_row(lambda x, t, b, r: x[t:b, 1:r, 1:], rows, top, bottom, right)


@given(SHAPES, integers(1, 12), integers(3, 4), st.sampled_from(ENGINES))
def test_resize_by_row(shapes, height, width, engine):
    def twin(x, height, width):
        return np.asarray(Image.fromarray(x).resize((width, height), Image.BICUBIC))

    rows, frame = pictures(shapes)
    result = select(
        with_integers(frame, h=height, w=width), X.resize(W="w", H="h", filter="bicubic"), engine
    )
    assert rows_of(result["x"]) == each_row(twin, rows, height, width)


@given(SHAPES, integers(-7, 6), st.sampled_from(ENGINES))
def test_take_by_row(shapes, index, engine):
    rows, frame = pictures(shapes)
    result = select(with_integers(frame, at=index), X.take(pl.col("at"), axis="W"), engine)
    assert rows_of(result["x"]) == each_row(lambda x, position: x[:, position], rows, index)


def test_arguments_by_row_move_null_elements_and_strings():
    words = pl.Series([["a", None, "c"], ["d", "e", "f"]]).tensor.retype(3, dims="T")
    numbers = pl.Series([[1, None, 3], [4, 5, 6]]).tensor.retype(3, dims="T")
    position = pl.Series([1, 2])
    assert words.tensor.take(pl.lit(position)).to_list() == [None, "f"]
    assert numbers.tensor.take(pl.lit(position)).to_list() == [None, 6]
    assert words.tensor.crop(T=(position, 3)).tensor.to_list().to_list() == [[None, "c"], ["f"]]
    assert numbers.tensor.crop(T=(position, 3)).tensor.to_list().to_list() == [[None, 3], [6]]


def test_boxes_of_files_are_cropped_and_resized_in_one_callback():
    frame = pl.DataFrame({"x": [file_of(photo())] * 2, "left": [3, 20]})
    chain = X.decode().tensor.crop(W=("left", pl.col("left") + 30)).tensor.resize(H=8, W=8)
    assert frame.lazy().select(chain).explain().count("python_udf") == 1
    boxes = (
        photo().crop((left, 0, left + 30, 37)).resize((8, 8), Image.BILINEAR) for left in (3, 20)
    )
    assert rows_of(frame.select(chain)["x"]) == listed(map(np.asarray, boxes))


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (X.crop(H=(0, "n")), "Row 1 .* 4 values on axis 0, so the range 0 to 9"),
        (X.crop(H=("n", 3)), "Row 1 .*range 9 to 3"),
        (X.take(pl.col("n")), "Row 1 .*no index 9"),
        (X.resize(H=pl.col("n") - 2), "Row 0 .*at least 1"),
        (X.crop(H=(0, pl.col("n") / 2)), "plain column of integers.*cast"),
        (X.resize(C="n"), "Channels are not resized"),
        (X.concat("n"), "same axes"),
        (X.concat(X.crop(W=(0, 2))), "Axis 'W' has 6"),
        (X.fill_null_rows(0.5), "does not fit uint8"),
        (X.fill_null_rows([1, 2, 3]), "shape 4x6x3"),
    ],
)
def test_refusals(chain, message):
    with pytest.raises(ash.TensorError, match=message):
        pl.DataFrame({"x": images(pixels(2)), "n": [2, 9]}).select(chain)


@given(SHAPES, st.sampled_from("HWC"), st.sampled_from(ENGINES))
def test_concat_matches_names_and_labels(shapes, axis, engine):
    rows, frame = pictures(shapes)
    other = X.reorder_channels("BGR").tensor.permute("CWH").tensor.cast("int16").tensor.mul(-1)
    result = select(frame, X.concat(other, "x", axis=axis), engine)["x"]
    order = slice(None, None, -1 if axis == "C" else 1)
    assert "".join(ash.spec_of(result).channels) == ("RGBBGRRGB" if axis == "C" else "RGB")
    assert rows_of(result) == each_row(
        lambda x: np.concatenate([x, -x[..., order].astype("i2"), x], "HWC".index(axis)), rows
    )


def test_concat_of_plain_numbers_and_null_elements():
    frame = pl.DataFrame({"x": [1, 2, None], "v": [[0.5, None], [1.5], [2.5]]})
    joined = frame.select(X.concat("v", pl.lit(9)).tensor.to_list())["x"]
    assert joined.to_list() == [[1, 0.5, None, 9], [2, 1.5, 9], None]


@given(SHAPES, st.sampled_from("HWC"), st.sampled_from(ENGINES), st.booleans())
def test_unstack(shapes, axis, engine, is_packed):
    rows, frame = pictures(shapes)
    frame = frame.select(X.to_packed()) if is_packed and None not in shapes else frame
    lists = select(frame, X.unstack(axis), engine)["x"]
    assert lists.is_null().to_list() == [row is None for row in rows]
    parts = [
        part for row in rows if row is not None for part in np.moveaxis(row, "HWC".index(axis), 0)
    ]
    assert rows_of(lists.drop_nulls().explode()) == listed(parts)
    assert lists.dtype.inner == frame.select(X.take(0, axis=axis)).dtypes[0]
    assert select(frame.clear(), X.unstack(axis), engine).dtypes == [lists.dtype]


@pytest.mark.parametrize("engine", ENGINES)
def test_fill_null_rows_fills_those_from_any_earlier_step(engine):
    frame = pl.DataFrame(
        {
            "x": [[1, None], None, [3, 4], [5, 6], None],
            "a": [1, 1, None, 1, 1],
            "b": [10, 10, 10, None, 20],
        }
    )
    chain = X.retype(2).tensor.add("a").tensor.fill_null_rows([7, 8]).tensor.mul("b")
    assert select(frame, chain, engine)["x"].to_list() == [
        [20, None],
        [70, 80],
        [70, 80],
        None,
        [140, 160],
    ]


def test_fill_null_rows_of_bad_files_and_of_variable_shapes():
    files = pl.Series([b"bad", file_of(photo(2, 3)), None])
    filled = P.decode(on_error="null").fill_null_rows(np.ones((1, 1, 3)))(files)
    assert rows_of(filled) == [[[[1, 1, 1]]], np.asarray(photo(2, 3)).tolist(), [[[1, 1, 1]]]]
    with pytest.raises(ash.TensorError, match="must be an array"):
        filled.tensor.fill_null_rows(0)


def test_padding_at_the_start():
    tokens = pl.Series([[1, 2, 3], [4]]).tensor.retype([None], dims="T").tensor
    assert tokens.pad(T=2, align="end", truncate=True).to_list() == [[2, 3], [0, 4]]
    assert tokens.pad_mask(T=3, align="end").to_list() == [[True] * 3, [False, False, True]]
    assert tokens.pad(T=3).tensor.pad(T=2, align="end", truncate=True).to_list() == [[2, 3], [0, 0]]


def test_sum_rows_skips_null_rows_and_never_wraps():
    frame = pl.DataFrame(
        {
            "key": [0, 0, 0, 1],
            "x": pl.Series([[200, 1], None, [200, None], None], dtype=pl.Array(pl.UInt8, 2)),
        }
    )
    assert frame.group_by("key").agg(X.sum_rows()).sort("key")["x"].to_list() == [[400, 1], None]
    with pytest.raises(ash.TensorError, match="does not fit int64"):
        pl.DataFrame({"x": np.full((2, 1), 2**62)}).select(X.sum_rows())

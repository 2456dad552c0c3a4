"""Values at the edges, where a small slip in the code would otherwise go unseen."""

import io

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image

import arrowshape as ash
from tests.helpers import ENGINES, file_of, photo, pixels, ragged, rows_of, select

P = ash.Pipeline()


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [(37, 53), (300, 400)])
def test_each_decoded_picture_keeps_its_own_pixels(size, format):
    files = [file_of(photo(*size, name), format) for name in ("cat", "coffee", "cat")]
    for found, file in zip(ash.iter_numpy(P.decode()(pa.array(files))), files, strict=True):
        np.testing.assert_array_equal(found, Image.open(io.BytesIO(file)))


@pytest.mark.parametrize("verb", ["mean_rows", "sum_rows"])
def test_rows_are_added_in_double_precision(verb):
    rows = np.ones((1025, 2), "float32")
    rows[0] = 2**24  # In float32, adding 1 to this changes nothing.
    total = pl.DataFrame({"t": rows}).select(getattr(pl.col("t").tensor, verb)())
    expected = (2**24 + 1024) / (1025 if verb == "mean_rows" else 1)
    assert total["t"].to_list() == [[np.float32(expected)] * 2]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_null_in_a_mask_or_under_it(engine):
    frame = pl.DataFrame(
        {
            "t": [[1.0, 3.0], [1.0, 3.0], [1.0, None], [1.0, None], [1.0, 3.0]],
            "mask": [[1, 1], [1, None], [1, 0], [1, 1], None],
        }
    ).select(pl.all().tensor.retype(2))
    means = pl.col("t").tensor.mean(0, mask="mask")
    assert select(frame, means, engine)["t"].to_list() == [2, None, 1, None, None]
    assert select(frame[:2], means, engine)["t"].to_list() == [2, None]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("first", "second"), ["ab", "ba"])
def test_a_null_on_either_side_of_dot(engine, first, second):
    frame = pl.DataFrame(
        {"a": [[1, 2], [1, 2], [None, 2], [1, 2]], "b": [[3, 4], [3, None], [3, 4], None]}
    ).select(pl.all().tensor.retype(2))
    product = pl.col(first).tensor.dot(second)
    assert select(frame, product, engine)[first].to_list() == [11, None, None, None]
    assert select(frame[:2], product, engine)[first].to_list() == [11, None]


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("target", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_quantize_saturates_every_type(source, target):
    values, limits = np.array([[-np.inf, -1e12, 2, 1e12, np.inf]], source), np.iinfo(target)
    assert P.quantize(1, zero_point=1, value_type=target)(values).tolist() == [
        [limits.min, limits.min, 3, limits.max, limits.max]
    ]


@pytest.mark.parametrize("size", [(90, 70), (200, 310), (40, 170), (150, 60)])
def test_large_pictures_are_resized_as_pillow_does(kernels, size):
    values = pixels(3, (150, 170, 3))
    expected = np.stack(
        [Image.fromarray(value).resize(size[::-1], Image.BICUBIC) for value in values]
    )
    resize = P.retype(dims="HWC").resize(H=size[0], W=size[1], filter="bicubic")
    assert np.array_equal(resize(values), expected)
    assert np.array_equal(resize.crop(H=(5, 30), W=(7, 59))(values), expected[:, 5:30, 7:59])
    assert np.array_equal(resize(np.tile(values, (20, 1, 1, 1)))[-3:], expected)


@pytest.mark.parametrize(
    ("size", "expected"), [((30, 40), (20, 26)), ((90, 25), (50, 14)), ((20, 33), (20, 33))]
)
def test_detrs_sizes(size, expected):
    step = '{"verb": "detr_resize", "shortest": 20, "longest": 50}'
    resize = ash.Pipeline.from_json(f'{{"version": 1, "steps": [{step}]}}')
    assert P.retype(dims="HW").then(resize)(pixels(1, size)).shape[1:] == expected


def test_rows_that_an_op_makes_large_are_cut_again_in_order():
    sides = [1500, 2, 1400, 1600, 3, 1450]
    frame = pl.DataFrame({"t": np.arange(6, dtype="f4").reshape(6, 1, 1), "side": sides})
    side = pl.col("side")
    grown = pl.col("t").tensor.retype(dims="HW").tensor.crop(H=(0, side // side))
    grown = grown.tensor.resize(H=side, W=side, filter="nearest").tensor.cast("float64")
    totals = frame.select(grown.tensor.add("side").tensor.sum())["t"].to_list()
    assert totals == [(position + n) * n * n for position, n in enumerate(sides)]


def test_a_bad_picture_is_named_by_its_own_row_after_decoding():
    files = [file_of(photo(*size)) for size in [(40, 40), (41, 41), (9, 50), (40, 40)]]
    with pytest.raises(ash.TensorError, match="Row 2 "):
        P.decode().center_crop(H=20, W=20)(pa.array(files))


def test_null_elements_of_ragged_rows_survive_a_cast_and_a_fill():
    rows = [np.ma.array([1, 999, 3], mask=[0, 1, 0]), None, np.ma.array([4])]
    column = pl.Series(ash.from_numpy(rows))
    assert column.tensor.cast("uint8").tensor.to_list().to_list() == [[1, None, 3], None, [4]]
    filled = column.tensor.fill_null_rows([7, 8]).tensor.to_list()
    assert filled.to_list() == [[1, None, 3], [7, 8], [4]]


def test_bytes_that_a_step_made_are_read_as_bytes():
    values = np.array([[1.5, -2]], "float32")
    assert P.to_bytes().retype(8)(values).tobytes() == values.tobytes()
    assert P.to_bytes().retype(8)(values).dtype == np.uint8


def test_a_named_size_of_one_is_repeated_along_a_variable_size():
    rows, column = ragged([(2, 3), (4, 3)], "float32", dims=["time", "mel"])
    once = pixels(2, (1, 3), "float32", seed=5)
    frame = pl.DataFrame({"t": column, "once": ash.from_numpy(once, dims=["time", "mel"])})
    expected = [(row - subtracted).tolist() for row, subtracted in zip(rows, once, strict=True)]
    assert rows_of(frame.select(pl.col("t").tensor.sub("once"))["t"]) == expected


def test_a_chain_of_arithmetic_on_very_long_rows(kernels):
    values, gains = pixels(2, (300, 300), "float32"), np.linspace(1, 2, 300, dtype="f4")
    frame = pl.DataFrame({"t": values, "u": values[::-1]})
    found = frame.select(pl.col("t").tensor.sub("u").tensor.mul(gains))["t"]
    assert np.array_equal(ash.to_numpy(found), (values - values[::-1]) * gains)


def test_dot_of_two_columns_checks_labels_and_shapes():
    def dot(first, second):
        return pl.DataFrame({"a": first, "b": second}).select(pl.col("a").tensor.dot("b"))["a"]

    rgb, bgr = (
        ash.from_numpy(np.ones((1, 3)), dims="C", channels=order) for order in ("RGB", "BGR")
    )
    assert dot(rgb, rgb).to_list() == [3]
    with pytest.raises(ash.TensorError, match="labels"):
        dot(rgb, bgr)
    rows, column = ragged([(2, 3), (4, 3)], "float64")
    assert rows_of(dot(column, column)) == [(row * row).sum(1).tolist() for row in rows]
    with pytest.raises(ash.TensorError, match="has the shape"):
        dot(column, ragged([(2, 3), (1, 3)], "float64")[1])


def test_dot_works_in_the_wider_type():
    fine = np.array([[1 + 2**-40, 1]])
    assert P.dot(np.float32([1, -1]))(fine).tolist() == [2**-40]
    frame = pl.DataFrame({"a": np.int8([[100, 100]]), "b": np.int8([[100, 100]])})
    assert frame.select(pl.col("a").tensor.dot("b")).item() == 20_000


def test_top_k_of_integers_at_their_lowest():
    column = pl.Series(np.int8([[-128, 5, -128, -128], [-128] * 4]))
    best = column.tensor.top_k(3).list.eval(pl.element().struct["index"])
    assert best.to_list() == [[1, 0, 2], [0, 1, 2]]


def test_two_channels_are_each_normalised_by_their_own():
    values = pixels(2, (2, 3, 2))
    found = P.retype(dims="CHW").normalize(mean=[1, 9])(values)
    assert np.array_equal(found, values - np.float32([1, 9])[:, None, None])


def test_retype_takes_the_shape_of_a_spec():
    spec = ash.TensorSpec("uint8", (2, 3))
    assert P.retype(spec).output_spec(ash.TensorSpec("uint8", (6,))) == spec


@pytest.mark.parametrize("shape", [(3, None), (1, 3, None)])
def test_conform_orders_variable_sizes_by_name(shape):
    rows, column = ragged([(2, 3), (3, 3)], dims=["time", "mel"])
    spec = ash.TensorSpec("uint8", shape, dims=["one", "mel", "time"][-len(shape) :])
    expected = [row.T.reshape(*shape[:-1], -1).tolist() for row in rows]
    assert rows_of(P.conform(spec)(column)) == expected


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: P.encode("jpeg", quality=101), "quality"),
        (lambda: P.quantize(1)(np.array([[1], [np.nan]])), "Row 1 .*no quantised value"),
        (lambda: P.top_k(1, labels=["a", "b"])(ragged([(2,), (3,)])[1]), "Row 1 has 3 values"),
        (lambda: P.retype((4, None))(pixels(1, (6,))), "6"),
        (lambda: P.retype((4, None))(pixels(1, (2, 6))), r"flatten\(\) first"),
    ],
)
def test_refusals(work, message):
    with pytest.raises(ash.TensorError, match=message):
        work()

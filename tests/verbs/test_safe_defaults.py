"""Values that would be wrong under default settings, unless they are put right or refused."""

import json
import pickle
import re

import numpy as np
import polars as pl
import pytest
from PIL import Image

import arrowshape as ash
from tests.helpers import file_of, images, on_white, photo, pixels, rows_of

P = ash.Pipeline()
CLEAR = np.random.default_rng(0).choice(np.uint8([0, 1, 90, 200, 255]), (3, 9, 11, 4))


def decoded(file, pipeline=P.decode()):  # noqa: B008
    return next(iter(ash.iter_numpy(pipeline(pl.Series([file])))))


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF"])
def test_clear_pixels_lie_on_white(format):
    file = file_of(CLEAR[0], format, lossless=True, exact=True)
    np.testing.assert_array_equal(decoded(file), on_white(file).convert("RGB"))
    np.testing.assert_array_equal(decoded(file, P.decode(background=None)), CLEAR[0, ..., :3])
    np.testing.assert_array_equal(decoded(file, P.decode(channels="RGBA")), CLEAR[0])


def test_a_new_default_is_written_out():
    (step,) = json.loads(P.decode().to_json())["steps"]
    assert step == {"verb": "decode", "background": [255, 255, 255]}
    for pipeline in (P.decode(), P.decode(background=None), P.decode(channels="P")):
        assert eval(repr(pipeline), {"Pipeline": ash.Pipeline}) == pipeline
        assert (
            pickle.loads(pickle.dumps(pipeline))
            == ash.Pipeline.from_json(pipeline.to_json())
            == pipeline
        )


@pytest.mark.parametrize(("name", "colour"), [("CLIP", (255, 255, 255)), ("ViT", None)])
def test_a_dialect_sets_the_decode_before_it_unless_the_user_chose(tmp_path, name, colour):
    settings = {"image_processor_type": f"{name}ImageProcessor", "size": 8, "crop_size": 8}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    dialect, files = ash.dialects.huggingface(tmp_path), pl.DataFrame({"x": [file_of(CLEAR[0])]})

    def result(**options):
        return files.select(
            pl.col("x").tensor.decode(**options).tensor.flip("W").pipe(dialect)
        ).rows()

    assert result() == result(background=colour)
    assert result(background=None) != result(background=(255, 255, 255))
    assert P.decode().then(dialect.abs()) == P.decode(background=colour).then(dialect).abs()


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("filter", ["nearest", "bilinear", "lanczos"])
def test_resize_weighs_colours_by_alpha_as_pillow_does(kernels, mode, filter):
    rows = CLEAR[..., -len(mode) :]
    column = ash.from_numpy(rows, dims="HWC", channels=mode)
    for height, width in ((9, 4), (20, 11), (9, 11)):
        wanted = [
            Image.fromarray(row).resize((width, height), Image.Resampling[filter.upper()])
            for row in rows
        ]
        for before in (P, P.retype((None, None, len(mode))).permute("CHW").flip("C")):
            found = (
                before.resize(H=height, W=width, filter=filter)
                .permute("HWC")
                .reorder_channels(mode)
            )
            np.testing.assert_array_equal(ash.to_numpy(found(column)), wanted)


def test_hidden_floats_do_not_bleed_and_other_channels_called_a_are_no_alpha():
    pair = np.float32([[[[1, 0, 0, 0], [0, 0, 1, 1]]]])
    assert P.resize(W=1)(images(pair, "RGBA")).to_pylist() == [[0, 0, 1, 0.5]]
    assert P.resize(W=1)(images(pair[..., :3], "LAB")).to_pylist() == [[0.5, 0, 0.5]]


def test_a_resized_mask_has_no_new_class():
    mask = np.uint8([0, 15])[CLEAR[..., :1] % 2]
    found = ash.to_numpy(P.resize(H=5, W=4)(images(mask, "P")))
    wanted = [
        Image.fromarray(row_mask[..., 0]).convert("P").resize((4, 5), Image.BILINEAR)
        for row_mask in mask
    ]
    np.testing.assert_array_equal(found[..., 0], wanted)


@pytest.mark.parametrize("copies", [1, 12])
def test_a_png_with_a_flipped_bit_gives_no_wrong_pixels(kernels, copies):
    good = file_of(right := pixels(1, (20, 20, 3))[0] // 2)
    places = [
        (position, 1 << bit)
        for position in range(len(good) - 40, len(good) - 12)
        for bit in range(8)
    ]
    files = [
        good[:position] + bytes([good[position] ^ bit]) + good[position + 1 :]
        for position, bit in places
    ]
    pieces = (
        pl.Series(files[position : position + copies]) for position in range(0, len(files), copies)
    )
    rows = [row for piece in pieces for row in rows_of(piece.tensor.decode(on_error="null"))]
    assert all(row in (None, right.tolist()) for row in rows)
    assert None in rows


def test_a_progressive_jpeg_that_lacks_scans_is_a_bad_row():
    whole = file_of(photo(), "JPEG", progressive=True)
    blurred = whole[: whole.rindex(b"\xff\xc4")] + b"\xff\xd9"
    reasons = pl.Series([whole, blurred] * 8).tensor.decode_error()
    assert reasons[:2].to_list() == [None, "has lost some of its pixels (it lacks whole scans)"]
    assert pl.Series([whole, blurred] * 8).tensor.decode(on_error="null").null_count() == 8


def test_normalize_subtracts_before_it_narrows():
    for dtype in ("f8", "i8", "u4"):
        seconds = (1_700_000_000 + np.array([[1, 2, 60]])).astype(dtype)
        assert P.normalize(mean=1.7e9)(seconds).tolist() == [[1, 2, 60]]


@pytest.mark.parametrize(
    ("value", "dtype"), [(0.4, "uint8"), (2, "bool"), (70_000, "float16"), (-1e39, "float32")]
)
def test_conform_makes_no_cast_that_changes_a_value(value, dtype):
    conform = P.conform(ash.TensorSpec(dtype, 2))
    with pytest.raises(ash.TensorError, match="Row 1 holds"):
        conform(np.array([[0, 1], [1, value]]))
    assert conform(np.array([[0.0, 1.0]])).tolist() == [[0, 1]]


def test_a_plain_series_beside_an_expression_is_not_guessed():
    frame, plain = pl.DataFrame({"x": np.array([[1, 2], [10, 20]])}), pl.Series([1, 2])
    for verb in ("sub", "clip"):
        with pytest.raises(ash.TensorError, match=r"to_numpy\(\).*pl\.lit"):
            getattr(pl.col("x").tensor, verb)(plain)
    assert frame.select(pl.col("x").tensor.sub(pl.lit(plain))).rows() == [([0, 1],), ([8, 18],)]
    assert frame.select(pl.col("x").tensor.sub(plain.to_numpy())).rows() == [([0, 0],), ([9, 18],)]


def test_names_stay_text_in_a_notebook():
    column = ash.from_numpy(np.ones((1, 2, 2)), dims=["<b>H", "C"], channels=["<i>a", "b"])
    frame = pl.DataFrame({"x": column}).with_columns(y=pl.col("x").tensor.to_packed())
    assert not re.search("<[bi]>", frame._repr_html_())


def test_a_function_whose_rows_mix_is_refused_unless_it_is_stated():
    def centred(batch):
        return batch - batch.mean(0)

    def wants_large_values(batch):
        if batch.any() and batch.max() < 10:
            raise ValueError("too small")
        return centred(batch)

    rows = np.array([[10.0], [10.0], [40.0]])
    for function in (centred, wants_large_values):
        with pytest.raises(ash.TensorError, match="change each other's results"):
            ash.predict(rows, function)
    assert ash.predict(rows, centred, batch_size=1).tolist() == [[0]] * 3
    assert ash.predict(rows, centred, returns=ash.TensorSpec("f64", 1)).tolist() == [
        [-10],
        [-10],
        [20],
    ]


def test_cast_converts_for_a_function():
    assert ash.predict(pixels(), np.negative).dtype == np.uint8
    np.testing.assert_array_equal(
        ash.predict(pixels(), np.negative, cast=True), -pixels().astype("f4"), strict=True
    )

"""What each verb promises beyond its values, and what it refuses."""

import datetime

import einops
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import arrowshape as ash
from arrowshape.pipeline import Pipeline
from arrowshape.types.spec import TensorSpec
from tests.helpers import HWC, address, as_lists, fixed_lists, images, pixels

P = Pipeline()
BARE = TensorSpec("uint8", (4, 6, 3))


@pytest.mark.parametrize(
    ("pipeline", "source", "result"),
    [
        (P.retype((4, 6, 3)), HWC, "4x6x3, HWC, RGB"),
        (P.retype(channels="YUV"), HWC, "4x6x3, HWC, YUV"),
        (P.retype(dims="TFC"), HWC, "4x6x3, TFC, RGB"),
        (P.retype(dims="XYZ"), HWC, "4x6x3, XYZ"),
        (P.retype((-1, 3)), HWC, "24x3"),
        (P.retype((3, 4, 6)), BARE, "3x4x6"),
        (P.flatten().retype((3, 4, 6), dims="CHW"), HWC, "3x4x6, CHW"),
        (P.permute("chw"), HWC, "3x4x6, CHW, RGB"),
        (P.permute([-1, "H", 1]), HWC, "3x4x6, CHW, RGB"),
        (P.reorder_channels("bgr"), HWC, "4x6x3, HWC, BGR"),
        (P.reorder_channels("BGR", source="RGB", axis=-1), BARE, "4x6x3"),
        (P.reorder_channels("GGG"), HWC, "4x6x3, HWC, GGG"),
        (P.crop(C=(1, 2)).squeeze(), HWC, "4x6, HW"),
        (P.crop(H=(0, 1), W=(0, 1), C=(2, 3)).squeeze(), HWC, "1, C, B"),
        (P.rearrange("h w c -> c h w"), HWC, "3x4x6, CHW, RGB"),
        (P.rearrange("... x -> x ..."), HWC, "3x4x6, CHW, RGB"),
        (P.rearrange("h w c -> (h w) c"), HWC, "24x3"),
        (P.rearrange("(pattern tensor) w c -> tensor pattern w c", pattern=2), HWC, "2x2x6x3"),
        (P.to_array().flip(0), HWC, "4x6x3"),
    ],
)
def test_names_and_labels(pipeline, source, result):
    assert str(pipeline.output_spec(source)) == f"tensor[u8, {result}]"


@pytest.mark.parametrize(
    ("call", "source", "message"),
    [
        ("retype((5, 5))", HWC, "5x5 needs 25 values, but a row has 72"),
        ("retype((5, -1))", HWC, "multiple of 5"),
        ("retype((-1, -1))", HWC, "Only one size"),
        ("retype((0, 72))", HWC, "at least 1"),
        ("retype((3, 4, 6))", HWC, r"permute\('CHW'\)"),
        ("retype((1, 3, 4, 6))", HWC, r"permute\('CHW'\)"),
        ("retype(dims='WHC')", HWC, r"permute\('WHC'\)"),
        ("retype(channels='BGR')", HWC, r"reorder_channels\('BGR'\)"),
        ("reshape((3, 4, 6))", HWC, "permute"),
        ("reshape((6, 12), mode='channel_last')", HWC, r"permute\('CHW'\) first"),
        ("reshape(72, mode='channels_last')", HWC, "Did you mean 'channel_last'"),
        ("squeeze('H')", HWC, "size 1"),
        ("unsqueeze(0)", HWC, "name="),
        ("unsqueeze(0, 'H')", HWC, "twice"),
        ("unsqueeze(0, 'T')", BARE, "no names"),
        ("unsqueeze(4)", BARE, "0 to 3"),
        ("permute('CHW')", BARE, r"retype\(dims"),
        ("permute('CHX')", HWC, "no axis 'X'"),
        ("permute([0, 1])", HWC, "each of the 3 axes once"),
        ("permute([0, 1, 1])", HWC, "each of the 3 axes once"),
        ("permute([0, 3, 1, 2])", HWC, "rows do not count"),
        ("reorder_channels('BGX')", HWC, "no channel 'X'"),
        ("reorder_channels([3])", HWC, "no channel 3"),
        ("reorder_channels([0, 'G'])", HWC, "mixes"),
        ("reorder_channels([])", HWC, "one or more"),
        ("reorder_channels('BGR')", BARE, "axis="),
        ("reorder_channels('BGR', axis=2)", BARE, "source="),
        ("reorder_channels('RGB', source='BGR')", HWC, "contradicts"),
        ("reorder_channels([0], axis=0)", HWC, "contradicts"),
        ("rearrange('c h w -> h w c')", HWC, "'c' at axis 0"),
        ("rearrange('h w -> w h')", HWC, "einops refuses"),
        ("rearrange('(h p) w c -> h p w c', p=3)", HWC, "einops refuses"),
        ("rearrange('h w c')", HWC, "needs one '->'"),
        ("crop(H=(0, 5))", HWC, "at most 4"),
        ("crop(H=(2, 2))", HWC, "start < stop"),
        ("crop(H=2)", HWC, "a pair"),
        ("crop(H=(0, 1), h=(0, 1))", HWC, "same axis"),
        ("center_crop(W=7)", HWC, "at most 6"),
        ("flip(3)", HWC, "no axis 3"),
        ("cast('string')", HWC, "integer, a float or bool"),
        ("cast('f32')", TensorSpec("str", 2), "needs numbers"),
        ("normalize(std=[1, 0, 1])", HWC, "std is zero"),
        ("normalize(std=1e-9, value_type='f16')", HWC, "std is zero"),
        ("normalize(mean=1e9, value_type='f16')", HWC, "too large"),
        ("normalize(mean=float('nan'))", HWC, "finite"),
        ("normalize(value_type='u8')", HWC, "must be float"),
        ("normalize(mean=[1, 2])", HWC, "2 values for 3 channels"),
        ("normalize(mean=[1, 2, 3])", BARE, "no axis is named C"),
        ("normalize(mean={'R': 1, 'G': 2})", HWC, "labels differ"),
        ("to_list().flip(0)", HWC, r"retype\(shape\)"),
        ("flatten()", pl.Int64, "arrowshape.stack"),
        ("flatten()", pl.List(pl.UInt8), r"retype\(shape\)"),
        ("retype((-1, 2))", pl.Binary, "without -1"),
        ("retype(6)", pl.List(pl.List(pl.UInt8)), "one size for each level"),
        ("flatten()", pl.Array(pl.Categorical, 2), "flat values"),
    ],
)
def test_mistakes_fail_when_the_query_is_planned(call, source, message):
    frame = pl.LazyFrame(
        schema={"t": source.to_polars() if isinstance(source, TensorSpec) else source}
    )
    with pytest.raises(ash.TensorError, match=message):
        frame.select(pl.col("t").pipe(eval(f"P.{call}"))).collect_schema()


@pytest.mark.parametrize(
    "pipeline",
    [
        P.retype((24, 3)),
        P.flatten(),
        P.unsqueeze(0).squeeze(),
        P.unsqueeze(0).permute([1, 0, *range(2, 4)]),
        P.flip(0).flip(0),
        P.cast("uint8"),
        P.to_canonical(),
        P.to_array(),
        P.to_list(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("nested", [False, True])
def test_schema_only_plans_share_the_values(pipeline, nested):
    whole = pl.Series("t", pixels()) if nested else pl.Series("t", ash.from_numpy(pixels()))
    series = pl.concat([whole[1:3], whole[3:]], rechunk=False)
    assert address(series.to_frame().select(pl.col("t").pipe(pipeline))["t"]) == address(series)
    assert address(pipeline(series)) == address(series)
    assert address(pipeline(pa.chunked_array(series))) == address(series)


def test_a_named_target_is_a_state():
    column = images()
    assert address(P.permute("HWC").reorder_channels("RGB").center_crop(H=4)(column)) == address(
        column
    )


def test_exports_keep_null_rows_and_elements():
    series = pl.Series([[1, None, 3, 4], None], dtype=pl.Array(pl.Int8, 4)).tensor.retype((2, 2))
    assert series.tensor.to_array().to_list() == [[[1, None], [3, 4]], None]
    assert series.tensor.to_list().to_list() == [[1, None, 3, 4], None]
    assert P.to_list()(series.to_arrow()).type == pa.large_list(pa.int8())


@pytest.mark.parametrize(
    "values",
    [
        list("abcdef"),
        [b"%d" % n for n in range(6)],
        [datetime.date(2020, 1, day) for day in range(1, 7)],
    ],
)
def test_values_that_are_not_numbers_move_too(values):
    rows = [values, None, [None, *values[1:]]]
    expected = [row and [row[index] for index in (0, 3, 1, 4, 2, 5)] for row in rows]
    transpose = P.retype((2, 3)).permute([1, 0])
    assert transpose(pa.array(rows)).to_pylist() == expected
    for series in (pl.Series("t", rows), pl.Series("t", rows).list.to_array(6)):
        assert series.to_frame().select(pl.col("t").pipe(transpose))["t"].to_list() == expected


@pytest.mark.parametrize(
    ("pattern", "sizes"),
    [
        ("(h p) (w q) c -> (h w) (p q c)", {"p": 2, "q": 3}),
        ("h w (p q c) -> (h p) (w q) c", {"p": 2, "q": 2}),
        ("h w c -> 1 c (w h)", {}),
    ],
)
def test_rearrange_matches_einops(kernels, pattern, sizes):
    values = pixels(shape=(10, 6, 8))
    expected = np.stack([einops.rearrange(row, pattern, **sizes) for row in values])
    np.testing.assert_array_equal(P.rearrange(pattern, **sizes)(values), expected)


def test_normalize_by_label_follows_the_channels(kernels):
    pipeline = (
        P.normalize(scale=1 / 255, mean={"B": 0.3, "R": 0.1, "G": 0.2}, std=[2, 3, 7])
        .reorder_channels("BGR")
        .permute("CHW")
    )
    expected = (pixels() * np.float32(1 / 255) - np.float32([0.1, 0.2, 0.3])) / np.float32(
        [2, 3, 7]
    )
    assert (
        ash.to_numpy(pipeline(images())).tobytes()
        == expected[..., ::-1].transpose(0, 3, 1, 2).tobytes()
    )


def test_casts_ignore_what_lies_under_nulls(kernels):
    values = np.array([[1.9, np.nan], [1e9, -5.0], [3.0, 4.0]])
    column = fixed_lists(values, [False, True, False], np.isnan(values))
    assert P.flip(0).cast("uint8")(column).to_pylist() == [[None, 1], None, [4, 3]]


def test_a_cast_checks_what_a_later_step_drops(kernels):
    values = np.array([[300.0, 1.0]])
    with pytest.raises(ash.TensorError, match=r"Cannot cast 300\.0 to uint8"):
        P.cast("uint8").reorder_channels([1], axis=0)(values)
    assert P.reorder_channels([1], axis=0).cast("uint8")(values).tolist() == [[1]]


def test_bits_cross_block_boundaries():
    values = pixels(rows=21, shape=(601, 499), dtype="bool")
    column = fixed_lists(values, null_elements=np.roll(values, 1))[1:]
    result = P.retype((601, 499)).permute([1, 0])(column).storage
    assert result.equals(
        fixed_lists(values.swapaxes(1, 2), null_elements=np.roll(values, 1).swapaxes(1, 2))[1:]
    )


def test_a_null_element_beside_a_null_row_with_valid_children_is_kept():
    values = pixels(shape=(3,))
    nulls = np.zeros(values.shape, bool)
    nulls[0] = True  # As many nulls as one null row has slots, but in another row.
    result = P.flip(0)(fixed_lists(values, np.arange(5) == 1, nulls))
    assert result.to_pylist() == [[None] * 3, *as_lists(values[:, ::-1], [1])[1:]]

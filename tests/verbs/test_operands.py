"""Fills, masks, `normalize` and `quantize` take the same operands; and slices, text and cells."""

import io
import json
import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowshape as ash
from arrowshape.verbs.declaring import VERBS
from tests.helpers import (
    ENGINES,
    FIXED_STORAGES,
    STORAGES,
    as_floats,
    pixels,
    rows_of,
    select,
    stored,
)

X = ash.col("x").tensor


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("storage", STORAGES)
def test_fill_null_rows_from_a_second_column(storage, engine):
    values = pixels(6, (3,), "float32")
    frame = pl.DataFrame(
        {"x": stored(values, storage, [1, 2]), "y": stored(values * 2.0, storage, [2, 3])}
    )
    expected = values.copy()
    expected[1], expected[2] = values[1] * 2, np.nan
    assert_array_equal(as_floats(select(frame, X.fill_null_rows("y"), engine)["x"]), expected)
    expected[1:3] = values[[0, 3, 4, 5]].mean(0)
    found = select(frame, X.fill_null_rows(X.retype(3).tensor.mean_rows()), engine)["x"]
    assert_allclose(as_floats(found), expected, 1e-6)
    assert found.dtype == frame["x"].dtype


def test_fills_go_by_label_and_change_no_value():
    column = (
        pl.Series([[1, None], None, [None, 4]]).tensor.retype(2, dims="C", channels="XY").tensor
    )
    assert column.fill_null({"Y": 8, "X": 7}).to_list() == [[1, 8], None, [7, 4]]
    assert column.fill_null_rows({"Y": 8, "X": 7}).to_list() == [[1, None], [7, 8], [None, 4]]
    assert column.fill_null(pl.Series([5, 6, None])).to_list() == [[1, 5], None, [None, 4]]
    assert column.fill_null(column.flip("C")).to_list() == [[1, None], None, [None, 4]]
    with pytest.raises(ash.TensorError, match="Row 0 is to be filled with 0.5"):
        column.fill_null(pl.Series([0.5, 0.5, 0.5]))
    with pytest.raises(ash.TensorError, match="Row 1 is to be filled with 0.5"):
        column.fill_null_rows(pl.Series(np.full((3, 2), 0.5)))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("storage", FIXED_STORAGES)
def test_normalize_takes_vectors_and_columns(storage, engine):
    values = pixels(9, (4,), "float32")
    frame, expected = stored(values, storage).to_frame(), (values - values.mean(0)) / values.std(0)
    for mean, std in [(X.mean_rows(), X.std_rows()), (values.mean(0), list(values.std(0)))]:
        found = select(frame, X.normalize(mean=mean, std=std), engine)["x"]
        assert ash.spec_of(found).value_type == pa.float32()
        assert_allclose(as_floats(found), expected, 1e-5, 1e-6)
    with pytest.raises(ash.TensorError, match="is its std"):
        select(frame, X.normalize(std=X.mul(0)), engine)


def test_quantize_by_channel_and_by_row():
    values = pixels(3, (2, 5), "float32")
    column, scales = stored(values, dims="CT"), np.array([0.5, 2])
    pipeline = ash.Pipeline.from_json(
        ash.Pipeline().quantize(scales, zero_point=[-100, 3]).to_json()
    )
    expected = (np.rint(values / scales[:, None]) + np.array([[-100], [3]])).clip(-128, 127)
    assert_array_equal(as_floats(pipeline(column)), expected)
    found = column.to_frame().select(X.quantize(X.max() / 127))["x"]
    assert_array_equal(
        as_floats(found), np.rint(values / (values.max((1, 2), keepdims=True) / 127))
    )
    with pytest.raises(ash.TensorError, match="is its scale"):
        column.to_frame().select(X.quantize(-X.max()))


def test_a_mean_within_a_region():
    values = pixels(3, (4, 6, 3), "float32")
    region = values[..., 0] > 50
    expected = [row[mask].mean(0) for row, mask in zip(values, region, strict=True)]
    column = stored(values, dims="HWC")
    for mask in (stored(region), stored(region.swapaxes(1, 2), dims="WH")):
        assert_allclose(as_floats(column.tensor.mean(["H", "W"], mask=mask)), expected, 1e-6)
    assert_allclose(
        as_floats(ash.Pipeline().mean(["H", "W"], mask=region[0])(column))[0], expected[0], 1e-6
    )


@pytest.mark.parametrize("storage", STORAGES)
def test_slices_flips_and_the_other_reductions(storage):
    values = pixels(6, (7, 3), "int16")
    column = stored(values, storage, [2]).tensor.retype(dims="TD")
    values = np.where(np.arange(6)[:, None, None] == 2, np.nan, values)

    def check(pipeline, expected):
        assert_allclose(as_floats(ash.Pipeline.from_json(pipeline.to_json())(column)), expected)

    for start, stop in [(None, 3), (2, None), (-3, None), (1, -2), (-5, -1), (-6, 4), (None, None)]:
        check(ash.Pipeline().crop(T=(start, stop)), values[:, start:stop])
        for step in (None, 2):
            check(ash.Pipeline().take(slice(start, stop, step)), values[:, start:stop:step])
    check(ash.Pipeline().take(slice(99, None, -3)).cast("float32"), values[:, ::-3])
    check(ash.Pipeline().flip(["D", 0]), values[:, ::-1, ::-1])
    check(ash.Pipeline().std("T", ddof=1), values.std(1, ddof=1))
    check(ash.Pipeline().argmin("T"), values.argmin(1) + 0 * values[:, 0])
    for wrong in ({"T": (-8, None)}, {"T": (5, -3)}, {"T": (-2, -2)}):
        with pytest.raises(ash.TensorError):
            column.tensor.crop(**wrong)


@pytest.mark.parametrize(
    "text",
    [
        "[1,2,3,4,5,6]",
        "[[1, 2, 3], [4, 5, 6]]",
        "{{1,2,3},{4,5,6}}",
        " (1.0, 2e0, +3, 4, 5., 6,)\n",
        "[[1. 2. 3.]\n [4. 5. 6.]]",
        str([list(row) for row in np.arange(1, 7, dtype="float32").reshape(2, 3)]),
        str(list(np.arange(1, 7, dtype="uint8").reshape(2, 3))),
        repr(np.arange(1.0, 7).reshape(2, 3)),
    ],
)
@pytest.mark.parametrize("shape", [(2, 3), (None, 3)])
def test_text_as_tools_print_it(text, shape):
    for dtype in ("float16", "float64") + (() if "e0" in text else ("uint8",)):
        found = pl.Series([None, text]).tensor.retype(ash.TensorSpec(dtype, shape))
        assert rows_of(found) == [None, [[1, 2, 3], [4, 5, 6]]]


@pytest.mark.parametrize("size", [None, 7, 2000])
def test_text_that_numpy_abridged_is_refused_with_that_cause(size):
    texts = pl.Series([str(np.arange(2000)), repr(np.arange(2000))])
    for row in range(2):
        with pytest.raises(ash.TensorError, match=r'"\.\.\." in the place.*tolist'):
            texts[row : row + 1].tensor.retype(ash.TensorSpec("int64", [size]))


def npy(values, **options):
    np.save(file := io.BytesIO(), values, **options)
    return file.getvalue()


GOOD = np.arange(6, dtype="int8").reshape(2, 3)
MISFITS = {
    "text": (
        "[0,1,2,3,4,5]",
        [
            "[1]",
            "",
            "0,1,2,3,4,5",
            "[[0,1],[2,3],[4,5]]",
            "[0,1,...,3,4,5]",
            "[0,1,2,3,4,0.5]",
            "[0,1,2,3,4,200]",
            "[0,,1,2,3,4,5]",
            "[" * 5000,
        ],
    ),
    "npy": (
        npy(np.asfortranarray(GOOD)),
        [
            npy(GOOD.T),
            npy(GOOD.astype("f4")),
            npy(GOOD)[:-1],
            npy(GOOD)[:70],
            b"abc",
            npy(np.array([{}]), allow_pickle=True),
        ],
    ),
    "bytes": (GOOD.tobytes(), [b"", b"1234567"]),
    "lists": (list(range(6)), [[], [1] * 7]),
    "nested": (GOOD.tolist(), [[[1, 2, 3]], [[1, 2, 3], [1]]]),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", MISFITS)
def test_rows_that_do_not_fit_are_errors_or_null(kind, engine):
    good, bad = MISFITS[kind]
    dtype = {"lists": pl.List(pl.Int8), "nested": pl.List(pl.List(pl.Int8))}.get(kind)
    spec = ash.TensorSpec("int8", (2, 3))
    for bad_column in bad:
        with pytest.raises(ash.TensorError, match='Row 1 .*on_error="null"'):
            pl.Series([good, bad_column], dtype=dtype).tensor.retype(spec)
    frame = pl.Series("x", [good, *bad, None, good], dtype).to_frame()
    found = select(frame, X.retype(spec, on_error="null"), engine)["x"]
    assert rows_of(found) == [GOOD.tolist(), *[None] * (len(bad) + 1), GOOD.tolist()]


def test_misfits_are_nulled_after_other_steps_too():
    column = pl.Series([[1, 2], [3], [4, 5]]).tensor.retype([None])
    for pipeline in (ash.Pipeline().add(0), ash.Pipeline().to_list(), ash.Pipeline()):
        assert pipeline.retype(2, on_error="null")(column).to_list() == [[1, 2], None, [4, 5]]
        assert rows_of(pipeline.retype([None, 2], on_error="null")(column)) == [
            [[1, 2]],
            None,
            [[4, 5]],
        ]


def test_cells_of_any_sizes_only_nulls_and_odd_numbers():
    rows = [np.ones((2, 3), ">f4"), np.zeros((1, 5), "<f4")]
    found = pl.Series([*map(npy, rows)]).tensor.retype(ash.TensorSpec("float32", (None, None)))
    assert rows_of(found) == [row.tolist() for row in rows]
    for shape in (2, [None]):
        assert pl.Series([None]).tensor.retype(ash.TensorSpec("int8", shape)).to_list() == [None]
    odd = pl.Series(["[-Infinity, null, 1e-3]", "[1e39, 0, 0]"]).tensor.retype(
        ash.TensorSpec("float32", 3), on_error="null"
    )
    assert odd.to_list() == [[-np.inf, None, np.float32(1e-3)], None]


@pytest.mark.parametrize("column", [["[1]"], [None]])
def test_the_advice_for_text_and_nulls_works(column):
    with pytest.raises(ash.TensorError, match=r"retype\(TensorSpec"):
        pl.Series(column).tensor.flip(0)
    assert len(pl.Series(column).tensor.retype(ash.TensorSpec("int8", 1)).tensor.flip(0)) == 1


def test_from_numpy_with_a_spec_makes_batches_agree():
    spec = ash.TensorSpec("float64", (None, 2), "TC")
    batches = [[np.ones((1, 2))], [None], np.ones((2, 3, 2)), [np.ones((1, 2)), np.ones((4, 2))]]
    assert {ash.from_numpy(batch, spec=spec).type for batch in batches} == {spec.to_arrow()}
    assert rows_of(ash.from_numpy(batches[2], spec=spec)) == batches[2].tolist()
    with pytest.raises(ash.TensorError, match="spec is"):
        ash.from_numpy(np.ones((1, 2, 3)), spec=spec)


def test_large_operands_are_refused_and_odd_floats_are_saved_as_json():
    for huge in (range(10**30), [[0] * 2000] * 2000):
        with pytest.raises(ash.TensorError, match="limit"):
            ash.Pipeline().add(huge)
    pipeline = ash.Pipeline().pad(H=4, value=-np.inf).fill_null(np.nan).clip([1, np.inf])
    json.loads(text := pipeline.to_json(), parse_constant=pytest.fail)
    assert ash.Pipeline.from_json(text) == pickle.loads(pickle.dumps(pipeline)) == pipeline
    earlier = '{"version": 1, "steps": [{"verb": "pad", "sizes": {"H": 4}, "value": -Infinity}]}'
    assert ash.Pipeline.from_json(earlier) == ash.Pipeline().pad(H=4, value=-np.inf)


def test_every_declared_verb_is_a_method_or_a_dialects():
    hidden = {name for name in VERBS if not hasattr(pl.col("x").tensor, name) and name[0] != "_"}
    assert {VERBS[name].__module__.split(".")[1] for name in hidden} == {"dialects"}

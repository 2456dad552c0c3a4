"""Rows of differing shapes, against each row alone in NumPy."""

from functools import reduce

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowshape as ash
from tests.helpers import DATA, ENGINES, images, pixels, ragged, rows_of, select, with_extension
from tests.reference import padded

P = ash.Pipeline()
SHAPES = [(4, 6, 3), None, (5, 7, 3), (4, 6, 3), (31, 9, 3), (5, 7, 3)]
ROWS, COLUMN = ragged(SHAPES, dims="HWC", channels="RGB")
TWINS = [
    (P.permute("CHW").permute("HWC").flip("H"), lambda x: x[::-1]),
    (P.reorder_channels([2, 1, 0]).retype(), lambda x: x[..., ::-1]),
    (P.take([1, 0, 0, -1], axis="H"), lambda x: x[[1, 0, 0, -1]]),
    (P.crop(W=(0, 5)).retype((None, None, 3)), lambda x: x[:, :5]),
    (P.center_crop(H=4).retype((None, None, 3)), lambda x: x[(len(x) - 4) // 2 :][:4]),
    (P.cast("float64").normalize(mean=[1, 2, 3], value_type="f64"), lambda x: x - [1.0, 2, 3]),
    (P.pad(W=8, align="center", truncate=True), lambda x: padded(x, 1, 8, "center", 0)),
    (P.unsqueeze(1, "T").squeeze("T"), lambda x: x),
]


@given(
    st.lists(st.sampled_from(TWINS), min_size=1, max_size=4),
    st.integers(0, 6),
    st.sampled_from([*ENGINES, "arrow"]),
)
def test_chains_match_numpy_row_by_row(twins, cut, engine):
    pipeline = reduce(ash.Pipeline.then, [step for step, _ in twins])
    column = pa.chunked_array([COLUMN[:cut], COLUMN[cut:]])
    result = (
        pipeline(column)
        if engine == "arrow"
        else select(pl.DataFrame({"t": column}), pl.col("t").pipe(pipeline), engine)["t"]
    )
    expected = [
        row if row is None else reduce(lambda x, twin: twin[1](x), twins, row).tolist()
        for row in ROWS
    ]
    assert rows_of(result) == expected


def test_the_type_and_its_storage(tmp_path):
    assert str(COLUMN.type) == "tensor[u8, ?x?x3, HWC, RGB]"
    assert COLUMN.type.extension_name == "arrowshape.variable_tensor"
    assert COLUMN.type.__arrow_ext_serialize__().startswith(b'{"shape":[null,null,3],"dim_names"')
    assert COLUMN[2].as_py() == {"data": ROWS[2].ravel().tolist(), "shape": [5, 7, 3]}
    pl.DataFrame({"t": COLUMN}).write_parquet(tmp_path / "t.parquet")
    assert rows_of(pq.read_table(tmp_path / "t.parquet")["t"][2:]) == rows_of(COLUMN)[2:]


def test_once_no_size_is_open_the_column_is_ordinary():
    assert (
        P.center_crop(H=4, W=6)(COLUMN).type
        == P.retype((4, 6, 3))(COLUMN[:2]).type
        == images().type
    )
    assert P.center_crop(H=4, W=6)(COLUMN[:0]).type == P.center_crop(H=4, W=6)(COLUMN[1:2]).type


@pytest.mark.parametrize(
    ("rows", "shape", "expected"),
    [
        ([[1, 2, 3, 4], None, []], (2, None), [[[1, 2], [3, 4]], None, [[], []]]),
        ([[[1, 2, 3]], [], None, [[4], [5]]], (None, None), [[[1, 2, 3]], [], None, [[4], [5]]]),
        ([[[1, 2]], [[3, 4], [5, 6]]], (None, 2), [[[1, 2]], [[3, 4], [5, 6]]]),
        ([b"abc", b""], (None,), [[97, 98, 99], []]),
        ([["a", "b"], ["c"]], (None,), [["a", "b"], ["c"]]),
    ],
)
def test_lists_enter_by_retype(rows, shape, expected):
    for column in (pa.array(rows), pl.Series(rows)):
        assert (
            rows_of(P.retype(shape)(column))
            == rows_of(P.retype(shape).flip(0).flip(0)(column))
            == expected
        )


def test_other_tools_ragged_columns_are_read_as_such():
    ray = P.flip(0).transform(pq.read_table(DATA / "written_by" / "ray_ragged.parquet"), "t")["t"]
    assert {row.shape for row in ash.iter_numpy(ray) if row is not None} == {(1, 3, 4), (2, 3, 4)}
    image = {"data": list(range(6)), "channel": 3, "height": 1, "width": 2, "mode": 3}
    daft = with_extension(
        pa.array([image, None]), "daft.super_extension", '{"datatype":{"Image":"RGB"}}'
    )
    assert rows_of(P.reorder_channels("BGR").transform(daft, "t")["t"]) == [
        [[[2, 1, 0], [5, 4, 3]]],
        None,
    ]
    listed = (
        pl.DataFrame({"k": [0, 1, 1, 0, 1], "t": images()})
        .group_by("k", maintain_order=True)
        .agg("t")["t"]
    )
    assert str(ash.spec_of(listed)) == "tensor[u8, ?x4x6x3, NHWC, RGB]"
    assert rows_of(listed) == [pixels()[[0, 3]].tolist(), pixels()[[1, 2, 4]].tolist()]


def test_sizes_masks_and_null_elements():
    assert P.size("W")(COLUMN).to_pylist() == [shape and shape[1] for shape in SHAPES]
    tokens = pl.Series([[1, None], None, [], [3, 4, 5, 6, 7]]).tensor.retype([None], dims="T")
    options = {"align": "center", "truncate": True, "T": 4}
    assert tokens.tensor.pad(value=9, **options).to_list() == [
        [9, 1, None, 9],
        None,
        [9] * 4,
        [3, 4, 5, 6],
    ]
    assert tokens.tensor.pad_mask(**options).to_list() == [[0, 1, 1, 0], None, [0] * 4, [1] * 4]
    assert str(P.pad_mask(W=9, H=31).output_spec(COLUMN)) == "tensor[bool, 31x9, HW]"
    assert tokens.tensor.flip(0).tensor.to_list().to_list() == [
        [None, 1],
        None,
        [],
        [7, 6, 5, 4, 3],
    ]


def test_numpy_rows_of_variable_sizes_come_as_a_list():
    assert [row.tolist() for row in P.retype((None, 6, 3))(pixels())] == pixels().tolist()


@pytest.mark.parametrize(
    ("pipeline", "column", "message"),
    [
        (P.flatten(), COLUMN, "Resize, crop or pad"),
        (P.to_canonical(), COLUMN, "Resize, crop or pad"),
        (P.rearrange("h w c -> c h w"), COLUMN, "Resize, crop or pad"),
        (P.retype((3, None, None)), COLUMN, r"permute\('CHW'\)"),
        (P.retype((4, 6, 3)), COLUMN, r"Row 2 .*\(5, 7, 3\)"),
        (P.flip(0).retype((4, 6, 3)), COLUMN, r"Row 2 .*\(5, 7, 3\)"),
        (P.center_crop(W=7), COLUMN, "Row 0 .*6 values on axis 1"),
        (P.pad(H=5), COLUMN, "Row 4 .*truncate=True"),
        (P.pad(H=40, value=-1), COLUMN, "not a uint8"),
        (P.normalize(scale=9).cast("u8"), COLUMN, "Cannot cast"),
        (P.retype((None, None)), pa.array([[1]]), "one variable size"),
        (P.retype((2, None)), pa.array([[1, 2], [3]]), "Row 1 .*multiple of 2"),
        (P.retype((None, None)), pa.array([[[1]], [[2], [3, 4]]]), "Row 1 .*not a tensor"),
        (P.retype([None], dims="C", channels="R"), pa.array([[1]]), "fixed size"),
        (P.retype([None]), pa.array([{"data": [1, 2], "shape": [3]}]), "damaged"),
        (ash.to_numpy, COLUMN, "iter_numpy"),
        (ash.from_numpy, [np.ones(2), np.ones(2, "u1")], "agree in type"),
    ],
)
def test_refusals(pipeline, column, message):
    with pytest.raises(ash.TensorError, match=message):
        pipeline(column)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_advised_way_to_pass_over_misfits_works(engine):
    guarded = pl.when(pl.col("t").list.len() == 2).then("t").tensor.retype(2).tensor.sum()
    assert select(
        pl.DataFrame({"t": [[1, 2], [3]]}), guarded > 0, engine
    ).to_series().to_list() == [True, None]

"""Packed columns, plain bytes, and a spec as text."""

import json

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowshape as ash
from tests.helpers import (
    ENGINES,
    HWC,
    NUMBER_TYPES,
    address,
    as_lists,
    fixed_lists,
    images,
    pixels,
    select,
    with_extension,
)

P = ash.Pipeline()
NAME = "arrowshape.packed_tensor"


@pytest.mark.parametrize("dtype", NUMBER_TYPES[1:])
def test_a_row_is_its_little_endian_bytes(dtype):
    values = pixels(dtype=dtype)
    column = P.retype((4, 6, 3))(fixed_lists(values, np.arange(5) == 2))[1:]
    rows = [None if position == 2 else row.tobytes() for position, row in enumerate(values)][1:]
    packed, plain = P.to_packed()(column), P.to_bytes()(column)
    assert packed.type.storage_type == pa.binary(values[0].nbytes)
    assert (
        packed.type.__arrow_ext_serialize__()
        == f'{{"value_type":"{dtype}","shape":[4,6,3]}}'.encode()
    )
    assert (
        packed.to_pylist()
        == plain.to_pylist()
        == pl.Series(column).tensor.to_bytes().to_list()
        == rows
    )
    for restored in (
        P.retype(ash.spec_of(column))(plain),
        P.to_bytes().retype(ash.spec_of(column))(column),
    ):
        assert restored.to_pylist() == as_lists(values, [2])[1:]


@pytest.mark.parametrize("engine", ENGINES)
def test_verbs_keep_a_column_packed_through_parquet(tmp_path, engine):
    pq.write_table(
        pa.table({"t": P.to_packed()(images())}), tmp_path / "t.parquet", row_group_size=2
    )
    result = select(
        pl.read_parquet(tmp_path / "t.parquet"),
        pl.col("t").tensor.permute("CHW").tensor.cast("f32"),
        engine,
    )["t"]
    assert repr(result.dtype) == "packed tensor[f32, 3x4x6, CHW, RGB]"
    np.testing.assert_array_equal(result.tensor.to_numpy(), pixels().transpose(0, 3, 1, 2))
    assert repr(result.tensor.cast("bool").dtype) == "tensor[bool, 3x4x6, CHW, RGB]"


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(4)])
def test_any_binary_storage_is_read(kind):
    storage = pa.array([b"skip", b"\1\0\2\0", None, b"\3\0\4\1"], kind)
    table = with_extension(storage, NAME, '{"value_type":"uint16","shape":[2]}')[1:]
    assert P.flip(0).to_list().transform(table, "t")["t"].to_pylist() == [[2, 1], None, [260, 3]]


def test_packing_and_unpacking_copy_nothing():
    column = images()
    assert address(P.to_array()(P.to_packed()(column))) == address(column)
    assert address(pl.Series(column).tensor.to_packed().tensor.to_array()) == address(column)


def test_types_over_other_storage_do_not_mix():
    packed = P.to_packed()(images())
    assert len({packed.type, pl.Series(packed).to_arrow().type, images().type}) == 3


def test_our_flat_type_is_read_over_plain_lists():
    lists = pa.array(as_lists(pixels(), [1]), pa.list_(pa.uint8()))
    table = with_extension(lists, "arrowshape.tensor", '{"shape":[4,6,3]}')
    assert P.flip(0).transform(table, "t")["t"].to_pylist() == as_lists(pixels()[:, ::-1], [1])


@pytest.mark.parametrize(
    ("pipeline", "column", "message"),
    [
        (P.to_packed(), pa.array([[1, None]], pa.list_(pa.int8(), 2)), "fill_null"),
        (P.to_bytes(), pa.array([[True]], pa.list_(pa.bool_(), 1)), "integers and floats"),
        (P.retype([None]).to_packed(), pa.array([[1]]), "pad the rows first"),
        (P.retype(ash.TensorSpec("f32", 2)), pa.array([b"1234567"]), "length of 8 bytes"),
        (P.retype(ash.TensorSpec("f32", 2)), pa.array([b"1234"], pa.binary(4)), "needs 8 bytes"),
        (P.retype(ash.TensorSpec("f32", 72)), images(), r"cast\("),
        (P.to_bytes().retype(71), images(), "needs 71 bytes"),
        (P.retype(ash.TensorSpec("i8", 72)), P.to_packed()(images()), r"cast\("),
    ],
)
def test_refusals(pipeline, column, message):
    with pytest.raises(ash.TensorError, match=message):
        pipeline(column)


def test_a_spec_as_text():
    for spec in (HWC, ash.TensorSpec("f16", (None, 2), ["é", "C"], ["left", "right"])):
        assert ash.TensorSpec.from_json(spec.to_json().encode("utf-8-sig")) == spec
        assert ash.Pipeline.from_json(P.retype(spec).to_json()) == P.retype(spec)
    for text, message in [("[]", "an object"), ('{"shapes":[1]}', "Did you mean"), (None, "text")]:
        with pytest.raises(ash.TensorError, match=message):
            ash.TensorSpec.from_json(text)


def test_the_ways_round_what_polars_cannot_do_with_a_packed_column():
    frame = pl.DataFrame({"key": [1, 2, 1], "t": pl.Series(images(pixels(3))).tensor.to_packed()})
    shifted = frame.select(pl.col("t").tensor.to_canonical().shift().over("key").tensor.to_packed())
    assert shifted["t"].dtype == frame["t"].dtype
    written = json.loads(shifted.select(pl.col("t").tensor.to_list()).write_json())
    assert [row["t"] for row in written] == [None, None, as_lists(pixels(3))[0]]

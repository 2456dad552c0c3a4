"""Lists, bytes and other tools' tensor types."""

import json
import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowshape as ash
from tests.helpers import DATA, address, as_lists, fixed_lists, pixels, with_extension

P = ash.Pipeline()
MANIFEST = json.loads((DATA / "written_by" / "manifest.json").read_text())
VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def through(library, table, pipeline):
    if library == "pyarrow":
        result = pipeline.transform(table, "t")["t"]
        return ash.spec_of(result), result.to_pylist()
    result = pl.from_arrow(table).lazy().select(pl.col("t").pipe(pipeline)).collect()["t"]
    return ash.spec_of(result), result.to_list()


@pytest.fixture(params=["pyarrow", "polars"])
def library(request):
    return request.param


@pytest.mark.parametrize("start", [0, 1, 3])
@pytest.mark.parametrize("entry", MANIFEST, ids=lambda entry: entry["file"])
def test_files_that_other_tools_wrote(library, entry, start):
    path = DATA / "written_by" / entry["file"]
    table = (
        pq.read_table(path) if path.suffix == ".parquet" else pa.ipc.open_file(path).read_all()
    )[start:]
    if entry["shape"] is None:
        with pytest.raises(ash.TensorError, match=r"has the shape \(1, 3, 4\)"):
            through(library, table, P.retype((2, 3, 4)))
        return
    values = (
        np.arange(120)
        .reshape(5, *entry["shape"])
        .transpose(0, *np.add(entry.get("permutation", [0, 1, 2]), 1))
    )
    pipeline = (P if entry["shape_in_type"] else P.retype(entry["shape"])).flip(1)
    spec, rows = through(library, table, pipeline)
    assert (spec.shape, spec.value_type) == (values.shape[1:], pa.type_for_alias(entry["dtype"]))
    assert rows == as_lists(values[:, :, ::-1], entry["null_rows"])[start:]
    if path.suffix == ".parquet":
        assert (
            pl.scan_parquet(path)
            .select(pl.col("t").pipe(pipeline))
            .collect()["t"]
            .to_list()[start:]
            == rows
        )


def test_daft_images_bring_names_and_labels():
    field = pq.read_schema(DATA / "written_by" / "daft_fixed_image.parquet").field("t")
    assert ash.spec_of(field) == ash.TensorSpec("uint8", (2, 4, 3), "HWC", "RGB")


def test_rays_first_type(library):
    table = with_extension(pa.array([[1, 2, 3, 4, 5, 6], None]), "ray.data.arrow_tensor", "[2, 3]")
    assert through(library, table, P.flip(0))[1] == [[4, 5, 6, 1, 2, 3], None]


def test_pickled_metadata_is_never_unpickled():
    table = with_extension(pa.array([[1, 2]]), "ray.data.arrow_tensor", pickle.dumps((2,)))
    with pytest.raises(ash.TensorError, match="not valid JSON"):
        P.transform(table, "t")


def variable(name, metadata, *shapes):
    storage = pa.struct({"data": pa.list_(pa.int8()), "shape": pa.list_(pa.int32(), 2)})
    rows = [shape and {"data": list(range(6)), "shape": shape} for shape in shapes]
    return with_extension(pa.array(rows, storage), name, metadata)


@pytest.mark.parametrize(
    ("name", "metadata"),
    [
        ("arrow.variable_shape_tensor", "{}"),
        ("ray.data.arrow_variable_shaped_tensor", "2"),
        ("daft.super_extension", '{"datatype":{"Tensor":"Int8"}}'),
    ],
)
def test_variable_shapes_that_all_agree(library, name, metadata):
    table = variable(name, metadata, [2, 3], None, [2, 3], [3, 2])
    assert through(library, table[:3], P.retype((2, 3)).flip(0))[1] == [
        [3, 4, 5, 0, 1, 2],
        None,
        [3, 4, 5, 0, 1, 2],
    ]
    with pytest.raises(ash.TensorError, match=r"has the shape \(3, 2\)"):
        through(library, table, P.retype((2, 3)))


def test_arrows_variable_type_keeps_its_names_and_permutation(library, tmp_path):
    table = variable(
        "arrow.variable_shape_tensor", '{"dim_names":["H","W"],"permutation":[1,0]}', [2, 3]
    )
    pq.write_table(table, tmp_path / "t.parquet")
    for read_back in (table, pq.read_table(tmp_path / "t.parquet")):
        assert through(library, read_back, P.retype((3, 2))) == (
            ash.TensorSpec("int8", (3, 2), "WH"),
            [[0, 3, 1, 4, 2, 5]],
        )


def sparse(indices, values, size=4):
    return {"type": 0, "size": size, "indices": indices, "values": values}


def test_spark_vectors_dense_and_sparse(library):
    rows = [
        sparse([0], [9.0]),
        sparse([1, 3], [5.0, 7.0]),
        None,
        {"type": 1, "values": [1, 2, 3, 4]},
        sparse([], []),
    ]
    table = pa.table({"t": pa.array(rows, VECTOR)})[1:]
    assert through(library, table, P.retype((2, 2)))[1] == [
        [0, 5, 0, 7],
        None,
        [1, 2, 3, 4],
        [0] * 4,
    ]


@pytest.mark.parametrize(
    "row",
    [
        sparse([4], [1.0]),
        sparse([-1], [1.0]),
        sparse([1, 1], [1.0, 2.0]),
        sparse([1], []),
        sparse([], [], 5),
        {"type": 1, "values": [1]},
        {"type": 1},
        {"type": 7, "values": [1] * 4},
    ],
)
def test_malformed_spark_vectors_are_refused(row):
    with pytest.raises(ash.TensorError):
        P.retype(4)(pa.array([row], VECTOR))


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(72)])
def test_bytes(library, kind):
    rows = [None if index == 2 else row.tobytes() for index, row in enumerate(pixels())]
    table = pa.table({"t": pa.array(rows, kind)})[1:]
    assert (
        through(library, table, P.retype((4, 6, 3)).flip(2))[1]
        == as_lists(pixels()[..., ::-1], [2])[1:]
    )


@pytest.mark.parametrize(
    ("rows", "shape"),
    [
        ([[1, 2, 3], [4]], 2),
        ([[1, 2], []], 2),
        ([b"abc", b"d"], 2),
        ([[[1, 2, 3], [4]]], (2, 2)),
        ([[[1, 2, 3], [4, 5, 6]]], (3, 2)),
    ],
)
def test_wrong_lengths_are_refused_even_if_the_total_fits(library, rows, shape):
    with pytest.raises(ash.TensorError, match="needs a length of"):
        through(library, pa.table({"t": rows}), P.retype(shape))


@pytest.mark.parametrize("inner", [pa.list_(pa.int8()), pa.list_(pa.int8(), 2)])
@pytest.mark.parametrize("size", [-1, 2])
def test_a_null_inner_list_is_null_elements(library, inner, size):
    table = pa.table(
        {"t": pa.array([None, [[1, 2], None], [[3, None], [5, 6]]], pa.list_(inner, size))}
    )
    assert through(library, table, P.retype((2, 2)).flip(0))[1] == [
        None,
        [None, None, 1, 2],
        [5, 6, 3, None],
    ]


def test_regular_lists_are_not_copied_and_list_views_are_read():
    lists = pa.array([[1, 2], [3, 4], [5, 6]])[1:]
    assert address(P.retype(2)(lists)) == address(lists)
    assert P.retype(2)(pa.ListViewArray.from_arrays([2, 0], [2, 2], [1, 2, 3, 4])).to_pylist() == [
        [3, 4],
        [1, 2],
    ]


def test_a_child_that_is_renamed_and_not_null(library):
    strict = fixed_lists(pixels()).cast(
        pa.list_(pa.field("element", pa.uint8(), nullable=False), 72)
    )
    assert through(library, pa.table({"t": strict}), P.retype((8, 9)))[1] == as_lists(pixels())


def test_unknown_extension_types_are_not_guessed_at(library):
    with pytest.raises(ash.TensorError, match="not a tensor type"):
        through(library, with_extension(fixed_lists(pixels()), "geo.point", ""), P.flatten())


def test_a_shape_stands_in_for_pickled_metadata(library):
    table = with_extension(
        pa.array([[1, 2]]),
        "ray.data.arrow_tensor",
        pickle.dumps((2,), 0) if library == "polars" else pickle.dumps((2,)),
    )
    assert through(library, table, P.retype(2).flip(0))[1] == [[2, 1]]


def test_lances_bfloat16_is_read_as_float32(library):
    item = with_extension(pa.array([], pa.binary(2)), "lance.bfloat16", "").field("t")
    halves = pa.array(
        [number.tobytes()[2:] for number in np.float32([1.5, -2, 0.25, 8])], pa.binary(2)
    )
    table = pa.table({"t": pa.FixedSizeListArray.from_arrays(halves, type=pa.list_(item, 2))})
    assert through(library, table[1:], P.flip(0)) == (ash.TensorSpec("float32", 2), [[8, 0.25]])

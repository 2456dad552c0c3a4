import io
import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowshape as ash
from tests.helpers import HWC, as_lists, fixed_lists, images, pixels, run_python, with_extension

BGR = ash.TensorSpec("uint8", (4, 6, 3), "HWC", "BGR")


@pytest.mark.parametrize(
    "spelling", ["uint8", "u8", "UInt8", pa.uint8(), pl.UInt8, pl.UInt8(), np.uint8, np.dtype("u1")]
)
def test_value_types_have_many_spellings(spelling):
    assert ash.TensorSpec(spelling, [4, 6, 3], ["H", "W", "C"], ["R", "G", "B"]) == HWC


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("flaot32", 3), "Did you mean 'float32'"),
        (("f8", 3), "must be a type"),
        ((pl.Object, 3), "Arrow has no type"),
        ((pl.Int128, 3), "at most 64 bits"),
        ((pl.List(pl.Int8), 3), "flat values"),
        (("u8", ()), "one or more"),
        (("u8", (2, 0)), "at least 1"),
        (("u8", (2.0, 3)), "must be an integer"),
        (("u8", (True, 3)), "must be an integer"),
        (("u8", (1,) * 33), "limit of 32"),
        (("u8", (1 << 16, 1 << 15)), "Arrow's limit"),
        (("u8", (2, 3, 4, 5), "time"), "is one name"),
        (("u8", (2, 3), "HWC"), "2 are needed"),
        (("u8", (2, 3), ["h", "H"]), "twice"),
        (("u8", (2, 3), ["C", "channel"]), "twice"),
        (("u8", (2,), "C:R,G"), "holds labels"),
        (("u8", (2,), "\ud800"), "valid Unicode"),
        (("u8", (2,), "x" * (1 << 20)), "limit"),
        (("u8", (2, 3), "HW", "RGB"), "needs an axis named C"),
        (("u8", (2, 3), "HC", "RG"), "3 are needed"),
        (("u8", (2,), "C", ["a,b", "c"]), "holds ','"),
    ],
)
def test_bad_specs_are_refused(arguments, message):
    with pytest.raises(ash.TensorError, match=message):
        ash.TensorSpec(*arguments)


def test_a_lone_name_is_a_string():
    spec = ash.TensorSpec("f32", 1, dims="channel", channels="grey")
    assert (spec.dims, spec.channels) == (("channel",), ("grey",))


def test_metadata_is_format_1():
    text = '{"shape":[4,6,3],"dim_names":["H","W","C"],"channels":["R","G","B"]}'
    assert (
        HWC.to_arrow().__arrow_ext_serialize__().decode() == HWC.to_polars().ext_metadata() == text
    )
    assert (
        ash.TensorSpec("u8", 2, "é").to_polars().ext_metadata() == '{"shape":[2],"dim_names":["é"]}'
    )


def test_types_with_other_labels_do_not_mix():
    assert HWC.to_arrow() != BGR.to_arrow()
    assert len({HWC.to_arrow(), HWC.to_arrow(), BGR.to_arrow()}) == 2
    tables = [pa.table({"t": images(channels=order)}) for order in ("RGB", "BGR")]
    with pytest.raises(pa.ArrowInvalid):
        pa.concat_tables(tables)
    with pytest.raises(pl.exceptions.PolarsError):
        pl.concat([pl.from_arrow(table) for table in tables])


def _write_ipc(table, file):
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write(table)


@pytest.mark.parametrize("canonical", [False, True])
@pytest.mark.parametrize("writer", ["pyarrow", "polars"])
@pytest.mark.parametrize("format", ["parquet", "ipc"])
def test_the_type_survives_files_in_either_direction(format, writer, canonical):
    column = ash.Pipeline().retype(HWC.shape, dims="HWC", channels="RGB")(
        fixed_lists(pixels(), np.arange(5) == 2)
    )
    table = pa.table({"t": ash.Pipeline().to_canonical()(column) if canonical else column})
    file = io.BytesIO()
    if writer == "polars":
        getattr(pl.from_arrow(table), f"write_{format}")(file)
    else:
        (pq.write_table if format == "parquet" else _write_ipc)(table, file)
    data = file.getvalue()
    by_arrow = (
        pq.ParquetFile(io.BytesIO(data)).read()
        if format == "parquet"
        else pa.ipc.open_file(data).read_all()
    )
    by_polars = getattr(pl, f"read_{format}")(data)
    assert ash.spec_of(by_arrow["t"]) == ash.spec_of(by_polars["t"]) == HWC
    expected = as_lists(pixels()[..., ::-1], [2])
    assert ash.Pipeline().flip("C")(by_arrow["t"]).to_pylist() == expected
    assert by_polars["t"].tensor.flip("C").to_list() == expected


def test_the_type_survives_pickle():
    for value in (HWC, HWC.to_arrow(), HWC.to_polars(), images(), pl.Series(images())):
        assert ash.spec_of(pickle.loads(pickle.dumps(value))) == HWC
    assert pickle.loads(pickle.dumps(ash.TensorError("x"))).args == ("x",)


def test_canonical_is_lossless_and_spelled_as_pyarrow_spells_it():
    spec = ash.TensorSpec("uint8", (4, 6, 3), ['é"\\\n', "W", "C"], "RGB")
    column = ash.from_numpy(pixels(), dims=spec.dims, channels="RGB")
    by_arrow = ash.Pipeline().to_canonical()(column)
    assert by_arrow.type == pa.fixed_shape_tensor(pa.uint8(), [4, 6, 3], ['é"\\\n', "W", "C:R,G,B"])
    assert pl.Series(column).tensor.to_canonical().dtype == pl.Series(by_arrow).dtype
    assert ash.spec_of(by_arrow) == spec
    assert ash.Pipeline().flip("C")(by_arrow).type.dim_names[2] == "C:B,G,R"


@pytest.mark.parametrize("permutation", [[0, 1, 2], [2, 0, 1], [1, 2, 0]])
def test_a_permutation_is_an_implicit_permute(permutation):
    stored = pa.fixed_shape_tensor(pa.uint8(), [4, 6, 3], ["H", "W", "C:R,G,B"], permutation)
    column = pa.ExtensionArray.from_storage(stored, fixed_lists(pixels()))
    logical = pixels().transpose(0, *np.add(permutation, 1))
    assert ash.spec_of(column).dims == tuple("HWC"[axis] for axis in permutation)
    np.testing.assert_array_equal(ash.to_numpy(column, copy=False), logical)
    respelled = pl.Series(column).tensor.retype()
    assert "permutation" not in respelled.dtype.ext_metadata()
    assert respelled.to_list() == as_lists(logical)
    assert pl.Series(column).tensor.permute("HWC").to_list() == as_lists(pixels())


def test_retype_respells_metadata():
    storage = pl.Series(fixed_lists(pixels()))
    spaced = storage.ext.to(
        pl.Extension("arrow.fixed_shape_tensor", storage.dtype, '{"shape": [72]}')
    )
    assert len(pl.concat([spaced.tensor.retype(), storage.tensor.to_canonical()])) == 10


@pytest.mark.parametrize(
    "metadata",
    ["", "{", "[]", '{"shape":[5]}', '{"shape":72}', '{"shape":[72],"order":"F"}', "[" * 100_000],
)
def test_a_damaged_column_leaves_the_others_readable(tmp_path, metadata):
    path = tmp_path / "damaged.parquet"
    pq.write_table(with_extension(fixed_lists(pixels()), "arrowshape.tensor", metadata), path)
    assert pq.read_table(path, columns=["id"])["id"].to_pylist() == [0, 1, 2, 3, 4]
    frame = pl.read_parquet(path)
    assert "damaged" in str(frame)
    for column in (pq.read_table(path)["t"], frame["t"]):
        with pytest.raises(ash.TensorError, match="cannot be read"):
            ash.Pipeline().flatten()(column)
    assert frame["t"].ext.storage().tensor.retype((8, 9)).to_list() == as_lists(pixels())


def test_importing_again_is_harmless():
    code = """
        import warnings
        warnings.simplefilter("error")
        old = ash.from_numpy(np.zeros((1, 2)))
        for name in [name for name in sys.modules if name.startswith("arrowshape")]:
            del sys.modules[name]
        import arrowshape
        print(pl.Series(old).tensor.unsqueeze(0).dtype)
    """
    assert run_python(code) == "tensor[f64, 1x2]"


def test_usual_letters_may_be_lower_case():
    assert ash.TensorSpec("u8", (4, 6, 3), "hwc", "rgb") == HWC
    with pytest.raises(ash.TensorError, match="is one name"):
        ash.TensorSpec("u8", 4, "C", "gray")


@pytest.mark.parametrize(
    "names", [["node", "node"], ["", "x"], ["C", "channel"], ["C:a", "y"], ["", ""]]
)
def test_any_names_of_the_canonical_type_open(names):
    square = pa.fixed_shape_tensor(pa.uint8(), (2, 2), names)
    column = pa.ExtensionArray.from_storage(square, pa.array([[1, 2, 3, 4]], square.storage_type))
    assert ash.Pipeline().permute([1, 0])(column).to_pylist() == [[1, 3, 2, 4]]

"""The namespace within Polars' queries."""

import io
import pickle

import numpy as np
import polars as pl
import pytest

import arrowshape as ash
from tests.helpers import ENGINES, ROOT, as_lists, images, pixels, run_python, select

CHW = pixels().transpose(0, 3, 1, 2)
TO_CHW = pl.col("a").tensor.permute("CHW")


@pytest.fixture
def frame():
    return pl.DataFrame({"key": [0, 1, 0, 1, 0], "a": images(), "b": images(channels="BGR")})


@pytest.mark.parametrize("engine", ENGINES)
def test_several_columns_are_each_planned(frame, engine):
    result = select(frame, pl.col("a", "b").tensor.reorder_channels("RGB"), engine)
    assert result["a"].to_list() == as_lists(pixels())
    assert result["b"].to_list() == as_lists(pixels()[..., ::-1])


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_groups_and_windows(frame, engine):
    groups = (
        frame.lazy().group_by("key").agg(TO_CHW, first=pl.col("a").first().tensor.permute("CHW"))
    )
    result = groups.sort("key").collect(engine=engine)
    assert result.schema == groups.collect_schema()
    assert result["a"].to_list() == [as_lists(CHW[::2]), as_lists(CHW[1::2])]
    assert result["first"].to_list() == as_lists(CHW[:2])
    listed = frame.select(pl.col("a").implode())
    on_items = pl.col("a").list.eval(pl.element().tensor.permute("CHW"))
    assert select(listed, on_items, engine)["a"].to_list() == [as_lists(CHW)]
    assert select(frame, TO_CHW.over("key"), engine)["a"].to_list() == as_lists(CHW)


@pytest.mark.parametrize("engine", ENGINES)
def test_struct_fields(frame, engine):
    nested = frame.select(s=pl.struct("key", "a"))
    inside = pl.col("s").struct.with_fields(pl.field("a").tensor.permute("CHW")).struct.field("a")
    for expr in (inside, pl.col("s").struct.field("a").tensor.permute("CHW")):
        assert select(nested, expr, engine)["a"].to_list() == as_lists(CHW)


@pytest.mark.parametrize("engine", ENGINES)
def test_digits_from_csv_columns(engine):
    path = ROOT / "examples" / "data" / "mnist_100.csv"
    digits = pl.concat_arr(pl.nth(range(784))).tensor.retype((28, 28)).tensor.permute([1, 0])
    result = select(pl.read_csv(path, has_header=False), digits, engine).to_series()
    expected = np.loadtxt(path, delimiter=",")[:, :784].reshape(-1, 28, 28).swapaxes(1, 2)
    np.testing.assert_array_equal(result.tensor.to_numpy(), expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_streaming_batches_keep_their_offsets(engine):
    values = np.arange(300_000 * 6, dtype="int32").reshape(-1, 2, 3)
    result = select(pl.DataFrame({"t": ash.from_numpy(values)}), pl.col("t").tensor.flip(1), engine)
    np.testing.assert_array_equal(result["t"].tensor.to_numpy(), values[..., ::-1])


def test_filters_push_down_to_the_scan(frame, tmp_path):
    frame.write_parquet(tmp_path / "t.parquet")
    query = pl.scan_parquet(tmp_path / "t.parquet").with_columns(TO_CHW).filter(pl.col("key") == 1)
    assert "SELECTION" in query.explain()
    assert query.collect()["a"].to_list() == as_lists(CHW[1::2])


def test_a_chain_is_one_callback_and_a_retype_is_none(frame):
    def callbacks(expr):
        return frame.lazy().select(expr).explain().count("python_udf")

    chain = TO_CHW.pipe(ash.Pipeline().flip("W")).tensor.normalize(mean=1)
    assert callbacks(chain) == 1
    assert callbacks(chain.reverse().tensor.flip("H")) == 2
    assert callbacks(pl.col("a").tensor.flatten().tensor.retype((8, 9))) == 0
    assert callbacks(TO_CHW.tensor.permute("HWC")) == 0


def test_branches_of_a_chain_do_not_disturb_each_other(frame):
    result = frame.select(w=TO_CHW.tensor.flip("W"), h=TO_CHW.tensor.flip("H"), same=TO_CHW)
    assert result["w"].to_list() == as_lists(CHW[..., ::-1])
    assert result["h"].to_list() == as_lists(CHW[:, :, ::-1])
    assert result["same"].to_list() == as_lists(CHW)


@pytest.mark.parametrize("engine", ENGINES)
def test_errors_keep_their_class_and_name_the_column(engine):
    ragged = pl.DataFrame({"t": [[1, 2, 3], [4], [5, 6]]})
    with pytest.raises(
        ash.TensorError, match="Column 't': Row . of this batch has [31] values.*length of 2"
    ):
        select(ragged, pl.col("t").tensor.retype(2), engine)


def test_plans_and_expressions_serialise(frame, tmp_path):
    assert frame.select(pickle.loads(pickle.dumps(TO_CHW)))["a"].to_list() == as_lists(CHW)
    query = frame.lazy().select(TO_CHW)
    query.collect_schema()
    assert pl.LazyFrame.deserialize(io.BytesIO(query.serialize())).collect()[
        "a"
    ].to_list() == as_lists(CHW)


@pytest.mark.parametrize(
    "way_round",
    [
        lambda left, right: left.lazy().join(right.lazy(), on="id", how="left").collect(),
        lambda left, right: left.join(right.rechunk(), on="id", how="left"),
        lambda left, right: left.join(
            right.with_columns(pl.col("t").tensor.to_array()), on="id", how="left"
        ),
    ],
)
def test_the_ways_round_polars_left_join_panic(way_round):
    table = pl.DataFrame({"id": range(5), "t": images()})
    joined = way_round(
        pl.DataFrame({"id": [3, 9]}), pl.concat([table[:2], table[2:]], rechunk=False)
    )
    assert joined.sort("id")["t"].tensor.flatten().to_list() == [pixels()[3].ravel().tolist(), None]


def test_small_jobs_load_no_heavy_package():
    code = """
        frame = pl.DataFrame({"t": ash.from_numpy(np.zeros((1, 224, 224, 3), "uint8"), dims="HWC")})
        for _ in range(200):
            frame.select(pl.col("t").tensor.permute("CHW").tensor.normalize(mean=3))
        heavy = {"llvmlite", "torch", "ray", "PIL", "onnx", "onnxruntime", "tensorflow"}
        print(heavy & set(sys.modules))
    """
    assert run_python(code) == "set()"

"""`predict` with plain functions, which need no runtime. The real ones are in `integration/`."""

import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import arrowshape as ash
from tests.helpers import ENGINES, images, is_a_trial, pixels, ragged, rows_of, select

P = ash.Pipeline()


class Recorder:
    def __init__(self):
        self.shapes = []

    def __call__(self, batch):
        if not is_a_trial():
            self.shapes.append(batch.shape)
        return batch * 2.0


def test_batches_span_chunks_and_pass_over_null_rows():
    model, column = Recorder(), ash.from_numpy([*pixels(3), None, *pixels(4)])
    result = ash.predict(
        pa.chunked_array([column[position : position + 2] for position in range(0, 8, 2)]),
        model,
        batch_size=3,
    )
    assert [shape[0] for shape in model.shapes] == [3, 3, 1]
    assert rows_of(result) == [*(pixels(3) * 2.0).tolist(), None, *(pixels(4) * 2.0).tolist()]


def test_rows_of_one_shape_go_together_and_sizes_follow_them():
    model, (rows, column) = Recorder(), ragged([(2, 3), (5, 3), None, (2, 3)])
    result = ash.predict(column, model)
    assert (sorted(model.shapes), str(result.type)) == ([(1, 5, 3), (2, 2, 3)], "tensor[f64, ?x3]")
    assert rows_of(result) == [row if row is None else (row * 2.0).tolist() for row in rows]
    assert str(ash.predict(column, lambda x: x.sum(1)).type) == "tensor[u64, 3]"


@pytest.mark.parametrize("engine", ENGINES)
def test_verbs_on_both_sides_share_its_callback(engine):
    model = Recorder()
    frame = pl.DataFrame({"t": images(), "mask": [[1, 0, 0]] * 5})
    chain = (
        pl.col("t")
        .tensor.permute("CHW")
        .tensor.predict(model)
        .tensor.mean(0, mask="mask")
        .tensor.max()
    )
    assert frame.lazy().select(chain).explain().count("python_udf") == 1
    assert (
        select(frame, chain, engine)["t"].to_list() == (pixels()[..., 0].max((1, 2)) * 2).tolist()
    )
    assert sum(shape[0] for shape in model.shapes) == 5


def describe(vector, weight, name):
    return {
        "sum": vector.sum(1) * weight,
        "name": [letter.upper() for letter in name],
        "turned": -vector.T,
    }


@pytest.mark.parametrize("engine", ENGINES)
def test_structs_in_and_out(engine):
    frame = pl.DataFrame(
        {
            "vector": [[1, 2], [3, 4], [5, 6]],
            "weight": [2.0, None, 1.0],
            "name": pl.Series(list("abc"), dtype=pl.Categorical),
        }
    )
    scored = select(
        frame,
        pl.struct(pl.all()).tensor.predict(describe, output=["name", "sum", "turned"]),
        engine,
    ).to_series()
    assert scored.is_null().to_list() == [False, True, False]
    assert scored.struct["name"].to_list() == ["A", None, "C"]
    assert scored.struct["sum"].to_list() == [6, None, 11]
    assert rows_of(scored.struct["turned"]) == [[-1, -2], None, [-5, -6]]


def test_a_dict_of_columns_of_any_kind():
    given = {
        "vector": np.int8([[1, 2], [3, 4]]),
        "weight": np.array([1.0, 2.0]),
        "name": np.array(["a", "b"]),
    }
    result = ash.predict(given, describe, output=["sum", "name"])
    assert (result["sum"].tolist(), result["name"].tolist()) == ([3, 14], ["A", "B"])
    mixed = given | {
        "weight": pl.Series("w", [1.0, None]),
        "name": pa.chunked_array([["a"], ["b"]]),
    }
    assert ash.predict(mixed, describe, output="sum").to_list() == [[3], None]


def test_a_function_may_write_to_its_input_and_reuse_its_output():
    kept = np.zeros((8, 4, 6, 3), "uint8")

    def careless(batch):
        batch += 1
        kept[: len(batch)] = batch
        return kept[: len(batch)], None

    values = pixels()
    first = ash.predict(values, careless)
    ash.predict(values[::-1], careless)
    np.testing.assert_array_equal([values + 1, first], [pixels() + 1] * 2)


def test_a_pipeline_holds_a_model_but_does_not_save_it():
    pipeline = P.cast("f32").predict(np.sqrt, batch_size=2).sum()
    assert pickle.loads(pickle.dumps(pipeline)) == pipeline
    assert repr(pipeline) == "Pipeline().cast('float32').predict(<sqrt>, batch_size=2).sum()"
    assert pipeline(np.array([[4, 9]])).tolist() == [5]
    with pytest.raises(ash.TensorError, match="run no code"):
        pipeline.to_json()


@pytest.mark.parametrize(
    ("column", "model", "options", "message"),
    [
        (
            {"vector": pixels(), "wieght": np.ones(5)},
            describe,
            {},
            r"needs the inputs \['weight', 'name'\], and has no inputs \['wieght'\]",
        ),
        (images(), lambda x: (x, x), {}, "2 outputs: '0'.*'1'"),
        (images(), lambda x: {"a": x}, {"output": ["b", "c"]}, "no output 'b'.*no output 'c'"),
        (images(), lambda x: x.sum(), {}, "cannot be split"),
        (
            images(),
            lambda x: x[:, : 2 - is_a_trial()] / 2,
            {},
            "depends on the values, pass returns",
        ),
        (images(), lambda x: x + 0.5 if x.any() else x, {}, "one type"),
        (images(), lambda x: 1 / 0, {}, "division by zero"),
        ({"a": np.ones(1), "b": np.ones(2)}, describe, {}, "one length"),
        (pa.array([b"x"]), np.sqrt, {}, r"decode\(\)"),
    ],
)
def test_refusals(column, model, options, message):
    with pytest.raises(ash.TensorError, match=message):
        ash.predict(column, model, **options)

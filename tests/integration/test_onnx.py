import json
import pickle
import warnings

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pyarrow as pa
import pytest
from onnx import helper

import arrowshape as ash
from arrowshape.cli import main
from arrowshape.models.loading import ModelSource
from tests.helpers import ENGINES, as_lists, fixed_lists, images, pixels, run_python, select
from tests.integration.graphs import BGR, NCHW, negation, save, value

CHW = pixels().transpose(0, 3, 1, 2).astype("float32")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("load", [str, onnx.load, onnxruntime.InferenceSession])
def test_denotations_give_names_and_labels(path, load):
    model = load(negation(path, ["N", 3, 4, 6], NCHW, **BGR))
    assert ash.model_input(model) == ash.TensorSpec("float32", (3, 4, 6), "CHW", "BGR")
    np.testing.assert_array_equal(
        ash.to_numpy(ash.predict(images(), model, cast=True)), -CHW[:, ::-1]
    )
    for contradiction in ({"channels": "RGB"}, {"dims": "HWC"}):
        with pytest.raises(ash.TensorError, match="contradicts"):
            ash.model_input(model, **contradiction)


@pytest.mark.parametrize(
    ("shape", "roles"),
    [
        (["N", 3, 4, 6], None),
        ([1, 3, 4, 6], None),
        ([3, 3, 4, 6], None),
        ([3, 4, 6], None),
        ([3, 4, 6], NCHW[1:]),
        (["N", 3, "h", "w"], None),
        (["N", "c", "h", "w"], NCHW),
        ([3, "h", "w"], None),
    ],
)
@pytest.mark.parametrize("engine", ENGINES)
def test_every_kind_of_batch_axis(path, shape, roles, engine):
    column = pl.Series("t", fixed_lists(pixels(), np.arange(5) == 1)).tensor.retype(
        (4, 6, 3), dims=["y", "x", "channel"]
    )
    scores = pl.col("t").tensor.predict(negation(path, shape, roles), batch_size=2, cast=True)
    assert (
        pl.LazyFrame(schema={"t": column.dtype}).select(scores).collect_schema()["t"]
        == ash.TensorSpec("f32", (3, 4, 6)).to_polars()
    )
    assert select(column.to_frame(), scores, engine)["t"].to_list() == as_lists(-CHW, [1])


def test_model_input_with_variable_sizes_and_fixed_batches(path):
    with pytest.raises(ash.TensorError, match="shape="):
        ash.model_input(negation(path, ["N", 3, "h", "w"]))
    assert ash.model_input(path, shape=(3, 4, 6), dims="CHW", channels="RGB").channels == (
        "R",
        "G",
        "B",
    )
    with pytest.raises(ash.TensorError, match="does not fit"):
        ash.model_input(path, shape=(4, 6, 3))
    assert ash.model_input(negation(path, [8, 28, 27])).shape == (28, 27)
    assert ash.model_input(path, shape=(8, 28, 27)).shape == (8, 28, 27)
    pooling = [helper.make_node("ReduceSum", ["x"], ["y"], keepdims=0)]
    assert ash.model_input(
        save(path, pooling, [value("x", [3, 4, 6])], [value("y", [])])
    ).shape == (3, 4, 6)
    np.testing.assert_array_equal(ash.predict(CHW, path)[:, 0], CHW.sum((1, 2, 3)))


def test_a_wrong_layout_fails_when_the_query_is_planned(path):
    scores = pl.col("t").tensor.predict(negation(path, ["N", 3, 4, 6]), cast=True)
    for spec in (
        ash.TensorSpec("u8", (4, 6, 3)),
        ash.TensorSpec("u8", 72),
        ash.TensorSpec("u8", (5, 6, 3), "HWC"),
    ):
        with pytest.raises(ash.TensorError, match="wants tensor\\[f32, 3x4x6\\]"):
            pl.LazyFrame(schema={"t": spec.to_polars()}).select(scores).collect_schema()


def test_a_height_that_could_be_the_channels_is_not_guessed_at(path):
    model, values = negation(path, ["N", 3, "h", "w"]), pixels(shape=(3, 5, 3))
    with pytest.raises(ash.TensorError, match="to_array"):
        ash.predict(images(values), model)
    scores = ash.predict(ash.Pipeline().permute("CHW").to_array()(images(values)), model, cast=True)
    np.testing.assert_array_equal(ash.to_numpy(scores), -1.0 * values.transpose(0, 3, 1, 2))


def test_a_proto_that_is_edited_is_read_again(path):
    model = onnx.load(negation(path, ["N", 3, 4, 6], NCHW))
    assert ash.model_input(model).channels is None
    helper.set_model_props(model, BGR)
    assert ash.model_input(model).channels == ("B", "G", "R")


def test_several_inputs_and_outputs_go_by_name(path):
    nodes = [
        helper.make_node("Neg", ["a"], ["minus"]),
        helper.make_node("Add", ["a", "b"], ["sum"]),
    ]
    save(
        path,
        nodes,
        [value(name, ["N", 72]) for name in "ab"],
        [value(name, ["N", 72]) for name in ("minus", "sum")],
    )
    assert ash.model_input(path, input="b").shape == (72,)
    assert ash.predict(
        images(), path, input="a", output="minus", cast=True
    ).to_pylist() == as_lists(-pixels().astype(int))
    for names, message in [
        ({}, "2 inputs: 'a'.*'b'"),
        ({"input": "a"}, "2 outputs: 'minus'.*'sum'"),
        ({"input": "a", "output": "summ"}, "Did you mean 'sum'"),
        ({"input": "a", "output": "sum"}, r"also needs the inputs \['b'\]"),
    ]:
        with pytest.raises(ash.TensorError, match=message):
            ash.predict(images(), path, **names)


def test_batches_are_bounded_and_skip_null_rows(path):
    # Each row's score is the size of the batch that it came in.
    nodes = [
        helper.make_node("Sub", ["x", "x"], ["zeros"]),
        helper.make_node("Exp", ["zeros"], ["ones"]),
        helper.make_node("ReduceSum", ["ones"], ["count"]),
        helper.make_node("Mul", ["ones", "count"], ["y"]),
    ]
    save(path, nodes, [value("x", ["N", 1])], [value("y", ["N", 1])])
    column = fixed_lists(np.zeros((6, 1)), np.arange(6) == 1)
    assert ash.predict(column, path, batch_size=3).to_pylist() == [[3], None, [3], [3], [2], [2]]
    assert ash.predict(column[:0], path).to_pylist() == []
    with pytest.raises(ash.TensorError, match="null elements"):
        ash.predict(pa.array([[None]], pa.list_(pa.float32(), 1)), path)


def test_verbs_before_predict_are_one_callback_with_it(path):
    scores = pl.col("t").tensor.normalize(mean=5).tensor.predict(negation(path, ["N", 3, 4, 6]))
    query = pl.LazyFrame({"t": images()}).select(pickle.loads(pickle.dumps(scores)))
    assert query.explain().count("python_udf") == 1
    np.testing.assert_array_equal(query.collect()["t"].tensor.to_numpy(), 5 - CHW)


def test_a_model_is_loaded_once_until_its_file_changes(path):
    first = ModelSource.of(negation(path, ["N", 72])).load()
    assert ModelSource.of(str(path)).load() is first
    assert ash.model_input(negation(path, ["N", 8, 9])).shape == (8, 9)


def test_scoring_in_a_forked_child(path):
    code = """
        import functools, multiprocessing
        score = functools.partial(ash.predict, model=sys.argv[1])
        values = np.ones((64, 100_000), "float32")
        score(values)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(score, [values]).get(60).sum())
    """
    assert float(run_python(code, negation(path, ["N", 100_000]))) == -6_400_000


def test_inspect_prints_the_inputs_and_refuses_a_damaged_model(path, capsys):
    assert main(["inspect", "--json", str(negation(path, ["N", 3, 4, 6], NCHW, **BGR))]) == 0
    assert (
        json.loads(capsys.readouterr().out)["models"][0]["inputs"][0]["type"]
        == "tensor[f32, 3x4x6, CHW, BGR]"
    )
    path.write_bytes(b"not a model")
    assert main(["inspect", str(path)]) == 1
    assert "does not load" in capsys.readouterr().err


def as_pipeline(node, shape, operands):
    """Spell an ONNX node over one row with our verbs."""
    attributes = {
        attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute
    }
    pipeline, rank, block = ash.Pipeline(), len(shape), attributes.get("blocksize")
    depth = "(c p q)" if attributes.get("mode") == b"CRD" else "(p q c)"
    match node.op_type:
        case "Reshape":
            return ash.dialects.onnx_reshape(operands[0])
        case "Transpose":
            return pipeline.permute(attributes.get("perm", range(rank)[::-1]))
        case "Flatten":
            return pipeline.retype((int(np.prod(shape[: attributes.get("axis", 1)])), -1))
        case "Squeeze":
            for axis in sorted(operands[0] % rank, reverse=True):
                pipeline = pipeline.squeeze(axis)
        case "Unsqueeze":
            for axis in sorted(operands[0] % (rank + len(operands[0]))):
                pipeline = pipeline.unsqueeze(axis)
        case "DepthToSpace":
            return pipeline.rearrange(f"n {depth} h w -> n c (h p) (w q)", p=block, q=block)
        case "SpaceToDepth":
            return pipeline.rearrange(f"n c (h p) (w q) -> n {depth} h w", p=block, q=block)
    return pipeline


def test_the_onnx_packages_own_node_cases():
    from onnx.backend.test.case.node import collect_testcases

    operators = {
        "Reshape",
        "Transpose",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "DepthToSpace",
        "SpaceToDepth",
    }
    with warnings.catch_warnings(action="ignore"):
        cases = [
            case
            for case in collect_testcases(None)
            if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in operators
        ]
    matched, refused = [], []
    for case in cases:
        (values, *operands), (expected,) = case.data_sets[0]
        try:
            result = as_pipeline(case.model.graph.node[0], values.shape, operands)(values[None])
        except ash.TensorError:
            refused.append(values.size)
        else:
            np.testing.assert_array_equal(result[0], expected, case.name, strict=True)
            matched.append(case.name)
    assert len(matched) >= 40
    assert refused == [0]

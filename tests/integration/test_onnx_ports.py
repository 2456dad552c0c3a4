"""Batch axes, declared layouts, optional ports and the cache, on small ONNX graphs."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pyarrow.parquet as pq
import pytest

import arrowshape as ash
from arrowshape.cli import main
from arrowshape.models.loading import ModelSource
from arrowshape.support import cpus
from tests.helpers import images, pixels, ragged, rows_of
from tests.integration.graphs import BGR, NCHW, negation, parsed

P = ash.Pipeline()
ONE = np.ones((1, 1), "f4")
STEPS = pixels(5, (4, 3), "float32")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def running_sum(given, result=None):
    return parsed(
        f"g (float[{given}] x) => (float[{result or given}] y) "
        f"<int64 t = {{0}}> "
        f"{{ y = CumSum(x, t) }}"
    )


def times(factor):
    model = parsed("g (float[n,1] x) => (float[n,1] y) { y = Mul(x, k) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([factor]), "k"))
    return model


@pytest.mark.parametrize("batch_size", [None, 1, 2])
@pytest.mark.parametrize("given", ["seq,batch,3", "a,N,3", "4,batch_size,3"])
def test_the_batch_axis_is_found_by_its_name(given, batch_size):
    np.testing.assert_array_equal(
        ash.predict(STEPS, running_sum(given), batch_size=batch_size), STEPS.cumsum(1)
    )


def test_by_a_shared_symbol_and_on_outputs():
    summed = parsed(
        "g (float[a,q,3] x) => (float[q,3] y) "
        "<int64[1] t = {0}> "
        "{ y = ReduceSum<keepdims=0>(x, t) }"
    )
    np.testing.assert_array_equal(ash.predict(STEPS, summed), STEPS.sum(1))
    for given, result in [("n,4,3", "4,n,3"), ("?,4,3", "?,?,?"), ("4,4,3", "4,4,3")]:
        turned = parsed(
            f"g (float[{given}] x) => (float[{result}] y) {{ y = Transpose<perm=[1,0,2]>(x) }}"
        )
        np.testing.assert_array_equal(ash.predict(STEPS, turned), STEPS)


@pytest.mark.parametrize(
    ("given", "rows"), [("?,?,3", STEPS), ("4,1,3", STEPS[:, 0]), ("seq,3", STEPS[:, 0])]
)
def test_rows_that_would_mix_are_refused(given, rows):
    with pytest.raises(ash.TensorError, match="which axis .* is the batch"):
        ash.predict(rows, running_sum(given))


@pytest.mark.parametrize(
    ("given", "order"),
    [
        ("b,channel,height,width", "CHW"),
        ("n,c,w,h", "CWH"),
        ("batch,3,width,height", "CWH"),
        ("n,k,height,width", "CHW"),
        ("n,w,h,k", "WHC"),
    ],
)
def test_the_names_of_open_axes_count(given, order):
    model = parsed(f"g (float[{given}] x) => (float[{given}] y) {{ y = Identity(x) }}")
    axes = ["HWC".index(name) for name in order]
    assert rows_of(ash.predict(images(), model, cast=True)) == [
        row.transpose(axes).tolist() for row in pixels()
    ]
    rows, column = ragged([(4, 6, 3), (5, 7, 3)], dims="HWC")
    assert rows_of(ash.predict(column, model, cast=True)) == [
        row.transpose(axes).tolist() for row in rows
    ]


def test_a_time_axis_goes_where_the_model_has_it():
    model = parsed("g (float[n,time,k] x) => (float[n,time,k] y) { y = Identity(x) }")
    np.testing.assert_array_equal(
        ash.to_numpy(ash.predict(ash.from_numpy(STEPS, dims=["mel", "T"]), model)),
        STEPS.swapaxes(1, 2),
    )


@pytest.mark.parametrize("shape", [["N", 72], ["N", "a", "d", "e"], None])
def test_a_pixel_format_is_honoured_without_a_channel_axis(shape):
    scores = ash.to_numpy(ash.predict(images(), negation("m.onnx", shape, **BGR), cast=True))
    np.testing.assert_array_equal(scores.reshape(5, 4, 6, 3), -1.0 * pixels()[..., ::-1])


@pytest.mark.parametrize("format", ["Yuv8", "Gray8"])
def test_a_pixel_format_that_cannot_be_made_is_refused(format):
    with pytest.raises(ash.TensorError, match="pixel format"):
        ash.predict(
            images(), negation("m.onnx", ["N", "c", 4, 6], **{"Image.BitmapPixelFormat": format})
        )


def test_a_session_whose_graph_is_gone_drops_no_check():
    session = onnxruntime.InferenceSession(negation("m.onnx", ["N", "a", "d", "e"], NCHW))
    Path("m.onnx").unlink()
    with pytest.raises(ash.TensorError, match="cannot be checked"):
        ash.predict(images(), session)
    np.testing.assert_array_equal(ash.predict(pixels(), session, cast=True), -1.0 * pixels())


def test_dynamic_quantisation_goes_a_row_at_a_time():
    model = parsed(
        "g (float[n,3] x) => (float[n,3] y) "
        "{ q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z) }"
    )
    rows = np.float32([[0.1, 0.5, 0.9], [0, 0, 100]])
    assert ash.predict(rows, model)[0].tolist() == ash.predict(rows[:1], model)[0].tolist()
    assert (
        ash.predict(rows, model, batch_size=2)[0].tolist()
        != ash.predict(rows[:1], model)[0].tolist()
    )


def test_quantised_ports(capsys):
    model = parsed(
        "g (int8[n,2] x) => (uint8[n,2] y) "
        "<float s = {0.5}, int8 z = {3}, uint8 u = {9}> "
        "{ r = DequantizeLinear(x, s, z) y = QuantizeLinear(r, s, u) }"
    )
    assert ash.predict(np.float32([[1.5, -2.2]]), model, quantize=True).tolist() == [[1.5, -2]]
    assert ash.predict({"x": np.float32([[3, 4]])}, model).tolist() == [[9, 10]]
    with pytest.raises(ash.TensorError, match="Row 1 .*1.5.*'x'.*quantize=True"):
        ash.predict(np.float32([[3, 4], [1.5, 0]]), model)
    onnx.save(model, "m.onnx")
    assert main(["inspect", "m.onnx"]) == 0
    assert "batch axis 0; quantised with scale 0.5 and zero point 3" in capsys.readouterr().out


def test_optional_omitted_and_unused_ports():
    optional = parsed(
        "g (float[n,1] x, optional(float[n,1]) extra) => (float[n,1] y) "
        "{ has = OptionalHasElement(extra) k = Cast<to=1>(has) y = Add(x, k) }"
    )
    assert [ash.predict(given, optional).item() for given in (ONE, {"x": ONE, "extra": ONE})] == [
        1,
        2,
    ]
    omitted = parsed(
        "g (float[n,1] x, string[n,1] s, float[n,1] w) "
        "=> (float[n,1] y, string[n,1] e, float[n,1] d) "
        "<float top = {0.5}> "
        '{ y = Clip(x, "", top) e = Identity(s) d, "" = Dropout(w) }'
    )
    assert ash.predict(ONE, omitted, input="x", output="y").item() == 0.5
    with pytest.raises(
        ash.TensorError, match=r"no input 'xx'.*no output 'z'.*needs the inputs \['x', 'w'\]"
    ):
        ash.predict({"xx": ONE}, omitted, output=["y", "d", "z"])


def test_zipmap_gives_a_tensor_in_its_classes_order():
    model = parsed(
        "g (float[n,2] x) => (seq(map(string,float[])) p) "
        '{ p = ai.onnx.ml.ZipMap<classlabels_strings=["z","a"]>(x) }'
    )
    best = P.predict(model).top_k(1)(ash.from_numpy(np.float32([[0.75, 0.25]])))
    assert best.to_pylist() == [[{"index": 0, "label": "z", "score": 0.75}]]


def test_sizes_that_depend_on_the_values_are_open():
    model = parsed("g (float[n,3] x) => (int64[2,found] y) { y = NonZero(x) }")
    result = ash.predict(ash.from_numpy(np.float32([[0, 1, 1], [0, 0, 0], [1, 0, 0]])), model)
    assert (str(result.type), rows_of(result)) == (
        "tensor[i64, 2x?]",
        [[[0, 0], [1, 2]], [[], []], [[0], [0]]],
    )


def test_squeezed_outputs_and_a_batch_of_one():
    squeezed = parsed(
        "g (float[n,4] x) => (float[] y) <int64[1] a = {1}> { s = ReduceSum(x, a) y = Squeeze(s) }"
    )
    assert ash.predict(np.ones((3, 4), "f4"), squeezed, batch_size=2).tolist() == [[4]] * 3
    single = parsed(
        "g (float[n,4,3] x) => (float[n,12] y) <int64[2] s = {1,12}> { y = Reshape(x, s) }"
    )
    np.testing.assert_array_equal(ash.predict(STEPS, single, batch_size=1), STEPS.reshape(5, 12))


def test_the_cache_serves_no_other_model():
    model = times(2)
    earlier = pl.col("x").tensor.predict(model)
    model.CopyFrom(times(3))
    assert pl.DataFrame({"x": ONE}).select(earlier)["x"].to_list() == [[2]]
    held = None
    for factor in (5, 7):
        onnx.save(times(factor), f"{factor}.onnx")
        onnx.save(times(factor), "edited.onnx")
        Path("next").symlink_to(f"{factor}.onnx")
        Path("next").replace("linked.onnx")
        for name in ("linked.onnx", "edited.onnx"):
            os.utime(name, (0, 0))
            assert ash.predict(ONE, name).item() == factor
        held = held or P.predict("edited.onnx")
        assert held(ONE).item() == factor
    onnx.save(
        times(2), "outer.onnx", save_as_external_data=True, location="weights", size_threshold=0
    )
    assert ash.predict(ONE, "outer.onnx").item() == 2
    digest = ModelSource("outer.onnx").digest(None)
    Path("new").write_bytes(np.float32(9).tobytes())
    Path("new").replace("weights")
    assert (
        ash.predict(ONE, "outer.onnx").item(),
        ModelSource("outer.onnx").digest(None) != digest,
    ) == (9, True)
    with cpus.limited_to(1):
        narrow = ModelSource("outer.onnx").load()
    assert ModelSource("outer.onnx").load() is not narrow


def test_files_are_scored_and_the_receipt_covers_the_model(capsys):
    Path("in").mkdir()
    pl.DataFrame({"x": ONE}).write_parquet("in/a.parquet")
    line = [
        "apply",
        "in",
        "out",
        "--column",
        "x",
        "--model",
        "m.onnx",
        "--output",
        "y",
        "--into",
        "score",
    ]
    statuses = []
    for factor in (2, 2, 3):
        onnx.save(times(factor), "m.onnx")
        statuses.append(main(line))
    assert (statuses, pq.read_table("out").to_pydict()) == ([0, 0, 1], {"x": [[1]], "score": [[2]]})
    assert "Wrote 0 files" in capsys.readouterr().out
    onnx.save(running_sum("seq,batch,3"), "m.onnx")
    main(["inspect", "--json", "m.onnx"])
    assert json.loads(capsys.readouterr().out)["models"][0]["outputs"][0]["batch_axis"] == 1


@pytest.mark.parametrize(
    ("body", "is_done"),
    [
        ("<float s = {0.1}, int8 z = {3}> { f = Flatten(x)  y = DequantizeLinear(f, s, z) }", True),
        ("<float[2] s = {0.1, 0.05}> { y = DequantizeLinear<axis = 1>(x, s) }", False),
        ("<float s = {0.1}> { f = Add(x, x)  y = DequantizeLinear(f, s) }", False),
        ("<float s = {0.1}> { f = Cast<to = 1>(x)  y = Mul(f, s) }", False),
        (
            "<float s = {0.1}, float t = {0.2}> "
            "{ a = DequantizeLinear(x, s)  b = DequantizeLinear(x, t)  y = Add(a, b) }",
            False,
        ),
    ],
)
def test_quantize_is_done_or_refused(body, is_done):
    model, rows = parsed("g (int8[batch,2] x) => (float[batch,2] y) " + body), np.float32([[1, 2]])
    if is_done:
        np.testing.assert_allclose(ash.predict(rows, model, quantize=True), rows, 1e-6)
        return
    with pytest.raises(ash.TensorError, match="one constant scale"):
        ash.predict(rows, model, quantize=True)


def test_a_quantised_output_is_followed_through_a_move():
    model = parsed("""g (float[batch,1,2] x) => (int8[batch,2] y) <float s = {0.5}, int8 z = {1}>
        { q = QuantizeLinear(x, s, z)  y = Flatten(q) }""")
    assert ash.predict(np.float32([[[1, -2]]]), model, quantize=True).tolist() == [[1, -2]]


def test_returns_is_held_to_what_the_graph_declares():
    model, rows = parsed("g (float[batch,2] x) => (float[batch,2] y) { y = Neg(x) }"), np.eye(2)
    labelled = ash.TensorSpec("float32", 2, "C", "AB")
    scored = ash.predict(ash.from_numpy(rows), model, returns=labelled)
    assert (ash.spec_of(scored), ash.to_numpy(scored).tolist()) == (labelled, (-rows).tolist())
    for wrong in (ash.TensorSpec("float32", 3), ash.TensorSpec("int8", 2)):
        with pytest.raises(ash.TensorError, match="returns gives"):
            ash.Pipeline().predict(model, returns=wrong).output_spec(ash.TensorSpec("float32", 2))

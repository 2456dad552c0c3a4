"""`to_onnx`, with onnxruntime and ONNX's own check as the witnesses."""

import json
from collections import Counter
from dataclasses import replace
from functools import reduce

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.quantization.shape_inference import quant_pre_process
from PIL import Image

import arrowshape as ash
from arrowshape import TensorSpec, dialects
from arrowshape.cli import main
from tests.helpers import DATA, photo, pixels
from tests.integration.graphs import ANY_PICTURE, assert_exports, assert_same_bits, parsed, served
from tests.oracle import chains, tensors

P = ash.Pipeline()
PHOTOS = [np.asarray(photo(*size)) for size in [(75, 101), (331, 66), (48, 48), (5, 301), (1, 1)]]


def run(pipeline, values, spec):
    """Give the pipeline's own result, as a graph gives it."""
    result = pipeline(pl.Series(ash.from_numpy(list(values), spec=spec)))
    return result.to_numpy() if result.dtype.is_numeric() else np.stack([*ash.iter_numpy(result)])


def needs_fixed_sizes(pipeline, spec):
    try:
        pipeline.output_spec(spec)
    except ash.TensorError:
        return True
    return "squeeze()" in repr(pipeline)  # It drops only the sizes of 1 that it knows.


@pytest.mark.parametrize("is_variable", [False, True])
def test_random_chains_give_the_same_bits(is_variable):
    outcomes = Counter()

    @settings(max_examples=4 * settings().max_examples)
    @given(st.data(), tensors(rows=(0, 1, 3)))
    def check(data, state):
        steps, expected = data.draw(chains(replace(state, nulls=state.nulls & False)))
        pipeline, spec = reduce(ash.Pipeline.then, steps), state.spec
        if is_variable:
            axes = [axis for axis in range(len(spec.shape)) if axis != spec.channel_axis] or [-1]
            opened = data.draw(st.sets(st.sampled_from(axes), min_size=1))
            shape = [None if axis in opened else size for axis, size in enumerate(spec.shape)]
            spec = replace(spec, shape=shape)
            if needs_fixed_sizes(pipeline, spec):
                pipeline = P.retype(state.shape).then(pipeline)
        try:
            model = pipeline.to_onnx(spec)
        except ash.TensorError as error:
            assert "might not fit" in str(error)  # noqa: PT017
            verbs = [repr(step).split(".")[1].partition("(")[0] for step in steps]
            assert str(error).partition("(")[0] in verbs  # noqa: PT017
            outcomes["refused"] += 1
        else:
            assert_same_bits(served(model, state.values), expected.values)
            outcomes["equal"] += 1

    check()
    assert outcomes["equal"] > 8 * outcomes["refused"] > 0


def awkward(dtype):
    values = (pixels(7, (4, 5, 3), "int16") - 60 * (dtype[0] != "u")).astype(dtype)
    if dtype[0] == "f":
        values = values / np.array(7, dtype)
        values[1, 1, 2], values[2, 0, 0], values[3], values[4] = np.nan, np.inf, -np.inf, 0
    elif dtype == "bool":
        values[::2, 1] = False
    else:
        # In two rows: where they cancel, a sum depends on the order that the CPU's BLAS takes.
        values[1:3, 0, 1, 0] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return values


EXACT = """
    add(1.5) sub([1,2,3]) mul({'B':2,'G':0.5,'R':-1}) truediv(3) truediv(0) abs() gt(3) le(2.5)
    eq(0) ne(1) ge([1,2,300]) lt(-1) clip(1,40) clip(upper_bound=3) clip(0,9).mul(3).sub(0)
    cast('f64').mul(1.0001).cast('f16') cast('bool') add(np.ones((5,1),'i2'))
    min() max('W') min(['H','C']) argmax() argmin('W') argmax('C') size('W') fill_null(0)
    fill_null_rows(np.zeros((4,5,3),'bool')) pad(H=6,W=2,truncate=True,align='center',value=1)
    pad(W=9,align='end') pad_mask(W=7,H=3,truncate=True) take(slice(None,None,-2),axis='W')
    take(slice(9,-9,-3),axis='H') take(slice(1,None,2),axis='H') take(-1,axis='W')
    center_crop(W=2,rounding='even') crop(H=(1,-1),W=(-2,None)) flatten() to_packed()
    resize(H=7,W=2,filter='nearest') flatten().retype((-1,3)) unstack() to_list()
"""
CLOSE = """
    sum() sum('W') mean(['H','W']) std('C',ddof=1) std() exp() log() log(10) sigmoid() pow(1.5)
    softmax() softmax('H') l2_normalize('W') norm() dot([1,2,3]) dot(np.arange(6.0).reshape(3,2))
    dot(np.arange(8).reshape(4,2),axis='H') cosine([1,0,2]) distance([1,2,3,4],axis='H')
    clip(0,9).pow(2) mean('W',mask=np.array([1,1,0,1,0]))
"""


@pytest.mark.parametrize("shape", [(4, 5, 3), (None, None, 3)], ids=["fixed", "variable"])
@pytest.mark.parametrize("call", [*EXACT.split(), *CLOSE.split()])
def test_each_verb_on_each_type(call, shape):
    pipeline, compared = eval(f"P.{call}"), 0
    for dtype in [
        "bool",
        "uint8",
        "int16",
        "int32",
        "int64",
        "uint64",
        "float16",
        "float32",
        "float64",
    ]:
        spec, values = TensorSpec(dtype, shape, "HWC", "RGB"), awkward(dtype)
        try:
            same = P if call in ("unstack()", "to_list()") else pipeline
            expected = run(same.flatten() if call == "to_list()" else same, values, spec)
            pipeline.explain(spec)
        except ash.TensorError:
            continue
        try:
            found = served(pipeline.to_onnx(spec), values)
        except ash.TensorError as error:
            assert "might not fit" in str(error)  # noqa: PT017
            assert dtype[0] in "iu"
            continue
        compared += 1
        if call in EXACT.split():
            assert_same_bits(
                found, expected.astype(found.dtype) if expected.dtype == object else expected
            )
        else:
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            within = 2e-3 if found.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(found, expected, within, within, err_msg=dtype)
    assert compared >= 3 or (None in shape and call.startswith(("to_", "unstack", "flatten")))


def operators_and_types(model):
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {value.type.tensor_type.elem_type for value in inferred.value_info}
    types |= {constant.data_type for constant in inferred.initializer}
    return Counter(node.op_type for node in inferred.node), types


@pytest.mark.parametrize(
    "call", [*EXACT.split(), *CLOSE.split(), "resize(H=3,W=7)", "flatten().top_k(2)"]
)
def test_a_graph_has_float64_only_if_its_columns_do(call):
    pipeline = eval(f"P.{call}")
    for dtype in ("uint8", "float16", "float32"):
        try:
            model = pipeline.to_onnx(TensorSpec(dtype, (4, 5, 3), "HWC", "RGB"))
        except ash.TensorError:
            continue
        results = {port.type.tensor_type.elem_type for port in model.graph.output}
        if onnx.TensorProto.DOUBLE not in results and "f64" not in call:
            assert onnx.TensorProto.DOUBLE not in operators_and_types(model)[1], dtype


@pytest.mark.parametrize("case", json.loads((DATA / "published_pipelines.json").read_text()))
def test_with_fixed_sizes_a_graph_is_small_and_plain(case):
    pipeline, image = ash.Pipeline.from_json(case["pipeline"]), PHOTOS[0][None]
    model = pipeline.to_onnx(spec := replace(ANY_PICTURE, shape=image.shape[1:]))
    assert_same_bits(served(model, image), run(pipeline, image, spec))
    operators, types = operators_and_types(model)
    assert operators.total() < 70
    assert not {"If", "Loop", "Scan", "Range"} & operators.keys()
    assert onnx.TensorProto.DOUBLE not in types or "float64" in case["pipeline"]


@pytest.mark.parametrize("filter", ["box", "bicubic", "lanczos"])
def test_sums_of_thousands_of_taps_stay_exact(filter):
    lines = np.random.default_rng(0).choice(np.uint8([0, 255, 255, 254]), (1, 20_000, 300))
    pipeline = P.resize(H=3, filter=filter)
    expected = Image.fromarray(lines[0]).resize((300, 3), Image.Resampling[filter.upper()])
    for shape in (lines.shape[1:], (None, None)):
        found = served(pipeline.to_onnx(TensorSpec("uint8", shape, "HW")), lines)
        assert_same_bits(found[0], np.asarray(expected))


@pytest.mark.parametrize("shape", [(40, 60, 3), (None, None, 3), (40, None, 3)])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    "pipeline",
    [
        P.resize(H=8, W=8),
        P.resize(shortest=32).center_crop(H=24, W=24).permute("CHW").normalize(mean=[1, 2, 3]),
        P.center_crop(H=3, W=3).pad(H=9),
        P.cast("float32").mean(["H", "W"]).softmax().top_k(2),
    ],
    ids=["resize", "prepare", "crop", "head"],
)
def test_onnxruntime_can_quantise_a_graph_or_run_it_unoptimised(pipeline, dtype, shape, tmp_path):
    model = pipeline.to_onnx(TensorSpec(dtype, shape, "HWC", "RGB"))
    onnx.save(model, tmp_path / "graph.onnx")
    quant_pre_process(tmp_path / "graph.onnx", tmp_path / "prepared.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    feeds = {"input": pixels(2, (40, 60, 3), dtype)}
    plain, prepared = (
        onnxruntime.InferenceSession(tmp_path / name, options).run(None, feeds)[0]
        for name in ("graph.onnx", "prepared.onnx")
    )
    np.testing.assert_allclose(prepared, plain, 1e-5)


@pytest.mark.parametrize("verb", ["gt", "ge", "lt", "le", "eq", "ne"])
def test_float32_compares_exactly_with_wider_constants(verb):
    near = np.float32(0.1)
    values = np.float32([[np.nextafter(near, 0), near, np.nextafter(near, 1), 3e38, np.inf, 2**24]])
    for constant in (0.1, float(near), 0.1 + 2e-9, 1e300, 2**24 + 1):
        pipeline = getattr(P, verb)(np.array([constant]))
        assert_same_bits(served(pipeline.to_onnx(values), values), pipeline(values))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_largest_floats_rank_in_order_and_have_a_length(dtype):
    largest = np.finfo(dtype).max
    values = np.array([[largest, np.inf, np.nextafter(largest, 0), np.nan, np.inf]], dtype)
    assert served(P.top_k(5).to_onnx(values), values)["index"].tolist() == [[3, 1, 4, 0, 2]]
    extremes = np.array([[3, 4]], dtype) * np.array([[largest / 8], [1 / largest * 64]], dtype)
    np.testing.assert_allclose(
        served(P.l2_normalize().to_onnx(extremes), extremes), [[0.6, 0.8]] * 2, 1e-5
    )


def test_ranking_and_structs():
    values = np.array([[1, 3, 3, 2], [np.inf, 0, np.nan, -np.inf], [0, 0, 0, 0]], "f4")
    for size, k in [(4, 3), (None, 3), (None, 9)]:
        pipeline, spec = P.top_k(k, labels=["a", "it's", "é", "d"]), TensorSpec("f32", [size])
        found = served(pipeline.to_onnx(spec), values)
        expected = pipeline(pl.Series(ash.from_numpy(list(values), spec=spec))).to_list()
        assert list(found) == ["index", "score", "label"]
        for name, output in found.items():
            np.testing.assert_array_equal(
                output, [[entry[name] for entry in row] for row in expected]
            )
    found = served(P.to_struct().to_onnx(TensorSpec("f32", 4, "C", "WXYZ")), values)
    assert (list(found), found["X"].tolist()) == ([*"WXYZ"], [3, 0, 0])


@pytest.mark.parametrize("filter", ["nearest", "box", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize(
    "sizes",
    [{"H": 48, "W": 48}, {"W": 30}, {"shortest": 37}, {"longest": 64, "rounding": "even"}],
)
def test_resize_gives_pillows_bytes(filter, sizes):
    pipeline = P.resize(filter=filter, **sizes)
    noise = [pixels(1, photo.shape)[0] * 2 for photo in PHOTOS]
    assert_exports(pipeline, PHOTOS + noise)
    assert_exports(P.resize(filter=filter, antialias=False, **sizes), noise)
    both = np.stack([PHOTOS[0], noise[0]])  # Wide, so that every Pillow takes the same order.
    found = served(pipeline.to_onnx(replace(ANY_PICTURE, shape=both.shape[1:])), both)
    for ours, source_image in zip(found, both, strict=True):
        size, how = ours.shape[1::-1], Image.Resampling[filter.upper()]
        assert_same_bits(ours, np.asarray(Image.fromarray(source_image).resize(size, how)))
    assert len(served(pipeline.to_onnx(ANY_PICTURE), both[:0])) == 0


def test_resize_with_alpha_crops_and_other_types():
    clear = [pixels(1, (*size, 4))[0] * 2 for size in [(40, 31), (20, 20), (9, 70)]]
    assert_exports(P.resize(H=20, W=20, filter="bicubic").crop(W=(3, -2)), clear, "RGBA")
    assert_exports(
        P.permute("CHW").resize(shortest=50).center_crop(H=9, W=31).crop(H=(1, 4)), PHOTOS
    )
    for dtype, channels in [("float32", "WXYZ"), ("float16", "RGBA"), ("uint16", "RGBA")]:
        spec, pipeline = TensorSpec(dtype, (None, None, 4), "HWC", channels), P.resize(H=20, W=20)
        for clear_image in clear:
            values = clear_image[None].astype(dtype)
            values[0, 3, 3, 0] = np.nan if dtype[0] == "f" else 0
            found = served(pipeline.to_onnx(spec), values)
            np.testing.assert_allclose(found, run(pipeline, values, spec), 2e-3, dtype[0] == "u")


@pytest.mark.parametrize("case", json.loads((DATA / "published_pipelines.json").read_text()))
def test_published_preprocessing(case):
    assert_exports(ash.Pipeline.from_json(case["pipeline"]), PHOTOS[:3])


def test_the_recorded_reshapes():
    ncnn, tflite = (
        json.loads((DATA / f"{name}_reshape.json").read_text())["cases"]
        for name in ("ncnn", "tflite")
    )
    for case in ncnn:
        pipeline = dialects.ncnn_reshape(case["w"], case["h"], case["c"], permute=case["permute"])
        values = np.arange(len(case["output"])).reshape(1, *case["input_shape"])
        found = served(pipeline.to_onnx(values), values)[0]
        assert (list(found.shape), found.ravel().tolist()) == (case["output_shape"], case["output"])
    for case in tflite:
        values = np.reshape(case["input_chw"], (1, *case["input_chw_shape"]))
        found = served(
            dialects.tflite_reshape(case["new_shape"], layout="CHW").to_onnx(values), values
        )
        assert_same_bits(found[0], np.reshape(case["output_chw"], case["output_chw_shape"]))


@pytest.mark.parametrize(
    ("pipeline", "values", "reason"),
    [
        (P.center_crop(T=3), [1, 2], "fewer than 3"),
        (P.take(-3, axis="T"), [1, 2], "fewer than 3"),
        (P.pad(T=1), [1, 2], "longer than"),
        (P.retype(3), [1, 2], "does not fit"),
        (P.retype((None, 3)), [1, 2], "does not fit"),
        (P.add([1, 2, 3]), [1], "does not fit"),
        (P.resize(T=3), [], "fewer than 1"),
        (P.max(), [], "No values"),
        (P.quantize(1), [np.nan], "NaN"),
        (P.clip(0, 1).cast("uint8"), [np.nan], "NaN"),
        (P.conform(TensorSpec("float16", [None])), [1e9], "infinite"),
        (P.top_k(1, labels=["a"]), [1, 2], "more values than labels"),
    ],
)
def test_a_row_that_the_pipeline_refuses_stops_the_graph(pipeline, values, reason):
    model = pipeline.to_onnx(TensorSpec("float32", [None], "T"))
    with pytest.raises(Exception, match=reason):
        served(model, np.array([values], "f4"))


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (P.decode().flip("W"), r"^decode\(\) cannot be exported"),
        (P.flip("W").add(1), r"^add\(1\) cannot be exported.*1 to 256.*might not fit"),
        (P.normalize(scale=2).cast("uint8"), r"^cast\('uint8'\).*might not fit"),
        (P.max([0, 1]).predict(lambda batch: batch), r"^predict\(.*Only an ONNX model"),
        (P.encode("png"), r"^encode\(.*no standard operators"),
    ],
)
def test_refusals_name_the_step(pipeline, message):
    with pytest.raises(ash.TensorError, match=message):
        pipeline.to_onnx(ANY_PICTURE)


@pytest.mark.parametrize("dtype", [pl.List(pl.Float32), pl.Binary])
def test_an_input_without_a_shape_is_refused(dtype):
    with pytest.raises(ash.TensorError, match="Give to_onnx a TensorSpec"):
        P.retype(4).to_onnx(dtype)


@pytest.mark.parametrize(
    "spec",
    [
        ANY_PICTURE,
        TensorSpec("float32", (3, 4, 5), "CHW", "BGR"),
        TensorSpec("float32", (None, 2), ["time", "C"], ["left", "right"]),
        TensorSpec("int16", (2, 2), ["mel", "frame"]),
    ],
)
def test_names_and_labels_are_read_back(spec):
    model = P.flip(0).to_onnx(spec)
    assert ash.model_input(model) == spec
    shape = [size or 2 for size in spec.shape]
    column = ash.from_numpy([np.ones(shape, spec.value_type.to_pandas_dtype())], spec=spec)
    shuffled = P.permute(list(range(len(shape)))[::-1])
    expected = P.flip(0).output_spec(spec)
    assert ash.spec_of(shuffled.predict(model)(column)) == expected


def test_other_tools_see_the_standard_marks():
    model = P.permute("CHW").to_onnx(replace(ANY_PICTURE, channels="BGR"))
    (port,) = model.graph.input
    roles = [axis.denotation.removeprefix("DATA_") for axis in port.type.tensor_type.shape.dim]
    assert (port.type.denotation, roles) == ("IMAGE", ["BATCH", "FEATURE", "FEATURE", "CHANNEL"])
    onnx.helper.set_model_props(
        model, {prop.key: prop.value for prop in model.metadata_props if "Image" in prop.key}
    )
    assert ash.model_input(model, shape=(2, 2, 3)).channels == ("B", "G", "R")


def test_a_port_is_marked_as_an_image_only_if_the_pixel_format_is_its_own():
    for order, mark in (("RGB", "IMAGE"), ("BGR", "")):
        (port,) = P.flip("W").reorder_channels(order).to_onnx(ANY_PICTURE).graph.output
        assert port.type.denotation == mark


def with_sparse_weights(indices):
    model = parsed("g (float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }")
    parts = map(onnx.numpy_helper.from_array, (np.float32([2, 5]), np.int64(indices)), "wi")
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [3, 3]))
    return model


def at_opset(version, text):
    return onnx.parser.parse_model(f'<ir_version:8, opset_import:["":{version}]>{text}')


MODELS = {
    "clashing names": parsed(
        """g (float[rows,3] input) => (float[rows,3] output) <float[1] w = {2}> {
            yes = Constant<value = bool {1}>()
            output = If(yes) <
                then_branch = a () => (float[rows,3] z) { z = Mul(input, w) },
                else_branch = b () => (float[rows,3] z) { z = Neg(input) }>
        }"""
    ),
    "an old opset": at_opset(
        11,
        "g (float[N,3] x) => (float[N,1,3] y) { a = Unsqueeze<axes=[1]>(x) y = Softmax(a) }",
    ),
    "a new opset": at_opset(21, "g (float[N,3] x) => (float[N,3] y) { y = Gelu(x) }"),
    "a fixed batch": parsed(
        "g (float[2,3] x) => (float[2,3] y) <float[2,1] zeros = {0, 0}> { y = Sub(zeros, x) }"
    ),
    "no batch": parsed("g (float[3] x) => (float[3] y) { y = Softmax(x) }"),
    "a late batch": parsed("g (float[3,batch] x) => (float[3,batch] y) { y = Softmax<axis=0>(x) }"),
    "one value": parsed(
        "g (float[N,3] x) => (float[N] y) <int64[1] a = {1}> { y = ReduceMax<keepdims=0>(x, a) }"
    ),
    "a shared scale": parsed(
        """g (float[N,3] x) => (float[N,3] y)
        { q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z) }"""
    ),
    "a function": onnx.parser.parse_model(
        """<ir_version:9, opset_import:["":18, "own":1]>
        g (float[N,3] x) => (float[N,3] y) { y = own.twice(x) }
        <domain:"own", opset_import:["":18]> twice (a) => (b) { b = Add(a, a) }"""
    ),
    "functions of other opsets": onnx.parser.parse_model(
        """<ir_version:9, opset_import:["":17, "own":1]>
        g (float[N,3] x) => (float[N,3] y) { a = own.old(x) y = own.scaled(a) }
        <domain:"own", opset_import:["":14]> old (a) => (b) { b = Relu(a) }
        <domain:"own", opset_import:["ai.onnx.ml":1]> scaled (a) => (b)
        { b = ai.onnx.ml.Scaler<scale=[3.0], offset=[1.0]>(a) }"""
    ),
    "sparse weights by position": with_sparse_weights([1, 5]),
    "sparse weights by coordinates": with_sparse_weights([[0, 1], [1, 2]]),
    "a map": parsed(
        """g (float[N,3] x) => (seq(map(string, float)) y)
        { y = ai.onnx.ml.ZipMap<classlabels_strings=["a", "b", "c"]>(x) }"""
    ),
}
ROWS = (
    np.random.default_rng(0).normal(size=(5, 3)).astype("f4")
    * np.logspace(0, 1, 5, dtype="f4")[:, None]
)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_merged(name):
    once = P.mul(2).predict(MODELS[name])
    twice = once.flatten().predict(MODELS["a new opset"]).predict(MODELS[name]).max()
    for pipeline in [once] if name == "one value" else [once, twice]:
        np.testing.assert_allclose(served(pipeline.to_onnx(ROWS), ROWS), pipeline(ROWS), 1e-6)


def test_several_inputs_and_outputs():
    model = parsed(
        """g (float[N,3] a, float[N] b, float[N,2] unused, string[N] text)
        => (float[N,3] sum, float[N] negated, string[N] same, float[N,2] other)
        <int64[1] axis = {1}> {
            c = Unsqueeze(b, axis) sum = Add(a, c) negated = Neg(b)
            same = Identity(text) other = Neg(unused)
        }"""
    )
    feeds = {"b": np.arange(5, dtype="f8"), "a": ROWS, "text": np.array([*"abcde"], object)}
    frame = pl.DataFrame({**feeds, "text": [*"abcde"]})
    pipeline = P.predict(model, output=["sum", "negated", "same"])
    for spec in (frame.schema, frame.to_struct()):
        found = served(pipeline.to_onnx(spec), feeds)
        assert_same_bits(found["sum"], ROWS + np.arange(5, dtype="f4")[:, None])
        assert (found["negated"].tolist(), found["same"].tolist()) == (
            [0, -1, -2, -3, -4],
            [*"abcde"],
        )
    following = parsed("g (float[N,3] sum, float[N] negated) => (float[N] y) { y = Neg(negated) }")
    chained = P.predict(model, output=["sum", "negated"]).predict(following)
    del feeds["text"]
    assert served(chained.to_onnx(frame.drop("text").schema), feeds).ravel().tolist() == [*range(5)]


def test_quantised_ports():
    model = parsed(
        """g (int8[N,3] x) => (uint8[N,3] y) <float s = {0.1}, int8 z = {3}, uint8 u = {100}>
        { a = DequantizeLinear(x, s, z) b = Neg(a) y = QuantizeLinear(b, s, u) }"""
    )
    pipeline = P.predict(model, quantize=True)
    assert_same_bits(served(pipeline.to_onnx(ROWS), ROWS), pipeline(ROWS))


def test_external_weights_come_along(tmp_path):
    model = parsed("g (float[N,3] x) => (float[N,300] y) { y = MatMul(x, w) }")
    weights = np.arange(900, dtype="f4").reshape(3, 300)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    merged = P.predict(tmp_path / "m.onnx").to_onnx(ROWS)
    (tmp_path / "weights").chmod(0o600)
    options = ["--model", str(tmp_path / "m.onnx"), "--spec", TensorSpec("f32", 3).to_json()]
    assert main(["export", str(tmp_path / "weights"), "--overwrite", *options]) == 1
    assert main(["export", str(tmp_path / "out.onnx"), *options]) == 0
    assert (tmp_path / "out.onnx").stat().st_mode & 0o777 == 0o600
    with (tmp_path / "weights").open("r+b") as file:
        file.truncate(2**31)
    with pytest.raises(ash.TensorError, match=r"^predict.*2 GB"):
        P.predict(tmp_path / "m.onnx").to_onnx(ROWS)
    (tmp_path / "weights").unlink()
    np.testing.assert_allclose(served(merged, ROWS), ROWS @ weights, 1e-4, 1e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            onnx.parser.parse_model(
                """<ir_version:8, opset_import:["":17, "com.microsoft":1]>
                g (float[N,3] x) => (float[N,3] y) { y = com.microsoft.Gelu(x) }"""
            ),
            "'Gelu' of 'com.microsoft'",
        ),
        (parsed("g (float[N,3] x) => (float[N,3] input) { input = Neg(x) }"), "both an input"),
    ],
)
def test_what_cannot_be_merged(model, message):
    with pytest.raises(ash.TensorError, match=message):
        P.predict(model, output=[model.graph.output[0].name]).to_onnx(ROWS)


def test_a_change_of_opset_never_changes_the_results():
    """Some releases of ONNX's converter round this operator's positions otherwise."""
    model = at_opset(
        10,
        """g (float[N,3] x) => (float[N,A] y) <float[2] by = {1, 0.7}>
        { y = Resize<mode="nearest">(x, by) }""",
    )
    try:
        graph = P.predict(model).to_onnx(ROWS)
    except ash.TensorError as error:
        assert "cannot be converted" in str(error)  # noqa: PT017
    else:
        assert_same_bits(served(graph, ROWS), P.predict(model)(ROWS))


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODELS["a map"], "m.onnx")
    before, after = P.resize(H=4, W=4).normalize(scale=1 / 255).mean(["H", "W"]), P.top_k(1)
    (tmp_path / "before.json").write_text(before.to_json())
    (tmp_path / "after.json").write_text(after.to_json())
    steps = "--pipeline before.json --model m.onnx --then after.json"
    assert main(f"export out.onnx {steps}".split()) == 0
    assert served(onnx.load("out.onnx"), PHOTOS[0][None])["label"].tolist() == [["a"]]
    files = {file_path: file_path.read_bytes() for file_path in tmp_path.iterdir()}
    for command, message in [
        ("out.onnx --permute CHW", "--overwrite"),
        (f"m.onnx {steps} --overwrite", "m.onnx"),
        ("new.onnx --decode --permute CHW", "decode() cannot be exported"),
        ("new.onnx", "no steps"),
    ]:
        assert main(["export", *command.split()]) == 1
        assert message in capsys.readouterr().err
    assert files == {file_path: file_path.read_bytes() for file_path in tmp_path.iterdir()}
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor"}'
    )
    bgr = replace(ANY_PICTURE, channels="BGR")
    assert (
        main(["export", "out.onnx", "--preprocess", ".", "--overwrite", "--spec", bgr.to_json()])
        == 0
    )
    found = served(onnx.load("out.onnx"), PHOTOS[0][None])
    assert_same_bits(found, run(dialects.huggingface("."), PHOTOS[0][None], bgr))

"""The table of `docs/serving.md`: what agrees in onnxruntime, its web build, OpenVINO and OpenCV.

It needs Node, and `ONNXRUNTIME_WEB` to name a `node_modules` folder that holds onnxruntime-web.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

import arrowshape as ash
from tests.helpers import photo
from tests.integration import runtimes
from tests.integration.graphs import assert_same_bits, parsed
from tests.integration.test_export import CLOSE, EXACT, awkward, run

P = ash.Pipeline()
NOISE = np.random.default_rng(0).integers(0, 256, (2, 1100, 101, 3), "uint8")
PHOTOS = np.stack([np.asarray(photo(75, 101)), NOISE[0, :75]])
PREPARE = P.resize(shortest=32, filter="bicubic").center_crop(H=24, W=24).permute("CHW")
NORMALIZE = P.normalize(scale=1 / 255, mean=[0.4, 0.5, 0.6], std=[0.2, 0.3, 0.25])
MEANS = parsed(
    """g (float[N,3,24,24] x) => (float[N,3] y) <int64[2] axes = {2, 3}>
    { y = ReduceMean<keepdims=0>(x, axes) }"""
)

each_runtime = pytest.mark.parametrize("runtime", runtimes.NAMES)


class Case(NamedTuple):
    pipeline: ash.Pipeline
    values: np.ndarray
    is_variable: bool = False

    @property
    def spec(self):
        shape = self.values.shape[1:]
        if len(shape) == 1:
            return ash.TensorSpec(self.values.dtype, [None] if self.is_variable else shape, "T")
        shape = (None, None, 3) if self.is_variable else shape
        return ash.TensorSpec(self.values.dtype, shape, "HWC", "RGB")

    def expected(self):
        return run(self.pipeline, self.values, self.spec)


def results(runtime, cases, folder):
    """Give each case with its first output, or with its error's text."""
    graphs = [(case.pipeline.to_onnx(case.spec), case.values) for case in cases]
    found = runtimes.run_all(runtime, graphs, folder)
    firsts = [result if isinstance(result, str) else result[0] for result in found]
    return zip(cases, firsts, strict=True)


def assert_close(found, case, tolerance):
    assert not isinstance(found, str), (case.pipeline, found)
    expected = case.expected()
    found = found.reshape(expected.shape).astype(float)
    np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=repr(case.pipeline))


@each_runtime
def test_a_resize_of_fixed_sizes_gives_pillows_bytes(runtime, tmp_path):
    filters = ["nearest", "box", "bilinear", "bicubic", "lanczos"]
    cases = [
        Case(P.resize(filter=name, H=height, W=width), PHOTOS)
        for name in filters
        for height, width in [(20, 24), (90, 120), (9, 101)]
    ]
    cases += [Case(PREPARE, PHOTOS), Case(P.resize(H=2, W=3, filter="lanczos"), NOISE)]
    for case, found in results(runtime, cases, tmp_path):
        assert_same_bits(found, case.expected())


@each_runtime
def test_a_resize_of_variable_sizes(runtime, tmp_path):
    steps = [PREPARE, P.resize(H=90, W=120, filter="lanczos")]
    cases = [Case(pipeline, values, True) for pipeline in steps for values in (PHOTOS, NOISE)]
    for case, found in results(runtime, cases, tmp_path):
        if runtime == "web":
            assert "Could not find an implementation" in found
        elif runtime == "onnxruntime":
            assert_same_bits(found, case.expected())
        else:
            assert np.abs(found.astype(int) - case.expected()).max() <= 1


@each_runtime
def test_a_photo_to_its_best_classes(runtime, tmp_path):
    scores = PREPARE.then(NORMALIZE).predict(MEANS).softmax()
    cases = [Case(scores, PHOTOS), Case(scores.top_k(2), PHOTOS)]
    (_, found), (_, best) = results(runtime, cases, tmp_path)
    assert_close(found, cases[0], 1e-5)
    assert best.tolist() == np.argsort(-cases[0].expected())[:, :2].tolist()


@each_runtime
@pytest.mark.parametrize("is_variable", [False, True])
def test_each_verb_on_float32(runtime, is_variable, tmp_path):
    values = awkward("float32")
    if runtime == "openvino":  # It may give the largest float for an infinity.
        values[np.isinf(values)] = 1
    cases, tolerances = [], []
    for call in [*EXACT.split(), *CLOSE.split(), "resize(H=3,W=7)"]:
        case = Case(eval(f"P.{call}"), values, is_variable)
        is_left_out = call.startswith(("unstack", "to_", "flatten", "dot(np", "cast('f64')"))
        if not (is_left_out or (is_variable and "resize" in call)):
            cases.append(case)
            is_exact = call in EXACT.split() and not (runtime == "openvino" and "truediv" in call)
            tolerances.append(0 if is_exact else 1e-5)
    cases.append(Case(NORMALIZE, PHOTOS, is_variable))
    tolerances.append(1e-6 if runtime == "openvino" else 0)
    for (case, found), tolerance in zip(results(runtime, cases, tmp_path), tolerances, strict=True):
        assert_close(found, case, tolerance)


@each_runtime
def test_long_float32_sums_do_not_drift(runtime, tmp_path):
    cases = [
        Case(P.mean(["H", "W"]), np.full((1, 1000, 1500, 3), 0.1, "f4")),
        Case(P.mean(), np.full((1, 480_000), 0.1, "f4"), is_variable=True),
    ]
    for case, found in results(runtime, cases, tmp_path):
        assert_close(found, case, 1e-3 if runtime == "openvino" else 1e-5)


@each_runtime
def test_nan_ranks_first_and_is_never_dropped(runtime, tmp_path):
    values = np.float32([[1, np.inf, np.nan, 3, 3, np.nan], [0, -np.inf, 2, 2, 1, -np.inf]])
    steps = [P.top_k(5), P.clip(0, 1), P.max(), P.argmax(), P.softmax(), P.sigmoid(), P.gt(0.1)]
    (_, best), *others = results(runtime, [Case(step, values) for step in steps], tmp_path)
    ranked = P.top_k(5)(pl.Series(values)).to_list()
    expected = np.array([[entry["index"] for entry in row] for row in ranked])
    if runtime == "openvino":  # It gives equal values in any order.
        best, expected = (np.take_along_axis(values, order, 1) for order in (best, expected))
    np.testing.assert_array_equal(best, expected)
    for case, found in others:
        assert_close(found, case, 1e-5)


BAD_ROWS = [
    (P.center_crop(T=3), [1, 2]),
    (P.take(-3, axis="T"), [1, 2]),
    (P.pad(T=1), [1, 2]),
    (P.retype(4).retype((2, 2)), [1, 2]),
    (P.retype((None, 3)), [1, 2]),
    (P.add([1, 2, 3]), [1]),
    (P.resize(T=3), []),
    (P.max(), []),
    (P.top_k(1, labels=["a"]), [1, 2]),
]
BAD_VALUES = [
    (P.quantize(1), [np.nan, 1]),
    (P.quantize(1).retype((1, 2)), [np.nan, 1]),
    (P.clip(0, 1).cast("uint8"), [np.nan, 1]),
    (P.conform(ash.TensorSpec("float16", [None])), [65520, 1]),
]


@each_runtime
def test_a_bad_row_stops_the_run(runtime, tmp_path):
    bad = [Case(pipeline, np.float32([row]), True) for pipeline, row in BAD_ROWS + BAD_VALUES]
    bad += [Case(pipeline, np.float32([row])) for pipeline, row in BAD_VALUES]
    bad += [Case(P.center_crop(H=76), PHOTOS, True), Case(PREPARE, PHOTOS[:, :0], True)]
    good = [Case(pipeline, np.float32([[0, 1]])) for pipeline, _ in BAD_VALUES]
    outcomes = [*results(runtime, bad + good, tmp_path)]
    for case, found in outcomes[: len(bad)]:
        assert isinstance(found, str), case.pipeline
    for case, found in outcomes[len(bad) :]:
        assert_close(found, case, 0)

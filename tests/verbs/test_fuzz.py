"""Only parsing and planning may refuse. Set HYPOTHESIS_PROFILE=long for a long run."""

import json
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import arrowshape as ash
from arrowshape.cli.steps import parse_order, parse_shape
from arrowshape.columns.foreign import READERS
from arrowshape.types.metadata import OUR_NAMES
from arrowshape.verbs.declaring import VERBS
from tests.helpers import HWC, fixed_lists, pixels, run_python, with_extension
from tests.reference import Misfit, Unfollowable, follow
from tests.saved_steps import fitting_steps

WORDS = st.sampled_from(
    [
        "H",
        "W",
        "C",
        "c",
        "R",
        "G",
        "B",
        "RGB",
        "CHW",
        "C:R,G,B",
        "u8",
        "float16",
        "channel_last",
        "",
        "\ud800",
    ]
)
NUMBERS = st.sampled_from([-1, 0, 1, 2, 3, 4, 6, 24, 72, 2**31, 10**400]) | st.floats()
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | WORDS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
PATTERNS = st.lists(
    st.sampled_from(["h", "w", "c", "p", "(", ")", "...", "…", "1", "2", "_", "²", "if", " ", ","]),
    max_size=7,
).map(" ".join)
SPEC = {"value_type": "f32", "shape": [3, 4, 6], "dims": "CHW", "channels": "BGR"}
VALID_ARGUMENTS = {
    "retype": {"shape": [4, -1, 3], "dims": "HWC", "channels": "RGB"},
    "squeeze": {"axis": None},
    "unsqueeze": {"axis": 0, "name": "T"},
    "permute": {"order": [2, 0, 1]},
    "reorder_channels": {"order": ["B", "R"], "source": "RGB", "axis": 2},
    "reshape": {"shape": [6, 12], "mode": "channel_first"},
    "rearrange": {"pattern": "(h p) w c -> h p w c", "sizes": {"p": 2}},
    "crop": {"ranges": {"H": [1, 3]}},
    "center_crop": {"sizes": {"W": 2}},
    "flip": {"axis": "W"},
    "cast": {"value_type": "int8"},
    "normalize": {
        "scale": 2,
        "mean": [1, 2, 3],
        "std": {"R": 1, "G": 2, "B": 3},
        "value_type": "f16",
    },
    "conform": {"spec": SPEC},
    "size": {"axis": "H"},
    "pad": {"sizes": {"H": 7, "W": 3}, "value": 2, "align": "center", "truncate": True},
    "pad_mask": {"sizes": {"W": 9}, "align": "start"},
    "decode": {"channels": "L", "value_type": "uint16", "orient": False, "on_error": "null"},
    "resize": {"sizes": {"H": 3, "W": 24}, "filter": "bicubic", "antialias": True},
    "detr_resize": {"shortest": 6, "longest": 8},
    "encode": {"format": "jpeg", "quality": 72},
    "take": {"index": [2, -1], "axis": "W"},
    **{verb: {"axis": ["H", 1]} for verb in ("sum", "mean", "std", "min", "max")},
    **{verb: {"axis": "C"} for verb in ("argmax", "softmax", "l2_normalize")},
    "top_k": {"k": 2, "labels": ["R", "G", "B"]},
    "dot": {"other": [[1, 2], [3, 4], [0.5, 6]], "axis": 2},
    "quantize": {"scale": 2, "zero_point": -1, "value_type": "int8"},
    "fill_null": {"value": 3},
    "ncnn_reshape": {"w": 0, "h": -1, "c": 2, "d": 1, "permute": False},
    "tflite_reshape": {"new_shape": [1, -1, 3], "layout": "HWC"},
    "onnx_reshape": {"shape": [0, -1]},
}
VALID_METADATA = [
    {"shape": [4, 6, 3], "dim_names": ["H", "W", "C"], "channels": ["R", "G", "B"]},
    {"shape": [4, 6, 3], "dim_names": ["H", "W", "C:R,G,B"], "permutation": [2, 0, 1]},
    {"datatype": {"FixedShapeTensor": ["UInt8", [4, 6, 3]]}},
    {"datatype": {"FixedShapeImage": ["RGB", 4, 6]}},
    {"datatype": {"Tensor": "UInt8"}},
    [[4, 6, 3], "uint8"],
    [4, 6, 3],
    {"value_type": "uint8", "shape": [4, 6, 3], "dim_names": ["H", "W", "C"]},
    {"shape": [None, None, 3], "dim_names": ["H", "W", "C"]},
    {"uniform_shape": [None, 6, 3], "dim_names": ["H", "H", ""]},
]
STORAGES = [
    fixed_lists(pixels(2)),
    pa.array(pixels(2).tolist()),
    pa.array([{"data": pixels(1).ravel().tolist(), "shape": [4, 6, 3]}]),
    pa.array([1, 2]),
    pa.array([row.tobytes() for row in pixels(2)]),
]


def mutated(document):
    """Mostly give a document as it is, and otherwise with one part replaced or dropped."""
    return st.integers(0, 3).flatmap(
        lambda die: damaged(document) if die == 3 else st.just(document)
    )


@st.composite
def damaged(draw, document):
    if not isinstance(document, dict | list) or not document or draw(st.integers(0, 7)) == 7:
        return draw(JSON)
    copy = document.copy()
    key = draw(st.sampled_from([*copy] if isinstance(copy, dict) else range(len(copy))))
    if draw(st.integers(0, 5)) == 5:
        del copy[key]
    else:
        copy[key] = draw(damaged(copy[key]))
    return copy


@st.composite
def as_text(draw, documents):
    text = json.dumps(draw(documents))
    if draw(st.integers(0, 15)) < 15:
        return text
    cut = draw(st.integers(0, len(text)))
    return text[:cut] + draw(st.text(max_size=3)) + text[cut + draw(st.integers(0, 3)) :]


def accepted(attempt):
    """Give what parsing or planning makes, or `None` if it refuses. Never wrap a run in this."""
    try:
        return attempt()
    except ash.TensorError:
        return None


def saved(*steps):
    return json.dumps({"version": 1, "steps": steps})


def mostly_runs(*strategies, share=0.5):
    """As `given`, for a check that says if its case ran. It fails if too small a share did."""

    def decorate(check):
        def test(tmp_path, monkeypatch):
            monkeypatch.chdir(tmp_path)
            ran = []

            @given(st.tuples(*strategies))
            def each(case):
                ran.append(check(*case))

            each()
            assert sum(ran) >= share * len(ran), f"only {sum(ran)} of {len(ran)} got past planning"

        return test

    return decorate


def check_run(pipeline, values=None, spec=HWC):
    """A plan that was accepted runs, and gives NumPy's values in the type that was planned."""
    values = pixels() if values is None else values
    if pipeline is None or accepted(lambda: pipeline.explain(spec)) is None:
        return False
    column = ash.from_numpy(values, dims=spec.dims, channels=spec.channels)
    planned, expected = accepted(lambda: pipeline.output_spec(spec)), None
    if re.search(r"[x ][0-9]{7}[x,\]]", pipeline.explain(spec)):
        return False  # Within the limits, but too large to run here.
    try:
        expected = planned and follow(pipeline, values, spec)
    except Misfit:
        with pytest.raises(
            ash.TensorError, match="Cannot cast|does not fit|to the power|quantised"
        ):
            pipeline(column)
        return True
    except Unfollowable:
        pass
    result = pipeline(column)
    result.validate(full=True)
    assert len(result) == len(column)
    if expected is not None:
        result = pipeline.then(ash.Pipeline().retype(planned))(column)
        assert ash.spec_of(result) == planned
        tolerance = 1e-2 if expected.dtype == "f2" else 1e-5 if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(ash.to_numpy(result), expected, tolerance, 1e-30, strict=True)
    return True


@st.composite
def chains(draw):
    """Each step fits what the steps before it make, until one is damaged."""
    steps, spec = [], HWC
    for _ in range(draw(st.integers(1, 4))):
        steps.append(draw(fitting_steps(spec)))
        spec = accepted(lambda: ash.Pipeline.from_json(saved(*steps)).output_spec(HWC))
        if spec is None:
            break
    return draw(mutated({"version": 1, "steps": steps}))


@mostly_runs(as_text(chains()))
def test_pipeline_json(text):
    pipeline = accepted(lambda: ash.Pipeline.from_json(text))
    assert pipeline is None or ash.Pipeline.from_json(pipeline.to_json()) == pipeline
    return check_run(pipeline)


@pytest.mark.parametrize("verb", sorted(VALID_ARGUMENTS.keys() - {"decode", "top_k"}))
def test_the_valid_arguments_are_accepted_and_so_run(verb):
    assert check_run(ash.Pipeline.from_json(saved({"verb": verb, **VALID_ARGUMENTS[verb]})))


PROCESSORS = [
    {
        "image_processor_type": "CLIPImageProcessor",
        "size": {"shortest_edge": 6},
        "crop_size": 4,
        "resample": 3,
    },
    {
        "feature_extractor_type": "ConvNextFeatureExtractor",
        "size": 4,
        "crop_pct": 0.5,
        "image_std": [1, 2, 3],
    },
    {
        "feature_extractor_type": "DetrFeatureExtractor",
        "size": 4,
        "max_size": 24,
        "do_rescale": True,
    },
    {
        "pretrained_cfg": {
            "input_size": [3, 4, 4],
            "crop_pct": 0.5,
            "crop_mode": "center",
            "interpolation": "box",
        }
    },
]


@mostly_runs(as_text(st.sampled_from(PROCESSORS).flatmap(mutated)))
def test_published_preprocessing(text):
    name = "config.json" if "pretrained_cfg" in text else "preprocessor_config.json"
    (folder := Path(name).with_suffix("")).mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode(errors="surrogatepass"))
    return check_run(accepted(lambda: ash.dialects.huggingface(folder)), pixels(1))


@mostly_runs(as_text(mutated(SPEC | {"shape": [3, None, 6]})), share=0.1)
def test_spec_json(text):
    spec = accepted(lambda: ash.TensorSpec.from_json(text))
    assert spec is None or ash.TensorSpec.from_json(spec.to_json()) == ash.spec_of(spec.to_arrow())
    return spec is not None


EVERY_VERB = st.sampled_from(sorted(name for name, verb in VERBS.items() if not verb.unsaved)).map(
    lambda verb: {"verb": verb, **VALID_ARGUMENTS.get(verb, {})}
)


@mostly_runs(fitting_steps(HWC).flatmap(mutated))
def test_one_step(step):
    return check_run(accepted(lambda: ash.Pipeline.from_json(saved(step))))


@mostly_runs(EVERY_VERB.flatmap(damaged), share=0.03)
def test_a_damaged_step_of_any_verb_is_refused_or_right(step):
    return check_run(accepted(lambda: ash.Pipeline.from_json(saved(step))))


@mostly_runs(
    st.sampled_from([*OUR_NAMES, "arrow.fixed_shape_tensor"]) | st.sampled_from(sorted(READERS)),
    st.sampled_from(STORAGES),
    as_text(st.sampled_from(VALID_METADATA).flatmap(mutated)),
    share=0.02,
)
def test_type_metadata(name, storage, metadata):
    series = pl.Series(storage)
    series = series.ext.to(pl.Extension(name, series.dtype, metadata))
    assert str(series)
    table, stored = with_extension(storage, name, metadata), pixels(len(storage)).ravel()
    has_run = False
    for pipeline in (ash.Pipeline().retype((4, 6, 3)), ash.Pipeline().flip(0)):
        planned = accepted(partial(pipeline.output_spec, table.schema.field("t")))
        if planned is None:
            continue
        # Lists and structs promise no sizes, so only their rows can show a shape to be wrong.
        fits = len(planned.shape) == 3 and all(
            size in (None, actual) for size, actual in zip(planned.shape, (4, 6, 3), strict=True)
        )
        misdeclared = not pa.types.is_fixed_size_list(storage.type) and not fits
        run = partial(pipeline.transform, table, "t")
        result = accepted(run) if misdeclared or "permutation" in metadata else run()
        if result is not None:
            values = np.concatenate([row.ravel() for row in ash.iter_numpy(result["t"])])
            np.testing.assert_array_equal(np.sort(values), np.sort(stored))
            assert len(pipeline(series)) == len(storage)
            has_run = True
    return has_run


@given(st.sampled_from(STORAGES), st.binary(max_size=40))
def test_the_deserialiser_takes_any_bytes(storage, metadata):
    restored = ash.TensorType.__arrow_ext_deserialize__(storage.type, metadata)
    assert restored.__arrow_ext_serialize__() == metadata
    assert repr(restored).startswith("tensor[")


@st.composite
def patterns(draw):
    if draw(st.integers(0, 3)) == 3:
        return f"{draw(st.just('h w c') | PATTERNS)} -> {draw(PATTERNS)}"
    right = draw(st.permutations("hpwc"))
    start, stop = sorted(draw(st.tuples(st.integers(0, 4), st.integers(0, 4))))
    right[start:stop] = ["(", *right[start:stop], ")"]
    return f"{draw(st.sampled_from(['(h p) w c', 'h (p w) c']))} -> {' '.join(right)}"


@pytest.mark.filterwarnings("ignore:It is not recommended", "ignore:It is discouraged")
@mostly_runs(patterns(), st.sampled_from([{"p": 2}] * 6 + [{"p": 1}, {"p": 4, "c": 2}]))
def test_rearrange_patterns(pattern, sizes):
    return check_run(accepted(lambda: ash.Pipeline().rearrange(pattern, **sizes)))


@given(st.text("0123468-x, ()²٣CHW", max_size=9) | st.text(max_size=5))
@example("8x9")
@example("2,0,1")
def test_command_line_shapes_and_orders(text):
    check_run(accepted(lambda: ash.Pipeline().retype(parse_shape(text))))
    check_run(accepted(lambda: ash.Pipeline().permute(parse_order(text))))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_huge_declarations_are_refused_or_planned_in_little_memory():
    code = """
        import resource
        P, Spec = ash.Pipeline(), ash.TensorSpec
        P.flip(0).explain(Spec("u8", 2))
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (200 << 20),) * 2)
        def dtype(metadata):
            return pl.Extension("ray.data.arrow_tensor", pl.List(pl.UInt8), metadata)
        for attempt in [
            lambda: Spec("u8", range(1, 10**9)),
            lambda: Spec("u8", (2**31 - 1,) * 32),
            lambda: Spec("u8", 2**31 - 1, "C", "RGB"),
            lambda: P.reorder_channels(range(10**9)),
            lambda: P.rearrange("(" * 10**6 + "->"),
            lambda: P.from_json("[" + "[]," * 10**7 + "0]"),
            lambda: ash.spec_of(dtype("[" + "1," * 10**6 + "1]")),
            lambda: ash.spec_of(dtype("[" + "9" * 10**5 + "]")),
            lambda: P.retype(2**31 - 1)(pa.array([[1]])),
            lambda: P.retype(2**31 - 1)(pa.array([b"x"])),
        ]:
            try:
                attempt()
            except ash.TensorError as error:
                assert len(str(error)) < 1000
            else:
                sys.exit("accepted")
        chain = P.reorder_channels([5, 0, 9]).permute("WC").flatten().flip(0).normalize(mean=1)
        print(chain.output_spec(Spec("u8", (46_000, 46_000), "CW")))
    """
    assert run_python(code) == "tensor[f32, 138000]"

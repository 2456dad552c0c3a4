import json

import numpy as np
import pytest

import arrowshape as ash
from arrowshape import dialects
from tests.helpers import DATA, HWC, address, images, pixels


def recorded(name):
    return json.loads((DATA / f"{name}_reshape.json").read_text())["cases"]


def one_row(pipeline, values, shape):
    assert (
        ash.Pipeline.from_json(pipeline.to_json())
        == pipeline
        == eval(repr(pipeline), vars(ash).copy())
    )
    result = pipeline(np.reshape(values, (1, *shape)))[0]
    return list(result.shape), result.ravel().tolist()


def test_ncnn_matches_its_recorded_outputs():
    cases = recorded("ncnn")
    assert len(cases) == 240
    for case in cases:
        pipeline = dialects.ncnn_reshape(case["w"], case["h"], case["c"], permute=case["permute"])
        result = one_row(pipeline, range(len(case["output"])), case["input_shape"])
        assert result == (case["output_shape"], case["output"]), case


def test_ncnn_depth():
    assert dialects.ncnn_reshape(0, 0, -1, d=0).output_spec(HWC).shape == (4, 1, 6, 3)
    assert dialects.ncnn_reshape(-1, 0, 0).output_spec(
        ash.TensorSpec("u8", (2, 3, 4, 5))
    ).shape == (2, 4, 15)


def test_tflite_matches_its_recorded_outputs():
    cases = recorded("tflite")
    assert len(cases) == 93
    for case in cases:
        values, shape = np.array(case["input_chw"]), case["input_chw_shape"]
        pipeline = dialects.tflite_reshape(case["new_shape"], layout="CHW")
        assert one_row(pipeline, values, shape) == (case["output_chw_shape"], case["output_chw"]), (
            case
        )
        if not case["need_transpose"]:
            column = ash.from_numpy(values.reshape(1, *shape))
            assert address(pipeline(column)) == address(column)
        plain = one_row(
            dialects.tflite_reshape(case["new_shape"]), values, case["input_shape_nhwc"][1:]
        )
        assert plain == (case["litert_output_shape"][1:], case["input_chw"])


def test_tflite_infers_within_each_row():
    assert dialects.tflite_reshape([1, -1, 9])(pixels()).shape == (5, 8, 9)


def test_onnx_zero_copies_from_the_left():
    assert dialects.onnx_reshape([0, -1]).output_spec(HWC).shape == (4, 18)
    assert dialects.onnx_reshape([3, 0, 4]).output_spec(HWC).shape == (3, 6, 4)


def test_mlnet_subtracts_before_it_scales(kernels):
    values = pixels(shape=(4, 6, 5))[..., :4]
    column = images(values, "RGBA")
    planar = dialects.mlnet_extract_pixels(order="ABGR", offset=117, scale=1 / 255)
    expected = (values[..., 2::-1] - np.float32(117)) * np.float32(1 / 255)
    assert ash.to_numpy(planar(column)).tobytes() == expected.transpose(0, 3, 1, 2).tobytes()
    interleaved = dialects.mlnet_extract_pixels(colors="RGBA", interleave=True, as_float=False)(
        column
    )
    assert ash.spec_of(interleaved) == ash.TensorSpec("uint8", (4, 6, 4), "HWC", "ARGB")
    np.testing.assert_array_equal(ash.to_numpy(interleaved), values[..., [3, 0, 1, 2]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("ncnn_reshape(5, 5)", "needs 25 values"),
        ("ncnn_reshape(-1, -1)", "Only one"),
        ("ncnn_reshape(3, c=24)", "c only with h"),
        ("tflite_reshape([2, 36])", "starts with the batch"),
        ("tflite_reshape([-1, 36])", "comes out as 2"),
        ("tflite_reshape([1, 72], layout='CHW')", "3 or 4 entries"),
        ("tflite_reshape([1, 8, 9], layout='CHW')", "channel-first"),
        ("onnx_reshape([4, 6, 3, 0])", "only 3 axes"),
        ("mlnet_extract_pixels(offset=1, as_float=False)", "as_float=True"),
        ("mlnet_extract_pixels(colors='RGBA')", "no channel 'A'"),
        ("mlnet_extract_pixels(colors='RGX')", "letters A, R, G and B"),
        ("mlnet_extract_pixels(order='RG')", "must place"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ash.TensorError, match=message):
        eval(f"dialects.{call}").output_spec(HWC)


def test_ncnns_minus_233_means_absent():
    assert ash.dialects.ncnn_reshape(4, -1, -233, d=-233) == ash.dialects.ncnn_reshape(4, -1)


@pytest.mark.parametrize(
    ("name", "document", "message"),
    [
        (
            "preprocessor_config",
            {"image_processor_type": "DonutImageProcessor"},
            "'DonutImageProcessor'",
        ),
        ("preprocessor_config", {"size": 224}, "processor of a None model"),
        (
            "preprocessor_config",
            {"image_processor_type": "ViTImageProcessor", "do_flip": True},
            "do_flip=True",
        ),
        (
            "preprocessor_config",
            {"image_processor_type": "ViTImageProcessor", "resample": 5},
            "resample=5",
        ),
        ("config", {"pretrained_cfg": {"crop_mode": "border"}}, "crop_mode='border'"),
        ("config", {"model_type": "bert"}, "no preprocessor_config.json"),
    ],
)
def test_unknown_preprocessing_is_refused_by_name(tmp_path, name, document, message):
    (tmp_path / f"{name}.json").write_text(json.dumps(document))
    with pytest.raises(ash.TensorError, match=message):
        ash.dialects.huggingface(tmp_path)


@pytest.mark.parametrize("case", json.loads((DATA / "published_pipelines.json").read_text()))
def test_published_preprocessing_keeps_the_json_that_receipts_hash(tmp_path, case):
    (tmp_path / case["file"]).write_text(json.dumps(case["settings"]))
    assert ash.dialects.huggingface(tmp_path).to_json() == case["pipeline"]

"""Preprocessing from the Hugging Face hub, against the libraries that publish it."""

import io
import json

import numpy as np
import pyarrow as pa
import pytest
import timm
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image

import arrowshape as ash
from tests.helpers import file_of, photo, run_python
from tests.integration.graphs import assert_exports

SIZES = [
    (375, 500),
    (500, 333),
    (224, 224),
    (97, 640),
    (1201, 300),
    (427, 641),
    (259, 256),
    (60, 41),
    (800, 1334),
]
FILES = [
    file_of(photo(*size, name), "JPEG")
    for size, name in zip(SIZES, ["cat", "coffee"] * 5, strict=False)
]


def assert_matches(source, transform):
    pipeline = ash.Pipeline.from_json(ash.dialects.huggingface(source).to_json())
    results = ash.iter_numpy(ash.Pipeline().decode(channels="BGR").then(pipeline)(pa.array(FILES)))
    for data, ours in zip(FILES, results, strict=True):
        np.testing.assert_allclose(ours, transform(Image.open(io.BytesIO(data))), 0, 1e-5)
    assert_exports(pipeline, [np.asarray(Image.open(io.BytesIO(data))) for data in FILES])


def assert_matches_transformers(source):
    processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
    assert_matches(source, lambda image: processor(image)["pixel_values"][0])


@pytest.mark.parametrize(
    "name",
    [
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
        "facebook/dinov2-small",
        "facebook/detr-resnet-50",
        "google/siglip-base-patch16-224",
    ],
)
def test_published_processors(name):
    assert_matches_transformers(name)


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {"image_processor_type": f"{kind}ImageProcessor"}
            for kind in ("ViT", "ConvNext", "Bit", "CLIP", "Siglip", "Detr")
        ),
        {
            "feature_extractor_type": "CLIPFeatureExtractor",
            "size": 100,
            "crop_size": 90,
            "resample": 1,
        },
        {"feature_extractor_type": "DetrFeatureExtractor", "size": 300, "max_size": 411},
        {
            "image_processor_type": "ViTImageProcessorFast",
            "size": {"height": 30, "width": 50},
            "do_normalize": False,
            "crop_size": None,
        },
        {
            "image_processor_type": "ConvNextImageProcessor",
            "size": {"shortest_edge": 99},
            "crop_pct": 0.9,
        },
        {"image_processor_type": "SiglipImageProcessor", "size": 64},
    ],
    ids=str,
)
def test_defaults_and_spellings(tmp_path, settings):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    assert_matches_transformers(tmp_path)


@pytest.mark.parametrize(
    "changes",
    [{}, {"crop_mode": "squash", "input_size": [3, 100, 75], "interpolation": "bilinear"}],
)
def test_timms_own_transform(tmp_path, changes):
    name = "timm/resnet18.a1_in1k"
    with open(hf_hub_download(name, "config.json")) as file:  # noqa: PTH123
        settings = json.load(file)["pretrained_cfg"] | changes
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": settings}))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
    assert_matches(tmp_path if changes else name, transform)


@pytest.mark.parametrize(
    ("name", "document"),
    [
        (
            "processor_config.json",
            {"image_processor": {"image_processor_type": "ViTImageProcessor"}},
        ),
        ("preprocessor_config.json", {"image_processor_type": "CLIPImageProcessor"}),
        ("config.json", {"pretrained_cfg": {"crop_pct": 0.95}}),
    ],
)
def test_a_cache_with_one_of_the_files_serves_with_no_network(tmp_path, name, document):
    model, revision = tmp_path / "models--some--model", "a" * 40
    for path, text in {
        "refs/main": revision,
        f"snapshots/{revision}/{name}": json.dumps(document),
    }.items():
        (model / path).parent.mkdir(parents=True)
        (model / path).write_text(text)
    code = """
        print(ash.dialects.huggingface("some/model").to_json())
        try:
            ash.dialects.huggingface("another/model")
        except ash.TensorError as error:
            print("did not come from the hub" in str(error))
    """
    expected = ash.dialects.huggingface(model / "snapshots" / revision).to_json()
    assert run_python(code, HF_HUB_CACHE=tmp_path, HF_HUB_OFFLINE=1) == f"{expected}\nTrue"


def test_every_timm_configuration_exports(tmp_path):
    keys = "input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std"
    distinct = {
        json.dumps({key: getattr(timm.get_pretrained_cfg(name), key) for key in keys})
        for name in timm.list_pretrained()
    }
    pixels, exported = [np.asarray(photo(*size)) for size in SIZES[:2] + SIZES[-2:-1]], 0
    for settings in sorted(distinct):
        (tmp_path / "config.json").write_text(f'{{"pretrained_cfg": {settings}}}')
        try:
            pipeline = ash.dialects.huggingface(tmp_path)
        except ash.TensorError:
            continue
        assert_exports(pipeline, pixels)
        exported += 1
    assert exported > 0.9 * len(distinct) > 100

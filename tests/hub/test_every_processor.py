"""Every image processor in transformers is equal or refused, whichever setting is changed."""

import io
import json
import logging
import zlib

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from transformers.models.auto.image_processing_auto import (
    IMAGE_PROCESSOR_MAPPING_NAMES,
    AutoImageProcessor,
)

import arrowshape as ash
from arrowshape.dialects.hugging_face.processors import PROCESSORS
from tests.helpers import file_of, photo
from tests.integration.graphs import assert_exports

BY_MODEL_TYPE = {
    kind: names["pil"].removesuffix("Pil")
    for kind, names in IMAGE_PROCESSOR_MAPPING_NAMES.items()
    if names.get("pil")
}
FOLLOWED = [f"{name}ImageProcessor" for name in PROCESSORS]
PICTURES = [
    file_of(photo(*size), "PNG") for size in [(75, 101), (131, 66), (64, 64), (35, 201), (48, 64)]
]
SIZES = [
    57,
    [41, 62],
    {"height": 40, "width": 72},
    {"height": 48, "width": 48},
    {"shortest_edge": 48},
    {"longest_edge": 75},
    {"shortest_edge": 48, "longest_edge": 99},
    {"max_height": 70, "max_width": 90},
]
CHANGES = {
    "size": SIZES,
    "crop_size": [30, [21, 90], {"shortest_edge": 33}, {"height": 77, "width": 20}],
    "pad_size": [300, {"height": 250, "width": 333}],
    "patch_size": [7, {"height": 6, "width": 10}],
    "resample": [0, 1, 2, 3, 4, 5],
    "image_mean": [0.3, [0.1, 0.2, 0.7]],
    "image_std": [0.3, [0.4, 0.2, 0.7]],
    "rescale_factor": [0.01],
    "crop_pct": [0.7],
    "max_size": [70],
    "size_divisor": [0, 7],
    "ensure_multiple_of": [14, 16],
    "min_size": [30],
    "default_to_square": [True, False],
    "pad_and_return_pixel_mask": [False],
    "background_color": [[1, 2, 3]],
    "data_format": ["channels_last"],
    "input_data_format": ["channels_first", "channels_last"],
}
SWITCHED_ON = {
    "do_pad": True,
    "do_center_crop": True,
    "keep_aspect_ratio": True,
    "rescale_offset": True,
}


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.CRITICAL, "transformers")


def theirs(folder, files):
    """Give `None` for an image that transformers refuses."""
    try:
        processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    except Exception:
        return [None] * len(files)
    results = []
    for file in files:
        try:
            results.append(np.asarray(processor(Image.open(io.BytesIO(file)))["pixel_values"][0]))
        except Exception:
            results.append(None)
    return results


def compared(folder, settings, files=PICTURES):
    """Count the images that both sides give. Any that differs fails, also once exported."""
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    try:
        pipeline = ash.Pipeline.from_json(ash.dialects.huggingface(folder, decode=True).to_json())
    except ash.TensorError:
        return 0
    count, accepted = 0, []
    for file, expected in zip(files, theirs(folder, files), strict=True):
        try:
            (ours,) = ash.iter_numpy(pipeline(pa.array([file])))
        except ash.TensorError:
            continue
        accepted.append(np.asarray(Image.open(io.BytesIO(file)).convert("RGB")))
        if expected is not None:
            assert ours.shape == expected.shape, settings
            assert np.allclose(ours, expected, 1e-5, 1e-5), settings
            count += 1
    # A graph takes long to load, so only the defaults and a fixed fifth of the changes have one.
    if accepted and (len(settings) == 1 or zlib.crc32(json.dumps(settings).encode()) % 5 == 0):
        assert_exports(ash.dialects.huggingface(folder), accepted)
    return count


@pytest.mark.parametrize("name", FOLLOWED)
def test_the_defaults_and_the_file_that_transformers_saves_are_followed(tmp_path, name):
    named = {"image_processor_type": name}
    assert compared(tmp_path, named) == len(PICTURES)
    AutoImageProcessor.from_pretrained(tmp_path, backend="pil").save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "preprocessor_config.json").read_text())
    assert compared(tmp_path, saved, PICTURES[:1]) == 1


@pytest.mark.parametrize("name", FOLLOWED)
def test_transparency_is_treated_as_the_processor_does(tmp_path, name):
    noise = np.random.default_rng(0).integers(0, 256, (40, 50, 4), np.uint8)
    clear = [file_of(noise, "PNG")]
    if name != "MobileViTImageProcessor":  # It would give its model four channels.
        compared(tmp_path, {"image_processor_type": name, "do_normalize": True}, clear)
    assert compared(tmp_path, {"image_processor_type": name, "do_convert_rgb": True}, clear) == 1


@pytest.mark.parametrize("name", FOLLOWED)
def test_each_setting_changed_in_turn(tmp_path, name):
    base = {"image_processor_type": name}
    compared(tmp_path, base | {"max_size": 900}, PICTURES[3:4])
    processor = AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    # Small sizes keep the walk quick.
    for key in ("size", "crop_size", "pad_size"):
        if value := getattr(processor, key, None):
            sides = {side: size for side, size in dict(value).items() if size}
            base[key] = {side: size // 5 + 12 for side, size in sides.items()}
    keys = [*processor.valid_kwargs.__annotations__]
    switched = base | {key: value for key, value in SWITCHED_ON.items() if key in keys}
    switched.setdefault("crop_size", 40)
    count = 0
    for key in dict.fromkeys([*keys, *CHANGES]):
        default = getattr(processor, key, None)
        is_flag = isinstance(default, bool) or key.startswith(("do_", "return_"))
        values = CHANGES.get(key) or ([True, False] if is_flag else [3])
        for value in (*values, None):
            count += compared(tmp_path, base | {key: value})
            count += compared(tmp_path, switched | {key: value}, PICTURES[:2])
    assert count > 100


def test_the_other_processors_are_refused_by_name(tmp_path):
    others = set(BY_MODEL_TYPE.values()) - set(FOLLOWED)
    assert len(FOLLOWED) >= 40
    assert others
    for name in others:
        named = json.dumps({"image_processor_type": name})
        (tmp_path / "preprocessor_config.json").write_text(named)
        with pytest.raises(ash.TensorError, match=name):
            ash.dialects.huggingface(tmp_path)


def test_a_model_type_has_the_processor_that_transformers_gives_it():
    for name, processor in PROCESSORS.items():
        for kind in processor.model_types.split():
            assert BY_MODEL_TYPE[kind] == f"{name}ImageProcessor"

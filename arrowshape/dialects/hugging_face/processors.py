"""transformers' image processors, as a table: what each does, and its defaults."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from arrowshape.dialects.hugging_face.settings import IMAGENET_MEAN, IMAGENET_STD, Settings
from arrowshape.errors import TensorError, quoted


class Processor(NamedTuple):
    stages: str
    """In order, by their names in `stages.py`. A setting for any other stage has no effect."""
    model_types: str
    """The models that use it, where no file names a processor."""
    defaults: dict[str, Any]
    sizing: str = "plain"
    """How it reads its size."""


@dataclass(frozen=True)
class ProcessorSettings(Settings):
    processor: Processor


def _square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


_COMMON = {
    "do_convert_rgb": False,
    "do_resize": True,
    "size": 224,
    "default_to_square": True,
    "resample": 3,
    "do_center_crop": False,
    "crop_size": None,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
    "do_pad": False,
    "pad_size": None,
}
_RGB = {"do_convert_rgb": True}
_BILINEAR = {"resample": 2}
_SHORTEST = {"default_to_square": False}
_CROP = {"do_center_crop": True, "crop_size": 224}
_IMAGENET = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
_OPENAI = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_CLIP = _RGB | _SHORTEST | _CROP | _OPENAI
_BOUNDED = (
    {"size": {"shortest_edge": 800, "longest_edge": 1333}} | _SHORTEST | _BILINEAR | _IMAGENET
)
_DETR = _BOUNDED | {"max_size": 1333, "do_pad": True}
_MASKS = _BOUNDED | {"max_size": None, "size_divisor": 32}
_MOBILENET = _SHORTEST | _BILINEAR | _CROP | {"size": 256}
_JANUS = _OPENAI | {"size": 384, "do_pad": True, "min_size": 14}
_VILT = _SHORTEST | {"size": 384, "size_divisor": 32}

_USUAL, _CROPS, _SCALES = "resize crop normalize pad", "resize crop normalize", "resize normalize"
_PADS = "resize normalize pad"

PROCESSORS = {
    "Beit": Processor(_CROPS, "beit data2vec-vision", {"crop_size": 224}),
    "Bit": Processor(_USUAL, "bit dinov2 focalnet hiera pixio", _CLIP),
    "Blip": Processor(_USUAL, "blip blip-2 instructblip", _RGB | _OPENAI | {"size": 384}),
    "BridgeTower": Processor(
        _CROPS,
        "bridgetower",
        _VILT | _OPENAI | _CROP | {"size": 288, "crop_size": {"shortest_edge": 288}},
        "vilt",
    ),
    "Chameleon": Processor(
        _USUAL,
        "chameleon",
        _CLIP
        | {
            "size": 512,
            "crop_size": 512,
            "resample": 1,
            "rescale_factor": 0.0078,
            "image_mean": 1,
            "image_std": 1,
        },
    ),
    "ChineseCLIP": Processor(_USUAL, "chinese_clip", _CLIP),
    "CLIP": Processor(
        _USUAL,
        "clip aimv2 aimv2_vision_model altclip florence2 git groupvit kosmos-2 metaclip_2 "
        "mlcd vipllava xclip",
        _CLIP,
    ),
    "ConditionalDetr": Processor(_PADS, "conditional_detr", _DETR, "detr"),
    "ConvNext": Processor(
        _CROPS,
        "convnext convnextv2 cvt regnet resnet",
        _SHORTEST | {"size": 384, "crop_pct": 0.875},
        "convnext",
    ),
    "DeepseekVL": Processor("resize square normalize", "deepseek_vl", _JANUS, "janus"),
    "DeformableDetr": Processor(_PADS, "deformable_detr lw_detr", _DETR, "detr"),
    "DeiT": Processor(_USUAL, "deit", _CROP | {"size": 256}),
    "Detr": Processor(_PADS, "detr omdet-turbo table-transformer", _DETR, "detr"),
    "DPT": Processor(
        "resize normalize pad_to_multiple",
        "dpt depth_anything",
        {"size": 384, "keep_aspect_ratio": False, "ensure_multiple_of": 1, "size_divisor": None},
        "dpt",
    ),
    "EfficientNet": Processor(
        _CROPS,
        "efficientnet align",
        {"size": 346, "crop_size": 289, "rescale_offset": False, "include_top": True},
    ),
    "Flava": Processor(_CROPS, "flava", _CROP | _OPENAI),
    "Gemma3": Processor(_SCALES, "gemma3 shieldgemma2 t5gemma2 t5gemma2_encoder", _RGB | _BILINEAR),
    "GLPN": Processor(
        _SCALES, "glpn", _BILINEAR | {"do_normalize": False, "size_divisor": 32}, "own"
    ),
    "GroundingDino": Processor(_PADS, "grounding-dino mm-grounding-dino", _DETR, "detr"),
    "Janus": Processor("resize square normalize", "janus", _JANUS, "janus"),
    "Levit": Processor(_USUAL, "levit", _SHORTEST | _CROP | _IMAGENET, "levit"),
    "Llava": Processor(f"square {_CROPS}", "llava", _CLIP),
    "Mask2Former": Processor("resize normalize always_pad", "mask2former", _MASKS, "detr"),
    "MaskFormer": Processor("resize normalize always_pad", "maskformer", _MASKS, "detr"),
    "MobileNetV1": Processor(_USUAL, "mobilenet_v1", _MOBILENET),
    "MobileNetV2": Processor(_CROPS, "mobilenet_v2", _MOBILENET),
    "MobileViT": Processor(
        "resize crop rescale",
        "mobilevit mobilevitv2",
        _SHORTEST | _CROP | {"crop_size": 256, "do_flip_channel_order": True},
    ),
    "OneFormer": Processor(_SCALES, "oneformer", _RGB | _BOUNDED),
    "OwlViT": Processor(_USUAL, "owlvit", _RGB | _OPENAI | {"size": 768, "crop_size": 768}),
    "Pixtral": Processor(
        _CROPS,
        "pixtral lighton_ocr mistral3 mistral_large4",
        _RGB | _OPENAI | {"size": {"longest_edge": 1024}, "patch_size": 16},
        "pixtral",
    ),
    "PoolFormer": Processor(
        _USUAL, "poolformer", _SHORTEST | _CROP | _IMAGENET | {"crop_pct": 0.9}, "poolformer"
    ),
    "PPChart2Table": Processor(_USUAL, "pp_chart2table", _OPENAI | {"size": 1024}),
    "Pvt": Processor(_USUAL, "pvt pvt_v2", _IMAGENET),
    "RTDetr": Processor(
        _PADS, "rt_detr deimv2", _BOUNDED | {"size": _square(640), "do_normalize": False}
    ),
    "Sam": Processor(
        _USUAL,
        "sam sam_hq",
        _RGB
        | _BILINEAR
        | _IMAGENET
        | {"size": {"longest_edge": 1024}, "do_pad": True, "pad_size": 1024},
        "sam",
    ),
    "Segformer": Processor(_SCALES, "segformer upernet", _BILINEAR | _IMAGENET | {"size": 512}),
    "Siglip": Processor(
        _USUAL, "siglip colpali gemma3n paligemma", _RGB | _SHORTEST | {"size": _square(224)}
    ),
    "TextNet": Processor(
        _CROPS,
        "textnet",
        _RGB
        | _SHORTEST
        | _BILINEAR
        | _IMAGENET
        | {"size": 640, "crop_size": 224, "size_divisor": 32},
        "textnet",
    ),
    "Vilt": Processor(_SCALES, "vilt", _VILT, "vilt"),
    "ViT": Processor(
        _USUAL,
        "vit clipseg dinat ijepa mgp-str swiftformer swin swinv2 trocr vit_mae vit_msn",
        _BILINEAR,
    ),
    "Yolos": Processor(_PADS, "yolos", _DETR, "yolos"),
}

_CLASS_NAME = re.compile(r"(.+?)(FeatureExtractor|ImageProcessor)(Fast|Pil)?")
_WITHOUT_EFFECT = re.compile(
    r"(image_processor|feature_extractor)_type|_?processor_class|transformers_version|"
    r"_valid_processor_keys|return_tensors|device|disable_grouping|input_data_format|"
    # These bear on labels, masks and text, or on outputs other than pixel_values.
    r"format|do_convert_annotations|return_segmentation_masks|(do_)?reduce_labels|ignore_index|"
    r"num_labels|num_text|_max_size|mask_(pad_)?size|repo_path|class_info_file|metadata|"
    r"image_seq_length|codebook_\w+|mask_group_\w+|input_size_patches|total_mask_patches|"
    r"return_(image_mask|codebook_pixels)|pan_and_scan_\w+|background_color|"
    r"pad_and_return_pixel_mask"
)
_ONLY_AS = {"data_format": "channels_first", "use_square_size": False, "do_pan_and_scan": False}


def settings_of(given: object, config: Callable[[], dict[str, Any]]) -> ProcessorSettings:
    """`config` reads the model's own file, which is asked only if `given` names no processor."""
    if not isinstance(given, dict):
        raise TensorError(f"image_processor should be a JSON object, not {quoted(given)}.")
    named = given.get("image_processor_type") or given.get("feature_extractor_type")
    processor = _processor({"image_processor_type": named} if named else config())
    defaults = _COMMON | processor.defaults
    if processor.sizing in ("detr", "yolos"):
        defaults["do_pad"] = given.get("pad_and_return_pixel_mask", True)
    settings = ProcessorSettings(given, defaults, processor)
    settings.check_known(
        lambda key: _WITHOUT_EFFECT.fullmatch(key) or given[key] == _ONLY_AS.get(key)
    )
    return settings


def _processor(config: dict[str, Any]) -> Processor:
    if named := config.get("image_processor_type"):
        class_name = _CLASS_NAME.fullmatch(str(named))
        found, what = PROCESSORS.get(class_name[1] if class_name else ""), quoted(named)
    else:
        kind = config.get("model_type")
        fitting = (
            processor for processor in PROCESSORS.values() if kind in processor.model_types.split()
        )
        found, what = next(fitting, None), f"of a {quoted(kind)} model"
    if found is None:
        raise TensorError(
            f"The processor {what} is not one that arrowshape knows. It knows "
            f"{', '.join(PROCESSORS)}; write any other with resize, center_crop and normalize."
        )
    return found

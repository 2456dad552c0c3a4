"""The preprocessing that a model publishes on the Hugging Face hub, as a pipeline."""

from __future__ import annotations

import os
from functools import partial

from arrowshape.dialects.hugging_face import stages, timm
from arrowshape.dialects.hugging_face.documents import Documents
from arrowshape.dialects.hugging_face.processors import settings_of
from arrowshape.errors import TensorError, prefixed, printable, quoted
from arrowshape.pipeline import Pipeline, amending
from arrowshape.support import parsing
from arrowshape.verbs.image.decode import WHITE, with_background


def huggingface(source: str | os.PathLike[str], *, decode: bool = False) -> Pipeline:
    """Give the pipeline from a decoded image to a model's `pixel_values`, as it is published.

    It knows timm's models, and over forty of transformers' image processors, with their Pillow
    backend. Any other processor or setting is refused by name.

    Parameters
    ----------
    source
        The model's folder, or its name on the hub, which needs the extra `huggingface`.
    decode
        Start from the bytes of image files. This `decode`, or one of yours before it that has no
        `background`, lays clear pixels on white only if the processor does.
    """
    if not isinstance(source, str | os.PathLike):
        raise TensorError(f"source must be a folder or a name on the hub, not {quoted(source)}.")
    decodes = parsing.flag(decode, "decode")
    with prefixed(printable(os.fspath(source))):
        steps, is_on_white = _published(Documents(source))
    published = amending(steps, partial(with_background, WHITE if is_on_white else None))
    return Pipeline().decode().then(published) if decodes else published


def _published(documents: Documents) -> tuple[Pipeline, bool]:
    """Read the files in the order that transformers does."""
    given = (documents.read("processor_config.json") or {}).get("image_processor")
    if given is None:
        given = documents.read("preprocessor_config.json")
    if given is not None:
        settings = settings_of(given, lambda: documents.read("config.json") or {})
        return stages.pipeline_for(settings), settings.is_on("do_convert_rgb")
    config = documents.read("config.json") or {}
    if "pretrained_cfg" in config or "architecture" in config:
        return timm.pipeline_for(config), False
    raise TensorError(
        documents.unreached
        or "It has no preprocessor_config.json, and no config.json of timm's. Check the name."
    )

"""The pipeline that the command line's flags spell."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from arrowshape.dialects.hugging_face import huggingface
from arrowshape.errors import TensorError, prefixed, quoted
from arrowshape.io.filesystem.locations import located
from arrowshape.io.filesystem.remote_models import RemoteModel
from arrowshape.pipeline import Pipeline
from arrowshape.support.limits import MAX_PIPELINE_BYTES
from arrowshape.types.spec import TensorSpec

Loaded = TypeVar("Loaded")

_INTEGER = re.compile(r"-?[0-9]{1,20}")
_IN_PLACE_OF_A_PIPELINE = (
    "retype",
    "dims",
    "channels",
    "resize",
    "preprocess",
    "reorder_channels",
    "permute",
    "canonical",
)
_FOR_A_MODEL = {
    "input": "input",
    "outputs": "output",
    "batch_size": "batch-size",
    "quantize": "quantize",
    "device": "device",
    "cast": "cast",
    "then": "then",
}


def columns_from(arguments: Namespace) -> list[str]:
    if arguments.column is None and not arguments.decode and arguments.command != "show":
        raise TensorError("--column is required. Name the column to transform.")
    return list(dict.fromkeys(arguments.column or ["image"]))


def pipeline_from(arguments: Namespace) -> Pipeline | None:
    given = {
        name for name, value in vars(arguments).items() if value is not None and value is not False
    }
    pipeline = Pipeline()
    if arguments.decode:
        options: dict[str, Any] = {"on_error": arguments.on_error or "raise"}
        if colour := arguments.background:
            options["background"] = None if colour.lower() == "none" else parse_order(colour)
        pipeline = pipeline.decode(**options)
    elif arguments.on_error or arguments.background:
        flag = "--on-error" if arguments.on_error else "--background"
        raise TensorError(f"{flag} is for image files. Give --decode too.")
    if "pipeline" in given:
        if name := min(given.intersection(_IN_PLACE_OF_A_PIPELINE), default=""):
            raise TensorError(
                f"--pipeline and --{name.replace('_', '-')} both give the steps. Use one."
            )
        pipeline = pipeline.then(_saved(arguments.pipeline, "--pipeline"))
    if given & {"retype", "dims", "channels"}:
        shape = None if arguments.retype is None else parse_shape(arguments.retype)
        dims, channels = (
            None if text is None else _names(text) for text in (arguments.dims, arguments.channels)
        )
        pipeline = pipeline.retype(shape, dims=dims, channels=channels)
    if "resize" in given:
        pipeline = pipeline.then(_resizing(arguments.resize))
    if "preprocess" in given:
        pipeline = pipeline.then(huggingface(arguments.preprocess))
    if "reorder_channels" in given:
        pipeline = pipeline.reorder_channels(parse_order(arguments.reorder_channels))
    if "permute" in given:
        pipeline = pipeline.permute(parse_order(arguments.permute))
    if "model" in given:
        outputs = arguments.outputs or [None]
        model = located(arguments.model, "--model")
        pipeline = pipeline.predict(
            model.path if model.is_local else RemoteModel(model),
            input=arguments.input,
            output=outputs if len(outputs) > 1 else outputs[0],
            batch_size=arguments.batch_size,
            quantize=arguments.quantize,
            device=arguments.device,
            cast=arguments.cast or None,
        )
    elif stray := sorted(given & _FOR_A_MODEL.keys()):
        raise TensorError(f"--{_FOR_A_MODEL[stray[0]]} is for a model. Give --model FILE too.")
    if "then" in given:
        pipeline = pipeline.then(_saved(arguments.then, "--then"))
    if arguments.canonical or arguments.packed:
        pipeline = pipeline.to_packed() if arguments.packed else pipeline.to_canonical()
    return None if pipeline == Pipeline() and "pipeline" not in given else pipeline


def spec_from(text: str | None) -> TensorSpec:
    if text is None:
        return TensorSpec("uint8", (None, None, 3), "HWC", "RGB")
    if text.lstrip().startswith("{"):
        return TensorSpec.from_json(text)
    return _loaded(text, "--spec", TensorSpec.from_json)


def _saved(path: str, flag: str) -> Pipeline:
    return _loaded(path, flag, Pipeline.from_json)


def _loaded(path: str, flag: str, parse: Callable[[bytes], Loaded]) -> Loaded:
    saved = located(path, flag)
    # A local one may be a pipe.
    with (
        Path(saved.path).open("rb") if saved.is_local else saved.open() as file,
        prefixed(str(saved)),
    ):
        return parse(file.read(MAX_PIPELINE_BYTES + 1))


def _resizing(text: str) -> Pipeline:
    match parse_shape(text, "--resize"):
        case [int(shortest)]:
            return Pipeline().resize(shortest=shortest)
        case [int(height), int(width)]:
            return Pipeline().resize(H=height, W=width)
    raise TensorError(
        f"--resize takes HxW, as in 224x224, or the shorter side, not {quoted(text)}."
    )


def parse_shape(text: str, flag: str = "--retype") -> list[int | None]:
    """Read 28x28, or the same as Python prints it. A variable size is ? or None."""
    parts = re.split("[xX,\N{MULTIPLICATION SIGN}]", text.strip("()[] ").removesuffix(","))
    sizes = [part.strip() for part in parts]
    if not all(size in ("?", "None") or _INTEGER.fullmatch(size) for size in sizes):
        raise TensorError(f"{flag} takes sizes joined by x, as in 28x28, not {quoted(text)}.")
    return [int(size) if _INTEGER.fullmatch(size) else None for size in sizes]


def parse_order(text: str) -> str | list[str] | list[int]:
    items = [item.strip() for item in text.split(",")]
    return [int(item) for item in items] if all(map(_INTEGER.fullmatch, items)) else _names(text)


def _names(text: str) -> str | list[str]:
    return [name.strip() for name in text.split(",")] if "," in text else text.strip()

"""The command line's flags, and the pipeline that they spell."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import NoReturn

from arrowshape.errors import TensorError, prefixed, shown
from arrowshape.limits import MAX_PIPELINE_BYTES
from arrowshape.preview import DEFAULT_ROWS
from arrowshape.transforms.pipeline import Pipeline
from arrowshape.version import __version__

_INTEGER = re.compile(r"-?[0-9]{1,20}")
_FLAGS = ("retype", "dims", "channels", "reorder_channels", "permute", "canonical")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"arrowshape: error: {message}. See '{self.prog} --help'.\n")


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="arrowshape", description="Inspect, rewrite and look at files of tensors.")
    root.add_argument("--version", action="version", version=f"arrowshape {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        description = f"{summary.capitalize()}."
        return commands.add_parser(
            name,
            help=summary,
            description=description,
            epilog=f"example: arrowshape {name} {example}",
        )

    inspect = command(
        "inspect",
        "list tensor columns and shards that disagree, or a model's inputs",
        "photos/ --json",
    )
    inspect.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a Parquet, Arrow or .npy file, a folder, or a model",
    )
    inspect.add_argument("--json", action="store_true", help="print JSON")

    apply = command(
        "apply",
        "rewrite a column of a file or a folder, in bounded memory",
        "in.parquet out.parquet --column image --permute CHW",
    )
    apply.add_argument(
        "source", metavar="SOURCE", help="a Parquet, Arrow or .npy file, or a folder"
    )
    apply.add_argument(
        "target",
        metavar="TARGET",
        help="a .parquet, .arrow or .arrows file, or a folder; run again to resume a folder",
    )
    apply.add_argument("--column", required=True, metavar="NAME", help="the column to transform")
    apply.add_argument("--overwrite", action="store_true", help="replace files that exist")
    apply.add_argument("--dry-run", action="store_true", help="print the plan, and write nothing")
    apply.add_argument(
        "--engine",
        choices=("local", "ray"),
        default="local",
        help="ray runs a task for each file, on the cluster at RAY_ADDRESS",
    )
    _add_steps(apply)

    show = command(
        "show",
        "draw a contact sheet of a column's first rows",
        "photos.parquet --column image -o grid.png",
    )
    show.add_argument(
        "path", type=Path, metavar="PATH", help="a Parquet, Arrow or .npy file, or a folder"
    )
    show.add_argument("--column", required=True, metavar="NAME", help="the column to draw")
    show.add_argument(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="FILE",
        help="the picture to write, such as grid.png",
    )
    show.add_argument(
        "--rows",
        type=int,
        default=DEFAULT_ROWS,
        metavar="N",
        help="how many rows to draw (default: %(default)s)",
    )
    _add_steps(show)
    return root


def _add_steps(command: argparse.ArgumentParser) -> None:
    steps = command.add_argument_group(
        "steps", "A saved pipeline, or flags, which run in the order listed here."
    )
    steps.add_argument("--pipeline", type=Path, metavar="FILE", help="JSON from Pipeline.to_json")
    steps.add_argument("--retype", metavar="SHAPE", help="declare the shape, as in 28x28 or 3x-1")
    steps.add_argument("--dims", metavar="NAMES", help="name the axes, as in HWC or time,mel")
    steps.add_argument(
        "--channels", metavar="LABELS", help="label the channels, as in RGB or left,right"
    )
    steps.add_argument(
        "--reorder-channels", metavar="ORDER", help="pick channels, as in BGR or 2,1,0"
    )
    steps.add_argument("--permute", metavar="ORDER", help="move axes, as in CHW or 2,0,1")
    steps.add_argument("--canonical", action="store_true", help="write arrow.fixed_shape_tensor")


def pipeline_from(arguments: argparse.Namespace) -> Pipeline | None:
    flagged = [name for name in _FLAGS if getattr(arguments, name) not in (None, False)]
    if arguments.pipeline is not None:
        if flagged:
            raise TensorError(
                f"--pipeline and --{flagged[0].replace('_', '-')} both give the steps. Use one."
            )
        with arguments.pipeline.open("rb") as file, prefixed(str(arguments.pipeline)):
            return Pipeline.from_json(file.read(MAX_PIPELINE_BYTES + 1))
    if not flagged:
        return None
    pipeline = Pipeline()
    if {"retype", "dims", "channels"} & set(flagged):
        shape = None if arguments.retype is None else parse_shape(arguments.retype)
        dims, channels = (
            None if text is None else _names(text) for text in (arguments.dims, arguments.channels)
        )
        pipeline = pipeline.retype(shape, dims=dims, channels=channels)
    if arguments.reorder_channels is not None:
        pipeline = pipeline.reorder_channels(parse_order(arguments.reorder_channels))
    if arguments.permute is not None:
        pipeline = pipeline.permute(parse_order(arguments.permute))
    return pipeline.to_canonical() if arguments.canonical else pipeline


def parse_shape(text: str) -> list[int]:
    """Read 28x28, or the same as Python prints it."""
    parts = re.split("[xX,\N{MULTIPLICATION SIGN}]", text.strip("()[] ").removesuffix(","))
    sizes = [part.strip() for part in parts]
    if not all(map(_INTEGER.fullmatch, sizes)):
        raise TensorError(f"--retype takes sizes joined by x, as in 28x28, not {shown(text)}.")
    return [int(size) for size in sizes]


def parse_order(text: str) -> str | list[str] | list[int]:
    items = [item.strip() for item in text.split(",")]
    return [int(item) for item in items] if all(map(_INTEGER.fullmatch, items)) else _names(text)


def _names(text: str) -> str | list[str]:
    return [name.strip() for name in text.split(",")] if "," in text else text.strip()

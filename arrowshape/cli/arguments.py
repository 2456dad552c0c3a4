"""The command line's flags."""

from __future__ import annotations

import argparse
from functools import partial
from typing import NoReturn

from arrowshape.errors import printable
from arrowshape.jobs import removals
from arrowshape.version import __version__
from arrowshape.viewing.preview import DEFAULT_ROWS

_SOURCE = (
    "the path or URI of a Parquet, Arrow, .npy or .npz file, or of a folder of those or of images"
)
_SOURCE_OR_TABLE = f"{_SOURCE}; or of a Delta or Lance table"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"arrowshape: error: {printable(message)}. See '{self.prog} --help'.\n")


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
        "list tensor columns and files that disagree, or a model's inputs",
        "photos/ --json",
    )
    inspect.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help=f"{_SOURCE_OR_TABLE}; or a model",
    )
    inspect.add_argument("--json", action="store_true", help="print JSON")

    apply = command(
        "apply",
        "rewrite a column of a file or a folder, in bounded memory",
        "in.parquet out.parquet --column image --permute CHW",
    )
    apply.add_argument("source", metavar="SOURCE", help=_SOURCE)
    apply.add_argument(
        "target",
        metavar="TARGET",
        help="a .parquet, .arrow or .arrows file, or a folder; run again to resume a folder",
    )
    _add_job(apply)
    apply.add_argument(
        "--beside",
        action="append",
        metavar="SUFFIX",
        help="add a column for the file beside each image, such as cls; give one for each",
    )
    apply.add_argument(
        "--rows",
        choices=("files", "first_axis"),
        help="whether each .npy file is one row, or holds rows along its first axis",
    )
    apply.add_argument(
        "--sync",
        action="store_true",
        help="write what is missing or stale, and remove outputs whose source is gone",
    )
    apply.add_argument("--overwrite", action="store_true", help="replace files that exist")

    refresh = command(
        "refresh",
        "keep a table's features current, computing only the rows that changed",
        "photos/ features.lance --decode --preprocess timm/resnet18.a1_in1k --model "
        "resnet18.onnx --into look",
    )
    refresh.add_argument("source", metavar="SOURCE", help=_SOURCE_OR_TABLE)
    refresh.add_argument("target", metavar="TARGET", help="a .delta, .lance or .parquet table")
    refresh.add_argument(
        "--key",
        action="append",
        metavar="NAME",
        help="a column that tells rows apart; path for images",
    )
    refresh.add_argument(
        "--drop", action="append", metavar="NAME", help="remove this feature; give one for each"
    )
    refresh.add_argument(
        "--missing",
        choices=("remove", "keep"),
        type=str.lower,
        default="remove",
        help="what becomes of rows that the source lacks (default: %(default)s)",
    )
    _add_job(refresh)

    export = command(
        "export",
        "write the steps, and a model, as one ONNX file",
        "labels.onnx --preprocess timm/resnet18.a1_in1k --model resnet18.onnx",
    )
    export.add_argument("target", metavar="TARGET", help="the .onnx file to write")
    export.add_argument(
        "--spec",
        metavar="JSON",
        help=(
            "each input row, as TensorSpec.to_json gives it, or a file of that; by default RGB "
            "pixels of any size"
        ),
    )
    export.add_argument("--overwrite", action="store_true", help="replace a file that exists")
    _add_steps(export)
    _add_model(export)

    show = command(
        "show",
        "draw a contact sheet of a column's first rows",
        "photos.parquet --column image -o grid.png",
    )
    show.add_argument("path", metavar="PATH", help=_SOURCE_OR_TABLE)
    show.add_argument("--captions", metavar="NAME", help="a column to write under the images")
    show.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="the image to write, such as grid.png",
    )
    show.add_argument(
        "--rows",
        type=int,
        default=DEFAULT_ROWS,
        metavar="N",
        help="how many rows to draw (default: %(default)s)",
    )
    show.add_argument(
        "--column", action="append", metavar="NAME", help="the column; image by default"
    )
    _add_steps(show)
    return root


def _add_job(command: argparse.ArgumentParser) -> None:
    repeated = partial(command.add_argument, action="append", metavar="NAME")
    repeated("--column", help="a column to transform; image by default, where images are decoded")
    repeated("--into", help="put the result in a new column; give one for each --column")
    repeated("--keep", help="carry this other column along, and read no more; give one for each")
    command.add_argument(
        "--max-removed",
        type=float,
        default=removals.DEFAULT_SHARE,
        metavar="SHARE",
        help="refuse to remove more than this share of the target (default: %(default)s)",
    )
    command.add_argument(
        "--dry-run", action="store_true", help="make every check, and say what would be done"
    )
    command.add_argument(
        "--engine",
        choices=("local", "ray"),
        default="local",
        help="ray computes on the cluster at RAY_ADDRESS",
    )
    _add_steps(command)
    _add_model(command)


def _add_model(command: argparse.ArgumentParser) -> None:
    model = command.add_argument_group("model", "Scores the column after the other steps.")
    model.add_argument(
        "--model", metavar="FILE", help="an ONNX, TFLite, Keras or SavedModel path or URI"
    )
    model.add_argument("--input", metavar="NAME", help="the input that the column feeds")
    model.add_argument(
        "--output",
        dest="outputs",
        action="append",
        metavar="NAME",
        help="the output to keep; give several for a struct",
    )
    model.add_argument("--batch-size", type=int, metavar="N", help="the rows in a call")
    model.add_argument("--device", metavar="NAME", help="cpu, cuda or cuda:1, for an ONNX model")
    model.add_argument(
        "--quantize", action="store_true", help="use real values at quantised inputs and outputs"
    )
    model.add_argument(
        "--cast", action="store_true", help="give a float model the integers, unscaled"
    )
    model.add_argument(
        "--then", metavar="FILE", help="a saved pipeline to run on the model's output"
    )


def _add_steps(command: argparse.ArgumentParser) -> None:
    steps = command.add_argument_group(
        "steps", "A saved pipeline, or flags, which run in the order listed here."
    )
    steps.add_argument("--decode", action="store_true", help="decode image files to RGB")
    steps.add_argument(
        "--on-error",
        choices=("raise", "null"),
        type=str.lower,
        help="what --decode does with a bad file",
    )
    steps.add_argument(
        "--background",
        metavar="COLOUR",
        help="what --decode lays clear pixels on, as in 0,0,0, or none to drop alpha",
    )
    steps.add_argument(
        "--pipeline", metavar="FILE", help="the path or URI of JSON from Pipeline.to_json"
    )
    steps.add_argument("--retype", metavar="SHAPE", help="declare the shape, as in 28x28 or 3x-1")
    steps.add_argument("--dims", metavar="NAMES", help="name the axes, as in HWC or time,mel")
    steps.add_argument(
        "--channels", metavar="LABELS", help="label the channels, as in RGB or left,right"
    )
    steps.add_argument(
        "--resize",
        metavar="SIZE",
        help="resize to HxW, as in 224x224, or the shorter side, as in 256",
    )
    steps.add_argument(
        "--preprocess",
        metavar="MODEL",
        help="do a model's published preprocessing, by its folder or its Hugging Face name",
    )
    steps.add_argument(
        "--reorder-channels", metavar="ORDER", help="pick channels, as in BGR or 2,1,0"
    )
    steps.add_argument("--permute", metavar="ORDER", help="move axes, as in CHW or 2,0,1")
    stored = steps.add_mutually_exclusive_group()
    stored.add_argument("--packed", action="store_true", help="write each row as one binary value")
    stored.add_argument("--canonical", action="store_true", help="write arrow.fixed_shape_tensor")

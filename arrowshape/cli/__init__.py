"""The `arrowshape` command."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from arrowshape.cli import commands
from arrowshape.cli.arguments import parser
from arrowshape.errors import TensorError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader left, as `head` does. Without this, the flush at exit complains too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (TensorError, OSError) as error:
        print("arrowshape: error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("arrowshape: interrupted; finished files are whole", file=sys.stderr)
        return 130
    return 0

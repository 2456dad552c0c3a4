"""Print the tables of docs/performance.md: `python -m benchmarks [SUITE ...]`."""

import argparse
import importlib

from benchmarks.measure import describe_machine

EVERYDAY = [
    "peers",
    "retype",
    "sweep",
    "latency",
    "growth",
    "predict",
    "images",
    "stages",
    "threads",
    "answers",
    "arithmetic",
    "files",
    "vectors",
    "serving",
]
ON_REQUEST = ["gpu", "huge", "refresh", "text", "workers"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        default=EVERYDAY,
        help=f"any of {', '.join(EVERYDAY)} (the default), {', '.join(ON_REQUEST)}",
    )
    suites = parser.parse_args().suites
    if unknown := set(suites) - {*EVERYDAY, *ON_REQUEST}:
        parser.error(f"there is no suite {unknown.pop()}")
    print(describe_machine())
    for suite in suites:
        module = importlib.import_module(f"benchmarks.{suite}")
        print(f"\n{module.__doc__.splitlines()[0]}\n")
        module.main()

"""One Ray worker against two. Run it as `.ci/loopback python -m benchmarks workers`."""

import tempfile
from functools import partial
from pathlib import Path

from arrowshape.jobs.files.backfill import Backfill
from arrowshape.jobs.on_ray import run_tasks
from benchmarks.files import BLOCK, FORMS, TO_CHW, check, make
from benchmarks.measure import header, race, ratio, row
from tests.integration.local_ray import local_ray

SHARDS, SHARD_BLOCKS = 8, 10


def backfill(source: Path, target: Path) -> None:
    Backfill(source, target, {"t": TO_CHW}, overwrite=True).run(engine=run_tasks)


def main() -> None:
    header("Backfill to CHW", "One worker", "Two workers", "Gain")
    rows = SHARD_BLOCKS * len(BLOCK)
    for title, name in FORMS.items():
        rates = []
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "in"), Path(folder, "out")
            source.mkdir()
            for shard in range(SHARDS):
                make(source / f"{shard}_{name}", SHARD_BLOCKS * BLOCK.nbytes)
            for workers in (1, 2):
                with local_ray(workers):
                    work = partial(backfill, source, target)
                    work()  # Start the workers, and load their kernels.
                    rates.append(SHARDS * rows / race({"job": work}, rounds=3, patience=20)["job"])
                for shard in range(SHARDS):
                    check(str(target / f"{shard}_{name}"), rows)
        row(title, *(f"{rate:,.0f} images/s" for rate in rates), ratio(rates[1] / rates[0]))

"""Random histories of each store. `HISTORY_SEEDS=50` tries more of them."""

import os

import pytest

from tests.jobs.refresh.histories import History

pytestmark = pytest.mark.filterwarnings("ignore:Delete operation")
SEEDS = range(int(os.environ.get("HISTORY_SEEDS", 2)))
PAIRS = [
    ("lance", "lance"),
    ("lance", "own"),
    ("lance", "delta"),
    ("delta", "iceberg"),
    ("iceberg", "parquet"),
    ("folder", "lance"),
    ("frame", "delta"),
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_the_target_equals_numpys_answer_after_each_run(source, target, seed):
    History(source, target, f"{source} {target} {seed}").live(runs=12, kills=1)

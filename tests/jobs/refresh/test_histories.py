"""Random histories of a Parquet table. The integration tests add the other stores."""

import pytest

from tests.helpers import posix
from tests.jobs.refresh.histories import History


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("source", ["frame", "folder", "parquet"])
def test_the_target_equals_numpys_answer_after_each_run(source, seed):
    History(source, "parquet", f"{source} {seed}").live(runs=12)


@posix
def test_it_does_so_after_kills():
    History("folder", "parquet", "kills").live(runs=6, kills=3)

import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PROGRAM = ROOT / "tests" / "typing" / "chain.py"


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda pair: pair[0],
)
def test_a_chain_of_verbs_checks_and_a_misspelt_one_does_not(checker):
    report = subprocess.run(
        [sys.executable, "-m", *checker, PROGRAM],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    marked = {
        position
        for position, line in enumerate(PROGRAM.read_text().splitlines(), 1)
        if line.endswith("# wrong")
    }
    assert {int(line) for line in re.findall(r"chain.py:(\d+).* error", report.stdout)} == marked, (
        report
    )

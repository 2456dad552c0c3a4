import doctest
import inspect
import re
import subprocess
import sys

import polars as pl
import pytest
from PIL import Image, ImageChops

import arrowshape as ash
from tests.helpers import ROOT, clean_environment
from tests.pages import NEED_EXTRAS, blocks, pages, run_as_in_a_clone


@pytest.mark.parametrize(
    "page", [page for page in pages() if page not in NEED_EXTRAS and blocks(page)]
)
def test_examples_in_the_docs(page, tmp_path):
    run_as_in_a_clone(page, tmp_path)
    text = (ROOT / page).read_text("utf-8")
    for name in re.findall(r"\(pictures/(.*)\)", text) if "tutorial" in page else ():
        drawn, shown = (Image.open(base / name) for base in (tmp_path, ROOT / "docs" / "pictures"))
        assert ImageChops.difference(drawn, shown).getbbox() is None, name


@pytest.mark.parametrize("page", pages())
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text("utf-8")
    ):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("name", ["Pipeline", "TensorDtype", "TensorSpec", "TensorType"])
def test_examples_in_public_classes(name, doctest_namespace):
    # They name the package as their module, for pickles' sake, so pytest does not collect them.
    tests = doctest.DocTestFinder().find(getattr(ash, name), module=False, globs=doctest_namespace)
    results = [doctest.DocTestRunner().run(test) for test in tests]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_the_quickstart_shows_layouts_and_labels():
    command = [sys.executable, ROOT / "examples" / "quickstart.py"]
    printed = subprocess.check_output(command, env=clean_environment(), text=True, timeout=300)
    assert "equal to NumPy's result" in printed
    assert "coffee_tall.jpg  coffee" in printed


@pytest.mark.parametrize("page", pages())
def test_no_table_is_empty(page):
    text = (ROOT / page).read_text("utf-8")
    assert not re.findall(r"^(.*)\n\|[-|: ]+\|(?:\n(?!\|)|\Z)", text, re.MULTILINE)


def test_every_verb_is_in_the_table_and_every_argument_is_described():
    table = (ROOT / "docs" / "verbs.md").read_text("utf-8")
    owners = [
        ash,
        ash.dialects,
        ash.ray,
        ash.Pipeline(),
        ash.TensorSpec("u8", 1),
        pl.col("t").tensor,
        pl.Series().tensor,
    ]
    for owner in owners:
        for name in getattr(owner, "__all__", [name for name in dir(owner) if name[0] != "_"]):
            member = getattr(owner, name)
            if owner is owners[-2]:
                assert f"`{name}(" in table
            # These take another's arguments, and say so.
            if (
                callable(member)
                and name not in ("TensorError", "decode_error")
                and member is not ash.predict
            ):
                for argument in inspect.signature(member).parameters:
                    assert re.search(
                        rf"^ *\**{argument}$|`{argument}`", member.__doc__, re.MULTILINE
                    ), name

import doctest
import re

import pytest

import arrowshape as ash
from tests.helpers import ROOT, run_python
from tests.pages import NEED_EXTRAS, blocks, pages, run_page


@pytest.mark.parametrize(
    "page", [page for page in pages() if page not in NEED_EXTRAS and blocks(page)]
)
def test_examples_in_the_docs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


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
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


@pytest.mark.parametrize("name", ["Pipeline", "TensorDtype", "TensorSpec", "TensorType"])
def test_examples_in_public_classes(name, doctest_namespace):
    # They name the package as their module, for pickles' sake, so pytest does not collect them.
    tests = doctest.DocTestFinder().find(getattr(ash, name), module=False, globs=doctest_namespace)
    results = [doctest.DocTestRunner().run(test) for test in tests]
    assert sum(each.attempted for each in results) > 0
    assert sum(each.failed for each in results) == 0


def test_the_quickstart_takes_the_compiled_path():
    code = "import runpy; runpy.run_path(sys.argv[1], run_name='__main__')"
    assert "ran on Numba" in run_python(code, ROOT / "examples" / "quickstart.py")

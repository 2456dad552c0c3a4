"""Run the Python in a Markdown page, in order, as one program."""

import doctest
import re

from tests.helpers import ROOT

NEED_EXTRAS = [
    "docs/serving.md",
    "docs/models.md",
    "docs/recipes.md",
    "docs/scale.md",
    "docs/stores.md",
]
_BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def pages():
    return ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]


def blocks(page):
    return _BLOCK.findall((ROOT / page).read_text("utf-8"))


def run_page(page, **names):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page, "exec"), names)
            continue
        test = doctest.DocTestParser().get_doctest(code, names, page, page, 0)
        assert runner.run(test, clear_globs=False).failed == 0
        names = test.globs

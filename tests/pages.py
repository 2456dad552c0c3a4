"""Run the Python in a Markdown page, in order, as one program.

As a script it runs every page that needs no extra, and itself needs only a default install.
"""

import doctest
import re
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NEED_EXTRAS = [
    "docs/serving.md",
    "docs/models.md",
    "docs/other-tools.md",
    "docs/recipes.md",
    "docs/scale.md",
    "docs/stores.md",
]
_BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def pages():
    return [
        "README.md",
        "CONTRIBUTING.md",
        *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md")),
    ]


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


def run_as_in_a_clone(page, folder):
    for copied in ("examples/data", "docs/pictures"):
        shutil.copytree(ROOT / copied, Path(folder, copied))
    with chdir(folder):
        run_page(page)


if __name__ == "__main__":
    for page in sorted({*pages()} - {*NEED_EXTRAS}):
        with tempfile.TemporaryDirectory() as scratch:
            run_as_in_a_clone(page, scratch)

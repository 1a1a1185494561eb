"""Follow each tutorial, block by block, and compare what it shows with what happens.

``python -m tests.test_tutorials [PAGE...]`` writes the real output and figures into the docs.
"""

import contextlib
import glob
import importlib
import io
import itertools
import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib as mpl
import pytest

from tests.helpers import ROOT, call

FOLDER = ROOT / "docs/tutorials"
PAGES = sorted(FOLDER.glob("*.md"))
# A file is saved under the last name before it, and text is what the block before it prints.
BLOCK = re.compile(r"(?:`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```\n(?:\n```text\n(.*?)```\n)?", re.S)
DECIMAL = re.compile(r"-?\d+\.\d+")
TOLERANCE = {"speech-bci": 0.1}  # training a network amplifies rounding; otherwise 0.02


def run_line(line):
    words = shlex.split(line)
    program, *arguments = itertools.chain(*(sorted(glob.glob(w)) or [w] for w in words))  # noqa: PTH207
    if program == "python":
        runpy.run_path(*arguments, run_name="__main__")
    else:
        assert call(importlib.import_module(f"neurolingua.{program}.cli").main, *arguments) == 0


def follow(page):
    """Run a page in the working folder, and yield each block with its standard output."""
    import matplotlib.pyplot as plt

    shutil.copytree(FOLDER, "docs/tutorials")
    names = {}
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        name, language, code, _ = block.groups()
        with contextlib.redirect_stdout(printed := io.StringIO()):
            if language == "sh":
                for line in code.replace("\\\n", " ").splitlines():
                    run_line(line)
            elif language == "python":
                call(lambda _, code=code: exec(code, names))
            else:
                assert language == "csv", f"Nothing prints this: {code}"
                Path(name).write_text(code, encoding="utf-8")
        yield block, printed.getvalue()
    plt.close("all")


def figures(page):
    """Return the images that a page shows. Its code saves them in the working folder."""
    return [FOLDER / path for path in re.findall(r"!\[.*?\]\((.+?)\)", page.read_text("utf-8"))]


def check_same(shown, printed, tolerance):
    assert DECIMAL.sub("#", printed).split() == DECIMAL.sub("#", shown).split()
    found, expected = ([*map(float, DECIMAL.findall(text))] for text in (printed, shown))
    assert found == pytest.approx(expected, abs=tolerance), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_tutorial_shows_what_happens(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block, printed in follow(page):
        shown = block[4] or ""
        if block[3].startswith("brain2text stream"):  # the page says why the first sentence varies
            shown, printed = ("\n".join(text.splitlines()[-2:]) for text in (shown, printed))
        check_same(shown, printed, TOLERANCE.get(page.stem, 0.02))
    assert figures(page)
    for figure in figures(page):
        drawn, shown = (mpl.image.imread(path) for path in (figure.name, figure))
        assert drawn.shape == shown.shape
        assert abs(drawn - shown).mean() < 0.02


@pytest.mark.parametrize("printed", ["r 0.50 Above chance", "r 0.30 At chance", "r 0.30 Above", ""])
def test_other_output_is_noticed(printed):
    check_same("r 0.30 Above chance", "r  0.31 Above chance\n", 0.02)
    with pytest.raises(AssertionError):
        check_same("r 0.30 Above chance", printed, 0.02)


def renew(page):
    text, pieces, end = page.read_text(encoding="utf-8"), [], 0
    with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["NEUROLINGUA_CACHE"] = f"{scratch}/cache"
        for block, printed in follow(page):
            printed = re.sub(r" +$", "", printed, flags=re.M)
            pieces += [text[end : block.end(3)], "```\n", printed and f"\n```text\n{printed}```\n"]
            end = block.end()
        for figure in figures(page):
            shutil.copy(figure.name, figure)
    page.write_text("".join(pieces) + text[end:], encoding="utf-8")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        renew(page)

import re

from tests.helpers import ROOT

MODELS = ("shine", "benji", "brain2text")
PACKAGES = ("neurodata", "common", *MODELS)


def source(name):
    return ROOT / "packages" / name.partition("/")[0] / "src/neurolingua" / name


def test_the_page_names_every_folder_and_only_paths_that_exist():
    page = (ROOT / "docs/contributing.md").read_text(encoding="utf-8")
    named = {
        source(package + rest)
        for start, rest in re.findall(rf"`(\*|{'|'.join(PACKAGES)})(/[\w./]+)`", page)
        for package in (MODELS if start == "*" else [start])
    }
    assert not [path for path in named if not path.exists()]
    folders = {file.parent for name in PACKAGES for file in source(name).glob("*/**/*.py")}
    assert folders
    assert not folders - named

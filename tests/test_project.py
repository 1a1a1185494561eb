import doctest
import functools
import importlib
import inspect
import re
import shlex
import sys
import tomllib
from pathlib import Path
from unittest import mock

import jiwer
import numpy as np
import pandas as pd
import pytest
import soundfile
import yaml

from neurolingua.common.storage.configs import find_config
from neurolingua.neurodata import Listing, Skipped
from neurolingua.shine import NETWORKS
from tests.brain2text.typists import sentences, typing, write_source
from tests.helpers import ROOT, call, run_process, simulated_rows, write_manifest

PACKAGES = sorted(path.parent for path in ROOT.glob("packages/*/pyproject.toml"))
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("packages/*/README.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_packages_share_one_version_licence_and_build_hook():
    settings = [tomllib.loads((path / "pyproject.toml").read_text()) for path in PACKAGES]
    assert len({setting["project"]["version"] for setting in settings}) == 1
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    assert settings[0]["project"]["version"] == f"{citation['version']}+src"
    assert {(path / "LICENSE").read_text() for path in PACKAGES} == {(ROOT / "LICENSE").read_text()}
    assert len({path.read_text() for path in ROOT.glob("packages/*/hatch_build.py")}) == 1


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w/.-]+\.md)#?([\w-]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            anchors = {re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings}
            assert anchor in {"", *anchors}, f"{page.name}: {target}#{anchor}"


def test_the_index_lists_every_page_and_the_code_names_only_pages_that_exist():
    listed = re.findall(r"^- .*\((.*\.md)\)", (ROOT / "docs/index.md").read_text(), re.MULTILINE)
    assert {ROOT / "docs" / name for name in ["index.md", *listed]} == {*ROOT.glob("docs/**/*.md")}
    for path in [ROOT / "CHANGELOG.md", *ROOT.glob("packages/*/src/**/*.py")]:
        for name in re.findall(r"docs/[\w/-]+\.md", path.read_text()):
            assert (ROOT / name).exists(), f"{path.name}: {name}"


@pytest.mark.slow
def test_the_site_has_the_reference_and_loads_nothing_from_other_hosts(tmp_path):
    run_process("python", ROOT / "docs/build.py", tmp_path)
    pages = {path.stem: path.read_text() for path in tmp_path.rglob("*.html")}
    assert "--model.search.language_model" in pages["brain2text-commands"]
    assert "neurolingua.shine.TRF" in pages["shine-api"]
    for name, page in pages.items():
        assert not re.search(r'<(script|link|img)[^>]*(src|href)="(https?:)?//', page), name


def test_every_documented_command_has_its_options_and_configs(capfd):
    @functools.cache
    def help_of(program, *verbs):
        with pytest.raises(SystemExit, match="0"):
            call(importlib.import_module(f"neurolingua.{program}.cli").main, *verbs, "--help")
        return {*re.findall(r"--[\w.-]*\w", capfd.readouterr().out)}

    text = "\n".join(page.read_text() for page in PAGES)
    found = re.findall(r"(?:^|`)(shine|benji|brain2text|neurodata) ([a-z-]+)([^`#\n]*)", text, re.M)
    commands = [command for command in found if "--" in command[2]]
    assert len(commands) > 40
    for program, verb, rest in commands:
        task = rest.replace("TASK", "listening").split()[:1]
        verbs = [verb, *task] if verb in ("simulate", "cache") else [verb]
        assert {*re.findall(r"--[\w.-]*\w", rest)} <= help_of(program, *verbs), (verb, rest)
        for name in re.findall(r"--config ([a-z][\w-]*)(?: |$)", rest):
            find_config(name, program)
    of_fit = help_of("shine", "fit") | help_of("benji", "fit") | help_of("brain2text", "fit")
    assert {*re.findall(r"`(--(?:data|model|trainer)\.[\w.]*\w)", text)} <= of_fit


def quick_start(package, folder):
    (commands,) = (block for block in blocks(PAGES[0], "sh") if f"{package} demo" in block)
    lines = commands.splitlines()
    return [run_process(*shlex.split(line, comments=True), cwd=folder) for line in lines]


def test_the_quick_start_of_benji(tmp_path):
    assert "Above chance" in quick_start("benji", tmp_path)[0]
    assert (tmp_path / "ranked.csv").read_text().startswith("trial,rank,word,probability")
    assert (tmp_path / "cat-ave.fif").exists()


def test_the_quick_start_of_brain2text(tmp_path):
    scores, text = quick_start("brain2text", tmp_path)
    assert "Better than chance, and better than ridge" in scores
    reference = pd.read_csv(tmp_path / "runs/typing/predictions.csv")["reference"][0]
    assert jiwer.cer(reference, text.strip()) < 0.3


def test_the_quick_start_of_shine(tmp_path):
    printed = quick_start("shine", tmp_path)
    assert "Above chance" in printed[0]
    assert printed[1] == printed[0]
    assert np.load(tmp_path / "envelope.npy").shape[0] == 11


def follows_the_story(envelope):
    return np.corrcoef(envelope, np.load("stimulus00.npy")[0])[0, 1] > 0.3


def check_the_python_page(envelope, trained, custom, listening, features, cat, **rest):
    assert all(map(follows_the_story, (envelope, trained, custom)))
    assert [*map(len, listening.split.parts.values())] == [2, 1, 1]
    assert features.shape == (11, 64)
    assert cat.tolist() == [[0, 1]]
    assert rest["r"].min() > 0.5
    assert rest["latency"] == 0.125
    assert rest["time_course"].argmax() == 2
    assert rest["predicted"] == ["a cat ran"]
    assert np.ptp(rest["image"].get_fdata()) > 0
    assert rest["image"].shape[0] == 10
    assert 0 <= rest["sentences"][-1].confidence <= 1
    return True


# What must be true of the names that each page's examples define.
OUTCOMES = {
    f"{ROOT.name}/README.md": lambda envelope, **_: follows_the_story(envelope),
    "docs/datasets.md": lambda find, **_: (
        [(item.name, type(item)) for item in find(Path())]
        == [("01_lost.bdf", Skipped), ("01_story.bdf", Listing)]
    ),
    "docs/python.md": check_the_python_page,
    "neurodata/README.md": lambda samples, split, **_: (
        samples.shape == (4, 768) and split.held_out == "1 of 4 stimuli"
    ),
}


@pytest.mark.parametrize(
    "page",  # test_tutorials.py runs the tutorials
    [page for page in PAGES if blocks(page, "python") and page.parent.name != "tutorials"],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    write_manifest(tmp_path, rows := simulated_rows())
    np.save(tmp_path / "new.npy", rows[0]["recording"])
    soundfile.write(tmp_path / "story.wav", np.sin(np.arange(16_000.0)), 16_000)
    (tmp_path / "vectors.txt").write_text("dog 1 0\ncat 0 1\n")
    if page.stem == "python":
        write_source(tmp_path / "typing", {"01": typing(sentences(20))})
        np.save(tmp_path / "typing/new.npy", typing(sentences(1))[0])
    for name in ("01_story.bdf", "01_lost.bdf"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    defined = {}
    for block in blocks(page, "python"):
        code = block.replace("max_epochs=8", "max_steps=2").replace("glove.6B.300d", "vectors.txt")
        # A line that ends in a number as its comment must give that number.
        code = re.sub(r"^(\w+\(.*\))  # ([\d.]+)$", r"assert \1 == \2", code, flags=re.MULTILINE)
        names = {}
        with mock.patch.dict(NETWORKS):
            call(lambda _, code=code, names=names: exec(code, names))
        defined |= names
    if outcome := OUTCOMES.get(f"{page.parent.name}/{page.name}"):
        assert outcome(**defined)


@pytest.mark.parametrize("package", [path.name for path in PACKAGES])
def test_every_exported_class_has_an_example_that_runs(package, tmp_path, monkeypatch):
    module = importlib.import_module(f"neurolingua.{package}")
    if package == "common":  # its public module; the package itself exports nothing
        module = importlib.import_module("neurolingua.common.metrics")
    exported = [getattr(module, name) for name in dir(module) if not name.startswith("_")]
    classes = [c for c in exported if inspect.isclass(c) and c.__module__.startswith("neurolingua")]
    assert classes
    lacking, runner = [], doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    for cls in classes:
        name, names = cls.__name__, vars(sys.modules[cls.__module__])
        section = inspect.cleandoc(cls.__doc__ or "").partition("Examples\n--------\n")[2]
        test = doctest.DocTestParser().get_doctest(section, dict(names), name, None, 0)
        if all(example.options.get(doctest.SKIP) for example in test.examples):
            lacking.append(name)
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        call(lambda _, test=test: runner.run(test))
    assert not runner.failures
    assert not lacking

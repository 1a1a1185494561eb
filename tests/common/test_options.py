import re

import pytest

from neurolingua.common.cli.options import parse
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.shine.system import SYSTEM


@pytest.fixture(autouse=True)
def seed(monkeypatch):
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):  # parsing sets them
        monkeypatch.setenv(name, "0")


def help_of(verb, capsys):
    """Return the options that are listed as usual, and those listed as rare."""
    with pytest.raises(SystemExit, match="0"):
        parse(SYSTEM, verb, ["--help"])
    usual, _, rare = capsys.readouterr().out.partition("Rarely needed")
    return [{*re.findall(r"^  --([\w.]+)", part, re.MULTILINE)} for part in (usual, rare)]


def test_help_shows_what_applies_to_each_verb(capsys):
    usual, rare = help_of("fit", capsys)
    assert {"out", "data.source", "model.lr", "trainer.max_epochs"} <= usual
    assert {"data.subset.amount", "model.compile"} <= rare - usual
    hidden = {"data.simulation.n_subjects", "data.preprocessing.lag", "trainer.barebones"}
    assert not hidden & (usual | rare)

    usual, _ = help_of("demo", capsys)
    assert "data.simulation.n_subjects" in usual
    assert "data.source" not in usual

    usual, rare = help_of("test", capsys)
    assert {"data.source", "data.fold", "trainer.devices"} <= usual
    assert not {"model.lr", "data.split", "trainer.max_epochs"} & (usual | rare)


def test_hidden_options_parse_and_trainers_need_no_earlier_call(tmp_path):
    hidden = ["--data.simulation.n_subjects=7", "--trainer.limit_train_batches=3"]
    settings = parse(SYSTEM, "fit", [*hidden, f"--out={tmp_path}"])
    trainers = settings.stages(RunFolder(tmp_path)).trainers
    assert trainers.for_training(tmp_path, []).limit_train_batches == 3
    assert trainers.for_prediction().limit_train_batches == 1.0
    assert settings.build(None)[1].simulation.n_subjects == 7

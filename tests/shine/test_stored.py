"""Runs that earlier releases stored must keep opening. Never write these files again."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from lightning import Trainer

from neurolingua.shine import ShineDataModule, ShineModule, load
from tests.helpers import simulated_rows, write_manifest

HERE = Path(__file__).parent
FORMATS = ["format1", "format2"]


@pytest.fixture
def source(tmp_path, monkeypatch):
    """The data that the stored runs were trained on."""
    monkeypatch.chdir(tmp_path)
    return write_manifest(tmp_path, simulated_rows())


@pytest.mark.parametrize("name", FORMATS)
def test_a_checkpoint_decodes_as_it_did(name):
    path = HERE / name / ("model.ckpt" if name == "format1" else "run/model.ckpt")
    signal = np.sin(np.outer([1, 2, 3, 5], np.arange(600)) / 9)
    output = load(path)(signal, sfreq=100)
    np.testing.assert_allclose(output, np.load(HERE / name / "decoded.npy"), atol=2e-3)
    assert ShineModule.load_from_checkpoint(path).hparams["width"] == 4


@pytest.mark.parametrize("name", FORMATS)
def test_a_run_scores_as_it_did_and_can_be_compared_and_fine_tuned(name, shine, source, tmp_path):
    stored = json.loads(((run := HERE / name / "run") / "metrics.json").read_text())
    scores = json.loads(shine("test", run, "--json").out)
    stored = {key: value for key, value in stored.items() if not re.search("_(null|p)(/|$)", key)}
    assert {key: scores[key] for key in stored} == pytest.approx(stored, abs=2e-3)
    assert f"{stored['test/envelope_r']:.3f}" in shine("compare", run, "--out", tmp_path / "c").out
    shine("fit", "--from", run, "--data.source", source, "--trainer.max_steps=1", "--out", "tuned")
    assert bool(load("tuned").linear) == (name != "format1")


def test_a_run_of_format_1_resumes_and_repeats_with_the_recipe_that_it_had(shine, source):
    run = shutil.copytree(HERE / "format1/run", Path("run"))
    (run / "metrics.json").unlink()
    shine("fit", "--out", run, "--resume", "--trainer.max_epochs", 2)
    assert len((run / "history.csv").read_text().splitlines()) == 3
    shine("fit", "-c", HERE / "format1/run/config.yaml", "--trainer.max_steps=1", "--out", "again")
    for folder in (run, Path("again")):
        model = yaml.safe_load((folder / "config.yaml").read_text())["model"]
        assert (model["linear"], model["correlation"]) == (False, "window")
        assert load(folder).linear is None


def test_a_plain_trainer_resumes_format_1_at_its_own_width(source):
    trainer = Trainer(max_epochs=2, limit_train_batches=1, logger=False, enable_checkpointing=False)
    last = HERE / "format1/run/last.ckpt"
    trainer.fit(module := ShineModule(), ShineDataModule(source), ckpt_path=last, weights_only=True)
    assert module.decoder.network.settings["width"] == 4

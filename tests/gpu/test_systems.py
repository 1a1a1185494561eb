"""Each system trains on a GPU through its commands, and then decodes there as on the CPU."""

import json

import numpy as np
import pandas as pd
import pytest
from lightning import Trainer

from experiments.tiny import write_tiny_model
from neurolingua import benji, brain2text, shine
from neurolingua.benji.cli import main as benji_main
from neurolingua.brain2text.cli import main as brain2text_main
from neurolingua.brain2text.settings import Language
from neurolingua.neurodata import Typing
from neurolingua.shine.cli import main as shine_main
from tests.helpers import command

MAINS = {"shine": shine_main, "benji": benji_main, "brain2text": brain2text_main}
BRIEF = ["--trainer.max_epochs", "2", "--data.simulation.n_sentences", "40"]

precisions = pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])


@pytest.fixture
def demo(capfd, tmp_path):
    def run(system, precision, *options, name="run"):
        out = tmp_path / name
        hardware = "--trainer.accelerator", "cuda", "--trainer.precision", precision
        command(MAINS[system], capfd)("demo", "--out", out, *hardware, *options)
        history = pd.read_csv(out / "history.csv")
        assert np.isfinite(history["train/loss"]).all()
        return out

    return run


@pytest.fixture
def llm(tmp_path):
    write_tiny_model(tmp_path / "llm")
    return str(tmp_path / "llm")


def assert_learned(run):
    scores = json.loads((run / "metrics.json").read_text())
    assert scores["above_chance"], scores
    losses = pd.read_csv(run / "history.csv")["train/loss"]
    assert losses.iloc[-1] < losses.iloc[0]


def on_both(package, run, **options):
    return (package.load(run, device=d)(run / "sample.npy", **options) for d in ("cuda", "cpu"))


@precisions
def test_shine(demo, precision):
    assert_learned(run := demo("shine", precision, "--model.linear", "false"))
    np.testing.assert_allclose(*on_both(shine, run, sfreq=64), atol=2e-3)


@precisions
def test_benji_with_its_second_stage(demo, precision):
    assert_learned(run := demo("benji", precision, "--model.linear_path", "false"))
    assert pd.read_csv(run / "stages/generator/history.csv")["val/score"].max() > 0
    gpu, cpu = (t[t["rank"] == 1] for t in on_both(benji, run, sfreq=64, subject="01"))
    assert list(gpu["word"]) == list(cpu["word"])
    np.testing.assert_allclose(gpu["probability"], cpu["probability"], atol=2e-3)


@precisions
@pytest.mark.parametrize("config", ["demo", "causal", "v1"])
def test_brain2text(demo, precision, config):
    assert_learned(run := demo("brain2text", precision, "--config", config))
    if config != "v1":  # which would need the key presses
        gpu, cpu = on_both(brain2text, run, sfreq=50, subject="01")
        assert [s.text for s in gpu] == [s.text for s in cpu]
        assert [s.confidence for s in gpu] == pytest.approx([s.confidence for s in cpu], abs=2e-3)


@precisions
@pytest.mark.parametrize("joint", [False, True])
def test_brain2text_with_an_llm(demo, llm, precision, joint):
    early = ["--model.llm.align_from", "0", "--model.llm.read_from", "1"] * joint
    run = demo("brain2text", precision, *BRIEF, "--model.llm.name", llm, *early)
    losses = pd.read_csv(run / "stages/adapter/history.csv")["val/loss"]
    assert losses.iloc[-1] < losses.iloc[0]
    gpu, cpu = on_both(brain2text, run, sfreq=50, subject="01")
    assert len(gpu) == len(cpu) == 1


def test_a_causal_model_learns_from_a_teacher_and_a_run_is_fine_tuned(demo):
    origin = demo("brain2text", "bf16-mixed", *BRIEF)
    same = *BRIEF, "--from", origin
    demo("brain2text", "bf16-mixed", *same, name="tuned")
    demo("brain2text", "bf16-mixed", *same, "--config", "causal", name="causal")


@pytest.mark.parametrize("system", MAINS)
def test_ddp_with_workers_and_accumulation(demo, system):
    options = "--trainer.strategy ddp --data.num_workers 2 --trainer.accumulate_grad_batches 2"
    assert_learned(demo(system, "bf16-mixed", *options.split()))


def test_tuning_after_a_plain_trainer_finds_the_llm_beside_its_adapter(llm, tmp_path):
    typists = Typing(n_subjects=1, n_sentences=40, sensors="eeg", montage="biosemi32")
    data = brain2text.Brain2TextDataModule(reader="simulated", simulation=typists)
    module = brain2text.Brain2TextModule(
        search=brain2text.Search(language_model=None), llm=Language(llm, align_from=0, read_from=0)
    )
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(accelerator="cuda", devices=1, max_epochs=1, **quiet).fit(module, data)
    assert module.tune(data).sentence_decoder.finder.llm_decoder

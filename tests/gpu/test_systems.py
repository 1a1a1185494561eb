"""Each stage trains on a GPU, and each decoder then decodes there as on the CPU.

Without a card they do so on the stand-in, for a few steps, whose waits are counted.
"""

import json
import tempfile
from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from lightning import Trainer

from experiments.tiny import write_tiny_model
from neurolingua import benji, brain2text, shine
from neurolingua.benji.cli import main as benji_main
from neurolingua.brain2text.cli import main as brain2text_main
from neurolingua.brain2text.data.batches import Inputs
from neurolingua.brain2text.decoding.language_model import load_language_model
from neurolingua.brain2text.network.llm.model import LLM
from neurolingua.brain2text.network.synchronous import SynchronousEncoder
from neurolingua.brain2text.settings import Language
from neurolingua.brain2text.training.llm import stages
from neurolingua.common.cli import workflow
from neurolingua.neurodata import Typing, Words
from neurolingua.neurodata.simulators.language import sentences as typed
from neurolingua.shine.cli import main as shine_main
from neurolingua.shine.network.baselines import NETWORKS
from neurolingua.shine.network.loss import shine_loss
from tests.benji.test_stories import hear, tell
from tests.brain2text.test_recalibration import drifted, spans
from tests.brain2text.typists import SFREQ, sentences
from tests.gpu.stand_in import waits_of
from tests.helpers import ROOT, command

MAINS = {"shine": shine_main, "benji": benji_main, "brain2text": brain2text_main}
STORED = ROOT / "tests/brain2text/format2"
BRIEF = "--trainer.max_epochs 2 --data.simulation.n_sentences 40"
# What the stand-in has time for.
FEW_STEPS = "--trainer.max_epochs 1 --trainer.limit_train_batches 3 --data.num_workers 0"
TINY = {
    "shine": "--data.simulation.n_subjects 2 --data.simulation.n_stories 4 "
    "--data.simulation.duration 12 --data.batch_size 2 --model.width 8",
    "benji": "--data.simulation.n_subjects 2 --data.simulation.n_words 12 --data.batch_size 16 "
    "--data.simulation.n_repeats 1 --model.generator_epochs 1 --model.n_components 8",
    "brain2text": "--data.simulation.n_subjects 1 --data.simulation.n_sentences 20 "
    "--data.batch_size 2 --model.search.width 4 --model.search.order 3 --model.llm.epochs 1 "
    "--model.llm.align_epochs 1 --model.llm.batch_size 2 --model.llm.beams 2",
}

# The waits in a step. brain2text's is in CTC.
SHINE, ENCODER = {"ShineModule": 0}, {"Brain2TextModule": 1}
BENJI = {"BenjiModule": 0, "ReconstructionModule": 0}

card = pytest.mark.card
precisions = pytest.mark.parametrize(
    "precision", ["bf16-mixed", pytest.param("16-mixed", marks=card)]
)
quick_precisions = pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])


@pytest.fixture
def demo(capfd, tmp_path, stand_in, monkeypatch):
    """Return a function that trains. A card must learn; the stand-in must wait as ``waits`` says.

    ``waits`` has the most that a step waits, by the name of each module that trains.
    """
    monkeypatch.setattr(workflow, "_write_report", lambda *_: None)  # slow, and uses no device

    def run(system, options="", precision="bf16-mixed", *, waits, learns=False, tests=False):
        out = Path(tempfile.mkdtemp(dir=tmp_path), "run")
        options += f" --trainer.accelerator cuda --trainer.precision {precision}"
        options += " --skip_test" * (not tests and not (learns and not stand_in))
        if stand_in:
            stand_in.steps.clear()
            options += f" {FEW_STEPS} {TINY[system]}"
        command(MAINS[system], capfd)("demo", "--out", out, *options.split())
        losses = pd.read_csv(out / "history.csv").get("train/loss", [])
        assert np.isfinite(losses).all()
        if stand_in:
            assert_waits(stand_in.steps, waits)
        elif learns:
            assert json.loads((out / "metrics.json").read_text())["above_chance"]
            assert losses.iloc[-1] < losses.iloc[0]
        return out

    return run


def assert_waits(steps, expected):
    worst = defaultdict(list)
    for module, waits in steps:
        worst[module] = max(worst[module], waits, key=len)
    assert {module: len(waits) for module, waits in worst.items()} == expected, str(dict(worst))


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    write_tiny_model(folder := tmp_path_factory.mktemp("tiny") / "llm")
    transformers.AutoTokenizer.from_pretrained(folder, pad_token="<e>").save_pretrained(folder)
    return str(folder)


@pytest.fixture
def text_devices(monkeypatch):
    """The devices on which any text model has run, or been placed, since this was last cleared."""
    seen, forward = set(), transformers.Qwen3Model.forward

    def watched(model, *args, **kwargs):
        seen.add(model.device.type)
        return forward(model, *args, **kwargs)

    def placed(llm, device, to=LLM.to):  # on the CPU, it would become a copy in float32
        seen.add(device.type)
        to(llm, device)

    monkeypatch.setattr(transformers.Qwen3Model, "forward", watched)
    monkeypatch.setattr(LLM, "to", placed)
    return seen


def on_both(package, run):
    return [package.load(run, device=device) for device in ("cuda", "cpu")]


def plain_trainer(precision="32-true"):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    brief = {"max_epochs": 1, "limit_train_batches": 3}
    return Trainer(accelerator="cuda", devices=1, precision=precision, **brief, **quiet)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@precisions
@pytest.mark.parametrize("linear", [False, True])
def test_shine(demo, precision, linear):
    options = f"--model.linear {linear}"
    run = demo("shine", options, precision, waits=SHINE, learns=True, tests=linear)
    decoders, signal = on_both(shine, run), noise(32, 640)
    np.testing.assert_allclose(*(decoder(signal, 64) for decoder in decoders), atol=2e-3)
    talkers = [noise(2, 640)[:1], noise(2, 640)[1:]]
    gpu, cpu = (decoder.attention(signal, talkers, 64, stimulus_sfreq=64) for decoder in decoders)
    pd.testing.assert_frame_equal(gpu, cpu, atol=2e-2)


def test_shine_as_in_its_paper_and_fine_tuned(demo):
    options = "--config paper --data.window 4 --trainer.max_epochs 2"
    origin = demo("shine", options, waits=SHINE, tests=True)
    demo("shine", f"{options} --from {origin}", waits=SHINE)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_step_of_each_of_shines_networks(stand_in, name):
    network = NETWORKS[name](4, 11).cuda()
    signal, target = (torch.randn(2, n, 64, device="cuda") for n in (4, 11))
    with waits_of(stand_in) as waits, torch.autocast("cuda", torch.bfloat16):
        loss = shine_loss(network(signal), target, 0.3, False, 10)
    assert not (stand_in and waits)  # a card may wait as it first prepares a kernel
    loss.backward()
    assert all(weights.grad.isfinite().all() for weights in network.parameters())


@precisions
def test_benji_with_its_second_stage(demo, stand_in, precision):
    options = "--model.linear_path false"
    run = demo("benji", options, precision, waits=BENJI, learns=True, tests=True)
    assert stand_in or pd.read_csv(run / "stages/generator/history.csv")["val/score"].max() > 0
    decoders = on_both(benji, run)
    tables = (decoder(run / "sample.npy", sfreq=64, subject="01") for decoder in decoders)
    gpu, cpu = (table[table["rank"] == 1] for table in tables)
    assert list(gpu["word"]) == list(cpu["word"])
    np.testing.assert_allclose(gpu["probability"], cpu["probability"], atol=2e-3)
    word = cpu["word"].iloc[0]
    gpu, cpu = (decoder.generate(word, "01", "eeg").data for decoder in decoders)
    np.testing.assert_allclose(gpu, cpu, atol=2e-3 * abs(cpu).max())


def test_benji_with_a_text_encoder(demo, llm, text_devices):
    options = f"--data.vectors {llm} --data.simulation.modalities eeg --trainer.max_epochs 1"
    decoder = benji.load(demo("benji", options, waits=BENJI), device="cuda")
    assert decoder.generate("unheard", "01").data.any()
    assert len(decoder(noise(1, 32, 52), ["new", "words"], "01", sfreq=64)) == 2
    assert text_devices == {"cuda"}


def test_benjis_stages_under_a_plain_trainer():
    data = benji.BenjiDataModule(reader="simulated", simulation=Words(1, "fmri", n_words=12))
    module = benji.BenjiModule(n_components=8)
    plain_trainer().fit(module, data)
    plain_trainer().fit(module.reconstruction(), data)
    assert module.model.generation_weights


def test_benjis_stories(llm, text_devices, tmp_path):
    rows = pd.DataFrame([hear("a"), hear("b")])
    decoders = []
    for device in ("cuda", "cpu"):
        options = {"trainer": {"accelerator": device, "precision": "32-true"}}
        benji.fit(rows, vectors=llm, out=tmp_path / device, **options)
        decoders.append(benji.load(tmp_path / device, device=device))
        if device == "cuda":
            assert text_devices == {"cuda"}
    signal, passages = hear("a", 7)["recording"], [tell(seed, 40) for seed in (6, 7)]
    tables = (own(signal, subject="a", sfreq=0.5, passages=passages) for own in decoders)
    pd.testing.assert_frame_equal(*tables, atol=2e-2)


def assert_same_sentences(gpu, cpu):
    assert [s.text for s in gpu] == [s.text for s in cpu] != []
    assert [s.confidence for s in gpu] == pytest.approx([s.confidence for s in cpu], abs=2e-3)


def assert_decodes_as_on_the_cpu(run):
    given = {"segments": [(0, 3), (3, 2)], "presses": [1, 1.5, 2, 4], "subject": "01"}
    decoders = on_both(brain2text, run)
    assert_same_sentences(*(decoder(noise(32, 250), 50, **given) for decoder in decoders))


@precisions
def test_brain2text_is_fine_tuned_and_teaches_a_causal_model(demo, precision):
    origin = demo("brain2text", "", precision, waits=ENCODER, learns=True, tests=True)
    assert_decodes_as_on_the_cpu(origin)
    demo("brain2text", f"{BRIEF} --from {origin}", precision, waits=ENCODER)
    demo("brain2text", f"{BRIEF} --from {origin} --config causal", precision, waits=ENCODER)


@quick_precisions
@pytest.mark.parametrize("config", [pytest.param("causal", marks=card), "v1"])
def test_brain2texts_other_encoders(demo, precision, config):
    run = demo("brain2text", f"--config {config}", precision, waits=ENCODER, learns=True)
    assert_decodes_as_on_the_cpu(run)


def test_the_synchronous_encoder_masks_the_padding_that_a_cpu_skips():
    torch.manual_seed(0)
    shape = brain2text.Architecture("synchronous", 8, 8, 1, dropout=0, conv_dropout=0)
    encoder = SynchronousEncoder(4, 1, 7, 50, replace(shape, attention_dropout=0, input_dropout=0))
    presses = torch.tensor([[20.0, 50, 70], [30, torch.nan, torch.nan]])
    inputs = Inputs(torch.randn(2, 99, 4), torch.tensor([99, 60]), torch.tensor([0, 0]), presses)
    outputs = []
    for device in ("cpu", "cuda"):
        own = deepcopy(encoder).to(device)
        logits = own(Inputs._make(x.to(device) for x in inputs)).logits
        outputs.append([logits.cpu(), own.blocks[0].norm.running_var.cpu()])
    torch.testing.assert_close(*outputs, atol=2e-3, rtol=2e-3)


def test_phonemes(demo, tmp_path):
    words = sorted(
        {w for text in islice(typed(np.random.default_rng(0)), 999) for w in text.split()}
    )
    (lexicon := tmp_path / "lexicon.txt").write_text("".join(f"{w} {' '.join(w)}\n" for w in words))
    options = f"{BRIEF} --data.units phonemes --data.lexicon {lexicon}"
    decoder = brain2text.load(demo("brain2text", options, waits=ENCODER), device="cuda")
    assert len(decoder(noise(32, 100), 50)) == 1


def test_the_searchs_language_model_and_semer(demo, llm, text_devices):
    load_language_model(llm)  # which checks it on the CPU
    text_devices.clear()
    options = f"{BRIEF} --model.search.language_model {llm} --data.semantic_model {llm}"
    run = demo("brain2text", options, waits=ENCODER, tests=True)
    assert np.isfinite(pd.read_csv(run / "predictions.csv")["semer_prediction"]).all()
    assert len(brain2text.load(run, device="cuda")(run / "sample.npy", 50)) == 1
    assert text_devices == {"cuda"}


@precisions
def test_the_llms_stages(demo, llm, stand_in, text_devices, precision, monkeypatch):
    monkeypatch.setattr(stages, "_ALIGNMENT_BATCH", 2)  # for more than one step
    waits = ENCODER | {"Alignment": 1, "Adaptation": 1}  # for DTW, and inside transformers
    run = demo("brain2text", f"{BRIEF} --model.llm.name {llm}", precision, waits=waits)
    losses = pd.read_csv(run / "stages/adapter/history.csv")["val/loss"]
    assert stand_in or losses.iloc[-1] < losses.iloc[0]
    assert len(brain2text.load(run, device="cuda")(noise(32, 100), 50)) == 1
    assert text_devices == {"cuda"}


@quick_precisions
def test_the_llm_trains_with_the_encoder_and_is_tuned_after_a_plain_trainer(
    llm, stand_in, precision
):
    typists = Typing(n_subjects=1, n_sentences=20, sensors="eeg", montage="biosemi32")
    data = brain2text.Brain2TextDataModule(reader="simulated", simulation=typists, batch_size=2)
    module = brain2text.Brain2TextModule(
        brain2text.Architecture(conv_width=8, width=8, n_layers=1, virtual_channels=4),
        search=brain2text.Search(language_model=None, width=4),
        llm=Language(llm, align_from=0, read_from=0, beams=2),
    )
    plain_trainer(precision).fit(module, data)
    if stand_in:
        # CTC, DTW and transformers wait as in their own stages, and the prompt needs the guess.
        assert_waits(stand_in.steps, {"Brain2TextModule": 4})
    assert module.tune(data).sentence_decoder.finder.llm_decoder


def test_a_stream_and_recalibration():
    signal, events = drifted(sentences(12, seed=5))
    decoders = on_both(brain2text, STORED / "causal")
    assert_same_sentences(*(decoder(signal[:, :2000], SFREQ, subject="01") for decoder in decoders))
    recalibrator = brain2text.Recalibrator(decoders[0], "new")
    assert recalibrator.fit(signal, sfreq=SFREQ, segments=spans(events)).n_updates


@card
@pytest.mark.parametrize("system", MAINS)
def test_ddp_with_workers_and_accumulation(demo, system):
    options = "--trainer.strategy ddp --data.num_workers 2 --trainer.accumulate_grad_batches 2"
    demo(system, options, waits=None, learns=True)

"""Runs on spikes and on ECoG, which keep what the modality chose."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

from experiments.brain2text import implant as drift
from neurolingua.brain2text import load
from neurolingua.neurodata import Implant, Typing
from tests.brain2text.conftest import TEXTS, TINY
from tests.brain2text.typists import SFREQ, typing, write_source


def record(modality, texts):
    """Return a typist's counts, or bursts on slow noise, and the events."""
    rng, (signal, events) = np.random.default_rng(0), typing(texts, snr=40)
    drive = 1 + signal.clip(3) - 3
    if modality == "spikes":
        return rng.poisson(0.2 * drive), events
    bursts = rng.normal(0, np.sqrt(drive).repeat(10, axis=1))
    return bursts + lfilter([2], [1, -0.99], rng.normal(size=bursts.shape)), events


@pytest.mark.parametrize(
    ("modality", "sfreq", "activity"), [("spikes", SFREQ, "spikes"), ("ieeg", 500, "high-gamma")]
)
def test_the_modality_alone_suits_the_run(modality, sfreq, activity, brain2text, tmp_path):
    data = {"01": record(modality, TEXTS)}
    source = write_source(tmp_path / "data", data, modality=modality, sfreq=sfreq)
    options = "--config=causal", *TINY, "--model.search.weight=0.5", "--trainer.max_epochs=8"
    printed = brain2text(
        "fit", "--data.source", source, "--out", tmp_path / "run", "--json", *options
    )
    assert json.loads(printed.out)["test/cer"] < 0.2
    report = (tmp_path / "run/report.html").read_text()
    assert "smoothed by a Gaussian" in report
    assert "high-pass filtered" not in report
    assert ("70 to 150 Hz" in report) == (activity == "high-gamma")
    decoder = load(tmp_path / "run")
    assert decoder.input_spec.preprocessing.activity == activity
    stream, signal = decoder.stream(sfreq), record(modality, TEXTS[:4])[0]
    updates = [*map(stream.push, np.array_split(signal, 77, axis=1)), stream.finish()]
    assert [s for update in updates for s in update.sentences] == decoder(signal, sfreq)
    assert len(decoder(signal, sfreq)) == 4
    assert not any(update.faults for update in updates)
    if modality == "spikes":  # recalibrating to weaker tuning must not turn rest into words
        rng, counts = np.random.default_rng(1), record(modality, TEXTS[:20])[0]
        rest = rng.poisson(0.2, (len(counts), 60 * sfreq))
        weaker = rng.binomial(counts, 0.6) + rng.poisson(0.08, counts.shape)
        adapted = decoder.adapt(weaker, "01", sfreq=sfreq)
        assert len(str(adapted(rest, sfreq, subject="01"))) < 50


@pytest.mark.slow
def test_recalibration_keeps_up_with_a_week_of_drift(brain2text, tmp_path):
    implant, recipe = Implant(seed=3), Path(drift.__file__).with_suffix(".yaml")
    implant.write(tmp_path / "data")
    options = "--config=spikes", "--config=causal", f"--config={recipe}", "--skip_test"
    brain2text(
        "fit", *options, "--data.source", tmp_path / "data/day01.csv", "--out", tmp_path / "run"
    )
    decoder, prompts = load(tmp_path / "run"), Typing(n_sentences=1150, seed=11).prompts()
    for day in range(1, 8):
        counts, given = drift.record(implant, day, prompts[150 * (day - 1) :][:150], 200)
        decoder = decoder.adapt(counts, **given)
    scored = prompts[-100:]
    errors = drift.edits(decoder, scored, *drift.record(implant, 7, scored, 100))
    assert errors.sum() / drift.n_words(scored) < 0.15

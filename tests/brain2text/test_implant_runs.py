"""Runs on spikes and on ECoG, which keep what the modality chose."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter

from neurolingua.brain2text import load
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

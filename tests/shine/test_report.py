"""What a hearing researcher reads after the headline."""

import json

import numpy as np
import pytest

from neurolingua.neurodata import ArraySignal, Recording
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings.channels import with_montage
from neurolingua.shine.data.batches import SpeechExample
from neurolingua.shine.evaluation.matching import accuracy
from neurolingua.shine.evaluation.patterns import Patterns
from neurolingua.shine.evaluation.scalp import draw_patterns
from tests.helpers import envelope, simulated_rows


def test_match_mismatch_is_chance_for_any_fixed_output_and_grows_with_the_window(run):
    heard = envelope(0, duration=200)[:1]
    assert accuracy(heard, heard, 64, 64) == 1
    assert accuracy(np.arange(heard.size, dtype=float)[None], heard, 64, 64) == 0.5
    noisy = heard + 5 * heard.std() * np.random.default_rng(0).standard_normal(heard.shape)
    assert 0.6 < accuracy(noisy, heard, 32, 64) < accuracy(noisy, heard, 256, 64)
    scores = json.loads((run / "metrics.json").read_text())
    assert 0.7 < scores["test/match_mismatch/0.5s"] <= scores["test/match_mismatch/4s"]
    assert "test/match_mismatch/8s" not in scores  # two do not fit in 12 s
    for title in ("Match against mismatch", "Spectrogram", "What the decoder uses"):
        assert title in (run / "report.html").read_text()


def test_a_pattern_shows_the_source_and_not_the_sensor_that_cancels_its_noise():
    source, *noise = np.random.default_rng(0).standard_normal((17, 6400))
    recording = with_montage(Recording("", ArraySignal(signal := np.array(noise)), 64), "biosemi16")
    left, reference = map(recording.channels.index, ("T7", "Oz"))
    signal[left] = np.roll(source, 6) + signal[reference]
    output = np.roll(signal[left] - signal[reference], -6)[None]
    example = SpeechExample(0, "a", Scaled(recording.signal), None)
    patterns = Patterns.measure([example], [output], recording)
    assert patterns.values[left, 32 + 6] == pytest.approx(0.5**0.5, abs=0.03)
    assert np.abs(np.delete(patterns.values, left, axis=0)).max() < 0.06
    at_100_ms = draw_patterns(patterns, 64).figure.axes[2]
    peak = next(p for p in reversed(at_100_ms.collections[0].get_paths()) if len(p.vertices))
    assert peak.vertices.mean(axis=0) == pytest.approx([-0.95, 0], abs=0.15)


def test_the_papers_split_needs_consent_and_its_kinds_of_recording_are_scored_apart(shine, fit):
    rows, split = simulated_rows("abcd"), ("--data.split", "shine-paper")
    run, scores = fit(rows, *split, "--data.allow_shared_stimuli")
    kinds = {key.split("/")[-1] for key in scores if key.endswith("_seen")}
    assert kinds == {"stimulus_seen", "subject_seen", "neither_seen"}
    saved = np.load(run / "predictions.npz")
    assert (saved["is_trained"].sum(), (~saved["is_new"]).sum(), len(saved["is_new"])) == (3, 2, 7)
    assert "Kinds of test recording" in (run / "report.html").read_text()
    assert json.loads(shine("test", run, "--json").out) == pytest.approx(scores, abs=1e-6)
    source = "--data.source", run.with_name("run-data") / "manifest.csv"
    assert "share a stimulus" in shine("fit", *source, *split, "--out", run / "x", status=2).err

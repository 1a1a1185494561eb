"""Crosstalk is told from a response by its delay, and a misplaced onset is found."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import loadmat

from neurolingua.neurodata import Preprocessing, make_events
from neurolingua.neurodata.diagnostics.latency import find_crosstalk, find_misalignment
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal
from tests.toy import Toy


def listener(snr, subject=0, n_chans=32):
    return [Toy(n_chans=n_chans, snr=snr).recording(subject, story) for story in range(3)]


def whole(recordings):
    return [recording.whole() for recording in recordings]


def with_crosstalk(recordings, r, row=0, delay=0.0):
    for recording in recordings:
        signal, feature = recording.signal.read(), recording.stimulus.read()[row]
        times = np.arange(len(feature)) / recording.sfreq
        trace = np.interp(times - delay, times, feature) / feature.std()
        signal += r / np.sqrt(1 - r**2) * signal.std(axis=1, keepdims=True) * trace
        yield replace(recording, signal=ArraySignal(signal))


def marked_early(recordings, seconds):
    for r in recordings:
        stimulus = r.stimulus and ArraySignal(np.roll(r.stimulus.read(), -round(seconds * 64), 1))
        events = r.events.assign(onset=r.events["onset"] - seconds)
        yield replace(r, stimulus=stimulus, events=events)


def advised_change(recordings):
    verb, seconds = re.search(
        r"(In|De)crease the onset .* about ([\d.]+) s", find_misalignment(whole(recordings))
    ).groups()
    return float(seconds) * (1 if verb == "In" else -1)


def reader(kernel, sfreq=64, pace=(0.7, 1.3), kind="word", seed=0, **fields):
    """Noise, and ``kernel(seconds after each of 150 words)`` in a pattern that tells the word."""
    rng = np.random.default_rng(seed)
    onsets = np.rint(np.cumsum(rng.uniform(*pace, 150)) * sfreq) / sfreq
    words, patterns = rng.integers(10, size=150), rng.normal(1, 1, (10, 16))
    times = np.arange((onsets[-1] + pace[1]) * sfreq) / sfreq
    signal = patterns[words].T @ kernel(times - onsets[:, None])
    signal += rng.standard_normal(signal.shape)
    events = make_events(
        (at, 0.3, f"w{word}", kind) for at, word in zip(onsets, words, strict=True)
    )
    return [Recording("run", ArraySignal(signal), sfreq, events=events, **fields)]


def wave(latency, width, height=1):
    return lambda t: height * np.exp(-0.5 * ((t - latency) / width) ** 2)


@pytest.mark.parametrize("snr", [0, 0.002])
@pytest.mark.parametrize(
    ("r", "n_chans", "row", "delay"),
    [(0.5, 32, 0, 0), (0.05, 64, 0, 0), (0.05, 64, 0, 0.005), (0.05, 64, 7, 0)],
)
def test_crosstalk_is_named(snr, r, n_chans, row, delay):
    recordings = with_crosstalk(listener(snr, n_chans=n_chans), r, row, delay)
    assert "stimulus artefact" in find_crosstalk(whole(recordings))


@pytest.mark.parametrize("lowpass", [None, 8])
@pytest.mark.parametrize("snr", [0, 0.02, 1, 1000])
def test_a_response_on_time_raises_no_alarm(snr, lowpass):
    filters = Preprocessing(highpass=1, lowpass=lowpass)
    for recordings in (listener(snr), reader(wave(0.1, 0.02, snr**0.5))):
        segments = whole(map(filters.prepare_signal, recordings))
        assert find_crosstalk(segments) is None
        assert find_misalignment(segments) is None


@pytest.mark.parametrize("length", [0.02, 0.1, 0.4])
def test_a_trace_of_the_word_from_its_onset_is_named(length):
    recordings = reader(lambda t: 0.7 * ((t > -1e-6) & (t < length)) + wave(0.3, 0.07)(t))
    assert "stimulus artefact" in find_crosstalk(whole(recordings))


def epochs(recording, tmin, by_word=False):
    """Cut 0.75 s from ``tmin`` around each word, less the mean of the first few samples."""
    events = recording.events.sort_values("text") if by_word else recording.events
    starts = np.rint((events["onset"].to_numpy() + tmin) * 64).astype(int)
    windows = recording.signal.read()[:, starts[:, None] + np.arange(48)]
    signal = ArraySignal((windows - windows[..., :8].mean(-1, keepdims=True)).reshape(16, -1))
    events = events.assign(onset=0.75 * np.arange(len(events)) - tmin)
    return [replace(recording, signal=signal, events=events, epoch_length=48).whole()]


@pytest.mark.parametrize("by_word", [False, True])
def test_crosstalk_is_told_from_a_response_in_epochs(by_word):
    (traced,) = reader(lambda t: 1.0 * ((t > -1e-6) & (t < 0.1)))
    assert "stimulus artefact" in find_crosstalk(epochs(traced, -0.25, by_word))
    for seed, height in enumerate([0, 1, 30]):
        (clean,) = reader(wave(0.45, 0.1, height), seed=seed)
        for tmin in (0, -0.125, -0.25):
            assert find_crosstalk(epochs(clean, tmin, by_word)) is None


def test_crosstalk_that_begins_late_is_named():
    stories = [Toy(n_chans=8, snr=0, duration=60).recording(0, story) for story in range(10)]
    assert find_crosstalk(whole(stories)) is None
    assert find_crosstalk(whole([*stories[:6], *with_crosstalk(stories[6:], 0.3)]))


def test_a_click_that_is_the_same_for_all_words_is_no_crosstalk():
    (recording,) = reader(wave(0.3, 0.07))
    signal = recording.signal.read()
    signal[:, np.rint(recording.events["onset"] * 64).astype(int)] += 10
    assert find_crosstalk([replace(recording, signal=ArraySignal(signal)).whole()]) is None


@pytest.mark.parametrize("seconds", [-3, -0.7, 0.7, 3])
def test_a_misplaced_onset_is_found(seconds):
    typist = reader(wave(0.03, 0.03), pace=(0.1, 0.3), kind="key")
    for recordings in (listener(0.02), reader(wave(0.2, 0.04)), typist):
        assert advised_change(marked_early(recordings, seconds)) == pytest.approx(seconds, abs=0.15)


@pytest.mark.parametrize("seconds", [-20, 14])
def test_a_misplaced_onset_is_found_in_fmri(seconds):
    recordings = reader(wave(0, 2), sfreq=0.5, pace=(4, 16), modality="fmri")
    assert find_misalignment(whole(recordings)) is None
    assert advised_change(marked_early(recordings, seconds)) == pytest.approx(seconds, abs=2)


def test_nothing_is_said_of_noise_of_a_steady_rhythm_or_of_too_little_signal():
    cases = [reader(np.zeros_like, pace=(0.2, 0.4), seed=seed) for seed in range(20)]
    cases += [marked_early(reader(wave(0.2, 0.04), pace=(2, 2)), 1)]
    cases += [[], [listener(1)[0].crop(0, 1)], [replace(cases[0][0], events=make_events())]]
    for segments in map(whole, cases):
        assert find_misalignment(segments) is None
        assert find_crosstalk(segments) is None


@pytest.fixture(params=["dtu", "cocktail"])
def real(request, real_data):
    if request.param == "dtu":
        files = map(np.load, sorted(real_data.glob("dtu/DTU_S3_*.npz")))
        trials = [(file["eeg"], file["envelope"], 64) for file in files]
    else:
        envelopes = loadmat(real_data / "cocktail/F_env.mat")["stim1"].ravel()
        files = map(loadmat, sorted(real_data.glob("cocktail/1_*.mat"))[:3])
        trials = [(file["eeg"], envelopes[i], 128) for i, file in enumerate(files)]
    return [
        Preprocessing(highpass=0.5, sfreq=64).prepare_signal(
            Recording("run", ArraySignal(eeg.T), sfreq, stimulus=ArraySignal(envelope.T))
        )
        for eeg, envelope, sfreq in trials
    ]


def test_real_eeg_passes_until_a_fault_is_planted(real):
    assert find_crosstalk(whole(real)) is None
    assert find_misalignment(whole(real)) is None
    assert "stimulus artefact" in find_crosstalk(whole(with_crosstalk(real, 0.05, delay=0.003)))
    for seconds in (-3, 0.7):
        assert advised_change(marked_early(real, seconds)) == pytest.approx(seconds, abs=0.15)

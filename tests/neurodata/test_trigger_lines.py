"""Trigger lines are refused whatever their coding, and what merely resembles them is not."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from neurolingua.neurodata import Preprocessing, make_events
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing import PRESETS
from neurolingua.neurodata.preprocessing.trigger_lines import check_no_trigger_line
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal
from tests.toy import Toy

WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog"]
SECONDS = 50
CODES = {
    "binary": lambda key: [(ord(key) % 32 or 27) >> bit & 1 for bit in range(5)],
    "analog": lambda key: [ord(key) / 122],
    "one-hot": lambda key: np.eye(32)[ord(key) % 32],
}


def check(signal, sfreq, events, **fields):
    recording = Recording("run", ArraySignal(signal), sfreq, events=events, **fields)
    check_no_trigger_line(recording, recording)


def typing(rng, rest=2.0, gaps=(0.12, 0.28)):
    rows, now = [], 0.0
    while now < SECONDS - 9:
        text = " ".join(rng.choice(WORDS, 4))
        onsets = now + rest + np.cumsum(rng.uniform(*gaps, len(text)))
        now = onsets[-1] + 0.1
        rows.append((onsets[0], now - onsets[0], text, "sentence"))
        rows += [(onset, 0, key, "key") for onset, key in zip(onsets, text, strict=True)]
    return make_events(rows)


def lines_for(events, code, length, sfreq):
    """Pulses of ``length`` seconds or, if that is None, levels held until the next event."""
    lines = np.zeros((len(code(events["text"].iloc[0])), round(SECONDS * sfreq)))
    for onset, text in zip(events["onset"], events["text"], strict=True):
        pulse = lines[:, round(onset * sfreq) :][:, : length and max(1, round(length * sfreq))]
        pulse[:] = np.c_[code(text)]
    return lines


@pytest.mark.parametrize("has_keys", [True, False])
@pytest.mark.parametrize("length", [0.005, 0.03, 0.1, None])
@pytest.mark.parametrize("coding", CODES)
@pytest.mark.parametrize(
    ("sfreq", "noise", "is_filtered"), [(100, 0, False), (100, 0.05, False), (500, 0.01, True)]
)
def test_key_codes_are_refused(sfreq, noise, is_filtered, coding, length, has_keys):
    rng = np.random.default_rng(0)
    events = typing(rng)
    is_key = events["kind"] == "key"
    lines = lines_for(events[is_key], CODES[coding], length, sfreq)
    lines += noise * rng.standard_normal(lines.shape)
    signal = np.vstack([rng.standard_normal((8, lines.shape[1])), lines])
    if is_filtered:
        raw = Recording("run", ArraySignal(signal), sfreq)
        filters = Preprocessing(highpass=0.5, lowpass=45, sfreq=100)
        signal, sfreq = filters.prepare_signal(raw).signal.read(), 100
    with pytest.raises(InputError, match=r"trigger lines.*: row 8"):
        check(signal, sfreq, events if has_keys else events[~is_key])


@pytest.mark.parametrize(
    ("coding", "has_keys"), [("binary", True), ("binary", False), ("analog", True)]
)
def test_pulses_that_run_together_are_refused(coding, has_keys):
    rng = np.random.default_rng(0)
    events = typing(rng, gaps=(0.09, 0.13))
    is_key = events["kind"] == "key"
    pulses = lines_for(events[is_key], CODES[coding], 0.02, 50)
    lines = 1e3 * lfilter([0.5, 1, 1, 0.5], 1, np.roll(pulses, -1, axis=1))
    signal = np.vstack([np.zeros((8, lines.shape[1])), lines])
    signal += rng.standard_normal(signal.shape)
    with pytest.raises(InputError, match=r"trigger lines.*: row 8"):
        check(signal, 50, events if has_keys else events[~is_key])


@pytest.mark.parametrize("length", [0.01, 0.5, None])
@pytest.mark.parametrize("coding", CODES)
def test_word_codes_are_refused(coding, length):
    rng = np.random.default_rng(0)
    onsets = np.cumsum(rng.uniform(1, 1.3, 36))
    events = make_events((at, 0, rng.choice([*"abcdefghijklmnopqrst"]), "word") for at in onsets)
    lines = lines_for(events, CODES[coding], length, 256)
    with pytest.raises(InputError, match="trigger lines"):
        check(np.vstack([1e-5 * rng.standard_normal((8, lines.shape[1])), lines]), 256, events)


@pytest.mark.parametrize("is_pulse", [False, True])
def test_a_line_that_marks_speech_is_refused(is_pulse):
    recording = Toy().recording(0, 0)
    signal, envelope = recording.signal.read(), recording.stimulus.read()[0]
    is_on = (envelope > np.quantile(envelope, 0.2)).astype(float)
    signal[3] = np.diff(is_on, prepend=0) > 0 if is_pulse else is_on
    wired = replace(recording, signal=ArraySignal(signal))
    with pytest.raises(InputError, match=r"trigger lines.*: EEG 004\."):
        check_no_trigger_line(wired, wired)
    check_no_trigger_line(wired, Preprocessing(channels="EEG 001,EEG 002").prepare_signal(wired))


def lookalikes(rng, events, sfreq):
    keys, sentences = (events[events["kind"] == kind] for kind in ("key", "sentence"))
    shape = 32, round(SECONDS * sfreq)
    white, tuning = rng.standard_normal(shape), rng.lognormal(0, 1, (128, 32))
    eeg = gaussian_filter1d(rng.standard_normal(shape), 0.02 * sfreq) + 0.02 * white
    eeg /= eeg.std()
    drive = lines_for(keys, lambda key: tuning[ord(key)], 0.08, sfreq)
    counts = rng.poisson((rng.uniform(0.5, 10, (32, 1)) + 20 * drive) / sfreq).astype(float)
    is_busy = lines_for(sentences, lambda _: [1], 3, sfreq)
    is_first = np.c_[np.arange(32) < 3]
    yield "spike counts", counts
    yield "smoothed spike counts", gaussian_filter1d(counts, 0.02 * sfreq)
    yield "decaying spike counts", lfilter([1], [1, -np.exp(-10 / sfreq)], counts)
    yield "quantised", np.round(eeg * rng.uniform(0.1, 1, (32, 1)))
    yield "clipped", np.where(is_first, 100 * eeg, eeg).clip(-2, 2)
    yield "saturating", (eeg + 9 * is_first * np.sin(np.linspace(0, 9, shape[1]))).clip(-3, 3)
    yield "flickering", np.where(is_first, 1e-3 * np.round(0.4 * eeg), eeg)
    yield "popping", eeg + 30 * is_first * (rng.random(shape) < 0.3 / sfreq).cumsum(axis=1)
    yield "muscle", white * (1 + 50 * is_first * is_busy)
    yield "joined trials", eeg + lines_for(keys[::10], lambda _: rng.normal(0, 9, 32), None, sfreq)
    yield "a clear response", 0.01 * white + gaussian_filter1d(drive, 0.02 * sfreq)


@pytest.mark.parametrize("rest", [0.2, 2])
@pytest.mark.parametrize("sfreq", [50, 100, 500])
def test_signals_that_merely_jump_are_accepted(sfreq, rest):
    rng = np.random.default_rng(0)
    events = typing(rng, rest)
    for name, signal in lookalikes(rng, events, sfreq):
        recording = Recording(name, ArraySignal(signal), sfreq, events=events)
        check_no_trigger_line(recording, recording)


@pytest.mark.parametrize("preset", ["brain2qwerty", "emg", "benji"])
def test_preparing_refuses_lines_before_cleaning_can_hide_them(preset):
    rng = np.random.default_rng(0)
    events = typing(rng)
    lines = lines_for(events[events["kind"] == "key"], CODES["binary"], 0.03, 500)
    signal = ArraySignal(np.vstack([1e-5 * rng.standard_normal((8, lines.shape[1])), lines]))
    names = tuple(f"E{number}" for number in range(13))
    with pytest.raises(InputError, match=r"trigger lines.*: E8, E9, E10, E11, E12\."):
        PRESETS[preset].prepare(Recording("run", signal, 500, channels=names, events=events))

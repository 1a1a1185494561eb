"""Breaks, bad volumes and auxiliary references in preprocessing."""

from dataclasses import replace

import mne
import numpy as np
import pytest
from scipy.signal import detrend

from neurolingua.neurodata import PRESETS, InputError, open_recording
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal

SETTINGS = PRESETS | {f"causal {name}": replace(s, causal=True) for name, s in PRESETS.items()}


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def as_raw(signal, names, sfreq=250):
    return mne.io.RawArray(signal, mne.create_info(names, sfreq, "eeg"), verbose="error")


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("beside", [(), ((9.0, 10.012),)])
def test_neither_side_of_a_break_depends_on_the_other(name, beside):
    def prepare(signal):
        spans = ((2503 / 250, 2503 / 250), *beside)
        recording = Recording("joined", ArraySignal(signal), 250, bad_spans=spans)
        return SETTINGS[name].prepare_signal(recording).signal.read()

    signal, is_after = noise(8, 5000), np.arange(5000) >= 2503
    plain, other = prepare(signal), 200 + 3 * signal[::-1]
    at = int(np.ceil(2503 / 250 * SETTINGS[name].sfreq))
    np.testing.assert_allclose(prepare(np.where(is_after, other, signal))[:, :at], plain[:, :at])
    np.testing.assert_allclose(prepare(np.where(is_after, signal, other))[:, at:], plain[:, at:])
    assert plain[:, at + 50 :].all()


def test_a_step_at_a_join_leaves_no_higher_peak_than_mne_does():
    first, second = 1e-5 * noise(2, 4, 5000)
    raw = mne.concatenate_raws([as_raw(first, 4), as_raw(second + 2e-3, 4)])
    ours = Preprocessing(highpass=0.5).prepare_signal(open_recording(raw)).signal.read()
    theirs = raw.filter(0.5, None, verbose="error").get_data()
    assert np.abs(ours).max() < 1.1 * np.abs(theirs).max() < 6e-5


@pytest.mark.parametrize("dummy", [5000, np.nan])
def test_fmri_is_detrended_between_breaks_and_without_its_bad_volumes(dummy):
    voxels = 1000 + noise(5, 100) + np.arange(100) / 10 + 50 * (np.arange(100) >= 60)
    voxels[:, :3], tr = dummy, 0.72
    spans = (0, 3 * tr), (60 * tr, 60 * tr)
    recording = Recording("bold", ArraySignal(voxels), 1 / tr, modality="fmri", bad_spans=spans)
    expected = np.hstack([np.zeros((5, 3)), detrend(voxels[:, 3:60]), detrend(voxels[:, 60:])])
    prepared = Preprocessing().prepare_signal(recording)
    np.testing.assert_allclose(prepared.signal.read(), expected, atol=1e-3)


@pytest.mark.parametrize("causal", [False, True])
def test_auxiliary_channels_can_be_the_reference(causal):
    raw = as_raw(noise(5, 1000), ["Fz", "Cz", "EXG1", "EXG2", "EXG3"])
    settings = Preprocessing(channels="Cz", reference="EXG1,EXG2", causal=causal)
    prepared = settings.prepare_signal(open_recording(raw))
    expected = raw.set_eeg_reference(["EXG1", "EXG2"], verbose="error").get_data("Cz")
    assert prepared.channels == ("Cz",)
    np.testing.assert_allclose(prepared.signal.read()[:, 1:], expected[:, 1:], atol=1e-5)


@pytest.mark.parametrize("name", ["shine", "benji", "causal brain2qwerty"])
@pytest.mark.parametrize("seconds", [0.02, 3])
def test_a_step_across_a_bad_span_does_not_ring(name, seconds):
    signal = noise(4, 7500) + 200 * (np.arange(7500) > 2502)
    recording = Recording("paused", ArraySignal(signal), 250, bad_spans=((10, 10 + seconds),))
    pieces = SETTINGS[name].prepare_signal(recording).whole().without_bad_spans()
    assert max(np.abs(piece.signal.read()).max() for piece in pieces) < 5


def test_an_auxiliary_reference_can_be_marked_bad():
    recording = open_recording(as_raw(noise(3, 500), ["Cz", "EXG1", "EXG2"]), bads="exg1")
    with pytest.raises(InputError, match="marked bad"):
        Preprocessing(reference="EXG1,EXG2").prepare_signal(recording)


def test_the_padding_of_epochs_is_marked_bad():
    def prepare(epochs):
        return Preprocessing(sfreq=50).prepare_signal(open_recording(epochs, 100))

    epochs = 20 + noise(3, 4, 100)
    epochs[0, :, 40:] = epochs[2, :, 80:] = 0
    prepared = prepare(epochs)
    np.testing.assert_allclose(prepared.bad_spans, [(0.4, 1), (2.8, 3)], atol=1e-5)
    assert "padding" in prepared.notes[-1]
    assert np.abs(prepared.signal.read() - 20).max() < 4
    assert not prepare(np.random.default_rng(0).poisson(0.1, (9, 4, 100))).bad_spans

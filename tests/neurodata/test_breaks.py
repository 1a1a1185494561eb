"""Breaks, bad volumes and auxiliary references in preprocessing."""

from dataclasses import replace

import mne
import numpy as np
import pytest
from scipy.signal import detrend

from neurolingua.neurodata import PRESETS, open_recording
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

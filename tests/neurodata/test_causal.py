from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal as dsp
from scipy.stats import iqr, zscore

from neurolingua.neurodata import PRESETS, InputError, Preprocessing, open_recording
from neurolingua.neurodata.preprocessing.causal import CausalFilter
from neurolingua.neurodata.preprocessing.running import RunningScaled
from neurolingua.neurodata.recordings import signals

MEG = replace(PRESETS["brain2qwerty"], causal=True)
EMG = replace(PRESETS["emg"], causal=True)
CASES = st.sampled_from(
    [
        (MEG, 1000),
        (MEG, 600.614990234375),
        (MEG, 100),
        (replace(EMG, lowpass=200), 600),
        (replace(EMG, sfreq=10), 600),
        (Preprocessing(notch=50, reference="average", causal=True), 256),
        (Preprocessing(sfreq=100, causal=True), 64),
    ]
)
NOISE = np.random.default_rng(0).standard_normal((3, 20_000)).astype(np.float32)


def filtered(preprocessing, data, sfreq, **fields):
    return preprocessing.prepare_signal(open_recording(data, sfreq, **fields)).signal.read()


def pushed(preprocessing, data, sfreq, cuts=()):
    live = CausalFilter(open_recording(data, sfreq), preprocessing)
    outputs = [live.push(chunk) for chunk in np.hsplit(data, sorted(cuts))]
    return np.hstack([*outputs, live.push(data[:, :0], is_last=True)])


@settings(max_examples=40)
@given(CASES, st.lists(st.integers(0, 1500), max_size=12))
def test_any_chunks_give_the_whole_signal_faults_and_all(case, cuts):
    preprocessing, sfreq = case
    data = NOISE[:, :1500] + 30
    np.testing.assert_allclose(
        pushed(preprocessing, data, sfreq, cuts), filtered(preprocessing, data, sfreq), atol=1e-5
    )
    data[0, 200:260], data[1, 300:1100], data[2, 900] = np.nan, 7, np.inf
    whole = pushed(preprocessing, data, sfreq)
    assert np.isfinite(whole).all()
    np.testing.assert_allclose(pushed(preprocessing, data, sfreq, cuts), whole, atol=1e-5)


@settings(max_examples=40)
@given(CASES, st.integers(300, 800), st.sampled_from([np.nan, 0, 1e6]))
def test_no_output_depends_on_samples_past_the_lookahead(case, cut, value):
    preprocessing, sfreq = case
    data, changed = NOISE[:, :1200], NOISE[:, :1200].copy()
    changed[:, cut:] = value
    lookahead = CausalFilter(open_recording(data, sfreq), preprocessing).lookahead
    before, after = (pushed(preprocessing, x, sfreq) for x in (data, changed))
    times = np.arange(before.shape[1]) / (preprocessing.sfreq or sfreq)
    is_early = times + lookahead < cut / sfreq - 1e-9
    assert lookahead < 0.07
    np.testing.assert_allclose(before[:, is_early], after[:, is_early], atol=1e-7)
    assert not np.allclose(before[:, ~is_early], after[:, ~is_early])


@pytest.mark.parametrize("sfreq", [250, 1000, 600.614990234375])
def test_the_band_passes_on_time_and_mains_drift_and_aliases_go(sfreq):
    def waves(frequencies, rate):
        return np.sin(2 * np.pi * np.outer(frequencies, np.arange(round(10 * rate)) / rate))

    output = filtered(MEG, 1e-13 * (100 + waves([8, 20, 50, 90, 0.02], sfreq)), sfreq) * 1e13
    _, gains = dsp.freqs(*dsp.butter(2, 0.5, "highpass", analog=True), [8, 20])
    for mains in (50, 60):  # notches 2 Hz wide
        gains *= dsp.freqs([1, 0, mains**2], [1, 2, mains**2], [8, 20])[1]
    phases = 2 * np.pi * np.outer([8, 20], np.arange(500, 990) / 100) + np.angle(gains)[:, None]
    np.testing.assert_allclose(output[:2, 500:990], np.sin(phases), atol=0.03)
    assert np.abs(output[2:, 500:990]).max() < 0.01


def test_emg_features_are_those_of_the_whole_recording():
    ours, whole = (filtered(p, NOISE + 100, 600)[:, 500:-5] for p in (EMG, PRESETS["emg"]))
    assert min(np.corrcoef(a, b)[0, 1] for a, b in zip(ours, whole, strict=True)) > 0.95


def test_missing_samples_are_zeros_and_leave_no_ringing():
    clean, broken = NOISE[:, :8000], NOISE[:, :8000].copy()
    broken[0, 2000:3000], broken[1, 2000:4000] = np.nan, 1e4
    broken[:2, 4000:] += np.array([[0], [500]])  # the electrode returns at another level
    expected, output = pushed(MEG, clean, 1000), pushed(MEG, broken, 1000)
    assert not output[0, 200:300].any()
    assert not output[1, 255:400].any()
    assert np.abs(output[:, 255:]).max() < 5
    np.testing.assert_allclose(output[:, 700:], expected[:, 700:], atol=0.01)
    np.testing.assert_array_equal(output[2], expected[2])


def test_stored_nan_is_refused_unless_it_is_marked_bad():
    data = NOISE[:, :3000].copy()
    data[:, 1000:1500] = np.nan
    with pytest.raises(InputError, match=r"NaN or infinite values at 1\.00 s"):
        filtered(MEG, data, 1000)
    marked = filtered(MEG, data, 1000, bad_spans=((1.0, 1.5),))
    np.testing.assert_allclose(marked, pushed(MEG, data, 1000), atol=1e-6)


def test_a_stored_signal_reads_the_same_in_any_order(monkeypatch):
    whole = filtered(MEG, NOISE, 1000)
    monkeypatch.setattr(signals, "BLOCK_VALUES", 20_000)
    signal = MEG.prepare_signal(open_recording(NOISE, 1000)).signal
    for start, stop in [(900, 1000), (1000, 1001), (1500, 2000), (0, 10), (10, 10), (5, 700)]:
        np.testing.assert_allclose(signal.read(start, stop), whole[:, start:stop], atol=1e-6)


def test_epochs_are_filtered_one_by_one():
    epochs = NOISE[:, :2000].reshape(3, 2, 1000).swapaxes(0, 1)
    expected = np.hstack([filtered(MEG, epoch, 1000) for epoch in epochs])
    np.testing.assert_allclose(filtered(MEG, epochs, 1000), expected, atol=1e-6)


def test_the_reference_leaves_out_missing_channels():
    data = NOISE[:, :200].copy()
    data[2] = 0
    output = filtered(Preprocessing(reference="average", causal=True), data, 100)[:, 1:]
    np.testing.assert_allclose(output[:2], data[:2, 1:] - data[:2, 1:].mean(axis=0), atol=1e-6)
    assert not output[2].any()


def scaled(data, preprocessing=EMG):
    return preprocessing.running_scale(len(data), 50).push(data)


def test_running_scale_nears_the_scaling_of_the_whole_in_any_unit():
    output = scaled(1e-13 * (NOISE + 20))
    assert np.abs(output - zscore(NOISE, axis=1))[:, 5000:].mean() < 0.02
    np.testing.assert_allclose(output[:, 50:], scaled(NOISE)[:, 50:], atol=1e-3)
    assert iqr(scaled(NOISE, MEG)) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("start", [0, 3000])
@pytest.mark.parametrize("factor", [0, 1e6])
def test_running_scale_recovers_from_an_artefact(start, factor):
    data = NOISE[:, :6000].copy()
    data[:, start : start + 75] *= factor
    assert scaled(data)[:, start + 500 : start + 1500].std() == pytest.approx(1, abs=0.15)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 1500), min_size=2, max_size=6))
def test_running_scale_is_the_same_in_chunks_and_read_at_random(cuts):
    data, (start, *_, stop) = NOISE[:, :1500], sorted(cuts)
    whole, live = scaled(data, MEG), MEG.running_scale(3, 50)
    chunks = [live.push(chunk) for chunk in np.hsplit(data, sorted(cuts))]
    np.testing.assert_array_equal(np.hstack(chunks), whole)
    stored = RunningScaled(signals.ArraySignal(data), MEG.running_scale(3, 50), np.ones(1500, bool))
    np.testing.assert_array_equal(stored.read(start, stop), whole[:, start:stop])


def test_running_scale_learns_nothing_from_what_is_hidden():
    changed, is_usable = NOISE[:, :2000].copy(), np.ones(2000, bool)
    changed[:, 500:900], is_usable[500:900] = 2 * changed[:, 500:900] + 1, False
    first, second = (
        RunningScaled(signals.ArraySignal(x), MEG.running_scale(3, 50), is_usable).read(900)
        for x in (NOISE[:, :2000], changed)
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("mains", [50, 60])
def test_the_default_removes_the_hum_of_either_mains(mains):
    hum = np.sin(2 * np.pi * mains * np.arange(5000) / 1000)[None].astype(np.float32)
    assert pushed(MEG, hum, 1000)[0, 350:450].std() < 1e-3
    left = pushed(replace(MEG, clean=False), hum, 1000)[0, 350:450].std()
    assert (left > 0.01) == (mains == 60)  # as stored runs have it

"""Spikes, high gamma and the simulated implant."""

from dataclasses import replace

import mne
import numpy as np
import pytest
from scipy import ndimage, signal

from neurolingua.neurodata import (
    PRESETS,
    Implant,
    InputError,
    load_recordings,
    make_events,
    open_recording,
)
from neurolingua.neurodata.cache import Cache
from neurolingua.neurodata.preprocessing.causal import CausalFilter

DEFAULT = PRESETS["brain2qwerty"]


def ecog(kind="ecog", sfreq=1000):
    """Return bursts of high gamma under slow waves, hum and an offset, and their envelope."""
    rng, times = np.random.default_rng(0), np.arange(8 * sfreq) / sfreq
    envelope = 1.2 + np.sin(2 * np.pi * 1.5 * times)
    slow = 30 * np.sin(2 * np.pi * 9 * times) + 10 * np.sin(2 * np.pi * 60 * times) + 500
    hum = sum(3 * np.sin(2 * np.pi * line * times) for line in (100, 120, 180))
    samples = (envelope * rng.normal(size=(6, len(times))) + slow + hum) * 1e-6
    return mne.io.RawArray(samples, mne.create_info(6, sfreq, kind), verbose="error"), envelope


@pytest.mark.parametrize("kind", ["ecog", "seeg"])
@pytest.mark.parametrize("causal", [False, True])
def test_intracranial_channels_give_the_amplitude_that_hilbert_finds(kind, causal):
    raw, envelope = ecog(kind)
    (prepared,) = replace(DEFAULT, causal=causal).prepare(open_recording(raw))
    raw.notch_filter([60, 100, 120], verbose="error")
    raw.filter(70, 150, l_trans_bandwidth=2, h_trans_bandwidth=2, verbose="error")
    power = np.abs(signal.hilbert(raw.get_data())) ** 2 / 2
    # A causal band-pass is about 10 ms late.
    expected = np.sqrt(ndimage.gaussian_filter1d(power, 20))[:, ::10][:, 149:-51]
    found = prepared.signal.read()[:, 150:-50]
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.97
    assert found.mean() == pytest.approx(expected.mean(), rel=0.15)
    assert np.corrcoef(found.mean(axis=0), envelope[::10][149:-51])[0, 1] > 0.95


@pytest.mark.parametrize("activity", ["high-gamma", "spikes"])
def test_chunks_give_the_offline_signal(activity):
    recording = open_recording(ecog()[0])
    settings = replace(DEFAULT, activity=activity, reference="average")
    stream, samples = CausalFilter(recording, settings), recording.signal.read()
    chunks = np.hsplit(samples, np.sort(np.random.default_rng(0).integers(0, 8000, 60)))
    found = np.hstack([stream.push(chunk, chunk is chunks[-1]) for chunk in chunks])
    np.testing.assert_allclose(found, settings.prepare(recording)[0].signal.read(), rtol=1e-5)


def test_scalp_channels_stay_out_of_the_intracranial_average():
    raw, settings = ecog()[0], replace(DEFAULT, reference="average")
    raw.set_channel_types({"5": "eeg"})
    alone, mixed = (settings.prepare(open_recording(raw, modality=m))[0] for m in ("ieeg", None))
    np.testing.assert_allclose(mixed.signal.read()[:5], alone.signal.read(), rtol=1e-5)


def test_spikes_get_no_reference_whether_or_not_the_modality_is_given():
    counts = np.random.default_rng(0).poisson(1, (4, 500))
    settings = replace(DEFAULT, activity="spikes", reference="average")
    told, untold = (open_recording(counts, 50, modality=m) for m in ("spikes", None))
    np.testing.assert_array_equal(*(settings.prepare(r)[0].signal.read() for r in (told, untold)))


def test_slow_intracranial_recordings_keep_their_voltage():
    recording = open_recording(ecog(sfreq=200)[0])
    assert DEFAULT.suited_to(lambda: recording).activity == "voltage"
    with pytest.raises(InputError, match="high gamma needs at least 320"):
        replace(DEFAULT, activity="high-gamma").prepare(recording)


def test_spikes_are_smoothed_and_keep_rare_and_silent_channels():
    counts = np.random.default_rng(0).poisson([[2], [0.3], [0.003], [0]], (4, 12_000))
    (prepared,) = DEFAULT.prepare(open_recording(counts, 100, modality="spikes"))
    expected = ndimage.gaussian_filter1d(counts.astype(float), 2, truncate=3, mode="nearest")
    np.testing.assert_allclose(smoothed := prepared.signal.read(), expected, atol=1e-5)
    settings = replace(DEFAULT, activity="spikes", clip=None)
    running = settings.running_scale(4, 100).push(smoothed)[:, 4000:]
    for scaled in settings.scale(prepared.signal).read(), running:
        np.testing.assert_allclose(scaled.std(axis=1), [1, 1, 1, 0], atol=0.3)


def test_tuned_units_are_no_trigger_lines_but_one_among_them_is():
    rng, starts = np.random.default_rng(0), np.arange(50, 2950, 50)
    events = make_events([(start / 50, 0.1, "a", "key") for start in starts])
    line = np.isin(np.arange(3000), starts)

    def prepare(counts):
        recording = replace(open_recording(counts, 50), events=events)
        return replace(DEFAULT, activity="spikes").prepare(recording)

    assert prepare(rng.poisson(20 * line, (8, 3000)))
    with pytest.raises(InputError, match="trigger lines"):
        prepare(np.vstack([rng.poisson(3, (8, 3000)), 200 * line]))


def test_the_simulated_implant_drifts_and_is_labelled(tmp_path):
    Implant(days=3, n_sentences=3, n_later=2, n_chans=16).write(tmp_path / "implant")
    days = load_recordings(tmp_path / "implant", cache=Cache(tmp_path / "cache"))
    assert [day.session for day in days] == ["day01", "day02", "day03"]
    assert all(day.simulated and day.modality == "spikes" for day in days)

    def likeness(drift):
        rates = [Implant(drift=drift).record(day, [], rest=60)[0].mean(axis=1) for day in (0, 9)]
        return np.corrcoef(rates)[0, 1]

    assert likeness(0.15) < 0.7 < 0.99 < likeness(0)

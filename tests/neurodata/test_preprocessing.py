import tracemalloc
from itertools import pairwise

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal as dsp
from scipy.interpolate import CubicSpline
from scipy.stats import zscore
from sklearn.preprocessing import robust_scale

from neurolingua.neurodata import (
    PRESETS,
    ArraySignal,
    InputError,
    Preprocessing,
    Recording,
    make_events,
    open_recording,
)
from neurolingua.neurodata.preprocessing.filtering import resample
from neurolingua.neurodata.preprocessing.kernels import design
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings import signals
from neurolingua.neurodata.recordings.storage import write_signal

NOISE = np.random.default_rng(0).standard_normal((3, 4000)).astype(np.float32)


def prepared(settings, *arguments, **fields):
    return settings.prepare_signal(open_recording(*arguments, **fields))


@pytest.mark.parametrize("sfreq", [1000, 2048, 600.614990234375])
@pytest.mark.parametrize("preset", ["brain2qwerty", "benji"])
def test_presets_equal_mnes_steps_away_from_the_edges(preset, sfreq):
    settings, times = PRESETS[preset], np.arange(round(100 * sfreq)) / sfreq
    noise = dsp.lfilter([1], [1, -0.95], np.random.default_rng(0).standard_normal((3, len(times))))
    data = 1e-13 * (noise + 500 + 5 * times + 10 * np.sin(2 * np.pi * 50 * times))
    raw = mne.io.RawArray(data, mne.create_info(3, sfreq, "mag"))
    signal = prepared(settings, raw).signal
    cuts = np.linspace(0, signal.n_times, 4).astype(int).tolist()
    ours = np.hstack([signal.read(start, stop) for start, stop in pairwise(cuts)])
    raw.notch_filter([50, 100, 150]).filter(settings.highpass, settings.lowpass)
    # MNE rounds a resampled length and so drifts; a spline at the exact times does not.
    spline = CubicSpline(times, raw.get_data(), axis=1)
    expected = spline(np.arange(ours.shape[1]) / settings.sfreq)
    inner = slice(round(20 * settings.sfreq), round(-20 * settings.sfreq))
    for mine, theirs in zip(ours[:, inner] * 1e13, expected[:, inner] * 1e13, strict=True):
        assert np.corrcoef(mine, theirs)[0, 1] > 0.995
        assert mine.std() == pytest.approx(theirs.std(), rel=0.02)


@given(
    rates=st.sampled_from([(1000, 64), (128, 64), (250, 100), (50, 64), (100.003, 64), (64, 1)]),
    cuts=st.lists(st.floats(0, 1), min_size=2, max_size=2).map(sorted),
)
def test_any_piece_of_a_resampled_signal_equals_that_of_the_whole(rates, cuts):
    resampled = resample(ArraySignal(NOISE), *rates)
    start, stop = (int(cut * (resampled.n_times - 1)) for cut in cuts)
    piece = resampled.read(start, stop + 1)
    np.testing.assert_allclose(piece, resampled.read()[:, start : stop + 1], atol=0.01)


@pytest.mark.parametrize("sfreq", [1000, 600.614990234375, 512, 1024.02])
def test_resampling_keeps_timing_and_removes_what_would_alias(sfreq):
    times = np.arange(round(600 * sfreq)) / sfreq
    signal = 1e3 + np.sin(2 * np.pi * 15 * times) + np.sin(2 * np.pi * 50 * times)
    output = resample(ArraySignal(signal[None]), sfreq, 64).read()[0] - 1e3
    expected = np.sin(2 * np.pi * 15 * np.arange(len(output)) / 64)
    np.testing.assert_allclose(output[20:-20], expected[20:-20], atol=0.01)


def test_the_brain2qwerty_preset_equals_mnes_own_resampling():
    raw = mne.io.RawArray(
        np.random.default_rng(0).standard_normal((2, 60_000)), mne.create_info(2, 1000, "mag")
    )
    ours = prepared(PRESETS["brain2qwerty"], raw).signal.read()
    raw.notch_filter(np.arange(50, 301, 50)).filter(0.5, 45).resample(100, npad=1000)
    assert np.corrcoef(ours[0, 500:-500], raw.get_data()[0, 500:-500])[0, 1] > 0.999


@pytest.mark.parametrize("sfreq", [128, 600.614990234375, 2048])
@pytest.mark.parametrize(
    ("notch", "highpass", "lowpass"),
    [(None, 0.1, 40), (None, 12, None), (None, None, 60), (None, 1, 4), (50, None, None)],
)
def test_kernels_equal_mnes(sfreq, notch, highpass, lowpass):
    impulse = np.zeros(round(40 * sfreq) | 1)
    impulse[len(impulse) // 2] = 1
    if notch:
        lines = np.arange(notch, sfreq / 2 - 5, notch)
        expected = mne.filter.notch_filter(impulse, sfreq, lines, pad="constant")
    else:
        expected = mne.filter.filter_data(impulse, sfreq, highpass, lowpass, pad="constant")
    ours = design(sfreq, sfreq, notch, highpass, lowpass)
    np.testing.assert_allclose(np.pad(ours, (len(impulse) - len(ours)) // 2), expected, atol=1e-9)


@pytest.mark.parametrize("preset", ["shine", "benji", "brain2qwerty"])
def test_a_signal_in_tesla_comes_out_as_one_of_unit_size(preset):
    settings = PRESETS[preset]
    tiny, plain = (settings.scale(prepared(settings, NOISE * u, 200).signal) for u in (1e-13, 1))
    np.testing.assert_allclose(tiny.read(), plain.read(), atol=1e-3)


def test_memory_does_not_grow_with_length(tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "BLOCK_VALUES", 2**16)

    def peak(n_repeats):
        np.save(tmp_path / "x.npy", np.tile(NOISE, n_repeats))
        signal = prepared(PRESETS["brain2qwerty"], tmp_path / "x.npy", 1000).signal
        tracemalloc.start()
        write_signal(tmp_path / "y.npy", signal)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(600) < 2 * peak(60)


def test_events_three_samples_apart_survive_resampling():
    events = make_events([(0.101, 0, "a", "key"), (0.104, 0, "b", "key")])
    recording = prepared(Preprocessing(sfreq=100), NOISE, 1000, events=events)
    assert recording.events["onset"].tolist() == [0.101, 0.104]


@pytest.mark.parametrize("unit", [1, 1e-13, 1e13])
@pytest.mark.parametrize(("robust", "oracle"), [(False, zscore), (True, robust_scale)])
def test_scaling_in_blocks_equals_the_libraries_in_any_unit(unit, robust, oracle, monkeypatch):
    monkeypatch.setattr(signals, "BLOCK_VALUES", 1000)
    scaled = Scaled(ArraySignal((NOISE + 20) * unit), robust=robust)
    np.testing.assert_allclose(scaled.read(), oracle(NOISE, axis=1), atol=1e-4)


def test_quantiles_of_a_long_signal_come_from_a_sample_of_it():
    row = np.tile(np.float32([1, 5]), 2**19)
    scaled = Scaled(ArraySignal(np.broadcast_to(row, (65, len(row)))), robust=True)
    assert (scaled.centre == 1).all()  # the median of every second sample


def test_many_long_channels_are_filtered_as_each_is_alone():
    data = np.tile(NOISE[0], 130) * np.arange(1, 41, dtype=np.float32)[:, None]
    output = resample(ArraySignal(data), 1000, 100).read()
    alone = resample(ArraySignal(data[0]), 1000, 100).read()
    assert np.abs(output / np.arange(1, 41)[:, None] - alone).max() < 1e-5


@pytest.mark.parametrize("highpass", [None, 1])
def test_a_flat_channel_stays_zero_and_clipping_bounds_the_rest(highpass):
    settings = Preprocessing(highpass=highpass, sfreq=64, clip=2)
    signal = prepared(settings, np.vstack([NOISE, np.full(4000, 0.1)]), 250).signal
    scaled = settings.scale(signal).read()
    assert not scaled[-1].any()
    assert np.abs(scaled).max() == 2


def test_nan_is_refused_with_its_time():
    damaged = NOISE.copy()
    damaged[1, 1500] = np.nan
    with pytest.raises(InputError, match=r"rec has NaN .* at 1\.50 s"):
        list(prepared(PRESETS["shine"], damaged, 1000, name="rec").signal.blocks())


@pytest.mark.parametrize("reference", ["average", "M1,m2"])
def test_references_equal_mnes_and_spare_bad_and_meg_channels(reference):
    names, types = ["Cz", "M1", "M2", "Pz", "MEG 0111"], ["eeg"] * 4 + ["mag"]
    raw = mne.io.RawArray(np.vstack([NOISE, NOISE[:2, ::-1]]), mne.create_info(names, 100, types))
    raw.info["bads"] = ["Pz"]
    ours = prepared(Preprocessing(reference=reference), raw).signal.read()
    expected = raw.set_eeg_reference(["M1", "M2"] if "," in reference else reference).get_data()
    expected[3] = 0
    np.testing.assert_allclose(ours, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("choice", "kept"), [("grad", ["B"]), ("meg", ["A", "B"]), ("c,A", ["C", "A"])]
)
def test_channels_are_chosen_by_type_or_name(choice, kept):
    raw = mne.io.RawArray(NOISE, mne.create_info(["A", "B", "C"], 100, ["mag", "grad", "eeg"]))
    recording = prepared(Preprocessing(channels=choice), raw)
    assert list(recording.channels) == kept
    np.testing.assert_array_equal(recording.signal.read(), raw.get_data(kept))


def test_epochs_are_resampled_apart_and_keep_their_time_zero():
    data = np.zeros((20, 1, 71))
    data[:, 0, 10] = 1
    data[1::2] += 100  # a step between epochs, which joint filtering would smear
    epochs = mne.EpochsArray(data, mne.create_info(["Cz"], 100, "eeg"), tmin=-0.1)
    recording = prepared(PRESETS["benji"], epochs)
    samples = recording.signal.read().reshape(20, recording.epoch_length)
    peaks = samples.argmax(axis=1) + recording.epoch_length * np.arange(20)
    np.testing.assert_allclose(peaks, recording.events["onset"] * 256, atol=0.5)
    assert np.ptp(samples, axis=1).max() < 1.2


def test_fmri_is_detrended_as_scipy_does_and_events_are_delayed(monkeypatch):
    monkeypatch.setattr(signals, "BLOCK_VALUES", 100)
    voxels = np.vstack([NOISE[:, :90] + np.linspace(900, 950, 90), np.full(90, 1234.5)])
    voxels[1, 40] = np.nan
    events = make_events(
        [(-3, 0, "early", "word"), (10, 0, "ok", "word"), (178, 0, "late", "word")]
    )
    recording = Recording("run", ArraySignal(voxels), 0.5, modality="fmri", events=events)
    (cleaned,) = PRESETS["benji"].prepare(recording)
    signal = cleaned.signal.read()
    np.testing.assert_allclose(signal[[0, 2]], dsp.detrend(voxels[[0, 2]]), atol=1e-3)
    assert not signal[[1, 3]].any()
    assert (cleaned.sfreq, cleaned.events["onset"].tolist()) == (0.5, [2, 15])
    assert "1 of 4 voxels have NaN" in cleaned.notes[-1]


def test_emg_features_tell_a_slow_wave_from_a_burst():
    times = np.arange(1200) / 600
    slow, burst = np.sin(2 * np.pi * 2 * times), np.sin(2 * np.pi * 200 * times + 1) * (times > 1)
    recording = prepared(PRESETS["emg"], (slow + 10 * burst + 7)[None], 600, modality="emg")
    low_mean, _, high_power, crossings = recording.signal.read()
    np.testing.assert_allclose(low_mean[5:95], slow[::6][5:95], atol=0.03)
    np.testing.assert_allclose(high_power[110:190], np.log(50), atol=0.1)
    np.testing.assert_allclose(crossings[110:190], 2 / 3, atol=0.05)
    assert high_power[5:95].max() < -5
    np.testing.assert_allclose(recording.signal.read(90, 120), recording.signal.read()[:, 90:120])


@pytest.mark.parametrize(
    "settings", [{"sfreq": 0}, {"highpass": 40, "lowpass": 1}, {"emg_features": True}]
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(InputError, match="preprocessing"):
        Preprocessing(**settings)


@pytest.mark.parametrize("artefact", [500, np.nan])
def test_what_is_marked_bad_does_not_spread(artefact):
    damaged = NOISE.copy()
    damaged[:, 2000:2100] += artefact
    clean, marked = (
        prepared(PRESETS["shine"], data, 100, bad_spans=spans).signal.read()[:, :1270]
        for data, spans in ((NOISE, ()), (damaged, ((20, 21), (39.5, 45))))
    )
    assert np.corrcoef(clean.ravel(), marked.ravel())[0, 1] > 0.99


def test_a_flat_channel_takes_no_part_in_the_average():
    signal = prepared(Preprocessing(reference="average"), np.vstack([NOISE, np.ones(4000)]), 100)
    np.testing.assert_allclose(signal.signal.read(), [*(NOISE - NOISE.mean(0)), np.ones(4000)])

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample_poly
from scipy.stats import zscore

from neurolingua.neurodata import ArraySignal, InputError, Preprocessing, Recording, make_events
from neurolingua.neurodata import signals as signals_module
from neurolingua.neurodata.preprocessing import Resampled, Scaled
from neurolingua.neurodata.signals import NpySignal
from neurolingua.neurodata.windows import covering_windows, fixed_windows, random_crops

NOISE = np.random.default_rng(0).standard_normal((3, 4000)).astype(np.float32)


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "i2"])
@pytest.mark.parametrize("order", "CF")
def test_npy_files_read_as_numpy_loads_them_and_survive_pickling(tmp_path, dtype, order):
    array = np.asarray(100 * NOISE, dtype, order)
    np.save(tmp_path / "x.npy", array)
    signal = NpySignal(tmp_path / "x.npy").crop(10, 50).pick([2, 0])
    assert len(pickled := pickle.dumps(signal)) < 2000
    np.testing.assert_array_equal(pickle.loads(pickled).read(5, 9), array[[2, 0], 15:19])


def test_pickled_and_truncated_arrays_are_refused(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}], dtype=object))
    np.save(tmp_path / "cut.npy", NOISE)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:999])
    for name in ("pickled.npy", "cut.npy"):
        with pytest.raises(InputError, match=name):
            NpySignal(tmp_path / name)


@given(
    rates=st.sampled_from([(1000, 64), (128, 64), (250, 100), (50, 64), (100, 64), (44100, 64)]),
    cuts=st.lists(st.floats(0, 1), min_size=2, max_size=2).map(sorted),
)
def test_any_piece_of_a_resampled_signal_equals_scipy_on_the_whole(rates, cuts):
    sfreq, new = rates
    whole = resample_poly(NOISE - NOISE[:, :1], new, sfreq, axis=1, padtype="edge") + NOISE[:, :1]
    resampled = Resampled(ArraySignal(NOISE), sfreq, new)
    assert resampled.n_times == whole.shape[1]
    start, stop = (int(cut * resampled.n_times) for cut in cuts)
    np.testing.assert_allclose(resampled.read(start, stop), whole[:, start:stop], atol=1e-5)


@pytest.mark.parametrize("sfreq", [1000, 600.614990234375, 512])
def test_resampling_keeps_timing_and_removes_what_would_alias(sfreq):
    times = np.arange(round(60 * sfreq)) / sfreq
    signal = 1e4 + np.sin(2 * np.pi * 5 * times) + np.sin(2 * np.pi * 50 * times)
    output = Resampled(ArraySignal(signal[None]), sfreq, 64).read()[0] - 1e4
    expected = np.sin(2 * np.pi * 5 * np.arange(len(output)) / 64)
    np.testing.assert_allclose(output[20:-20], expected[20:-20], atol=0.01)


def test_events_three_samples_apart_survive_resampling():
    events = make_events([(0.101, 0, "a", "key"), (0.104, 0, "b", "key")])
    recording = Recording("r", ArraySignal(NOISE), 1000, events=events)
    assert Preprocessing(sfreq=100).prepare(recording).events["onset"].tolist() == [0.101, 0.104]


@pytest.mark.parametrize("unit", [1, 1e-13, 1e13])
def test_scaling_in_blocks_is_a_z_score_in_any_unit(unit, monkeypatch):
    monkeypatch.setattr(signals_module, "BLOCK_VALUES", 1000)
    scaled = Scaled(ArraySignal((NOISE + 20) * unit))
    np.testing.assert_allclose(scaled.read(), zscore(NOISE, axis=1), atol=1e-4)


def test_a_flat_channel_stays_zero_through_resampling_and_clipping_bounds_the_rest():
    preprocessing = Preprocessing(clip=2)
    recording = Recording("r", ArraySignal(np.vstack([NOISE, np.full(4000, 0.1)])), 250)
    scaled = preprocessing.scale(preprocessing.prepare(recording).signal).read()
    assert not scaled[-1].any()
    assert np.abs(scaled).max() == 2


def test_nan_is_refused_with_its_time():
    damaged = NOISE.copy()
    damaged[1, 1500] = np.nan
    with pytest.raises(InputError, match=r"rec has NaN .* at 1\.50 s"):
        Preprocessing().prepare(Recording("rec", ArraySignal(damaged), 1000)).signal.read()


def test_fixed_windows_drop_tails():
    assert fixed_windows([9, 3, 4], window=4, hop=2).tolist() == [[0, 0], [0, 2], [0, 4], [2, 0]]


def test_random_crops_are_uniform_over_the_windows_that_fit():
    crops = random_crops([6, 2, 4], 4, 4000, np.random.default_rng(0))
    places, counts = np.unique(crops, axis=0, return_counts=True)
    assert places.tolist() == [[0, 0], [0, 1], [0, 2], [2, 0]]
    assert counts.min() > 900


@given(window=st.integers(1, 50), extra=st.integers(0, 200), share=st.floats(0.01, 1))
def test_covering_windows_reach_every_sample_and_no_further(window, extra, share):
    starts = covering_windows(window + extra, window, max(1, int(share * window)))
    assert {t for s in starts for t in range(s, s + window)} == set(range(window + extra))

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurolingua.neurodata import InputError
from neurolingua.neurodata.recordings.signals import NpySignal
from neurolingua.neurodata.recordings.windows import covering_windows, fixed_windows, random_crops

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

import numpy as np
import pytest

from neurolingua.neurodata import open_recording
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.preprocessing.causal import CausalFilter


@pytest.mark.parametrize("sfreq", [20, 50, 250])
def test_spike_counts_are_not_flat_until_they_stop_for_long(sfreq):
    rates = np.linspace(2, 10, 96)[:, None]  # Hz
    counts = np.random.default_rng(0).poisson(rates / sfreq, (96, 80 * sfreq)).astype(np.float32)
    counts[0, 60 * sfreq :] = 0
    live = CausalFilter(open_recording(counts, sfreq), Preprocessing(highpass=0.1, causal=True))
    outputs, are_flat = zip(
        *((live.push(c), live.is_flat) for c in np.hsplit(counts, 400)), strict=True
    )
    assert not np.any(are_flat[:300])
    assert np.flatnonzero(are_flat[-1]).tolist() == [0]
    assert np.hstack(outputs)[:, 5 * sfreq : 60 * sfreq].all()  # zero stands for missing

"""Cheap speech, and cheap signal that follows it, for the data sets of listeners."""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from experiments.rehearsal.dataset import DataSet
from neurolingua.neurodata.recordings.signals import Doubles, Floats
from neurolingua.shine.data.sizes import default_sizes

RATE = 250  # Hz, of a story's loudness
_LATENCY, _RESPONSE = 0.1, 0.02  # s, and the response's amplitude beside the noise's

_SHINE, _FULL = "neurolingua.shine", default_sizes(50 * 3600)
# Every share gets the network of the full size.
FIT = (*DataSet.fit, f"--model.width={_FULL.width}", f"--data.window={_FULL.window}")
STAGES = {
    f"{_SHINE}.evaluation.forward:ForwardModel.fit": "forward model",
    f"{_SHINE}.evaluation.responses:Responses.measure": "forward model",
    f"{_SHINE}.system:SYSTEM.predict": "test: the model",
    f"{_SHINE}.system:SYSTEM.collect": "test: ridge and patterns",
}


def tell(seconds: float, rng: np.random.Generator) -> tuple[Doubles, Doubles]:
    """Return a story's loudness at `RATE`, and its words' onsets and ends, ``(n, 2)`` in s."""
    n_words = int(seconds * 4)
    pauses = np.where(rng.random(n_words) < 0.12, rng.uniform(0.3, 1.0, n_words), 0.01)
    words = np.c_[pauses, rng.uniform(0.12, 0.5, n_words)].cumsum().reshape(-1, 2)
    words = words[words[:, 1] < seconds]
    times = np.arange(round(seconds * RATE)) / RATE
    knots = rng.uniform(0.03, 0.12, int(seconds * 20)).cumsum()
    syllables = np.interp(times, knots, rng.uniform(0.1, 1, len(knots)) ** 2)
    return np.searchsorted(words.ravel(), times) % 2 * syllables + 1e-3, words


def sound(loudness: Doubles, rate: int, rng: np.random.Generator) -> NDArray[np.int16]:
    """Return noise of that loudness, at ``rate`` samples per second."""
    edges = np.arange(len(loudness) + 1) * rate // RATE
    gain = np.repeat(loudness.astype(np.float32), np.diff(edges))
    return (gain * rng.integers(-(2**14), 2**14, len(gain), np.int16)).astype(np.int16)


def respond(loudness: Doubles, sfreq: float, pattern: Doubles, rng: np.random.Generator) -> Floats:
    """Return ``(n_chans, n_times)`` red noise, with a weak and late copy of the loudness."""
    times = np.arange(round(len(loudness) / RATE * sfreq)) / sfreq
    heard = np.interp(times - _LATENCY, np.arange(len(loudness)) / RATE, loudness)
    heard = (heard - heard.mean()) / heard.std()
    signal = np.empty((len(pattern), len(times)), np.float32)
    for row, weight in zip(signal, pattern, strict=True):
        row[:] = lfilter([1], [1, -0.9], rng.random(len(times)) - 0.5) + _RESPONSE * weight * heard
    return signal

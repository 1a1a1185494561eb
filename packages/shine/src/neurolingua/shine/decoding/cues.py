"""How well a candidate sound matches a window of signal.

The envelope's own r is a poor measure of that: it rests on a few slow swings, while the brain
follows the quick changes. So the sound and the signal are each turned into the same cues, whose
spectra are nearly flat, and those are correlated.

The cues are the change in log loudness, the size of that change, and onsets, with a weight of 0.3
each against the envelope's 0.1. They draw on up to a second of signal beyond a window. Ridge, and
runs without a linear path or from before format 4, match by the envelope's r alone.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurolingua.common.statistics import Doubles, standardise
from neurolingua.neurodata.recordings.signals import Floats

_QUIET = 0.2  # of the envelope's mean; added before the logarithm
_BLUR = 1 / 64  # s; the deviation of a Gaussian that smooths the onsets
_CORNERS = 1.0, 4.0  # Hz, below which the spectra of the change and its size are flat already
_WEIGHTS = 0.1, 0.3, 0.3, 0.3
N_CUES = len(_WEIGHTS)


def sound_cues(envelope: Floats, sfreq: float) -> Floats:
    """Return ``(4, n_times)``: an envelope, its logarithm's change, the change's size, onsets.

    They do not depend on the envelope's gain or offset. Take them before cutting windows.
    """
    level = envelope.astype(float) - envelope.min()
    loudness = np.log(level / (level.mean() or 1) + _QUIET)
    steps = np.abs(np.diff(loudness, prepend=loudness[0]))
    quick = [_whiten(x, hz / sfreq) for x, hz in zip((loudness, steps), _CORNERS, strict=True)]
    smooth = ndimage.gaussian_filter1d(np.sqrt(level), _BLUR * sfreq)
    onsets = np.diff(smooth, prepend=smooth[0]).clip(0)
    return standardise(np.stack([level, *quick, onsets])).astype(np.float32)


def match(decoded: NDArray[np.floating], heard: NDArray[np.floating]) -> Doubles:
    """Return the weighted mean r between windows of cues, each ``(..., 4, n_times)``.

    ``decoded`` is from `Decoder.read_out`, and ``heard`` from `sound_cues`. They are broadcast.
    Given the first row alone, this is the envelope's r.
    """
    r = np.vecdot(standardise(decoded), standardise(heard)) / decoded.shape[-1]
    mean: Doubles = np.average(r, axis=-1, weights=_WEIGHTS[: r.shape[-1]])
    return mean


def _whiten(series: Doubles, corner: float) -> Doubles:
    """Undo a fall of 6 dB per octave above ``corner``, in cycles per sample."""
    whitened: Doubles = series - np.exp(-2 * np.pi * corner) * np.r_[series[0], series[:-1]]
    return whitened

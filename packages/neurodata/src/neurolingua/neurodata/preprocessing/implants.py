"""What implants record: binned spikes or band power, and the high gamma of ECoG and sEEG.

High gamma is the root of the smoothed power from 70 to 150 Hz, after a causal Butterworth filter of
order 8 and notches at the mains' lines. It is about 10 ms late, and needs a rate of 320 Hz. Spikes
are always scaled by mean and deviation, as a quiet channel has no interquartile range.
"""

from typing import Literal

import numpy as np

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Doubles

Activity = Literal["auto", "voltage", "spikes", "high-gamma"]

_INTRACRANIAL = "ecog", "seeg", "ieeg"
HIGH_GAMMA = 70.0, 150.0  # Hz
_MAINS = np.array([50.0, 60, 100, 120, 150, 180, 200])  # Hz; the lines that the band lets through
DEVIATIONS = 3  # which the smoothing reaches to either side
_MIN_SFREQ = 320.0  # Hz, for high gamma


def activity_of(recording: Recording) -> Activity:
    """Return what to take of a recording, by its modality and its rate."""
    if recording.modality == "spikes":
        return "spikes"
    has_high_gamma = "ieeg" in recording.modality and recording.sfreq >= _MIN_SFREQ
    return "high-gamma" if has_high_gamma else "voltage"


def referenced_kinds(recording: Recording, activity: Activity, reference: str) -> tuple[str, ...]:
    """Return the types of channel that get a reference. An average leaves the scalp out."""
    if activity != "high-gamma":
        return () if activity == "spikes" else ("eeg",)
    is_typed = {*recording.row_types} & {*_INTRACRANIAL}  # files often call all channels EEG
    return _INTRACRANIAL if is_typed and reference == "average" else (*_INTRACRANIAL, "eeg")


def lines_near_high_gamma(recording: Recording) -> Doubles:
    """Return the lines of either mains, in Hz. Refuse a recording too slow to hold the band."""
    if recording.sfreq < _MIN_SFREQ:
        raise InputError(
            f"{recording.name} is sampled at {recording.sfreq:g} Hz, but high gamma needs at "
            f"least {_MIN_SFREQ:g}. Give the signal as it was recorded."
        )
    return _MAINS[recording.sfreq / 2 - _MAINS > 1]


def smooth(reach: float, samples: Doubles, centres: Doubles) -> Doubles:
    """Return the Gaussian means of ``(n_chans, n_times)`` around ``centres``, within ``reach``."""
    distances = ((np.arange(samples.shape[1])[:, None] - centres) / reach).round(9)
    weights = np.exp(-0.5 * (DEVIATIONS * distances) ** 2) * (np.abs(distances) <= 1)
    return samples @ (weights / weights.sum(axis=0))


def amplitude(reach: float, samples: Doubles, centres: Doubles) -> Doubles:
    """Return the root of the smoothed power."""
    return np.sqrt(smooth(reach, samples**2, centres))

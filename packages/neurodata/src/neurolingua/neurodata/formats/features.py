"""Stimulus features that a user has computed, in ``.npy`` files."""

import math
from dataclasses import replace
from pathlib import Path

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing.filtering import resample
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import Finite, NpySignal, Signal

MAX_OVERRUN = 1.0  # s by which features may outlast their recording
MAX_FEATURES = 256
_USUAL_FEATURE_RATES = (64, 100, 128, 200, 250, 500)  # Hz


def read_features(path: Path, recording: Recording, sfreq: float | None, n_trials: int) -> Signal:
    """Open features, at the recording's rate. It holds ``n_trials`` such trials."""
    if path.suffix.lower() != ".npy":
        raise InputError(f"the stimulus {path} must be audio, or a .npy file of features.")
    features = NpySignal(path)
    if features.n_chans > min(MAX_FEATURES, features.n_times):
        raise InputError(
            f"{path} has {features.n_chans} rows and {features.n_times} columns, but rows are "
            f"features, of which {MAX_FEATURES} are allowed. Transpose it to features by times."
        )
    if sfreq is not None:
        if not sfreq >= 1:
            raise InputError(f"stimulus_sfreq must be in Hz, got {sfreq:g}.")
        return resample(Finite(features, str(path), sfreq), sfreq, recording.sfreq)
    # Features are mostly published at a low rate. Read at a higher one, they cover too little.
    share = n_trials * features.n_times / recording.signal.n_times
    fills_at_usual_rate = any(
        math.isclose(share * recording.sfreq, rate, rel_tol=0.04) for rate in _USUAL_FEATURE_RATES
    )
    if (share < 0.65 and fills_at_usual_rate) or (share < 0.3 and recording.sfreq > 128):
        raise InputError(
            f"at {recording.sfreq:g} Hz, {path} would cover only {share:.0%} of the "
            "recording. Give the features' rate in a column stimulus_sfreq."
        )
    return features


def with_features(recording: Recording, features: Signal, start: float) -> Recording:
    """Cut the trial of a stimulus that is given as features."""
    sfreq = recording.sfreq
    end = start + features.n_times / sfreq
    # Unlike audio, features that are too long may well be at another rate.
    if start < 0 or end > recording.duration + MAX_OVERRUN:
        raise InputError(
            f"the stimulus lasts from {start:g} to {end:g} s, but the recording from 0 to "
            f"{recording.duration:g} s. Check the onset, stimulus_sfreq ({sfreq:g} Hz by "
            "default), and that the recording is channels by times."
        )
    trial = recording.crop(start, end)
    return replace(trial, stimulus=features.crop(0, trial.signal.n_times))

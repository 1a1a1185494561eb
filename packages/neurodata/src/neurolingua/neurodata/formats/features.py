"""Stimulus features that a user has computed."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats import columns, containers
from neurolingua.neurodata.formats.arrays import Matrix
from neurolingua.neurodata.recordings.signals import Signal

MAX_FEATURES = 256
_USUAL_FEATURE_RATES = (64, 100, 128, 200, 250, 500)  # Hz
_MIN_AUDIO_RATE = 8000  # Hz


def read_features(source: Any, sfreq: float | None) -> tuple[Signal, float | None]:
    """Open an array or a file of features, and return them with ``sfreq``, or else the file's.

    Time is the longer axis.
    """
    path, member = containers.split_member(source) if isinstance(source, Path) else (None, "")
    if path is None:
        matrix = Matrix(np.asarray(source), name="The stimulus")
    elif path.suffix.lower() in containers.SUFFIXES:
        matrix = Matrix(path, containers.choose_array(path, member))
        sfreq = containers.stored_rate(path, matrix.member) if sfreq is None else sfreq
    elif path.suffix.lower() in columns.SUFFIXES:
        matrix = Matrix(columns.read_columns(path)[0], name=str(path))
    elif path.suffix.lower() == ".npy":
        matrix = Matrix(path)
    else:
        raise InputError(f"the stimulus {path} must be audio, or features in an array or a table.")
    if len(matrix.shape) > 2 or min(matrix.shape) > MAX_FEATURES:
        raise InputError(
            f"{matrix.name} has shape {matrix.shape}. Give features by times; "
            f"{MAX_FEATURES} are allowed."
        )
    if sfreq is not None and not sfreq >= 1:
        raise InputError(f"stimulus_sfreq must be in Hz, got {sfreq:g}.")
    if matrix.n_chans > matrix.n_times:
        matrix.transpose()
    if (sfreq or 0) >= _MIN_AUDIO_RATE and np.diff(matrix.read()[0] > 0).mean() > 0.01:
        raise InputError(f"{matrix.name} is a waveform, not features. Save it as a WAV file.")
    return matrix, sfreq


def check_coverage(share: float, sfreq: float) -> None:
    """Refuse features that, at the recording's ``sfreq``, cover a suspect ``share`` of it."""
    # Features are mostly published at a low rate. Read at a higher one, they cover too little.
    fills_at_usual_rate = any(
        math.isclose(share * sfreq, rate, rel_tol=0.04) for rate in _USUAL_FEATURE_RATES
    )
    if (share < 0.65 and fills_at_usual_rate) or (share < 0.3 and sfreq > 128):
        raise InputError(
            f"at {sfreq:g} Hz, the stimulus would cover only {share:.0%} of the "
            "recording. Give the features' rate as stimulus_sfreq."
        )

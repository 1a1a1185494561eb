"""Stimulus features that a user has computed."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats import columns, containers
from neurolingua.neurodata.formats.arrays import Matrix
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats, Signal

MAX_FEATURES = 256
MAX_MISMATCH = 0.02  # of their length, by which features that are joined may differ
_USUAL_FEATURE_RATES = (64, 100, 128, 200, 250, 500)  # Hz
_MIN_AUDIO_RATE = 8000  # Hz


class Features(Signal):
    """The rows of ``parts``, one below the other, for as long as all last.

    ``labels`` names each part. Its rows are then named ``label`` or ``label_1``, ``label_2``, ...
    """

    def __init__(self, parts: Sequence[Signal], labels: Sequence[str] = ()) -> None:
        self.parts, self.n_chans = parts, sum(part.n_chans for part in parts)
        self.n_times = min(part.n_times for part in parts)
        self.names = tuple(
            f"{label}_{row + 1}" if part.n_chans > 1 else label
            for label, part in zip(labels, parts, strict=False)
            for row in range(part.n_chans)
        )

    def _read(self, start: int, stop: int) -> Floats:
        return np.vstack([part.read(start, stop) for part in self.parts])


def read_features(source: Any, sfreq: float | None) -> tuple[Features, float | None]:
    """Open an array or a file of features, and return them with ``sfreq``, or else the file's.

    Time is the longer axis. A table's header names its columns, and ``file.mat#a+b`` joins arrays
    under their names.
    """
    path, member = containers.split_member(source) if isinstance(source, Path) else (None, "")
    if isinstance(source, pd.DataFrame) or (path and path.suffix.lower() in columns.SUFFIXES):
        values, names, _ = columns.read_columns(source)
        matrix, sfreq = _open_matrix(values, "", sfreq, str(path or "The stimulus"))
        if names and matrix.n_chans == len(names):
            return Features([ArraySignal(row) for row in values], names), sfreq
        return Features([matrix]), sfreq
    is_joined = path and "+" in member and member not in containers.read_arrays(path)
    members = member.split("+") if is_joined else [member]
    parts, rates = zip(*(_open_matrix(path or source, m, sfreq) for m in members), strict=True)
    if np.ptp(lengths := [part.n_times for part in parts]) > MAX_MISMATCH * max(lengths):
        raise InputError(f"{source} joins arrays of {lengths} samples. Give them one length.")
    labels = [re.sub(r"(/\d+)+$", "", name).rpartition("/")[2] for name in members]
    return Features(parts, labels if is_joined else ()), rates[0]


def _open_matrix(
    source: Any, member: str, sfreq: float | None, name: str = "The stimulus"
) -> tuple[Matrix, float | None]:
    path = source if isinstance(source, Path) else None
    if path is None:
        matrix = Matrix(np.asarray(source), name=name)
    elif path.suffix.lower() in containers.SUFFIXES:
        matrix = Matrix(path, containers.choose_array(path, member))
        sfreq = containers.stored_rate(path, matrix.member) if sfreq is None else sfreq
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

"""Preprocessing fMRI: voxels with NaN, slow trends, confounds and the haemodynamic lag."""

from dataclasses import replace

import numpy as np

from neurolingua.neurodata.preprocessing.breaks import find_runs
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Derived, Floats


def clean_voxels(
    recording: Recording, detrend: int, lag: float, confounds: bool = False
) -> Recording:
    """Remove a polynomial of order ``detrend`` and any ``confounds``; delay events by ``lag`` s.

    Each stretch between breaks has its own polynomial. Volumes that are marked bad take no part
    in it, and become zero. So does a voxel with NaN, so that voxels keep their places across runs.
    Tables of one response per word have no time axis, and are neither detrended nor delayed.
    """
    is_series = not recording.epoch_length
    recording = recording if confounds else replace(recording, confounds=None)
    signal = _Detrended(recording, detrend + 1 if is_series else 0)
    events = recording.events.assign(onset=recording.events["onset"] + lag * is_series)
    cleaned = replace(recording, signal=signal, events=events)
    if n_missing := signal.has_nan.sum():
        return cleaned.with_note(f"{n_missing} of {signal.n_chans} voxels have NaN, and read as 0.")
    return cleaned


class _Detrended(Derived):
    def __init__(self, recording: Recording, n_terms: int) -> None:
        super().__init__(source := recording.signal)
        self.is_good = np.zeros(self.n_times, bool)
        for piece in recording.whole().without_bad_spans():
            self.is_good[piece.start : piece.stop] = True
        runs = find_runs(recording)
        self.basis = np.zeros((self.n_times, n_terms * len(runs)))
        for number, (begin, end) in enumerate(runs):
            times = begin + np.flatnonzero(self.is_good[begin:end])
            powers = np.vander((times - begin) / (end - begin) * 2 - 1, n_terms, increasing=True)
            terms = np.linalg.qr(powers).Q
            self.basis[times[:, None], number * n_terms + np.arange(terms.shape[1])] = terms
        if recording.confounds:
            values = recording.confounds.read()[:, : self.n_times].T * self.is_good[:, None]
            values = values / np.linalg.norm(values, axis=0).clip(1e-30)  # whatever their units
            axes, sizes, _ = np.linalg.svd(np.c_[self.basis, values], full_matrices=False)
            self.basis = axes[:, sizes > 1e-5]
        self.weights = np.zeros((self.n_chans, self.basis.shape[1]))
        self.has_nan, varies = np.zeros((2, self.n_chans), dtype=bool)
        first = source.read(at := int(self.is_good.argmax()), at + 1)
        for start, block in source.blocks():
            span = slice(start, start + block.shape[1])
            block[:, ~self.is_good[span]] = first
            self.has_nan |= ~np.isfinite(block).all(axis=1)
            varies |= (block != first).any(axis=1)
            self.weights += np.nan_to_num(block) @ self.basis[span]
        # Scaling would blow the rounding errors of a constant voxel up into a signal.
        self.is_zero = self.has_nan | (~varies & (n_terms > 0))

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        block -= self.weights @ self.basis[start:stop].T
        block[self.is_zero] = block[:, ~self.is_good[start:stop]] = 0
        return block
